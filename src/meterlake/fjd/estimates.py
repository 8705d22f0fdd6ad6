"""Fills missing intervals and power on the base grid, where a repair or the registry asks for it.

Each local day is estimated by itself and only from measured slots, so no estimate depends on another.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from meterlake.core.clock import DAY, GRIDS, HOUR, NEVER, SECOND, to_datetime
from meterlake.core.data_types import ESTIMABLE, INTERVALS, WITH_USAGE
from meterlake.core.quality import Flag
from meterlake.fjd import cycles, similar_days
from meterlake.fjd.adjustments import with_blank_slots
from meterlake.fjd.levels import Levels
from meterlake.fjd.points import Inputs, Points, filled
from meterlake.fjd.series import usable
from meterlake.fjd.similar_days import FURTHEST_DAYS, NO_MODEL, RECENT_DAYS, History
from meterlake.fjd.slots import Slots
from meterlake.frames import work_units
from meterlake.frames.arrays import Array, Timeline, expand, owners, run_lengths, run_starts, sum_by
from meterlake.frames.calendar import Calendar, to_date
from meterlake.frames.rows import Rows, labels, optional
from meterlake.frames.selection import Selection

_ROUNDING = 1e-9
"""A slot that lacks less than this share of its time counts as complete."""


def requested(points: Points) -> Selection:
    """The periods of the repairs that ask for an estimate."""
    repairs = points.repairs_of("estimate")
    repairs = repairs.take(points.are(*WITH_USAGE)[repairs.code])
    return Selection.of(repairs.keys, repairs.code, repairs.time, repairs["time_end"])


def with_whole_days(selection: Selection, points: Points, calendar: Calendar) -> Selection:
    """Widen `selection` to whole days wherever a repair or the registry may ask for estimates."""
    code = points.rules.code[filled(points.rules, "estimate", 0) > 0]
    possible = Selection.of(points.keys, code[points.are(*ESTIMABLE)[code]]) | requested(points)
    if not len(possible):
        return selection
    return selection | calendar.align("1d", selection & calendar.align("1d", possible))


def short_gaps(levels: Levels, points: Points) -> Selection:
    """The time missing in the gaps that are no longer than their point's `estimate`."""
    steps, code = levels.steps, levels.series.code[levels.gaps]
    covered = steps.length[levels.gaps]
    begin, end = steps.begin[levels.gaps] + covered, steps.begin[levels.gaps + 1]
    # A power reading covers no interval, but no reading was due in the first cycle after it, so that is not missing.
    missing = end - begin - steps.cycle[levels.gaps] * (covered == 0)
    longest = points.setting("estimate", code, begin).astype(np.int64) * SECOND
    is_short = (longest > 0) & (missing <= longest) & points.are(*ESTIMABLE)[code]
    return Selection.of(points.keys, code[is_short], begin[is_short], end[is_short])


def asked_slots(wanted: Selection, inputs: Inputs) -> Rows:
    """The slots that hold some of the wanted time, with their `length` and the `share` that is wanted."""
    edges, index = inputs.original.calendar.locate(inputs.grid, np.r_[wanted.begin, wanted.end - 1])
    low, high = np.split(index, 2)
    window, slot = owners(high - low + 1), expand(low, high - low + 1)
    asked = np.minimum(edges[slot + 1], wanted.end[window]) - np.maximum(edges[slot], wanted.begin[window])
    starts = run_starts(wanted.code[window], slot)
    length = np.diff(edges)[slot[starts]]
    share = np.add.reduceat(asked, starts) / length
    return Rows.of(wanted.keys, wanted.code[window[starts]], edges[slot[starts]], length=length, share=share)


def missing_slots(rows: Rows, wanted: Selection, inputs: Inputs) -> Rows:
    """The slots that lack some of the wanted time, with their `length` and the `share` to be estimated."""
    slots = asked_slots(wanted, inputs)
    present = rows.within(slots.instants())
    coverage = np.zeros(len(slots))
    coverage[slots.inside(present.instants())] = present["coverage"]
    share = np.minimum(slots["share"], 1 - coverage)
    return slots.assign(share=share).take(share > _ROUNDING)


