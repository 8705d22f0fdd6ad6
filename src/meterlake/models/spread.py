"""Reads a table of figures with every point, as the catalog shows it: those on a coarser grid are spread over it."""

from collections.abc import Sequence
from dataclasses import dataclass

from meterlake.core.clock import FOREVER, NEVER
from meterlake.frames.rows import Rows, among
from meterlake.frames.selection import Selection
from meterlake.models import builtin_models
from meterlake.storage import parquet, stored_grids, tables
from meterlake.storage.schema import Table
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction

_PERIODS = "periods_"


@dataclass(frozen=True, kw_only=True)
class _WithSpread(TableFiles):
    sql: str
    point_grids: TableFiles
    sources: list[TableFiles]
    periods: list[str]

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
        calendar, grid = self.calendar, self.table.grid or ""
        read = {
            one.table: one.read(calendar.align(one.table.grid or "", selection), self._used(one))
            for one in self.sources
        }
        if not (times := [rows.time for rows in read.values() if len(rows)]):
            return self.empty().on(selection.keys)
        first = max(int(selection.begin.min()), min(int(time.min()) for time in times))
        end = min(int(selection.end.max()), calendar.finish("1d", max(int(time.max()) for time in times)))
        inputs = {table.name: builtin_models.bind(table, rows) for table, rows in read.items()}
        inputs[tables.POINT_GRIDS.name] = builtin_models.bind(tables.POINT_GRIDS, grids)
        for name in self.periods:
            inputs[name] = builtin_models.periods(calendar, name.removeprefix(_PERIODS), grid, first, end - 1)
        rows = builtin_models.query_apart(self.sql, inputs, self.table, selection.keys)
        return parquet.conform(self.table, rows.within(selection))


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
        periods=[name for name in view.inputs if name.startswith(_PERIODS)],
    )
