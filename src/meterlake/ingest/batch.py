"""Leads deliveries through the stages of intake, within one transaction.

Each file is identified (`identify`), read into a result (`reading`), and accepted or rejected (`acceptance`). Then
the readings of all accepted files are merged into `original` together (`batch_merge`).
"""

import json
from dataclasses import replace
from pathlib import Path

from meterlake.config.mapping import Mapping
from meterlake.core.deliveries import READ_LIKE, Delivery, DeliveryStatus
from meterlake.core.errors import DeliveryError, UsageError
from meterlake.core.results import FileQuestion
from meterlake.formats import detection, efile
from meterlake.frames.selection import Selection
from meterlake.ingest.arrivals import bundles
from meterlake.ingest.arrivals.arrival import COMMAND, Arrival, as_before
from meterlake.ingest.arrivals.identify import Incoming, identify, issue_time, with_arrival
from meterlake.ingest.conversion import reports, split_points
from meterlake.ingest.files import acceptance, asking, fatal_files, reading
from meterlake.ingest.files.acceptance import NO_WAIVERS, Waivers
from meterlake.ingest.files.known_layouts import RecalledError
from meterlake.ingest.files.read_result import ReadElsewhere, ReadResult
from meterlake.ingest.merging.batch_merge import Load, Merged, merge_batch
from meterlake.ingest.merging.buffer import Buffers
from meterlake.ingest.records import archive, regions
from meterlake.ingest.records.ledger import Ledger
from meterlake.ingest.submissions.matching import BY_KEY_ONLY
from meterlake.registry import additions
from meterlake.registry.additions import Rereading
from meterlake.registry.points import PointRules
from meterlake.storage import shards
from meterlake.storage.tables import SOURCE_FILES
from meterlake.storage.transaction import Transaction

FULL_ROWS = 4_000_000
FULL_FILES = 20_000
"""A batch is full at `FULL_FILES` files, or at `FULL_ROWS` readings for each shard. That bounds its memory."""


