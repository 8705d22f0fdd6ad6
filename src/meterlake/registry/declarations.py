"""What a submitted table is: its columns, logical key, references and deadline."""

import datetime as dt
import math
import re
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from meterlake.config import options
from meterlake.config.mapping import table_name
from meterlake.config.options import option
from meterlake.core.clock import to_datetime, to_instant
from meterlake.core.errors import DeliveryError, suggest
from meterlake.core.json import Json
from meterlake.storage.schema import Column, Table
from meterlake.storage.state import LakeState
from meterlake.storage.tables import DELIVERY_ID, LINE

MASTER_TYPES = {
    "cd_mining_claim": "MNCL",
    "cd_organization": "ORGA",
    "cd_employee": "EPLY",
    "cd_activity": "ACTI",
    "cd_well": "WELL",
    "cd_wellbore": "WEBH",
    "cd_geo_unit": "GEUT",
    "cd_site": "SITE",
    "cd_completion": "CMPL",
    "cd_prod_facility": "PRFC",
    "cd_equip": "EQUI",
}
MOST_COLUMNS = 500
REGION = Column("data_region", "text", "The region that the row belongs to.")
ID = Column("id", "text", "15 characters: the table's code, the region and a serial number. It never changes.")
LOGICAL_KEY = Column("logical_key", "text", "The values of the declared key, as JSON.")
ATTRIBUTES = Column("attributes", "text", "The fields that are not declared, as JSON.")
SUBMITTED_AT = Column("submitted_at", "timestamp", "When this revision was taken in.")
_TRAIL = (Column("revision", "long", "Counts the row's changes, from 1."), SUBMITTED_AT, DELIVERY_ID, LINE)
_OPERATION = Column("operation", "text", "inserted, updated or deleted.")
_RESERVED = {column.name for column in (REGION, ID, LOGICAL_KEY, ATTRIBUTES, _OPERATION, *_TRAIL)}
_RESERVED |= {"dataregion", "sourceid", "month", "year"}


def master_table(name: str) -> str:
    """
    >>> master_table("CD_WELL"), master_table("equi")
    ('cd_well', 'cd_equip')
    """
    known = {table: table for table in MASTER_TYPES} | {code.lower(): table for table, code in MASTER_TYPES.items()}
    if name.lower() not in known:
        raise ValueError(f'"{name}" is not a master data type, one of {", ".join(MASTER_TYPES).upper()}')
    return known[name.lower()]


@dataclass(frozen=True)
class Field:
    type: str = option("text", options.one_of("text", "double", "long", "boolean", "date", "timestamp"))
    required: bool = option(False, options.flag)
    references: str = option("", lambda name: name and master_table(options.text(name)))
    comment: str = option("", options.text)

    def read(self, value: Any, zone: str) -> Any:
        """A submitted value as it is stored. Raises ValueError."""
        if value is None or (text := str(value).strip()) == "":
            return None
        if isinstance(value, list | dict) or not text.encode():
            raise ValueError("it is a list or an object")
        if self.type in ("date", "timestamp"):
            instant = to_instant(text, zone)
            return instant if self.type == "timestamp" else to_datetime(instant, zone).date()
        if self.type == "boolean":
            return options.one_of("true", "false", "1", "0")(text) in ("true", "1")
        if self.type == "text":
            return text
        if "_" in text or not math.isfinite(number := float(text)):
            raise ValueError("it is not a number")
        if self.type == "long" and (not number.is_integer() or abs(number) >= 2**63):
            raise ValueError("it is not a whole number of 64 bits")
        return number if self.type == "double" else int(text) if text.lstrip("-").isdecimal() else int(number)


@dataclass(frozen=True)
class Deadline:
    """Each region in `owed_by` owes a row for each period from `since`, `within` a time after the period's end."""

    every: str = option("day", options.one_of("day", "month", "quarter", "year"))
    within: int = option(0, options.duration)
    since: str = option("", lambda day: dt.date.fromisoformat(options.text(day)).isoformat())
    column: str = option("", options.text)
    owed_by: tuple[str, ...] = option((), options.texts)


