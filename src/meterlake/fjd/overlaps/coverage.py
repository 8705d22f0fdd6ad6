"""What is left of each interval once those with a higher precedence have replaced what they cover."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from meterlake.fjd.overlaps.evidence import Decisions
from meterlake.fjd.overlaps.lengths import INSIDE, Intervals
from meterlake.frames.arrays import Array, expand, owners, run_lasts, run_lengths, run_starts

BESIDE = 2
"""Intervals within this many lengths of an overlap are listed too, as the mixed spacing there would mislead."""


class Pieces(NamedTuple):
    """Stretches of intervals, in the time of `Intervals`."""

    interval: Array
    begin: Array
    end: Array
    counts: Array
    """False for an interval that gave way, which is listed whole and beside whatever is left of it."""
    length: Array
    """The length of the whole interval."""
    winner: Array
    """An interval that it gave way to, or -1."""


def _next_after(stamps: Array, time: Array) -> Array:
    return np.r_[stamps, np.iinfo(np.int64).max][np.searchsorted(stamps, time, "right")]


def _pieces(index: Array, begin: Array, end: Array, rank: Array) -> Pieces:
    """Cut time at every begin and end, and give each stretch to the highest rank that covers it."""
    cuts = np.union1d(begin, end)
    first = np.searchsorted(cuts, begin)
    count = np.searchsorted(cuts, end) - first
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


def _meets(begin: Array, end: Array, other_begin: Array, other_end: Array) -> Array:
    """Whether each range overlaps any of the others."""
    begun = np.searchsorted(np.sort(other_begin), end)
    return begun > np.searchsorted(np.sort(other_end), begin, "right")


def _of_point(intervals: Intervals, decisions: Decisions, index: Array) -> Pieces:
    begin, length = intervals.begin[index], intervals.length[index]
    whole, finer_cycle = decisions.whole[index], decisions.finer_cycle[index]
    since, until = begin[whole], (begin + length)[whole]
    # Whole intervals, and those that begin inside them, keep their length. Any other ends where the next one begins.
    inside = _meets(begin, begin + 1, since + 1, since + (INSIDE * length[whole]).astype(np.int64))
    is_sparse = ~whole & (finer_cycle > 0)
    keeps_length = whole | (inside & ~is_sparse)
    end = begin + np.where(is_sparse, finer_cycle, length)
    stamps = np.where(decisions.contested[index], _next_after(begin, begin), _next_after(begin[~keeps_length], begin))
    end = np.where(keeps_length, end, np.minimum(end, stamps))
    margin = BESIDE * length[whole]
    is_beside = _meets(begin, end, since - margin, until + margin) & (intervals.run[index] > 1)
    listed = _meets(begin, end, begin[keeps_length], end[keeps_length]) | is_beside
    return _pieces(index[listed], begin[listed], end[listed], intervals.rank[index[listed]])


def pieces(intervals: Intervals, decisions: Decisions, usable: Array) -> Iterator[Pieces]:
    """For each point that has an overlap. Intervals that are not `usable` cover nothing."""
    overlapping = np.isin(intervals.code, intervals.code[decisions.whole & usable])
    index = np.flatnonzero(overlapping & usable & (intervals.in_force | decisions.whole))
    for first, end in pairwise([*run_starts(intervals.code[index]).tolist(), len(index)]):
        yield _of_point(intervals, decisions, index[first:end])