class Batch:
    """A group of deliveries that are taken in together. Call `take` for each file, and then `finish` once."""

    def __init__(self, transaction: Transaction, rules: PointRules) -> None:
        self.transaction = transaction
        self.rules = rules
        self.ledger = Ledger(transaction)
        self.arrivals: list[tuple[Arrival, Delivery]] = []
        self.asked_about: list[Delivery] = []
        """Files named in a command that need options. They get no id, no row in the ledger and no archived copy."""
        self.questions: list[FileQuestion] = []
        """The questions for the user about the files in `asked_about`, and about rejected files that need options."""
        self.additions: additions.Additions = {}
        """Points that the files' mappings add to the registry."""
        self.cause = ""
        """The cause to record for the batch's changes; if empty, its deliveries are recorded as the cause."""
        self._text_points = rules.for_text()
        self._buffers = Buffers(transaction.store.scratch)
        self._files = 0
        self._loads: list[Load] = []
        self._withdrawn: list[Delivery] = []

    @property
    def full(self) -> bool:
        return self._buffers.rows >= FULL_ROWS * shards.count(self.transaction) or self._files >= FULL_FILES

    def take(self, arrival: Arrival, copy: Path, sha256: str, now: int) -> None:
        """Take in a file that has been fetched to a scratch path, and move it from there to the archive."""
        self._take(identify(self.ledger, arrival, copy, sha256, now, self.ledger.next_arrival(now)), NO_WAIVERS)

    def take_read(self, arrival: Arrival, read: ReadElsewhere) -> bool:
        """Take in a file that a worker has `read`.

        Returns False, and takes nothing, if the batch's earlier files could have changed how this one is read.
        """
        delivery, ledger = read.delivery, self.ledger
        has_its_id = ledger.new_id(delivery.sha256, delivery.fingerprint) == delivery.delivery_id
        if self.additions or ledger.loaded_twin(delivery.fingerprint) or not has_its_id:
            return False
        delivery.issued_at = delivery.ordered_at = ledger.next_arrival(delivery.received_at)
        incoming = Incoming(delivery, arrival, Path(), efile.parse_name(arrival.name))
        try:
            delivery.issued_at = issue_time(incoming)
            self._accept(incoming, read.result, NO_WAIVERS)
        except DeliveryError as error:
            acceptance.reject(delivery, error)
        else:
            for buffer, parts in ((self._buffers.numbers, read.numbers), (self._buffers.texts, read.texts)):
                for part in parts:
                    buffer.add_part(part)
        ledger.record(delivery)
        self._files += 1
        self.transaction.attached.add(archive.path_of(delivery.sha256))
        self.arrivals.append((arrival, delivery))
        return True

    def _take(self, incoming: Incoming, waivers: Waivers) -> None:
        delivery = incoming.delivery
        twin_id = self.ledger.loaded_twin(delivery.fingerprint)
        twin = None
        # Fetching the twin's row for every duplicate would be slow.
        if twin_id and (twin_id in self.ledger.with_future_rows or bundles.is_bundle(incoming.path, incoming.arrival)):
            twin = self.ledger.get(twin_id)
        if twin and self.ledger.was_read_too_early(twin, delivery.received_at):
            self._enter_in_place_of(twin, incoming)
        else:
            self._enter(incoming, waivers, twin_id)
        if not delivery.delivery_id:
            incoming.path.unlink()
            return
        self._archive(incoming.path, delivery.sha256)
        self.arrivals.append((incoming.arrival, delivery))

    def _enter_in_place_of(self, twin: Delivery, incoming: Incoming) -> None:
        """Load `incoming` in place of `twin`, an identical file whose rows were quarantined as lying in the future.

        The new delivery keeps the precedence of `twin` in conflicts. In a zip file, this is decided for each member.
        """
        delivery = incoming.delivery
        delivery.issued_at = twin.issued_at
        arrival = replace(incoming.arrival, rereading=Rereading(was_loaded=True))
        self._enter(replace(incoming, arrival=arrival), Waivers(twin.count_waived, rows=True), None, twin)
        if delivery.is_loaded and delivery.format != detection.ZIP:
            self.withdraw(twin, f"Replaced by delivery {delivery.delivery_id}, the same file under a later clock.")
            delivery.reason = f"Replaces delivery {twin.delivery_id}, whose readings then lay in the future."

    def read_again(
        self, old: Delivery, arrival: Arrival, path: Path, waivers: Waivers, new_options: Mapping | None = None
    ) -> Delivery:
        """Read the archived file of `old` again from `path`, keeping its id and place in the ledger.

        Of the options in `arrival`, only `new_options` may change a point in the registry. Returns the new ledger row.
        """
        was_loaded = old.is_loaded or old.target is not None
        # A zip file's members share its place in the ledger, and have just been withdrawn in this batch.
        withdrawn = self.ledger.unsaved.values() if old.format == detection.ZIP else ()
        targets = frozenset(one.target for one in (old, *withdrawn) if one.target and one.ordered_at == old.ordered_at)
        arrival = replace(arrival, rereading=Rereading(was_loaded, new_options or Mapping(), targets))
        incoming = identify(self.ledger, arrival, path, old.sha256, old.received_at, old.ordered_at, old.delivery_id)
        incoming.delivery.issued_at = old.issued_at
        if old.is_loaded:
            incoming.delivery.read_rules = old.read_rules
        if old.is_loaded and old.format == detection.SUBMISSION:
            incoming.delivery.id_rules = old.id_rules or BY_KEY_ONLY
        self._enter(incoming, waivers, self.ledger.loaded_twin(incoming.delivery.fingerprint))
        return incoming.delivery

    def restore(self, old: Delivery, copy: Path) -> None:
        """Take in `old`, a delivery of another lake, with the status that it had there. `copy` is its file.

        A zip file is only recorded and archived, since its members are restored as deliveries of their own.
        """
        if old.is_loaded and old.format != detection.ZIP:
            with regions.as_on_arrival(self.transaction, old, copy):
                self.read_again(old, as_before(old), copy, Waivers(old.count_waived, rows=True))
            if self._loads and self._loads[-1].delivery.delivery_id == old.delivery_id:
                self._loads[-1] = self._loads[-1]._replace(restored_from=old)
        else:
            self.ledger.record(old)
        self._archive(copy, old.sha256)

    def withdraw(self, delivery: Delivery, reason: str) -> None:
        if delivery.is_loaded and delivery.format == detection.SUBMISSION:
            remedy = "Its rows have ids and a history, so correct them with another submission."
            raise UsageError(f"Delivery {delivery.delivery_id} is a submission, and cannot be undone", "", remedy)
        if delivery.is_loaded:
            self._withdrawn.append(delivery)
        if delivery.format == detection.ZIP:
            for member in self.ledger.members_of(delivery):
                self.withdraw(member, reason or "Its zip file was read again.")
        self.ledger.record(replace(delivery, status=DeliveryStatus.WITHDRAWN, reason=reason))

    def finish(self) -> Merged:
        """Write the batch to the transaction, and return which readings changed and which points are new."""
        self.ledger.correct_issue_times()
        merged = merge_batch(self.transaction, self._buffers, self._loads, self._withdrawn, self.cause)
        reports.write(self.transaction, [load.result for load in self._loads], self._withdrawn)
        if self.ledger.unsaved:
            self.ledger.save()
        if memos := [arrival.memo for arrival, _ in self.arrivals if arrival.memo]:
            self.transaction.insert(SOURCE_FILES, memos, Selection.whole(memo["file_key"] for memo in memos))
        return merged

    def _archive(self, copy: Path, sha256: str) -> None:
        self.transaction.attached.add(archive.keep(self.transaction.store, copy, sha256))

    def _enter(
        self, incoming: Incoming, waivers: Waivers, twin_id: str | None, replaces: Delivery | None = None
    ) -> None:
        """Record `incoming` in the ledger as a duplicate, loaded or rejected, and then take in a zip file's members."""
        delivery = incoming.delivery
        members: list[tuple[Arrival, Path]] = []
        if twin_id:
            acceptance.mark_duplicate(delivery, twin_id)
        else:
            try:
                with (
                    self._buffers.attempt(),
                    self.transaction.attempt(),
                    fatal_files.guard(incoming, self.transaction, self.rules),
                ):
                    if bundles.is_bundle(incoming.path, incoming.arrival):
                        members = bundles.members(incoming.path, incoming.arrival, self.transaction.store.scratch)
                        acceptance.accept_bundle(delivery, len(members))
                    else:
                        self._load(incoming, waivers, replaces)
            except RecalledError as error:
                self._enter_as_recalled(incoming, waivers, error)
                return
            except DeliveryError as error:
                if isinstance(error, asking.QuestionError):
                    self.questions.append(
                        error.question or FileQuestion(delivery.name, f"{error.cause}. {error.remedy}")
                    )
                if isinstance(error, asking.QuestionError) and incoming.stays_with_owner:
                    acceptance.reject(delivery, error)
                    delivery.delivery_id = ""
                    self.asked_about.append(delivery)
                    return
                if replaces and isinstance(error, acceptance.NothingFreedError):
                    acceptance.mark_duplicate(delivery, replaces.delivery_id)
                else:
                    acceptance.reject(delivery, error)
        self.ledger.record(delivery)
        self._files += 1
        for member, copy in members:
            found = identify(
                self.ledger, member, copy, archive.checksum(copy), delivery.received_at, delivery.ordered_at
            )
            found.delivery.issued_at = delivery.issued_at
            found.delivery.read_rules = delivery.read_rules
            self._take(found, Waivers(rows=waivers.rows))

    def _enter_as_recalled(self, incoming: Incoming, waivers: Waivers, error: RecalledError) -> None:
        """Enter `incoming` again, with the mapping that `error` carries from an earlier file of the same layout."""
        mapping, origin = error.recalled
        arrival = replace(incoming.arrival, mapping=mapping, given=incoming.arrival.mapping)
        incoming = with_arrival(incoming, arrival, self.transaction.calendar.zone)
        delivery = incoming.delivery
        self._enter(incoming, waivers, self.ledger.loaded_twin(delivery.fingerprint))
        said = f"{READ_LIKE} {origin.name} (delivery {origin.delivery_id}), with {mapping.to_flags()}"
        delivery.reason = "\n".join(
            filter(None, (said, delivery.reason) if delivery.is_rejected else (delivery.reason, said))
        )

    def _load(self, incoming: Incoming, waivers: Waivers, replaces: Delivery | None) -> None:
        """Read `incoming` into the buffers and accept it. Raises DeliveryError if the file is to be rejected."""
        delivery = incoming.delivery
        delivery.issued_at = issue_time(incoming)
        result = reading.read(incoming, self.ledger, self._buffers, self.rules, self._text_points, self.additions)
        if replaces:
            acceptance.check_frees_rows(replaces, result)
        self._accept(incoming, result, waivers)

    def _accept(self, incoming: Incoming, result: ReadResult, waivers: Waivers) -> None:
        """Check `result`, mark `incoming` as loaded, and note what it adds to the registry and what it replaces.

        Raises DeliveryError if the file is to be rejected.
        """
        delivery = incoming.delivery
        acceptance.check(incoming, result, waivers)
        # The registry may have been corrected since a remembered mapping was made.
        given = incoming.arrival.given
        again = incoming.arrival.rereading if given is None else Rereading(was_loaded=True, new_options=given)
        for index, points in result.points.items():
            layout = split_points.with_suffixed_series(result.layouts[index], points)
            self.additions |= split_points.inherited_types(self.rules, layout, points)
            may_change = delivery.source == COMMAND
            rows = additions.wanted(self.rules, layout, points, may_change, again, result.stated)
            self.additions |= {key: self.additions.get(key, {}) | cells for key, cells in rows.items()}
        acceptance.accept(incoming, result)
        if delivery.format == detection.SUBMISSION:
            delivery.regions = json.dumps(self.transaction.state.regions)
        for old in self.ledger.corrected_by(delivery):
            self.withdraw(old, f"Replaced by delivery {delivery.delivery_id}, the same file with other options.")
            delivery.reason = f"Replaces delivery {old.delivery_id}, the same file with other options."
        acceptance.note_unknown_end_day(delivery, result)
        self._loads.append(Load(delivery, result))
