"""Compares two snapshots of a lake row by row. Only the files that one has and the other lacks are read."""

import datetime as dt
import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from meterlake.core.clock import NEVER, to_datetime
from meterlake.core.differences import Cell, ColumnDifference, TableDifference, ValueChange
from meterlake.frames import compare, work_units
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array
from meterlake.frames.calendar import Calendar, to_date
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.storage import parquet, tables
from meterlake.storage.log import Snapshot, Stored
from meterlake.storage.schema import SQL_TYPES, Column, DataFile, Table
from meterlake.storage.stores import file_cache
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.table_files import TableFiles

_MEASURES = {"double", "money"}
_NUMBERS = {*_MEASURES, "long", "integer", "byte"}
_LABELS = {"text", "date", "timestamp"}


def between(
    store: ObjectStore, before: Snapshot, after: Snapshot, names: Collection[str] | None = None, *, largest: int = 0
) -> dict[str, TableDifference]:
    """The stored tables that differ, among `names` or among all. `after` need not be published.

    Rows that were computed again to the same values, or only moved between files, are no difference. With `largest`,
    each column lists that many of its largest changes, and each table that many of its rows added and removed.
    """
    calendar, found = Calendar(after.state.timezone or before.state.timezone), {}
    try:
        for name in after.tables | before.tables:
            old, new = _live(before, name), _live(after, name)
            if names is None or name in names:
                difference = _of_table(store, calendar, old, new, largest)
                if difference != TableDifference():
                    found[name] = difference
    finally:
        file_cache.forget()  # The next command must check the files' checksums for itself.
    return found


def _live(snapshot: Snapshot, name: str) -> Stored | None:
    return None if name in snapshot.state.retired else snapshot.tables.get(name)


def _of_table(
    store: ObjectStore, calendar: Calendar, old: Stored | None, new: Stored | None, largest: int
) -> TableDifference:
    if not (either := old or new):
        return TableDifference()
    difference = TableDifference(is_new=not old, is_dropped=not new)
    old, new = old or Stored(either.table), new or Stored(either.table)
    _compare_columns(difference, old.table, new.table)
    shared = set(old.files) & set(new.files)
    before, after = (
        TableFiles(store, stored.table, calendar, [file for file in stored.files if file not in shared])
        for stored in (old, new)
    )
    sides = [(before, after)]
    if difference.has_other_key:
        sides = [(before, replace(before, files=[])), (replace(after, files=[]), after)]
    for left, right in sides:
        comparison = _Comparison(difference, left.table, right.table, calendar, largest)
        for files in _overlapping([*left.files, *right.files]):
            comparison.add(_only(left, files), _only(right, files))
    return difference


def _only(side: TableFiles, files: set[DataFile]) -> TableFiles:
    return replace(side, files=[file for file in side.files if file in files])


def _compare_columns(difference: TableDifference, old: Table, new: Table) -> None:
    before, after = ({column.name: SQL_TYPES[column.type] for column in table.stored} for table in (old, new))
    difference.columns_added = [name for name in after if name not in before]
    difference.columns_removed = [name for name in before if name not in after]
    difference.columns_retyped = {
        name: (before[name], kind) for name, kind in after.items() if before.get(name, kind) != kind
    }
    old_key, new_key = (([column.name for column in table.key], bool(table.time)) for table in (old, new))
    difference.has_other_key = old_key != new_key


def _overlapping(files: list[DataFile]) -> Iterator[set[DataFile]]:
    """Groups of files, earliest first, such that no two groups share an instant."""
    group: set[DataFile] = set()
    until = NEVER
    for file in sorted(files, key=lambda file: file.first_time):
        if group and file.first_time > until:
            yield group
            group = set()
        group.add(file)
        until = max(until, file.last_time)
    if group:
        yield group


