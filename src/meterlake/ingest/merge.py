"""Puts readings into `original`, where one is in force for each point and instant, and takes a delivery's out again."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from meterlake.frames import changes as changed
from meterlake.frames.arrays import Array, Timeline, run_lengths, run_starts
from meterlake.frames.changes import Changes
from meterlake.frames.rows import TEXT, Rows
from meterlake.frames.selection import Selection
from meterlake.ingest import activity
from meterlake.ingest.spool import Share
from meterlake.storage import parquet
from meterlake.storage.table_files import Edit, TableFiles

Precedence = tuple[int, int, str, str]
"""Source priority, time of issue, sha256 and id. The greater wins."""


@dataclass(frozen=True)
class MergeTables:
    original: TableFiles
    superseded: TableFiles
    activity: TableFiles
    deliveries: TableFiles
    unrecorded: dict[str, Precedence]
    """Deliveries that are not in the ledger yet."""


@dataclass
class Merged:
    edits: list[Edit]
    changes: Changes
    duplicates: dict[str, Array] = field(default_factory=dict)
    """For each delivery, the line of each reading that the lake already had."""
    removed: int = 0


def _rank(table_sets: MergeTables, rivals: Rows) -> Array:
    """Each row's delivery's place in the order of precedence."""
    column = rivals.columns["delivery_id"]
    names = column.dictionary.to_pylist()
    known = {name: table_sets.unrecorded[name] for name in names if name in table_sets.unrecorded}
    ledger = table_sets.deliveries.read(Selection.whole(set(names) - known.keys()), ["priority", "issued_at", "sha256"])
    for row in parquet.to_records(table_sets.deliveries.table, ledger):
        known[row["delivery_id"]] = row["priority"], row["issued_at"], row["sha256"], row["delivery_id"]
    place = {name: index for index, name in enumerate(sorted(known, key=known.__getitem__))}
    return np.array([place.get(name, -1) for name in names])[column.indices.to_numpy()]


def _values(rows: Rows) -> Array:
    """Numbers that are equal where the readings are."""
    data = rows.columns["data"]
    return data.dictionary_decode().dictionary_encode().indices.to_numpy() if data.type == TEXT else rows["data"]


def _contest(table_sets: MergeTables, rivals: Rows) -> tuple[Array, Rows]:
    """The position of each instant's winner among sorted rivals, and the losers."""
    if not len(rivals):
        return np.zeros(0, np.int64), table_sets.superseded.empty()
    instant = np.cumsum(~rivals.repeats()) - 1
    order = np.lexsort((rivals["line"], _rank(table_sets, rivals), instant))
    starts = run_starts(instant)
    winners = order[starts + run_lengths(starts, len(order)) - 1]
    losers = order[order != winners[instant]]
    return winners, rivals.take(losers).assign(data_in_force=rivals.columns["data"].take(winners[instant[losers]]))


def _repeat_lines(rivals: Rows) -> dict[str, Array]:
    """New readings that equal one which came before them."""
    instant, values, flags = np.cumsum(~rivals.repeats()), _values(rivals), rivals["data_flag"]
    order = np.lexsort((flags, values, instant))
    first = np.zeros(len(order), bool)
    first[order[run_starts(instant[order], values[order], flags[order])]] = True
    repeats = rivals.take(~first & rivals["fresh"])
    column = repeats.columns["delivery_id"]
    order = np.argsort(column.indices.to_numpy(), kind="stable")
    index, lines = column.indices.to_numpy()[order], repeats["line"][order]
    starts = run_starts(index)
    return dict(zip(column.dictionary.take(index[starts]).to_pylist(), np.split(lines, starts[1:]), strict=False))


def add(table_sets: MergeTables, share: Share) -> Merged:
    original, names = table_sets.original, [column.name for column in table_sets.original.table.columns]
    new = parquet.conform(original.table, share.rows())
    held = original.read(changed.selection(changed.from_readings(new)), [])
    clash = new.repeats()
    if len(held):
        timeline = Timeline(held.code, held.time)
        clash |= timeline.before(new.code, new.time) < timeline.through(new.code, new.time)
    if not clash.any():
        return Merged(
            [original.put(new), activity.after_adding(table_sets.activity, new, new)], changed.from_readings(new)
        )

    contested = new.take(clash).instants()
    old = original.read(contested)
    groups = ((old, False), (table_sets.superseded.read(contested, names), False), (new.within(contested), True))
    rivals = Rows.merge(rows.assign(fresh=np.full(len(rows), fresh)) for rows, fresh in groups)
    winners, losers = _contest(table_sets, rivals)
    starts = run_starts(rivals.code, rivals.time)
    wins, was_held = rivals["fresh"][winners], ~rivals["fresh"][starts]
    values, flags = _values(rivals), rivals["data_flag"]
    differs = ~was_held | (values[winners] != values[starts]) | (flags[winners] != flags[starts])

    def entering(mask: Array) -> Rows:
        return Rows.merge([new.outside(contested), rivals.take(winners[mask]).select(names)])

    in_force = entering(wins)
    edits = [
        original.put(in_force, rivals.take(winners[wins & was_held]).instants()),
        table_sets.superseded.put(losers, contested),
        activity.after_adding(table_sets.activity, in_force, entering(~was_held)),
    ]
    return Merged(edits, changed.from_readings(entering(differs)), _repeat_lines(rivals))


def remove(table_sets: MergeTables, delivery_id: str, selection: Selection) -> Merged:
    """Take a delivery's readings out; the next in precedence comes into force."""
    original, names = table_sets.original, [column.name for column in table_sets.original.table.columns]

    def its(rows: Rows) -> Array:
        return pc.equal(rows.columns["delivery_id"].dictionary_decode(), delivery_id).to_numpy(zero_copy_only=False)

    gone = [
        rows.take(its(rows))
        for rows in (table_files.read(selection, ["delivery_id"]) for table_files in (original, table_sets.superseded))
    ]
    vacated, contested = gone[0].instants(), Rows.merge(gone).instants()
    rivals = Rows.merge([original.read(contested - vacated), table_sets.superseded.read(contested, names)])
    rivals = rivals.take(~its(rivals))
    winners, losers = _contest(table_sets, rivals)
    heirs = rivals.take(winners).within(vacated)
    edits = [
        original.put(heirs, vacated),
        table_sets.superseded.put(losers, contested),
        activity.after_removing(table_sets.activity, gone[0], heirs),
    ]
    changes = changed.of(changed.selection(changed.from_readings(gone[0])), f"withdrawal of delivery {delivery_id}")
    return Merged(edits, changes, removed=sum(map(len, gone)))
