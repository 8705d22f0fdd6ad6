"""The table `pending`: changes of points that are still to be built.

They wait there while a failed check holds them back. In a lake of several shards they also wait there between two steps
of one transaction, so that they need not pass through the coordinator.
"""

import numpy as np

from meterlake.frames import changes as changed
from meterlake.frames.changes import Changes
from meterlake.frames.rows import Rows
from meterlake.storage.shards import Shard
from meterlake.storage.tables import PENDING
from meterlake.storage.transaction import Transaction


def add(transaction: Transaction, changes: Changes) -> None:
    if len(changes):
        rows = Rows(changes.keys, changes.code, np.zeros(len(changes), np.int64), changes.columns)
        transaction.put(PENDING, rows.assign(since=changes.time))


def take(transaction: Transaction) -> Changes:
    rows = transaction.files(PENDING).read()
    transaction.clear(PENDING)
    return Rows(rows.keys, rows.code, rows["since"], rows.select(["until", "cause"]).columns).sorted()


def hand_over(transaction: Transaction, changes: Changes) -> Changes:
    """Return the `changes` that the caller must give to the build.

    A `Shard` puts them in `pending` and returns none.
    """
    if not isinstance(transaction, Shard):
        return changes
    add(transaction, changes)
    return changed.none()
