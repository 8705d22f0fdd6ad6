"""Decides whether an interval really reaches over another delivery's readings, or its delivery is only sparse.

A wrong yes throws usage away, so the answer is no unless there is evidence. Each contested interval votes, and the
votes of its neighbours in the same delivery count with its own, so that one bad value decides nothing.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from meterlake.core.clock import HOUR
from meterlake.fjd.overlaps.lengths import FINER, INSIDE, LONGEST_RUN, STEADY_RUN, Intervals
from meterlake.frames.arrays import Array, Timeline, expand, owners, run_lasts, run_lengths, run_starts, sum_by

VOTERS = 4
"""An interval's tally includes the votes within this many of its cycles on either side."""
NEAR = 0.25
"""Values that differ by less than this share may be two versions of one measurement."""
SAME_MEAN = 0.05
"""A power counts as the mean of a longer interval only within this share, since single values are similar too."""
WILD = 10
"""A value this many times the sum of what it would cover is a fault, and says nothing about its length."""
SMALL_SHIFT = 1 / 8
"""Stamps of two deliveries within this share of an interval are a shifted copy, not halves of a finer series."""

FOR, AGAINST, ABSTAIN = 1, -1, 0

_RIVALS_AT_ONCE = 500_000
"""Bounds the memory where many deliveries overlap each other."""


class Votes(NamedTuple):
    vote: Array
    by_default: Array
    """Whether the interval counts as whole if the votes are tied."""
    by_values: Array
    """Whether the vote depends on the values inside the interval, so that a late reading can change it."""
    finer_cycle: Array


@dataclass(frozen=True)
class Decisions:
    contested: Array
    whole: Array
    """Whether the interval is contested, and really is as long as its delivery's spacing says."""
    by_values: Array
    finer_cycle: Array
    """The cycle of the shorter intervals inside the interval, or 0."""


def _are_near(one: Array, other: Array, share: Array | float) -> Array:
    return np.abs(one - other) <= share * np.maximum(np.abs(one), np.abs(other))


def _first_that_holds(*cases: tuple[Array, Array | int], otherwise: Array | int) -> Array:
    return np.select([holds for holds, _ in cases], [vote for _, vote in cases], otherwise)


def by_values(value: Array, single: Array, whole: Array, is_rate: Array) -> Array:
    """Vote on whether each `value` is an interval that covers several shorter ones.

    The vote is FOR if it matches their `whole`, and AGAINST if it matches the `single` value at its own instant.

    >>> amounts = np.array([(4.2, 1, 4), (1.5, 1, 8), (0, 0, 0), (1, -9999, -9992)])
    >>> by_values(*amounts.T, is_rate=np.zeros(4, bool)).tolist()
    [1, -1, 0, -1]
    >>> by_values(*np.array([(12, 10, 12), (10, 500, 71)]).T, is_rate=np.ones(2, bool)).tolist()
    [1, 0]
    """
    to_whole, to_single = np.abs(value - whole), np.abs(value - single)
    is_wild = (np.abs(value) > WILD * np.abs(whole)) & (whole != 0)
    return _first_that_holds(
        (_are_near(single, whole, 1e-9) | is_wild, ABSTAIN),
        (is_rate & (to_whole < to_single) & _are_near(value, whole, SAME_MEAN), FOR),
        (is_rate, np.where(2 * to_single < to_whole, AGAINST, ABSTAIN)),
        ((to_whole < to_single) & ((value * whole > 0) | (to_whole == 0)), FOR),
        otherwise=AGAINST,
    )


def _against_finer(intervals: Intervals, at: Array, own: Array, finer: Array) -> Votes:
    """Vote on whether each interval `at` replaces the shorter ones inside it, or is just one more among them.

    `finer` are the indices of those shorter intervals, and `own` gives the position in `at` that each belongs to.
    """
    begin, rank, value, run = intervals.begin, intervals.rank, intervals.value[at], intervals.run[at]
    highest = run_lasts(own, begin[finer])
    leading = finer[highest[run_starts(own[highest])]]
    cycle, is_rate = intervals.cycle[leading], intervals.is_rate[at]
    alike = np.flatnonzero(np.abs(intervals.cycle[finer] - cycle[own]) <= (1 - FINER) * cycle[own])
    alike = alike[run_lasts(own[alike], begin[finer[alike]])]
    own, finer = own[alike], finer[alike]
    starts = run_starts(own)

    before, begins_earlier = intervals.first_rival[at] - 1, begin[leading] > begin[at]
    follows = (before >= 0) & (intervals.code[before] == intervals.code[at]) & (rank[before] != rank[at])
    apart = np.where(follows, begin[at] - begin[before], np.inf)
    out_of_step = (apart < INSIDE * cycle) & (np.minimum(run, intervals.run[leading]) >= STEADY_RUN)
    fills_hole = begins_earlier & (apart <= 2 * cycle) & ~out_of_step
    is_weighed = ~fills_hole & ~(begins_earlier & (run < 2))

    share = np.add.reduceat(intervals.length[finer], starts) / intervals.length[at]
    total = sum_by(own, intervals.value[finer], len(at))
    whole = total / np.where(is_rate, run_lengths(starts, len(own)), share)
    vote = by_values(value, intervals.value[leading], whole, is_rate)
    vote[(run == 0) & ~_are_near(value, whole, np.where(share > INSIDE, NEAR, 2 * NEAR))] = AGAINST
    loses = rank[at] < np.minimum.reduceat(rank[finer], starts)
    is_series = (run > STEADY_RUN) & ((intervals.cycle[at] <= HOUR) | loses)
    # A steady series stays as long as it was, whatever is sent to correct it.
    stays = loses & (run == LONGEST_RUN) & ~_are_near(value, intervals.value[leading], NEAR)
    vote[stays & (vote == AGAINST)] = ABSTAIN
    vote = _first_that_holds((is_weighed, vote), (fills_hole, AGAINST), otherwise=ABSTAIN)
    return Votes(vote, is_series & is_weighed, is_weighed, cycle)


