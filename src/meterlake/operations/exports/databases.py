"""What differs between PostgreSQL and MySQL or MariaDB: how to connect, the types, and how to load many rows."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import duckdb
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from meterlake.config.settings import Export
from meterlake.core.clock import SECOND
from meterlake.formats import limits
from meterlake.storage.views.catalog import identifier

_WHOLE = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER")
_INSTANT, _WALL_CLOCK = "TIMESTAMP WITH TIME ZONE", "TIMESTAMP"


def stored_as(kind: str) -> str:
    """The DuckDB type in which a column is sent. Lists and structures go as JSON text.

    >>> [stored_as(kind) for kind in ("TINYINT", "HUGEINT", "DECIMAL(18,2)", "TIMESTAMP_NS", "DOUBLE[]", "UUID")]
    ['BIGINT', 'DECIMAL(38,0)', 'DECIMAL(18,2)', 'TIMESTAMP', 'JSON', 'VARCHAR']
    """
    if kind.endswith("]") or kind.startswith(("STRUCT", "MAP")):
        return "JSON"
    if kind.startswith("DECIMAL") or kind in ("BOOLEAN", "DATE", "DOUBLE", _INSTANT):
        return kind
    others = {"FLOAT": "DOUBLE", "HUGEINT": "DECIMAL(38,0)", "UBIGINT": "DECIMAL(38,0)"} | dict.fromkeys(
        _WHOLE, "BIGINT"
    )
    return others.get(kind, _WALL_CLOCK if kind.startswith("TIMESTAMP") else "VARCHAR")


class Database(ABC):
    types: ClassVar[dict[str, Any]] = {
        "BIGINT": sa.BigInteger,
        "DOUBLE": sa.Double,
        "BOOLEAN": sa.Boolean,
        "DATE": sa.Date,
    }
    table_options: ClassVar[dict[str, Any]] = {}
    driver: str

    def __init__(self, export: Export, folder: Path) -> None:
        url = sa.make_url(export.to).set(drivername=self.driver)
        url = url.set(username=export.user or url.username, password=export.password(export.to))
        options = self._options(str(folder / export.ca_file) if export.ca_file else "")
        self.engine = sa.create_engine(
            url,
            connect_args=options | {"connect_timeout": max(export.timeout // SECOND, 1)},
            isolation_level="READ COMMITTED",
            hide_parameters=True,
            poolclass=sa.NullPool,
        )

    @abstractmethod
    def _options(self, ca_file: str) -> dict[str, Any]: ...

    @abstractmethod
    def load(self, target: sa.Connection, table: sa.Table, rows: duckdb.DuckDBPyRelation, scratch: Path) -> None:
        """Insert rows that have the table's columns, within the connection's transaction."""

    @abstractmethod
    def swap(self, target: sa.Connection, new: str, name: str) -> None:
        """Put the table `new` in the place of the table `name`, in one step."""

    def column_type(self, kind: str, is_id: bool) -> Any:
        if kind.startswith("DECIMAL"):
            digits, decimals = map(int, kind[len("DECIMAL(") : -1].split(","))
            return sa.Numeric(digits, decimals)
        return self.types.get("id" if is_id and kind == "VARCHAR" else kind, self.types["VARCHAR"])


class PostgreSQL(Database):
    driver = "postgresql+psycopg"
    types = Database.types | {"VARCHAR": sa.Text, _INSTANT: sa.DateTime(timezone=True), _WALL_CLOCK: sa.DateTime}

    def _options(self, ca_file: str) -> dict[str, Any]:
        return {"client_encoding": "utf8"} | ({"sslmode": "verify-full", "sslrootcert": ca_file} if ca_file else {})

    def load(self, target: sa.Connection, table: sa.Table, rows: duckdb.DuckDBPyRelation, scratch: Path) -> None:
        rows.write_csv(str(path := scratch / "rows.csv"), header=False)
        statement = f"COPY {identifier(table.name)} FROM STDIN (FORMAT csv)"
        cursor: Any = target.connection.cursor()
        with cursor, cursor.copy(statement) as copy, path.open("rb") as file:
            while data := file.read(1 << 20):
                copy.write(data)

    def swap(self, target: sa.Connection, new: str, name: str) -> None:
        target.exec_driver_sql(f"DROP TABLE {identifier(name)}")
        target.exec_driver_sql(f"ALTER TABLE {identifier(new)} RENAME TO {identifier(name)}")


class MySQL(Database):
    driver = "mysql+pymysql"
    types = Database.types | {
        "VARCHAR": mysql.MEDIUMTEXT,
        "id": sa.String(limits.ID_CHARACTERS),
        **dict.fromkeys((_INSTANT, _WALL_CLOCK), mysql.DATETIME(fsp=6)),
    }
    table_options: ClassVar = {"mysql_engine": "InnoDB", "mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_bin"}
    STATEMENT_BYTES = 1 << 20

    def _options(self, ca_file: str) -> dict[str, Any]:
        """In a strict mode a value that does not fit is an error, and is not cut short."""
        secure = {"ssl_ca": ca_file, "ssl_verify_cert": True, "ssl_verify_identity": True} if ca_file else {}
        return {"charset": "utf8mb4", "sql_mode": "STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION"} | secure

    @staticmethod
    def _literal(name: str, kind: str) -> str:
        """Text goes in hexadecimal, so that nothing in it can be taken for SQL. The server knows no zones."""
        column = identifier(name)
        if kind in ("VARCHAR", "JSON"):
            text = f"'x''' || hex({column}::VARCHAR) || ''''"
        elif kind in (_INSTANT, _WALL_CLOCK, "DATE"):
            text = f"'''' || {f'make_timestamp(epoch_us({column}))' if kind == _INSTANT else column} || ''''"
        elif kind == "DOUBLE":
            refusal = "error('MySQL has no infinity or NaN')"
            text = f"CASE WHEN NOT isfinite({column}) THEN {refusal} ELSE {column}::VARCHAR END"
        else:
            text = f"{column}::VARCHAR"
        return f"coalesce({text}, 'NULL')"

    def load(self, target: sa.Connection, table: sa.Table, rows: duckdb.DuckDBPyRelation, scratch: Path) -> None:
        """DuckDB spells the values, which takes the driver several times as long as the server needs to store them."""
        cells = ", ".join(map(self._literal, rows.columns, map(str, rows.types)))
        spelled, head = rows.select(f"'(' || concat_ws(',', {cells}) || ')'"), f"INSERT INTO `{table.name}` VALUES "
        cursor: Any = target.connection.cursor()
        with cursor:
            for batch in spelled.to_arrow_reader(10_000):
                values = batch.column(0).to_pylist()
                step = max(self.STATEMENT_BYTES // max(map(len, values)), 1)
                for first in range(0, len(values), step):
                    cursor.execute(head + ",".join(values[first : first + step]))

    def swap(self, target: sa.Connection, new: str, name: str) -> None:
        target.exec_driver_sql(f"DROP TABLE IF EXISTS `{new}_old`")
        target.exec_driver_sql(f"RENAME TABLE `{name}` TO `{new}_old`, `{new}` TO `{name}`")
        target.exec_driver_sql(f"DROP TABLE `{new}_old`")


def at(export: Export, folder: Path) -> Database:
    """The server is not contacted until it is used."""
    return (PostgreSQL if export.to.startswith("postgres") else MySQL)(export, folder)
