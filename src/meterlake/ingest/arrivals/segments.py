"""The spool: messages are appended to a file and synced, and every few seconds that file becomes a delivery."""

import calendar
import fcntl
import os
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

from meterlake.storage.stores.object_store import sync_path

SEGMENT_BYTES = 256 * 1024**2
_OPEN = ".part"
_STAMP = "%Y%m%dT%H%M%SZ"


class SpoolFullError(Exception):
    """The sender must wait and try again."""


def seal_abandoned(folder: Path) -> None:
    """Seal the files that a dead server left open, so that they are taken in. A live server locks its open file."""
    for path in folder.glob(f"*.messages{_OPEN}"):
        with suppress(BlockingIOError, FileNotFoundError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.rename(path.with_suffix("")) if path.stat().st_size else path.unlink()


class Segments:
    """Appends messages durably to the spool `folder`, which may hold up to `limit` bytes.

    Messages go to one open `.part` file, or segment. Sealing renames the segment, so that intake can take it.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        sync_path(folder.parent)
        self.folder, self.limit = folder, limit
        self._lock = threading.Lock()
        self._path, self._descriptor, self._size = folder, -1, 0
        self.sealed_bytes = 0
        self.measure()

    def measure(self) -> None:
        total = 0
        for path in self.folder.glob("*.messages"):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        self.sealed_bytes = total

    @property
    def held(self) -> int:
        return self.sealed_bytes + self._size

    def lag(self) -> float:
        """For how many seconds the oldest file has been waiting, going by its name."""
        for name in sorted(path.name for path in self.folder.glob("*.messages*")):
            with suppress(ValueError):
                return max(time.time() - calendar.timegm(time.strptime(name.partition("-")[0], _STAMP)), 0)
        return 0

    def newest(self, most_bytes: int) -> list[tuple[Path, list[bytes]]]:
        """Return the name once sealed and the lines of each of the newest files, oldest first, up to `most_bytes`."""
        found = []
        for path in sorted([*self.folder.glob("*.messages"), *self.folder.glob(f"*.messages{_OPEN}")], reverse=True):
            with suppress(FileNotFoundError), path.open("rb") as file:
                # A line that this seek or a crash has cut short cannot be decoded, and so is skipped.
                file.seek(max(path.stat().st_size - most_bytes, 0))
                data = file.read(most_bytes)
                most_bytes -= len(data)
                found.append((path.with_name(path.name.removesuffix(_OPEN)), data.splitlines()))
        return found[::-1]

    def _open(self) -> None:
        stem = self.folder / f"{time.strftime(_STAMP, time.gmtime())}-{uuid.uuid4().hex[:8]}"
        descriptor = os.open(stem.with_suffix(".tmp"), os.O_CREAT | os.O_WRONLY | os.O_APPEND, 0o640)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        self._path, self._descriptor = stem.with_suffix(".tmp").rename(f"{stem}.messages{_OPEN}"), descriptor
        sync_path(self.folder)

    def append(self, data: bytes) -> Path:
        """Append `data` and sync it to disk. Return the path that its file will have once sealed.

        Raises SpoolFullError if the spool is over its limit or cannot be written.
        """
        with self._lock:
            if self.held + len(data) > self.limit:
                raise SpoolFullError("The spool is full: the lake is not taking readings in as fast as they come")
            try:
                if self._descriptor < 0:
                    self._open()
                rest = memoryview(data)
                while rest:
                    rest = rest[os.write(self._descriptor, rest) :]
                os.fsync(self._descriptor)
            except OSError as error:
                if self._descriptor >= 0:
                    os.ftruncate(self._descriptor, self._size)
                raise SpoolFullError(f"The spool cannot be written: {error.strerror}") from error
            self._size += len(data)
            path = self._path.with_suffix("")
            if self._size > SEGMENT_BYTES:
                self._seal()
            return path

    def _seal(self) -> None:
        if self._size:
            self._path.rename(self._path.with_suffix(""))
            os.close(self._descriptor)
            self._descriptor, self._size, self.sealed_bytes = -1, 0, self.sealed_bytes + self._size

    def seal(self) -> None:
        with self._lock:
            self._seal()


def is_waiting(segment: Path) -> bool:
    """Whether a file of the spool has yet to be taken in."""
    return segment.with_name(segment.name + _OPEN).exists() or segment.exists()
