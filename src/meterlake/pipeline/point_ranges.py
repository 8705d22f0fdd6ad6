"""Takes each range of points from its readings to its audited months in one go, on one worker and in memory.

That spares decoding, between the steps, what the step before has just encoded. A long history does not fit, and takes
the same steps one after the other, each over all the points, through files.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from meterlake.core.clock import DAY
from meterlake.fjd.points import Activity
from meterlake.frames import work_units
from meterlake.frames.selection import Selection
from meterlake.frames.work_units import UNIT_ROWS
from meterlake.models.library import Library
from meterlake.pipeline import implausible_slots, mistyped_dials, point_grids, points
from meterlake.pipeline.journal import Journal, Notes
from meterlake.storage import tables
from meterlake.storage.draft import Draft
from meterlake.storage.table_files import Edit
from meterlake.storage.transaction import Transaction

MOST_DAYS = 8
"""Over more days than this, a large change has so few points in a range that each would read most files again."""
MOST_ROWS = 2 * UNIT_ROWS
"""The readings, or the slots, that a draft may hold."""


class Drafted(NamedTuple):
    notes: list[Notes]
    """For the journal, once the steps through files are done. Those would otherwise build on it all again."""
    stale: Selection
    """Where the grid is still to be built."""


def _ranges(transaction: Transaction, changed: Selection, activity: Activity) -> list[Selection]:
    """There are none if the change does not fit drafts."""
    weight = activity.rows(changed, point_grids.slot_lengths(transaction, changed))
    busy = changed.moved(
        changed.begin.clip(activity.first[changed.code]), changed.end.clip(max=activity.last[changed.code] + 1)
    )
    if weight.sum() > MOST_ROWS and sum(end - begin for begin, end in busy.periods()) > MOST_DAYS * DAY:
        return []
    pieces = work_units.share(changed.code, weight + work_units.ROWS_FOR_A_WINDOW, transaction.workers.count)
    return [changed.take(piece).compact() for piece in pieces]


def _build_range(
    library: Library, held: Selection, dials: Selection, job: tuple[Draft, Selection]
) -> tuple[list[Edit], Notes, Selection]:
    draft, changed = job
    activity, journal = Activity.load(draft.files(tables.POINT_ACTIVITY), changed), Journal(draft)
    stale = points.judge_readings(draft, changed, activity, journal)
    # A reading that ends a long gap makes all of it stale.
    if activity.rows(stale, point_grids.slot_lengths(draft, stale)).sum() > MOST_ROWS:
        return draft.edits(), journal.notes(), stale
    points.build_grids(draft, stale, activity, journal)
    moved = points.guard_slots(draft, library, journal, dials)
    points.build_servicedata(draft, library, journal, held | implausible_slots.withheld(draft, changed), moved)
    return draft.edits(), journal.notes(), Selection.whole([])


def build(
    transaction: Transaction, library: Library, journal: Journal, changed: Selection, activity: Activity
) -> Drafted:
    """Judge the changed readings, and build as much on them as drafts can. It withholds what was withheld so far."""
    ranges = [] if journal.asked.tables else _ranges(transaction, changed, activity)
    if not ranges:
        return Drafted([], points.judge_readings(transaction, changed, activity, journal))
    work = partial(_build_range, library, points.withheld_beforehand(transaction), mistyped_dials.withheld(transaction))
    notes, left = [], []

    def edits() -> Iterator[Edit]:
        for own, noted, stale in transaction.workers.map(work, [(Draft(transaction), one) for one in ranges]):
            notes.append(noted)
            left.append(stale)
            yield from own

    transaction.apply(edits())
    return Drafted(notes, Selection.union(left).on(changed.keys))
