"""The SQL that reads a table's Parquet files.

DuckDB opens every file that a scan lists. A table of very many is therefore shown as a union of scans, each for a range
of meters, so that a query for one meter leaves out the others before it opens anything of theirs.
"""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import count, pairwise

from meterlake.storage.schema import DataFile, Table
from meterlake.storage.stores.object_store import ObjectStore

MANY_FILES = 500
"""A table with more files than this, in a lake of several shards, is read by ranges."""
_MOST_SHARDS = 100
"""The most shards that get a range each. A range costs every query 0.3 ms, so further shards share ranges."""
_SEPARATOR = "\x1f"
"""The separator of a key's parts, copied from `frames.keys`, which a command that only reads the log does not load."""
_AFTER = "\x20"
"""The character after `_SEPARATOR`. A building's id followed by it sorts just after all of that building's keys."""


def literal(text: str) -> str:
    """Text as an SQL string, for statements that take no parameters, such as CREATE VIEW."""
    return "'" + text.replace("'", "''") + "'"


def _urls(store: ObjectStore, files: Sequence[DataFile]) -> list[str]:
    return [re.sub(r"([*?\[])", r"[\1]", store.url(file.path)) for file in files]


def paths(store: ObjectStore, files: Sequence[DataFile]) -> str:
    """Return an SQL list of the URLs of `files`, with glob characters escaped."""
    return f"[{', '.join(map(literal, _urls(store, files)))}]"


def of_paths(listed: str) -> str:
    return f"read_parquet({listed}, hive_partitioning = false)"


def is_by_ranges(table: Table, files: Sequence[DataFile], bounds: Sequence[str]) -> bool:
    return bool(bounds) and table.is_by_meter and len(files) > MANY_FILES


def _condition(low: str | None, high: str | None) -> str:
    r"""Return the SQL condition for the keys from `low` up to `high`, where None is an open end.

    The range must lie within one building, or consist of whole buildings.

    >>> _condition("B\x1fM5", "B "), _condition("B ", "D\x1f")
    ("building = 'B' AND meter >= 'M5'", "building > 'B' AND building < 'D'")
    """
    if low and high and _SEPARATOR in low:
        building, _, first = low.partition(_SEPARATOR)
        below = f" AND meter < {literal(high.partition(_SEPARATOR)[2])}" if _SEPARATOR in high else ""
        return f"building = {literal(building)} AND meter >= {literal(first)}{below}"
    ends = (f"building {sign} {literal(cut[:-1])}" for sign, cut in ((">", low), ("<", high)) if cut)
    return " AND ".join(ends)


def by_ranges(store: ObjectStore, files: Sequence[DataFile], bounds: Sequence[str]) -> str:
    """Return a query that reads `files` as a union of scans, one for each range of keys between the shard `bounds`.

    Each row meets the condition of exactly one range, and its file is listed in that range's scan.
    """
    bounds = bounds[:: math.ceil(len(bounds) / _MOST_SHARDS)]
    buildings = {bound.partition(_SEPARATOR)[0] for bound in bounds}
    cuts = sorted({*bounds, *(building + end for building in buildings for end in (_SEPARATOR, _AFTER))})
    listed: list[list[str]] = [[] for _ in range(len(cuts) + 1)]
    for file, url in zip(files, _urls(store, files), strict=True):
        for place in range(bisect_right(cuts, file.first_key), bisect_right(cuts, file.last_key) + 1):
            listed[place].append(url)
    # DuckDB binds one long text far more quickly than a list of many.
    mark = next(mark for mark in map(chr, count(ord("|"))) if not any(mark in url for own in listed for url in own))
    return " UNION ALL ".join(
        f"FROM {of_paths(f'string_split({literal(mark.join(own))}, {literal(mark)})')} WHERE {_condition(*ends)}"
        for own, ends in zip(listed, pairwise([None, *cuts, None]), strict=True)
        if own
    )
