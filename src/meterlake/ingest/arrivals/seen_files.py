"""Looks up in the lake which of the sources' files have been fetched already."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from meterlake.frames.calendar import Calendar
from meterlake.frames.selection import Selection
from meterlake.ingest.arrivals.count_files import Received
from meterlake.storage.log import Snapshot
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.table_files import TableFiles
from meterlake.storage.tables import DELIVERIES, SOURCE_FILES


def stamps(store: ObjectStore, snapshot: Snapshot, keys: list[str]) -> dict[str, str]:
    """Return the stamp in `source_files` for each of the file `keys` that the table has."""
    stored = snapshot.tables.get(SOURCE_FILES.name)
    rows = TableFiles(store, SOURCE_FILES, Calendar("UTC"), stored.files if stored else ()).read(
        Selection.whole(keys), ["stamp"]
    )
    return dict(zip(rows.joined_keys().to_pylist(), rows["stamp"], strict=True))


def received(store: ObjectStore, snapshot: Snapshot, names: Collection[str]) -> list[Received]:
    """The deliveries of these file names, from any folder and with any status."""
    if not (stored := snapshot.tables.get(DELIVERIES.name)):
        return []
    files = TableFiles(store, DELIVERIES, Calendar(snapshot.state.timezone), stored.files)
    rows = files.read(None, list(Received._fields))
    base_names = pc.replace_substring_regex(rows.columns["name"].cast(pa.string()), "^.*/", "")
    rows = rows.take(pc.is_in(base_names, pa.array(list(names), pa.string())).to_numpy(zero_copy_only=False))
    ordered_at = pc.coalesce(rows.columns["ordered_at"].cast(pa.int64()), pa.array(rows.time))
    columns = rows.columns | {"ordered_at": ordered_at}
    return list(map(Received, *(columns[name].to_pylist() for name in Received._fields)))
