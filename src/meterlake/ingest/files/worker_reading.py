"""Has a cluster's workers fetch, checksum, read and archive large files, several at a time.

A worker knows nothing of the files before its own in the batch. It therefore gives up on any file whose reading could
depend on them, or that fails in any way, and the coordinator then takes that file in as it would without a cluster.
"""

import logging
import os
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from meterlake.core.errors import MeterlakeError
from meterlake.formats import detection
from meterlake.frames.work_units import OneWorker
from meterlake.ingest.arrivals import bundles
from meterlake.ingest.arrivals.arrival import Arrival, NotYetError
from meterlake.ingest.arrivals.fetching import Copy, Fetching, checksum
from meterlake.ingest.arrivals.identify import identify
from meterlake.ingest.batch import Batch
from meterlake.ingest.files import reading
from meterlake.ingest.files.read_result import ReadElsewhere
from meterlake.ingest.merging.buffer import Buffers
from meterlake.ingest.records import archive
from meterlake.ingest.records.ledger import Ledger
from meterlake.registry.points import PointRules
from meterlake.storage.log import Snapshot
from meterlake.storage.stores import parcels
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.tables import REPAIRS
from meterlake.storage.transaction import Transaction

log = logging.getLogger("meterlake")


class Next(NamedTuple):
    """The next file for a batch."""

    arrival: Arrival
    now: int
    copy: Callable[[], Copy]
    """Gives a copy on this machine."""
    read: ReadElsewhere | None


def _for_reading(whole: Transaction) -> Transaction:
    """Return a copy of `whole` to send to a worker, without the long file lists of readings and figures."""
    part = Transaction(whole.store, Snapshot(whole.base.version), whole.calendar.zone, OneWorker())
    part.state, part.cut_at = whole.state, whole.state.shard_bounds
    for name, stored in whole.tables.items():
        part.tables[name] = replace(stored, files=()) if stored.table.is_by_meter and name != REPAIRS.name else stored
    return part


def _from_store(store: ObjectStore, path: str, target: Path) -> None:
    with store.fetch(path) as file:
        os.link(file, target)


def _read(given: Transaction, rules: PointRules, arrival: Arrival, now: int) -> tuple[ReadElsewhere | None, set[str]]:
    """On a worker, fetch, read and archive `arrival`. Return the result and the paths that were written.

    The result is None if the coordinator must take the file in itself.
    """
    transaction = given.copy()
    store, ledger, buffers = transaction.store, Ledger(transaction), Buffers(transaction.store.scratch)
    path = store.scratch()
    try:
        arrival.fetch(path)
        incoming = identify(ledger, arrival, path, checksum(path), now, now)
        delivery = incoming.delivery
        if ledger.loaded_twin(delivery.fingerprint) or bundles.is_bundle(path, arrival):
            return None, set()
        if arrival.mapping.table or detection.is_submission(path, arrival.name, arrival.mapping):
            return None, set()
        result = reading.read(incoming, ledger, buffers, rules, rules.for_text())
        is_plain = result.readings and not (result.raw_rows or result.collision or result.is_meter_inferred)
        if not is_plain or transaction.tables != given.tables:
            return None, transaction.written
        parts = buffers.numbers.packed(transaction), buffers.texts.packed(transaction)
        archive.keep(store, path, delivery.sha256)
        return ReadElsewhere(delivery, result, *parts), transaction.written
    finally:
        path.unlink(missing_ok=True)
        buffers.numbers.back_to(0)
        buffers.texts.back_to(0)


def _submit(batch: Batch, arrival: Arrival, now: int) -> Future[tuple[ReadElsewhere | None, set[str]]] | None:
    """Start reading `arrival` on a worker, and return the future; None if the file could not be fetched.

    A file in a folder of this machine reaches the worker through the lake's store.
    """
    transaction, fetch = batch.transaction, arrival.fetch_elsewhere
    if not fetch:
        store, path = transaction.store, f"{parcels.FOLDER}/{uuid.uuid4().hex[:20]}.delivery"
        try:
            arrival.fetch(copy := store.scratch())
        except (MeterlakeError, NotYetError):
            return None
        transaction.written.add(path)
        store.adopt(copy, path)
        fetch = partial(_from_store, store, path)
    sent = replace(arrival, fetch=fetch, fetch_elsewhere=None, release=None, let_go=None)
    return transaction.workers.submit(partial(_read, _for_reading(transaction), batch.rules, sent, now))


def _outcome(batch: Batch, name: str, started: Future[tuple[ReadElsewhere | None, set[str]]]) -> ReadElsewhere | None:
    try:
        read, written = started.result()
    except Exception as error:  # The coordinator reads the file next, and meets any error that is not the worker's own.
        log.info("No worker could read %s, so it is read here: %s", name, error)
        return None
    batch.transaction.written |= written
    return read


def in_order(batch: Batch, files: Fetching, clock: Callable[[], int]) -> Iterator[Next]:
    """Yield the next `files` in order until `batch` is full, and then those that workers have already begun."""
    workers = batch.transaction.workers
    ahead: deque[tuple[Next, Future[tuple[ReadElsewhere | None, set[str]]] | None]] = deque()
    while True:
        while len(files) and not batch.full and (not ahead or (ahead[-1][1] and len(ahead) <= workers.count)):
            (arrival, copy), now = files.pop(), clock()
            started = None if copy else _submit(batch, arrival, now)
            ahead.append((Next(arrival, now, copy.result if copy else partial(files.fetch, arrival), None), started))
        if not ahead:
            return
        following, started = ahead.popleft()
        yield following._replace(read=_outcome(batch, following.arrival.name, started)) if started else following
