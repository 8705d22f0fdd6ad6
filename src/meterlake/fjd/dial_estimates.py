"""Fills in a register's usage after its last reading and while its dial was stuck, where a repair asks for it.

A dial that is read at least daily is estimated from similar days, as intervals are. Any other keeps its recent rate.
"""

import numpy as np

from meterlake.core.clock import FOREVER, GRIDS, HOUR, NEVER, SECOND
from meterlake.core.quality import Flag
from meterlake.fjd import cycles, dead_dials, estimates
from meterlake.fjd.adjustments import with_blank_slots
from meterlake.fjd.dead_dials import Stretch
from meterlake.fjd.points import Inputs, Points
from meterlake.fjd.registers import LONG_STEP, Register
from meterlake.fjd.series import usable
from meterlake.fjd.slots import Slots
from meterlake.frames.arrays import Array, Timeline
from meterlake.frames.calendar import Calendar, to_date
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection


def _measured(inputs: Inputs, points: Points, windows: Selection) -> Rows:
    """The slots that were measured throughout, with their usage per hour after the multiplier."""
    parts = [estimates.no_rates(points)]
    for series, verdicts, ready in usable(inputs, points, windows):
        if len(series):
            register = Register(series, points, verdicts, cycles.of(series, points, GRIDS[inputs.grid]))
            slots = Slots(register.steps, points, ready, inputs.original.calendar, inputs.grid)
            parts.append(estimates.measured_rates(points, slots, register.values(slots, lambda _: ())["usage"]))
    return Rows.merge(parts)


def _method(stretch: Stretch, calendar: Calendar) -> str:
    since, until = map(to_date, calendar.days(np.array(stretch.model)))
    return f"the dial's mean rate between {since} and {until}"


def _cause(stretch: Stretch, calendar: Calendar) -> str:
    day = to_date(calendar.day_number(stretch.begin))
    if stretch.stuck_at is None:
        return f"it has no reading after {day}"
    return f"it stood still at {stretch.stuck_at:.12g} from {day}"


def _with_rates(inputs: Inputs, points: Points, slots: Rows, found: list[Stretch]) -> Rows:
    """The slots with their `rate` and `collect_cycle`, and with the method and the cause in words as `models`."""
    calendar = inputs.original.calendar
    code, begin, cycle = np.array([(one.code, one.begin, one.cycle) for one in found], np.int64).T
    own = Timeline(code, begin).before(slots.code, slots.time + slots["length"]) - 1
    rate = np.array([one.rate for one in found])[own]
    method = np.array([_method(one, calendar) for one in found], object)[own]
    if len(often := np.flatnonzero(cycle[own] <= LONG_STEP)):
        # A stuck dial stopped at some time within the step before its standstill, so that step is no model either.
        doubtful = [one._replace(begin=one.begin - one.cycle * (one.stuck_at is not None)) for one in found]
        dead = calendar.align(inputs.grid, dead_dials.time_of(doubtful, points))
        similar = estimates.from_similar_days(
            inputs, slots.take(often), lambda windows: _measured(inputs, points, windows - dead)
        )
        known = ~np.isnan(similar["rate"])
        rate[often[known]], method[often[known]] = similar["rate"][known], similar["models"][known]
    method += np.array([f", because {_cause(one, calendar)}" for one in found], object)[own]
    method[np.isnan(rate)] = None
    return slots.assign(
        rate=rate,
        collect_cycle=np.minimum(cycle[own] // SECOND, 2**31 - 1).astype(np.int32),
        models=method,
        reach_begin=np.full(len(slots), NEVER),
        reach_end=np.full(len(slots), FOREVER),
    )


def _to_look_at(rows: Rows, inputs: Inputs, points: Points, wanted: Selection) -> Array:
    """Return the codes of the points that may need an estimate. Readings have since replaced most old estimates."""
    stuck = wanted.code[dead_dials.may_be_stuck(points)[wanted.code]]
    return np.union1d(estimates.missing_slots(rows, wanted, inputs).code, stuck)


def apply(rows: Rows, inputs: Inputs, points: Points, wanted: Selection) -> tuple[Rows, list[Rows]]:
    """Estimate the usage of registers in the `wanted` windows. Returns the slots, and the rows of `fjd_estimates`."""
    wanted &= Selection.of(points.keys, points.rules.code, points.rules.time, points.rule_end)
    if not len(wanted) or not len(codes := _to_look_at(rows, inputs, points, wanted)):
        return rows, []
    found = dead_dials.find(inputs, points, codes)
    if not len(wanted := wanted & dead_dials.time_of(found, points)):
        return rows, []
    slots = _with_rates(inputs, points, estimates.asked_slots(wanted, inputs), found)
    usage = slots["rate"] * slots["share"] * (slots["length"] / HOUR)
    listed = estimates.listed(slots, usage, inputs.original.calendar)
    slots, usage = slots.take(~np.isnan(usage)), usage[~np.isnan(usage)]
    if not len(slots):
        return rows, [listed]

    stuck = wanted & dead_dials.time_of([one for one in found if one.stuck_at is not None], points)
    stuck_share = np.zeros(len(slots))
    if len(stuck):
        parts = estimates.asked_slots(stuck, inputs).within(slots.instants())
        stuck_share[slots.inside(parts.instants())] = parts["share"]
    rows = with_blank_slots(rows, slots.select([]), inputs, points)
    at = rows.inside(slots.instants())
    names = ("slot_value", "slot_flag", "data_flag", "adjustment", "coverage", "measured_share", "collect_cycle")
    new = {name: rows[name].copy() for name in (*names, "gap_edges")}
    added = usage / rows["multiplier"][at]
    new["slot_value"][at] = np.nan_to_num(new["slot_value"][at]) + added
    new["adjustment"][at] += added
    new["slot_flag"][at], new["gap_edges"][at] = Flag.ESTIMATED, 0
    new["data_flag"][at[np.isnan(rows["data_value"][at])]] = Flag.ESTIMATED
    new["collect_cycle"][at] = np.where(new["coverage"][at] > 0, new["collect_cycle"][at], slots["collect_cycle"])
    new["coverage"][at] = np.minimum((new["coverage"][at] + slots["share"] - stuck_share).round(12), 1)
    new["measured_share"][at] = np.maximum((new["measured_share"][at] - stuck_share).round(12), 0)
    return rows.assign(**new), [listed]
