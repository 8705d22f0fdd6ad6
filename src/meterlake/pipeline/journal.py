"""What one build did, as it goes: for the layers after, for `compute_log` and for the summary."""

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
    return len(selection) > 0 and selection.keys[int(selection.code[0])].as_py() == ANY_POINT


def listed(selection: Selection) -> Selection:
    """Without the windows that stand for other points."""
    return selection.take(selection.code > selection.code[0]) if has_unlisted(selection) else selection


class Notes(NamedTuple):
    """A worker's own journal, by table, to be sent back."""

    recomputed: dict[str, Selection]
    rows: dict[str, int]
    seconds: dict[str, float]


class Kept(NamedTuple):
    """What a shard's later steps need of its journal."""

    changes: Changes
    touched: dict[str, Selection]
    recomputed: dict[str, Selection]


class Journal:
    def __init__(self, transaction: Transaction, asked: Asked = NOTHING) -> None:
        self.transaction, self.asked = transaction, asked
        self.recomputed: dict[str, Selection] = defaultdict(lambda: Selection.whole([]))
        self.touched: dict[str, Selection] = defaultdict(lambda: Selection.whole([]))
        """What later tables must follow: all that was recomputed, or for chosen tables only what came out new."""
        self.rows: dict[str, int] = defaultdict(int)
        self.seconds: dict[str, float] = defaultdict(float)
        self.reasons: dict[str, str] = {}
        self.reason = ""
        """The causes behind the layer now being built."""
        self.changes = changed.none()
        """The changes of points that the build follows."""
        self.parcels: dict[int, Parcel[Kept]] = {}
        """In a lake of several shards, their own journals. `shard_journals` keeps this and the next two."""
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
        """Their selections are taken out of them, so that none is held twice."""
        for table in sorted({table for other in others for table in other.recomputed}):
            touched = Selection.union(other.recomputed.pop(table) for other in others if table in other.recomputed)
            self.note(table, Applied(touched, sum(other.rows.get(table, 0) for other in others)))
            self.seconds[table] += sum(other.seconds.get(table, 0) for other in others)

    @contextmanager
    def apart(self) -> Iterator["Journal"]:
        """For steps that are to follow only their own changes, and not all that has been noted so far."""
        own = Journal(self.transaction)
        yield own
        self.take_in([own.notes()])

    def notes(self) -> "Notes":
        return Notes(dict(self.recomputed), dict(self.rows), dict(self.seconds))

    def to_audit(self, layer: str) -> Selection:
        """Where a layer's figures are new. The coarser grids follow the base grid, unless they were asked for."""
        names = [tables.figures(layer, grid).name for grid in grids_from(self.transaction.state.grid)]
        return Selection.union(self.touched[name] for name in names if name == names[0] or name in self.asked.tables)

    def _days(self, table: str) -> str | None:
        if not self.transaction.tables[table].table.time:
            return None
        calendar = self.transaction.calendar
        return day_ranges.to_text(calendar.dates(calendar.align("1d", self.recomputed[table]).periods()))

    def records(self, version: int, now: int) -> list[ComputeRecord]:
        """Rows of `compute_log`."""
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
