"""Applies the register rules to a series of many points, and turns what they find into rows of `fjd_verdicts`."""

from collections.abc import Callable

import numpy as np

from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.data_types import BALANCES
from meterlake.core.verdicts import Verdict
from meterlake.fjd import kernels
from meterlake.fjd.points import Points
from meterlake.fjd.register_rules import suspects
from meterlake.fjd.register_rules.counters import classify_counter_steps
from meterlake.fjd.register_rules.falls import classify_falls
from meterlake.fjd.register_rules.readings import NO_VERDICT, SLIGHT_SHARE, Dials, Readings, new_traces
from meterlake.fjd.register_rules.rises import STANDSTILL, Rises, classify_rises
from meterlake.fjd.register_rules.signed import classify_signed_steps
from meterlake.fjd.series import Mark, Series
from meterlake.frames.arrays import Array, last_of_runs, run_starts
from meterlake.frames.rows import Rows, optional
from meterlake.frames.selection import Selection
from meterlake.storage import parquet
from meterlake.storage.tables import VERDICTS

_TINY = 1e-300
"""Stands in for a divisor of zero."""


class FaultDetection:
    """One pass of the rules over a series: first its falls, then the rises among the readings left in use.

    Only the suspect steps in `scope` are classified. `earlier` holds the stored verdicts outside it.
    """

    def __init__(self, series: Series, points: Points, scope: Selection, earlier: Rows) -> None:
        self.series, self.points, self.scope = series, points, scope
        self.prepaid = points.are(*BALANCES)
        self.needs_before = self.needs_after = np.zeros(0, np.int32)
        """The codes of the points whose verdicts are not final until more readings are loaded on that side."""
        self._traces: list[tuple[Array, Dials]] = []
        value = np.where(self.prepaid[series.code], -series.value, series.value) if self.prepaid.any() else series.value
        self.readings = Readings.unchecked(series.time, value, pinned=series.mark == Mark.REPAIRED)
        self.new_initials = np.flatnonzero(series.mark == Mark.NEW_INITIAL)
        self.dial_starts = np.union1d(series.start, self.new_initials)
        """Where each meter's run of readings starts: at a lane's start, and at each recorded swap."""
        rising = np.repeat(~(points.signed | points.restarting)[series.lanes.code], np.diff(series.start))
        falls = self._in_scope(suspects.find_falls(value, self.dial_starts))
        falls = falls[rising[falls]]
        self._apply(classify_falls, falls, falls - 1, falls)
        set_aside_earlier = series.set_aside(earlier, (Verdict.GLITCH, Verdict.PENDING))
        self._classify_rises(rising & (self.readings.reading_verdict == NO_VERDICT) & ~set_aside_earlier)
        if not rising.all():
            self._classify_steps(points.signed, suspects.find_signed_steps, classify_signed_steps)
            self._classify_steps(points.restarting, suspects.find_counter_steps, classify_counter_steps)

    def _classify_steps(self, of_points: Array, find: Callable[..., Array], rules: Callable[..., None]) -> None:
        """Apply the rules for one kind of dial that does not simply rise."""
        series = self.series
        if len(own := np.flatnonzero(of_points[series.code])):
            max_rate = self.points.setting("max_rate", series.code[own], series.time[own])
            dial_starts = np.unique(np.searchsorted(own, self.dial_starts))
            steps = self._in_scope(own[find(series.time[own], series.value[own], dial_starts, max_rate)])
            self._apply(rules, steps, steps - 1, steps)

    def _in_scope(self, readings: Array) -> Array:
        return readings[self.scope.contains(self.series.code[readings], self.series.time[readings])]

    def _apply(self, rules: Callable[..., None], steps: Array | Rises, first: Array, last: Array) -> None:
        """Run the rules on some suspect steps, each of which spans the readings from `first` to `last`."""
        series = self.series
        code, time = series.code[last], series.time[last]
        next_dial = np.searchsorted(self.dial_starts, last, "right")
        dials = Dials(
            first=self.dial_starts[next_dial - 1],
            last=self.dial_starts[next_dial] - 1,
            prepaid=self.prepaid[code],
            modulus=self.points.setting("rollover", code, time),
            max_rate=self.points.setting("max_rate", code, time),
            burst_ceiling=self.points.setting("burst_ceiling", code, time),
        )
        traces = new_traces(first, last)
        kernels.run(rules, len(traces), self.readings, dials, steps, traces)
        self._traces.append((traces, dials))
        # A rule that ran off its dial wants more readings, unless it is a recorded swap that ends the dial there.
        lane = series.lane[traces["core_last"]]
        off_start = (traces["reach_first"] < dials.first) & (dials.first == series.start[lane])
        off_end = (traces["reach_last"] > dials.last) & (dials.last + 1 == series.start[lane + 1])
        self._ask_for_readings(lane[off_start], lane[off_end])

    def _ask_for_readings(self, lanes_before: Array, lanes_after: Array) -> None:
        """Ask for more readings before some lanes and after others, where their points have any."""
        series = self.series
        self.needs_before = np.r_[self.needs_before, series.lanes.code[lanes_before[series.more_before[lanes_before]]]]
        self.needs_after = np.r_[self.needs_after, series.lanes.code[lanes_after[series.more_after[lanes_after]]]]

    def _classify_rises(self, in_use: Array) -> None:
        series = self.series.keep(in_use)
        if not len(series):
            return
        if series is self.series:
            rises = self._find_rises(series, self.readings.value, self.dial_starts)
        else:
            kept = np.flatnonzero(in_use)
            dial_starts = np.unique(np.searchsorted(kept, self.dial_starts))
            rises = suspects.renumbered(self._find_rises(series, self.readings.value[kept], dial_starts), kept)
        self._apply(classify_rises, rises, rises.still_since, rises.after)

    def _find_rises(self, series: Series, value: Array, dial_starts: Array) -> Rises:
        """The suspect rises that bear on the scope, in a series of only the readings in use."""
        search = suspects.RiseSearch(series.time, value, dial_starts)
        self._ask_for_whole_standstills(series, search)
        records = np.flatnonzero(series.mark >= Mark.OLD_FINAL)
        at_record = np.r_[records, records + 1]
        settings = self.points.rules.take(self.points.rules.time > NEVER)
        at_new_settings = series.timeline.before(settings.code, settings.time) if len(settings) else np.zeros(0, int)
        max_rate = self.points.setting("max_rate", series.code, series.time)
        burst_ceiling = self.points.setting("burst_ceiling", series.code, series.time)
        after = search.find(max_rate, burst_ceiling, bool(self.prepaid.any()), np.r_[at_record, at_new_settings])
        still_since = search.standstills.first_of(after - 1)
        after = after[self.scope.overlaps(series.code[after], series.time[still_since], series.time[after] + 1)]
        rises = search.describe(after, self.prepaid[series.code[after]], at_record, at_new_settings)
        # A zero that a swap record gives as the new meter's first reading is real, and no leading zero.
        return rises._replace(from_start=rises.from_start & (series.mark[rises.still_since] != Mark.NEW_INITIAL))

    def _ask_for_whole_standstills(self, series: Series, search: suspects.RiseSearch) -> None:
        """A standstill at a lane's edge may be longer than it looks, which matters if it bears on the scope."""
        first, last = search.standstills
        lane = series.lane[first] if len(first) else first
        at_start, at_end = first == series.start[lane], last + 1 == series.start[lane + 1]
        edge = np.flatnonzero(at_start | at_end)
        first, last, lane, at_start, at_end = (column[edge] for column in (first, last, lane, at_start, at_end))
        code, time = series.lanes.code[lane], series.time
        following = np.where(at_end, last, last + 1)
        touches_scope = self.scope.overlaps(code, time[first], time[following] + 1)
        ends_in_rise = ~at_end & (search.rise[following] > 0)
        ends_near_scope = self.scope.overlaps(code, time[last] - STANDSTILL, time[last] + 1)
        self._ask_for_readings(
            lane[touches_scope & at_start & ends_in_rise], lane[touches_scope & at_end & ends_near_scope]
        )

    def _recorded_swaps(self) -> Array:
        """The NEW_INITIAL reading of each swap record in the scope."""
        return self._in_scope(self.new_initials[self.series.mark[self.new_initials - 1] == Mark.OLD_FINAL])

    def contradicted_swaps(self) -> Array:
        """The OLD_FINAL readings of the swap records that the readings around them contradict."""
        new_initial = self._recorded_swaps()
        old_final = new_initial - 1
        set_aside, booked = self.readings.reading_verdict, self.readings.step_verdict
        contradicted = set_aside[old_final] != NO_VERDICT
        contradicted |= (booked[old_final] != NO_VERDICT) | (set_aside[new_initial] != NO_VERDICT)
        contradicted |= np.array([self._is_false_start(index) for index in new_initial.tolist()], bool)
        return old_final[contradicted]

    def _is_false_start(self, new_initial: int) -> bool:
        """Whether the new meter's readings fail to carry on from the one that its swap record gives."""
        readings, start = self.readings, new_initial + 1
        end = self.dial_starts[np.searchsorted(self.dial_starts, new_initial, "right")]
        # Each of these holds one index, or none.
        first_nonzero = start + np.flatnonzero(readings.value[start:end])[:1]
        first_in_use = start + np.flatnonzero(readings.reading_verdict[start:end] == NO_VERDICT)[:1]
        initial = readings.value[new_initial]
        if self.points.signed[self.series.code[new_initial]]:
            return bool(readings.step_verdict[first_in_use].any())
        with np.errstate(over="ignore"):  # a meter that starts at zero gives an infinite share, of the right sign
            fall_share = (initial - readings.value[first_nonzero]) / max(abs(initial), _TINY)
        pending = readings.reading_verdict[first_nonzero] == Verdict.PENDING
        starts_lower = (fall_share > 0) & (pending | (fall_share < SLIGHT_SHARE))
        return bool(readings.step_verdict[first_in_use].any() or starts_lower.any())

    def rows(
        self, kind: Array | int, first: Array, last: Array, reach_first: Array, reach_last: Array, **columns: Array
    ) -> Rows:
        """Rows of `fjd_verdicts`, each on the readings from `first` to `last`."""
        series = self.series
        rows = Rows.of(series.lanes.keys, series.code[first], series.time[first], time_end=series.time[last], **columns)
        rows = rows.assign(kind=np.broadcast_to(kind, len(rows)).astype(np.int8))
        reach = {"reach_begin": series.time[reach_first], "reach_end": series.time[reach_last]}
        return parquet.conform(VERDICTS, rows.assign(**reach | columns))

    def trace_rows(self) -> Rows:
        """A NOTE for each suspect step. A reach that ran off the point's readings is open-ended on that side."""
        parts, series = [], self.series
        for traces, dials in self._traces:
            first, last = np.maximum(traces["reach_first"], dials.first), np.minimum(traces["reach_last"], dials.last)
            open_before = (traces["reach_first"] < first) & (series.mark[first] != Mark.NEW_INITIAL)
            open_after = (traces["reach_last"] > last) & (series.mark[last] != Mark.OLD_FINAL)
            reach = {
                "reach_begin": np.where(open_before, NEVER, series.time[first]),
                "reach_end": np.where(open_after, FOREVER, series.time[last]),
            }
            parts.append(self.rows(Verdict.NOTE, traces["core_first"], traces["core_last"], first, last, **reach))
        return Rows.merge(parts)

    def _set_aside_rows(self) -> Rows:
        """A row for each run of readings that are set aside for the same reason."""
        series, verdict = self.series, self.readings.reading_verdict
        aside = np.flatnonzero(verdict)
        runs = run_starts(aside - np.arange(len(aside)), verdict[aside], series.lane[aside] if len(aside) else aside)
        first, last = aside[runs], aside[last_of_runs(runs, len(aside))]
        prior = np.where(np.isin(first, series.start), np.nan, series.value[first - 1])
        values = {"from_value": optional(prior), "to_value": series.value[first], "readings": last - first + 1}
        return self.rows(verdict[first], first, last, first, last, **values)

    def _step_rows(self) -> Rows:
        """A row for each step that books an amount of its own, from the last reading in use before it."""
        value, readings = self.series.value, self.readings
        after = np.flatnonzero(readings.step_verdict)
        after = after[readings.reading_verdict[after] == NO_VERDICT]
        before = after - 1
        while (skipped := readings.reading_verdict[before] != NO_VERDICT).any():
            before -= skipped
        values = {"from_value": value[before], "to_value": value[after], "amount": readings.amount[after]}
        return self.rows(readings.step_verdict[after], after, after, before, after, **values)

    def verdicts(self) -> list[Rows]:
        """All rows of this pass. It accepts the swap records, so see first that none is contradicted."""
        self.readings.step_verdict[self._recorded_swaps()] = Verdict.RECORDED_SWAP
        return [self.trace_rows(), self._set_aside_rows(), self._step_rows()]
