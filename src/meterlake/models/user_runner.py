"""Runs a user model on a range, and stores what it gives."""

import datetime as dt
import importlib.util
import inspect
import sys
import traceback

import duckdb
import pyarrow as pa

from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.json import Json
from meterlake.frames import keys as keyset
from meterlake.frames.calendar import Calendar, to_date
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.models import time_series
from meterlake.models.session import Session
from meterlake.models.user_models import UserModel
from meterlake.storage import parquet
from meterlake.storage.catalog import identifier
from meterlake.storage.schema import SQL_TYPES, Column, DataFile, Table, column_names

_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "HUGEINT")
_LARGE_INPUT_ROWS = 100_000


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


def _bind(session: Session, model: UserModel, wanted: Selection, calendar: Calendar) -> None:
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
    session.bind(model.inputs, needed)
    if scoped := model.scope and wanted.keys[0].as_py():
        connection.register(
            "_scope", pa.table(dict(zip(model.scope, keyset.split(wanted.keys, len(model.scope)), strict=True)))
        )
    for name in model.inputs:
        query, series = f"SELECT * FROM {session.database}.main.{identifier(name)}", time_series.of(session, name)
        if scoped and set(model.scope) <= set(connection.sql(query).columns):
            query += f" SEMI JOIN _scope USING ({', '.join(model.scope)})"
        if series and (begin, end) != (NEVER, FOREVER):
            since = calendar.start(series.grid, begin) if series.grid else begin
            time = identifier(series.time)
            query += f" WHERE {time} >= make_timestamptz({max(since, -(2**53))})"
            query += f" AND {time} < make_timestamptz({min(end, model.until, 2**53)})"
        connection.execute(f"CREATE OR REPLACE VIEW bound.{identifier(name)} AS {query}")
    session.look_in("bound")


def _is_large(session: Session, name: str) -> bool:
    return sum(stored.rows for stored in time_series.behind(session, [name])) > _LARGE_INPUT_ROWS


def _call(model: UserModel, session: Session, since: dt.date | None) -> pa.Table:
    """`since` is the first day wanted, if not all are. A function with that keyword can skip its look-back's days."""
    name = f"meterlake_model_{model.name}"
    spec = importlib.util.spec_from_loader(name, None)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    import polars as pl

    from meterlake.models.polars_inputs import PolarsInputs

    inputs = PolarsInputs(session.connection)
    frames = [inputs.on_demand(table) if _is_large(session, table) else inputs.whole(table) for table in model.inputs]
    try:
        exec(compile(model.sql, model.place, "exec"), vars(module))
        functions = {key.lower(): value for key, value in vars(module).items()}
        function = functions.get(model.name) or functions["model"]
        keywords = {"since": since} if "since" in inspect.getfullargspec(function).kwonlyargs else {}
        return function(*frames, **keywords).lazy().collect().to_arrow()
    except (Exception, SystemExit, pl.exceptions.PanicException) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == model.place]
        raise model.error(
            f"It raised {type(error).__name__}{f' at line {lines[-1]}' if lines else ''}: {str(error)[:500]}"
        ) from error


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
    if not time and "data_time" in described:
        raise model.error(
            f"With Time: {model.time}, the column data_time is made for you", "Leave it out, or make it the Time."
        )
    time = time or Column("data_time", "timestamp", f"The start of {model.time}.")
    key = tuple(described.pop(name)._replace(type="text") for name in model.scope)
    rest = tuple(column for name, column in described.items() if name not in ("day", "local_time"))
    return Table(model.name, about, key, time, rest, None if "year" in described else "year", model.grain)


def _audit(model: UserModel, connection: duckdb.DuckDBPyConnection, time: str, has_day: bool) -> None:
    key = ", ".join(map(identifier, (*model.key, model.time)))
    empty = " OR ".join(f"{identifier(name)} IS NULL" for name in (*model.scope, model.time))
    misdated = f"day IS DISTINCT FROM CAST({time} AS DATE)" if has_day else "false"
    query = f"""SELECT CAST(row({key}) AS VARCHAR), count(*) > 1, bool_or({empty}) FROM answer
        GROUP BY {key} HAVING count(*) > 1 OR bool_or({empty} OR {misdated}) LIMIT 1"""
    for row, repeated, null in connection.execute(query).fetchall():
        cause = (
            "has several rows"
            if repeated
            else "has an empty key or time"
            if null
            else "has a day that is not that of its time"
        )
        raise model.error(f"The result {cause} for {row}", "Correct the query, or its header's Key and Time.")


def run(session: Session, model: UserModel, wanted: Selection, calendar: Calendar) -> tuple[Table, Rows]:
    """The model's table, and its rows within `wanted`. A key of "" in `wanted` means every key."""
    connection = session.connection
    try:
        _bind(session, model, wanted, calendar)
        begin = int(wanted.begin.min())
        since = to_date(calendar.day_number(begin)) if model.time and begin > 0 else None
        result = _call(model, session, since) if model.is_python else connection.sql(model.sql).to_arrow_table()
        names = [
            name.lower() if name.lower() in (*model.key, model.time, "day", "local_time") else name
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
            _audit(model, connection, time, "day" in names)
            casts.append(f"{time} AS {identifier(table.time.name)}")
        rows = parquet.from_arrow(
            table, connection.sql(f"SELECT {', '.join(casts)} FROM answer").to_arrow_table()
        ).sorted()
    except duckdb.Error as error:
        raise model.error(f"It fails: {str(error).rstrip('.')}\n") from error
    finally:
        session.look_in()
    return table, rows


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
