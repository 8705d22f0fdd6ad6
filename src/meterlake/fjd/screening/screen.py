"""Brings `fjd_screening` and `fjd_traits` up to date with a change."""

from dataclasses import dataclass

import numpy as np

from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.data_types import DataType
from meterlake.core.verdicts import Effect, Verdict, with_effect
from meterlake.fjd import series as loading
from meterlake.fjd.points import Points, ScreeningInputs
from meterlake.fjd.screening.probe import NEIGHBOURS, Finding, Probe, Readings
from meterlake.fjd.screening.rules import RULES
from meterlake.fjd.series import Margins, Mark, Series
from meterlake.fjd.traits import Traits
from meterlake.frames.arrays import Array
from meterlake.frames.compare import differing
from meterlake.frames.rows import Rows, optional
from meterlake.frames.selection import Selection
from meterlake.storage import parquet
from meterlake.storage.table_files import Edit
from meterlake.storage.tables import SCREENING

_TIMES = ("time_begin", "time_end", "readings", "reach_begin", "reach_end")
_VALUES = ("from_value", "to_value", "amount")


@dataclass
class Screened:
    edits: list[Edit]
    moved: Selection
    """Where readings come into use or leave it, or are now understood another way."""


class _Pass:
    """The rules applied to the suspects in a scope, with the readings that one load gave."""

    def __init__(self, series: Series, points: Points, scope: Selection) -> None:
        self.points, self.scope = points, scope
        self.needs_before: list[int] = []
        """The codes of the points whose findings are not final until more readings are loaded on that side."""
        self.needs_after: list[int] = []
        self._rows: list[tuple[int, ...]] = []
        self._values: list[tuple[float, ...]] = []
        present = points.are(*DataType) & (np.bincount(series.segments.code, minlength=len(points.keys)) > 0)
        views: dict[bytes, tuple[Series, Readings]] = {}
        for rule in RULES:
            wanted = present & points.are(*rule.types)
            if not wanted.any():
                continue
            if wanted.tobytes() not in views:
                of_type = series.of_points(wanted)
                views[wanted.tobytes()] = of_type, self._readings(of_type)
            of_type, readings = views[wanted.tobytes()]
            for suspect in self._in_scope(of_type, rule.find(readings)) if len(of_type) else ():
                probe = Probe(readings, suspect)
                self._record(of_type, probe, rule.examine(probe))

    def _readings(self, series: Series) -> Readings:
        def setting(name: str, index: Array) -> Array:
            code = series.code[index]
            return self.points.setting(name, code, series.time[index] - self.points.end_stamped[code])

        starts = np.union1d(series.start, np.flatnonzero(series.mark == Mark.NEW_INITIAL))
        return Readings(series.time, series.value, starts, setting, bool(np.all(np.diff(self.points.rules.code))))

    def _in_scope(self, series: Series, suspects: Array) -> list[int]:
        """What a person gave is never a suspect."""
        if not len(suspects):
            return []
        inside = self.scope.contains(series.code[suspects], series.time[suspects])
        return suspects[inside & (series.mark[suspects] < Mark.REPAIRED)].tolist()

    def _reach(self, series: Series, probe: Probe) -> tuple[int, int]:
        """The times that a rule depended on. They are open-ended where it ran off the point's readings."""
        segment = series.segment[probe.offset]
        code = series.segments.code[segment]
        begin, end = probe.time[max(probe.reach_first, 0)], probe.time[min(probe.reach_last, probe.last)]
        if (
            probe.reach_first < 0
            and probe.offset == series.start[segment]
            and series.mark[probe.offset] != Mark.NEW_INITIAL
        ):
            begin = NEVER
            self.needs_before += [code] * bool(series.more_before[segment])
        last = probe.offset + probe.last
        if (
            probe.reach_last > probe.last
            and last + 1 == series.start[segment + 1]
            and series.mark[last] != Mark.OLD_FINAL
        ):
            end = FOREVER
            self.needs_after += [code] * bool(series.more_after[segment])
        return begin, end

    def _record(self, series: Series, probe: Probe, finding: Finding | None) -> None:
        """A suspect that proves sound leaves a note, so that a late reading can have it examined again."""
        found = finding or Finding(Verdict.NOTE, probe.at, probe.at)
        probe.see(found.first)
        probe.see(found.last)
        begin = probe.time[found.first] if found.begin is None else found.begin
        concerns = begin, probe.time[found.last], found.last - found.first + 1
        code, time = series.code[probe.offset], probe.time[probe.at]
        self._rows.append((code, time, found.kind, *concerns, *self._reach(series, probe)))
        self._values.append((found.from_value, found.to_value, found.amount))

    def findings(self) -> Rows:
        code, time, kind, *times = np.array(self._rows, np.int64).reshape(-1, 3 + len(_TIMES)).T.copy()
        values = map(optional, np.array(self._values, float).reshape(-1, len(_VALUES)).T.copy())
        columns = dict(zip(_TIMES, times, strict=True)) | dict(zip(_VALUES, values, strict=True))
        return parquet.conform(SCREENING, Rows.of(self.points.keys, code, time, kind=kind, **columns)).sorted()


