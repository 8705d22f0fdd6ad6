"""Puts readings into `original`, where one is in force for each point and instant, and takes a delivery's out again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.core.clock import NEVER
from meterlake.core.json import Json
from meterlake.fjd import stated
from meterlake.frames import changes as changed
from meterlake.frames.arrays import Array, Timeline, run_lengths, run_starts
from meterlake.frames.changes import Changes
from meterlake.frames.rows import TEXT, Rows, among
from meterlake.frames.selection import Selection
from meterlake.ingest.merging import activity, areas
from meterlake.ingest.merging.buffer import Share
from meterlake.storage import parquet
from meterlake.storage.table_files import Edit, TableFiles

Precedence = tuple[int, int, str, str]
"""Source priority, time of issue, sha256 and id. The greater wins."""


@dataclass(frozen=True)
class MergeTables:
    """The tables that a merge of numbers, or of texts, reads and edits."""

    original: TableFiles
    superseded: TableFiles
    activity: TableFiles
    areas: TableFiles | None
    """The files of `point_areas`; None for text points, which no formula sums."""
    deliveries: TableFiles
    unrecorded: dict[str, Precedence]
    """The precedence of each delivery that is not in the ledger yet, by id."""


@dataclass
class Merged:
    """The result of `add` or `remove`: the edits to apply, the readings that changed, and counts for the ledger."""

    edits: list[Edit]
    changes: Changes
    duplicates: dict[str, Array] = field(default_factory=dict)
    """For each delivery, the line of each reading that the lake already had."""
    superseded: dict[str, Array] = field(default_factory=dict)
    """For each delivery, the line of each other new reading that lost to a different value."""
    removed: int = 0
    heirs: Selection = field(default_factory=lambda: Selection.whole([]))
    """The points of which a superseded reading has come into force."""


def precedence(delivery: Mapping[str, Json]) -> Precedence:
    """Return the sort key that decides conflicts for `delivery`, a `Delivery` or a row of `deliveries`."""
    return delivery["priority"], delivery["issued_at"], delivery["sha256"], delivery["delivery_id"]


def _rank(tables: MergeTables, rivals: Rows) -> Array:
    """Return the rank of each of `rivals` by precedence. The highest rank at an instant wins."""
    column = rivals.columns["delivery_id"]
    names = column.dictionary.to_pylist()
    known = {name: tables.unrecorded[name] for name in names if name in tables.unrecorded}
    ledger = tables.deliveries.read(Selection.whole(set(names) - known.keys()), ["priority", "issued_at", "sha256"])
    for row in parquet.to_records(tables.deliveries.table, ledger):
        known[row["delivery_id"]] = precedence(row)
    place = {name: index for index, name in enumerate(sorted(known, key=known.__getitem__))}
    facts = [(place[name], *known[name][:2]) if name in known else (-1, NEVER, NEVER) for name in names]
    rank, priority, issued_at = np.array(facts, np.int64)[column.indices.to_numpy()].T
    return stated.ranks(rivals, rank, priority, issued_at)


def comparable_values(rows: Rows) -> Array:
    """A number for each reading, text ones included, that is the same for equal values."""
    data = rows.columns["data"]
    return data.dictionary_decode().dictionary_encode().indices.to_numpy() if data.type == TEXT else rows["data"]


def _contest(tables: MergeTables, rivals: Rows) -> tuple[Array, Rows]:
    """Resolve the conflicts among the sorted `rivals`, readings that may share a point and instant.

    Returns the position of each instant's winner, and the losers as rows for the table of superseded readings.
    """
    if not len(rivals):
        return np.zeros(0, np.int64), tables.superseded.empty()
    instant = np.cumsum(~rivals.repeats()) - 1
    order = np.lexsort((rivals["line"], _rank(tables, rivals), instant))
    starts = run_starts(instant)
    winners = order[starts + run_lengths(starts, len(order)) - 1]
    losers = order[order != winners[instant]]
    won = rivals.select(["data", "delivery_id", "area"]).take(winners[instant[losers]]).columns
    return winners, rivals.take(losers).assign(
        data_in_force=won["data"], delivery_in_force=won["delivery_id"], area_in_force=won["area"]
    )


def are_repeats(rivals: Rows) -> Array:
    """Whether each reading repeats an earlier one's instant, value, flag and length."""
    instant, values, flags = np.cumsum(~rivals.repeats()), comparable_values(rivals), rivals["data_flag"]
    lengths = stated.lengths(rivals)
    order = np.lexsort((lengths, flags, values, instant))
    first = np.zeros(len(order), bool)
    first[order[run_starts(instant[order], values[order], flags[order], lengths[order])]] = True
    return ~first


def _lines_by_delivery(rows: Rows) -> dict[str, Array]:
    column = rows.columns["delivery_id"]
    order = np.argsort(column.indices.to_numpy(), kind="stable")
    index, lines = column.indices.to_numpy()[order], rows["line"][order]
    starts = run_starts(index)
    return dict(zip(column.dictionary.take(index[starts]).to_pylist(), np.split(lines, starts[1:]), strict=False))


class Compared(NamedTuple):
    same: Selection
    """The spans whose stored readings equal the re-read ones and have no superseded rival, and so need no merge."""
    same_rows: int
    others: Rows


def _equal_cells(one: pa.Array, other: pa.Array) -> Array:
    both_missing = pc.and_(one.is_null(), other.is_null())
    return pc.coalesce(pc.equal(one, other), both_missing).to_numpy(zero_copy_only=False)


