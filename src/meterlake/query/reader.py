"""A read-only DuckDB connection to the published lake."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

import duckdb

from meterlake.core.clock import show
from meterlake.core.errors import UsageError
from meterlake.migrations import views as migrated_views
from meterlake.models.session import configure, fetch_rows
from meterlake.pipeline import state
from meterlake.storage import log
from meterlake.storage.lake import Lake
from meterlake.storage.views import catalog, platform_views

Connection = duckdb.DuckDBPyConnection
Parameters = Sequence[object] | Mapping[str, object]
Record = TypeVar("Record")


def as_of(lake: Lake, zone: str, moment: int | None = None, version: int = 0) -> log.Snapshot:
    """The lake as it was published at an instant, or else one of its versions."""
    snapshot = log.load_version(lake.store, version) if moment is None else log.load(lake.store, moment)
    if not snapshot:
        oldest = next(found for found in log.history(lake.store, log.starts(lake.store)[0]) if found.version)
        remedy = (
            f"The oldest version that it keeps is v{oldest.version}, published at {show(oldest.published_at, zone)}."
        )
        wanted = f"v{version}" if moment is None else f"as old as {show(moment, zone)}"
        raise UsageError(f"The lake has no version {wanted}", "--as-of", remedy)
    return snapshot


def _has_current_rules(connection: Connection) -> bool:
    try:
        return connection.execute("SELECT lake_rules()").fetchall() == [(state.current_rules(),)]
    except duckdb.CatalogException:  # The catalog of format 1 has no such macro.
        return False


def connect(lake: Lake, zone: str, snapshot: log.Snapshot | None = None) -> Connection:
    """Connect to the lake's newest version, or to the given snapshot. Either one has today's tables and columns."""
    connection = duckdb.connect()
    configure(connection, lake.store, zone)
    if snapshot is None:
        # Attached, not opened: DuckDB would hand back its cached copy of a catalog that has since been replaced.
        connection.execute(
            f"ATTACH {catalog.literal(str(lake.store.local / catalog.FILE))} AS lake (READ_ONLY); USE lake"
        )
        if _has_current_rules(connection):
            return connection
        connection.execute("USE memory; DETACH lake")
        snapshot = lake.snapshot()
    connection.execute("ATTACH ':memory:' AS lake; USE lake")
    if state.has_other_rules(snapshot):
        migrated_views.create_views(connection, lake.store, snapshot)
        return connection
    connection.execute(";".join(catalog.macros(snapshot).values()))
    for name, query in catalog.queries(lake.store, snapshot).items():
        catalog.create_view(connection, name, query)
    catalog.create_platform_views(connection, platform_views.of(snapshot))
    return connection


@contextmanager
def reporting_mistakes() -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        remedy = 'List the tables with: meterlake sql "SHOW TABLES".'
        raise UsageError(f"The query failed. {str(error).rstrip('.')}\n", "", remedy) from error


rows = fetch_rows


def records(kind: type[Record], connection: Connection, sql: str, parameters: Parameters = ()) -> list[Record]:
    """The rows of a query whose columns are the keys of the TypedDict `kind`."""
    return [kind(**row) for row in rows(connection, sql, parameters)]
