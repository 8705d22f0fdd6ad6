"""The `deliveries` table: finds deliveries, gives out ids, and holds a batch's rows until they are saved."""

from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from meterlake.core import clock
from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.deliveries import Delivery, DeliveryStatus
from meterlake.core.errors import UsageError
from meterlake.formats import detection
from meterlake.formats.reasons import Reason
from meterlake.frames import keys as keyset
from meterlake.frames.rows import among
from meterlake.frames.selection import Selection
from meterlake.ingest.records import issue_order
from meterlake.storage.tables import DELIVERIES, QUARANTINE
from meterlake.storage.transaction import Transaction


def read(transaction: Transaction, selection: Selection | None = None) -> list[Delivery]:
    return [Delivery.from_row(row) for row in transaction.records(DELIVERIES, selection)]


class MappedLoad(NamedTuple):
    """What `known_layouts` needs of a delivery that was loaded with a mapping."""

    ordered_at: int
    delivery_id: str
    name: str
    sha256: str
    mapping: str
    layout: str


class Ledger:
    """The `deliveries` table within one transaction. New rows wait in `unsaved` until `save` is called."""

    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self.unsaved: dict[str, Delivery] = {}
        self._fresh: dict[str, str] = {}
        self._new_arrivals: set[int] = set()
        rows = transaction.files(DELIVERIES).read(None, ["status", "fingerprint", "target", "ordered_at"])
        ordered = rows.columns["ordered_at"].cast(pa.int64())
        self._last_arrival: int = pc.max(pc.coalesce(ordered, pa.array(rows.time))).as_py() or NEVER
        rows = rows.select(["status", "fingerprint", "target"])
        self._ids = rows.keys
        loaded = rows.take(rows["status"] == DeliveryStatus.LOADED.value)
        self._loaded = {name: column.dictionary_decode() for name, column in loaded.columns.items()}
        self._loaded["delivery_id"] = loaded.joined_keys()

    def _taken(self, delivery_id: str) -> bool:
        return delivery_id in self.unsaved or (
            len(self._ids) > 0 and keyset.locate(self._ids, pa.array([delivery_id]))[0] >= 0
        )

    def new_id(self, sha256: str, fingerprint: str) -> str:
        first = sha256[:8] + fingerprint[:4]
        if not self._taken(first):
            return first
        low, high = keyset.position(self._ids, [first, f"{first}."])
        number = max(int(high - low), 1) + 1
        while self._taken(f"{first}-{number}"):
            number += 1
        return f"{first}-{number}"

    def next_arrival(self, now: int) -> int:
        """Return a new delivery's `ordered_at`, which is later than every earlier one whatever the clock says.

        The value is also compared with the stamps of E-files, so a `now` in the future is capped at the real time.
        """
        self._last_arrival = max(min(now, clock.current()), self._last_arrival + 1)
        self._new_arrivals.add(self._last_arrival)
        return self._last_arrival

    def correct_issue_times(self) -> None:
        """Move back the issue times of unstamped files that seem to have arrived after this batch's new E-files.

        Call this before the E-files are merged. `issue_order` explains why.
        """
        new = (one for one in self.unsaved.values() if one.ordered_at in self._new_arrivals)
        efiles = {one.delivery_id: one.received_at for one in new if issue_order.confirms_clock(one)}
        if not efiles or self._last_arrival <= (now := max(efiles.values())) + issue_order.CLOCK_SLACK:
            return
        everything = {one.delivery_id: one for one in read(self.transaction)} | self.unsaved
        moved = issue_order.move_back([one for name, one in everything.items() if name not in efiles], now)
        if saved := {one.delivery_id: dict(one) for one in moved if one.delivery_id not in self.unsaved}:
            self.transaction.insert(DELIVERIES, list(saved.values()), Selection.whole(saved))

    @cached_property
    def with_future_rows(self) -> set[str]:
        """The ids of the saved deliveries that have rows in quarantine for lying in the future."""
        rows = self.transaction.files(QUARANTINE).read(None, ["reason"])
        return set(rows.take(among(rows.columns["reason"], Reason.IN_FUTURE)).compact().keys.to_pylist())

    def was_read_too_early(self, delivery: Delivery, now: int) -> bool:
        """Whether `delivery` arrived before `now` and has rows that were quarantined as lying in the future."""
        if now <= delivery.received_at:
            return False
        parts = [delivery]
        if delivery.format == detection.ZIP:
            # An earlier run of the same zip file may have taken over some of its members.
            bundles = map(self.get, {delivery.delivery_id, *self._loaded_with("fingerprint", delivery.fingerprint)})
            parts = [member for bundle in bundles for member in self.members_of(bundle)]
        return any(part.delivery_id in self.with_future_rows for part in parts)

    def _loaded_with(self, column: str, value: str) -> list[str]:
        if not len(self._loaded[column]):
            return []
        found = self._loaded["delivery_id"].filter(pc.equal(self._loaded[column], value)).to_pylist()
        return [name for name in found if name not in self.unsaved or self.unsaved[name].is_loaded]

    def loaded_twin(self, fingerprint: str) -> str | None:
        """Return the id of a loaded delivery that has this `fingerprint`, or None if there is none."""
        return self._fresh.get(fingerprint) or next(iter(self._loaded_with("fingerprint", fingerprint)), None)

    @cached_property
    def _saved_mapped_loads(self) -> list[MappedLoad]:
        rows = self.transaction.files(DELIVERIES).read(None, ["status", "ordered_at", *MappedLoad._fields[2:]])
        has_layout = rows.columns["layout"].is_valid().to_numpy(zero_copy_only=False)
        rows = rows.take(has_layout & among(rows.columns["status"], DeliveryStatus.LOADED))
        others = (rows.columns[name] for name in MappedLoad._fields[2:])
        columns = rows.columns["ordered_at"].cast(pa.int64()), rows.joined_keys(), *others
        return list(map(MappedLoad, *(column.to_pylist() for column in columns)))

    def mapped_loads(self) -> list[MappedLoad]:
        """The newest load for each layout and mapping, newest first."""
        loads = [load for load in self._saved_mapped_loads if load.delivery_id not in self.unsaved]
        unsaved = (one for one in self.unsaved.values() if one.is_loaded and one.layout)
        loads += [MappedLoad(*(one[name] for name in MappedLoad._fields)) for one in unsaved]
        return sorted({(load.layout, load.mapping): load for load in sorted(loads)}.values(), reverse=True)

    def get(self, delivery_id: str) -> Delivery:
        return self.unsaved.get(delivery_id) or read(self.transaction, Selection.whole([delivery_id]))[0]

    def corrected_by(self, delivery: Delivery) -> list[Delivery]:
        """Return the loads that `delivery` replaces: the same bytes into the same points, read with other options."""
        if delivery.target is None:
            return []
        earlier = map(self.find, self._loaded_with("target", delivery.target))
        return [old for old in earlier if old.mapping != delivery.mapping and old.delivery_id != delivery.delivery_id]

    def members_of(self, bundle: Delivery) -> list[Delivery]:
        """The loaded deliveries that came out of a zip file."""
        moment = Selection.whole(self._loaded["delivery_id"], bundle.received_at, FOREVER)
        found = read(self.transaction, moment)
        return [
            delivery
            for delivery in found
            if delivery.ordered_at == bundle.ordered_at
            and delivery.name.startswith(f"{bundle.name}/")
            and delivery.delivery_id not in self.unsaved
        ]

    def record(self, delivery: Delivery) -> None:
        self.unsaved[delivery.delivery_id] = delivery
        if delivery.is_loaded:
            self._fresh[delivery.fingerprint] = delivery.delivery_id

    def save(self) -> None:
        self.transaction.insert(DELIVERIES, list(map(dict, self.unsaved.values())), Selection.whole(self.unsaved))

    def find(self, reference: str) -> Delivery:
        """Return the delivery whose id, start of id or file name is `reference`. Raises UsageError unless one fits."""
        low, high = keyset.position(self._ids, [reference, f"{reference}\U0010ffff"])
        names = self._ids[low:high].to_pylist() if len(reference) >= 4 else []
        found = read(self.transaction, Selection.whole([reference] if reference in names else names))
        if not found:
            rows = self.transaction.files(DELIVERIES).read(None, ["name"])
            named = rows.take(
                pc.equal(rows.columns["name"].dictionary_decode(), reference).to_numpy(zero_copy_only=False)
            )
            found = read(self.transaction, Selection.whole(named.joined_keys()))
        found = [delivery for delivery in found if delivery.status != DeliveryStatus.DUPLICATE] or found
        if len(found) > 1:
            listed = ", ".join(f"{delivery.delivery_id} ({delivery.status})" for delivery in found[:10])
            raise UsageError(f'"{reference}" fits several deliveries', "", f"Give one id: {listed}.")
        if not found:
            remedy = 'List them with: meterlake sql "SELECT delivery_id, name, status FROM deliveries".'
            raise UsageError(f'There is no delivery "{reference}"', "", remedy)
        return found[0]
