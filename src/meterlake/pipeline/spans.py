"""Finds the spans of time in which each point has readings, and the days whose completeness a build must check."""

import datetime as dt
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from meterlake.core.clock import FOREVER, NEVER, SECOND
from meterlake.core.verdicts import Verdict
from meterlake.fjd.points import filled
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array
from meterlake.frames.compare import differing
from meterlake.frames.keys import SEPARATOR, Keys
from meterlake.frames.rows import Rows, flat
from meterlake.frames.selection import Selection
from meterlake.models.session import Session
from meterlake.models.shard_queries import ShardQueries
from meterlake.pipeline import shard_journals
from meterlake.pipeline.journal import Journal
from meterlake.storage import shards, tables
from meterlake.storage.schema import DataFile, Table
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction

_DUTY = f"""
    SELECT concat_ws(chr({ord(SEPARATOR)}), building, meter, funcid) AS point, coalesce(cycle, 0)::BIGINT AS cycle,
        epoch_us(heard_from) AS first, epoch_us(last_time) AS last
    FROM point_duty WHERE last_time IS NOT NULL ORDER BY ALL"""
_STARTS = "FROM building_starts ORDER BY ALL"
FEW_POINTS = 5_000
"""The most points of a shard whose earlier days are checked separately, so that the other points can skip them."""
MANY_DAYS = 200_000
"""Points are checked separately only if the number of days to check, times the number of points, exceeds this."""


def timeline(begin: Array | Sequence[int], end: Array | Sequence[int]) -> Selection:
    """Merge the ranges from `begin` to `end` into a selection of times alone, whose only key is the empty string."""
    return Selection.of(pa.array([""]), np.zeros(len(begin)), np.array(begin, np.int64), np.array(end, np.int64))


def time_held(files: Sequence[DataFile]) -> Selection:
    return timeline([file.first_time for file in files], [file.last_time + 1 for file in files])


def time_selected(selection: Selection) -> Selection:
    periods = selection.periods()
    return timeline([begin for begin, _ in periods], [end for _, end in periods])


class Spans(NamedTuple):
    """The spans of time in which points have readings. Each array has one element for each span."""

    keys: Keys
    point: Array
    cycle: Array
    """The collect cycle in seconds, or 0 if it is unknown."""
    first: Array
    last: Array

    @property
    def end(self) -> Array:
        """The end of each span, one cycle after its last reading, since that reading may cover the following cycle."""
        return self.last + np.maximum(self.cycle * SECOND, 1)

    def time_added_to(self, old: "Spans") -> Selection | None:
        """Select the time from each span's last reading in `old` to its new end.

        Returns None if the spans differ from `old` in any other way than by later last readings.
        """
        same = ((self.point, old.point), (self.cycle, old.cycle), (self.first, old.first))
        is_same = self.keys.equals(old.keys) and all(np.array_equal(*pair) for pair in same)
        if not is_same or np.any(self.last < old.last):
            return None
        moved = self.last > old.last
        return timeline(old.last[moved], self.end[moved])

    def changed_from(self, old: "Spans") -> Selection:
        """Select the points whose spans differ from `old`.

        If only a span's last reading differs, the window starts at the earlier of the two. Otherwise it is all of time.
        """
        sides = [Rows.of(one.keys, one.point, one.first, cycle=one.cycle, last=one.last) for one in (old, self)]
        other, longer = (differing(sides[0].sorted(), sides[1].sorted(), [name]) for name in ("cycle", "last"))
        return Selection.of(other.keys, other.code) | Selection.of(longer.keys, longer.code, longer["last"])


def may_discount_readings(files: Callable[[Table], TableFiles]) -> bool:
    """Whether the view point_spans may differ from point_activity, which is much quicker to read."""
    kinds = files(tables.SCREENING).read(None, ["kind"])["kind"]
    return bool(
        np.isin(kinds, (Verdict.WRONG_CLOCK, Verdict.LONG_GAP)).any() or len(files(tables.REPAIRS).read(None, []))
    )


def as_sent(activity: TableFiles) -> Spans:
    rows = activity.read(None, ["collect_cycle", "first_time", "last_time"])
    cycle = filled(rows, "collect_cycle", 0).astype(np.int64)
    return Spans(rows.keys, rows.code, cycle, rows["first_time"], rows["last_time"])


def last_readings(shard: Transaction) -> list[int] | None:
    """Return the earliest and the latest time at which a point of `shard` has its last reading.

    Returns None if screening or a repair may have excluded some readings, and an empty list if there are no points.
    """
    last = as_sent(shard.files(tables.POINT_ACTIVITY)).last
    return None if may_discount_readings(shard.files) else [int(last.min()), int(last.max())] if len(last) else []


def _as_trusted(session: Session) -> Spans:
    session.bind(["point_duty"])
    point, *others = map(flat, session.connection.sql(_DUTY).to_arrow_table().columns)
    return Spans(*keyset.encode(point), *(column.to_numpy() for column in others))


