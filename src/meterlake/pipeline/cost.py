"""Builds `charges_1d` and `cost`, for the pools and days whose usage, accounts or prices changed."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import numpy as np

from meterlake.accounting import billed_readings, bills, prices
from meterlake.accounting.cents import NO_PARENT
from meterlake.accounting.charges import Pricing
from meterlake.accounting.evaluate import validity
from meterlake.accounting.pools import Pool, PoolPeriod
from meterlake.accounting.prices import Tariff
from meterlake.accounting.records import UNALLOCATED, CostRecord, subject_key
from meterlake.core.clock import DAY, FOREVER, GRIDS, NEVER, to_datetime
from meterlake.fjd.points import filled
from meterlake.frames import keys as keyset
from meterlake.frames import work_units
from meterlake.frames.arrays import Array, expand, owners
from meterlake.frames.compare import differing
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.models import spread
from meterlake.pipeline import tenancies
from meterlake.pipeline.journal import Journal
from meterlake.storage import parquet, tables
from meterlake.storage.transaction import Transaction

_LAYERS = tuple(tables.LAYER_KEYS)[1:]
_VALIDITY = ["time_begin", "time_end"]
_PRICED_BY = ("tariff", "pool", "parent", "depth", "to_tariff_unit", "prepaid", "billed_by")
"""The columns of `accounts` that bills depend on. An earlier release wrote fewer, and its bills are all made anew."""
_LONGEST_PERIOD = 32 * DAY
"""More than any billing period lasts, also when the clocks go back."""
_MAX_REASON_LENGTH = 500
"""The journal's reason names each edited tariff, and is cut off here in case there are thousands."""


class _Pools:
    """The accounts that have a tariff, grouped by the pool whose bill they share."""

    def __init__(self, accounts: Rows) -> None:
        self.accounts = accounts.take(accounts.columns["tariff"].is_valid().to_numpy(zero_copy_only=False)).compact()
        self.keys, self.pool_of = keyset.encode(self.accounts.columns["pool"].dictionary_decode())
        self.order = np.lexsort((self.accounts["depth"], self.pool_of))
        self.sizes = np.bincount(self.pool_of, minlength=len(self.keys))
        self.starts = np.cumsum(self.sizes) - self.sizes
        dials = self.accounts.columns["billed_by"].to_pylist()
        self.billed_by = {int(pool): dial for pool, dial in zip(self.pool_of, dials, strict=True) if dial}
        """For each pool that is billed from reading to reading, the key of its point."""
        self.due = Selection.whole([])
        """When each pool has a tenant, and so is billed with or without readings. `_read_accounts` sets it."""

    def accounts_in(self, pool: int) -> Array:
        """A pool's accounts, parents first."""
        return self.order[self.starts[pool] : self.starts[pool] + self.sizes[pool]]

    def on_tariff(self, name: str) -> Array:
        return np.unique(self.pool_of[self.accounts["tariff"] == name])

    def with_margins(self, pools: Selection) -> Selection:
        """Widen the time of the pools that are billed from reading to reading, whose bills reach into other periods."""
        margin = billed_readings.MARGIN
        return pools | pools.take(np.isin(pools.code, list(self.billed_by))).pad(margin, margin)

    def holding(self, selection: Selection) -> Selection:
        """Turn a selection of accounts into one of their pools."""
        selection = selection.on(self.accounts.keys)
        return Selection.of(self.keys, self.pool_of[selection.code], selection.begin, selection.end)

    def members(self, pools: Selection) -> Selection:
        """Turn a selection of pools into one of all their accounts."""
        pools = pools.on(self.keys)
        count = self.sizes[pools.code]
        window = owners(count)
        return Selection.of(
            self.accounts.keys,
            self.order[expand(self.starts[pools.code], count)],
            pools.begin[window],
            pools.end[window],
        )


def _read_accounts(transaction: Transaction) -> _Pools:
    pools = _Pools(transaction.files(tables.ACCOUNTS).read())
    if len(pools.accounts):
        pools.due = pools.holding(tenancies.due(transaction, pools.accounts.keys))
    return pools


def _repriced(old: Tariff | None, new: Tariff) -> list[tuple[int, int]]:
    """When a tariff's prices differ from before."""
    if old is None or replace(old, series=new.series) != new:
        return [(NEVER, FOREVER)]
    moved = set(old.series) ^ set(new.series)
    return [(min(moved)[0], max(end for _, end, _ in moved))] if moved else []


