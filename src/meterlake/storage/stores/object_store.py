"""Where a lake's bytes live. Paths are relative to the lake and use forward slashes."""

import fcntl
import os
import shutil
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meterlake.config.settings import LOCK_TIMEOUT
from meterlake.core.clock import SECOND
from meterlake.core.errors import LakeError

PLAIN_FOLDERS = "_parquet"
"""The folder of links for readers of plain Parquet. It holds no data, so listings of the lake skip it."""
MANY_SYNCS = 64
SYNCS_AT_ONCE = 8


class ObjectStore(ABC):
    """The interface to the folder or bucket that holds a lake's files."""

    local: Path
    """A folder on this machine for the catalog and for scratch files."""
    lock_timeout: int
    remote = False

    @abstractmethod
    def url(self, path: str) -> str:
        """Return the full path or URL by which another program can open `path`."""

    @abstractmethod
    def read(self, path: str) -> bytes: ...

    @abstractmethod
    def source(self, path: str, size: int) -> Any:
        """Return a path or file object through which pyarrow can read `path`, of `size` bytes, at random offsets."""

    @abstractmethod
    def write(self, path: str, data: bytes | memoryview) -> None:
        """Write a new file, which is durable only after `sync`."""

    @abstractmethod
    def commit(self, path: str, data: bytes, *, replace: bool = False) -> None:
        """Write `data` to `path` atomically and durably. Raises FileExistsError if `path` exists, unless `replace`."""

    @abstractmethod
    def adopt(self, file: Path, path: str) -> None:
        """Move a scratch file into the store; durable after `sync`."""

    @abstractmethod
    def fetch(self, path: str) -> AbstractContextManager[Path]:
        """Return a context manager that gives a local path to the file `path`, downloading the file if need be."""

    @abstractmethod
    def sync(self, paths: Iterable[str]) -> None: ...

    @abstractmethod
    def exists(self, path: str) -> bool: ...

    @abstractmethod
    def sizes(self, folder: str) -> dict[str, int]:
        """Return the size in bytes of every file below `folder`, by path, in sorted order."""

    def list(self, folder: str) -> list[str]:
        return list(self.sizes(folder))

    @abstractmethod
    def remove(self, path: str) -> None: ...

    @abstractmethod
    def lock(self, waiting: Callable[[], None]) -> AbstractContextManager[None]:
        """Return a context manager that holds the writer's lock.

        If another writer has the lock, it calls `waiting` and waits. It raises LakeError after `lock_timeout`.
        """

    def prepare(self, connection: Any) -> None:  # noqa: B027
        """Let a DuckDB connection read this store's URLs."""

    def scratch(self) -> Path:
        """A fresh name for a scratch file. Only the lock's holder may use one; the next holder clears them."""
        (self.local / "_scratch").mkdir(parents=True, exist_ok=True)
        return self.local / "_scratch" / uuid.uuid4().hex

    def clear_scratch(self) -> None:
        shutil.rmtree(self.local / "_scratch", ignore_errors=True)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def save(path: Path, data: bytes, *, replace: bool = True) -> None:
    """Write `data` to the local `path` atomically and durably. Without `replace`, an existing file is an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        partial.write_bytes(data)
        sync_path(partial)
        (os.replace if replace else os.link)(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    sync_path(path.parent)


def still_locked(place: str, timeout: int) -> LakeError:
    return LakeError(
        f"Another writer still holds the lake's lock after {timeout / SECOND:,.0f} s",
        place,
        "Let it finish, or stop it if it hangs, and run this again. lock_timeout in meterlake.toml sets the wait.",
    )


def _wait_for_lock(descriptor: int, timeout: int) -> bool:
    """Wait up to `timeout` for an exclusive lock on `descriptor`, and return whether the lock was taken.

    The wait blocks in flock, since polling could miss every gap between a busy writer's turns. flock has no time limit,
    so a thread waits on a copy of the descriptor. If the caller has given up and closed its own, closing the copy
    releases the lock again.
    """
    copy, taken = os.dup(descriptor), threading.Event()

    def wait() -> None:
        try:
            fcntl.flock(copy, fcntl.LOCK_EX)
        finally:
            os.close(copy)
        taken.set()

    threading.Thread(target=wait, daemon=True).start()
    return taken.wait(timeout / SECOND)


@contextmanager
def file_lock(path: Path, waiting: Callable[[], None] = lambda: None, timeout: int = LOCK_TIMEOUT) -> Iterator[None]:
    """Hold an exclusive lock on the file `path`, which the system releases if the process dies.

    If the lock is taken, this calls `waiting`, and raises LakeError after waiting for `timeout`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            if not _wait_for_lock(handle.fileno(), timeout):
                raise still_locked(str(path), timeout) from None
        yield


def is_locked(path: Path) -> bool:
    with path.open("a") as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@dataclass(frozen=True)
class FolderStore(ObjectStore):
    local: Path
    lock_timeout: int = LOCK_TIMEOUT

    def url(self, path: str) -> str:
        return f"{self.local}/{path}"

    def read(self, path: str) -> bytes:
        return (self.local / path).read_bytes()

    def source(self, path: str, size: int) -> str:
        return self.url(path)

    def _place(self, path: str) -> Path:
        (self.local / path).parent.mkdir(parents=True, exist_ok=True)
        return self.local / path

    def write(self, path: str, data: bytes | memoryview) -> None:
        try:
            self._place(path).write_bytes(data)
        except OSError:
            self.remove(path)
            raise

    def commit(self, path: str, data: bytes, *, replace: bool = False) -> None:
        new_folder = not (self.local / path).parent.exists()
        save(self.local / path, data, replace=replace)
        if new_folder:
            self.sync([path])

    def adopt(self, file: Path, path: str) -> None:
        os.replace(file, self._place(path))

    @contextmanager
    def fetch(self, path: str) -> Iterator[Path]:
        yield self.local / path

    def sync(self, paths: Iterable[str]) -> None:
        files = [Path(path) for path in paths]
        wanted = [self.local / path for path in [*files, *{folder for file in files for folder in file.parents}]]
        # Concurrent fsyncs can share one commit of the file system's journal.
        with ThreadPoolExecutor(SYNCS_AT_ONCE) as pool:
            list(pool.map(sync_path, wanted) if len(wanted) > MANY_SYNCS else map(sync_path, wanted))

    def exists(self, path: str) -> bool:
        return (self.local / path).exists()

    def sizes(self, folder: str) -> dict[str, int]:
        found = {}
        for path in self.list(folder):
            with suppress(FileNotFoundError):
                found[path] = os.stat(f"{self.local}/{path}").st_size
        return found

    def list(self, folder: str) -> list[str]:
        skip = len(str(self.local)) + 1
        found = []
        for base, folders, names in os.walk(self.local / folder):
            if base == str(self.local) and PLAIN_FOLDERS in folders:
                folders.remove(PLAIN_FOLDERS)
            found += [f"{base}/{name}"[skip:] for name in names]
        return sorted(found)

    def remove(self, path: str) -> None:
        (self.local / path).unlink(missing_ok=True)

    def lock(self, waiting: Callable[[], None]) -> AbstractContextManager[None]:
        return file_lock(self.local / "_lock", waiting, self.lock_timeout)
