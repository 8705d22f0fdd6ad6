"""Finds the few steps that the rules must look at, with whole-array operations. Every other step is plain usage."""

from typing import NamedTuple

import numpy as np

from meterlake.core.clock import DAY, HOUR
from meterlake.fjd.register_rules.rates import GAP_STEPS, JUMP_FACTOR
from meterlake.fjd.register_rules.readings import NOT_FOUND
from meterlake.fjd.register_rules.rises import STANDSTILL, Rises
from meterlake.frames.arrays import Array, last_of_runs, run_starts

REACH = 4
"""Whether a step is a suspect depends on no more than this many readings on each side."""
STEEP_FACTOR = 10
"""A step of this many times its neighbours' size stands out."""
STANDS_OUT_FACTOR = 4
"""On a dial that moves both ways, so does one of this many times the median around it."""
SWAP_FACTOR_AT_NEW_SETTINGS = 100
"""A point's settings often change with its meter, so there a rise at this many times the high rate is a swap."""
SWAP_FACTOR_AT_RECORD = 1000
"""Next to a swap record it takes more, since such a rise contradicts what a person wrote down."""


def find_falls(value: Array, dial_starts: Array) -> Array:
    """The readings that are lower than the one before on the same dial.

    >>> find_falls(np.array([5, 6, 2, 3, 1]), dial_starts=np.array([0, 4, 5])).tolist()
    [2]
    """
    falls = np.flatnonzero(value[1:] < value[:-1]) + 1
    return falls[~np.isin(falls, dial_starts)]


def _steps(time: Array, value: Array, dial_starts: Array, max_rate: Array) -> tuple[Array, Array]:
    """The step up to each reading, 0 at the start of a dial; and whether it is over the declared limit."""
    step = np.diff(value, prepend=value[:1])
    step[dial_starts[:-1]] = 0
    return step, (max_rate > 0) & (np.abs(step) * HOUR > max_rate * np.diff(time, prepend=time[:1]))


def _around(column: Array, dial_starts: Array, index: Array, offsets: range) -> Array:
    """A row of a column's values for each offset from these readings; 0 where that is on another dial."""
    dial = np.searchsorted(dial_starts, index, "right")
    near = index + np.array(offsets)[:, None]
    return column.take(near, mode="clip") * ((near >= dial_starts[dial - 1]) & (near < dial_starts[dial]))


def find_signed_steps(time: Array, value: Array, dial_starts: Array, max_rate: Array) -> Array:
    """The readings that end a step which stands out on a dial that may move both ways.

    >>> value = np.array([50.0, 47, 44, 45, 900, 46, 43, 40])
    >>> find_signed_steps(np.arange(8), value, np.array([0, 8]), np.zeros(8)).tolist()
    [4, 5]
    """
    step, over_limit = _steps(time, value, dial_starts, max_rate)
    moving, size = np.flatnonzero(step), np.abs(step)
    median = np.sort(_around(size, dial_starts, moving, range(1 - REACH, REACH)), axis=0)[REACH - 1]
    at_zero = (value[moving] == 0) | (value[moving - 1] == 0)
    return moving[(size[moving] > STANDS_OUT_FACTOR * median) | at_zero | over_limit[moving]]


def find_counter_steps(time: Array, value: Array, dial_starts: Array, max_rate: Array) -> Array:
    """The readings that end a fall of a counter, or a rise that stands alone.

    >>> value = np.array([0.0, 1, 2, 900, 901, 0, 1])
    >>> find_counter_steps(np.arange(7), value, np.array([0, 7]), np.zeros(7)).tolist()
    [3, 5, 6]
    """
    step, over_limit = _steps(time, value, dial_starts, max_rate)
    moving = np.flatnonzero(step)
    beside = _around(step, dial_starts, moving, range(-1, 2, 2)).max(axis=0, initial=0)
    return moving[(step[moving] < 0) | (step[moving] > STEEP_FACTOR * beside) | over_limit[moving]]


class Standstills(NamedTuple):
    """The first and the last reading of each run of equal ones."""

    first: Array
    last: Array

    def first_of(self, readings: Array) -> Array:
        """The start of the standstill that ends at each reading; the reading itself if none does."""
        return _look_up(readings, self.last, self.first)

    def last_of(self, readings: Array) -> Array:
        """The end of the standstill that starts at each reading; the reading itself if none does."""
        return _look_up(readings, self.first, self.last)


def _look_up(wanted: Array, keys: Array, values: Array) -> Array:
    at = np.searchsorted(keys, wanted)
    return np.where(np.r_[keys, NOT_FOUND][at] == wanted, np.r_[values, NOT_FOUND][at], wanted)


