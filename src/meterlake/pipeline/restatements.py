"""Records each change to the total of a day that was already closed, with its cause."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.accounting import bills
from meterlake.core.clock import DAY, FOREVER, NEVER, SECOND
from meterlake.core.results import MovedTotal
from meterlake.fjd.dials.costs import BY_HAND
from meterlake.fjd.points import filled
from meterlake.frames import changes as changed
from meterlake.frames import keys as keyset
from meterlake.frames import work_units
from meterlake.frames.arrays import Array, Timeline
from meterlake.frames.calendar import to_date
from meterlake.frames.changes import Changes
from meterlake.frames.compare import is_rounding
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.rows import Rows, labels, optional
from meterlake.frames.selection import Selection
from meterlake.storage import tables
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction

_NONE = -1


def _awaited(old: TableFiles, new: TableFiles, days: Rows) -> Selection:
    """Select those of `days` whose totals changed only because the next readings arrived.

    Such a day lies after its key's last published figure, or a manual reading has increased its coverage.
    """
    appeared = days.take(np.isnan(days["old_value"])).instants()
    published = old.read(appeared.moved(appeared.begin, FOREVER), []).instants()
    by_hand = new.read(days.instants(), ["coverage", "collect_cycle"])
    by_hand = by_hand.take(filled(by_hand, "collect_cycle", 0) > BY_HAND // SECOND)
    before, gained = old.read(by_hand.instants(), ["coverage"]), by_hand["coverage"].copy()
    gained[by_hand.inside(before.instants())] -= before["coverage"]
    return (appeared - published.moved(NEVER, published.end)) | by_hand.take(gained > 0).instants()


def _restated(old: TableFiles, new: TableFiles, months: TableFiles, billed_until: int, selection: Selection) -> Rows:
    """Return the days in `selection` whose change from `old` to `new` counts as a restatement.

    A key's first load does not count. Nor do its next readings, however late, except on days before `billed_until`.
    """
    known = months.read(selection.moved(NEVER, FOREVER), []).code
    days = _moved(old, new, selection.take(np.isin(selection.code, known)))
    return days.outside(_awaited(old, new, days).clip(billed_until, FOREVER)) if len(days) else days


def _billed_until(transaction: Transaction) -> int:
    """The end of the last billing period that has been closed."""
    state, closed = transaction.state, transaction.files(tables.CLOSED_PERIODS).read().keys.to_pylist()
    return bills.parse_period(max(closed), state.billing_day, state.timezone).end if closed else NEVER


def moved_totals(transaction: Transaction, layer: str, touched: Selection) -> list[MovedTotal]:
    """Each day's total, closed or not, that the transaction changes."""
    daily = tables.figures(layer, "1d")
    days = _moved(transaction.published(daily), transaction.files(daily), touched)
    subjects = map(keyset.label, days.joined_keys().to_pylist())
    dates = map(to_date, transaction.calendar.days(days.time))
    values = (days.columns[name].to_pylist() for name in ("old_value", "new_value", "change"))
    rows = zip(subjects, dates, *values, strict=True)
    return [
        MovedTotal(layer=layer, subject=subject, day=day, old_value=old, new_value=new, change=change)
        for subject, day, old, new, change in rows
    ]


def _moved(old: TableFiles, new: TableFiles, selection: Selection) -> Rows:
    """The days whose total differs, appears or disappears, with `old_value`, `new_value` and `change`."""
    before, after = old.read(selection, ["data_value"]), new.read(selection, ["data_value"])
    days = Rows.merge([before.select([]), after.select([])])
    days = days.take(~days.repeats())
    timeline = Timeline(days.code, days.time)

    def totals(rows: Rows) -> Array:
        values = np.full(len(days), np.nan)
        values[timeline.before(rows.code, rows.time)] = rows["data_value"]
        return values

    old_value, new_value = totals(before), totals(after)
    same = is_rounding(old_value, new_value)
    change = np.nan_to_num(new_value) - np.nan_to_num(old_value)
    return days.assign(old_value=optional(old_value), new_value=optional(new_value), change=change).take(~same)