def _with_new_readings(transaction: Transaction, journal: Journal, pools: _Pools) -> Selection:
    """Where a pool is billed from reading to reading, a reading can change its bill without changing any figure."""
    touched = journal.touched[tables.fjd(transaction.state.grid).name]
    return Selection.union(
        Selection.of(pools.keys, np.array([pool]), begin, end)
        for pool, dial in pools.billed_by.items()
        for begin, end in (touched & Selection.whole([dial])).periods()
    )


def _cuts(
    transaction: Transaction, pools: _Pools, codes: Array, since: int, period: bills.Period
) -> dict[int, list[billed_readings.Cut]]:
    """For the pools that are billed from reading to reading, the readings that divide the periods up to this one."""
    calendar = transaction.state.billing_day, transaction.calendar.zone
    dials = {code: pools.billed_by[code] for code in codes.tolist() if code in pools.billed_by}
    if not dials or bills.period_of(period.begin, *calendar)[1:] != period[1:]:
        return {}
    boundaries = [period.begin, period.end]
    while boundaries[0] > since + billed_readings.MARGIN:
        boundaries.insert(0, bills.period_of(boundaries[0] - 1, *calendar).begin)
    found = billed_readings.cuts(transaction, sorted(set(dials.values())), boundaries)
    return {code: found[dial] for code, dial in dials.items()}


def _stale(
    transaction: Transaction, journal: Journal, pools: _Pools, tariffs: dict[str, Tariff], everything: bool
) -> tuple[Selection, Selection]:
    """The pools and times to compute again, and the accounts whose definitions changed or went."""
    published = transaction.published(tables.ACCOUNTS)
    compared = [column.name for column in published.table.columns if column.name in _PRICED_BY]
    before = published.read(None, compared)
    accounts = transaction.files(tables.ACCOUNTS).read(None, compared)
    edited = differing(before, accounts, compared)
    stale = Selection.whole(edited.columns["pool"].dictionary_decode().drop_null()).on(pools.keys)
    if everything:
        stale = Selection.whole(pools.keys)
        edited = Rows.merge([before, accounts])
    for layer in _LAYERS:
        touched = journal.touched[tables.figures(layer, transaction.state.grid).name]
        stale |= pools.holding(Selection(keyset.join(layer, touched.keys), touched.code, touched.begin, touched.end))
    columns = [*_VALIDITY, "unit"]
    old_formulas = transaction.published(tables.FORMULAS).read(None, columns)
    new_formulas = transaction.files(tables.FORMULAS).read(None, columns)
    stale |= pools.holding(validity(differing(old_formulas, new_formulas, columns)))
    stale |= pools.holding(tenancies.with_edited_shares(transaction))
    stale |= _with_new_readings(transaction, journal, pools)
    old = prices.stored(transaction.base.state, transaction.published(tables.PRICES))
    for name, tariff in tariffs.items():
        if points := tariff.reactive_points:
            touched = journal.touched[tables.figures("servicedata", transaction.state.grid).name]
            for begin, end in (touched & Selection.whole(points)).periods():
                stale |= Selection.of(pools.keys, pools.on_tariff(name), begin, end)
        for begin, end in _repriced(old.get(name), tariff):
            stale |= Selection.of(pools.keys, pools.on_tariff(name), begin, end)
            journal.reason = "; ".join(filter(None, (journal.reason, f"registry: tariff {name}")))[:_MAX_REASON_LENGTH]
    return stale.on(pools.keys), Selection.of(edited.keys, edited.code)


def _has_yearly_tiers(tariffs: dict[str, Tariff]) -> bool:
    return any(rate.yearly for tariff in tariffs.values() for rate in tariff.rates)


def _with_memory(pools: _Pools, tariffs: dict[str, Tariff], selection: Selection, *, forward: bool) -> Selection:
    """Widen pools' time to the later periods that a ratchet or a carried credit takes it to, or to the earlier ones."""
    for name, tariff in tariffs.items():
        if periods := tariff.periods_remembered:
            found = selection.take(np.isin(selection.code, pools.on_tariff(name)))
            if periods == np.inf:
                selection |= found.moved(found.begin, FOREVER) if forward else found.moved(NEVER, found.end)
            else:
                reach = int(periods) * _LONGEST_PERIOD
                selection |= found.pad(0, reach) if forward else found.pad(reach, 0)
    return selection


