"""Finds the stored row that a submitted row means: by its id, else by its source id, else by its logical key."""

import json
import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from meterlake.frames.keys import SEPARATOR
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.registry.declarations import Declaration
from meterlake.storage.schema import Row
from meterlake.storage.tables import MASTER_MAPPINGS
from meterlake.storage.transaction import Transaction

BY_KEY_ONLY, BY_ID_FIRST, NAMESAKES_WAIT = 1, 2, 3
"""The versions of the rules that match master data.

A restore reads each submission by the version that it was first read with, so that rows keep their ids.
"""
SERIAL_DIGITS = 9
_ADDING = ("register", "insert", "upsert")
_MOST_NAMED = 5
"""The most ids of rows with the same name that an error message lists."""


class Submitted(NamedTuple):
    line: int
    region: str
    id: str
    source_id: str
    given: Row


def key_text(declaration: Declaration, values: Row) -> str:
    return json.dumps([values.get(name) for name in declaration.key], ensure_ascii=False, default=str)


def joined_key(record: Row) -> str:
    return record["data_region"] + SEPARATOR + record["logical_key"]


def is_live(record: Row) -> bool:
    return record["operation"] != "deleted"


def _with_ids(rows: Rows, ids: Collection[str]) -> Rows:
    wanted = pc.is_in(rows.columns["id"].cast(pa.string()), pa.array(list(ids), pa.string()))
    return rows.take(wanted.to_numpy(zero_copy_only=False))


