"""Registers on the grid: the dial at each edge by interpolation, and the usage between edges."""

from collections.abc import Callable, Iterable

import numpy as np

from meterlake.core.clock import DAY, HOUR
from meterlake.core.data_types import BALANCES, COUNTERS, RATE_REGISTERS
from meterlake.core.quality import GAP_CYCLES
from meterlake.core.verdicts import Effect, Verdict, with_effect
from meterlake.fjd.points import Points
from meterlake.fjd.series import Mark, Series
from meterlake.fjd.slots import Slots, Steps, step_flags
from meterlake.frames.arrays import Array, expand, owners, sum_by
from meterlake.frames.rows import Rows

Shape = tuple[Array, Array]
"""Instants in a gap, and the share of its usage up to each."""


_CUTS_AT_ONCE = 32_000
"""Keeps the interpolation's many arrays within the processor's cache."""
LONG_STEP = DAY
"""A step longer than this is spread evenly. Usage has a daily pattern, so its neighbours do not show its shape."""
END_SLOPE_LIMIT = 3
"""A cubic whose end slope is more than this many times its mean rate would overshoot."""


def _between_zero_and(values: Array) -> tuple[Array, Array]:
    return np.minimum(values, 0), np.maximum(values, 0)


def _slope(near: Array, far: Array, near_rate: Array, far_rate: Array) -> Array:
    """The slope at the reading between two steps (Fritsch and Butland, 1984), as SciPy's PCHIP has it."""
    near_weight, far_weight = 2 * far + near, far + 2 * near
    product = near_rate * far_rate
    with np.errstate(divide="ignore", invalid="ignore"):
        slope = (near_weight + far_weight) * product / (near_weight * far_rate + far_weight * near_rate)
    slope[~(product > 0)] = 0
    return slope


def progress(length: Array, amount: Array, step: Array, into: Array) -> Array:
    """How far the dial has moved, `into` each of these steps. A step of no length is the end of a dial.

    The dial follows a monotone cubic through its readings, and a straight line in a step of more than a day.
    """
    neighbours = step - 1, step, np.minimum(step + 1, len(length) - 1)
    before, own, after = (length[index].astype(float) for index in neighbours)
    rate_before, own_rate, rate_after = (
        amount[index] / np.maximum(time, 1) for index, time in zip(neighbours, (before, own, after), strict=True)
    )
    start_slope = _slope(own, before, own_rate, rate_before)
    end_slope = _slope(own, after, own_rate, rate_after)
    # At the end of a dial one neighbour is missing, and the slope there comes from the other side.
    for slope, missing, other, other_rate in (
        (start_slope, before, after, rate_after),
        (end_slope, after, before, rate_before),
    ):
        end = np.flatnonzero(missing <= 1)
        span = other[end] * (other[end] > 1)
        bend = (own_rate[end] - other_rate[end]) * own[end] / (own[end] + span) * (span > 0)
        slope[end] = np.clip(own_rate[end] + bend, *_between_zero_and(END_SLOPE_LIMIT * own_rate[end]))
    share = into / own
    rest = 1 - share
    moved = share * (amount[step] * share * (3 - 2 * share) + own * rest * (start_slope * rest - end_slope * share))
    moved = np.where(own > LONG_STEP, share * amount[step], moved)
    return np.clip(moved, *_between_zero_and(amount[step]))


class Register:
    """A series of dial readings, with what the verdicts say about each step."""

    def __init__(self, series: Series, points: Points, verdicts: Rows, cycle: Array) -> None:
        self.points, self.series = points, series
        self.sign = points.direction.astype(float)
        length, flag = series.to_next, step_flags(series)
        self.amount = np.diff(series.value, append=0.0)
        if points.are(*BALANCES).any():
            self.amount *= self.sign[series.code]
        self.amount[~series.has_next] = 0
        booked = verdicts.take(~np.isnan(verdicts["amount"])).within(series.segments)
        step = series.timeline.before(booked.code, booked.time) - 1
        loaded = (step >= 0) & series.has_next[step] & (series.code[step] == booked.code)
        self.booked_steps, kind, amount = step[loaded], booked["kind"][loaded], booked["amount"][loaded]
        self.skipped = amount - self.amount[self.booked_steps]
        self.amount[self.booked_steps] = amount
        self.modulus = np.zeros(len(series))
        self.modulus[self.booked_steps] = self.skipped * np.isin(kind, (Verdict.ROLLOVER, Verdict.DOUBTFUL_ROLLOVER))
        self.gaps = np.flatnonzero(length > GAP_CYCLES * cycle)
        self.gaps = self.gaps[~points.pulse[series.code[self.gaps]]]
        estimated = self.booked_steps[~np.isin(kind, with_effect(Effect.EXACT))]
        flag[estimated] = np.maximum(flag[estimated], Mark.ESTIMATED)
        # In a long gap, a counter may have restarted or a balance been topped up without a trace.
        may_hide_usage = points.are(*COUNTERS, *BALANCES)[series.code[self.gaps]] & (length[self.gaps] > LONG_STEP)
        known_gaps = np.zeros(len(series), bool)
        known_gaps[self.gaps] = (flag[self.gaps] == Mark.MEASURED) & ~may_hide_usage
        flag[self.gaps] = np.maximum(flag[self.gaps], Mark.ESTIMATED)
        self.steps = Steps(series, series.time, length, flag, cycle, known_gaps)

    def values(self, slots: Slots, shapes: Callable[[Array], Iterable[tuple[int, Shape]]]) -> dict[str, Array]:
        """Compute the dial at the start of each of `slots`, and the usage in each.

        `shapes` is called with the gaps that slot edges cut. A gap for which it yields a shape is not interpolated.
        """
        step, moved = slots.step, np.zeros(len(slots.step))
        inside = np.flatnonzero(slots.into)
        for begin in range(0, len(inside), _CUTS_AT_ONCE):
            part = inside[begin : begin + _CUTS_AT_ONCE]
            moved[part] = progress(self.steps.length, self.amount, step[part], slots.into[part])
        first, end = np.searchsorted(step, self.gaps), np.searchsorted(step, self.gaps, "right")
        spans = dict(zip(self.gaps.tolist(), zip(first.tolist(), end.tolist(), strict=True), strict=True))
        for gap, (times, shares) in shapes(self.gaps[first < end]):
            cuts = slice(*spans[gap])
            moved[cuts] = self.amount[gap] * np.interp(slots.cut[cuts] - times[0], times - times[0], shares)
        sign = self.sign[self.series.code[step]] if (self.sign < 0).any() else 1.0
        dial, skipped = self.series.value[step] + sign * moved, np.zeros(len(slots))
        if len(self.booked_steps):
            modulus = self.modulus[step]  # negative where a dial wraps backward
            wrapped = modulus * np.where(modulus > 0, dial >= modulus, dial < 0)
            dial -= wrapped
            passed = np.searchsorted(self.booked_steps, step)
            count = slots.across(passed)
            skipped = sum_by(owners(count), self.skipped[expand(passed[slots.left], count)], len(slots))
            skipped += slots.across(wrapped)
        usage = slots.across(sign * dial) + skipped
        # Where no step falls, usage below zero is only the rounding error of a difference of dials.
        np.maximum(usage, 0, out=usage, where=slots.time_in(self.amount < 0) == 0)
        as_rate = self.points.are(*RATE_REGISTERS)[slots.code]
        with np.errstate(divide="ignore", invalid="ignore"):
            value = np.where(as_rate, usage * HOUR / slots.covered, usage) if as_rate.any() else usage
        return {"data_value": dial[slots.left], "skipped": skipped, "slot_value": value, "usage": usage}