class _RowsByAccount:
    """Finds accounts' rows among rows that are sorted by account."""

    def __init__(self, code: Array, account_count: int) -> None:
        self.first_row = np.searchsorted(code, np.arange(account_count + 1))

    def find(self, accounts: Array) -> tuple[Array, Array]:
        """The index of each of their rows, and the position in `accounts` of the one that it belongs to."""
        count = self.first_row[accounts + 1] - self.first_row[accounts]
        return expand(self.first_row[accounts], count), owners(count)


def _issued_in_cents(transaction: Transaction, tariffs: dict[str, Tariff]) -> frozenset[int]:
    """The begins of the periods whose statements have cents that the currency lacks.

    Rounding such a period afresh would give its tenants adjustments although nothing has changed.
    """
    smallest = max((tariff.smallest_amount for tariff in tariffs.values()), default=1)
    if smallest == 1:
        return frozenset()
    issued = transaction.files(tables.ISSUED).read(None, ["for_period", "amount"])
    lines = zip(issued.columns["for_period"].to_pylist(), issued.columns["amount"].to_pylist(), strict=True)
    names = {name for name, amount in lines if amount and amount * 100 % smallest}
    billing_day, zone = transaction.state.billing_day, transaction.calendar.zone
    return frozenset(bills.parse_period(name, billing_day, zone).begin for name in names)


def _read_pools(
    transaction: Transaction, pools: _Pools, tariffs: dict[str, Tariff], codes: Array, period: bills.Period
) -> Iterator[tuple[str, list[str], Pool]]:
    """Each of these pools that has charges or a tenant in the period, after its tariff's name and its members' keys."""
    since = period.begin
    if _has_yearly_tiers(tariffs):
        zone = transaction.calendar.zone
        since = bills.period_named(to_datetime(period.begin, zone).year, 1, transaction.state.billing_day, zone).begin
    read = _with_memory(pools, tariffs, Selection.of(pools.keys, codes, since, period.end), forward=False)
    wanted = pools.members(pools.with_margins(read))
    names = ["rate", "quantity", "exact_amount", "measured_share", "coverage"]
    charges = transaction.files(tables.CHARGES).read(wanted, names)
    rate, quantity, amount, measured, coverage = (charges[name] for name in names)
    formulas = transaction.files(tables.FORMULAS).read(wanted.moved(NEVER, FOREVER), [*_VALIDITY, "unit"])
    own_units = dict(zip(formulas.code.tolist(), formulas.columns["unit"].to_pylist(), strict=True))
    valid = let = validity(formulas)
    cuts = _cuts(transaction, pools, codes, int(charges.time.min(initial=period.begin)), period)
    # A slot belongs to the formula that applies at its start.
    valid = valid.clip(int(read.begin.min(initial=since)), period.end)
    valid = valid.moved(*(transaction.calendar.ceil(transaction.state.grid, at) for at in (valid.begin, valid.end)))
    with_tenant = set(pools.due.clip(period.begin, period.end).code.tolist())
    agreed = tenancies.AgreedShares(transaction, wanted)
    issued_in_cents = _issued_in_cents(transaction, tariffs)

    charges_by_account = _RowsByAccount(charges.code, len(pools.accounts))
    validity_by_account = _RowsByAccount(valid.code, len(pools.accounts))
    keys = pools.accounts.keys.to_pylist()
    parent_keys = pools.accounts["parent"]
    tariff_names = pools.accounts["tariff"]
    is_prepaid = filled(pools.accounts, "prepaid", False)
    for code in codes.tolist():
        accounts = pools.accounts_in(code)
        rows, member_of_row = charges_by_account.find(accounts)
        if code not in with_tenant and not np.any(charges.time[rows] >= period.begin):
            continue
        windows, member_of_window = validity_by_account.find(accounts)
        member_by_key = {keys[account]: member for member, account in enumerate(accounts.tolist())}
        tariff_name = tariff_names[accounts[0]]
        tariff = tariffs[tariff_name]
        pool = Pool(
            # A tariff that names no unit prices usage in the unit that it has.
            tariff=replace(tariff, unit=tariff.unit or own_units.get(accounts[0]) or ""),
            parents=[member_by_key.get(parent, NO_PARENT) for parent in parent_keys[accounts]],
            layers=[key.split(keyset.SEPARATOR)[0] for key in member_by_key],
            agreed_shares=partial(agreed.at, accounts),
            valid=Selection(valid.keys, member_of_window, valid.begin[windows], valid.end[windows]),
            member=member_of_row,
            day=charges.time[rows],
            rate=rate[rows],
            quantity=quantity[rows],
            amount=amount[rows],
            measured=measured[rows],
            coverage=coverage[rows],
            unallocated=tuple(
                member for key, member in member_by_key.items() if key.split(keyset.SEPARATOR)[2] == UNALLOCATED
            ),
            prepaid=tuple(np.flatnonzero(is_prepaid[accounts]).tolist()),
            issued_in_cents=issued_in_cents,
        )
        if code in pools.billed_by:
            tenancy = let.take(let.code == accounts[0])
            pool = billed_readings.between_readings(pool, cuts.get(code, []), tenancy, period, transaction.calendar)
        yield tariff_name, list(member_by_key), pool


