"""The rows that accounting writes. `storage/tables.py` describes each column. Instants are in microseconds."""

from collections.abc import Sequence
from decimal import Decimal
from typing import TypedDict

from meterlake.core.clock import FOREVER, NEVER

UNALLOCATED = "(unallocated)"
Tenant = tuple[str, str]
"""A building and a tenant_sign."""


class SubjectKey(TypedDict):
    """The columns that identify an object, a node or a tenant's item."""

    layer: str
    building: str
    sign: str
    part: str


class TimeRange(TypedDict):
    """When a row applies. None is an open end."""

    time_begin: int | None
    time_end: int | None


def subject_key(subject: Sequence[str]) -> SubjectKey:
    layer, building, sign, part = subject
    return {"layer": layer, "building": building, "sign": sign, "part": part}


def time_range(begin: int, end: int) -> TimeRange:
    return {"time_begin": None if begin == NEVER else begin, "time_end": None if end == FOREVER else end}


class FormulaRecord(SubjectKey, TimeRange):
    """A row of `formulas`."""

    name: str | None
    unit: str | None
    parent: str | None
    role: str
    floor_area: float | None
    formula: str | None
    shape: str | None
    constants: str
    operand_count: int
    required_count: int
    additive: bool
    level: int
    pooled: bool
    share_group: str | None
    share_weight: str | None
    max_loss: float | None


class TermRecord(SubjectKey, TimeRange):
    """A row of `named_terms`."""

    source: str
    source_building: str
    source_sign: str
    source_part: str
    position: int
    weight: float
    next_period: bool
    required: bool
    additive: bool


class ObjectPointRecord(TypedDict):
    """A row of `object_points`, with the file that it came from as `place`."""

    building: str
    object_sign: str
    info_code: str
    meter: str
    funcid: str
    known: bool
    name: str | None
    class_code: str | None
    local_id: str | None
    extra: str
    place: str


class AccountRecord(SubjectKey, total=False):
    """A row of `accounts`. It has the tariff's columns, the carrier's, or both."""

    tariff: str
    pool: str
    parent: str
    depth: int
    to_tariff_unit: float
    carrier: str
    to_factor_unit: float
    carbon_is_in_parent: bool
    prepaid: bool
    billed_by: str


class FactorRecord(TimeRange):
    """A row of `factors`."""

    carrier: str
    unit: str
    carbon: float | None
    standard_coal: float | None
    export_carbon: float | None


class CostRecord(SubjectKey):
    """A row of `cost`."""

    data_time: int
    period: str
    tariff: str
    charge: str
    kind: str
    quantity: float
    amount: Decimal | None
    measured_share: float
    coverage: float
    unit: str
    price: float | None
    is_tax: bool
    ratcheted: bool
    prorated: bool
    prepaid: Decimal | None
