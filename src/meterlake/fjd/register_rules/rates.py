"""How fast a dial moves near a suspect step, and so what is ordinary for it. Rates are per hour."""

from typing import NamedTuple

import numpy as np

from meterlake.core.clock import DAY, HOUR
from meterlake.fjd.register_rules.readings import (
    Dial,
    Readings,
    Trace,
    extend_reach,
    hours_between,
    start_of_standstill,
)
from meterlake.frames.arrays import Array

NEAR_TIME = 7 * DAY
"""Near by is a week on either side, so that it takes in working days and a weekend."""
NEAR_READINGS = 8
"""Or this many readings if that is further, so that a meter read monthly has neighbours too."""
WIDE_SEARCH = 4
"""How many times as far to look before a rise is thrown away: a load that runs once a month is still usage."""
HIGH_QUANTILE = 0.9
"""The high rate is this quantile of the non-zero rates: that of a busy hour, which one burst does not move."""
ORDINARY_RATE_FACTOR = 3
"""A step within this many times the high rate is ordinary, which leaves room for a peak in demand."""
ORDINARY_STEP_FACTOR = 1.5
"""So is one within this many times the largest step near by, for loads that come in bursts."""
BURST_FACTOR = 3
"""A step at more than this many times the top rate is unlike any burst that the load has shown."""
OUTLIER_FACTOR = 100
"""A step at more than this many times the high rate is too steep for a change in the load to explain."""
JUMP_FACTOR = 10.0
"""A dial that rises to more than this many times its reading has gained a digit, which usage seldom does at once."""
GAP_STEPS = 10
"""A step of a day or more that is this many times as long as the usual one is a long gap."""


class Rates(NamedTuple):
    """The steps between the readings `first` and `last`. Step k ends at reading `first + k + 1`."""

    first: int
    last: int
    rise: Array
    """NaN for a step that is part of a fault."""
    hours: Array
    hours_since_moved: Array
    """Longer than `hours` after a standstill: a coarse dial shows in one step what was used over several."""


class Usual(NamedTuple):
    """A summary of some steps. All are 0 if the dial moved in none of them."""

    high_rate: float
    top_rate: float
    largest_rise: float


def edge_of_near(readings: Readings, dial: Dial, origin: int, direction: int, scale: int, trace: Trace) -> int:
    """The farthest reading near by, or `scale` times as far, on one side. A run of zeros counts as one reading."""
    end = dial.last if direction > 0 else dial.first
    value = readings.value
    index, count = origin, 0
    while index != end and count < NEAR_READINGS * scale:
        index += direction
        if value[index] != 0 or value[index - direction] != 0:
            count += 1
    times = readings.time[dial.first : dial.last + 1]
    limit = readings.time[origin] + direction * NEAR_TIME * scale
    if direction > 0:
        index = max(index, dial.first + int(np.searchsorted(times, limit + 1)) - 1)
    else:
        index = min(index, dial.first + int(np.searchsorted(times, limit)))
    extend_reach(trace, index + direction)
    return index


def _sound_steps(dial: Dial, start: Array, end: Array, rise: Array, hours_since_moved: Array) -> Array:
    """Which steps look like plain usage: no fall, no zero at either end, no jump, and no half of a glitch."""
    sound = (rise >= 0) & (start != 0) & (end != 0)
    if not dial.prepaid:
        sound &= end <= JUMP_FACTOR * np.abs(start)
    if dial.max_rate > 0:
        sound &= rise <= dial.max_rate * hours_since_moved
    for fall in (rise < 0).nonzero()[0]:
        # A rise and a fall that each lie mostly over the same stretch of the dial are the two halves of a glitch.
        overlap = np.minimum(end, start[fall]) - np.maximum(start, end[fall])
        sound &= (2 * overlap <= -rise[fall]) | (2 * overlap <= rise)
    return sound


def rates_near(readings: Readings, dial: Dial, before: int, after: int, trace: Trace, scale: int = 1) -> Rates:
    """The steps around two readings. They come from the readings as sent, so no verdict depends on a distant one."""
    first = edge_of_near(readings, dial, before, -1, scale, trace)
    last = edge_of_near(readings, dial, after, 1, scale, trace)
    time = readings.time[first : last + 1]
    start, end = readings.value[first:last], readings.value[first + 1 : last + 1]
    rise = end - start
    hours = (time[1:] - time[:-1]) / HOUR
    moves = rise.nonzero()[0]
    moved_at = time[moves + 1]
    hours_since_moved = hours.copy()
    hours_since_moved[moves[:1]] = (moved_at[:1] - time[0]) / HOUR
    hours_since_moved[moves[1:]] = (moved_at[1:] - moved_at[:-1]) / HOUR
    rise[~_sound_steps(dial, start, end, rise, hours_since_moved)] = np.nan
    return Rates(first, last, rise, hours, hours_since_moved)