def no_rates(points: Points) -> Rows:
    nothing = np.zeros(0)
    return Rows.of(points.keys, nothing, nothing, rate=nothing, collect_cycle=np.zeros(0, np.int32))


def measured_rates(points: Points, slots: Slots, usage: Array) -> Rows:
    """The slots that were measured throughout, with their usage per hour after the multiplier."""
    quality = slots.quality()
    rate = usage * slots.multiplier * (HOUR / slots.length)
    found = Rows.of(points.keys, slots.code, slots.start, rate=rate, collect_cycle=quality["collect_cycle"])
    return found.take(quality["measured_share"] == 1)


def _measured(inputs: Inputs, points: Points, windows: Selection) -> Rows:
    calendar, parts = inputs.original.calendar, [no_rates(points)]
    for series, _, ready in usable(inputs, points, windows):
        if len(series):
            levels = Levels(series, points, cycles.of(series, points, GRIDS[inputs.grid]), inputs)
            slots = Slots(levels.steps, points, ready, calendar, inputs.grid)
            parts.append(measured_rates(points, slots, levels.values(slots)["usage"]))
    return Rows.merge(parts)


def _place(time: Array, inputs: Inputs) -> tuple[Array, Array]:
    """Each slot's local day number, and its place in the day by the wall clock."""
    calendar = inputs.original.calendar
    edges, day = calendar.locate("1d", time)
    since_midnight = time - edges[day]
    clocks_change = np.flatnonzero((np.diff(edges) != DAY)[day])
    instants, which = np.unique(time[clocks_change], return_inverse=True)
    walls = (to_datetime(instant, calendar.zone) for instant in instants.tolist())
    since_midnight[clocks_change] = np.array([wall.hour * 3600 + wall.minute * 60 for wall in walls])[which] * SECOND
    return calendar.days(time), since_midnight // GRIDS[inputs.grid]


def _in_words(days: Array) -> pa.Array:
    """Turn each row of the day numbers `days` into a comma-separated list of dates, omitting NEVER."""
    distinct, which = np.unique(days, axis=0, return_inverse=True)
    dates = {day: str(to_date(day)) for day in np.unique(days[days != NEVER]).tolist()}
    return labels([", ".join(dates[day] for day in row if day in dates) for row in distinct.tolist()], which.ravel())


