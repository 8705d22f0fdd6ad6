"""Computes the extra columns that a slot of an hour or a day needs in order to be spread over the base grid."""

import numpy as np

from meterlake.core.clock import GRIDS, SECOND
from meterlake.core.quality import FINER_RATIO, Flag
from meterlake.fjd.slots import Slots
from meterlake.frames.arrays import Array
from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection


def columns(slots: Slots, data_flag: Array, base: str) -> dict[str, Array]:
    """Return `lacks_before` and `lacks_after`, the seconds without data at each end of a slot, and `data_flag`.

    `data_flag` is adjusted to the flag that the value at the slot's start would have on the grid `base`.
    """
    before, after = np.zeros(len(slots)), np.zeros(len(slots))
    at = np.flatnonzero((slots.covered > 0) & (slots.covered < slots.length))
    since, until = slots.covered_span(at)
    before[at], after[at] = (since - slots.start[at]) / SECOND, (slots.start[at] + slots.length[at] - until) / SECOND
    is_between = (data_flag == 0) & (slots.into[slots.left] > 0) & (slots.cycle > FINER_RATIO * GRIDS[base])
    data_flag = np.where(is_between, np.int8(Flag.FINER_THAN_THE_COLLECT_CYCLE), data_flag)
    return {"lacks_before": before, "lacks_after": after, "data_flag": data_flag}


def with_estimated_time(rows: Rows, estimated: Selection, calendar: Calendar, grid: str) -> Rows:
    """Reduce `lacks_before` and `lacks_after` in `rows` by the time that an estimate or a repair has filled."""
    is_partial = (rows["coverage"] > 0) & (rows["coverage"] < 1)
    before, after = rows["lacks_before"] * is_partial, rows["lacks_after"] * is_partial
    if len(estimated) and len(at := np.flatnonzero(is_partial & (rows["measured_share"] < rows["coverage"]))):
        begin, end = rows.time[at], calendar.ceil(grid, rows.time[at] + 1)
        first, count = estimated.overlapping(rows.code[at], begin, end)
        at, begin, end, first, count = (values[count > 0] for values in (at, begin, end, first, count))
        # A partial slot that lacks nothing at either end had no reading, and holds only the estimate.
        had_no_reading = (before[at] + after[at] == 0) & (rows["measured_share"][at] == 0)
        for lacks, left in ((before, estimated.begin[first] - begin), (after, end - estimated.end[first + count - 1])):
            seconds = np.maximum(left, 0) / SECOND
            lacks[at] = np.where(had_no_reading, seconds, np.minimum(lacks[at], seconds))
    return rows.assign(lacks_before=before, lacks_after=after)
