"""Which files that stay at their source have been fetched already."""

from meterlake.frames.calendar import Calendar
from meterlake.frames.selection import Selection
from meterlake.lake.log import Snapshot
from meterlake.lake.shelf import Shelf
from meterlake.lake.store import Store
from meterlake.tables import SOURCE_FILES


def stamps(store: Store, snapshot: Snapshot, keys: list[str]) -> dict[str, str]:
    stored = snapshot.tables.get(SOURCE_FILES.name)
    rows = Shelf(store, SOURCE_FILES, Calendar("UTC"), stored.files if stored else ()).read(
        Selection.whole(keys), ["stamp"]
    )
    return dict(zip(rows.joined_keys().to_pylist(), rows["stamp"], strict=True))
