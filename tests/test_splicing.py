"""A file whose row groups or line numbers were replaced is plain Parquet to every reader."""

import io
import random

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import Rows
from meterlake.storage import line_numbers, parquet, splicing, tables


def group(chance, number):
    count = chance.randint(1, 400)
    columns = {
        "meter": [f"表{number:03}-{row // 50}" for row in range(count)],
        "value": [chance.choice([None, chance.random()]) for _ in range(count)],
        "sound": [chance.random() < 0.5 for _ in range(count)],
    }
    return pa.table(columns, pa.schema({"meter": pa.string(), "value": pa.float64(), "sound": pa.bool_()}))


def encoded(groups):
    with pq.ParquetWriter(file := io.BytesIO(), groups[0].schema, compression="zstd", use_dictionary=["meter"]) as out:
        for one in groups:
            out.write_table(one)
    return file.getbuffer()


@pytest.mark.parametrize("seed", range(30))
def test_the_file_holds_the_new_groups_in_place_of_the_old(seed, tmp_path):
    chance = random.Random(seed)
    groups = [group(chance, number) for number in range(chance.randint(4, 30))]
    data = encoded(groups)
    for _ in range(2):
        places = chance.sample(range(len(groups)), min(len(groups) - 1, 3))
        new = {place: [group(chance, place) for _ in range(chance.randint(0, 2))] for place in places}
        data = splicing.with_row_groups(data, {place: encoded(own) if own else None for place, own in new.items()})
        groups = [one for place, old in enumerate(groups) for one in new.get(place, [old])]
    (path := tmp_path / "table.parquet").write_bytes(data)
    expected, last = pa.concat_tables(groups).to_pylist(), groups[-1]["meter"][0].as_py()
    assert pq.read_table(path).to_pylist() == pl.read_parquet(path).to_dicts() == expected
    assert duckdb.read_parquet(str(path)).to_arrow_table().to_pylist() == expected
    assert duckdb.read_parquet(str(path)).filter(f"meter = '{last}'").count("*").fetchall() == [
        (sum(row["meter"] == last for row in expected),)
    ]
    assert pq.read_metadata(path).num_rows == len(expected)


def lines_read(data, path):
    """By three implementations of Parquet, which must agree."""
    path.write_bytes(data)
    found = pq.read_table(path)["line"].to_numpy()
    assert np.array_equal(found, pl.read_parquet(path)["line"].to_numpy())
    assert np.array_equal(found, duckdb.read_parquet(str(path)).to_arrow_table()["line"].to_numpy())
    return found


@pytest.mark.parametrize("count", [1, 2, 256, 257, 258, 2048, 2049, 2050, 5000])
@pytest.mark.parametrize("bits", [0, 7, 8, 15, 23, 31, 40])
def test_line_numbers_of_any_count_and_size_are_read_back(count, bits, tmp_path):
    lines = np.random.default_rng(count).integers(0, 2**bits, count) + 1
    schema = pa.schema([pa.field("line", pa.int64(), nullable=False), pa.field("after", pa.int64())])
    blank = pa.table([np.zeros(count, np.int64), np.arange(count)], schema=schema)
    options = {"compression": "zstd", "use_dictionary": ["after"], "column_encoding": {"line": "DELTA_BINARY_PACKED"}}
    pq.write_table(blank, file := io.BytesIO(), **options)
    data = splicing.with_column(file.getbuffer(), 0, [line_numbers.page(lines)])
    path = tmp_path / "table.parquet"
    assert np.array_equal(lines_read(data, path), lines)
    assert pq.read_table(path)["after"].to_pylist() == list(range(count))


def test_with_rows_missing_a_line_number_takes_under_a_byte(tmp_path):
    chance, meters, rounds = np.random.default_rng(0), 1000, 288
    is_sent = chance.random((rounds, meters)) > 0.02
    code = np.tile(chance.permutation(meters), rounds)[is_sent.ravel()]
    time = np.repeat(np.arange(rounds) * 300_000_000, meters)[is_sent.ravel()]
    keys = pa.array([f"B\x1fM{number:04}\x1fP" for number in range(meters)])
    rows = Rows.of(keys, code, time, line=np.arange(len(code)) + 2).sorted()
    data = parquet.encode(tables.ORIGINAL, parquet.conform(tables.ORIGINAL, rows), Calendar("UTC"))
    path = tmp_path / "table.parquet"
    assert np.array_equal(lines_read(data, path), rows["line"])
    sizes = f"SELECT count(*), sum(total_compressed_size) FROM parquet_metadata('{path}') WHERE path_in_schema = 'line'"
    ((groups, size),) = duckdb.sql(sizes).fetchall()
    assert groups == 3
    assert size < len(rows)
