"""Lists that are cut to a limit, and say how long they are in full."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from meterlake.core.explanation import Excerpt
from meterlake.query.reader import Connection, Parameters
from meterlake.storage.schema import Row

Lists = dict[Any, Excerpt[Row]]


def empty() -> Excerpt[Row]:
    return {"count": 0, "items": []}


def by_owner(connection: Connection, query: str, order: str, limit: int, parameters: Parameters = ()) -> Lists:
    """For each value of the query's column `owner`, its first rows in ascending `order`.

    A row loses its NULLs, and the columns whose names begin with `_`, which serve only to sort it.
    """
    first = f"arg_min(listed, row({order}, 0), {int(limit)})"
    found = connection.execute(f"SELECT owner, count(*), {first} FROM ({query}) AS listed GROUP BY owner", parameters)
    lists: Lists = defaultdict(empty)
    for owner, count, rows in found.fetchall():
        names = [name for name in rows[0] if name != "owner" and not name.startswith("_")]
        items = [{name: row[name] for name in names if row[name] is not None} for row in rows]
        lists[owner] = {"count": count, "items": items}
    return lists


def among(ids: Iterable[int]) -> str:
    """Our own ids as an SQL list, to follow IN. As constants, they let DuckDB skip what it need not read."""
    return f"({', '.join(map(str, ids)) or 'NULL'})"