def _key_ranges(*sides: TableFiles) -> list[Selection | None]:
    """Cut the files' rows into ranges of keys that fit in memory. None stands for all rows."""
    if sum(file.rows for side in sides for file in side.files) <= work_units.UNIT_ROWS:
        return [None]
    counts = []
    for side in sides:
        for file in side.files:
            rows = side.read_file(file, [])
            each = np.arange(len(rows.keys))
            counts.append(Rows.of(rows.keys, each, np.zeros(len(each)), rows=np.diff(rows.key_starts())))
    keys = Rows.merge(counts)
    return [
        Selection.of(keys.keys, np.unique(keys.code[piece])).compact()
        for piece in work_units.share(keys.code, keys["rows"], 1)
    ]


def _common_type(old: str, new: str) -> str:
    """The type that a column's two versions are compared in."""
    return old if old == new else "double" if {old, new} <= _NUMBERS else "text"


def _as_type(rows: Rows, column: Column, kind: str) -> pa.Array:
    """A column's values in a type that both of its versions can be read as."""
    values = rows.columns[column.name]
    values = values.view(parquet.INSTANT) if column.type == "timestamp" else values
    if kind == "text":
        return values.cast(pa.string())
    return values if kind == column.type else values.cast(pa.float64(), safe=False)


def _floats(values: pa.Array) -> Array:
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _ratios(old: Array, new: Array) -> Array:
    """New over old, or NaN where there is no such number."""
    with np.errstate(all="ignore"):
        ratios = new / old
    return np.where(np.isfinite(ratios) & np.isfinite(old), ratios, np.nan)


def _leading(old: Array, new: Array, count: int) -> list[int]:
    """The positions of the largest changes in size, and of the most extreme in ratio if it is over twice theirs.

    A missing number counts as 0.

    >>> _leading(np.array([50.0, 0.001, 70.0]), np.array([55.0, 1.0, 77.0]), 1)
    [2, 1]
    """
    with np.errstate(all="ignore"):
        sizes = np.abs(np.nan_to_num(new) - np.nan_to_num(old))
        extremes = np.nan_to_num(np.abs(np.log(np.abs(_ratios(old, new)))), posinf=0.0)
    chosen = np.argsort(-sizes, kind="stable")[:count].tolist()
    if chosen and extremes.max() > extremes[chosen].max() + math.log(2):
        chosen.append(int(extremes.argmax()))
    return chosen