@dataclass(frozen=True)
class Declaration:
    name: str
    code: str
    key: list[str]
    fields: dict[str, Field]
    deadline: Deadline | None = None
    serials: dict[str, int] = field(default_factory=dict)
    """The last serial number given out in each region."""
    review: bool = False
    """Whether every change waits for an administrator."""

    @property
    def is_master(self) -> bool:
        return self.name in MASTER_TYPES

    @property
    def values(self) -> tuple[Column, ...]:
        """The columns that submitters fill."""
        filled = (Column(name, one.type, one.comment or "As submitted.") for name, one in self.fields.items())
        return (*filled, *[ATTRIBUTES] * self.is_master)

    @property
    def table(self) -> Table:
        about = "Submitted rows, as they stand now."
        return Table(self.name, about, (REGION, LOGICAL_KEY), None, (ID, *self.values, *_TRAIL))

    @property
    def history(self) -> Table:
        about = f"Every revision of every row of `{self.name}`, deleted ones too."
        return replace(
            self.table, name=f"{self.name}_history", comment=about, columns=(*self.table.columns, _OPERATION)
        )

    def to_json(self) -> Json:
        deadline = self.deadline and asdict(self.deadline) | {"owed_by": list(self.deadline.owed_by)}
        return asdict(self) | {"deadline": deadline}


def declared(state: LakeState) -> dict[str, Declaration]:
    """The tables that a lake has."""
    found = {}
    for name, facts in state.declared.items():
        fields = {column: Field(**one) for column, one in facts["fields"].items()}
        deadline = facts["deadline"] and Deadline(**facts["deadline"])
        found[name] = Declaration(**facts | {"fields": fields, "deadline": deadline})
    return found


def find(state: LakeState, name: str) -> Declaration:
    """Master data needs no declaration: its key is then `name`."""
    known, name = declared(state), name.lower()
    if name in known:
        return known[name]
    if name not in MASTER_TYPES:
        raise DeliveryError(f'No table "{name}" is declared', "", f"{suggest(name, known)}Declare it first.")
    return Declaration(name, MASTER_TYPES[name], ["name"], {"name": Field(required=True), "code": Field()})


def read(document: Json, state: LakeState) -> Declaration:
    """A declaration as submitted. Raises ValueError."""
    name, columns = table_name(document.get("table", "")), document.get("columns")
    old = declared(state).get(name)
    review = options.flag(document.get("review", bool(old and old.review)))
    if columns is None and "review" in document and (old or name in MASTER_TYPES):
        return replace(find(state, name), review=review)
    if not isinstance(columns, dict) or not 0 < len(columns) <= MOST_COLUMNS:
        raise ValueError(f"columns is not an object with 1 to {MOST_COLUMNS} columns")
    key = [column.lower() for column in options.texts(document.get("key", []))]
    fields = {}
    for column, given in columns.items():
        if table_name(column) in _RESERVED or column.lower() in fields:
            raise ValueError(f'the column name "{column}" is taken')
        one = options.read(Field, given if isinstance(given, dict) else {"type": given}, column, DeliveryError)
        if one.references and one.type != "text":
            raise ValueError(f"{column} holds ids, so its type is text")
        fields[column.lower()] = replace(one, required=one.required or column.lower() in key)
    if not key or not set(key) <= fields.keys():
        raise ValueError("key is not a list of the table's columns")
    code = MASTER_TYPES.get(name) or options.text(document.get("code", ""))
    others = MASTER_TYPES | {other.name: other.code for other in declared(state).values()}
    if not re.fullmatch("[A-Z0-9]{4}", code) or any(code == taken for table, taken in others.items() if table != name):
        raise ValueError("code is not four capital letters or digits that no other table has")
    deadline = None
    if given := document.get("deadline"):
        deadline = options.read(Deadline, dict(given), "deadline", DeliveryError)
        deadline = replace(deadline, column=deadline.column.lower())
        dated = fields.get(deadline.column, Field()).type in ("date", "timestamp")
        if not (dated and deadline.since and deadline.owed_by and set(deadline.owed_by) <= set(state.regions)):
            raise ValueError("a deadline needs since, owed_by with known regions, and a column that is a date")
    return _succeeding(Declaration(name, code, key, fields, deadline, review=review), old)


def _succeeding(new: Declaration, old: Declaration | None) -> Declaration:
    """Once a table has rows, columns can only be added."""
    if not old or not old.serials:
        return new
    kept = all(new.fields.get(name, Field("")).type == one.type for name, one in old.fields.items())
    if not kept or (new.key, new.code) != (old.key, old.code):
        raise ValueError(f"{old.name} has rows, so its code, key and column types stay; columns can be added")
    return replace(new, serials=old.serials)
