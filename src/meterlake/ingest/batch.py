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
from meterlake.core.clock import to_instant
from meterlake.core.errors import DeliveryError, MeterlakeError, UsageError
from meterlake.fjd.points import Activity
from meterlake.formats import detection, efile
from meterlake.formats.reasons import Reason
from meterlake.frames import changes as changed
from meterlake.frames.arrays import Array
from meterlake.frames.changes import Changes
from meterlake.frames.selection import Selection
from meterlake.frames.work_units import Workers
from meterlake.ingest import activity, archive, bundles, ledger, merge, raw_tables
from meterlake.ingest.arrival import COMMAND, Arrival, as_before
from meterlake.ingest.ledger import Entry, Ledger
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

IDENTITY = ("delivery_id", "received_at", "sha256", "bytes")
"""What a delivery keeps when it is read again."""
FULL_ROWS = 4_000_000
FULL_FILES = 20_000
_NO_ROWS = dict.fromkeys(("rows_read", "rows_accepted", "rows_duplicate", "rows_quarantined", "readings"), 0)

log = logging.getLogger("meterlake")


def _try_reading(
    store: ObjectStore, snapshot: Snapshot, rules: PointRules, entry: Entry, arrival: Arrival, path: Path
) -> None:
    transaction = Transaction(store, snapshot, snapshot.state.timezone, Workers())
    spools = Spool(store.scratch), Spool(store.scratch)
    read_file(
        Reading(entry["delivery_id"], transaction, *spools, rules, entry["received_at"]),
        path,
        arrival,
        rules.for_text(),
    )


