"""Inserts, updates, deletes and maps the rows of one submission, and gives each its verdict."""

import json
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

from meterlake.config import options
from meterlake.core.errors import suggest
from meterlake.formats import limits
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.selection import Selection
from meterlake.ingest.submissions.matching import NAMESAKES_WAIT, Matcher, Submitted, is_live, joined_key, key_text
from meterlake.ingest.submissions.review_queue import WAITING, ReviewQueue
from meterlake.registry import declarations
from meterlake.registry.declarations import ATTRIBUTES, Declaration
from meterlake.storage.schema import Row
from meterlake.storage.tables import MASTER_MAPPINGS, SUBMISSION_VERDICTS
from meterlake.storage.transaction import Transaction

OPERATIONS = ("register", "mapping", "insert", "update", "upsert", "delete")
REFUSED, UNCHANGED = "refused", "unchanged"


class Verdict(NamedTuple):
    """What became of the submitted row at `line`, such as inserted or refused, with its id or the reason."""

    line: int
    verdict: str
    id: str | None = None
    reason: str | None = None


class _NeedsReviewError(Exception):
    """A valid row must wait for review by an administrator. The message is the reason, to follow "since"."""


def keep_verdicts(transaction: Transaction, delivery_id: str, table: str, verdicts: list[Verdict]) -> None:
    about = {"delivery_id": delivery_id, "table_name": table}
    transaction.insert(SUBMISSION_VERDICTS, [about | verdict._asdict() for verdict in sorted(verdicts)])


