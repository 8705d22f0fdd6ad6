"""Holds one worker's changes to a range of keys in memory, where each step of a build can read the earlier steps'."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.frames.work_units import OneWorker
from meterlake.storage import parquet
from meterlake.storage.schema import Table
from meterlake.storage.table_files import Edit, TableFiles
from meterlake.storage.transaction import Applied, Transaction


@dataclass(frozen=True, kw_only=True)
class _DraftFiles(TableFiles):
    """A table's files, less what the draft has removed, plus what it has added."""

    removed: Selection
    added: Rows

    @property
    def is_empty(self) -> bool:
        return not self.files and not len(self.added)

    def read(self, selection: Selection | None = None, names: Sequence[str] | None = None) -> Rows:
        if not len(self.removed) and not len(self.added):
            return super().read(selection, names)
        assert selection is not None, "A draft knows only its own keys."
        added = self.added if names is None else self.added.select(names)
        stored = super().read(selection - self.removed if self.files else selection, names)
        return Rows.merge([stored, added.on(selection.keys).within(selection)], are_sorted=True)

    def read_reaching(self, selection: Selection) -> Rows:
        stored, added = super().read_reaching(selection).outside(self.removed), self.added.on(selection.keys)
        reaches = selection.overlaps(added.code, added["reach_begin"], added["reach_end"] + 1)
        return Rows.merge([stored, added.take(reaches)])

    def put(self, rows: Rows, replacing: Selection | None = None) -> Edit:
        return Edit(self.table, replacing, loose=[parquet.conform(self.table, rows)], rows=len(rows))


class Draft(Transaction):
    """A transaction that keeps its changes in memory, and writes no file until `edits` is called.

    The changes are visible through `files`, but not in a `snapshot`.
    """

    def __init__(self, transaction: Transaction) -> None:
        super().__init__(transaction.store, transaction.base, transaction.calendar.zone, OneWorker())
        self.tables, self.state, self.tail = dict(transaction.tables), transaction.state, transaction.tail
        self._changed: dict[str, _DraftFiles] = {}

    def files(self, table: Table) -> _DraftFiles:
        if table.name in self._changed:
            return self._changed[table.name]
        stored = super().files(table)
        return _DraftFiles(**vars(stored), removed=Selection.whole([]), added=stored.empty())

    def apply(self, edits: Iterable[Edit]) -> dict[str, Applied]:
        by_table: dict[Table, list[Edit]] = defaultdict(list)
        for edit in edits:
            by_table[edit.table].append(edit)
        return defaultdict(
            Applied, {table.name: self._apply(self.files(table), own) for table, own in by_table.items()}
        )

    def _apply(self, before: _DraftFiles, edits: list[Edit]) -> Applied:
        removed = Selection.union(edit.removed for edit in edits if edit.removed is not None)
        new = Rows.merge([before.empty(), *(rows for edit in edits for rows in edit.loose)], are_sorted=True)
        gone = before.read(removed, [])
        if len(gone) or len(new):
            added = Rows.merge([new, before.added.outside(removed)], are_sorted=True)
            # Record the removal only where it found rows, so that no other file has to be read again.
            removed = before.removed | (removed & gone.extent())
            self._changed[before.table.name] = replace(before, removed=removed, added=added)
        return Applied((gone.extent() | new.extent()).hull(), len(new))

    def edits(self) -> list[Edit]:
        """Empty the draft, and return its changes as edits for the parent transaction to apply.

        Large sets of rows are written to files here. Small ones stay in `Edit.loose`.
        """
        found = []
        while self._changed:
            _, own = self._changed.popitem()
            stored = replace(super().files(own.table), is_read_again=False)
            # `Draft.apply` has already reported where rows were added, and for many keys that selection is large.
            found.append(replace(stored.put(own.added, own.removed), added=None))
        return found
