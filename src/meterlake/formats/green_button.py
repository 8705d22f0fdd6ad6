"""Green Button (NAESB ESPI): a UsagePoint is a meter, each MeterReading a channel, and its ReadingType the unit."""

import datetime as dt
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, pairwise
from pathlib import Path
from statistics import median

from meterlake.config.mapping import Mapping
from meterlake.core.data_types import DataType
from meterlake.core.reading_rules import CURRENT_RULES, ReadingRules
from meterlake.core.units import is_rate
from meterlake.formats import nested
from meterlake.formats.espi_feed import Element, Links, Resource, fields, resources
from meterlake.formats.espi_prices import SHORTEST_DAY, Priced, by_price, price_codes
from meterlake.formats.sheet import Sheet
from meterlake.formats.standard_readings import (
    REPEATED_TEXTS,
    Reading,
    as_register,
    falls_like_usage,
    number,
    to_sheets,
)

_AMOUNTS = {
    "72": ("kWh", -3),
    "73": ("kvarh", -3),
    "71": ("kVAh", -3),
    "31": ("MJ", -6),
    "132": ("Btu", 0),
    "169": ("therm", 0),
    "128": ("gal", 0),
    "130": ("impgal", 0),
    **dict.fromkeys(("42", "166", "167"), ("m3", 0)),
    **dict.fromkeys(("119", "120"), ("ft3", 0)),
    **dict.fromkeys(("134", "156", "157"), ("m3", -3)),
}
"""For each `uom`, the unit that is stored and the power of ten that leads to it."""
_RATES = {"38": ("kW", -3), "63": ("kvar", -3), "125": ("m3/h", 0), "123": ("ft3/h", 0), "129": ("gal/h", 0)}
_LEVELS = {"61": ("kVA", -3), "29": ("V", 0), "5": ("A", 0), "33": ("Hz", 0), "23": ("°C", 0), "65": ("pf", 0)}
_UNITS = _AMOUNTS | _RATES | _LEVELS
_DIRECTIONS = {"0": "delivered", "1": "delivered", "4": "net", "19": "received", "20": "total"}
_PHASES = {"128": "A", "129": "A", "64": "B", "65": "B", "32": "C", "33": "C", "132": "AB", "66": "BC", "40": "CA"}
_EXTREMES = {"8": "max", "9": "min"}
_REGISTERS = ("1", "2", "3", "9", "13", "14")
"""Values of accumulationBehaviour: bulk quantity, cumulative (two kinds), summation, latching and bounded."""
_DELTA = "4"
_DEMAND = "8"
_ESTIMATED = {"7", "8", "9", "10", "12", "13", "15"}
"""Qualities: edited, from a reference day, interpolated, questionable, projected, mixed, and adjusted for weather."""
_CLOCK_CHANGE = dt.timedelta(hours=1)
COARSER_RATIO = 1.5
"""A channel is coarser than another if its usual period is this many times as long. Months differ by far less."""

_ChannelKey = tuple[str, str, str, DataType]
"""A meter, the address of a MeterReading, a funcid and a type."""


def _meter(resource: Resource) -> str:
    """Many utilities number each customer's usage points from 1, so the customer's id is part of the name."""
    if found := re.search(r"(?:[^/]+/([^/]+)/)?UsagePoint/([^/]+)", resource.href or resource.up):
        return "-".join(filter(None, found.groups()))
    return resource.href.rpartition("/")[2] if resource.element.tag.endswith("UsagePoint") else ""


def _unit(facts: dict[str, str]) -> tuple[str, int]:
    if facts.get("uom") not in _UNITS:
        raise ValueError(f'its unit (uom "{facts.get("uom", "")[:20]}") is not known')
    unit, power = _UNITS[facts["uom"]]
    return unit, power + int(facts.get("powerOfTenMultiplier") or 0)


def _funcid(facts: dict[str, str], unit: str) -> str:
    """It names the unit, so that a later file in another unit cannot change what a point measures.

    >>> _funcid({"flowDirection": "19", "tou": "2"}, "kWh")
    'received_kWh_tou2'
    """
    direction = facts.get("flowDirection") or "0"
    parts = [_DIRECTIONS.get(direction, f"flow{direction}"), unit.replace("/", "").replace("°", "")]
    parts += [_EXTREMES.get(facts.get("dataQualifier", ""), ""), _PHASES.get(facts.get("phase", ""), "")]
    parts += [name + code for name, code in price_codes(facts).items()]
    return "_".join(filter(None, parts))


