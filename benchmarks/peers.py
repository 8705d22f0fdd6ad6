"""What an engineer would write instead: E-file to sorted readings, a 15-minute grid and usage, all as Parquet.

usage: peers.py {clickhouse,duckdb,polars,pandas} EFILE OUT_FOLDER
ClickHouse and Polars also take a CSV file of building, meter, funcid, receivetime and data.
Each prints the total usage. They do less than meterlake (no ledger, checksum, quarantine, register cleaning or
checks, and all but pandas interpolate in straight lines), so they are a hard baseline. Needs the peer's own package
(chdb for ClickHouse; scipy and pyarrow with pandas).
"""

import os
import sys
from pathlib import Path

COLUMNS = ["mark", "meter", "area", "funcid", "time", "data", "note"]
STEP = 900


def clickhouse(efile: Path) -> float:
    from chdb import session

    db = session.Session()
    db.query("""SET input_format_tsv_crlf_end_of_line=1, input_format_tsv_skip_first_lines=1,
        engine_file_truncate_on_insert=1""")
    time = "YYYYMMDDhhmmssToDateTime(time, 'UTC')"
    source = "TSV, 'mark String, meter String, area String, funcid String, time UInt64, data Float64, note String'"
    labels = "any(area) AS area, convertCharset(any(note), 'GB18030', 'UTF-8') AS note"
    if efile.suffix == ".csv":
        time, labels = "receivetime", "any(building) AS area, '' AS note"
        source = "CSVWithNames, 'building String, meter String, funcid String, receivetime DateTime, data Float64'"
    db.query(f"""
        CREATE TEMPORARY TABLE series ENGINE = Memory AS
        SELECT meter, funcid, {labels}, groupArray(toUInt32({time})) AS t0, groupArray(data) AS v0,
               arraySort(t0) AS t, arraySort((x, y) -> y, v0, t0) AS v
        FROM file('{efile}', {source})
        GROUP BY meter, funcid""")
    db.query("""INSERT INTO FUNCTION file('original.parquet')
        SELECT meter, funcid, area, note, toDateTime(ts, 'UTC') AS time, data
        FROM series ARRAY JOIN t AS ts, v AS data""")
    db.query(f"""
        CREATE TEMPORARY TABLE grid ENGINE = Memory AS
        SELECT meter, funcid, slots,
               arrayFilter((x, s) -> s, arrayFill((x, s) -> NOT s, mt, ms), ms) AS ta,
               arrayFilter((x, s) -> s, arrayFill((x, s) -> NOT s, mv, ms), ms) AS va,
               arrayFilter((x, s) -> s, arrayReverseFill((x, s) -> NOT s, mt, ms), ms) AS tb,
               arrayFilter((x, s) -> s, arrayReverseFill((x, s) -> NOT s, mv, ms), ms) AS vb,
               arrayMap((s, a, b, x, y) -> multiIf(x < 0, y, y < 0 OR a = b, x, x + (y - x) * (s - a) / (b - a)),
                        slots, ta, tb, va, vb) AS vals
        FROM (
            SELECT meter, funcid,
                   range(intDiv(t[1], {STEP}) * {STEP}, t[-1] + {STEP}, {STEP}) AS slots,
                   arrayConcat(t, slots) AS keys, arraySort(keys) AS mt,
                   arraySort((x, k) -> k, arrayConcat(v, arrayMap(x -> -1.0, slots)), keys) AS mv,
                   arrayMap(x -> x < 0, mv) AS ms
            FROM series)""")
    db.query("""INSERT INTO FUNCTION file('fjd_15min.parquet')
        SELECT meter, funcid, toDateTime(s, 'UTC') AS time, value FROM grid ARRAY JOIN slots AS s, vals AS value""")
    db.query("""CREATE TEMPORARY TABLE usage ENGINE = Memory AS
        SELECT meter, funcid, toDateTime(s, 'UTC') AS time, value
        FROM grid ARRAY JOIN arrayPopBack(slots) AS s, arrayPopFront(arrayDifference(vals)) AS value""")
    db.query("INSERT INTO FUNCTION file('servicedata_15min.parquet') SELECT * FROM usage")
    for name, floor in (("1h", "toStartOfHour"), ("1d", "toStartOfDay")):
        db.query(f"""INSERT INTO FUNCTION file('servicedata_{name}.parquet')
            SELECT meter, funcid, {floor}(time) AS period, sum(value) AS total FROM usage GROUP BY ALL""")
    return float(str(db.query("SELECT sum(total) FROM file('servicedata_1d.parquet')", "CSV")))


