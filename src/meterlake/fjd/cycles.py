"""Each reading's collect cycle: as declared, or learned from the steps near by."""

import numpy as np

from meterlake.core.clock import DAY, FOREVER, SECOND
from meterlake.core.data_types import INTERVALS, LEVELS, REGISTERS, STATES
from meterlake.fjd.points import Points
from meterlake.fjd.series import Mark, Series
from meterlake.frames.arrays import Array, run_lengths, run_starts
from meterlake.frames.calendar import Calendar

MONTH = 31 * DAY
_SIDE = 4
"""A learned cycle is the median over this many steps on either side, so that a few gaps do not change it."""
_RUN = 6
"""How many steps in a row show that intervals have become longer, and are not shorter ones with holes between them."""
_MOST_STRETCH = 4
"""Holes seldom make the median step more than this many cycles. A smaller common divisor comes from uneven stamps."""
_MINUTES = np.array([1, 2, 3, 5, 10, 15, 20, 30, 60, 120, 180, 240, 360, 480, 720, 1440, 7 * 1440, 31 * 1440])
_USUAL = np.r_[1, 2, 5, 10, 15, 20, 30, _MINUTES * 60] * SECOND
_BETWEEN = np.sqrt(_USUAL[1:] * _USUAL[:-1].astype(float))


def snap(steps: Array) -> Array:
    """Round each of `steps` to a usual cycle if it is within a tenth of one, and otherwise down to whole seconds."""
    usual = _USUAL[np.searchsorted(_BETWEEN, steps)]
    return np.where(np.abs(steps - usual) * 10 <= usual, usual, np.maximum(steps // SECOND, 1) * SECOND)


def one_cycle(time: Array, cycle: Array, backwards: Array, calendar: Calendar) -> Array:
    """Return the length of one `cycle` that starts at each `time`, or ends there where `backwards` is true.

    At a local midnight, a cycle of a day or a month takes its length from the calendar.
    """
    length = cycle.copy()
    for grid, nominal in (("1d", cycle == DAY), ("1mo", (cycle >= 28 * DAY) & (cycle <= MONTH))):
        rows = np.flatnonzero(nominal)
        rows = rows[calendar.floor(grid, time[rows]) == time[rows]]
        other = np.where(backwards[rows], calendar.floor(grid, time[rows] - 1), calendar.ceil(grid, time[rows] + 1))
        length[rows] = np.abs(other - time[rows])
    return length


def _common_divisor(runs: Array) -> Array:
    """For each row of steps, the longest cycle that all are multiples of, to a tenth of it.

    The cycle is the shortest step or half of that. A row of uneven steps has neither, and gets FOREVER.

    >>> found = _common_divisor(np.array([[1800, 2703, 1800], [600, 600, 1800], [600, 707, 951]]) * SECOND)
    >>> found.tolist() == [900 * SECOND, 600 * SECOND, FOREVER]
    True
    """
    shortest, divisor = runs.min(axis=1), np.full(len(runs), FOREVER)
    for parts in (2, 1):
        cycle = snap(shortest // parts)
        multiples = runs / cycle[:, None]
        fits = (np.abs(multiples - multiples.round()) * 10 <= 1).all(axis=1)
        divisor[fits] = cycle[fits]
    return divisor


def _without_holes(series: Series, rows: Array, medians: Array) -> Array:
    """The cycles at these rows of interval points, whose median step grows where readings are often missing.

    A step over a hole is a multiple of the cycle, so a run of steps has the cycle as its greatest common divisor. Each
    row takes the largest divisor of any run that it is in, which keeps a change of the intervals' length sharp.
    """
    segment = series.segment[rows]
    first, last = series.start[segment], series.start[segment + 1] - 2
    divisor = np.zeros(len(rows), np.int64)
    for back in range(_RUN):
        begin = np.maximum(np.minimum(rows - back, last - _RUN + 1), first)
        run = np.minimum(begin[:, None] + np.arange(_RUN), last[:, None])
        divisor = np.maximum(divisor, _common_divisor(series.to_next[run]))
    return np.where((divisor < medians) & (divisor >= medians // _MOST_STRETCH), divisor, medians)


def learned(series: Series, alone: int, of_intervals: Array) -> Array:
    """Infer each reading's cycle as the lower median of the step after it and the four steps on either side.

    A segment's only reading gets the cycle `alone`. `of_intervals` flags the points whose readings each cover one
    cycle. Missing readings do not lengthen the cycle of those points.
    """
    steps = series.to_next.copy()
    lasts = np.flatnonzero(~series.has_next)
    lone = np.isin(lasts, series.start)
    steps[lasts] = np.where(lone, alone, steps[lasts - 1])
    starts = run_starts(steps)
    snapped = snap(steps[starts])
    cycles = np.repeat(snapped, run_lengths(starts, len(steps)))
    changes = starts[1:][snapped[1:] != snapped[:-1]]
    changes = changes[series.has_next[changes - 1]]
    if not len(changes):
        return cycles
    near = np.zeros(len(cycles), bool)
    near[np.clip(changes[:, None] + np.arange(1 - _RUN, _RUN - 1), 0, len(cycles) - 1)] = True
    rows = np.flatnonzero(near & series.has_next)
    index, segment = rows[:, None] + np.arange(-_SIDE, _SIDE + 1), series.segment[rows]
    inside = (index >= series.start[segment][:, None]) & (index < series.start[segment + 1][:, None] - 1)
    window = np.where(inside, cycles.take(index, mode="clip"), FOREVER)
    window.sort(axis=1)
    medians = window[np.arange(len(rows)), (inside.sum(axis=1) - 1) // 2]
    is_interval = of_intervals[series.code[rows]]
    medians[is_interval] = _without_holes(series, rows[is_interval], medians[is_interval])
    cycles[rows] = medians
    cycles[lasts[~lone]] = cycles[lasts[~lone] - 1]
    return cycles


def hold_until_next(points: Points) -> Array:
    """Flag the level points whose value holds from each reading until the next, as in a log of changes."""
    return points.pulse & points.stamped & ~points.end_stamped & points.are(*LEVELS)


def speak_for_intervals(points: Points) -> Array:
    """Flag the points whose readings each describe an interval, and not an instant."""
    return points.are(*INTERVALS) | (points.stamped & ~points.are(*STATES, *REGISTERS) & ~hold_until_next(points))


def of(series: Series, points: Points, alone: int) -> Array:
    sent = series.mark < Mark.OLD_FINAL
    real = series.keep(sent)
    cycles = learned(real, alone, speak_for_intervals(points)) if len(real) else np.zeros(0, np.int64)
    if real is not series:
        first, end = real.start[series.segment], real.start[series.segment + 1]
        cycles = np.where(first < end, np.r_[cycles, alone][np.maximum(np.cumsum(sent) - 1, first)], alone)
    declared = points.setting("collect_cycle", series.code, series.time)
    return np.where(declared > 0, declared.astype(np.int64) * SECOND, cycles) if declared.any() else cycles
