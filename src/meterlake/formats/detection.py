"""Tells a file's format and opens it as sheets."""

import gzip
import importlib
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO

from meterlake.config.mapping import Mapping
from meterlake.core.errors import DeliveryError
from meterlake.core.reading_rules import CURRENT_RULES, ReadingRules
from meterlake.formats import efile, limits
from meterlake.formats.sheet import Sheet

Scratch = Callable[[], Path]

NOT_A_TABLE = "file"
SUBMISSION = "submission"
ZIP = "zip"
_TEXT_TABLES = (".csv", ".tsv", ".txt", ".dat", ".log", ".prn", ".asc", "")
_TABLES = (*_TEXT_TABLES, ".xlsx", ".xlsm", ".xls", ".ods", ".json", ".jsonl", ".ndjson", ".xml", ".dbf", ".parquet")
_DOCUMENTS = (".md", ".html", ".htm", ".svg", ".rtf", ".pdf", ".doc", ".ppt", ".eml", ".ini", ".cpg", ".prj")
_MODULES = {"csv": "delimited", "json": "nested", "xml": "nested"}
_UNDERLYING = {"green_button": "xml", "mscons": "csv", "nem13": "csv"}
"""What a standard format is read as when options say where its columns are."""
_WITH_CHANGED_RULES = ("green_button", "mscons")
"""The formats whose readers take the delivery's `ReadingRules`."""
_GREEN_BUTTON = re.compile(rb"""naesb\.org/espi|<(\w+:)?feed\b[\s\S]*<(\w+:)?(UsagePoint|IntervalBlock)\b""")
_MSCONS = re.compile(rb"UN[ABH][^\w\s][\s\S]*?[^\w\s]MSCONS[^\w\s]")
_NEM13 = re.compile(rb'"?100"?, *"?NEM13|250,\w{10},(?:[^,\n]*,){5}[EI],')


def unpack(packed: IO[bytes] | gzip.GzipFile, target: Path, packed_size: int, before: int = 0) -> Path:
    """Copy a decompressing stream to a file, stopping at the limits. `before` is what the same archive already gave."""
    with target.open("wb") as file:
        while chunk := packed.read(4 * 1024**2):
            limits.check_unpacked(before + file.tell() + len(chunk), packed_size)
            file.write(chunk)
    return target


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32 * 1024)


def _in_zip(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as packed:
            names = packed.namelist()
            is_spreadsheet = "mimetype" in names and b"spreadsheet" in packed.open("mimetype").read(100)
    except (zipfile.BadZipFile, RuntimeError, NotImplementedError) as error:
        raise DeliveryError(f"The zip file is damaged or cut short: {error}", "", "Send it again.") from error
    if is_spreadsheet or any(name.startswith("xl/workbook") for name in names):
        return "excel"
    return NOT_A_TABLE if "[Content_Types].xml" in names or "mimetype" in names else ZIP


def detect(path: Path, name: str, efile_name: efile.Name | None = None) -> str:
    """A file's format, chiefly from its first bytes. `efile_name` has the fields of a name like an E-file's."""
    start, suffix = _start(path), PurePosixPath(name.lower().removesuffix(".gz")).suffix
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _in_zip(path)
    if suffix == ".messages":
        return "messages"
    if start.startswith(b"PAR1"):
        return "parquet"
    if suffix in _DOCUMENTS:
        return NOT_A_TABLE
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        return "excel"
    if suffix == ".dbf":
        return "dbf"
    if b"\0" in start and not start.startswith((b"\xff\xfe", b"\xfe\xff")) and (suffix not in _TABLES or not suffix):
        return NOT_A_TABLE
    classes = re.findall(rb"(?m)^[ \t]*@", start)
    if efile.header_of(start) and (efile_name or len(classes) == 1):
        return "efile"
    if classes and not efile_name and text.startswith((b"<", b"//", b"@")):
        return "elanguage"
    if re.match(rb'\{\s*["}]|\[\s*[\[{\]]', text) or suffix in (".json", ".jsonl", ".ndjson"):
        return "json"
    if text.startswith(b"<"):
        return "green_button" if _GREEN_BUTTON.search(text) else "xml"
    if _MSCONS.match(text):
        return "mscons"
    if _NEM13.match(text):
        return "nem13"
    return "nem12" if re.match(rb"100,NEM12|200,.*\r?\n300,\d{8},", text) else "csv"


def is_submission(path: Path, name: str, mapping: Mapping) -> bool:
    if mapping.format or mapping.dir_id or mapping.time:
        return mapping.format == SUBMISSION
    return name.lower().endswith(".submission.json") or bool(re.match(rb'\W{0,3}\s*\{\s*"submission"', _start(path)))


def open_sheets(
    path: Path,
    name: str,
    mapping: Mapping,
    scratch: Scratch,
    efile_name: efile.Name | None = None,
    *,
    rules: ReadingRules = CURRENT_RULES,
) -> list[Sheet] | None:
    """The tables in a file, or None if it is not one. `scratch` names a new file for an unpacked or recoded copy."""
    if mapping.format == NOT_A_TABLE or mapping.dir_id:
        return None
    if _start(path).startswith(b"\x1f\x8b"):
        try:
            with gzip.open(path) as packed:
                path = unpack(packed, scratch(), path.stat().st_size)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DeliveryError(f"The gzip data is damaged or cut short: {error}", "", "Send it again.") from error
    if not _start(path).strip() and path.stat().st_size <= 32 * 1024:
        raise DeliveryError("It is empty", "", "Export it again; a file with no rows still has its header.")
    kind = mapping.format or detect(path, name, efile_name)
    if not mapping.format and (mapping.time or mapping.table):
        kind = _UNDERLYING.get(kind, kind)
    if kind in (NOT_A_TABLE, ZIP):
        return None
    reader = importlib.import_module(f"{__package__}.{_MODULES.get(kind, kind)}")
    options = {"rules": rules} if kind in _WITH_CHANGED_RULES else {}
    return getattr(reader, f"open_{kind}")(path, mapping, scratch, **options)
