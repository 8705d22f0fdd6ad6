"""Classifies each fall of a dial: a glitch, a rollover, a reset, a swap or a top-up; or pending, if it is too new."""

from meterlake.core.verdicts import Verdict
from meterlake.fjd.register_rules.excursions import Fall, find_excursion, is_glitch
from meterlake.fjd.register_rules.rates import (
    NEAR_TIME,
    ORDINARY_RATE_FACTOR,
    Rates,
    estimate_rise,
    is_outlier,
    is_unprecedented,
    ordinary_rise,
    ordinary_rise_in,
    rates_near,
    spans_long_gap,
    usual_outside,
)
from meterlake.fjd.register_rules.readings import (
    NO_VERDICT,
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
    is_zero,
    next_nonzero,
    set_aside,
    start_of_standstill,
)
from meterlake.frames.arrays import Array

SMALLEST_DECIMAL_MODULUS = 1e4
"""A dial is taken to have at least four digits, so that a reset from 990 is not read as a rollover."""
BINARY_MODULI = (2.0**16, 2.0**24, 2.0**31, 2.0**32)
"""Where counters of 16, 24 and 32 bits, signed or not, roll over."""
BURST_AT_END_SHARE = 0.01
"""A dial within an ordinary step of its modulus may wrap in a burst of up to this share of the modulus."""
BURST_NEAR_END_SHARE = 0.001
"""One further from its modulus needs a closer fit, since a swap could explain the fall as well."""
RESET_SHARE = 0.5
"""A reset loses most of the reading. This tells it from a small fall on a young dial, whose readings are all low."""
GAP_LEEWAY = 2
"""Across a long gap, a rollover or reset must leave a step within this many times what the mean rate gives."""
NO_ROLLOVER = -1.0


def classify_falls(readings: Readings, dials: Dials, falls: Array, traces: Array) -> None:
    """Classify each fall, in order. `falls` are the readings that are lower than the one before."""
    done = NOT_FOUND
    for row in range(len(falls)):
        if falls[row] > done:
            done = _classify_fall(readings, dial_at(dials, row), falls[row], traces[row])


def _classify_fall(readings: Readings, dial: Dial, start: int, trace: Trace) -> int:
    """Classify the fall that ends at `start`, and return the last reading dealt with.

    Each round sets aside a glitch next to the fall, until the fall is gone or proves to last. The plainest glitch
    is a run of zeros after which the dial carries on:

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([500, 510, 0, 0, 540])
    [GLITCH at 2, GLITCH at 3]
    """
    value, high = readings.value, start - 1
    while True:
        low = next_nonzero(readings, dial, start, trace) if value[high] > 0 else start
        if low > dial.last:
            return hold_back(readings, dial, start, trace)
        extend_core(trace, low)
        if value[low] >= value[high]:
            set_aside(readings, start, low - 1, Verdict.GLITCH.value, trace)
            return low

        following = next_nonzero(readings, dial, low + 1, trace)
        fall = Fall(high, low, value[high] - value[low], following > dial.last and not readings.pinned[low])
        after_dip, before_spike = find_excursion(readings, dial, fall, trace)
        if after_dip != NOT_FOUND and is_glitch(readings, dial, high, after_dip, trace):
            set_aside(readings, start, after_dip - 1, Verdict.GLITCH.value, trace)
            start = after_dip
            continue
        if before_spike != NOT_FOUND and is_glitch(readings, dial, before_spike, low, trace):
            set_aside(readings, before_spike + 1, low - 1, Verdict.GLITCH.value, trace)
            return low
        if fall.is_newest:
            return hold_back(readings, dial, start, trace)

        # The fall lasts, but the reading on either side of it may belong to neither the old track nor the new.
        rates = rates_near(readings, dial, high, low, trace)
        peak = start_of_standstill(readings, high, rates.first)
        if _is_stray_peak(readings, dial, rates, fall, peak, trace):
            earlier = _kept_before(readings, dial, peak, trace)
            if earlier >= dial.first:
                set_aside(readings, peak, high, Verdict.GLITCH.value, trace)
                high = earlier
                continue
        if _is_stray_low(readings, dial, rates, fall, following, trace):
            set_aside(readings, start, following - 1, Verdict.GLITCH.value, trace)
            start = following
            continue
        return book_lasting_fall(readings, dial, rates, fall, start, trace)


