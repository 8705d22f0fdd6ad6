"""Runs a built-in model, as written, on one unit of work.

Key columns are bound as integer codes, which group and join several times faster than text. Each unit has one thread
and reads its rows in key order, so that sums come out the same however the files are laid out. A model leaves out
`data_unit`, which storage adds for each key.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import duckdb
import numpy as np
import pyarrow as pa

from meterlake.core.clock import DAY
from meterlake.frames import work_units
from meterlake.frames.calendar import Calendar
from meterlake.frames.keys import Keys
from meterlake.frames.rows import Rows, flat
from meterlake.frames.selection import Selection
from meterlake.models import files
from meterlake.models.library import Model
from meterlake.storage.parquet import INSTANT
from meterlake.storage.schema import Table
from meterlake.storage.table_files import Edit, TableFiles
from meterlake.storage.tables import RECEPTION
from meterlake.storage.tables.columns import DATA_UNIT
from meterlake.storage.transaction import Applied, Transaction

_local, _opening = threading.local(), threading.Lock()


@cache
def _database(_process: int) -> duckdb.DuckDBPyConnection:
    # Arrow inputs have no statistics, so joins run in the order written: the large table first.
    database = duckdb.connect(config={"threads": 1, "disabled_optimizers": "join_order,build_side_probe_side"})
    database.execute("".join(statement for statement in files.macros().values() if "lake_" not in statement))
    return database


def _connection() -> duckdb.DuckDBPyConnection:
    """The calling thread's connection. Its queries run on that thread alone."""
    if not hasattr(_local, "connection"):
        with _opening:
            _local.connection = _database(os.getpid()).cursor()
    return _local.connection


@dataclass(frozen=True)
class Stream:
    """An input that is produced piece by piece each time DuckDB scans it."""

    schema: pa.Schema
    pieces: Callable[[], Iterable[pa.Table]]

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        def batches() -> Iterator[pa.RecordBatch]:
            for piece in self.pieces():
                yield from piece.to_batches()

        return pa.RecordBatchReader.from_batches(self.schema, batches()).__arrow_c_stream__()


def bind(table: Table, rows: Rows) -> pa.Table:
    code = pa.array(rows.code)
    instants = {column.name for column in table.columns if column.type == "timestamp"}
    columns = {name: column.view(INSTANT) if name in instants else column for name, column in rows.columns.items()}
    time = {table.time.name: pa.array(rows.time).view(INSTANT)} if table.time else {}
    return pa.table({column.name: code for column in table.key} | time | columns)


@lru_cache(maxsize=16)
def periods(calendar: Calendar, grid: str, slots: str, first: int, last: int) -> pa.Table:
    """The view `periods_<grid>`, at the starts of the periods of `slots`."""
    slot_time = calendar.edges(slots, first, last)[:-1]
    edges = calendar.edges(grid, int(slot_time[0]) - DAY, int(slot_time[-1]))
    index = np.searchsorted(edges, slot_time, "right") - 1
    times = {"slot_time": slot_time, "data_time": edges[index], "previous_time": edges[index - 1]}
    seconds = np.diff(edges)[index] / 1e6
    return pa.table({name: pa.array(time).view(INSTANT) for name, time in times.items()} | {"seconds": seconds})


def periods_among(inputs: Iterable[str], calendar: Calendar, slots: str, first: int, last: int) -> dict[str, pa.Table]:
    """Those of a model's inputs that are `periods`."""
    grids = {name: name.removeprefix("periods_") for name in inputs if name.startswith("periods_")}
    return {name: periods(calendar, grid, slots, first, last) for name, grid in grids.items()}


def query(sql: str, inputs: Mapping[str, pa.Table | Stream], output: Table, keys: Keys) -> Rows:
    return _query_on(_connection(), sql, inputs, output, keys)


def query_apart(sql: str, inputs: Mapping[str, pa.Table], output: Table, keys: Keys) -> Rows:
    """On a connection of its own, since the thread's may be in the middle of the query that asked for these rows."""
    with _opening:
        connection = _database(os.getpid()).cursor()
    with connection:
        return _query_on(connection, sql, inputs, output, keys)


def _query_on(
    connection: duckdb.DuckDBPyConnection, sql: str, inputs: Mapping[str, pa.Table | Stream], output: Table, keys: Keys
) -> Rows:
    for name, data in inputs.items():
        connection.register(name, data)
    try:
        result = connection.sql(sql).to_arrow_table(1 << 24)
    finally:
        for name in inputs:
            connection.unregister(name)
    columns = {column.name: flat(result[column.name]) for column in output.columns if column != DATA_UNIT}
    time = flat(result["data_time"]).cast(pa.int64()).to_numpy()
    return Rows.of(keys, flat(result[output.key[0].name]).to_numpy(), time, **columns).sorted()


def _as_missing(slots: Rows, withheld: Selection) -> Rows:
    """The slots of fjd, of which the withheld ones count as neither received nor measured."""
    counts = np.ones(len(slots))
    counts[slots.inside(withheld)] = 0
    return slots.assign(
        **{name: slots[name] * counts for name in slots.columns.keys() & {"received", "measured_share"}}
    )


def _run_unit(model: Model, source: TableFiles, output: TableFiles, without: Selection, selection: Selection) -> Edit:
    used = [column.name for column in source.table.columns if column.name in model.sql and column != DATA_UNIT]
    rows = source.read(selection, used)
    if not len(rows):
        return output.put(output.empty(), selection)
    if len(without) and output.table == RECEPTION:
        rows, without = _as_missing(rows, without), without.take(slice(0, 0))
    span = source.table.grid or "", int(rows.time.min()), int(rows.time.max())
    inputs = dict.fromkeys(model.inputs, bind(source.table, rows)) | periods_among(model.inputs, source.calendar, *span)
    result = query(model.sql, inputs, output.table, selection.keys)
    return output.put(result.outside(without) if len(without) else result, selection)


def derive(
    transaction: Transaction,
    model: Model,
    source: Table,
    output: Table,
    selection: Selection,
    without: Selection | None = None,
) -> Applied:
    """Recompute the periods of a model that a selection touches, leaving out the slots in `without`.

    `source` and `output` stand for the tables that the model names, and may be on another grid.
    """
    reading, writing = transaction.files(source), transaction.files(output)
    if not len(selection) or (reading.is_empty and writing.is_empty):
        return Applied()
    assert source.grid and output.grid
    parts = work_units.on_grid(selection, transaction.calendar, transaction.workers.count, source.grid, output.grid)
    run = partial(_run_unit, model, reading, writing, selection.take(slice(0, 0)) if without is None else without)
    return transaction.apply(transaction.workers.map(run, parts))[output.name].inside(
        transaction.calendar.align(output.grid, selection)
    )
