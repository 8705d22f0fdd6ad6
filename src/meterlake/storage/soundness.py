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
    """Raises LakeError at the first file of these tables that is missing or damaged.

    Files in `verified` are passed over, and it is left holding those of these tables.
    """
    files = [file for table in tables for file in snapshot.tables[table].files]
    for fault in _faults(store, (file for file in files if file not in (verified or ()))):
        raise fault
    if verified is not None:
        verified.clear()
        verified.update(files)


def refusing_damaged_tables(store: ObjectStore, snapshot: Snapshot) -> Snapshot:
    """The snapshot, with a view in place of each damaged table that answers any query with the fault."""
    views = []
    for name, stored in snapshot.tables.items():
        if fault := next(_faults(store, stored.files), None):
            # Each cell raises too, since DuckDB answers a filter on a constant without running the rest.
            refusal = f"error({catalog.literal(str(fault))})"
            query = catalog.shown(stored.table, catalog.one_row(stored.table, refusal, refusal))
            views.append(View(name, query, [], "", {}))
    return replace(snapshot, state=replace(snapshot.state, views=[*snapshot.state.views, *views]))
