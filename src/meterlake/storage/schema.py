"""What describes a stored table and its files."""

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
    """Rows are sorted by `key`, whose columns are text, and then by `time`."""

    name: str
    comment: str
    key: tuple[Column, ...]
    time: Column | None = None
    columns: tuple[Column, ...] = ()
    partition: str | None = None
    """`month` or `year`, of the local day."""
    grid: str | None = None

    @property
    def stored(self) -> tuple[Column, ...]:
        """The columns of its files."""
        return (*self.key, self.time, *self.columns, DAY_COLUMN) if self.time else (*self.key, *self.columns)

    @property
    def is_by_meter(self) -> bool:
        """Whether each row is of one meter, and so belongs to that meter's shard."""
        return [column.name for column in self.key[:2]] == ["building", "meter"]

    @property
    def layout(self) -> tuple[object, ...]:
        """All that its files depend on, which is everything but the comments."""
        return len(self.key), self.partition, self.grid, [(column.name, column.type) for column in self.stored]

    def __reduce__(self) -> tuple[Callable[[str], "Table"], tuple[str]]:
        """Each step of each shard is sent every table, and one text is far quicker to pickle than all its columns."""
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
    """With `reach_begin`, the time that its rows depend on, in tables that record it."""

    @property
    def partition(self) -> str:
        """Its folder below the table's, such as `month=2024-03`; empty if the table has none."""
        return "/".join(self.path.split("/")[1:-1])


def column_names(names: list[str], taken: tuple[str, ...]) -> list[str]:
    """Names that every Delta reader accepts, and that differ whatever their case.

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
