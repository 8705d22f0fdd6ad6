"""Brings `fjd_verdicts` up to date with a change, and works out which slots of the grid that change can move."""

from dataclasses import dataclass

import numpy as np

from meterlake.core.data_types import REGISTERS
from meterlake.core.verdicts import Effect, Verdict, with_effect
from meterlake.fjd import adjustments, dead_dials, estimates
from meterlake.fjd import series as loading
from meterlake.fjd.dials import suspects
from meterlake.fjd.fault_detection import FaultDetection
from meterlake.fjd.points import Inputs, Points
from meterlake.fjd.series import CONTEXT, Margins, Series
from meterlake.frames.arrays import Array
from meterlake.frames.compare import differing
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.storage.table_files import Edit, TableFiles


@dataclass
class Validated:
    edit: Edit
    stale: Selection
    """Where the grid has to be computed again."""


def _cores(verdicts: Rows) -> Selection:
    """Select the readings that `verdicts` apply to. Verdicts that share a reading must be recomputed together."""
    return Selection.of(verdicts.keys, verdicts.code, verdicts.time, verdicts["time_end"] + 1)


def validate(inputs: Inputs, gaps: TableFiles, estimated: TableFiles, changed: Selection) -> Validated:
    points = Points(inputs, changed)
    run = _Validation(inputs, points, changed)
    scope = changed | _cores(inputs.verdicts.read_reaching(changed))
    # A point that is not on the grid has no verdicts, so any that it had are dropped.
    off_grid = scope.take(~points.gridded[scope.code])
    run.scopes.append(off_grid)
    run.stale.append(off_grid)
    scope = scope.take(points.gridded[scope.code])
    while len(scope):
        scope = run.load_and_settle(scope)
    shaped = gaps.read_reaching(changed)
    stale = Selection.union([*run.stale, Selection.of(shaped.keys, shaped.code, shaped.time, shaped["time_end"])])
    calendar = inputs.original.calendar
    slots = calendar.align(inputs.grid, stale)
    # An estimate rests on the slots of its model days.
    if len(modelled := estimated.read_reaching(slots)):
        slots |= Selection.of(modelled.keys, modelled.code, modelled.time, modelled["time_end"])
    asked = estimates.requested(points)
    if len(asked := asked.take(dead_dials.may_be_stuck(points)[asked.code])):
        slots |= asked
    slots = estimates.with_whole_days(slots, points, calendar).touching(adjustments.periods(points))
    return Validated(inputs.verdicts.put(Rows.merge(run.verdicts), Selection.union(run.scopes)), slots)


class _Validation:
    """Collects each point's verdicts once they are settled: its scope has stopped growing, and it lacks no readings."""

    def __init__(self, inputs: Inputs, points: Points, changed: Selection) -> None:
        self.inputs, self.points, self.changed = inputs, points, changed
        self.margins = Margins(points)
        self.registers = points.are(*REGISTERS)
        self.scopes: list[Selection] = []
        """Where `verdicts` replace the stored ones."""
        self.verdicts = [inputs.verdicts.empty().on(changed.keys)]
        self.stale: list[Selection] = []

    def load_and_settle(self, scope: Selection) -> Selection:
        """Load readings once, and finish the points that have enough. Returns the scope to retry with wider margins."""
        series = loading.load(self.inputs, self.points, self.margins.padded(scope))
        stored = self.inputs.verdicts.read_reaching(series.segments)
        # A changed reading can make suspects of its neighbours, so they join the scope.
        changed = self.changed.take(np.isin(self.changed.code, scope.code))
        with_neighbours, lacks_before, lacks_after = series.around(changed, suspects.REACH)
        short = self.margins.widen(changed.code[lacks_before], changed.code[lacks_after])
        scope = scope | with_neighbours.take(~short[with_neighbours.code]).merged()
        retry = [scope.take(short[scope.code])]
        scope = scope.take(~short[scope.code]).touching(_cores(stored))
        while len(scope):
            series = series.of_points(_points_in(scope))
            scope, lacking = self._settle(series, stored, scope)
            retry.append(lacking)
        return Selection.union(retry)

    def _settle(self, series: Series, stored: Rows, scope: Selection) -> tuple[Selection, Selection]:
        """Apply the model of a dial once, and keep the verdicts of the points that are settled.

        Returns the scope of the other points in two parts: those whose scope grew, and those that need more readings.
        """
        verdicts, needs_before, needs_after = _detect_faults(
            series.of_points(self.registers), self.points, scope, stored
        )
        grown = (scope | _cores(verdicts)).touching(_cores(stored)) if len(verdicts) else scope
        in_use = series.keep(~series.set_aside(Rows.merge([stored.outside(scope), verdicts])))
        loaded = scope & series.segments
        _, lacks_before, lacks_after = in_use.around(loaded, CONTEXT)
        short = self.margins.widen(
            np.r_[needs_before, loaded.code[lacks_before]], np.r_[needs_after, loaded.code[lacks_after]]
        )
        short[(grown - series.segments).code] = True
        growing = np.zeros(len(scope.keys), bool) if grown is scope else _points_in(grown - scope)
        settled = _points_in(scope) & ~short & ~growing

        scope, verdicts = scope.take(settled[scope.code]), verdicts.take(settled[verdicts.code])
        moved = self.changed.take(settled[self.changed.code]) | _differences(stored.within(scope), verdicts)
        stale, _, _ = in_use.around(moved, CONTEXT)
        self.scopes.append(scope)
        self.verdicts.append(verdicts)
        self.stale.append(stale.merged())
        return grown.take((growing & ~short)[grown.code]), grown.take(short[grown.code])


def _points_in(selection: Selection) -> Array:
    """For each key code, whether the selection has a window of it."""
    return np.bincount(selection.code, minlength=len(selection.keys)) > 0


def _differences(old: Rows, new: Rows) -> Selection:
    """Where two sets of verdicts disagree on anything that the grid uses."""
    old, new = (rows.take(~np.isin(rows["kind"], with_effect(Effect.NONE))) for rows in (old, new))
    single = differing(old, new, ["kind", "time_end", "reach_begin", "amount"])
    return Selection.of(single.keys, single.code, single["reach_begin"], single["reach_end"] + 1)


def _detect_faults(series: Series, points: Points, scope: Selection, stored: Rows) -> tuple[Rows, Array, Array]:
    """Verdicts on the suspects in the scope; and the codes of the points that need more readings before, and after."""
    series = series.keep(~series.set_aside(stored.outside(scope), (Verdict.CONTRADICTED_SWAP,)))
    rows: list[Rows] = []
    before = after = np.zeros(0, np.int32)
    while True:
        detection = FaultDetection(series, points, scope)
        before, after = np.r_[before, detection.needs_before], np.r_[after, detection.needs_after]
        old_final = detection.contradicted_swaps()
        if not len(old_final):
            return Rows.merge([*rows, *detection.verdicts()]), before, after
        # Where a swap record and the readings disagree, the readings win: apply the model again without the record.
        notes = detection.note_rows().sorted()
        rows += [
            notes.take(np.isin(notes.code, series.code[old_final])),
            detection.rows(Verdict.CONTRADICTED_SWAP, old_final, old_final + 1, old_final, old_final + 1),
        ]
        keep = np.ones(len(series), bool)
        keep[old_final] = keep[old_final + 1] = False
        series = series.keep(keep)
