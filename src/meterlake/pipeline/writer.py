"""Everything that changes the lake goes through here: a transaction, a build, and one publish."""

import errno
import logging
import traceback
from collections import abc
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from meterlake.checks.failure import CheckFailedError
from meterlake.config.mapping import Mapping
from meterlake.config.settings import Settings
from meterlake.core import clock, progress
from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.deliveries import Delivery, DeliveryStatus
from meterlake.core.errors import LakeError, MeterlakeError, SourceError, UsageError, suggest
from meterlake.core.json import Json
from meterlake.core.results import Result
from meterlake.frames import changes as changed
from meterlake.frames import keys as keyset
from meterlake.frames.changes import Changes
from meterlake.frames.selection import Selection
from meterlake.frames.work_units import Workers
from meterlake.ingest.arrivals.arrival import Arrival, NotYetError, as_before
from meterlake.ingest.arrivals.fetching import Fetching
from meterlake.ingest.batch import Batch
from meterlake.ingest.files import worker_reading
from meterlake.ingest.files.acceptance import Waivers
from meterlake.ingest.merging import pending, retyping
from meterlake.ingest.merging.batch_merge import Merged
from meterlake.ingest.records import archive
from meterlake.pipeline import build, cluster, stages
from meterlake.pipeline.asked import Asked
from meterlake.pipeline.build import Build
from meterlake.registry import additions, folder
from meterlake.registry import points as registry
from meterlake.registry.points import PointRules
from meterlake.storage import shards, tables
from meterlake.storage.lake import Lake
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import Table
from meterlake.storage.transaction import Transaction
from meterlake.storage.views.catalog import disk_errors

log = logging.getLogger("meterlake")


