"""Sentinels and impossible values among amounts, levels and states."""

from functools import partial

import numpy as np

from meterlake.core.clock import DAY
from meterlake.core.data_types import INTERVALS, LEVELS, STATES, WITH_USAGE, DataType
from meterlake.core.units import burst_ceiling
from meterlake.core.verdicts import Verdict
from meterlake.fjd.screening.probe import NEAR_READINGS, WIDE_SEARCH, Finding, Probe, Readings, Rule
from meterlake.fjd.screening.sentinels import HUGE
from meterlake.fjd.screening.value_sizes import (
    LEAP,
    LENGTH_READINGS,
    end_of_run,
    hours_at,
    hours_covered,
)
from meterlake.fjd.screening.value_units import in_same_unit
from meterlake.frames.arrays import Array

RANGE_MARGIN, SIZE_MARGIN = 1.5, 0.25
"""A value fits others if it is beyond them by no more than this many times their range, or this share of their size."""
SHORT_PATTERN = 999
"""Up to here a sentinel's pattern is so short that it often comes about by chance, or is a state's code."""
NEAR_ZERO = 5
"""A level that comes this close to zero, as a temperature does, may go on to -1."""
EXPORT_FACTOR = 3
"""A negative amount or power fits if it is within this many times the most negative other one."""
HOUSEHOLD_SHARE = 1 / 8
"""A household's largest load is under this share of the burst ceiling: 50 kW."""
FAR, VERY_FAR = 100, 1000
"""An impossible value is FAR times all others, or VERY_FAR times if there are many like it or the unit is unknown."""
FEW, MANY_SHARE = 6, 0.1
"""More than FEW large values may be a load that seldom runs. More than MANY_SHARE are a load, unless vast."""
BURST_HOURS = 4
"""No appliance keeps up the burst ceiling for longer."""
UNKNOWN_CEILING = burst_ceiling("L")
"""With no known unit, a burst may be as large as this, which admits a charger in W and a bath in litres."""
ROUNDING = 1 + 1e-9
"""A value at exactly `max_rate` is admitted, whatever rounding does to the limit."""


def _ceiling(declared: Array | float, hours: Array | float) -> Array:
    return np.where(declared > 0, declared, UNKNOWN_CEILING) * np.minimum(hours, BURST_HOURS)


def _others(probe: Probe, first: int, last: int) -> Array:
    return probe.value[first : last + 1][~probe.sentinel[first : last + 1]]


