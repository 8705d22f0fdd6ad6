"""The last stage: writes a batch's loads and withdrawals to the tables, and checks that the row counts add up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from meterlake.checks.failure import CheckFailedError
from meterlake.core.deliveries import Delivery
from meterlake.fjd.points import Activity
from meterlake.frames import changes as changed
from meterlake.frames.arrays import Array
from meterlake.frames.changes import Changes
from meterlake.frames.selection import Selection
from meterlake.ingest import activity, merge, raw_tables
from meterlake.ingest.buffer import Buffers, RowBuffer
from meterlake.ingest.read_result import ReadResult
from meterlake.storage.schema import Table
from meterlake.storage.table_files import Edit
from meterlake.storage.tables import DELIVERIES, ORIGINAL, ORIGINAL_TEXT, POINT_ACTIVITY, QUARANTINE, SUPERSEDED
from meterlake.storage.transaction import Transaction


class Load(NamedTuple):
    """An accepted delivery, and what was read from it."""

    delivery: Delivery
    result: ReadResult
    restored_from: Delivery | None = None
    """Its row in the ledger of the lake that is being restored."""


class _Stored(NamedTuple):
    readings: int
    quarantined: int


def merge_batch(transaction: Transaction, buffers: Buffers, loads: list[Load], withdrawn: list[Delivery]) -> Changes:
    """Empties the buffers, counts each load's rows by their fate, and says which readings changed."""
    before = _stored(transaction)
    precedence = {delivery.delivery_id: merge.precedence(delivery) for delivery, *_ in loads}
    same, same_rows = _drop_unchanged(transaction, buffers, withdrawn, precedence)
    removals = _remove_readings(transaction, withdrawn, precedence, same)
    additions = _add_readings(transaction, buffers, precedence)
    _write_other_rows(transaction, loads, withdrawn)
    _count_rows(loads, additions)
    _check_balance(transaction, before, loads, withdrawn, same_rows + sum(outcome.removed for outcome in removals))
    return changed.merge(outcome.changes for outcome in (*removals, *additions))


def _tables(transaction: Transaction, table: Table, precedence: dict[str, merge.Precedence]) -> merge.MergeTables:
    return merge.MergeTables(
        original=transaction.files(table),
        superseded=transaction.files(SUPERSEDED[table.name]),
        activity=transaction.files(POINT_ACTIVITY),
        deliveries=transaction.files(DELIVERIES),
        unrecorded=precedence,
    )


def _apply(transaction: Transaction, outcomes: Iterable[merge.Merged]) -> list[merge.Merged]:
    """Apply each outcome's edits as it comes, and keep the rest of it. Edits can hold many rows."""
    kept = []

    def edits() -> Iterator[Edit]:
        for outcome in outcomes:
            kept.append(replace(outcome, edits=[]))
            yield from outcome.edits

    transaction.apply(edits())
    return kept


def _drop_unchanged(
    transaction: Transaction, buffers: Buffers, withdrawn: list[Delivery], precedence: dict[str, merge.Precedence]
) -> tuple[Selection, int]:
    """Where a batch only reads deliveries again, take the numbers that are already stored so out of its buffer.

    Returns where those lie, and how many they are. They stay as they are, and no figure is built again for them.
    """
    same, count, buffer = [Selection.whole([])], 0, buffers.numbers
    if precedence and precedence == {delivery.delivery_id: merge.precedence(delivery) for delivery in withdrawn}:
        buffers.numbers = RowBuffer(transaction.store.scratch)
        compare = partial(merge.compare, _tables(transaction, ORIGINAL, precedence))
        for compared in transaction.workers.map(compare, buffer.shares(transaction.workers.count)):
            same.append(compared.same)
            count += compared.same_rows
            buffers.numbers.add(compared.others.compact())
        buffer.back_to(0)
    return Selection.union(same), count


