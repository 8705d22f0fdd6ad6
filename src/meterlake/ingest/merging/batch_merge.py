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
from meterlake.ingest.conversion import raw_tables
from meterlake.ingest.files.read_result import ReadResult
from meterlake.ingest.merging import activity, areas, merge, pending, shard_growth
from meterlake.ingest.merging.buffer import Buffers, RowBuffer, Share
from meterlake.storage import shards
from meterlake.storage.schema import Table
from meterlake.storage.shards import Shard
from meterlake.storage.table_files import Edit
from meterlake.storage.tables import (
    DELIVERIES,
    ORIGINAL,
    ORIGINAL_TEXT,
    POINT_ACTIVITY,
    POINT_AREAS,
    QUARANTINE,
    SUPERSEDED,
)
from meterlake.storage.transaction import Transaction

LISTED_POINTS = 100
"""In a lake of several shards, the most new points that each shard lists by name."""


class Load(NamedTuple):
    """An accepted delivery, and what was read from it."""

    delivery: Delivery
    result: ReadResult
    restored_from: Delivery | None = None
    """Its row in the ledger of the lake that is being restored."""


class Merged(NamedTuple):
    """The result of merging a batch: the changes to its points' readings, and the points that are new."""

    changes: Changes
    """The changes to give to the build. Empty in a lake of several shards, where they wait in `pending`."""
    new_points: list[str]
    new_count: int


class _Shares(NamedTuple):
    """One shard's part of a batch."""

    numbers: list[Share]
    texts: list[Share]


class _MergedShard(NamedTuple):
    changes: Changes
    additions: list[merge.Merged]
    """The results of `merge.add`, with their edits and changes left out to keep them small."""
    removed: int
    has_lost_readings: bool
    new_points: list[str]
    new_count: int


class _Stored(NamedTuple):
    readings: int
    quarantined: int


def merge_batch(
    transaction: Transaction, buffers: Buffers, loads: list[Load], withdrawn: list[Delivery], cause: str
) -> Merged:
    """Merge the readings in `buffers` into the lake, remove those of `withdrawn`, and return what changed.

    This empties `buffers`, and sets the counts of accepted, duplicate and superseded rows on each of `loads`.
    """
    before, tables = _stored(transaction), (buffers.numbers, buffers.texts)
    precedence = {delivery.delivery_id: merge.precedence(delivery) for delivery, *_ in loads}
    shard_growth.fit(transaction, tables)
    jobs = defaultdict(
        lambda: _Shares([], []), {at: _Shares([], []) for at in range(shards.count(transaction)) if withdrawn}
    )
    workers = transaction.workers.count if shards.count(transaction) == 1 else 1
    for kind, buffer in enumerate(tables):
        for share in buffer.shares(workers, bounds=transaction.state.shard_bounds):
            jobs[shards.number_of(transaction, share.low)][kind].append(share)
    merged = list(
        shards.run(transaction, partial(_merge_shard, withdrawn, precedence, cause), jobs, "Merging readings")
    )
    del jobs
    for buffer in tables:
        buffer.back_to(0)
    if any(one.has_lost_readings for one in merged):
        transaction.state.point_count = None
    _write_other_rows(transaction, loads, withdrawn)
    _count_rows(loads, [outcome for one in merged for outcome in one.additions])
    _check_balance(transaction, before, loads, withdrawn, sum(one.removed for one in merged))
    new_points = [key for one in merged for key in one.new_points]
    return Merged(changed.merge(one.changes for one in merged), new_points, sum(one.new_count for one in merged))


