"""Folders on FTP, FTPS, SFTP and S3 servers.

Servers are verified, and a dropped connection is retried.
"""

import errno
import ftplib
import os
import posixpath
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from fsspec import AbstractFileSystem

from meterlake.config.settings import Access
from meterlake.core.clock import SECOND
from meterlake.core.errors import SourceError
from meterlake.storage.transfer.connections import Connection, Item, RenameRefusedError
from meterlake.storage.transfer.filesystems import (
    BROKEN_LINK,
    FOLDER_LINK,
    Entry,
    FileSystem,
    passed_over,
    printable,
    readable,
    temporary_name,
)
from meterlake.storage.transfer.ftp_connection import FtpConnection, error_text, verifying_context
from meterlake.storage.transfer.ftp_listings import UnreadableListingError

ATTEMPTS = 3
LISTING_SECONDS = 0.5
"""How long `Server.stat` reuses a folder's listing before it lists the folder again."""

Answer = TypeVar("Answer")


def s3_filesystem(access: Access, url: str, attempts: int, retries: int = 1) -> AbstractFileSystem:
    """Return an s3fs file system for `url`. If `access` has no user, the default AWS credentials are used.

    A request that meets a server's error (5xx) or a broken connection is sent again up to `retries` times, after
    growing pauses. `attempts` is for a whole transfer that times out or breaks off.
    """
    import s3fs

    timeout = access.timeout / SECOND
    found = s3fs.S3FileSystem(
        key=access.user or None,
        secret=access.password(url),
        endpoint_url=access.endpoint_url or None,
        config_kwargs={"connect_timeout": timeout, "read_timeout": timeout, "retries": {"max_attempts": retries}},
        skip_instance_cache=True,
        use_listings_cache=False,
    )
    found.retries = attempts
    return found


class _S3Connection(Connection):
    def __init__(self, system: AbstractFileSystem) -> None:
        self.system = system

    def listing(self, folder: str) -> dict[str, Item]:
        self.system.invalidate_cache()
        return {
            posixpath.basename(found["name"]): (
                Item("file", int(found["size"]), found["LastModified"].timestamp(), found.get("ETag", ""))
                if found["type"] == "file"
                else Item("folder")
            )
            for found in self.system.ls(folder, detail=True)
        }

    def describe(self, path: str, listed: Item | None) -> Item | None:
        return listed

    def download(self, path: str, target: Path) -> None:
        self.system.get_file(path, str(target))

    def upload(self, file: Path, path: str) -> None:
        self.system.put_file(str(file), path)

    def make_folder(self, folder: str) -> None:
        """Do nothing, since a folder in S3 exists as soon as it has a file."""

    def rename(self, path: str, target: str) -> None:
        self.system.cp_file(path, target)
        self.system.rm_file(path)

    def remove(self, path: str) -> None:
        self.system.rm_file(path)

    def close(self) -> None:
        """Do nothing, since s3fs closes its session when it is garbage-collected."""


def _remedy(error: Exception) -> str | None:
    """Return advice for an `error` that a retry cannot cure, or None if a retry may help."""
    kind, text = type(error).__name__, str(error)
    if kind == "UntrustedHostError":
        return (
            "Check the server's host key with its owner, then add it to the known_hosts file (ssh-keyscan prints it)."
        )
    if isinstance(error, UnreadableListingError):
        return "Have the server's owner turn on MLSD, or listings in the style of Unix or DOS."
    if isinstance(error, ssl.SSLCertVerificationError):
        return "If a private authority signed the server's certificate, name that authority's in ca_file."
    if (
        "Authentication" in kind
        or "Credentials" in kind
        or isinstance(error, PermissionError)
        or text.startswith("530")
    ):
        return "Check user, password_env or key_file, and that user's rights."
    return "Check the path, and the user's rights." if isinstance(error, ftplib.error_perm | ValueError) else None