def _least_impossible(probe: Probe, values: Array, hours: float) -> float:
    """Return the size from which `values` are impossible, or infinity if none is.

    Impossible values are few, exceed the burst ceiling for `hours`, and are far larger than the rest.
    """
    declared = probe.setting("burst_ceiling")
    ceiling = float(_ceiling(declared, hours))
    order = np.argsort(-np.abs(values), kind="stable")
    sizes = np.abs(values)[order]
    rank = np.arange(len(sizes) // 2)
    above, below = sizes[rank], sizes[rank + 1]
    is_few = rank < max(FEW, MANY_SHARE * len(sizes))
    # One short run that has ended, such as some hours in another unit, is no more a habit than a few spikes are.
    first, last = np.minimum.accumulate(order[rank]), np.maximum.accumulate(order[rank])
    is_one_run = is_few & (last - first == rank) & (last < len(sizes) - 1)
    ratio = np.where(((rank < FEW) | is_one_run) & (declared > 0), FAR, VERY_FAR)
    # Zeros say nothing about the size of the load, so the ceiling stands in for them.
    least = np.where(below > 0, ratio * below, np.where(rank < FEW, LEAP, VERY_FAR) * ceiling)
    is_apart = (above > least) & (above > np.where(is_few, 1, LEAP) * ceiling)
    return float(above[is_apart].min(initial=np.inf))


def _find_sentinels(readings: Readings) -> Array:
    """The first of each run of one sentinel."""
    found = np.flatnonzero(readings.sentinel)
    return found[readings.step[found] != 0]


def _fits(value: float, others: Array, is_usage: bool) -> bool:
    if not len(others):
        return False
    low, high = others.min(), others.max()
    if value < 0 and is_usage:
        return bool(value >= EXPORT_FACTOR * low)
    if value < 0 <= low:
        return bool(value == -1 and low <= NEAR_ZERO and low - value <= high - low)
    margin = max(RANGE_MARGIN * (high - low), SIZE_MARGIN * max(high, -low))
    return bool(low - margin <= value <= high + margin)


def _is_smallest_export(value: float, values: Array) -> bool:
    """Where amounts are small whole numbers, a -1 that keeps coming back is the least that can be exported.

    >>> _is_smallest_export(-1, np.array([3.0, -1] * 9)), _is_smallest_export(-1, np.array([3.2, -1] * 9))
    (True, False)
    """
    is_it = values == value
    runs = np.count_nonzero(is_it[1:] & ~is_it[:-1])
    is_coarse = bool(np.all(values % 1 == 0) and np.abs(values).max() < LEAP)
    return bool(value == -1 and is_coarse and runs > max(FEW, MANY_SHARE * len(values)))


def _is_real(probe: Probe, first: int, last: int, data_type: DataType) -> bool:
    value, is_amount = probe.value[first], data_type in INTERVALS
    is_usage = data_type in WITH_USAGE or probe.setting("is_rate") > 0
    if abs(value) >= HUGE:
        return False
    if data_type in STATES and abs(value) <= SHORT_PATTERN and data_type != DataType.BOOLV:
        return True
    hours = hours_at(probe, first, is_amount)
    if is_usage and (limit := probe.setting("max_rate") * hours * ROUNDING) and (value > 0 or -value > limit):
        return bool(abs(value) <= limit)
    is_short = 0 < round(value / probe.setting("unit_factor"), 6) <= SHORT_PATTERN
    if is_short and value <= HOUSEHOLD_SHARE * probe.setting("burst_ceiling") * hours:
        return True

    def fits(begin: int, end: int) -> bool:
        others = _others(probe, begin, end)
        if data_type == DataType.BOOLV:  # some systems send -1 for true
            return value == -1 and not others.any()
        if not len(others):
            return is_short
        return _fits(value, others[np.abs(others) < _least_impossible(probe, others, hours)], is_usage)

    probe.see(first - NEAR_READINGS)
    probe.see(last + NEAR_READINGS)
    closest = _others(probe, max(first - NEAR_READINGS, 0), last + NEAR_READINGS)
    if data_type != DataType.BOOLV and _fits(value, closest, is_usage) and np.abs(closest).max() < LEAP * abs(value):
        return True
    span = probe.near(first, -1), probe.near(last, 1)
    if is_amount and _is_smallest_export(value, probe.value[span[0] : span[1] + 1]):
        return True
    return fits(*span) and (data_type in STATES or fits(*in_same_unit(probe, *span, data_type)))


def _examine_sentinel(probe: Probe, data_type: DataType) -> Finding | None:
    """A value with a sentinel's pattern is real if the others near by come close to it.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> findings_on([-1, 2, 3, 65535, 65535, 2], "Interval")
    ['SENTINEL at 0', 'SENTINEL at 3..4']
    >>> findings_on([9400, 9999, 10800], "Interval", "Wh"), findings_on([3, 1, -1, 0, 2], "Inst", "°C")
    ([], [])
    """
    first, value = probe.at, probe.value[probe.at]
    last = end_of_run(probe, first, 1, lambda index: probe.value[index] == value)
    return None if _is_real(probe, first, last, data_type) else Finding(Verdict.SENTINEL, first, last, to_value=value)


def _is_over_max_rate(readings: Readings, data_type: DataType) -> Array:
    every = np.arange(len(readings.value))
    limit = readings.setting("max_rate", every)
    if data_type not in WITH_USAGE:
        limit = limit * readings.setting("is_rate", every)
    index = np.flatnonzero((limit > 0) & ~readings.sentinel)
    hours = hours_covered(readings, index, data_type in INTERVALS)
    is_over = np.zeros(len(every), bool)
    is_over[index] = np.abs(readings.value[index]) > limit[index] * hours * ROUNDING
    return is_over


def _find_over_max_rate(readings: Readings, data_type: DataType) -> Array:
    """Find the first reading of each run of readings that exceed `max_rate`."""
    is_over = _is_over_max_rate(readings, data_type)
    found = np.flatnonzero(is_over)
    return found[readings.beside(is_over, found, -1) != 1]


def _examine_over_max_rate(probe: Probe, data_type: DataType) -> Finding:
    """`max_rate` is per hour for an amount, and limits the value itself for a power.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> quarters = [0, 0.25, 0.5, 0.75]
    >>> findings_on([3, 13, 14, 12], "Interval", hours=quarters, max_rate=50)
    ['OVER_MAX_RATE at 1..2']
    >>> findings_on([3, 13, 51, 12], "InAc", "kW", hours=quarters, max_rate=50)
    ['OVER_MAX_RATE at 2']
    """

    def is_over(index: Array) -> Array:
        # A probe of its own, because only the readings up to the end of the run count as seen.
        ahead = probe.moved(probe.at)
        readings, start = ahead.excerpt(index[0] - LENGTH_READINGS, index[-1] + LENGTH_READINGS)
        return _is_over_max_rate(readings, data_type)[index - start]

    last = end_of_run(probe, probe.at, 1, is_over)
    probe.see(last + 1 + LENGTH_READINGS)
    return Finding(Verdict.OVER_MAX_RATE, probe.at, last, to_value=probe.value[probe.at])


def _find_spikes(readings: Readings, data_type: DataType) -> Array:
    """Values beyond any burst that stand out from the one before, or follow a sentinel, or come first."""
    size = np.where(readings.sentinel, 0, np.abs(readings.value))
    stands_out = size > LEAP * np.roll(size, 1)
    firsts = readings.starts[:-1][readings.starts[:-1] < len(size)]
    stands_out[firsts] = True
    found = np.flatnonzero(stands_out)
    hours = hours_covered(readings, found, data_type in INTERVALS)
    return found[size[found] > _ceiling(readings.setting("burst_ceiling", found), hours)]


def _examine_spike(probe: Probe, data_type: DataType) -> Finding | None:
    """A value is impossible if it is beyond any appliance, and far beyond all else for weeks.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> findings_on([1.2, 0.8, 54321.7, 1.1, 1e6], "Interval")
    ['IMPOSSIBLE at 2', 'IMPOSSIBLE at 4']
    >>> findings_on([0.002, 0.002, 0, 0.002, 22], "Interval")
    []
    """
    first, size, is_amount = probe.at, abs(probe.value[probe.at]), data_type in INTERVALS
    hours, max_rate = hours_at(probe, first, is_amount), probe.setting("max_rate")
    if max_rate and (data_type in WITH_USAGE or probe.setting("is_rate") or size <= max_rate):
        return None  # the declared limit settles it

    def least(begin: int, end: int) -> float:
        return _least_impossible(probe, _others(probe, begin, end), hours)

    # Most suspects are a large plant starting work, as the days around them show.
    days = probe.within(first, -1, DAY, NEAR_READINGS), probe.within(first, 1, DAY, NEAR_READINGS)
    around = np.abs(_others(probe, *days))
    if np.count_nonzero(around * LEAP > size) > max(FEW, len(around) * 2 // 3):
        return None
    span = probe.near(first, -1, WIDE_SEARCH), probe.near(first, 1, WIDE_SEARCH)
    bound = least(*span)
    if size < bound and size >= least(*days):
        bound = least(*in_same_unit(probe, *span, data_type))
    if size < bound:
        return None
    last = end_of_run(probe, first, 1, lambda index: (np.abs(probe.value[index]) >= bound) & (index <= span[1]))
    return Finding(Verdict.IMPOSSIBLE, first, last, to_value=probe.value[first])


def _find_lone_negatives(readings: Readings) -> Array:
    found = np.flatnonzero((readings.value < 0) & ~readings.sentinel)
    before, after = (readings.beside(readings.value, found, offset) for offset in (-1, 1))
    return found[(np.fmin(before, after) >= 0) & (-readings.value[found] > LEAP * np.fmax(before, after))]


def _examine_lone_negative(probe: Probe) -> Finding | None:
    """One large negative amount or power is false where nothing else is exported.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> findings_on([2, 3, -80, 2, 3], "Interval"), findings_on([2, 3, -80, 2, -60], "Interval")
    (['IMPOSSIBLE at 2'], [])
    """
    at, value = probe.at, probe.value[probe.at]
    for duration in (0, DAY, None):
        first, last = (
            probe.near(at, way) if duration is None else probe.within(at, way, duration, NEAR_READINGS)
            for way in (-1, 1)
        )
        others = np.r_[_others(probe, first, at - 1), _others(probe, at + 1, last)]
        if not len(others) or -value <= LEAP * others.max() or value >= FAR * others.min():
            return None
    return Finding(Verdict.IMPOSSIBLE, at, at, to_value=value) if others.any() else None


_MEASURED = (*INTERVALS, *LEVELS)
RULES = (
    *(Rule((one,), _find_sentinels, partial(_examine_sentinel, data_type=one)) for one in (*_MEASURED, *STATES)),
    *(
        Rule((one,), partial(find, data_type=one), partial(examine, data_type=one))
        for find, examine in ((_find_over_max_rate, _examine_over_max_rate), (_find_spikes, _examine_spike))
        for one in _MEASURED
    ),
    *(Rule((one,), _find_lone_negatives, _examine_lone_negative) for one in _MEASURED if one in WITH_USAGE),
)
