"""Fills a lake from another's archive: its deliveries in their order, its repairs and its closed periods."""

from collections import deque
from contextlib import suppress

from meterlake.core.clock import FOREVER
from meterlake.core.deliveries import Delivery
from meterlake.core.errors import LakeError, UsageError
from meterlake.frames import keys as keyset
from meterlake.ingest.batch import Batch
from meterlake.ingest.records import archive
from meterlake.migrations import format_2
from meterlake.operations.maintenance import ledger_copy
from meterlake.pipeline import registry
from meterlake.pipeline.writer import Writer
from meterlake.registry import lost_files
from meterlake.storage import archive_records, tables
from meterlake.storage.lake import Lake, head_of
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import Table
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.transaction import Transaction

MOST_LISTED = 10
"""How many differences the error spells out."""


def _old_snapshot(old: ObjectStore) -> Snapshot:
    """As far as its log can be read, since a restore needs only the archive."""
    with suppress(LakeError, FileNotFoundError):
        return Lake(old).snapshot()
    return Snapshot()


def _read(old: ObjectStore) -> tuple[ledger_copy.Copy, archive_records.Head, list[str]]:
    """The archive's rows, its head, and the reasons to think that the old lake had others. Refuses a broken chain."""
    records, snapshot = archive_records.Records.read(old), _old_snapshot(old)
    head, doubts = archive_records.read_head(old), []
    if snapshot.version and (not head or head.version <= snapshot.version):
        head = head_of(snapshot)
    if not head and records.sealed:
        checksum = max(records.sealed, key=lambda checksum: records.sealed[checksum].version)
        head = archive_records.Head(records.sealed[checksum].version, checksum)
        doubts.append(f"{archive_records.HEAD} is missing or damaged, so the newest records may be missing too")
    head = head or archive_records.Head(FOREVER, "")
    copy = ledger_copy.of(records.rows(head))
    # The log knows that the record after its last was never committed. The head alone does not.
    known = head.version + 1 if snapshot.version == head.version and head.checksum else head.version
    later = [record.path for record in records.sealed.values() if record.version > known]
    doubts += [f"{path} is left out, since nothing says that it was committed" for path in later]
    is_log_behind = snapshot.version < head.version or old.exists(archive_records.format_1_path(head.version + 1))
    for name in () if is_log_behind else archive_records.TABLES:
        with suppress(LakeError):  # A damaged table is a reason to restore, and no evidence against the archive.
            if difference := ledger_copy.difference(old, snapshot, name, copy):
                doubts.append(f"the old lake's {difference}")
    return copy, head, doubts


def _outcome(delivery: Delivery) -> str:
    """What must come out the same. Which of two equal rows is the duplicate, and what is thinned out, need not."""
    rows = delivery.rows_read + (delivery.rows_skipped or 0)
    return f"{delivery.status} with {rows} rows, {delivery.rows_quarantined} of them quarantined"


def _differences(writer: Writer, deliveries: list[Delivery], copy: ledger_copy.Copy) -> list[str]:
    """Where the restored lake is not what the old ledger says."""
    store, snapshot = writer.lake.store, writer.snapshot
    rows = ledger_copy.stored_rows(store, snapshot, tables.DELIVERIES.name)
    restored = {row["delivery_id"]: Delivery.from_row(row) for row in rows}
    found = []
    for old in deliveries:
        new = restored.get(old.delivery_id)
        if new and format_2.may_quarantine_fewer(old) and new.rows_quarantined < old.rows_quarantined:
            old.rows_quarantined = new.rows_quarantined
        if new is None or _outcome(new) != _outcome(old):
            now = "missing" if new is None else _outcome(new) + (f" ({new.reason})" if new.reason else "")
            found.append(f"{old.name} ({old.delivery_id}) was {_outcome(old)}, and is {now}")
    others = (name for name in archive_records.TABLES if name != tables.DELIVERIES.name)
    return found + list(filter(None, (ledger_copy.difference(store, snapshot, name, copy) for name in others)))