@dataclass
class Submission:
    """Applies one `operation`, such as upsert or delete, to submitted rows of the table in `declaration`."""

    transaction: Transaction
    declaration: Declaration
    operation: str
    region: str
    config_id: str
    delivery_id: str
    now: int
    rules: int
    """The version of the rules by which rows of master data are matched."""
    limited: bool = True
    """Whether ids and texts are held to their limits, which the first reading rules did not have."""
    is_approved: bool = False
    """Whether an administrator has reviewed these rows."""

    def __post_init__(self) -> None:
        self._ids = cache(self._read_ids)
        self._revisions: list[Row] = []
        self._changed_keys: set[str] = set()
        self._mapped: dict[str, Row] = {}

    def _read_ids(self, table: str) -> set[str]:
        return set(
            self.transaction.files(declarations.find(self.transaction.state, table).table).read(None, ["id"])["id"]
        )

    def _check_lengths(self, cells: dict[str, Any], ids: dict[str, str]) -> None:
        """Raises ValueError for an id or a text past its limit. The fields of the logical key count as ids."""
        causes = [limits.long_id(name, text) for name, text in ids.items()]
        for name, value in cells.items():
            text = value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
            check = limits.long_id if name in self.declaration.key else limits.long_text
            causes += [limits.long_id("the field name", name), check(name, text)]
        if cause := next(filter(None, causes), None):
            raise ValueError(cause)

    def _read(self, line: int, row: Any) -> Submitted:
        """Validate the submitted `row` and parse its fields. Raises ValueError with the reason for refusing it."""
        if not isinstance(row, dict):
            raise ValueError("the row is not an object")
        cells, fields = {name.lower(): value for name, value in row.items()}, self.declaration.fields
        if len(cells) < len(row):
            raise ValueError("two fields differ only in letter case")
        row_region, row_id, source_id = (
            options.text(value).strip() if (value := cells.pop(name, None)) is not None else ""
            for name in ("dataregion", "id", "sourceid")
        )
        if self.limited:
            ids = {"dataRegion": row_region, "id": row_id, "sourceId": source_id, "configId": self.config_id}
            self._check_lengths(cells, ids)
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
        return Submitted(line, region, row_id, source_id, given)

    def _revised(self, row: Submitted, held: Row | None) -> Row:
        """Return the values of the stored row `held`, updated with the fields that `row` gives.

        Raises ValueError if a required field is missing, or a reference names no row.
        """
        values: Row = {column.name: held and held[column.name] for column in self.declaration.values} | row.given
        if ATTRIBUTES.name in row.given:
            merged = json.loads((held and held[ATTRIBUTES.name]) or "{}") | row.given[ATTRIBUTES.name]
            values[ATTRIBUTES.name] = json.dumps(merged, ensure_ascii=False, sort_keys=True, allow_nan=False)
            values[ATTRIBUTES.name].encode()
        for name, one in self.declaration.fields.items():
            if values[name] is None and one.required:
                raise ValueError(f"{name} is required")
            if one.references and row.given.get(name) and values[name] not in self._ids(one.references):
                raise ValueError(f"{name} is not an id in {one.references.upper()}: {values[name][:60]!r}")
        return values

    def _wait_if_reviewed(self) -> None:
        if self.declaration.review and not self.is_approved:
            raise _NeedsReviewError(f"every change to {self.declaration.name} is reviewed")

    @cached_property
    def _queue(self) -> ReviewQueue:
        return ReviewQueue(self.transaction, self.declaration, self.config_id, self.delivery_id)

    def _change(self, row: Submitted, matcher: Matcher) -> Verdict:
        last = matcher.find(row, self.operation)
        held = last if last and is_live(last) else None
        if not held and self.operation in ("update", "delete", "mapping"):
            if last and self.operation == "delete":
                return Verdict(row.line, UNCHANGED, last["id"])
            raise ValueError(f"{last['id']} has been deleted" if last else "no row has this logical key")
        values = {} if self.operation in ("delete", "mapping") else self._revised(row, held)
        if held and self.operation != "delete" and all(held[name] == value for name, value in values.items()):
            return Verdict(row.line, UNCHANGED, held["id"])
        if held and self.operation == "insert":
            raise ValueError(f"{held['id']} has this logical key, with other values; update it instead")
        if values:
            values["logical_key"] = key_text(self.declaration, values)
            matcher.check_unique(row.region + SEPARATOR + values["logical_key"], last["id"] if last else "")
            key = row.region + SEPARATOR + values["logical_key"]
            others = matcher.namesakes(key, last["id"] if last else "")
            if others and self.rules >= NAMESAKES_WAIT and not (held and joined_key(held) == key):
                raise _NeedsReviewError(f"{others[0]} has the same name")
        self._wait_if_reviewed()
        if last:
            self._changed_keys.add(joined_key(last))
        else:
            last = {"data_region": row.region, "id": row.id or matcher.new_id(row.region), "revision": 0}
        operation = "deleted" if self.operation == "delete" else "updated" if held else "inserted"
        trail = {"submitted_at": self.now, "delivery_id": self.delivery_id, "line": row.line, "operation": operation}
        revised = last | values | trail | {"revision": last["revision"] + 1}
        matcher.revise(revised)
        self._revisions.append(revised)
        self._changed_keys.add(joined_key(revised))
        return Verdict(row.line, operation, last["id"])

    def _map(self, row: Submitted, verdict: Verdict, matcher: Matcher) -> Verdict:
        key = matcher.mapping_key(row)
        if not row.source_id or matcher.links.get(key) == verdict.id:
            return verdict
        self._wait_if_reviewed()
        matcher.link(row, verdict.id or "")
        record = dict(zip((column.name for column in MASTER_MAPPINGS.key), key.split(SEPARATOR), strict=True))
        status = "mapped" if self.operation == "mapping" else "registered"
        self._mapped[key] = record | {"id": verdict.id, "status": status, "delivery_id": self.delivery_id}
        return verdict._replace(verdict="mapped") if verdict.verdict == UNCHANGED else verdict

    def apply(self, data: list[tuple[int, Any]]) -> list[Verdict]:
        """Apply the numbered rows in `data` to the table and its history, and return their verdicts in line order."""
        transaction, table, history = self.transaction, self.declaration.table, self.declaration.history
        rows, verdicts, as_sent = [], [], dict(data)
        for line, cells in data:
            try:
                rows.append(self._read(line, cells))
            except ValueError as problem:
                verdicts.append(Verdict(line, REFUSED, None, _reason(problem)))
        matcher = Matcher(transaction, self.declaration, self.config_id, rows, self.rules)
        for row in rows:
            try:
                verdicts.append(verdict := self._map(row, self._change(row, matcher), matcher))
                self._queue.outdate(self.operation, row, as_sent[row.line], verdict.id or "")
            except _NeedsReviewError as reason:
                name = self._queue.add(self.operation, row, as_sent[row.line], str(reason))
                verdicts.append(Verdict(row.line, WAITING, None, f"it waits for review as {name}, since {reason}"))
            except ValueError as problem:
                verdicts.append(Verdict(row.line, REFUSED, None, _reason(problem)))
        standing = [record for key in sorted(self._changed_keys) for record in matcher.standing(key)]
        transaction.insert(history, self._revisions)
        transaction.insert(table, standing, Selection.whole(self._changed_keys))
        transaction.insert(MASTER_MAPPINGS, list(self._mapped.values()), Selection.whole(self._mapped))
        self._queue.save()
        keep_verdicts(transaction, self.delivery_id, table.name, verdicts)
        declaration = replace(self.declaration, serials=matcher.serials)
        transaction.state.declared = transaction.state.declared | {table.name: declaration.to_json()}
        return sorted(verdicts)


def _reason(problem: ValueError) -> str:
    """Return the message of `problem` without lone surrogates, which JSON can carry but the lake cannot store."""
    return str(problem).encode("utf-8", "replace").decode()
