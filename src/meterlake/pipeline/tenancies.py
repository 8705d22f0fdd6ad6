"""Says when tenants are billed even without readings, and how tenants share a bill that has no usage to go by.

A *tenancy* is the time in which the formula of a tenant's item applies. Fixed charges are due throughout a tenancy, up
to the end of the billing period that the lake's clock is in.
"""

from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from meterlake.accounting import bills
from meterlake.accounting.evaluate import validity
from meterlake.accounting.records import UNALLOCATED
from meterlake.core.clock import FOREVER, NEVER
from meterlake.fjd.points import filled
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array, sum_by
from meterlake.frames.compare import differing
from meterlake.frames.keys import Keys
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.storage import stored_grids, tables
from meterlake.storage.log import Snapshot
from meterlake.storage.transaction import Transaction

_VALIDITY = ["time_begin", "time_end"]


def _horizon(lake: Transaction | Snapshot) -> tuple[int, int]:
    """The begin and end of the time in which a tenancy without dates is billed.

    It begins with the period of the lake's first figure, or at FOREVER if the lake has no figures. It ends with the
    period that the lake's clock is in.
    """
    state = lake.state
    files = stored_grids.spanning(lake, tables.fjd(state.grid).name)
    begin = FOREVER
    if files:
        begin = bills.period_of(min(file.first_time for file in files), state.billing_day, state.timezone).begin
    return begin, bills.period_of(state.clock, state.billing_day, state.timezone).end


def moved_horizon(transaction: Transaction) -> list[tuple[int, int]]:
    """The stretches of time that have become due, or ceased to be due, since the last build.

    There are none unless the clock or the lake's first figure has moved into another billing period. In a lake's first
    build, all time counts.
    """
    if not transaction.base.version or transaction.base.state.clock == NEVER:
        return [(NEVER, FOREVER)]
    ends = zip(_horizon(transaction.base), _horizon(transaction), strict=True)
    return [(min(old, new), max(old, new)) for old, new in ends if old != new]


def _are_tenants(accounts: Keys) -> Array:
    """A mask of the accounts in the layer tenantdata, which includes `(unallocated)`."""
    return pc.starts_with(accounts, "tenantdata" + keyset.SEPARATOR).to_numpy(zero_copy_only=False)


def due(transaction: Transaction, accounts: Keys) -> Selection:
    """Select each tenant's item among `accounts` for the time in which it is billed with or without readings.

    That time is the item's tenancy, up to the end of the period that the clock is in. A tenancy without a `time_begin`
    counts from the period of the lake's first figure.
    """
    is_unallocated = pc.match_substring(accounts, keyset.SEPARATOR + UNALLOCATED + keyset.SEPARATOR)
    is_let = _are_tenants(accounts) & ~is_unallocated.to_numpy(zero_copy_only=False)
    if not is_let.any():
        return Selection.whole([])
    let = validity(transaction.files(tables.FORMULAS).read(Selection.of(accounts, np.flatnonzero(is_let)), _VALIDITY))
    first, end = _horizon(transaction)
    return let.moved(np.where(let.begin == NEVER, first, let.begin), np.minimum(let.end, end))


def with_edited_shares(transaction: Transaction) -> Selection:
    """Select the formulas whose terms differ in weight or dates from the published ones, for the old and new dates.

    An edited ratio moves fixed charges between tenants even in a period without readings, where no figure changes.
    """
    old, new = transaction.published(tables.NAMED_TERMS), transaction.files(tables.NAMED_TERMS)
    if old.files == new.files:
        return Selection.whole([])
    columns = [*_VALIDITY, "weight"]
    return validity(differing(old.read(None, columns), new.read(None, columns), columns))


class AgreedShares:
    """The shares of a source that the registry's ratios and areas give its tenants.

    A pool with no usage divides its fixed charges by these shares, and the table `named_terms` is read only then.
    Tenants that share a source have the same terms for that source, each multiplied by the tenant's share, so the
    weights of the terms are in proportion to the shares. Only the terms at position 0 count, which leaves out the
    meters named in `share_by`.
    """

    def __init__(self, transaction: Transaction, accounts: Selection) -> None:
        self._transaction = transaction
        self._accounts = accounts

    @cached_property
    def _terms(self) -> Rows:
        wanted = self._accounts.moved(NEVER, FOREVER)
        terms = self._transaction.files(tables.NAMED_TERMS).read(wanted, [*_VALIDITY, "weight", "position"])
        return terms.take(terms["position"] == 0)

    @cached_property
    def _is_tenant(self) -> Array:
        return _are_tenants(self._accounts.keys)

    def at(self, accounts: Array, instant: int) -> Array:
        """Give each of `accounts` a weight in proportion to its share at `instant`.

        An account that is not a tenant's item, or that has no term at `instant`, gets the weight 1.
        """
        if len(accounts) == 1:
            return np.ones(1)
        terms = self._terms
        applies = (filled(terms, "time_begin", NEVER) <= instant) & (instant < filled(terms, "time_end", FOREVER))
        count = len(self._accounts.keys)
        weights = sum_by(terms.code, np.abs(terms["weight"]) * applies, count)
        return np.where(self._is_tenant & (sum_by(terms.code, applies, count) > 0), weights, 1)[accounts]