def _changes_behind(days: Rows, changes: Changes) -> tuple[Array, Array, Array]:
    """Find the rows of `changes` that explain each of `days`. Returns the arrays `low`, `high` and an extra row.

    The rows from `low` up to `high` are the key's changes that start in the day, and the previous change if it reaches
    into the day. If there are none, the range has the nearest change. The extra row is the key's first change if that
    lies before the range and still lasts on the day, and otherwise `_NONE`.
    """
    timeline = Timeline(changes.code, changes.time)
    until = changes["until"]
    key_first = np.searchsorted(changes.code, days.code)
    key_end = np.searchsorted(changes.code, days.code, "right")
    low = timeline.before(days.code, days.time)
    high = timeline.before(days.code, days.time + DAY)
    none_that_day = low == high

    since_previous = np.where(low > key_first, days.time - until[low - 1], FOREVER)
    until_next = np.where(high < key_end, changes.time.take(high, mode="clip") - days.time - DAY, FOREVER)
    previous_is_nearest = (since_previous <= until_next) & (since_previous < FOREVER)
    add_previous = (since_previous < 0) | (none_that_day & previous_is_nearest)
    add_next = none_that_day & ~add_previous & (until_next < FOREVER)
    low, high = low - add_previous, high + add_next

    first_lasts = (key_first < key_end) & (until.take(key_first, mode="clip") > days.time)
    return low, high, np.where(first_lasts & (key_first < low), key_first, _NONE)


def _causes(days: Rows, changes: Changes) -> pa.Array:
    """For each day, the causes of the changes behind it, in words."""
    changes = changes.on(days.keys)
    if not len(changes):
        return labels(["rebuild"], np.zeros(len(days)))
    low, high, lasting = _changes_behind(days, changes)
    cause = changes.columns["cause"]
    names = cause.dictionary.to_pylist()
    name_of_change = cause.indices.to_numpy().astype(np.int64)
    has_one_cause = (high - low == 1) & (lasting == _NONE)
    chosen = name_of_change[np.where(has_one_cause, low, 0)]
    for day in np.flatnonzero(~has_one_cause).tolist():
        found = name_of_change[low[day] : high[day]].tolist()
        if lasting[day] != _NONE:
            found.append(name_of_change[lasting[day]])
        chosen[day] = len(names)
        names.append(changed.join_causes(names[at] for at in found) or "rebuild")
    return labels(names, chosen)


def record(
    transaction: Transaction, layer: str, touched: Selection, changes: Changes, closed_before: int, now: int
) -> int:
    """Add a row to `restatements` for each total of `layer` in `touched` that changed on a day before `closed_before`.

    `changes` supplies the causes. Returns the number of rows added.
    """
    daily, monthly = tables.figures(layer, "1d"), tables.figures(layer, "1mo")
    closed = touched.clip(NEVER, closed_before)
    months = transaction.published(monthly)
    if transaction.damaged and daily.name in transaction.base.tables:
        # What a damaged file said is unknown, so none of its days can be said to have changed.
        unknown = [file for file in transaction.base.tables[daily.name].files if file in transaction.damaged]
        shares = replace(transaction.published(daily), files=unknown).holding(closed)
        for file, share in shares:
            closed -= share.clip(file.first_time, file.last_time + DAY)
    if not len(closed) or not months.files:
        return 0
    parts = work_units.on_grid(closed, transaction.calendar, transaction.workers.count, "1d", "1d")
    compare = partial(
        _restated, transaction.published(daily), transaction.files(daily), months, _billed_until(transaction)
    )
    table_files = transaction.files(tables.RESTATEMENTS)
    edits = []
    for days in filter(len, transaction.workers.map(compare, parts)):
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
