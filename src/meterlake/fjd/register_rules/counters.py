"""Classifies the suspect steps of a counter that keeps restarting, such as a daily yield or a charging session."""

import numpy as np

from meterlake.core.clock import DAY
from meterlake.core.verdicts import Verdict
from meterlake.fjd.register_rules.excursions import MOST, Fall
from meterlake.fjd.register_rules.falls import book_lasting_fall, hold_back
from meterlake.fjd.register_rules.rates import (
    NEAR_READINGS,
    NEAR_TIME,
    ORDINARY_STEP_FACTOR,
    WIDE_SEARCH,
    estimate_rise,
    rates_near,
)
from meterlake.fjd.register_rules.readings import (
    NO_VERDICT,
    NOT_FOUND,
    Dial,
    Dials,
    Readings,
    Trace,
    book,
    dial_at,
    extend_core,
    extend_reach,
    hours_between,
    next_nonzero,
    set_aside,
    start_of_standstill,
)
from meterlake.fjd.register_rules.rises import JUMP_RATE_FACTOR
from meterlake.fjd.register_rules.steps import Steps, ordinary_size, steps_near, usual_steps_between
from meterlake.frames.arrays import Array

JITTER_SHARE = 0.02
"""A counter that loses less than this share of its reading has not restarted."""
BRIEF_READINGS = 3
"""A counter that shows the very same value again after no more than this many zeros has only dropped out."""
CHANCE_STEPS = 20
"""After a long rest, a counter may reach the very same value by chance if it is within this many smallest steps."""
ALIKE_FACTOR = 2
"""Two rises within this factor of each other are of one kind."""
UNSEEN_WEIGHT = 0.5
"""A size of rise that has not been seen near by counts as this much of one that has, and less beyond the largest."""
DROPOUTS_NEAR_BY = 0.05
"""How many dropouts a counter is expected to have near by, to weigh against the restarts that it does have."""
LEAST_RESTING_SHARE = 0.05
RESTART_FACTOR = 10
"""The first reading after a restart is within this many ordinary steps of zero."""
JUMP_FACTOR = 10
"""A rise beyond any appliance is a fault from this many ordinary steps."""


def classify_counter_steps(readings: Readings, dials: Dials, suspects: Array, traces: Array) -> None:
    """Classify each suspect step, in order. `suspects` are the readings that end them."""
    done = NOT_FOUND
    for row in range(len(suspects)):
        at, dial = suspects[row], dial_at(dials, row)
        if at > done and readings.value[at] < readings.value[at - 1]:
            done = _classify_drop(readings, dial, at, traces[row])
        elif at > done:
            done = _classify_rise(readings, dial, at, traces[row])


def _counted_rises(steps: Steps) -> Array:
    """Left out are a rise straight back to the reading before a fall, and one that the next step takes back."""
    counted = steps.end > steps.start
    counted[:-1] &= ~((steps.end[1:] < steps.start[1:]) & (steps.end[1:] >= steps.start[:-1]) & (steps.start[:-1] > 0))
    for fall in (steps.end < steps.start).nonzero()[0]:
        back = fall + 1
        while back < len(counted) and steps.end[back] == steps.start[back]:
            back += 1
        if back < len(counted) and steps.end[back] >= steps.start[fall]:
            counted[back] = False
    return counted


def _ordinary_rise(steps: Steps) -> float:
    return ORDINARY_STEP_FACTOR * ordinary_size(steps, _counted_rises(steps))


