"""Readings whose time must be wrong, and gaps that are too long to fill."""

import datetime as dt
from functools import partial

import numpy as np

from meterlake.core.clock import DAY, HOUR
from meterlake.core.data_types import BALANCES, COUNTERS, NUMERIC, REGISTERS, RISING, SIGNED
from meterlake.core.quality import GAP_CYCLES, LONGEST_GAP
from meterlake.core.verdicts import Verdict
from meterlake.fjd.screening.dial_steps import FAR_STEPS, ORDINARY_FACTOR, pace
from meterlake.fjd.screening.probe import NEAR_TIME, NEIGHBOURS, Finding, Probe, Readings, Rule
from meterlake.frames.arrays import Array

APART_STEPS = 5
"""A gap sets a run of readings apart if it is this many times as long as a step beside it."""
MISTYPED_YEAR = 300 * DAY
"""A value that is not a dial's fits at any time, so it counts as misdated only this far from all others."""
SEARCH = 400 * DAY
"""How far to look for the place where a run of readings belongs."""


def _find_long_gaps(readings: Readings) -> Array:
    return np.flatnonzero(readings.apart > LONGEST_GAP)


def _examine_long_gap(probe: Probe) -> Finding | None:
    before, after = probe.at - 1, probe.at
    if probe.setting("pulse"):
        return None
    return Finding(Verdict.LONG_GAP, before, after, probe.value[before], probe.value[after])


def _find_far_gaps(readings: Readings) -> Array:
    """The readings that end a gap of a week or more, in a series whose readings are otherwise close together."""
    after = np.flatnonzero(readings.apart >= NEAR_TIME)
    around = np.array([readings.beside(readings.apart, after, offset) for offset in range(2 - NEIGHBOURS, NEIGHBOURS)])
    return after[readings.apart[after] >= FAR_STEPS * np.where(around > 0, around, np.inf).min(axis=0)]


def _find_lone_readings(readings: Readings) -> Array:
    """Find the readings that have a far gap on one side, and a week's gap or no reading on the other."""
    far = _find_far_gaps(readings)
    ends = np.union1d(far - 1, far)
    before, after = readings.apart[ends], readings.beside(readings.apart, ends, 1)
    return ends[((before == 0) | (before >= NEAR_TIME)) & ~(after < NEAR_TIME)]


def _find_ends_of_far_gaps(readings: Readings) -> Array:
    far = _find_far_gaps(readings)
    return np.union1d(far - 1, far)


def _misdated(probe: Probe, first: int, last: int) -> Finding:
    return Finding(Verdict.WRONG_CLOCK, first, last, to_value=probe.value[first])


def _examine_lone_value(probe: Probe) -> Finding | None:
    """A reading is misdated if it lies at least `MISTYPED_YEAR` from its nearest neighbour.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> findings_on([2, 1, 2, 1], "Interval", hours=[-8760, 0, 1, 3])
    ['WRONG_CLOCK at 0']
    """
    at = probe.at
    distance = min(abs(probe.time[other] - probe.time[at]) for other in (at - 1, at + 1) if probe.see(other))
    return _misdated(probe, at, at) if distance >= MISTYPED_YEAR and not probe.setting("pulse") else None


def _is_missed_in_another_year(probe: Probe, first: int, last: int, direction: int) -> bool:
    """Whether the readings on one side of a run are a year away, and have a hole or an end at just its dates."""
    start = last + 1 if direction > 0 else first - 1
    if not probe.see(start) or abs(probe.time[start] - probe.time[start - direction]) < MISTYPED_YEAR:
        return False
    begin, end = sorted((start, probe.within(start, direction, SEARCH)))
    others = probe.time[begin : end + 1]
    if len(others) <= last - first + 1:
        return False
    step, duration = GAP_CYCLES * np.median(np.diff(others)), probe.time[last] - probe.time[first]
    years = range(_date(others[0]).year, _date(others[-1]).year + 1)
    # The clocks change on other dates in other years, which may move the run by an hour.
    for since in (_in_year(probe.time[first], year) + shift for year in years for shift in (0, -HOUR, HOUR)):
        distance = np.maximum(since - others, others - since - duration).min()
        if 0 < distance <= step:
            return True
    return False


