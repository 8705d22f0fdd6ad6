"""Reads files back, and compares them with the checksums that they were written with."""

import zlib
from bisect import bisect_right
from contextlib import suppress

from meterlake.ingest import archive
from meterlake.storage.log import Snapshot
from meterlake.storage.object_store import ObjectStore, save

ROUND_BYTES = 20 * 1024**3
"""What one run reads. In a larger lake the next run goes on where this one stopped."""


def is_whole(store: ObjectStore, path: str, crc32: int) -> bool:
    with suppress(FileNotFoundError):
        return zlib.crc32(store.read(path)) == crc32
    return False


def damaged(store: ObjectStore, snapshot: Snapshot, delivered: list[str]) -> list[str]:
    """The paths of the files that are missing or damaged. `delivered` has the ledger's checksums."""
    files = {file.path: file for stored in snapshot.tables.values() for file in stored.files}
    archived = {path: size for path, size in store.sizes("archive").items() if archive.HELD.fullmatch(path)}
    held = {path.rsplit("/", 1)[1][:64] for path in archived}
    held |= {sha256 for sha256, pack in archive.packed_files(store).items() if pack in archived}
    found = [archive.path_of(sha256) for sha256 in dict.fromkeys(delivered) if sha256 not in held]
    unpublished = {archive.path_of(sha256) for sha256 in held.difference(delivered)}
    paths, mark, read = sorted(files.keys() | archived.keys() - unpublished), store.local / "_verified", 0
    start = bisect_right(paths, mark.read_text() if mark.exists() else "")
    for path in paths[start:] + paths[:start]:
        if not (is_whole(store, path, files[path].crc32) if path in files else archive.is_sound(store, path)):
            found.append(path)
        if (read := read + (files[path].size if path in files else archived[path])) > ROUND_BYTES and not found:
            save(mark, path.encode())
            break
    return found
