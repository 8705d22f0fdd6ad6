"""Amounts, levels and counters that change their unit by a factor of 1,000 that no one declared.

A load that is switched on can be 1,000 times its standby too, so a leap proves nothing. A unit has changed only where
the whole distribution of the non-zero values shifts by about 1,000, and in addition

- both sides vary, and vary alike, for a day or more, which a standby and its load do not; or
- the large side goes beyond any appliance, and both sides outlast a weekend or reach an end of the series.

Every test is about a small side and a large side, whichever comes first, so a change and its return are found alike.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from meterlake.core.clock import DAY
from meterlake.core.data_types import COUNTERS, INTERVALS, LEVELS, DataType
from meterlake.core.units import burst_ceiling
from meterlake.core.verdicts import Verdict
from meterlake.fjd.screening.probe import NEAR_TIME, NEIGHBOURS, WIDE_SEARCH, Finding, Probe, Readings, Rule
from meterlake.fjd.screening.value_sizes import LEAP, hours_at, hours_covered
from meterlake.frames.arrays import Array

FACTOR = 1000.0
HALF_WAY = math.sqrt(FACTOR)
"""A ratio above this is nearer to the factor than to 1."""
FIT = 2
"""A steady load's shift may differ from FACTOR by this ratio. A varying load's may differ more, by its spread."""
LEAST_SPREAD = 1.15
"""A side varies if its geometric standard deviation is at least this, which is more than the noise on a standby."""
LEAST_STEP = 0.01
"""To vary, most values of a side must also differ from the previous one by this share, unlike interpolated ones."""
ALIKE = 3
"""Two sides vary alike if the spread of one, on a logarithmic scale, is within this many times the other's."""
FEWEST_VALUES = 3
"""A side needs this many values. To vary, it needs more different ones, because a standby flickers among a few."""
SIDE_VALUES = 24
"""A side is extended until it has this many values, so that a load that seldom runs shows its distribution."""
STRAY_SHARE = 1 / 12
"""This share of a side's values, but two at most, is left out at each extreme, because those may be other faults."""
SPANS = (DAY, 3 * DAY, NEAR_TIME)
"""The sides are compared over each of these times in turn. All but the first outlast a weekend."""
BUSY_SHARE = 1 / 40
"""Most loads peak between this share of the burst ceiling, 10 kW, and 10 W. A new unit moves them out of that band."""


def _ceiling(declared: Array | float) -> Array:
    """Readings in an unknown unit are judged as if they were kWh."""
    return np.where(declared > 0, declared, burst_ceiling("kWh"))


def _sizes(value: Array, sentinel: Array, data_type: DataType) -> Array:
    """What each reading says of the load: a counter's rise, or else the value. It is 0 for a sentinel."""
    size = np.where(sentinel, 0, np.abs(value))
    rise = np.diff(size, prepend=0)
    return np.where(rise < 0, size, rise) if data_type in COUNTERS else size


def _find(readings: Readings, data_type: DataType) -> Array:
    """Values that leap from the one before, and unusually large or small ones beside a zero, which may hide a leap."""
    size = _sizes(readings.value, readings.sentinel, data_type)
    size[readings.starts[:-1][readings.starts[:-1] < len(size)]] *= data_type not in COUNTERS
    previous, follows = np.roll(size, 1), readings.apart > 0
    turns = np.flatnonzero(follows & ((size > HALF_WAY * previous) | (previous > HALF_WAY * size)))
    index = turns - (size[turns] == 0)
    offsets = range(2 - NEIGHBOURS, NEIGHBOURS - 1)
    peak = np.fmax.reduce([readings.beside(size, index, offset) for offset in offsets])
    busy = BUSY_SHARE * _ceiling(readings.setting("burst_ceiling", index))
    busy *= hours_covered(readings, index, data_type not in LEVELS)
    is_leap = (size[turns] > 0) & (previous[turns] > 0)
    return np.unique(index[is_leap | (peak > busy) | (peak * FACTOR < busy)])


class _Side(NamedTuple):
    """The readings on one side of a place that have a size, from the nearest outward."""

    at: Array
    log: Array
    """The logarithm of each one's size."""
    lasts: bool
    """Whether they cover at least a day."""

    @property
    def bulk(self) -> Array:
        """The logarithms in order, without the extremes."""
        strays = min(int(STRAY_SHARE * len(self.log)), 2)
        return np.sort(self.log)[strays : len(self.log) - strays]

    @property
    def varies(self) -> bool:
        """Whether the values are spread out and mostly differ from their neighbours, as a few plateaus do not."""
        keeps_changing = np.median(np.abs(np.diff(self.log))) > LEAST_STEP and len(np.unique(self.bulk)) > FEWEST_VALUES
        return bool(keeps_changing and self.bulk.std() >= math.log(LEAST_SPREAD))


def _side(probe: Probe, place: int, direction: int, span: int, data_type: DataType) -> _Side:
    """The readings before `place`, or those from it on, until they cover `span` and number `SIDE_VALUES`."""
    origin, trial_probe = place - (direction < 0), probe.moved(place)
    for duration in (span + DAY, WIDE_SEARCH * NEAR_TIME):
        first, last = sorted((origin, trial_probe.within(origin, direction, duration, SIDE_VALUES)))
        loaded = slice(max(first - 1, 0), last + 1)
        size = _sizes(probe.value[loaded], probe.sentinel[loaded], data_type)[first - loaded.start :]
        at = np.flatnonzero(size)[::direction] + first
        distance = np.abs(probe.time[at] - probe.time[origin])
        count = max(int(np.searchsorted(distance, span)) + 1, SIDE_VALUES)
        if count <= len(at):
            break
    # Enough readings settle the side, and otherwise the whole search does. A counter's rise needs one more.
    ends = (int(at[count - 1]), origin) if count <= len(at) else (trial_probe.reach_first, trial_probe.reach_last)
    probe.see(min(ends) - 1)
    probe.see(max(ends))
    return _Side(at[:count], np.log(size[at[:count] - first]), bool(np.any(distance[:count] >= DAY)))


