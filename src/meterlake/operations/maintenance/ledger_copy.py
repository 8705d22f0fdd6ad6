"""The ledger, repairs and closed periods as the archive's records give them, compared with a lake's own tables."""

from collections import Counter
from collections.abc import Mapping
from decimal import Decimal

from meterlake.core.json import Json
from meterlake.frames.calendar import Calendar
from meterlake.storage import archive_records, parquet
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import Row
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.table_files import TableFiles
from meterlake.storage.tables import DELIVERIES

Copy = dict[str, list[Mapping[str, Json]]]
"""The rows of each table that the archive keeps."""


def of(rows: list[archive_records.Kept]) -> Copy:
    """Each delivery as it last stood, in the order in which they were loaded; and the other tables' rows."""
    deliveries: dict[str, Mapping[str, Json]] = {}
    copy: Copy = {name: [] for name in archive_records.TABLES}
    for table, row in rows:
        if table != DELIVERIES.name:
            copy[table].append({**row, "amount": Decimal(row["amount"])} if row.get("amount") is not None else row)
            continue
        if (known := deliveries.get(row["delivery_id"])) and known["status"] != row["status"]:
            del deliveries[row["delivery_id"]]
        deliveries[row["delivery_id"]] = row
    return copy | {DELIVERIES.name: list(deliveries.values())}


def stored_rows(store: ObjectStore, snapshot: Snapshot, name: str) -> list[Row]:
    stored = snapshot.tables[name]
    files = TableFiles(store, stored.table, Calendar(snapshot.state.timezone), stored.files)
    return parquet.to_records(stored.table, files.read())


def difference(store: ObjectStore, snapshot: Snapshot, name: str, copy: Copy) -> str:
    """How one of a lake's tables differs from its copy, in words; empty if it does not."""
    if name not in snapshot.tables:
        return ""
    table = snapshot.tables[name].table
    copied = Counter(map(repr, parquet.to_records(table, parquet.from_records(table, copy[name]))))
    stored = Counter(map(repr, stored_rows(store, snapshot, name)))
    if copied == stored:
        return ""
    return f"{name} has {(stored - copied).total()} rows that the archive lacks, and lacks {(copied - stored).total()}"
