"""The publish log. One numbered record names every file that a publish adds and removes; writing it is the commit."""

import json
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from meterlake.core.clock import FOREVER
from meterlake.core.errors import LakeError
from meterlake.core.json import Json
from meterlake.storage.schema import DataFile, Table
from meterlake.storage.state import LakeState
from meterlake.storage.stores.object_store import ObjectStore

FORMAT = 2
"""The format of the records that this release writes. It reads earlier formats too, and refuses later ones."""
CHECKPOINT_EVERY = 32
RESTORE_REMEDY = "Restore the lake from a backup, or move its folder aside and run `meterlake restore FOLDER`."
_CHECKSUM = b',"crc32":'
"""Begins a record's last member, a checksum of the bytes before it. A record of format 1 has no checksum."""


@dataclass(frozen=True)
class TableChange:
    """What one commit does to one table."""

    commits: int
    """How many commits the table's Delta log has afterwards."""
    add: list[DataFile]
    remove: list[str]
    table: Table | None = None
    """Its schema, if that is new."""

    def to_json(self) -> Json:
        schema = {"table": self.table.to_json()} if self.table else {}
        return {"commits": self.commits, "add": self.add, "remove": self.remove} | schema

    @staticmethod
    def from_json(data: Json) -> "TableChange":
        table = Table.from_json(data["table"]) if "table" in data else None
        return TableChange(data["commits"], [DataFile(*file) for file in data["add"]], data["remove"], table)


@dataclass(frozen=True)
class CommitRecord:
    """What turns one version of the lake into a later one. A checkpoint is the record that starts from nothing."""

    version: int
    published_at: int
    tables: dict[str, TableChange]
    state: dict[str, Json]
    """The fields of the state that change, as `LakeState.changes_since` gives them."""
    replaced_at: int | None = None
    """For a pinned version that has left the log, when the next one was published."""
    is_shortcut: bool | None = None
    """True for a checkpoint that only saves reading the records before it. Any other is where the kept log starts."""

    @property
    def added_paths(self) -> set[str]:
        return {file.path for change in self.tables.values() for file in change.add}

    def encode(self) -> bytes:
        data = {"format": FORMAT} | {name: value for name, value in vars(self).items() if value is not None}
        tables = {name: change.to_json() for name, change in self.tables.items()}
        members = json.dumps(data | {"tables": tables}, separators=(",", ":")).encode().removesuffix(b"}")
        return b"%s%s%d}" % (members, _CHECKSUM, zlib.crc32(members))

    @staticmethod
    def decode(text: bytes) -> "CommitRecord":
        data = json.loads(text)
        if data["format"] > FORMAT:
            raise LakeError(
                f"This lake has format {data['format']}, and this meterlake reads formats up to {FORMAT}",
                f"publish {data['version']}",
                "Upgrade meterlake. Nothing was changed.",
            )
        if "crc32" in data and zlib.crc32(text.rpartition(_CHECKSUM)[0]) != data["crc32"]:
            raise ValueError("wrong checksum")
        tables = {name: TableChange.from_json(change) for name, change in data["tables"].items()}
        optional = {name: data.get(name) for name in ("replaced_at", "is_shortcut")}
        return CommitRecord(data["version"], data["published_at"], tables, data["state"], **optional)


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
    state: LakeState = field(default_factory=LakeState)
    whole_span: tuple[int, int] | None = None
    """For a shard, the first and last time of the whole lake, which its own files do not show."""

    def after(self, record: CommitRecord) -> "Snapshot":
        tables = dict(self.tables)
        for name, change in record.tables.items():
            removed = set(change.remove)
            kept = [file for file in tables[name].files if file.path not in removed] if name in tables else []
            tables[name] = Stored(change.table or tables[name].table, (*kept, *change.add), change.commits)
        return Snapshot(record.version, record.published_at, tables, self.state.after(record.state))

    def record(self, base: "Snapshot") -> CommitRecord:
        """What turns an earlier snapshot into this one."""
        tables = {}
        for name, stored in self.tables.items():
            before = base.tables.get(name)
            if stored is before:
                continue
            old, new = set(before.files if before else ()), set(stored.files)
            tables[name] = TableChange(
                commits=stored.commits,
                add=[file for file in stored.files if file not in old],
                remove=sorted(file.path for file in old - new),
                table=stored.table if not before or before.table != stored.table else None,
            )
        state = self.state.changes_since(base.state if base.version else None)
        return CommitRecord(self.version, self.published_at, tables, state)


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
        yield Snapshot().after(record), record.replaced_at or FOREVER


