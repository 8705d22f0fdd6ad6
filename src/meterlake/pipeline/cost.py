"""Builds `charges_1d` and `cost`, for the pools and days whose usage, accounts or prices changed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from meterlake.accounting import bills, prices
from meterlake.accounting.charges import Pricing
from meterlake.accounting.evaluate import validity
from meterlake.accounting.prices import Tariff
from meterlake.core.clock import FOREVER, GRIDS, NEVER, to_datetime
from meterlake.frames import keys as keyset
from meterlake.frames import work_units
from meterlake.frames.arrays import Array, expand, owners
from meterlake.frames.compare import differing
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.pipeline.journal import Journal
from meterlake.storage import parquet, tables
from meterlake.storage.transaction import Transaction

_LAYERS = tuple(tables.LAYER_KEYS)[1:]


class _Pools:
    def __init__(self, accounts: Rows) -> None:
        self.accounts = accounts.take(accounts.columns["tariff"].is_valid().to_numpy(zero_copy_only=False)).compact()
        self.keys, self.of = keyset.encode(self.accounts.columns["pool"].dictionary_decode())
        self.order, self.sizes = (
            np.lexsort((self.accounts["depth"], self.of)),
            np.bincount(self.of, minlength=len(self.keys)),
        )
        self.starts = np.cumsum(self.sizes) - self.sizes

    def holding(self, selection: Selection) -> Selection:
        selection = selection.on(self.accounts.keys)
        return Selection.of(self.keys, self.of[selection.code], selection.begin, selection.end)

    def members(self, pools: Selection) -> Selection:
        pools = pools.on(self.keys)
        count = self.sizes[pools.code]
        window = owners(count)
        return Selection.of(
            self.accounts.keys,
            self.order[expand(self.starts[pools.code], count)],
            pools.begin[window],
            pools.end[window],
        )


def _repriced(old: Tariff | None, new: Tariff) -> list[tuple[int, int]]:
    """When a tariff's prices differ from before."""
    if old is None or (old.unit, old.rates, old.holidays, old.workdays) != (
        new.unit,
        new.rates,
        new.holidays,
        new.workdays,
    ):
        return [(NEVER, FOREVER)]
    moved = set(old.series) ^ set(new.series)
    return [(min(moved)[0], max(end for _, end, _ in moved))] if moved else []


def _stale(
    transaction: Transaction, journal: Journal, pools: _Pools, tariffs: dict[str, Tariff], everything: bool
) -> tuple[Selection, Selection]:
    """The pools and times to compute again, and the accounts whose definitions changed or went."""
    before, accounts = transaction.published(tables.ACCOUNTS).read(), transaction.files(tables.ACCOUNTS).read()
    edited = differing(before, accounts, ["tariff", "pool", "parent", "depth", "to_tariff_unit"])
    stale = Selection.whole(edited.columns["pool"].dictionary_decode().drop_null()).on(pools.keys)
    if everything:
        stale, edited = Selection.whole(pools.keys), Rows.merge([before, accounts])
    for layer in _LAYERS:
        touched = journal.touched[tables.figures(layer, transaction.state.grid).name]
        stale |= pools.holding(Selection(keyset.join(layer, touched.keys), touched.code, touched.begin, touched.end))
    dated = (
        table_files.read(None, ["time_begin", "time_end"])
        for table_files in (transaction.published(tables.FORMULAS), transaction.files(tables.FORMULAS))
    )
    stale |= pools.holding(validity(differing(next(dated), next(dated), ["time_begin", "time_end"])))
    old = prices.stored(transaction.base.state, transaction.published(tables.PRICES))
    for name, tariff in tariffs.items():
        for begin, end in _repriced(old.get(name), tariff):
            stale |= Selection.of(pools.keys, np.unique(pools.of[pools.accounts["tariff"] == name]), begin, end)
            journal.reason = "; ".join(filter(None, (journal.reason, f"registry: tariff {name}")))[:500]
    return stale.on(pools.keys), Selection.of(edited.keys, edited.code)


def _families(parents: list[int], layers: list[str]) -> list[tuple[int, list[int]]]:
    """A node's children split its cost, and so, apart from them, do the tenants that share it."""
    found = defaultdict(list)
    for member, parent in enumerate(parents):
        found[parent, layers[member] if parent >= 0 else ""].append(member)
    return [(parent, members) for (parent, _), members in found.items()]


