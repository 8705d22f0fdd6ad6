"""Rewrites small and interleaved files as settled ones: a range of keys over a run of whole days."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from meterlake.core.clock import DAY, FOREVER, NEVER
from meterlake.frames.work_units import UNIT_ROWS
from meterlake.ingest.merging.buffer import RowBuffer, Share
from meterlake.storage import shards
from meterlake.storage.schema import DataFile
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction

SMALL_ROWS = UNIT_ROWS // 4
FILES_A_MONTH = 4
OPEN_DAYS = 8
"""A daily meter's next reading rewrites its figures for so many days."""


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


def _most_for_a_key(files: list[DataFile]) -> int:
    """In how many of the files one key may lie."""
    ends = sorted([*((file.first_key, -1) for file in files), *((file.last_key, 1) for file in files)])
    return -min(accumulate(step for _, step in ends))


def _scattered_months(table_files: TableFiles) -> list[list[DataFile]]:
    """In a table of days, the files of each past month over which a key is scattered.

    A day of many keys fills a file by itself. A key's year would then lie in 365 of them, and is put into 12.
    """
    calendar, months = table_files.calendar, defaultdict(list)
    if table_files.table.grid != "1d" or not table_files.files:
        return []
    settled = calendar.start("1mo", max(file.last_time for file in table_files.files) - OPEN_DAYS * DAY)
    for file in table_files.files:
        if file.first_time < settled and not _is_small(table_files, file):
            months[calendar.start("1mo", file.first_time)].append(file)
    return [files for files in months.values() if _most_for_a_key(files) > FILES_A_MONTH]


def _is_small(table_files: TableFiles, file: DataFile) -> bool:
    return file.rows < min(SMALL_ROWS, table_files.file_rows // 4)


def _unsettled(table_files: TableFiles) -> Iterator[tuple[list[DataFile], list[tuple[int, int]]]]:
    """Files to rewrite together, with the times into which they are cut."""
    months, partitions = _scattered_months(table_files), defaultdict(list)
    yield from ((files, [(NEVER, FOREVER)]) for files in months)
    taken = {file for files in months for file in files}
    for file in (file for file in table_files.files if file not in taken):
        partitions[file.partition].append(file)
    for files in partitions.values():
        mixed = _interleaved(table_files, files) if _is_series(table_files) else set()
        chosen = [file for file in files if file in mixed or _is_small(table_files, file)]
        if len(chosen) > 1:
            yield chosen, _windows(table_files, chosen)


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


def _rewritten(
    transaction: Transaction, table_files: TableFiles, files: list[DataFile], windows: list[tuple[int, int]]
) -> Iterator[DataFile]:
    """A window is read while those before it are being written, since most give work to only one thread."""
    bare = replace(table_files, files=())
    buffers: deque[RowBuffer] = deque()  # that of each share that is still to be written

    def shares() -> Iterator[Share]:
        for begin, end in windows:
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
        for files, windows in _unsettled(table_files):
            written = list(_rewritten(transaction, table_files, files, windows))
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
