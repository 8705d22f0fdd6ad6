"""Picks the moves that might not be plain usage, with whole-array operations. The model looks at no others."""

from collections.abc import Callable

import numpy as np

from meterlake.core.clock import DAY, HOUR
from meterlake.fjd.dials import costs
from meterlake.fjd.dials.readings import NET, SENT, Runs, Suspects
from meterlake.frames.arrays import Array

REACH = 4
"""Whether a move is a suspect depends on this many readings on each side, and on how long the dial had stood still."""
STEEP = 10
"""A rise is suspect if it is this many times a step beside it, and exceeds the reading divided by this number."""
STANDS_OUT = 4
"""On a dial that moves both ways, a step stands out if it is this many times the median around it."""
TICKS = 2.5
"""A dial's first or last move does not stand out if it is under this many units of the readings' last digit."""

Setting = Callable[[str, Array | slice], Array]
"""Gives a numeric setting, or the `declared` behaviour, at each of some readings."""


def _around(column: Array, dial_starts: Array, index: Array, offsets: range) -> Array:
    """A row of a column's values for each offset from these readings; NaN where that is no step of the same dial."""
    dial = np.searchsorted(dial_starts, index, "right")
    near = index + np.array(offsets)[:, None]
    return np.where((near > dial_starts[dial - 1]) & (near < dial_starts[dial]), column.take(near, mode="clip"), np.nan)


