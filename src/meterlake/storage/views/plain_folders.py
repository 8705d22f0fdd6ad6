"""Keeps `_parquet/TABLE`, links to exactly a table's published files, for readers that take every file in a folder.

A table's own folder also holds the files of earlier versions. `_parquet/TABLE` is itself a link to a folder of links,
and is replaced in one step, so that no reader lists files of two versions.
"""

import hashlib
import logging
import os
import shutil
from pathlib import Path

from meterlake.storage.log import Snapshot
from meterlake.storage.stores.object_store import PLAIN_FOLDERS, ObjectStore

_LISTS = ".lists"
_EMPTY = "empty"

log = logging.getLogger("meterlake")


def _shown(link: Path) -> str:
    """Return the name of the folder of links that `link` points to, or "" if there is none.

    If copying the lake has turned `link` into a real folder, that folder is deleted.
    """
    if link.is_symlink():
        return Path(os.readlink(link)).name if link.exists() else ""
    shutil.rmtree(link, ignore_errors=True)
    return ""


def _show(root: Path, table: str, paths: list[str]) -> None:
    name = f"{table}.{hashlib.sha1(' '.join(paths).encode()).hexdigest()[:12]}" if paths else _EMPTY
    if (before := _shown(root / table)) == name:
        return
    folder, new = root / _LISTS / name, root / _LISTS / ".new"
    if paths:
        shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    for path in paths:
        os.symlink(f"../../../{path}", f"{folder}/{path.rpartition('/')[2]}")
    new.unlink(missing_ok=True)
    new.symlink_to(f"{_LISTS}/{name}")
    new.replace(root / table)
    # Keep the previous folder of links, since a reader may still be listing it.
    for older in (one for one in os.listdir(root / _LISTS) if one.startswith(f"{table}.")):
        if older not in (name, before):
            shutil.rmtree(root / _LISTS / older)


def follow(store: ObjectStore, snapshot: Snapshot) -> None:
    """Point each table's link at its files in `snapshot`. Safe to repeat after a crash. Does nothing in S3."""
    if store.remote:
        return
    root, live = store.local / PLAIN_FOLDERS, snapshot.tables.keys() - set(snapshot.state.retired)
    try:
        for table in live:
            _show(root, table, sorted(file.path for file in snapshot.tables[table].files))
        for table in snapshot.tables.keys() - live:
            if _shown(root / table):
                (root / table).unlink()
    except OSError as error:
        shutil.rmtree(root, ignore_errors=True)  # Better no folder than one of an earlier version.
        log.warning("%s is left out, since links cannot be made there: %s", root, error.strerror)


def drop_earlier(store: ObjectStore) -> None:
    """Remove the folders of links of earlier versions. Call this before their files expire, so that no link breaks."""
    root = store.local / PLAIN_FOLDERS
    if (root / _LISTS).is_dir():
        shown = {Path(os.readlink(link)).name for link in root.iterdir() if link.is_symlink()}
        for name in set(os.listdir(root / _LISTS)) - shown:
            shutil.rmtree(root / _LISTS / name, ignore_errors=True)
