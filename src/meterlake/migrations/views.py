"""Shows a version of the lake that an earlier release wrote, in the shape that today's queries expect.

The version's own views and macros stay in force, so every answer is the one that the earlier release gave. Columns that
the version lacks are NULL, and tables that it lacks are empty. Nothing is written.
"""

from dataclasses import replace

import duckdb

from meterlake.models import files
from meterlake.models.library import Library
from meterlake.storage import tables
from meterlake.storage.log import Snapshot, Stored
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.views import catalog, platform_views
from meterlake.storage.views.catalog import identifier

_STAND_INS = {("points", "data_unit"): "unit", ("points", "fjd_unit"): "unit"}
"""For a table and a column that an earlier release lacks, the column in which that release kept the same fact."""


def _empty_today(snapshot: Snapshot) -> Snapshot:
    """The same lake as this release would lay it out, without rows."""
    state = snapshot.state
    built_in = (*tables.KEPT, *tables.derived_in(state))
    layout = {table.name: Stored(table) for table in (*(one.table for one in snapshot.tables.values()), *built_in)}
    views = [view.as_view() for view in Library(state).views]
    for view in views:  # What was a table may be a view today.
        layout.pop(view.name, None)
    return replace(snapshot, tables=layout, state=replace(state, views=views, macros=files.macros()))


def _columns(store: ObjectStore, snapshot: Snapshot) -> dict[str, dict[str, str]]:
    """The type of each column of each table and view."""
    found: dict[str, dict[str, str]] = {}
    with duckdb.connect() as connection:
        connection.execute(";".join(catalog.macros(snapshot).values()))
        for name, query in catalog.queries(store, snapshot).items():
            catalog.create_view(connection, name, query)
        listed = "SELECT table_name, column_name, data_type FROM duckdb_columns() WHERE NOT internal"
        for name, column, kind in connection.execute(f"{listed} ORDER BY column_index").fetchall():
            found.setdefault(name, {})[column] = kind
    return found


def create_views(connection: duckdb.DuckDBPyConnection, store: ObjectStore, snapshot: Snapshot) -> None:
    """Give the connection a view for each of today's tables and views, over the snapshot's files."""
    today = _empty_today(snapshot)
    wanted = _columns(store, today)
    connection.execute(";".join((catalog.macros(today) | catalog.macros(snapshot)).values()))
    written = catalog.queries(store, snapshot)
    inputs = {view.name: view.inputs for view in snapshot.state.views}
    added: dict[str, list[str]] = {}
    for name, query in written.items():
        # A view must not see the columns added to its inputs: they could make a name ambiguous, or widen a star.
        as_written = ", ".join(
            f"{identifier(read)} AS (SELECT * EXCLUDE ({', '.join(added[read])}) FROM {identifier(read)})"
            for read in inputs.get(name, ())
            if added.get(read)
        )
        if as_written:
            query = f"WITH {as_written} SELECT * FROM (\n{query}\n)"
        present = {column.lower() for column in connection.sql(query).columns}
        lacking = {column: kind for column, kind in wanted.get(name, {}).items() if column.lower() not in present}
        added[name] = list(map(identifier, lacking))
        filled = "".join(
            f", CAST({_STAND_INS.get((name, column), 'NULL')} AS {kind}) AS {identifier(column)}"
            for column, kind in lacking.items()
        )
        catalog.create_view(connection, name, f"SELECT *{filled} FROM (\n{query}\n)")
    for name, query in catalog.queries(store, today).items():
        if name not in written:
            catalog.create_view(connection, name, query)
    catalog.create_platform_views(connection, platform_views.of(today))
