"""A second copy, in the archive, of the rows that no delivered file holds: the ledger, repairs and closed periods.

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
"""What a record names as its predecessor if it holds every row."""
Kept = tuple[str, Mapping[str, Json]]
"""A table's name, and one of its rows."""
REMEDY = f"Put {FOLDER} back from a backup."

_NAME = re.compile(r"(?P<first>\d{12})(-(?P<last>\d{12})|\.(?P<checksum>[0-9a-f]{16}))?\.jsonl(\.zst)?")
_SEALED = re.compile(rb'\{"sha256":"([0-9a-f]{64})","content":(.*)\}\n')


class Head(NamedTuple):
    """The newest publish, and the checksum that the chain had reached by then."""

    version: int
    checksum: str
    registry_files: Mapping[str, str] = {}
    """As in the lake's state, so that a restore from the archive alone notices a lost registry file."""


class Record(NamedTuple):
    version: int
    previous: str
    rows: list[Kept]
    path: str


def _seal(content: Json) -> tuple[str, bytes]:
    """The checksum of some content, and the line that holds both."""
    data = json.dumps(content, default=str).encode()
    checksum = hashlib.sha256(data).hexdigest()
    return checksum, b'{"sha256":"%s","content":%s}\n' % (checksum.encode(), data)


def _unseal(line: bytes) -> tuple[str, Json] | None:
    found = _SEALED.fullmatch(line)
    if found and hashlib.sha256(found[2]).hexdigest().encode() == found[1]:
        return found[1].decode(), json.loads(found[2])
    return None


def format_1_path(version: int) -> str:
    return f"{FOLDER}/{version:012}.jsonl"


def version_of(path: str) -> int | None:
    """The first publish in a file of records; None for any other file."""
    name = _NAME.fullmatch(path.rsplit("/", 1)[1])
    return int(name["first"]) if name else None


def write(store: ObjectStore, version: int, previous: str, rows: list[Kept]) -> tuple[str, str]:
    """Returns the path and checksum. The path has the checksum in it, so no other writer can overwrite the record."""
    checksum, line = _seal({"version": version, "previous": previous, "rows": rows})
    path = f"{FOLDER}/{version:012}.{checksum[:16]}.jsonl"
    store.write(path, line)
    return path, checksum


def read_head(store: ObjectStore) -> Head | None:
    """None if it is missing or damaged."""
    with suppress(FileNotFoundError):
        if found := _unseal(store.read(HEAD)):
            return Head(**found[1])
    return None


def write_head(store: ObjectStore, head: Head) -> None:
    store.commit(HEAD, _seal(head._asdict())[1], replace=True)


def content(store: ObjectStore, path: str) -> bytes:
    """A file's lines, decompressed; nothing if that cannot be done."""
    data = store.read(path)
    if not path.endswith(".zst"):
        return data
    import pyarrow as pa

    with suppress(OSError, pa.ArrowInvalid):
        return pa.input_stream(pa.py_buffer(data), "zstd").read()
    return b""


@dataclass
class Records:
    """All that the folder holds, whether or not it was committed."""

    store: ObjectStore
    sealed: dict[str, Record] = field(default_factory=dict)
    """By checksum."""
    bare: list[tuple[str, Kept]] = field(default_factory=list)
    """The rows of format 1, each with its file."""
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
        """What the first record of the chain names as its predecessor: the count and checksum of format 1's rows."""
        return f"{len(self.bare)}:{_seal([row for _, row in self.bare])[0]}"

    def chain(self, head: Head) -> list[Record]:
        """The committed records, oldest first. Raises LakeError unless they, and format 1's rows, are all there."""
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
            # There are more rows than at the start if a file that was lost by then has been put back.
            is_whole = checksum == self.start or (bool(is_start) and len(self.bare) > int(count))
        if not is_whole:
            cause = f"An archive record up to publish {chain[-1].version - 1 if chain else head.version}"
            place = self.store.url(self.damaged[-1] if self.damaged else FOLDER)
            raise LakeError(f"{cause} is missing or damaged", place, REMEDY)
        return chain[::-1]

    def committed(self, head: Head) -> list[tuple[str, Kept]]:
        """Every committed row with its file, in the order in which they were written."""
        chain = self.chain(head)
        bare = [] if chain and chain[0].previous == ANEW else self.bare
        return bare + [(record.path, row) for record in chain for row in record.rows]

    def rows(self, head: Head) -> list[Kept]:
        return [row for _, row in self.committed(head)]
