"""A DuckDB connection over one snapshot, published or not, that creates views only as queries need them."""

import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from functools import lru_cache
from itertools import count
from pathlib import Path

import duckdb
import pyarrow as pa

from meterlake.storage import stored_grids
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import DataFile, Row, Table
from meterlake.storage.state import View
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.tables.columns import POINT
from meterlake.storage.views import catalog
from meterlake.storage.views.catalog import identifier

Wanted = Callable[[Table, DataFile], bool]
_numbers, _opening = count(), threading.Lock()


def every_file(table: Table, file: DataFile) -> bool:
    return True


def configure(connection: duckdb.DuckDBPyConnection, store: ObjectStore, zone: str) -> None:
    store.prepare(connection)
    connection.execute(f"SET TimeZone = {catalog.literal(zone)}; SET enable_progress_bar = false")


def fetch_rows(
    connection: duckdb.DuckDBPyConnection, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()
) -> list[Row]:
    """Uses `execute`, which plans the query once; `sql` plans it twice."""
    cursor = connection.execute(sql, parameters)
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def fetch_interruptibly(connection: duckdb.DuckDBPyConnection, sql: str) -> pa.Table:
    """Run a query that may be long on another thread, since DuckDB does not heed Ctrl-C while it makes Arrow rows."""
    with ThreadPoolExecutor(1) as beside:
        rows = beside.submit(lambda: connection.sql(sql).to_arrow_table())
        try:
            return rows.result()
        finally:
            while not rows.done():
                connection.interrupt()
                wait([rows], timeout=0.1)


def _spill_folder(store: ObjectStore) -> Path:
    """Each process has its own, since DuckDB's files in it have fixed names."""
    return store.local / "_scratch" / f"duckdb-{os.getpid()}"


@lru_cache(maxsize=1)
def _instance(_process: int, store: ObjectStore, macros: tuple[str, ...]) -> duckdb.DuckDBPyConnection:
    """Starting DuckDB and creating the models' macros takes as long as a small load's queries, so sessions share that.

    The macros call the lake's constants, and find those of the session that calls them.
    """
    scratch = str(_spill_folder(store))
    instance = duckdb.connect(
        config={"memory_limit": "700MB", "temp_directory": scratch, "enable_external_file_cache": False}
    )
    instance.execute(";".join([*catalog.macros(Snapshot()).values(), *macros]))
    return instance


class Session:
    def __init__(
        self,
        store: ObjectStore,
        snapshot: Snapshot,
        shared: Collection[str] = (),
        meters: Collection[str] = (),
        given: Mapping[str, pa.Table] | None = None,
    ) -> None:
        """The `shared` views are computed when first bound and kept as tables, so no later query plans them again.

        With `meters`, the tables of points show only those. The views that are `given` have those rows.
        """
        self.store, self.snapshot = store, snapshot
        self._shared, self._meters, self._given = shared, meters, given or {}
        self.database = f"session_{next(_numbers)}"
        """Its own, within an instance of DuckDB that outlives it."""
        self.views = {view.name: view for view in snapshot.state.views}
        self._macros = catalog.macros(snapshot)
        self._bound: dict[str, str] = {}
        self._connection: duckdb.DuckDBPyConnection | None = None

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._connection is not None:
            with closing(self._connection), suppress(duckdb.Error):
                self._connection.execute(f"USE memory; DETACH {self.database}")
            self._connection = None
            if _spill_folder(self.store).exists():  # It is about to be cleared, and DuckDB would not make it again.
                _instance.cache_clear()

    def look_in(self, *schemas: str) -> None:
        """Find names in these of its schemas first."""
        path = [*(f"{self.database}.{schema}" for schema in (*schemas, "main")), "memory.main"]
        self.connection.execute(f"SET search_path = '{','.join(path)}'")

    def find_files_in(self, folder: Path) -> None:
        """Have DuckDB look in this folder for a relative path that a query computes."""
        self.connection.execute(f"SET file_search_path = {catalog.literal(str(folder))}")

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        """Opened on first use, since a small load often finds that it has nothing to ask."""
        if self._connection is None:
            constants = [
                statement for name, statement in self._macros.items() if name not in self.snapshot.state.macros
            ]
            with _opening:
                instance = _instance(os.getpid(), self.store, tuple(self.snapshot.state.macros.values()))
                self._connection = instance.cursor()
            configure(self._connection, self.store, self.snapshot.state.timezone)
            self._connection.execute(f"ATTACH ':memory:' AS {self.database}")
            self.look_in()
            self._connection.execute(";".join(constants))
        return self._connection

    def stored_behind(self, names: Iterable[str]) -> set[str]:
        """The stored tables that these tables and views come down to."""
        found = set()
        for name in names:
            found |= self.stored_behind(self.views[name].inputs) if name in self.views else {name}
            if name not in self.views and (spread := stored_grids.spreads(self.snapshot).get(name)):
                found |= self.stored_behind(spread.inputs)
        return found

    def reads_any(self, names: Iterable[str], views: Collection[str]) -> bool:
        """Whether these tables and views are, or come down to, any of those views."""
        return any(
            name in views or (name in self.views and self.reads_any(self.views[name].inputs, views)) for name in names
        )

    def bind(self, names: Iterable[str], wanted: Wanted = every_file, spread: bool = True) -> None:
        """Make these tables and views, over only the wanted files. Without `spread`, a table has only stored rows."""
        for name in names:
            if name in self._given:
                self.connection.register(name, self._given[name])
            elif name in self._shared:
                self._compute_once(self.views[name])
            elif name in self.views:
                self.bind(self.views[name].inputs, wanted, spread)
                self._create_view(name, self.views[name].sql)
            else:
                stored = self.snapshot.tables[name]
                files = (file for file in stored.files if wanted(stored.table, file))
                if coarser := stored_grids.spreads(self.snapshot).get(name) if spread else None:
                    self.bind(coarser.inputs, wanted)
                query = catalog.scan(self.store, stored.table, files, coarser, self.snapshot.state.shard_bounds)
                if self._meters and stored.table.key[: len(POINT)] == POINT:
                    query = f"FROM ({query}) WHERE meter IN ({', '.join(map(catalog.literal, self._meters))})"
                self._create_view(name, query)

    def _create_view(self, name: str, query: str) -> None:
        if self._bound.get(name) != query:
            # DuckDB plans a view for each query that reads it, and need not do so here as well.
            self.connection.execute(f"CREATE OR REPLACE VIEW {identifier(name)} WITH (DEFER_BINDING) AS {query}")
            self._bound[name] = query

    def _compute_once(self, view: View) -> None:
        if view.name not in self._bound:
            self.bind(view.inputs)
            self.connection.execute(f"CREATE TABLE {identifier(view.name)} AS {view.sql}")
            self._bound[view.name] = view.sql

    def rows(self, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> list[Row]:
        return fetch_rows(self.connection, sql, parameters)
