"""A dial that changes its scale: by a power of ten that no one declared, or together with its multiplier."""

import math

import numpy as np

from meterlake.core.clock import DAY
from meterlake.core.data_types import COUNTERS, REGISTERS
from meterlake.core.verdicts import Verdict
from meterlake.fjd.screening.dial_steps import Pace, is_usable, pace
from meterlake.fjd.screening.probe import NEAR_READINGS, NEAR_TIME, NEIGHBOURS, Finding, Probe, Readings, Rule
from meterlake.frames.arrays import Array

LOOSE_FIT = 0.25
"""The ratio of the readings on either side of a change is within this share of a power of ten."""
TIGHT_FIT = 0.02
"""The ratio must be within this share of a power of ten if the steps after the change cannot confirm it."""
LEAST_RATIO = 10 * (1 - LOOSE_FIT)
MOST_DIGITS = 6
"""From Wh to MWh is the largest change of unit."""
BRIEF = 5 * DAY
"""A dial that is back on its scale sooner than this had a glitch, which the model of a dial bridges."""
OLD_ENOUGH = 20
"""A reading must be this many times the dial's usual step, or a leap to a multiple of it could be usage."""
STRAY_READINGS = 2
"""If no more than this many readings come before a change, it is they that are on the wrong scale.

So it is with a few days of readings that a long gap cuts off from the rest.
"""
ROUND_NUMBER = 1e-6
"""A reading this close to three digits and zeros could match a reset or a rollover by chance, as 1000 does 1."""
ROUNDING = 1e-9
"""A rescaled dial that has moved by less than this share of its reading has stood still."""
CLEARLY_BETTER = 10
"""A dial was rescaled with its multiplier if that leaves a step this many times smaller."""


def _find_leaps(readings: Readings) -> Array:
    """Readings that are about a power of ten times the last usable one."""
    size = np.abs(readings.value)
    leaps = np.flatnonzero((size[1:] > LEAST_RATIO * size[:-1]) | (size[:-1] > LEAST_RATIO * size[1:])) + 1
    leaps = leaps[(size[leaps] > 0) & ~readings.sentinel[leaps]]
    before = np.full(len(leaps), np.nan)
    for back in range(NEIGHBOURS, 0, -1):
        value = readings.beside(readings.value, leaps, -back)
        before = np.where((value != 0) & (readings.beside(readings.sentinel, leaps, -back) == 0), value, before)
    ratio = readings.value[leaps] / before
    leaps, ratio = leaps[ratio > 0], ratio[ratio > 0]
    exponent = np.round(np.log10(ratio))
    leaps = leaps[(exponent != 0) & (np.abs(exponent) <= MOST_DIGITS) & (np.abs(ratio / 10**exponent - 1) <= LOOSE_FIT)]
    # One reading with its digits cut off is no change of unit, and neither is the return from it.
    earlier, here, later = (np.abs(readings.beside(readings.value, leaps, offset)) for offset in (-2, 0, 1))
    previous = np.abs(readings.value[leaps - 1])
    return leaps[~(np.abs(later - previous) < LOOSE_FIT * previous) & ~(np.abs(earlier - here) < LOOSE_FIT * here)]


