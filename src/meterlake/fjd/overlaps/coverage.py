"""What is left of each interval once those with a higher precedence have replaced what they cover."""

from typing import NamedTuple

import numpy as np

from meterlake.core.clock import FOREVER
from meterlake.fjd.overlaps.evidence import Decisions
from meterlake.fjd.overlaps.lengths import INSIDE, Intervals
from meterlake.frames.arrays import Array, Timeline, expand, owners, run_lasts, run_lengths, run_starts
from meterlake.frames.keys import Keys
from meterlake.frames.selection import Selection

BESIDE = 2
"""Intervals within this many lengths of an overlap are listed too, as the mixed spacing there would mislead."""


class Pieces(NamedTuple):
    """Stretches of intervals, in the time of `Intervals`."""

    interval: Array
    begin: Array
    end: Array
    counts: Array
    """Whether the piece is in use. A replaced interval is listed whole with False, beside any parts that remain."""
    length: Array
    """The length of the whole interval."""
    winner: Array
    """The index of an interval that replaced this one, or -1."""


def _next_stamp(code: Array, begin: Array, counts: Array) -> Array:
    """For each of these sorted intervals, the next begin of one of its point that `counts`."""
    codes, stamps = code[counts], begin[counts]
    following = Timeline(codes, stamps).through(code, begin)
    return np.where(np.r_[codes, -1][following] == code, np.r_[stamps, 0][following], FOREVER)


def _pieces(index: Array, code: Array, begin: Array, end: Array, rank: Array) -> Pieces:
    """Cut each point's time at every begin and end, and give each stretch to the highest rank that covers it."""
    edges = np.r_[begin, end]
    _, distinct, place = np.unique(Timeline(np.r_[code, code], edges).position, return_index=True, return_inverse=True)
    cuts, first = edges[distinct], place[: len(index)]
    count = place[len(index) :] - first
    own, stretch = owners(count), expand(first, count)
    order = np.lexsort((rank[own], stretch))
    best = order[run_lasts(stretch[order])]
    holder = np.zeros(len(cuts), np.int64)
    holder[stretch[best]] = own[best]
    lost = holder[stretch] != own
    winner = np.full(len(index), -1)
    firsts = np.flatnonzero(lost)[run_starts(own[lost])]
    winner[own[firsts]] = index[holder[stretch[firsts]]]
    own, stretch = own[~lost], stretch[~lost]
    starts = run_starts(own, stretch - np.arange(len(stretch)))
    losers = np.flatnonzero(winner >= 0)
    listed = np.r_[own[starts], losers]
    return Pieces(
        interval=index[listed],
        begin=np.r_[cuts[stretch[starts]], begin[losers]],
        end=np.r_[cuts[stretch[starts] + run_lengths(starts, len(own))], end[losers]],
        counts=np.arange(len(listed)) < len(starts),
        length=(end - begin)[listed],
        winner=winner[listed],
    )


def pieces(keys: Keys, intervals: Intervals, decisions: Decisions, usable: Array) -> Pieces:
    """Return the replaced and the remaining parts of the intervals near overlaps. Only `usable` ones cover time."""
    overlapping = np.isin(intervals.code, intervals.code[decisions.whole & usable])
    index = np.flatnonzero(overlapping & usable & (intervals.in_force | decisions.whole))
    code, begin, length = intervals.code[index], intervals.begin[index], intervals.length[index]
    whole, finer_cycle = decisions.whole[index], decisions.finer_cycle[index]

    def time_of(chosen: Array, since: Array, until: Array) -> Selection:
        return Selection.of(keys, code[chosen], since[chosen], until[chosen])

    # Whole intervals, and those that begin inside them, keep their length. Any other ends where the next one begins.
    inside = time_of(whole, begin + 1, begin + (INSIDE * length).astype(np.int64)).contains(code, begin)
    is_sparse = ~whole & (finer_cycle > 0)
    keeps_length = whole | (inside & ~is_sparse)
    end = begin + np.where(is_sparse, finer_cycle, length)
    of_any, of_cut = (_next_stamp(code, begin, counts) for counts in (np.ones(len(index), bool), ~keeps_length))
    end = np.where(keeps_length, end, np.minimum(end, np.where(decisions.contested[index], of_any, of_cut)))
    beside = time_of(whole, begin - BESIDE * length, begin + (1 + BESIDE) * length)
    is_beside = beside.overlaps(code, begin, end) & (intervals.run[index] > 1)
    listed = time_of(keeps_length, begin, end).overlaps(code, begin, end) | is_beside
    return _pieces(index[listed], code[listed], begin[listed], end[listed], intervals.rank[index[listed]])