class Matcher:
    """Matches one submission's rows to stored rows.

    It loads the last revision of every row that they could mean. `revise` keeps those current as rows are applied.
    """

    def __init__(
        self, transaction: Transaction, declaration: Declaration, config_id: str, rows: list[Submitted], rules: int
    ) -> None:
        self.transaction = transaction
        self.declaration = declaration
        self.config_id = config_id
        self.by_id_first = declaration.is_master and rules >= BY_ID_FIRST
        """Whether a row is identified by its id before its logical key, so that the key can change."""
        self.allows_namesakes = self.by_id_first and declaration.key == ["name"]
        """Whether rows may share a logical key. Only a key of just `name` may be shared; any other is unique."""
        self.serials = dict(declaration.serials)
        self._brought = {row.id for row in rows if self.by_id_first and self._serial_of(row)}
        self._highest_brought: dict[str, int] = defaultdict(int)
        for row in rows:
            if row.id in self._brought:
                self._highest_brought[row.region] = max(self._highest_brought[row.region], self._serial_of(row))
        self._lowest_free: dict[str, int] = defaultdict(lambda: 1)

        links = transaction.files(MASTER_MAPPINGS).read(Selection.whole(map(self.mapping_key, rows)), ["id"])
        self.links: dict[str, str] = dict(zip(links.joined_keys().to_pylist(), links["id"], strict=True))
        self._latest: dict[str, Row] = {}
        self._by_key: dict[str, dict[str, Row]] = defaultdict(dict)
        self._load(rows)
        self._linked = self._read_linked() if self.by_id_first and any(row.source_id for row in rows) else set()

    @cached_property
    def _revisions(self) -> Rows:
        return self.transaction.files(self.declaration.history).read(None, ["id", "revision"])

    def _last_keys(self, ids: Collection[str]) -> dict[str, str]:
        """Map each of `ids` to the joined key, region and logical key, of that row's last revision."""
        if not ids:
            return {}
        rows = _with_ids(self._revisions, ids)
        found = sorted(zip(rows["revision"].tolist(), rows["id"], rows.joined_keys().to_pylist(), strict=True))
        return {row_id: key for _, row_id, key in found}

    def _load(self, rows: list[Submitted]) -> None:
        named = {row.id for row in rows if row.id and row.id.isprintable()} | set(self.links.values())
        keys = {*map(self._key, rows), *self._last_keys(named).values()}
        if self.by_id_first and len(self.declaration.key) > 1 and named:
            # A row may change one part of its key, and so come to have any other row's.
            keys.update(self._revisions.keys.to_pylist())
        past = self.transaction.records(self.declaration.history, Selection.whole(keys))
        present_keys = self._last_keys({record["id"] for record in past}) if self.by_id_first else {}
        for record in sorted(past, key=lambda one: one["revision"]):
            if present_keys.get(record["id"]) in (None, joined_key(record)):
                self._keep(record)
        self._live_at_start = {row_id for row_id, record in self._latest.items() if is_live(record)}

    def _read_linked(self) -> set[str]:
        """The ids of the rows for which this source system has an id of its own."""
        links = _with_ids(self.transaction.files(MASTER_MAPPINGS).read(None, ["id"]), self._latest)
        pairs = zip(links.joined_keys().to_pylist(), links["id"], strict=True)
        return {row_id for key, row_id in pairs if key.split(SEPARATOR)[2] == self.config_id}

    def _key(self, row: Submitted) -> str:
        return row.region + SEPARATOR + key_text(self.declaration, row.given)

    def _serial_of(self, row: Submitted) -> int:
        """The serial number in the id that a row gives, or 0 if that is no id of this table and region."""
        prefix = re.escape(self.declaration.code + row.region)
        found = re.fullmatch(f"{prefix}([0-9]{{{SERIAL_DIGITS}}})", row.id)
        return int(found[1]) if found else 0

    def mapping_key(self, row: Submitted) -> str:
        return SEPARATOR.join((self.declaration.name, row.region, self.config_id, row.source_id))

    def link(self, row: Submitted, row_id: str) -> None:
        self.links[self.mapping_key(row)] = row_id
        self._linked.add(row_id)

    def _keep(self, record: Row) -> None:
        if before := self._latest.get(record["id"]):
            del self._by_key[joined_key(before)][record["id"]]
        self._latest[record["id"]] = self._by_key[joined_key(record)][record["id"]] = record

    def revise(self, record: Row) -> None:
        self._keep(record)
        region = record["data_region"]
        self.serials[region] = max(self.serials.get(region, 0), int(record["id"][-SERIAL_DIGITS:]))

    def standing(self, key: str) -> list[Row]:
        """Return the rows that have the joined `key` and are not deleted."""
        return list(filter(is_live, self._by_key[key].values()))

    def find(self, row: Submitted, operation: str) -> Row | None:
        """Return the last revision of the stored row that `row` means, or None if `row` is new.

        Raises ValueError if `row` is ambiguous, names an unknown id, or contradicts the stored row.
        """
        linked = self._latest.get(self.links.get(self.mapping_key(row), "")) if self.by_id_first else None
        has_key = all(row.given.get(name) is not None for name in self.declaration.key)
        if row.id:
            found = self._by_id(row, operation)
            if linked and is_live(linked) and linked is not found and operation != "mapping":
                raise ValueError(
                    f"sourceId {row.source_id[:60]!r} is {linked['id']}, not {row.id}; use mapping to change that"
                )
        elif linked and (operation != "mapping" or not has_key or joined_key(linked) == self._key(row)):
            found = linked
        elif has_key:
            return self._by_logical_key(row, operation)
        else:
            missing = next(name for name in self.declaration.key if row.given.get(name) is None)
            raise ValueError(f"{missing}, which is part of the logical key, is missing")
        if found and not (self.by_id_first and operation not in ("delete", "mapping")):
            held, given = json.loads(found["logical_key"]), json.loads(key_text(self.declaration, row.given))
            if any(new not in (None, old) for old, new in zip(held, given, strict=True)):
                remedy = "register the row to change it" if self.by_id_first else "which cannot change"
                raise ValueError(f"{found['id']} has another logical key, {remedy}")
        return found

    def _by_id(self, row: Submitted, operation: str) -> Row | None:
        found = self._latest.get(row.id)
        if found and found["data_region"] == row.region and (self.by_id_first or row.id in self._live_at_start):
            return found
        if not (self.by_id_first and operation in _ADDING):
            raise ValueError(f"there is no row {row.id[:60]!r} in {row.region}")
        if not self._serial_of(row):
            raise ValueError(
                f"{row.id[:60]!r} is not {self.declaration.code}{row.region} and {SERIAL_DIGITS} digits; "
                "give another system's id as sourceId"
            )
        return None

    def _by_logical_key(self, row: Submitted, operation: str) -> Row | None:
        found = list(self._by_key[self._key(row)].values())
        if self.by_id_first and row.source_id and operation != "mapping":
            # The source system knows these under other ids of its own, so they are other things.
            found = [one for one in found if one["id"] not in self._linked]
        live = list(filter(is_live, found))
        if len(live) > 1:
            ids = ", ".join(sorted(one["id"] for one in live)[:_MOST_NAMED])
            raise ValueError(f"{len(live)} rows have this name; give the id of the one that is meant: {ids}")
        if live:
            return live[0]
        return found[0] if len(found) == 1 or (found and operation == "delete") else None

    def namesakes(self, key: str, row_id: str) -> list[str]:
        """Return the ids of the rows other than `row_id` that have the joined `key` and are not deleted."""
        return [one["id"] for one in self.standing(key) if one["id"] != row_id]

    def check_unique(self, key: str, row_id: str) -> None:
        """Raise ValueError if a row other than `row_id` has the joined `key`, and keys must be unique."""
        if not self.allows_namesakes and (others := self.namesakes(key, row_id)):
            raise ValueError(f"{others[0]} has this logical key; if it is the same thing, use mapping")

    def new_id(self, region: str) -> str:
        """Return an id for a new row in `region`, above every id so far and every id that the submission supplies."""
        prefix = self.declaration.code + region
        serial = max(self.serials.get(region, 0), self._highest_brought[region]) + 1
        if serial < 10**SERIAL_DIGITS:
            return f"{prefix}{serial:0{SERIAL_DIGITS}}"
        # A submission has supplied the highest possible id, so use the gaps below it.
        while True:
            row_id = f"{prefix}{self._lowest_free[region]:0{SERIAL_DIGITS}}"
            if row_id not in self._taken and row_id not in self._latest:
                return row_id
            self._lowest_free[region] += 1

    @cached_property
    def _taken(self) -> set[str]:
        return {*self._revisions["id"], *self._brought}
