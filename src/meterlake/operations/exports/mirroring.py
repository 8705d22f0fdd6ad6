"""Keeps a table in a database in step with a table or query of the lake.

Each row there has two more columns: its day, and a hash of its values. The database also holds a stamp for each day.
The days whose stamp differs are compared hash by hash, so only what changed is written. All that says how far the table
has come is written in the same transaction as its rows, and so nothing in the lake has to be remembered.
"""

import hashlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa
import sqlalchemy as sa

from meterlake.config.settings import Export
from meterlake.core.errors import SourceError, UsageError
from meterlake.frames.calendar import Calendar
from meterlake.models.session import Session
from meterlake.operations.exports import databases
from meterlake.operations.exports.databases import Database
from meterlake.storage import stored_grids, tables
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import column_names
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.views.catalog import identifier

DAY, ROW = "meterlake_day", "meterlake_row"
NO_DAY = -(2**31)
"""The day of the rows that have none."""
_IDS = {column.name for key in tables.LAYER_KEYS.values() for column in key}
_AT_ONCE = 50_000


class Mirrored(NamedTuple):
    rows: int
    added: int
    removed: int


def _stamps_by_files(store: ObjectStore, snapshot: Snapshot, name: str) -> dict[int, str] | None:
    """The days of a stored table with a time can change only with its files. None for anything else."""
    if name not in snapshot.tables or name in snapshot.state.retired or not snapshot.tables[name].table.time:
        return None
    calendar, by_day, always = Calendar(snapshot.state.timezone), defaultdict(list), [snapshot.state.rules, name]
    for read in sorted(Session(store, snapshot).stored_behind([name])):
        if not snapshot.tables[read].table.time:
            always += (file.path for file in snapshot.tables[read].files)
            continue
        for file in stored_grids.spanning(snapshot, read):
            for day in range(calendar.day_number(file.first_time), calendar.day_number(file.last_time) + 1):
                by_day[day].append(file.path)
    shared = _digest(always)
    return {day: _digest([shared, *paths]) for day, paths in by_day.items()}


def _digest(texts: list[str]) -> str:
    return hashlib.sha256("\n".join(sorted(texts)).encode()).hexdigest()[:32]


