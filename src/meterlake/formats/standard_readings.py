"""What the readers of Green Button, MSCONS and NEM13 share: their readings, and the sheets that these become."""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

from meterlake.config.mapping import Mapping
from meterlake.core.data_types import DataType
from meterlake.core.errors import DeliveryError
from meterlake.core.json import Json
from meterlake.formats.sheet import Sheet, of_records

FALLING_SHARE = 0.25
"""Usage falls from one period to the next about half of the time. A dial falls only at a rollover or a swap."""
REPEATED_TEXTS = 2**17
"""Each channel has the times of the one before. A cache of this size holds those of a year of quarter hours."""
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d\d?)?")


class Reading(NamedTuple):
    line: int
    """Its place in the file, which no other reading has."""
    meter: str
    """Empty if the file names none."""
    funcid: str
    data_type: DataType
    unit: str
    """Empty if the file does not say."""
    time: dt.datetime
    """Without a zone if the file gives only the wall clock."""
    end: dt.datetime | None
    """The end of an Interval reading."""
    value: float | None
    """None if the supplier has no usable value."""
    estimated: bool = False
    issued: dt.datetime | None = None
    """When the supplier issued this version of it."""


@lru_cache(maxsize=REPEATED_TEXTS)
def number(text: str, power_of_ten: int = 0) -> float:
    """These formats have no thousands separator, so either mark is decimal. Raises ValueError for other text.

    >>> number("1,5"), number("273", -3)
    (1.5, 0.273)
    """
    if not _NUMBER.fullmatch(text.strip()):
        raise ValueError(f'"{text[:40]}" is not a number')
    digits, _, exponent = text.strip().replace(",", ".").lower().partition("e")
    return float(f"{digits}e{int(exponent or 0) + power_of_ten}")


def falls_like_usage(readings: Iterable[Reading]) -> bool:
    """Whether a series falls too often to be a dial. Some suppliers label each period's usage as a register."""
    values = [one.value for one in sorted(readings, key=lambda one: one.time) if one.value is not None]
    falls = sum(later < earlier for earlier, later in pairwise(values))
    return falls > max(1, FALLING_SHARE * (len(values) - 1))


def as_register(reading: Reading, data_type: DataType = DataType.ACC) -> Reading:
    """A dial that is reported for a period was read at the period's end."""
    return reading._replace(data_type=data_type, time=reading.end or reading.time, end=None)


def _refuse_mixed_points(readings: list[Reading]) -> None:
    first: dict[tuple[str, str], Reading] = {}
    for one in readings:
        other = first.setdefault((one.meter, one.funcid), one)
        if (one.data_type, one.unit) != (other.data_type, other.unit):
            kinds = (f"{reading.data_type} in {reading.unit or 'no unit'}" for reading in (other, one))
            cause = f"{one.meter}/{one.funcid} is both {' and '.join(kinds)}"
            raise DeliveryError(cause, "", "Ask for a file in which each channel measures one thing.")


def _sheet(format: str, readings: list[Reading], mapping: Mapping, zone: str) -> Sheet:
    """The readings have one type and one unit, and either all name their meter or none does."""
    first = readings[0]
    defaults: dict[str, Json] = {"time": "time", "value": "value", "funcid": "funcid", "quality": "estimated"}
    defaults |= {"type": str(first.data_type), "decimal": ".", "date_order": "ymd"}
    if first.meter and not mapping.meter_id:
        defaults["meter"] = "meter"
    if first.data_type == DataType.INTERVAL:
        defaults["time_end"] = "end"
    if first.unit:
        defaults["unit_column"] = "unit"
    if zone:
        defaults["timezone"] = zone
    names = ["meter", "funcid", "time", "end", "value", "unit", "estimated", "issued"]

    @cache
    def spelled(time: dt.datetime, _: dt.tzinfo | None) -> str:
        """The zone tells one instant's spellings apart."""
        return time.isoformat(" ")

    rows = [
        (
            one.meter,
            one.funcid,
            spelled(one.time, one.time.tzinfo),
            spelled(one.end, one.end.tzinfo) if one.end else "",
            one.value,
            one.unit,
            "yes" if one.estimated else "no",
            spelled(one.issued, one.issued.tzinfo) if one.issued else "",
        )
        for one in readings
    ]
    name = f"{first.data_type} {first.unit}".strip()
    issued = "issued" if first.data_type == DataType.INTERVAL and any(one.issued for one in readings) else ""
    lines = [one.line for one in readings]
    return of_records(format, name, names, list(rows), lines, defaults=defaults, issued_column=issued)


def to_sheets(format: str, readings: list[Reading], mapping: Mapping, zone: str = "") -> list[Sheet] | None:
    """A sheet for each type and unit; None if there are no readings. `zone` is the format's own, if it has one."""
    if mapping.meter_id and len(meters := {one.meter for one in readings}) > 1:
        cause = f"--meter-id names one meter, and the file has {len(meters)}"
        raise DeliveryError(cause, "", "Leave it out: the file names its meters.")
    if mapping.type and len(types := {one.data_type for one in readings}) > 1:
        cause = f"--type names one type, and the file has {' and '.join(sorted(types))}"
        raise DeliveryError(cause, "", "Leave it out, or ask for a file with one kind of channel.")
    _refuse_mixed_points(readings)
    groups: dict[tuple[DataType, str, bool], list[Reading]] = defaultdict(list)
    for one in sorted(readings, key=lambda one: one.line):
        groups[one.data_type, one.unit, bool(one.meter)].append(one)
    return [_sheet(format, group, mapping, zone) for group in groups.values()] or None
