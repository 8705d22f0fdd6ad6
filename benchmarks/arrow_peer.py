"""The other peers' job, tuned as far as pyarrow and NumPy go: arrow_peer.py EFILE_OR_CSV OUT_FOLDER.

It trusts its input entirely: one funcid, rows in time order, straight lines between readings, no checks, no fsync.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


class NoPandas:
    """pyarrow would import it."""

    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)


sys.meta_path.insert(0, NoPandas())

import numpy as np  # noqa: E402
import pyarrow as pa  # noqa: E402
import pyarrow.csv as csv  # noqa: E402
import pyarrow.parquet as pq  # noqa: E402


def main(source, out):
    out.mkdir(parents=True, exist_ok=True)
    coded = pa.dictionary(pa.int32(), pa.binary())
    is_csv = source.endswith(".csv")
    names = ("AREA ID TYPE TIME CONTENT" if is_csv else "@ ID AREA TYPE TIME CONTENT DESC").split()
    types = {name: coded for name in names if name != "@"} | {"CONTENT": pa.float64()}
    table = csv.read_csv(
        source,
        csv.ReadOptions(block_size=16 << 20, column_names=names, skip_rows=1),
        csv.ParseOptions(delimiter="," if is_csv else "\t", quote_char=False),
        csv.ConvertOptions(column_types=types, include_columns=list(types)),
    ).combine_chunks()
    columns = {name: table[name].chunk(0) for name in types}
    stamps = [text.decode() for text in columns["TIME"].dictionary.to_pylist()]
    if not is_csv:
        stamps = [f"{s[:4]}-{s[4:6]}-{s[6:8]}T{s[8:10]}:{s[10:12]}:{s[12:]}" for s in stamps]
    instants = np.array(stamps, "M8[s]").astype(int)
    code = columns["ID"].indices.to_numpy()
    order = np.argsort(code.astype(np.uint16) if code.max() < 2**16 else code, kind="stable")
    code, value = code.take(order), columns["CONTENT"].to_numpy().take(order)
    time = instants.take(columns.pop("TIME").indices.to_numpy().take(order))

    def text(name, indices):
        words = [word.decode("gb18030") for word in columns[name].dictionary.to_pylist()]
        return pa.DictionaryArray.from_arrays(indices, words, safe=False)

    def write(name, meters, times, values, **more):
        data = pa.table({"meter": text("ID", meters), "time": times.astype("M8[s]"), "value": values} | more)
        pq.write_table(
            data, out / f"{name}.parquet", compression="zstd", compression_level=1, use_dictionary=["meter", *more]
        )

    def original():
        labels = {name: text(name, columns[name].indices.take(order)) for name in columns.keys() - {"ID", "CONTENT"}}
        write("original", code, time, value, **labels)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(original)
        edges = np.arange(time.min() // 900 * 900, time.max() + 900, 900)
        starts = np.flatnonzero(np.diff(code, prepend=-1))
        inside = edges.clip(time[starts, None], time[np.r_[starts[1:], len(code)] - 1, None])
        lanes = np.arange(len(starts), dtype=np.int32)
        dial = np.interp(inside + lanes[:, None] * 1e10, time + code * 1e10, value)
        write("fjd_15min", lanes.repeat(len(edges)), np.tile(edges, len(lanes)), dial.ravel())
        usage, edges = np.diff(dial), edges[:-1]
        for name, step in (("15min", 900), ("1h", 3600), ("1d", 86400)):
            firsts = np.flatnonzero(np.diff(edges // step, prepend=-1))
            usage, edges = np.add.reduceat(usage, firsts, axis=1), edges[firsts]
            write(f"servicedata_{name}", lanes.repeat(len(edges)), np.tile(edges, len(lanes)), usage.ravel())
        writing.result()
    print(usage.sum())


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
