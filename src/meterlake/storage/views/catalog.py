"""The DuckDB views over a snapshot's files, and `catalog.duckdb`, which holds them for any stock DuckDB."""

import errno
import hashlib
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from graphlib import TopologicalSorter
from typing import TYPE_CHECKING

from meterlake.core.clock import grids_from
from meterlake.storage import stored_grids, tables
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import SQL_TYPES, DataFile, Table
from meterlake.storage.state import View
from meterlake.storage.stores.object_store import ObjectStore, sync_path
from meterlake.storage.views import platform_views, scans
from meterlake.storage.views.platform_views import PlatformView
from meterlake.storage.views.scans import literal

if TYPE_CHECKING:
    import duckdb

FILE = "catalog.duckdb"
_LOCAL_TIME = "The time on the project's wall clock."


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def shown(table: Table, source: str) -> str:
    """Return the query that shows `source` as `table`, with a `local_time` column if the table has a time."""
    local = f", timezone(lake_zone(), {identifier(table.time.name)}) AS local_time" if table.time else ""
    return f"SELECT *{local} FROM {source}"


def one_row(table: Table, cell: str, condition: str) -> str:
    """Return a subquery with the columns of `table`: one row with the SQL `cell` in each, if `condition` holds."""
    cells = ", ".join(f"{cell}::{SQL_TYPES[column.type]} AS {identifier(column.name)}" for column in table.stored)
    return f"(SELECT {cells} WHERE {condition})"


def _scan_of(table: Table, source: str, spread: View | None) -> str:
    """Return the query for the rows of the SQL `source` and of `spread`. `source` is empty if `table` has no files."""
    source = source or one_row(table, "NULL", "false")
    if spread:
        columns = ", ".join(identifier(column.name) for column in table.stored)
        source = f"(SELECT {columns} FROM {source} UNION ALL SELECT {columns} FROM (\n{spread.sql}\n))"
    return shown(table, source)


def scan(
    store: ObjectStore, table: Table, files: Iterable[DataFile], spread: View | None = None, bounds: Sequence[str] = ()
) -> str:
    """Return the query that shows the `files` of `table`, plus the rows of `spread`. `bounds` are the shard bounds."""
    if scans.is_by_ranges(table, files := list(files), bounds):
        return _scan_of(table, f"({scans.by_ranges(store, files, bounds)})", spread)
    return _scan_of(table, scans.of_paths(scans.paths(store, files)) if files else "", spread)


def _in_order(snapshot: Snapshot, stored: dict[str, str]) -> dict[str, str]:
    """Return the table queries `stored` and the views of `snapshot`, by name, each after those that it reads."""
    found = stored | {view.name: view.sql for view in snapshot.state.views}
    if not (spreads := stored_grids.spreads(snapshot)):
        return found
    inputs = {view.name: view.inputs for view in (*spreads.values(), *snapshot.state.views)}
    graph = {name: [read for read in inputs.get(name, ()) if read != name] for name in found}
    return {name: found[name] for name in TopologicalSorter(graph).static_order() if name in found}


def _files_of_points(snapshot: Snapshot) -> list[DataFile]:
    """The files of the points' readings and figures, which set the lake's first and last time."""
    held = [tables.ORIGINAL, tables.ORIGINAL_TEXT, *tables.SUPERSEDED.values(), tables.RECEPTION]
    for grid in grids_from(snapshot.state.grid) if snapshot.state.grid else ():
        held += [tables.figures("servicedata", grid), tables.states(grid)]
    return [file for table in held if table.name in snapshot.tables for file in snapshot.tables[table.name].files]


def span(snapshot: Snapshot) -> tuple[int, int]:
    """Return the first and last time of the points' readings and figures; the lake's clock if there are none."""
    if snapshot.whole_span:
        return snapshot.whole_span
    timed, clock = _files_of_points(snapshot), snapshot.state.clock
    return (
        min((file.first_time for file in timed), default=clock),
        max((file.last_time for file in timed), default=clock),
    )


def macros(snapshot: Snapshot) -> dict[str, str]:
    """The statement that creates each macro: the lake's own constants, then those that the models share."""
    state = snapshot.state
    first, last = span(snapshot)
    constants = {
        "lake_zone": literal(state.timezone),
        "lake_rules": literal(state.rules),
        "lake_grid": literal(state.grid),
        "lake_billing_day": str(int(state.billing_day)),
        "lake_fresh_seconds": str(int(state.fresh_seconds)),
        "lake_threshold": f"{float(state.completeness)}::DOUBLE",
        "lake_clock": f"make_timestamptz({int(state.clock)})",
        "lake_first_time": f"make_timestamptz({first})",
        "lake_last_time": f"make_timestamptz({last})",
    }
    rows = "".join(f", ({literal(name)}, {int(seconds)})" for name, seconds in state.senders.items())
    senders = f"(VALUES ('', 0){rows}) AS sender (source, every_seconds)"
    constants["lake_sources"] = f"TABLE SELECT * FROM {senders} WHERE source <> ''"
    rows = "".join(
        f", ({literal(file['source'])}, {literal(file['count_file'])}, {literal(file['name'])}, {int(file['rows'])})"
        for file in state.listed_files
        if file["is_missing"]
    )
    missing = f"(VALUES ('', '', '', 0){rows}) AS missing (source, count_file, name, rows_declared)"
    constants["lake_missing_files"] = f"TABLE SELECT * FROM {missing} WHERE source <> ''"
    return {name: f"CREATE OR REPLACE MACRO {name}() AS {value}" for name, value in constants.items()} | state.macros


