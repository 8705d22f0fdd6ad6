"""Tells a file's format and opens it as sheets."""

import gzip
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

from meterlake.errors import DeliveryError
from meterlake.intake import limits
from meterlake.intake.formats import delimited, efile, excel
from meterlake.intake.formats.sheet import Sheet
from meterlake.intake.mapping import Mapping

Scratch = Callable[[], Path]


def unpack(packed: IO[bytes], packed_size: int, target: Path) -> Path:
    """Copy a decompressing stream to a file, stopping at the limits."""
    with target.open("wb") as file:
        while chunk := packed.read(4 * 1024**2):
            limits.check_unpacked(file.tell() + len(chunk), packed_size)
            file.write(chunk)
    return target


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32 * 1024)


def open_sheets(path: Path, name: str, mapping: Mapping, scratch: Scratch) -> list[Sheet]:
    """The tables in a file. `scratch` names a new file for an unpacked or recoded copy."""
    start = _start(path)
    if start.startswith(b"\x1f\x8b"):
        try:
            with gzip.open(path) as packed:
                path = unpack(packed, path.stat().st_size, scratch())  # type: ignore[arg-type]
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DeliveryError(f"The gzip data is damaged or cut short: {error}", "", "Send it again.") from error
        start = _start(path)
    if not start.strip():
        raise DeliveryError("It is empty", "", "Export it again; a file with no rows still has its header.")
    kind = mapping.format or _detect(start, name)
    if kind == "efile":
        return [efile.open_sheet(path, mapping.encoding)]
    if kind == "excel":
        return excel.open_sheets(path, mapping.skip_rows)
    return [delimited.open_sheet(path, mapping, scratch)]


def _detect(start: bytes, name: str) -> str:
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "excel"
    if efile.header_of(start) or efile.parse_name(name):
        return "efile"
    return "csv"