class Server(FileSystem):
    """A folder on an FTP, FTPS, SFTP or S3 server. Each thread opens its own connection on first use."""

    remote = True

    def __init__(self, url: str, access: Access, project: Path) -> None:
        self.url, self.access, self.project = url, access, project
        self.parts = urlsplit(url, allow_fragments=False)
        self.scheme = self.parts.scheme
        self.root = (self.parts.netloc if self.scheme == "s3" else "") + unquote(self.parts.path).rstrip("/")
        self._local = threading.local()
        self._opened: list[Connection] = []
        self._listings: dict[str, tuple[float, dict[str, Item]]] = {}
        self._given_up: SourceError | None = None

    def __reduce__(self) -> tuple[type["Server"], tuple[str, Access, Path]]:
        """Pickle the server without its connections. A worker opens its own, with the secrets in its environment."""
        return Server, (self.url, self.access, self.project)

    def _file(self, name: str) -> str | None:
        return str(self.project / Path(name).expanduser()) if name else None

    def _connect(self) -> Connection:
        access, parts = self.access, self.parts
        user, password = access.user or unquote(parts.username or "") or None, access.password(self.url)
        timeout = access.timeout / SECOND
        if self.scheme == "s3":
            return _S3Connection(s3_filesystem(replace(access, user=user or ""), self.url, attempts=1))
        host = parts.hostname or ""
        if self.scheme == "sftp":
            from meterlake.storage.transfer.sftp_connection import SftpConnection

            key_file, known_hosts = self._file(access.key_file), Path(self._file(access.known_hosts) or os.devnull)
            return SftpConnection(host, parts.port or 22, user, password, key_file, known_hosts, timeout)
        tls = verifying_context(self._file(access.ca_file)) if self.scheme == "ftps" else None
        return FtpConnection(host, parts.port or 21, user or "", password or "", timeout, tls)

    def _do(self, path: str, action: Callable[[Connection, str], Answer]) -> Answer:
        """Call `action` with this thread's connection and the full path of `path`, reconnecting to retry a failure."""
        for attempt in range(ATTEMPTS):
            if self._given_up:
                raise self._given_up
            connected = hasattr(self._local, "system")
            try:
                if not connected:
                    self._local.system = self._connect()
                    self._opened.append(self._local.system)
                    connected = True
                return action(self._local.system, f"{self.root}/{path}".rstrip("/") or "/")
            except (SourceError, RenameRefusedError):
                raise
            except Exception as error:
                if (connected and isinstance(error, FileNotFoundError)) or getattr(error, "errno", 0) in (
                    errno.ENOSPC,
                    errno.EDQUOT,
                ):
                    raise
                self._local.__dict__.clear()
                if (
                    (remedy := _remedy(error))
                    or attempt == ATTEMPTS - 1
                    or (isinstance(error, TimeoutError) and not connected)
                ):
                    where = f"{self.url}/{path}".rstrip("/") if connected else self.url
                    failure = SourceError(
                        printable(error_text(error)).rstrip(".") or type(error).__name__,
                        printable(readable(where, "")),
                        remedy or "Check that the server is up. The next run tries again.",
                    )
                    self._given_up = None if connected else failure
                    raise failure from None
                time.sleep(0.2 * 2**attempt)
        raise AssertionError

    def _list(self, folder: str) -> dict[str, Item]:
        listed = self._do(folder, lambda connection, path: connection.listing(path))
        items = {name: item for name, item in listed.items() if name not in ("", ".", "..")}
        self._listings[folder] = time.monotonic(), items
        return items

    def _described(self, path: str, listed: Item | None) -> Item | None:
        if listed and listed.kind != "link" and not (listed.kind == "file" and listed.is_rough):
            return listed
        return self._do(path, lambda connection, whole: connection.describe(whole, listed))

    def walk(self, folder: str, enter: Callable[[str], bool]) -> list[Entry]:
        found = []
        for name, listed in self._list(folder).items():
            path = posixpath.join(folder, name)
            item = self._described(path, listed) or listed
            if item.kind == "file":
                found.append(Entry(path, item.size, item.modified, item.tag))
            elif item.kind == "link":
                found.append(passed_over(path, BROKEN_LINK))
            elif item.kind == "folder" and enter(path):
                found += [passed_over(path, FOLDER_LINK, True)] if listed.kind == "link" else self._below(path, enter)
        return found

    def _below(self, folder: str, enter: Callable[[str], bool]) -> list[Entry]:
        try:
            return self.walk(folder, enter)
        except FileNotFoundError:
            # FTP has one answer for a folder that has just gone and for one that is forbidden.
            return [passed_over(folder, "is a folder that cannot be opened. Check the user's rights", True)]

    def stat(self, path: str) -> Entry | None:
        folder, name = posixpath.split(path)
        when, items = self._listings.get(folder, (-LISTING_SECONDS, {}))
        try:
            items = items if time.monotonic() - when < LISTING_SECONDS else self._list(folder)
        except FileNotFoundError:
            return None
        except SourceError:
            # A folder for uploads often may not be listed, but answers for a file by name.
            items = {}
        item = self._described(path, items.get(name))
        return Entry(path, item.size, item.modified, item.tag) if item and item.kind == "file" else None

    def get(self, path: str, target: Path, size: int | None = None) -> None:
        def download(connection: Connection, source: str) -> None:
            connection.download(source, target)
            if size is not None and target.stat().st_size < size:
                raise EOFError(f"Only {target.stat().st_size:,} of {size:,} bytes came")

        try:
            self._do(path, download)
        except FileNotFoundError:
            raise SourceError("The file has gone", f"{self.url}/{path}", "The next run looks again.") from None

    def _change(self, path: str, action: Callable[[Connection, str], object]) -> None:
        try:
            self._do(path, action)
        except FileNotFoundError as error:
            raise SourceError(f"There is no {error}", self.url, "Check the path.") from None
        finally:
            self._listings.clear()

    def put(self, file: Path, path: str) -> None:
        def upload(connection: Connection, target: str) -> None:
            connection.make_folder(posixpath.dirname(target))
            connection.upload(file, target)

        self._change(path, upload)

    def _move(self, path: str, target: str) -> None:
        def move(connection: Connection, source: str) -> None:
            goal = posixpath.normpath(f"{self.root}/{target}")
            connection.make_folder(posixpath.dirname(goal))
            connection.rename(source, goal)

        self._change(path, move)

    def _replace_in_steps(self, path: str, target: str) -> None:
        """Rename `path` over an existing `target`, on a server that refuses to do so in one step.

        The old file is moved aside, and is deleted only once the new file has its name.
        """
        aside = temporary_name(target)
        try:
            self._move(target, aside)
            self._move(path, target)
        except (RenameRefusedError, SourceError) as error:
            try:
                if self.stat(aside):
                    self._move(aside, target)
            except (RenameRefusedError, SourceError):
                cause = f"Replacing {target} failed halfway, and the earlier file may be left as {aside}"
                raise SourceError(cause, self.url, "Rename it back, or try again.") from error
            raise
        # The new file is in place, whether or not the user may delete the old one.
        with suppress(SourceError):
            self.remove(aside)

    def rename(self, path: str, target: str) -> None:
        try:
            try:
                self._move(path, target)
            except RenameRefusedError:
                if not (self.stat(path) and self.stat(target)):
                    raise
                self._replace_in_steps(path, target)
        except RenameRefusedError as error:
            cause = f"The server will not rename {path} to {target}: {str(error).rstrip('.')}"
            raise SourceError(printable(cause), self.url, "Check that the user may rename files there.") from None

    def remove(self, path: str) -> None:
        self._change(path, lambda connection, target: connection.remove(target))

    def close(self) -> None:
        for connection in self._opened:
            with suppress(Exception):
                connection.close()