def duckdb(efile: Path) -> float:
    import duckdb

    db = duckdb.connect()
    Path("utf8.txt").write_bytes(efile.read_bytes().decode("gb18030").encode())
    db.sql(f"""
        CREATE TABLE original AS
        SELECT meter, funcid, area, note, strptime(time, '%Y%m%d%H%M%S') AS time, data
        FROM read_csv('utf8.txt', delim='\t', skip=1, header=false, auto_detect=false, columns={{'mark': 'TEXT',
            'meter': 'TEXT', 'area': 'TEXT', 'funcid': 'TEXT', 'time': 'TEXT', 'data': 'DOUBLE', 'note': 'TEXT'}})
        ORDER BY meter, funcid, time;
        CREATE TABLE fjd_15min AS
        WITH steps AS (
            SELECT meter, funcid, epoch(time)::BIGINT AS t, data AS v, lag(t) OVER w AS t0, lag(v) OVER w AS v0,
                   lead(t) OVER w IS NULL AS last
            FROM original WINDOW w AS (PARTITION BY meter, funcid ORDER BY time)),
        slots AS (
            SELECT *, unnest(range(coalesce(t0 // {STEP} + 1, t // {STEP}),
                CASE WHEN last THEN (t - 1) // {STEP} + 2 ELSE t // {STEP} + 1 END)) * {STEP} AS s
            FROM steps WHERE t0 IS NULL OR last OR t0 // {STEP} < t // {STEP})
        SELECT meter, funcid, make_timestamp(s * 1000000) AS time,
               CASE WHEN t0 IS NULL OR s >= t THEN v ELSE v0 + (v - v0) * (s - t0) / (t - t0) END AS value FROM slots;
        CREATE TABLE servicedata_15min AS
        SELECT meter, funcid, time, lead(value) OVER (PARTITION BY meter, funcid ORDER BY time) - value AS usage
        FROM fjd_15min QUALIFY usage IS NOT NULL;
        CREATE TABLE servicedata_1h AS
        SELECT meter, funcid, date_trunc('hour', time) AS period, sum(usage) AS usage
        FROM servicedata_15min GROUP BY ALL;
        CREATE TABLE servicedata_1d AS
        SELECT meter, funcid, date_trunc('day', period) AS day, sum(usage) AS usage FROM servicedata_1h GROUP BY ALL""")
    for table in ("original", "fjd_15min", "servicedata_15min", "servicedata_1h", "servicedata_1d"):
        db.table(table).write_parquet(f"{table}.parquet", compression="zstd")
    return db.sql("SELECT sum(usage) FROM servicedata_1d").fetchall()[0][0]