def _own_fault(error: Exception, taken: list[Arrival]) -> LakeError:
    """Wrap an unexpected `error` in a LakeError that names its line of code and the files `taken` so far."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    cause = f"The run stopped at a fault in meterlake: {type(error).__name__}: {error}"
    remedy = "Please report it."
    if taken:
        files = taken[0].name + (f" and {len(taken) - 1:,} more" if len(taken) > 1 else "")
        remedy += f" No file was rejected for it: {files} can be taken in by a later run, from the same place."
    return LakeError(cause, f"{frame.filename}, line {frame.lineno}", remedy)


def _every_point(span: tuple[int, int], shard: Transaction) -> Changes:
    points = shard.files(tables.POINT_SETTINGS).read(None, []).keys
    return pending.hand_over(shard, changed.of(Selection.whole(points, *span), "rebuild"))


class Writer:
    """Changes the lake. Use it while holding the lake's lock, or on an `OverlayStore` with `result.published` False."""

    def __init__(self, settings: Settings, lake: Lake, snapshot: Snapshot, now: int | None, workers: Workers) -> None:
        self.settings, self.lake, self.snapshot, self.workers = settings, lake, snapshot, workers
        self.result = Result(snapshot.version)
        self.held_back: Snapshot | None = None
        """What the last build would have published, if a blocking check of the user's had not stopped it."""
        self.listed_files = snapshot.state.listed_files
        """The files that the sources' count files list. The list is published together with the delivered files."""
        self._now, self._archive = now, archive.Archive(lake.store)
        self._text_points_digest: str | None = None
        """Set once the deliveries have been brought in line with the registry's text points."""
        self._rules: tuple[str, PointRules] | None = None

    @property
    def now(self) -> int:
        return clock.current() if self._now is None else self._now

    def rules(self, transaction: Transaction) -> PointRules:
        """The registry's points, as of the digest that the transaction records."""
        if not self._rules or self._rules[0] != transaction.state.registry_digest:
            self._rules = transaction.state.registry_digest, registry.load(self.settings)
        return self._rules[1]

    @contextmanager
    def transaction(self, bring_up_to_date: bool = True) -> Iterator[Transaction]:
        """Open a transaction, whose files are deleted on exit unless it has been published.

        With `bring_up_to_date`, the transaction takes the project's current settings, and the caller must build it
        before publishing.
        """
        if bring_up_to_date:
            self._retype()
        zone = self.settings.timezone if bring_up_to_date else self.snapshot.state.timezone
        transaction = Transaction(self.lake.store, self.snapshot, zone, self.workers)
        try:
            if bring_up_to_date:
                build.prepare(transaction, self.settings, self.now)
                transaction.state.text_points_digest = self._text_points_digest or ""
                transaction.state.listed_files = self.listed_files
            with disk_errors():
                yield transaction
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES):
                raise
            remedy = "Free some space or correct the permissions, and run again. Nothing has been lost."
            raise LakeError(f"The lake cannot be written: {error.strerror}", self.lake.store.url(""), remedy) from error
        finally:
            self.lake.discard(transaction)

    def build(
        self,
        transaction: Transaction,
        changes: Changes | None = None,
        everything: bool = False,
        build: Build | None = None,
    ) -> None:
        progress.begin("building")
        build = build or Build(transaction, self.settings, self.now)
        self.result.add(build.run(lambda: self.rules(transaction), changes or changed.none(), everything))
        self.held_back = build.tried if transaction.state.all_waiting else None

    def publish(self, transaction: Transaction) -> None:
        """Publish `transaction` and advance `snapshot`. A dry run only advances `snapshot`, for its later steps."""
        shards.finish_cutting(transaction)
        if self.result.published:
            progress.begin("publishing")
            self.snapshot = self.lake.publish(transaction, self.now)
            self.result.version = self.snapshot.version
        else:
            self.snapshot = transaction.snapshot(self.now)
            transaction.written.clear()  # These files go when the overlay does.

    def run(self, files: Fetching) -> Result:
        """Load `files` in batches of bounded size. Each batch builds whatever is out of date, and is then published."""
        self._run(files)
        while len(files):
            self._run(files)
        return self.result

    def _run(self, files: Fetching) -> None:
        """Load and publish one batch. An unexpected error outside a file's reader stops the run and rejects no file."""
        taken: list[Arrival] = []

        def take(batch: Batch) -> None:
            progress.begin("reading")
            before = files.total - len(files)
            for arrival, now, copy, read in worker_reading.in_order(batch, files, lambda: self.now):
                taken.append(arrival)
                if (files.total - before - len(taken)) % max(files.total // 8, 1) == 0 or len(taken) == 1:
                    log.info("Reading file %d of %d: %s", before + len(taken), files.total, arrival.name)
                if read and batch.take_read(arrival, read):
                    continue
                try:
                    fetched = copy()
                except SourceError as error:
                    self.result.add(Result(problems=[error]))
                except NotYetError as reason:
                    self.result.notes.append(f"Waiting: {reason}.")
                else:
                    batch.take(arrival, *fetched, now)

        try:
            self.in_batch(take)
        except Exception as error:
            if isinstance(error, MeterlakeError | OSError) or (self.workers.remote and cluster.is_at_fault(error)):
                raise
            log.debug("A batch failed", exc_info=True)
            raise _own_fault(error, taken) from error

    def finish(self, batch: Batch) -> Merged:
        """Write a batch to its transaction, and its new points to the registry."""
        try:
            merged = batch.finish()
        except CheckFailedError as error:
            remedy = "This is a fault in meterlake; please report it. The files are still at their source."
            raise LakeError(f"The row counts do not add up: {error}", "", remedy) from error
        if batch.additions:
            if not self.result.published:
                self.settings = folder.with_own_registry(self.settings, self.lake.store.scratch())
            additions.write(self.settings, batch.additions)
            batch.transaction.state.registry_digest = folder.current_digest(self.settings)
        return merged

    def note_new_points(self, merged: Merged) -> None:
        self.result.new_points += map(keyset.label, merged.new_points)
        self.result.new_point_count += merged.new_count

    def read_again(self, batch: Batch, delivery: Delivery) -> None:
        """Read a loaded delivery with the options that it had."""
        self._read_again(batch, delivery, None, accept=False)

    def in_batch(self, fill: Callable[[Batch], object]) -> None:
        with self.transaction() as transaction:
            batch = Batch(transaction, self.rules(transaction))
            fill(batch)
            merged = self.finish(batch)
            self.build(transaction, merged.changes)
            self.publish(transaction)
        self.note_new_points(merged)
        self.result.deliveries += [*batch.ledger.unsaved.values(), *batch.asked_about]
        self.result.questions += batch.questions
        for arrival, delivery in batch.arrivals if self.result.published else ():
            try:
                if arrival.release:
                    arrival.release(delivery)
            except SourceError as error:
                self.result.problems.append(error)

    def _retype(self) -> None:
        """Read deliveries again if the registry has changed one of their points to or from the text type."""
        if self._text_points_digest is not None:
            return
        self._text_points_digest = self.snapshot.state.text_points_digest
        with self.transaction() as transaction:
            deliveries = retyping.affected(transaction, self.rules(transaction)) if self.snapshot.version else []
            self._text_points_digest = self.rules(transaction).for_text().digest()

        def again(batch: Batch) -> None:
            for delivery in deliveries:
                self._read_again(batch, delivery, None, accept=False)

        if deliveries:
            self.in_batch(again)

    def _read_again(
        self, batch: Batch, old: Delivery, mapping: Mapping | None, accept: bool, new_options: Mapping | None = None
    ) -> None:
        path = self.lake.store.scratch()
        arrival = as_before(old, mapping)
        # What is loaded stays loaded when it is read the same way. The ledger's mapping has the zone filled in.
        is_same_way = replace(arrival.mapping, timezone="") == replace(as_before(old).mapping, timezone="")
        waivers = Waivers(count=accept or old.count_waived, rows=accept or (old.is_loaded and is_same_way))
        # A person's replay also frees the rows that a clock in the past put in quarantine.
        is_freed = new_options is not None and batch.ledger.was_read_too_early(old, self.now)
        batch.withdraw(old, "")
        old = replace(old, received_at=self.now) if is_freed else old
        delivery = batch.read_again(old, arrival, self._archive.copy_out(old.sha256, path), waivers, new_options)
        path.unlink()
        if old.is_loaded and not delivery.is_loaded:
            raise UsageError(f"Read this way, {old.name} would not load: {delivery.reason}", "", "Nothing was changed.")

    def replay(self, reference: str, accept: bool, options: dict[str, Json]) -> Result:
        """Read the delivery `reference` again from the archive, with its own options amended by `options`.

        If no options are given, the current options of the delivery's source are used, provided that it has any.
        """
        given = {name: value for name, value in options.items() if value is not None}

        def again(batch: Batch) -> None:
            old = batch.ledger.find(reference)
            source = self.settings.sources.get(old.source)
            before = as_before(old).mapping
            if source and source.mapping != Mapping() and not given:
                mapping = source.mapping
                new = {name: value for name, value in vars(mapping).items() if value != getattr(before, name)}
            else:
                mapping = before.amended(given)
                new = {name: getattr(mapping, name) for name in given}
            self._read_again(batch, old, mapping, accept, Mapping(**new))

        self.in_batch(again)
        return self.result

    def withdraw(self, reference: str, reason: str) -> Result:
        def undo(batch: Batch) -> None:
            delivery = batch.ledger.find(reference)
            if delivery.status in (DeliveryStatus.WITHDRAWN, DeliveryStatus.DUPLICATE):
                raise UsageError(
                    f"Delivery {delivery.delivery_id} is {delivery.status}", "", "It has nothing to withdraw."
                )
            batch.withdraw(delivery, " ".join(filter(None, (delivery.reason, reason or "Withdrawn by a person."))))

        self.in_batch(undo)
        return self.result

    def record(self, table: Table, records: Sequence[abc.Mapping[str, object]]) -> None:
        """Append `records` to the log `table` and publish them, without building anything."""
        with self.transaction(bring_up_to_date=False) as transaction:
            transaction.extend(table)
            transaction.insert(table, records)
            self.publish(transaction)

    def rebuild(self, begin: int | None = None, end: int | None = None, chosen: Collection[str] = ()) -> Result:
        """Recompute every table, or the `chosen` ones and their dependents, from `begin` to `end` or over all time."""
        with self.transaction() as transaction:
            span = (NEVER, FOREVER) if begin is None or end is None else (begin, end)
            changes, everything = changed.none(), begin is None and not chosen
            if unknown := set(chosen) - stages.recomputable(transaction.state):
                remedy = f"{suggest(min(unknown), stages.recomputable(transaction.state))}Name a table of figures."
                raise UsageError(f'"{min(unknown)}" is not a table that meterlake computes', "", remedy)
            if damaged := transaction.drop_damaged_figures():
                self.result.notes.append(f"Rebuilding every figure, to replace damaged files such as {damaged[0]}.")
                everything = True
            elif not everything and not chosen:
                changes = changed.merge(shards.run_on_all(transaction, partial(_every_point, span)))
            self.build(
                transaction,
                changes,
                everything,
                Build(transaction, self.settings, self.now, asked=Asked(chosen, *span)),
            )
            self.publish(transaction)
        return self.result
