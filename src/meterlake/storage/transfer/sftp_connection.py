"""A connection to an SFTP server whose host key is known."""

import posixpath
import stat
from pathlib import Path
from typing import Any

import paramiko

from meterlake.storage.transfer.connections import Connection, Item, Kind, RenameRefusedError, to_bytes, to_name
from meterlake.storage.transfer.known_hosts import KnownHost

_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link", 0: "file"}
"""The kind of item for each file type. 0 counts as a file, since some servers give permissions without a type."""


def _lenient(message: Any) -> Any:
    message.get_text = lambda: to_name(message.get_string())
    return message


class _AnyNames(paramiko.SFTPClient):
    """An SFTP client that accepts names that are not UTF-8. paramiko's own fails a whole listing for one such name."""

    def _adjust_cwd(self, path: str) -> bytes:
        return to_bytes(path)

    def _request(self, *request: Any) -> tuple[int, Any]:
        kind, message = super()._request(*request)
        return kind, _lenient(message)

    def _convert_status(self, message: Any) -> None:
        super()._convert_status(_lenient(message))


def _verifying_client(known: KnownHost) -> tuple[paramiko.SSHClient, type[paramiko.Transport]]:
    """Return an SSH client, and its transport class, that verify the server against `known` before logging in.

    The client is given no host keys, so paramiko asks the missing-key policy about every server.
    """

    class Policy(paramiko.MissingHostKeyPolicy):
        def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
            known.verify(key.asbytes(), key.public_blob.key_blob if key.public_blob else None)

    class Transport(paramiko.Transport):
        @property
        def preferred_keys(self) -> tuple[str, ...]:
            return tuple(sorted(super().preferred_keys, key=known.preference))

    client = paramiko.SSHClient()
    client.set_missing_host_key_policy(Policy())
    return client, Transport


def _item(found: paramiko.SFTPAttributes) -> Item:
    return Item(_KINDS.get(stat.S_IFMT(found.st_mode or 0), "other"), found.st_size or 0, float(found.st_mtime or 0))


class SftpConnection(Connection):
    def __init__(
        self,
        host: str,
        port: int,
        user: str | None,
        password: str | None,
        key_file: str | None,
        known_hosts: Path,
        timeout: float,
    ) -> None:
        self.client, transport = _verifying_client(KnownHost(known_hosts, host, port))
        has_secret = bool(password or key_file)
        try:
            self.client.connect(
                host,
                port,
                user,
                password,
                key_filename=key_file,
                timeout=timeout,
                banner_timeout=timeout,
                look_for_keys=not has_secret,
                allow_agent=not has_secret,
                transport_factory=transport,
            )
            self.sftp = _AnyNames.from_transport(self.client.get_transport())
            self.sftp.get_channel().settimeout(timeout)
        except BaseException:
            self.close()
            raise

    def _is_answer(self, error: OSError) -> bool:
        """Whether `error` is the server's refusal and not a lost connection. paramiko raises OSError for both."""
        return not isinstance(error, TimeoutError | ConnectionError) and not self.sftp.get_channel().closed

    def listing(self, folder: str) -> dict[str, Item]:
        return {found.filename: _item(found) for found in self.sftp.listdir_attr(folder)}

    def describe(self, path: str, listed: Item | None) -> Item | None:
        try:
            return _item(self.sftp.stat(path))
        except OSError as error:
            if not self._is_answer(error):
                raise
            return listed

    def download(self, path: str, target: Path) -> None:
        self.sftp.get(path, str(target))

    def upload(self, file: Path, path: str) -> None:
        self.sftp.put(str(file), path)

    def make_folder(self, folder: str) -> None:
        if folder.strip("/") and not self.describe(folder, None):
            self.make_folder(posixpath.dirname(folder))
            self.sftp.mkdir(folder)

    def rename(self, path: str, target: str) -> None:
        """Rename with posix-rename, which replaces `target` atomically, or else plainly, as many servers lack it."""
        for rename in (self.sftp.posix_rename, self.sftp.rename):
            try:
                rename(path, target)
            except OSError as error:
                if not self._is_answer(error):
                    raise
                refusal = error.strerror or str(error)
            else:
                return
        raise RenameRefusedError(refusal)

    def remove(self, path: str) -> None:
        self.sftp.remove(path)

    def close(self) -> None:
        self.client.close()
