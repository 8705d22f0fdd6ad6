"""Each table's Delta Lake log, which follows the publish log so that any Delta reader sees the same files.

The entries are written here and not through delta-rs, which does not sync them to a local disk: a power cut could
leave a torn entry and a table that no reader opens. See https://github.com/delta-io/delta/blob/master/PROTOCOL.md.
"""

import json
import uuid
from contextlib import suppress
from urllib.parse import quote

from meterlake.core.clock import to_datetime
from meterlake.core.json import Json
from meterlake.storage.log import CommitRecord, Snapshot, Stored
from meterlake.storage.object_store import ObjectStore
from meterlake.storage.schema import DataFile, Table

CHECKPOINT_EVERY = 100
_PROTOCOL = {"minReaderVersion": 1, "minWriterVersion": 2}
_TYPES = {"text": "string", "money": "decimal(18,2)"}


def follow(store: ObjectStore, snapshot: Snapshot, record: CommitRecord) -> None:
    """Write the Delta commits of the newest publish. Safe to repeat after a crash."""
    stamp = record.published_at // 1000
    for name, change in record.tables.items():
        stored = snapshot.tables[name]
        version = stored.commits - 1
        info = {"timestamp": stamp, "operation": "WRITE", "engineInfo": "meterlake", "publish": record.version}
        actions: list[dict[str, Json]] = [{"commitInfo": info}]
        if change.table:
            actions += [{"protocol": _PROTOCOL}, {"metaData": _metadata(snapshot, stored.table)}]
        for path in change.remove:
            actions.append({"remove": {"path": _relative(path), "deletionTimestamp": stamp, "dataChange": True}})
        actions += [{"add": _add(stored.table, file, stamp)} for file in change.add]
        with suppress(FileExistsError):
            store.commit(f"{name}/_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)).encode())
        if version and version % CHECKPOINT_EVERY == 0:
            checkpoint(store, snapshot, stored)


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
    """Write a table's whole state, so that readers need not replay its log."""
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
    pq.write_table(pa.Table.from_pylist(actions, pa.schema(schema)), sink)
    folder, version = f"{stored.table.name}/_delta_log", stored.commits - 1
    store.commit(f"{folder}/{version:020}.checkpoint.parquet", sink.getvalue().to_pybytes(), replace=True)
    pointer = json.dumps({"version": version, "size": len(actions)})
    store.commit(f"{folder}/_last_checkpoint", pointer.encode(), replace=True)
