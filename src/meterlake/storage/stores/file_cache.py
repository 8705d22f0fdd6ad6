"""Caches the rows of the files that this process wrote or read last, since each step of a build reads them again."""

import threading
from collections.abc import Sequence

from meterlake.frames.rows import Rows

MOST_BYTES = 160 * 1024**2
MOST_FILES = 1000

_lock = threading.Lock()
_readers = [threading.Lock() for _ in range(64)]
_held: dict[str, tuple[Rows, int]] = {}
_bytes = 0
verified: set[str] = set()
"""The files that this command has written, or has compared with their checksums."""


def keep(path: str, rows: Rows) -> None:
    """Cache `rows` under `path`, and evict the oldest entries if the cache is full.

    A file's name is never reused and its rows never change, so an entry cannot go out of date.
    """
    global _bytes
    rows = rows.compact() if len(rows.keys) > 1 else rows
    size = rows.code.nbytes + rows.time.nbytes + sum(column.get_total_buffer_size() for column in rows.columns.values())
    with _lock:
        _bytes += size - _held.pop(path, (None, 0))[1]
        _held[path] = rows, size
        while _bytes > MOST_BYTES or len(_held) > MOST_FILES:
            _bytes -= _held.pop(next(iter(_held)))[1]


def find(path: str, names: Sequence[str] | None = None) -> Rows | None:
    """Return the cached rows of `path`, with only the columns `names` if given. None if any of that is not cached."""
    rows = _held.get(path, (None,))[0]
    if rows is None or names is None:
        return rows
    return rows.select(names) if rows.columns.keys() >= set(names) else None


def reading(path: str) -> threading.Lock:
    """Return the lock to hold while reading `path`, so that a second thread waits instead of decoding the file too."""
    return _readers[hash(path) % len(_readers)]


def forget() -> None:
    global _bytes
    with _lock:
        _bytes = 0
        _held.clear()
        verified.clear()
