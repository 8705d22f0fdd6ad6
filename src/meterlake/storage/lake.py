"""Opens a lake, and publishes transactions to it."""

import json
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from meterlake.core import interrupts
from meterlake.storage import archive_records, log
from meterlake.storage.archive_records import Head
from meterlake.storage.log import Snapshot
from meterlake.storage.stores.object_store import ObjectStore, file_lock, is_locked, save
from meterlake.storage.views import catalog, delta, plain_folders

if TYPE_CHECKING:
    from meterlake.storage.transaction import Transaction


class _Marker(NamedTuple):
    """`_followed.json`: what this machine's catalog shows. It is only a cache, made again if it is lost."""

    stamp: list[str | int]
    """The lake's id, version and URL, and the catalog's checksum."""
    views: dict[str, str]
    """A digest of each view and macro in the catalog."""
    followed: bool
    """Whether the Delta logs were written too."""


def head_of(snapshot: Snapshot) -> Head:
    return Head(snapshot.version, snapshot.state.archive_checksum, snapshot.state.registry_files)


@dataclass(frozen=True)
class Lake:
    """The lake in `store`: loads snapshots, takes the writer's lock and publishes transactions."""

    store: ObjectStore

    def snapshot(self) -> Snapshot:
        return log.load(self.store) or Snapshot()

    def shown_version(self) -> int:
        """The version that the catalog shows."""
        return int(self._marker().stamp[1])

    @contextmanager
    def locked(self, waiting: Callable[[], None] = lambda: None) -> Iterator[Snapshot]:
        """Hold the writer's lock, and yield the newest snapshot. `waiting` is called if another writer has the lock.

        The archive's head, the Delta logs and the catalog are first brought up to date, in case a crash or a move of
        the lake left them behind.
        """
        with self.store.lock(waiting):
            self.store.clear_scratch()
            head = archive_records.read_head(self.store)
            snapshot = self.snapshot()
            self._refuse_if_lost(snapshot, head)
            if not snapshot.state.archive_checksum:
                self._remove_uncommitted(snapshot)
            elif head != head_of(snapshot):
                archive_records.write_head(self.store, head_of(snapshot))
            if not self.is_current(snapshot) or (snapshot.version and not self._marker().followed):
                self._follow(snapshot, self._known_views(snapshot))
            try:
                yield snapshot
            finally:
                self.store.clear_scratch()

    def _refuse_if_lost(self, snapshot: Snapshot, head: Head | None) -> None:
        """Raise LakeError if the lake once reached a later version than `snapshot`, whose log record is lost.

        Such a log must not be written to, and the files of the lost versions must not be removed as orphans.
        """
        store, following = self.store, snapshot.version + 1
        if head:
            reached = head.version
        else:
            lake_id, shown = self._marker().stamp[:2]
            reached = int(shown) if lake_id == snapshot.state.lake_id else 0
        if not snapshot.version:
            # Without a log, only an archive record of version 1 is harmless: the first publish was interrupted.
            versions = (archive_records.version_of(path) or 0 for path in store.list(archive_records.FOLDER))
            reached = max([reached, *(version for version in versions if version > 1)])
        went_further = reached >= following or store.exists(log.record_path(following + 1))
        # A reader holds no lock, so the next record may have been written since it took its snapshot.
        if went_further and not store.exists(log.record_path(following)):
            raise log.missing(store, log.record_path(following) if snapshot.version else log.lost_start(store))

    def _remove_uncommitted(self, snapshot: Snapshot) -> None:
        """Remove the format 1 archive record that a crashed publish may have left after `snapshot`.

        A commit of format 1 does not name its archive record, so the leftover would later pass as committed.
        """
        if self.store.exists(path := archive_records.format_1_path(snapshot.version + 1)):
            self.store.remove(path)

    def catch_up(self, waiting: Callable[[], None]) -> None:
        """Make the local catalog show the newest version. A lake in S3 is neither locked nor written to for this."""
        if not self.store.remote:
            with self.locked(waiting):
                return
        with file_lock(self.store.local / "_lock", waiting, self.store.lock_timeout):
            head = archive_records.read_head(self.store)  # First, since a writer may publish meanwhile.
            snapshot = self.snapshot()
            self._refuse_if_lost(snapshot, head)
            self._show(snapshot, self._known_views(snapshot), followed=False)

    def _marker(self) -> _Marker:
        try:
            return _Marker(**json.loads((self.store.local / "_followed.json").read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return _Marker(["", 0], {}, False)

    def _catalog_checksum(self) -> int:
        try:
            return zlib.crc32((self.store.local / catalog.FILE).read_bytes())
        except FileNotFoundError:
            return 0

    def _known_views(self, snapshot: Snapshot) -> dict[str, str] | None:
        """Return the digests of the views in the existing catalog, or None if it is damaged or another lake's.

        The digests are returned after a move of the lake too, since most views can still be reused.
        """
        marker = self._marker()
        is_intact = marker.stamp[3:] == [self._catalog_checksum()]
        return marker.views if is_intact and marker.stamp[0] == snapshot.state.lake_id else None

    def _stamp(self, snapshot: Snapshot) -> list[str | int]:
        """Return the `_Marker.stamp` of a catalog that shows `snapshot`.

        The stamp includes the catalog file's checksum, which reveals a catalog that is missing, damaged or modified.
        """
        return [snapshot.state.lake_id, snapshot.version, self.store.url(""), self._catalog_checksum()]

    def is_current(self, snapshot: Snapshot) -> bool:
        """Whether the Delta logs and the catalog show this snapshot, at the lake's present path."""
        if not snapshot.version:
            return True
        # Another machine may have published a version that this one never saw, and whose record is lost.
        head = archive_records.read_head(self.store) if self.store.remote else None
        return self._marker().stamp == self._stamp(snapshot) and not (head and head.version > snapshot.version)

    def is_being_followed(self, snapshot: Snapshot) -> bool:
        """Whether the catalog is this lake's, at its present path, and a running writer holds the lock.

        The catalog may then lag behind `snapshot`, but is safe to read: the writer is about to update it.
        """
        stamp = self._marker().stamp
        return stamp[::2] == self._stamp(snapshot)[::2] and is_locked(self.store.local / "_lock")

    def _follow(self, snapshot: Snapshot, views: dict[str, str] | None = None) -> None:
        """Bring the Delta logs, plain folders and catalog up to `snapshot`, and checkpoint the log if that is due."""
        delta.follow(self.store, snapshot, log.read_record(self.store, log.record_path(snapshot.version)))
        if snapshot.version % log.CHECKPOINT_EVERY == 0 and not self.store.exists(
            log.checkpoint_path(snapshot.version)
        ):
            log.checkpoint(self.store, snapshot, is_shortcut=True)
        plain_folders.follow(self.store, snapshot)
        self._show(snapshot, views, followed=True)

    def _show(self, snapshot: Snapshot, views: dict[str, str] | None, followed: bool) -> None:
        """Refresh the catalog to show `snapshot`, and record that in `_followed.json`. `views` are reusable digests."""
        import duckdb

        try:
            views = catalog.refresh(self.store, snapshot, views or {})
        except duckdb.Error:
            # DuckDB makes no view of a file that it cannot open, and the commands that mend it need a catalog.
            from meterlake.storage.soundness import refusing_damaged_tables

            views = catalog.refresh(self.store, refusing_damaged_tables(self.store, snapshot), views or {})
        marker = _Marker(self._stamp(snapshot), views, followed)
        save(self.store.local / "_followed.json", json.dumps(marker._asdict()).encode())

    def publish(self, transaction: "Transaction", now: int) -> Snapshot:
        """Make a transaction's files durable, commit them with one record, then show them to Delta and DuckDB."""
        # A library may have turned Ctrl-C into an error for which a file was rejected, or a model failed.
        interrupts.check()
        snapshot = transaction.snapshot(now)
        record = snapshot.record(transaction.base)
        if not record.tables and not record.state:
            self.discard(transaction)
            return transaction.base
        live = record.added_paths
        kept, checksum = [], transaction.base.state.archive_checksum or archive_records.Records.read(self.store).start
        if transaction.kept:
            previous = archive_records.ANEW if transaction.keeps_all else checksum
            path, checksum = archive_records.write(self.store, snapshot.version, previous, transaction.kept)
            kept.append(path)
        snapshot.state.archive_checksum = checksum
        record = replace(record, state=record.state | {"archive_checksum": checksum})
        self.store.sync([*sorted(live | transaction.attached), *kept])
        # From here the files may be part of the lake, even if the commit seems to fail, so they are never discarded.
        transaction.written -= live
        log.append(self.store, record)
        archive_records.write_head(self.store, head_of(snapshot))
        self.discard(transaction)
        self._follow(snapshot, self._marker().views if transaction.base.version else None)
        return snapshot

    def discard(self, transaction: "Transaction") -> None:
        """Remove the files that `transaction` wrote and did not publish."""
        while transaction.written:
            self.store.remove(transaction.written.pop())
