"""Finds the unit or the time zone that a header, a label or a line above the header states."""

import re
import unicodedata
from zoneinfo import available_timezones

from meterlake.core import units

_AMOUNTS = "Wh kWh MWh GWh MJ GJ varh kvarh Mvarh kVAh therm MMBtu m3 ft3 CCF MCF gal dl 万kWh 万千瓦时 千瓦时 立方米"
_RATES = "kW MW kvar m3/h l/h 千瓦"
_LEVELS = "kVA °C °F Hz ppm kPa mbar l/min W/m2"
_SHORT = {"W": "W", "V": "V", "A": "A", "L": "L", "l": "L", "t": "t", "kg": "kg", "%": "%", "bar": "bar", "VA": "VA"}
"""Short units that can also name a phase or the like, and so count only in brackets, at the end or alone."""
_SPELLINGS = {unit.casefold(): unit for unit in f"{_AMOUNTS} {_RATES} {_LEVELS}".split()} | {
    "kwhs": "kWh",
    "kwatts": "kW",
    "therms": "therm",
    "gallons": "gal",
    "liter": "L",
    "liters": "L",
    "litre": "L",
    "litres": "L",
    "litri": "L",
    "litros": "L",
    "watt": "W",
    "watts": "W",
    "degc": "°C",
    "kw·h": "kWh",
    "kw.h": "kWh",
    "kw h": "kWh",
    "kwh/h": "kW",
    "kwh/hh": "kWh",
    "kilowatt hours": "kWh",
    "kilowatt-hours": "kWh",
    "cubic meters": "m3",
    "cubic feet": "ft3",
    "(度)": "kWh",
    "(吨)": "t",
}
_ANY = "|".join(map(re.escape, sorted(_SPELLINGS, key=len, reverse=True)))
_STANDARD_TIMES = {"AEST": 10, "AWST": 8, "北京时间": 8}
"""The hours ahead of UTC of each zone name that always means one offset.

Abbreviations such as CET and EST are left out, since exports also use them for local time with summer time.
"""


def unit_in(text: str) -> str:
    """Return the unit that `text` states, or "" if it states none.

    A unit at the end of `text` that `core.units` knows is used where it is more exact than this module's spellings.

    >>> [unit_in(text) for text in ("Energy (mWh)", "负荷万kW", "有功（兆瓦）", "heat_Gcal", "Time (h)", "温度", "KWH")]
    ['mWh', '万kW', '兆瓦', 'Gcal', '', '', 'kWh']
    """
    found = _spelled_in(text)
    word = re.split(r"[\s_(\[]", unicodedata.normalize("NFKC", text).strip(" )]"))[-1]
    # Chinese has no spaces, so a unit may begin at any of its characters.
    starts = (at for at in range(len(word) - 1) if not at or not (word[at].isascii() or "/" in word[:at]))
    unit = next(filter(units.is_known, (word[at:] for at in starts)), "")
    if not unit or units.measure(unit)[0] == "time":
        return found
    if found:
        return unit if found.casefold() in unit.casefold() and units.factor(unit, found) != 1 else found
    # Short words, such as cal and var, are often something else.
    return unit if len(unit) > 2 + unit.islower() or not unit.isascii() else ""


def _spelled_in(text: str) -> str:
    """Return the unit that `text` states in one of this module's spellings, or "".

    >>> [unit_in(text) for text in ("USAGE_KWH", "Gas [m³]", "Active energy Wh (A)", "Power (W)", "Phase A", "ct/kWh")]
    ['kWh', 'm3', 'Wh', 'W', '', '']
    """
    text = unicodedata.normalize("NFKC", text).strip()
    spaced = re.sub(r"(?<=[a-z]{2})(?=[kKM]W|Kwh|Wh)", " ", text)
    if found := re.findall(rf"(?<![a-z/])(?:{_ANY})(?![a-z])", spaced.casefold()):
        return _SPELLINGS[found[-1]]
    short = re.search(r"[(\[]\s*([\w%]+)\s*[)\]]|^([\w%]+)$", text) or re.search(r"[ _]([WVl%]|kg|w)$", text)
    name = (short[short.lastindex or 0] if short else "").replace("w", "W")
    is_phase = name == "A" and not re.search(r"(?i)current|amp|strom|电流|\[A\]", text)
    return "" if is_phase else _SHORT.get(name, "")


def is_amount(unit: str) -> bool:
    """Whether readings in this unit add up, as energy, volume and mass do."""
    return unit in _AMOUNTS.split() or units.measure(unit)[0] in ("energy", "reactive energy", "volume", "mass")


def zone_in(text: str) -> str:
    """Return the IANA name of the time zone that `text` states, or "".

    >>> [zone_in(text) for text in ("Date/time UTC", "time (GMT+8)", "Time (Europe/Berlin)", "Date/Time")]
    ['UTC', 'Etc/GMT-8', 'Europe/Berlin', '']
    """
    for name in re.findall(r"[A-Z][A-Za-z]+(?:/[A-Z][\w-]+)+", text):
        if name in available_timezones():
            return str(name)
    hours = next((hours for name, hours in _STANDARD_TIMES.items() if name in text), None)
    if found := re.search(r"(?:(?<![A-Za-z])(?i:utc|gmt)|UTC|Utc)(?![a-z])(?: ?([+-]\d\d?)(?::?(\d\d))?)?", text):
        if int(found[2] or 0) or abs(int(found[1] or 0)) > 12:
            return ""
        hours = int(found[1] or 0)
    return "" if hours is None else f"Etc/GMT{-hours:+}" if hours else "UTC"
