"""Fills a lake from another's archive: its deliveries in their order, its repairs and its closed periods."""

from decimal import Decimal

from meterlake.core.deliveries import Delivery
from meterlake.core.errors import UsageError
from meterlake.ingest import archive
from meterlake.ingest.batch import Batch
from meterlake.pipeline.writer import Writer
from meterlake.storage import archive_records, tables
from meterlake.storage.object_store import ObjectStore


def _read(old: ObjectStore) -> tuple[list[Delivery], dict[str, list[dict]]]:
    """Each delivery as it last stood, in the order in which they were loaded; and the other tables' rows."""
    deliveries: dict[str, Delivery] = {}
    others: dict[str, list[dict]] = {name: [] for name in archive_records.TABLES}
    for path in archive_records.paths(old):
        with archive.opened(old, path) as file:
            for table, row in archive_records.read(file.read()):
                if table != tables.DELIVERIES.name:
                    others[table].append(row | ({"amount": Decimal(row["amount"])} if "amount" in row else {}))
                    continue
                if (known := deliveries.get(row["delivery_id"])) and known.status != row["status"]:
                    del deliveries[row["delivery_id"]]
                deliveries[row["delivery_id"]] = Delivery.from_row(row)
    return list(deliveries.values()), others


def restore(writer: Writer, old: ObjectStore) -> None:
    """Can be run again after an interruption."""
    deliveries, others = _read(old)
    if not deliveries or old.url("") == writer.lake.store.url(""):
        remedy = "Move the old lake's folder aside, and name it; it needs only its archive folder."
        raise UsageError("That is this project's lake, or has no archive", old.url(""), remedy)
    with writer.transaction() as transaction:
        done = set(transaction.files(tables.DELIVERIES).read(None, []).keys.to_pylist())
    if done - {delivery.delivery_id for delivery in deliveries}:
        raise UsageError("This project's lake has other deliveries", "", "Restore into an empty lake.")
    left, source = (
        [delivery for delivery in reversed(deliveries) if delivery.delivery_id not in done],
        archive.Archive(old),
    )

    def take(batch: Batch) -> None:
        while left and not batch.full:
            delivery = left.pop()
            batch.restore(delivery, source.copy_out(delivery.sha256, writer.lake.store.scratch()))

    while left:
        writer.in_batch(take)
    with writer.transaction() as transaction:
        for table in (tables.REPAIRS, tables.CLOSED_PERIODS, tables.ISSUED):
            if not transaction.tables[table.name].files:
                transaction.insert(table, others[table.name])
        transaction.state.pinned = [transaction.base.version + 1] * bool(others[tables.CLOSED_PERIODS.name])
        writer.build(transaction, everything=True)
        writer.publish(transaction)
    writer.result.deliveries = [delivery for delivery in writer.result.deliveries if delivery.is_loaded]
    writer.result.restated = 0
