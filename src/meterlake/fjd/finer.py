"""Puts points on a grid that is finer than the project's, so that the finer slots sum to the coarser ones.

The readings are cut at the finer edges, with gaps shaped as on the project's grid. Repairs of usage and estimates are
decided on the project's grid alone; here each slot only hands them down to its parts.
"""

import numpy as np

from meterlake.checks import integrity
from meterlake.core.clock import HOUR
from meterlake.core.data_types import ESTIMABLE, INTERVALS, MEANS, USAGE_REGISTERS
from meterlake.core.quality import Flag
from meterlake.fjd import adjustments, estimates
from meterlake.fjd.grid import Outputs, Unit
from meterlake.fjd.points import Inputs, Points
from meterlake.frames.arrays import Array, expand, owners, sum_by
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.storage.table_files import Edit, TableFiles

_ROUNDING = 1e-9
"""A slot whose coverage exceeds that of its parts by less than this has no estimate in it."""
_DIAL_ROUNDING = 1e-5
"""Usage is a difference of dial values, so the audit's scale includes this share of the dial."""
_COARSER_COLUMNS = (
    "slot_value",
    "adjustment",
    "slot_flag",
    "coverage",
    "measured_share",
    "multiplier",
    "collect_cycle",
)


def _usage(rows: Rows) -> Array:
    return np.nan_to_num(rows["slot_value"]) * rows["multiplier"]