class _Mirror:
    def __init__(self, lake: duckdb.DuckDBPyConnection, database: Database, name: str, scratch: Path) -> None:
        """`lake` has the view `answer`."""
        self.lake, self.database, self.scratch = lake, database, scratch
        answer, schema, options = lake.view("answer"), sa.MetaData(), database.table_options
        kinds = [databases.stored_as(str(kind)) for kind in answer.types]
        names = column_names([column[:60] for column in answer.columns], (DAY, ROW))
        self.kinds = dict(zip(names, kinds, strict=True))
        self._cells = ", ".join(
            f"CAST({identifier(old)} AS {kind}) AS {identifier(new)}"
            for old, (new, kind) in zip(answer.columns, self.kinds.items(), strict=True)
        )
        self._layout = _digest([repr(self.kinds)])
        self._has_day = self.kinds.get("day") == "DATE"
        self.table = sa.Table(
            name,
            schema,
            *(sa.Column(one, database.column_type(kind, one in _IDS)) for one, kind in self.kinds.items()),
            sa.Column(DAY, sa.Integer, primary_key=True, autoincrement=False),
            sa.Column(ROW, sa.BigInteger, primary_key=True, autoincrement=False),
            **options,
        )
        self.exports = sa.Table(
            "meterlake_exports",
            schema,
            sa.Column("table_name", sa.String(64), primary_key=True),
            sa.Column("lake_id", sa.String(36), nullable=False),
            sa.Column("lake_version", sa.BigInteger, nullable=False),
            sa.Column("layout", sa.String(32), nullable=False),
            **options,
        )
        self.days = sa.Table(
            "meterlake_export_days",
            schema,
            sa.Column("table_name", sa.String(64), primary_key=True),
            sa.Column("day", sa.Integer, primary_key=True, autoincrement=False),
            sa.Column("stamp", sa.String(32), nullable=False),
            sa.Column("row_count", sa.BigInteger, nullable=False),
            **options,
        )
        self._own, self._own_days = (table.c.table_name == name for table in (self.exports, self.days))

    def _make(self, target: sa.Connection, lake_id: str) -> None:
        """Make the table anew and empty. MySQL commits with each change of a table, so any step may be the last."""
        self.table.drop(target, checkfirst=True)
        self._forget(target)
        record = {"table_name": self.table.name, "lake_id": lake_id, "lake_version": 0, "layout": self._layout}
        target.execute(self.exports.insert().values(record))
        self.table.create(target)

    def _forget(self, target: sa.Connection) -> None:
        target.execute(self.days.delete().where(self._own_days))
        target.execute(self.exports.delete().where(self._own))

    def claim(self, target: sa.Connection, lake_id: str) -> str:
        """Make the table if there is none. Returns why the one that is there cannot be kept in step, if it cannot."""
        self.table.metadata.create_all(target, [self.exports, self.days])
        target.commit()
        if not sa.inspect(target).has_table(self.table.name):
            self._make(target, lake_id)
        known = target.execute(self.exports.select().where(self._own)).first()
        if not known or known.lake_id != lake_id:
            return "is not from this lake"
        return "" if known.layout == self._layout else "has other columns"

    def replace(
        self, target: sa.Connection, lake_id: str, version: int, stamps: dict[int, str] | None
    ) -> Mirrored | None:
        """Fill a table of another name, and only then put it in this one's place, so that a failure loses no row."""
        name = self.table.name
        new = _Mirror(self.lake, self.database, f"meterlake_new_{_digest([name])}", self.scratch)
        new._make(target, lake_id)
        found = new.update(target, version, stamps)
        self._forget(target)
        self.database.swap(target, new.table.name, name)
        target.execute(new.exports.update().where(new._own).values(table_name=name))
        target.execute(new.days.update().where(new._own_days).values(table_name=name))
        return found

    def _hold_rows(self, days: list[int] | None) -> None:
        """Make the table `wanted`, of these days or of all. Equal rows differ in their hash by their number."""
        day = f"coalesce(day - DATE '1970-01-01', {NO_DAY})::INTEGER" if self._has_day else f"({NO_DAY})::INTEGER"
        condition = "true" if days is None else "false"
        if days := [one for one in days or () if one != NO_DAY]:
            first, last = (f"DATE '1970-01-01' + {one}" for one in (min(days), max(days)))
            condition = f"day BETWEEN {first} AND {last} AND {day} IN ({', '.join(map(str, days))})"
        # An instant is far quicker to spell as a number.
        spelled = (
            f"epoch_us({identifier(one)})" if "TIME" in kind else identifier(one) for one, kind in self.kinds.items()
        )
        self.lake.execute(f"""
            CREATE OR REPLACE TEMP TABLE wanted AS
            SELECT * REPLACE (((xor({ROW}, hash(row_number() OVER (PARTITION BY {ROW})))) >> 1)::BIGINT AS {ROW})
            FROM (
                SELECT *, {day} AS {DAY}, md5_number_lower(json_array({", ".join(spelled)})) AS {ROW}
                FROM (SELECT {self._cells} FROM answer) WHERE {condition}
            )""")

    def _hold_hashes(self, target: sa.Connection, days: list[int]) -> None:
        """Make the table `held`, of what the database has for these days."""
        self.lake.execute(f"CREATE OR REPLACE TEMP TABLE held ({DAY} INTEGER, {ROW} BIGINT)")
        for day in days:
            query = sa.select(self.table.c[ROW]).where(self.table.c[DAY] == day)
            for hashes in target.execute(query.execution_options(yield_per=_AT_ONCE)).scalars().partitions():
                self.lake.register("hashes", pa.table({ROW: pa.array(hashes, pa.int64())}))
                self.lake.execute(f"INSERT INTO held SELECT {day}, {ROW} FROM hashes")

    def _counts(self, target: sa.Connection) -> dict[int, int]:
        found = target.execute(sa.select(self.table.c[DAY], sa.func.count()).group_by(self.table.c[DAY]))
        return {day: count for day, count in found}  # noqa: C416

    def _write(self, target: sa.Connection) -> tuple[int, int]:
        """Returns how many rows it added and removed."""
        gone = self.lake.execute(f"""
            SELECT {DAY}, list({ROW})
            FROM (SELECT *, row_number() OVER () // 5000 AS part FROM held ANTI JOIN wanted USING ({DAY}, {ROW}))
            GROUP BY {DAY}, part""")
        removed = 0
        while found := gone.fetchone():
            hashes = self.table.c[ROW].in_(sa.bindparam("hashes", found[1], expanding=True, literal_execute=True))
            removed += target.execute(self.table.delete().where(self.table.c[DAY] == found[0], hashes)).rowcount
        new = f"FROM wanted ANTI JOIN held USING ({DAY}, {ROW}) WHERE {DAY} IN (FROM changed)"
        if added := self.lake.execute(f"SELECT count(*) {new}").fetchall()[0][0]:
            self.database.load(target, self.table, self.lake.sql(f"{new} ORDER BY {DAY}, {ROW}"), self.scratch)
        return added, removed

    def update(self, target: sa.Connection, version: int, stamps: dict[int, str] | None) -> Mirrored | None:
        """Without `stamps`, they are found from the rows. None if the table shows a later version already."""
        shown = target.execute(sa.select(self.exports.c.lake_version).where(self._own).with_for_update()).scalar_one()
        if shown > version:
            return None
        known = {
            row.day: (row.stamp, row.row_count) for row in target.execute(self.days.select().where(self._own_days))
        }
        counts, is_by_rows = self._counts(target), stamps is None
        if stamps is None:
            self._hold_rows(None)
            stamps = dict(
                self.lake.execute(f"SELECT {DAY}, md5(sum({ROW})::VARCHAR) FROM wanted GROUP BY 1").fetchall()
            )
        # A day whose rows someone else has added to or deleted is compared too.
        days = sorted(
            one for one in {*stamps, *known, *counts} if known.get(one) != (stamps.get(one), counts.get(one, 0))
        )
        if not is_by_rows:
            self._hold_rows(days)
        self._hold_hashes(target, [day for day in days if day in counts])
        self.lake.register("changed", pa.table({DAY: pa.array(days, pa.int32())}))
        added, removed = self._write(target)
        wanted = dict(self.lake.execute(f"SELECT {DAY}, count(*) FROM wanted GROUP BY 1").fetchall())
        total = sum(counts.values()) + added - removed
        assert total == sum((counts | dict.fromkeys(days, 0) | wanted).values())
        for day in (day for day in days if day in known):
            target.execute(self.days.delete().where(self._own_days, self.days.c.day == day))
        records = [
            {"table_name": self.table.name, "day": day, "stamp": stamps[day], "row_count": wanted.get(day, 0)}
            for day in days
            if day in stamps
        ]
        if records:
            target.execute(self.days.insert(), records)
        target.execute(self.exports.update().where(self._own).values(lake_version=version))
        return Mirrored(total, added, removed)


