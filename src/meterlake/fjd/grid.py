"""Computes the base grid for a unit of work, from readings and verdicts alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from meterlake.checks import integrity
from meterlake.core.clock import FOREVER, GRIDS, NEVER, SECOND
from meterlake.core.data_types import DATA_TYPES, MEANS, REGISTERS, STATES
from meterlake.core.quality import Flag
from meterlake.fjd import adjustments, coarse_slots, cycles, dial_estimates, estimates, gaps
from meterlake.fjd.levels import Levels
from meterlake.fjd.points import Inputs, Points
from meterlake.fjd.registers import Register
from meterlake.fjd.series import Series, usable
from meterlake.fjd.slots import Slots, Steps
from meterlake.frames.arrays import Array, run_starts
from meterlake.frames.rows import Rows, labels, optional
from meterlake.frames.selection import Selection
from meterlake.storage import parquet
from meterlake.storage.table_files import Edit, TableFiles


@dataclass(frozen=True)
class Outputs:
    fjd: TableFiles
    gaps: TableFiles
    extremes: TableFiles
    states: TableFiles
    estimates: TableFiles


@dataclass
class Gridded:
    edits: list[Edit]
    cycles: Rows
    """The `collect_cycle` of each point whose newest reading is in the unit."""


class Unit:
    """Computes one unit of work on the grid of `outputs.fjd`. Cycles and gap shapes always use the base grid."""

    def __init__(self, inputs: Inputs, outputs: Outputs, selection: Selection) -> None:
        self.inputs, self.outputs, self.points = inputs, outputs, Points(inputs, selection)
        self.calendar = inputs.original.calendar
        self.grid = outputs.fjd.table.grid or inputs.grid
        self.is_coarse = GRIDS[self.grid] > GRIDS[inputs.base_grid]
        self.parts: dict[str, list[Rows]] = {name: [] for name in vars(outputs)}
        self.newest_cycle = np.zeros(len(selection.keys))
        self.to_estimate = estimates.requested(self.points)

    def measured(self, windows: Selection) -> Rows:
        """The slots that the readings give, before any estimate or repair of usage."""
        is_register = self.points.are(*REGISTERS)
        for series, verdicts, ready in usable(self.inputs, self.points, windows):
            for family, registers in ((is_register, True), (~is_register, False)):
                if len(own := series.of_points(family)):
                    self.add(own, verdicts, ready.take(family[ready.code]), registers)
        return _join_split_slots(Rows.merge([_no_slots(self.outputs, windows), *self.parts.pop("fjd")]), self.points)

    def edits(self, rows: Rows, selection: Selection, others: Iterable[str]) -> list[Edit]:
        """Return the edits that replace `selection` with `rows` in fjd, and with `parts` in the outputs `others`."""
        rows = rows.assign(data_type=labels(DATA_TYPES, self.points.kind[rows.code]))
        rows = rows.assign(**{name: optional(rows[name]) for name in ("data_value", "slot_value")})
        if self.is_coarse:
            rows = coarse_slots.with_estimated_time(rows, self.to_estimate, self.calendar, self.grid)
        edits = [self.outputs.fjd.put(rows, selection)]
        for name in others:
            table_files: TableFiles = getattr(self.outputs, name)
            parts = (parquet.conform(table_files.table, part) for part in self.parts[name])
            found = Rows.merge([table_files.empty().on(selection.keys), *parts])
            edits.append(table_files.put(found.within(selection), selection))
        return edits

    def add(self, series: Series, verdicts: Rows, windows: Selection, registers: bool) -> None:
        inputs, points, keys = self.inputs, self.points, windows.keys
        cycle = cycles.of(series, points, GRIDS[inputs.base_grid])
        segments = np.flatnonzero(~series.more_after & (np.diff(series.start) > 0))
        self.newest_cycle[series.segments.code[segments]] = cycle[series.start[segments + 1] - 1] // SECOND
        if registers:
            register = Register(series, points, verdicts, cycle)
            slots = Slots(register.steps, points, windows, self.calendar, self.grid)
            shaper = gaps.Shaper(inputs, register)
            values, amounts = register.values(slots, shaper.shapes), register.amount
            self.parts["gaps"].append(gaps.listed(register.steps, register.gaps, windows, shaper))
        else:
            levels = Levels(series, points, cycle, inputs)
            slots = Slots(levels.steps, points, windows, self.calendar, self.grid)
            values, amounts = levels.values(slots), levels.amounts()
            self.parts["gaps"].append(gaps.listed(levels.steps, levels.gaps, windows, None))
            self.to_estimate |= estimates.short_gaps(levels, points) & windows
            start_of = partial(self.calendar.floor, self.outputs.extremes.table.grid or "")
            self.parts["extremes"].append(levels.extremes(slots, keys, start_of))
            self.parts["states"].append(levels.states(slots, keys))
        self._audit(slots, amounts, values.pop("usage"))
        columns = values | slots.quality() | {"adjustment": np.zeros(len(slots))}
        if self.is_coarse:
            columns |= coarse_slots.columns(slots, columns["data_flag"], inputs.base_grid)
        state = points.are(*STATES)[slots.code]
        columns["multiplier"][state] = 1
        columns["slot_value"][(slots.covered == 0) & ~(state & (columns["slot_value"] > 0))] = np.nan
        empty = np.isnan(columns["slot_value"]) & np.isnan(columns["data_value"]) & (columns["received"] == 0)
        self.parts["fjd"].append(Rows.of(keys, slots.code, slots.start, **columns).take(~empty))

    def _audit(self, slots: Slots, amounts: Array, usage: Array) -> None:
        """Verify that the `usage` of each run of slots equals the `amounts` of the steps that lie within the run.

        A step that the run cuts at either end may contribute any part of its amount.
        """
        if not len(slots):
            return
        steps: Steps = slots.steps
        first, last = slots.firsts, slots.firsts + slots.count
        low, high = slots.step[first], slots.step[last]
        padded = np.r_[amounts, 0]
        within = np.add.reduceat(padded, np.column_stack([low, high]).ravel())[::2] * (high > low)
        found = np.add.reduceat(usage, np.cumsum(slots.count) - slots.count)
        partial = [(slots.into[cut] > 0) & (slots.into[cut] < steps.length[slots.step[cut]]) for cut in (first, last)]
        expected = within + amounts[high] * (slots.into[last] == steps.length[high]) * (steps.length[high] > 0)
        expected -= amounts[low] * (slots.into[first] == steps.length[low]) * (steps.length[low] > 0)
        leeway = np.abs(amounts[low]) * partial[0] + np.abs(amounts[high]) * partial[1]
        size = np.add.reduceat(np.abs(usage), np.cumsum(slots.count) - slots.count) + np.abs(expected)
        size += (np.abs(steps.series.value[low]) + np.abs(steps.series.value[high])) * 1e-4
        runs = Rows.of(self.points.keys, steps.series.code[low], slots.cut[first])
        integrity.equal(self.outputs.fjd, runs, found, expected, size + leeway / integrity.TOLERANCE, "the readings")


def _join_split_slots(rows: Rows, points: Points) -> Rows:
    """Combine the rows of each slot that a change of registry row has split, allowing for different multipliers."""
    if not rows.repeats().any():
        return rows
    starts = run_starts(rows.code, rows.time)
    joined, value = rows.take(starts), np.nan_to_num(rows["slot_value"])
    sums = {name: np.add.reduceat(rows[name], starts) for name in ("skipped", "coverage", "measured_share", "received")}
    sums |= {name: np.minimum(sums[name].round(12), 1) for name in ("coverage", "measured_share")}
    is_mean = points.are(*MEANS)
    weight = np.where(is_mean[rows.code], rows["coverage"], 1)
    with np.errstate(invalid="ignore"):
        total = np.add.reduceat(value * rows["multiplier"] * weight, starts) / joined["multiplier"]
        total /= np.where(is_mean[joined.code], sums["coverage"], 1)
    split = np.diff(starts, append=len(rows)) > 1
    total[sums["coverage"] == 0] = np.nan
    passed_on = np.array([flag.passed_on for flag in Flag], np.int8)[rows["slot_flag"]]
    worst = np.maximum.reduceat(passed_on, starts)
    is_inherited = np.logical_or.reduceat((passed_on > 0) & (rows["gap_edges"] == 0), starts)
    columns = sums | {"slot_value": total, "slot_flag": np.where(worst > 0, worst, joined["slot_flag"])}
    columns["gap_edges"] = np.bitwise_or.reduceat(rows["gap_edges"], starts) * ~is_inherited
    columns["adjustment"] = np.where(is_mean[joined.code], 0, np.nan_to_num(total) - np.add.reduceat(value, starts))
    return joined.assign(**{name: np.where(split, new, joined[name]) for name, new in columns.items()})


def _no_slots(outputs: Outputs, selection: Selection) -> Rows:
    rows = outputs.fjd.empty().on(selection.keys)
    return rows.select(name for name in rows.columns if name != "data_type")


def compute(inputs: Inputs, outputs: Outputs, selection: Selection) -> Gridded:
    unit = Unit(inputs, outputs, selection)
    points, periods = unit.points, adjustments.periods(unit.points)
    wide = selection.touching(periods)
    wide = wide.take(points.gridded[wide.code])
    days = estimates.with_whole_days(wide, points, unit.calendar)
    rows = unit.measured(days)
    if len(unit.to_estimate):
        wanted = unit.to_estimate & days
        is_register = points.are(*REGISTERS)[wanted.code]
        rows, of_intervals = estimates.apply(rows, inputs, points, wanted.take(~is_register))
        rows, of_dials = dial_estimates.apply(rows, inputs, points, wanted.take(is_register))
        unit.parts["estimates"] = of_intervals + of_dials
    if len(periods) or days is not wide:
        rows = adjustments.apply(rows, inputs, points, wide).within(selection)
    edits = unit.edits(rows, selection, unit.parts)
    newest = selection.take(selection.end == FOREVER).moved(NEVER, FOREVER).code
    cycle = np.minimum(unit.newest_cycle[newest], 2**31 - 1).astype(np.int32)
    return Gridded(edits, Rows.of(selection.keys, newest, np.zeros(len(newest)), collect_cycle=cycle))
