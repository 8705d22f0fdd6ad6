"""Whether a cell is text or a number is the registry's to say, and the registry may say so after the file has come."""

import numpy as np

from meterlake.frames.rows import among
from meterlake.frames.selection import Selection
from meterlake.intake.ledger import Entry
from meterlake.intake.reasons import Reason
from meterlake.lake.draft import Draft
from meterlake.registry.points import PointRules
from meterlake.tables import DELIVERIES, ORIGINAL, ORIGINAL_TEXT, POINT_ACTIVITY, QUARANTINE, SUPERSEDED


def affected(draft: Draft, rules: PointRules) -> list[Entry]:
    """The loaded deliveries that would be read differently under the present text rules."""
    text = rules.for_text()
    if draft.base.state.get("text_points") == text.digest():
        return []
    bad = draft.shelf(QUARANTINE).read(None, ["reason"])
    names = (
        set(bad.take(among(bad.columns["reason"], Reason.NOT_A_NUMBER)).compact().keys.to_pylist()) if text else set()
    )
    keys = draft.shelf(POINT_ACTIVITY).read(None, []).keys
    is_text = text.are_text(keys)
    for table, misplaced in ((ORIGINAL, is_text), (ORIGINAL_TEXT, ~is_text)):
        for holder in (table, SUPERSEDED[table.name]):
            rows = draft.shelf(holder).read(Selection.of(keys, np.flatnonzero(misplaced)), ["delivery_id"])
            names.update(rows.columns["delivery_id"].dictionary_decode().unique().to_pylist())
    return [entry for entry in draft.records(DELIVERIES, Selection.whole(names)) if entry["status"] == "loaded"]
