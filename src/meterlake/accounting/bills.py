"""Billing periods, and a pool's bill for one, in whole cents that add up."""

import datetime as dt
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from meterlake.accounting.charge_kinds import CHARGE_KINDS, unpriced_usage
from meterlake.accounting.pools import Pool, PoolPeriod
from meterlake.accounting.prices import UNPRICED
from meterlake.accounting.rounded_charges import paid_by_top_ups, rounded_charges
from meterlake.core.clock import to_datetime, to_instant
from meterlake.core.errors import UsageError
from meterlake.frames.calendar import Calendar

SETTLEMENTS = ("carry_forward", "prepaid")
"""The kinds of line that change what is left to pay, and are no charge."""
_ON_CHARGES = ", ".join(f"'{name}'" for name, kind in CHARGE_KINDS.items() if kind.on_charges)
LINE_ORDER = f"""
    kind IN ('carry_forward', 'prepaid'), coalesce(is_tax, false), kind IN ('percent', 'power_factor'),
    kind IN ({_ON_CHARGES}), kind NOT IN ('energy', 'tier'), kind, price, charge, tariff"""
"""SQL that sorts an item's rows of `statements` for a reader: usage first, and each line after those it rests on."""


class Period(NamedTuple):
    """A billing period, named for the month that it starts in. `end` is the first instant after it."""

    name: str
    begin: int
    end: int


def period_named(year: int, month: int, billing_day: int, zone: str) -> Period:
    """The period that starts in a month. Months outside 1 to 12 run into the years before and after.

    >>> to_datetime(period_named(2024, 13, 25, "UTC").end).date()
    datetime.date(2025, 2, 25)
    """
    first, following = (dt.date(year + (at - 1) // 12, (at - 1) % 12 + 1, billing_day) for at in (month, month + 1))
    return Period(f"{first:%Y-%m}", to_instant(first, zone), to_instant(following, zone))


def period_of(instant: int, billing_day: int, zone: str) -> Period:
    """The period that an instant lies in."""
    local = to_datetime(instant, zone)
    return period_named(local.year, local.month - (local.day < billing_day), billing_day, zone)


def parse_period(text: str, billing_day: int, zone: str) -> Period:
    if not (found := re.fullmatch(r"((?:19|20)\d\d)[-/]?(0?[1-9]|1[0-2])", text.strip())):
        raise UsageError(f'"{text}" is not a billing period', "", "Write the month that it starts in, such as 2024-03.")
    return period_named(int(found[1]), int(found[2]), billing_day, zone)


class BillLine(NamedTuple):
    """What one member of a pool pays for one charge."""

    member: int
    charge: str
    kind: str
    quantity: float
    amount: Decimal | None
    """None for usage that has no price."""
    measured_share: float
    coverage: float
    unit: str
    price: float | None
    is_tax: bool = False
    ratcheted: bool = False
    prorated: bool = False
    prepaid: Decimal | None = None
    """The part of `amount` that top-ups have paid."""


def bill_lines(pool: Pool, period: Period, calendar: Calendar) -> Iterator[BillLine]:
    """The lines of each member whose formula applies in the period, with or without figures.

    A charge's cents are split among the members, so that their lines add up to the pool's.
    """
    pool_period = PoolPeriod(pool, period.begin, period.end, calendar)
    members = np.flatnonzero(pool_period.occupancy.any(axis=1)).tolist()
    measured = pool_period.share_of_tenancy(pool.measured)
    coverage = pool_period.share_of_tenancy(pool.coverage)

    for kind, unpriced in unpriced_usage(pool_period).items():
        for member in members:
            if quantity := unpriced[member]:
                shares = measured[member], coverage[member]
                yield BillLine(member, UNPRICED, kind, quantity, None, *shares, pool.tariff.unit, None)

    charges = rounded_charges(pool_period)
    paid = paid_by_top_ups(pool_period, charges) if pool.prepaid else {}
    for charge in charges:
        ratcheted = np.broadcast_to(charge.ratcheted, len(charge.cents))
        prorated = np.broadcast_to(charge.prorated, len(charge.cents))
        # A member that has left can still be paid the credit that it earned.
        for member in np.flatnonzero((charge.quantity != 0) | (charge.cents != 0)).tolist():
            amount = Decimal(int(charge.cents[member])).scaleb(-2)
            price = None if np.isnan(charge.price[member]) else float(charge.price[member])
            shares = measured[member], coverage[member]
            cents = paid.get((charge.name, charge.kind)) if member in pool.prepaid else None
            prepaid = None if cents is None else Decimal(int(cents[member])).scaleb(-2)
            marks = charge.is_tax, bool(ratcheted[member]), bool(prorated[member])
            yield BillLine(
                member, charge.name, charge.kind, charge.quantity[member], amount, *shares, charge.unit, price, *marks
            )._replace(prepaid=prepaid)
