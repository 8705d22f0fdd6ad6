"""The types that describe a stored table, its columns and its data files."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from meterlake.core.json import Json

Row = dict[str, Any]
"""One row by column name, where the columns are known only from a `Table` or a query."""

SQL_TYPES = {
    "text": "VARCHAR",
    "double": "DOUBLE",
    "long": "BIGINT",
    "integer": "INTEGER",
    "byte": "TINYINT",
    "boolean": "BOOLEAN",
    "timestamp": "TIMESTAMPTZ",
    "date": "DATE",
    "money": "DECIMAL(18, 2)",
}


class Column(NamedTuple):
    name: str
    type: str
    comment: str = ""


DAY_COLUMN = Column("day", "date", "The local day. Filter on this rather than on an instant.")


@dataclass(frozen=True)
class Table:
    """The definition of a stored table. Rows are sorted by `key`, whose columns are text, and then by `time`."""

    name: str
    comment: str
    key: tuple[Column, ...]
    time: Column | None = None
    columns: tuple[Column, ...] = ()
    partition: str | None = None
    """`month` or `year`: the period, in local time, by which files are put in folders. None for one folder."""
    grid: str | None = None

    @property
    def stored(self) -> tuple[Column, ...]:
        """All the columns of the table's files: the key, the time, the values and, if there is a time, `day`."""
        return (*self.key, self.time, *self.columns, DAY_COLUMN) if self.time else (*self.key, *self.columns)

    @property
    def is_by_meter(self) -> bool:
        """Whether each row is of one meter, and so belongs to that meter's shard."""
        return [column.name for column in self.key[:2]] == ["building", "meter"]

    @property
    def layout(self) -> tuple[object, ...]:
        """The parts of the definition that the files depend on. Changing a comment leaves the layout the same."""
        return len(self.key), self.partition, self.grid, [(column.name, column.type) for column in self.stored]

    def __reduce__(self) -> tuple[Callable[[str], "Table"], tuple[str]]:
        """Pickle the table as one JSON string, which is far quicker than pickling each column.

        The speed matters because every table is sent to each shard for each step.
        """
        return _from_text, (self._text,)

    @cached_property
    def _text(self) -> str:
        return json.dumps(self.to_json())

    def to_json(self) -> Json:
        return asdict(self)

    @staticmethod
    def from_json(data: Json) -> "Table":
        key, columns = (tuple(Column(*column) for column in data[part]) for part in ("key", "columns"))
        return replace(Table(**data), key=key, columns=columns, time=data["time"] and Column(*data["time"]))


@lru_cache(maxsize=1024)
def _from_text(text: str) -> Table:
    return Table.from_json(json.loads(text))


class DataFile(NamedTuple):
    """What the log records of one Parquet file: its path, size and checksum, and its ranges of keys and times."""

    path: str
    rows: int
    size: int
    crc32: int
    first_key: str
    last_key: str
    first_time: int
    last_time: int
    reach_begin: int
    reach_end: int
    """`reach_begin` to `reach_end`, inclusive, is the time that the file's rows depend on.

    That is `first_time` to `last_time`, unless the rows have reach columns or state the lengths of their intervals.
    """

    @property
    def partition(self) -> str:
        """The file's folder below the table's, such as `month=2024-03`; empty if the table is not partitioned."""
        return "/".join(self.path.split("/")[1:-1])


def column_names(names: list[str], taken: tuple[str, ...]) -> list[str]:
    """Return `names` changed so that every Delta reader accepts them.

    The results differ from each other and from the names in `taken`, even when case is ignored.

    >>> column_names(["有功 值", "line", "", "A", "a"], ("line",))
    ['有功_值', 'line_2', 'column3', 'A', 'a_2']
    """
    found: list[str] = []
    used = set(map(str.lower, taken))
    for index, name in enumerate(names, 1):
        stem = name = re.sub(r"\W+", "_", name).strip("_") or f"column{index}"
        number = 1
        while name.lower() in used:
            number += 1
            name = f"{stem}_{number}"
        used.add(name.lower())
        found.append(name)
    return found
