"""Takes deliveries into a transaction: archives each, reads it, and merges the batch into `original`."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from meterlake.checks.failure import CheckFailedError
from meterlake.core import crash_guard
from meterlake.core.deliveries import Delivery, DeliveryStatus
from meterlake.core.errors import DeliveryError, MeterlakeError, UsageError
from meterlake.fjd.points import Activity
from meterlake.formats import detection
from meterlake.formats.reasons import Reason
from meterlake.frames import changes as changed
from meterlake.frames.arrays import Array
from meterlake.frames.changes import Changes
from meterlake.frames.selection import Selection
from meterlake.frames.work_units import Workers
from meterlake.ingest import activity, archive, bundles, identify, merge, raw_tables
from meterlake.ingest.arrival import COMMAND, Arrival, as_before
from meterlake.ingest.ledger import Ledger
from meterlake.ingest.reading import Reading, read_file
from meterlake.ingest.spool import Spool
from meterlake.registry import additions
from meterlake.registry.points import PointRules
from meterlake.storage.log import Snapshot
from meterlake.storage.object_store import ObjectStore
from meterlake.storage.schema import Table
from meterlake.storage.table_files import Edit
from meterlake.storage.tables import (
    DELIVERIES,
    ORIGINAL,
    ORIGINAL_TEXT,
    POINT_ACTIVITY,
    QUARANTINE,
    SOURCE_FILES,
    SUPERSEDED,
)
from meterlake.storage.transaction import Transaction

FULL_ROWS = 4_000_000
FULL_FILES = 20_000

log = logging.getLogger("meterlake")


def _try_reading(
    store: ObjectStore, snapshot: Snapshot, rules: PointRules, delivery: Delivery, arrival: Arrival, path: Path
) -> None:
    transaction = Transaction(store, snapshot, snapshot.state.timezone, Workers())
    spools = Spool(store.scratch), Spool(store.scratch)
    read_file(
        Reading(delivery.delivery_id, transaction, *spools, rules, delivery.received_at),
        path,
        arrival,
        rules.for_text(),
    )


class Batch:
    def __init__(self, transaction: Transaction, rules: PointRules) -> None:
        self.transaction, self.rules, self.ledger = transaction, rules, Ledger(transaction)
        self.deliveries: list[Delivery] = []
        self.arrivals: list[tuple[Arrival, Delivery]] = []
        self.additions: additions.Additions = {}
        self._text_points = rules.for_text()
        self._spools = {table: Spool(transaction.store.scratch) for table in (ORIGINAL, ORIGINAL_TEXT)}
        self._loaded: list[tuple[Delivery, Reading]] = []
        self._leaving: list[Delivery] = []

    @property
    def full(self) -> bool:
        return sum(spool.rows for spool in self._spools.values()) >= FULL_ROWS or len(self.deliveries) >= FULL_FILES

    def take(self, arrival: Arrival, copy: Path, sha256: str, now: int) -> Delivery:
        """Take in a file that has been fetched to a scratch path."""
        delivery = self.read(identify.identify(self.ledger, arrival, copy, sha256, now))
        self.transaction.attached.add(archive.keep(self.transaction.store, copy, sha256))
        self.arrivals.append((arrival, delivery))
        return delivery

    def read_again(self, old: Delivery, arrival: Arrival, path: Path, waive_count: bool) -> Delivery:
        incoming = identify.identify(self.ledger, arrival, path, old.sha256, old.received_at, old.delivery_id)
        return self.read(incoming, waive_count)

    def read(self, incoming: identify.Incoming, waive_count: bool = False) -> Delivery:
        delivery, arrival, path = incoming.delivery, incoming.arrival, incoming.path
        members = None
        if twin := self.ledger.loaded_twin(delivery.fingerprint):
            delivery.status = DeliveryStatus.DUPLICATE
            delivery.reason = f"The same as delivery {twin}."
        else:
            marks = {spool: spool.mark() for spool in self._spools.values()}
            tally = Reading(
                delivery.delivery_id,
                self.transaction,
                self._spools[ORIGINAL],
                self._spools[ORIGINAL_TEXT],
                self.rules,
                delivery.received_at,
            )
            try:
                with self.transaction.attempt(), self._watching(delivery, arrival, path):
                    members = self._unpack(delivery, arrival, path) if bundles.is_bundle(path, arrival) else None
                    if members is None:
                        delivery.issued_at = identify.issue_time(incoming)
                        self._load(delivery, arrival, path, tally, waive_count)
            except DeliveryError as error:
                for spool, mark in marks.items():
                    spool.back_to(mark)
                delivery.status = DeliveryStatus.REJECTED
                delivery.reason = str(error)
        self.ledger.record(delivery)
        self.deliveries.append(delivery)
        for member, copy in members or ():
            self.take(member, copy, archive.checksum(copy), delivery.received_at)
        return delivery

    @contextmanager
    def _watching(self, delivery: Delivery, arrival: Arrival, path: Path) -> Iterator[None]:
        transaction, remedy = self.transaction, f"Once the cause is put right: meterlake replay {delivery.delivery_id}"
        if arrival.refusal:
            raise DeliveryError(arrival.refusal, "", remedy)

        def trial() -> Callable[[], None]:
            alone = replace(arrival, fetch=Path.touch, release=None)
            return partial(_try_reading, transaction.store, transaction.snapshot(), self.rules, delivery, alone, path)

        try:
            with crash_guard.guarding(transaction.store.local, delivery.sha256, trial):
                yield
        except crash_guard.FatalWorkError as error:
            raise DeliveryError(str(error), "", remedy) from error

    def restore(self, old: Delivery, copy: Path) -> None:
        """Take in a delivery of another lake as it stood there. A zip file's members have deliveries of their own."""
        if old.is_loaded and old.format != detection.ZIP:
            self.read_again(old, as_before(old), copy, old.count_waived)
        else:
            self.ledger.record(old)
        self.transaction.attached.add(archive.keep(self.transaction.store, copy, old.sha256))

    def _unpack(self, delivery: Delivery, arrival: Arrival, path: Path) -> list[tuple[Arrival, Path]]:
        members = bundles.members(path, arrival, self.transaction.store.scratch)
        reason = f"A zip file of {len(members):,} file(s), each a delivery of its own."
        delivery.status = DeliveryStatus.LOADED
        delivery.format = detection.ZIP
        delivery.rows_declared = None
        delivery.reason = reason
        return members

    def _load(self, delivery: Delivery, arrival: Arrival, path: Path, tally: Reading, waive_count: bool) -> None:
        try:
            read_file(tally, path, arrival, self._text_points)
        except (MeterlakeError, OSError):
            raise
        except Exception as error:
            # Whatever one file does to a reader, the files after it must still load.
            log.debug("Reading %s failed", arrival.name, exc_info=True)
            remedy = "Check that it is whole and of the format that it seems to be."
            raise DeliveryError(f"It cannot be read ({type(error).__name__}: {error})", "", remedy) from error
        declared = tally.declared if delivery.rows_declared is None else delivery.rows_declared
        delivery.format = tally.format
        delivery.rows_declared = declared
        delivery.rows_read = tally.rows
        delivery.rows_skipped = tally.skipped
        miscounted = declared not in (None, tally.rows + tally.skipped)
        if miscounted and not waive_count:
            remedy = f"Ask for it again, or load it as it is with: meterlake replay {delivery.delivery_id} --accept"
            raise DeliveryError(f"It declares {declared} rows but has {tally.rows + tally.skipped}", "", remedy)
        fault = tally.first_fault
        if (
            (arrival.mapping.time or (tally.format != "efile" and tally.rows > 3))
            and not tally.readings
            and tally.format not in ("messages", detection.SUBMISSION)
            and not tally.plain
            and fault
            and fault.reason in (Reason.BAD_TIME, Reason.NOT_A_NUMBER, Reason.FIELD_COUNT, Reason.BAD_ID)
        ):
            raise DeliveryError(
                f"No row can be read: {fault.detail}", f"line {fault.line}", "Check --time and --value."
            )
        for layout in tally.layouts if tally.points else ():
            self.additions |= additions.wanted(self.rules, layout, tally.points[0], arrival.source == COMMAND)
        delivery.status = DeliveryStatus.LOADED
        delivery.reason = None
        delivery.count_waived = miscounted
        delivery.readings = tally.readings
        delivery.rows_quarantined = tally.quarantined
        delivery.first_time = None
        delivery.last_time = None
        if tally.readings:
            delivery.first_time = tally.first_time
            delivery.last_time = tally.last_time
        if tally.format == detection.NOT_A_TABLE:
            delivery.reason = "Not a table; kept in the archive."
        elif tally.plain or tally.passed_over:
            tables = ", ".join(dict.fromkeys(name for name, _ in tally.plain))
            delivery.reason = (
                f"Loaded as it is into {tables}."
                if tables
                else f"{tally.passed_over} other sheet(s) lack these columns."
            )
        if tally.layouts:
            delivery.mapping = replace(arrival.mapping, timezone=tally.layouts[0].zone).to_json()
            delivery.target = identify.target(delivery.sha256, tally.layouts)
            for old in self.ledger.corrected_by(delivery):
                self.withdraw(old, f"Replaced by delivery {delivery.delivery_id}, the same file with other options.")
                delivery.reason = f"Replaces delivery {old.delivery_id}, the same file with other options."
        self._loaded.append((delivery, tally))

    def withdraw(self, delivery: Delivery, reason: str) -> Delivery:
        if delivery.is_loaded and delivery.format == detection.SUBMISSION:
            remedy = "Its rows have ids and a history, so correct them with another submission."
            raise UsageError(f"Delivery {delivery.delivery_id} is a submission, and cannot be undone", "", remedy)
        if delivery.is_loaded:
            self._leaving.append(delivery)
        for member in self.ledger.members_of(delivery) if delivery.format == detection.ZIP else ():
            self.withdraw(member, reason or "Its zip file was read again.")
        delivery = replace(delivery, status=DeliveryStatus.WITHDRAWN, reason=reason)
        self.ledger.record(delivery)
        return delivery

    def _merge_tables(self, table: Table) -> merge.MergeTables:
        precedence = {
            delivery.delivery_id: (delivery.priority, delivery.issued_at, delivery.sha256, delivery.delivery_id)
            for delivery, _ in self._loaded
        }
        table_sets = (
            self.transaction.files(one) for one in (table, SUPERSEDED[table.name], POINT_ACTIVITY, DELIVERIES)
        )
        return merge.MergeTables(*table_sets, precedence)  # type: ignore[arg-type,call-arg]

    def _stored(self) -> tuple[int, int]:
        tables = self.transaction.tables
        return sum(tables[table.name].rows for table in (*self._spools, *SUPERSEDED.values())), tables[
            QUARANTINE.name
        ].rows

    def finish(self) -> Changes:
        """Write the batch to the transaction, and say which readings changed."""
        transaction, results = self.transaction, []
        readings, quarantined = self._stored()

        def edits(outcomes: Iterator[merge.Merged]) -> Iterator[Edit]:
            for outcome in outcomes:
                results.append(replace(outcome, edits=[]))
                yield from outcome.edits

        for delivery in self._leaving:
            if delivery.first_time is None or delivery.last_time is None:
                continue
            points = Activity.load(transaction.files(POINT_ACTIVITY))
            span = Selection.whole(points.keys, delivery.first_time, delivery.last_time + 1)
            for table in self._spools:
                for shares in points.plan(span, transaction):
                    remove = partial(merge.remove, self._merge_tables(table), delivery.delivery_id)
                    transaction.apply(edits(transaction.workers.map(remove, shares)))
        if results:
            emptied = changed.selection(changed.merge(outcome.changes for outcome in results))
            transaction.state.point_count = None
            activity.find_ends(transaction, Selection.whole(emptied.compact().keys))
        for table, spool in self._spools.items():
            transaction.apply(
                edits(
                    transaction.workers.map(
                        partial(merge.add, self._merge_tables(table)), spool.shares(transaction.workers.count)
                    )
                )
            )
            spool.back_to(0)
        gone = Edit(QUARANTINE, Selection.whole(delivery.delivery_id for delivery in self._leaving))
        transaction.apply([gone, *(edit for _, tally in self._loaded for edit in tally.quarantine)])
        transaction.apply(Edit(table, gone.removed) for table in raw_tables.tables(transaction) if self._leaving)
        loose = (item for _, tally in self._loaded for item in tally.plain)
        transaction.apply(transaction.files(transaction.tables[name].table).put(rows) for name, rows in loose)
        self._count_rows(results)
        if self.ledger.unsaved:
            self.ledger.save()
        if memos := [arrival.memo for arrival, _ in self.arrivals if arrival.memo]:
            transaction.insert(SOURCE_FILES, memos, Selection.whole(memo["file_key"] for memo in memos))
        self._balance(readings, quarantined, sum(outcome.removed for outcome in results))
        return changed.merge(outcome.changes for outcome in results)

    def _count_rows(self, results: list[merge.Merged]) -> None:
        repeats: dict[str, list[Array]] = defaultdict(list)
        for outcome in results:
            for delivery_id, lines in outcome.duplicates.items():
                repeats[delivery_id].append(lines)
        for delivery, tally in self._loaded:
            own = repeats.get(delivery.delivery_id)
            delivery.rows_duplicate = tally.duplicate_rows(np.concatenate(own)) if own else tally.unchanged
            delivery.rows_accepted = tally.sound_rows - delivery.rows_duplicate

    def _balance(self, readings: int, quarantined: int, removed: int) -> None:
        """The files must have gained what the ledger says, or nothing of this batch is published."""
        faults = [
            f"{delivery.name}: {delivery.rows_read} rows read, {booked} accounted for"
            for delivery, _ in self._loaded
            if (booked := delivery.rows_accepted + delivery.rows_duplicate + delivery.rows_quarantined)
            != delivery.rows_read
        ]
        readings += sum(delivery.readings for delivery, _ in self._loaded) - removed
        quarantined += sum(delivery.rows_quarantined for delivery, _ in self._loaded)
        quarantined -= sum(delivery.rows_quarantined for delivery in self._leaving)
        if (readings, quarantined) != self._stored():
            faults.append(f"the ledger has {readings} readings and {quarantined} bad rows, the files {self._stored()}")
        if faults:
            raise CheckFailedError("row_balance", "intake", faults)