def compare(tables: MergeTables, share: Share) -> Compared:
    """Compare the re-read readings in `share` with the stored ones, and separate out those that need merging."""
    if not len(new := parquet.conform(tables.original.table, share.rows())):
        return Compared(Selection.whole([]), 0, new)
    windows = changed.selection(changed.from_readings(new))
    old = tables.original.read(windows)
    if not len(old):
        return Compared(windows.take(slice(0)), 0, new)
    at = np.minimum(Timeline(old.code, old.time).before(new.code, new.time), len(old) - 1)
    twins = old.take(at)
    is_same = (twins.code == new.code) & (twins.time == new.time) & ~new.repeats()
    for name, column in new.columns.items():
        is_same &= _equal_cells(column, twins.columns[name])
    is_gone = among(old.columns["delivery_id"], *tables.unrecorded)
    is_gone[at[is_same]] = False
    unequal = new.select([]).take(~is_same), old.select([]).take(is_gone), tables.superseded.read(windows, [])
    same = windows - Selection.union(rows.instants() for rows in unequal)
    others = new.outside(same)
    return Compared(same, len(new) - len(others), others)


def _area_edits(tables: MergeTables, in_force: Rows, replaced: Selection) -> list[Edit]:
    return (
        areas.after_adding(tables.areas, tables.original, tables.activity, in_force, replaced)
        if tables.areas and len(in_force)
        else []
    )


def add(tables: MergeTables, share: Share) -> Merged:
    """Return the edits that merge the readings in `share` into `original`.

    Where readings share a point and instant, the one of highest precedence is in force and the rest are superseded.
    """
    original = tables.original
    names = [column.name for column in original.table.columns]
    if not len(new := parquet.conform(original.table, share.rows())):
        return Merged([], changed.none())
    changes = changed.from_readings(new)
    held = original.read(changed.selection(changes), [])
    clash = new.repeats()
    if len(held):
        timeline = Timeline(held.code, held.time)
        clash |= timeline.before(new.code, new.time) < timeline.through(new.code, new.time)
    if not clash.any():
        edits = [original.put(new), activity.after_adding(tables.activity, new, new)]
        return Merged(edits + _area_edits(tables, new, Selection.whole([])), changes)

    contested = new.take(clash).instants()
    old = original.read(contested)
    groups = ((old, False), (tables.superseded.read(contested, names), False), (new.within(contested), True))
    rivals = Rows.merge(rows.assign(fresh=np.full(len(rows), fresh)) for rows, fresh in groups)
    winners, losers = _contest(tables, rivals)
    starts = run_starts(rivals.code, rivals.time)
    wins, was_held = rivals["fresh"][winners], ~rivals["fresh"][starts]
    values, flags = comparable_values(rivals), rivals["data_flag"]
    differs = ~was_held | (values[winners] != values[starts]) | (flags[winners] != flags[starts])
    lengths = stated.lengths(rivals)
    differs |= lengths[winners] != lengths[starts]

    def entering(mask: Array) -> Rows:
        return Rows.merge([new.outside(contested), rivals.take(winners[mask]).select(names)])

    in_force, replaced = entering(wins), rivals.take(winners[wins & was_held]).instants()
    edits = [
        *_area_edits(tables, in_force, replaced),
        original.put(in_force, replaced),
        tables.superseded.put(losers, contested),
        activity.after_adding(tables.activity, in_force, entering(~was_held)),
    ]
    repeats = are_repeats(rivals)
    lost = values != np.repeat(values[winners], run_lengths(starts, len(rivals)))
    return Merged(
        edits,
        changed.from_readings(entering(differs)),
        duplicates=_lines_by_delivery(rivals.take(rivals["fresh"] & repeats)),
        superseded=_lines_by_delivery(rivals.take(rivals["fresh"] & ~repeats & lost)),
    )


def remove(tables: MergeTables, delivery_id: str, selection: Selection) -> Merged:
    """Return the edits that remove the readings of `delivery_id` within `selection`.

    Where a removed reading was in force, the superseded reading of highest precedence takes its place.
    """
    original = tables.original
    names = [column.name for column in original.table.columns]

    def from_delivery(rows: Rows) -> Array:
        return pc.equal(rows.columns["delivery_id"].dictionary_decode(), delivery_id).to_numpy(zero_copy_only=False)

    def its_readings(table_files: TableFiles) -> Rows:
        rows = table_files.read(selection, ["delivery_id"])
        return rows.take(from_delivery(rows))

    gone_in_force, gone_superseded = its_readings(original), its_readings(tables.superseded)
    vacated, contested = gone_in_force.instants(), Rows.merge([gone_in_force, gone_superseded]).instants()
    rivals = Rows.merge([original.read(contested - vacated), tables.superseded.read(contested, names)])
    rivals = rivals.take(~from_delivery(rivals))
    winners, losers = _contest(tables, rivals)
    heirs = rivals.take(winners).within(vacated)
    edits = [
        original.put(heirs, vacated),
        tables.superseded.put(losers, contested),
        activity.after_removing(tables.activity, gone_in_force, heirs),
    ]
    changes = changed.of(
        changed.selection(changed.from_readings(gone_in_force)), f"withdrawal of delivery {delivery_id}"
    )
    return Merged(
        edits, changes, removed=len(gone_in_force) + len(gone_superseded), heirs=Selection.of(heirs.keys, heirs.code)
    )