def _cost_records(
    transaction: Transaction, pools: _Pools, tariffs: dict[str, Tariff], codes: Array, period: bills.Period
) -> Iterator[CostRecord]:
    """The bills of these pools for one period."""
    for tariff_name, member_keys, pool in _read_pools(transaction, pools, tariffs, codes, period):
        subjects = [subject_key(key.split(keyset.SEPARATOR)) for key in member_keys]
        for line in bills.bill_lines(pool, period, transaction.calendar):
            yield {
                **subjects[line.member],
                "data_time": period.begin,
                "period": period.name,
                "tariff": tariff_name,
                "charge": line.charge,
                "kind": line.kind,
                "quantity": line.quantity,
                "amount": line.amount,
                "measured_share": line.measured_share,
                "coverage": line.coverage,
                "unit": line.unit,
                "price": line.price,
                "is_tax": line.is_tax,
                "ratcheted": line.ratcheted,
                "prorated": line.prorated,
                "prepaid": line.prepaid,
            }


class Tenancy(NamedTuple):
    """A tenant's item in one billing period, and how much of its time there has figures."""

    building: str
    tenant_sign: str
    item: str
    tariff: str
    unit: str
    coverage: float
    measured_share: float
    shared_bill_coverage: float
    """Of the node whose bill it takes a part of, on the item's days; 1 if that node's usage does not affect it."""


def tenancies_in(transaction: Transaction, period: bills.Period) -> Iterator[Tenancy]:
    """Each item with a tariff that is let in the period, also one that has no line in `cost`."""
    pools = _read_accounts(transaction)
    if not len(pools.accounts):
        return
    tariffs = prices.stored(transaction.state, transaction.files(tables.PRICES))
    for tariff_name, member_keys, pool in _read_pools(transaction, pools, tariffs, np.arange(len(pools.keys)), period):
        pool_period = PoolPeriod(pool, period.begin, period.end, transaction.calendar)
        coverage = pool_period.share_of_tenancy(pool.coverage).tolist()
        measured = pool_period.share_of_tenancy(pool.measured).tolist()
        for member in np.flatnonzero(pool_period.occupancy.any(axis=1)).tolist():
            layer, building, tenant, item = member_keys[member].split(keyset.SEPARATOR)
            if layer == "tenantdata":
                yield Tenancy(
                    building,
                    tenant,
                    item,
                    tariff_name,
                    pool.tariff.unit,
                    coverage[member],
                    measured[member],
                    pool_period.shared_bill_coverage(member),
                )


def _periods(
    transaction: Transaction, tariffs: dict[str, Tariff], stale: Selection
) -> Iterator[tuple[bills.Period, Array]]:
    """Each billing period with the pools to bill again. With yearly tiers, a change reaches to the end of its year."""
    zone = transaction.calendar.zone
    billing_day = transaction.state.billing_day
    yearly = _has_yearly_tiers(tariffs)
    period = bills.period_of(int(stale.begin.min()), billing_day, zone)
    carried = np.zeros(0, np.int32)
    while period.begin < stale.end.max() or len(carried):
        codes = np.union1d(carried, stale.clip(period.begin, period.end).code)
        yield period, codes
        carried = codes if yearly and not period.name.endswith("-12") else carried[:0]
        period = bills.period_of(period.end, billing_day, zone)


def _days_with_data(transaction: Transaction, stale: Selection) -> Selection:
    """Cut a selection to the time that has usage or stored charges, and widen it to whole days."""
    names = [*(tables.figures(layer, transaction.state.grid).name for layer in _LAYERS), tables.CHARGES.name]
    return transaction.calendar.align("1d", stale.clip(*transaction.time_span(*names)))


