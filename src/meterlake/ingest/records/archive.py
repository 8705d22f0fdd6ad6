"""The archive: every delivered file, whole, under its checksum.

A file starts as `archive/ab/<sha256>`. Maintenance compresses a large one to `<sha256>.zst`, and gathers small ones
into `archive/packs/<name>.tar.zst`, beside a `<name>.txt` that lists them.
"""

import hashlib
import re
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import pyarrow as pa

from meterlake.core.errors import LakeError
from meterlake.ingest.arrivals.fetching import checksum
from meterlake.storage.stores.object_store import ObjectStore

PACKED = ".zst"
PACKS = "archive/packs"
HELD = re.compile(r"archive/(../\w{64}(\.zst)?|packs/\w+\.tar\.zst)")
_REMEDY = "Restore it from a backup, or deliver the file again."


def path_of(sha256: str) -> str:
    return f"archive/{sha256[:2]}/{sha256}"


def keep(store: ObjectStore, copy: Path, sha256: str) -> str:
    """Move the scratch file `copy` into the archive, and return its path there, which the caller must sync.

    A file that is already there is verified, and replaced if a crash left it incomplete.
    """
    if store.exists(path_of(sha256)):
        with store.fetch(path_of(sha256)) as held:
            if checksum(held) == sha256:
                copy.unlink()
                return path_of(sha256)
    store.adopt(copy, path_of(sha256))
    return path_of(sha256)


@contextmanager
def opened(store: ObjectStore, path: str) -> Iterator[IO[bytes]]:
    """Open the archive's file `path` as a stream, decompressed if need be."""
    with store.fetch(path) as file, pa.input_stream(str(file), "zstd" if path.endswith(PACKED) else None) as stream:
        try:
            yield stream
        except (OSError, tarfile.TarError) as error:
            if getattr(error, "errno", None):
                raise
            raise LakeError("An archived file is damaged", store.url(path), _REMEDY) from error


def unpack(store: ObjectStore, pack: str) -> dict[str, bytes]:
    with opened(store, pack) as stream, tarfile.open(fileobj=stream, mode="r|") as packed:
        return {member.name: packed.extractfile(member).read() for member in packed}  # type: ignore[union-attr]


def packed_files(store: ObjectStore) -> dict[str, str]:
    """Map the checksum of each packed file to the path of its pack."""
    lists = (path for path in store.list(PACKS) if path.endswith(".txt"))
    return {sha256: f"{path[:-4]}.tar{PACKED}" for path in lists for sha256 in store.read(path).decode().split()}


def digest(store: ObjectStore, path: str) -> str:
    with opened(store, path) as stream:
        found = hashlib.sha256()
        while chunk := stream.read(4 * 1024**2):
            found.update(chunk)
    return found.hexdigest()


def is_sound(store: ObjectStore, path: str) -> bool:
    """Whether a file, or each file that a pack lists, has the checksum that it is named by."""
    with suppress(LakeError, FileNotFoundError):
        if not path.startswith(PACKS):
            return digest(store, path) == path.rsplit("/", 1)[1][:64]
        listing = path.removesuffix(f".tar{PACKED}") + ".txt"
        held = {hashlib.sha256(data).hexdigest() for data in unpack(store, path).values()}
        return not store.exists(listing) or held.issuperset(store.read(listing).decode().split())
    return False


class Archive:
    """Reads delivered files back from the archive.

    It keeps the last pack in memory, since files are packed in the order in which they came.
    """

    def __init__(self, store: ObjectStore) -> None:
        self.store = store
        self._packs: dict[str, str] = {}
        self._held: dict[str, bytes] = {}

    def copy_out(self, sha256: str, target: Path) -> Path:
        """Write the delivered file `sha256` to `target`, and return `target`.

        Raises LakeError if missing or damaged.
        """
        store = self.store
        path = next(filter(store.exists, (path_of(sha256), path_of(sha256) + PACKED)), None)
        if path:
            with opened(store, path) as source, target.open("wb") as copy:
                shutil.copyfileobj(source, copy, 4 * 1024**2)
        else:
            self._packs = self._packs if sha256 in self._packs else packed_files(store)
            if not (path := self._packs.get(sha256)) or not store.exists(path):
                raise LakeError("An archived file is missing", store.url(path or path_of(sha256)), _REMEDY)
            self._held = self._held if sha256 in self._held else unpack(store, path)
            target.write_bytes(self._held.get(sha256, b""))
        if checksum(target) != sha256:
            raise LakeError("An archived file is damaged", store.url(path), _REMEDY)
        return target