def _classify_drop(readings: Readings, dial: Dial, low: int, trace: Trace) -> int:
    """Classify the fall that ends at `low`, and return the last reading dealt with. Most are restarts.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([0, 11, 22, 22, 0, 7, 18, 3, 14], counter=True)
    [RESTART at 4 books 0, RESET at 7 books 3]
    >>> verdicts_on([0, 11, 22, 22, 0, 7, 7, 0, 11, 22], counter=True)
    [RESTART at 4 books 0, RESET at 7 books 0, AFTER_RESET at 8 books 11]
    >>> verdicts_on([0, 10, 20, 30, 0, 50, 60, 900, 80, 90], counter=True)
    [GLITCH at 4, GLITCH at 7]
    """
    value, high = readings.value, low - 1
    top, bottom = value[high], value[low]
    if top - bottom < JITTER_SHARE * top or bottom < 0:
        return _classify_dip(readings, dial, low, trace)
    back = _return_after(readings, dial, low, trace)
    if back != NOT_FOUND and _is_dropout(readings, dial, low, back, trace):
        set_aside(readings, low, back - 1, Verdict.GLITCH.value, trace)
        extend_core(trace, back)
        return back
    if bottom > 0:
        steps = steps_near(readings, dial, high, low, trace, 1)
        if _sets_spike_aside(readings, dial, low, trace):
            return low
        ordinary = _ordinary_rise(steps) * usual_steps_between(readings, steps, high, low)
        if bottom > ordinary * (1 if bottom > MOST * top else RESTART_FACTOR) > 0:
            if low == dial.last:
                return hold_back(readings, dial, low, trace)
            rates = rates_near(readings, dial, high, low, trace)
            return book_lasting_fall(readings, dial, rates, Fall(high, low, top - bottom, False), low, trace)
    return _book_restart(readings, dial, low, back != NOT_FOUND, trace)


def _book_restart(readings: Readings, dial: Dial, low: int, may_have_returned: bool, trace: Trace) -> int:
    """A restart is exact if the counter was at rest. Otherwise usage may be hidden, or its zeros may be false."""
    value, high = readings.value, low - 1
    extend_reach(trace, high - 1)
    is_exact = high > dial.first and value[high - 1] == value[high]
    resume = low if is_exact and not may_have_returned else next_nonzero(readings, dial, low, trace)
    if low < resume <= dial.last:
        steps = steps_near(readings, dial, high, resume, trace, 1)
        restarts = _restarts_near(steps)
        if not _is_on_schedule(readings, restarts, low):
            extend_core(trace, resume)
            # Off schedule, or on a counter that never rests at zero, these zeros are a dropout with a restart inside.
            never_rests = len(restarts) > 2 and not _rests_at_zero(steps)
            if not is_exact and resume > low + 1 and (never_rests or _has_schedule(readings, restarts)):
                set_aside(readings, low, resume - 1, Verdict.GLITCH.value, trace)
                book(readings, resume, Verdict.RESET.value, value[resume])
                return resume
            is_exact = False
            for at in range(low + 1 if resume - low <= NEAR_READINGS else resume, resume + 1):
                book(readings, at, Verdict.AFTER_RESET.value, max(value[at] - value[at - 1], 0.0))
    book(readings, low, Verdict.RESTART.value if is_exact else Verdict.RESET.value, value[low])
    return low


def _classify_dip(readings: Readings, dial: Dial, low: int, trace: Trace) -> int:
    """Set readings aside until the counter has regained a slight fall, or restarts.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([0, 60, 123.1, 123.0, 123.0, 0, 50], counter=True)
    [GLITCH at 3, GLITCH at 4, RESTART at 5 books 0]
    """
    value, at = readings.value, low
    top = value[low - 1]
    while at <= dial.last and not readings.pinned[at] and (value[at] < 0 or MOST * top < value[at] < top):
        if (
            at - low > NEAR_READINGS
            and readings.time[at] - readings.time[low] > NEAR_TIME
            and value[at] > value[low] >= 0
        ):
            at = low
            break
        at += 1
        extend_reach(trace, at)
    if at > dial.last:
        return hold_back(readings, dial, low, trace)
    if at == low:
        book(readings, low, Verdict.UNRECORDED_SWAP.value, 0.0)
        return low
    set_aside(readings, low, at - 1, Verdict.GLITCH.value, trace)
    extend_core(trace, at)
    if value[at] < top:
        book(readings, at, Verdict.RESTART.value, max(value[at], 0.0))
    return at


