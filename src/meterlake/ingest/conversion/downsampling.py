"""Chooses the readings of a densely read point that can be dropped with little loss of information."""

import numpy as np

from meterlake.core.clock import MINUTE
from meterlake.frames.arrays import Array, run_lasts, run_lengths, run_starts
from meterlake.frames.rows import Rows

ABSOLUTE, RELATIVE = 0.09, 0.01


def _firsts(rows: Rows) -> Array:
    return run_starts(rows.code, rows.time // MINUTE)


def repeats(rows: Rows) -> Array:
    """Return a mask of the readings that are, like the reading before them, close to the first of their minute.

    The first reading of each minute and the last of each point are never marked.
    """
    value, firsts = rows["data"], _firsts(rows)
    anchor = np.repeat(value[firsts], run_lengths(firsts, len(rows)))
    distance = np.abs(value - anchor)
    near = (distance == 0) | ((distance < ABSOLUTE) & (distance < RELATIVE * np.abs(anchor)))
    near[1:] &= near[:-1].copy()
    near[firsts] = near[run_lasts(rows.code)] = False
    return near


def surplus(rows: Rows, slots: Array) -> Array:
    """Return a mask of the readings to drop: all but each minute's first, and each slot's last, lowest and highest.

    `slots` gives the slot of each row.
    """
    spare = ~extremes(rows, slots)
    spare[_firsts(rows)] = spare[run_lasts(rows.code, slots)] = False
    return spare


def extremes(rows: Rows, periods: Array) -> Array:
    """Whether each reading is its period's first lowest or first highest. `periods` is each row's period."""
    starts = run_starts(rows.code, periods)
    period = np.repeat(np.arange(len(starts)), run_lengths(starts, len(rows)))
    found = np.zeros(len(rows), bool)
    for sign in (1, -1):
        found[np.lexsort((sign * rows["data"], period))[starts]] = True
    return found
