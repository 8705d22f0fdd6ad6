"""The `deliveries` table: what a delivery is known by, and whether it has been seen before."""

import hashlib
import json
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from meterlake.core.errors import UsageError
from meterlake.formats import efile
from meterlake.formats.layout import Layout, meter_from_name
from meterlake.frames import keys as keyset
from meterlake.frames.selection import Selection
from meterlake.ingest.arrival import Arrival
from meterlake.storage.tables import DELIVERIES
from meterlake.storage.transaction import Transaction

Entry = dict[str, Any]
"""A row of `deliveries`."""


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=repr).encode("utf-8", "replace")).hexdigest()[:24]


def fingerprint(arrival: Arrival, sha256: str, zone: str) -> str:
    """Everything that decides what a file loads: its bytes, its mapping and the fields in its name."""
    mapping, exchange = arrival.mapping, efile.parse_name(arrival.name)
    mapping = replace(mapping, timezone=mapping.timezone or (efile.ZONE if exchange else zone))
    named_meter = mapping.time and not (mapping.meter or mapping.meter_id or mapping.wide == "meters")
    name = arrival.name if mapping.dir_id else named_meter and meter_from_name(arrival.name)
    return _digest(sha256, mapping.to_json(), arrival.priority, exchange, name)


def target(sha256: str, layouts: list[Layout]) -> str:
    """The same for two readings of one file that fill the same points from the same rows."""
    points = [(item.building, item.where, [(one.meter, one.funcid) for one in item.series]) for item in layouts]
    return _digest(sha256, points, layouts[0].mapping.funcid_prefix, layouts[0].mapping.sheet)


class Ledger:
    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction
        self.unsaved: dict[str, Entry] = {}
        self._fresh: dict[str, str] = {}
        rows = transaction.files(DELIVERIES).read(None, ["status", "fingerprint", "target"])
        self._ids = rows.keys
        loaded = rows.take(rows["status"] == "loaded")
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

    def _loaded_with(self, column: str, value: str) -> list[str]:
        if not len(self._loaded[column]):
            return []
        found = self._loaded["delivery_id"].filter(pc.equal(self._loaded[column], value)).to_pylist()
        return [name for name in found if self.unsaved.get(name, {"status": "loaded"})["status"] == "loaded"]

    def loaded_twin(self, fingerprint: str) -> str | None:
        return self._fresh.get(fingerprint) or next(iter(self._loaded_with("fingerprint", fingerprint)), None)

    def corrected_by(self, entry: Entry) -> list[Entry]:
        """Earlier loads of the same bytes into the same points, read with other options."""
        earlier = map(self.find, self._loaded_with("target", entry["target"]))
        return [
            old for old in earlier if old["mapping"] != entry["mapping"] and old["delivery_id"] != entry["delivery_id"]
        ]

    def members_of(self, bundle: Entry) -> list[Entry]:
        """The loaded deliveries that came out of a zip file."""
        moment = Selection.whole(self._loaded["delivery_id"], bundle["received_at"], bundle["received_at"] + 1)
        found = self.transaction.records(DELIVERIES, moment)
        return [
            entry
            for entry in found
            if entry["name"].startswith(f"{bundle['name']}/") and entry["delivery_id"] not in self.unsaved
        ]

    def record(self, entry: Entry) -> None:
        self.unsaved[entry["delivery_id"]] = entry
        if entry["status"] == "loaded":
            self._fresh[entry["fingerprint"]] = entry["delivery_id"]

    def save(self) -> None:
        self.transaction.insert(DELIVERIES, list(self.unsaved.values()), Selection.whole(self.unsaved))

    def find(self, reference: str) -> Entry:
        """A delivery by its id, the start of its id, or its file's name."""
        low, high = keyset.position(self._ids, [reference, f"{reference}\U0010ffff"])
        names = self._ids[low:high].to_pylist() if len(reference) >= 4 else []
        found = self.transaction.records(DELIVERIES, Selection.whole([reference] if reference in names else names))
        if not found:
            rows = self.transaction.files(DELIVERIES).read(None, ["name"])
            named = rows.take(
                pc.equal(rows.columns["name"].dictionary_decode(), reference).to_numpy(zero_copy_only=False)
            )
            found = self.transaction.records(DELIVERIES, Selection.whole(named.joined_keys()))
        found = [entry for entry in found if entry["status"] != "duplicate"] or found
        if len(found) > 1:
            listed = ", ".join(f"{entry['delivery_id']} ({entry['status']})" for entry in found[:10])
            raise UsageError(f'"{reference}" fits several deliveries', "", f"Give one id: {listed}.")
        if not found:
            remedy = 'List them with: meterlake sql "SELECT delivery_id, name, status FROM deliveries".'
            raise UsageError(f'There is no delivery "{reference}"', "", remedy)
        return found[0]
