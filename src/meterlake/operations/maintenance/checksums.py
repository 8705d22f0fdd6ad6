"""Reads files back, and compares them with the checksums that they were written with."""

from bisect import bisect_right

from meterlake.core.errors import LakeError
from meterlake.ingest import archive
from meterlake.operations.maintenance import ledger_copy
from meterlake.storage import archive_records, log
from meterlake.storage.lake import head_of
from meterlake.storage.log import Snapshot
from meterlake.storage.object_store import ObjectStore, save
from meterlake.storage.table_files import is_whole

ROUND_BYTES = 20 * 1024**3
"""What one run reads. In a larger lake the next run goes on where this one stopped."""


def damaged_log(store: ObjectStore, snapshot: Snapshot) -> list[str]:
    """The paths of the publish records, checkpoints and pinned versions that are missing or damaged."""
    first = log.starts(store)[0]
    paths = [
        *map(log.record_path, range(first + 1, snapshot.version + 1)),
        *map(log.checkpoint_path, log.checkpoints(store)),
        *(log.pinned_path(version) for version in snapshot.state.pinned if version < first),
    ]
    found = []
    for path in paths:
        try:
            log.read_record(store, path)
        except (LakeError, FileNotFoundError):
            found.append(path)
    return found


def damaged_records(store: ObjectStore, snapshot: Snapshot) -> list[str]:
    """What keeps the archive's records from giving back the ledger, repairs and closed periods as they stand."""
    try:
        copy = ledger_copy.of(archive_records.Records.read(store).rows(head_of(snapshot)))
        differences = [ledger_copy.difference(store, snapshot, name, copy) for name in archive_records.TABLES]
    except LakeError as error:
        return [f"{error.place} ({error.cause})"]
    return [f"{archive_records.FOLDER} ({difference})" for difference in differences if difference]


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
