"""Points that are not registers, on the grid: amounts per interval, levels such as power, and states."""

from collections.abc import Callable

import numpy as np

from meterlake.core.clock import HOUR, SECOND
from meterlake.core.data_types import INTERVALS, LEVELS, STATES, WITH_USAGE
from meterlake.core.quality import GAP_CYCLES, STALE_CYCLES
from meterlake.fjd import stated
from meterlake.fjd.cycles import hold_until_next, one_cycle, snap, speak_for_intervals
from meterlake.fjd.points import Inputs, Points
from meterlake.fjd.series import Mark, Series, counted
from meterlake.fjd.slots import Slots, Steps, step_flags
from meterlake.frames.arrays import Array, run_lengths, run_starts, sum_by
from meterlake.frames.keys import Keys
from meterlake.frames.rows import Rows

_SLACK = 0.1
"""Less than this share of a cycle between two intervals is not a gap."""
_MOST_SLACK = 3 * HOUR
"""Even between monthly bills, more than this is a gap."""


class Levels:
    def __init__(self, series: Series, points: Points, cycle: Array, inputs: Inputs) -> None:
        self.series, self.points = series, points
        calendar, clock = inputs.original.calendar, inputs.clock
        code, apart = series.code, series.to_next
        pulse, state = points.pulse[code], points.are(*STATES)[code]
        per_interval = speak_for_intervals(points)[code]
        with_length, own_length = self._stated_lengths(inputs)
        per_interval[with_length] = True
        is_gap = (apart > GAP_CYCLES * cycle) & (per_interval | ~pulse)
        self.gaps = np.flatnonzero(is_gap & ~pulse)
        self.held = per_interval | state | pulse
        """Whether a value holds through its step, rather than moving in a line to the next."""
        flag = np.where(self.held, series.mark, step_flags(series))
        flag[is_gap & state] = np.maximum(flag[is_gap & state], Mark.ESTIMATED)
        length = np.where(is_gap & ~state, 0, apart)
        newest = ~series.has_next & ~series.more_after[series.segment] & pulse & ~per_interval
        newest &= ~hold_until_next(points)[code]
        length[newest] = np.maximum(clock - series.time[newest], 0)
        begin = series.time
        if per_interval.any():
            backwards = points.end_stamped[code] & per_interval
            length = np.where(backwards, np.roll(length * series.has_next, 1), length)
            cycle = np.where(backwards & np.roll(series.has_next, 1), np.roll(cycle, 1), cycle)
            open_ended = np.flatnonzero(per_interval & (length == 0))
            length[open_ended] = one_cycle(begin[open_ended], cycle[open_ended], backwards[open_ended], calendar)
            if len(with_length):
                length[with_length], cycle = self._fit(with_length, own_length, own_length, cycle, backwards)
            if len(listed := counted(inputs.overlaps.read(series.segments))):
                listed, at = self._in_use(listed)
                own, whole = listed["time_end"] - listed["time_begin"], listed["interval_seconds"] * SECOND
                length[at], cycle = self._fit(at, own, whole.astype(np.int64), cycle, backwards)
            begin = begin - length * backwards
        self.steps = Steps(series, begin, length, flag.astype(np.int8), cycle)
        self.is_amount = points.are(*INTERVALS)[code] & ~points.gives_rate(code, series.time)
        """Whether a value is its step's usage. An interval in kW is not: it gives the step's mean power."""

    def _in_use(self, rows: Rows) -> tuple[Rows, Array]:
        """Return those of `rows` that match a reading of the series in key and time, and that reading's position."""
        at = self.series.timeline.before(rows.code, rows.time)
        in_use = at < self.series.timeline.through(rows.code, rows.time)
        return rows.take(in_use), at[in_use]

    def _stated_lengths(self, inputs: Inputs) -> tuple[Array, Array]:
        """The positions of the readings that state their own length, and those lengths."""
        rows = stated.read(inputs.original, self.series.segments, ["interval_seconds"])
        if not len(rows):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        holds_until_next = self.points.are(*STATES) | (self.points.pulse & ~self.points.are(*INTERVALS))
        rows, at = self._in_use(rows.take((stated.lengths(rows) > 0) & ~holds_until_next[rows.code]))
        return at, stated.lengths(rows)

    def _fit(self, at: Array, own: Array, whole: Array, cycle: Array, backwards: Array) -> tuple[Array, Array]:
        """Use the known lengths `own` of the readings `at`, instead of their spacing, and correct `gaps` to match.

        Returns the lengths of those readings, and every reading's cycle. `own` is less than `whole` where an overlap
        has left only a part of an interval.
        """
        step = at - backwards[at]
        apart = self.series.to_next[step]
        length = np.where(apart > 0, np.minimum(own, apart), own)
        cycle = cycle.copy()
        cycle[at] = snap(whole)
        is_gap = apart - length > np.minimum(_SLACK * cycle[at], _MOST_SLACK)
        self.gaps = np.union1d(np.setdiff1d(self.gaps, step), step[is_gap])
        return length, cycle

    def amounts(self) -> Array:
        """The usage in each step of an Interval point, and NaN for other points."""
        series = self.series
        usage = np.where(self.is_amount, series.value, series.value * (self.steps.length / HOUR))
        return np.where(self.points.are(*INTERVALS)[series.code], usage, np.nan)

    def values(self, slots: Slots) -> dict[str, Array]:
        value, length, are = self.series.value, self.steps.length, self.points.are
        slot, step, since, until = slots.pieces()
        slope = np.where(self.held[step], 0, (np.roll(value, -1) - value)[step] / length[step])
        mean = value[step] + slope * ((since + until) / 2)
        code = slots.code[slot]
        per = np.select([self.is_amount[step], are(*WITH_USAGE)[code]], [length[step], HOUR], slots.covered[slot])
        amount = sum_by(slot, mean * ((until - since) / per), len(slots))
        slot, reading = slots.readings()
        changes = sum_by(slot, self._changes()[reading], len(slots))
        amount = np.where(are(*STATES)[slots.code], changes, amount)
        start = np.where(
            are(*INTERVALS)[slots.code], np.where(slots.covered > 0, amount, np.nan), self._at_start(slots)
        )
        return {"data_value": start, "skipped": np.zeros(len(slots)), "slot_value": amount, "usage": amount}

    def _changes(self) -> Array:
        series = self.series
        return (series.value != np.roll(series.value, 1)) & np.roll(series.has_next, 1)

    def _at_start(self, slots: Slots) -> Array:
        """The value that holds at each slot's start, or else the nearest reading within two cycles."""
        series, steps, step = self.series, self.steps, slots.step[slots.left]
        following = step + series.has_next[step]
        holds = self.held[step] & (slots.start <= steps.begin[step] + steps.length[step])
        distance = np.abs(series.time[np.array([step, following])] - slots.start)
        nearest = np.where(holds | (distance[0] <= distance[1]), step, following)
        return np.where(holds | (distance.min(axis=0) <= STALE_CYCLES * slots.cycle), series.value[nearest], np.nan)

    def extremes(self, slots: Slots, keys: Keys, start_of: Callable[[Array], Array]) -> Rows:
        """Rows of fjd_statinst. `start_of` gives the periods of that table, which may be finer than the slots."""
        slot, reading = slots.readings()
        wanted = self.points.are(*LEVELS)[slots.code[slot]]
        slot, reading = slot[wanted], reading[wanted]
        value, time = self.series.value[reading] * slots.multiplier[slot], self.series.time[reading]
        period = start_of(self.steps.begin[reading])
        starts = run_starts(slots.code[slot], period)
        count = run_lengths(starts, len(slot))
        group = np.repeat(np.arange(len(starts)), count)
        columns = {"readings": count, "mean_value": sum_by(group, value, len(starts)) / count}
        for name, extreme in (("min", np.minimum), ("max", np.maximum)):
            found = extreme.reduceat(value, starts) if len(starts) else value
            hits = np.flatnonzero(value == found[group])
            columns |= {f"{name}_value": found, f"{name}_time": time[hits[run_starts(group[hits])]]}
        return Rows.of(keys, slots.code[slot[starts]], period[starts], **columns)

    def states(self, slots: Slots, keys: Keys) -> Rows:
        """Rows of servicedata_state."""
        if not self.points.are(*STATES).any():
            slot = step = since = until = entered = reading = np.zeros(0, np.int64)
        else:
            (slot, step, since, until), (entered, reading) = slots.pieces(), slots.readings()
        changed = self._changes()[reading]
        seconds = np.r_[(until - since) / SECOND, np.zeros(changed.sum())]
        slot, state = np.r_[slot, entered[changed]], self.series.value[np.r_[step, reading[changed]]]
        order = np.lexsort((state, slots.start[slot], slots.code[slot]))
        order = order[self.points.are(*STATES)[slots.code[slot[order]]]]
        starts = run_starts(slots.code[slot[order]], slots.start[slot[order]], state[order])
        group, first = np.repeat(np.arange(len(starts)), run_lengths(starts, len(order))), order[starts]
        columns = {"state": state[first], "seconds": sum_by(group, seconds[order], len(starts))}
        changes = np.bincount(group[order >= len(step)], minlength=len(starts))
        return Rows.of(keys, slots.code[slot[first]], slots.start[slot[first]], changes=changes, **columns)
