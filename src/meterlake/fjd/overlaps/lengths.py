"""The length that each interval has if its own delivery is taken by itself."""

from dataclasses import dataclass

import numpy as np

from meterlake.core.clock import DAY, FOREVER, HOUR, SECOND
from meterlake.fjd import cycles, stated
from meterlake.fjd.points import Points
from meterlake.frames.arrays import Array, Timeline, run_lengths, run_starts
from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import Rows

LONGEST_RUN = 8
"""This many equal steps in a row prove a cycle, so longer runs are counted as this long."""
STEADY_RUN = 3
"""Fewer equal steps in a row may be gaps that happen to be equally long."""
INSIDE = 0.9
"""A stamp later than this share of an interval counts as the next one's, early by clock drift or summer time."""
FINER = 0.75
"""An interval is of a shorter kind than another if it has less than this share of its length."""
SIDE = 4
"""Steps on either side that a lone reading learns its cycle from."""
_JITTER = 0.02
"""Steps that are this near to a usual cycle count as equal."""


@dataclass(frozen=True)
class Intervals:
    """Readings in force and superseded, sorted by point, `begin` and `rank`.

    Time runs backward for a point with end stamps, so that every interval begins at its stamp.
    """

    code: Array
    begin: Array
    value: Array
    """In the unit of the point's figures, or that unit per hour."""
    rank: Array
    """The place of the interval's delivery in the order of precedence."""
    row: Array
    """The interval's position among the readings that were given to `measure`."""
    length: Array
    cycle: Array
    """The length without jitter, and the same for all days and for all months."""
    run: Array
    """The length of the run of equal steps that the interval is in, or 0 for its delivery's only reading."""
    declared: Array
    is_stated: Array
    """Whether the reading gives its own length, which then needs no evidence."""
    is_rate: Array
    in_force: Array
    first_rival: Array
    """The index of the first interval that begins at the same instant."""
    end_of_rivals: Array
    """The index of the first interval that begins too late to be inside this one."""

    def __len__(self) -> int:
        return len(self.code)

    def contested(self) -> Array:
        """Whether each has another's stamp inside it, or a shorter interval at its own stamp."""
        starts = np.flatnonzero(self.first_rival == np.arange(len(self)))
        shortest = np.repeat(np.minimum.reduceat(self.cycle, starts), run_lengths(starts, len(self)))
        least = np.repeat(np.minimum.reduceat(self.length, starts), run_lengths(starts, len(self)))
        has_shorter = np.where(self.is_stated, least < self.length, shortest < FINER * self.cycle)
        return (self.begin[self.end_of_rivals - 1] > self.begin) | has_shorter


def _nominal(steps: Array) -> Array:
    usual = cycles.snap(steps)
    return np.where((usual >= DAY) | (np.abs(steps - usual) <= _JITTER * usual), usual, steps)


def _steps_near(group: Array, time: Array, index: Array, offsets: Array) -> Array:
    """For each of these readings, the steps that begin so many readings away; 0 where its group has none."""
    steps = np.diff(time, append=0) * (np.diff(group, append=-1) == 0)
    near = index[:, None] + offsets
    return steps.take(near, mode="clip") * ((near >= 0) & (group.take(near, mode="clip") == group[index, None]))


def _within_deliveries(group: Array, begin: Array) -> tuple[Array, Array, Array]:
    """For readings sorted by delivery: the step to the next or 0 if that is a gap, the cycle, and the run."""
    has_next = np.diff(group, append=-1) == 0
    step = np.diff(begin, append=0) * has_next
    cycle = _nominal(np.maximum(step, 1)) * has_next
    starts = run_starts(group, cycle)
    count = run_lengths(starts, len(step))
    run = np.repeat(np.minimum(count, LONGEST_RUN), count) * has_next
    unsteady = np.flatnonzero(has_next & (run < STEADY_RUN))
    near = _steps_near(group, begin, unsteady, np.arange(-2, 3))
    shortest = np.where(near > 0, near, FOREVER).min(axis=1)
    is_gap = shortest < FINER * step[unsteady]
    gaps = unsteady[is_gap]
    step[gaps], cycle[gaps] = 0, _nominal(shortest[is_gap])
    run[gaps] = 1
    # The reading that ends a run of steps, before a gap or at the end, is as long as those.
    ends = np.flatnonzero((step == 0) & np.roll(has_next, 1) & (~has_next | (np.roll(step, 1) > 0)))
    cycle[ends], run[ends] = cycle[ends - 1], run[ends - 1]
    return step, cycle, run


