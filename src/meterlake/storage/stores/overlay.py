"""A store for trying changes out: it reads a lake, and writes only to a folder of its own."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from meterlake.storage.stores.object_store import FolderStore, ObjectStore


@dataclass(frozen=True)
class OverlayStore(FolderStore):
    """A store that reads from `local` first and then from `lake`. It never writes to `lake` or removes from it."""

    lake: ObjectStore = field(kw_only=True)

    def _is_own(self, path: str) -> bool:
        return (self.local / path).is_file()

    def url(self, path: str) -> str:
        return super().url(path) if self._is_own(path) else self.lake.url(path)

    def read(self, path: str) -> bytes:
        return super().read(path) if self._is_own(path) else self.lake.read(path)

    def source(self, path: str, size: int) -> Any:
        return super().source(path, size) if self._is_own(path) else self.lake.source(path, size)

    def fetch(self, path: str) -> AbstractContextManager[Path]:  # type: ignore[override]
        return super().fetch(path) if self._is_own(path) else self.lake.fetch(path)

    def sync(self, paths: Iterable[str]) -> None:
        """Do nothing, since the folder is thrown away afterwards."""

    def exists(self, path: str) -> bool:
        return self._is_own(path) or self.lake.exists(path)

    def sizes(self, folder: str) -> dict[str, int]:
        return dict(sorted((self.lake.sizes(folder) | FolderStore(self.local).sizes(folder)).items()))

    def list(self, folder: str) -> list[str]:
        return sorted({*self.lake.list(folder), *super().list(folder)})

    def prepare(self, connection: Any) -> None:
        self.lake.prepare(connection)
