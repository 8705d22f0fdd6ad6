"""Looks for a forgotten tenant's name and address wherever text is kept. It knows nothing of how they were removed."""

import io
import json
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from meterlake.ingest.records import archive
from meterlake.operations.forgetting.traces import Traces
from meterlake.storage import archive_records, log, tables
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import DataFile, Table
from meterlake.storage.stores.object_store import ObjectStore

_ENCODINGS = ("utf-8", "gb18030", "utf-16-le", "cp1252")
_BLOCK = 4 * 1024**2
_ZIP = b"PK\x03\x04"
_NOT_THE_PROJECTS = (".git", ".venv")


def columns_holding(store: ObjectStore, table: Table, file: DataFile, traces: Traces) -> list[str]:
    names = [column.name for column in table.stored if column.type == "text"]
    data = pq.read_table(store.source(file.path, file.size), columns=names, read_dictionary=names, partitioning=None)
    return [
        name
        for name in names
        if any(traces.pattern.search(text) for part in data[name].chunks for text in part.dictionary.to_pylist())
    ]


def in_tables(store: ObjectStore, newest: Snapshot, traces: Traces) -> list[str]:
    """The columns, as table.column, in which any kept version has them.

    Readings and built-in figures are not searched, as their only texts are ids that the smaller tables have too.
    """
    found: set[str] = set()
    seen: set[object] = set()
    for snapshot in (newest, *(pinned for pinned, _ in log.pinned(store))):
        for name, stored in snapshot.tables.items():
            if name == tables.ORIGINAL.name or (stored.table.grid and name not in snapshot.state.user_tables):
                continue
            for file in set(stored.files) - seen:
                found.update(f"{name}.{column}" for column in columns_holding(store, stored.table, file, traces))
            seen.update(stored.files)
    return sorted(found)


def _spellings(traces: Traces) -> set[bytes]:
    """The texts as files may have them: plain, in JSON or in XML, and in each usual encoding."""
    found = set()
    for text in traces.texts:
        for spelled in {text, json.dumps(text)[1:-1], escape(text, quote=False), escape(text)}:
            for encoding in _ENCODINGS:
                with suppress(UnicodeEncodeError):
                    found.add(spelled.encode(encoding).lower())
    return found


def _holds(stream: IO[bytes], spellings: set[bytes]) -> bool:
    """Whether a file has any of the spellings. A workbook is a zip file, so its members are searched."""
    block, overlap = stream.read(_BLOCK), max(map(len, spellings), default=1)
    if block.startswith(_ZIP):
        block += stream.read()
        with suppress(zipfile.BadZipFile, RuntimeError), zipfile.ZipFile(io.BytesIO(block)) as zipped:
            return any(_holds(zipped.open(member), spellings) for member in zipped.infolist())
    while block:
        folded = block.lower()
        if any(spelling in folded for spelling in spellings):
            return True
        block = (more := stream.read(_BLOCK)) and block[-overlap:] + more
    return False


def in_archive(store: ObjectStore, traces: Traces) -> Iterator[str]:
    """The paths of the archive's records, and the checksums of the delivered files, that have them."""
    spellings = _spellings(traces)
    for path in store.list("archive") if spellings else ():
        if path.startswith(archive_records.FOLDER):
            lines = archive_records.content(store, path).splitlines()
            if any(traces.pattern.search(json.dumps(json.loads(line), ensure_ascii=False)) for line in lines):
                yield path
        elif path.startswith(archive.PACKS) and archive.HELD.fullmatch(path):
            packed = archive.unpack(store, path)
            yield from (sha256 for sha256, data in packed.items() if _holds(io.BytesIO(data), spellings))
        elif archive.HELD.fullmatch(path):
            with archive.opened(store, path) as stream:
                if _holds(stream, spellings):
                    yield path.rsplit("/", 1)[1].removesuffix(archive.PACKED)


def _file_holds(path: Path, spellings: set[bytes], traces: Traces) -> bool:
    if path.suffix != ".parquet":
        with path.open("rb") as stream:
            return _holds(stream, spellings)
    texts = (column for column in pq.read_table(path).columns if not pa.types.is_primitive(column.type))
    return any(traces.pattern.search(str(text)) for column in texts for text in column.unique().to_pylist())


def in_folder(folder: Path, lakes: Iterable[Path], traces: Traces, invoices: Iterable[str]) -> Iterator[Path]:
    """The files of the project, apart from its lake, that have them or cannot be searched.

    A PDF's text is not stored as text, so those count whose names have one of the texts in `invoices`.
    """
    spellings, marks = _spellings(traces), list(invoices)
    skipped = {*lakes, *(folder / name for name in _NOT_THE_PROJECTS)}
    for path in sorted(folder.rglob("*")):
        if path.is_file() and skipped.isdisjoint(path.parents):
            try:
                if (
                    any(mark in path.name for mark in marks)
                    if path.suffix == ".pdf"
                    else _file_holds(path, spellings, traces)
                ):
                    yield path
            except (OSError, pa.ArrowException):
                yield path
