"""Measures gap filling on real usage: hides a measured stretch, fills it as the engine would, and compares."""

from collections.abc import Sequence

import numpy as np

from meterlake.core.answers import BacktestScore
from meterlake.core.clock import DAY, GRIDS, HOUR, SECOND
from meterlake.core.data_types import INTERVALS, USAGE_REGISTERS
from meterlake.core.errors import UsageError
from meterlake.fjd import registers, shapes
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array
from meterlake.frames.calendar import Calendar
from meterlake.query.points import KnownPoints, known_points
from meterlake.query.reader import Connection
from meterlake.storage.views.catalog import identifier

SHORTEST, LONGEST = 2 * HOUR, 3 * DAY
DEFAULT_POINTS = 20
NO_ERROR = 1e-9
"""An error below this share of the usage is rounding, so a ratio to it would mean nothing."""


def errors(
    edges: Array, usage: Array, measured: Array, cycle: int, calendar: Calendar, gaps: int, seed: int
) -> tuple[int, Array]:
    """How many gaps were tried; and their usage, our error and a straight line's.

    Slot k lies between edges k and k + 1.
    """
    rng, step = np.random.default_rng(seed), int(np.median(np.diff(edges)))
    dial, unmeasured = np.r_[1, 1 + np.cumsum(usage)], np.r_[0, np.cumsum(~measured)]
    stride = max(cycle // step, 1)
    is_reading = (np.r_[measured, True] & np.r_[True, measured]) | np.r_[measured[:1], np.zeros(len(measured), bool)]
    tried, totals = 0, np.zeros(3)
    for _ in range(gaps * 50):
        length = max(round(np.exp(rng.uniform(np.log(SHORTEST), np.log(LONGEST))) / step / stride), 2) * stride
        if tried == gaps or length + 2 >= len(usage):
            continue
        first = int(rng.integers(1, len(usage) - length))
        last = first + length
        total = dial[last] - dial[first]
        if unmeasured[last] != unmeasured[first] or total <= 0:
            continue
        near = np.arange(*np.searchsorted(edges, [edges[first] - shapes.LOOK_BACK, edges[last] + shapes.BESIDE + 1]))
        near = near[(is_reading[near] & ((near < first) | (near > last))) | (near == first) | (near == last)]
        knots = edges[first : last + 1]
        gap = shapes.Gap(knots, total, max(cycle, step), edges[near], dial[near])
        if shapes.is_shaped(length * step, step) and (course := shapes.similar_days([gap], calendar)[0]):
            filled = np.diff(course.shares) * total
        else:
            steps = np.diff(gap.time, append=gap.time[-1]), np.diff(gap.value, append=gap.value[-1])
            in_gap = np.full(len(knots), np.searchsorted(gap.time, knots[0]))
            filled = np.diff(registers.progress(*steps, in_gap, knots - knots[0]))
        line, truth = total * np.diff(knots) / (knots[-1] - knots[0]), usage[first:last]
        totals += total, np.abs(filled - truth).sum(), np.abs(line - truth).sum()
        tried += 1
    return tried, totals


def run(connection: Connection, names: Sequence[str], gaps: int, seed: int) -> list[BacktestScore]:
    grid, zone = connection.execute("SELECT lake_grid(), lake_zone()").fetchall()[0]
    known, calendar = known_points(connection, list(map(str, (*USAGE_REGISTERS, *INTERVALS)))), Calendar(zone)
    query = f"""SELECT epoch_us(data_time) AS time, data_value, measured_share = 1 AS measured, collect_cycle
        FROM {identifier(f"servicedata_{grid}")} WHERE building = ? AND meter = ? AND funcid = ? ORDER BY data_time"""
    results = []
    for key in list(map(KnownPoints(known).find, names)) or known[:DEFAULT_POINTS]:
        found = connection.sql(query, params=key.split(keyset.SEPARATOR)).fetchnumpy()
        tried, (total, ours, line) = 0, np.zeros(3)
        if len(found["time"]):
            edges = calendar.edges(grid, found["time"][0], found["time"][-1])
            slot, usage = np.searchsorted(edges, found["time"]), np.zeros(len(edges) - 1)
            measured = usage > 0
            usage[slot], measured[slot] = np.abs(found["data_value"]), found["measured"]
            cycle = max(int(np.median(found["collect_cycle"])) * SECOND, GRIDS[grid])
            tried, (total, ours, line) = errors(edges, usage, measured, cycle, calendar, gaps, seed)
        results.append(
            BacktestScore(
                point=keyset.label(key),
                gaps=tried,
                wape=float(ours / total) if tried else None,
                line_wape=float(line / total) if tried else None,
                ratio=float(ours / line) if line > NO_ERROR * total else None,
            )
        )
    if not results:
        raise UsageError("There is no Acc, Prepaid or Interval point to try", "", "Load some readings first.")
    return results
