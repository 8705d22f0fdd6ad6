"""Finds which pools are out of date, and for which days and billing periods.

A pool is *stale* at a time if its usage, accounts, formulas or prices for that time differ from the published ones.
`find` gives those times. The other functions cut or widen them to the days of `charges_1d` and the periods of `cost`
that must be computed again.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from meterlake.accounting import bills, prices
from meterlake.accounting.evaluate import validity
from meterlake.accounting.prices import Tariff
from meterlake.core.clock import DAY, FOREVER, NEVER
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array
from meterlake.frames.compare import differing
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.pipeline import tenancies
from meterlake.pipeline.journal import Journal
from meterlake.pipeline.pool_accounts import Pools
from meterlake.storage import tables
from meterlake.storage.transaction import Transaction

LAYERS = tuple(tables.LAYER_KEYS)[1:]
"""The layers that have accounts: objectdata, energydata and tenantdata."""
_PRICED_BY = ("tariff", "pool", "parent", "depth", "to_tariff_unit", "prepaid", "billed_by")
"""The columns of `accounts` that bills depend on. Only those that the published table has are compared."""
_LONGEST_PERIOD = 32 * DAY
"""No billing period lasts this long, even when the clocks go back."""
_MAX_REASON_LENGTH = 500
"""The journal's reason names each edited tariff, and is cut off here in case there are thousands."""


def _edited_accounts(transaction: Transaction, everything: bool) -> Rows:
    """The old and new rows of the accounts that were added, removed or priced differently; or of all accounts."""
    published = transaction.published(tables.ACCOUNTS)
    compared = [column.name for column in published.table.columns if column.name in _PRICED_BY]
    old, new = published.read(None, compared), transaction.files(tables.ACCOUNTS).read(None, compared)
    return Rows.merge([old, new]) if everything else differing(old, new, compared)


def _with_changed_usage(transaction: Transaction, journal: Journal) -> Iterator[Selection]:
    """For each layer, the accounts and times whose figures this build has computed again."""
    for layer in LAYERS:
        touched = journal.touched[tables.figures(layer, transaction.state.grid).name]
        yield Selection(keyset.join(layer, touched.keys), touched.code, touched.begin, touched.end)


def _with_edited_formulas(transaction: Transaction) -> Selection:
    """The accounts whose formulas have other dates or units than the published ones, for the old and new dates."""
    columns = ["time_begin", "time_end", "unit"]
    old = transaction.published(tables.FORMULAS).read(None, columns)
    new = transaction.files(tables.FORMULAS).read(None, columns)
    return validity(differing(old, new, columns))


def _repriced(old: Tariff | None, new: Tariff) -> list[tuple[int, int]]:
    """The time in which a tariff's prices differ: all time, unless only its price series has changed."""
    if old is None or replace(old, series=new.series) != new:
        return [(NEVER, FOREVER)]
    moved = set(old.series) ^ set(new.series)
    return [(min(moved)[0], max(end for _, end, _ in moved))] if moved else []


def _with_changed_tariffs(
    transaction: Transaction, journal: Journal, pools: Pools, tariffs: dict[str, Tariff]
) -> Iterator[Selection]:
    """The pools and times for which the tariff has other prices, or the reactive energy that it names has changed.

    Each tariff with other prices is added to the journal's reason.
    """
    old = prices.stored(transaction.base.state, transaction.published(tables.PRICES))
    for name, tariff in tariffs.items():
        if points := tariff.reactive_points:
            touched = journal.touched[tables.figures("servicedata", transaction.state.grid).name]
            for begin, end in (touched & Selection.whole(points)).periods():
                yield Selection.of(pools.keys, pools.on_tariff(name), begin, end)
        for begin, end in _repriced(old.get(name), tariff):
            journal.reason = "; ".join(filter(None, (journal.reason, f"registry: tariff {name}")))[:_MAX_REASON_LENGTH]
            yield Selection.of(pools.keys, pools.on_tariff(name), begin, end)