def _estimated(inputs: Inputs, missing: Rows, measured: Rows) -> Rows:
    calendar = inputs.original.calendar
    (day, column), (known_day, known_column) = _place(missing.time, inputs), _place(measured.time, inputs)
    asked, known = run_starts(missing.code, day), run_starts(measured.code, known_day)
    codes, days = np.r_[missing.code[asked], measured.code[known]], np.r_[day[asked], known_day[known]]
    _, distinct, row = np.unique(Timeline(codes, days).position, return_index=True, return_inverse=True)
    today, known_row = np.split(row, [len(asked)])
    history = History(codes[distinct], days[distinct], np.full((len(distinct), DAY // GRIDS[inputs.grid]), np.nan))
    history.rates[np.repeat(known_row, run_lengths(known, len(measured))), known_column] = measured["rate"]
    cycle = np.zeros(len(distinct), np.int32)
    cycle[known_row] = measured["collect_cycle"][known]
    own, lacking = owners(run_lengths(asked, len(missing))), np.zeros((len(asked), history.rates.shape[1]), np.int32)
    np.add.at(lacking, (own, column), np.int32(1))

    found = similar_days.estimate(history, today, lacking)
    rate, newest = found.rates[own, column], found.models.max(axis=1)
    models = _in_words(np.where(found.models == NO_MODEL, NEVER, history.day[found.models]))
    since = calendar.midnights(day[asked] - np.where(found.only_recent, RECENT_DAYS, FURTHEST_DAYS))
    until = calendar.midnights(day[asked] + np.where(found.only_recent, 0, FURTHEST_DAYS) + 1)
    return missing.assign(
        rate=rate,
        collect_cycle=np.where(newest == NO_MODEL, np.int32(0), cycle[newest])[own],
        models=models.take(pa.array(own, mask=np.isnan(rate))),
        only_recent=found.only_recent[own],
        reach_begin=since[own],
        reach_end=until[own] - 1,
    )


def _from_days_around(
    inputs: Inputs, missing: Rows, measured: Callable[[Selection], Rows], before: int, after: int
) -> Rows:
    """Estimate the `missing` slots from the days up to `before` days earlier and `after` days later.

    `measured` loads the rates in some windows. One extra day is loaded to allow for daylight saving time.
    """
    calendar, parts = inputs.original.calendar, []
    earlier, later = ((days + 1) * DAY if days else 0 for days in (before, after))
    history = calendar.align("1d", missing.extent(earlier).pad(earlier, later))
    for piece in work_units.share(history.code, (history.end - history.begin) / GRIDS[inputs.grid], 1):
        windows = history.take(piece)
        own = slice(*missing.key_starts()[[windows.code[0], windows.code[-1] + 1]])
        parts.append(_estimated(inputs, missing.take(own), measured(windows)))
    return Rows.merge(parts, are_sorted=True)


def from_similar_days(inputs: Inputs, missing: Rows, measured: Callable[[Selection], Rows]) -> Rows:
    """Add to the `missing` slots their estimated `rate`, the days that it comes from, and the time it depends on.

    The recent days are enough for most slots, so more distant days are read only for the rest.
    """
    found = _from_days_around(inputs, missing, measured, RECENT_DAYS, 0)
    if not (is_settled := found["only_recent"]).all():
        further = _from_days_around(inputs, missing.take(~is_settled), measured, FURTHEST_DAYS, FURTHEST_DAYS)
        found = Rows.merge([found.take(is_settled), further])
    return found.select(name for name in found.columns if name != "only_recent")


def listed(slots: Rows, usage: Array, calendar: Calendar) -> Rows:
    """Rows of `fjd_estimates`: one for each run of slots within a day."""
    end = slots.time + slots["length"]
    run = np.cumsum(slots.time != np.roll(end, 1))
    starts = run_starts(slots.code, calendar.days(slots.time), run, np.isnan(usage))
    count = run_lengths(starts, len(slots))
    amount = sum_by(owners(count), usage, len(starts))
    return slots.take(starts).assign(time_end=end[starts + count - 1], amount=optional(amount))


def apply(rows: Rows, inputs: Inputs, points: Points, wanted: Selection) -> tuple[Rows, list[Rows]]:
    """Fill what `rows` lack in the `wanted` windows. Returns the slots, and the rows of `fjd_estimates`."""
    wanted &= Selection.of(points.keys, points.rules.code, points.rules.time, points.rule_end)
    if not len(wanted) or not len(missing := missing_slots(rows, wanted, inputs)):
        return rows, []
    slots = from_similar_days(inputs, missing, partial(_measured, inputs, points))
    usage = slots["rate"] * slots["share"] * (slots["length"] / HOUR)
    runs = listed(slots, usage, inputs.original.calendar)
    slots, usage = slots.take(~np.isnan(usage)), usage[~np.isnan(usage)]
    rows = with_blank_slots(rows, slots.select([]), inputs, points)
    at = rows.inside(slots.instants())
    names = ("slot_value", "slot_flag", "data_value", "data_flag", "coverage", "collect_cycle")
    new = {name: rows[name].copy() for name in names}
    multiplier, is_interval = rows["multiplier"][at], points.are(*INTERVALS)[slots.code]
    new["slot_value"][at] = np.nan_to_num(new["slot_value"][at]) + usage / multiplier
    new["slot_flag"][at[new["slot_flag"][at] != Flag.REPAIRED]] = Flag.ESTIMATED
    new["collect_cycle"][at] = np.where(new["coverage"][at] > 0, new["collect_cycle"][at], slots["collect_cycle"])
    new["coverage"][at] = np.minimum((new["coverage"][at] + slots["share"]).round(12), 1)
    # Power that was read at the slot's start stays as it was read.
    restated = is_interval | (rows["received"][at] == 0) | np.isnan(new["data_value"][at])
    new["data_value"][at[restated]] = np.where(is_interval, new["slot_value"][at], slots["rate"] / multiplier)[restated]
    new["data_flag"][at[restated]] = Flag.ESTIMATED
    return rows.assign(**new), [runs]
