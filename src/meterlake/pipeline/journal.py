"""Records what a build has recomputed so far. Later layers, `compute_log` and the run's summary all read the record."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from meterlake.core import day_ranges
from meterlake.core.clock import grids_from
from meterlake.core.results import ComputeRecord
from meterlake.frames import changes as changed
from meterlake.frames.changes import Changes
from meterlake.frames.keys import SEPARATOR, Keys
from meterlake.frames.selection import Selection
from meterlake.pipeline.asked import NOTHING, Asked, really_changed
from meterlake.storage import tables
from meterlake.storage.stores.parcels import Parcel
from meterlake.storage.transaction import Applied, Transaction

ANY_POINT = SEPARATOR * 2
"""In a shard's summary, this key stands for the points that are not listed. It sorts before every other."""


def has_unlisted(selection: Selection) -> bool:
    """Whether `selection` is a shard's summary that uses `ANY_POINT` in place of some points."""
    return len(selection) > 0 and selection.keys[int(selection.code[0])].as_py() == ANY_POINT


def listed(selection: Selection) -> Selection:
    """Return `selection` without the windows of `ANY_POINT`."""
    return selection.take(selection.code > selection.code[0]) if has_unlisted(selection) else selection


class Notes(NamedTuple):
    """The part of a worker's journal that it sends back: the windows, row count and seconds of each table."""

    recomputed: dict[str, Selection]
    rows: dict[str, int]
    seconds: dict[str, float]


class Kept(NamedTuple):
    """The part of a shard's journal that is kept from one step of a build to the next."""

    changes: Changes
    touched: dict[str, Selection]
    recomputed: dict[str, Selection]


class Journal:
    def __init__(self, transaction: Transaction, asked: Asked = NOTHING) -> None:
        self.transaction, self.asked = transaction, asked
        self.recomputed: dict[str, Selection] = defaultdict(lambda: Selection.whole([]))
        self.touched: dict[str, Selection] = defaultdict(lambda: Selection.whole([]))
        """For each table, the windows that its dependent tables must recompute.

        They equal `recomputed`, except in a rebuild of chosen tables, where they have only the figures that differ.
        """
        self.rows: dict[str, int] = defaultdict(int)
        self.seconds: dict[str, float] = defaultdict(float)
        self.reasons: dict[str, str] = {}
        self.reason = ""
        """Why the current layer is being recomputed. `note` copies the text into `reasons`."""
        self.changes = changed.none()
        """The changes to points, with their causes, that this build is processing."""
        self.parcels: dict[int, Parcel[Kept]] = {}
        """Each shard's own journal, by shard number, if the lake has several shards.

        The module `shard_journals` maintains `parcels`, `noted_by_shards` and `unlisted`.
        """
        self.noted_by_shards: set[str] = set()
        """The tables of which this journal has only the shards' summaries."""
        self.unlisted: dict[str, dict[int, int]] = defaultdict(dict)
        """For each table and shard, how many recomputed keys the summary leaves out."""

    @contextmanager
    def timing(self, table: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds[table] += time.perf_counter() - started

    def asked_for(self, table: str, keys: Keys) -> Selection:
        return self.asked.of(self.transaction, table, keys)

    def note(self, table: str, applied: Applied) -> None:
        if not len(applied.touched):
            return
        self.recomputed[table] |= applied.touched
        self.rows[table] += applied.rows
        self.reasons[table] = self.reason
        if self.asked.tables:
            self.touched[table] |= really_changed(self.transaction, table, applied.touched)
        else:
            self.touched[table] = self.recomputed[table]

    def note_following(self, table: str, touched: Selection) -> None:
        """Note a change in rows that a table does not store, but shows from another."""
        if len(touched):
            self.touched[table] |= touched
            self.recomputed[table] |= touched
            self.reasons.setdefault(table, self.reason)

    def take_in(self, others: Sequence["Notes"]) -> None:
        """Add the notes of `others` to this journal. Empties their `recomputed`, so that no selection is held twice."""
        for table in sorted({table for other in others for table in other.recomputed}):
            touched = Selection.union(other.recomputed.pop(table) for other in others if table in other.recomputed)
            self.note(table, Applied(touched, sum(other.rows.get(table, 0) for other in others)))
            self.seconds[table] += sum(other.seconds.get(table, 0) for other in others)

    @contextmanager
    def apart(self) -> Iterator["Journal"]:
        """Yield an empty journal, and merge it into this one afterwards.

        Steps that use it recompute only what follows from their own changes, not from everything noted so far.
        """
        own = Journal(self.transaction)
        yield own
        self.take_in([own.notes()])

    def notes(self) -> "Notes":
        return Notes(dict(self.recomputed), dict(self.rows), dict(self.seconds))

    def to_audit(self, layer: str) -> Selection:
        """Select the new figures of `layer`: those on the base grid, and on any coarser grid that was asked for."""
        names = [tables.figures(layer, grid).name for grid in grids_from(self.transaction.state.grid)]
        return Selection.union(self.touched[name] for name in names if name == names[0] or name in self.asked.tables)

    def _days(self, table: str) -> str | None:
        if not self.transaction.tables[table].table.time:
            return None
        calendar = self.transaction.calendar
        return day_ranges.to_text(calendar.dates(calendar.align("1d", self.recomputed[table]).periods()))

    def records(self, version: int, now: int) -> list[ComputeRecord]:
        """Return a row of `compute_log` for each table that was recomputed."""
        return [
            {
                "table_name": table,
                "computed_at": now,
                "version": version,
                "keys": len(listed(touched).hull()) + sum(self.unlisted[table].values()),
                "first_time": int(touched.begin.min()),
                "last_time": int(touched.end.max()) - 1,
                "days": self._days(table),
                "rows": self.rows[table],
                "seconds": round(self.seconds[table], 4),
                "reason": self.reasons[table],
            }
            for table, touched in self.recomputed.items()
            if len(touched)
        ]
