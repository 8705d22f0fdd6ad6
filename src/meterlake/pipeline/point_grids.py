"""Keeps `point_grids` up to date, and divides work among the grids that points are stored on."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from meterlake.accounting.evaluate import SOURCES, Links
from meterlake.accounting.member_sums import MEMBERS, Memberships
from meterlake.core.clock import FOREVER, GRIDS, NEVER
from meterlake.fjd import supported_grid
from meterlake.fjd.points import Activity
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array
from meterlake.frames.rows import Rows, among, labels
from meterlake.frames.selection import Selection
from meterlake.pipeline import finer_grids, stages
from meterlake.pipeline.journal import Journal
from meterlake.storage import stored_grids, tables
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction

_POINT_SOURCES = ("servicedata", "dial")


def _grids(transaction: Transaction) -> list[str]:
    return [transaction.state.grid, *transaction.state.coarser_grids]


def _places(transaction: Transaction, selection: Selection) -> Array:
    """For each key of `selection`, return the index in `_grids` of the grid that the point is stored on."""
    places, table_files = np.zeros(len(selection.keys), np.int64), transaction.files(tables.POINT_GRIDS)
    if table_files.files and len(selection):
        rows = table_files.read(selection.moved(NEVER, FOREVER))
        for place, grid in enumerate(_grids(transaction)):
            places[rows.code[among(rows.columns["grid"], grid)]] = place
    return places


def slot_lengths(transaction: Transaction, selection: Selection) -> Array:
    """For each key of `selection`, return the nominal slot length of the finest grid that the point is stored on."""
    lengths = np.array([GRIDS[grid] for grid in _grids(transaction)])[_places(transaction, selection)]
    for grid in reversed(transaction.state.finer_grids):
        lengths[finer_grids.members(transaction, grid, selection).code] = GRIDS[grid]
    return lengths


def divide(transaction: Transaction, selection: Selection) -> dict[str, Selection]:
    """For each grid, the finest first, the windows of the points that are stored on it."""
    place = _places(transaction, selection)[selection.code]
    return {grid: selection.take(place == at) for at, grid in enumerate(_grids(transaction))}


class Cuts(NamedTuple):
    """The points and groups that need a grid finer than a day, because a formula over them starts or ends mid-day.

    A tenant who moves out at noon is then billed up to the reading at noon. Each dictionary maps a key to the index in
    `_grids` of the coarsest grid that it may have.
    """

    points: dict[str, int]
    groups: dict[str, int]
    """Groups of members."""


class Recut(NamedTuple):
    """The points and groups of members that may have to move to another grid, because formulas were edited."""

    points: Selection
    groups: Selection


def _cuts(grids: list[str], formulas: TableFiles, terms: TableFiles) -> Cuts:
    validity = ["time_begin", "time_end"]
    needs: dict[str, int] = {}
    for rows in (formulas.read(None, validity), terms.read(None, validity)):
        places = supported_grid.for_validity(grids, formulas.calendar, rows)
        for code in np.flatnonzero(places < len(grids) - 1).tolist():
            key = rows.keys[code].as_py()
            needs[key] = min(int(places[code]), needs.get(key, len(grids)))
    cuts = Cuts({}, {})
    every_term = terms.read() if needs else None
    for place in sorted(set(needs.values()), reverse=True):
        assert every_term is not None
        readers = {key for key, needed in needs.items() if needed == place}
        seen = set(readers)
        while readers:
            read, readers = every_term.within(Selection.whole(sorted(readers))), set()
            for source in SOURCES:
                operands = Links.of(read, source).keys.to_pylist()
                if source in _POINT_SOURCES:
                    cuts.points.update(dict.fromkeys(operands, place))
                elif source == MEMBERS:
                    cuts.groups.update(dict.fromkeys(operands, place))
                else:
                    readers |= {source + keyset.SEPARATOR + key for key in operands} - seen
            seen |= readers
    return cuts


def cuts_by_formulas(transaction: Transaction) -> tuple[Cuts, Recut]:
    compiled, before = (tables.FORMULAS, tables.NAMED_TERMS), Cuts({}, {})
    after = _cuts(_grids(transaction), *map(transaction.files, compiled)) if transaction.state.auto_grid else before
    has_moved = transaction.has_changed(tables.FORMULA_MEMBERS.name)
    if not any(transaction.has_changed(table.name) for table in compiled):
        before = after
    elif transaction.state.auto_grid:
        before = _cuts(_grids(transaction), *map(transaction.published, compiled))
    points, groups = ({key for key, _ in old.items() ^ new.items()} for old, new in zip(before, after, strict=True))
    if has_moved:
        groups |= {*before.groups, *after.groups}
    return after, Recut(Selection.whole(sorted(points)), Selection.whole(sorted(groups)))


def _by_readings(grids: list[str], original: TableFiles, job: tuple[Selection, Array]) -> tuple[pa.Array, Array]:
    return job[0].keys, supported_grid.for_readings(grids, original, job[1], job[0])


def _lower_by_readings(transaction: Transaction, places: Array, windows: Selection, activity: Activity) -> None:
    units = (unit for run in activity.plan(windows.take(places[windows.code] > 0), transaction) for unit in run)
    jobs = ((unit, places[keyset.locate(windows.keys, unit.keys)]) for unit in units)
    work = partial(_by_readings, _grids(transaction), transaction.files(tables.ORIGINAL))
    for keys, found in transaction.workers.map(work, jobs):
        np.minimum.at(places, keyset.locate(windows.keys, keys), found)


def _wanted(transaction: Transaction, changed: Selection, activity: Activity, stored: Array, cuts: Cuts) -> Array:
    files, grids, points = transaction.files, _grids(transaction), changed.moved(NEVER, FOREVER)
    places = supported_grid.at_most(grids, files(tables.POINT_SETTINGS), files(tables.REPAIRS), activity, points)
    for place in {*cuts.points.values(), *cuts.groups.values()} if places.any() else ():
        named, groups = (Selection.whole([key for key, at in own.items() if at == place]) for own in cuts)
        code = (named | Memberships.load(transaction).points(groups)).on(changed.keys).code
        places[code] = np.minimum(places[code], place)
    _lower_by_readings(transaction, places, changed, activity)
    # Unchanged readings never need a finer grid than the stored one, but they may rule out a coarser one.
    rest = points.take((places > stored)[points.code]) - changed
    rest = rest.clip(activity.first[rest.code], activity.last[rest.code] + 1)
    _lower_by_readings(transaction, places, rest, activity)
    return places


def update(transaction: Transaction, changed: Selection, activity: Activity, journal: Journal, cuts: Cuts) -> Selection:
    """Choose the grid of each `changed` point, and return the points that moved to another grid.

    The figures of those points are removed, so the caller must rebuild them over all time.
    """
    if not transaction.state.auto_grid:
        return Selection.whole([])
    stored = _places(transaction, changed)
    places = _wanted(transaction, changed, activity, stored, cuts)
    if not len(code := np.flatnonzero(places != stored)):
        return Selection.whole([])
    moved, coarse = Selection.of(changed.keys, code), code[places[code] > 0]
    grid = labels(_grids(transaction), places[coarse].astype(np.int32))
    base, coarser = transaction.state.grid, transaction.state.coarser_grids
    with stages.running(transaction, stages.choice_of_grid(base, coarser)):
        transaction.put(tables.POINT_GRIDS, Rows.of(changed.keys, coarse, np.zeros(len(coarse)), grid=grid), moved)
        by_grid = map(transaction.files, stages.depending_on_grid(base, coarser))
        for name, applied in transaction.apply(one.put(one.empty(), moved) for one in by_grid).items():
            journal.note(name, applied)
    for own in coarser:
        was_there = Selection.of(changed.keys, code[stored[code] == _grids(transaction).index(own)])
        _note_usage(transaction, journal, own, journal.touched[tables.figures("servicedata", own).name] & was_there)
    return moved


def _note_usage(transaction: Transaction, journal: Journal, own: str, touched: Selection) -> None:
    for finer in _grids(transaction)[: _grids(transaction).index(own)]:
        journal.note_following(tables.figures("servicedata", finer).name, transaction.calendar.align(own, touched))


def note_spread(transaction: Transaction, journal: Journal) -> None:
    """Note in `journal` that the finer tables changed wherever the coarse slots that they spread have changed."""
    state = transaction.state
    for own in state.coarser_grids:
        if len(slots := journal.touched[tables.stored_fjd(own).name]):
            journal.note_following(tables.fjd(state.grid).name, transaction.calendar.align(own, slots))
        if stored_grids.spreads(transaction):
            usage = journal.touched[tables.figures("servicedata", own).name]
            _note_usage(transaction, journal, own, divide(transaction, usage)[own])
