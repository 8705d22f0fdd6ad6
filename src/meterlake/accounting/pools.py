"""A pool is the accounts that share one bill. This holds their daily charges, and their view of a billing period."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meterlake.accounting.cents import NO_PARENT
from meterlake.accounting.prices import Tariff
from meterlake.frames.arrays import Array, sum_by
from meterlake.frames.calendar import Calendar
from meterlake.frames.selection import Selection

TOTAL = -1
"""The `rate` of the row that has a day's whole usage. It is no charge; tiers and fixed charges are shared by it."""
NO_RATE = -2
"""The `rate` of the row that has a day's usage without a price."""


@dataclass(frozen=True)
class Pool:
    """Rows of `charges_1d` for one pool, from the start of the period's year where it has yearly tiers.

    Members are numbered from 0. The arrays from `member` on have one element for each row.
    """

    tariff: Tariff
    parents: list[int]
    """For each member, the member whose cost it takes a part of, or NO_PARENT. Parents come first."""
    valid: Selection
    """When each member's formula applies; its code is the member."""
    member: Array
    day: Array
    """The instant at which the row's day begins."""
    rate: Array
    """The index of the tariff's row, or TOTAL or NO_RATE."""
    quantity: Array
    amount: Array
    measured: Array

    def per_member(self, rows: Array, values: Array) -> Array:
        """Each member's sum of `values` over the rows that a mask selects."""
        return sum_by(self.member[rows], values[rows], len(self.parents))

    def row_counts(self, rows: Array) -> Array:
        """How many of the rows that a mask selects each member has."""
        return np.bincount(self.member[rows], minlength=len(self.parents))


def member_shares(usage: Array, present: Array, parents: Array) -> Array:
    """Each member's part of its pool, by usage. If the pool used nothing, siblings with figures take equal parts.

    >>> parents, present = np.array([NO_PARENT, 0, 0]), np.ones(3, bool)
    >>> member_shares(np.array([40.0, 30.0, 10.0]), present, parents).tolist()
    [1.0, 0.75, 0.25]
    >>> member_shares(np.zeros(3), present, parents).tolist()
    [1.0, 0.5, 0.5]
    """
    if pool_usage := usage[parents == NO_PARENT].sum():
        return usage / pool_usage
    shares = np.zeros(len(parents))
    for member in np.flatnonzero(present):
        parent = parents[member]
        siblings = (present & (parents == parent)).sum()
        shares[member] = (1 if parent == NO_PARENT else shares[parent]) / siblings
    return shares


class PoolPeriod:
    """A pool in one billing period: what a kind of charge needs to work out its amount.

    Arrays over days run from the pool's first row, which may lie before the period, to the period's last day.
    """

    def __init__(self, pool: Pool, begin: int, end: int, calendar: Calendar) -> None:
        self.pool = pool
        self.rates = pool.tariff.rates
        self._calendar = calendar
        self._parents = np.array(pool.parents)

        midnights = calendar.edges("1d", int(min(pool.day.min(), begin)), end - 1)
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

    @cached_property
    def applies(self) -> Array:
        """For each of the tariff's rows, a mask of the days at whose midnight it applies."""
        tariff = self.pool.tariff
        return tariff.applies(tariff.slots(self.day_begins, self._calendar))

    @cached_property
    def occupied_days(self) -> Array:
        """A mask of the days on which the formula of some top member applies, such as a tenant's days of tenancy."""
        top = self.pool.valid.take(self._parents[self.pool.valid.code] == NO_PARENT)
        any_member = Selection.of(top.keys, np.zeros(len(top)), top.begin, top.end)
        return any_member.overlaps(np.zeros(len(self.day_begins), np.int32), self.day_begins, self.day_ends)

    @cached_property
    def shares(self) -> Array:
        """Each member's part of a charge that falls on the pool as a whole."""
        totals = self.rows_of(TOTAL)
        usage = self.pool.per_member(totals, self.pool.quantity)
        return member_shares(usage, self.pool.row_counts(totals) > 0, self._parents)
