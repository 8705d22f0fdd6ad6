"""Which keys over which stretches of time: what changed, what to read, and what to replace."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from meterlake.core.clock import FOREVER, NEVER
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array, Timeline, clamp, expand, last_of_runs, owners, run_starts
from meterlake.frames.keys import Keys

Times = Array | int


def _instants(times: Times, count: int) -> Array:
    """Broadcast `times` to an array of `count` instants, limited to the range from NEVER to FOREVER."""
    instants = np.empty(count, np.int64)
    instants[:] = clamp(times, NEVER, FOREVER)
    return instants


@dataclass(frozen=True, eq=False)
class Selection:
    """A set of half-open windows of time [begin, end), each for the key `keys[code]`.

    The windows are sorted by key and time. Two windows of the same key never overlap or touch.
    """

    keys: Keys
    code: Array
    begin: Array
    end: Array

    @staticmethod
    def of(keys: Keys, code: Array, begin: Times = NEVER, end: Times = FOREVER) -> "Selection":
        """Make a selection from windows in any order, merging those that overlap or touch and dropping empty ones."""
        code = np.asarray(code, np.int32)
        begin, end = _instants(begin, len(code)), _instants(end, len(code))
        real = begin < end
        code, begin, end = code[real], begin[real], end[real]
        if len(code) > 1 and not ((code[1:] > code[:-1]) | ((code[1:] == code[:-1]) & (begin[1:] > end[:-1]))).all():
            # With begins and ends sorted apart, a merged window closes wherever an end precedes the next begin.
            by_begin = np.lexsort((begin, code))
            code, begin, end = code[by_begin], begin[by_begin], end[np.lexsort((end, code))]
            apart = (code[1:] != code[:-1]) | (begin[1:] > end[:-1])
            opens, closes = np.concatenate(([True], apart)), np.concatenate((apart, [True]))
            code, begin, end = code[opens], begin[opens], end[closes]
        return Selection(keys, code, begin, end)

    @staticmethod
    def whole(joined: pa.Array | Iterable[str], begin: Times = NEVER, end: Times = FOREVER) -> "Selection":
        """Select each of the `joined` keys from `begin` to `end`, which by default is all of time."""
        return Selection.of(*keyset.encode(joined), begin, end)

    @staticmethod
    def union(parts: Iterable["Selection"]) -> "Selection":
        parts = list(parts)
        parts = [part for part in parts if len(part)] or parts[:1] or [Selection.whole([])]
        if len(parts) == 1:
            return parts[0]
        keys, codes = keyset.unify([part.keys for part in parts], [part.code for part in parts])
        begin, end = np.concatenate([part.begin for part in parts]), np.concatenate([part.end for part in parts])
        return Selection.of(keys, np.concatenate(codes), begin, end)

    def __len__(self) -> int:
        return len(self.code)

    def __or__(self, other: "Selection") -> "Selection":
        return Selection.union([self, other])

    def __and__(self, other: "Selection") -> "Selection":
        other = other.on(self.keys)
        _, window, begin, end = self.cut(other.code, other.begin, other.end)
        return Selection.of(self.keys, self.code[window], begin, end)

    def __sub__(self, other: "Selection") -> "Selection":
        other = other.on(self.keys)
        every = np.arange(len(self.keys))
        code = np.r_[every, other.code]
        begin, end = np.r_[np.full(len(every), NEVER), other.end], np.r_[np.full(len(every), FOREVER), other.begin]
        by_begin = np.lexsort((begin, code))
        return self & Selection.of(self.keys, code[by_begin], begin[by_begin], end[np.lexsort((end, code))])

    def take(self, index: Array | slice) -> "Selection":
        return Selection(self.keys, self.code[index], self.begin[index], self.end[index])

    def on(self, keys: Keys) -> "Selection":
        """Re-encode the windows so that their codes refer to `keys`. Windows whose key is not in `keys` are dropped."""
        if keys is self.keys:
            return self
        code = keyset.locate(keys, self.keys)[self.code]
        return Selection(keys, code, self.begin, self.end).take(code >= 0)

    def compact(self) -> "Selection":
        return Selection(*keyset.compact(self.keys, self.code), self.begin, self.end)

    def moved(self, begin: Times, end: Times) -> "Selection":
        """Return a selection in which each window keeps its key, but runs from `begin` to `end`."""
        return Selection.of(self.keys, self.code, begin, end)

    def merged(self) -> "Selection":
        """Sort and merge the windows, for a selection that was constructed directly and not through `of`."""
        return self.moved(self.begin, self.end)

    def pad(self, before: Times, after: Times) -> "Selection":
        return self.moved(self.begin - before, self.end + after)

    def clip(self, begin: Times, end: Times) -> "Selection":
        return self.moved(np.maximum(self.begin, begin), np.minimum(self.end, end))

    def touching(self, other: "Selection") -> "Selection":
        """Add the whole of each window of `other` that overlaps this selection. Both must have the same `keys`."""
        return self | other.take(self.overlaps(other.code, other.begin, other.end)) if len(other) else self

    def hull(self) -> "Selection":
        """Return one window for each key, from the begin of its first window to the end of its last."""
        starts = run_starts(self.code)
        lasts = last_of_runs(starts, len(self))
        return Selection(self.keys, self.code[starts], self.begin[starts], self.end[lasts])

    def after_few(self, most: int) -> int:
        """Return the latest instant before which at most `most` keys have a window."""
        begins = self.hull().begin
        return int(np.partition(begins, most)[most]) if len(begins) > most else FOREVER

    def periods(self) -> list[tuple[int, int]]:
        """The stretches of time that any key covers."""
        merged = Selection.of(pa.array([""]), np.zeros(len(self), np.int32), self.begin, self.end)
        return list(zip(merged.begin.tolist(), merged.end.tolist(), strict=True))

    @cached_property
    def _timelines(self) -> tuple[Timeline, Timeline]:
        return Timeline(self.code, self.begin), Timeline(self.code, self.end)

    def overlapping(self, code: Array, begin: Array, end: Array) -> tuple[Array, Array]:
        """For each range, the first window that it overlaps and how many it does."""
        begins, ends = self._timelines
        first = ends.through(code, begin)
        return first, np.maximum(begins.before(code, end) - first, 0)

    def overlaps(self, code: Array, begin: Array, end: Array) -> Array:
        return self.overlapping(code, begin, end)[1] > 0

    def contains(self, code: Array, time: Array) -> Array:
        return self.overlaps(code, time, time + 1)

    def cut(self, code: Array, begin: Array, end: Array) -> tuple[Array, Array, Array, Array]:
        """Intersect the ranges given by `code`, `begin` and `end` with the windows.

        Returns four arrays: each intersection's index among the ranges, its index among the windows, its begin and its
        end.
        """
        first, count = self.overlapping(code, begin, end)
        source, window = owners(count), expand(first, count)
        return source, window, np.maximum(begin[source], self.begin[window]), np.minimum(end[source], self.end[window])
