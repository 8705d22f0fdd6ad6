"""Writes the tables `charges_1d` and `cost`, for the pools and days whose usage, accounts or prices changed.

A pool is the accounts that share one bill. `pool_accounts` groups the accounts into pools, `stale_pools` finds the
pools that are out of date, and `pool_inputs` reads what each bill needs. The amounts come from `accounting.charges`,
which prices each day's usage, and `accounting.bills`, which turns a period's days into lines in whole cents.
"""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from meterlake.accounting import bills, prices
from meterlake.accounting.charges import Pricing
from meterlake.accounting.pools import PoolPeriod
from meterlake.accounting.prices import Tariff
from meterlake.accounting.records import CostRecord, subject_key
from meterlake.core.clock import GRIDS
from meterlake.frames import keys as keyset
from meterlake.frames import work_units
from meterlake.frames.arrays import Array
from meterlake.frames.selection import Selection
from meterlake.models import spread
from meterlake.pipeline import pool_accounts, pool_inputs, stale_pools
from meterlake.pipeline.journal import Journal
from meterlake.pipeline.pool_accounts import Pools
from meterlake.storage import parquet, tables
from meterlake.storage.transaction import Transaction


def _cost_records(
    transaction: Transaction, pools: Pools, tariffs: dict[str, Tariff], codes: Array, period: bills.Period
) -> Iterator[CostRecord]:
    """Bill the pools in `codes` for one period, and yield each line as a row of `cost`."""
    for tariff_name, member_keys, pool in pool_inputs.read(transaction, pools, tariffs, codes, period):
        subjects = [subject_key(key) for key in member_keys]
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


def _build_charges(
    transaction: Transaction, journal: Journal, pools: Pools, tariffs: dict[str, Tariff], stale: Selection
) -> None:
    """Price the stale days of each pool on the workers, and replace those days' rows of `charges_1d`."""
    grid = transaction.state.grid
    figures = {layer: transaction.files(tables.figures(layer, grid)) for layer in stale_pools.LAYERS}
    runs = work_units.plan(stale, transaction.calendar, transaction.workers.count, GRIDS[grid] / pools.sizes)
    parts = (pools.members(part).compact() for run in runs for part in run)
    points = spread.files(transaction, tables.figures("servicedata", grid))
    pricing = Pricing(tariffs, figures, transaction.files(tables.CHARGES), grid, points)
    with journal.timing(tables.CHARGES.name):
        edits = transaction.workers.map(pricing, ((pools.accounts.on(part.keys), part) for part in parts))
        journal.note(tables.CHARGES.name, transaction.apply(edits)[tables.CHARGES.name].inside(pools.members(stale)))


def _build_cost(
    transaction: Transaction, journal: Journal, pools: Pools, tariffs: dict[str, Tariff], stale: Selection
) -> None:
    """Bill each period in which a pool is stale, and replace the pool's rows of `cost` for that period."""
    table_files = transaction.files(tables.COST)
    with journal.timing(tables.COST.name):
        edits = (
            table_files.put(
                parquet.from_records(tables.COST, list(_cost_records(transaction, pools, tariffs, codes, period))),
                pools.members(Selection.of(pools.keys, codes, period.begin, period.end)),
            )
            for period, codes in stale_pools.periods(transaction, tariffs, stale)
        )
        journal.note(tables.COST.name, transaction.apply(edits)[tables.COST.name])


def _build_stale(
    transaction: Transaction, journal: Journal, pools: Pools, tariffs: dict[str, Tariff], stale: Selection
) -> None:
    """Price and bill the stale times of the pools, and the times that a rebuild asks for."""
    bills_asked = journal.asked_for(tables.COST.name, pools.keys)
    days_asked = journal.asked_for(tables.CHARGES.name, pools.keys)
    without_data = stale_pools.billed_without_data(transaction, pools, stale | bills_asked)
    stale_days = stale_pools.days_with_data(transaction, stale)
    repriced = (stale_days | stale_pools.days_with_data(transaction, days_asked)).on(pools.keys)
    if len(repriced):
        _build_charges(transaction, journal, pools, tariffs, repriced)

    # The days that a rebuild priced again need new bills only if some charge came out differently.
    days = repriced if len(journal.touched[tables.CHARGES.name]) else stale_days.on(pools.keys)
    billed = pools.with_margins(days) | stale_pools.days_with_data(transaction, bills_asked) | without_data
    if len(billed := stale_pools.with_later_bills(transaction, pools, tariffs, billed)):
        _build_cost(transaction, journal, pools, tariffs, billed)


