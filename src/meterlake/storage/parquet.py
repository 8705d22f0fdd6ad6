"""Turns rows into one Parquet file, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from meterlake.frames import keys as keyset
from meterlake.frames.arrays import equal_runs, run_lengths, run_starts, zeros
from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import TEXT, Rows, flat, labels, repeated
from meterlake.frames.selection import Selection
from meterlake.storage.schema import Column, Row, Table
from meterlake.storage.tables.columns import LINE

ROW_GROUP = 131_072
PAGE_BYTES = 64 * 1024
"""The size of a Parquet page. zstd packs readings a tenth tighter at this size than at larger ones, and no slower."""
GRID_PAGE_BYTES = 256 * 1024
_SMALL_DICTIONARY = 64
INSTANT = pa.timestamp("us", "UTC")
MEMORY_TYPES = {
    "text": TEXT,
    "double": pa.float64(),
    "long": pa.int64(),
    "integer": pa.int32(),
    "byte": pa.int8(),
    "boolean": pa.bool_(),
    "timestamp": pa.int64(),
    "date": pa.date32(),
    "money": pa.decimal128(18, 2),
}
_SEARCHED = {"data", "data_value", "delivery_id", "day"}


def conform(table: Table, rows: Rows) -> Rows:
    """Give rows exactly the table's columns and types; a column they lack is NULL."""
    columns = {column.name: _cast(rows.columns.get(column.name), column, len(rows)) for column in table.columns}
    return Rows(rows.keys, rows.code, rows.time, columns)


def _cast(values: pa.Array | None, column: Column, count: int) -> pa.Array:
    wanted = MEMORY_TYPES[column.type]
    if values is None or pa.types.is_null(values.type):
        return pa.nulls(count, wanted)
    if values.type == wanted:
        return values
    return values.cast(pa.string()).dictionary_encode() if wanted == TEXT else values.cast(wanted)


def from_arrow(table: Table, data: pa.Table) -> Rows:
    """Convert `data`, an Arrow table with the key and time columns of `table`, to `Rows` in the same order."""
    parts = [flat(data[column.name]) for column in table.key] or [repeated("", len(data))]
    parts = [part if part.type == TEXT else part.cast(pa.string()).dictionary_encode() for part in parts]
    varying = [part.indices.to_numpy() for part in parts if len(part.dictionary) > 1]
    starts = run_starts(*varying) if varying else np.zeros(min(len(data), 1), np.int64)
    keys, code = keyset.encode(keyset.join(*(part.dictionary.take(part.indices.to_numpy()[starts]) for part in parts)))
    time = flat(data[table.time.name]).cast(pa.int64()).to_numpy() if table.time else np.zeros(len(data), np.int64)
    present = [column for column in table.columns if column.name in data.column_names]
    columns = {column.name: _cast(flat(data[column.name]), column, len(data)) for column in present}
    return Rows(keys, np.repeat(code, run_lengths(starts, len(data))), time, columns)


def of_records(table: Table, records: Sequence[Mapping[str, object]]) -> pa.Table:
    """Convert `records`, one dictionary a row, to an Arrow table with the columns of `table`. Instants are integers."""
    types = {column.name: MEMORY_TYPES[column.type] for column in table.stored}
    schema = pa.schema({name: pa.string() if kind == TEXT else kind for name, kind in types.items()})
    return pa.Table.from_pylist(list(records), schema)


def from_records(table: Table, records: Sequence[Mapping[str, object]]) -> Rows:
    """Convert `records`, one dictionary a row, to sorted `Rows` of `table`. Instants are integers."""
    return from_arrow(table, of_records(table, records)).sorted()


def to_records(table: Table, rows: Rows) -> list[Row]:
    names = [column.name for column in table.key]
    columns = dict(zip(names, keyset.split(rows.joined_keys(), len(names)), strict=True))
    return pa.table(columns | ({table.time.name: rows.time} if table.time else {}) | rows.columns).to_pylist()


def to_arrow(table: Table, rows: Rows, calendar: Calendar) -> pa.Table:
    """Convert sorted `rows` to an Arrow table laid out like the files of `table`, less any columns that `rows` lack."""
    starts = run_starts(rows.code)
    lengths = run_lengths(starts, len(rows))
    columns = {}
    for column, part in zip(table.key, keyset.split(rows.keys.take(rows.code[starts]), len(table.key)), strict=True):
        encoded = part.dictionary_encode()
        index = zeros(len(rows)) if len(encoded.dictionary) == 1 else encoded.indices.to_numpy().repeat(lengths)
        columns[column.name] = labels(encoded.dictionary, index)
    if table.time:
        columns[table.time.name] = pa.array(rows.time).view(INSTANT)
    for column in table.columns:
        if (values := rows.columns.get(column.name)) is not None:
            columns[column.name] = values.view(INSTANT) if column.type == "timestamp" else values
    if table.time:
        columns["day"] = pa.array(calendar.days(rows.time)).view(pa.date32())
    return pa.table(columns)


