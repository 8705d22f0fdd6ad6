"""Folders on FTP, FTPS, SFTP and S3 servers, through fsspec.

Servers are verified, and a dropped connection is retried.
"""

import calendar
import datetime as dt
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
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from fsspec import AbstractFileSystem
from fsspec.implementations.ftp import FTPFileSystem

from meterlake.config.settings import Access
from meterlake.core.clock import SECOND
from meterlake.core.errors import SourceError
from meterlake.core.json import Json
from meterlake.storage.filesystems import Entry, FileSystem

ATTEMPTS = 3
LISTING_SECONDS = 0.5
"""How long one listing of a folder answers for its files, on servers that cannot be asked about a single one."""

Answer = TypeVar("Answer")


class _ResumingTLS(ftplib.FTP_TLS):
    """Many servers accept a data connection only if it resumes the TLS session of the control connection."""

    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[Any, Any]:
        connection, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        session = self.sock.session  # type: ignore[union-attr]
        return self.context.wrap_socket(connection, server_hostname=self.host, session=session), size


class _VerifiedFTPS(FTPFileSystem):
    """fsspec's own FTPS accepts any certificate."""

    def __init__(self, *login: Any, ca_file: str | None, **options: Any) -> None:
        self.ftp = _ResumingTLS(
            context=(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)), timeout=options["timeout"]
        )
        context.load_verify_locations(ca_file) if ca_file else context.load_default_certs()
        super().__init__(*login, **options)

    def _connect(self) -> None:
        self.ftp.connect(self.host, self.port)
        self.ftp.login(*self.cred)


def _sftp(host: str, known_hosts: str, timeout: float, **login: Any) -> AbstractFileSystem:
    import paramiko
    from fsspec.implementations.sftp import SFTPFileSystem

    class Verified(SFTPFileSystem):
        """fsspec's own SFTP loads no known hosts."""

        def _connect(self) -> None:
            self.client = paramiko.SSHClient()
            if os.path.exists(known_hosts):
                self.client.load_system_host_keys(known_hosts)
            self.client.set_missing_host_key_policy(paramiko.RejectPolicy())
            given = bool(login["password"] or login["key_filename"])
            self.client.connect(
                host, timeout=timeout, banner_timeout=timeout, look_for_keys=not given, allow_agent=not given, **login
            )
            self.ftp = self.client.open_sftp()
            self.ftp.get_channel().settimeout(timeout)

    return Verified(host, skip_instance_cache=True)


