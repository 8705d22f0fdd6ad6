"""Holds parsed readings until a delivery is known to be whole, spilling to disk so that memory stays bounded."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from meterlake.core.errors import DeliveryError
from meterlake.frames import keys as keyset
from meterlake.frames.rows import Rows, flat
from meterlake.frames.work_units import share
from meterlake.storage.stores import parcels
from meterlake.storage.stores.parcels import Parcel
from meterlake.storage.transaction import Transaction

MEMORY_ROWS = 6_000_000
_SAMPLE_EVERY = 1024
_PARCEL_ROWS = 250_000
_TIDY_PARTS = 64
_TIDY_ROWS = 10**6
"""`_TIDY_PARTS` parts are merged into one unless they total `_TIDY_ROWS` rows, as each costs time in every share."""


def _copy(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(_copy(column.indices), _copy(column.dictionary), safe=False)
    return pa.concat_arrays([column])


def _merged(parts: list[Rows]) -> Rows:
    """Merge `parts` into sorted rows. A column that only some have, such as `interval_seconds`, is NULL in the rest."""
    types = {name: column.type for part in parts for name, column in part.columns.items()}
    return Rows.merge(
        part.assign(**{name: pa.nulls(len(part), kind) for name, kind in types.items() if name not in part.columns})
        for part in parts
    )


@dataclass(frozen=True)
class _Spilled:
    """Rows in a scratch file of this machine."""

    path: Path

    def open(self) -> Rows:
        with pa.memory_map(str(self.path)) as file:
            table = pa.ipc.open_file(file).read_all()
        columns = {name: flat(table[name]) for name in table.column_names}
        key, time = columns.pop("_key"), columns.pop("_time")
        return Rows(key.dictionary, key.indices.to_numpy(), time.to_numpy(), columns)


@dataclass(frozen=True)
class Part:
    """A run of sorted rows, in memory, a scratch file or a parcel, with a sample of keys for cutting it into shares."""

    kept: Rows | _Spilled | Parcel[Rows]
    sample: pa.Array
    """The keys of evenly spaced rows, the first and the last included."""
    size: int
    key_count: int

    @staticmethod
    def of(rows: Rows) -> "Part":
        sample = rows.keys.take(np.append(rows.code[:-1:_SAMPLE_EVERY], rows.code[-1]))
        return Part(rows, sample, len(rows), min(len(rows), len(rows.keys)))

    @cached_property
    def ends(self) -> tuple[str, str]:
        return self.sample[0].as_py(), self.sample[-1].as_py()

    def rows(self) -> Rows:
        return self.kept if isinstance(self.kept, Rows) else self.kept.open()


@dataclass(frozen=True)
class Share:
    """The buffered rows whose keys are from `low` up to, but not including, `high`. It is one unit of merging."""

    parts: list[Part]
    low: str
    high: str | None

    def may_hold(self, first_key: str, last_key: str) -> bool:
        return last_key >= self.low and (self.high is None or first_key < self.high)

    @property
    def most_keys(self) -> int:
        """An upper bound on the number of keys in this share, found without reading them."""
        return sum(part.key_count for part in self.parts)

    def keys(self) -> pa.Array:
        """Return the keys in this share, unsorted and with repeats."""
        found = (keys[self._places(keys)] for keys in (part.rows().keys for part in self.parts))
        return pa.concat_arrays([pa.array([], pa.string()), *map(_copy, found)])

    def rows(self) -> Rows:
        return _merged([self._own(part) for part in self.parts])

    def rows_of(self, keys: pa.Array) -> Rows:
        return _merged([self._own(part).on(keys) for part in self.parts])

    def cut(self, rows: Rows) -> Rows:
        """Return those of the sorted `rows` whose keys lie in this share's range."""
        places = self._places(rows.keys)
        own = rows.take(slice(*np.searchsorted(rows.code, np.array([places.start, places.stop], np.int32))))
        return Rows(rows.keys[places], own.code - places.start, own.time, own.columns)

    def _places(self, keys: pa.Array) -> slice:
        high = len(keys) if self.high is None else int(keyset.position(keys, [self.high])[0])
        return slice(int(keyset.position(keys, [self.low])[0]), high)

    def _own(self, part: Part) -> Rows:
        rows = self.cut(part.rows())
        if isinstance(part.kept, Rows):
            return rows
        # Copy the slice, since a reference to the part that was read back would keep all of it in memory.
        columns = {name: _copy(column) for name, column in rows.columns.items()}
        return Rows(_copy(rows.keys), rows.code, rows.time.copy(), columns)

    def __reduce__(self) -> tuple[type["Share"], tuple[list[Part], str, str | None]]:
        """Pickle parcels as references, which any machine can open, and other parts as this share's rows of them."""
        parts: list[Part] = []
        for is_packed, run in groupby(self.parts, lambda part: isinstance(part.kept, Parcel)):
            if is_packed:
                parts += run
            else:
                rows = _merged([self._own(part) for part in run])
                parts.append(Part(rows, pa.array([], pa.string()), len(rows), len(rows.keys)))
        return Share, (parts, self.low, self.high)