def queries(store: ObjectStore, snapshot: Snapshot) -> dict[str, str]:
    """Return the query behind each table and view of `snapshot`, by name, each after those that it reads."""
    hidden, spreads = snapshot.state.retired, stored_grids.spreads(snapshot)
    live = {name: stored for name, stored in snapshot.tables.items() if name not in hidden}
    return _in_order(
        snapshot,
        {
            name: scan(store, one.table, one.files, spreads.get(name), snapshot.state.shard_bounds)
            for name, one in live.items()
        },
    )


def create_view(connection: "duckdb.DuckDBPyConnection", name: str, query: str) -> None:
    connection.execute(f"CREATE OR REPLACE VIEW {identifier(name)} AS {query}")


def _platform_name(view: PlatformView) -> str:
    return f"{platform_views.SCHEMA}.{view.name}"


def create_platform_views(connection: "duckdb.DuckDBPyConnection", views: Iterable[PlatformView]) -> None:
    statements = [f"CREATE SCHEMA IF NOT EXISTS {platform_views.SCHEMA}"]
    for view in views:
        name = _platform_name(view)
        statements.append(f"CREATE OR REPLACE VIEW {name} AS {view.sql}")
        statements += _comments(name, view.comment, {field.name: field.comment for field in view.fields})
    connection.execute(";".join(statements))


def _comments(view: str, about: str, columns: dict[str, str]) -> list[str]:
    """Return the statements that comment a view with `about`, and its `columns`. `view` is a name as SQL writes it."""
    on_columns = (f"COMMENT ON COLUMN {view}.{identifier(name)} IS {literal(text)}" for name, text in columns.items())
    return [f"COMMENT ON VIEW {view} IS {literal(about)}", *on_columns]


def _comment(connection: "duckdb.DuckDBPyConnection", snapshot: Snapshot, name: str) -> None:
    if name in snapshot.tables and name not in snapshot.state.retired:
        table = snapshot.tables[name].table
        about, columns = table.comment, {column.name: column.comment for column in table.stored}
        columns |= {"local_time": _LOCAL_TIME} if table.time else {}
    else:
        view = next(view for view in snapshot.state.views if view.name == name)
        sources = [stored.table for stored in snapshot.tables.values()]
        sources.sort(key=lambda table: table.name in view.inputs)
        known = {column.name: column.comment for table in sources for column in table.stored}
        known |= {"local_time": _LOCAL_TIME} | view.columns
        about, columns = view.comment, {column: known.get(column, "") for column in connection.view(name).columns}
    connection.execute(";".join(_comments(identifier(name), about, columns)))


@contextmanager
def disk_errors() -> Iterator[None]:
    """Turn a DuckDB error about a full disk into the matching OSError. DuckDB gives the cause only in its message."""
    try:
        yield
    except Exception as error:
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if "duckdb" in type(error).__module__ and os.strerror(number) in str(error):
                raise OSError(number, os.strerror(number)) from error
        raise


def _with_lists_apart(store: ObjectStore, snapshot: Snapshot) -> tuple[dict[str, str], dict[str, str]]:
    """Return the catalog's macros and view queries, with each table's list of files in a macro of its own.

    A macro is far quicker to replace than a view with its comments. The view is created again, which opens a file, when
    its table's definition or the lake's location changes.
    """
    lists, views, spreads, bounds = {}, {}, stored_grids.spreads(snapshot), snapshot.state.shard_bounds
    for name, stored in snapshot.tables.items():
        if name not in snapshot.state.retired:
            macro, files = f"{identifier(f'lake_files_{name}')}()", stored.files
            if scans.is_by_ranges(stored.table, files, bounds):
                listed, source = f"TABLE {scans.by_ranges(store, files, bounds)}", macro
            else:
                listed, source = scans.paths(store, files), scans.of_paths(macro) if files else ""
            lists[f"lake_files_{name}"] = f"CREATE OR REPLACE MACRO {macro} AS {listed}"
            about = zlib.crc32(repr((store.url("") if files else "", stored.table)).encode())
            views[name] = f"{_scan_of(stored.table, source, spreads.get(name))} /* {about} */"
    return macros(snapshot) | lists, _in_order(snapshot, views)


def refresh(store: ObjectStore, snapshot: Snapshot, known: dict[str, str]) -> dict[str, str]:
    """Replace the catalog file, creating only what differs from the digests `known`. Returns the new digests."""
    import duckdb

    target, partial = store.local / FILE, store.scratch()
    if known and target.exists():
        shutil.copyfile(target, partial)
    else:
        known = {}
    shared, views = _with_lists_apart(store, snapshot)
    platform = {_platform_name(view): view for view in platform_views.of(snapshot)}
    texts = shared | views | {name: view.sql for name, view in platform.items()}
    digests = {name: hashlib.sha1(text.encode()).hexdigest()[:12] for name, text in texts.items()}
    # The oldest storage format, so that an older stock DuckDB opens the file too.
    options = {"storage_compatibility_version": "v1.0.0", "threads": 1}
    with disk_errors(), duckdb.connect(str(partial), config=options) as connection:  # type: ignore[arg-type]
        store.prepare(connection)
        connection.execute("BEGIN")
        for name in known.keys() - digests.keys():
            is_platform = name.startswith(f"{platform_views.SCHEMA}.")
            connection.execute(f"DROP VIEW IF EXISTS {name if is_platform else identifier(name)}")
        for name, statement in shared.items():
            if known.get(name) != digests[name]:
                connection.execute(statement)
        for name, query in views.items():
            if known.get(name) != digests[name]:
                create_view(connection, name, query)
                _comment(connection, snapshot, name)
        if outdated := [view for name, view in platform.items() if known.get(name) != digests[name]]:
            create_platform_views(connection, outdated)
        connection.execute("COMMIT")
    sync_path(partial)
    target.with_name(f"{FILE}.wal").unlink(missing_ok=True)
    os.replace(partial, target)
    return digests