def _examine(inputs: ScreeningInputs, points: Points, changed: Selection, scope: Selection) -> tuple[Selection, Rows]:
    """Returns the scope with the neighbours of the changed readings, and the findings in it."""
    margins, scopes, found = Margins(points), [], [inputs.screening.empty().on(scope.keys)]
    while len(scope):
        series = loading.load(inputs, points, margins.padded(scope), screened=False)
        changed = changed.take(np.isin(changed.code, scope.code))
        with_neighbours, lacks_before, lacks_after = series.around(changed, NEIGHBOURS)
        short = margins.widen(changed.code[lacks_before], changed.code[lacks_after])
        wider = (scope | with_neighbours.merged()) & series.segments
        _, lacks_before, lacks_after = series.around(wider, NEIGHBOURS)
        applied = _Pass(series, points, wider.take(~short[wider.code]))
        short |= margins.widen(
            np.r_[wider.code[lacks_before], applied.needs_before].astype(int),
            np.r_[wider.code[lacks_after], applied.needs_after].astype(int),
        )
        findings = applied.findings()
        scopes.append(wider.take(~short[wider.code]))
        found.append(findings.take(~short[findings.code]))
        scope = scope.take(short[scope.code])
    return Selection.union(scopes).on(points.keys), Rows.merge(found)


def _either_but_not_both(old: Selection, new: Selection) -> Selection:
    return (old - new) | (new - old) if len(old) and len(new) else old | new


def _moved_by_traits(old: Traits, new: Traits) -> Selection:
    rescaled = differing(old.rescalings(), new.rescalings(), ["old_final", "new_initial"]).instants().pad(1, 0)
    return rescaled | _either_but_not_both(old.held_back(), new.held_back())


def screen(inputs: ScreeningInputs, changed: Selection) -> Screened:
    points = Points(inputs, changed)
    earlier_traits = points.traits.rows
    reaching = changed.overlaps(earlier_traits.code, earlier_traits["reach_begin"], earlier_traits["reach_end"] + 1)
    scope = changed | inputs.screening.read_reaching(changed).instants() | earlier_traits.take(reaching).instants()
    examined, findings = _examine(inputs, points, changed, scope.take(points.gridded[scope.code]))
    # A point that is not on the grid has no findings, so any that it had are dropped.
    scope = examined | scope.take(~points.gridded[scope.code])
    lasting = np.isin(findings["kind"], with_effect(Effect.LASTING))
    local, traits = findings.take(~lasting), findings.take(lasting)
    aside = map(loading.set_aside_by_screening, (inputs.screening.read(scope), local))
    moved = _either_but_not_both(*aside)
    if len(traits) or len(earlier_traits):
        now = Traits(Rows.merge([earlier_traits.outside(scope), traits]), points.swaps)
        moved |= _moved_by_traits(points.traits, now)
    return Screened([inputs.screening.put(local, scope), inputs.traits.put(traits, scope)], moved)