def _date(instant: int) -> dt.date:
    return dt.date(1970, 1, 1) + dt.timedelta(days=int(instant // DAY))


def _in_year(instant: int, year: int) -> int:
    month = _date(instant).replace(day=1)
    return int(instant) + (month.replace(year=year) - month).days * DAY


def _examine_far_values(probe: Probe) -> Finding | None:
    """A few days of values are misdated if they are a year from the others, among which those days are missing.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> findings_on([2, 1] * 6, "Interval", hours=[-8757, -8756, -8755, -8754, 0, 1, 2, 7, 8, 9, 10, 11])
    ['WRONG_CLOCK at 0..3']
    >>> findings_on([2, 1] * 6, "Interval", hours=[-8757, -8756, -8755, -8754, 0, 1, 2, 3, 4, 5, 6, 7])
    []
    """
    first, last = (_end_of_run(probe, probe.at, direction, NEAR_TIME) for direction in (-1, 1))
    if first is None or last is None or first == last or probe.setting("pulse"):
        return None
    is_missed = any(_is_missed_in_another_year(probe, first, last, side) for side in (1, -1))
    return _misdated(probe, first, last) if is_missed else None


def _examine_lone_counter(probe: Probe) -> Finding | None:
    """Set aside a counter's isolated reading, which shows no usage since the counter has restarted many times."""
    return None if probe.setting("pulse") else _misdated(probe, probe.at, probe.at)


def _find_breaks(readings: Readings) -> Array:
    """The readings on either side of a far gap, of a fall across a gap, and of a fall from a meter's first reading."""
    falls = readings.falls
    falls = falls[(readings.value[falls] > 0) & ~readings.sentinel[falls] & ~readings.sentinel[falls - 1]]
    before, after = readings.apart[falls - 1], readings.beside(readings.apart, falls, 1)
    falls = falls[(before == 0) | (readings.apart[falls] >= APART_STEPS * np.fmin(before, after))]
    return np.union1d(np.r_[falls - 1, falls], _find_ends_of_far_gaps(readings))


def _end_of_run(probe: Probe, origin: int, direction: int, gap: int) -> int | None:
    """Return the last reading from `origin` in `direction` before a step of `gap` or more, or before the end.

    Returns None if the readings continue beyond those that `Probe.near` includes.
    """
    edge = probe.near(origin, direction)
    for index in range(origin, edge + direction, direction):
        if not probe.see(index + direction) or abs(probe.time[index + direction] - probe.time[index]) >= gap:
            return index
    return None


def _belongs_elsewhere(probe: Probe, first: int, last: int, direction: int, rises: bool) -> bool:
    """Whether the values from `first` to `last` fit into a hole, or onto an end, of the readings in `direction`."""
    edge = last if direction > 0 else first
    run = probe.value[first : last + 1][~probe.sentinel[first : last + 1]]
    if not len(run) or not probe.see(edge + direction):
        return False
    gap = abs(probe.time[edge + direction] - probe.time[edge])
    is_far = gap >= NEAR_TIME
    begin, end = sorted((edge + direction, probe.within(edge + direction, direction, SEARCH if is_far else NEAR_TIME)))
    others = begin + np.flatnonzero(~probe.sentinel[begin : end + 1])
    usual, value, apart = pace(probe, (begin, end)), probe.value[others], np.diff(probe.time[others])
    if len(others) <= len(run) or not usual.size:
        return False
    is_apart, is_outermost = gap >= APART_STEPS * usual.length, not (probe.see(first - 1) and probe.see(last + 1))
    falls = rises and (run[-1] > value[0] if direction > 0 else run[0] < value[-1])
    # Readings that are in order between their neighbours are where they belong, however far apart they are.
    before, after = probe.value[[max(first - 1, 0), min(last + 1, probe.last)]]
    is_in_order = before <= run[0] <= after or (not rises and before >= run[0] >= after)
    if not (is_outermost or (is_apart and not is_in_order)):
        return False
    # A meter that is read now and then may truly have moved this far, so the values must be much nearer than that.
    leeway = usual.size * min(ORDINARY_FACTOR, gap / usual.length / (1 if falls else ORDINARY_FACTOR))
    spare = apart - (probe.time[last] - probe.time[first])
    holes = (spare > GAP_CYCLES * usual.length) & (spare < NEAR_TIME)
    below, above = run.min() - np.minimum(value[:-1], value[1:]), np.maximum(value[:-1], value[1:]) - run.max()
    room = np.minimum(below, above)[holes]
    if not (is_far and is_apart):
        # Readings that arrive slightly out of order, or a last digit that flickers, also fall after a short pause.
        return bool(falls and np.any((room > 0) & (np.maximum(below, above)[holes] <= APART_STEPS * usual.size)))
    # Real readings before a vacancy also end where the next begin, so a run in order meets an end only if it is lone.
    far = np.flatnonzero(apart >= NEAR_TIME)
    distance = np.abs(value[np.r_[0, far, far + 1, -1], None] - run[[0, -1]]).min()
    return bool(np.any(room >= -leeway) or ((falls or first == last) and distance <= leeway))


def _examine_dial(probe: Probe, rises: bool) -> Finding | None:
    """A short run of a dial's readings that stands apart in time is misdated if its values belong among the others.

    A dial that can run backward may show any value twice, so only a lone reading of such a dial is judged.

    >>> from meterlake.fjd.screening.example import findings_on
    >>> hours = [-720, 0, 1, 2]
    >>> findings_on([399, 400, 401, 402], hours=hours), findings_on([50, 400, 401, 402], hours=hours)
    (['WRONG_CLOCK at 0'], [])
    >>> values, hours = [403, 404, 400, 401, 402, 405], [-720, -719, 0, 1, 2, 5]
    >>> findings_on(values, hours=hours), findings_on(values, "Net", hours=hours)
    (['WRONG_CLOCK at 0..1'], [])
    """
    at = probe.at
    gap = max(abs(probe.time[other] - probe.time[at]) for other in (at - 1, at + 1) if probe.see(other))
    first, last = (_end_of_run(probe, at, way, min(gap // 2, NEAR_TIME)) for way in (-1, 1))
    if first is None or last is None:
        first = last = at
        if probe.see(at - 1):
            return None
    is_elsewhere = any(_belongs_elsewhere(probe, first, last, side, rises) for side in (1, -1))
    return _misdated(probe, first, last) if is_elsewhere and not probe.setting("pulse") else None


_VALUES = tuple(one for one in NUMERIC if one not in REGISTERS)
RULES = (
    Rule(NUMERIC, _find_long_gaps, _examine_long_gap),
    Rule((*_VALUES, *BALANCES), _find_lone_readings, _examine_lone_value),
    Rule((*_VALUES, *COUNTERS), _find_ends_of_far_gaps, _examine_far_values),
    Rule(COUNTERS, _find_lone_readings, _examine_lone_counter),
    Rule(RISING, _find_breaks, partial(_examine_dial, rises=True)),
    Rule(SIGNED, _find_lone_readings, partial(_examine_dial, rises=False)),
)
