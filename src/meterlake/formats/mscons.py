"""EDIFACT MSCONS, Europe's message for metered values: LOC is a meter, LIN a channel, and each QTY a reading."""

import datetime as dt
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from meterlake.config.mapping import Mapping
from meterlake.core.data_types import DataType
from meterlake.core.errors import DeliveryError
from meterlake.core.reading_rules import CURRENT_RULES, ReadingRules
from meterlake.formats import edifact, limits, obis
from meterlake.formats.edifact import Segment
from meterlake.formats.sheet import Sheet
from meterlake.formats.standard_readings import (
    REPEATED_TEXTS,
    Reading,
    as_register,
    falls_like_usage,
    number,
    to_sheets,
)

_MEASURED = ("220", "46", "47", "79", "136", "Z31")
"""QTY qualifiers: true value, delivered, invoiced, summed, quantity of the period, and for the delivery note."""
_ESTIMATED = ("67", "99", "187", "201", "Z18")
"""Substitute, estimated, forecast, proposed, and provisional."""
_NO_VALUE = ("20", "Z30")
"""Unusable, and missing. The number that is sent with either means nothing."""
_ANNUAL_ESTIMATE = "31"
_CANCELLATION = "1"
_UNITS = {
    "KWH": ("kWh", 0),
    "WHR": ("kWh", -3),
    "WH": ("kWh", -3),
    "MWH": ("kWh", 3),
    "GWH": ("kWh", 6),
    "K3": ("kvarh", 0),
    "KVARH": ("kvarh", 0),
    "MAH": ("kvarh", 3),
    "KWT": ("kW", 0),
    "KW": ("kW", 0),
    "WTT": ("kW", -3),
    "MAW": ("kW", 3),
    "KVR": ("kvar", 0),
    "K5": ("kvar", 0),
    "MTQ": ("m3", 0),
    "M3": ("m3", 0),
    "LTR": ("m3", -3),
    "MQH": ("m3/h", 0),
    "GV": ("GJ", 0),
    "3B": ("GJ", -3),
    "TNE": ("t", 0),
}
"""For the codes of amounts and their rates (UN/ECE Recommendation 20), the unit stored and the power of ten to it."""
_GAS_MASS_UNIT = "KGM"
_LEVEL_UNITS = {"CEL": "°C", "VLT": "V", "AMP": "A", "KVA": "kVA", "D54": "W/m2", "MTS": "m/s", "P1": "%", "BAR": "bar"}
_ISSUED = "137"
_START = "163"
_END = "164"
_MONTH_OF_PEAK = "306"
_PERIOD = "324"
_LENGTH = "672"
_OFFSET = "ZZZ"
"""In the Nordic markets, the hours by which all the message's times are ahead of UTC."""
_INSTANTS = ("7", "9", _END, _START, _MONTH_OF_PEAK)
"""DTM qualifiers that date a register's reading, best first: 7 is when it takes effect, 9 the day that it was read."""
_TIME_DIGITS = {"102": 8, "203": 12, "204": 14, "303": 12, "304": 14, "610": 6}
_DATE_ONLY = "102"
_MINUTES = {"804": 1440, "805": 60, "806": 1}
_DAY = dt.timedelta(days=1)


@dataclass
class _Group:
    """A segment that opens a group, with what the segments after it add."""

    segment: Segment
    dates: dict[str, Segment] = field(default_factory=dict)
    children: list["_Group"] = field(default_factory=list)
    product: str = ""
    unit: str = ""
    device: str = ""