def build(transaction: Transaction, journal: Journal, everything: bool) -> None:
    """Bring `charges_1d` and `cost` up to date with the changes in the transaction and its journal.

    The rows of edited accounts are dropped, the stale days are priced, and the periods that hold those days are billed.
    With `everything`, all rows are computed again. A lake with neither tariffs nor stored charges runs no query.
    """
    written = (tables.CHARGES, tables.COST)
    accounts = pool_accounts.accounts_with_tariff(transaction)
    if not len(accounts) and not any(transaction.tables[table.name].files for table in written):
        return
    tariffs = prices.stored(transaction.state, transaction.files(tables.PRICES))
    with pool_accounts.read(transaction, accounts) as pools:
        stale, edited_accounts = stale_pools.find(transaction, journal, pools, tariffs, everything)
        if len(edited_accounts):
            for table in written:
                journal.note(table.name, transaction.put(table, transaction.files(table).empty(), edited_accounts))
        _build_stale(transaction, journal, pools, tariffs, stale)


class Tenancy(NamedTuple):
    """A tenant's item in one billing period, and how much of its tenancy in that period has figures."""

    building: str
    tenant_sign: str
    item: str
    tariff: str
    unit: str
    coverage: float
    """The share of the tenancy that has a value, measured or estimated."""
    measured_share: float
    """The share of the tenancy that was measured."""
    shared_bill_coverage: float
    """The coverage, on the item's days, of the node whose bill the item pays a part of.

    It is 1 if the item has a bill of its own, or if the node's usage cannot change the item's amount.
    """


def _tenancies_of(inputs: pool_inputs.PoolInputs, pool_period: PoolPeriod) -> Iterator[Tenancy]:
    """Yield the members of one pool that are in the layer tenantdata and whose formulas apply in the period."""
    pool = inputs.pool
    coverage = pool_period.share_of_tenancy(pool.coverage).tolist()
    measured = pool_period.share_of_tenancy(pool.measured).tolist()
    for member in np.flatnonzero(pool_period.occupancy.any(axis=1)).tolist():
        layer, building, tenant, item = inputs.member_keys[member]
        if layer == "tenantdata":
            yield Tenancy(
                building,
                tenant,
                item,
                inputs.tariff_name,
                pool.tariff.unit,
                coverage[member],
                measured[member],
                pool_period.shared_bill_coverage(member),
            )


def tenancies_in(transaction: Transaction, period: bills.Period) -> Iterator[Tenancy]:
    """Yield each tenant's item that has a tariff and is let in the period, even if it has no line in `cost`."""
    accounts = pool_accounts.accounts_with_tariff(transaction)
    if not len(accounts):
        return
    tariffs = prices.stored(transaction.state, transaction.files(tables.PRICES))
    with pool_accounts.read(transaction, accounts) as pools:
        for inputs in pool_inputs.read(transaction, pools, tariffs, np.arange(len(pools.keys)), period):
            yield from _tenancies_of(inputs, PoolPeriod(inputs.pool, period.begin, period.end, transaction.calendar))


def amounts_over(
    transaction: Transaction, tariffs: dict[str, Tariff], keys: list[str], span: bills.Period
) -> dict[str, list[Decimal | None]]:
    """Bill `span`, which may be any run of whole days, as if it were one billing period. Nothing is written.

    The result has the amounts of the lines of each account in `keys`. None stands for usage without a price.
    """
    found: dict[str, list[Decimal | None]] = {key: [] for key in keys}
    with pool_accounts.read(transaction, pool_accounts.accounts_with_tariff(transaction)) as pools:
        codes = pools.holding(Selection.whole(keys)).code
        for line in _cost_records(transaction, pools, tariffs, codes, span):
            key = keyset.SEPARATOR.join((line["layer"], line["building"], line["sign"], line["part"]))
            if key in found:
                found[key].append(line["amount"])
    return found
