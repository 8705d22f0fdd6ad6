"""Keeps stray registers out of servicedata: the twin's dial has booked their usage, so a sum would hold it twice."""

import numpy as np

from meterlake.frames import keys as keyset
from meterlake.frames.compare import differing
from meterlake.frames.selection import Selection
from meterlake.models.session import Session
from meterlake.storage import parquet, tables
from meterlake.storage.transaction import Transaction

SPARSE_RATIO = 10
"""As in the view strays: a twin has at least this many times a stray's readings."""


def are_possible(transaction: Transaction) -> bool:
    """Whether an unlisted point is sparse among those of its building and funcid. That is far quicker than the view."""
    points = transaction.files(tables.POINT_ACTIVITY).read(None, ["readings"])
    readings = points["readings"]
    if not len(readings) or SPARSE_RATIO * readings.min() > readings.max():
        return False
    building, _, funcid = keyset.split(points.joined_keys(), len(tables.POINT))
    series = keyset.join(building, funcid).dictionary_encode().indices.to_numpy()
    most = np.zeros(series.max() + 1, np.int64)
    np.maximum.at(most, series, readings)
    sparse = Selection.of(points.keys, points.code[SPARSE_RATIO * readings <= most[series]])
    return not transaction.files(tables.POINT_SETTINGS).read(sparse, ["listed"])["listed"].all()


def withheld(transaction: Transaction) -> Selection:
    rows = transaction.files(tables.WITHHELD_STRAYS).read()
    return Selection.of(rows.keys, rows.code)


def update(transaction: Transaction) -> Selection:
    """Returns the days of points that have just come to be withheld, or ceased to be."""
    table = tables.WITHHELD_STRAYS
    inputs = (tables.ORIGINAL, tables.POINT_SETTINGS, tables.REPAIRS, tables.GAPS, table)
    if not any(transaction.has_changed(one.name) for one in inputs):
        return Selection.whole([])
    found = transaction.files(table).empty()
    if are_possible(transaction):
        with Session(transaction.store, transaction.snapshot()) as session:
            session.bind(["strays"])
            query = session.connection.sql("SELECT building, meter, funcid FROM strays WHERE is_register")
            found = parquet.from_arrow(table, query.to_arrow_table()).sorted()
    moved = differing(*transaction.overwrite(table, found), [])
    points = Selection.of(moved.keys, moved.code)
    return transaction.calendar.align("1d", transaction.files(tables.RECEPTION).read(points, []).instants())
