"""The rows of the files that this process wrote or read last, since each step of a build reads them again."""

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
    """A file's name is never used twice and its rows never change, so what is kept cannot go out of date."""
    global _bytes
    rows = rows.compact() if len(rows.keys) > 1 else rows
    size = rows.code.nbytes + rows.time.nbytes + sum(column.get_total_buffer_size() for column in rows.columns.values())
    with _lock:
        _bytes += size - _held.pop(path, (None, 0))[1]
        _held[path] = rows, size
        while _bytes > MOST_BYTES or len(_held) > MOST_FILES:
            _bytes -= _held.pop(next(iter(_held)))[1]


def find(path: str, names: Sequence[str] | None = None) -> Rows | None:
    """The rows with whatever columns are kept; or with the named ones, if all of those are."""
    rows = _held.get(path, (None,))[0]
    if rows is None or names is None:
        return rows
    return rows.select(names) if rows.columns.keys() >= set(names) else None


def reading(path: str) -> threading.Lock:
    """Held while a file is read, so that a second thread waits for its rows and does not decode them too."""
    return _readers[hash(path) % len(_readers)]


def forget() -> None:
    global _bytes
    with _lock:
        _bytes = 0
        _held.clear()
        verified.clear()
