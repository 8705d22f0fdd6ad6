"""One table's Delta log as it stands in the store, with whatever other clients have added to it."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple
from urllib.parse import unquote

from meterlake.core.json import Json
from meterlake.storage.stores.object_store import ObjectStore

ENGINE = "meterlake"
"""The engineInfo of our own entries."""
_ENTRY = re.compile(r".*/_delta_log/(\d{20})\.json")
_CHECKPOINT = re.compile(r".*/_delta_log/(\d{20})\.checkpoint\.parquet")
_REQUIRED = {
    "add": {"path", "partitionValues", "size", "modificationTime", "dataChange"},
    "remove": {"path", "dataChange"},
    "metaData": {"id", "format", "schemaString", "partitionColumns", "configuration"},
    "protocol": {"minReaderVersion", "minWriterVersion"},
}
"""The fields without which a reader refuses an action, even one that a later version undoes."""


def file_facts(add: dict[str, Json]) -> tuple[Json, ...]:
    """Return the size, partition and statistics in an `add` action, which readers trust without opening the file."""
    return add["size"], dict(add["partitionValues"]), json.loads(add.get("stats") or "{}")


def table_facts(protocol: dict[str, Json], metadata: dict[str, Json]) -> tuple[Json, ...]:
    """Return the parts of `protocol` and `metadata` that decide whether a reader opens a table, and its columns."""
    versions = protocol["minReaderVersion"], protocol["minWriterVersion"]
    layout = metadata["format"]["provider"], dict(metadata["format"]["options"]), metadata["partitionColumns"]
    return versions, layout, metadata["id"], metadata["schemaString"]


class ShownFile(NamedTuple):
    path: str
    """The path as the log spells it, URL-encoded."""
    facts: tuple[Json, ...]


@dataclass
class Shown:
    """What a Delta reader finds at the log's newest version."""

    version: int
    table: tuple[Json, ...] | None = None
    """The result of `table_facts` for the table; None if the log cannot be read."""
    files: dict[str, ShownFile] = field(default_factory=dict)
    """The table's files, by their decoded paths."""

    @staticmethod
    def after(version: int, actions: Iterable[dict[str, Json]]) -> "Shown":
        """Replay `actions` to give the table at `version`. A malformed one raises KeyError, TypeError or ValueError."""
        files: dict[str, ShownFile] = {}
        last: dict[str, Json] = {}
        for action in actions:
            for kind in (kind for kind in _REQUIRED if action.get(kind)):
                last[kind] = body = action[kind]
                if lacking := _REQUIRED[kind].difference(body):
                    raise KeyError(lacking)
                if kind == "add":
                    files[unquote(body["path"])] = ShownFile(body["path"], file_facts(body))
                elif kind == "remove":
                    files.pop(unquote(body["path"]), None)
        return Shown(version, table_facts(last["protocol"], last["metaData"]), files)


def _numbered(pattern: re.Pattern[str], paths: list[str]) -> list[int]:
    return [int(found[1]) for path in paths if (found := pattern.fullmatch(path))]


@dataclass(frozen=True)
class DeltaLog:
    store: ObjectStore
    table: str

    @property
    def folder(self) -> str:
        return f"{self.table}/_delta_log"

    def _path(self, version: int) -> str:
        return f"{self.folder}/{version:020}.json"

    def versions(self) -> list[int]:
        return _numbered(_ENTRY, self.store.list(self.folder))

    def has(self, version: int) -> bool:
        return self.store.exists(self._path(version))

    def read(self, version: int) -> bytes:
        return self.store.read(self._path(version))

    def write(self, version: int, entry: bytes) -> bool:
        """Write `entry` as the log's `version`. Return False if that version already exists."""
        try:
            self.store.commit(self._path(version), entry)
        except FileExistsError:
            return False
        return True

    def _actions(self, version: int) -> list[dict[str, Json]]:
        """Return the actions in the entry `version`; none if the entry is missing or damaged."""
        try:
            actions = [json.loads(line) for line in self.read(version).splitlines() if line.strip()]
        except (FileNotFoundError, ValueError):
            return []
        return actions if all(isinstance(action, dict) for action in actions) else []

    def is_foreign_note(self, version: int) -> bool:
        """Whether another client wrote this version and changed nothing in it, as VACUUM does."""
        actions = self._actions(version)
        return [list(action) for action in actions] == [["commitInfo"]] and not _own_info(actions)

    def commit_shown(self, version: int) -> int | None:
        """Return the number of the table's commit that the Delta `version` shows, or None if we did not write it.

        Entries of format 1 do not record the number, which for them is always `version + 1`.
        """
        info = _own_info(self._actions(version))
        return info.get("tableCommit", version + 1) if info else None

    def replay(self) -> Shown:
        """Read the newest checkpoint and the entries after it."""
        paths = self.store.list(self.folder)
        checkpoints = _numbered(_CHECKPOINT, paths)
        start = max(checkpoints, default=-1)
        newest = max([start, *_numbered(_ENTRY, paths)])
        parts = [self._checkpoint_actions(start)] if start >= 0 else []
        parts += map(self._actions, range(start + 1, newest + 1))
        # A reader also opens the entry that a checkpoint stands for.
        if all(parts) and (start < 0 or self._actions(start)) and self._has_sound_pointer(checkpoints):
            with suppress(KeyError, TypeError, ValueError):
                return Shown.after(newest, chain.from_iterable(parts))
        return Shown(newest)

    def _has_sound_pointer(self, checkpoints: list[int]) -> bool:
        """Whether `_last_checkpoint` names a checkpoint that is there. Without that file, readers list the log."""
        try:
            pointer = json.loads(self.store.read(f"{self.folder}/_last_checkpoint"))
            return pointer["version"] in checkpoints and isinstance(pointer["size"], int)
        except FileNotFoundError:
            return True
        except (KeyError, TypeError, ValueError):
            return False

    def _checkpoint_actions(self, version: int) -> list[dict[str, Json]]:
        """Return the actions in the checkpoint of `version`; none if the checkpoint is damaged."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        data = self.store.read(f"{self.folder}/{version:020}.checkpoint.parquet")
        try:
            return pq.ParquetFile(pa.BufferReader(data), page_checksum_verification=True).read().to_pylist()
        except (pa.ArrowException, OSError, ValueError):
            return []


def _own_info(actions: list[dict[str, Json]]) -> dict[str, Json]:
    info = actions[0].get("commitInfo") if actions else None
    return info if isinstance(info, dict) and info.get("engineInfo") == ENGINE else {}
