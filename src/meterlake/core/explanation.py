"""What `explain` gives: plain dicts, which `--format json` prints. A time that is text is in the project's zone."""

import datetime as dt
from decimal import Decimal
from typing import Generic, NotRequired, TypedDict, TypeVar

Item = TypeVar("Item")


class Excerpt(TypedDict, Generic[Item]):
    """A list that is cut to the limit asked for, and its full length."""

    count: int
    items: list[Item]


class ExplainedSlot(TypedDict):
    """One period of the base grid."""

    time: str
    at_start: float | None
    """The dial, level or state at the slot's start."""
    value: float | None
    """The slot's figure, with the multiplier applied."""
    multiplier: float
    data_flag: int
    coverage: float
    measured_share: float
    skipped: float | None
    """Usage that the dial does not show: a rollover, reset or swap."""
    adjustment: float | None
    """What a repair of usage added."""


class ExplainedEvent(TypedDict):
    """A fault or gap, as in `events`."""

    time: str
    kind: str
    detail: str
    amount: float | None
    estimated: bool
    code: str | None
    facts: list[str] | None
    """The code of `detail` and its values. A lake of an earlier release has none until its next run."""


class ExplainedRepair(TypedDict):
    """A repair that has not been revoked, as in `repairs`."""

    repair_id: str
    kind: str
    time: str
    value: float | None
    override: bool
    author: str
    reason: str


class ExplainedReading(TypedDict):
    """A reading as sent, and where it came from."""

    time: str
    data: float | str
    file: str
    line: int
    delivery_id: str
    status: str
    """In words: whether it was used, set aside or superseded."""


class ExplainedFile(TypedDict):
    """The lines of one delivery that a figure rests on."""

    file: str
    delivery_id: str
    first_line: int
    last_line: int
    readings: int


class ExplainedCharge(TypedDict):
    """One line of a bill, as in `cost`."""

    tariff: str
    charge: str
    kind: str
    quantity: float
    amount: Decimal | None
    """None if the tariff has no price for it."""


class ExplainedState(TypedDict):
    """The time spent in one state, and how often it was entered."""

    state: float
    seconds: float
    changes: int


# `from` is a keyword, so it cannot be declared in a class.
_Heading = TypedDict("_Heading", {"table": str, "key": str, "from": str, "until": NotRequired[str]})


class Derivation(TypedDict, total=False):
    """What a figure is made from: a formula's operands, or a point's slots and readings."""

    name: str | None
    unit: str | None
    note: str

    formula: str
    method: str
    operands: "Excerpt[Explanation]"
    charges: Excerpt[ExplainedCharge]

    data_type: str | None
    slots: Excerpt[ExplainedSlot]
    events: Excerpt[ExplainedEvent]
    repairs: Excerpt[ExplainedRepair]
    readings: Excerpt[ExplainedReading]
    files: Excerpt[ExplainedFile]


class FigureColumns(TypedDict, total=False):
    """The figure's own row. Which columns it has depends on the table, and they mean what they mean there."""

    data_value: float | Decimal | str | None
    """A Decimal in `cost`, text in `original_text`, and None where there is no figure."""
    data_flag: int
    coverage: float
    measured_share: float
    collect_cycle: int | None
    additive: bool
    gap_edges: int
    data_unit: str | None

    # fjd
    skipped: float | None
    adjustment: float | None
    slot_value: float | None
    slot_flag: int
    multiplier: float
    received: float | None

    # fjd_statinst, and the tables of maxima
    min_value: float
    min_time: dt.datetime
    max_value: float
    max_time: dt.datetime
    max_local_time: dt.datetime
    mean_value: float
    demand: float | None
    demand_unit: str | None

    # energydata_per_area
    floor_area: float | None
    per_square_metre: float | None

    # servicedata_state, which has a row for each state
    states: list[ExplainedState]


class Explanation(_Heading, FigureColumns, Derivation, total=False):
    """One figure: its table, key and period, its value, and what it is made from."""

    weight: float
    """For an operand: what its formula multiplies it by."""
    counts: str
    """For an operand that counts in only part of the period: which part."""
