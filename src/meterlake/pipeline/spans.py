"""When each point was heard, and from that the days whose completeness a build has to judge."""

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
from meterlake.frames.arrays import Array
from meterlake.frames.selection import Selection
from meterlake.models.session import Session
from meterlake.storage import shards, tables
from meterlake.storage.schema import DataFile, Table
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction

_DUTY = """
    SELECT hash(building, meter, funcid) AS point, coalesce(cycle, 0)::BIGINT AS cycle,
        epoch_us(heard_from) AS first, epoch_us(last_time) AS last
    FROM point_duty WHERE last_time IS NOT NULL ORDER BY ALL"""


def timeline(begin: Array | Sequence[int], end: Array | Sequence[int]) -> Selection:
    """Stretches of time, whichever points they belong to."""
    return Selection.of(pa.array([""]), np.zeros(len(begin)), np.array(begin, np.int64), np.array(end, np.int64))


def time_held(files: Sequence[DataFile]) -> Selection:
    return timeline([file.first_time for file in files], [file.last_time + 1 for file in files])


def time_selected(selection: Selection) -> Selection:
    periods = selection.periods()
    return timeline([begin for begin, _ in periods], [end for _, end in periods])


class Spans(NamedTuple):
    """The stretches of time in which points were heard, one for each element."""

    point: Array
    cycle: Array
    """In seconds; 0 if unknown."""
    first: Array
    last: Array

    @property
    def end(self) -> Array:
        """The last reading may stand for the cycle that follows it."""
        return self.last + np.maximum(self.cycle * SECOND, 1)

    def time_added_to(self, old: "Spans") -> Selection | None:
        """The time from each point's earlier last reading to its new one; None if more has changed than that."""
        same = ((self.point, old.point), (self.cycle, old.cycle), (self.first, old.first))
        if not all(np.array_equal(*pair) for pair in same) or np.any(self.last < old.last):
            return None
        moved = self.last > old.last
        return timeline(old.last[moved], self.end[moved])


def may_discount_readings(files: Callable[[Table], TableFiles]) -> bool:
    """Whether the view point_spans may differ from point_activity, which is much quicker to read."""
    kinds = files(tables.SCREENING).read(None, ["kind"])["kind"]
    return bool(
        np.isin(kinds, (Verdict.WRONG_CLOCK, Verdict.LONG_GAP)).any() or len(files(tables.REPAIRS).read(None, []))
    )


def as_sent(activity: TableFiles) -> Spans:
    rows = activity.read(None, ["collect_cycle", "first_time", "last_time"])
    cycle = filled(rows, "collect_cycle", 0).astype(np.int64)
    return Spans(rows.code, cycle, rows["first_time"], rows["last_time"])


def last_readings(shard: Transaction) -> list[int] | None:
    """The earliest and the latest of its points' last readings; None if some may be discounted."""
    last = as_sent(shard.files(tables.POINT_ACTIVITY)).last
    return None if may_discount_readings(shard.files) else [int(last.min()), int(last.max())] if len(last) else []


def _as_trusted(session: Session) -> Spans:
    session.bind(["point_duty"])
    return Spans(*map(np.asarray, session.connection.sql(_DUTY).fetchnumpy().values()))


def _spans_and_time_added(
    transaction: Transaction, session: Session, everything: bool
) -> tuple[Spans, Selection | None]:
    if (
        everything
        or not transaction.base.version
        or transaction.has_changed(tables.POINT_SETTINGS.name)
        or transaction.differs("completeness", "completeness_blocks", "point_count")
    ):
        return _as_trusted(session), None
    if may_discount_readings(transaction.files) or may_discount_readings(transaction.published):
        new = _as_trusted(session)
        with Session(transaction.store, transaction.base) as published:
            return new, new.time_added_to(_as_trusted(published))
    new = as_sent(transaction.files(tables.POINT_ACTIVITY))
    added = new.time_added_to(as_sent(transaction.published(tables.POINT_ACTIVITY)))
    return (_as_trusted(session) if added is None else new), added


def _heard_and_added(
    everything: bool, session: Session | None, shard: Transaction
) -> tuple[Selection, Selection | None]:
    """When a shard's points were heard does not depend on other points, so its session needs no merged view."""
    with nullcontext(session) if session else Session(shard.store, shard.snapshot()) as own:
        spans, added = _spans_and_time_added(shard, own, everything)
    return timeline(spans.first, spans.end), added


class CompletenessDays(NamedTuple):
    days: list[dt.date]
    """The ended days whose completeness may have changed."""
    since: int
    """The instant from which any day's may have."""


def completeness_days(
    transaction: Transaction, session: Session, received: Selection, everything: bool
) -> CompletenessDays:
    """`received` is where reception_1d changed. Only a day within some point's span can have holes."""
    calendar = transaction.calendar
    step = partial(_heard_and_added, everything, session if shards.count(transaction) == 1 else None)
    heard, added = zip(*shards.run_on_all(transaction, step, "Finding the days to judge"), strict=True)
    if None in added:
        since = NEVER
        changed = time_selected(transaction.files(tables.WITHHELD).read().instants())
    else:
        changed = Selection.union(added)
        since = calendar.day_start(min(transaction.base.state.clock, transaction.state.clock))
    changed |= Selection.union(heard) & timeline([since], [FOREVER])
    files = [file for table in (tables.RECEPTION, tables.WITHHELD) for file in transaction.tables[table.name].files]
    changed |= time_selected(received) & time_held(files)
    ended = timeline([NEVER], [calendar.day_start(transaction.state.clock)])
    return CompletenessDays(calendar.dates((changed & ended).periods()), since)
