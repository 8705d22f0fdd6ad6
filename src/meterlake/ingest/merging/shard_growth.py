"""Splits a shard before a merge would give it too many points."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from meterlake.frames import keys as keyset
from meterlake.ingest.merging.buffer import RowBuffer, Share
from meterlake.storage import shards
from meterlake.storage.table_files import TableFiles
from meterlake.storage.tables import POINT_ACTIVITY
from meterlake.storage.transaction import Transaction


def _sample(activity: TableFiles, share: Share) -> list[str]:
    """Return a sample of the keys in the range of `share`, both stored in `activity` and about to be added."""
    near = (file for file in activity.files if share.may_hold(file.first_key, file.last_key))
    held = [share.cut(activity.read_file(file, [])).compact().keys for file in near]
    return shards.sample(keyset.encode(pa.concat_arrays([share.keys(), *held]))[0])


def fit(transaction: Transaction, buffers: Sequence[RowBuffer] = ()) -> None:
    """Add shard bounds to `transaction` wherever a shard would be too large with the readings in `buffers`.

    The bounds do not depend on the number of workers.
    """
    incoming = RowBuffer.joined(buffers, transaction.store.scratch)
    bounds = transaction.state.shard_bounds
    shares = [
        (shards.number_of(transaction, share.low), share) for share in incoming.shares(1, bounds=bounds, every=True)
    ]
    most: Counter[int] = Counter()
    for number, share in shares:
        most[number] += share.most_keys
    if large := set(shards.may_outgrow(transaction, most)):
        sample = partial(_sample, transaction.files(POINT_ACTIVITY))
        found = transaction.workers.map(sample, [share for number, share in shares if number in large])
        shards.grow(transaction, (key for keys in found for key in keys))
