"""Classifies the suspect steps of a net meter. Its falls are usage too, so only the size of a step shows a fault."""

import numpy as np

from meterlake.core.verdicts import Verdict
from meterlake.fjd.register_rules.excursions import CLOSE, MOST
from meterlake.fjd.register_rules.falls import NO_ROLLOVER, hold_back, wrapped_step
from meterlake.fjd.register_rules.rates import BURST_FACTOR, JUMP_FACTOR, WIDE_SEARCH, is_long_gap
from meterlake.fjd.register_rules.readings import (
    NOT_FOUND,
    SLIGHT_SHARE,
    Dial,
    Dials,
    Readings,
    Trace,
    book,
    dial_at,
    extend_core,
    extend_reach,
    hours_between,
    set_aside,
    start_of_standstill,
)
from meterlake.fjd.register_rules.steps import Steps, ordinary_size, steps_near, usual_steps_between
from meterlake.frames.arrays import Array

LASTING_FACTOR = 10
"""A step that the dial does not take back is a fault only from this many times the ordinary size."""
LARGE_SHARE = 0.2
"""A rise that an appliance could have drawn must also be this share of the reading. A fall needs only a slight one."""
HOUSEHOLD_SHARE = 0.1
"""No step under this share of the burst ceiling is thrown away: on a young dial it is a large share of the reading."""


def classify_signed_steps(readings: Readings, dials: Dials, suspects: Array, traces: Array) -> None:
    """Classify each suspect step, in order. `suspects` are the readings that end them."""
    done = NOT_FOUND
    for row in range(len(suspects)):
        if suspects[row] > done:
            done = _classify_step(readings, dial_at(dials, row), suspects[row], traces[row])


def _classify_step(readings: Readings, dial: Dial, start: int, trace: Trace) -> int:
    """Classify the step that ends at `start`, and return the last reading dealt with.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([500, 497, 0, 0, 488, 489, 900, 491, 492], signed=True)
    [GLITCH at 2, GLITCH at 3, GLITCH at 6]
    >>> verdicts_on([0, 500, 497, 494, 495, 0], signed=True)
    [LEADING_ZEROS at 0, PENDING at 5]
    """
    value, before, after = readings.value, start - 1, start
    steps = steps_near(readings, dial, before, start, trace, 1)
    ordinary = ordinary_size(steps, (steps.start != 0) & (steps.end != 0))
    if not _stands_out(readings, dial, steps, ordinary, before, start):
        return start
    if value[start] == 0:
        after = _past_false_zeros(readings, dial, steps, ordinary, start, trace)
    elif value[before] != 0 and _wrapped(readings, dial, steps, ordinary, before, start) < 0:
        after = max(_return_to_track(readings, steps, before, start), start)
    if after > dial.last:
        return hold_back(readings, dial, start, trace)
    if after > start:
        set_aside(readings, start, after - 1, Verdict.GLITCH.value, trace)
        extend_core(trace, after)
        steps = steps_near(readings, dial, before, after, trace, 1)
    if _stands_out(readings, dial, steps, ordinary, before, after):
        _book_lasting_step(readings, dial, steps, ordinary, before, after, trace)
    return after


def _stands_out(readings: Readings, dial: Dial, steps: Steps, ordinary: float, before: int, after: int) -> bool:
    size = abs(readings.value[after] - readings.value[before])
    if dial.max_rate > 0 and size > dial.max_rate * hours_between(readings, before, after):
        return True
    return size > BURST_FACTOR * ordinary * usual_steps_between(readings, steps, before, after)


def _wrapped(readings: Readings, dial: Dial, steps: Steps, ordinary: float, before: int, after: int) -> float:
    """The size of a step by way of a rollover in either direction, or NO_ROLLOVER."""
    low, high = min(readings.value[before], readings.value[after]), max(readings.value[before], readings.value[after])
    if low < 0 or (dial.modulus == 0 and is_long_gap(hours_between(readings, before, after), steps.usual_hours)):
        return NO_ROLLOVER
    return wrapped_step(
        dial.modulus, high, low, BURST_FACTOR * ordinary * usual_steps_between(readings, steps, before, after)
    )


def _past_false_zeros(readings: Readings, dial: Dial, steps: Steps, ordinary: float, start: int, trace: Trace) -> int:
    """The reading after a run of zeros; or `start` if the dial went on from zero, as it does after a reset."""
    after = start
    while after <= dial.last and readings.value[after] == 0 and not readings.pinned[after]:
        after += 1
    extend_reach(trace, after)
    if after == start or after > dial.last:
        return after
    came_back = abs(readings.value[after] - readings.value[start - 1]) < CLOSE * abs(readings.value[start - 1])
    return after if came_back or _stands_out(readings, dial, steps, ordinary, after - 1, after) else start