def _stays_on_scale(probe: Probe, origin: int, direction: int, other: float) -> int | None:
    """The farthest reading on one side of a change, or None if the dial is soon on the `other` side's track."""
    edge = probe.within(origin, direction, BRIEF, NEAR_READINGS // 2)
    values = probe.value[min(origin, edge) : max(origin, edge) + 1]
    return None if np.any(np.abs(values - other) < LOOSE_FIT * abs(other)) else edge


def _carries_on(probe: Probe, before: int, factor: float, earlier: Pace, later: Pace) -> bool:
    """Whether the dial, scaled back, goes on from where it was, and at the pace that it had."""
    old = abs(probe.value[before])
    misfit = abs(probe.value[probe.at] / factor - probe.value[before])
    usual = earlier if earlier.size else Pace(later.size / factor, later.length)
    ordinary = usual.ordinary(probe.time[probe.at] - probe.time[before])
    is_tenfold = round(abs(math.log10(factor))) == 1
    has_many_digits = not math.isclose(float(f"{old:.3g}"), old, rel_tol=ROUND_NUMBER)
    if misfit <= ROUNDING * old and has_many_digits and not is_tenfold and old >= OLD_ENOUGH * usual.size:
        return True  # the very same digits
    if earlier.size and later.size:
        # Nearer to the factor than to 1, on a logarithmic scale.
        growths = (later.size / earlier.size, *([] if is_tenfold else [later.least / earlier.least]))
        confirmed = any(abs(math.log(growth / factor)) < abs(math.log(factor)) / 2 for growth in growths)
        is_old = old >= OLD_ENOUGH * max(earlier.size, later.size / factor)
        return confirmed and is_old and misfit <= (min if is_tenfold else max)(ordinary, TIGHT_FIT * old)
    return not is_tenfold and misfit <= min(ordinary or math.inf, TIGHT_FIT * old)


def _examine_leap(probe: Probe) -> Finding | None:
    """A dial that goes on at a thousand times its reading, and a thousand times its pace, has changed its unit.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> findings_on([120, 120.5, 121, 121500, 122000, 122500])
    ['UNIT_CHANGE at 3 by 1000']
    >>> findings_on([120, 120.5, 121, 121500, 121500.5, 121501]), findings_on([996, 998, 1000, 1, 3, 5])
    ([], [])
    """
    after = probe.at
    before = next(index for index in range(after - 1, -1, -1) if probe.see(index) and is_usable(probe, index))
    factor = 10.0 ** round(math.log10(probe.value[after] / probe.value[before]))
    if math.isclose(probe.setting("multiplier", before), probe.setting("multiplier") * factor):
        return None  # declared by the multiplier
    if probe.is_unit_confirmed(before, after):
        return None
    first = _stays_on_scale(probe, before, -1, probe.value[after])
    last = _stays_on_scale(probe, after, 1, probe.value[before])
    if first is None or last is None:
        return None
    if not _carries_on(probe, before, factor, pace(probe, (first, before)), pace(probe, (after, last))):
        return None
    is_cut_off = first == 0 and probe.time[after] - probe.time[before] >= NEAR_TIME and before < last - after
    if (before < STRAY_READINGS < last - before or is_cut_off) and not probe.see(-1):
        return Finding(Verdict.IMPOSSIBLE, 0, before, probe.value[after], probe.value[before])
    return Finding(Verdict.UNIT_CHANGE, after, after, probe.value[before], probe.value[after], factor)


def _find_new_multipliers(readings: Readings) -> Array:
    """The first reading under a new multiplier, and the second: the one at the very instant may be on either scale."""
    if readings.one_row_each:
        return np.zeros(0, np.int64)
    multiplier = readings.setting("multiplier", np.arange(len(readings.value)))
    first = np.flatnonzero((multiplier[1:] != multiplier[:-1]) & (readings.apart[1:] > 0)) + 1
    second = first[readings.time[first] == readings.setting("rule_begin", first)]
    return np.union1d(first, second[readings.beside(readings.apart, second, 1) > 0] + 1)


def _examine_new_multiplier(probe: Probe) -> Finding | None:
    """Where reading times multiplier carries on but the reading does not, the step is known exactly.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> findings_on([1000, 1002, 502, 503], multiplier=[40, 40, 80, 80], rule_begin=[0, 0, 6e9, 6e9])
    ['RESCALED at 2']
    >>> findings_on([1000, 1002, 1003, 1004], multiplier=[40, 40, 80, 80], rule_begin=[0, 0, 6e9, 6e9])
    []
    """
    before, after = probe.at - 1, probe.at
    boundary = int(probe.setting("rule_begin"))
    under_old = before if probe.time[before] < boundary else before - 1
    probe.see(under_old)
    ratio = probe.setting("multiplier") / probe.setting("multiplier", under_old)
    old, new = probe.value[before], probe.value[after]
    moved, duration = new * ratio - old, probe.time[after] - probe.time[before]
    ordinary = pace(probe, (probe.near(before, -1), before)).ordinary(duration) or math.inf
    if not (is_usable(probe, before) and is_usable(probe, after)):
        return None
    # A new meter may read about half of the old by chance, so a step that is not ordinary must fit far better.
    margin = CLEARLY_BETTER if abs(moved) <= ordinary else CLEARLY_BETTER**2
    if margin * abs(moved) > abs(new - old) * min(abs(ratio), 1):
        return None
    if abs(moved) < ROUNDING * abs(old):
        return Finding(Verdict.RESCALED, after, after, old, new, 1 / ratio, begin=boundary)
    old_final = old + moved * (boundary - probe.time[before]) / duration
    new_initial = new if boundary == probe.time[after] else old_final / ratio
    return Finding(Verdict.RESCALED, after, after, old_final, new_initial, 1 / ratio, begin=boundary)


_CONTINUOUS = tuple(one for one in REGISTERS if one not in COUNTERS)
RULES = (
    Rule(_CONTINUOUS, _find_leaps, _examine_leap),
    Rule(_CONTINUOUS, _find_new_multipliers, _examine_new_multiplier),
)
