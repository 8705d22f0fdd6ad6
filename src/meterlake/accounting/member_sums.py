"""Sums of members. Each shard adds up its own, and a formula then adds those partial sums.

Members that agree in flag, coverage and measured share become one row, which says how many they are. So a formula gives
what it would give with each member as an operand of its own.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from meterlake.core.clock import FOREVER, GRIDS, NEVER
from meterlake.frames import changes as changed
from meterlake.frames import keys as keyset
from meterlake.frames import work_units
from meterlake.frames.arrays import Array
from meterlake.frames.changes import Changes
from meterlake.frames.keys import Keys
from meterlake.frames.rows import Rows, among
from meterlake.frames.selection import Selection
from meterlake.models import builtin_models, spread
from meterlake.storage import parquet, shards, stored_grids, tables
from meterlake.storage.schema import Column, DataFile, Table
from meterlake.storage.stores import parcels
from meterlake.storage.table_files import TableFiles
from meterlake.storage.tables.columns import DATA_UNIT
from meterlake.storage.tables.registry import MEMBER_GROUP
from meterlake.storage.transaction import Transaction

MEMBERS = "members"
"""The source of a term that stands for a group of members."""
_FIGURE = tuple(column for column in tables.FIGURE if column != DATA_UNIT)
COUNTS = Column("members", "long"), Column("unexpected", "boolean")
_READ = [column.name for column in _FIGURE]


def name(grid: str) -> str:
    return f"member_sums_{grid}"


def table(grid: str) -> Table:
    """Its files are never published."""
    return Table(parcels.FOLDER, "", MEMBER_GROUP, tables.DATA_TIME, (*_FIGURE, *COUNTS), grid=grid)


@dataclass(frozen=True)
class Memberships:
    """Rows of `formula_members`."""

    rows: Rows

    @staticmethod
    def load(transaction: Transaction) -> "Memberships":
        return Memberships(transaction.files(tables.FORMULA_MEMBERS).read())

    @cached_property
    def group(self) -> tuple[Keys, Array]:
        """The groups' keys, and each row's place among them."""
        return keyset.encode(keyset.join(*(self.rows.columns[one.name].dictionary_decode() for one in MEMBER_GROUP)))

    def _pairs(self, keys: Keys, code: Array) -> tuple[Array, Array]:
        """Join sorted rows of points to the groups that they are in. Returns each pair's row and group."""
        row, own = keyset.matches(keys, code, self.rows.keys, self.rows.code)
        return row, self.group[1][own]

    def by_group(self) -> Rows:
        """The rows keyed by their group, with the member in the column `point`."""
        return Rows(*self.group, self.rows.time, self.rows.columns).assign(point=self.rows.joined_keys()).sorted()

    def groups(self, points: Selection) -> Selection:
        """The groups that these points are in, at their times."""
        window, group = self._pairs(points.keys, points.code)
        return Selection.of(self.group[0], group, points.begin[window], points.end[window]).compact()

    def causes(self, changes: Changes) -> Changes:
        row, group = self._pairs(changes.keys, changes.code)
        return changed.by_cause(Rows(self.group[0], group, changes.time[row], changes.take(row).columns))

    def points(self, groups: Selection) -> Selection:
        """The members of these groups, at their times."""
        row, _, begin, end = groups.on(self.group[0]).cut(
            self.group[1], np.full(len(self.rows), NEVER), np.full(len(self.rows), FOREVER)
        )
        return Selection.of(self.rows.keys, self.rows.code[row], begin, end)