def polars(efile: Path) -> float:
    import polars as pl

    key = ["meter", "funcid"]
    if efile.suffix == ".csv":
        schema = dict.fromkeys(["building", *key], pl.Categorical) | {"time": pl.String, "data": pl.Float64}
        rows, spelling = pl.read_csv(efile, skip_rows=1, has_header=False, schema=schema), "%Y-%m-%d %H:%M:%S"
    else:
        schema = dict.fromkeys(COLUMNS, pl.Categorical) | {"data": pl.Float64}
        text, spelling = efile.read_bytes().decode("gb18030").encode(), "%Y%m%d%H%M%S"
        rows = pl.read_csv(text, separator="\t", skip_rows=1, has_header=False, schema=schema).drop("mark")
    original = rows.with_columns(pl.col("time").cast(pl.String).str.to_datetime(spelling)).sort(
        pl.col("meter").to_physical(), pl.col("funcid").to_physical(), "time"
    )
    del rows
    original.write_parquet("original.parquet", compression_level=1)
    t, v, t0, v0, s = (pl.col(name) for name in ("t", "data", "t0", "v0", "s"))
    first = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift()))
    last = pl.any_horizontal(pl.col(key).ne_missing(pl.col(key).shift(-1)))
    fjd = (
        original.lazy()
        .with_columns(t=pl.col("time").dt.epoch("s"))
        .with_columns(t0=pl.when(~first).then(t.shift()), v0=v.shift(), last=last)
        .with_columns(
            lo=(t0 // STEP + 1).fill_null(t // STEP),
            hi=pl.when("last").then((t - 1) // STEP + 2).otherwise(t // STEP + 1),
        )
        .filter(pl.col("lo") < pl.col("hi"))
        .with_columns(s=pl.int_ranges(pl.col("lo") * STEP, pl.col("hi") * STEP, STEP))
        .explode("s")
        .select(
            *key,
            time=pl.from_epoch("s"),
            value=pl.when(t0.is_null() | (s >= t)).then(v).otherwise(v0 + (v - v0) * (s - t0) / (t - t0)),
        )
        .collect()
    )
    fjd.write_parquet("fjd_15min.parquet", compression_level=1)
    usage = fjd.with_columns(value=pl.col("value").shift(-1) - pl.col("value")).filter(~last)
    usage.write_parquet("servicedata_15min.parquet", compression_level=1)
    for grid in ("1h", "1d"):
        usage = usage.group_by(*key, pl.col("time").dt.truncate(grid)).agg(pl.col("value").sum())
        usage.write_parquet(f"servicedata_{grid}.parquet", compression_level=1)
    return usage["value"].sum()


def pandas(efile: Path) -> float:
    import numpy as np
    import pandas as pd
    from scipy.interpolate import PchipInterpolator

    key = ["meter", "funcid"]
    original = pd.read_csv(efile, sep="\t", encoding="gb18030", skiprows=1, names=COLUMNS, dtype={"time": str})
    original["time"] = pd.to_datetime(original["time"], format="%Y%m%d%H%M%S").astype("datetime64[s]")
    original = original.drop(columns="mark").sort_values([*key, "time"])
    original.to_parquet("original.parquet")
    parts = []
    for (meter, funcid), rows in original.groupby(key):
        t = rows["time"].to_numpy().astype("int64")
        slots = np.arange(t[0] // STEP * STEP, t[-1] + STEP, STEP)
        values = PchipInterpolator(t, rows["data"].to_numpy())(slots.clip(t[0], t[-1]))
        parts.append(
            pd.DataFrame({"meter": meter, "funcid": funcid, "time": slots.astype("datetime64[s]"), "value": values})
        )
    fjd = pd.concat(parts, ignore_index=True)
    fjd.to_parquet("fjd_15min.parquet")
    usage = fjd.assign(value=-fjd.groupby(key)["value"].diff(-1)).dropna()
    usage.to_parquet("servicedata_15min.parquet")
    for name, grid in (("1h", "h"), ("1d", "D")):
        usage = usage.groupby([*key, usage["time"].dt.floor(grid)])["value"].sum().reset_index()
        usage.to_parquet(f"servicedata_{name}.parquet")
    return usage["value"].sum()


if __name__ == "__main__":
    peer, source, out = sys.argv[1], Path(sys.argv[2]).resolve(), Path(sys.argv[3])
    out.mkdir(parents=True, exist_ok=True)
    os.chdir(out)
    print({"clickhouse": clickhouse, "duckdb": duckdb, "polars": polars, "pandas": pandas}[peer](source))