def _cycles_of_lone(code: Array, begin: Array, value: Array, cycle: Array, lone: Array) -> Array:
    """Infer a cycle for each reading in `lone`, which is the only one of its point in its delivery.

    It takes the cycle of the interval that it appears to correct, or else that of the readings near by.
    """
    starts = run_starts(code, begin)
    instant = np.searchsorted(starts, lone, "right") - 1
    count = run_lengths(starts, len(code))
    near = np.sort(_steps_near(code[starts], begin[starts], instant, np.arange(-SIDE, SIDE)), axis=1)
    # A series that is sent again a little later has a short step for each long one, so the median would not do.
    known = (near > 0).sum(axis=1)
    upper_third = np.minimum(2 * SIDE - known + 2 * known // 3, 2 * SIDE - 1)
    learned = cycles.snap(np.maximum(near[np.arange(len(lone)), upper_third], SECOND))

    before = np.maximum(starts[instant] - 1, 0)
    after = np.minimum(starts[instant] + count[instant], len(code) - 1)
    limit = begin[before] + INSIDE * cycle[before]
    is_last = (code[after] != code[lone]) | (begin[after] == begin[lone])
    alone_inside = (code[before] == code[lone]) & (begin[lone] < limit) & (is_last | (begin[after] >= limit))
    learned = np.where(alone_inside & (cycle[before] > 0), cycle[before], learned)

    shared = (count[instant] > 1) & (np.maximum.reduceat(cycle, starts)[instant] > 0)
    for at in np.flatnonzero(shared).tolist():
        others = starts[instant[at]] + np.arange(count[instant[at]])
        others = others[cycle[others] > 0]
        learned[at] = cycle[others[np.argmin(np.abs(value[others] - value[lone[at]]))]]
    return learned


def measure(readings: Rows, points: Points, calendar: Calendar) -> Intervals:
    """Work out the interval of each of `readings`, which have the columns `data`, `rank` and `in_force`.

    Readings with the same key and instant must be in order of rising rank.
    """
    backwards = points.end_stamped[readings.code]
    begin = np.where(backwards, -readings.time, readings.time)
    row = np.argsort(Timeline(readings.code, begin).position, kind="stable")
    code, begin, time, rank = readings.code[row], begin[row], readings.time[row], readings["rank"][row]
    value = readings["data"][row] * points.setting("unit_factor", code, time - backwards)
    declared = points.setting("collect_cycle", code, time - backwards).astype(np.int64) * SECOND
    is_rate = points.gives_rate(code, time)

    group = code.astype(np.int64) * (rank.max() + 1) + rank
    order = np.argsort(group, kind="stable")
    step, cycle, run = np.empty((3, len(order)), np.int64)
    step[order], cycle[order], run[order] = _within_deliveries(group[order], begin[order])
    own = stated.lengths(readings)[row]
    is_stated = own > 0
    step[is_stated], cycle[is_stated], run[is_stated] = own[is_stated], _nominal(own[is_stated]), LONGEST_RUN
    timeline = Timeline(code, begin)
    instants = run_starts(code, begin)
    first_rival = np.repeat(instants, run_lengths(instants, len(code)))
    if len(lone := np.flatnonzero(run == 0)):
        learned = _cycles_of_lone(code, begin, value, cycle, lone)
        cycle[lone] = np.where(declared[lone] > 0, declared[lone], learned)
        # A lone amount for midnight that is far above the others there may be the day's total. `evidence` decides.
        first, last = first_rival[lone], timeline.through(code[lone], begin[lone]) - 1
        other = np.where(first == lone, last, first)
        large = lone[(np.abs(value[lone]) > 2 * np.abs(value[other])) & (cycle[lone] <= HOUR) & ~is_rate[lone]]
        cycle[large[calendar.floor("1d", time[large]) == time[large]]] = DAY
    length = np.where(step > 0, step, cycles.one_cycle(time, cycle, backwards, calendar))
    end_of_rivals = timeline.before(code, begin + np.where(is_stated, own, np.ceil(INSIDE * length).astype(np.int64)))
    in_force = readings["in_force"][row]
    return Intervals(
        code,
        begin,
        value,
        rank,
        row,
        length,
        cycle,
        run,
        declared,
        is_stated,
        is_rate,
        in_force,
        first_rival,
        end_of_rivals,
    )