class Few(NamedTuple):
    """The only `meters` of a shard that have changes before the instant `until`."""

    meters: list[str]
    until: int


class _OfShard(NamedTuple):
    heard: Selection
    added: Selection | None
    """The result of `Spans.time_added_to`, or None if the points or their settings have changed."""
    few: Few


def _few(journal: Journal, old: Spans, new: Spans) -> Few:
    shard, table = journal.transaction, tables.POINT_SETTINGS
    changed = new.changed_from(old) | journal.touched[tables.RECEPTION.name]
    if shard.has_changed(table.name):
        rows = differing(shard.published(table).read(), shard.files(table).read(), [one.name for one in table.columns])
        changed |= Selection.of(rows.keys, rows.code)
    clocks = shard.base.state.clock, shard.state.clock
    if (until := min(changed.after_few(FEW_POINTS), *clocks)) > NEVER:
        until = shard.calendar.day_start(until)
    keys = changed.clip(NEVER, until).compact().keys
    return Few(keyset.split(keys, len(tables.POINT))[1].unique().to_pylist() if len(keys) else [], until)


def _of_shard(afresh: bool, session: Session | None, journal: Journal) -> _OfShard:
    """Find the spans of one shard's points, and how they differ from the published spans.

    A point's spans do not depend on other points, so the session needs no view that is merged from all shards.
    """
    shard = journal.transaction
    with nullcontext(session) if session else Session(shard.store, shard.snapshot()) as own:
        if afresh:
            new = _as_trusted(own)
            return _OfShard(timeline(new.first, new.end), None, Few([], NEVER))
        if is_discounting := may_discount_readings(shard.files) or may_discount_readings(shard.published):
            with Session(shard.store, shard.base) as published:
                old, new = _as_trusted(published), _as_trusted(own)
        else:
            old, new = (as_sent(files(tables.POINT_ACTIVITY)) for files in (shard.published, shard.files))
        has_other_points = shard.has_changed(tables.POINT_SETTINGS.name) or shard.differs("point_count")
        added = None if has_other_points else new.time_added_to(old)
        heard = _as_trusted(own) if added is None and not is_discounting else new
    return _OfShard(timeline(heard.first, heard.end), added, _few(journal, old, new))


class CompletenessDays(NamedTuple):
    days: list[dt.date]
    """The ended days whose completeness may have changed."""
    since: int
    """The instant from which the completeness of any day may have changed."""
    few: list[Few]
    """For each shard, the only meters whose earlier days have to be checked."""


def _have_buildings_started_anew(session: Session, on_shards: ShardQueries) -> bool:
    """Whether the view `building_starts` has changed, which can change the completeness of unchanged listed points."""
    found = []
    for is_published, snapshot in ((True, on_shards.transaction.base), (False, session.snapshot)):
        with Session(session.store, snapshot, given=on_shards.merged(["building_starts"], is_published)) as own:
            own.bind(["building_starts"])
            found.append(own.rows(_STARTS))
    return found[0] != found[1]


def completeness_days(
    journal: Journal, session: Session, on_shards: ShardQueries, everything: bool
) -> CompletenessDays:
    """Find the ended days whose completeness this build must check. Only a day within a point's span can have gaps."""
    transaction, calendar = journal.transaction, journal.transaction.calendar
    afresh = everything or not transaction.base.version or transaction.differs("completeness", "completeness_blocks")
    step = partial(_of_shard, afresh, session if shards.count(transaction) == 1 else None)
    heard, added, few = zip(*shard_journals.run_on_all(journal, step, "Finding the days to judge"), strict=True)
    if None in added:
        since = NEVER
        changed = time_selected(transaction.files(tables.WITHHELD).read().instants())
    else:
        changed = Selection.union(added)
        since = calendar.day_start(min(transaction.base.state.clock, transaction.state.clock))
    changed |= Selection.union(heard) & timeline([since], [FOREVER])
    files = [file for table in (tables.RECEPTION, tables.WITHHELD) for file in transaction.tables[table.name].files]
    changed |= time_selected(journal.touched[tables.RECEPTION.name]) & time_held(files)
    ended = timeline([NEVER], [calendar.day_start(transaction.state.clock)])
    days = calendar.dates((changed & ended).periods())
    # Checking a few points separately costs an extra query, which pays off only if the others then skip many days.
    may_narrow = transaction.base.state.settled and not transaction.state.completeness_blocks and not afresh
    is_long = len(days) * transaction.tables[tables.POINT_ACTIVITY.name].rows > MANY_DAYS and len(days) > 2
    if not (may_narrow and is_long) or _have_buildings_started_anew(session, on_shards):
        few = (Few([], NEVER),) * len(few)
    return CompletenessDays(days, since, list(few))
