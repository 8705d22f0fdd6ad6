"""Finds the deliveries to read again after a rename, or a change of type that bears on how they are read."""

import numpy as np

from meterlake.core.deliveries import Delivery
from meterlake.fjd import stated
from meterlake.formats.reasons import Reason
from meterlake.frames.rows import among
from meterlake.frames.selection import Selection
from meterlake.ingest.conversion import stated_ends
from meterlake.ingest.records import ledger
from meterlake.migrations import format_1
from meterlake.registry.points import PointRules
from meterlake.storage.schema import Table
from meterlake.storage.tables import ORIGINAL, ORIGINAL_TEXT, POINT_ACTIVITY, QUARANTINE, SUPERSEDED
from meterlake.storage.transaction import Transaction


def affected(transaction: Transaction, rules: PointRules) -> list[Delivery]:
    """The loaded deliveries that would be read differently under the present rules."""
    text = rules.for_text()
    names = _stamped_at_the_other_end(transaction, rules) if transaction.differs("registry_digest") else set()
    names |= format_1.deliveries_to_read_again(transaction)
    if transaction.base.state.text_points_digest == text.digest():
        return _loaded(transaction, names) if names else []
    names |= _with_unread_text(transaction) if text else set()
    keys = transaction.files(POINT_ACTIVITY).read(None, []).keys
    is_text = text.are_text(keys)
    for table, misplaced in ((ORIGINAL, is_text), (ORIGINAL_TEXT, ~is_text)):
        names |= _with_readings(transaction, table, Selection.of(keys, np.flatnonzero(misplaced)))
    return _loaded(transaction, names)


def holding(transaction: Transaction, rules: PointRules, points: Selection) -> list[Delivery]:
    """Return the loaded deliveries that a rename of `points` could affect.

    They have readings of `points`, or quarantined values that would load if the new id is a text point's.
    """
    names = _with_unread_text(transaction) if rules.for_text() else set()
    for table in (ORIGINAL, ORIGINAL_TEXT):
        names |= _with_readings(transaction, table, points)
    return _loaded(transaction, names)


def _stamped_at_the_other_end(transaction: Transaction, rules: PointRules) -> set[str]:
    """The deliveries whose stated intervals are stamped at the wrong end, as after a point has become a register."""
    names: set[str] = set()
    for table in (ORIGINAL, SUPERSEDED[ORIGINAL.name]):
        table_files = transaction.files(table)
        for file in stated.files_of(table_files):
            rows = table_files.read_file(file, ["interval_seconds", "delivery_id"])
            side = stated_ends.sides_in_registry(rules, rows.keys)[rows.code]
            names.update(rows.take(rows["interval_seconds"] * side < 0)["delivery_id"])
    return names


def _with_unread_text(transaction: Transaction) -> set[str]:
    bad = transaction.files(QUARANTINE).read(None, ["reason"])
    return set(bad.take(among(bad.columns["reason"], Reason.NOT_A_NUMBER)).compact().keys.to_pylist())


def _with_readings(transaction: Transaction, table: Table, points: Selection) -> set[str]:
    names: set[str] = set()
    for holder in (table, SUPERSEDED[table.name]):
        rows = transaction.files(holder).read(points, ["delivery_id"])
        names.update(rows.columns["delivery_id"].dictionary_decode().unique().to_pylist())
    return names


def _loaded(transaction: Transaction, names: set[str]) -> list[Delivery]:
    return [delivery for delivery in ledger.read(transaction, Selection.whole(names)) if delivery.is_loaded]