def find(
    transaction: Transaction, journal: Journal, pools: Pools, tariffs: dict[str, Tariff], everything: bool
) -> tuple[Selection, Selection]:
    """Return the stale pools and times, and the accounts whose stored rows must go because they were edited.

    With `everything`, all pools are stale for all time, and all accounts count as edited.
    """
    edited = _edited_accounts(transaction, everything)
    changed_accounts = [
        *_with_changed_usage(transaction, journal),
        _with_edited_formulas(transaction),
        tenancies.with_edited_shares(transaction),
    ]
    causes = [
        Selection.whole(edited.columns["pool"].dictionary_decode().drop_null()),
        pools.holding(*changed_accounts),
        # A new reading can move the end of a bill that runs from reading to reading, without changing any figure.
        pools.billed_by_readings_of(journal.touched[tables.fjd(transaction.state.grid).name]),
        *_with_changed_tariffs(transaction, journal, pools, tariffs),
    ]
    return Selection.union(cause.on(pools.keys) for cause in causes), Selection.of(edited.keys, edited.code)


def days_with_data(transaction: Transaction, selection: Selection) -> Selection:
    """Cut a selection to the time in which the lake has usage or stored charges, and widen it to whole days."""
    names = [*(tables.figures(layer, transaction.state.grid).name for layer in LAYERS), tables.CHARGES.name]
    return transaction.calendar.align("1d", selection.clip(*transaction.time_span(*names)))


def billed_without_data(transaction: Transaction, pools: Pools, stale: Selection) -> Selection:
    """The pools and times to bill again whether or not they have usage, since fixed charges need no readings.

    The candidates are `stale`, and the periods that have become due or ceased to be due since the last build. A
    candidate is billed if its pool has a tenant then, or if `cost` may hold lines for it that must be replaced.
    """
    for begin, end in tenancies.moved_horizon(transaction):
        stale |= Selection.whole(pools.keys, begin, end)
    billed = stale & pools.due
    if files := transaction.tables[tables.COST.name].files:
        last = max(file.last_time for file in files)
        end = bills.period_of(last, transaction.state.billing_day, transaction.calendar.zone).end
        billed |= stale.clip(min(file.first_time for file in files), end)
    return billed


def with_remembered_periods(
    pools: Pools, tariffs: dict[str, Tariff], selection: Selection, *, forward: bool
) -> Selection:
    """Widen the windows of the pools whose tariff remembers earlier periods, by a ratchet or a carried credit.

    With `forward`, a window gains the later periods whose bills depend on it. Otherwise it gains the earlier periods
    that its own bills depend on. `selection` must be over `pools.keys`.
    """
    for name, tariff in tariffs.items():
        if periods := tariff.periods_remembered:
            found = selection.take(np.isin(selection.code, pools.on_tariff(name)))
            if periods == np.inf:
                selection |= found.moved(found.begin, FOREVER) if forward else found.moved(NEVER, found.end)
            else:
                reach = int(periods) * _LONGEST_PERIOD
                selection |= found.pad(0, reach) if forward else found.pad(reach, 0)
    return selection


def with_later_bills(
    transaction: Transaction, pools: Pools, tariffs: dict[str, Tariff], billed: Selection
) -> Selection:
    """Add to `billed` the later bills that a ratchet or a carried credit makes depend on it."""
    if any(tariff.periods_remembered for tariff in tariffs.values()):
        reached = with_remembered_periods(pools, tariffs, billed.on(pools.keys), forward=True)
        billed |= days_with_data(transaction, reached) | billed_without_data(transaction, pools, reached)
    return billed.on(pools.keys)


def has_yearly_tiers(tariffs: dict[str, Tariff]) -> bool:
    """Whether any tariff counts its tiers over the year, so that a bill depends on the year's earlier periods."""
    return any(rate.yearly for tariff in tariffs.values() for rate in tariff.rates)


def periods(
    transaction: Transaction, tariffs: dict[str, Tariff], stale: Selection
) -> Iterator[tuple[bills.Period, Array]]:
    """Yield each billing period that `stale` spans, with the codes of the pools to bill again in it.

    If any tariff has yearly tiers, a stale pool is also billed again in the remaining periods of the year.
    """
    zone = transaction.calendar.zone
    billing_day = transaction.state.billing_day
    yearly = has_yearly_tiers(tariffs)
    period = bills.period_of(int(stale.begin.min()), billing_day, zone)
    carried = np.zeros(0, np.int32)
    while period.begin < stale.end.max() or len(carried):
        codes = np.union1d(carried, stale.clip(period.begin, period.end).code)
        yield period, codes
        carried = codes if yearly and not period.name.endswith("-12") else carried[:0]
        period = bills.period_of(period.end, billing_day, zone)
