"""Withholds from servicedata the slots with more usage than is plausible for their point, even after validation.

A build first updates the daily peaks of the changed days. A day's limit depends on a window of days around it, so the
build then checks each day whose window has a changed day. It reads the slots of only the days with a peak over the
limit.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from meterlake.checks import plausibility
from meterlake.checks.plausibility import (
    DAYS_AFTER,
    DAYS_BEFORE,
    HABIT_DAYS,
    MARGIN,
    OVERSHOOT,
    SHORTEST_SLOT,
    UTMOST_FACTOR,
)
from meterlake.core.clock import DAY, FOREVER, GRIDS, HOUR, NEVER
from meterlake.core.data_types import RATE_REGISTERS, REGISTERS, WITH_USAGE
from meterlake.core.quality import Flag
from meterlake.fjd.points import filled, per_key
from meterlake.frames import work_units
from meterlake.frames.arrays import Array, Timeline, last_of_runs, run_starts
from meterlake.frames.compare import TOLERANCE, differing
from meterlake.frames.rows import Rows, among
from meterlake.frames.selection import Selection
from meterlake.pipeline import stages
from meterlake.pipeline.journal import Journal
from meterlake.storage import parquet, tables
from meterlake.storage.schema import Table
from meterlake.storage.table_files import Edit, TableFiles
from meterlake.storage.transaction import Transaction

_BEFORE, _AFTER = DAYS_BEFORE * DAY + DAY // 2, DAYS_AFTER * DAY + DAY // 2
"""How far the window reaches from a day's midnight. The half day allows for changes of the clock."""


@dataclass(frozen=True)
class _Tables:
    settings: TableFiles
    fjd: TableFiles
    reception: TableFiles
    peaks: TableFiles
    withheld: TableFiles


class _Declared:
    """The registry's settings that decide which rates are plausible for the selected points."""

    def __init__(self, settings: TableFiles, selection: Selection) -> None:
        names = ["time_begin", "data_type", "data_unit", "multiplier", "max_rate", "unit_factor"]
        rows = settings.read(selection.moved(NEVER, FOREVER), names)
        self._rules = rows = Rows(rows.keys, rows.code, filled(rows, "time_begin", NEVER), rows.columns).sorted()
        unit, types = rows.columns["data_unit"], rows.columns["data_type"]
        ceilings = np.array([*map(plausibility.ceiling, [*unit.dictionary.to_pylist(), None])])
        overshoot = np.where(among(types, *REGISTERS), plausibility.BURST_OVERSHOOT, 1)
        self.ceiling = per_key(rows, ceilings[unit.indices.fill_null(-1).to_numpy()] * overshoot, np.inf)
        self.is_guarded = per_key(rows, among(types, *WITH_USAGE, *RATE_REGISTERS), False)
        self.gives_rate = per_key(rows, among(types, *RATE_REGISTERS), False)
        max_rate = filled(rows, "max_rate", 0) * np.abs(rows["unit_factor"] * rows["multiplier"])
        self._limit = OVERSHOOT * max_rate * (1 + TOLERANCE)

    def limit(self, slots: Rows) -> Array:
        """The rate that max_rate admits in each slot, or 0 where none is declared."""
        if not self._limit.any():
            return np.zeros(len(slots))
        first = self._rules.key_starts()[slots.code]
        if len(self._rules) == len(run_starts(self._rules.code)):
            return self._limit[first]
        rule = Timeline(self._rules.code, self._rules.time).through(slots.code, slots.time) - 1
        return self._limit[np.maximum(rule, first)]


def _slots(fjd: TableFiles, declared: _Declared, selection: Selection, *others: str) -> tuple[Rows, Array]:
    """The selected slots that have a value, and their rates. A slot that a person repaired has the rate 0."""
    slots = fjd.read(selection, ["slot_value", "multiplier", "slot_flag", *others])
    if slots.columns["slot_value"].null_count:
        slots = slots.take(~np.isnan(slots["slot_value"]))
    rate = np.abs(slots["slot_value"] * slots["multiplier"])
    per_hour = HOUR / max(GRIDS[fjd.table.grid or ""], SHORTEST_SLOT)
    rate *= np.where(declared.gives_rate, 1, per_hour)[slots.code] if declared.gives_rate.any() else per_hour
    rate[slots["slot_flag"] == Flag.REPAIRED] = 0
    return slots, rate


