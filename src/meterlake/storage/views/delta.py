"""Each table's Delta Lake log, which follows the publish log so that any Delta reader sees the same files.

The entries are written here and not through delta-rs, which does not sync them to a local disk: a power cut could
leave a torn entry and a table that no reader opens. See https://github.com/delta-io/delta/blob/master/PROTOCOL.md.

A table's nth commit is Delta version n - 1, unless another client has added versions, as VACUUM does. Ours then come
after those, and say in their commitInfo which of the table's commits they show.
"""

import json
import uuid
from collections.abc import Iterable
from urllib.parse import quote, unquote

from meterlake.core.clock import to_datetime
from meterlake.core.json import Json
from meterlake.storage.log import CommitRecord, Snapshot, Stored, record_path
from meterlake.storage.schema import DataFile, Table
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.views.delta_log import ENGINE, DeltaLog, file_facts, table_facts

CHECKPOINT_EVERY = 100
_PROTOCOL = {"minReaderVersion": 1, "minWriterVersion": 2}
_TYPES = {"text": "string", "money": "decimal(18,2)"}


def follow(store: ObjectStore, snapshot: Snapshot, record: CommitRecord) -> None:
    """Write the Delta commits of the newest publish. Safe to repeat after a crash."""
    data_change = snapshot.state.compacted_in != record.version
    for name, change in record.tables.items():
        stored = snapshot.tables[name]
        removed = map(_relative, change.remove)
        entry = _entry(snapshot, stored, change.add, removed, schema=bool(change.table), data_change=data_change)
        if not _append(DeltaLog(store, name), stored.commits, entry):
            _mend_table(store, snapshot, stored)
        if stored.commits > 1 and (stored.commits - 1) % CHECKPOINT_EVERY == 0:
            checkpoint(store, snapshot, stored)


def mend(store: ObjectStore, snapshot: Snapshot) -> list[str]:
    """Repair every Delta log that does not show its table's files, and return the names of those tables."""
    return [name for name, stored in snapshot.tables.items() if _mend_table(store, snapshot, stored)]


def _append(log: DeltaLog, commits: int, entry: bytes) -> bool:
    """Append `entry`, the table's commit number `commits`, to the Delta `log`, unless it is there already.

    Returns False if the log does not end with the previous commit, and so needs repair.
    """
    usual = commits - 1
    if (usual == 0 or log.has(usual - 1)) and log.write(usual, entry):
        return True
    while True:
        versions = log.versions()
        last = next((version for version in reversed(versions) if not log.is_foreign_note(version)), None)
        if last is None or versions[-1] < usual:
            return False
        if log.read(last) == entry:
            return True
        if log.commit_shown(last) != commits - 1:
            return False
        if log.write(versions[-1] + 1, entry):
            return True


def _mend_table(store: ObjectStore, snapshot: Snapshot, stored: Stored, *, always: bool = False) -> bool:
    """Add a correcting version and a checkpoint if the Delta log shows other files or columns than `stored` has.

    With `always`, they are added even if nothing differs. Returns whether a version was added.
    """
    log = DeltaLog(store, stored.table.name)
    wanted = {unquote(_relative(file.path)): file for file in stored.files}
    facts = {path: file_facts(_add(stored.table, file, 0)) for path, file in wanted.items()}
    while True:
        shown = log.replay()
        same_schema = shown.table == table_facts(_PROTOCOL, _metadata(snapshot, stored.table))
        shown_facts = {path: file.facts for path, file in shown.files.items()}
        if same_schema and shown_facts == facts and not always:
            return False
        if store.exists(record_path(snapshot.version + 1)):
            return False  # The log may rightly show a later publish.
        added = [file for path, file in wanted.items() if shown_facts.get(path) != facts[path]]
        removed = [file.path for path, file in shown.files.items() if path not in wanted]
        version = max(shown.version + 1, stored.commits - 1)
        if log.write(version, _entry(snapshot, stored, added, removed, schema=not same_schema)):
            _write_checkpoint(store, snapshot, stored, version)
            return True


