"""A DuckDB connection over one snapshot, published or not, that creates views only as queries need them."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import duckdb

from meterlake.storage import catalog
from meterlake.storage.log import Snapshot
from meterlake.storage.object_store import ObjectStore
from meterlake.storage.schema import DataFile, Row, Table

Wanted = Callable[[Table, DataFile], bool]


def configure(connection: duckdb.DuckDBPyConnection, store: ObjectStore, zone: str) -> None:
    store.prepare(connection)
    connection.execute(f"SET TimeZone = {catalog.literal(zone)}; SET enable_progress_bar = false")


class Session:
    def __init__(self, store: ObjectStore, snapshot: Snapshot) -> None:
        self.store, self.snapshot = store, snapshot
        self.views = {view.name: view for view in snapshot.state.views}
        scratch = str(store.local / "_scratch" / "duckdb")
        self.connection = duckdb.connect(config={"memory_limit": "700MB", "temp_directory": scratch})
        configure(self.connection, store, snapshot.state.timezone)
        self.connection.execute(";".join(catalog.macros(snapshot).values()))
        self._bound: dict[str, str] = {}

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def stored_behind(self, names: Iterable[str]) -> set[str]:
        """The stored tables that these tables and views come down to."""
        found = set()
        for name in names:
            found |= self.stored_behind(self.views[name].inputs) if name in self.views else {name}
        return found

    def bind(self, names: Iterable[str], wanted: Wanted = lambda table, file: True) -> None:
        """Make these tables and views, over only the wanted files."""
        for name in names:
            if name in self.views:
                self.bind(self.views[name].inputs, wanted)
                query = self.views[name].sql
            else:
                stored = self.snapshot.tables[name]
                query = catalog.scan(
                    self.store, stored.table, (file for file in stored.files if wanted(stored.table, file))
                )
            if self._bound.get(name) != query:
                catalog.create_view(self.connection, name, query)
                self._bound[name] = query

    def rows(self, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> list[Row]:
        return self.connection.sql(sql, params=parameters or None).to_arrow_table().to_pylist()