class RiseSearch:
    """The search for suspect rises, among the readings that the falls left in use.

    `dial_starts` says where each dial's readings start, and lastly their number.
    """

    def __init__(self, time: Array, value: Array, dial_starts: Array) -> None:
        self.time, self.value, self.dial_starts = time, value, dial_starts
        self.rise = np.diff(value, prepend=value[0])
        """The step up to each reading; NaN at the start of a dial."""
        self.rise[dial_starts[:-1]] = np.nan
        repeats = np.flatnonzero(self.rise == 0)
        runs = run_starts(repeats - np.arange(len(repeats)))
        self.standstills = Standstills(repeats[runs] - 1, repeats[last_of_runs(runs, len(repeats))])

    def find(self, max_rate: Array, burst_ceiling: Array, any_prepaid: bool, likely_swaps: Array) -> Array:
        """The readings that end a rise which some rule might object to. The limits are those at each reading."""
        time, value, still, apart = self.time, self.value, self.standstills, np.diff(self.time)
        padded = np.zeros(len(time) + 1, bool)  # a standstill or a swap may point one past the last reading
        suspect = padded[:-1]
        suspect[1:] = value[1:] > JUMP_FACTOR * np.abs(value[:-1])
        padded[still.last[time[still.last] - time[still.first] >= STANDSTILL] + 1] = True
        padded[likely_swaps] = True
        if any_prepaid:
            suspect |= value == 0
        if max_rate.any():
            suspect[1:] |= (max_rate[1:] > 0) & (self.rise[1:] * HOUR > max_rate[1:] * apart)
        suspect[self._steep(burst_ceiling, apart)] = suspect[self._after_long_gaps(apart)] = True
        return np.flatnonzero(suspect & (self.rise > 0))

    def _beside(self, after: Array) -> tuple[Array, Array]:
        """For the steps before and after these, their rises and their hours; NaN where the dial has no such step."""
        index = np.array([after - 1, np.minimum(after + 1, len(self.time) - 1)])
        rises = np.where(index != after, self.rise[index], np.nan)
        return rises, np.where(np.isnan(rises), np.nan, (self.time[index] - self.time[index - 1]) / HOUR)

    def _steep(self, burst_ceiling: Array, apart: Array) -> Array:
        """Rises that are more than an appliance could draw, and far steeper than a step beside them."""
        if not burst_ceiling.any():
            return np.zeros(0, np.int64)
        ceiling = burst_ceiling[1:]
        after = np.flatnonzero((self.rise[1:] * HOUR > ceiling * apart) & (ceiling > 0)) + 1
        rises, hours = self._beside(after)
        rate = self.rise[after] * HOUR / (self.time[after] - self.time[after - 1])
        return after[rate > STEEP_FACTOR * np.fmin(*(rises / hours))]

    def _after_long_gaps(self, apart: Array) -> Array:
        after = np.flatnonzero(apart >= DAY) + 1
        hours = (self.time[after] - self.time[after - 1]) / HOUR
        return after[hours >= GAP_STEPS * np.fmin(*self._beside(after)[1])]

    def describe(self, after: Array, prepaid: Array, at_record: Array, at_new_settings: Array) -> Rises:
        """The rises that end at the readings `after`.

        `prepaid` says which of them are of a balance. The last two are the readings at which a swap is likely.
        """
        still_since = self.standstills.first_of(after - 1)
        next_dial = np.searchsorted(self.dial_starts, after, "right")
        # A balance that has dropped to zero is still the newest value, however often the zero is repeated.
        last_repeat = np.where(prepaid & (self.value[after] == 0), self.standstills.last_of(after), after)
        return Rises(
            still_since=still_since,
            before=after - 1,
            after=after,
            last_repeat=last_repeat,
            from_start=still_since == self.dial_starts[next_dial - 1],
            is_newest=last_repeat + 1 == self.dial_starts[next_dial],
            swap_factor=np.select(
                [np.isin(after, at_record), np.isin(after, at_new_settings)],
                [SWAP_FACTOR_AT_RECORD, SWAP_FACTOR_AT_NEW_SETTINGS],
            ),
        )


def renumbered(rises: Rises, kept: Array) -> Rises:
    """Rises found among the readings `kept`, with indices into all the readings."""
    return rises._replace(
        still_since=kept[rises.still_since],
        before=kept[rises.before],
        after=kept[rises.after],
        last_repeat=kept[rises.last_repeat],
    )
