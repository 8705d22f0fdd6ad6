"""The kinds of charge that a tariff can have, and what each comes to in a billing period, before rounding.

To add a kind, write its rule and enter it in `CHARGE_KINDS`. The registry then accepts it, `charges_1d` records what
it is metered by, and its amount is rounded and shared out like any other. The manual's page for contributors lists
the other places that may need to know of it.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from meterlake.accounting.charges_on_charges import minimum_charge, percent_charge, power_factor_charge
from meterlake.accounting.pools import (
    NO_CREDIT,
    NO_EXPORT_RATE,
    NO_RATE,
    NO_REACTIVE,
    TOTAL,
    Charge,
    PoolPeriod,
    peak_days,
)
from meterlake.accounting.prices import Rate
from meterlake.frames.arrays import Array


def usage_charge(period: PoolPeriod, rate_index: int) -> Charge | None:
    """An energy band, a surcharge or an export: the sum of its days, which `charges_1d` has priced slot by slot."""
    rows = period.rows_of(rate_index)
    return _sum_of_rows(period, rows) if rows.any() else None


def _ratchet_floor(period: PoolPeriod, rate: Rate, days: Array | bool = True) -> float:
    """The ratchet's part of the highest demand that a charge of this name metered on these days of earlier periods."""
    if not rate.ratchet or not replace(rate, hours=[], days=[]).matches(period.slots)[period.billed_days].any():
        return 0
    periods_ago = period.start_months[-1] - period.start_months
    looked_back = (periods_ago > 0) & (periods_ago <= rate.ratchet_periods) & days
    demands = [0.0]
    for index, other in enumerate(period.rates):
        if (other.charge, other.kind) == (rate.charge, rate.kind):
            rows = period.pool.rate == index
            peaks, has_peak = period.joint_per_day(rows), period.days_with(rows) & looked_back
            for earlier in np.unique(periods_ago[has_peak]):
                demands.append(peaks[peak_days(peaks, has_peak & (periods_ago == earlier), other.peaks)].mean())
    return rate.ratchet * max(demands)


def demand_charge(period: PoolPeriod, rate_index: int) -> Charge | None:
    """Each member's load at the pool's peak. A rate in force for a part of the period charges that part.

    A ratchet raises the pool's demand, and a contracted capacity is taken off it. Members keep their proportions.
    Tenants bear a ratchet only on peaks from the time of those who are there; an object or a node bears it on all.
    """
    rate = period.rates[rate_index]
    rows = period.rows_of(rate_index)
    highest_floor = _ratchet_floor(period, rate)
    if not rows.any() and not highest_floor:
        return None
    at_peak = period.at_peaks(rows, rate.peaks)
    quantity, amount = at_peak.quantity, at_peak.amount
    peak = period.pool_total(quantity)
    ratcheted = np.zeros(len(quantity), bool)
    prorated = period.stays_in_part
    if prorated.any() or max(max(peak, highest_floor) - rate.capacity, 0) != peak:
        quantity = np.zeros(len(quantity))
        whole_shares = np.zeros(len(quantity))
        for days, shares in period.demand_shares(rows, rate.peaks):
            tenants_floor = _ratchet_floor(period, rate, period.days_of_tenants_on(days)) if highest_floor else 0
            floor = np.where(period.in_tenant_layer, tenants_floor, highest_floor)
            quantity += np.maximum(np.maximum(peak, floor) - rate.capacity, 0) * shares
            ratcheted |= (floor > max(peak, rate.capacity)) & (shares != 0)
            whole_shares += shares
        amount = quantity * (period.pool_total(at_peak.amount) / peak if peak > 0 else rate.price)
        if peak > 0:
            prorated = prorated | ~np.isclose(whole_shares * peak, at_peak.quantity)
    in_force = share_of_days(rate.in_force(period.day_begins), period.billed_days)
    return Charge(quantity, amount * in_force, ratcheted, prorated | (in_force < 1))


