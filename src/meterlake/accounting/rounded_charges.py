"""A pool's charges for one period, rounded to the currency's smallest amount so that they add up."""

from typing import NamedTuple

import numpy as np

from meterlake.accounting.cents import families_of, round_together, split_among_members, to_cents
from meterlake.accounting.charge_kinds import CHARGE_KINDS, Measure, merged, uncredited_exports
from meterlake.accounting.charges_on_charges import BROUGHT_FORWARD, CARRIED_FORWARD, base_amounts, credit_transfer
from meterlake.accounting.pools import Charge, PoolPeriod
from meterlake.accounting.prices import EXPORTED, Rate, Tariff
from meterlake.core import units
from meterlake.frames.arrays import Array

PRICE_DECIMALS = 10
"""A mean price is rounded to this many places, so that a price that did not vary reads as it was written."""


class RoundedCharge(NamedTuple):
    """One charge of a bill. The arrays have an element for each member."""

    name: str
    kind: str
    unit: str
    quantity: Array
    price: Array
    """For each unit, or the percentage; NaN where there is none."""
    cents: Array
    is_tax: bool = False
    """Whether it is a `percent` charge that is no discount."""
    ratcheted: Array | bool = False
    prorated: Array | bool = False


def _unit(rate: Rate, tariff: Tariff) -> str:
    return {
        Measure.USAGE: tariff.unit,
        Measure.LOAD: rate.unit or units.demand_unit(tariff.unit) or "",
        Measure.PERIOD: rate.unit or "period",
        Measure.MONEY: tariff.currency,
    }[CHARGE_KINDS[rate.kind].measure]


def _price(charge: Charge, kind: str) -> Array:
    mean = np.divide(
        charge.amount, charge.quantity, out=np.full(len(charge.amount), np.nan), where=charge.quantity != 0
    )
    return np.round(mean * (100 if CHARGE_KINDS[kind].measure is Measure.MONEY else 1), PRICE_DECIMALS)


def _split(period: PoolPeriod, amounts: Array, billed: int | None = None) -> Array:
    """Each member's cents of a charge. Unless `billed` gives its total in smallest amounts, it is rounded by itself."""
    amounts = amounts / period.smallest_amount
    total = to_cents(period.pool_total(amounts)) if billed is None else billed
    cents = split_among_members(total, amounts, families_of(period.pool.parents, period.pool.layers))
    return np.array([cents[member] for member in range(len(amounts))]) * period.smallest_amount


def _cents_by_line(charges: list[RoundedCharge]) -> dict[tuple[str, str], Array]:
    return {(charge.name, charge.kind): charge.cents for charge in charges}


def _tariff_charges(period: PoolPeriod) -> list[RoundedCharge]:
    """The charges in the tariff's order. Rows with the same name and kind make one.

    Those that stand alone are rounded together. Each of the others is then worked out from the rounded amounts.
    """
    rows: dict[tuple[str, str], list[int]] = {}
    for index, rate in enumerate(period.rates):
        rows.setdefault((rate.charge, rate.kind), []).append(index)

    exact: dict[tuple[str, str], Charge] = {}
    for (name, kind), indexes in rows.items():
        rule = CHARGE_KINDS[kind].rule
        if rule and (charge := merged(period, kind, [rule(period, index) for index in indexes])):
            exact[name, kind] = charge
    billed = round_together([period.pool_total(charge.amount) / period.smallest_amount for charge in exact.values()])
    cents = {line: _split(period, exact[line].amount, total) for line, total in zip(exact, billed, strict=True)}

    found = []
    for (name, kind), indexes in rows.items():
        if on_charges := CHARGE_KINDS[kind].on_charges:
            parts = [on_charges(period, index, base_amounts(period, index, cents)) for index in indexes]
            if charge := merged(period, kind, parts):
                exact[name, kind] = charge
                cents[name, kind] = _split(period, charge.amount)
        if charge := exact.get((name, kind)):
            unit = _unit(period.rates[indexes[0]], period.pool.tariff)
            line = RoundedCharge(name, kind, unit, charge.quantity, _price(charge, kind), cents[name, kind])
            is_tax = kind == "percent" and all(period.rates[index].price >= 0 for index in indexes)
            found.append(line._replace(is_tax=is_tax, ratcheted=charge.ratcheted, prorated=charge.prorated))
    return found


def paid_by_top_ups(period: PoolPeriod, charges: list[RoundedCharge]) -> dict[tuple[str, str], Array]:
    """By line, the cents that a top-up pays for: the prices for each unit used, and the percentages on those."""
    billed = _cents_by_line(charges)
    paid = {line: cents for line, cents in billed.items() if CHARGE_KINDS[line[1]].is_prepaid}
    for index, rate in enumerate(period.rates):
        if rate.kind == "percent" and (line := (rate.charge, rate.kind)) in billed and line not in paid:
            base = base_amounts(period, index, billed)
            share = np.divide(base_amounts(period, index, paid), base, out=np.zeros(len(base)), where=base != 0)
            paid[line] = np.round(billed[line] * share / period.smallest_amount) * period.smallest_amount
    return paid


def _carried_credit(period: PoolPeriod, charges: list[RoundedCharge]) -> RoundedCharge:
    """The line that moves credit out of this bill or into it. The balance comes from billing each earlier period."""
    balance = np.zeros(len(period.pool.parents), int)
    for earlier in period.earlier_periods():
        balance += _split(earlier, credit_transfer(earlier, _cents_by_line(_tariff_charges(earlier)), balance / 100))
    cents = _split(period, credit_transfer(period, _cents_by_line(charges), balance / 100))
    name = CARRIED_FORWARD if period.pool_total(cents) > 0 else BROUGHT_FORWARD
    no_price = np.full(len(cents), np.nan)
    return RoundedCharge(name, "carry_forward", period.pool.tariff.currency, cents / 100, no_price, cents)


def rounded_charges(period: PoolPeriod) -> list[RoundedCharge]:
    """The tariff's charges, then exports that earn no credit, then credit that is carried."""
    charges = _tariff_charges(period)
    if (exports := uncredited_exports(period)).any():
        nothing = np.zeros(len(exports), int)
        charges.append(RoundedCharge(EXPORTED, "export", period.pool.tariff.unit, exports, nothing, nothing))
    if any(rate.carry_forward for rate in period.rates):
        charges.append(_carried_credit(period, charges))
    return charges