def _return_to_track(readings: Readings, steps: Steps, before: int, start: int) -> int:
    """The reading near by at which one step takes back most of the departure at `start`, if there is one."""
    value = readings.value
    departure = abs(value[start] - value[before])
    for at in range(start + 1, steps.first + len(steps.hours) + 1):
        if readings.pinned[at - 1]:
            break
        if value[at] != 0 and abs(value[at] - value[before]) < CLOSE * departure:
            return at if abs(value[at] - value[at - 1]) > MOST * departure else NOT_FOUND
    return NOT_FOUND


def _has_precedent(readings: Readings, dial: Dial, before: int, after: int, trace: Trace) -> bool:
    """Whether a wide search finds another step of this order that the dial did not take back."""
    steps = steps_near(readings, dial, before, after, trace, WIDE_SEARCH)
    rates = ((steps.end - steps.start) / steps.hours)[steps.is_other & (steps.start != 0) & (steps.end != 0)]
    rate = abs(readings.value[after] - readings.value[before]) / hours_between(readings, before, after)
    large = rates[BURST_FACTOR * np.abs(rates) >= rate]
    for one in large:  # noqa: SIM110 (numba compiles no generator)
        if not np.any(np.abs(large + one) < CLOSE * abs(one)):
            return True
    return False


def _is_impossible(
    readings: Readings, dial: Dial, steps: Steps, ordinary: float, before: int, after: int, trace: Trace
) -> bool:
    """Whether a step that lasts is more than the meter can have counted.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([5000, 4997, 4994, 730, 727, 724], signed=True, burst_ceiling=400)
    [UNRECORDED_SWAP at 3 books -3]
    >>> verdicts_on([5, 5.001, 5.002, 16, 16.001, 16.002], signed=True, burst_ceiling=400)
    []
    """
    old, new, hours = readings.value[before], readings.value[after], hours_between(readings, before, after)
    size, reading = abs(new - old), max(abs(old), abs(new))
    if dial.max_rate > 0:
        return size > dial.max_rate * hours
    factor = BURST_FACTOR if is_long_gap(hours, steps.usual_hours) else LASTING_FACTOR
    if size <= factor * ordinary * usual_steps_between(readings, steps, before, after):
        return False
    if ordinary == 0 and dial.burst_ceiling == 0 and reading < JUMP_FACTOR * min(abs(old), abs(new)):
        return False  # an idle dial in an unknown unit gives nothing to go by
    is_large = size >= (SLIGHT_SHARE if new < old else LARGE_SHARE) * reading
    beyond_any_load = 0 < dial.burst_ceiling * hours < size or (
        is_large and size > HOUSEHOLD_SHARE * dial.burst_ceiling
    )
    return beyond_any_load and not _has_precedent(readings, dial, before, after, trace)


def _mean_rate_beside(steps: Steps, ordinary: float, before: int, after: int, duration: float) -> float:
    """Of the ordinary steps in as long a time on either side."""
    moved = hours = 0.0
    for step, direction in ((before - steps.first - 1, -1), (after - steps.first, 1)):
        hours_on_side = 0.0
        while 0 <= step < len(steps.hours) and hours_on_side < duration:
            change = steps.end[step] - steps.start[step]
            if abs(change) <= ordinary * max(steps.hours[step] / steps.usual_hours, 1):
                moved += change
                hours_on_side += steps.hours[step]
            step += direction
        hours += hours_on_side
    return moved / hours if hours else 0.0


def _book_lasting_step(
    readings: Readings, dial: Dial, steps: Steps, ordinary: float, before: int, after: int, trace: Trace
) -> None:
    """A rollover in either direction, a reset or a new meter; or else usage after all.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([7, 4, 1, 9998, 9995, 9999, 2, 5], signed=True)
    [ROLLOVER at 3 books -3, ROLLOVER at 6 books 3]
    """
    old, new, hours = readings.value[before], readings.value[after], hours_between(readings, before, after)
    most = BURST_FACTOR * ordinary * usual_steps_between(readings, steps, before, after)
    in_long_gap = is_long_gap(hours, steps.usual_hours)
    wrapped = _wrapped(readings, dial, steps, ordinary, before, after)
    first = start_of_standstill(readings, before, dial.first) if old == 0 else before
    extend_reach(trace, first - 1)
    is_leading = first == dial.first and not readings.pinned[first : before + 1].any()
    if wrapped >= 0 and not (is_leading and old == 0):
        book(readings, after, Verdict.ROLLOVER.value, wrapped if new < old else -wrapped)
    elif not _is_impossible(readings, dial, steps, ordinary, before, after, trace):
        return
    elif after == dial.last and not readings.pinned[after]:
        hold_back(readings, dial, after, trace)
    elif is_leading:
        set_aside(readings, first, before, Verdict.LEADING_ZEROS.value if old == 0 else Verdict.GLITCH.value, trace)
    elif abs(new) <= most and not in_long_gap:
        book(readings, after, Verdict.RESET.value, new)
    else:
        estimate = _mean_rate_beside(steps, ordinary, before, after, hours) * hours
        book(readings, after, Verdict.UNRECORDED_SWAP.value, estimate)
