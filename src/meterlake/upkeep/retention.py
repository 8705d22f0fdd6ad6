"""Reduces the old readings of high-frequency points, those with keep_raw in the registry, to about one a minute."""

from collections import Counter
from functools import partial

import numpy as np

from meterlake import changes as changed
from meterlake.changes import Changes
from meterlake.clock import NEVER, SECOND
from meterlake.fjd.points import Activity
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.intake import activity, thinning
from meterlake.lake.draft import Draft
from meterlake.lake.shelf import Edit, Shelf
from meterlake.tables import DELIVERIES, ORIGINAL, POINT_ACTIVITY, POINT_SETTINGS, REPAIRS, SUPERSEDED


def _reduce(original: Shelf, points: Shelf, others: list[Shelf], grid: str, unit: Selection) -> tuple[list[Edit], Rows]:
    """Readings that won a conflict or have been repaired stay."""
    rows = original.read(unit)
    spare = thinning.surplus(rows, original.calendar.locate(grid, rows.time)[1])
    for shelf in others:
        spare[rows.inside(shelf.read(unit, []).instants())] = False
    gone = rows.take(spare)
    if not len(gone):
        return [], gone
    span = gone.extent()
    edits = [
        original.put(rows.take(~spare).within(span), span),
        activity.after_removing(points, gone, original.empty()),
    ]
    return edits, gone.select(["delivery_id"])


def reduce(draft: Draft, now: int) -> Changes:
    settings = draft.shelf(POINT_SETTINGS).read(None, ["keep_raw"])
    settings = settings.take(~np.isnan(settings["keep_raw"].astype(float)))
    if not len(settings):
        return changed.none()
    until = draft.calendar.floor("1d", now - settings["keep_raw"].astype(np.int64) * SECOND)
    old = Selection.of(settings.keys, settings.code, NEVER, until).compact()
    points = Activity.load(draft.shelf(POINT_ACTIVITY), old)
    removed: Counter[str] = Counter()
    changes = []
    for units in points.plan(old, draft):
        others = [draft.shelf(SUPERSEDED[ORIGINAL.name]), draft.shelf(REPAIRS)]
        work = partial(_reduce, draft.shelf(ORIGINAL), draft.shelf(POINT_ACTIVITY), others, draft.state["grid"])
        edits = []
        for found, gone in draft.workers.map(work, units):
            edits += found
            counts = gone.columns["delivery_id"].dictionary_decode().value_counts().to_pylist()
            removed.update({count["values"]: count["counts"] for count in counts})
            changes.append(changed.of(gone.extent(), "retention"))
        draft.apply(edits)
    entries = draft.records(DELIVERIES, Selection.whole(removed))
    entries = [entry | {"readings": entry["readings"] - removed[entry["delivery_id"]]} for entry in entries]
    draft.insert(DELIVERIES, entries, Selection.whole(removed))
    return changed.merge(changes)
