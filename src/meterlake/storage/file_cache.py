"""The rows of the files that this process wrote or read last, since each step of a build reads them again."""

import threading

from meterlake.frames.rows import Rows

MOST_BYTES = 160 * 1024**2

_lock = threading.Lock()
_held: dict[str, tuple[Rows, int]] = {}
verified: set[str] = set()
"""The files that this command has written, or has compared with their checksums."""


def keep(path: str, rows: Rows) -> None:
    """A file's name is never used twice and its rows never change, so what is kept cannot go out of date."""
    if (held := find(path)) and len(held) == len(rows):
        rows = held.assign(**rows.columns)
    rows = rows.compact()
    size = rows.code.nbytes + rows.time.nbytes + sum(column.get_total_buffer_size() for column in rows.columns.values())
    with _lock:
        _held[path] = rows, size
        total = sum(size for _, size in _held.values())
        while total > MOST_BYTES or len(_held) > 1000:
            total -= _held.pop(next(iter(_held)))[1]


def find(path: str) -> Rows | None:
    return _held.get(path, (None,))[0]


def forget() -> None:
    with _lock:
        _held.clear()
        verified.clear()