class Batch:
    def __init__(self, transaction: Transaction, rules: PointRules) -> None:
        self.transaction, self.rules, self.ledger = transaction, rules, Ledger(transaction)
        self.entries: list[Entry] = []
        self.arrivals: list[tuple[Arrival, Entry]] = []
        self.additions: additions.Additions = {}
        self._text_points = rules.for_text()
        self._spools = {table: Spool(transaction.store.scratch) for table in (ORIGINAL, ORIGINAL_TEXT)}
        self._loaded: list[tuple[Entry, Reading]] = []
        self._leaving: list[Entry] = []

    @property
    def full(self) -> bool:
        return sum(spool.rows for spool in self._spools.values()) >= FULL_ROWS or len(self.entries) >= FULL_FILES

    def take(self, arrival: Arrival, copy: Path, sha256: str, now: int) -> Entry:
        """Take in a file that has been fetched to a scratch path."""
        fingerprint = ledger.fingerprint(arrival, sha256, self.transaction.calendar.zone)
        entry = {"delivery_id": self.ledger.new_id(sha256, fingerprint), "received_at": now, "sha256": sha256}
        entry |= {"bytes": copy.stat().st_size}
        self.read(entry, arrival, copy)
        self.transaction.attached.add(archive.keep(self.transaction.store, copy, sha256))
        self.arrivals.append((arrival, entry))
        return entry

    def read(self, entry: Entry, arrival: Arrival, path: Path, waive_count: bool = False) -> None:
        """Fill in a ledger entry by reading its file."""
        exchange = efile.parse_name(arrival.name)
        entry |= _NO_ROWS | {
            "source": arrival.source,
            "name": arrival.name.encode("utf-8", "replace").decode(),
            "priority": arrival.priority,
            "issued_at": entry["received_at"],
            "mapping": arrival.mapping.to_json(),
            "fingerprint": ledger.fingerprint(arrival, entry["sha256"], self.transaction.calendar.zone),
            "rows_declared": exchange.rows if exchange else arrival.declared,
            "system_code": exchange and exchange.system,
            "source_table": exchange and exchange.table,
            "count_waived": False,
        }
        members = None
        if twin := self.ledger.loaded_twin(entry["fingerprint"]):
            entry |= {"status": "duplicate", "reason": f"The same as delivery {twin}."}
        else:
            marks = {spool: spool.mark() for spool in self._spools.values()}
            tally = Reading(
                entry["delivery_id"],
                self.transaction,
                self._spools[ORIGINAL],
                self._spools[ORIGINAL_TEXT],
                self.rules,
                entry["received_at"],
            )
            try:
                with self.transaction.attempt(), self._watching(entry, arrival, path):
                    members = self._unpack(entry, arrival, path) if bundles.is_bundle(path, arrival) else None
                    if members is None:
                        self._load(entry, arrival, path, tally, waive_count)
            except DeliveryError as error:
                for spool, mark in marks.items():
                    spool.back_to(mark)
                entry |= {"status": "rejected", "reason": str(error)}
        self.ledger.record(entry)
        self.entries.append(entry)
        for member, copy in members or ():
            self.take(member, copy, archive.checksum(copy), entry["received_at"])

    @contextmanager
    def _watching(self, entry: Entry, arrival: Arrival, path: Path) -> Iterator[None]:
        transaction, remedy = self.transaction, f"Once the cause is put right: meterlake replay {entry['delivery_id']}"
        if arrival.refusal:
            raise DeliveryError(arrival.refusal, "", remedy)

        def trial() -> Callable[[], None]:
            alone = replace(arrival, fetch=Path.touch, release=None)
            return partial(_try_reading, transaction.store, transaction.snapshot(), self.rules, entry, alone, path)

        try:
            with crash_guard.guarding(transaction.store.local, entry["sha256"], trial):
                yield
        except crash_guard.FatalWorkError as error:
            raise DeliveryError(str(error), "", remedy) from error

    def restore(self, old: Entry, copy: Path) -> None:
        """Take in a delivery of another lake as it stood there. A zip file's members have entries of their own."""
        if old["status"] == "loaded" and old["format"] != detection.ZIP:
            entry = {name: old[name] for name in IDENTITY}
            self.read(entry, as_before(old), copy, old["count_waived"])
        else:
            self.ledger.record(old)
        self.transaction.attached.add(archive.keep(self.transaction.store, copy, old["sha256"]))

    def _unpack(self, entry: Entry, arrival: Arrival, path: Path) -> list[tuple[Arrival, Path]]:
        members = bundles.members(path, arrival, self.transaction.store.scratch)
        reason = f"A zip file of {len(members):,} file(s), each a delivery of its own."
        entry |= {"status": "loaded", "format": detection.ZIP, "rows_declared": None, "reason": reason}
        return members

    def _load(self, entry: Entry, arrival: Arrival, path: Path, tally: Reading, waive_count: bool) -> None:
        if exchange := efile.parse_name(arrival.name):
            try:
                entry["issued_at"] = to_instant(exchange.issued, arrival.mapping.timezone or efile.ZONE)
            except ValueError as error:
                raise DeliveryError(
                    f"The stamp {exchange.issued} in its name is not a time", "", "Rename it."
                ) from error
        try:
            read_file(tally, path, arrival, self._text_points)
        except (MeterlakeError, OSError):
            raise
        except Exception as error:
            # Whatever one file does to a reader, the files after it must still load.
            log.debug("Reading %s failed", arrival.name, exc_info=True)
            remedy = "Check that it is whole and of the format that it seems to be."
            raise DeliveryError(f"It cannot be read ({type(error).__name__}: {error})", "", remedy) from error
        declared = tally.declared if entry["rows_declared"] is None else entry["rows_declared"]
        entry |= {
            "format": tally.format,
            "rows_declared": declared,
            "rows_read": tally.rows,
            "rows_skipped": tally.skipped,
        }
        miscounted = declared not in (None, tally.rows + tally.skipped)
        if miscounted and not waive_count:
            remedy = f"Ask for it again, or load it as it is with: meterlake replay {entry['delivery_id']} --accept"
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
        entry |= {"status": "loaded", "reason": None, "count_waived": miscounted, "readings": tally.readings}
        entry |= {"rows_quarantined": tally.quarantined, "first_time": None, "last_time": None}
        if tally.readings:
            entry |= {"first_time": tally.first_time, "last_time": tally.last_time}
        if tally.format == detection.NOT_A_TABLE:
            entry["reason"] = "Not a table; kept in the archive."
        elif tally.plain or tally.passed_over:
            tables = ", ".join(dict.fromkeys(name for name, _ in tally.plain))
            entry["reason"] = (
                f"Loaded as it is into {tables}."
                if tables
                else f"{tally.passed_over} other sheet(s) lack these columns."
            )
        if tally.layouts:
            entry["mapping"] = replace(arrival.mapping, timezone=tally.layouts[0].zone).to_json()
            entry["target"] = ledger.target(entry["sha256"], tally.layouts)
            for old in self.ledger.corrected_by(entry):
                self.withdraw(old, f"Replaced by delivery {entry['delivery_id']}, the same file with other options.")
                entry["reason"] = f"Replaces delivery {old['delivery_id']}, the same file with other options."
        self._loaded.append((entry, tally))

    def withdraw(self, entry: Entry, reason: str) -> Entry:
        if entry["status"] == "loaded" and entry.get("format") == detection.SUBMISSION:
            remedy = "Its rows have ids and a history, so correct them with another submission."
            raise UsageError(f"Delivery {entry['delivery_id']} is a submission, and cannot be undone", "", remedy)
        if entry["status"] == "loaded":
            self._leaving.append(entry)
        for member in self.ledger.members_of(entry) if entry.get("format") == detection.ZIP else ():
            self.withdraw(member, reason or "Its zip file was read again.")
        entry = entry | {"status": "withdrawn", "reason": reason}
        self.ledger.record(entry)
        return entry

    def _merge_tables(self, table: Table) -> merge.MergeTables:
        precedence = {
            entry["delivery_id"]: (entry["priority"], entry["issued_at"], entry["sha256"], entry["delivery_id"])
            for entry, _ in self._loaded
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

        for entry in (entry for entry in self._leaving if entry["readings"]):
            points = Activity.load(transaction.files(POINT_ACTIVITY))
            span = Selection.whole(points.keys, entry["first_time"], entry["last_time"] + 1)
            for table in self._spools:
                for shares in points.plan(span, transaction):
                    remove = partial(merge.remove, self._merge_tables(table), entry["delivery_id"])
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
        gone = Edit(QUARANTINE, Selection.whole(entry["delivery_id"] for entry in self._leaving))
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
        for entry, tally in self._loaded:
            own = repeats.get(entry["delivery_id"])
            entry["rows_duplicate"] = tally.duplicate_rows(np.concatenate(own)) if own else tally.unchanged
            entry["rows_accepted"] = tally.sound_rows - entry["rows_duplicate"]

    def _balance(self, readings: int, quarantined: int, removed: int) -> None:
        """The files must have gained what the ledger says, or nothing of this batch is published."""
        faults = [
            f"{entry['name']}: {entry['rows_read']} rows read, {booked} accounted for"
            for entry, _ in self._loaded
            if (booked := entry["rows_accepted"] + entry["rows_duplicate"] + entry["rows_quarantined"])
            != entry["rows_read"]
        ]
        readings += sum(entry["readings"] for entry, _ in self._loaded) - removed
        quarantined += sum(entry["rows_quarantined"] for entry, _ in self._loaded)
        quarantined -= sum(entry["rows_quarantined"] for entry in self._leaving)
        if (readings, quarantined) != self._stored():
            faults.append(f"the ledger has {readings} readings and {quarantined} bad rows, the files {self._stored()}")
        if faults:
            raise CheckFailedError("row_balance", "intake", faults)