class _Refinement:
    def __init__(self, inputs: Inputs, points: Points, grid: str, coarser_grid: str) -> None:
        self.inputs, self.points = inputs, points
        self.grid, self.coarser_grid = grid, coarser_grid
        self.calendar = inputs.original.calendar

    def _length(self, grid: str, slots: Rows) -> Array:
        return self.calendar.ceil(grid, slots.time + 1) - slots.time

    def _parts(self, rows: Rows, slots: Rows) -> tuple[Array, Array]:
        """The positions of the rows that lie in these coarser slots, and for each its slot."""
        at = rows.inside(self.calendar.align(self.coarser_grid, slots.instants()))
        parts = rows.select([]).take(at)
        starts = Rows.of(rows.keys, parts.code, self.calendar.floor(self.coarser_grid, parts.time))
        return at, slots.inside(starts.instants())[np.cumsum(~starts.repeats()) - 1]

    def _with_every_part(self, rows: Rows, slots: Rows) -> Rows:
        ends = slots.time + self._length(self.coarser_grid, slots)
        edges, index = self.calendar.locate(self.grid, np.r_[slots.time, ends - 1])
        first, last = np.split(index, 2)
        parts = Rows.of(rows.keys, slots.code[owners(last - first + 1)], edges[expand(first, last - first + 1)])
        return adjustments.with_blank_slots(rows, parts, self.inputs, self.points, self.grid)

    def with_repairs(self, rows: Rows, coarser: Rows) -> Rows:
        """Distribute the usage of each repaired `coarser` slot over its parts in `rows`.

        The parts keep their proportions if all are fully covered and none is negative. Otherwise, or if their total is
        zero, the usage is divided by their length.
        """
        slots = coarser.within(adjustments.periods(self.points))
        slots = slots.take((slots["slot_flag"] == Flag.REPAIRED) & (slots["measured_share"] == 0))
        if not len(slots := slots.take(slots["coverage"] == 1)):
            return rows
        rows = self._with_every_part(rows, slots)
        at, slot = self._parts(rows, slots)
        parts = rows.take(at)
        weight = _usage(parts)
        is_unfit = (parts["coverage"] < 1) | (weight < 0)
        keeps_shape = (sum_by(slot, is_unfit, len(slots)) == 0) & (sum_by(slot, weight, len(slots)) > 0)
        weight = np.where(keeps_shape[slot], weight, self._length(self.grid, parts))
        value = _usage(slots)[slot] * (weight / sum_by(slot, weight, len(slots))[slot]) / parts["multiplier"]
        adjustment = parts["adjustment"] + value - np.nan_to_num(parts["slot_value"])
        quality = {"slot_flag": Flag.REPAIRED, "coverage": 1, "measured_share": 0, "gap_edges": 0}
        return _changed(rows, at, slot_value=value, adjustment=adjustment, **quality)

    def with_estimates(self, rows: Rows, coarser: Rows) -> Rows:
        """Spread the estimated usage of each `coarser` slot evenly over the time that its parts in `rows` lack.

        The estimated usage is the slot's usage minus the sum of its parts.
        """
        slots = coarser.take(self.points.are(*ESTIMABLE)[coarser.code] & (coarser["measured_share"] < 1))
        at, slot = self._parts(rows, slots)
        parts, length = rows.take(at), self._length(self.coarser_grid, slots)
        covered = sum_by(slot, parts["coverage"] * self._length(self.grid, parts), len(slots))
        slots = slots.assign(
            estimate=_usage(slots) - sum_by(slot, _usage(parts), len(slots)),
            estimated_time=slots["coverage"] * length - covered,
        )
        if not len(slots := slots.take(slots["estimated_time"] > _ROUNDING * length)):
            return rows
        rows = self._with_every_part(rows, slots)
        at, slot = self._parts(rows, slots)
        is_lacking = rows["coverage"][at] < 1
        at, slot = at[is_lacking], slot[is_lacking]
        parts = rows.take(at)
        length = self._length(self.grid, parts)
        lacking = (1 - parts["coverage"]) * length
        share = lacking / sum_by(slot, lacking, len(slots))[slot]
        value = (_usage(parts) + slots["estimate"][slot] * share) / parts["multiplier"]
        coverage = np.minimum((parts["coverage"] + slots["estimated_time"][slot] * share / length).round(12), 1)
        is_interval = self.points.are(*INTERVALS)[parts.code]
        was_read = ~is_interval & (parts["received"] > 0) & ~np.isnan(parts["data_value"])
        restated = np.where(is_interval, value, value * HOUR / (coverage * length))
        return _changed(
            rows,
            at,
            slot_value=value,
            slot_flag=np.where(parts["slot_flag"] == Flag.REPAIRED, Flag.REPAIRED, Flag.ESTIMATED),
            coverage=coverage,
            collect_cycle=np.where(parts["coverage"] > 0, parts["collect_cycle"], slots["collect_cycle"][slot]),
            data_value=np.where(was_read, parts["data_value"], restated),
            data_flag=np.where(was_read, parts["data_flag"], Flag.ESTIMATED),
        )

    def with_dial_estimates(self, rows: Rows, coarser: Rows) -> Rows:
        """Spread each `coarser` slot that holds a register's estimate evenly over all of its parts in `rows`."""
        asked = self.calendar.align(self.coarser_grid, estimates.requested(self.points))
        slots = coarser.within(asked.take(self.points.are(*USAGE_REGISTERS)[asked.code]))
        if not len(slots := slots.take(slots["slot_flag"] == Flag.ESTIMATED)):
            return rows
        at, slot = self._parts(rows, slots)
        parts, length = rows.take(at), self._length(self.coarser_grid, slots)
        differs = np.zeros(len(slots), bool)
        for name in ("coverage", "measured_share"):
            share = sum_by(slot, parts[name] * self._length(self.grid, parts), len(slots)) / length
            differs |= np.abs(share - slots[name]) > _ROUNDING
        differs |= slots["adjustment"] != 0
        if not len(slots := slots.take(differs)):
            return rows
        rows = self._with_every_part(rows, slots)
        at, slot = self._parts(rows, slots)
        parts = rows.take(at)
        share = self._length(self.grid, parts) / self._length(self.coarser_grid, slots)[slot]
        value = _usage(slots)[slot] * share / parts["multiplier"]
        adjustment = parts["adjustment"] + value - np.nan_to_num(parts["slot_value"])
        quality = {name: slots[name][slot] for name in ("slot_flag", "coverage", "measured_share", "collect_cycle")}
        return _changed(rows, at, slot_value=value, adjustment=adjustment, gap_edges=0, **quality)

    def audit(self, rows: Rows, coarser: Rows, output: TableFiles, source: str) -> None:
        """Verify that the usage of each `coarser` slot equals the sum of its parts in `rows`."""
        slots = coarser.take(~self.points.are(*MEANS)[coarser.code])
        at, slot = self._parts(rows, slots)
        parts = rows.take(at)
        usage = _usage(parts)
        dial = (np.abs(np.nan_to_num(parts["data_value"])) + np.abs(parts["skipped"])) * np.abs(parts["multiplier"])
        scale = sum_by(slot, np.abs(usage) + dial * _DIAL_ROUNDING, len(slots))
        integrity.equal(output, slots, sum_by(slot, usage, len(slots)), _usage(slots), scale, source)


def _changed(rows: Rows, at: Array, **values: Array | int) -> Rows:
    """The rows with new values at these positions."""
    columns = {name: rows[name].copy() for name in values}
    for name, column in columns.items():
        column[at] = values[name]
    return rows.assign(**columns)


def compute(inputs: Inputs, outputs: Outputs, coarser_fjd: TableFiles, selection: Selection) -> list[Edit]:
    """Return the edits that recompute `selection` on a finer grid.

    `coarser_fjd` is the up-to-date table of the next coarser grid, and `selection` must consist of whole slots of that
    grid.
    """
    unit = Unit(inputs, outputs, selection)
    rows = unit.measured(selection.take(unit.points.gridded[selection.code]))
    coarser = coarser_fjd.read(selection, _COARSER_COLUMNS)
    refinement = _Refinement(inputs, unit.points, unit.grid, coarser_fjd.table.grid or "")
    rows = refinement.with_estimates(refinement.with_repairs(rows, coarser), coarser)
    rows = refinement.with_dial_estimates(rows, coarser)
    refinement.audit(rows, coarser, outputs.fjd, coarser_fjd.table.name)
    return unit.edits(rows, selection, ("extremes", "states"))