def _copy_rows(transaction: Transaction, copy: ledger_copy.Copy, *these: Table) -> None:
    for table in these:
        if not transaction.tables[table.name].files:
            transaction.insert(table, copy[table.name])


def _take_in(writer: Writer, transaction: Transaction, deliveries: list[Delivery], old: ObjectStore) -> list[Delivery]:
    """Read the deliveries, a bounded batch at a time, and build nothing. Returns those that are loaded."""
    left, source, loaded = deque(deliveries), archive.Archive(old), []
    while left:
        batch = Batch(transaction, writer.rules(transaction))
        while left and not batch.full:
            delivery = left.popleft()
            batch.restore(delivery, source.copy_out(delivery.sha256, writer.lake.store.scratch()))
        writer.finish(batch)
        loaded += [delivery for delivery in batch.ledger.unsaved.values() if delivery.is_loaded]
    return loaded


def restore(writer: Writer, old: ObjectStore) -> None:
    """The figures are built once, and all is published at once. So it can be run again after an interruption."""
    others, head, doubts = _read(old)
    deliveries = list(map(Delivery.from_row, others[tables.DELIVERIES.name]))
    if not deliveries or old.url("") == writer.lake.store.url(""):
        remedy = "Move the old lake's folder aside, and name it; it needs only its archive folder."
        raise UsageError("That is this project's lake, or has no archive", old.url(""), remedy)
    registry_files = lost_files.check(writer.settings.folder, dict(head.registry_files))
    if edited := [name for name, digest in head.registry_files.items() if registry_files.get(name) != digest]:
        writer.result.notes.append(f"Figures may differ, as the old lake was built with other {', '.join(edited)}.")
    # The versions that were billed from stay behind in the old lake, and their numbers mean others here.
    others[tables.CLOSED_PERIODS.name] = [{**row, "version": None} for row in others[tables.CLOSED_PERIODS.name]]
    with writer.transaction() as transaction:
        done = set(transaction.files(tables.DELIVERIES).read(None, []).keys.to_pylist())
        if done - {delivery.delivery_id for delivery in deliveries}:
            raise UsageError("This project's lake has other deliveries", "", "Restore into an empty lake.")
        # Renames are among the repairs, and apply as the deliveries are read.
        _copy_rows(transaction, others, tables.REPAIRS, tables.FORGOTTEN)
        loaded = _take_in(writer, transaction, [one for one in deliveries if one.delivery_id not in done], old)
        _copy_rows(transaction, others, tables.CLOSED_PERIODS, tables.ISSUED, tables.ISSUED_INVOICES)
        is_billed = others[tables.CLOSED_PERIODS.name] or others[tables.ISSUED.name]
        transaction.state.pinned = [transaction.base.version + 1] * bool(is_billed)
        if not edited:
            # The build refuses a new swap record that the readings contradict. These stood in the old lake.
            registry.sync(transaction, writer.settings, writer.rules(transaction))
        points = transaction.files(tables.POINT_ACTIVITY).read(None, [])
        known = transaction.published(tables.POINT_ACTIVITY).read(None, []).instants()
        writer.build(transaction, everything=True)
        writer.publish(transaction)
    writer.result.deliveries = loaded
    writer.result.new_points = list(map(keyset.label, points.outside(known).joined_keys().to_pylist()))
    writer.result.new_point_count = len(writer.result.new_points)
    writer.result.restated = 0
    if found := doubts + _differences(writer, deliveries, others):
        more = f"; and {len(found) - MOST_LISTED} more" if len(found) > MOST_LISTED else ""
        cause = f"The restored lake differs from the old one: {'; '.join(found[:MOST_LISTED])}{more}"
        remedy = "Keep the old lake. Put its archive, registry and settings back as they were, and restore afresh."
        writer.result.problems.append(LakeError(cause, old.url(""), remedy))
