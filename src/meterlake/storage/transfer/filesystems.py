"""The interface to a folder that files come from or go to, and its implementation for a local folder."""

import errno
import fcntl
import os
import posixpath
import secrets
import shutil
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from meterlake.core.errors import SourceError
from meterlake.storage.stores.object_store import sync_path


class Entry(NamedTuple):
    path: str
    """The path relative to the file system's root, with forward slashes."""
    size: int
    modified: float
    """Seconds since 1970."""
    tag: str = ""
    """A checksum, if the file system keeps one, such as an S3 ETag."""
    obstacle: str = ""
    """Why the entry cannot be read, as the rest of a sentence that starts with its path; empty if it can be."""
    is_folder: bool = False


BROKEN_LINK = "is a link to nothing that can be read. Mend or remove it"
FOLDER_LINK = "is a link to a folder, and is not followed. To read that folder, give its own path"
"""A link to a folder is not followed, since it may form a loop, or lead to outside files that `after` would delete."""


def passed_over(path: str, obstacle: str, is_folder: bool = False) -> Entry:
    """Return the entry for a `path` that cannot be read because of `obstacle`."""
    return Entry(path, 0, time.time(), obstacle=obstacle, is_folder=is_folder)


def temporary_name(path: str) -> str:
    """Return a hidden `.tmp` path in the same folder as `path`. Receivers leave files with such names alone."""
    folder, name = posixpath.split(path)
    return posixpath.join(folder, f".{name}.{secrets.token_hex(4)}.tmp")


def printable(text: str) -> str:
    """Return `text` with a question mark for each byte of a file name that could not be decoded."""
    return text.encode("utf-8", "replace").decode()


def readable(path: str, encoding: str) -> str:
    r"""Return `path` with each part that is not UTF-8 decoded as `encoding`, or else as Chinese.

    GB 2312 is tried rather than GBK, which would also accept most Western names.

    >>> readable("入/\udcb5\udce7.csv", ""), readable("Z\udce4hler.csv", "cp1252")
    ('入/电.csv', 'Zähler.csv')
    """

    def decoded(part: str) -> str:
        for candidate in ("utf-8", encoding or "utf-8", "gb2312"):
            with suppress(UnicodeError):
                if b"name".decode(candidate) == "name":
                    return part.encode("utf-8", "surrogateescape").decode(candidate)
        return part

    return path if path.isascii() else "/".join(map(decoded, path.split("/")))


class FileSystem(ABC):
    remote: bool

    @abstractmethod
    def walk(self, folder: str, enter: Callable[[str], bool]) -> list[Entry]:
        """The files in a folder and in those below it that `enter` allows. Raises FileNotFoundError.

        A link to a file counts as that file. Any other link is an entry with an obstacle.
        """

    @abstractmethod
    def stat(self, path: str) -> Entry | None: ...

    @abstractmethod
    def get(self, path: str, target: Path, size: int | None = None) -> None:
        """Copy `path` to the local file `target`. From a server, fewer than `size` bytes count as a lost connection."""

    @abstractmethod
    def put(self, file: Path, path: str) -> None: ...

    @abstractmethod
    def rename(self, path: str, target: str) -> None:
        """Rename `path` to `target`, replacing any file at `target`."""

    @abstractmethod
    def remove(self, path: str) -> None: ...

    def is_being_written(self, path: str) -> bool:
        return False

    def close(self) -> None:  # noqa: B027
        pass


@dataclass(frozen=True)
class Folder(FileSystem):
    root: Path
    remote = False

    @contextmanager
    def _reporting(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise SourceError(
                error.strerror or str(error), str(self.root / path), "Check the path and its permissions."
            ) from error

    def walk(self, folder: str, enter: Callable[[str], bool]) -> list[Entry]:
        found = []
        for item in os.scandir(self.root / folder):
            path = f"{folder}/{item.name}" if folder else item.name
            with suppress(FileNotFoundError):
                if item.is_dir(follow_symlinks=False) and enter(path):
                    found += self.walk(path, enter)
                elif item.is_symlink() and not os.path.isfile(item):
                    if not os.path.isdir(item):
                        found.append(passed_over(path, BROKEN_LINK))
                    elif enter(path):
                        found.append(passed_over(path, FOLDER_LINK, True))
                elif item.is_file():
                    found.append(Entry(path, item.stat().st_size, item.stat().st_mtime))
        return found

    def stat(self, path: str) -> Entry | None:
        try:
            found = (self.root / path).stat()
        except FileNotFoundError:
            return None
        return Entry(path, found.st_size, found.st_mtime)

    def get(self, path: str, target: Path, size: int | None = None) -> None:
        with self._reporting(path):
            shutil.copyfile(self.root / path, target)

    def put(self, file: Path, path: str) -> None:
        with self._reporting(path):
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, self.root / path)
            sync_path(self.root / path)

    def rename(self, path: str, target: str) -> None:
        with self._reporting(path):
            (self.root / target).parent.mkdir(parents=True, exist_ok=True)
            os.replace(self.root / path, self.root / target)

    def remove(self, path: str) -> None:
        with self._reporting(path):
            (self.root / path).unlink(missing_ok=True)

    def is_being_written(self, path: str) -> bool:
        """Whether a process has `path` open for writing, however long it has paused. False if that cannot be told.

        The test is to ask for a read lease, which Linux grants only on a file that has no writer.
        """
        if not hasattr(fcntl, "F_SETLEASE"):
            return False
        try:
            with (self.root / path).open("rb") as file:
                # A writer that opens the file meanwhile makes the kernel signal us; SIGURG is ignored by default.
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            return error.errno == errno.EAGAIN and self._leases_work()
        return False

    def _leases_work(self) -> bool:
        """Whether a refused lease proves that there is a writer. NFS and SMB refuse every lease with the same error."""
        with suppress(OSError):
            device = self.root.stat().st_dev
            wanted = f"{os.major(device)}:{os.minor(device)}"
            mounts = (line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines())
            kinds = [fields[fields.index("-") + 1] for fields in mounts if fields[2] == wanted]
            return not any(kind.startswith(("nfs", "cifs", "smb")) for kind in kinds)
        return True
