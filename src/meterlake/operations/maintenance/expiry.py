"""Forgets old versions, and removes the files that no kept version names."""

import re
from dataclasses import replace

from meterlake.core.clock import DAY, HOUR
from meterlake.storage import log
from meterlake.storage.log import Snapshot
from meterlake.storage.stores import parcels
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.views import delta, plain_folders

USUAL_AGE, USUAL_COUNT, LEAST_AGE = 7 * DAY, 100, HOUR
"""Unless keep_versions is set, a replaced version is kept for a week; but past the newest 100, only for an hour."""
_DATA = re.compile(r"(?!archive/)[^/]+/((month|year)=[\d-]+/)?[0-9a-f]{20}\.parquet")
_LEFT_OVER = re.compile(rf"(.*/)?\.[0-9a-f]{{32}}\.tmp|{parcels.FOLDER}/.*")


def _is_expired(snapshot: Snapshot, replaced_at: int, newest: int, keep: int | None, now: int) -> bool:
    usual = USUAL_AGE if newest - snapshot.version < USUAL_COUNT else LEAST_AGE
    return now - replaced_at > (usual if keep is None else keep)


def _trim_delta_logs(store: ObjectStore, oldest: Snapshot, newest: Snapshot, listed: dict[str, int]) -> None:
    """A reader's list of a log starts at a checkpoint, so one is written before anything earlier goes."""
    logs: dict[str, list[str]] = {}
    for path in listed:
        if (found := re.fullmatch(r"([^/]+)/_delta_log/(\d{20})\..*", path)) and found[1] in oldest.tables:
            logs.setdefault(found[1], []).extend([path] * (int(found[2]) < oldest.tables[found[1]].commits - 1))
    for name, paths in logs.items():
        if paths:
            delta.checkpoint(store, oldest, oldest.tables[name])
            delta.checkpoint(store, newest, newest.tables[name])
            for path in paths:
                store.remove(path)


def expire(store: ObjectStore, newest: Snapshot, keep: int | None, now: int) -> None:
    history = log.history(store, log.starts(store)[0])
    oldest = next(history)
    for following in history:
        if not _is_expired(oldest, following.published_at, newest.version, keep, now):
            break
        if oldest.version in newest.state.pinned:
            record = replace(oldest.record(Snapshot()), replaced_at=following.published_at)
            store.commit(log.pinned_path(oldest.version), record.encode(), replace=True)
        oldest = following
    needed = log.kept_files(store, oldest, newest.version)
    listed = store.sizes("")
    if oldest.version > 1:
        log.checkpoint(store, oldest)
        # In this order, whatever a crash leaves is a whole history from each checkpoint that remains.
        gone = [
            log.record_path(1),
            *(log.checkpoint_path(one) for one in log.checkpoints(store) if one < oldest.version),
        ]
        for path in gone:
            store.remove(path)
        store.sync(["_log", "_checkpoints"])
        for path in (path for path in listed if path.startswith("_log/") and path < log.record_path(oldest.version)):
            store.remove(path)
        _trim_delta_logs(store, oldest, newest, listed)
    plain_folders.drop_earlier(store)
    for path in listed:
        if (_DATA.fullmatch(path) and path not in needed) or _LEFT_OVER.fullmatch(path):
            store.remove(path)
