"""Sentinels among a register's readings."""

import numpy as np

from meterlake.core.data_types import REGISTERS
from meterlake.core.verdicts import Verdict
from meterlake.fjd.screening.dial_steps import FAR_STEPS, pace_beside
from meterlake.fjd.screening.probe import Finding, Probe, Readings, Rule
from meterlake.fjd.screening.sentinels import HUGE
from meterlake.frames.arrays import Array

CLOSE_SHARE = 0.01
"""Where the dial has not moved near by, a value within this share of its neighbour is taken as real."""


def _find(readings: Readings) -> Array:
    """The first of each run of one sentinel."""
    found = np.flatnonzero(readings.sentinel)
    return found[readings.step[found] != 0]


def _nearest_other(probe: Probe, index: int, direction: int) -> int | None:
    while probe.see(index := index + direction):
        if not probe.sentinel[index]:
            return index
    return None


def _examine(probe: Probe) -> Finding | None:
    """A dial does pass 9999 and 65535. The value is real if it lies between its neighbours, or a step from one.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> findings_on([-1, 1200, 1201, 1202, 9999])
    ['SENTINEL at 0', 'SENTINEL at 4']
    >>> findings_on([9995, 9997, 9999, 2, 4])
    []
    """
    first, last = probe.run_of_equals(probe.at)
    value = probe.value[first]
    before, after = _nearest_other(probe, first, -1), _nearest_other(probe, last, 1)
    links = [(other, end) for other, end in ((before, first), (after, last)) if other is not None]
    others = [probe.value[other] for other, _ in links]
    finding = Finding(Verdict.SENTINEL, first, last, others[0] if others else np.nan, value)
    if abs(value) >= HUGE:
        return finding
    if not links:
        return None  # with nothing else to go by, a dial that stands still books nothing either way
    if value < 0 <= min(others):
        return finding
    distances = [abs(probe.time[other] - probe.time[end]) for other, end in links]
    is_between = len(others) == 2 and 0 not in others and min(others) <= value <= max(others)
    if is_between and max(distances) < FAR_STEPS * min(distances):
        return None
    usual = pace_beside(probe, first, last)
    for other, distance in zip(others, distances, strict=True):
        # Given time enough a dial could reach any value, so a far reading bears out no more than a near one.
        allowed = usual.ordinary(distance if distance < FAR_STEPS * usual.length else 0) or CLOSE_SHARE * abs(value)
        if abs(value - other) <= allowed:
            return None
    return finding


RULES = (Rule(REGISTERS, _find, _examine),)
