"""A connection to an FTP or FTPS server."""

import ftplib
import io
import posixpath
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any

from meterlake.storage.transfer import ftp_listings
from meterlake.storage.transfer.connections import Connection, Item, RenameRefusedError, to_bytes, to_name

BLOCK_BYTES = 1 << 18
WIRE_ENCODING = "latin-1"
"""The encoding given to ftplib. It maps each byte to one character, so a name in any encoding passes through."""


class _ResumingTLS(ftplib.FTP_TLS):
    """An FTPS client whose data connections resume the control connection's TLS session, as many servers require."""

    def ntransfercmd(self, cmd: str, rest: int | str | None = None) -> tuple[Any, Any]:
        connection, size = ftplib.FTP.ntransfercmd(self, cmd, rest)
        session = self.sock.session  # type: ignore[union-attr]
        return self.context.wrap_socket(connection, server_hostname=self.host, session=session), size


def verifying_context(ca_file: str | None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(ca_file) if ca_file else context.load_default_certs()
    return context


def _wire(text: str) -> str:
    return to_bytes(text).decode(WIRE_ENCODING)


def error_text(error: Exception) -> str:
    """Return the message of `error`. An FTP server's reply is decoded in the same way as its file names."""
    return to_name(str(error).encode(WIRE_ENCODING, "replace")) if isinstance(error, ftplib.Error) else str(error)


class FtpConnection(Connection):
    def __init__(
        self, host: str, port: int, user: str, password: str, timeout: float, tls: ssl.SSLContext | None
    ) -> None:
        self.ftp = (
            _ResumingTLS(context=tls, timeout=timeout, encoding=WIRE_ENCODING)
            if tls
            else ftplib.FTP(timeout=timeout, encoding=WIRE_ENCODING)
        )
        self._has_mlsd = True
        try:
            self.ftp.connect(host, port)
            self.ftp.login(_wire(user), _wire(password))
            if isinstance(self.ftp, ftplib.FTP_TLS):
                self.ftp.prot_p()
            # SIZE counts bytes only in binary mode.
            self.ftp.voidcmd("TYPE I")
        except BaseException:
            self.close()
            raise

    def _enter(self, folder: str) -> bool:
        try:
            self.ftp.cwd(_wire(folder))
        except ftplib.error_perm:
            return False
        return True

    def _text(self, command: str) -> str:
        received = io.BytesIO()
        # vsftpd reports a folder that it may not read as a successful, empty transfer.
        if "failed to open directory" in (reply := self.ftp.retrbinary(command, received.write)):
            raise PermissionError(f"The server may not list this folder: {reply}")
        return to_name(received.getvalue())

    def listing(self, folder: str) -> dict[str, Item]:
        # LIST would take a path for a pattern or for options, so it is given none.
        if not self._enter(folder):
            raise FileNotFoundError(folder)
        if self._has_mlsd:
            try:
                return ftp_listings.parse(self._text("MLSD"), ftp_listings.mlsd_line)
            except ftplib.error_perm:
                self._has_mlsd = False
        return ftp_listings.parse(self._text("LIST"), ftp_listings.list_line)

    def _modified(self, path: str, otherwise: float) -> float:
        with suppress(ftplib.error_perm, ValueError):
            return ftp_listings.exact_time(self.ftp.voidcmd(f"MDTM {_wire(path)}")[4:].strip())
        return otherwise

    def describe(self, path: str, listed: Item | None) -> Item | None:
        if listed and listed.kind == "file":
            return Item("file", listed.size, self._modified(path, listed.modified))
        if self._enter(path):
            return Item("folder")
        with suppress(ftplib.error_perm):
            if (size := self.ftp.size(_wire(path))) is not None:
                return Item("file", size, self._modified(path, listed.modified if listed else 0))
        return listed

    def download(self, path: str, target: Path) -> None:
        with target.open("wb") as file:
            self.ftp.retrbinary(f"RETR {_wire(path)}", file.write, BLOCK_BYTES)

    def upload(self, file: Path, path: str) -> None:
        with file.open("rb") as source:
            self.ftp.storbinary(f"STOR {_wire(path)}", source, BLOCK_BYTES)

    def make_folder(self, folder: str) -> None:
        if folder.strip("/") and not self._enter(folder):
            self.make_folder(posixpath.dirname(folder))
            self.ftp.mkd(_wire(folder))

    def rename(self, path: str, target: str) -> None:
        try:
            self.ftp.rename(_wire(path), _wire(target))
        except (ftplib.error_perm, ftplib.error_temp) as error:
            if str(error).startswith("421"):  # The server is closing the connection.
                raise
            raise RenameRefusedError(error_text(error)) from error

    def remove(self, path: str) -> None:
        self.ftp.delete(_wire(path))

    def close(self) -> None:
        self.ftp.close()
