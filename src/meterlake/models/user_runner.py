"""Runs a user model on a range, and stores what it gives."""

from dataclasses import replace
from typing import NamedTuple

import duckdb
import pyarrow as pa

from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.json import Json
from meterlake.formats import limits
from meterlake.frames import keys as keyset
from meterlake.frames.calendar import Calendar, to_date
from meterlake.frames.keys import Keys
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.models import time_series
from meterlake.models.polars_process import Call, PolarsProcess
from meterlake.models.session import Session, fetch_interruptibly
from meterlake.models.user_models import UserModel
from meterlake.storage import parquet
from meterlake.storage.schema import SQL_TYPES, Column, DataFile, Table, column_names
from meterlake.storage.state import OutsideInputs
from meterlake.storage.tables.columns import POINT
from meterlake.storage.views.catalog import identifier

_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
_LARGE_INPUT_ROWS = 100_000
_MADE_COLUMNS = {"day": "DATE", "local_time": "TIMESTAMP"}
"""The columns that a table with a Time gets from it, with their types. They replace a model's own of those names."""
_POINT = [column.name for column in POINT]
_WITHIN_ID_LIMIT = " AND ".join(f"strlen({name}) <= {4 * limits.ID_CHARACTERS}" for name in _POINT)
"""Polars holds a point's ids once for each row, so the built-in models leave out a point with an id far past the limit.

Only an earlier release can have stored one. A character has at most four bytes, and bytes cost nothing to count.
"""


class Among(NamedTuple):
    """Inputs that have these columns are cut to these keys."""

    columns: tuple[str, ...]
    keys: Keys


def _stored_type(kind: str) -> str:
    if kind.removeprefix("U") in _INTEGERS:
        return "long"
    if kind.startswith("DECIMAL") or kind in ("DOUBLE", "FLOAT"):
        return "money" if kind.endswith(",2)") else "double"
    return (
        "timestamp"
        if kind.startswith("TIMESTAMP") and "[" not in kind
        else {"BOOLEAN": "boolean", "DATE": "date"}.get(kind, "text")
    )


def _bind(session: Session, model: UserModel, wanted: Selection, calendar: Calendar, among: Among | None) -> None:
    """Put views of the same names in front of the model's inputs, holding only the widened range."""
    connection, wide = session.connection, wanted.pad(model.look_back, model.look_ahead)
    begin, end = int(wide.begin.min()), int(wide.end.max())
    if not model.time:
        begin, end = NEVER, FOREVER
    end = max(min(end, model.until), begin + 1)
    whole_months = calendar.align("1mo", Selection.whole([""], begin, end))
    uncut = time_series.read_whole(session, model.inputs)

    def needed(table: Table, file: DataFile) -> bool:
        return table.name in uncut or (
            file.first_time < whole_months.end[0] and file.last_time >= whole_months.begin[0]
        )

    # Cut views that an earlier model left would stand in for those that this model's views read whole.
    session.look_in()
    connection.execute("DROP SCHEMA IF EXISTS bound CASCADE; CREATE SCHEMA bound")
    session.bind(model.inputs, needed, spread=not (model.table and model.says("only stored")))
    if among:
        parts = keyset.split(among.keys, len(among.columns))
        connection.register("_scope", pa.table(dict(zip(among.columns, parts, strict=True))))
    for name in model.inputs:
        query, series = f"SELECT * FROM {session.database}.main.{identifier(name)}", time_series.of(session, name)
        if model.table and set(_POINT) <= set(connection.sql(query).columns):
            query = f"SELECT * FROM ({query} WHERE {_WITHIN_ID_LIMIT})"
        if among and set(among.columns) <= set(connection.sql(query).columns):
            query += f" SEMI JOIN _scope USING ({', '.join(map(identifier, among.columns))})"
        if series and (begin, end) != (NEVER, FOREVER):
            since = calendar.start(series.grid, begin) if series.grid else begin
            time = identifier(series.time)
            query += f" WHERE {time} >= make_timestamptz({max(since, -(2**53))})"
            query += f" AND {time} < make_timestamptz({min(end, model.until, 2**53)})"
        connection.execute(f"CREATE OR REPLACE VIEW bound.{identifier(name)} AS {query}")
    session.look_in("bound")


def _is_large(session: Session, name: str) -> bool:
    return sum(stored.rows for stored in time_series.behind(session, [name])) > _LARGE_INPUT_ROWS


def _table(model: UserModel, columns: dict[str, str]) -> Table:
    described = {
        name: Column(name, kind, model.header.get(f"column {name.lower()}", f"From {model.place}."))
        for name, kind in columns.items()
    }
    about = model.comment or f"The project's own model, {model.place}."
    if not model.time:
        return Table(model.name, about, (), None, tuple(described.values()))
    if missing := {*model.key, model.time} - described.keys():
        raise model.error(f'The header names the column "{min(missing)}", which the result lacks')
    if columns[model.time] not in ("timestamp", "date"):
        raise model.error(f"{model.time} is not a time or a date")
    time = described.pop(model.time) if model.time != "day" and columns[model.time] == "timestamp" else None
    if not time and "data_time" in map(str.lower, described):
        raise model.error(
            f"With Time: {model.time}, the column data_time is made for you", "Leave it out, or make it the Time."
        )
    if made := set(_MADE_COLUMNS) & set(model.scope):
        raise model.error(f"The column {min(made)} is made from the Time", "Leave it out of Key, or rename it.")
    time = time or Column("data_time", "timestamp", f"The start of {model.time}.")
    key = tuple(described.pop(name)._replace(type="text") for name in model.scope)
    rest = tuple(column for name, column in described.items() if name not in _MADE_COLUMNS)
    # Delta readers show the partition as one more column, and take names that differ only in case for the same.
    partition = None if "year" in map(str.lower, columns) else "year"
    return Table(model.name, about, key, time, rest, partition, model.grain)