def hold_back(readings: Readings, dial: Dial, start: int, trace: Trace) -> int:
    """Book nothing from `start` on, until a later reading shows what the fall was.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([500, 510, 520, 5])
    [PENDING at 3]
    """
    set_aside(readings, start, dial.last, Verdict.PENDING.value, trace)
    return dial.last


def _kept_before(readings: Readings, dial: Dial, index: int, trace: Trace) -> int:
    """The last reading before `index` that is not set aside; before `dial.first` if there is none."""
    index -= 1
    while index >= dial.first and readings.reading_verdict[index] != NO_VERDICT:
        index -= 1
    extend_core(trace, max(index, dial.first))
    extend_reach(trace, index)
    return index


def _is_stray_peak(readings: Readings, dial: Dial, rates: Rates, fall: Fall, peak: int, trace: Trace) -> bool:
    """Whether the dial had leapt to the value that it fell from, which it first showed at `peak`.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([500, 510, 520, 4000, 5, 15, 25])
    [GLITCH at 3, RESET at 4 books 5]
    """
    value = readings.value
    if not (peak > rates.first and value[peak - 1] < value[peak]) or readings.pinned[fall.high]:
        return False
    before = peak - 1
    while before > rates.first and is_zero(value[before], dial):
        before -= 1
    if value[before] >= value[peak]:
        return False
    if dial.prepaid and value[peak] == 0 and -value[before] > ordinary_rise(readings, rates, before, peak):
        return True  # a balance that ran out faster than it could have been spent
    leapt = is_outlier(readings, before, peak, usual_outside(rates, before, fall.low))
    return leapt and is_unprecedented(readings, dial, before, peak, (before, fall.low), trace)


def _is_stray_low(readings: Readings, dial: Dial, rates: Rates, fall: Fall, following: int, trace: Trace) -> bool:
    """Whether the dial leaps on from the reading that it fell to, and stays up.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([50000, 50010, 50020, 700, 20000, 20010, 20020])
    [GLITCH at 3, UNRECORDED_SWAP at 4 books 20]
    """
    value, high, low = readings.value, fall.high, fall.low
    if following > dial.last or readings.pinned[low]:
        return False
    later = next_nonzero(readings, dial, following + 1, trace)
    stays_up = later <= dial.last and value[later] >= value[following]
    usual = usual_outside(rates, high, following)
    counted_from_zero = ORDINARY_RATE_FACTOR * usual.high_rate * hours_between(readings, high, low)
    restarted = not dial.prepaid and value[low] <= counted_from_zero
    leaps = stays_up and not restarted and is_outlier(readings, low, following, usual)
    return leaps and is_unprecedented(readings, dial, low, following, (high, following), trace)


def book_lasting_fall(readings: Readings, dial: Dial, rates: Rates, fall: Fall, start: int, trace: Trace) -> int:
    """Book a fall that is no glitch, and return the last reading dealt with. From `start` up to `fall.low` are zeros.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([9975, 9985, 9995, 5, 15])
    [ROLLOVER at 3 books 10]
    >>> verdicts_on([500, 510, 520, 4, 14])
    [RESET at 3 books 4]
    >>> verdicts_on([500, 510, 520, 200, 210])
    [UNRECORDED_SWAP at 3 books 10]
    >>> verdicts_on([50, 40, 30, 220, 210], prepaid=True)
    [TOPUP at 3 books 10]
    """
    high, low = fall.high, fall.low
    top, bottom = readings.value[high], readings.value[low]
    ordinary = ordinary_rise(readings, rates, high, low)
    if _may_be_regained(readings, dial, rates, fall, ordinary):
        return hold_back(readings, dial, start, trace)
    wrapped = NO_ROLLOVER if dial.prepaid else wrapped_step(dial.modulus, top, bottom, ordinary)
    was_reset = not dial.prepaid and 0 <= bottom <= ordinary and bottom < RESET_SHARE * top
    if start == low and spans_long_gap(readings, rates, high, low):
        wrapped, was_reset = _across_long_gap(readings, dial, rates, fall, wrapped, was_reset)
    rolled_over = wrapped >= 0
    if not rolled_over and start < low and _counts_up_from_zero(readings, rates, fall):
        zero = start_of_standstill(readings, low - 1, start)
        set_aside(readings, start, zero - 1, Verdict.GLITCH.value, trace)
        book(readings, zero, Verdict.RESET.value, 0.0)
        return low
    one_zero = low == start + 1 and readings.value[start] == 0
    if rolled_over and one_zero and wrapped - bottom <= ordinary_rise(readings, rates, high, start):
        book(readings, start, Verdict.ROLLOVER.value, wrapped - bottom)  # read just as it passed zero
        return low
    set_aside(readings, start, low - 1, Verdict.GLITCH.value, trace)
    if rolled_over:
        book(readings, low, Verdict.ROLLOVER.value, wrapped)
    elif was_reset:
        book(readings, low, Verdict.RESET.value, bottom)
    elif high == dial.first and not dial.prepaid and not readings.pinned[high]:
        set_aside(readings, high, high, Verdict.GLITCH.value, trace)  # nothing bears out a first reading
    else:
        verdict = Verdict.TOPUP.value if dial.prepaid else Verdict.UNRECORDED_SWAP.value
        book(readings, low, verdict, estimate_rise(readings, rates, high, low))
    return low