def _billed_without_data(transaction: Transaction, pools: _Pools, stale: Selection) -> Selection:
    """Of the stale time, and of the periods that have come or ceased to be due, what is due or has been billed."""
    for begin, end in tenancies.moved_horizon(transaction):
        stale |= Selection.whole(pools.keys, begin, end)
    billed = stale & pools.due
    if files := transaction.tables[tables.COST.name].files:
        last = max(file.last_time for file in files)
        end = bills.period_of(last, transaction.state.billing_day, transaction.calendar.zone).end
        billed |= stale.clip(min(file.first_time for file in files), end)
    return billed


def _build_charges(
    transaction: Transaction, journal: Journal, pools: _Pools, tariffs: dict[str, Tariff], stale: Selection
) -> None:
    grid = transaction.state.grid
    figures = {layer: transaction.files(tables.figures(layer, grid)) for layer in _LAYERS}
    runs = work_units.plan(stale, transaction.calendar, transaction.workers.count, GRIDS[grid] / pools.sizes)
    parts = (pools.members(part).compact() for run in runs for part in run)
    points = spread.files(transaction, tables.figures("servicedata", grid))
    pricing = Pricing(tariffs, figures, transaction.files(tables.CHARGES), grid, points)
    with journal.timing(tables.CHARGES.name):
        edits = transaction.workers.map(pricing, ((pools.accounts.on(part.keys), part) for part in parts))
        journal.note(tables.CHARGES.name, transaction.apply(edits)[tables.CHARGES.name].inside(pools.members(stale)))


def _build_cost(
    transaction: Transaction, journal: Journal, pools: _Pools, tariffs: dict[str, Tariff], stale: Selection
) -> None:
    table_files = transaction.files(tables.COST)
    with journal.timing(tables.COST.name):
        edits = (
            table_files.put(
                parquet.from_records(tables.COST, list(_cost_records(transaction, pools, tariffs, codes, period))),
                pools.members(Selection.of(pools.keys, codes, period.begin, period.end)),
            )
            for period, codes in _periods(transaction, tariffs, stale)
        )
        journal.note(tables.COST.name, transaction.apply(edits)[tables.COST.name])


def build(transaction: Transaction, journal: Journal, everything: bool) -> None:
    """Drop the rows of edited accounts, price the stale days, and bill the periods that they lie in."""
    pools = _read_accounts(transaction)
    if not len(pools.accounts) and not any(
        transaction.tables[table.name].files for table in (tables.CHARGES, tables.COST)
    ):
        return
    tariffs = prices.stored(transaction.state, transaction.files(tables.PRICES))
    stale, edited = _stale(transaction, journal, pools, tariffs, everything)
    if len(edited):
        for table in (tables.CHARGES, tables.COST):
            journal.note(table.name, transaction.put(table, transaction.files(table).empty(), edited))
    asked = journal.asked_for(tables.COST.name, pools.keys)
    without_data = _billed_without_data(transaction, pools, stale | asked)
    stale = _days_with_data(transaction, stale)
    repriced = stale | _days_with_data(transaction, journal.asked_for(tables.CHARGES.name, pools.keys))
    if len(repriced := repriced.on(pools.keys)):
        _build_charges(transaction, journal, pools, tariffs, repriced)
    billed = repriced if len(journal.touched[tables.CHARGES.name]) else stale
    billed = pools.with_margins(billed.on(pools.keys)) | _days_with_data(transaction, asked) | without_data
    if any(tariff.periods_remembered for tariff in tariffs.values()):
        reached = _with_memory(pools, tariffs, billed.on(pools.keys), forward=True)
        billed |= _days_with_data(transaction, reached) | _billed_without_data(transaction, pools, reached)
    if len(billed := billed.on(pools.keys)):
        _build_cost(transaction, journal, pools, tariffs, billed)


def amounts_over(
    transaction: Transaction, tariffs: dict[str, Tariff], keys: list[str], span: bills.Period
) -> dict[str, list[Decimal | None]]:
    """The amounts of these accounts' lines, if any run of whole days is billed as one period. Nothing is written."""
    pools = _read_accounts(transaction)
    codes = np.unique(pools.holding(Selection.whole(keys)).code)
    found: dict[str, list[Decimal | None]] = {key: [] for key in keys}
    for line in _cost_records(transaction, pools, tariffs, codes, span):
        key = keyset.SEPARATOR.join((line["layer"], line["building"], line["sign"], line["part"]))
        if key in found:
            found[key].append(line["amount"])
    return found