def _period_lines(
    transaction: Transaction, pools: _Pools, tariffs: dict[str, Tariff], codes: Array, period: bills.Period
) -> Iterator[dict[str, Any]]:
    accounts, zone, billing_day = pools.accounts, transaction.calendar.zone, transaction.state.billing_day
    yearly = any(rate.yearly for tariff in tariffs.values() for rate in tariff.rates)
    since = (
        bills.period_named(to_datetime(period.begin, zone).year, 1, billing_day, zone).begin if yearly else period.begin
    )
    wanted = pools.members(Selection.of(pools.keys, codes, since, period.end))
    rows = transaction.files(tables.CHARGES).read(wanted, ["rate", "quantity", "exact_amount", "measured_share"])
    valid = validity(transaction.files(tables.FORMULAS).read(wanted.moved(NEVER, FOREVER), ["time_begin", "time_end"]))
    columns = [rows.time, *(rows[name] for name in ("rate", "quantity", "exact_amount", "measured_share"))]
    first, first_valid = (np.searchsorted(code, np.arange(len(accounts) + 1)) for code in (rows.code, valid.code))
    keys, parents, names = accounts.keys.to_pylist(), accounts["parent"], accounts["tariff"]
    for code in codes.tolist():
        members = pools.order[pools.starts[code] : pools.starts[code] + pools.sizes[code]]
        count, spans = (offsets[members + 1] - offsets[members] for offsets in (first, first_valid))
        index, held = expand(first[members], count), expand(first_valid[members], spans)
        if not np.any(rows.time[index] >= period.begin):
            continue
        place = {keys[member]: at for at, member in enumerate(members.tolist())}
        above, subjects = (
            [place.get(parent, -1) for parent in parents[members]],
            [key.split(keyset.SEPARATOR) for key in place],
        )
        applying = Selection(valid.keys, owners(spans), valid.begin[held], valid.end[held])
        pool = bills.Pool(
            tariffs[names[members[0]]], above, applying, owners(count), *(column[index] for column in columns)
        )
        for member, line in pool.lines(
            period, transaction.calendar, _families(above, [subject[0] for subject in subjects])
        ):
            subject = dict(zip(("layer", "building", "sign", "part"), subjects[member], strict=True))
            yield subject | line | {"data_time": period.begin, "period": period.name, "tariff": names[members[0]]}


def _periods(
    transaction: Transaction, tariffs: dict[str, Tariff], stale: Selection
) -> Iterator[tuple[bills.Period, Array]]:
    """Each billing period with the pools to bill again. With yearly tiers, a change reaches to the end of its year."""
    zone, billing_day = transaction.calendar.zone, transaction.state.billing_day
    yearly = any(rate.yearly for tariff in tariffs.values() for rate in tariff.rates)
    period, carried = bills.period_of(int(stale.begin.min()), billing_day, zone), np.zeros(0, np.int32)
    while period.begin < stale.end.max() or len(carried):
        codes = np.union1d(carried, stale.clip(period.begin, period.end).code)
        yield period, codes
        carried = codes if yearly and not period.name.endswith("-12") else carried[:0]
        period = bills.period_of(period.end, billing_day, zone)


def build(transaction: Transaction, journal: Journal, everything: bool) -> None:
    pools, base = _Pools(transaction.files(tables.ACCOUNTS).read()), transaction.state.grid
    if not len(pools.accounts) and not transaction.tables[tables.CHARGES.name].files:
        return
    tariffs = prices.stored(transaction.state, transaction.files(tables.PRICES))
    stale, edited = _stale(transaction, journal, pools, tariffs, everything)
    for table in (tables.CHARGES, tables.COST) if len(edited) else ():
        journal.note(table.name, transaction.put(table, transaction.files(table).empty(), edited))
    figures = {layer: transaction.files(tables.figures(layer, base)) for layer in _LAYERS}
    files = [
        file for table_files in (*figures.values(), transaction.files(tables.CHARGES)) for file in table_files.files
    ]
    stale = stale.clip(
        min((file.first_time for file in files), default=0), max((file.last_time for file in files), default=-1) + 1
    )
    if not len(stale := transaction.calendar.align("1d", stale)):
        return
    runs = work_units.plan(stale, transaction.calendar, transaction.workers.count, GRIDS[base] / pools.sizes)
    parts = (pools.members(part).compact() for run in runs for part in run)
    pricing = Pricing(tariffs, figures, transaction.files(tables.CHARGES), base)
    with journal.timing(tables.CHARGES.name):
        edits = transaction.workers.map(pricing, ((pools.accounts.on(part.keys), part) for part in parts))
        journal.note(tables.CHARGES.name, transaction.apply(edits)[tables.CHARGES.name].inside(pools.members(stale)))
    table_files = transaction.files(tables.COST)
    with journal.timing(tables.COST.name):
        edits = (
            table_files.put(
                parquet.from_records(tables.COST, list(_period_lines(transaction, pools, tariffs, codes, period))),
                pools.members(Selection.of(pools.keys, codes, period.begin, period.end)),
            )
            for period, codes in _periods(transaction, tariffs, stale)
        )
        journal.note(tables.COST.name, transaction.apply(edits)[tables.COST.name])