def _across_long_gap(
    readings: Readings, dial: Dial, rates: Rates, fall: Fall, wrapped: float, was_reset: bool
) -> tuple[float, bool]:
    """Given time enough, any fall would pass as a rollover or a reset. Keep only one that the mean rate bears out.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> hours = [0, 1, 2, 2000, 2001]
    >>> verdicts_on([8500, 8501, 8502, 500, 501], hours=hours), verdicts_on([5000, 5001, 5002, 730, 731], hours=hours)
    ([ROLLOVER at 3 books 1998], [UNRECORDED_SWAP at 3 books 1998])
    """
    top, bottom = readings.value[fall.high], readings.value[fall.low]
    expected = estimate_rise(readings, rates, fall.high, fall.low)
    one_step = ordinary_rise_in(usual_outside(rates, fall.high, fall.low), 0.0)
    most = GAP_LEEWAY * expected + one_step
    # Once the dial could have gone half way round, a wrap would fit a new meter's reading as well as not.
    if dial.modulus == 0 and (wrapped > most or 2 * wrapped > wrapped + top - bottom):
        wrapped = NO_ROLLOVER
    return wrapped, was_reset and (bottom <= one_step or expected / GAP_LEEWAY <= bottom <= most)


def _may_be_regained(readings: Readings, dial: Dial, rates: Rates, fall: Fall, ordinary: float) -> bool:
    """Whether a fall is so slight and so recent that the readings still to come may show it to be a dip.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([5000, 5010, 5020, 5030, 5005, 5006])
    [PENDING at 4, PENDING at 5]
    """
    value, low = readings.value, fall.low
    recent = rates.last == dial.last and readings.time[dial.last] - readings.time[low] < NEAR_TIME
    slight = fall.drop <= min(ordinary, SLIGHT_SHARE * abs(value[fall.high]))
    return recent and slight and not readings.pinned[low : dial.last + 1].any() and value[dial.last] >= value[low]


def _counts_up_from_zero(readings: Readings, rates: Rates, fall: Fall) -> bool:
    """Whether the zeros before `fall.low` are real: the dial was reset, and went on from there at a likely rate.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([500, 510, 0, 0, 10, 20])
    [RESET at 2 books 0]
    """
    zero, usual = fall.low - 1, usual_outside(rates, fall.high, fall.low)
    return readings.value[zero] == 0 and not is_outlier(readings, zero, fall.low, usual)


def wrapped_step(declared_modulus: float, top: float, bottom: float, ordinary: float) -> float:
    """The smallest likely step from `top` to `bottom` by way of a rollover, or NO_ROLLOVER.

    >>> wrapped_step(0.0, top=65530.0, bottom=4.0, ordinary=30.0)
    10.0
    >>> wrapped_step(0.0, top=60000.0, bottom=4.0, ordinary=30.0) == NO_ROLLOVER
    True
    """
    decimal_modulus = SMALLEST_DECIMAL_MODULUS
    while decimal_modulus <= top:
        decimal_modulus *= 10
    best = NO_ROLLOVER
    for modulus in (declared_modulus, decimal_modulus, *BINARY_MODULI):
        if modulus >= top and (modulus == declared_modulus or declared_modulus == 0):
            step = modulus - top + bottom
            burst_share = BURST_AT_END_SHARE if modulus - top <= ordinary else BURST_NEAR_END_SHARE
            wrapped_in_burst = bottom > ordinary and step < modulus * burst_share
            if (step <= ordinary or wrapped_in_burst) and (best < 0 or step < best):
                best = step
    return best
