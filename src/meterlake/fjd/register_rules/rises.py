"""Classifies each suspect rise: a jump, a swap, the end of leading zeros or of a frozen spell; or else usage."""

from typing import NamedTuple

from meterlake.core.clock import DAY
from meterlake.core.verdicts import Verdict
from meterlake.fjd.register_rules.rates import (
    BURST_FACTOR,
    JUMP_FACTOR,
    OUTLIER_FACTOR,
    Rates,
    Usual,
    estimate_rise,
    is_far_above,
    is_unprecedented,
    ordinary_rise,
    rates_near,
    spans_long_gap,
    usual_outside,
)
from meterlake.fjd.register_rules.readings import Dial, Dials, Readings, Trace, book, dial_at, hours_between, set_aside
from meterlake.frames.arrays import Array

STANDSTILL = DAY
"""A dial must stand still this long to count as frozen. A shorter rest is just a night with the load off."""
JUMP_RATE_FACTOR = 1000
"""With no `max_rate` declared, a jump must be this many times the high rate: real usage must not be thrown away."""
GAP_RATE_FACTOR = 20
"""Across a long gap, a mean of this many times the high rate is another meter. No load keeps that up for days."""
SWAP_RISE_PARTS = 100
"""A rise of less than a part in this many of the reading is the same meter. Another would hardly read so close."""


class Rise(NamedTuple):
    """A rise from reading `before` to reading `after`. Any readings between them are set aside."""

    still_since: int
    """The reading since which the dial had stood still; `before` if it had not."""
    before: int
    after: int
    last_repeat: int
    """The same as `after`, but for a balance that has run out: then the last of its zeros."""
    from_start: bool
    """The dial had not moved since the point's first reading."""
    is_newest: bool
    """No reading after `last_repeat` can confirm it yet."""
    swap_factor: int
    """Where a change of meter is likely, how many times the high rate shows one; elsewhere 0."""


class Rises(NamedTuple):
    """Each suspect Rise, as arrays."""

    still_since: Array
    before: Array
    after: Array
    last_repeat: Array
    from_start: Array
    is_newest: Array
    swap_factor: Array


def classify_rises(readings: Readings, dials: Dials, rises: Rises, traces: Array) -> None:
    """Classify each suspect rise among the readings that the falls left in use."""
    for row in range(len(traces)):
        rise = Rise(
            rises.still_since[row],
            rises.before[row],
            rises.after[row],
            rises.last_repeat[row],
            rises.from_start[row],
            rises.is_newest[row],
            rises.swap_factor[row],
        )
        dial, trace = dial_at(dials, row), traces[row]
        if not (readings.pinned[rise.before] or readings.pinned[rise.after]):
            _classify_rise(readings, dial, rise, trace)
        if rise.is_newest:
            # It is the newest only while all later readings stay set aside, so its verdict depends on each of them.
            trace["core_last"] = dial.last
            trace["reach_last"] = dial.last + 1


def _classify_rise(readings: Readings, dial: Dial, rise: Rise, trace: Trace) -> None:
    """Apply the first rule that fits. If none does, the rise is usage.

    Zeros from before a meter was first read are dropped, and a newest reading that would be a jump is held back:

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([0, 0, 5000, 5010, 5020])
    [LEADING_ZEROS at 0, LEADING_ZEROS at 1]
    >>> verdicts_on([500, 510, 520, 90000])
    [PENDING at 3]
    """
    still_since, before, after = rise.still_since, rise.before, rise.after
    rates = rates_near(readings, dial, still_since, after, trace)
    earlier, later = usual_outside(rates, still_since, rates.last), usual_outside(rates, rates.first, after)
    usual = _busier(earlier, later)
    step_rate = (readings.value[after] - readings.value[before]) / hours_between(readings, before, after)

    jumped = _is_jump(readings, dial, rates, rise, step_rate, usual)
    swapped = _is_swap(readings, rise, step_rate, usual)
    rests_on_rates = (jumped or swapped) and dial.max_rate == 0 and not dial.prepaid
    if rests_on_rates and not is_unprecedented(readings, dial, before, after, (still_since, after), trace):
        jumped = swapped = False
    after_leading_zeros = rise.from_start and readings.value[before] == 0 and not dial.prepaid

    if rise.is_newest and (jumped or after_leading_zeros):
        set_aside(readings, after, rise.last_repeat, Verdict.PENDING.value, trace)
    elif after_leading_zeros and is_far_above(step_rate, later):
        set_aside(readings, still_since, before, Verdict.LEADING_ZEROS.value, trace)
    elif jumped and rise.from_start and still_since == before and dial.max_rate == 0:
        set_aside(readings, before, before, Verdict.GLITCH.value, trace)  # nothing bears out a first reading
    elif jumped or swapped:
        verdict = Verdict.JUMP.value if jumped else Verdict.UNRECORDED_SWAP.value
        book(readings, after, verdict, estimate_rise(readings, rates, before, after))
    elif _is_catching_up(readings, rise, step_rate, usual):
        for index in range(still_since + 1, before + 1):
            if not readings.pinned[index]:
                set_aside(readings, index, index, Verdict.FROZEN.value, trace)


