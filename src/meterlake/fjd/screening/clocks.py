"""Readings whose time must be wrong, and gaps that are too long to fill."""

import numpy as np

from meterlake.core.clock import DAY
from meterlake.core.data_types import COUNTERS, NUMERIC, REGISTERS, RISING
from meterlake.core.quality import GAP_CYCLES, LONGEST_GAP
from meterlake.core.verdicts import Verdict
from meterlake.fjd.register_rules.rates import NEAR_TIME
from meterlake.fjd.screening.dial_steps import ORDINARY_FACTOR, is_usable, pace
from meterlake.fjd.screening.probe import Finding, Probe, Readings, Rule
from meterlake.frames.arrays import Array

APART_STEPS = 5
"""A gap sets a run of readings apart if it is this many times as long as a step beside it."""
FAR_STEPS = 30
"""A reading is alone if the nearest other is a week away, and this many times the series' own step."""
MISTYPED_YEAR = 300 * DAY
"""A value that is no dial's could belong anywhere, so only a reading that is alone by about a year is set aside."""
SEARCH = 400 * DAY
"""How far to look for the place where a run of readings belongs."""
TIGHT_STEPS = 3
"""With no gap to give it away, a reading's place is a step of no more than this many usual ones."""


def _find_long_gaps(readings: Readings) -> Array:
    return np.flatnonzero(readings.apart > LONGEST_GAP)


def _examine_long_gap(probe: Probe) -> Finding | None:
    before, after = probe.at - 1, probe.at
    if probe.setting("pulse"):
        return None
    return Finding(Verdict.LONG_GAP, before, after, probe.value[before], probe.value[after])


def _find_lone_readings(readings: Readings) -> Array:
    """Readings that are far from all others, in a series whose other readings are close together."""
    far = np.flatnonzero(readings.apart >= NEAR_TIME)
    lone = np.union1d(far - 1, far)
    earlier, before, after, later = (readings.beside(readings.apart, lone, offset) for offset in (-1, 0, 1, 2))
    earlier, before = (np.where(apart > 0, apart, np.nan) for apart in (earlier, before))
    distance, usual = np.fmin(before, after), np.fmax(earlier, later)
    return lone[(distance >= NEAR_TIME) & (distance >= FAR_STEPS * usual)]


def _misdated(probe: Probe, first: int, last: int) -> Finding:
    return Finding(Verdict.WRONG_CLOCK, first, last, to_value=probe.value[first])


def _examine_lone_value(probe: Probe) -> Finding | None:
    """
    >>> from meterlake.fjd.screening.example import findings_on
    >>> findings_on([2, 1, 2, 1], "Interval", hours=[-8760, 0, 1, 3])
    ['WRONG_CLOCK at 0']
    """
    at = probe.at
    distance = min(abs(probe.time[other] - probe.time[at]) for other in (at - 1, at + 1) if probe.see(other))
    return _misdated(probe, at, at) if distance >= MISTYPED_YEAR and not probe.setting("pulse") else None


def _examine_lone_dial(probe: Probe) -> Finding | None:
    """A lone reading is misdated if the dial showed about that value where the series ends or lacks a reading.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> findings_on([399, 400, 401, 402], hours=[-720, 0, 1, 2])
    ['WRONG_CLOCK at 0']
    >>> findings_on([50, 400, 401, 402], hours=[-720, 0, 1, 2])
    []
    """
    at = probe.at
    for direction in (-1, 1):
        if probe.see(other := at + direction) and not probe.setting("pulse"):
            first, last = sorted((other, probe.within(other, direction, SEARCH)))
            usual, value = pace(probe, (first, last)), probe.value[first : last + 1]
            holes = np.flatnonzero(np.diff(probe.time[first : last + 1]) > GAP_CYCLES * usual.length)
            ends = value[[0, -1]]
            lowest, highest = (np.r_[pick(value[holes], value[holes + 1]), ends] for pick in (np.minimum, np.maximum))
            leeway = ORDINARY_FACTOR * usual.size
            if usual.size and np.any((lowest - leeway <= probe.value[at]) & (probe.value[at] <= highest + leeway)):
                return _misdated(probe, at, at)
    return None


