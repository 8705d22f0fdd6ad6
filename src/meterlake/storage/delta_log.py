"""One table's Delta log as it stands in the store, with whatever other clients have added to it."""

import json
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from meterlake.core.json import Json
from meterlake.storage.object_store import ObjectStore

ENGINE = "meterlake"
"""The engineInfo of our own entries."""
_ENTRY = re.compile(r".*/_delta_log/(\d{20})\.json")
_CHECKPOINT = re.compile(r".*/_delta_log/(\d{20})\.checkpoint\.parquet")


@dataclass
class Shown:
    """What a Delta reader finds at the log's newest version."""

    version: int
    schema: str | None = None
    """None if the log cannot be read."""
    files: dict[str, str] = field(default_factory=dict)
    """Each file's path, and how the log spells it."""

    def apply(self, action: dict[str, Json]) -> None:
        if added := action.get("add"):
            self.files[unquote(added["path"])] = added["path"]
        if removed := action.get("remove"):
            self.files.pop(unquote(removed["path"]), None)
        if metadata := action.get("metaData"):
            self.schema = metadata["schemaString"]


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
        """False if that version is taken."""
        try:
            self.store.commit(self._path(version), entry)
        except FileExistsError:
            return False
        return True

    def _actions(self, version: int) -> list[dict[str, Json]]:
        """No actions if the entry is missing or damaged."""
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
        """Which of the table's commits a version shows, if it is ours. Format 1 did not say, and never shifted one."""
        info = _own_info(self._actions(version))
        return info.get("tableCommit", version + 1) if info else None

    def replay(self) -> Shown:
        """Read the newest checkpoint and the entries after it."""
        paths = self.store.list(self.folder)
        start = max(_numbered(_CHECKPOINT, paths), default=-1)
        newest = max([start, *_numbered(_ENTRY, paths)])
        parts = [self._checkpoint_actions(start)] if start >= 0 else []
        parts += map(self._actions, range(start + 1, newest + 1))
        shown = Shown(newest)
        try:
            for actions in parts if all(parts) else ():
                for action in actions:
                    shown.apply(action)
        except (KeyError, TypeError):
            return Shown(newest)
        return shown

    def _checkpoint_actions(self, version: int) -> list[dict[str, Json]]:
        """No actions if the checkpoint is damaged."""
        import pyarrow as pa
        import pyarrow.parquet as pq

        data = self.store.read(f"{self.folder}/{version:020}.checkpoint.parquet")
        try:
            return pq.ParquetFile(pa.BufferReader(data)).read(["add.path", "metaData.schemaString"]).to_pylist()
        except (pa.ArrowException, OSError, ValueError):
            return []


def _own_info(actions: list[dict[str, Json]]) -> dict[str, Json]:
    info = actions[0].get("commitInfo") if actions else None
    return info if isinstance(info, dict) and info.get("engineInfo") == ENGINE else {}
