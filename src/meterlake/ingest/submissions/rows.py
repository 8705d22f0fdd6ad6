"""Inserts, updates, deletes and maps the rows of one submission, and gives each its verdict."""

import json
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from meterlake.config import options
from meterlake.core.errors import suggest
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.selection import Selection
from meterlake.registry import declarations
from meterlake.registry.declarations import ATTRIBUTES, Declaration
from meterlake.storage.schema import Row
from meterlake.storage.tables import MASTER_MAPPINGS, SUBMISSION_VERDICTS
from meterlake.storage.transaction import Transaction

OPERATIONS = ("register", "mapping", "insert", "update", "upsert", "delete")
REFUSED, UNCHANGED = "refused", "unchanged"


class Verdict(NamedTuple):
    line: int
    verdict: str
    id: str | None = None
    reason: str | None = None


class _Submitted(NamedTuple):
    line: int
    region: str
    key: str
    """Region and logical key, joined."""
    given: Row
    source_id: str


@dataclass
class Submission:
    transaction: Transaction
    declaration: Declaration
    operation: str
    region: str
    config_id: str
    delivery_id: str
    now: int

    def __post_init__(self) -> None:
        self._serials = dict(self.declaration.serials)
        self._keys_by_id = cache(self._read_ids)
        self._revisions: list[Row] = []
        self._mapped: dict[str, Row] = {}

    def _read_ids(self, table: str) -> dict[str, str]:
        rows = self.transaction.files(declarations.find(self.transaction.state, table).table).read(None, ["id"])
        return dict(zip(rows["id"], rows.joined_keys().to_pylist(), strict=True))

    def _read(self, line: int, row: Any) -> _Submitted:
        """Raises ValueError with the reason for refusing the row."""
        if not isinstance(row, dict):
            raise ValueError("the row is not an object")
        cells, fields = {name.lower(): value for name, value in row.items()}, self.declaration.fields
        if len(cells) < len(row):
            raise ValueError("two fields differ only in letter case")
        row_region, row_id, source_id = (
            options.text(value).strip() if (value := cells.pop(name, None)) is not None else ""
            for name in ("dataregion", "id", "sourceid")
        )
        region = self.region or row_region
        if region not in self.transaction.state.regions or row_region not in ("", region):
            raise ValueError(f'dataRegion "{row_region or region}" is unknown, or is not that of the submission')
        if (source_id or self.operation == "mapping") and not (
            source_id and self.config_id and self.declaration.is_master and (source_id + self.config_id).isprintable()
        ):
            raise ValueError("mapping master data takes a configId, and a sourceId in each row")
        others = {name: value for name, value in row.items() if name.lower() in cells.keys() - fields.keys()}
        if others and not self.declaration.is_master:
            raise ValueError(f'there is no column "{min(others)}". {suggest(min(others), fields)}'.rstrip(". "))
        given: Row = {ATTRIBUTES.name: others} if others else {}
        for name in cells.keys() & fields.keys():
            try:
                given[name] = fields[name].read(cells[name], self.transaction.calendar.zone)
            except (ValueError, OverflowError) as problem:
                raise ValueError(f"{name} is not a {fields[name].type}: {str(cells[name])[:60]!r}") from problem
        return _Submitted(line, region, self._key(region, row_id, given), given, source_id)

    def _key(self, region: str, row_id: str, given: Row) -> str:
        names = self.declaration.key
        missing = [name for name in names if given.get(name) is None]
        values = [given.get(name) for name in names]
        key = region + SEPARATOR + json.dumps(values, ensure_ascii=False, default=str)
        if not row_id:
            if missing:
                raise ValueError(f"{missing[0]}, which is part of the logical key, is missing")
            return key
        known = self._keys_by_id(self.declaration.name).get(row_id, "")
        if not known.startswith(region + SEPARATOR):
            raise ValueError(f"there is no row {row_id[:60]!r} in {region}")
        held = json.loads(known.split(SEPARATOR)[1])
        if any(new not in (None, old) for old, new in zip(held, json.loads(key.split(SEPARATOR)[1]), strict=True)):
            raise ValueError(f"{row_id} has another logical key, which cannot change")
        return known

    def _revised(self, row: _Submitted, held: Row | None) -> Row:
        """Fields that a row leaves out stay as they are."""
        values: Row = {column.name: held and held[column.name] for column in self.declaration.values} | row.given
        if ATTRIBUTES.name in row.given:
            merged = json.loads((held and held[ATTRIBUTES.name]) or "{}") | row.given[ATTRIBUTES.name]
            values[ATTRIBUTES.name] = json.dumps(merged, ensure_ascii=False, sort_keys=True, allow_nan=False)
            values[ATTRIBUTES.name].encode()
        for name, one in self.declaration.fields.items():
            if values[name] is None and one.required:
                raise ValueError(f"{name} is required")
            if one.references and row.given.get(name) and values[name] not in self._keys_by_id(one.references):
                raise ValueError(f"{name} is not an id in {one.references.upper()}: {values[name][:60]!r}")
        return values

    def _change(self, row: _Submitted, latest: dict[str, Row]) -> Verdict:
        """`latest` has each key's last revision, and gains this one."""
        last = latest.get(row.key)
        held = last if last and last["operation"] != "deleted" else None
        if not held and self.operation in ("update", "delete", "mapping"):
            if last and self.operation == "delete":
                return Verdict(row.line, UNCHANGED, last["id"])
            raise ValueError("no row has this logical key")
        values = {} if self.operation in ("delete", "mapping") else self._revised(row, held)
        if held and self.operation != "delete" and all(held[name] == value for name, value in values.items()):
            return Verdict(row.line, UNCHANGED, held["id"])
        if held and self.operation == "insert":
            raise ValueError(f"{held['id']} has this logical key, with other values; update it instead")
        if not last:
            self._serials[row.region] = self._serials.get(row.region, 0) + 1
            row_id = f"{self.declaration.code}{row.region}{self._serials[row.region]:09}"
            last = {"data_region": row.region, "logical_key": row.key.split(SEPARATOR)[1], "id": row_id, "revision": 0}
        operation = "deleted" if self.operation == "delete" else "updated" if held else "inserted"
        trail = {"submitted_at": self.now, "delivery_id": self.delivery_id, "line": row.line, "operation": operation}
        latest[row.key] = last | values | trail | {"revision": last["revision"] + 1}
        self._revisions.append(latest[row.key])
        return Verdict(row.line, operation, last["id"])

    def _mapping_key(self, row: _Submitted) -> str:
        return SEPARATOR.join((self.declaration.name, row.region, self.config_id, row.source_id))

    def _map(self, row: _Submitted, verdict: Verdict, known: dict[str, str]) -> Verdict:
        key = self._mapping_key(row)
        if not row.source_id or known.get(key) == verdict.id:
            return verdict
        known[key] = verdict.id or ""
        record = dict(zip((column.name for column in MASTER_MAPPINGS.key), key.split(SEPARATOR), strict=True))
        status = "mapped" if self.operation == "mapping" else "registered"
        self._mapped[key] = record | {"id": verdict.id, "status": status, "delivery_id": self.delivery_id}
        return verdict._replace(verdict="mapped") if verdict.verdict == UNCHANGED else verdict

    def apply(self, data: list[tuple[int, Any]]) -> list[Verdict]:
        transaction, table, history = self.transaction, self.declaration.table, self.declaration.history
        rows, verdicts = [], []
        for line, cells in data:
            try:
                rows.append(self._read(line, cells))
            except ValueError as problem:
                verdicts.append(Verdict(line, REFUSED, None, _reason(problem)))
        past = sorted(
            transaction.records(history, Selection.whole(row.key for row in rows)), key=lambda one: one["revision"]
        )
        latest = {_joined(record): record for record in past}
        links = transaction.files(MASTER_MAPPINGS).read(Selection.whole(map(self._mapping_key, rows)), ["id"])
        known = dict(zip(links.joined_keys().to_pylist(), links["id"], strict=True))
        for row in rows:
            try:
                verdicts.append(self._map(row, self._change(row, latest), known))
            except ValueError as problem:
                verdicts.append(Verdict(row.line, REFUSED, None, _reason(problem)))
        changed = {_joined(record): record for record in self._revisions}
        standing = [record for record in changed.values() if record["operation"] != "deleted"]
        transaction.insert(history, self._revisions)
        transaction.insert(table, standing, Selection.whole(changed))
        transaction.insert(MASTER_MAPPINGS, list(self._mapped.values()), Selection.whole(self._mapped))
        about = {"delivery_id": self.delivery_id, "table_name": table.name}
        transaction.insert(SUBMISSION_VERDICTS, [about | verdict._asdict() for verdict in sorted(verdicts)])
        declaration = replace(self.declaration, serials=self._serials)
        transaction.state.declared = transaction.state.declared | {table.name: declaration.to_json()}
        return sorted(verdicts)


def _joined(record: Row) -> str:
    return record["data_region"] + SEPARATOR + record["logical_key"]


def _reason(problem: ValueError) -> str:
    """JSON can carry halves of characters, which cannot be stored."""
    return str(problem).encode("utf-8", "replace").decode()