def _nest(message: list[Segment]) -> _Group:
    """A message holds locations, these hold lines, and these hold quantities."""
    depths = {"LOC": 1, "LIN": 2, "QTY": 3}
    path = [_Group(message[0])]
    annotating = False
    for segment in message[1:]:
        tag, qualifier = segment.tag, segment.get(1)
        if tag == "LOC" and len(path) == 2 and qualifier != path[1].segment.get(1):
            # A balance group or a profile may be named beside the metering point.
            path[1].segment = segment if qualifier == "172" else path[1].segment
        elif tag in depths:
            if len(path) < depths[tag]:
                raise segment.error(f"A {tag} segment comes before any {'LOC' if len(path) == 1 else 'LIN'}")
            path[depths[tag] :] = [_Group(segment)]
            path[-2].children.append(path[-1])
            annotating = False
        elif tag == "DTM" and not (annotating and qualifier in path[-1].dates):
            path[-1].dates[qualifier] = segment
        elif tag == "PIA" and (qualifier == "5" or not path[-1].product):
            # Some senders leave the colon of an OBIS code unreleased.
            is_split = re.fullmatch(r"\d+-\d+", segment.get(2)) and segment.get(2, 1)[:1].isdecimal()
            path[-1].product = f"{segment.get(2)}:{segment.get(2, 1)}" if is_split else segment.get(2)
        elif tag == "MEA" and qualifier == "AAZ":
            path[-1].unit = segment.get(3)
        elif tag == "RFF" and qualifier == "MG":
            path[-1].device = segment.get(1, 1)
        elif tag == "BGM" and segment.get(3) == _CANCELLATION:
            remedy = "Withdraw the delivery that held that message, and ask for any other messages in a file apart."
            raise segment.error("It cancels an earlier message, which meterlake does not do by itself", remedy)
        annotating = annotating or tag in ("RFF", "CCI", "STS")
    return path[0]


@lru_cache(maxsize=REPEATED_TEXTS)
def _time(text: str, form: str, zone: dt.tzinfo | None) -> dt.datetime:
    """`zone` holds where the text has no offset.

    >>> str(_time("202403042400+01", "303", None))
    '2024-03-05 00:00:00+01:00'
    """
    found = re.fullmatch(r"(\d+)(?:([+-]\d\d?)(?::?(\d\d))?|(UTC|GMT|Z))?", text)
    if not found or len(found[1]) != _TIME_DIGITS.get(form):
        raise ValueError(f'"{text[:40]}" is not a time in format {form[:10]}')
    digits = (found[1] + "01" if form == "610" else found[1]).ljust(14, "0")
    if found[2]:
        zone = dt.timezone(dt.timedelta(hours=int(found[2]), minutes=int(found[2][0] + (found[3] or "0"))))
    elif found[4]:
        zone = dt.UTC
    year, month, day = int(digits[:4]), int(digits[4:6]), int(digits[6:8])
    if digits[8:] == "240000":
        return dt.datetime(year, month, day, tzinfo=zone) + _DAY
    return dt.datetime(year, month, day, int(digits[8:10]), int(digits[10:12]), int(digits[12:]), tzinfo=zone)


