"""Holds the daily charges of a pool, which is the accounts that share one bill.

`Pool` has the rows that `pipeline.pool_inputs` reads. `PoolPeriod` looks at those rows from one billing period, and
gives the totals, peaks and shares that each kind of charge is worked out from.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from meterlake.accounting.cents import NO_PARENT, families_of
from meterlake.accounting.prices import PER_DAY, Slots, Tariff
from meterlake.core.clock import to_datetime
from meterlake.frames.arrays import Array, sum_by
from meterlake.frames.calendar import Calendar
from meterlake.frames.selection import Selection

TOTAL = -1
"""The `rate` of the row that has a day's usage, exports aside. Tiers and fixed charges are shared by it."""
NO_RATE = -2
"""The `rate` of the row that has a day's usage without a price."""
NO_CREDIT = -3
"""The `rate` of the row that has a day's exports that the tariff gives no credit for."""
NO_EXPORT_RATE = -4
"""The `rate` of the row that has a day's exports whose price is missing from its series."""
WITH_REACTIVE = -5
"""The `rate` of the row that has a day's usage in the slots that count towards the power factor."""
NO_REACTIVE = -6
"""The `rate` of the row that has a day's usage in the slots whose reactive energy is missing."""
SHARE_DECIMALS = 9
"""Coverage is rounded to this many places, so that the slots of a whole period add up to exactly 1."""


class Charge(NamedTuple):
    """The exact quantity and amount of each member of a pool."""

    quantity: Array
    amount: Array
    ratcheted: Array | bool = False
    """Of a demand charge: whether a ratchet raised the member's quantity."""
    prorated: Array | bool = False
    """Of a demand charge: whether the member's part was weighted by days."""


@dataclass(frozen=True)
class Pool:
    """Rows of `charges_1d` for one pool, from as far back as its yearly tiers, ratchet or carried credit reach.

    Members are numbered from 0. The arrays from `member` on have one element for each row.
    """

    tariff: Tariff
    parents: list[int]
    """For each member, the member whose cost it takes a part of, or NO_PARENT. Parents come first."""
    layers: list[str]
    agreed_shares: Callable[[int], Array]
    """At an instant, numbers in proportion to the ratio or area of each tenant that shares a source; 1 for others."""
    valid: Selection
    """When each member's formula applies; its code is the member."""
    member: Array
    day: Array
    """The instant at which the row's day begins."""
    rate: Array
    """The index of the tariff's row, or one of the negative numbers above, such as TOTAL."""
    quantity: Array
    amount: Array
    measured: Array
    coverage: Array
    """The share of the whole day that has a value. `measured` is the share of the whole day that was measured."""
    unallocated: tuple[int, ...] = ()
    """The members that stand for what is let to nobody."""
    prepaid: tuple[int, ...] = ()
    """The members whose usage is paid for by top-ups."""
    issued_in_cents: frozenset[int] = frozenset()
    """The begins of the periods that were closed with cents. They keep them, even if the currency has none."""

    def before(self, end: int) -> "Pool":
        """The pool without its rows from `end` on."""
        columns = ("member", "day", "rate", "quantity", "amount", "measured", "coverage")
        kept = self.day < end
        return replace(self, **{name: getattr(self, name)[kept] for name in columns})

    def per_member(self, rows: Array, values: Array) -> Array:
        """Each member's sum of `values` over the rows that a mask selects."""
        return sum_by(self.member[rows], values[rows], len(self.parents))

    def row_counts(self, rows: Array) -> Array:
        """How many of the rows that a mask selects each member has."""
        return np.bincount(self.member[rows], minlength=len(self.parents))


def shares_by_weight(weights: Array, parents: list[int], layers: list[str]) -> Array:
    """Each member's part of its pool, where siblings divide their parent's part in proportion to their weights.

    >>> shares_by_weight(np.array([1.0, 3.0, 1.0]), [NO_PARENT, 0, 0], ["energydata", "tenantdata", "tenantdata"])
    array([1.  , 0.75, 0.25])
    """
    shares = np.zeros(len(parents))
    for parent, children in families_of(parents, layers):
        if total := weights[children].sum():
            shares[children] = (1 if parent == NO_PARENT else shares[parent]) * weights[children] / total
    return shares


def peak_days(daily_peaks: Array, has_peak: Array, count: int) -> Array:
    """The days with the highest loads, at most `count` of those that have one. A tie goes to the first.

    >>> peak_days(np.array([40.0, 55.0, 55.0]), np.array([True, True, True]), 1).tolist()
    [1]
    >>> peak_days(np.array([0.0, -8.0, -3.0]), np.array([False, True, True]), 3).tolist()
    [2, 1]
    """
    days = np.flatnonzero(has_peak)
    return days[np.argsort(-daily_peaks[days], kind="stable")[:count]]


