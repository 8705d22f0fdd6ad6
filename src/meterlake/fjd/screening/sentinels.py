"""The values that devices and exports send in place of a reading."""

import numpy as np

from meterlake.frames.arrays import Array

_BITS = (15, 16, 23, 24, 31, 32, 47, 48, 63, 64)
_DECIMALS = range(5)
"""A device's integer may have been scaled to this many decimal places, as 65535 is to 6553.5."""
SMALLEST = 99
"""Scaled values below this, such as 6.5535 and 9.99, are too likely to be real."""
LARGEST_ROUND = 1e8
"""From this size on, a power of ten is more likely a rounded 99999999 than a real reading."""
HUGE = 1e15
"""From here on a double has no decimals left. Nothing that is metered gets so far; 3.4e38 and 1e20 mean "no value"."""


def _known() -> Array:
    ends = [2**bits + offset for bits in _BITS for offset in (-3, -2, -1, 0)]
    nines = [10**digits - 1 for digits in range(2, 16)]
    scaled = [number / 10**places for number in (*ends, *nines) for places in _DECIMALS]
    sizes = np.array([size for size in scaled if SMALLEST <= size < HUGE])
    # Some have passed through single precision. It rounds rows of nines to 10,000 and the like, which may be real.
    single = sizes.astype(np.float32).astype(float)
    sizes = np.r_[sizes, single[(single >= LARGEST_ROUND) | (single % 1000 != 0)]]
    return np.unique(np.r_[sizes[sizes != SMALLEST], -sizes, -1, -127, -128])


def _hash(values: Array) -> Array:
    return (values.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(48)).view(np.int64)


_KNOWN = _known()
_MAY_BE_KNOWN = np.bincount(_hash(_KNOWN), minlength=2**16) > 0


def is_sentinel(values: Array) -> Array:
    """Whether each is the end of an integer's range, all nines, -1, or absurdly large.

    >>> is_sentinel(np.array([65535, 214748364.7, -9999, 999.9, -1, 3.4e38, 65000, 99, 0])).astype(int).tolist()
    [1, 1, 1, 1, 1, 1, 0, 0, 0]
    """
    values = np.asarray(values, float)
    found = _MAY_BE_KNOWN.take(_hash(values))
    at = np.flatnonzero(found)
    found[at] = _KNOWN.take(np.searchsorted(_KNOWN, values[at]), mode="clip") == values[at]
    if len(values) and max(values.max(), -values.min()) >= HUGE:
        found |= np.abs(values) >= HUGE
    return found
