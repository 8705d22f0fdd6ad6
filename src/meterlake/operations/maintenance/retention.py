"""Reduces the old readings of high-frequency points, those with keep_raw in the registry, to about one a minute."""

from collections import Counter
from functools import partial

import numpy as np

from meterlake.core.clock import NEVER, SECOND
from meterlake.fjd.points import Activity
from meterlake.frames import changes as changed
from meterlake.frames.changes import Changes
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.ingest import activity, downsampling
from meterlake.storage.table_files import Edit, TableFiles
from meterlake.storage.tables import DELIVERIES, ORIGINAL, POINT_ACTIVITY, POINT_SETTINGS, REPAIRS, SUPERSEDED
from meterlake.storage.transaction import Transaction


def _reduce(
    original: TableFiles, points: TableFiles, others: list[TableFiles], grid: str, unit: Selection
) -> tuple[list[Edit], Rows]:
    """Readings that won a conflict or have been repaired stay."""
    rows = original.read(unit)
    spare = downsampling.surplus(rows, original.calendar.locate(grid, rows.time)[1])
    for table_files in others:
        spare[rows.inside(table_files.read(unit, []).instants())] = False
    gone = rows.take(spare)
    if not len(gone):
        return [], gone
    span = gone.extent()
    edits = [
        original.put(rows.take(~spare).within(span), span),
        activity.after_removing(points, gone, original.empty()),
    ]
    return edits, gone.select(["delivery_id"])


def reduce(transaction: Transaction, now: int) -> Changes:
    settings = transaction.files(POINT_SETTINGS).read(None, ["keep_raw"])
    settings = settings.take(~np.isnan(settings["keep_raw"].astype(float)))
    if not len(settings):
        return changed.none()
    until = transaction.calendar.floor("1d", now - settings["keep_raw"].astype(np.int64) * SECOND)
    old = Selection.of(settings.keys, settings.code, NEVER, until).compact()
    points = Activity.load(transaction.files(POINT_ACTIVITY), old)
    removed: Counter[str] = Counter()
    changes = []
    for units in points.plan(old, transaction):
        others = [transaction.files(SUPERSEDED[ORIGINAL.name]), transaction.files(REPAIRS)]
        work = partial(
            _reduce, transaction.files(ORIGINAL), transaction.files(POINT_ACTIVITY), others, transaction.state.grid
        )
        edits = []
        for found, gone in transaction.workers.map(work, units):
            edits += found
            counts = gone.columns["delivery_id"].dictionary_decode().value_counts().to_pylist()
            removed.update({count["values"]: count["counts"] for count in counts})
            changes.append(changed.of(gone.extent(), "retention"))
        transaction.apply(edits)
    entries = transaction.records(DELIVERIES, Selection.whole(removed))
    entries = [entry | {"readings": entry["readings"] - removed[entry["delivery_id"]]} for entry in entries]
    transaction.insert(DELIVERIES, entries, Selection.whole(removed))
    return changed.merge(changes)
