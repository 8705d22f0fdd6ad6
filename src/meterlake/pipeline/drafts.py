"""Splits a shard's changed points into ranges, and builds and audits each range from readings to monthly figures.

One thread builds a range in a *draft*, which holds its tables in memory, so that no step has to decode the Parquet that
the previous step encoded. A change that cannot be split runs the same steps on the transaction, through files.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from meterlake.fjd.points import Activity
from meterlake.frames import work_units
from meterlake.frames.selection import Selection
from meterlake.frames.work_units import UNIT_ROWS
from meterlake.models.library import Library
from meterlake.pipeline import implausible_slots, mistyped_dials, point_grids, points
from meterlake.pipeline.journal import Journal, Notes
from meterlake.storage import parquet, tables
from meterlake.storage.draft import Draft
from meterlake.storage.table_files import Edit
from meterlake.storage.transaction import Transaction

MOST_ROWS = 2 * UNIT_ROWS
"""The readings, or the slots, that a draft may hold."""


def _split(transaction: Transaction, changed: Selection, activity: Activity) -> list[Selection]:
    """Split `changed` into ranges of points that each fit in a draft, or return no ranges if drafts do not suit.

    Drafts do not suit if one point has too many rows, or if reading a range would decode too many rows of other points.
    """
    weight = activity.rows(changed, point_grids.slot_lengths(transaction, changed))
    pieces = work_units.share(changed.code, weight + work_units.ROWS_FOR_A_WINDOW, transaction.workers.count)
    ranges = [changed.take(piece).compact() for piece in pieces]
    if weight.sum() <= MOST_ROWS:
        return ranges
    files = transaction.files(tables.ORIGINAL).holding(ranges[len(ranges) // 2])
    decoded_in_vain = sum(min(file.rows, parquet.ROW_GROUP) for file, _ in files)
    return ranges if max(decoded_in_vain, *(weight[piece].sum() for piece in pieces)) <= MOST_ROWS else []


@dataclass(frozen=True)
class _Builder:
    library: Library
    held: Selection
    """The points and times that are already withheld from servicedata."""
    dials: Selection
    """The part of `held` that is withheld because a register is wrongly typed as Interval."""

    def build_figures(self, transaction: Transaction, journal: Journal, stale: Selection, activity: Activity) -> None:
        """Build and audit fjd and servicedata for the `stale` windows, whose readings are already validated."""
        if len(stale):
            points.build_grids(transaction, stale, activity, journal)
        moved = points.guard_slots(transaction, self.library, journal, self.dials)
        # Tables that were asked for are computed for every point.
        guarded = implausible_slots.withheld(transaction, None if journal.asked.tables else stale)
        points.build_servicedata(transaction, self.library, journal, self.held | guarded, moved)

    def __call__(self, job: tuple[Draft, Selection]) -> tuple[list[Edit], Notes, Selection]:
        """Build one range in its draft. Returns the edits, the journal's notes, and the windows that remain to build.

        Windows remain if validation makes more slots stale than a draft may hold, as when a reading ends a long gap.
        """
        draft, changed = job
        activity, journal = Activity.load(draft.files(tables.POINT_ACTIVITY), changed), Journal(draft)
        stale = points.screen_and_validate(draft, changed, activity, journal)
        if activity.rows(stale, point_grids.slot_lengths(draft, stale)).sum() > MOST_ROWS:
            return draft.edits(), journal.notes(), stale
        self.build_figures(draft, journal, stale, activity)
        return draft.edits(), journal.notes(), Selection.whole([])


def build(transaction: Transaction, library: Library, journal: Journal, changed: Selection, activity: Activity) -> None:
    """Build fjd and servicedata for the `changed` windows, in drafts where possible.

    Servicedata omits whatever was already withheld, and the slots that this build finds implausible.
    """
    if not len(changed) and not journal.asked.tables:
        return
    builder = _Builder(library, points.withheld_beforehand(transaction), mistyped_dials.withheld(transaction))
    if journal.asked.tables or not (ranges := _split(transaction, changed, activity)):
        builder.build_figures(
            transaction, journal, points.screen_and_validate(transaction, changed, activity, journal), activity
        )
        return
    notes, left = [], []

    def edits() -> Iterator[Edit]:
        for own, noted, stale in transaction.workers.map(builder, [(Draft(transaction), one) for one in ranges]):
            notes.append(noted)
            left.append(stale)
            yield from own

    transaction.apply(edits())
    if len(stale := Selection.union(left).on(changed.keys)):
        builder.build_figures(transaction, rest := Journal(transaction), stale, activity)
        notes.append(rest.notes())
    journal.take_in(notes)
