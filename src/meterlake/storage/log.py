"""The publish log. One numbered record names every file that a publish adds and removes; writing it is the commit."""

import json
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from meterlake.core.clock import FOREVER
from meterlake.core.errors import LakeError
from meterlake.storage.object_store import ObjectStore
from meterlake.storage.schema import DataFile, Table

FORMAT = 1
CHECKPOINT_EVERY = 32

Record = dict[str, Any]


@dataclass(frozen=True)
class Stored:
    """A table as it stands at one version."""

    table: Table
    files: tuple[DataFile, ...] = ()
    commits: int = 0
    """How many commits its Delta log has."""

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)


@dataclass(frozen=True)
class Snapshot:
    version: int = 0
    published_at: int = 0
    tables: dict[str, Stored] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)
    """Small facts that the tables were built with: zone, grid, clock, digests of the registry and models."""

    def after(self, record: Record) -> "Snapshot":
        if record["format"] > FORMAT:
            raise LakeError(
                f"This lake has format {record['format']}, and this meterlake reads formats up to {FORMAT}",
                f"publish {record['version']}",
                "Upgrade meterlake. Nothing was changed.",
            )
        tables = dict(self.tables)
        for name, change in record["tables"].items():
            table = Table.from_json(change["table"]) if "table" in change else tables[name].table
            removed = set(change["remove"])
            kept = [file for file in tables[name].files if file.path not in removed] if name in tables else []
            tables[name] = Stored(table, (*kept, *(DataFile(*file) for file in change["add"])), change["commits"])
        return Snapshot(record["version"], record["published_at"], tables, self.state | record["state"])

    def record(self, base: "Snapshot") -> Record:
        """What turns an earlier snapshot into this one."""
        tables = {}
        for name, stored in self.tables.items():
            before = base.tables.get(name)
            if stored is before:
                continue
            old, new = set(before.files if before else ()), set(stored.files)
            change: dict[str, Any] = {"commits": stored.commits}
            change["add"] = [file for file in stored.files if file not in old]
            change["remove"] = sorted(file.path for file in old - new)
            if not before or before.table != stored.table:
                change["table"] = stored.table.to_json()
            tables[name] = change
        state = {name: value for name, value in self.state.items() if base.state.get(name) != value}
        head = {"format": FORMAT, "version": self.version, "published_at": self.published_at}
        return head | {"tables": tables, "state": state}


def record_path(version: int) -> str:
    return f"_log/{version:012}.json"


def checkpoint_path(version: int) -> str:
    return f"_checkpoints/{version:012}.json"


def pinned_path(version: int) -> str:
    return f"_pinned/{version:012}.json"


def pinned(store: ObjectStore) -> Iterator[tuple[Snapshot, int]]:
    """The versions that closed a billing period and have left the log, each with when it was replaced."""
    for path in (path for path in store.list("_pinned") if path.endswith(".json")):
        record = read_record(store, path)
        yield Snapshot().after(record), record["replaced_at"]


def load_version(store: ObjectStore, version: int) -> Snapshot | None:
    earlier = [start for start in starts(store) if start <= version]
    kept = history(store, earlier[-1]) if earlier else (snapshot for snapshot, _ in pinned(store))
    return next((snapshot for snapshot in kept if snapshot.version == version > 0), None)


def checkpoints(store: ObjectStore) -> list[int]:
    return [int(path[-17:-5]) for path in store.list("_checkpoints") if path.endswith(".json")]


def read_record(store: ObjectStore, path: str) -> Record:
    try:
        return json.loads(store.read(path))
    except ValueError as error:
        remedy = "Restore the lake from a backup, or move its folder aside and run `meterlake restore FOLDER`."
        raise LakeError("A publish record is damaged", store.url(path), remedy) from error


def history(store: ObjectStore, checkpoint: int) -> Iterator[Snapshot]:
    """Every snapshot from a checkpoint on; 0 is the empty lake."""
    snapshot = Snapshot()
    if checkpoint:
        snapshot = snapshot.after(read_record(store, checkpoint_path(checkpoint)))
    while True:
        yield snapshot
        try:
            snapshot = snapshot.after(read_record(store, record_path(snapshot.version + 1)))
        except FileNotFoundError:
            return


def starts(store: ObjectStore) -> list[int]:
    """The versions that history can be read from."""
    saved = checkpoints(store)
    return [0, *saved] if not saved or store.exists(record_path(1)) else saved


def load(store: ObjectStore, as_of: int = FOREVER) -> Snapshot | None:
    """The newest snapshot published by a time, or None if the lake keeps none so old."""
    versions = starts(store)
    if as_of != FOREVER:
        after = bisect_right(versions, as_of, key=lambda version: next(history(store, version)).published_at)
        versions = versions[:after]
    found = None
    for snapshot in history(store, versions[-1]) if versions else ():
        if snapshot.published_at > as_of:
            break
        found = snapshot
    if not found and as_of != FOREVER:
        found = next((snapshot for snapshot, until in pinned(store) if snapshot.published_at <= as_of < until), None)
    return found if found and found.version else None


def append(store: ObjectStore, record: Record) -> None:
    try:
        store.commit(record_path(record["version"]), json.dumps(record, separators=(",", ":")).encode())
    except FileExistsError as error:
        remedy = "Run the command again; this run changed nothing."
        raise LakeError("Another writer published first", store.url("_log"), remedy) from error


def checkpoint(store: ObjectStore, snapshot: Snapshot) -> None:
    text = json.dumps(snapshot.record(Snapshot()), separators=(",", ":"))
    store.commit(checkpoint_path(snapshot.version), text.encode(), replace=True)
