"""Reads what individual readings state about themselves, such as their length. Most lakes have no such readings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from meterlake.core.clock import SECOND
from meterlake.frames.arrays import Array, run_starts
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.storage.schema import DataFile
from meterlake.storage.table_files import TableFiles


def files_of(readings: TableFiles) -> list[DataFile]:
    """The files that have readings with a stated length."""
    return [file for file in readings.files if file.reach_end > file.last_time]


def read(original: TableFiles, selection: Selection, names: Sequence[str]) -> Rows:
    """These columns, from the files that have readings with a stated length."""
    return replace(original, files=files_of(original)).read(selection, names)


def lengths(rows: Rows) -> Array:
    """The length that each reading states, or 0."""
    if "interval_seconds" not in rows.columns or rows.columns["interval_seconds"].null_count == len(rows):
        return np.zeros(len(rows), np.int64)
    return np.rint(np.abs(np.nan_to_num(rows["interval_seconds"])) * SECOND).astype(np.int64)


def ranks(rows: Rows, delivery_rank: Array, priority: Array, issued_at: Array) -> Array:
    """Rank `rows` in order of precedence. A row's own `row_issued_at`, if any, replaces its delivery's `issued_at`."""
    own = rows.columns["row_issued_at"]
    if own.null_count == len(rows):
        return delivery_rank
    issued_at = np.where(own.is_valid().to_numpy(zero_copy_only=False), own.fill_null(0).to_numpy(), issued_at)
    order = np.lexsort((delivery_rank, issued_at, priority))
    is_higher = np.zeros(len(rows), np.int64)
    is_higher[run_starts(delivery_rank[order], issued_at[order])] = 1
    return np.cumsum(is_higher)[np.argsort(order)]
