"""Records each change to the total of a day that was already closed, with its cause."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.core.clock import DAY, FOREVER, NEVER
from meterlake.core.results import MovedTotal
from meterlake.frames import changes as changed
from meterlake.frames import keys as keyset
from meterlake.frames import work_units
from meterlake.frames.arrays import Timeline
from meterlake.frames.calendar import to_date
from meterlake.frames.changes import Changes
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.rows import Rows, labels, optional
from meterlake.frames.selection import Selection
from meterlake.storage import tables
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction


def _restated(old: TableFiles, new: TableFiles, months: TableFiles, selection: Selection) -> Rows:
    """Only keys that had figures before count: a first load restates nothing."""
    known = months.read(selection.moved(NEVER, FOREVER), []).code
    return _moved(old, new, selection.take(np.isin(selection.code, known)))


def moved_totals(transaction: Transaction, layer: str, touched: Selection) -> list[MovedTotal]:
    """Each day's total, closed or not, that the transaction changes."""
    daily = tables.figures(layer, "1d")
    days = _moved(transaction.published(daily), transaction.files(daily), touched)
    subjects, dates = (
        map(keyset.label, days.joined_keys().to_pylist()),
        map(to_date, transaction.calendar.days(days.time)),
    )
    rows = zip(
        subjects, dates, *(days.columns[name].to_pylist() for name in ("old_value", "new_value", "change")), strict=True
    )
    return [
        MovedTotal(layer=layer, subject=subject, day=day, old_value=old, new_value=new, change=change)
        for subject, day, old, new, change in rows
    ]


def _moved(old: TableFiles, new: TableFiles, selection: Selection) -> Rows:
    before, after = old.read(selection, ["data_value"]), new.read(selection, ["data_value"])
    days = Rows.merge([before.select([]), after.select([])])
    days = days.take(~days.repeats())
    timeline, values = Timeline(days.code, days.time), np.full((2, len(days)), np.nan)
    for side, rows in enumerate((before, after)):
        values[side, timeline.before(rows.code, rows.time)] = rows["data_value"]
    change = np.nan_to_num(values[1]) - np.nan_to_num(values[0])
    moved = ~(np.abs(values[1] - values[0]) <= 1e-9 * np.abs(values).max(axis=0, initial=1e-3))
    return days.assign(old_value=optional(values[0]), new_value=optional(values[1]), change=change).take(moved)


def _causes(days: Rows, changes: Changes) -> pa.Array:
    """For each day, the changes of its key that touch it, or else the nearest one."""
    changes = changes.on(days.keys)
    if not len(changes):
        return labels(["rebuild"], np.zeros(len(days)))
    timeline, until = Timeline(changes.code, changes.time), changes["until"]
    first, end = np.searchsorted(changes.code, days.code), np.searchsorted(changes.code, days.code, "right")
    low, high = timeline.before(days.code, days.time), timeline.before(days.code, days.time + DAY)
    behind = np.where(low > first, days.time - until[low - 1], FOREVER)
    ahead = np.where(high < end, changes.time.take(high, mode="clip") - days.time - DAY, FOREVER)
    earlier = (behind < 0) | ((low == high) & (behind <= ahead) & (behind < FOREVER))
    low, high = low - earlier, high + ((low == high) & ~earlier & (ahead < FOREVER))
    lasting = np.where((first < end) & (until.take(first, mode="clip") > days.time) & (first < low), first, -1)
    cause = changes.columns["cause"]
    index, names = np.r_[cause.indices.to_numpy(), -1], [*cause.dictionary.to_pylist(), ""]
    simple = (high - low == 1) & (lasting < 0)
    chosen = index[np.where(simple, low, -1)]
    for row in np.flatnonzero(~simple).tolist():
        found = [*index[low[row] : high[row]].tolist(), *index[lasting[row : row + 1][lasting[row : row + 1] >= 0]]]
        chosen[row] = len(names)
        names.append(changed.join_causes(names[at] for at in found) or "rebuild")
    return labels(names, chosen)


def record(
    transaction: Transaction, layer: str, touched: Selection, changes: Changes, closed_before: int, now: int
) -> int:
    """Returns how many days of keys were restated."""
    daily, monthly = tables.figures(layer, "1d"), tables.figures(layer, "1mo")
    closed, old, months = (
        touched.clip(NEVER, closed_before),
        transaction.published(daily),
        transaction.published(monthly),
    )
    if not len(closed) or not months.files:
        return 0
    parts = work_units.on_grid(closed, transaction.calendar, transaction.workers.count, "1d", "1d")
    table_files, edits = transaction.files(tables.RESTATEMENTS), []
    for days in filter(len, transaction.workers.map(partial(_restated, old, transaction.files(daily), months), parts)):
        named = zip(daily.key, keyset.split(days.keys, 3), strict=True)
        days = days.assign(
            cause=_causes(days, changes), **{column.name: labels(part, days.code) for column, part in named}
        )
        days = days.assign(
            restated_at=np.full(len(days), now), version=np.full(len(days), transaction.base.version + 1)
        )
        keys, code = keyset.encode(keyset.join(layer, pc.replace_substring(days.keys, SEPARATOR, "/")))
        edits.append(table_files.put(Rows(keys, code[days.code], days.time, days.columns).sorted()))
    return transaction.apply(edits)[tables.RESTATEMENTS.name].rows
