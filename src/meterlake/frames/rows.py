"""Rows of a table in memory: a key, an instant and Arrow columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array, Timeline, equal_runs, expand, group_order, last_of_runs, run_starts, zeros
from meterlake.frames.keys import Keys
from meterlake.frames.selection import Selection

TEXT = pa.dictionary(pa.int32(), pa.string())


def repeated(text: str, count: int) -> pa.Array:
    """A text column with one value."""
    return labels([text], zeros(count))


def labels(texts: Sequence[str] | pa.Array, index: Array) -> pa.Array:
    """A text column from a list of values and each row's position in it."""
    return pa.DictionaryArray.from_arrays(index.astype(np.int32, copy=False), pa.array(texts, pa.string()), safe=False)


def optional(values: Array) -> pa.Array:
    """A number column in which NaN and infinity are missing."""
    missing = ~np.isfinite(values)
    return pa.array(values, mask=missing if missing.any() else None)


def among(column: pa.Array, *texts: str) -> Array:
    """For each row of the dictionary-encoded `column`, whether its value is one of `texts`."""
    matches = np.array([text in texts for text in column.dictionary.to_pylist()] + [False])
    return matches[column.indices.fill_null(-1).to_numpy() if column.null_count else column.indices.to_numpy()]


def gather(column: pa.Array, index: Array) -> pa.Array:
    """Return `column.take(index)`, without copying if the column has the same value in every row, as many do.

    A small part of a column is still copied, because a slice would keep the whole column in memory:

    >>> gather(labels(["kWh"], np.zeros(100_000)), np.arange(2)).get_total_buffer_size() < 100
    True
    """
    is_text = column.type == TEXT
    if len(column) / 2 <= len(index) <= len(column) and (
        column.null_count == len(column) or (is_text and len(column.dictionary) == 1 and not column.null_count)
    ):
        return column[: len(index)]
    if column.null_count or not (is_text or pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        return column.take(index)
    taken = (column.indices if is_text else column).to_numpy().take(index)  # quicker than Arrow's
    return pa.DictionaryArray.from_arrays(taken, column.dictionary, safe=False) if is_text else pa.array(taken)


def flat(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of a table in memory. Row `i` has the key `keys[code[i]]`, the instant `time[i]` and a value in each column.

    Most methods expect the rows to be sorted by key and time, as `sorted`, `merge` and every read return them.
    """

    keys: Keys
    code: Array
    time: Array
    columns: dict[str, pa.Array]

    @staticmethod
    def of(keys: Keys, code: Array, time: Array, /, **columns: Any) -> "Rows":
        rows = Rows(keys, np.asarray(code, np.int32), np.asarray(time, np.int64), {})
        return rows.assign(**columns)

    @staticmethod
    def merge(parts: Iterable["Rows"], are_sorted: bool = False) -> "Rows":
        """Concatenate `parts` and sort the rows. Rows with the same key and instant keep the order of their parts.

        `are_sorted` promises that each part is sorted, so that a single part can be returned unchecked.
        """
        parts = list(parts)
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0] if are_sorted else parts[0].sorted()
        keys, codes = keyset.unify([part.keys for part in parts], [part.code for part in parts])
        columns = {name: pa.concat_arrays([part.columns[name] for part in parts]) for name in parts[0].columns}
        return Rows(keys, np.concatenate(codes), np.concatenate([part.time for part in parts]), columns).sorted()

    def __len__(self) -> int:
        return len(self.code)

    def __getitem__(self, name: str) -> Array:
        """A column as NumPy; missing numbers are NaN."""
        column = self.columns[name]
        return (column.dictionary_decode() if column.type == TEXT else column).to_numpy(zero_copy_only=False)

    def assign(self, /, **columns: Any) -> "Rows":
        arrays = {name: data if isinstance(data, pa.Array) else pa.array(data) for name, data in columns.items()}
        return Rows(self.keys, self.code, self.time, self.columns | arrays)

    def select(self, names: Iterable[str]) -> "Rows":
        return Rows(self.keys, self.code, self.time, {name: self.columns[name] for name in names})

    def _gather(self, index: Array) -> dict[str, pa.Array]:
        return {name: gather(column, index) for name, column in self.columns.items()}

    def take(self, index: Array | slice) -> "Rows":
        if isinstance(index, slice):
            columns = {name: column[index] for name, column in self.columns.items()}
        else:
            if index.dtype == bool:
                if index.all():
                    return self
                index = np.flatnonzero(index)
            columns = self._gather(index)
        return Rows(self.keys, self.code[index], self.time[index], columns)

    def pieces(self, most: int) -> Iterator["Rows"]:
        """Split the rows into the fewest pieces of about equal size that have at most `most` rows each."""
        return map(self.take, equal_runs(len(self), most))

    def sorted(self) -> "Rows":
        code, time, order = self.code, self.time, None
        if (code[1:] < code[:-1]).any():
            order = group_order(code)
            code, time = code.take(order), time.take(order)
        if ((time[1:] < time[:-1]) & (code[1:] == code[:-1])).any():
            by_time = np.argsort(Timeline(code, time).position, kind="stable")
            order, time = by_time if order is None else order[by_time], time[by_time]
        if order is None:
            return self
        return Rows(self.keys, code, time, self._gather(order))

    def on(self, keys: Keys) -> "Rows":
        """Re-encode the rows so that their codes refer to `keys`. Rows whose key is not in `keys` are dropped."""
        if keys is self.keys:
            return self
        if not len(self) or keys.equals(self.keys):
            return Rows(keys, self.code, self.time, self.columns)
        found = keyset.locate(keys, self.keys)
        kept = np.flatnonzero(found >= 0)
        if not len(kept) or kept[-1] - kept[0] >= len(kept):
            code = found[self.code]
            return Rows(keys, code, self.time, self.columns).take(code >= 0)
        rows = self.take(slice(*np.searchsorted(self.code, np.array([kept[0], kept[-1] + 1], np.int32))))
        shifted = found[kept[-1]] - found[kept[0]] == kept[-1] - kept[0]
        code = rows.code + np.int32(found[kept[0]] - kept[0]) if shifted else found[rows.code]
        return Rows(keys, code, rows.time, rows.columns)

    def compact(self) -> "Rows":
        keys, code = keyset.compact(self.keys, self.code)
        return Rows(keys, code, self.time, self.columns)

    def joined_keys(self) -> pa.Array:
        return self.keys.take(self.code)

    def inside(self, selection: Selection) -> Array:
        """The positions of the rows that a selection covers."""
        if not len(self) or not len(selection):
            return np.zeros(0, np.int64)
        selection = selection.on(self.keys)
        timeline = Timeline(self.code, self.time)
        first = timeline.before(selection.code, selection.begin)
        return expand(first, timeline.before(selection.code, selection.end) - first)

    def key_starts(self) -> Array:
        """Return the position of each key's first row, followed by the total number of rows."""
        return np.searchsorted(self.code, np.arange(len(self.keys) + 1, dtype=np.int32))

    def _is_within(self, selection: Selection) -> bool:
        """Whether each key's rows all lie in one window of `selection`. Always False if keys have only a few rows."""
        if len(self) < 20 * len(self.keys):
            return False
        bounds = self.key_starts()
        bounds = bounds[run_starts(bounds)]
        code, first, last = self.code[bounds[:-1]], self.time[bounds[:-1]], self.time[bounds[1:] - 1]
        _, _, begin, end = selection.cut(code, first, last + 1)
        return len(begin) == len(code) and np.array_equal(begin, first) and np.array_equal(end, last + 1)

    def within(self, selection: Selection) -> "Rows":
        if self._is_within(selection := selection.on(self.keys)):
            return self
        index = self.inside(selection)
        return self if len(index) == len(self) else self.take(index)

    def outside(self, selection: Selection) -> "Rows":
        if not len(self) or not len(selection):
            return self
        keep = np.ones(len(self), bool)
        keep[self.inside(selection)] = False
        return self.take(keep)

    def instants(self) -> Selection:
        return Selection.of(self.keys, self.code, self.time, self.time + 1)

    def extent(self, apart: int | None = None) -> Selection:
        """Select each key's time from its first row to its last, split wherever rows are more than `apart` apart."""
        starts = run_starts(self.code)
        if apart is not None:
            breaks = np.flatnonzero(np.diff(self.time) > apart) + 1
            starts = np.union1d(starts, breaks) if len(breaks) else starts
        lasts = last_of_runs(starts, len(self))
        return Selection(self.keys, self.code[starts], self.time[starts], self.time[lasts] + 1)

    def repeats(self) -> Array:
        """Whether each row has the key and instant of the row before it."""
        same = np.zeros(len(self), bool)
        same[1:] = (self.time[1:] == self.time[:-1]) & (self.code[1:] == self.code[:-1])
        return same
