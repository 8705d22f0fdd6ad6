"""Repairs of a period's usage, spread over the slots of the base grid."""

import numpy as np

from meterlake.core.clock import SECOND
from meterlake.core.data_types import WITH_USAGE
from meterlake.fjd.points import Inputs, Points
from meterlake.fjd.series import Mark
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection


def periods(points: Points) -> Selection:
    usage = points.repairs_of("usage")
    return Selection.of(usage.keys, usage.code, usage.time, usage["time_end"])


def with_blank_slots(rows: Rows, slots: Rows, inputs: Inputs, points: Points, grid: str = "") -> Rows:
    """Add a row without a value for each of `slots` that `rows` lacks. `grid` defaults to `inputs.grid`."""
    calendar, blank = inputs.original.calendar, slots.outside(rows.instants())
    columns = {name: np.zeros(len(blank), rows[name].dtype) for name in rows.columns}
    multiplier = points.setting("multiplier", blank.code, blank.time)
    columns |= {
        "data_value": np.full(len(blank), np.nan),
        "slot_value": np.full(len(blank), np.nan),
        "multiplier": multiplier,
    }
    columns["collect_cycle"] += (calendar.ceil(grid or inputs.grid, blank.time + 1) - blank.time) // SECOND
    return Rows.merge([rows, blank.assign(**columns)])


def apply(rows: Rows, inputs: Inputs, points: Points, windows: Selection) -> Rows:
    """Apply the usage repairs in `windows` to the slots `rows`: ordinary ones, then overriding ones, oldest first."""
    repairs = points.repairs_of("usage").within(windows)
    repairs = repairs.take(points.are(*WITH_USAGE)[repairs.code])
    if not len(repairs):
        return rows
    calendar = inputs.original.calendar
    edges = [
        calendar.edges(inputs.grid, begin, end) for begin, end in zip(repairs.time, repairs["time_end"], strict=True)
    ]
    starts = [
        found[(found >= begin) & (found < end)]
        for found, begin, end in zip(edges, repairs.time, repairs["time_end"], strict=True)
    ]
    blank = Rows.of(rows.keys, np.repeat(repairs.code, list(map(len, starts))), np.concatenate(starts)).sorted()
    rows = with_blank_slots(rows, blank.take(~blank.repeats()), inputs, points)
    names = ("slot_value", "slot_flag", "coverage", "measured_share", "adjustment", "gap_edges")
    changed = {name: rows[name].copy() for name in names}
    value, measured, multiplier = changed["slot_value"], changed["measured_share"], rows["multiplier"]
    for row in np.lexsort((repairs["sequence"], repairs["override"])).tolist():
        slots = rows.inside(
            Selection.of(rows.keys, repairs.code[row : row + 1], repairs.time[row], repairs["time_end"][row])
        )
        open_slots = slots if repairs["override"][row] else slots[measured[slots] < 1]
        fixed = np.setdiff1d(slots, open_slots)
        remainder = repairs["value"][row] - (value[fixed] * multiplier[fixed]).sum()
        if not len(open_slots) or (len(fixed) and remainder * multiplier[slots[0]] < 0):
            continue
        weight = value[open_slots] * multiplier[open_slots]
        if changed["coverage"][open_slots].min() < 1 or not (np.all(weight >= 0) and weight.sum() > 0):
            weight = calendar.ceil(inputs.grid, rows.time[open_slots] + 1) - rows.time[open_slots]
        repaired = remainder * (weight / weight.sum()) / multiplier[open_slots]
        changed["adjustment"][open_slots] += repaired - np.nan_to_num(value[open_slots])
        value[open_slots], measured[open_slots], changed["gap_edges"][open_slots] = repaired, 0, 0
        changed["coverage"][open_slots], changed["slot_flag"][open_slots] = 1, Mark.REPAIRED
    return rows.assign(**changed)
