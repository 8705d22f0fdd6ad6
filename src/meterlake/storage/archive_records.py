"""Keeps a second copy, in the archive, of the rows that no delivered file holds: the ledger, repairs, closed periods.

Each publish that adds such rows writes one record: a line with its own checksum, and that of the record before it.
The commit names the newest checksum, so a record that is missing or changed breaks the chain, and one that was never
committed is no part of it. `archive/head.json` repeats what the newest commit says, for an archive without its log.

Format 1 wrote bare rows, one to a line. The chain starts from their count and checksum. When a tenant is forgotten,
one record with every row starts a new chain, and all that came before it is deleted.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from meterlake.core.errors import LakeError
from meterlake.core.json import Json
from meterlake.storage.stores.object_store import ObjectStore

FOLDER = "archive/records"
HEAD = "archive/head.json"
TABLES = ("deliveries", "repairs", "closed_periods", "issued_statements", "issued_invoices", "forgotten_tenants")
ANEW = "anew"
"""The value of a record's `previous` if the record holds every row, and so starts a new chain."""
Kept = tuple[str, Mapping[str, Json]]
"""A table's name, and one of its rows."""
REMEDY = f"Put {FOLDER} back from a backup."

_NAME = re.compile(r"(?P<first>\d{12})(-(?P<last>\d{12})|\.(?P<checksum>[0-9a-f]{16}))?\.jsonl(\.zst)?")
_SEALED = re.compile(rb'\{"sha256":"([0-9a-f]{64})","content":(.*)\}\n')


class Head(NamedTuple):
    """The newest published version, and the checksum of the newest archive record at that version."""

    version: int
    checksum: str
    registry_files: Mapping[str, str] = {}
    """A copy of `LakeState.registry_files`, so that a restore from the archive alone notices a lost registry file."""


class Record(NamedTuple):
    """The rows that one publish copied to the archive. `previous` is the checksum of the record before this one."""

    version: int
    previous: str
    rows: list[Kept]
    path: str


def _seal(content: Json) -> tuple[str, bytes]:
    """Return the SHA-256 of `content`, and a JSON line that holds both the checksum and the content."""
    data = json.dumps(content, default=str).encode()
    checksum = hashlib.sha256(data).hexdigest()
    return checksum, b'{"sha256":"%s","content":%s}\n' % (checksum.encode(), data)


def _unseal(line: bytes) -> tuple[str, Json] | None:
    """Return the checksum and content of a line that `_seal` made, or None if `line` does not verify."""
    found = _SEALED.fullmatch(line)
    if found and hashlib.sha256(found[2]).hexdigest().encode() == found[1]:
        return found[1].decode(), json.loads(found[2])
    return None


def format_1_path(version: int) -> str:
    return f"{FOLDER}/{version:012}.jsonl"


def version_of(path: str) -> int | None:
    """Return the first version in the record file at `path`, or None if `path` is not a record file."""
    name = _NAME.fullmatch(path.rsplit("/", 1)[1])
    return int(name["first"]) if name else None


def write(store: ObjectStore, version: int, previous: str, rows: list[Kept]) -> tuple[str, str]:
    """Write `rows` as the archive record of `version`, and return the record's path and checksum.

    The path contains the checksum, so no other writer can overwrite the record with different content.
    """
    checksum, line = _seal({"version": version, "previous": previous, "rows": rows})
    path = f"{FOLDER}/{version:012}.{checksum[:16]}.jsonl"
    store.write(path, line)
    return path, checksum


def read_head(store: ObjectStore) -> Head | None:
    """Read `archive/head.json`. Return None if the file is missing or damaged."""
    with suppress(FileNotFoundError):
        if found := _unseal(store.read(HEAD)):
            return Head(**found[1])
    return None


def write_head(store: ObjectStore, head: Head) -> None:
    store.commit(HEAD, _seal(head._asdict())[1], replace=True)


def content(store: ObjectStore, path: str) -> bytes:
    """Return the bytes of the record file at `path`, decompressed if need be; empty if decompression fails."""
    data = store.read(path)
    if not path.endswith(".zst"):
        return data
    import pyarrow as pa

    with suppress(OSError, pa.ArrowInvalid):
        return pa.input_stream(pa.py_buffer(data), "zstd").read()
    return b""


@dataclass
class Records:
    """Everything in the archive's folder of records, whether or not it was committed."""

    store: ObjectStore
    sealed: dict[str, Record] = field(default_factory=dict)
    """The records whose checksums verify, by checksum."""
    bare: list[tuple[str, Kept]] = field(default_factory=list)
    """The rows that format 1 wrote without checksums, each with the path of its file."""
    damaged: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, store: ObjectStore) -> "Records":
        records, covered = cls(store), ""
        for path in store.list(FOLDER):
            # `<first>-<last>.jsonl.zst` stands for those versions, whose own files a crash may have left.
            if (name := _NAME.fullmatch(path.rsplit("/", 1)[1])) and name["first"] > covered:
                covered = name["last"] or covered
                lines = content(store, path).splitlines(keepends=True)
                are_whole = [records._add(path, line) for line in lines]
                if not lines or not all(are_whole):
                    records.damaged.append(path)
        return records

    def _add(self, path: str, line: bytes) -> bool:
        """Add the record or format 1 row in `line`. Return False if the line is damaged."""
        if found := _unseal(line):
            self.sealed[found[0]] = Record(**found[1], path=path)
            return True
        with suppress(ValueError):
            match json.loads(line):
                case [str(table), dict(row)] if table in TABLES and line.endswith(b"\n"):
                    self.bare.append((path, (table, row)))
                    return True
        return False

    @property
    def start(self) -> str:
        """The `previous` that the chain's first record must have: the count and checksum of format 1's rows."""
        return f"{len(self.bare)}:{_seal([row for _, row in self.bare])[0]}"

    def chain(self, head: Head) -> list[Record]:
        """Return the records committed up to `head`, oldest first.

        Raises LakeError if one of those records, or a row of format 1, is missing or damaged.
        """
        chain, checksum = [], head.checksum
        while record := self.sealed.get(checksum):
            chain.append(record)
            checksum = record.previous
        count, is_start, _ = checksum.partition(":")
        if checksum == ANEW:
            is_whole = True
        elif not checksum:
            is_whole = all((version_of(path) or 0) > head.version for path in self.damaged)
        else:
            # Format 1's rows outnumber the chain's count if a file that was lost when the chain began is back.
            is_whole = checksum == self.start or (bool(is_start) and len(self.bare) > int(count))
        if not is_whole:
            cause = f"An archive record up to publish {chain[-1].version - 1 if chain else head.version}"
            place = self.store.url(self.damaged[-1] if self.damaged else FOLDER)
            raise LakeError(f"{cause} is missing or damaged", place, REMEDY)
        return chain[::-1]

    def committed(self, head: Head) -> list[tuple[str, Kept]]:
        """Return every row committed up to `head`, with the path of its file, in the order of writing."""
        chain = self.chain(head)
        bare = [] if chain and chain[0].previous == ANEW else self.bare
        return bare + [(record.path, row) for record in chain for row in record.rows]

    def rows(self, head: Head) -> list[Kept]:
        return [row for _, row in self.committed(head)]
