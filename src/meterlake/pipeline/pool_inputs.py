"""Reads what each pool's bill for one period is computed from: its members, their formulas and their daily charges.

The queries join those tables to `members`, which `pool_accounts` defines. They only select and sort. `accounting.bills`
adds up the rows in the order given here, so each query's ORDER BY leaves no ties.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from meterlake.accounting import billed_readings, bills
from meterlake.accounting.cents import NO_PARENT
from meterlake.accounting.evaluate import validity
from meterlake.accounting.pools import Pool
from meterlake.accounting.prices import Tariff
from meterlake.accounting.records import UNALLOCATED
from meterlake.core.clock import FOREVER, NEVER, to_datetime
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.pipeline import stale_pools, tenancies
from meterlake.pipeline.pool_accounts import Pools, windows_of
from meterlake.storage import tables
from meterlake.storage.transaction import Transaction

_MEMBERS_TO_BILL = """
    -- Grain: one row per member of each pool that has a tenant or a daily charge in the period.
    WITH billed AS (
        SELECT code AS pool FROM with_tenant
        UNION ALL
        SELECT pool FROM charges JOIN members USING (account) WHERE day >= $period_begin
    ),
    last_formula AS (SELECT account, arg_max_null(unit, position) AS unit FROM formulas GROUP BY account)
    SELECT pool, member, account, account_key, tariff, unit, prepaid, coalesce(parent_member, $no_parent) AS parent
    FROM members
    SEMI JOIN billed USING (pool)
    LEFT JOIN last_formula USING (account)
    ORDER BY pool, member"""

_MEMBER_CHARGES = """
    -- Grain: one row per row of charges_1d, which `position` points to. A member's rows keep their stored order.
    SELECT pool, member, position
    FROM charges JOIN members USING (account)
    ORDER BY pool, member, position"""

_MEMBER_WINDOWS = """
    -- Grain: one row per member and stretch of time in which its formula applies.
    SELECT pool, member, time_begin, time_end
    FROM windows JOIN members ON members.account = windows.code
    ORDER BY pool, member, time_begin"""


class PoolInputs(NamedTuple):
    """A pool that is ready to be billed, with the names that the lines of its bill carry."""

    tariff_name: str
    member_keys: list[list[str]]
    """For each member, its layer, building, sign and part."""
    pool: Pool


class _RowsByPool:
    """Cuts the result of a query that is sorted by `pool` into the rows of each pool."""

    def __init__(self, rows: pa.Table, pool_count: int) -> None:
        self._first_row = np.searchsorted(rows["pool"].to_numpy(), np.arange(pool_count + 1))
        self._columns = {name: rows[name].to_numpy() for name in rows.column_names if name != "pool"}

    def of(self, pool: int) -> dict[str, Array]:
        """The pool's part of each other column."""
        first, end = self._first_row[pool], self._first_row[pool + 1]
        return {name: column[first:end] for name, column in self._columns.items()}


def _numbered(rows: Rows, **columns: Array | pa.Array) -> pa.Table:
    """A table for SQL that has each row's `account`, its `position` in `rows`, and the given columns."""
    return pa.table({"account": rows.code, "position": np.arange(len(rows)), **columns})


def _counted_since(transaction: Transaction, tariffs: dict[str, Tariff], period: bills.Period) -> int:
    """The instant from which usage counts towards the period's tiers: the start of its year, if any tier is yearly."""
    if not stale_pools.has_yearly_tiers(tariffs):
        return period.begin
    zone = transaction.calendar.zone
    return bills.period_named(to_datetime(period.begin, zone).year, 1, transaction.state.billing_day, zone).begin


def _on_whole_slots(transaction: Transaction, windows: Selection) -> Selection:
    """Move both ends of each window up to the start of a slot. A slot belongs to the formula in force at its start."""
    calendar, grid = transaction.calendar, transaction.state.grid
    return windows.moved(calendar.ceil(grid, windows.begin), calendar.ceil(grid, windows.end))