def _quantile(values: Array, share: float) -> float:
    """As `np.quantile`, which is slow on a few values and may round differently once compiled.

    >>> float(_quantile(np.array([30.0, 10.0, 20.0]), 0.9))
    28.0
    """
    ordered = np.sort(values)
    position = share * (len(ordered) - 1)
    rank = int(position)
    below, above = ordered[rank], ordered[min(rank + 1, len(ordered) - 1)]
    return below + (above - below) * (position - rank)


def usual_outside(rates: Rates, before: int, after: int) -> Usual:
    """What is usual in the steps up to reading `before` and from reading `after` on."""
    moving = rates.rise > 0
    moving[before - rates.first : after - rates.first] = False
    rise = rates.rise[moving]
    if not len(rise):
        return Usual(0.0, 0.0, 0.0)
    high_rate = _quantile(rise / rates.hours_since_moved[moving], HIGH_QUANTILE)
    return Usual(high_rate, (rise / rates.hours[moving]).max(), rise.max())


def ordinary_rise_in(usual: Usual, hours: float) -> float:
    """The most that the dial would ordinarily move in so many hours.

    >>> usual = Usual(high_rate=10.0, top_rate=40.0, largest_rise=40.0)
    >>> ordinary_rise_in(usual, 1), ordinary_rise_in(usual, 5)
    (60.0, 150.0)
    """
    return max(ORDINARY_RATE_FACTOR * usual.high_rate * hours, ORDINARY_STEP_FACTOR * usual.largest_rise)


def ordinary_rise(readings: Readings, rates: Rates, before: int, after: int) -> float:
    """The most that the dial would ordinarily move between two readings, counting from when it last moved."""
    last_moved = start_of_standstill(readings, before, rates.first)
    return ordinary_rise_in(usual_outside(rates, before, after), hours_between(readings, last_moved, after))


def is_long_gap(hours: float, usual_hours: float) -> bool:
    """Bursts even out over such a gap, so it is the mean rate that says what is ordinary there.

    >>> is_long_gap(48.0, 1.0), is_long_gap(12.0, 1.0), is_long_gap(48.0, 24.0)
    (True, False, False)
    """
    return hours >= DAY / HOUR and hours >= GAP_STEPS * usual_hours


def spans_long_gap(readings: Readings, rates: Rates, before: int, after: int) -> bool:
    return is_long_gap(hours_between(readings, before, after), np.sort(rates.hours)[(len(rates.hours) - 1) // 2])


def is_far_above(rate: float, usual: Usual) -> bool:
    """Whether a rate is beyond both the load's high rate and its bursts.

    >>> usual = Usual(high_rate=10.0, top_rate=400.0, largest_rise=400.0)
    >>> is_far_above(1100, usual), is_far_above(1300, usual)
    (False, True)
    """
    return rate > OUTLIER_FACTOR * usual.high_rate and rate > BURST_FACTOR * usual.top_rate


def is_outlier(readings: Readings, before: int, after: int, usual: Usual) -> bool:
    """Whether a step is far above the usual. If the dial has not moved near by, there is no telling."""
    rate = (readings.value[after] - readings.value[before]) / hours_between(readings, before, after)
    return usual.high_rate > 0 and is_far_above(rate, usual)


def is_unprecedented(
    readings: Readings, dial: Dial, before: int, after: int, fault: tuple[int, int], trace: Trace
) -> bool:
    """Whether a wide search finds no burst like this step. It leaves out the range of readings in `fault`."""
    fault_first, fault_last = fault
    rates = rates_near(readings, dial, fault_first, fault_last, trace, WIDE_SEARCH)
    top_rate = usual_outside(rates, fault_first, fault_last).top_rate
    rise = readings.value[after] - readings.value[before]
    return rise > BURST_FACTOR * top_rate * hours_between(readings, before, after)


def estimate_rise(readings: Readings, rates: Rates, before: int, after: int) -> float:
    """The movement between two readings, at the mean rate of the sound steps in as long a time on either side."""
    duration = hours_between(readings, before, after)
    step_before, step_after = before - rates.first - 1, after - rates.first
    rise = hours = 0.0
    for step, direction in ((step_before, -1), (step_after, 1)):
        hours_on_side = 0.0
        while 0 <= step < len(rates.rise) and hours_on_side < duration:
            if not np.isnan(rates.rise[step]):
                rise += rates.rise[step]
                hours_on_side += rates.hours[step]
            step += direction
        hours += hours_on_side
    return rise / hours * duration if hours else 0.0
