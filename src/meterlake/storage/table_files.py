"""Reads and writes the Parquet files of one table."""

import math
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from meterlake.core.clock import FOREVER, NEVER, SECOND, to_datetime
from meterlake.core.errors import LakeError
from meterlake.frames import keys as keyset
from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.frames.work_units import UNIT_ROWS
from meterlake.storage import figure_units, parquet
from meterlake.storage.schema import DataFile, Table
from meterlake.storage.stores import file_cache
from meterlake.storage.stores.object_store import ObjectStore

FILE_ROWS = 2 * UNIT_ROWS
"""The most rows in a file. Each file costs the log, the catalog and every query a little."""
FIGURE_FILE_ROWS = 2 * parquet.ROW_GROUP
"""The most rows in a file of figures. It is lower, because a late reading rewrites a file in each such table."""
OWN_FILE_ROWS = 100_000
"""The fewest rows that `put` writes at once. Smaller sets wait in `Edit.loose`, to be written with others."""
TAIL_ROWS = 50_000
"""The fewest rows from which `split_tail` separates the newest, which the next delivery will probably rewrite."""
_KEPT_CONTEXT = 4
"""The cache keeps this many times the span of time that a read asks for, since later steps look further back."""
_MANY_ROWS, _FEW_KEYS = 2 * parquet.ROW_GROUP, 4
"""When a read decodes over `_MANY_ROWS` rows and wants under 1 / `_FEW_KEYS` of the keys, only those are cached."""
DAMAGE_REMEDY = (
    "Run `meterlake rebuild` if it holds figures. Otherwise put it back from a backup, "
    "or move the lake's folder aside and run `meterlake restore FOLDER`."
)


def is_whole(store: ObjectStore, path: str, crc32: int) -> bool:
    """Whether the file at `path` exists and has the checksum `crc32`."""
    with suppress(FileNotFoundError):
        return zlib.crc32(store.read(path)) == crc32
    return False


@lru_cache(maxsize=256)
def _no_rows(table: Table) -> Rows:
    return parquet.conform(table, Rows.of(pa.array([], pa.string()), np.zeros(0), np.zeros(0)))


@dataclass
class Edit:
    """A change to one table, for `Transaction.apply`: a selection to remove, and new rows in `files` or `loose`."""

    table: Table
    removed: Selection | None = None
    files: list[DataFile] = field(default_factory=list)
    loose: list[Rows] = field(default_factory=list)
    """Rows still to be written, each set within one partition."""
    added: Selection | None = None
    rows: int = 0


