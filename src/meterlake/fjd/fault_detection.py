"""Finds the suspect steps in a series, puts them to the rules in `faults`, and writes down the verdicts."""

import numpy as np

from meterlake.core.clock import FOREVER, HOUR, NEVER
from meterlake.core.data_types import BALANCES
from meterlake.core.verdicts import Verdict
from meterlake.fjd import kernels, register_rules
from meterlake.fjd.points import Points
from meterlake.fjd.register_rules import CORE_LAST, REACH_FIRST, REACH_LAST, Dial
from meterlake.fjd.series import Mark, Series
from meterlake.frames.arrays import Array, last_of_runs, run_starts
from meterlake.frames.rows import Rows, optional
from meterlake.frames.selection import Selection
from meterlake.storage import parquet
from meterlake.storage.tables import VERDICTS


class FaultDetection:
    """One pass of the rules over a series: first its falls, then the rises among the readings left standing."""

    def __init__(self, series: Series, points: Points, scope: Selection, earlier: Rows) -> None:
        self.series, self.points, self.scope = series, points, scope
        self.prepaid = points.are(*BALANCES)
        self.needs_before = self.needs_after = np.zeros(0, np.int32)
        self._notes: list[tuple[Array, Dial]] = []
        value = np.where(self.prepaid[series.code], -series.value, series.value) if self.prepaid.any() else series.value
        size = len(series)
        time, value = series.time.view(), value.view()
        time.flags.writeable = value.flags.writeable = False  # so that numba compiles for one set of types only
        outcome = np.zeros(size, np.int8), np.zeros(size, np.int8), np.zeros(size)
        self.data = register_rules.Readings(time, value, series.mark == Mark.REPAIRED, *outcome)
        self.swaps = np.flatnonzero(series.mark == Mark.NEW_INITIAL)
        self.dials = np.union1d(series.start, self.swaps)
        """Where each meter's run of readings starts: at a lane's start, and at each recorded swap."""
        falls = np.flatnonzero(value[1:] < value[:-1]) + 1
        falls = falls[~np.isin(falls, self.dials)]
        falls = falls[scope.contains(series.code[falls], series.time[falls])]
        self._rule(register_rules.classify_falls, falls, falls - 1, falls)
        self._rule_on_rises((self.data.fate == 0) & ~series.set_aside(earlier, (Verdict.GLITCH, Verdict.PENDING)))

    def _rule(self, kernel: object, suspects: Array, first: Array, last: Array) -> None:
        code, time = self.series.code[last], self.series.time[last]
        run = np.searchsorted(self.dials, last, "right")
        limits = (self.points.setting(name, code, time) for name in ("rollover", "max_rate"))
        dials = Dial(self.dials[run - 1], self.dials[run] - 1, self.prepaid[code], *limits)  # type: ignore[arg-type]
        notes = np.column_stack([first, last, first, last])
        kernels.run(kernel, len(notes), self.data, dials, suspects, notes)  # type: ignore[arg-type]
        self._note(notes, dials)

    def _note(self, notes: Array, dials: Dial) -> None:
        self._notes.append((notes, dials))
        lane = self.series.lane[notes[:, CORE_LAST]]
        self._need(
            lane[notes[:, REACH_FIRST] < np.where(dials.first == self.series.start[lane], dials.first, -9)],
            lane[
                notes[:, REACH_LAST]
                > np.where(dials.last + 1 == self.series.start[lane + 1], dials.last, len(self.series) + 9)
            ],
        )

    def _need(self, lanes_before: Array, lanes_after: Array) -> None:
        series = self.series
        self.needs_before = np.r_[self.needs_before, series.lanes.code[lanes_before[series.more_before[lanes_before]]]]
        self.needs_after = np.r_[self.needs_after, series.lanes.code[lanes_after[series.more_after[lanes_after]]]]

    def _rule_on_rises(self, standing: Array) -> None:
        series, points, scope = self.series.keep(standing), self.points, self.scope
        if not len(series):
            return
        index = np.flatnonzero(standing) if series is not self.series else None
        time, value = series.time, self.data.value if index is None else self.data.value[index]
        dials = np.unique(self.dials if index is None else np.searchsorted(index, self.dials))
        rise = np.diff(value, prepend=value[0])
        rise[dials[:-1]] = np.nan
        flat = np.flatnonzero(rise == 0)
        breaks = run_starts(flat - np.arange(len(flat)))
        still_from, still_to = flat[breaks] - 1, flat[last_of_runs(breaks, len(flat))]
        self._need_whole_standstills(series, still_from, still_to, rise)

        suspect = np.zeros(len(series) + 1, bool)
        suspect[1:-1] = value[1:] > register_rules.JUMP_FACTOR * np.abs(value[:-1])
        suspect[still_to[time[still_to] - time[still_from] >= register_rules.STANDSTILL] + 1] = True
        if self.prepaid.any():
            suspect[:-1] |= value == 0
        if (limit := points.setting("max_rate", series.code, time)).any():
            suspect[1:-1] |= (limit[1:] > 0) & (rise[1:] * HOUR > limit[1:] * np.diff(time))
        swaps = np.flatnonzero(series.mark >= Mark.OLD_FINAL)
        rules = points.rules.take(points.rules.time > NEVER)
        changes = np.r_[swaps, swaps + 1, series.timeline.before(rules.code, rules.time) if len(rules) else []].astype(
            int
        )
        suspect[changes] = True
        after = np.flatnonzero(suspect[:-1] & (rise > 0))
        standstill = np.minimum(np.searchsorted(still_to, after - 1), len(still_to))
        still = np.where(np.r_[still_to, -1][standstill] == after - 1, np.r_[still_from, 0][standstill], after - 1)
        wanted = scope.overlaps(series.code[after], time[still], time[after] + 1)
        after, still = after[wanted], still[wanted]

        run = np.searchsorted(dials, after, "right")
        from_start = (still == dials[run - 1]) & (series.mark[still] != Mark.NEW_INITIAL)
        # A balance that has dropped to zero is still the newest value however often the zero is repeated.
        repeats = np.minimum(np.searchsorted(still_from, after), len(still_from))
        dry = self.prepaid[series.code[after]] & (value[after] == 0) & (np.r_[still_from, -1][repeats] == after)
        until = np.where(dry, np.r_[still_to, 0][repeats], after)
        at_change = np.select([np.isin(after, changes[: 2 * len(swaps)]), np.isin(after, changes)], [1000, 100], 0)
        is_newest = until + 1 == dials[run]
        if index is not None:
            still, before, after, until = index[still], index[after - 1], index[after], index[until]
        else:
            before = after - 1
        rows = np.column_stack([still, before, after, from_start, np.where(is_newest, until + 1, 0), at_change])
        self._rule(register_rules.classify_rises, rows.astype(np.int64), still, after)
        self._follow_up(np.where(is_newest, until, after), is_newest)

    def _follow_up(self, last: Array, is_newest: Array) -> None:
        """That nothing stands after a rise rests on the fate of every reading after it."""
        notes, dials = self._notes.pop()
        notes[:, CORE_LAST] = np.where(is_newest, dials.last, np.maximum(notes[:, CORE_LAST], last))
        notes[:, REACH_LAST] = np.where(is_newest, np.add(dials.last, 1), notes[:, REACH_LAST])
        self._note(notes, dials)

    def _need_whole_standstills(self, series: Series, first: Array, last: Array, rise: Array) -> None:
        """A standstill at a lane's edge may be longer than it looks, which matters if it bears on the scope."""
        lane = series.lane[first] if len(first) else first
        at_start, at_end = first == series.start[lane], last + 1 == series.start[lane + 1]
        edge = np.flatnonzero(at_start | at_end)
        first, last, lane, at_start, at_end = first[edge], last[edge], lane[edge], at_start[edge], at_end[edge]
        code, time = series.lanes.code[lane], series.time
        following = np.where(at_end, last, last + 1)
        touches = self.scope.overlaps(code, time[first], time[following] + 1)
        young = self.scope.overlaps(code, time[last] - register_rules.STANDSTILL, time[last] + 1)
        self._need(lane[touches & at_start & ~at_end & (rise[following] > 0)], lane[touches & at_end & young])

    def refuted_swaps(self) -> Array:
        """The OLD_FINAL readings of the swap records that the readings around them contradict."""
        data, new = self.data, self.swaps[self.series.mark[self.swaps - 1] == Mark.OLD_FINAL]
        new = new[self.scope.contains(self.series.code[new], self.series.time[new])]
        wrong = (data.fate[new - 1] != 0) | (data.step[new - 1] != 0) | (data.fate[new] != 0)
        for row, index in enumerate(new.tolist()):
            end = self.dials[np.searchsorted(self.dials, index, "right")]
            real = index + 1 + np.flatnonzero(data.value[index + 1 : end])[:1]
            standing = index + 1 + np.flatnonzero(data.fate[index + 1 : end] == 0)[:1]
            behind = (data.value[index] - data.value[real]) / max(abs(data.value[index]), 1e-300)
            pending = (data.fate[real] == Verdict.PENDING) & (behind > 0)
            wrong[row] |= data.step[standing].any() or (pending | ((behind > 0) & (behind < 0.01))).any()
        return new[wrong] - 1

    def rows(
        self, kind: Array | int, first: Array, last: Array, earliest: Array, latest: Array, **columns: Array
    ) -> Rows:
        series = self.series
        rows = Rows.of(series.lanes.keys, series.code[first], series.time[first], time_end=series.time[last], **columns)
        rows = rows.assign(kind=np.broadcast_to(kind, len(rows)).astype(np.int8))
        reach = {"reach_begin": series.time[earliest], "reach_end": series.time[latest]}
        return parquet.conform(VERDICTS, rows.assign(**reach | columns))

    def notes(self) -> Rows:
        parts, series = [], self.series
        for notes, dials in self._notes:
            first, last, earliest, latest = notes.T
            low, high = np.maximum(earliest, dials.first), np.minimum(latest, dials.last)
            begin = np.where((earliest < low) & (series.mark[low] != Mark.NEW_INITIAL), NEVER, series.time[low])
            end = np.where((latest > high) & (series.mark[high] != Mark.OLD_FINAL), FOREVER, series.time[high])
            parts.append(self.rows(Verdict.NOTE, first, last, low, high, reach_begin=begin, reach_end=end))
        return Rows.merge(parts)

    def verdicts(self) -> list[Rows]:
        series, fate, step = self.series, self.data.fate, self.data.step
        swaps = self.swaps[self.scope.contains(series.code[self.swaps], series.time[self.swaps])]
        step[swaps[series.mark[swaps - 1] == Mark.OLD_FINAL]] = Verdict.RECORDED_SWAP
        aside = np.flatnonzero(fate)
        starts = run_starts(aside - np.arange(len(aside)), fate[aside], series.lane[aside] if len(aside) else aside)
        first, last = aside[starts], aside[last_of_runs(starts, len(aside))]
        prior = np.where(np.isin(first, series.start), np.nan, series.value[first - 1])
        values = {"from_value": optional(prior), "to_value": series.value[first], "readings": last - first + 1}
        after = np.flatnonzero(step)
        after = after[fate[after] == 0]
        before = after - 1
        while (skipped := fate[before] != 0).any():
            before -= skipped
        amounts = {
            "from_value": series.value[before],
            "to_value": series.value[after],
            "amount": self.data.amount[after],
        }
        return [
            self.notes(),
            self.rows(fate[first], first, last, first, last, **values),
            self.rows(step[after], after, after, before, after, **amounts),
        ]
