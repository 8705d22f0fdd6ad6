"""Verifies table files for DuckDB, which reads them without their checksums."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from meterlake.core.errors import LakeError
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import DataFile
from meterlake.storage.state import View
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.table_files import DAMAGE_REMEDY, is_whole
from meterlake.storage.views import catalog


def _faults(store: ObjectStore, files: Iterable[DataFile]) -> Iterator[LakeError]:
    for file in files:
        if not is_whole(store, file.path, file.crc32):
            yield LakeError("A table file is missing or damaged", store.url(file.path), DAMAGE_REMEDY)


def require(
    store: ObjectStore, snapshot: Snapshot, tables: Iterable[str], verified: set[DataFile] | None = None
) -> None:
    """Verify the checksums of the files of `tables`, and raise LakeError at the first that is missing or damaged.

    Files in `verified` are skipped. On success, `verified` is changed to hold exactly the files of `tables`.
    """
    files = [file for table in tables for file in snapshot.tables[table].files]
    for fault in _faults(store, (file for file in files if file not in (verified or ()))):
        raise fault
    if verified is not None:
        verified.clear()
        verified.update(files)


def refusing_damaged_tables(store: ObjectStore, snapshot: Snapshot) -> Snapshot:
    """Return `snapshot` with each damaged table replaced by a view that fails any query and names the damaged file."""
    views = []
    for name, stored in snapshot.tables.items():
        if fault := next(_faults(store, stored.files), None):
            # Each cell raises too, since DuckDB answers a filter on a constant without running the rest.
            refusal = f"error({catalog.literal(str(fault))})"
            query = catalog.shown(stored.table, catalog.one_row(stored.table, refusal, refusal))
            views.append(View(name, query, [], "", {}))
    return replace(snapshot, state=replace(snapshot.state, views=[*snapshot.state.views, *views]))
