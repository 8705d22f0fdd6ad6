"""Bills an item from reading to reading: the reading nearest to the start of a period takes the place of that start."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from meterlake.accounting.bills import Period
from meterlake.accounting.pools import Pool
from meterlake.core.clock import DAY
from meterlake.fjd.points import Inputs, Points
from meterlake.fjd.series import Mark, usable
from meterlake.frames.calendar import Calendar
from meterlake.frames.selection import Selection
from meterlake.models import spread
from meterlake.storage import tables
from meterlake.storage.transaction import Transaction

REACH = 10 * DAY
"""A reading that is further than this from the start of a period does not stand for it."""
MARGIN = REACH + 2 * DAY
"""How far from a period a day can lie and still be billed in it, with room for a change of the clocks."""


class Cut(NamedTuple):
    """The reading that ends one period's bill and begins the next one's."""

    boundary: int
    """Where the calendar divides the two periods."""
    time: int
    value: float
    is_measured: bool
    into_slot: float
    """What the dial counted in the reading's slot before the reading."""
    share_of_day: float
    """The part of that day's usage that came before the reading."""

    def lies_within(self, tenancy: Iterable[tuple[int, int]]) -> bool:
        """Whether the reading and its boundary both lie inside one window of the tenancy.

        Otherwise the cut is not used, since a move in or out divides bills at its own date and not at a reading.
        """
        first, last = sorted((self.time, self.boundary))
        return any(begin < first and last < end for begin, end in tenancy)


def cuts(transaction: Transaction, point_keys: Sequence[str], boundaries: Iterable[int]) -> dict[str, list[Cut]]:
    """For each point, in order, the cuts at those boundaries that have a usable reading within reach."""
    found: dict[str, list[Cut]] = defaultdict(list)
    if not point_keys:
        return found
    inputs, calendar, grid = Inputs.of(transaction), transaction.calendar, transaction.state.grid
    points = Points(inputs, Selection.whole(point_keys))
    for boundary in boundaries:
        windows = Selection.whole(point_keys, boundary - REACH, boundary + REACH + 1)
        slots = spread.files(transaction, tables.fjd(grid)).read(
            calendar.align("1d", windows), ["data_value", "slot_value"]
        )
        dials, used = slots["data_value"], np.nan_to_num(slots["slot_value"])
        for series, _, done in usable(inputs, points, windows):
            near = np.flatnonzero(done.contains(series.code, series.time) & (series.mark < Mark.OLD_FINAL))
            near = near[np.lexsort((np.abs(series.time[near] - boundary), series.code[near]))]
            for reading in near[np.unique(series.code[near], return_index=True)[1]].tolist():
                code, time, value = int(series.code[reading]), int(series.time[reading]), float(series.value[reading])
                edges = calendar.start("1d", time), calendar.start(grid, time), calendar.finish("1d", time)
                first, last = np.searchsorted(slots.code, [code, code + 1])
                day_begin, slot, day_end = first + np.searchsorted(slots.time[first:last], edges)
                has_dial = slot < last and slots.time[slot] == edges[1]
                into_slot = float(np.nan_to_num((value - dials[slot]) * points.direction[code])) if has_dial else 0.0
                before, whole = used[day_begin:slot].sum() + into_slot, used[day_begin:day_end].sum()
                is_measured = bool(series.mark[reading] == Mark.MEASURED)
                cut = Cut(boundary, time, value, is_measured, into_slot, float(before / whole) if whole else 0.0)
                found[points.keys[code].as_py()].append(cut)
    return found


def _divided_at(pool: Pool, cut: Cut, calendar: Calendar) -> Pool:
    """Usage before the reading goes to a day before the boundary, and usage after it to a day after. Prices stay."""
    midnight, next_midnight = calendar.start("1d", cut.time), calendar.finish("1d", cut.time)
    rows = np.r_[np.flatnonzero(pool.day <= midnight), np.flatnonzero(pool.day >= midnight)]
    is_before = np.arange(len(rows)) < (pool.day <= midnight).sum()
    day = pool.day[rows]
    moved = np.where(is_before, np.minimum(day, calendar.start("1d", cut.boundary - 1)), np.maximum(day, cut.boundary))
    usage = np.where(day == midnight, np.where(is_before, cut.share_of_day, 1 - cut.share_of_day), 1)
    length = calendar.ceil("1d", day + 1) - day
    part = np.where(day == midnight, np.where(is_before, cut.time - midnight, next_midnight - cut.time), length)
    new_length = calendar.ceil("1d", moved + 1) - moved
    return replace(
        pool,
        member=pool.member[rows],
        day=moved,
        rate=pool.rate[rows],
        quantity=pool.quantity[rows] * usage,
        amount=pool.amount[rows] * usage,
        measured=np.minimum(pool.measured[rows] * length, part) / new_length,
        coverage=np.minimum(pool.coverage[rows] * length, part) / new_length,
    )


def between_readings(pool: Pool, found: list[Cut], tenancy: Selection, period: Period, calendar: Calendar) -> Pool:
    """Move the usage of a pool of one item across the periods' boundaries, so that bills run from reading to reading.

    The pool that is returned has no rows after `period`. Its coverage is that of the time between the two readings
    that begin and end the period's bill.
    """
    shift = {period.begin: 0, period.end: 0}
    for cut in (one for one in found if one.lies_within(tenancy.periods())):
        pool = _divided_at(pool, cut, calendar)
        shift[cut.boundary] = cut.time - cut.boundary
    let = sum(end - begin for begin, end in tenancy.clip(period.begin, period.end).periods())
    scale = let / max(let + shift[period.end] - shift[period.begin], 1)
    return replace(pool, measured=pool.measured * scale, coverage=pool.coverage * scale).before(period.end)
