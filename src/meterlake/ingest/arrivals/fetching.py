"""Copies files to scratch paths and takes their checksums in the background, while the compiled scanner loads."""

import hashlib
import mmap
import threading
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from meterlake.ingest.arrivals.arrival import Arrival
from meterlake.storage.stores.object_store import ObjectStore, sync_path

LARGE_BYTES = 16 * 1024**2
WORKER_BYTES = 1024**2
"""The smallest file that a cluster's worker reads. A smaller one costs less to read here than to hand over."""
Copy = tuple[Path, str]
"""A scratch file and its sha256."""


def checksum(file: Path) -> str:
    """Return the SHA-256 of `file`, in hexadecimal.

    The file is memory-mapped to avoid a copy, in parts so that it does not all count as the process's memory.
    """
    digest, size = hashlib.sha256(), file.stat().st_size
    with file.open("rb") as handle:
        for begin in range(0, size, LARGE_BYTES):
            with mmap.mmap(handle.fileno(), min(LARGE_BYTES, size - begin), prot=mmap.PROT_READ, offset=begin) as part:
                digest.update(part)
    return digest.hexdigest()


def _sync_early(path: Path) -> None:
    """Start writing a large file to disk now, so that the sync before the publish has little to wait for."""
    with suppress(OSError):
        sync_path(path)


class Fetching:
    """A queue of arrivals that fetches the next few files on background threads."""

    def __init__(self, store: ObjectStore, arrivals: Iterable[Arrival], has_cluster: bool = False) -> None:
        """With `has_cluster`, large files are left for its workers to fetch."""
        self._has_cluster = has_cluster
        self._store, self._left = store, deque(arrivals)
        self.total, self._ahead = len(self._left), max((arrival.parallel for arrival in self._left), default=1)
        self._pool = ThreadPoolExecutor(self._ahead)
        self._started: deque[tuple[Arrival, Future[Copy] | None]] = deque()
        self._loader, self._has_libraries = ThreadPoolExecutor(1), threading.Event()
        self._fill()
        # The first copy starts before NumPy and Arrow load. Two threads that both import them first can deadlock.
        try:
            from meterlake.formats import text

            self._load_scanner_for = text.load_scanner_for
        finally:
            self._has_libraries.set()

    def __len__(self) -> int:
        return len(self._left) + len(self._started)

    def _prepare_for(self, path: Path) -> None:
        """Load the scanner that the file `path` needs.

        An error is ignored here, since the file's reader meets it too.
        """
        self._has_libraries.wait()
        self._load_scanner_for(path)

    def fetch(self, arrival: Arrival) -> Copy:
        arrival.fetch(path := self._store.scratch())
        self._loader.submit(self._prepare_for, path)
        if path.stat().st_size > LARGE_BYTES:
            threading.Thread(target=_sync_early, args=[path], daemon=True).start()
        return path, checksum(path)

    def _fill(self) -> None:
        while self._left and len(self._started) < self._ahead:
            arrival = self._left.popleft()
            is_for_worker = self._has_cluster and arrival.size >= WORKER_BYTES
            self._started.append((arrival, None if is_for_worker else self._pool.submit(self.fetch, arrival)))

    def pop(self) -> tuple[Arrival, Future[Copy] | None]:
        """Return the next arrival and the future of its local copy; None for that if a worker is to fetch the file."""
        following = self._started.popleft()
        self._fill()
        return following

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._loader.shutdown(cancel_futures=True)
