"""Reduces the old readings of high-frequency points, those with keep_raw in the registry, to about one a minute."""

from collections import Counter
from functools import partial

import numpy as np

from meterlake.core.clock import NEVER, SECOND
from meterlake.core.data_types import LEVELS
from meterlake.fjd import stated
from meterlake.fjd.points import Activity
from meterlake.frames import changes as changed
from meterlake.frames.changes import Changes
from meterlake.frames.rows import Rows, among
from meterlake.frames.selection import Selection
from meterlake.ingest.conversion import downsampling
from meterlake.ingest.merging import activity
from meterlake.pipeline import finer_grids
from meterlake.storage.table_files import Edit, TableFiles
from meterlake.storage.tables import DELIVERIES, ORIGINAL, POINT_ACTIVITY, POINT_SETTINGS, REPAIRS, SUPERSEDED
from meterlake.storage.transaction import Transaction


def _monthly_extremes(original: TableFiles, unit: Selection) -> Rows:
    rows = original.read(unit, ["data"])
    return rows.take(downsampling.extremes(rows, original.calendar.floor("1mo", rows.time))) if len(rows) else rows


def _varying_months(transaction: Transaction, levels: Selection) -> Selection:
    """The months in which a point has more than one value."""
    original, calendar = transaction.files(ORIGINAL), transaction.calendar
    runs = Activity.load(transaction.files(POINT_ACTIVITY), levels).plan(levels, transaction)
    work = partial(_monthly_extremes, original)
    found = [rows for units in runs for rows in transaction.workers.map(work, units) if len(rows)]
    if not found:
        return Selection.whole([])
    rows = Rows.merge(found)
    month, value = calendar.floor("1mo", rows.time), rows["data"]
    differs = np.zeros(len(rows), bool)
    differs[1:] = (rows.code[1:] == rows.code[:-1]) & (month[1:] == month[:-1]) & (value[1:] != value[:-1])
    return calendar.align("1mo", rows.take(differs).instants()).compact()


def _due(transaction: Transaction, settings: Rows, now: int) -> Selection:
    """Every reading of a level counts in the means up to its month's, so only a month of one value can spare any."""
    calendar = transaction.calendar
    is_level = among(settings.columns["data_type"], *LEVELS)
    until = now - settings["keep_raw"].astype(np.int64) * SECOND
    until = np.where(is_level, calendar.floor("1mo", until), calendar.floor("1d", until))
    old = Selection.of(settings.keys, settings.code, NEVER, until).compact()
    levels = Selection.of(settings.keys, settings.code[is_level], NEVER, until[is_level]).compact()
    if not len(levels):
        return old
    return (old - _varying_months(transaction, levels)).compact()


def _reduce(
    original: TableFiles, points: TableFiles, others: list[TableFiles], grids: dict[str, Selection], unit: Selection
) -> tuple[list[Edit], Rows]:
    """Readings that won a conflict, were repaired or state a length stay.

    `grids` has the points on each grid, the finest last.
    """
    rows = original.read(unit)
    slots = np.zeros(len(rows), np.int64)
    for grid, members in grids.items():
        at = rows.inside(members)
        slots[at] = original.calendar.floor(grid, rows.time[at])
    spare = downsampling.surplus(rows, slots)
    spare &= stated.lengths(rows) == 0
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
    settings = transaction.files(POINT_SETTINGS).read(None, ["keep_raw", "data_type"])
    settings = settings.take(~np.isnan(settings["keep_raw"].astype(float)))
    if not len(settings):
        return changed.none()
    others = [transaction.files(SUPERSEDED[ORIGINAL.name]), transaction.files(REPAIRS)]
    old = _due(transaction, settings, now)
    if not len(old):
        return changed.none()
    points = Activity.load(transaction.files(POINT_ACTIVITY), old)
    grids = {transaction.state.grid: old}
    grids |= {grid: finer_grids.members(transaction, grid, old) for grid in reversed(transaction.state.finer_grids)}
    removed: Counter[str] = Counter()
    changes = []
    for units in points.plan(old, transaction):
        work = partial(_reduce, transaction.files(ORIGINAL), transaction.files(POINT_ACTIVITY), others, grids)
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