def _entry(
    snapshot: Snapshot,
    stored: Stored,
    added: Iterable[DataFile],
    removed: Iterable[str],
    *,
    schema: bool,
    data_change: bool = True,
) -> bytes:
    """Return the JSON lines of one Delta version, which adds the files `added` and removes the paths `removed`.

    `schema` includes the protocol and metadata. A false `data_change` tells streaming readers that no row is new.
    """
    stamp = snapshot.published_at // 1000
    info = {
        "timestamp": stamp,
        "operation": "WRITE" if data_change else "OPTIMIZE",
        "engineInfo": ENGINE,
        "publish": snapshot.version,
        "tableCommit": stored.commits,
    }
    actions: list[dict[str, Json]] = [{"commitInfo": info}]
    if schema:
        actions += [{"protocol": _PROTOCOL}, {"metaData": _metadata(snapshot, stored.table)}]
    actions += [{"remove": {"path": path, "deletionTimestamp": stamp, "dataChange": data_change}} for path in removed]
    actions += [{"add": _add(stored.table, file, stamp) | {"dataChange": data_change}} for file in added]
    return "\n".join(map(json.dumps, actions)).encode()


def _relative(path: str) -> str:
    return quote(path.split("/", 1)[1], safe="/=")


def _metadata(snapshot: Snapshot, table: Table) -> dict[str, Json]:
    partitions = [table.partition] if table.partition else []
    columns = [*table.stored, *((name, "text", f"The local {name}.") for name in partitions)]
    fields = [
        {"name": name, "type": _TYPES.get(kind, kind), "nullable": True, "metadata": {"comment": comment}}
        for name, kind, comment in columns
    ]
    return {
        "id": str(uuid.uuid5(uuid.UUID(snapshot.state.lake_id), table.name)),
        "name": table.name,
        "description": table.comment,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": partitions,
        "configuration": {"delta.enableExpiredLogCleanup": "false"},
    }


def _add(table: Table, file: DataFile, stamp: int) -> dict[str, Json]:
    stats: dict[str, Json] = {"numRecords": file.rows}
    if table.time:
        for bound, instant in (("minValues", file.first_time), ("maxValues", file.last_time + 999)):
            text = to_datetime(instant).isoformat(timespec="milliseconds")
            stats[bound] = {table.time.name: text.replace("+00:00", "Z")}
    return {
        "path": _relative(file.path),
        "partitionValues": dict([file.partition.split("=")]) if file.partition else {},
        "size": file.size,
        "modificationTime": stamp,
        "dataChange": True,
        "stats": json.dumps(stats),
    }


def checkpoint(store: ObjectStore, snapshot: Snapshot, stored: Stored) -> None:
    """Write a Delta checkpoint of the table `stored`, so that readers need not replay its log."""
    log = DeltaLog(store, stored.table.name)
    possible = [version for version in log.versions() if version >= stored.commits - 1]
    # The newest snapshot is at the log's end, and an older one is usually at its own number.
    for version in [*possible[-1:], *possible]:
        if log.commit_shown(version) == stored.commits:
            _write_checkpoint(store, snapshot, stored, version)
            return
    _mend_table(store, snapshot, stored, always=True)


def _write_checkpoint(store: ObjectStore, snapshot: Snapshot, stored: Stored, version: int) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    text, pairs = pa.string(), pa.map_(pa.string(), pa.string())
    metadata = dict.fromkeys(("id", "name", "description", "schemaString"), text)
    metadata |= {"format": pa.struct({"provider": text, "options": pairs}), "configuration": pairs}
    add = {"path": text, "partitionValues": pairs, "size": pa.int64(), "modificationTime": pa.int64()}
    schema = {
        "protocol": pa.struct(dict.fromkeys(_PROTOCOL, pa.int32())),
        "metaData": pa.struct(metadata | {"partitionColumns": pa.list_(text)}),
        "add": pa.struct(add | {"dataChange": pa.bool_(), "stats": text}),
        "remove": pa.struct({"path": text, "deletionTimestamp": pa.int64(), "dataChange": pa.bool_()}),
    }
    actions: list[dict[str, Json]] = [{"protocol": _PROTOCOL}, {"metaData": _metadata(snapshot, stored.table)}]
    actions += [{"add": _add(stored.table, file, snapshot.published_at // 1000)} for file in stored.files]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(actions, pa.schema(schema)), sink, write_page_checksum=True)
    folder = DeltaLog(store, stored.table.name).folder
    store.commit(f"{folder}/{version:020}.checkpoint.parquet", sink.getvalue().to_pybytes(), replace=True)
    pointer = json.dumps({"version": version, "size": len(actions)})
    store.commit(f"{folder}/_last_checkpoint", pointer.encode(), replace=True)
