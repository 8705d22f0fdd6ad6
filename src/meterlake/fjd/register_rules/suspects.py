"""Finds the few steps that the rules must look at, with whole-array operations. Every other step is plain usage."""

from typing import NamedTuple

import numpy as np

from meterlake.core.clock import HOUR
from meterlake.fjd.register_rules.rates import JUMP_FACTOR
from meterlake.fjd.register_rules.readings import NOT_FOUND
from meterlake.fjd.register_rules.rises import STANDSTILL, Rises
from meterlake.frames.arrays import Array, last_of_runs, run_starts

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

    def find(self, max_rate: Array, any_prepaid: bool, likely_swaps: Array) -> Array:
        """The readings that end a rise which some rule might object to. `max_rate` is that at each reading."""
        time, value, still = self.time, self.value, self.standstills
        padded = np.zeros(len(time) + 1, bool)  # a standstill or a swap may point one past the last reading
        suspect = padded[:-1]
        suspect[1:] = value[1:] > JUMP_FACTOR * np.abs(value[:-1])
        padded[still.last[time[still.last] - time[still.first] >= STANDSTILL] + 1] = True
        padded[likely_swaps] = True
        if any_prepaid:
            suspect |= value == 0
        if max_rate.any():
            suspect[1:] |= (max_rate[1:] > 0) & (self.rise[1:] * HOUR > max_rate[1:] * np.diff(time))
        return np.flatnonzero(suspect & (self.rise > 0))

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