def _data_type(facts: dict[str, str]) -> DataType:
    accumulation = facts.get("accumulationBehaviour")
    if facts["uom"] in _AMOUNTS and accumulation in _REGISTERS:
        return DataType.NET if facts.get("flowDirection") == "4" else DataType.ACC
    if facts.get("dataQualifier") in _EXTREMES:
        return DataType.INST
    is_mean_rate = facts["uom"] in _RATES and accumulation == _DELTA and facts.get("kind") != _DEMAND
    return DataType.INTERVAL if facts["uom"] in _AMOUNTS or is_mean_rate else DataType.INST


@lru_cache(maxsize=REPEATED_TEXTS)
def _instant(seconds: float) -> dt.datetime:
    return dt.datetime.fromtimestamp(int(seconds), dt.UTC)


def _block_readings(block: Resource, meter: str, facts: dict[str, str], lines: Iterator[int]) -> Iterator[Priced]:
    unit, power = _unit(facts)
    funcid, data_type = _funcid(facts, unit), _data_type(facts)
    interval = block.element.find("{*}interval")
    following = "" if interval is None else fields(interval).get("start", "")
    for element in block.element.iterchildren("{*}IntervalReading"):
        own = fields(element)
        # Without a timePeriod, readings follow each other from the block's start.
        start = number(own.get("start") or following)
        length = number(own.get("duration") or facts.get("intervalLength") or "0")
        following = str(start + length)
        value = number(own["value"], power) if own.get("value") else None
        if length < 0 or (length == 0 and value and data_type == DataType.INTERVAL):
            raise ValueError(f"the usage at {_instant(start)} has no duration")
        if length == 0 and data_type == DataType.INTERVAL:
            continue
        stated = element.iter("{*}quality") if "quality" in own else ()
        qualities = {(one.text or "").strip() for one in stated} or {facts.get("defaultQuality")}
        end = None if data_type == DataType.INST else _instant(start + length)
        estimated = not _ESTIMATED.isdisjoint(qualities)
        reading = Reading(next(lines), meter, funcid, data_type, unit, _instant(start), end, value, estimated)
        codes = price_codes(own)
        yield Priced(reading, frozenset(codes), _funcid(facts | codes, unit) if codes else funcid)


def _abutting(channel: list[Reading]) -> list[Reading]:
    """Some utilities give bills a local duration but a start in UTC, so that their ends miss by a clock change."""
    ordered = sorted(channel, key=lambda one: one.time)
    for index, (one, following) in enumerate(pairwise(ordered)):
        is_long = one.end and one.end - one.time >= SHORTEST_DAY
        if is_long and one.end and abs(one.end - following.time) <= _CLOCK_CHANGE:
            ordered[index] = one._replace(end=following.time)
    return ordered


def _settle_type(channel: list[Reading], mapping: Mapping) -> list[Reading]:
    first = channel[0]
    if first.data_type not in (DataType.ACC, DataType.NET):
        return _abutting(channel)
    is_usage = mapping.type == DataType.INTERVAL or (first.data_type == DataType.ACC and falls_like_usage(channel))
    if is_usage and all(one.end != one.time for one in channel):
        return _abutting([one._replace(data_type=DataType.INTERVAL) for one in channel])
    return [as_register(one, one.data_type)._replace(funcid=f"{one.funcid}_register") for one in channel]


def _span(reading: Reading) -> tuple[float, float]:
    return reading.time.timestamp(), (reading.end or reading.time).timestamp()


def _usual_length(channel: list[Reading]) -> float:
    return median(end - start for start, end in map(_span, channel))


def _uncovered(coarse: list[Reading], fine: list[Reading], lines: Iterator[int]) -> Iterator[Reading]:
    """What coarse readings add to fine ones of the same usage: where they overlap, only the rest of their value."""
    fine = sorted({one.time: one for one in fine if one.value is not None}.values(), key=_span)
    ends = [_span(one)[1] for one in fine]
    for reading in coarse:
        start, end = _span(reading)
        holes, covered, reached = [], 0.0, start
        for index in range(bisect_right(ends, start), len(fine)):
            first, last = _span(fine[index])
            if first >= end:
                break
            if first > reached:
                holes.append((reached, first))
            covered += (fine[index].value or 0) * (min(last, end) - max(first, start)) / (last - first)
            reached = last
        if reached == start:
            yield reading
            continue
        if reached < end:
            holes.append((reached, end))
        if reading.value is None or (reading.value < covered and not reading.funcid.startswith("net")):
            continue
        missing = sum(last - first for first, last in holes)
        for first, last in holes:
            value = (reading.value - covered) * (last - first) / missing
            period = reading._replace(line=next(lines), time=_instant(first), end=_instant(last))
            yield period._replace(value=value, estimated=True)


