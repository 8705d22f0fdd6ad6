"""A file whose row groups were replaced is plain Parquet to every reader."""

import io
import random

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from meterlake.storage import row_groups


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
    return file.getvalue()


@pytest.mark.parametrize("seed", range(30))
def test_the_file_holds_the_new_groups_in_place_of_the_old(seed, tmp_path):
    chance = random.Random(seed)
    groups = [group(chance, number) for number in range(chance.randint(4, 30))]
    data = encoded(groups)
    for _ in range(2):
        places = chance.sample(range(len(groups)), min(len(groups) - 1, 3))
        new = {place: [group(chance, place) for _ in range(chance.randint(0, 2))] for place in places}
        data = row_groups.replaced(data, {place: encoded(own) if own else None for place, own in new.items()})
        groups = [one for place, old in enumerate(groups) for one in new.get(place, [old])]
    (path := tmp_path / "table.parquet").write_bytes(data)
    expected, last = pa.concat_tables(groups).to_pylist(), groups[-1]["meter"][0].as_py()
    assert pq.read_table(path).to_pylist() == pl.read_parquet(path).to_dicts() == expected
    assert duckdb.read_parquet(str(path)).to_arrow_table().to_pylist() == expected
    assert duckdb.read_parquet(str(path)).filter(f"meter = '{last}'").count("*").fetchall() == [
        (sum(row["meter"] == last for row in expected),)
    ]
    assert pq.read_metadata(path).num_rows == len(expected)