def s3_filesystem(access: Access, url: str, attempts: int, retries: int = 1) -> AbstractFileSystem:
    """With no user, the credentials are Amazon's usual ones.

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


def _remedy(error: Exception) -> str | None:
    """What to do about an error that trying again cannot cure."""
    kind, text = type(error).__name__, str(error)
    if kind == "BadHostKeyException" or "known_hosts" in text:
        return (
            "Check the server's host key with its owner, then add it to the known_hosts file (ssh-keyscan prints it)."
        )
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
    remote = True

    def __init__(self, url: str, access: Access, project: Path) -> None:
        self.url, self.access, self.project = url, access, project
        self.parts = urlsplit(url, allow_fragments=False)
        self.scheme = self.parts.scheme
        self.root = (self.parts.netloc if self.scheme == "s3" else "") + unquote(self.parts.path).rstrip("/")
        self._local = threading.local()
        self._opened: list[AbstractFileSystem] = []
        self._listings: dict[str, tuple[float, dict[str, dict[str, Json]]]] = {}
        self._given_up: SourceError | None = None

    def _file(self, name: str) -> str | None:
        return str(self.project / Path(name).expanduser()) if name else None

    def _connect(self) -> AbstractFileSystem:
        access, parts = self.access, self.parts
        user, password = access.user or unquote(parts.username or "") or None, access.password(self.url)
        timeout = access.timeout / SECOND
        if self.scheme == "s3":
            return s3_filesystem(replace(access, user=user or ""), self.url, attempts=1)
        if self.scheme == "sftp":
            login = {
                "port": parts.port or 22,
                "username": user,
                "password": password,
                "key_filename": self._file(access.key_file),
            }
            return _sftp(parts.hostname or "", self._file(access.known_hosts) or "", timeout, **login)
        secure: dict[str, Any] = {"tls": True, "ca_file": self._file(access.ca_file)} if self.scheme == "ftps" else {}
        kind = _VerifiedFTPS if secure else FTPFileSystem
        return kind(
            parts.hostname, parts.port or 21, user, password, timeout=timeout, skip_instance_cache=True, **secure
        )

    def _do(self, path: str, action: Callable[[Any, str], Answer]) -> Answer:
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
            except SourceError:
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
                        str(error).rstrip(".") or type(error).__name__,
                        where,
                        remedy or "Check that the server is up. The next run tries again.",
                    )
                    self._given_up = None if connected else failure
                    raise failure from None
                time.sleep(0.2 * 2**attempt)
        raise AssertionError

    def _list(self, folder: str) -> dict[str, dict[str, Json]]:
        def listing(system: Any, path: str) -> list[dict[str, Json]]:
            system.invalidate_cache()
            if self.scheme.startswith("ftp"):
                try:
                    system.ftp.cwd(path)
                except ftplib.error_perm as error:
                    raise FileNotFoundError(path) from error
            found = system.ls(path, detail=True)
            for item in found if self.scheme.startswith("ftp") else ():
                if item["type"] == "file" and not str(item.get("modify", ""))[:14].isdecimal():
                    item["modify"] = system.ftp.voidcmd(f"MDTM {item['name']}")[4:]
            return found

        items = {posixpath.basename(item["name"]): item for item in self._do(folder, listing)}
        self._listings[folder] = time.monotonic(), items
        return items

    def _entry(self, path: str, item: dict[str, Json]) -> Entry:
        when = item.get("mtime") or item.get("LastModified")
        modified = (
            when.timestamp()
            if isinstance(when, dt.datetime)
            else calendar.timegm(time.strptime(item["modify"][:14], "%Y%m%d%H%M%S"))
        )
        return Entry(path, int(item["size"]), modified, item.get("ETag", ""))

    def walk(self, folder: str, enter: Callable[[str], bool]) -> list[Entry]:
        found = []
        for name, item in self._list(folder).items():
            path = posixpath.join(folder, name)
            if item["type"] == "directory" and name not in ("", ".", "..") and enter(path):
                with suppress(FileNotFoundError):
                    found += self.walk(path, enter)
            elif item["type"] == "file" and name:
                found.append(self._entry(path, item))
        return found

    def stat(self, path: str) -> Entry | None:
        folder, name = posixpath.split(path)
        when, items = self._listings.get(folder, (-LISTING_SECONDS, {}))
        try:
            items = items if time.monotonic() - when < LISTING_SECONDS else self._list(folder)
        except FileNotFoundError:
            return None
        return self._entry(path, items[name]) if items.get(name, {}).get("type") == "file" else None

    def get(self, path: str, target: Path, size: int | None = None) -> None:
        def download(system: Any, source: str) -> None:
            if self.scheme.startswith("ftp"):
                with target.open("wb") as file:
                    system.ftp.retrbinary(f"RETR {source}", file.write, 1 << 18)
            else:
                system.get_file(source, str(target))
            if size is not None and target.stat().st_size < size:
                raise EOFError(f"Only {target.stat().st_size:,} of {size:,} bytes came")

        try:
            self._do(path, download)
        except FileNotFoundError:
            raise SourceError("The file has gone", f"{self.url}/{path}", "The next run looks again.") from None

    def _change(self, path: str, action: Callable[[Any, str], object]) -> None:
        try:
            self._do(path, action)
        except FileNotFoundError as error:
            raise SourceError(f"There is no {error}", self.url, "Check the path.") from None

    def _make_folder(self, system: Any, folder: str) -> None:
        if self.scheme != "s3" and not system.exists(folder):
            self._make_folder(system, posixpath.dirname(folder))
            system.mkdir(folder, create_parents=False)
            system.invalidate_cache()

    def put(self, file: Path, path: str) -> None:
        def upload(system: Any, target: str) -> None:
            self._make_folder(system, posixpath.dirname(target))
            if self.scheme.startswith("ftp"):
                with file.open("rb") as source:
                    system.ftp.storbinary(f"STOR {target}", source, 1 << 18)
            else:
                system.put_file(str(file), target)

        self._change(path, upload)
        self._listings.clear()

    def rename(self, path: str, target: str) -> None:
        def move(system: Any, source: str) -> None:
            goal = posixpath.normpath(f"{self.root}/{target}")
            self._make_folder(system, posixpath.dirname(goal))
            if self.scheme == "s3":
                system.cp_file(source, goal)
                system.rm_file(source)
            else:
                system.mv(source, goal)

        self._change(path, move)

    def remove(self, path: str) -> None:
        self._change(path, lambda system, target: system.rm_file(target))

    def close(self) -> None:
        for system in self._opened:
            with suppress(Exception):
                getattr(system, "client" if self.scheme == "sftp" else "ftp").close()