class PoolPeriod:
    """A pool in one billing period: what a kind of charge needs to work out its amount.

    Arrays over days run from the pool's first row, which may lie before the period, to the period's last day.
    """

    def __init__(self, pool: Pool, begin: int, end: int, calendar: Calendar) -> None:
        self.pool = pool
        self.rates = pool.tariff.rates
        self.smallest_amount = 1 if begin in pool.issued_in_cents else pool.tariff.smallest_amount
        """The period's amounts are a multiple of this many cents."""
        self._calendar = calendar
        self._parents = np.array(pool.parents)

        midnights = calendar.edges("1d", int(pool.day.min(initial=begin)), end - 1)
        self.day_begins = midnights[:-1]
        self.day_ends = midnights[1:]
        self.billed_days = self.day_begins >= begin
        """A mask of the days that lie in the period."""
        self.day_of_row = np.searchsorted(midnights, pool.day)

        self._billed_rows = pool.day >= begin
        self._top_rows = (self._parents == NO_PARENT)[pool.member]

    def rows_of(self, rate: int) -> Array:
        """A mask of the period's rows that have this `rate`."""
        return self._billed_rows & (self.pool.rate == rate)

    def joint_per_day(self, rows: Array) -> Array:
        """The pool's quantity on each day. Only top members count, since theirs includes their children's."""
        rows = rows & self._top_rows
        return sum_by(self.day_of_row[rows], self.pool.quantity[rows], len(self.day_begins))

    def days_with(self, rows: Array) -> Array:
        """A mask of the days that have one of these rows."""
        return np.bincount(self.day_of_row[rows], minlength=len(self.day_begins)) > 0

    def at_peaks(self, peak_rows: Array, count: int) -> Charge:
        """Each member's mean load at the pool's `count` highest daily peaks among these rows, and what it costs."""
        days = peak_days(self.joint_per_day(peak_rows), self.days_with(peak_rows), count)
        rows, pool, found = peak_rows & np.isin(self.day_of_row, days), self.pool, max(len(days), 1)
        return Charge(pool.per_member(rows, pool.quantity) / found, pool.per_member(rows, pool.amount) / found)

    @cached_property
    def start_months(self) -> Array:
        """For each day, the month that its billing period starts in, counted from January 1970."""
        dates = self._calendar.days(self.day_begins).astype("datetime64[D]")
        return (dates - (self._billing_day - 1)).astype("datetime64[M]").astype(int)

    @cached_property
    def _billing_day(self) -> int:
        return to_datetime(self.day_begins[self.billed_days][0], self._calendar.zone).day

    def earlier_periods(self) -> Iterator["PoolPeriod"]:
        """The pool in each earlier period that it has rows from, oldest first."""
        firsts = np.unique(self.start_months).astype("datetime64[M]").astype("datetime64[D]").astype(int)
        begins = self._calendar.midnights(firsts + self._billing_day - 1)
        for begin, end in pairwise(begins.tolist()):
            yield PoolPeriod(self.pool.before(end), begin, end, self._calendar)

    @cached_property
    def slots(self) -> Slots:
        """Each day's midnight, as a tariff's rows see it."""
        return self.pool.tariff.slots(self.day_begins, self._calendar)

    @cached_property
    def applies(self) -> Array:
        """For each of the tariff's rows, a mask of the days at whose midnight it applies."""
        return self.pool.tariff.applies(self.slots)

    def _days_of_members(self, *, whole_days: bool) -> Array:
        """For each member, a mask of the days on which its formula applies: throughout, or at any time."""
        valid = self.pool.valid
        if whole_days:
            applies = (valid.begin[:, None] <= self.day_begins) & (valid.end[:, None] >= self.day_ends)
        else:
            applies = (valid.begin[:, None] < self.day_ends) & (valid.end[:, None] > self.day_begins)
        days = np.zeros((len(self._parents), len(self.day_begins)), bool)
        np.logical_or.at(days, valid.code, applies)
        return days

    @cached_property
    def occupancy(self) -> Array:
        """For each member, a mask of the period's days on which its formula applies, such as its days of tenancy."""
        return self._days_of_members(whole_days=False) & self.billed_days

    @cached_property
    def in_tenant_layer(self) -> Array:
        """A mask of the members that are tenants' items, or what is left unallocated beside them."""
        return np.array(self.pool.layers) == "tenantdata"

    def days_of_tenants_on(self, days: Array) -> Array:
        """A mask of the days, earlier periods' too, on which one of the tenants of these days was there.

        A day on which they took over from another is left out, since its peak may be the other's. With no tenant on
        these days, it has every day.
        """
        is_tenant = self.in_tenant_layer.copy()
        is_tenant[list(self.pool.unallocated)] = False
        present = is_tenant & self.occupancy[:, days].any(axis=1)
        if not present.any():
            return np.ones(len(days), bool)
        partly, wholly = self._days_of_members(whole_days=False), self._days_of_members(whole_days=True)
        without_others = partly[present].any(axis=0) & ~partly[is_tenant & ~present].any(axis=0)
        return np.asarray(wholly[present].any(axis=0) | without_others)

    @cached_property
    def occupied_days(self) -> Array:
        """A mask of the period's days on which the formula of some top member applies."""
        return self.occupancy[self._parents == NO_PARENT].any(axis=0)

    def share_of_tenancy(self, daily_shares: Array) -> Array:
        """Turn a share of each row's day, such as its coverage, into one of each member's time in the period."""
        valid = self.pool.valid.clip(self.day_begins[self.billed_days][0], self.day_ends[-1])
        tenancy = sum_by(valid.code, valid.end - valid.begin, len(self._parents))
        day_lengths = (self.day_ends - self.day_begins)[self.day_of_row]
        covered = self.pool.per_member(self.rows_of(TOTAL), daily_shares * day_lengths)
        return np.minimum(np.round(covered / np.maximum(tenancy, 1), SHARE_DECIMALS), 1)

    def shared_bill_coverage(self, member: int) -> float:
        """The coverage, on a member's days, of the top member that it descends from. 1 for a top member itself.

        A tariff that prices only each unit used gives 1 too, since nobody's amount then depends on another's usage.
        """
        top = member
        while self._parents[top] != NO_PARENT:
            top = self._parents[top]
        if top == member or all(rate.kind in ("energy", "surcharge") for rate in self.rates):
            return 1.0
        days = self.occupancy[member]
        rows = self.rows_of(TOTAL) & (self.pool.member == top) & days[self.day_of_row]
        return round(float(self.pool.coverage[rows].sum() / days.sum()), SHARE_DECIMALS)

    def _stretches(self) -> Iterator[Array]:
        """Masks of the occupied days from one move-in or move-out to the next."""
        has_moved = np.r_[False, (self.occupancy[:, 1:] != self.occupancy[:, :-1]).any(axis=0)]
        stretch = np.cumsum(has_moved)
        return (stretch == number for number in np.unique(stretch[self.occupied_days]))

    def _shares_on(self, days: Array) -> Array:
        """Each member's part of the pool's usage on these days. Without any, the shares that the registry gives."""
        rows = self.rows_of(TOTAL) & days[self.day_of_row]
        usage = self.pool.per_member(rows, self.pool.quantity)
        if pool_usage := usage[self._parents == NO_PARENT].sum():
            return usage / pool_usage
        weights = np.zeros(len(self._parents))
        for stretch in self._stretches():
            if len(found := np.flatnonzero(stretch & days)):
                agreed = self.pool.agreed_shares(int(self.day_ends[found[0]]) - 1)
                weights += agreed * self.occupancy[:, found[0]] * len(found)
        return shares_by_weight(weights, self.pool.parents, self.pool.layers)

    @cached_property
    def shares(self) -> Array:
        """Each member's part of a charge that falls on the pool as a whole."""
        return self._shares_on(self.billed_days)

    def parts_of_period(self, charged_days: Array) -> Array:
        """The part of the period that each member pays a fixed charge for. Each day falls on those who were there."""
        parts = np.zeros(len(self._parents))
        for days in self._stretches():
            parts += self._shares_on(days) * (days & charged_days).sum() / self.billed_days.sum()
        return parts

    def time_charged(self, rate_index: int) -> Array:
        """Return how much time each member pays the row's price for.

        That is a share of the billing period, from 0 to 1, or a number of days if the row's unit is `day`.
        """
        parts = self.parts_of_period(self.applies[rate_index])
        return parts * self.billed_days.sum() if self.rates[rate_index].unit == PER_DAY else parts

    @cached_property
    def stays_in_part(self) -> Array:
        """A mask of the members that are there for only a part of the period."""
        days = self.occupancy.sum(axis=1)
        return (days > 0) & (days < self.billed_days.sum())

    def demand_shares(self, peak_rows: Array, count: int) -> list[tuple[Array, Array]]:
        """Each stretch between two moves, as a mask of its days, and each member's part of a demand charge for it.

        `peak_rows` is a mask of the rows with the daily peaks. A stretch weighs the mean of its own `count` highest
        times its days, and each member has its load at those peaks. The parts add up to the share of the period in
        which the pool was occupied.
        """
        weighted = []
        for days in self._stretches():
            loads = self.at_peaks(peak_rows & days[self.day_of_row], count).quantity
            if self.pool_total(loads) > 0:
                weighted.append((days, loads * days.sum()))
        if total := sum(self.pool_total(weights) for _, weights in weighted):
            occupied = self.occupied_days.sum() / self.billed_days.sum()
            return [(days, weights / total * occupied) for days, weights in weighted]
        return [(days, self.parts_of_period(days)) for days in self._stretches()]

    def pool_total(self, values: Array) -> float:
        """The sum of a value of each member over the top members, whose values include their children's."""
        return float(values[self._parents == NO_PARENT].sum())