def load_version(store: ObjectStore, version: int) -> Snapshot | None:
    earlier = [start for start in starts(store) if start <= version]
    kept = history(store, earlier[-1]) if earlier else (snapshot for snapshot, _ in pinned(store))
    return next((snapshot for snapshot in kept if snapshot.version == version > 0), None)


def kept_files(store: ObjectStore, oldest: Snapshot, newest: int) -> dict[str, DataFile]:
    """By path, the files of every version from `oldest` to `newest`, and of the pinned versions."""
    whole = (oldest, *(snapshot for snapshot, _ in pinned(store)))
    files = [file for snapshot in whole for stored in snapshot.tables.values() for file in stored.files]
    for version in range(oldest.version + 1, newest + 1):
        files += (file for change in read_record(store, record_path(version)).tables.values() for file in change.add)
    return {file.path: file for file in files}


def _versions_in(store: ObjectStore, folder: str) -> list[int]:
    return [int(path[-17:-5]) for path in store.list(folder) if path.endswith(".json")]


def checkpoints(store: ObjectStore) -> list[int]:
    return _versions_in(store, "_checkpoints")


def missing(store: ObjectStore, path: str) -> LakeError:
    return LakeError("A publish record is missing", store.url(path), RESTORE_REMEDY)


def lost_start(store: ObjectStore) -> str:
    """Names the file that a log without a start has lost. Expiry leaves a checkpoint beside the first record."""
    first = min(_versions_in(store, "_log"), default=1)
    if first == 2:
        return f"{record_path(1)} or {checkpoint_path(2)}"
    return checkpoint_path(first) if first > 1 else record_path(1)


def read_record(store: ObjectStore, path: str) -> CommitRecord:
    try:
        return CommitRecord.decode(store.read(path))
    except (ValueError, KeyError, TypeError) as error:
        raise LakeError("A publish record is damaged", store.url(path), RESTORE_REMEDY) from error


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
    newest_start = versions[-1]
    if as_of != FOREVER:
        after = bisect_right(versions, as_of, key=lambda version: next(history(store, version)).published_at)
        versions = versions[:after]
    found = None
    for snapshot in history(store, versions[-1]) if versions else ():
        if snapshot.published_at > as_of:
            break
        found = snapshot
    else:
        # A history that ends before a later checkpoint has a gap, in which the wanted version may lie.
        if found and found.version < newest_start:
            raise missing(store, record_path(found.version + 1))
    if not found and as_of != FOREVER:
        found = next((snapshot for snapshot, until in pinned(store) if snapshot.published_at <= as_of < until), None)
    return found if found and found.version else None


def append(store: ObjectStore, record: CommitRecord) -> None:
    try:
        store.commit(record_path(record.version), record.encode())
    except FileExistsError as error:
        remedy = "Run the command again; this run changed nothing."
        raise LakeError("Another writer published first", store.url("_log"), remedy) from error


def checkpoint(store: ObjectStore, snapshot: Snapshot, *, is_shortcut: bool = False) -> None:
    record = replace(snapshot.record(Snapshot()), is_shortcut=is_shortcut or None)
    store.commit(checkpoint_path(snapshot.version), record.encode(), replace=True)
