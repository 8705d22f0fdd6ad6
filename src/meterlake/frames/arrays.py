"""Operations on NumPy arrays that hold many groups end to end."""

import math
from functools import cached_property
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]


_ROWS_FOR_A_BISECTION = 60
_ZEROS = np.zeros(1 << 22, np.int32)
_ZEROS.flags.writeable = False


def zeros(count: int) -> Array:
    """Return a read-only array of `count` int32 zeros. Unless `count` is very large, it is a view of a shared array."""
    return _ZEROS[:count] if count <= len(_ZEROS) else np.zeros(count, np.int32)


def clamp(values: Array | int, low: int, high: int) -> Array:
    """Limit `values` to the range from `low` to `high`, like `np.clip` but several times faster on small arrays."""
    return np.minimum(np.maximum(values, np.int64(low)), np.int64(high))


def run_starts(*columns: Array) -> Array:
    """Where each run of equal rows begins.

    >>> run_starts(np.array([4, 4, 7, 4])).tolist()
    [0, 2, 3]
    """
    first = np.zeros(len(columns[0]), bool)
    first[:1] = True
    for column in columns:
        first[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(first)


def run_lengths(starts: Array, total: int) -> Array:
    return np.diff(starts, append=total)


def last_of_runs(starts: Array, total: int) -> Array:
    return starts + run_lengths(starts, total) - 1


def run_lasts(*columns: Array) -> Array:
    """The last row of each run of equal rows."""
    return last_of_runs(run_starts(*columns), len(columns[0]))


def equal_runs(count: int, most: int) -> list[slice]:
    """Split `count` rows into the fewest slices of about equal size that have at most `most` rows each.

    >>> equal_runs(5, 4), equal_runs(0, 4)
    ([slice(0, 3, None), slice(3, 6, None)], [])
    """
    size = math.ceil(count / math.ceil(count / most)) if count else 1
    return [slice(at, at + size) for at in range(0, count, size)]


def expand(begin: Array, count: Array) -> Array:
    """Concatenate the ranges begin[i] .. begin[i] + count[i].

    >>> expand(np.array([5, 0]), np.array([2, 3])).tolist()
    [5, 6, 0, 1, 2]
    """
    index = np.repeat(begin - (np.cumsum(count) - count), count)
    index += np.arange(len(index))
    return index


def owners(count: Array) -> Array:
    """For each element of `expand(begin, count)`, return the index of the range that it came from."""
    return np.repeat(np.arange(len(count), dtype=np.int32), count)


def sum_by(group: Array, values: Array, groups: int) -> Array:
    """Each group's sum, added up in the order of the rows."""
    return np.bincount(group, values, groups).astype(float, copy=False)


def to_significant_digits(values: Array, digits: int = 15) -> Array:
    """Round away the last bits, which a multiplication by a decimal factor leaves wrong.

    >>> 1.1 * 3, to_significant_digits(np.array([1.1 * 3, 0.0])).tolist()
    (3.3000000000000003, [3.3, 0.0])
    """
    places = digits - 1 - np.floor(np.log10(np.abs(values), where=values != 0, out=np.zeros(len(values))))
    scale = 10.0 ** np.clip(places, 0, 22)  # the powers of ten that a double holds exactly
    return np.round(values * scale) / scale


def group_order(code: Array) -> Array:
    """Return the indices that stably sort `code`, an array of non-negative 32-bit integers.

    Runs of equal codes are sorted as single items, which makes it cheap to merge parts that are already sorted.
    """
    starts = run_starts(code)
    if len(starts) * 4 > len(code) and code.max() < 2**16:
        return np.argsort(code.astype(np.uint16), kind="stable")  # a radix sort
    packed = code[starts].astype(np.int64) << 32
    packed |= np.arange(len(starts))
    packed.sort()
    packed &= 0xFFFFFFFF
    if len(starts) == len(code):
        return packed
    return expand(starts[packed], run_lengths(starts, len(code))[packed])


class Timeline:
    """Finds instants among rows that are sorted by group and then time."""

    def __init__(self, group: Array, time: Array) -> None:
        self._group, self._time = group, time

    @cached_property
    def _range(self) -> tuple[int, int, int]:
        """A time before every row, the length of a span from there past every row, and the number of groups."""
        if not len(self._time):
            return 0, 2, 0
        floor = int(self._time.min()) - 1
        return floor, int(self._time.max()) - floor + 2, int(self._group.max()) + 1

    @cached_property
    def position(self) -> Array:
        """One number for each row that sorts as its group and time do."""
        return self._position(self._group, self._time)

    def _position(self, group: Array, time: Array) -> Array:
        _, span, groups = self._range
        if (groups + 1) * span >= 2**62:
            return group + 1j * time  # NumPy orders complex numbers by real part, then imaginary
        position = np.multiply(group, span, dtype=np.int64)
        position += time
        return position

    def _bisect(self, group: Array, time: Array, is_passed: np.ufunc) -> Array:
        """Binary-search each group's own rows. For a few instants, that is cheaper than computing `position`."""
        group = np.asarray(group, self._group.dtype)
        low, high = np.searchsorted(self._group, group), np.searchsorted(self._group, group, "right")
        for bit in reversed(range(int((high - low).max(initial=0)).bit_length())):
            further = low + (1 << bit)
            low = np.where((further <= high) & is_passed(self._time.take(further - 1, mode="clip"), time), further, low)
        return low

    def _search(self, group: Array, time: Array, side: Literal["left", "right"]) -> Array:
        if len(self._time) > _ROWS_FOR_A_BISECTION * (np.size(group) + 500) and "position" not in vars(self):
            return self._bisect(group, time, np.less if side == "left" else np.less_equal)
        floor, span, groups = self._range
        probe = self._position(np.minimum(group, groups), clamp(time, floor, floor + span - 1))
        return np.searchsorted(self.position, probe, side)

    def before(self, group: Array, time: Array) -> Array:
        """How many rows come before each instant: the index of the first row at or after it."""
        return self._search(group, time, "left")

    def through(self, group: Array, time: Array) -> Array:
        """How many rows come before or at each instant."""
        return self._search(group, time, "right")
