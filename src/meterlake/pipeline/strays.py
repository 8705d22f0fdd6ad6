"""Withholds stray registers from servicedata.

A *stray* is an unlisted point with a few readings that belong to another point, its *twin*. The twin's register already
counts that usage, so a sum of both points would count it twice.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from meterlake.frames import keys as keyset
from meterlake.frames.compare import differing
from meterlake.frames.selection import Selection
from meterlake.models.shard_queries import Query, ShardQueries
from meterlake.storage import parquet, shards, tables
from meterlake.storage.transaction import Transaction

SPARSE_RATIO = 10
"""A twin has at least this many times as many readings as its stray. The view `strays` uses the same ratio."""


def _extremes(shard: Transaction) -> list[int]:
    readings = shard.files(tables.POINT_ACTIVITY).read(None, ["readings"])["readings"]
    return [int(readings.min()), int(readings.max())] if len(readings) else []


def _by_series(most: int, shard: Transaction) -> pa.Table:
    """For each building and funcid, count the most readings of any point, and the fewest of a possible stray.

    The argument `most` is the highest count of readings of any point in the lake.
    """
    points = shard.files(tables.POINT_ACTIVITY).read(None, ["readings"])
    readings = points["readings"]
    few = Selection.of(points.keys, points.code[SPARSE_RATIO * readings <= most])
    settings = shard.files(tables.POINT_SETTINGS).read(few, ["listed"])
    is_suspect = np.isin(points.code, settings.code[~settings["listed"]])
    building, _, funcid = keyset.split(points.joined_keys(), len(tables.POINT))
    columns = {
        "series": keyset.join(building, funcid),
        "most": readings,
        "fewest": pa.array(readings, mask=~is_suspect),
    }
    return _ends(pa.table(columns))


def _ends(counts: pa.Table) -> pa.Table:
    ends = counts.group_by("series", use_threads=False).aggregate([("most", "max"), ("fewest", "min")])
    return ends.rename_columns({"most_max": "most", "fewest_min": "fewest"})


def are_possible(transaction: Transaction) -> bool:
    """Whether any unlisted point has few enough readings to be a stray of another with the same building and funcid.

    This test is much faster than querying the view `strays`.
    """
    counts = [count for own in shards.run_on_all(transaction, _extremes) for count in own]
    if not counts or SPARSE_RATIO * min(counts) > max(counts):
        return False
    ends = _ends(pa.concat_tables(shards.run_on_all(transaction, partial(_by_series, max(counts)))))
    return bool((SPARSE_RATIO * ends["fewest"].to_numpy() <= ends["most"].to_numpy()).any())


def withheld(transaction: Transaction) -> Selection:
    rows = transaction.files(tables.WITHHELD_STRAYS).read()
    return Selection.of(rows.keys, rows.code)


def update(transaction: Transaction) -> Selection:
    """Update `withheld_strays`, and return the points that are newly withheld or newly released."""
    table = tables.WITHHELD_STRAYS
    inputs = (tables.ORIGINAL, tables.POINT_SETTINGS, tables.REPAIRS, tables.GAPS, table)
    if not any(transaction.has_changed(one.name) for one in inputs):
        return Selection.whole([])
    found = transaction.files(table).empty()
    if are_possible(transaction):
        query = Query("SELECT building, meter, funcid FROM strays WHERE is_register", ("strays",))
        found = parquet.from_arrow(table, ShardQueries(transaction).on_whole(query)).sorted()
    moved = differing(*transaction.overwrite(table, found), [])
    return Selection.of(moved.keys, moved.code)
