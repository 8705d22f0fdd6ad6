"""The first stage: gives a file its id and fingerprint, and takes from its name what the name declares."""

import hashlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

from meterlake.core.clock import to_instant
from meterlake.core.commands import offer
from meterlake.core.deliveries import READ_RULES, Delivery, DeliveryStatus
from meterlake.core.errors import DeliveryError
from meterlake.formats import efile
from meterlake.formats.layout import Layout, meter_from_name
from meterlake.ingest.arrivals.arrival import Arrival
from meterlake.ingest.records.ledger import Ledger


@dataclass(frozen=True)
class Incoming:
    """A file that has been identified and is ready to be read."""

    delivery: Delivery
    """The file's row in the ledger, which later stages complete. Its status is rejected until the file is accepted."""
    arrival: Arrival
    path: Path
    efile_name: efile.Name | None
    """The fields of its name, if it is named like an E-file."""
    is_new: bool = True
    """False if it is read again from the archive."""

    @property
    def stays_with_owner(self) -> bool:
        """Whether the file is new and was named in a command, so that the user still has it and can name it again."""
        return self.is_new and bool(self.arrival.shown) and not self.arrival.rereading

    @property
    def command(self) -> str:
        """The command that reads this file again, to which options can be added."""
        if self.arrival.shown:
            return offer("run", self.arrival.shown)
        return self.replay()

    def replay(self, *options: str) -> str:
        """Return the command that reads this file's copy in the archive, with `options`."""
        return offer("replay", self.delivery.delivery_id, *options)


def identify(
    ledger: Ledger, arrival: Arrival, path: Path, sha256: str, received_at: int, ordered_at: int, delivery_id: str = ""
) -> Incoming:
    """Make the ledger row of the file at `path`, and return it as an `Incoming`.

    Pass `delivery_id` for a delivery that is read again. Any other file gets a new id.
    """
    efile_name = efile.parse_name(arrival.name)
    fingerprint = _fingerprint(arrival, efile_name, sha256, ledger.transaction.calendar.zone)
    delivery = Delivery(
        delivery_id=delivery_id or ledger.new_id(sha256, fingerprint),
        received_at=received_at,
        source=arrival.source,
        name=arrival.name.encode("utf-8", "replace").decode(),
        sha256=sha256,
        status=DeliveryStatus.REJECTED,
        rows_declared=efile_name.rows if efile_name else arrival.declared,
        bytes=path.stat().st_size,
        system_code=efile_name.system if efile_name else None,
        source_table=efile_name.table if efile_name else None,
        priority=arrival.priority,
        issued_at=ordered_at,
        ordered_at=ordered_at,
        mapping=arrival.mapping.to_json(),
        fingerprint=fingerprint,
        read_rules=READ_RULES,
    )
    return Incoming(delivery, arrival, path, efile_name, is_new=not delivery_id)


def with_arrival(incoming: Incoming, arrival: Arrival, zone: str) -> Incoming:
    """Return `incoming` with the mapping of `arrival`. Its delivery's mapping and fingerprint are updated in place."""
    delivery = incoming.delivery
    delivery.mapping = arrival.mapping.to_json()
    delivery.fingerprint = _fingerprint(arrival, incoming.efile_name, delivery.sha256, zone)
    return replace(incoming, arrival=arrival)


def issue_time(incoming: Incoming) -> int:
    """Return when the file counts as issued: the stamp in an E-file's name, or else its time in the ledger."""
    if not incoming.efile_name:
        return incoming.delivery.issued_at
    stamp = incoming.efile_name.issued
    try:
        return to_instant(stamp, incoming.arrival.mapping.timezone or efile.ZONE)
    except ValueError as error:
        raise DeliveryError(f"The stamp {stamp} in its name is not a time", "", "Rename it.") from error


def _digest(*parts: object) -> str:
    """Return a short digest of `parts`.

    Digests are stored in the ledger, so neither the parts nor the `repr` of an `efile.Name` may ever change.
    """
    return hashlib.sha256(json.dumps(parts, default=repr).encode("utf-8", "replace")).hexdigest()[:24]


def _fingerprint(arrival: Arrival, efile_name: efile.Name | None, sha256: str, zone: str) -> str:
    """A digest of everything that decides what a file loads: its bytes, its mapping and the fields in its name."""
    mapping = replace(arrival.mapping, timezone=arrival.mapping.timezone or (efile.ZONE if efile_name else zone))
    named_meter = mapping.time and not (mapping.meter or mapping.meter_id or mapping.wide == "meters")
    name = arrival.name if mapping.dir_id else named_meter and meter_from_name(arrival.name)
    return _digest(sha256, mapping.to_json(), arrival.priority, efile_name, name)


def target(sha256: str, layouts: list[Layout]) -> str:
    """A digest that two loads of one file share if they fill the same points from the same rows."""
    points = [(item.building, item.where, [(one.meter, one.funcid) for one in item.series]) for item in layouts]
    return _digest(sha256, points, layouts[0].mapping.funcid_prefix, layouts[0].mapping.sheet)
