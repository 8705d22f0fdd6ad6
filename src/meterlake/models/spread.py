"""Reads a table of figures with every point, as the catalog shows it: those on a coarser grid are spread over it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from meterlake.core.clock import FOREVER, NEVER
from meterlake.frames.rows import Rows, among, repeated
from meterlake.frames.selection import Selection
from meterlake.models import builtin_models
from meterlake.storage import parquet, stored_grids, tables
from meterlake.storage.schema import Table
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction


@dataclass(frozen=True, kw_only=True)
class _WithSpread(TableFiles):
    sql: str
    point_grids: TableFiles
    sources: list[TableFiles]
    inputs: list[str]

    @property
    def is_empty(self) -> bool:
        return not self.files and all(source.is_empty for source in self.sources)

    def read(self, selection: Selection | None = None, names: Sequence[str] | None = None) -> Rows:
        assert selection is not None, "Spread rows are many, and are read in pieces."
        grids = self.point_grids.read(selection.moved(NEVER, FOREVER))
        grids = grids.take(~among(grids.columns["grid"], self.table.grid or ""))
        coarse = selection & Selection.of(grids.keys, grids.code)
        if not len(coarse):
            return super().read(selection, names)
        stored = super().read(selection - coarse, names)
        return Rows.merge([stored, self._spread(coarse, grids).select(stored.columns)], are_sorted=True)

    def _used(self, source: TableFiles) -> list[str]:
        """The columns of a source that the query passes on, or names."""
        is_passed_on = set(self.table.columns) <= set(source.table.columns)
        return [column.name for column in source.table.columns if is_passed_on or column.name in self.sql]

    def _spread(self, selection: Selection, grids: Rows) -> Rows:
        align = self.calendar.align
        read = {one.table: one.read(align(one.table.grid or "", selection), self._used(one)) for one in self.sources}
        return self.query(read, grids, selection).within(selection)

    def query(self, read: dict[Table, Rows], grids: Rows, times: Selection) -> Rows:
        """Spread the rows of each source, at least over these times. All have the keys of `grids`."""
        calendar, grid = self.calendar, self.table.grid or ""
        if not (held := [rows.time for rows in read.values() if len(rows)]):
            return self.empty().on(grids.keys)
        first = max(int(times.begin.min()), min(int(time.min()) for time in held))
        end = min(int(times.end.max()), calendar.finish("1d", max(int(time.max()) for time in held)))
        inputs = {table.name: builtin_models.bind(table, rows) for table, rows in read.items()}
        inputs[tables.POINT_GRIDS.name] = builtin_models.bind(tables.POINT_GRIDS, grids)
        inputs |= builtin_models.periods_among(self.inputs, calendar, grid, first, end - 1)
        return parquet.conform(self.table, builtin_models.query_apart(self.sql, inputs, self.table, grids.keys))


def evenly(table_files: TableFiles, own: str, rows: Rows, times: Selection) -> Rows:
    """Spread any figures that cover whole periods of the grid `own`, as `table_files` spreads those of its points.

    A key may have several rows for a period. Their further columns are repeated in each part.
    """
    assert isinstance(table_files, _WithSpread)
    each = np.arange(len(rows), dtype=np.int32)
    apart = Rows(pa.nulls(len(rows), pa.string()), each, rows.time, rows.columns)
    read = {one.table: one.empty() for one in table_files.sources}
    read[tables.figures("servicedata", own)] = parquet.conform(tables.figures("servicedata", own), apart)
    grids = Rows.of(apart.keys, each, np.zeros(len(rows)), grid=repeated(own, len(rows)))
    parts = table_files.query(read, grids, times)
    whole = rows.take(parts.code)
    figures = {name: column for name, column in parts.columns.items() if name in rows.columns}
    return Rows(rows.keys, whole.code, parts.time, whole.columns | figures).sorted()


def files(transaction: Transaction, table: Table) -> TableFiles:
    """For reading only. The spread rows have no `data_unit`."""
    stored = transaction.files(table)
    if not (view := stored_grids.spreads(transaction).get(table.name)):
        return stored
    read = (transaction.tables[name].table for name in view.inputs if name in transaction.tables)
    return _WithSpread(
        **vars(stored),
        sql=view.sql,
        point_grids=transaction.files(tables.POINT_GRIDS),
        sources=[transaction.files(source) for source in read if source.grid],
        inputs=view.inputs,
    )