def _return_after(readings: Readings, dial: Dial, low: int, trace: Trace) -> int:
    """The reading at which one step takes the counter from its low back to where it was, or above; if there is one."""
    value, at, seen = readings.value, low, 0
    top = value[low - 1]
    halfway = (top + value[low]) / 2
    while seen < NEAR_READINGS and not readings.pinned[at]:
        at += 1
        extend_reach(trace, at)
        if at > dial.last or value[at] < value[at - 1]:
            break
        if value[at] > halfway:
            return at if value[at] >= top else NOT_FOUND
        if value[low] == 0 and value[at] > 0:
            break  # it has begun to count up from zero
        seen += value[at] != 0
    return NOT_FOUND


def _at_same_time_of_day(readings: Readings, drops: Array, low: int) -> int:
    """How many of these falls, on other days, came within the same stretch of the day as the one that ends at `low`."""
    time = readings.time
    shift = (time[low] - time[drops] + DAY // 2) // DAY * DAY
    overlap = np.minimum(time[drops] + shift, time[low]) - np.maximum(time[drops - 1] + shift, time[low - 1])
    return int(((shift != 0) & (overlap > 0)).sum())


def _restarts_near(steps: Steps) -> Array:
    """The readings that end the other falls of most of the count."""
    return (steps.is_other & (steps.end < MOST * steps.start)).nonzero()[0] + steps.first + 1


def _is_on_schedule(readings: Readings, restarts: Array, low: int) -> bool:
    return len(restarts) > 0 and 2 * _at_same_time_of_day(readings, restarts, low) >= len(restarts)


def _has_schedule(readings: Readings, restarts: Array) -> bool:
    """Whether the counter restarts at one time of day."""
    on_schedule = 0
    for restart in restarts[:NEAR_READINGS]:
        on_schedule += _is_on_schedule(readings, restarts, restart)
    return on_schedule > 2


def _rests_at_zero(steps: Steps) -> bool:
    return bool(((steps.start == 0) & (steps.end == 0) & steps.is_other).any())


def _likelihood(steps: Steps, rise: float, usual_steps: float) -> float:
    """How densely the counter's rises lie around one of this size, made in so many steps of the usual length."""
    sizes = (steps.end - steps.start)[_counted_rises(steps) & steps.is_other]
    size = rise / usual_steps
    alike = ((sizes * ALIKE_FACTOR >= size) & (sizes <= size * ALIKE_FACTOR)).sum()
    unseen = UNSEEN_WEIGHT * min(ORDINARY_STEP_FACTOR * sizes.max() / size, 1.0) ** 4
    return (alike + unseen) / rise


def _is_dropout(readings: Readings, dial: Dial, low: int, back: int, trace: Trace) -> bool:
    """Whether the counter only dropped out from `low` until `back`, and did not restart and count up as far."""
    value, high = readings.value, low - 1
    steps = steps_near(readings, dial, high, back, trace, 1)
    restarts = _restarts_near(steps)
    if value[low] < MOST * value[high] and _is_on_schedule(readings, restarts, low):
        return False
    ordinary = _ordinary_rise(steps)
    if ordinary == 0:
        return back - low <= BRIEF_READINGS
    if (
        value[back] - value[high]
        > JUMP_FACTOR * ordinary * usual_steps_between(readings, steps, high, back) + value[high]
    ):
        return False
    if _has_schedule(readings, restarts):
        return True
    first_step = usual_steps_between(readings, steps, high, low)
    if value[low] > ordinary * first_step:
        return True
    if value[back] == value[high]:
        # The very same value again is no chance, unless it is only a few of the counter's smallest steps.
        least = (steps.end - steps.start)[steps.end > steps.start].min()
        return value[high] > (ALIKE_FACTOR if back - low <= BRIEF_READINGS else CHANCE_STEPS) * least
    if back - low > NEAR_READINGS and _rests_at_zero(steps) and value[back] <= JUMP_FACTOR * ordinary:
        return False
    through = _likelihood(steps, value[back] - value[high], usual_steps_between(readings, steps, high, back))
    anew = _likelihood(steps, value[back] - value[back - 1], usual_steps_between(readings, steps, back - 1, back))
    # After a restart the counter would have had to rest for as long as it stayed low.
    resting = max(np.mean(steps.end == steps.start), LEAST_RESTING_SHARE) ** min(back - low - 1, NEAR_READINGS)
    # A counter that has only ever restarted at rest is unlikely to do so while it moves, and the other way round.
    at_rest = value[np.maximum(restarts - 2, dial.first)] == value[restarts - 1]
    alike = (at_rest == (value[max(high - 1, dial.first)] == value[high])).sum()
    return DROPOUTS_NEAR_BY * through > (alike + 1 / (len(restarts) + 1)) * anew * resting


def _sets_spike_aside(readings: Readings, dial: Dial, low: int, trace: Trace) -> bool:
    """If the counter had leapt to the value that it fell from, and is now back on its track, the leap is a glitch."""
    value, first = readings.value, low - 1
    while first > dial.first and value[first - 1] > value[low] and low - first < NEAR_READINGS:
        first -= 1
    before = first - 1
    extend_reach(trace, before)
    if before < dial.first or value[before] > value[low] or readings.pinned[first:low].any():
        return False
    steps = steps_near(readings, dial, before, low, trace, 1)
    ordinary, leap = _ordinary_rise(steps), value[first] - value[before]
    is_abrupt = leap > MOST * (value[low - 1] - value[low]) and leap > 2 * ordinary * usual_steps_between(
        readings, steps, before, first
    )
    if not is_abrupt or value[low] - value[before] > ordinary * usual_steps_between(readings, steps, before, low):
        return False
    extend_core(trace, before)
    if readings.reading_verdict[before] != NO_VERDICT:
        return False
    set_aside(readings, first, low - 1, Verdict.GLITCH.value, trace)
    return True


def _is_impossible(readings: Readings, dial: Dial, after: int, trace: Trace) -> bool:
    before = after - 1
    rise, hours = readings.value[after] - readings.value[before], hours_between(readings, before, after)
    if dial.max_rate > 0:
        return rise > dial.max_rate * hours
    if rise <= dial.burst_ceiling * max(hours, 1):
        return False
    for scale in (1, WIDE_SEARCH):
        steps = steps_near(readings, dial, before, after, trace, scale)
        ordinary = _ordinary_rise(steps) * usual_steps_between(readings, steps, before, after)
        if not rise > (JUMP_FACTOR if dial.burst_ceiling > 0 else JUMP_RATE_FACTOR) * ordinary > 0:
            return False
    return True


def _classify_rise(readings: Readings, dial: Dial, after: int, trace: Trace) -> int:
    """A rise is usage, unless it is beyond both the counter's other steps and any appliance.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([0, 5, 10, 15, 7020, 7025, 7025, 0, 5], counter=True, burst_ceiling=400)
    [JUMP at 4 books 5, RESTART at 7 books 0]
    """
    before = after - 1
    if readings.pinned[after] or readings.pinned[before] or not _is_impossible(readings, dial, after, trace):
        return after
    first = start_of_standstill(readings, before, dial.first)
    extend_reach(trace, first - 1)
    if after == dial.last:
        return hold_back(readings, dial, after, trace)
    extend_reach(trace, after + 1)
    if readings.value[after + 1] < MOST * readings.value[after]:
        set_aside(readings, after, after, Verdict.GLITCH.value, trace)
        extend_core(trace, after + 1)
        if readings.value[after + 1] < readings.value[before]:
            book(readings, after + 1, Verdict.RESET.value, max(readings.value[after + 1], 0.0))
        return after + 1
    if first == dial.first and readings.value[before] == 0:
        set_aside(readings, first, before, Verdict.LEADING_ZEROS.value, trace)
    else:
        rates = rates_near(readings, dial, before, after, trace)
        book(readings, after, Verdict.JUMP.value, estimate_rise(readings, rates, before, after))
    return after
