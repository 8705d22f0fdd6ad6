"""The archive: every delivered file, whole, under its checksum."""

import hashlib
import shutil
from pathlib import Path

import pyarrow as pa

from meterlake.errors import LakeError
from meterlake.lake.store import Store

PACKED = ".zst"


def path_of(sha256: str) -> str:
    return f"archive/{sha256[:2]}/{sha256}"


def checksum(file: Path) -> str:
    with file.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def keep(store: Store, copy: Path, sha256: str) -> str:
    """Move a scratch copy in, and name the file to sync. A file already there may be one that a crash tore."""
    if store.exists(path_of(sha256) + PACKED):
        copy.unlink()
        return path_of(sha256) + PACKED
    if store.exists(path_of(sha256)):
        with store.fetch(path_of(sha256)) as held:
            if checksum(held) == sha256:
                copy.unlink()
                return path_of(sha256)
    store.adopt(copy, path_of(sha256))
    return path_of(sha256)


def copy_out(store: Store, sha256: str, target: Path) -> Path:
    """Write an archived file as it was delivered, checked against its checksum."""
    path = path_of(sha256) + (PACKED if store.exists(path_of(sha256) + PACKED) else "")
    remedy = "Restore it from a backup, or deliver the file again."
    if not store.exists(path):
        raise LakeError("An archived file is missing", store.url(path), remedy)
    with store.fetch(path) as file, pa.input_stream(str(file)) as source, target.open("wb") as copy:
        try:
            shutil.copyfileobj(source, copy, 4 * 1024**2)
        except OSError as error:
            if error.errno:
                raise
    if checksum(target) != sha256:
        raise LakeError("An archived file is damaged", store.url(path), remedy)
    return target