class RowBuffer:
    """Buffers one table's new rows as sorted parts, which spill to scratch files beyond `MEMORY_ROWS` rows.

    `back_to` drops the parts added since a `mark`, and `shares` cuts the rows into ranges of keys.
    """

    def __init__(self, scratch: Callable[[], Path]) -> None:
        self._scratch = scratch
        self._parts: list[Part] = []
        self._tidied = 0
        self.rows = 0

    @staticmethod
    def joined(buffers: Iterable["RowBuffer"], scratch: Callable[[], Path]) -> "RowBuffer":
        """Return a buffer with the parts of all `buffers`, for inspecting their keys. Its `rows` count is not set."""
        whole = RowBuffer(scratch)
        whole._parts = [part for buffer in buffers for part in buffer._parts]
        return whole

    def add(self, rows: Rows) -> None:
        """Add `rows`, which must be sorted, as a new part."""
        if len(rows):
            self.add_part(Part.of(rows))

    def add_part(self, part: Part) -> None:
        self.rows += part.size
        self._parts.append(part)
        if self.rows > MEMORY_ROWS:
            self._parts = list(map(self._spilled, self._parts))

    def _spilled(self, part: Part) -> Part:
        if not isinstance(rows := part.kept, Rows):
            return part
        table = pa.table(
            {"_key": pa.DictionaryArray.from_arrays(rows.code, rows.keys, safe=False), "_time": rows.time}
            | rows.columns
        )
        with pa.OSFile(str(path := self._scratch()), "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)
        return replace(part, kept=_Spilled(path))

    def packed(self, transaction: Transaction) -> list[Part]:
        """Empty the buffer into parcels, which any worker can open, and return them as parts.

        The parcels are cut at the shard bounds, so that a shard rarely has to open another's.
        """
        shares = self.shares(1, bounds=transaction.state.shard_bounds)
        pieces = (piece.compact() for share in shares for piece in share.rows().pieces(_PARCEL_ROWS) if len(piece))
        parts = [replace(Part.of(rows), kept=parcels.pack(transaction, _apart(rows))) for rows in pieces]
        self.back_to(0)
        return parts

    def mark(self) -> int:
        """Return a position that `back_to` can roll back to. Call it between deliveries, as it merges small parts."""
        untidied = self._parts[self._tidied :]
        if len(untidied) >= _TIDY_PARTS:
            in_memory = [part.kept for part in untidied if isinstance(part.kept, Rows)]
            if len(in_memory) == len(untidied) and sum(map(len, in_memory)) < _TIDY_ROWS:
                merged = _merged(in_memory)
                self.back_to(self._tidied)
                self.add(merged)
            self._tidied = len(self._parts)
        return len(self._parts)

    @property
    def end(self) -> int:
        """The current position, like `mark` but without merging any parts."""
        return len(self._parts)

    def back_to(self, mark: int) -> None:
        for part in self._parts[mark:]:
            self.rows -= part.size
            if isinstance(part.kept, _Spilled):
                part.kept.path.unlink()
        del self._parts[mark:]
        self._tidied = min(self._tidied, mark)

    def parts(self, since: int) -> Iterator[Rows]:
        """Yield the rows of each part that was added after the mark `since`."""
        return (part.rows() for part in self._parts[since:])

    def shares(self, workers: int, since: int = 0, bounds: Sequence[str] = (), every: bool = False) -> Iterator[Share]:
        """Cut the rows added after the mark `since` into ranges of keys, each about one unit of work for `workers`.

        No range crosses one of `bounds`. A range that no part overlaps is left out, unless `every` is set.
        """
        parts, cuts = self._parts[since:], set(bounds)
        if parts:
            keys, code = keyset.encode(pa.concat_arrays([part.sample for part in parts]))
            weights = [np.full(len(part.sample), part.size / len(part.sample)) for part in parts]
            weight, edges = np.bincount(code, np.concatenate(weights)), keyset.position(keys, bounds).tolist()
            for begin, end in pairwise(sorted({0, *edges, len(keys)})):
                pieces = share(np.arange(end - begin), weight[begin:end], workers)
                cuts.update(keys[begin + piece.start].as_py() for piece in pieces[1:])
        for low, high in pairwise(["", *sorted(cuts), None]):
            empty = Share([], low or "", high)
            if (near := [part for part in parts if empty.may_hold(*part.ends)]) or every:
                yield replace(empty, parts=near)


def _apart(rows: Rows) -> Rows:
    """Copy the keys and columns of `rows`, since an Arrow slice is pickled with the whole array that it came from."""
    return Rows(_copy(rows.keys), rows.code, rows.time, {name: _copy(column) for name, column in rows.columns.items()})


class Buffers:
    """A batch's readings: the numbers for `original`, and the texts for `original_text`."""

    def __init__(self, scratch: Callable[[], Path]) -> None:
        self.numbers = RowBuffer(scratch)
        self.texts = RowBuffer(scratch)

    @property
    def rows(self) -> int:
        return self.numbers.rows + self.texts.rows

    def add(self, rows: Rows) -> None:
        """Add the sorted `rows`: those with a value in their `text` column to `texts`, and the rest to `numbers`."""
        if "text" in rows.columns:
            text = rows.columns["text"]
            is_text = text.is_valid().to_numpy(zero_copy_only=False)
            rows = rows.select(name for name in rows.columns if name != "text")
            self.texts.add(rows.assign(data=text).take(is_text))
            rows = rows.take(~is_text)
        self.numbers.add(rows)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Drop what the block added if its file is rejected."""
        numbers, texts = self.numbers.mark(), self.texts.mark()
        try:
            yield
        except DeliveryError:
            self.numbers.back_to(numbers)
            self.texts.back_to(texts)
            raise