def _audit(model: UserModel, connection: duckdb.DuckDBPyConnection, time: str, names: list[str]) -> None:
    key = ", ".join(map(identifier, (*model.key, model.time)))
    empty = " OR ".join(f"{identifier(name)} IS NULL" for name in (*model.scope, model.time))
    faults = {"has several rows": "count(*) > 1", "has an empty key or time": f"bool_or({empty})"}
    for name, kind in _MADE_COLUMNS.items():
        if name in names and name != model.time:
            differs = f"TRY_CAST({name} AS {kind}) IS DISTINCT FROM CAST({time} AS {kind})"
            faults[f"has a {name} that is not that of its time"] = f"bool_or({differs})"
    if model.time == "day":
        faults["has a day that is not that of its time"] = f"bool_or(day IS DISTINCT FROM CAST({time} AS DATE))"
    query = f"""SELECT CAST(row({key}) AS VARCHAR), {", ".join(faults.values())} FROM answer
        GROUP BY {key} HAVING {" OR ".join(faults.values())} LIMIT 1"""
    for row, *found in connection.execute(query).fetchall():
        cause = list(faults)[found.index(True)]
        raise model.error(f"The result {cause} for {row}", "Correct the query, or its header's Key and Time.")


def _stored(model: UserModel, connection: duckdb.DuckDBPyConnection, result: pa.Table) -> tuple[Table, Rows]:
    """A model's result as a table of the lake, with the names and types that it can store."""
    names = [
        name.lower() if name.lower() in (*model.key, model.time, *_MADE_COLUMNS) else name
        for name in column_names(result.column_names, ())
    ]
    connection.register("answer", result.rename_columns(names))
    table = model.table or _table(
        model, dict(zip(names, map(_stored_type, map(str, connection.view("answer").types)), strict=True))
    )
    casts = [
        f"CAST({identifier(column.name)} AS {SQL_TYPES[column.type]}) AS {identifier(column.name)}"
        for column in (*table.key, *table.columns)
    ]
    if table.time:
        time = f"CAST({identifier(model.time)} AS TIMESTAMPTZ)"
        _audit(model, connection, time, names)
        casts.append(f"{time} AS {identifier(table.time.name)}")
    rows = connection.sql(f"SELECT {', '.join(casts)} FROM answer").to_arrow_table()
    return table, parquet.from_arrow(table, rows).sorted()


class ModelRunner:
    """Runs one model, on as many ranges as are wanted. Close it, since a Polars model may have a process."""

    def __init__(self, session: Session, model: UserModel, calendar: Calendar) -> None:
        self.session, self.model, self.calendar = session, model, calendar
        self._process: PolarsProcess | None = None
        self._files_named = model.files_named()

    def close(self) -> None:
        if self._process:
            self._process.close()

    @property
    def seen(self) -> OutsideInputs:
        """What the model has read outside the lake, as that was before it did."""
        return self._process.seen if self._process else self._files_named

    def _result(self, wanted: Selection) -> pa.Table:
        session, model, connection = self.session, self.model, self.session.connection
        if not model.is_python:
            session.find_files_in(model.project)
            return fetch_interruptibly(connection, model.sql)
        begin = int(wanted.begin.min())
        since = to_date(self.calendar.day_number(begin)) if model.time and begin > 0 else None
        call = Call(model, {name for name in model.inputs if _is_large(session, name)}, since)
        if not model.table:
            self._process = self._process or PolarsProcess(model)
            return self._process.run(call, connection)
        # A built-in model reads nothing outside the lake, and so needs no process of its own.
        import polars as pl

        from meterlake.models import polars_calls

        return polars_calls.run(call, lambda query: pl.DataFrame(connection.sql(query).to_arrow_table())).to_arrow()

    def run(self, wanted: Selection, margin: int = 0, among: Among | None = None) -> tuple[Table, Rows]:
        """The model's table, and its rows within `wanted`. A key of "" in `wanted` means every key.

        The inputs reach `margin` further than the header says, on each side.
        """
        session, model = self.session, self.model
        if model.scope and wanted.keys[0].as_py():
            among = Among(model.scope, wanted.keys)
        wider = replace(model, look_back=model.look_back + margin, look_ahead=model.look_ahead + margin)
        try:
            _bind(session, wider, wanted, self.calendar, among)
            return _stored(model, session.connection, self._result(wanted))
        except duckdb.Error as error:
            raise model.error(f"It fails: {str(error).rstrip('.')}\n") from error
        finally:
            session.look_in()


def lineage(session: Session, model: UserModel, table: Table) -> list[Json]:
    """For each column of an SQL model, the tables and columns that it is computed from, as the log stores them."""
    from sqlglot import exp
    from sqlglot.errors import SqlglotError
    from sqlglot.lineage import lineage as trace

    schema = {name: dict.fromkeys(session.connection.view(name).columns, "UNKNOWN") for name in model.inputs}
    found = []
    for column in () if model.is_python else table.stored:
        try:
            leaves = trace(column.name, model.sql, schema, dialect="duckdb").walk()
        except SqlglotError:
            continue
        origins = {
            (node.expression.name, node.name.rsplit(".", 1)[-1].strip('"'))
            for node in leaves
            if isinstance(node.expression, exp.Table)
        }
        found.append([column.name, sorted(map(list, origins))])
    return found
