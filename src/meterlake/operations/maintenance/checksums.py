"""Reads files back, and compares them with the checksums that they were written with."""

import zlib
from bisect import bisect_right
from typing import NamedTuple

from meterlake.core.errors import LakeError
from meterlake.ingest.records import archive
from meterlake.operations.maintenance import ledger_copy
from meterlake.storage import archive_records, log
from meterlake.storage.lake import head_of
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import DataFile
from meterlake.storage.stores.object_store import ObjectStore, save
from meterlake.storage.table_files import is_whole

ROUND_BYTES = 20 * 1024**3
"""What one run reads. In a larger lake the next run goes on where this one stopped."""


class Damage(NamedTuple):
    """The paths of the files that are missing or damaged."""

    current: list[str]
    """In the newest version, the log or the archive."""
    earlier: list[str]
    """Files of tables that only earlier versions use, which `--as-of` reads."""
    mended: list[str]
    """Files of earlier versions that are whole again."""
    gone: list[str]
    """Missing files that no closed period needs, as after a Delta client's VACUUM. `--as-of` fails without them."""


def _damaged_log(store: ObjectStore, snapshot: Snapshot) -> list[str]:
    """The paths of the publish records, checkpoints and pinned versions that are missing or damaged."""
    first, checkpoints = log.starts(store)[0], list(map(log.checkpoint_path, log.checkpoints(store)))
    paths = [
        *map(log.record_path, range(first + 1, snapshot.version + 1)),
        *checkpoints,
        *(log.pinned_path(version) for version in snapshot.state.pinned if version < first),
    ]
    found, shortcuts = [], []
    for path in paths:
        try:
            if log.read_record(store, path).is_shortcut:
                shortcuts.append(path)
        except (LakeError, FileNotFoundError):
            found.append(path)
    has_lost_start = first > 0 and shortcuts == checkpoints
    return [log.lost_start(store), *found] if has_lost_start else found


def _damaged_records(store: ObjectStore, snapshot: Snapshot) -> list[str]:
    """What keeps the archive's records from giving back the ledger, repairs and closed periods as they stand."""
    try:
        copy = ledger_copy.of(archive_records.Records.read(store).rows(head_of(snapshot)))
        differences = [ledger_copy.difference(store, snapshot, name, copy) for name in archive_records.TABLES]
    except LakeError as error:
        return [f"{error.place} ({error.cause})"]
    return [f"{archive_records.FOLDER} ({difference})" for difference in differences if difference]


def _damaged_files(store: ObjectStore, files: dict[str, DataFile], delivered: list[str]) -> list[str]:
    """The paths of those table files, and of the archived files, that are missing or damaged."""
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


def _mend_from_copy(store: ObjectStore, file: DataFile, others: list[DataFile]) -> bool:
    """Write a file again if its table has the same bytes under another name, as it often has after a rebuild."""
    folder = file.path.rpartition("/")[0]
    for other in others:
        is_alike = other._replace(path=file.path) == file and other.path.rpartition("/")[0] == folder
        if is_alike and zlib.crc32(data := store.read(other.path)) == file.crc32:
            store.commit(file.path, data, replace=True)
            return True
    return False


def _pinned_paths(store: ObjectStore, snapshot: Snapshot) -> set[str]:
    """The files of the versions that closed a billing period."""
    versions = filter(None, (log.load_version(store, version) for version in snapshot.state.pinned))
    return {file.path for version in versions for stored in version.tables.values() for file in stored.files}


def verify(store: ObjectStore, snapshot: Snapshot, delivered: list[str]) -> Damage:
    """Check the log, the archive and the files of every kept version. `delivered` has the ledger's checksums."""
    in_log = _damaged_log(store, snapshot)
    newest = {file.path: file for stored in snapshot.tables.values() for file in stored.files}
    # Only a whole log can say which files the earlier versions have.
    kept = newest if in_log else log.kept_files(store, next(log.history(store, log.starts(store)[0])), snapshot.version)
    found = _damaged_files(store, kept, delivered)
    earlier = [path for path in found if path in kept and path not in newest]
    current = [path for path in found if path not in earlier] + in_log + _damaged_records(store, snapshot)
    sound = [newest[path] for path in newest.keys() - set(found)]
    mended = [path for path in earlier if _mend_from_copy(store, kept[path], sound)]
    earlier = [path for path in earlier if path not in mended]
    billed = _pinned_paths(store, snapshot) if earlier else set()
    gone = [path for path in earlier if path not in billed and not store.exists(path)]
    return Damage(current, [path for path in earlier if path not in gone], mended, gone)