def _examine_lone_counter(probe: Probe) -> Finding | None:
    """A counter has restarted many times since its other readings, so a lone one adds nothing that is known."""
    return None if probe.setting("pulse") else _misdated(probe, probe.at, probe.at)


def _find_falls_at_edges(readings: Readings) -> Array:
    """Falls across a gap, and from a meter's first reading."""
    falls = readings.falls
    falls = falls[(readings.value[falls] > 0) & ~readings.sentinel[falls] & ~readings.sentinel[falls - 1]]
    before, after = readings.apart[falls - 1], readings.beside(readings.apart, falls, 1)
    return falls[(before == 0) | (readings.apart[falls] >= APART_STEPS * np.fmin(before, after))]


def _end_of_run(probe: Probe, origin: int, direction: int, gap: int) -> int | None:
    """Where the readings on one side of a gap end, at another such gap or for good; None if they go on for long."""
    edge = probe.near(origin, direction)
    for index in range(origin, edge + direction, direction):
        if not probe.see(index + direction) or 2 * abs(probe.time[index + direction] - probe.time[index]) >= gap:
            return index
    return None


def _belongs_elsewhere(probe: Probe, first: int, last: int, direction: int, tight: bool) -> bool:
    """Whether a run's values fit into one step of the readings on that side of it, or just beyond their end."""
    start = last + 1 if direction > 0 else first - 1
    begin, end = sorted((start, probe.near(start, direction) if tight else probe.within(start, direction, SEARCH)))
    usable = np.flatnonzero((probe.value[begin : end + 1] != 0) & ~probe.sentinel[begin : end + 1]) + begin
    run = [probe.value[index] for index in range(first, last + 1) if is_usable(probe, index)]
    usual = pace(probe, (begin, end))
    if len(usable) <= len(run) or not run or run != sorted(run) or not usual.size:
        return False
    value, time, lowest, highest = probe.value[usable], probe.time[usable], run[0], run[-1]
    leeway = (TIGHT_STEPS if tight else ORDINARY_FACTOR) * usual.size
    fits = (value[:-1] <= lowest) & (highest <= value[1:]) & (np.diff(time) > probe.time[last] - probe.time[first])
    if tight:
        # The second reading may be the one that is wrong, so the first step proves nothing.
        fits = (fits & (np.diff(value) <= leeway) & (np.diff(time) > GAP_CYCLES * usual.length))[1:]
    if direction > 0:
        return bool(fits.any() or (end == probe.last and 0 <= lowest - value[-1] <= leeway and not tight))
    return bool(fits.any() or (begin == 0 and 0 <= value[0] - highest <= leeway))


def _examine_fall(probe: Probe) -> Finding | None:
    """A short run of readings on one side of a fall is misdated if it fills a hole on the other side.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> findings_on([403, 404, 400, 401, 402, 405], hours=[-50, -49, 0, 1, 2, 5])
    ['WRONG_CLOCK at 0..1']
    >>> findings_on([5000, 5001, 400, 401, 402, 405], hours=[-50, -49, 0, 1, 2, 5])
    []
    """
    before, after = probe.at - 1, probe.at
    gap = probe.time[after] - probe.time[before]
    beside = [abs(probe.time[a] - probe.time[b]) for a, b in ((before - 1, before), (after + 1, after)) if probe.see(a)]
    if not beside or gap < APART_STEPS * min(beside):
        return _misdated(probe, before, before) if _belongs_elsewhere(probe, before, before, 1, tight=True) else None
    first = _end_of_run(probe, before, -1, gap)
    if first is not None and _belongs_elsewhere(probe, first, before, 1, tight=False):
        return _misdated(probe, first, before)
    last = _end_of_run(probe, after, 1, gap)
    if last is not None and _belongs_elsewhere(probe, after, last, -1, tight=False):
        return _misdated(probe, after, last)
    return None


RULES = (
    Rule(NUMERIC, _find_long_gaps, _examine_long_gap),
    Rule(tuple(one for one in NUMERIC if one not in REGISTERS), _find_lone_readings, _examine_lone_value),
    Rule(tuple(one for one in REGISTERS if one not in COUNTERS), _find_lone_readings, _examine_lone_dial),
    Rule(COUNTERS, _find_lone_readings, _examine_lone_counter),
    Rule(RISING, _find_falls_at_edges, _examine_fall),
)
