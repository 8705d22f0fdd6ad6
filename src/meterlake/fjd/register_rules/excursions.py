"""Finds out whether a fall is only an excursion: the start of a dip, or the end of a spike."""

from typing import NamedTuple

from meterlake.fjd.register_rules.rates import NEAR_READINGS, NEAR_TIME, ordinary_rise_in, rates_near, usual_outside
from meterlake.fjd.register_rules.readings import (
    NO_VERDICT,
    NOT_FOUND,
    SLIGHT_SHARE,
    Dial,
    Readings,
    Trace,
    extend_core,
    extend_reach,
    hours_between,
    is_zero,
    next_nonzero,
)

MOST = 0.5
"""A step that covers more than this share of the drop is abrupt, unlike a dial that counts its way over the same."""
CLOSE = 0.25
"""A reading within this share of the drop from where the dial left its track is back on that track."""
EXACT_PARTS = 100
"""One within a part in this many of the drop is too close to be chance, so it needs no second look."""
SPIKE_READINGS = 3
"""A return from a dip is watched for at least this many readings, in case it is itself a spike."""
NEWEST_LOOK_BACK = 24
"""The most readings that the newest one may set aside as a spike, while no later reading backs it up."""
BALANCE_GLITCH_FACTOR = 3
"""How many ordinary steps a balance must leap to be a glitch. Less could be a top-up followed by heavy use."""


class Fall(NamedTuple):
    """A fall from reading `high` to reading `low`. Any readings between them are zeros or are set aside."""

    high: int
    low: int
    drop: float
    is_newest: bool
    """No later reading can confirm it yet."""


class Excursion(NamedTuple):
    """At most one of these readings is found; the other is NOT_FOUND."""

    after_dip: int
    before_spike: int


class _DipSearch(NamedTuple):
    """How far the search forwards from a fall has come."""

    at: int
    seen: int
    track: float
    """The latest value on the low track."""
    goes_on: bool
    found: bool


class _SpikeSearch(NamedTuple):
    """How far the search backwards from a fall has come."""

    at: int
    seen: int
    track: float
    """The earliest value on the high track."""
    steepest: float
    """The largest step along that track."""
    goes_on: bool
    found: bool


def find_excursion(readings: Readings, dial: Dial, fall: Fall, trace: Trace) -> Excursion:
    """Look for the end of a dip and the start of a spike by turns, so that the shorter of the two is found."""
    dip = _DipSearch(fall.low, 0, readings.value[fall.low], not readings.pinned[fall.low], False)
    spike = _SpikeSearch(fall.high, 0, readings.value[fall.high], 0.0, not readings.pinned[fall.high], False)
    while dip.goes_on or spike.goes_on:
        if dip.goes_on:
            dip = _search_forwards(readings, dial, fall, dip, trace)
            if dip.found:
                return Excursion(dip.at, NOT_FOUND)
        if spike.goes_on:
            spike = _search_backwards(readings, dial, fall, spike, trace)
            if spike.found:
                return Excursion(NOT_FOUND, spike.at)
    return Excursion(NOT_FOUND, NOT_FOUND)


def _search_forwards(readings: Readings, dial: Dial, fall: Fall, search: _DipSearch, trace: Trace) -> _DipSearch:
    """Try one more reading as the end of a dip: one step undoes most of the fall, or a slight fall is regained.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([500, 510, 52, 53, 540, 550])
    [GLITCH at 2, GLITCH at 3]
    >>> verdicts_on([5000, 5010, 5008, 5009, 5011, 5020])
    [GLITCH at 2, GLITCH at 3]
    """
    at = next_nonzero(readings, dial, search.at + 1, trace)
    seen, track = search.seen + 1, search.track
    if at > dial.last or (seen > NEAR_READINGS and readings.time[at] - readings.time[fall.low] > NEAR_TIME):
        return _DipSearch(at, seen, track, goes_on=False, found=False)
    value, top, bottom = readings.value[at], readings.value[fall.high], readings.value[fall.low]
    slight = fall.drop < SLIGHT_SHARE * abs(top) or readings.pinned[fall.high]
    if slight and value >= top:
        return _DipSearch(at, seen, track, goes_on=False, found=True)
    leaps_back = value - track > MOST * fall.drop and track - bottom < MOST * fall.drop
    if leaps_back and top - value < CLOSE * fall.drop:
        exact = slight or EXACT_PARTS * abs(value - top) < fall.drop
        found = exact or not _is_brief(readings, dial, track, at, seen, trace)
        return _DipSearch(at, seen, track, goes_on=not found, found=found)
    return _DipSearch(at, seen, value, goes_on=not readings.pinned[at], found=False)


