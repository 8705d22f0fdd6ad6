"""Brings `fjd_overlaps` up to date with a change."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from meterlake.core.clock import SECOND
from meterlake.core.data_types import INTERVALS
from meterlake.core.json import Json
from meterlake.core.quality import Flag
from meterlake.fjd import stated
from meterlake.fjd.overlaps import coverage, evidence, lengths
from meterlake.fjd.overlaps.coverage import Pieces
from meterlake.fjd.overlaps.lengths import INSIDE, LONGEST_RUN, SIDE, Intervals
from meterlake.fjd.points import Points, ScreeningInputs
from meterlake.fjd.series import CONTEXT, Margins, Series, open_ended, series_of
from meterlake.frames.arrays import Array, Timeline, expand, run_lasts, run_lengths, run_starts
from meterlake.frames.compare import differing
from meterlake.frames.rows import Rows, among, labels, optional
from meterlake.frames.selection import Selection
from meterlake.storage import parquet
from meterlake.storage.table_files import Edit, TableFiles
from meterlake.storage.tables import OVERLAPS

REACH = evidence.VOTERS + coverage.BESIDE + 4
"""How far an interval can affect others, in multiples of its length, through votes and chains of overlaps."""
_KINDS = ("whole", "part", "replaced", "note")
_COLUMNS = ["data", "data_flag", "delivery_id"]
_STATED = ["interval_seconds", "row_issued_at"]


@dataclass(frozen=True)
class Ledger:
    superseded: TableFiles
    deliveries: TableFiles
    precedence: Callable[[Mapping[str, Json]], tuple[Json, ...]]


class Updated(NamedTuple):
    edit: Edit
    moved: Selection
    """Where readings come into use or leave it, or have another length."""


def _deliveries_of(rows: Rows) -> Array:
    """A number for each row's delivery."""
    column = rows.columns["delivery_id"]
    return column.dictionary.dictionary_encode().indices.to_numpy()[column.indices.to_numpy()]


def _out_of_order(rows: Rows, points: Points) -> Array:
    """The codes of the points whose deliveries interleave, or follow each other sooner than a cycle."""
    delivery = _deliveries_of(rows)
    starts = run_starts(rows.code, delivery)
    pairs, count = np.unique(rows.code[starts].astype(np.int64) << 32 | delivery[starts], return_counts=True)
    seams = starts[1:][rows.code[starts[1:]] == rows.code[starts[1:] - 1]] - 1
    steps = np.diff(rows.time, append=0) * (np.diff(rows.code, append=-1) == 0)
    usual = points.setting("collect_cycle", rows.code[seams], rows.time[seams]).astype(np.int64) * SECOND
    for offset in range(-SIDE, SIDE + 1):
        near = np.clip(seams + offset, 0, len(rows) - 1)
        usual = np.maximum(usual, steps[near] * (rows.code[near] == rows.code[seams]))
    return np.r_[pairs[count > 1] >> 32, rows.code[seams[steps[seams] < INSIDE * usual]]]


def _overrunning(rows: Rows, points: Points, original: TableFiles, segments: Selection) -> Array:
    """The codes of the points where a stated length reaches over the stamp of another of these readings."""
    stating = stated.read(original, segments, ["interval_seconds"])
    if not len(stating):
        return stating.code
    length, timeline = stated.lengths(stating), Timeline(rows.code, rows.time)
    begin = np.where(points.end_stamped[stating.code], stating.time - length + 1, stating.time)
    return stating.code[timeline.before(stating.code, begin + length) - timeline.before(stating.code, begin) > 1]


def _reach_of(rows: Rows, touching: Selection) -> Selection:
    rows = rows.take(touching.overlaps(rows.code, rows["reach_begin"], rows["reach_end"] + 1))
    return Selection.of(rows.keys, rows.code, rows["reach_begin"], rows["reach_end"] + 1)


