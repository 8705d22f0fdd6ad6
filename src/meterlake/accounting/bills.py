"""Billing periods, and a pool's bill for one, in whole cents that add up."""

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from meterlake.accounting.cents import families_of, round_together, split_among_members
from meterlake.accounting.charge_kinds import priced_charges, unpriced_usage
from meterlake.accounting.pools import TOTAL, Pool, PoolPeriod
from meterlake.accounting.prices import UNPRICED
from meterlake.core.clock import to_datetime, to_instant
from meterlake.core.errors import UsageError
from meterlake.frames.calendar import Calendar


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


def bill_lines(pool: Pool, layers: Sequence[str], period: Period, calendar: Calendar) -> Iterator[BillLine]:
    """The lines of each member that has figures in the period. `layers` has each member's layer.

    The bill's total is rounded first. Its cents are split among the charges, and each charge's among the members.
    """
    pool_period = PoolPeriod(pool, period.begin, period.end, calendar)
    daily_totals = pool_period.rows_of(TOTAL)
    day_counts = pool.row_counts(daily_totals)
    members = np.flatnonzero(day_counts).tolist()
    measured = pool.per_member(daily_totals, pool.measured) / np.maximum(day_counts, 1)

    unpriced = unpriced_usage(pool_period)
    for member in members:
        if unpriced[member]:
            yield BillLine(member, UNPRICED, "energy", unpriced[member], None, measured[member])

    charges = priced_charges(pool_period)
    families = families_of(pool.parents, layers)
    top_members = families[0].children
    billed = round_together([float(charge.amount[top_members].sum()) for charge in charges.values()])
    for ((name, kind), charge), billed_cents in zip(charges.items(), billed, strict=True):
        cents = split_among_members(billed_cents, charge.amount, families)
        for member in members:
            if charge.quantity[member] or cents[member]:
                amount = Decimal(cents[member]).scaleb(-2)
                yield BillLine(member, name, kind, charge.quantity[member], amount, measured[member])