def _merge_shard(
    withdrawn: list[Delivery], precedence: dict[str, merge.Precedence], cause: str, shard: Transaction, shares: _Shares
) -> _MergedShard:
    others, same, same_rows = RowBuffer(shard.store.scratch), Selection.whole([]), 0
    if precedence and precedence == {delivery.delivery_id: merge.precedence(delivery) for delivery in withdrawn}:
        same, same_rows = _drop_unchanged(shard, shares.numbers, others, precedence)
        shares = shares._replace(numbers=list(others.shares(shard.workers.count)))
    removals = _remove_readings(shard, withdrawn, precedence, same)
    additions = []
    for table, own in zip((ORIGINAL, ORIGINAL_TEXT), shares, strict=True):
        additions += _apply(shard, shard.workers.map(partial(merge.add, _tables(shard, table, precedence)), own))
    others.back_to(0)
    changes = changed.merge(outcome.changes for outcome in (*removals, *additions))
    known = shard.published(POINT_ACTIVITY).read(Selection.whole(changes.keys), [])
    fresh = np.setdiff1d(changes.code, known.on(changes.keys).code)
    listed = fresh[:LISTED_POINTS] if isinstance(shard, Shard) else fresh
    return _MergedShard(
        pending.hand_over(shard, changed.of(changed.selection(changes), cause) if cause else changes),
        [replace(outcome, changes=changed.none()) for outcome in additions],
        same_rows + sum(outcome.removed for outcome in removals),
        bool(removals),
        changes.keys.take(listed).to_pylist(),
        len(fresh),
    )


def _tables(transaction: Transaction, table: Table, precedence: dict[str, merge.Precedence]) -> merge.MergeTables:
    return merge.MergeTables(
        original=transaction.files(table),
        superseded=transaction.files(SUPERSEDED[table.name]),
        activity=transaction.files(POINT_ACTIVITY),
        areas=transaction.files(POINT_AREAS) if table == ORIGINAL else None,
        deliveries=transaction.files(DELIVERIES),
        unrecorded=precedence,
    )


def _apply(transaction: Transaction, outcomes: Iterable[merge.Merged]) -> list[merge.Merged]:
    """Apply the edits of `outcomes` as they come, and return the outcomes without them, as edits can be large."""
    kept = []

    def edits() -> Iterator[Edit]:
        for outcome in outcomes:
            kept.append(replace(outcome, edits=[]))
            yield from outcome.edits

    transaction.apply(edits())
    return kept


def _drop_unchanged(
    transaction: Transaction, shares: list[Share], others: RowBuffer, precedence: dict[str, merge.Precedence]
) -> tuple[Selection, int]:
    """Compare re-read readings in `shares` with the stored ones, and put those that need merging into `others`.

    This is for a batch that only reads deliveries again. Returns the selection and the count of the unchanged readings,
    which stay as they are, so that no figure is built again for them.
    """
    same, count = [Selection.whole([])], 0
    for compared in transaction.workers.map(partial(merge.compare, _tables(transaction, ORIGINAL, precedence)), shares):
        same.append(compared.same)
        count += compared.same_rows
        others.add(compared.others.compact())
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
        activity.find_ends(transaction, emptied := Selection.whole(emptied.compact().keys))
        areas.after_removing(transaction, emptied, Selection.union(outcome.heirs for outcome in outcomes))
    return outcomes


def _write_other_rows(transaction: Transaction, loads: list[Load], withdrawn: list[Delivery]) -> None:
    """Remove the rows of `withdrawn` from the quarantine and the raw tables, and add those of `loads`."""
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
            # A restore merges together files that arrived apart, so a row that was corrected later would count as
            # superseded on arrival. Keep the original counts.
            delivery.rows_duplicate = old.rows_duplicate
            delivery.rows_superseded = old.rows_superseded
        delivery.rows_accepted = result.rows_sound - delivery.rows_duplicate - delivery.rows_superseded


def _stored(transaction: Transaction) -> _Stored:
    readings = sum(transaction.tables[table.name].rows for table in (ORIGINAL, ORIGINAL_TEXT, *SUPERSEDED.values()))
    return _Stored(readings, transaction.tables[QUARANTINE.name].rows)


def _check_balance(
    transaction: Transaction, before: _Stored, loads: list[Load], withdrawn: list[Delivery], readings_removed: int
) -> None:
    """Raise CheckFailedError unless the tables have changed, since `before`, by the row counts in the ledger."""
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
