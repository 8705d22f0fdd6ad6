"""Groups the accounts that have a tariff into pools, and translates selections between accounts and pools.

An *account* is an object, a node of an energy tree or a tenant's item. A *pool* is the accounts that share one bill,
and those accounts are its *members*. In the SQL here and in `pool_inputs`, `account` is a position in
`Pools.accounts.keys` and `pool` is a position in `Pools.keys`, so both are the codes that a `Selection` has.

The joins run in DuckDB, which a load has open anyway. Importing Polars would add a tenth of a second to a small load.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.accounting import billed_readings
from meterlake.frames.arrays import Array
from meterlake.frames.keys import Keys
from meterlake.frames.rows import Rows, flat
from meterlake.frames.selection import Selection
from meterlake.models.session import Session
from meterlake.pipeline import tenancies
from meterlake.storage import tables
from meterlake.storage.transaction import Transaction

_CREATE_MEMBERS = """
    -- Grain: one row per account. Each pool numbers its members from 0, with parents before their children.
    CREATE TABLE members AS
    WITH numbered AS (
        SELECT
            account, account_key, parent, tariff, billed_by,
            coalesce(prepaid, false) AS prepaid,
            pool AS pool_name,
            (dense_rank() OVER (ORDER BY pool) - 1)::INTEGER AS pool_number,
            (row_number() OVER (PARTITION BY pool ORDER BY depth, account) - 1)::INTEGER AS member
        FROM accounts
    )
    SELECT child.* EXCLUDE (parent) RENAME (pool_number AS pool), above.member AS parent_member
    FROM numbered AS child
    LEFT JOIN numbered AS above ON above.pool_number = child.pool_number AND above.account_key = child.parent"""

_POOLS = """
    SELECT pool_name, list(account) AS accounts, count(*) AS size, arg_max(billed_by, account) AS billed_by
    FROM members
    GROUP BY pool, pool_name
    ORDER BY pool"""

_POOLS_BY_TARIFF = "SELECT tariff, list(DISTINCT pool) AS pools FROM members GROUP BY tariff"

_ACCOUNTS_TO_POOLS = """
    SELECT members.pool AS code, time_begin, time_end
    FROM windows JOIN members ON members.account = windows.code"""

_POINTS_TO_POOLS = """
    SELECT members.pool AS code, time_begin, time_end
    FROM windows JOIN points USING (code) JOIN members ON members.billed_by = points.point_key"""


def windows_of(selection: Selection) -> pa.Table:
    """A selection as a table for SQL, with a row for each window: `code`, `time_begin` and `time_end`."""
    return pa.table({"code": selection.code, "time_begin": selection.begin, "time_end": selection.end})


class Pools:
    """The lake's pools. `read` makes one, which can be used until its `with` block ends."""

    def __init__(self, transaction: Transaction, session: Session, accounts: Rows) -> None:
        self._transaction = transaction
        self._session = session
        self.accounts = accounts
        """The rows of the table `accounts` that have a tariff."""
        columns = {"account": accounts.code, "account_key": accounts.joined_keys(), **accounts.columns}
        self.query(_CREATE_MEMBERS, accounts=pa.table(columns))
        pools = self.query(_POOLS)
        self.keys: Keys = flat(pools["pool_name"])
        """The names of the pools, sorted."""
        self._accounts_by_pool = flat(pools["accounts"])
        self.sizes: Array = pools["size"].to_numpy()
        """How many members each pool has."""
        self.billed_by = {pool: point for pool, point in enumerate(pools["billed_by"].to_pylist()) if point}
        """For each pool that is billed from reading to reading, the key of the point that is read."""

    def query(self, sql: str, parameters: Mapping[str, object] | None = None, /, **inputs: pa.Table) -> pa.Table:
        """Run SQL that reads the table `members`, and each of `inputs` under its name."""
        connection = self._session.connection
        for name, rows in inputs.items():
            connection.register(name, rows)
        result = connection.sql(sql, params=parameters)
        return pa.table({}) if result is None else result.to_arrow_table()

    def _select_pools(self, sql: str, selection: Selection, **inputs: pa.Table) -> Selection:
        """Run a query that reads `selection` as the table `windows`, and gives the windows of pools."""
        if not len(selection):
            return Selection.of(self.keys, selection.code)
        found = self.query(sql, windows=windows_of(selection), **inputs)
        return Selection.of(self.keys, *(found[name].to_numpy() for name in ("code", "time_begin", "time_end")))

    def holding(self, *accounts: Selection) -> Selection:
        """Select each pool for the times at which any of its members is selected in any of `accounts`."""
        with_tariff = Selection.union(selection.on(self.accounts.keys) for selection in accounts)
        return self._select_pools(_ACCOUNTS_TO_POOLS, with_tariff)

    def members(self, pools: Selection) -> Selection:
        """Select each account for the times at which its pool is selected in `pools`.

        This unnests each pool's list of accounts in Arrow. A build asks for every unit of work and every period, and a
        query would add a few milliseconds each time.
        """
        pools = pools.on(self.keys)
        accounts = self._accounts_by_pool.take(pools.code)
        window = pc.list_parent_indices(accounts).to_numpy()
        return Selection.of(self.accounts.keys, accounts.flatten().to_numpy(), pools.begin[window], pools.end[window])

    def billed_by_readings_of(self, points: Selection) -> Selection:
        """Select each pool that is billed from reading to reading, for the times at which its point is selected."""
        read = points.on(Selection.whole(list(self.billed_by.values())).keys)
        names = pa.table({"code": np.arange(len(read.keys)), "point_key": read.keys})
        return self._select_pools(_POINTS_TO_POOLS, read, points=names)

    @cached_property
    def _by_tariff(self) -> dict[str, list[int]]:
        return {row["tariff"]: row["pools"] for row in self.query(_POOLS_BY_TARIFF).to_pylist()}

    def on_tariff(self, name: str) -> Array:
        """The codes of the pools that the named tariff prices."""
        return np.array(self._by_tariff.get(name, []), np.int32)

    @cached_property
    def due(self) -> Selection:
        """The times at which each pool has a tenant, and so is billed with or without readings."""
        return self.holding(tenancies.due(self._transaction, self.accounts.keys))

    def with_margins(self, pools: Selection) -> Selection:
        """Widen the windows of the pools that are billed from reading to reading.

        The bill of such a pool covers days of the periods on either side. `pools` must be a selection over `keys`.
        """
        margin = billed_readings.MARGIN
        return pools | pools.take(np.isin(pools.code, list(self.billed_by))).pad(margin, margin)


def accounts_with_tariff(transaction: Transaction) -> Rows:
    """The rows of the table `accounts`, less those that have only a carrier."""
    accounts = transaction.files(tables.ACCOUNTS).read()
    return accounts.take(accounts.columns["tariff"].is_valid().to_numpy(zero_copy_only=False)).compact()


@contextmanager
def read(transaction: Transaction, accounts: Rows) -> Iterator[Pools]:
    """Group the rows from `accounts_with_tariff` into pools, in a DuckDB session that ends with the `with` block."""
    with Session(transaction.store, transaction.snapshot()) as session:
        yield Pools(transaction, session, accounts)