def _are_isolated(intervals: Intervals, at: Array) -> Array:
    """Whether the interval before each one's rivals, and the two after them, are of its own series."""
    first, end = intervals.first_rival[at], intervals.end_of_rivals[at]
    neighbours = np.array([first - 1, end, end + 1])
    columns = intervals.cycle, intervals.code, intervals.rank
    are_own = np.all([column.take(neighbours, mode="clip") == column[at] for column in columns], axis=(0, 1))
    return are_own & (first > 0) & (end + 1 < len(intervals))


def _against_shifted(intervals: Intervals, at: Array) -> Array:
    """Vote on whether each interval `at` repeats another delivery's intervals with shifted timestamps.

    The alternative is that the two deliveries interleave into one finer series, as odd hours do with even ones.
    """
    length, cycle, run, declared = intervals.length[at], intervals.cycle[at], intervals.run[at], intervals.declared[at]
    other, begin, first_rival = intervals.end_of_rivals[at] - 1, intervals.begin, intervals.first_rival
    # Of the stamps inside an interval, only the last two are looked at. With more, the answer is no.
    previous = first_rival[other] - 1
    has_one = first_rival[previous] == first_rival[at]
    has_many = ~has_one & (first_rival[first_rival[previous] - 1] != first_rival[at])
    first, last = begin[np.where(has_one, other, previous)] - begin[at], begin[other] - begin[at]
    steps = np.array([first, np.where(has_one, first, last - first), length - last])
    shift = np.minimum(last, length - first) / length

    both_lone = (run == 0) & (intervals.run[other] == 0)
    value, others_value = intervals.value[at], intervals.value[other]
    is_equally_long = intervals.cycle[other] == cycle
    is_steady = np.maximum(run, intervals.run[other] * is_equally_long) >= STEADY_RUN
    is_long_run = (run == LONGEST_RUN) & _are_isolated(intervals, at)
    is_shifted = (shift <= 2 * SMALL_SHIFT) | is_long_run | _are_near(value, others_value, NEAR)
    return _first_that_holds(
        (((declared > 0) & (declared < FINER * cycle)) | has_many, AGAINST),
        ((declared > 0) & ~both_lone, FOR),
        (steps.min(axis=0) >= INSIDE * steps.max(axis=0), np.where(is_long_run & has_one, FOR, AGAINST)),
        (shift <= SMALL_SHIFT, np.where(is_steady | is_equally_long, FOR, ABSTAIN)),
        (both_lone, np.where((declared > 0) & (value == others_value) & (value != 0), FOR, ABSTAIN)),
        (is_steady, np.where(is_shifted, FOR, AGAINST)),
        otherwise=ABSTAIN,
    )


def _votes(intervals: Intervals, at: Array) -> Array:
    """Return the votes of the intervals `at`, as an array with one row for each field of `Votes`."""
    count = intervals.end_of_rivals[at] - intervals.first_rival[at]
    own, rivals = owners(count), expand(intervals.first_rival[at], count)
    is_finer = intervals.cycle[rivals] < FINER * intervals.cycle[at][own]
    has_finer = np.bincount(own[is_finer], minlength=len(at)) > 0
    place = np.cumsum(has_finer) - 1
    votes = np.zeros((len(Votes._fields), len(at)), np.int64)
    votes[:, has_finer] = _against_finer(intervals, at[has_finer], place[own[is_finer]], rivals[is_finer])
    votes[0, ~has_finer] = _against_shifted(intervals, at[~has_finer])
    return votes


def decide(intervals: Intervals, contested: Array) -> Decisions:
    index = np.flatnonzero(contested & ~intervals.is_stated)
    index = index[np.lexsort((intervals.cycle[index], intervals.rank[index], intervals.code[index]))]
    rivals = np.cumsum(intervals.end_of_rivals[index] - intervals.first_rival[index])
    parts = np.split(index, run_starts(rivals // _RIVALS_AT_ONCE)[1:])
    votes, by_default, from_values, finer_cycle = np.hstack([_votes(intervals, part) for part in parts])
    group = np.zeros(len(index), np.int64)
    group[run_starts(intervals.code[index], intervals.rank[index], intervals.cycle[index])] = 1
    group, begin, reach = np.cumsum(group), intervals.begin[index], VOTERS * intervals.cycle[index]
    timeline, total = Timeline(group, begin), np.r_[0, np.cumsum(votes)]
    tally = total[timeline.through(group, begin + reach)] - total[timeline.before(group, begin - reach)]

    def spread(values: Array) -> Array:
        every = np.zeros(len(intervals), values.dtype)
        every[index] = values
        return every

    whole = spread(tally + by_default > 0) | (contested & intervals.is_stated)
    return Decisions(contested, whole, spread(from_values > 0), spread(finer_cycle))
