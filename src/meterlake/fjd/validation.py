"""Brings `fjd_verdicts` up to date with a change, and works out which slots of the grid that change can move."""

from dataclasses import dataclass

import numpy as np

from meterlake.core.data_types import REGISTERS
from meterlake.core.verdicts import Verdict
from meterlake.fjd import adjustments
from meterlake.fjd import series as loading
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
    """Verdicts that share a reading stand or fall together, so a scope takes in every run of them that it touches."""
    return Selection.of(verdicts.keys, verdicts.code, verdicts.time, verdicts["time_end"] + 1)


def validate(inputs: Inputs, gaps: TableFiles, changed: Selection) -> Validated:
    points = Points(inputs, changed)
    margins, registers = Margins(points), points.are(*REGISTERS)
    scope = changed | _cores(inputs.verdicts.read_reaching(changed))
    untyped = scope.take(~points.gridded[scope.code])
    scopes, stale, found = [untyped], [untyped], [inputs.verdicts.empty().on(changed.keys)]
    scope = scope.take(points.gridded[scope.code])
    while len(scope):
        series = loading.load(inputs, points, margins.lanes(scope))
        stored = inputs.verdicts.read_reaching(series.lanes)
        own = changed.take(np.isin(changed.code, scope.code))
        stepped, before, after = series.around(own, 1)
        short = margins.widen(own.code[before], own.code[after])
        scope = scope | stepped.take(~short[stepped.code]).merged()
        retry = [scope.take(short[scope.code])]
        scope = scope.take(~short[scope.code]).touching(_cores(stored))
        while len(scope):
            active = np.bincount(scope.code, minlength=len(scope.keys)) > 0
            series = series.of_points(active)
            verdicts, before, after = _examine(series.of_points(registers), points, scope, stored)
            grown = (scope | _cores(verdicts)).touching(_cores(stored)) if len(verdicts) else scope
            standing = series.keep(~series.set_aside(Rows.merge([stored.outside(scope), verdicts])))
            inside = scope & series.lanes
            _, lacks_before, lacks_after = standing.around(inside, CONTEXT)
            beyond = grown - series.lanes
            short = margins.widen(np.r_[before, inside.code[lacks_before]], np.r_[after, inside.code[lacks_after]])
            short[beyond.code] = True
            growing = np.zeros(len(active), bool)
            growing[(grown - scope).code if grown is not scope else []] = True
            done = active & ~short & ~growing
            scopes.append(scope.take(done[scope.code]))
            found.append(verdicts.take(done[verdicts.code]))
            moved = changed.take(done[changed.code]) | _differences(stored.within(scopes[-1]), found[-1])
            stale.append(standing.around(moved, CONTEXT)[0].merged())
            retry.append(grown.take(short[grown.code]))
            scope = grown.take((growing & ~short)[grown.code])
        scope = Selection.union(retry)
    shaped = gaps.read_reaching(changed)
    stale.append(Selection.of(shaped.keys, shaped.code, shaped.time, shaped["time_end"]))
    slots = inputs.original.calendar.align(inputs.grid, Selection.union(stale)).touching(adjustments.periods(points))
    return Validated(inputs.verdicts.put(Rows.merge(found), Selection.union(scopes)), slots)


def _differences(old: Rows, new: Rows) -> Selection:
    """Where two sets of verdicts disagree on anything that the grid uses."""
    old, new = (rows.take(rows["kind"] != Verdict.NOTE) for rows in (old, new))
    single = differing(old, new, ["kind", "time_end", "reach_begin", "amount"])
    return Selection.of(single.keys, single.code, single["reach_begin"], single["reach_end"] + 1)


def _examine(series: Series, points: Points, scope: Selection, stored: Rows) -> tuple[Rows, Array, Array]:
    """Verdicts on the suspects in the scope; and the codes of the points that need more readings before, and after."""
    earlier = stored.outside(scope)
    series = series.keep(~series.set_aside(earlier, (Verdict.CONTRADICTED_SWAP,)))
    rows: list[Rows] = []
    before = after = np.zeros(0, np.int32)
    while True:
        detection = FaultDetection(series, points, scope, earlier)
        before, after = np.r_[before, detection.needs_before], np.r_[after, detection.needs_after]
        refuted = detection.refuted_swaps()
        if not len(refuted):
            return Rows.merge([*rows, *detection.verdicts()]), before, after
        # The readings decide. They are judged again as if the record were not there.
        rows += [
            detection.notes(),
            detection.rows(Verdict.CONTRADICTED_SWAP, refuted, refuted + 1, refuted, refuted + 1),
        ]
        keep = np.ones(len(series), bool)
        keep[refuted] = keep[refuted + 1] = False
        series = series.keep(keep)
