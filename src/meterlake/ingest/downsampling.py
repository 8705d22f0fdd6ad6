"""Which readings of a dense point can go without changing what it says."""

import numpy as np

from meterlake.core.clock import MINUTE
from meterlake.frames.arrays import Array, run_lasts, run_lengths, run_starts, sum_by
from meterlake.frames.rows import Rows

ABSOLUTE, RELATIVE = 0.09, 0.01
MEAN_TOLERANCE = 0.001
"""The share by which leaving readings out may move a slot's mean: less than a meter of class 0.2 can tell."""


def _firsts(rows: Rows) -> Array:
    return run_starts(rows.code, rows.time // MINUTE)


def repeats(rows: Rows) -> Array:
    """Readings that, like the one before, are near the first of their minute. Each point's last one always stays."""
    value, firsts = rows["data"], _firsts(rows)
    anchor = np.repeat(value[firsts], run_lengths(firsts, len(rows)))
    distance = np.abs(value - anchor)
    near = (distance == 0) | ((distance < ABSOLUTE) & (distance < RELATIVE * np.abs(anchor)))
    near[1:] &= near[:-1].copy()
    near[firsts] = near[run_lasts(rows.code)] = False
    return near


def surplus(rows: Rows, slots: Array) -> Array:
    """All but each minute's first reading, and each slot's last, lowest and highest. `slots` is each row's slot."""
    value, starts = rows["data"], run_starts(rows.code, slots)
    slot = np.repeat(np.arange(len(starts)), run_lengths(starts, len(rows)))
    spare = np.ones(len(rows), bool)
    spare[_firsts(rows)] = spare[run_lasts(slot)] = False
    for sign in (1, -1):
        spare[np.lexsort((sign * value, slot))[starts]] = False
    return spare


def _means(slot: Array, time: Array, value: Array) -> Array:
    """For each slot, numbered from 0, the mean of its readings and the mean over time of the line through them."""
    count = slot[-1] + 1
    length = np.diff(time) * (slot[1:] == slot[:-1])
    area = sum_by(slot[1:], length * (value[1:] + value[:-1]) / 2, count)
    over_time = area / np.maximum(sum_by(slot[1:], length.astype(float), count), 1)
    return np.array([sum_by(slot, value, count) / np.bincount(slot), over_time])


def would_move_mean(rows: Rows, slots: Array, spare: Array) -> Array:
    """Whether each row's slot would have another mean without the `spare` rows, as it does if the point is spiky."""
    if not len(rows):
        return np.zeros(0, bool)
    starts = run_starts(rows.code, slots)
    slot = np.repeat(np.arange(len(starts)), run_lengths(starts, len(rows)))
    before = _means(slot, rows.time, rows["data"])
    after = _means(slot[~spare], rows.time[~spare], rows["data"][~spare])
    return (np.abs(after - before) > MEAN_TOLERANCE * np.abs(before)).any(axis=0)[slot]
