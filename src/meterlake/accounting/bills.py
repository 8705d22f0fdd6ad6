"""Turns a pool's days into a billing period's lines, in whole cents that add up."""

import datetime as dt
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from meterlake.accounting.charges import NO_RATE, TOTAL
from meterlake.accounting.prices import UNPRICED, Tariff
from meterlake.core.clock import to_datetime, to_instant
from meterlake.core.errors import UsageError
from meterlake.frames.arrays import Array, sum_by
from meterlake.frames.calendar import Calendar
from meterlake.frames.selection import Selection


class Period(NamedTuple):
    name: str
    begin: int
    end: int


def period_named(year: int, month: int, billing_day: int, zone: str) -> Period:
    """
    >>> to_datetime(period_named(2024, 13, 25, "UTC").end).date()
    datetime.date(2025, 2, 25)
    """
    first, following = (dt.date(year + (at - 1) // 12, (at - 1) % 12 + 1, billing_day) for at in (month, month + 1))
    return Period(f"{first:%Y-%m}", to_instant(first, zone), to_instant(following, zone))


def period_of(instant: int, billing_day: int, zone: str) -> Period:
    local = to_datetime(instant, zone)
    return period_named(local.year, local.month - (local.day < billing_day), billing_day, zone)


def to_cents(amount: float) -> int:
    """Halves go away from zero, and a half that a double has just missed is still a half."""
    return int(math.copysign(math.floor(round(abs(amount) * 100, 6) + 0.5), amount))


def apportion(cents: int, amounts: Sequence[float]) -> list[int]:
    """Round amounts so that they sum to `cents`; those nearest to their next cent get the odd ones.

    >>> apportion(100, [1 / 3, 1 / 3, 1 / 3])
    [34, 33, 33]
    """
    exact = [round(amount * 100, 6) for amount in amounts]
    whole = [math.floor(value) for value in exact]
    each, odd = divmod(cents - sum(whole), len(whole))
    for rank, index in enumerate(sorted(range(len(whole)), key=lambda at: (whole[at] - exact[at], -abs(exact[at])))):
        whole[index] += each + (rank < odd)
    return whole


@dataclass(frozen=True)
class Pool:
    """Rows of `charges_1d` for one pool, from the start of the period's year where it has yearly tiers."""

    tariff: Tariff
    parents: list[int]
    """For each member, the member whose cost it takes a part of, or -1. Parents come first."""
    valid: Selection
    """When each member's formula applies; its code is the member."""
    member: Array
    day: Array
    rate: Array
    quantity: Array
    amount: Array
    measured: Array

    def _per_member(self, rows: Array, values: Array) -> Array:
        return sum_by(self.member[rows], values[rows], len(self.parents))

    def _exact(self, period: Period, calendar: Calendar) -> Iterator[tuple[str, str, Array, Array]]:
        """Each charge's name and kind, and every member's quantity and amount."""
        inside, tops = self.day >= period.begin, (np.array(self.parents) < 0)[self.member]
        days = calendar.edges("1d", int(min(self.day.min(), period.begin)), period.end - 1)
        day, own_days = np.searchsorted(days, self.day), days[:-1] >= period.begin
        applies = self.tariff.applies(self.tariff.slots(days[:-1], calendar))
        totals = self.rate == TOTAL
        if (rows := inside & (self.rate == NO_RATE)).any():
            yield UNPRICED, "energy", self._per_member(rows, self.quantity), np.full(len(self.parents), np.nan)
        for index, rate in enumerate(self.tariff.rates):
            rows = inside & (self.rate == index)
            share = (
                applies[index] if rate.kind == "fixed" else (days[:-1] >= rate.time_begin) & (days[:-1] < rate.time_end)
            )[own_days]
            if rate.kind == "demand" and rows.any():
                peaks = np.where(
                    np.bincount(day[rows], minlength=len(days)) > 0,
                    sum_by(day[rows & tops], self.quantity[rows & tops], len(days)),
                    -np.inf,
                )
                rows &= day == np.argmax(peaks)
                yield (
                    rate.charge,
                    rate.kind,
                    self._per_member(rows, self.quantity),
                    self._per_member(rows, self.amount) * share.mean(),
                )
            elif rows.any():
                yield rate.charge, rate.kind, self._per_member(rows, self.quantity), self._per_member(rows, self.amount)
            elif rate.kind == "tier":
                used = sum_by(day[totals & tops], self.quantity[totals & tops], len(days) - 1) * (
                    own_days | rate.yearly
                )
                higher = [
                    np.where(applies[at], other.tier_from, np.inf)
                    for at, other in enumerate(self.tariff.rates)
                    if other.kind == "tier" and other.tier_from > rate.tier_from
                ]
                bounds = rate.tier_from or -np.inf, np.min([np.full(len(used), np.inf), *higher], axis=0)
                in_tier = (np.clip(np.cumsum(used), *bounds) - np.clip(np.cumsum(used) - used, *bounds))[
                    applies[index] & own_days
                ].sum()
                if in_tier:
                    quantity = in_tier * self._shares(inside & totals)
                    yield rate.charge, rate.kind, quantity, quantity * rate.price
            elif rate.kind == "fixed" and share.any():
                held = self.valid.take(np.array(self.parents)[self.valid.code] < 0)
                code = np.zeros(int(share.sum()), np.int32)
                occupied = Selection.of(held.keys, np.zeros(len(held)), held.begin, held.end).overlaps(
                    code, days[:-1][own_days][share], days[1:][own_days][share]
                )
                quantity = occupied.sum() / len(share) * self._shares(inside & totals)
                yield rate.charge, rate.kind, quantity, quantity * rate.price

    def _shares(self, totals: Array) -> Array:
        """Each member's part of the pool: by usage, or in equal parts if there is none."""
        used, parents = self._per_member(totals, self.quantity), np.array(self.parents)
        if whole := used[parents < 0].sum():
            return used / whole
        present, shares = np.bincount(self.member[totals], minlength=len(parents)) > 0, np.zeros(len(parents))
        for member in np.flatnonzero(present):
            shares[member] = (1 if parents[member] < 0 else shares[parents[member]]) / (
                present & (parents == parents[member])
            ).sum()
        return shares

    def lines(
        self, period: Period, calendar: Calendar, families: list[tuple[int, list[int]]]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """`families` are the groups of members that split one amount, each with its parent, from the top down."""
        charges: dict[tuple[str, str], Array] = defaultdict(lambda: np.zeros((2, len(self.parents))))
        for charge, kind, quantity, amount in self._exact(period, calendar):
            charges[charge, kind][0] = (
                np.maximum(charges[charge, kind][0], quantity)
                if kind == "demand"
                else charges[charge, kind][0] + quantity
            )
            charges[charge, kind][1] += amount
        days = (self.day >= period.begin) & (self.rate == TOTAL)
        count = np.bincount(self.member[days], minlength=len(self.parents))
        measured = self._per_member(days, self.measured) / np.maximum(count, 1)
        exact = {key: float(values[1][families[0][1]].sum()) for key, values in charges.items() if key[0] != UNPRICED}
        billed = dict(
            zip(exact, apportion(to_cents(sum(exact.values())), list(exact.values())) if exact else (), strict=True)
        )
        for (charge, kind), (quantity, amount) in charges.items():
            cents: dict[int, int] = {}
            for parent, children in families if charge != UNPRICED else ():
                whole, parts = (
                    (billed[charge, kind], exact[charge, kind]) if parent < 0 else (cents[parent], amount[parent]),
                    amount[children].tolist(),
                )
                adds_up = abs(sum(parts) - whole[1]) < 0.005
                cents |= zip(children, apportion(whole[0], parts) if adds_up else map(to_cents, parts), strict=True)
            for member in np.flatnonzero(count).tolist():
                money = None if charge == UNPRICED else Decimal(cents[member]).scaleb(-2)
                if quantity[member] or money:
                    yield (
                        member,
                        {
                            "charge": charge,
                            "kind": kind,
                            "quantity": quantity[member],
                            "amount": money,
                            "measured_share": measured[member],
                        },
                    )


def parse_period(text: str, billing_day: int, zone: str) -> Period:
    if not (found := re.fullmatch(r"((?:19|20)\d\d)[-/]?(0?[1-9]|1[0-2])", text.strip())):
        raise UsageError(f'"{text}" is not a billing period', "", "Write the month that it starts in, such as 2024-03.")
    return period_named(int(found[1]), int(found[2]), billing_day, zone)
