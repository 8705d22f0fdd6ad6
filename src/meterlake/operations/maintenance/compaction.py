"""Rewrites small and interleaved files as settled ones: a range of keys over a run of whole days."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from meterlake.core.clock import FOREVER, NEVER
from meterlake.frames.work_units import UNIT_ROWS
from meterlake.ingest.buffer import RowBuffer, Share
from meterlake.storage import shards
from meterlake.storage.schema import DataFile
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction

SMALL_ROWS = UNIT_ROWS // 4


def _is_series(table_files: TableFiles) -> bool:
    return bool(table_files.table.grid) or table_files.table.name.startswith("original")


def _interleaved(table_files: TableFiles, files: list[DataFile]) -> set[DataFile]:
    """Files that hold the same keys on the same day as another."""
    by_day, found = defaultdict(list), set()
    for file in files:
        for day in range(
            table_files.calendar.day_number(file.first_time), table_files.calendar.day_number(file.last_time) + 1
        ):
            by_day[day].append(file)
    for held in by_day.values():
        reaching = min(held, key=lambda file: file.first_key)
        for file in sorted(held, key=lambda file: file.first_key)[1:]:
            found |= {file, reaching} if file.first_key < reaching.last_key else set()
            reaching = max(reaching, file, key=lambda one: one.last_key)
    return found


def _unsettled(table_files: TableFiles) -> Iterator[list[DataFile]]:
    partitions = defaultdict(list)
    for file in table_files.files:
        partitions[file.partition].append(file)
    for files in partitions.values():
        mixed = _interleaved(table_files, files) if _is_series(table_files) else set()
        small = min(SMALL_ROWS, table_files.file_rows // 4)
        chosen = [file for file in files if file in mixed or file.rows < small]
        if len(chosen) > 1:
            yield chosen


def _windows(table_files: TableFiles, files: list[DataFile]) -> list[tuple[int, int]]:
    """Runs of whole days, each with at least a file's worth of rows."""
    cuts, held, left = [NEVER], 0.0, float(sum(file.rows for file in files))
    if _is_series(table_files):
        first, last, rows = np.array([(file.first_time, file.last_time + 1, file.rows) for file in files]).T
        for begin, end in pairwise(table_files.calendar.edges("1d", first.min(), last.max() - 1).tolist()):
            if held >= UNIT_ROWS / 2 and left >= SMALL_ROWS:
                cuts, held = [*cuts, begin], 0.0
            day = ((np.minimum(last, end) - np.maximum(first, begin)).clip(0) / (last - first) * rows).sum()
            held, left = held + day, left - day
    return list(pairwise([*cuts, FOREVER]))


def _write(table_files: TableFiles, share: Share) -> list[DataFile]:
    return table_files.write(rows) if len(rows := share.rows()) else []


def _rewritten(transaction: Transaction, table_files: TableFiles, files: list[DataFile]) -> Iterator[DataFile]:
    """A window is read while those before it are being written, since most give work to only one thread."""
    bare = replace(table_files, files=())
    buffers: deque[RowBuffer] = deque()  # that of each share that is still to be written

    def shares() -> Iterator[Share]:
        for begin, end in _windows(table_files, files):
            buffer = RowBuffer(transaction.store.scratch)
            inside = (one for one in files if begin <= one.last_time and one.first_time < end)
            for rows in transaction.workers.map(bare.read_file, inside):
                buffer.add(rows.take((rows.time >= begin) & (rows.time < end)))
            own = list(buffer.shares(1))
            buffers.extend([buffer] * len(own))
            yield from own

    for written in transaction.workers.map(partial(_write, bare), shares()):
        transaction.written.update(file.path for file in written)
        if (buffer := buffers.popleft()) not in buffers:
            buffer.back_to(0)
        yield from written


def _compact(by_meter: bool, transaction: Transaction) -> bool:
    """Of the tables that are kept by meter, or of the others. Returns whether it rewrote any file."""
    has_rewritten = False
    for stored in [one for one in transaction.tables.values() if one.table.is_by_meter == by_meter]:
        table_files = transaction.files(stored.table)
        for files in _unsettled(table_files):
            written = list(_rewritten(transaction, table_files, files))
            assert sum(file.rows for file in written) == sum(file.rows for file in files)
            has_rewritten, gone = True, set(files)
            transaction.set_files(
                stored.table,
                [*(one for one in transaction.tables[stored.table.name].files if one not in gone), *written],
            )
    return has_rewritten


def compact(transaction: Transaction) -> None:
    """The transaction must change nothing else, as Delta readers are told that its rows are those they had."""
    by_shard = shards.run_on_all(transaction, partial(_compact, True), "Compacting")
    if _compact(False, transaction) or any(by_shard):
        transaction.state.compacted_in = transaction.base.version + 1