class _Comparison:
    """Adds up the differences of one table, a piece at a time."""

    def __init__(self, difference: TableDifference, old: Table, new: Table, calendar: Calendar, largest: int) -> None:
        self.difference, self.calendar, self.largest, self.table = difference, calendar, largest, new
        before = {column.name: column.type for column in old.columns}
        # A row's reach says which readings it depends on, and is no part of what the row states.
        self.types = {
            column.name: _common_type(before[column.name], column.type)
            for column in new.columns
            if column.name in before and column not in tables.REACH
        }
        self.measures = [name for name, kind in self.types.items() if kind in _MEASURES]
        self.labels = [name for name, kind in self.types.items() if kind in _LABELS]

    def add(self, before: TableFiles, after: TableFiles) -> None:
        """Compare the files that hold all the differing rows of some stretch of time."""
        if before.is_empty or after.is_empty:
            side = after if before.is_empty else before
            for file in side.files:
                names: list[str] | None = None if len(self._examples(side is after)) < self.largest else []
                self._note_unmatched(side.table, side.read_file(file, names), is_added=side is after)
            return
        for wanted in _key_ranges(before, after):
            old, new = before.read(wanted), after.read(wanted)
            left, right = self._comparable(before.table, old), self._comparable(after.table, new)
            pairs = compare.paired(left, right, self.measures, self.labels)
            self._note_unmatched(before.table, old.take(np.delete(np.arange(len(old)), pairs.old)), is_added=False)
            self._note_unmatched(after.table, new.take(np.delete(np.arange(len(new)), pairs.new)), is_added=True)
            self._note_pairs(left.take(pairs.old), right.take(pairs.new), pairs.is_by_labels)

    def _comparable(self, table: Table, rows: Rows) -> Rows:
        own = {column.name: column for column in table.columns}
        return replace(rows, columns={name: _as_type(rows, own[name], kind) for name, kind in self.types.items()})

    def _examples(self, is_added: bool) -> list[dict[str, Cell]]:
        return self.difference.first_added if is_added else self.difference.first_removed

    def _note_days(self, table: Table, time: Array) -> None:
        if table.time and len(time):
            days = map(to_date, np.unique(self.calendar.days(time)))
            self.difference.days = sorted({*self.difference.days, *days})

    def _note_unmatched(self, table: Table, rows: Rows, is_added: bool) -> None:
        self.difference.added += len(rows) if is_added else 0
        self.difference.removed += 0 if is_added else len(rows)
        self._note_days(table, rows.time)
        examples = self._examples(is_added)
        if len(first := rows.take(slice(self.largest - len(examples)))):
            for row in parquet.to_arrow(table, first, self.calendar).to_pylist():
                examples.append({name: self._local(value) for name, value in row.items()})

    def _local(self, value: Cell) -> Cell:
        return value.astimezone(ZoneInfo(self.calendar.zone)) if isinstance(value, dt.datetime) else value

    def _note_pairs(self, old: Rows, new: Rows, is_by_labels: Array) -> None:
        has_changed = np.zeros(len(new), bool)
        for name in self.types:
            if (differs := compare.changed_cells(old.columns[name], new.columns[name])).any():
                has_changed |= differs
                self._note_column(name, old, new, np.flatnonzero(differs), is_by_labels)
        count = int(has_changed.sum())
        if self.table.key or self.table.time:
            self.difference.changed += count
        else:
            self.difference.added += count
            self.difference.removed += count
        self._note_days(self.table, new.time[has_changed])

    def _note_column(self, name: str, old: Rows, new: Rows, rows: Array, is_by_labels: Array) -> None:
        column = self.difference.columns.setdefault(name, ColumnDifference())
        column.changed += len(rows)
        is_number = self.types[name] in _NUMBERS
        before, after = (
            _floats(side.columns[name].take(rows)) if is_number else np.full(len(rows), np.nan) for side in (old, new)
        )
        if is_number:
            column.old_total = (column.old_total or 0.0) + float(before[np.isfinite(before)].sum())
            column.new_total = (column.new_total or 0.0) + float(after[np.isfinite(after)].sum())
        if not self.largest:
            return
        for at in _leading(before, after, self.largest):
            row, ratio = int(rows[at]), float(_ratios(before[at], after[at]))
            values = (self._local(side.columns[name][row].as_py()) for side in (old, new))
            time = to_datetime(new.time[row], self.calendar.zone) if self.table.time else None
            key = self._name_of_row(old, new, row, is_by_labels[row])
            column.largest.append(ValueChange(key, time, next(values), next(values), _finite(ratio)))
        # The leaders of this piece compete with those of the earlier ones.
        cells = [(change.old, change.new) if is_number else (None, None) for change in column.largest]
        before, after = np.array(cells, float).T
        column.largest = [column.largest[at] for at in _leading(before, after, self.largest)]

    def _name_of_row(self, old: Rows, new: Rows, row: int, is_by_labels: bool) -> str:
        """The row's key; and where that does not tell it from others, those of its labels that stay the same."""
        parts = [keyset.label(new.keys[int(new.code[row])].as_py())]
        if is_by_labels or not (self.table.key or self.table.time):
            for name in (name for name, kind in self.types.items() if kind not in (*_MEASURES, "boolean")):
                before, after = (side.columns[name][row].as_py() for side in (old, new))
                parts += [str(self._local(after))] if after is not None and before == after else []
        return "/".join(filter(None, parts))


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
