"""What a build does on each shard: from the changes of its points to their audited servicedata."""

import datetime as dt
import logging
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from meterlake.accounting import member_sums
from meterlake.fjd.points import Activity
from meterlake.frames import changes as changed
from meterlake.frames.changes import Changes
from meterlake.frames.selection import Selection
from meterlake.ingest.merging import pending
from meterlake.models.library import Library
from meterlake.models.shard_queries import Merged
from meterlake.pipeline import drafts, mistyped_dials, point_grids, points, registry, restatements, spans
from meterlake.pipeline.journal import Journal
from meterlake.registry.swaps import SwapRecord
from meterlake.storage import tables
from meterlake.storage.shards import Shard
from meterlake.storage.transaction import Transaction

log = logging.getLogger("meterlake")


class Given(NamedTuple):
    """The inputs that the coordinator sends to one shard for the step `Figures`."""

    changes: Changes
    held: Selection
    """The points that failed an audit, whose changes stay in `pending`."""
    swaps: list[SwapRecord]
    """The new swap records, which the readings must not contradict."""
    cuts: point_grids.Cuts


@dataclass(frozen=True)
class Figures:
    """The step that builds and audits fjd and servicedata for one shard's changed points."""

    library: Library
    afresh: str
    """The cause to record if every figure is to be rebuilt, and otherwise empty."""
    asked_of_fjd: tuple[int, int, str] | None
    """The begin, end and cause of a person's request to recompute every point's slots, if there is one."""
    recut: Selection
    """The groups of members that edited formulas may move to another grid."""

    def _changes(self, shard: Transaction, given: Changes) -> Changes:
        """Collect all changes that the shard must build: those `given`, those in `pending`, and those of this step.

        The pending changes are removed from their table.
        """
        found = [given, pending.take(shard)]
        if self.asked_of_fjd or self.afresh:
            typed = shard.files(tables.POINT_SETTINGS).read(None, []).keys
        if self.asked_of_fjd:
            found.append(changed.of(Selection.whole(typed, *self.asked_of_fjd[:2]), self.asked_of_fjd[2]))
        if self.afresh:
            heard = shard.files(tables.POINT_ACTIVITY).read(None, []).keys
            found.append(changed.of(Selection.whole(pa.concat_arrays([heard, typed])), self.afresh))
        if shard.base.version and shard.differs("clock"):
            running = points.still_running(shard, shard.base.state.clock, shard.state.clock)
            found.append(changed.of(running, "the clock"))
        if len(self.recut):
            for version in (shard.published, shard.files):
                members = member_sums.Memberships(version(tables.FORMULA_MEMBERS).read())
                found.append(changed.of(members.points(self.recut), "registry: formulas"))
        return changed.merge(found)

    def __call__(self, journal: Journal, given: Given) -> Selection:
        """Build the shard's figures. Returns the times of all its changes, including those of the held points."""
        shard = journal.transaction
        changes = self._changes(shard, given.changes)
        pending.add(shard, changes.within(given.held))
        journal.changes = changes.outside(given.held)
        journal.reason = changed.summary(journal.changes) or journal.asked.reason or "completeness"
        selection = changed.selection(journal.changes).compact()
        if len(selection) and not isinstance(shard, Shard):
            log.info("Building the figures of %s points", f"{len(selection.keys):,}")
        selection = points.with_overlaps_resolved(shard, selection, journal)
        activity = Activity.load(shard.files(tables.POINT_ACTIVITY), selection)
        if len(selection):
            selection |= point_grids.update(shard, selection, activity, journal, given.cuts)
            points.expect_next_delivery(shard, activity)
        drafts.build(shard, self.library, journal, selection, activity)
        registry.refuse_contradicted(shard, given.swaps)
        dials_moved = mistyped_dials.update(shard, selection, activity) if len(selection) else selection
        if len(released := points.days_with_slots(shard, dials_moved)):
            with journal.apart() as own:
                released |= points.guard_slots(shard, self.library, own, mistyped_dials.withheld(shard), released)
        _release(self.library, journal, released)
        return spans.time_selected(changed.selection(changes))

    def hold_back(self, shard: Transaction, given: Changes) -> Selection:
        """Put all of the shard's changes in `pending` instead of building them, and return their times."""
        pending.add(shard, changes := self._changes(shard, given))
        return spans.time_selected(changed.selection(changes))


def _release(library: Library, journal: Journal, moved: Selection) -> None:
    """Rebuild servicedata in `moved`, the windows that are newly withheld or newly released."""
    if len(moved):
        with journal.apart() as own:
            points.build_servicedata(journal.transaction, library, own, points.withheld(journal.transaction), moved)
    point_grids.note_spread(journal.transaction, journal)


def withhold(library: Library, days: list[dt.date], merged: Merged, journal: Journal, strays: Selection) -> None:
    """Withhold or release the shard's incomplete days and strays, which can be found only by looking at all shards.

    `days` are the days whose completeness may have changed. `strays` selects the points that have become strays or
    ceased to be.
    """
    shard = journal.transaction
    if len(moved := points.update_withheld(shard, days, merged) | points.days_with_slots(shard, strays)):
        _release(library, journal, moved)


class Concluded(NamedTuple):
    restated: int
    groups: dict[str, Selection]
    """For each grid, the groups of members whose figures changed, and when."""
    causes: Changes
    """The changes of the shard's points, keyed by the groups that they are members of."""


def conclude(closed_before: int, now: int, journal: Journal) -> Concluded:
    """Record the shard's restatements, and say which sums of members are out of date."""
    shard, restated = journal.transaction, 0
    if not shard.differs("timezone"):
        days = journal.touched[tables.figures("servicedata", "1d").name]
        restated = restatements.record(shard, "servicedata", days, journal.changes, closed_before, now)
    members = member_sums.Memberships.load(shard)
    touched = {grid: journal.touched[tables.figures("servicedata", grid).name] for grid in shard.state.grids}
    groups = {grid: members.groups(windows) for grid, windows in touched.items()}
    return Concluded(restated, groups, members.causes(journal.changes))