class _Channel:
    """Reads the quantities of one LIN group."""

    def __init__(self, message: _Group, location: _Group, line: _Group, rules: ReadingRules) -> None:
        self.line = line
        self.meter = location.segment.get(2) or location.segment.get(2, 3)
        self.device = line.device or location.device
        self.funcid = line.product or line.segment.get(3) or "value"
        self.meaning = obis.meaning(self.funcid, rules)
        self.dates = location.dates | line.dates
        self.message_dates = message.dates
        self.zone = None
        if offset := message.dates.get(_OFFSET):
            self.zone = dt.timezone(dt.timedelta(hours=number(offset.get(1, 1))))
        self.issued = self._at(message.dates[_ISSUED]) if _ISSUED in message.dates else None

    def _at(self, date: Segment) -> dt.datetime:
        return _time(date.get(1, 1), date.get(1, 2), self.zone)

    def _period(self, dates: dict[str, Segment]) -> tuple[dt.datetime, dt.datetime] | None:
        if _START in dates and _END in dates:
            start, end = self._at(dates[_START]), self._at(dates[_END])
            if dates[_END].get(1, 2) == _DATE_ONLY and self._includes_last_day(start, end):
                end += _DAY
            return start, end
        if _PERIOD in dates:
            text = dates[_PERIOD].get(1, 1).replace("-", "")
            return _time(text[:12], "203", self.zone), _time(text[12:], "203", self.zone)
        return None

    def _includes_last_day(self, start: dt.datetime, end: dt.datetime) -> bool:
        """An end date is the period's last day, unless periods start on the dates on which others end."""
        periods = [one.dates for one in self.line.children if _START in one.dates and _END in one.dates]
        bounds = {(dates[_START].get(1, 1), dates[_END].get(1, 1)) for dates in periods}
        if start == end or any(first == last for first, last in bounds):
            return True
        if len(bounds) > 1:
            return {first for first, _ in bounds}.isdisjoint(last for _, last in bounds)
        return start.day != end.day

    def _when(self, quantity: _Group, index: int) -> tuple[dt.datetime, dt.datetime | None]:
        """A period, or else an instant. A quantity's own dates go before those of its line and location."""
        own, shared = quantity.dates, self.dates
        if period := self._period(own):
            return period
        if length := (self.message_dates | shared | own).get(_LENGTH):
            if length.get(1, 2) not in _MINUTES:
                raise ValueError(f'"{length.get(1, 2)[:10]}" is not the format of a length')
            step = dt.timedelta(minutes=number(length.get(1, 1)) * _MINUTES[length.get(1, 2)])
            if _END in own:
                return self._at(own[_END]) - step, self._at(own[_END])
            if first := (self.message_dates | shared | own).get(_START):
                start = self._at(first) + step * (0 if _START in own else index)
                return start, start + step
        if instant := next((own[code] for code in _INSTANTS if code in own), None):
            return self._at(instant), None
        if len(self.line.children) == 1:
            if self.meaning.data_type not in (DataType.ACC, DataType.NET) and (period := self._period(shared)):
                return period
            if instant := next((shared[code] for code in _INSTANTS if code in shared), None):
                return self._at(instant), None
        raise ValueError("no DTM segment gives its time")

    def reading(self, quantity: _Group, index: int) -> Reading:
        """As the message has it. Whether a series is a register is settled once all its readings are known."""
        segment = quantity.segment
        qualifier, code = segment.get(1), (segment.get(1, 2) or quantity.unit or self.line.unit).upper()
        if qualifier not in (*_MEASURED, *_ESTIMATED, *_NO_VALUE):
            raise ValueError(f'what its qualifier "{qualifier[:10]}" means is not known')
        if code == _GAS_MASS_UNIT and self.meaning.unit == "kg":
            code = ""
        if code and code not in _UNITS and code not in _LEVEL_UNITS and self.meaning.data_type != DataType.INST:
            raise ValueError(f'its unit "{code[:10]}" is not known')
        unit, power = _UNITS.get(code, (_LEVEL_UNITS.get(code, code) or self.meaning.unit, 0))
        value = None if qualifier in _NO_VALUE else number(segment.get(1, 1), power)
        start, end = self._when(quantity, index)
        if end and (start.tzinfo is None) != (end.tzinfo is None):
            raise ValueError("only one end of its period has an offset from UTC")
        data_type = DataType.INST if code in _LEVEL_UNITS else self.meaning.data_type
        if data_type in (DataType.ACC, DataType.NET) and start == end:
            end = None
        if data_type is None and not end:
            raise ValueError(f'it has no period, and "{self.funcid[:40]}" is not the OBIS code of a register')
        data_type = data_type or DataType.INTERVAL
        if data_type == DataType.INTERVAL and not end:
            raise ValueError("it is the usage of a period, and lacks that period's start or end")
        end = None if data_type == DataType.INST else end
        estimated = qualifier in _ESTIMATED
        point = self.meter, self.funcid, data_type, unit
        return Reading(segment.position, *point, start, end, value, estimated, self.issued)


def _without_setbacks(profile: list[Reading]) -> Iterator[Reading]:
    """Where a meter's clock was set back, a period ends before it starts and the next ones repeat earlier times.

    Their usage is real. It is joined into one estimated period, from the setback until the clock has caught up.
    Without an offset from UTC, such a period is the end of summer time, which is settled with the project's zone.
    """
    repeated: list[Reading] = []
    for one in profile:
        if repeated and one.time != repeated[-1].end:
            break
        if repeated or (one.data_type == DataType.INTERVAL and one.end and one.end.tzinfo and one.end <= one.time):
            repeated.append(one)
            if one.end and one.end > repeated[0].time:
                values = [part.value for part in repeated if part.value is not None]
                yield repeated[0]._replace(end=one.end, value=sum(values) if values else None, estimated=True)
                repeated = []
        else:
            yield one
    if repeated:
        cause = "An MSCONS period does not end after it starts"
        raise DeliveryError(cause, f"segment {repeated[0].line}", "Ask for the file again.")