def _with_own_values(column: pa.Array) -> pa.Array:
    """Return `column` with a large text dictionary cut down to the values in use.

    Each row group would otherwise store the whole dictionary.
    """
    if column.type != TEXT or len(column.dictionary) <= _SMALL_DICTIONARY:
        return column
    if column.null_count:
        return column.dictionary_decode().dictionary_encode()
    index = column.indices.to_numpy()
    low, high = int(index.min()), int(index.max())
    return labels(*keyset.compact(column.dictionary[low : high + 1], index - np.int32(low)))


def encode(table: Table, rows: Rows, calendar: Calendar) -> memoryview:
    """Return the bytes of a Parquet file that holds the sorted `rows` of `table`.

    Keys and times get statistics, which let readers skip row groups. Columns without NULLs are marked as required, so
    that no definition levels have to be written or read.
    """
    data = to_arrow(table, rows, calendar)
    times = [table.time.name] if table.time else []
    # A grid's times repeat from key to key, which zstd packs as well as delta encoding does, in a fifth of the time.
    rising = [*([] if table.grid else times), *([LINE.name] if LINE in table.columns else [])]
    schema = pa.schema(field.with_nullable(data[field.name].null_count > 0) for field in data.schema)
    page_bytes = GRID_PAGE_BYTES if table.grid else PAGE_BYTES
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        compression_level=1 if table.grid else 2,
        store_schema=False,
        write_batch_size=page_bytes // 8,
        data_page_size=page_bytes,
        max_rows_per_page=ROW_GROUP,
        use_dictionary=[column.name for column in table.stored if column.type == "text"],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=[*(column.name for column in table.key), *times, *_SEARCHED.intersection(schema.names)],
    ) as writer:
        for group in equal_runs(len(data), ROW_GROUP):
            columns = [_with_own_values(flat(column)) for column in data[group].columns]
            writer.write_table(pa.Table.from_arrays(columns, schema=schema))
    return memoryview(sink.getvalue())


def open_file(table: Table, source: Any) -> pq.ParquetFile:
    text = [column.name for column in table.stored if column.type == "text"]
    return pq.ParquetFile(source, read_dictionary=text, pre_buffer=not isinstance(source, str))


def groups_holding(table: Table, file: pq.ParquetFile, wanted: Selection | None) -> list[int]:
    """Return the numbers of the row groups of `file` that may hold a key in `wanted`; all of them for None."""
    groups = list(range(file.num_row_groups))
    if wanted is None or not table.key or len(groups) == 1:
        return groups
    return [group for group in groups if _may_hold(file.metadata.row_group(group), len(table.key), wanted)]


def decode(table: Table, file: pq.ParquetFile, groups: Sequence[int], names: Sequence[str]) -> Rows:
    """Read the key, time and named columns of some row groups."""
    identity = [*(column.name for column in table.key), *([table.time.name] if table.time else [])]
    data = file.read_row_groups(groups, columns=[*identity, *names], use_threads=False)
    return from_arrow(table, data.select(identity)).assign(**_named(table, data, names))


def decode_columns(
    table: Table, file: pq.ParquetFile, groups: Sequence[int], names: Sequence[str]
) -> dict[str, pa.Array]:
    """Read only the columns `names` of the row groups `groups`, for a caller that already has the keys and times."""
    return _named(table, file.read_row_groups(groups, columns=names, use_threads=False), names)


def _named(table: Table, data: pa.Table, names: Sequence[str]) -> dict[str, pa.Array]:
    """Return the columns `names` of `data`, cast to their in-memory types. A column that `data` lacks is all NULL.

    A lake that is opened only for reading may have been written by a release that had fewer columns.
    """
    found = dict(zip(data.column_names, map(flat, data.columns), strict=True))
    wanted = (column for column in table.columns if column.name in names)
    return {column.name: _cast(found.get(column.name), column, len(data)) for column in wanted}


def _may_hold(group: pq.RowGroupMetaData, width: int, wanted: Selection) -> bool:
    stats = [group.column(index).statistics for index in range(width)]
    if not all(column is not None and column.has_min_max for column in stats):
        return True
    low, high = (keyset.SEPARATOR.join(getattr(column, bound) for column in stats) for bound in ("min", "max"))
    first, last = np.searchsorted(wanted.code, keyset.position(wanted.keys, [low, high + "\0"]))
    return bool(first < last)