def _cuts(
    transaction: Transaction, pools: Pools, codes: Array, since: int, period: bills.Period
) -> dict[int, list[billed_readings.Cut]]:
    """For each pool in `codes` that is billed from reading to reading, the readings that divide its periods.

    The periods run from `since` through `period`. If `period` is only a run of days, no readings divide it.
    """
    calendar = transaction.state.billing_day, transaction.calendar.zone
    points = {code: pools.billed_by[code] for code in codes.tolist() if code in pools.billed_by}
    if not points or bills.period_of(period.begin, *calendar)[1:] != period[1:]:
        return {}
    boundaries = [period.begin, period.end]
    while boundaries[0] > since + billed_readings.MARGIN:
        boundaries.insert(0, bills.period_of(boundaries[0] - 1, *calendar).begin)
    found = billed_readings.cuts(transaction, sorted(set(points.values())), boundaries)
    return {code: found[point] for code, point in points.items()}


def _issued_in_cents(transaction: Transaction, tariffs: dict[str, Tariff]) -> frozenset[int]:
    """The start of each period whose statements were issued with cents, although the currency has none.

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


def read(
    transaction: Transaction, pools: Pools, tariffs: dict[str, Tariff], codes: Array, period: bills.Period
) -> Iterator[PoolInputs]:
    """Yield the inputs of each pool in `codes` that has a tenant or a daily charge in the period.

    A pool's charges reach as far before the period as its yearly tiers, ratchet or carried credit need.
    """
    if not len(codes):
        return
    since = _counted_since(transaction, tariffs, period)
    asked = Selection.of(pools.keys, codes, since, period.end)
    needed = stale_pools.with_remembered_periods(pools, tariffs, asked, forward=False)
    accounts = pools.members(pools.with_margins(needed))
    names = ["rate", "quantity", "exact_amount", "measured_share", "coverage"]
    charges = transaction.files(tables.CHARGES).read(accounts, names)
    rate, quantity, amount, measured, coverage = (charges[name] for name in names)
    formulas = transaction.files(tables.FORMULAS).read(
        accounts.moved(NEVER, FOREVER), ["time_begin", "time_end", "unit"]
    )
    in_force = validity(formulas)
    billed_slots = _on_whole_slots(transaction, in_force.clip(int(needed.begin.min()), period.end))

    to_bill = pools.query(
        _MEMBERS_TO_BILL,
        {"period_begin": period.begin, "no_parent": NO_PARENT},
        with_tenant=windows_of(asked & pools.due.clip(period.begin, period.end)),
        charges=_numbered(charges, day=charges.time),
        formulas=_numbered(formulas, unit=formulas.columns["unit"]),
    )
    daily_charges = _RowsByPool(pools.query(_MEMBER_CHARGES, charges=_numbered(charges)), len(pools.keys))
    member_windows = _RowsByPool(pools.query(_MEMBER_WINDOWS, windows=windows_of(billed_slots)), len(pools.keys))
    cuts = _cuts(transaction, pools, codes, int(charges.time.min(initial=period.begin)), period)
    agreed_shares = tenancies.AgreedShares(transaction, accounts)
    issued_in_cents = _issued_in_cents(transaction, tariffs)

    for code, group in groupby(to_bill.to_pylist(), itemgetter("pool")):
        members = list(group)
        top, tariff = members[0], tariffs[members[0]["tariff"]]
        member_keys = [member["account_key"].split(keyset.SEPARATOR) for member in members]
        days, windows = daily_charges.of(code), member_windows.of(code)
        rows = days["position"]
        pool = Pool(
            # A tariff that names no unit prices usage in the unit that the usage has.
            tariff=replace(tariff, unit=tariff.unit or top["unit"] or ""),
            parents=[member["parent"] for member in members],
            layers=[layer for layer, _, _, _ in member_keys],
            agreed_shares=partial(agreed_shares.at, np.array([member["account"] for member in members])),
            valid=Selection(billed_slots.keys, windows["member"], windows["time_begin"], windows["time_end"]),
            member=days["member"],
            day=charges.time[rows],
            rate=rate[rows],
            quantity=quantity[rows],
            amount=amount[rows],
            measured=measured[rows],
            coverage=coverage[rows],
            unallocated=tuple(number for number, (_, _, sign, _) in enumerate(member_keys) if sign == UNALLOCATED),
            prepaid=tuple(member["member"] for member in members if member["prepaid"]),
            issued_in_cents=issued_in_cents,
        )
        if code in pools.billed_by:
            tenancy = in_force.take(in_force.code == top["account"])
            pool = billed_readings.between_readings(pool, cuts.get(code, []), tenancy, period, transaction.calendar)
        yield PoolInputs(top["tariff"], member_keys, pool)
