"""Runs a query on each shard, or on one worker for the whole lake.

A shard's session sees only its own points. What a query needs to know of the others comes from the small views with
the header `Shards: merged`. Each shard computes such a view on its own points, and every shard is given all those rows.
Whoever reads one must therefore aggregate it again.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import pyarrow as pa

from meterlake.models.library import Library
from meterlake.models.session import Session, Wanted, every_file
from meterlake.storage import shards
from meterlake.storage.log import Snapshot
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.transaction import Transaction

Merged = dict[str, pa.Table]
"""All shards' rows of some views, by their names."""


@dataclass(frozen=True)
class Query:
    sql: str
    inputs: tuple[str, ...]
    wanted: Wanted = every_file
    spread: bool = True
    merged: Merged = field(default_factory=dict)
    is_published: bool = False
    """Whether it reads the lake as it was before the transaction."""

    def bind(self, session: Session) -> str:
        session.bind(self.inputs, self.wanted, self.spread)
        return self.sql

    def on_lake(self, store: ObjectStore, snapshot: Snapshot) -> pa.Table:
        with Session(store, snapshot, given=self.merged) as session:
            return session.connection.sql(self.bind(session)).to_arrow_table()

    def __call__(self, shard: Transaction) -> pa.Table:
        return self.on_lake(shard.store, shard.base if self.is_published else shard.snapshot())


class ShardQueries:
    """Serves one state of the transaction's points, since it keeps the merged views."""

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self.has_shards = shards.count(transaction) > 1
        self._known: dict[tuple[str, bool], pa.Table] = {}

    @cached_property
    def _library(self) -> Library:
        return Library(self.transaction.state)

    def merged(self, inputs: Iterable[str], is_published: bool = False) -> Merged:
        """The merged views behind these inputs. A lake of one shard needs none."""
        found: Merged = {}
        for view in filter(None, map(self._library.models.get, inputs)) if self.has_shards else ():
            if view.header.get("shards") == "merged":
                if (view.name, is_published) not in self._known:
                    query = Query(f"FROM ({view.sql}\n)", view.inputs, is_published=is_published)
                    self._known[view.name, is_published] = self.on_each(query)
                found[view.name] = self._known[view.name, is_published]
            elif view.header.get("kind") == "view":
                found |= self.merged(view.inputs, is_published)
        return found

    def _with_merged(self, query: Query) -> Query:
        return replace(query, merged=self.merged(query.inputs, query.is_published))

    def on_each(self, query: Query, doing: str = "") -> pa.Table:
        """The rows that it gives on all shards."""
        read = Session(self.transaction.store, self.transaction.snapshot()).stored_behind(query.inputs)
        return pa.concat_tables(shards.run_on_all(self.transaction, self._with_merged(query), doing, read))

    def on_whole(self, query: Query) -> pa.Table:
        """For a query that compares any point with any other. DuckDB holds it within its memory limit."""
        transaction = self.transaction
        work = partial(self._with_merged(query).on_lake, transaction.store)
        run = transaction.workers.map_apart if self.has_shards else map
        (rows,) = run(work, [transaction.snapshot()])
        return rows