def _busier(one: Usual, other: Usual) -> Usual:
    """The greater of each figure, so that a load that starts or stops at the rise is measured by its busy side."""
    return Usual(
        max(one.high_rate, other.high_rate),
        max(one.top_rate, other.top_rate),
        max(one.largest_rise, other.largest_rise),
    )


def _is_jump(readings: Readings, dial: Dial, rates: Rates, rise: Rise, step_rate: float, usual: Usual) -> bool:
    """Whether the rise is more than the meter can have counted since it last moved.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([500, 510, 520, 90000, 90010])
    [JUMP at 3 books 10]
    >>> verdicts_on([500, 510, 520, 900, 910])
    []
    >>> verdicts_on([500, 510, 520, 900, 910], max_rate=50)
    [JUMP at 3 books 10]

    It takes less where no appliance could draw so much, or where the rate would have had to last for days:

    >>> verdicts_on([5000, 5001, 5002, 7300, 7301]), verdicts_on([5000, 5001, 5002, 7300, 7301], burst_ceiling=400)
    ([], [JUMP at 3 books 1])
    >>> verdicts_on([5000, 5001, 5002, 40000, 40001], hours=[0, 1, 2, 722, 723])
    [JUMP at 3 books 720]
    """
    old, new = readings.value[rise.before], readings.value[rise.after]
    rate = (new - old) / hours_between(readings, rise.still_since, rise.after)
    if dial.max_rate > 0:
        return rate > dial.max_rate
    if dial.prepaid:
        return rise.is_newest and new == 0 and new - old > ordinary_rise(readings, rates, rise.before, rise.after)
    if usual.high_rate > 0 and step_rate > BURST_FACTOR * usual.top_rate:
        if 0 < dial.burst_ceiling < rate and rate > OUTLIER_FACTOR * usual.high_rate:
            return True
        if rate > GAP_RATE_FACTOR * usual.high_rate and spans_long_gap(readings, rates, rise.before, rise.after):
            return True
    too_fast = rate > JUMP_RATE_FACTOR * usual.high_rate and step_rate > BURST_FACTOR * usual.top_rate
    return too_fast and new > JUMP_FACTOR * abs(old)


def _is_swap(readings: Readings, rise: Rise, step_rate: float, usual: Usual) -> bool:
    """Whether a steep rise, where a change of meter is likely, is to another meter's reading.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([5000, 5010, 5020, 8000, 8010], settings_change_at=[3])
    [UNRECORDED_SWAP at 3 books 10]
    >>> verdicts_on([5000, 5010, 5020, 8000, 8010])
    []
    """
    old, new = readings.value[rise.before], readings.value[rise.after]
    too_fast = step_rate > rise.swap_factor * usual.high_rate > 0 and step_rate > BURST_FACTOR * usual.top_rate
    return too_fast and SWAP_RISE_PARTS * (new - old) > abs(old)


def _is_catching_up(readings: Readings, rise: Rise, step_rate: float, usual: Usual) -> bool:
    """Whether the rise makes up for a time in which the logger repeated a stale reading.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([500, 510, 510, 510, 510, 550, 560], hours_apart=12)
    [FROZEN at 2, FROZEN at 3, FROZEN at 4]
    """
    stood_still = readings.time[rise.before] - readings.time[rise.still_since] >= STANDSTILL
    return stood_still and 0 < BURST_FACTOR * usual.top_rate < step_rate
