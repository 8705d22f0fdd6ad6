"""A second copy, in the archive, of the rows that no delivered file holds: the ledger, repairs and closed periods."""

import json
from collections.abc import Iterator, Mapping

from meterlake.core.json import Json
from meterlake.storage.object_store import ObjectStore

FOLDER = "archive/records"
TABLES = ("deliveries", "repairs", "closed_periods", "issued_statements")
Kept = tuple[str, Mapping[str, Json]]
"""A table's name, and one of its rows."""


def path_of(version: int) -> str:
    return f"{FOLDER}/{version:012}.jsonl"


def write(store: ObjectStore, version: int, rows: list[Kept]) -> str:
    store.write(path_of(version), "".join(f"{json.dumps(row, default=str)}\n" for row in rows).encode())
    return path_of(version)


def paths(store: ObjectStore) -> list[str]:
    """In order. `<first>-<last>.jsonl.zst` stands for those versions, whose own files a crash may have left."""
    found, covered = [], ""
    for path in store.list(FOLDER):
        if (name := path.rsplit("/", 1)[1])[:12] > covered and name[0].isdigit():
            found.append(path)
            covered = name.split(".")[0][-12:]
    return found


def read(data: bytes) -> Iterator[tuple[str, Json]]:
    """A last line without its end belongs to a publish that never happened."""
    return (tuple(json.loads(line)) for line in data.split(b"\n")[:-1])