def _is_brief(readings: Readings, dial: Dial, track: float, peak: int, readings_low: int, trace: Trace) -> bool:
    """Whether the rise to `peak` is itself a spike: the dial soon returns to its low track, and stays on it."""
    halfway = (readings.value[peak] + track) / 2
    later = peak
    for _ in range(max(readings_low, SPIKE_READINGS)):
        later = next_nonzero(readings, dial, later + 1, trace)
        if later > dial.last:
            break
        if readings.value[later] < halfway:
            if readings.value[later] < track:
                return False
            following = next_nonzero(readings, dial, later + 1, trace)
            return following > dial.last or readings.value[following] < halfway
    return False


def _search_backwards(readings: Readings, dial: Dial, fall: Fall, search: _SpikeSearch, trace: Trace) -> _SpikeSearch:
    """Try one more reading as the last before a spike: the dial rose from it abruptly, by most of what it then fell.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([500, 510, 9020, 9030, 540, 550])
    [GLITCH at 2, GLITCH at 3]
    """
    at = search.at - 1
    seen, track, steepest = search.seen, search.track, search.steepest
    extend_reach(trace, at)
    if (
        at < dial.first
        or (seen >= NEAR_READINGS and readings.time[fall.high] - readings.time[at] > NEAR_TIME)
        or (fall.is_newest and seen >= NEWEST_LOOK_BACK)
    ):
        return _SpikeSearch(at, seen, track, steepest, goes_on=False, found=False)
    value, bottom = readings.value[at], readings.value[fall.low]
    may_pass = not readings.pinned[at]
    if value > bottom:  # still on the spike
        return _SpikeSearch(at, seen + 1, value, max(steepest, track - value), goes_on=may_pass, found=False)
    if is_zero(value, dial):
        return _SpikeSearch(at, seen, track, steepest, goes_on=may_pass, found=False)
    if bottom - value >= fall.drop and not readings.pinned[fall.low]:  # too low to be the track: a dip of its own
        return _SpikeSearch(at, seen + 1, track, steepest, goes_on=may_pass, found=False)
    abrupt = max(steepest, track - value) > MOST * fall.drop
    unconfirmed = fall.is_newest and bottom - value > CLOSE * fall.drop
    if readings.pinned[fall.low] or (abrupt and not unconfirmed):
        extend_core(trace, at)
        found = readings.reading_verdict[at] == NO_VERDICT
        return _SpikeSearch(at, seen, track, steepest, goes_on=not found, found=found)
    return _SpikeSearch(at, seen, track, steepest, goes_on=False, found=False)


def is_glitch(readings: Readings, dial: Dial, before: int, after: int, trace: Trace) -> bool:
    """Whether an excursion between two readings is a glitch. On a register it always is.

    A balance also goes up and down in earnest, so there the excursion must be slight or abrupt.

    >>> from meterlake.fjd.register_rules.example import verdicts_on
    >>> verdicts_on([500, 490, 0, 470, 460], prepaid=True)
    [GLITCH at 2]
    """
    if not dial.prepaid:
        return True
    value = readings.value
    departure = abs(value[before + 1] - value[before])
    if departure < SLIGHT_SHARE * abs(value[before]) and value[before + 1] < value[before]:
        return True
    usual = usual_outside(rates_near(readings, dial, before, after, trace), before, after)
    ordinary = ordinary_rise_in(usual, hours_between(readings, before, before + 1))
    steepest = max(departure, value[after] - value[after - 1])
    if value[before + 1] == 0:
        return steepest > ordinary
    return ordinary > 0 and steepest > BALANCE_GLITCH_FACTOR * ordinary