@dataclass(frozen=True)
class TableFiles:
    """Reads and writes one table's files as they are at one moment. It can be pickled and sent to a worker."""

    store: ObjectStore
    table: Table
    calendar: Calendar
    files: Sequence[DataFile]
    tail: int = FOREVER
    from_disk: bool = False
    """Whether reads bypass the cache of decoded rows. `check` sets this, since it must see what was really written."""
    is_read_again: bool = True
    """Whether this command is likely to read the rows that it writes, so that they are worth keeping in memory."""
    unit_files: Sequence[DataFile] = ()
    """For a table of figures, the files of the registry's table that has their units."""
    bounds: Sequence[str] = ()
    """The first key of each shard but the first. No file is written across one of these bounds."""

    def empty(self) -> Rows:
        return _no_rows(self.table)

    @property
    def is_empty(self) -> bool:
        return not self.files

    @property
    def file_rows(self) -> int:
        return FIGURE_FILE_ROWS if self.table.grid else FILE_ROWS

    def holding(self, selection: Selection, *, by_reach: bool = False) -> list[tuple[DataFile, Selection]]:
        """Return the files that may hold rows in `selection`, earliest first, each with its part of `selection`.

        With `by_reach`, a file is matched by the time that its rows depend on instead of by their own times.
        """
        if not len(selection) or not self.files:
            return []
        since, until = selection.begin.min(), selection.end.max()
        spans = (
            (file, file.reach_begin, file.reach_end) if by_reach else (file, file.first_time, file.last_time)
            for file in self.files
        )
        near = sorted((span for span in spans if span[1] < until and span[2] >= since), key=lambda span: span[1])
        bounds = [key for file, _, _ in near for key in (file.first_key, file.last_key + "\0")]
        windows = np.searchsorted(selection.code, keyset.position(selection.keys, bounds)).reshape(-1, 2)
        found = []
        for (file, first, last), (low, high) in zip(near, windows, strict=True):
            share = selection.take(slice(low, high))
            share = share.take((share.begin <= last) & (share.end > first))
            if len(share):
                found.append((file, share))
        return found

    def read_file(self, file: DataFile, names: Sequence[str] | None = None, wanted: Selection | None = None) -> Rows:
        """Read the columns `names` of `file`; by default all. The result has the rows in `wanted`, and maybe more."""
        names = [column.name for column in self.table.columns] if names is None else names
        if self.from_disk:
            with self._opened(file) as opened:
                return parquet.decode(self.table, opened, parquet.groups_holding(self.table, opened, wanted), names)
        with file_cache.reading(file.path):
            if (rows := file_cache.find(file.path, names)) is not None:
                return rows
            rows = file_cache.find(f"{file.path} some keys", names)
            if rows and wanted and keyset.locate(rows.keys, wanted.keys.take(wanted.code)).min() >= 0:
                return rows
            with self._opened(file) as opened:
                return self._read_through_cache(file, opened, names, wanted)

    def _read_through_cache(
        self, file: DataFile, opened: pq.ParquetFile, names: Sequence[str], wanted: Selection | None
    ) -> Rows:
        """Decode only the row groups that may hold wanted rows, and of those only the columns not yet in memory."""
        groups = parquet.groups_holding(self.table, opened, wanted)
        name = file.path if len(groups) == opened.num_row_groups else f"{file.path} {groups}"
        since = NEVER if wanted is None else int(wanted.begin.min())
        if (rows := file_cache.find(f"{name} newest", names)) and rows.time.min() <= since:
            return rows
        if (rows := file_cache.find(name)) is not None:
            if lacking := [column for column in names if column not in rows.columns]:
                rows = rows.assign(**parquet.decode_columns(self.table, opened, groups, lacking))
                file_cache.keep(name, rows)
            return rows.select(names)
        rows = parquet.decode(self.table, opened, groups, names)
        # Whole files of readings would push each other out of the cache, so keep only what later steps are likely to
        # ask for: the whole past of a few suspect points, or a little more of the past of all points.
        kept_span = _KEPT_CONTEXT * (file.last_time - since)
        if wanted is not None and len(rows) > _MANY_ROWS and _FEW_KEYS * len(wanted) < len(rows.keys):
            name, rows = f"{file.path} some keys", rows.within(wanted.moved(NEVER, FOREVER))
        elif 0 <= kept_span < (file.last_time - file.first_time) / 2:
            name, rows = f"{name} newest", rows.take(rows.time >= file.last_time - kept_span)
        file_cache.keep(name, rows)
        return rows

    @contextmanager
    def _opened(self, file: DataFile) -> Iterator[pq.ParquetFile]:
        try:
            with parquet.open_file(self.table, self._verified_source(file)) as opened:
                yield opened
        except (OSError, pa.ArrowInvalid) as error:
            cause = f"A table file cannot be read: {error}"
            raise LakeError(cause, self.store.url(file.path), DAMAGE_REMEDY) from error

    def _verified_source(self, file: DataFile) -> object:
        """Return a source from which pyarrow can read `file`, verifying the checksum on a command's first read.

        Damaged rows are therefore never copied into a new file that has a good checksum.
        """
        if file.path in file_cache.verified:
            return self.store.source(file.path, file.size)
        data = self.store.read(file.path)
        if zlib.crc32(data) != file.crc32:
            raise LakeError("A table file is damaged", self.store.url(file.path), DAMAGE_REMEDY)
        file_cache.verified.add(file.path)
        return pa.BufferReader(data)

    def read(self, selection: Selection | None = None, names: Sequence[str] | None = None) -> Rows:
        """Return the rows in `selection`, or all rows for None, sorted. `names` limits the value columns.

        With a selection, the result's key codes refer to `selection.keys`.
        """
        nothing = self.empty() if names is None else self.empty().select(names)
        if selection is None:
            return Rows.merge([nothing, *(self.read_file(file, names) for file in self.files)])
        parts = [
            self.read_file(file, names, share).on(selection.keys).within(share)
            for file, share in self.holding(selection)
        ]
        return Rows.merge([nothing.on(selection.keys), *parts], are_sorted=True)

    def read_reaching(self, selection: Selection) -> Rows:
        """Return the rows whose span from `reach_begin` to `reach_end` overlaps `selection`."""
        parts = [self.empty().on(selection.keys)]
        for file, share in self.holding(selection, by_reach=True):
            rows = self.read_file(file, None, share.moved(NEVER, FOREVER)).on(selection.keys)
            parts.append(rows.take(share.overlaps(rows.code, rows["reach_begin"], rows["reach_end"] + 1)))
        return Rows.merge(parts)

    def only_between(self, selection: Selection) -> "TableFiles":
        """Return a copy with only the files that overlap the time range of `selection`, whatever their keys."""
        since, until = selection.begin.min(), selection.end.max()
        return replace(self, files=[file for file in self.files if file.first_time < until and file.last_time >= since])

    def put(self, rows: Rows, replacing: Selection | None = None) -> Edit:
        """Return an `Edit` that adds the sorted `rows` and removes the stored rows in `replacing`.

        Large sets of rows are written to files now, but join the table only when a transaction applies the edit.
        """
        edit = Edit(self.table, replacing, added=rows.extent(), rows=len(rows))
        for part in self._partitions(parquet.conform(self.table, self._with_unit(rows))):
            for piece in self.split_tail(part):
                if len(piece) >= OWN_FILE_ROWS:
                    edit.files += self.write(piece)
                else:
                    edit.loose.append(piece.compact())
        return edit

    def _with_unit(self, rows: Rows) -> Rows:
        if not len(rows) or not (source := figure_units.source_of(self.table)):
            return rows
        registry = TableFiles(self.store, source.table, self.calendar, self.unit_files)
        return source.attach(rows, registry.read(Selection.whole(source.keys_of(rows)), source.columns))

    def _partitions(self, rows: Rows) -> Iterator[Rows]:
        if not len(rows):
            return
        grid = "1mo" if self.table.partition == "month" else "1y"
        if not self.table.partition or len(self.calendar.edges(grid, rows.time.min(), rows.time.max())) == 2:
            yield rows
            return
        _, period = self.calendar.locate(grid, rows.time)
        order = np.argsort(period.astype(np.uint16), kind="stable")
        for index in np.split(order, np.cumsum(np.bincount(period))[:-1]):
            if len(index):
                yield rows.take(index)

    def split_tail(self, rows: Rows) -> list[Rows]:
        """Split a large set of figures at `self.tail`, so that the next delivery rewrites only the newer part."""
        if not self.table.grid or len(rows) < TAIL_ROWS or self.tail == FOREVER:
            return [rows]
        newest = rows.time >= self.calendar.start(self.table.grid, self.tail)
        return [rows.take(~newest), rows.take(newest)] if 0 < newest.sum() <= len(rows) * 0.6 else [rows]

    def partition(self, rows: Rows) -> str:
        if not self.table.partition:
            return ""
        local = to_datetime(rows.time[0], self.calendar.zone)
        return f"month={local:%Y-%m}" if self.table.partition == "month" else f"year={local:%Y}"

    def write(self, rows: Rows) -> list[DataFile]:
        """Write the sorted `rows` of one partition to files, cut at shard bounds and at `file_rows` rows."""
        cuts = np.searchsorted(rows.code, keyset.position(rows.keys, self.bounds)).tolist() if self.bounds else []
        shares = (rows.take(slice(*ends)) for ends in pairwise(sorted({0, *cuts, len(rows)})))
        return [self._write_file(piece) for share in shares for piece in share.pieces(self.file_rows)]

    def _write_file(self, rows: Rows) -> DataFile:
        data = parquet.encode(self.table, rows, self.calendar)
        path = "/".join(filter(None, (self.table.name, self.partition(rows), f"{uuid.uuid4().hex[:20]}.parquet")))
        self.store.write(path, data)
        file_cache.verified.add(path)
        if self.is_read_again:
            file_cache.keep(path, rows.select(["data", "data_flag"]) if self.table.name == "original" else rows)
        keys = rows.keys[int(rows.code[0])].as_py(), rows.keys[int(rows.code[-1])].as_py()
        reach = times = int(rows.time.min()), int(rows.time.max())
        if "reach_begin" in rows.columns:
            reach = int(rows["reach_begin"].min()), int(rows["reach_end"].max())
        elif "interval_seconds" in rows.columns and rows.columns["interval_seconds"].null_count < len(rows):
            # A reach wider than the file's times tells readers that its rows state their intervals' lengths.
            longest = math.ceil(np.nanmax(np.abs(rows["interval_seconds"])) * SECOND)
            reach = times[0] - longest, times[1] + longest
        return DataFile(path, len(rows), len(data), zlib.crc32(data), *keys, *times, *reach)
