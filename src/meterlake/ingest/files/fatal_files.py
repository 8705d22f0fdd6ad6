"""Rejects a file whose reading has crashed a process before, so that it cannot hold up the other files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from meterlake.core import crash_guard
from meterlake.core.errors import DeliveryError
from meterlake.frames.work_units import Workers
from meterlake.ingest.arrivals.identify import Incoming
from meterlake.ingest.files import reading
from meterlake.ingest.merging.buffer import Buffers
from meterlake.ingest.records.ledger import Ledger
from meterlake.registry.points import PointRules
from meterlake.storage.log import Snapshot
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.transaction import Transaction


def _trial_read(incoming: Incoming, store: ObjectStore, snapshot: Snapshot, rules: PointRules) -> None:
    """Read `incoming` as a test, in a transaction that is never published. This runs in a separate process."""
    transaction = Transaction(store, snapshot, snapshot.state.timezone, Workers())
    reading.read(incoming, Ledger(transaction), Buffers(store.scratch), rules, rules.for_text())


@contextmanager
def guard(incoming: Incoming, transaction: Transaction, rules: PointRules) -> Iterator[None]:
    """Wrap the reading of `incoming`. Raises DeliveryError instead if the file is known to crash the process."""
    remedy = f"Once the cause is put right: {incoming.replay()}"

    def trial() -> Callable[[], None]:
        picklable = replace(incoming, arrival=replace(incoming.arrival, fetch=Path.touch, release=None, let_go=None))
        return partial(_trial_read, picklable, transaction.store, transaction.snapshot(), rules)

    try:
        with crash_guard.guarding(transaction.store.local, incoming.delivery.sha256, trial):
            yield
    except crash_guard.FatalWorkError as error:
        raise DeliveryError(str(error), "", remedy) from error