class _Update:
    def __init__(self, inputs: ScreeningInputs, ledger: Ledger, points: Points) -> None:
        self.inputs, self.ledger, self.points = inputs, ledger, points
        self.margins = Margins(points)
        self.scopes: list[Selection] = []
        """Where `found` replaces the stored rows."""
        self.found = [inputs.overlaps.empty().on(points.keys)]

    def _load(self, windows: Selection, names: list[str]) -> tuple[Rows, Series]:
        segments = open_ended(self.margins.padded(windows), self.points)
        rows = self.inputs.original.read(segments, names)
        return rows, series_of(rows, segments)

    def _with_context(self, series: Series, windows: Selection) -> tuple[Selection, Array, Array]:
        """The windows with the readings on each side, and the codes of the points that lack some before, and after."""
        loaded = windows & series.segments
        wider, before, after = series.around(loaded, CONTEXT)
        return wider.merged() | windows, loaded.code[before], loaded.code[after]

    def suspect(self, changed: Selection) -> Selection:
        """Select the surroundings of `changed` for the points whose deliveries may overlap there."""
        suspects = [changed.take(slice(0))]
        while len(changed):
            rows, series = self._load(changed, _COLUMNS)
            near, before, after = self._with_context(series, changed)
            short = self.margins.widen(before, after)
            near = near.take(~short[near.code])
            stored = self.inputs.overlaps.read_reaching(near)
            codes = _out_of_order(rows, self.points), self.ledger.superseded.read(near, []).code, stored.code
            overrunning = _overrunning(rows, self.points, self.inputs.original, series.segments)
            suspects.append(near.take(np.isin(near.code, np.concatenate([*codes, overrunning]))))
            changed = changed.take(short[changed.code])
        return Selection.union(suspects)

    def _ranked(self, in_force: Rows, segments: Selection) -> Rows:
        """Merge the superseded readings into `in_force`, and add each row's rank and its delivery's time range."""
        parts = (self.ledger.superseded.read(segments, _COLUMNS + _STATED), False), (in_force, True)
        rows = Rows.merge(part.assign(in_force=np.full(len(part), flag)) for part, flag in parts)
        column, deliveries = rows.columns["delivery_id"], self.ledger.deliveries
        names = column.dictionary.to_pylist()
        wanted = ["priority", "issued_at", "sha256", "first_time", "last_time"]
        entries = parquet.to_records(deliveries.table, deliveries.read(Selection.whole(names), wanted))
        facts = {
            entry["delivery_id"]: (
                rank,
                entry["first_time"] or 0,
                entry["last_time"] or 0,
                entry["priority"],
                entry["issued_at"],
            )
            for rank, entry in enumerate(sorted(entries, key=self.ledger.precedence), 1)
        }
        table = np.array([facts.get(name, (0,) * 5) for name in names], np.int64).reshape(-1, 5)
        rank, first, last, priority, issued_at = table[column.indices.to_numpy()].T.copy()
        rank = stated.ranks(rows, rank, priority, issued_at)
        order, repeats = np.arange(len(rows)), rows.repeats()
        tied = np.flatnonzero(repeats | np.roll(repeats, -1))
        sort_keys = stated.lengths(rows), rows["data"], rows["in_force"], rank, np.cumsum(~repeats)
        order[tied] = tied[np.lexsort([key[tied] for key in sort_keys])]
        order = order[run_lasts(rows.code[order], rows.time[order], rank[order])]
        return rows.assign(rank=rank, first_time=first, last_time=last).take(order)

    def _has_too_little(self, rows: Rows, series: Series, needed: Selection) -> Array:
        """Flag the points that have to be loaded again, and widen the margins that were too narrow.

        Beyond the loaded segments, a delivery may have more readings that affect its spacing.
        """
        segments, has_grown = series.segments, np.zeros(len(needed.keys), bool)
        has_grown[(needed - segments).code] = True
        wider, before, after = self._with_context(series, needed.take(~has_grown[needed.code]))
        order = np.lexsort((rows["rank"], rows.code))
        starts = run_starts(rows.code[order], rows["rank"][order])
        count = run_lengths(starts, len(order))
        few = np.minimum(count, LONGEST_RUN + 1)
        firsts, lasts = order[expand(starts, few)], order[expand(starts + count - few, few)]
        firsts = firsts[rows["first_time"][firsts] < segments.begin[np.searchsorted(segments.code, rows.code[firsts])]]
        lasts = lasts[rows["last_time"][lasts] >= segments.end[np.searchsorted(segments.code, rows.code[lasts])]]

        def where_it_matters(index: Array) -> Array:
            index = index[stated.lengths(rows)[index] == 0]
            return rows.code[index[wider.contains(rows.code[index], rows.time[index])]]

        before, after = np.r_[before, where_it_matters(firsts)], np.r_[after, where_it_matters(lasts)]
        return self.margins.widen(before, after) | has_grown

    def resolve(self, near: Selection) -> None:
        """Work the overlaps out again wherever a change in `near` can bear on them."""
        stored = self.inputs.overlaps
        # The readings in the context need a run of their own delivery beyond them, about as many again.
        self.margins.before, self.margins.after = 2 * self.margins.before, 2 * self.margins.after
        scope = near | _reach_of(stored.read_reaching(near), near)
        needed = (scope | _reach_of(stored.read_reaching(scope), scope)).hull()
        while len(near):
            in_force, series = self._load(needed, _COLUMNS + _STATED)
            short = np.zeros(len(near.keys), bool)
            if len(in_force):
                rows = self._ranked(in_force, series.segments)
                intervals = lengths.measure(rows, self.points, stored.calendar)
                contested = intervals.contested()
                reaches = self._listed(rows, intervals, _notes(intervals, contested), "note")
                scope |= _reach_of(reaches, near)
                needed = (
                    needed | scope | _reach_of(reaches, scope) | _reach_of(stored.read_reaching(scope), scope)
                ).hull()
                short = self._has_too_little(rows, series, needed)
                found = self._rows(rows, intervals, contested & ~short[intervals.code])
                self.found.append(found.within(scope))
            self.scopes.append(scope.take(~short[scope.code]))
            near, scope, needed = (part.take(short[part.code]) for part in (near, scope, needed))

    def _rows(self, rows: Rows, intervals: Intervals, contested: Array) -> Rows:
        decisions = evidence.decide(intervals, contested)
        aside = self.points.repairs_of("set_aside")
        unused = Selection.of(aside.keys, aside.code, aside.time, aside["time_end"])
        usable = ~unused.contains(intervals.code, rows.time[intervals.row])
        notes = _notes(intervals, decisions.by_values & ~(decisions.whole & usable))
        pieces = coverage.pieces(rows.keys, intervals, decisions, usable)
        return Rows.merge([self._listed(rows, intervals, notes, "note"), self._listed(rows, intervals, pieces)])

    def _listed(self, rows: Rows, intervals: Intervals, pieces: Pieces, kind: str = "") -> Rows:
        """Rows of `fjd_overlaps`, with time running forward again."""
        source, code = rows.take(intervals.row[pieces.interval]), intervals.code[pieces.interval]
        backwards = self.points.end_stamped[code]
        time = np.where(backwards, -pieces.begin, pieces.begin)
        length = pieces.end - pieces.begin
        is_part = length < pieces.length
        share = np.where(intervals.is_rate[pieces.interval], 1, length / pieces.length)
        in_own_unit = intervals.value[pieces.interval] / self.points.setting("unit_factor", code, time - backwards)
        data = np.where(is_part, in_own_unit * share, source["data"])
        kinds = (
            np.full(len(code), _KINDS.index(kind))
            if kind
            else np.where(pieces.counts, is_part, _KINDS.index("replaced"))
        )
        winner = rows.columns["delivery_id"].take(pa.array(intervals.row[pieces.winner], mask=pieces.winner < 0))
        reach = REACH * pieces.length
        listed = Rows.of(
            rows.keys,
            code,
            time,
            kind=labels(_KINDS, kinds),
            time_begin=time - length * backwards,
            time_end=time + length * ~backwards,
            data=optional(data),
            data_flag=np.where(is_part, np.int8(Flag.ESTIMATED), source["data_flag"]),
            interval_seconds=pieces.length / SECOND,
            delivery_id=source.columns["delivery_id"],
            replaced_by=winner,
            reach_begin=source.time - reach,
            reach_end=source.time + reach,
        )
        return parquet.conform(OVERLAPS, listed).sorted()


def _notes(intervals: Intervals, mask: Array) -> Pieces:
    index = np.flatnonzero(mask)
    begin, length = intervals.begin[index], intervals.length[index]
    return Pieces(index, begin, begin + length, np.zeros(len(index), bool), length, np.full(len(index), -1))


def update(inputs: ScreeningInputs, ledger: Ledger, changed: Selection) -> Updated:
    points = Points(inputs, changed)
    is_interval = points.are(*INTERVALS)[changed.code]
    run = _Update(inputs, ledger, points)
    run.resolve(run.suspect(changed.take(is_interval)))
    scope = Selection.union([changed.take(~is_interval), *run.scopes])
    old, new = inputs.overlaps.read(scope), Rows.merge(run.found)
    different = differing(old, new, list(new.columns)).instants()
    was, now = (rows.take(~among(rows.columns["kind"], "note")) for rows in (old, new))
    moved = differing(was, now, ["kind", "time_begin", "time_end", "data", "data_flag", "interval_seconds"])
    return Updated(inputs.overlaps.put(new.within(different), different), moved.instants())