def _is_notable(declared: _Declared, slots: Rows, rate: Array) -> Array:
    """Whether a slot could be withheld, or could raise another day's limit above the ceiling."""
    limit = declared.limit(slots)
    least = (declared.ceiling / MARGIN)[slots.code]
    return rate > (np.where(limit > 0, limit, least) if limit.any() else least)


def _peaks(files: _Tables, declared: _Declared, days: Selection) -> Rows:
    """The rows of fjd_peaks for these whole days."""
    slots, rate = _slots(files.fjd, declared, days, "received")
    if not len(slots):
        return files.peaks.empty().on(days.keys)
    edges, day = files.fjd.calendar.locate("1d", slots.time)
    starts, limit = run_starts(slots.code, day), declared.limit(slots)
    is_over = np.zeros(len(starts), bool)
    if limit.any():
        is_over = np.logical_or.reduceat((limit > 0) & (rate > limit), starts)
        rate[limit > 0] = 0
    peak = np.maximum.reduceat(rate, starts)
    steady, is_sustained = plausibility.steady_levels(rate, slots["received"] > 0, starts)
    columns = {"peak": peak, "steady": steady, "is_sustained": is_sustained, "is_over_max_rate": is_over}
    found = Rows.of(days.keys, slots.code[starts], edges[day[starts]], **columns)
    return found.take(is_over | (peak > declared.ceiling[found.code] / MARGIN))


def _update_peaks(files: _Tables, changed: Selection) -> list[Edit]:
    """Return the edits that update `fjd_peaks` for the `changed` slots.

    A whole day is read only if it already has a row, or if `_is_notable` flags one of its changed slots.
    """
    calendar, declared = files.fjd.calendar, _Declared(files.settings, changed)
    old = files.peaks.read(calendar.align("1d", changed), [])
    slots, rate = _slots(files.fjd, declared, changed.take(declared.is_guarded[changed.code]))
    notable = slots.select([]).take(_is_notable(declared, slots, rate))
    days = calendar.align("1d", old.instants() | notable.extent(DAY))
    if not len(days):
        return []
    return [files.peaks.put(_peaks(files, declared, days.take(declared.is_guarded[days.code])), days)]


def _windows(days: Rows) -> Selection:
    return days.instants().pad(_BEFORE, _AFTER)


def _in_windows(rows: Rows, days: Rows) -> tuple[Array, Array]:
    """For each day, the first of the daily rows in its window, and how many there are."""
    timeline = Timeline(rows.code, rows.time)
    first = timeline.before(days.code, days.time - _BEFORE)
    return first, timeline.before(days.code, days.time + _AFTER) - first


def _suspect_days(files: _Tables, declared: _Declared, scope: Selection) -> Rows:
    """Return the days in `scope` that have a slot over their limit, with that limit in the column `limit`."""
    days = files.peaks.read(scope)
    ceiling = declared.ceiling[days.code]
    by_itself = np.clip(MARGIN * days["steady"] * days["is_sustained"], ceiling, UTMOST_FACTOR * ceiling)
    days = days.take(days["is_over_max_rate"] | (days["peak"] > by_itself))
    if not len(days):
        return days
    near = files.peaks.read(_windows(days))
    own = Timeline(near.code, near.time).before(days.code, days.time)
    columns = {name: near[name] for name in near.columns}
    ceiling, windows = declared.ceiling[days.code], _in_windows(near, days)
    heard = _in_windows(files.reception.read(_windows(days), []), days)[1]
    most = UTMOST_FACTOR * np.maximum(ceiling, plausibility.usual_peaks(*windows, heard, near["peak"]))
    limit = np.minimum(plausibility.limits(ceiling, own, *windows, columns), most)
    return days.assign(limit=limit, heard=heard).take(days["is_over_max_rate"] | (days["peak"] > limit))