def _remove_readings(
    transaction: Transaction, withdrawn: list[Delivery], precedence: dict[str, merge.Precedence], same: Selection
) -> list[merge.Merged]:
    outcomes = []
    for delivery in withdrawn:
        if delivery.first_time is None or delivery.last_time is None:
            continue  # it had no readings
        points = Activity.load(transaction.files(POINT_ACTIVITY))
        span = Selection.whole(points.keys, delivery.first_time, delivery.last_time + 1)
        for table in (ORIGINAL, ORIGINAL_TEXT):
            for shares in points.plan(span - same if table == ORIGINAL else span, transaction):
                remove = partial(merge.remove, _tables(transaction, table, precedence), delivery.delivery_id)
                outcomes += _apply(transaction, transaction.workers.map(remove, shares))
    if outcomes:
        emptied = changed.selection(changed.merge(outcome.changes for outcome in outcomes))
        transaction.state.point_count = None
        activity.find_ends(transaction, Selection.whole(emptied.compact().keys))
    return outcomes


def _add_readings(
    transaction: Transaction, buffers: Buffers, precedence: dict[str, merge.Precedence]
) -> list[merge.Merged]:
    outcomes = []
    for table, buffer in ((ORIGINAL, buffers.numbers), (ORIGINAL_TEXT, buffers.texts)):
        add = partial(merge.add, _tables(transaction, table, precedence))
        outcomes += _apply(transaction, transaction.workers.map(add, buffer.shares(transaction.workers.count)))
        buffer.back_to(0)
    return outcomes


def _write_other_rows(transaction: Transaction, loads: list[Load], withdrawn: list[Delivery]) -> None:
    """The quarantine and the raw tables lose the rows of withdrawn deliveries, and gain those of the loads."""
    gone = Selection.whole(delivery.delivery_id for delivery in withdrawn)
    transaction.apply([Edit(QUARANTINE, gone), *(edit for load in loads for edit in load.result.quarantine)])
    if withdrawn:
        transaction.apply(Edit(table, gone) for table in raw_tables.tables(transaction))
    raw_rows = (item for load in loads for item in load.result.raw_rows)
    transaction.apply(transaction.files(transaction.tables[name].table).put(rows) for name, rows in raw_rows)


def _count_rows(loads: list[Load], outcomes: list[merge.Merged]) -> None:
    repeated_lines: dict[str, list[Array]] = defaultdict(list)
    lost_lines: dict[str, list[Array]] = defaultdict(list)
    for outcome in outcomes:
        for delivery_id, lines in outcome.duplicates.items():
            repeated_lines[delivery_id].append(lines)
        for delivery_id, lines in outcome.superseded.items():
            lost_lines[delivery_id].append(lines)
    for delivery, result, old in loads:
        if parts := repeated_lines.get(delivery.delivery_id):
            delivery.rows_duplicate = result.count_duplicate_rows(np.concatenate(parts))
        else:
            delivery.rows_duplicate = result.rows_unchanged
        if parts := lost_lines.get(delivery.delivery_id):
            delivery.rows_superseded = len(np.setdiff1d(np.concatenate(parts), result.quarantined_lines))
        if old and old.rows_read - old.rows_quarantined == result.rows_sound and not result.collision:
            # A restore merges at once what arrived apart, so a row that was corrected later would seem to have lost.
            delivery.rows_duplicate = old.rows_duplicate
            delivery.rows_superseded = old.rows_superseded
        delivery.rows_accepted = result.rows_sound - delivery.rows_duplicate - delivery.rows_superseded


def _stored(transaction: Transaction) -> _Stored:
    readings = sum(transaction.tables[table.name].rows for table in (ORIGINAL, ORIGINAL_TEXT, *SUPERSEDED.values()))
    return _Stored(readings, transaction.tables[QUARANTINE.name].rows)


def _check_balance(
    transaction: Transaction, before: _Stored, loads: list[Load], withdrawn: list[Delivery], readings_removed: int
) -> None:
    """The tables must have gained what the ledger says, or nothing of this batch is published."""
    faults = []
    readings = before.readings - readings_removed
    quarantined = before.quarantined - sum(delivery.rows_quarantined for delivery in withdrawn)
    for delivery, *_ in loads:
        readings += delivery.readings
        quarantined += delivery.rows_quarantined
        booked = delivery.rows_accepted + delivery.rows_duplicate + delivery.rows_superseded + delivery.rows_quarantined
        if booked != delivery.rows_read:
            faults.append(f"{delivery.name}: {delivery.rows_read} rows read, {booked} accounted for")
    if (readings, quarantined) != (after := _stored(transaction)):
        faults.append(f"the ledger has {readings} readings and {quarantined} bad rows, the files {tuple(after)}")
    if faults:
        raise CheckFailedError("row_balance", "intake", faults)
