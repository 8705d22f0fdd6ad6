"""Maintains the table `incomplete_days`, and derives the results of the check `completeness` from it.

Checking a day reads every point, so a build checks only the days that it changed and stores the incomplete ones. The
check then groups the rows of that small table into *episodes*, which are runs of incomplete days.
"""

import datetime as dt
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.checks import reporting
from meterlake.core.results import Outcome
from meterlake.frames import keys as keyset
from meterlake.frames.calendar import midnight
from meterlake.frames.compare import differing
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.models.library import Model
from meterlake.models.session import Session
from meterlake.models.shard_queries import Merged, ShardQueries
from meterlake.pipeline.spans import CompletenessDays, Few
from meterlake.storage import parquet, shards, tables
from meterlake.storage.transaction import Transaction

VIEW = "completeness_shortfalls"
_OTHERS = "building_spans"
"""The only view through which one point's shortfalls depend on other points."""


def _times(shard: Transaction) -> list[int]:
    return np.unique(shard.files(tables.INCOMPLETE_DAYS).read(None, []).time).tolist()


def held(transaction: Transaction) -> list[dt.date]:
    """The days on which some point is incomplete."""
    found = shards.run_on_all(transaction, _times) if transaction.tables[tables.INCOMPLETE_DAYS.name].files else ()
    return transaction.calendar.dates([(time, time + 1) for time in {time for own in found for time in own}])


def _shortfalls(session: Session, days: Sequence[dt.date]) -> Rows:
    table = tables.INCOMPLETE_DAYS
    session.bind([VIEW], reporting.holding_days(days, session.snapshot.state.timezone))
    rows = session.connection.sql(f"FROM {VIEW} WHERE {reporting.on_days(days)}").to_arrow_table()
    return parquet.conform(table, parquet.from_arrow(table, rows).sorted())


def _are_complete(session: Session, meters: Sequence[str], days: Sequence[dt.date], old: Rows) -> bool:
    """Whether `meters` have no shortfall on `days`, either in the stored rows `old` or now.

    Only the absence of a shortfall can be decided from these meters alone, since its size depends on other meters.
    """
    if set(meters).intersection(keyset.split(old.compact().keys, len(tables.POINT))[1].to_pylist()):
        return False
    with Session(session.store, session.snapshot, meters=meters) as few:
        return not len(_shortfalls(few, days))


def _judge(session: Session, days: Sequence[dt.date], few: Few, old: Rows) -> Rows:
    """Return the shortfalls on `days`, reusing the stored rows `old` where `few` shows that they are unchanged."""
    zone, table = session.snapshot.state.timezone, tables.INCOMPLETE_DAYS
    early = [day for day in days if midnight(day, zone) < few.until]
    is_of_few = pc.is_in(keyset.split(old.joined_keys(), len(table.key))[1], pa.array(few.meters, pa.string()))
    parts = [old.take((old.time < few.until) & ~is_of_few.to_numpy(zero_copy_only=False))]
    if early and few.meters:
        session.bind([_OTHERS])
        given = {_OTHERS: session.connection.sql(f"FROM {_OTHERS}").to_arrow_table()}
        with Session(session.store, session.snapshot, meters=few.meters, given=given) as own:
            parts.append(_shortfalls(own, early))
    return Rows.merge([*parts, _shortfalls(session, late)] if (late := days[len(early) :]) else parts)


def update(on_shards: ShardQueries, session: Session, judged: CompletenessDays, meters: Sequence[str]) -> None:
    """Replace the rows of `incomplete_days` on the `judged` days. If `meters` is not empty, only those have changed."""
    if on_shards.has_shards:
        step = partial(_update_shard, on_shards.merged([VIEW] if judged.days else []), judged._replace(few=[]), meters)
        list(shards.run(on_shards.transaction, step, dict(enumerate(judged.few)), "Judging completeness"))
    else:
        _update(on_shards.transaction, session, judged, meters, judged.few[0])


def _update_shard(
    merged: Merged, judged: CompletenessDays, meters: Sequence[str], shard: Transaction, few: Few
) -> None:
    with Session(shard.store, shard.snapshot(), given=merged) as session:
        _update(shard, session, judged, meters, few)


def _update(
    transaction: Transaction, session: Session, judged: CompletenessDays, meters: Sequence[str], few: Few
) -> None:
    table, zone = tables.INCOMPLETE_DAYS, transaction.calendar.zone
    stored = transaction.files(table)
    times = [midnight(day, zone) for day in judged.days]
    old, new = stored.read(Selection.whole(stored.read(None, []).keys, min([judged.since, *times]))), stored.empty()
    old = old.take((old.time >= judged.since) | np.isin(old.time, times))
    if meters and _are_complete(session, meters, judged.days, old):
        return
    if judged.days:
        new = _judge(session, judged.days, few, old)
    if len(moved := differing(old, new, list(new.columns)).instants()):
        transaction.put(table, new.within(moved), moved)


def outcomes(transaction: Transaction, check: Model, judged: Sequence[dt.date], run: reporting.Runner) -> list[Outcome]:
    """The check's results on the judged days, and on any other day whose episodes are no longer as stored.

    An episode is reported on its first day, which may lie long before the days that lengthen, split or end it.
    """
    failed = {day: one for day, one in reporting.stored(transaction, check).items() if day and not one.passed}
    today = transaction.calendar.day_start(transaction.state.clock)
    ended = (day for day in failed if midnight(day, transaction.calendar.zone) < today)
    stored: dict[dt.date | None, tuple[object, ...]] = {day: _facts(one) for day, one in failed.items()}
    days, news = sorted({*judged, *ended, *held(transaction)}), set(judged)
    with Session(transaction.store, transaction.snapshot()) as session:
        found = run(session, check, days, transaction.state.completeness_blocks)
    return [one for one in found if one.day in news or _facts(one) != stored.get(one.day, (0, None, None))]


def _facts(outcome: Outcome) -> tuple[int, str | None, str | None]:
    return outcome.failing_rows, outcome.examples, outcome.meters
