"""Compresses the archive. A file is removed only once its compressed copy is durable and has been read back."""

import io
import re
import shutil
import tarfile
from collections.abc import Callable
from typing import IO

import pyarrow as pa

from meterlake.ingest.records import archive
from meterlake.ingest.records.archive import PACKED, PACKS
from meterlake.storage import archive_records
from meterlake.storage.stores.object_store import ObjectStore, sync_path

PACK_BYTES = 64 * 1024**2
ALONE_BYTES = 8 * 1024**2
"""From this size a file is compressed by itself."""


def _save(store: ObjectStore, path: str, fill: Callable[[IO[bytes]], object]) -> None:
    scratch = store.scratch()
    with pa.CompressedOutputStream(str(scratch), "zstd") as stream:
        fill(stream)
    sync_path(scratch)
    store.adopt(scratch, path)
    store.sync([path])


def _pack(store: ObjectStore, paths: list[str]) -> None:
    files = {path.rsplit("/", 1)[1]: store.read(path) for path in paths}
    name = f"{PACKS}/{next(iter(files))[:24]}"

    def fill(stream: IO[bytes]) -> None:
        with tarfile.open(fileobj=stream, mode="w|") as packed:
            for sha256, data in files.items():
                (member := tarfile.TarInfo(sha256)).size = len(data)
                packed.addfile(member, io.BytesIO(data))

    _save(store, f"{name}.tar{PACKED}", fill)
    if archive.unpack(store, f"{name}.tar{PACKED}") == files:
        store.commit(f"{name}.txt", "\n".join(files).encode(), replace=True)
        for path in paths:
            store.remove(path)


def _compress(store: ObjectStore, path: str) -> None:
    with archive.opened(store, path) as source:
        _save(store, path + PACKED, lambda stream: shutil.copyfileobj(source, stream, 4 * 1024**2))
    if archive.digest(store, path + PACKED) == path.rsplit("/", 1)[1]:
        store.remove(path)


def gather_records(store: ObjectStore, head: archive_records.Head) -> None:
    """Put the committed records into one file, and remove those of publishes that never happened."""
    records = archive_records.Records.read(store)
    committed = dict.fromkeys(path for path, _ in records.committed(head))
    loose = [path for path in committed if not path.endswith(PACKED)]
    if len(loose) > 1:
        first, last = archive_records.version_of(loose[0]), archive_records.version_of(loose[-1])
        gathered = f"{archive_records.FOLDER}/{first:012}-{last:012}.jsonl{PACKED}"
        data = b"".join(map(store.read, loose))
        _save(store, gathered, lambda stream: stream.write(data))
        if archive_records.content(store, gathered) != data:
            store.remove(gathered)
            return
        loose = []
    for path in store.list(archive_records.FOLDER):
        version = archive_records.version_of(path)
        if version and version <= head.version and not path.endswith(PACKED) and path not in loose:
            store.remove(path)


def pack(store: ObjectStore, delivered: list[str]) -> None:
    """`delivered` has the ledger's checksums, the oldest first."""
    sizes = {path: size for path, size in store.sizes("archive").items() if re.fullmatch(r"archive/../\w{64}", path)}
    known = dict.fromkeys(map(archive.path_of, delivered))
    packed, waiting, held = archive.packed_files(store) if sizes else {}, [], 0
    for path in filter(sizes.__contains__, known | sizes):
        sha256 = path.rsplit("/", 1)[1]
        if archive.digest(store, path) != sha256:
            # Torn by a crash before it was published, or else damaged, which verifying reports.
            if path not in known:
                store.remove(path)
        elif sha256 in packed and archive.is_sound(store, packed[sha256]):
            store.remove(path)
        elif sizes[path] >= ALONE_BYTES or sha256 in packed:
            _compress(store, path)
        else:
            waiting.append(path)
            if (held := held + sizes[path]) >= PACK_BYTES:
                _pack(store, waiting)
                waiting, held = [], 0
    if waiting:
        _pack(store, waiting)
