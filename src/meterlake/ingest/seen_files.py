"""Which files that stay at their source have been fetched already."""

from meterlake.frames.calendar import Calendar
from meterlake.frames.selection import Selection
from meterlake.storage.log import Snapshot
from meterlake.storage.object_store import ObjectStore
from meterlake.storage.table_files import TableFiles
from meterlake.storage.tables import SOURCE_FILES


def stamps(store: ObjectStore, snapshot: Snapshot, keys: list[str]) -> dict[str, str]:
    stored = snapshot.tables.get(SOURCE_FILES.name)
    rows = TableFiles(store, SOURCE_FILES, Calendar("UTC"), stored.files if stored else ()).read(
        Selection.whole(keys), ["stamp"]
    )
    return dict(zip(rows.joined_keys().to_pylist(), rows["stamp"], strict=True))
