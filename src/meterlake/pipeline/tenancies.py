"""When tenants are billed whether or not there are readings, and how they then share a bill."""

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
    """The start of the period of the lake's first figure, or FOREVER without one, and the end of the clock's period."""
    state = lake.state
    files = stored_grids.spanning(lake, tables.fjd(state.grid).name)
    begin = FOREVER
    if files:
        begin = bills.period_of(min(file.first_time for file in files), state.billing_day, state.timezone).begin
    return begin, bills.period_of(state.clock, state.billing_day, state.timezone).end


def moved_horizon(transaction: Transaction) -> list[tuple[int, int]]:
    """The periods that the clock or the lake's first figure has passed since the last build. Usually there are none."""
    if not transaction.base.version or transaction.base.state.clock == NEVER:
        return [(NEVER, FOREVER)]
    ends = zip(_horizon(transaction.base), _horizon(transaction), strict=True)
    return [(min(old, new), max(old, new)) for old, new in ends if old != new]


def _are_tenants(accounts: Keys) -> Array:
    return pc.starts_with(accounts, "tenantdata" + keyset.SEPARATOR).to_numpy(zero_copy_only=False)


def due(transaction: Transaction, accounts: Keys) -> Selection:
    """Each tenancy among the accounts, from its begin or else the lake's first period, through the clock's period."""
    is_unallocated = pc.match_substring(accounts, keyset.SEPARATOR + UNALLOCATED + keyset.SEPARATOR)
    is_let = _are_tenants(accounts) & ~is_unallocated.to_numpy(zero_copy_only=False)
    if not is_let.any():
        return Selection.whole([])
    let = validity(transaction.files(tables.FORMULAS).read(Selection.of(accounts, np.flatnonzero(is_let)), _VALIDITY))
    first, end = _horizon(transaction)
    return let.moved(np.where(let.begin == NEVER, first, let.begin), np.minimum(let.end, end))


def with_edited_shares(transaction: Transaction) -> Selection:
    """The formulas whose weights changed, and when. Where they have no readings, no figure shows the change."""
    old, new = transaction.published(tables.NAMED_TERMS), transaction.files(tables.NAMED_TERMS)
    if old.files == new.files:
        return Selection.whole([])
    columns = [*_VALIDITY, "weight"]
    return validity(differing(old.read(None, columns), new.read(None, columns), columns))


class AgreedShares:
    """What the registry's ratios and areas give each tenant. They are read only if a pool has no usage to go by.

    Tenants that share a source have the same terms for it, each times its own share, so their weights are in
    proportion. Only the terms at position 0 count, which leaves out the meters that a source is shared by.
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
        """The weight of each of these accounts; 1 for one that is no tenant's, or has no term then."""
        if len(accounts) == 1:
            return np.ones(1)
        terms = self._terms
        applies = (filled(terms, "time_begin", NEVER) <= instant) & (instant < filled(terms, "time_end", FOREVER))
        count = len(self._accounts.keys)
        weights = sum_by(terms.code, np.abs(terms["weight"]) * applies, count)
        return np.where(self._is_tenant & (sum_by(terms.code, applies, count) > 0), weights, 1)[accounts]