@dataclass(frozen=True)
class _Summer:
    """A worker's job of summing some groups' members on one grid."""

    sql: str
    """The view member_sums."""
    base: str
    figures: dict[str, TableFiles]
    """servicedata with every point on the wanted grid, and then as stored on each coarser grid that has points."""
    point_grids: TableFiles
    output: TableFiles

    def _query(self, members: Memberships, grid: str, points: Selection, pieces: Callable[[], Iterator[Rows]]) -> Rows:
        """`pieces` gives the figures of the points on this grid."""
        span = int(points.begin.min()), int(points.end.max())
        figure = self.figures[self.output.table.grid or ""]
        schema = builtin_models.bind(figure.table, figure.empty().select(_READ)).schema
        groups, group = members.group
        coded = members.rows.assign(**{column.name: group for column in MEMBER_GROUP})
        inputs: dict[str, pa.Table | builtin_models.Stream] = {
            f"servicedata_{self.base}": builtin_models.Stream(
                schema, lambda: (builtin_models.bind(figure.table, rows.on(members.rows.keys)) for rows in pieces())
            ),
            tables.FORMULA_MEMBERS.name: builtin_models.bind(tables.FORMULA_MEMBERS, coded),
            f"periods_{self.base}": builtin_models.periods(figure.calendar, grid, grid, *span),
        }
        return parquet.conform(self.output.table, builtin_models.query(self.sql, inputs, self.output.table, groups))

    def _read(self, grid: str, points: Selection) -> Iterator[Rows]:
        """In pieces, since a group may have a hundred thousand members over years."""
        figure = self.figures[grid]
        return (figure.read(part, _READ) for part in work_units.on_grid(points, figure.calendar, 1, grid, grid))

    def _whole_periods(self, grid: str, points: Selection, found: list[Selection]) -> Iterator[Rows]:
        for rows in self._read(grid, points):
            whole = rows.take(rows["coverage"] == 1)
            found.append(self.output.calendar.align(grid, rows.take(rows["coverage"] != 1).instants()))
            yield whole

    def __call__(self, job: tuple[Selection, Memberships]) -> list[DataFile]:
        """Points that are stored on a coarser grid are summed there, and only their sums are spread.

        That holds for the periods that they cover wholly. Any other is spread first.
        """
        (groups, members), (grid, *coarser) = job, self.figures
        points, parts = members.points(groups), []
        grids = self.point_grids.read(points.moved(NEVER, FOREVER))
        for own in coarser:
            is_coarse = np.isin(points.code, grids.code[among(grids.columns["grid"], own)])
            if is_coarse.any():
                coarse, partly = points.take(is_coarse), list[Selection]()
                sums = self._query(members, own, coarse, partial(self._whole_periods, own, coarse, partly))
                parts.append(spread.evenly(self.figures[grid], own, sums, groups))
                points = points.take(~is_coarse) | (coarse & Selection.union(partly))
        if len(points):
            parts.append(self._query(members, grid, points, partial(self._read, grid, points)))
        return self.output.write(Rows.merge([self.output.empty(), *parts]).within(groups))


def _on_shard(sql: str, grid: str, groups: Selection, shard: Transaction) -> list[DataFile]:
    members, calendar = Memberships.load(shard), shard.calendar
    keys, group = members.group
    figures = {grid: spread.files(shard, tables.figures("servicedata", grid))}
    for own in (own for own in stored_grids.in_use(shard) if GRIDS[own] > GRIDS[grid]):
        figures[own] = shard.files(tables.figures("servicedata", own))
    output = TableFiles(shard.store, table(grid), calendar, ())
    summer = _Summer(sql, shard.state.grid, figures, shard.files(tables.POINT_GRIDS), output)
    units = work_units.on_grid(groups.on(keys), calendar, shard.workers.count, grid, grid)
    jobs = ((unit, Memberships(members.rows.take(np.isin(group, unit.on(keys).code)).compact())) for unit in units)
    written = [file for files in shard.workers.map(summer, jobs) for file in files]
    shard.written.update(file.path for file in written)
    return written


def compute(transaction: Transaction, sql: str, grid: str, groups: Selection) -> TableFiles:
    """Every shard's partial sums for these groups and times. `sql` is the view that defines them."""
    step = partial(_on_shard, sql, grid, groups.compact())
    found = shards.run_on_all(transaction, step, "Summing members") if len(groups) else ()
    return TableFiles(transaction.store, table(grid), transaction.calendar, [file for own in found for file in own])
