"""Keeps `point_areas`: which area each point's readings name, and from when.

A reading that names no area says nothing about it. A move counts from the start of the day on which the new area is
first named; of several moves in a day, the last counts.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.core.clock import NEVER
from meterlake.fjd.points import Activity, filled
from meterlake.frames import work_units
from meterlake.frames.arrays import Array, run_lasts, run_starts
from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.storage.table_files import Edit, TableFiles
from meterlake.storage.tables import ORIGINAL, POINT_ACTIVITY, POINT_AREAS
from meterlake.storage.transaction import Transaction


def _names(rows: Rows) -> pa.Array:
    return rows.columns["area"].dictionary_decode().fill_null("")


def _numbered(rows: Rows) -> Array:
    return _names(rows).dictionary_encode().indices.to_numpy()


def _switches(readings: Rows) -> Rows:
    """Return, from sorted `readings`, each point's first and those whose area may differ from the one before."""
    area = readings.columns["area"]
    is_plain = area.null_count == len(area) or (len(area.dictionary) == 1 and not area.null_count)
    varying = [] if is_plain else [area.indices.fill_null(-1).to_numpy()]
    return readings.select(["area"]).take(run_starts(readings.code, *varying))


def _stretches(readings: Rows, calendar: Calendar) -> Rows:
    """Return the rows of `point_areas` for some points, given all their `readings` or all their `_switches`."""
    rows = _switches(readings)
    if not len(rows := rows.take(_names(rows).to_numpy(zero_copy_only=False) != "")):
        return rows
    day = calendar.floor("1d", rows.time)
    rows = Rows(rows.keys, rows.code, day, rows.columns).take(run_lasts(rows.code, day))
    rows = rows.take(run_starts(rows.code, _numbered(rows)))
    is_first = np.r_[True, rows.code[1:] != rows.code[:-1]]
    begin, end = pa.array(rows.time, mask=is_first), pa.array(np.roll(rows.time, -1), mask=np.roll(is_first, -1))
    return Rows(rows.keys, rows.code, np.zeros(len(rows), np.int64), rows.columns).assign(
        time_begin=begin, time_end=end
    )


def _whole(rows: Rows) -> Selection:
    return Selection.of(rows.keys, rows.code)


def _latest(stored: Rows, rows: Rows) -> tuple[Array, Array]:
    """For each of `rows`, return whether it names its point's latest area in `stored`, and when that area began.

    A row without an area agrees with a point that has none.
    """
    last = stored.take(run_lasts(stored.code)) if len(stored) else stored
    place = np.full(len(rows.keys), len(last))
    place[last.code] = np.arange(len(last))
    names = pa.concat_arrays([_names(last), pa.array([""])]).take(place[rows.code])
    begin = np.append(filled(last, "time_begin", NEVER), NEVER)[place[rows.code]]
    return pc.equal(_names(rows), names).to_numpy(zero_copy_only=False), begin


def _history(original: TableFiles, activity: TableFiles, points: Selection, new: Rows, replaced: Selection) -> Rows:
    """Compute the rows of `point_areas` for `points`, from their stored readings, less `replaced`, and `new`.

    The readings are read a few days at a time, to bound the memory.
    """
    heard, found = Activity.load(activity, points), [new.take(slice(0, 0))]
    for run in work_units.plan(points, original.calendar, 1, heard.spacing, first=heard.first, last=heard.last):
        for unit in run:
            found.append(_switches(Rows.merge([original.read(unit, ["area"]).outside(replaced), new.within(unit)])))
    return _stretches(Rows.merge(found), original.calendar)


def after_adding(
    areas: TableFiles, original: TableFiles, activity: TableFiles, in_force: Rows, replaced: Selection
) -> list[Edit]:
    """Return the edits to `point_areas` for the readings now `in_force`; none if they only confirm what is stored.

    `replaced` selects the instants at which stored readings have been superseded.
    """
    sent = _switches(in_force)
    is_named = _names(sent).to_numpy(zero_copy_only=False) != ""
    if areas.is_empty and not is_named.any():
        return []
    agrees, begin = _latest(areas.read(_whole(sent)), sent)
    has_replaced = np.isin(sent.code, replaced.on(sent.keys).code)
    is_news = (is_named | has_replaced) & (~agrees | (original.calendar.floor("1d", sent.time) <= begin))
    if not len(points := _whole(sent.take(is_news))):
        return []
    new = in_force.select(["area"]) if original.holding(points) else sent
    return [areas.put(_history(original, activity, points, new, replaced), points)]


def after_removing(transaction: Transaction, points: Selection, with_heirs: Selection) -> None:
    """Update `point_areas` after readings of `points` were removed. Call this after `activity.find_ends`.

    A point is skipped if it has had one area, which its newest reading still names, unless it is in `with_heirs`: the
    points of which a superseded reading has come back into force.
    """
    areas = transaction.files(POINT_AREAS)
    stored, newest = areas.read(points), transaction.files(POINT_ACTIVITY).read(points, ["area"])
    agrees, begin = _latest(stored, newest)
    doubtful = (points - _whole(newest.take(agrees & (begin == NEVER)))) | (with_heirs & _whole(stored))
    if len(doubtful := doubtful.compact()) and (len(stored) or not agrees.all()):
        _find_again(transaction, doubtful)


def find_all(transaction: Transaction) -> None:
    """Compute `point_areas` for every point, in a lake that was written without that table."""
    if len(points := _whole(transaction.files(POINT_ACTIVITY).read(None, []))):
        _find_again(transaction, points)


def _find_again(transaction: Transaction, points: Selection) -> None:
    original, activity = transaction.files(ORIGINAL), transaction.files(POINT_ACTIVITY)
    rows = _history(original, activity, points, original.empty().select(["area"]), Selection.whole([]))
    transaction.put(POINT_AREAS, rows, points)