def _implausible(files: _Tables, scope: Selection) -> Rows:
    """The rows of withheld_slots for these whole days."""
    calendar, declared = files.fjd.calendar, _Declared(files.settings, scope)
    if not len(days := _suspect_days(files, declared, scope)):
        return files.withheld.empty().on(scope.keys)
    slots, rate = _slots(files.fjd, declared, calendar.align("1d", days.instants()))
    day, limit = Timeline(days.code, days.time).through(slots.code, slots.time) - 1, declared.limit(slots)
    # A point with too few days to show a habit is compared with its own day, however seldom it is read.
    is_new = days["heard"] <= HABIT_DAYS
    by_day = np.maximum(days["limit"], MARGIN * plausibility.upper_quartiles(rate, day, len(days)) * is_new)
    limit = np.where(limit > 0, limit, by_day[day])
    over = np.flatnonzero(rate > limit)
    slots, starts = slots.take(over), run_starts(day[over], over - np.arange(len(over)))
    return Rows.of(
        scope.keys,
        slots.code[starts],
        slots.time[starts],
        time_end=calendar.ceil(files.fjd.table.grid or "", slots.time[last_of_runs(starts, len(over))] + 1),
        amount=np.add.reduceat(slots["slot_value"] * slots["multiplier"], starts),
        rate=np.maximum.reduceat(rate[over], starts),
        limit_rate=np.minimum.reduceat(limit[over], starts),
    )


def _times(rows: Rows) -> Selection:
    return Selection.of(rows.keys, rows.code, rows.time, rows["time_end"])


def _update_withheld(files: _Tables, scope: Selection) -> tuple[list[Edit], Selection]:
    old, new = files.withheld.read(scope), parquet.conform(files.withheld.table, _implausible(files, scope))
    if not len(moved := differing(old, new, list(new.columns)).instants()):
        return [], moved
    before, after = _times(old), _times(new)
    return [files.withheld.put(new.within(moved), moved)], (before - after) | (after - before)


def _tables_of(transaction: Transaction, fjd: Table) -> _Tables:
    used = tables.POINT_SETTINGS, fjd, tables.RECEPTION, tables.PEAKS, tables.WITHHELD_SLOTS
    return _Tables(*map(transaction.files, used))


def withheld(transaction: Transaction, points: Selection | None = None) -> Selection:
    """Select the withheld slots of `points`, or of all points if that is None."""
    whole = None if points is None else points.moved(NEVER, FOREVER)
    return _times(transaction.files(tables.WITHHELD_SLOTS).read(whole, ["time_end"]))


def update(transaction: Transaction, journal: Journal, fjd: Table, changed: Selection) -> Selection:
    """Update `fjd_peaks` and `withheld_slots` for the `changed` slots of the table `fjd`.

    Returns the slots that are newly withheld or newly released.
    """
    base, calendar, workers = fjd.grid or "", transaction.calendar, transaction.workers
    with stages.running(transaction, stages.guard(transaction.state.grid)), journal.timing(tables.PEAKS.name):
        parts = (unit for run in work_units.plan(changed, calendar, workers.count, GRIDS[base]) for unit in run)
        found = workers.map(partial(_update_peaks, _tables_of(transaction, fjd)), parts)
        applied = transaction.apply(edit for edits in found for edit in edits)
        journal.note(tables.PEAKS.name, applied[tables.PEAKS.name])
        files = _tables_of(transaction, fjd)
        if files.peaks.is_empty and files.withheld.is_empty:
            return Selection.whole([])
        scope = changed.pad(_AFTER, _BEFORE)
        parts_by_day = work_units.on_grid(scope, calendar, workers.count, "1d", "1d")
        results = list(workers.map(partial(_update_withheld, files), parts_by_day))
        applied = transaction.apply(edit for edits, _ in results for edit in edits)
        journal.note(tables.WITHHELD_SLOTS.name, applied[tables.WITHHELD_SLOTS.name])
    return Selection.union(moved for _, moved in results)