def _median_around(column: Array, dial_starts: Array, index: Array) -> Array:
    around = np.sort(_around(column, dial_starts, index, range(1 - REACH, REACH)), axis=0)
    return around[(np.count_nonzero(~np.isnan(around), axis=0) - 1) // 2, np.arange(len(index))]


def _last_digit(one: Array, other: Array) -> Array:
    """The unit of the last decimal place that either reading needs: at most 1, and 0 beyond six places.

    >>> _last_digit(np.array([20.5, 300, 1 / 3]), np.array([20.51, 400, 1])).tolist()
    [0.01, 1.0, 0.0]
    """
    digit = np.zeros(len(one))
    for places in range(6, -1, -1):
        digit[(np.round(one, places) == one) & (np.round(other, places) == other)] = 10.0**-places
    return digit


def standstills(step: Array, dial_starts: Array) -> tuple[Array, Array]:
    """The first and the last reading of each run of two or more equal ones, given the step up to each reading."""
    repeats = np.setdiff1d(np.flatnonzero(step == 0), dial_starts, assume_unique=True)
    breaks = np.flatnonzero(np.diff(repeats) > 1)
    return np.r_[repeats[:1], repeats[breaks + 1]] - 1, np.r_[repeats[breaks], repeats[-1:]]


def _first_hand_readings(step: Array, apart: Array, dial_starts: Array, swaps: Array) -> Array:
    """Find the plausible readings that are a new meter's only one so far, a day or more after its swap record.

    The new meter has no pace of its own yet, so the reading is compared with the old meter's last two steps. If the old
    meter had stopped, any reading is plausible.
    """
    swaps = swaps[np.isin(swaps + 2, dial_starts) & ~np.isin(swaps + 1, dial_starts)]
    found = swaps[apart[swaps + 1] >= DAY] + 1
    old_steps, old_times = (_around(column, dial_starts, found - 2, range(-1, 1)) for column in (step, apart))
    old_rate = np.fmax(*np.abs(old_steps / old_times))
    return found[(old_rate == 0) | (step[found] <= STEEP * old_rate * apart[found])]


def find(time: Array, value: Array, dial_starts: Array, swaps: Array, setting: Setting) -> Array:
    """The readings that end a suspect move.

    `dial_starts` says where each dial starts, and lastly the readings' number. `swaps` are those that follow a swap.

    >>> nothing_declared = lambda _, index: np.zeros(7)[index]
    >>> value = np.array([500.0, 501, 0, 503, 504, 560, 562])
    >>> find(np.arange(7) * HOUR, value, np.array([0, 7]), np.zeros(0, int), nothing_declared).tolist()
    [2, 3, 5]
    """
    step, apart = np.diff(value, prepend=value[:1]), np.diff(time, prepend=time[:1])
    step[dial_starts[:-1]] = 0
    size, every = np.abs(step), slice(None)
    suspect, steep = step < 0, np.r_[False, STEEP * size[1:] > np.abs(value[:-1])]
    if len(swaps):
        steep[_first_hand_readings(step, apart, dial_starts, swaps)] = False
    if (ceiling := setting("burst_ceiling", every)).any():
        steep |= (size * HOUR > ceiling * apart) & (ceiling > 0)
    found = np.flatnonzero(steep & (step > 0))
    beside = np.fmin(*_around(step, dial_starts, found, range(-1, 2, 2)))
    suspect[found[~(STEEP * beside > step[found])]] = True
    if len(found := np.flatnonzero((setting("declared", every) == NET) & (size > 0))):
        at_zero = (value[found] == 0) | (value[found - 1] == 0)
        suspect[found] = at_zero | (size[found] > STANDS_OUT * _median_around(size, dial_starts, found))
    if (max_rate := setting("max_rate", every)).any():
        suspect |= (max_rate > 0) & (size * HOUR > max_rate * apart)
    found = np.flatnonzero(apart >= DAY)
    suspect[
        found[apart[found] >= costs.LONG_GAP_STEPS * np.fmin(*_around(apart, dial_starts, found, range(-1, 2, 2)))]
    ] = True
    if (rule_begin := setting("rule_begin", every)).min() < rule_begin.max():
        suspect[1:] |= rule_begin[1:] != rule_begin[:-1]
    first, last = standstills(step, dial_starts)
    suspect[last[(time[last] - time[first] >= DAY) & (last + 1 < len(value))] + 1] = True
    # Nothing may bear out a dial's first and last move, which may also be a swap record's.
    ends = np.r_[dial_starts[:-1] + 1, dial_starts[1:] - 1].clip(0, len(value) - 1)
    # A slow dial rests between ticks of its last digit, and a tick is no leap beside a rest.
    ends = ends[size[ends] > TICKS * _last_digit(value[ends], value[ends - 1])]
    suspect[ends[size[ends] > STEEP**2 * np.fmax(*_around(size, dial_starts, ends, range(-1, 2, 2)))]] = True
    return np.flatnonzero(suspect & (size > 0))


def as_runs(time: Array, value: Array, origin: Array, dial_starts: Array) -> tuple[Runs, Array]:
    """The runs of equal readings, and the reading at which each starts. What a person gave is a run by itself."""
    is_new = np.ones(len(value) + 1, bool)
    is_new[1:-1] = value[1:] != value[:-1]
    given = np.flatnonzero(origin != SENT)
    is_new[dial_starts] = is_new[given] = is_new[given + 1] = True
    starts = np.flatnonzero(is_new)
    first = starts[:-1]
    return Runs(value[first], time[first], time[starts[1:] - 1], np.diff(starts), origin[first]), starts


def described(found: Array, time: Array, starts: Array, dial_starts: Array, setting: Setting) -> Suspects:
    """The suspects that end at the readings `found`, for the runs that begin at `starts`."""
    dial = np.searchsorted(dial_starts, found, "right")
    run, first, end = (np.searchsorted(starts, index) for index in (found, dial_starts[dial - 1], dial_starts[dial]))
    cycle = _median_around(np.diff(time, prepend=time[:1]), dial_starts, found)
    modulus, max_rate, ceiling = (
        setting(name, found).astype(float) for name in ("rollover", "max_rate", "burst_ceiling")
    )
    declared = setting("declared", found).astype(np.int64)
    is_new = setting("rule_begin", found) != setting("rule_begin", found - 1)
    return Suspects(run, first, end - 1, declared, cycle, modulus, max_rate, ceiling, is_new)