def usage_in_tier(daily_usage: Array, tier_from: float, tier_to: Array | float) -> Array:
    """How much of each day's usage falls between two thresholds of the running total.

    >>> usage_in_tier(np.array([80.0, 80.0, 80.0]), 100, 200).tolist()
    [0.0, 60.0, 40.0]

    The tier that starts at 0 has no floor, so that under net metering it also takes a net export.

    >>> usage_in_tier(np.array([-30.0, 150.0]), 0, 100).tolist()
    [-30.0, 130.0]
    """
    floor = tier_from or -np.inf
    total_after = np.cumsum(daily_usage)
    total_before = total_after - daily_usage
    return np.clip(total_after, floor, tier_to) - np.clip(total_before, floor, tier_to)


def _daily_tier_charge(period: PoolPeriod, rate_index: int) -> Charge | None:
    """Each day's usage in the tier falls on those who used it on that day."""
    rate, rows = period.rates[rate_index], period.rows_of(TOTAL)
    usage = period.joint_per_day(rows)
    in_tier = np.clip(usage, rate.tier_from or -np.inf, _next_threshold(period, rate.tier_from)) - rate.tier_from
    share = np.divide(in_tier * period.applies[rate_index], usage, out=np.zeros(len(usage)), where=usage != 0)
    quantity = period.pool.per_member(rows, period.pool.quantity * share[period.day_of_row])
    return Charge(quantity, quantity * rate.price) if quantity.any() else None


def tier_charge(period: PoolPeriod, rate_index: int) -> Charge | None:
    """The pool's usage between this tier's threshold and the next, counted over a day, the period or its year."""
    rate = period.rates[rate_index]
    if rate.daily:
        return _daily_tier_charge(period, rate_index)
    years = period.start_months // 12
    counted_days = years == years[-1] if rate.yearly else period.billed_days
    daily_usage = period.joint_per_day(period.pool.rate == TOTAL) * counted_days
    in_tier = usage_in_tier(daily_usage, rate.tier_from, _next_threshold(period, rate.tier_from))
    quantity = in_tier[period.applies[rate_index] & period.billed_days].sum()
    return _shared_by_usage(period, quantity, rate.price) if quantity else None


def _next_threshold(period: PoolPeriod, tier_from: float) -> Array:
    """For each day, where the next higher tier that applies on it begins; infinity if there is none."""
    threshold = np.full(len(period.day_begins), np.inf)
    for rate, applies in zip(period.rates, period.applies, strict=True):
        if rate.kind == "tier" and rate.tier_from > tier_from:
            threshold[applies] = np.minimum(threshold[applies], rate.tier_from)
    return threshold


def share_of_days(charged_days: Array, billed_days: Array) -> float:
    """The part of a billing period that is charged. Both arguments are masks of days.

    >>> days = np.arange(30)
    >>> share_of_days(days >= 18, days >= 0)
    0.4
    """
    return float(charged_days[billed_days].mean())


def fixed_charge(period: PoolPeriod, rate_index: int) -> Charge | None:
    """A day's price, or a period's prorated, for the days on which the rate applies and the pool is occupied."""
    applies = period.applies[rate_index]
    if not applies[period.billed_days].any():
        return None
    quantity = period.time_charged(rate_index)
    return Charge(quantity, quantity * period.rates[rate_index].price)


def capacity_charge(period: PoolPeriod, rate_index: int) -> Charge | None:
    """The contracted capacity, prorated and shared like a fixed charge."""
    rate = period.rates[rate_index]
    quantity = rate.capacity * period.parts_of_period(period.applies[rate_index])
    return Charge(quantity, quantity * rate.price)


def _sum_of_rows(period: PoolPeriod, rows: Array) -> Charge:
    pool = period.pool
    return Charge(pool.per_member(rows, pool.quantity), pool.per_member(rows, pool.amount))


def _shared_by_usage(period: PoolPeriod, pool_quantity: float, price: float) -> Charge:
    quantity = pool_quantity * period.shares
    return Charge(quantity, quantity * price)


