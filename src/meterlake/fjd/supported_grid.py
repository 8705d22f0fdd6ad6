"""Finds the grid that each point is stored on, in a lake with `grid = "auto"`.

A point is stored by the day or the hour only if nothing about it calls for a finer grid: its type, its registry rows,
its repairs, and the times of its readings. A grid is named here by its place among the lake's grids, the finest 0.
"""

from collections.abc import Sequence

import numpy as np

from meterlake.core.clock import FOREVER, GRIDS, NEVER, SECOND
from meterlake.core.data_types import INTERVALS, LEVELS, USAGE_REGISTERS
from meterlake.core.quality import FINER_RATIO
from meterlake.fjd import stated
from meterlake.fjd.points import Activity, filled, in_force
from meterlake.frames.arrays import Array
from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import Rows, among
from meterlake.frames.selection import Selection
from meterlake.storage.table_files import TableFiles

RUN = 3
"""This many short steps in a row require a finer grid. A single extra reading makes only two short steps."""


def for_cycle(grids: Sequence[str], cycle: Array) -> Array:
    """The coarsest grid whose slots would not each hold several readings."""
    return np.searchsorted([GRIDS[grid] / FINER_RATIO for grid in grids[1:]], cycle, "right")


def for_cuts(grids: Sequence[str], calendar: Calendar, rows: Rows, begin: Array, end: Array) -> Array:
    """For each key, the coarsest grid that has an edge wherever one of its rows begins or ends."""
    found = np.full(len(rows.keys), len(grids) - 1)
    for time in (begin, end):
        at = np.flatnonzero((time > NEVER) & (time < FOREVER))
        for place in reversed(range(1, len(grids))) if len(at) else ():
            np.minimum.at(found, rows.code[at[calendar.floor(grids[place], time[at]) != time[at]]], place - 1)
    return found


def for_validity(grids: Sequence[str], calendar: Calendar, rows: Rows) -> Array:
    return for_cuts(grids, calendar, rows, filled(rows, "time_begin", NEVER), filled(rows, "time_end", FOREVER))


def _declared(grids: Sequence[str], settings: TableFiles, points: Selection, is_lone: Array) -> Array:
    """For each key, return the coarsest grid that its registry rows allow.

    States and pulse points stay on the finest grid, because spreading a coarse slot evenly would misstate them.
    """
    rows = settings.read(points, ["time_begin", "time_end", "data_type", "pulse", "collect_cycle", "finest_grid"])
    cycle = filled(rows, "collect_cycle", 0).astype(np.int64) * SECOND
    by_row = np.where(cycle > 0, for_cycle(grids, cycle), np.where(is_lone[rows.code], 0, len(grids) - 1))
    by_row[rows["pulse"] | ~among(rows.columns["data_type"], *USAGE_REGISTERS, *INTERVALS, *LEVELS)] = 0
    for grid in GRIDS:
        asks = among(rows.columns["finest_grid"], grid)
        by_row[asks] = np.minimum(by_row[asks], for_cycle(grids, np.array([GRIDS[grid]])))
    found = for_validity(grids, settings.calendar, rows) * (np.diff(rows.key_starts()) > 0)
    np.minimum.at(found, rows.code, by_row)
    return found


def at_most(
    grids: Sequence[str], settings: TableFiles, repairs: TableFiles, activity: Activity, points: Selection
) -> Array:
    """For each key, the coarsest grid that is allowed by all that is known without looking at its readings."""
    has_readings = activity.last > NEVER
    is_lone = activity.first == activity.last
    found = np.where(is_lone, len(grids) - 1, for_cycle(grids, activity.spacing)) * has_readings
    if not found.any():
        return found
    points = points.take(found[points.code] > 0)
    usage = in_force(repairs.read(points))
    usage = usage.take(among(usage.columns["kind"], "usage"))
    repaired = for_cuts(grids, repairs.calendar, usage, usage.time, filled(usage, "time_end", FOREVER))
    return np.minimum.reduce([found, repaired, _declared(grids, settings, points, is_lone)])


def for_readings(grids: Sequence[str], original: TableFiles, coarsest: Array, windows: Selection) -> Array:
    """For each key, return the finest grid that a run of readings, or a stated interval, in `windows` requires.

    `coarsest` is the grid that everything else allows, and limits the result. Only enough neighbouring readings are
    read to find the runs that require a finer grid than that.
    """
    reach = RUN * np.array([GRIDS[grid] for grid in grids])[coarsest[windows.code]]
    rows, found = original.read(windows.pad(reach, reach), []), coarsest.copy()
    if len(rows) > RUN:
        steps = np.where(np.diff(rows.code) == 0, np.diff(rows.time), FOREVER)
        longest = np.maximum.reduce([steps[skip : len(steps) - RUN + 1 + skip] for skip in range(RUN)])
        for place in reversed(range(1, len(grids))):
            code = rows.code[:-RUN][longest < GRIDS[grids[place]] / FINER_RATIO]
            found[code] = np.minimum(found[code], place - 1)
    rows = stated.read(original, windows, ["interval_seconds"])
    length = stated.lengths(rows)
    np.minimum.at(found, rows.code[length > 0], for_cycle(grids, length[length > 0]))
    return found
