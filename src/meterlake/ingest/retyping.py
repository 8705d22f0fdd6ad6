"""Finds the deliveries to read again after the registry has changed which points hold text and which numbers."""

import numpy as np

from meterlake.core.deliveries import Delivery
from meterlake.formats.reasons import Reason
from meterlake.frames.rows import among
from meterlake.frames.selection import Selection
from meterlake.ingest import ledger
from meterlake.registry.points import PointRules
from meterlake.storage.tables import ORIGINAL, ORIGINAL_TEXT, POINT_ACTIVITY, QUARANTINE, SUPERSEDED
from meterlake.storage.transaction import Transaction


def affected(transaction: Transaction, rules: PointRules) -> list[Delivery]:
    """The loaded deliveries that would be read differently under the present text rules."""
    text = rules.for_text()
    if transaction.base.state.text_points_digest == text.digest():
        return []
    bad = transaction.files(QUARANTINE).read(None, ["reason"])
    names = (
        set(bad.take(among(bad.columns["reason"], Reason.NOT_A_NUMBER)).compact().keys.to_pylist()) if text else set()
    )
    keys = transaction.files(POINT_ACTIVITY).read(None, []).keys
    is_text = text.are_text(keys)
    for table, misplaced in ((ORIGINAL, is_text), (ORIGINAL_TEXT, ~is_text)):
        for holder in (table, SUPERSEDED[table.name]):
            rows = transaction.files(holder).read(Selection.of(keys, np.flatnonzero(misplaced)), ["delivery_id"])
            names.update(rows.columns["delivery_id"].dictionary_decode().unique().to_pylist())
    return [delivery for delivery in ledger.read(transaction, Selection.whole(names)) if delivery.is_loaded]