def _sides(probe: Probe, place: int, span: int, data_type: DataType) -> tuple[_Side, _Side] | None:
    """The small side of a place and the large one, if the typical value of one is far above the other's."""
    sides = [_side(probe, place, direction, span, data_type) for direction in (-1, 1)]
    if min(len(side.at) for side in sides) < FEWEST_VALUES:
        return None
    small, large = sorted(sides, key=lambda side: side.log.mean())
    return (small, large) if large.log.mean() - small.log.mean() > math.log(HALF_WAY) / 2 else None


def _border(small: _Side, large: _Side) -> tuple[int, int]:
    """The readings before and after the change. A value that could be in either unit goes with the large side."""
    at, log = np.r_[small.at[::-1], large.at], np.r_[small.log[::-1], large.log]
    floor = min(small.log.min() + math.log(FACTOR), np.quantile(large.log, 0.25)) - math.log(LEAP)
    votes = np.where(log < floor, 1, np.where(log > small.bulk[-1], -1, 0))
    last_small = int(np.cumsum(votes)[:-1].argmax())
    before, after = sorted(at[last_small : last_small + 2].tolist())
    return before, after


def _is_other_unit(probe: Probe, small: _Side, large: _Side, span: int, data_type: DataType) -> bool:
    low, high = small.bulk, large.bulk
    if min(high[0] - low[0], high[-1] - low[-1]) < math.log(HALF_WAY):
        return False
    misfit = abs(high.mean() - low.mean() - math.log(FACTOR)) - math.log(FIT)
    narrow, wide = sorted((low.std(), high.std()))
    if all(side.lasts and side.varies for side in (small, large)) and wide <= ALIKE * narrow and misfit <= narrow:
        return True
    edge = int(large.at[0])
    limit = probe.setting("max_rate", edge) or _ceiling(probe.setting("burst_ceiling", edge))
    is_beyond = math.exp(high[-1]) > limit * hours_at(probe, edge, data_type not in LEVELS)
    return bool(is_beyond and misfit <= narrow + wide and span > SPANS[0])


def _change_near(probe: Probe, suspect: int, data_type: DataType) -> Finding | None:
    """The change of unit at or near a reading, if there is one."""
    if not probe.see(suspect - 1) or not _sides(probe, suspect, 0, data_type):
        return None
    for span in SPANS:
        if not (rough := _sides(probe, suspect, span, data_type)):
            continue
        before, after = _border(*rough)
        if not _is_other_unit(probe, *(_sides(probe, after, span, data_type) or rough), span, data_type):
            continue
        factor = FACTOR if rough[0].at[0] < rough[1].at[0] else 1 / FACTOR
        of_small, of_large = (abs(probe.setting("multiplier", int(side.at[len(side.at) // 2]))) for side in rough)
        if of_small > HALF_WAY * of_large or probe.is_unit_confirmed(before, after):
            return None  # declared by the multiplier, or denied by the registry
        return Finding(Verdict.UNIT_CHANGE, after, after, probe.value[before], probe.value[after], factor)
    return None


def _suspects(probe: Probe, first: int, last: int, data_type: DataType) -> list[int]:
    readings, start = probe.excerpt(first - NEIGHBOURS, last + NEIGHBOURS)
    return [index for index in (start + _find(readings, data_type)).tolist() if first <= index <= last]


def _examine(probe: Probe, data_type: DataType) -> Finding | None:
    """Several suspects may lead to one change. Only the nearest of them reports it.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> home = [0.3, 0.2, 0.4, 0.9, 0.1, 0.6] * 8
    >>> findings_on([*home, *(value * 1000 for value in home)], "Interval")
    ['UNIT_CHANGE at 48 by 1000']
    >>> findings_on([0.002, 0.003] * 48 + [2.1, 1.4, 2.9, 1.8] * 24, "Interval")
    []
    """
    found = _change_near(probe, probe.at, data_type)
    if not found:
        return None
    earlier, later = (_side(probe, found.first, direction, 0, data_type).at for direction in (-1, 1))
    first, last = min(probe.near(found.first, -1), probe.at), max(probe.near(found.first, 1), probe.at)
    rivals = []
    for suspect in _suspects(probe, first, last, data_type):
        other = _change_near(probe, suspect, data_type)
        if other and other.amount == found.amount and earlier[-1] < other.first <= later[-1]:
            rivals.append((abs(suspect - other.first), suspect))
    return found if min(rivals)[1] == probe.at else None


def in_same_unit(probe: Probe, first: int, last: int, data_type: DataType) -> tuple[int, int]:
    """The part of a range of readings around the suspect that no change of unit divides from it."""
    for suspect in _suspects(probe, first, last, data_type):
        if first <= suspect <= last and (found := _change_near(probe, suspect, data_type)):
            is_earlier = found.first <= probe.at
            first, last = (max(first, found.first), last) if is_earlier else (first, min(last, found.first - 1))
    return first, last


RULES = tuple(
    Rule((one,), partial(_find, data_type=one), partial(_examine, data_type=one))
    for one in (*INTERVALS, *LEVELS, *COUNTERS)
)