class Metering(Enum):
    """What `charges_1d` records each day for a rate."""

    USAGE = auto()
    """The usage in the slots that the rate applies in."""
    EXPORT = auto()
    """What the pool sent back in those slots, as a negative quantity."""
    PEAK_LOAD = auto()
    """The load at the pool's peak among those slots."""


class Measure(Enum):
    """What the quantity on a bill line is."""

    USAGE = auto()
    LOAD = auto()
    PERIOD = auto()
    MONEY = auto()
    """The amount that a percentage is taken of."""


class ChargeKind(NamedTuple):
    """A kind's rule gives what the tariff's row with some index comes to, or None if it has no line in the period."""

    rule: Callable[[PoolPeriod, int], Charge | None] | None = None
    metering: Metering | None = None
    """None for a kind that works from whole days, and so cannot have hours, days or a price series."""
    measure: Measure = Measure.USAGE
    on_charges: Callable[[PoolPeriod, int, Array], Charge | None] | None = None
    """In place of `rule`, for a kind that is also given each member's rounded sum of the charges that it applies to."""
    is_for_any_dates: bool = False
    """Whether it comes to the same however the time is cut into periods, so that a bill of any dates can be priced."""
    needs_calendar: bool = False
    """Whether it needs the figures of the period's own days, and so cannot be billed from reading to reading."""
    is_prepaid: bool = False
    """Whether it is a price for each unit used, which the top-ups of a prepaid meter have paid."""
    sums_rows: bool = False
    """Whether its line adds up rows that `charges_1d` does not meter, so that an invoice can show two prices of it."""


CHARGE_KINDS = {
    "energy": ChargeKind(usage_charge, Metering.USAGE, is_for_any_dates=True, is_prepaid=True),
    "surcharge": ChargeKind(usage_charge, Metering.USAGE, is_for_any_dates=True, is_prepaid=True),
    "tier": ChargeKind(tier_charge, is_prepaid=True, sums_rows=True),
    "demand": ChargeKind(demand_charge, Metering.PEAK_LOAD, Measure.LOAD, needs_calendar=True),
    "capacity": ChargeKind(capacity_charge, measure=Measure.LOAD, sums_rows=True),
    "fixed": ChargeKind(fixed_charge, measure=Measure.PERIOD, sums_rows=True),
    "export": ChargeKind(usage_charge, Metering.EXPORT, is_for_any_dates=True),
    # This has no line: it leaves exports in the usage that the other rows price.
    "net_metering": ChargeKind(is_for_any_dates=True),
    "minimum": ChargeKind(measure=Measure.PERIOD, on_charges=minimum_charge),
    "percent": ChargeKind(measure=Measure.MONEY, on_charges=percent_charge, is_for_any_dates=True, sums_rows=True),
    "power_factor": ChargeKind(measure=Measure.MONEY, on_charges=power_factor_charge, needs_calendar=True),
}


def merged(period: PoolPeriod, kind: str, charges: Iterable[Charge | None]) -> Charge | None:
    """The one line of several rows with the same name and kind. A demand line shows the pool's highest peak."""
    if not (found := [charge for charge in charges if charge is not None]):
        return None
    amount = np.sum([charge.amount for charge in found], axis=0)
    if kind == "demand":
        return max(found, key=lambda charge: period.pool_total(charge.quantity))._replace(amount=amount)
    return Charge(np.sum([charge.quantity for charge in found], axis=0), amount)


def uncredited_exports(period: PoolPeriod) -> Array:
    """Each member's exports that the tariff gives no credit for."""
    return period.pool.per_member(period.rows_of(NO_CREDIT), period.pool.quantity)


def unpriced_usage(period: PoolPeriod) -> dict[str, Array]:
    """By kind of charge, each member's usage that the charge cannot be worked out for."""
    rates = {"energy": NO_RATE, "export": NO_EXPORT_RATE, "power_factor": NO_REACTIVE}
    return {kind: period.pool.per_member(period.rows_of(rate), period.pool.quantity) for kind, rate in rates.items()}