def mirror(
    lake: duckdb.DuckDBPyConnection, store: ObjectStore, snapshot: Snapshot, export: Export, folder: Path, scratch: Path
) -> Mirrored | None:
    """`lake` shows the snapshot, and has the view `answer`. None if another export has brought a later version."""
    database = databases.at(export, folder)
    own, driver = _Mirror(lake, database, export.name, scratch), database.engine.dialect.loaded_dbapi
    try:
        with database.engine.connect() as target:
            lake_id, stamps = snapshot.state.lake_id, _stamps_by_files(store, snapshot, export.query.strip().lower())
            if not (obstacle := own.claim(target, lake_id)):
                found = own.update(target, snapshot.version, stamps)
            elif export.if_exists == "overwrite":
                found = own.replace(target, lake_id, snapshot.version, stamps)
            else:
                remedy = "Give another --name, or --if-exists overwrite to replace it."
                raise UsageError(f"The table {export.name} is there already, and {obstacle}", export.to, remedy)
            target.commit()
            return found
    except (sa.exc.DBAPIError, driver.Error) as error:
        words = " ".join(str(getattr(error, "orig", error)).split())[:500]
        remedy = "Its rows are as they were. Check the server, the login and the free space, and export again."
        raise SourceError(f"The database refuses the export of {export.name}: {words}", export.to, remedy) from error