def _join(channels: dict[str, list[Reading]], lines: Iterator[int]) -> list[Reading]:
    """Joins the MeterReadings that measure the same thing at one meter, such as by the hour and by the day."""
    if len(channels) == 1:
        return next(iter(channels.values()))
    joined: list[Reading] = []
    apart: list[Reading] = []
    joined_length = 0.0
    lengths = {href: _usual_length(channel) for href, channel in channels.items()}
    for href in sorted(channels, key=lengths.__getitem__):
        channel, length = channels[href], lengths[href]
        values = {one.time: one.value for one in joined}
        adds_up = channel[0].data_type == DataType.INTERVAL and not is_rate(channel[0].unit)
        if joined and adds_up and length > COARSER_RATIO * joined_length:
            joined += list(_uncovered(channel, joined, lines))
            joined_length = length
        elif any(values.get(one.time, one.value) != one.value for one in channel):
            apart += [one._replace(funcid=f"{one.funcid}_{href.rpartition('/')[2]}") for one in channel]
        else:
            joined += channel
            joined_length = length
    return joined + apart


def _channels(root: Element, lines: Iterator[int], rules: ReadingRules) -> dict[_ChannelKey, list[Reading]]:
    """The readings of each channel."""
    blocks = resources(root, "IntervalBlock")
    meter_readings = Links(root, "MeterReading", blocks)
    reading_types = Links(root, "ReadingType", meter_readings.targets or blocks)
    usage_points = Links(root, "UsagePoint", meter_readings.targets or blocks)
    priced: dict[_ChannelKey, list[Priced]] = defaultdict(list)
    for block in blocks:
        if block.element.find("{*}IntervalReading") is None:
            continue
        owner = meter_readings.of(block) or block
        if (reading_type := reading_types.of(owner)) is None:
            raise block.error("The Green Button file has no ReadingType, so its values have no unit")
        meter = _meter(usage_points.of(owner) or owner)
        try:
            href = "" if owner is block else owner.href
            for found in _block_readings(block, meter, fields(reading_type.element), lines):
                priced[meter, href, found.reading.funcid, found.reading.data_type].append(found)
        except (ValueError, OverflowError, OSError) as error:
            raise block.error(f"A Green Button IntervalBlock cannot be read: {error}") from error
    channels = defaultdict(list)
    for (meter, href, _, data_type), channel in priced.items():
        for one in by_price(channel) if rules.splits_by_price_code else [found.reading for found in channel]:
            channels[meter, href, one.funcid, data_type].append(one)
    return channels


def _bills(root: Element, metered: set[str], lines: Iterator[int]) -> Iterator[Reading]:
    """The billed usage of the meters that have no readings. For the others, a summary only repeats them."""
    summaries = resources(root, "UsageSummary", "ElectricPowerUsageSummary")
    usage_points = Links(root, "UsagePoint", summaries)
    if metered and metered.issuperset(map(_meter, usage_points.targets)):
        return
    for summary in summaries:
        period, usage = (
            summary.element.find(f"{{*}}{tag}") for tag in ("billingPeriod", "overallConsumptionLastPeriod")
        )
        meter = _meter(usage_points.of(summary) or summary)
        if period is None or usage is None or meter in metered:
            continue
        facts = fields(period) | fields(usage)
        try:
            unit, power = _unit(facts)
            start = number(facts.get("start", ""))
            times = _instant(start), _instant(start + number(facts.get("duration", "")))
            value = number(facts.get("value", ""), power)
        except (ValueError, OverflowError, OSError) as error:
            raise summary.error(f"A Green Button usage summary cannot be read: {error}") from error
        estimated = fields(summary.element).get("qualityOfReading") in _ESTIMATED
        yield Reading(next(lines), meter, f"billed_{unit}", DataType.INTERVAL, unit, *times, value, estimated)


def open_green_button(
    path: Path, mapping: Mapping, _: object, rules: ReadingRules = CURRENT_RULES
) -> list[Sheet] | None:
    """A reading's line is its number in the feed, since many feeds are one line of text."""
    root, lines = nested.parse_xml(path, mapping).getroot(), count(1)
    by_point: dict[tuple[str, str, DataType], dict[str, list[Reading]]] = defaultdict(dict)
    for (meter, href, *_kind), found in _channels(root, lines, rules).items():
        channel = _settle_type(found, mapping)
        by_point[meter, channel[0].funcid, channel[0].data_type][href] = channel
    readings = [one for channels in by_point.values() for one in _join(channels, lines)]
    readings += _bills(root, {one.meter for one in readings}, lines)
    return to_sheets("green_button", readings, mapping)