def _readings(message: _Group, rules: ReadingRules) -> Iterator[tuple[str, Reading]]:
    """The readings of a message, each with the number of its device if the message gives one."""
    for location in message.children:
        for line in location.children:
            segment = line.segment
            try:
                channel = _Channel(message, location, line, rules)
                if not channel.meter:
                    raise location.segment.error("A LOC segment names no metering point")
                readings = []
                for index, quantity in enumerate(line.children):
                    segment = quantity.segment
                    if segment.get(1) != _ANNUAL_ESTIMATE:
                        readings.append(channel.reading(quantity, index))
            except (ValueError, OverflowError) as error:
                raise segment.error(f"An MSCONS {segment.tag} segment cannot be read: {error}") from error
            yield from ((channel.device, reading) for reading in _without_setbacks(readings))


def _are_dials(series: list[Reading], application: str, mapping: Mapping) -> bool:
    """Whether values under a register's OBIS code are what it showed. Some senders put usage under such a code."""
    if any(one.end is None for one in series):
        return True
    if mapping.type:
        return mapping.type != DataType.INTERVAL
    if application == "VL":
        return True
    is_dial_profile = obis.meaning(series[0].funcid).is_dial_profile
    if series[0].data_type == DataType.ACC and falls_like_usage(series):
        return False
    if is_dial_profile or application == "EM":
        return is_dial_profile
    values = [one.value for one in series if one.value is not None]
    if len(set(values)) > 2 and values == sorted(values):
        return True
    cause = f"{series[0].funcid} is the code of a register, but its values are given for periods"
    remedy = "Give --type Interval if they are each period's usage, or --type Acc if they are the dial."
    raise DeliveryError(cause, f"segment {series[0].line}", remedy)


def open_mscons(path: Path, mapping: Mapping, _: object, rules: ReadingRules = CURRENT_RULES) -> list[Sheet] | None:
    limits.check_in_memory(path.stat().st_size, "The size of an MSCONS file")
    text = path.read_bytes().removeprefix(b"\xef\xbb\xbf").decode(mapping.encoding or "latin-1")
    readings = []
    registers: dict[tuple[str, str, str, str], list[Reading]] = defaultdict(list)
    miscounts: list[str] = []
    for interchange, message in edifact.messages(text, miscounts):
        if interchange and edifact.is_test(interchange) and rules.refuses_test_interchanges:
            remedy = "If it holds real readings, ask for them in a file without the test indicator."
            raise interchange.error("Its UNB segment marks it as a test, so its values are not readings", remedy)
        if message[0].get(2) != "MSCONS":
            raise message[0].error(f"It has a {message[0].get(2)[:10]} message", "Ask for a file of MSCONS only.")
        application = interchange.get(7) if interchange else ""
        for device, reading in _readings(_nest(message), rules):
            if reading.data_type in (DataType.ACC, DataType.NET):
                registers[reading.meter, reading.funcid, device, application].append(reading)
            else:
                readings.append(reading)
    for (meter, funcid, device, application), series in registers.items():
        if _are_dials(series, application, mapping):
            # A dial belongs to its device, so that an exchange of meters is never taken for usage.
            name = f"{meter}_{device}" if device else meter
            readings += [as_register(one, one.data_type)._replace(meter=name) for one in series]
        else:
            readings += [one._replace(data_type=DataType.INTERVAL, funcid=f"{funcid}_usage") for one in series]
    sheets = to_sheets("mscons", readings, mapping)
    if not miscounts:
        return sheets
    others = f"; {len(miscounts) - 1} more of its counts are wrong too" if len(miscounts) > 1 else ""
    if not sheets:
        raise DeliveryError(miscounts[0] + others, "", "Ask for the file again.")
    return [replace(sheet, miscount=miscounts[0] + others) for sheet in sheets]
