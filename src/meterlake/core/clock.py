"""Instants, durations and grids. Inside the engine an instant is microseconds since 1970 UTC."""

import datetime as dt
import re
from zoneinfo import ZoneInfo

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NEVER = -(2**61)
FOREVER = 2**61

GRIDS = {"1min": MINUTE, "5min": 5 * MINUTE, "15min": 15 * MINUTE, "1h": HOUR, "1d": DAY, "1mo": 30 * DAY}
BASE_GRIDS = ("1min", "5min", "15min", "1h", "1d")
AUTO_GRID = "auto"
AUTO_GRIDS = ("15min", "1h", "1d")
"""The grids that a point may be stored on if the project's is `auto`. The first is then the base grid."""

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_UNITS = {"": SECOND, "s": SECOND, "sec": SECOND, "second": SECOND, "m": MINUTE, "min": MINUTE, "minute": MINUTE}
_UNITS |= {"h": HOUR, "hour": HOUR, "d": DAY, "day": DAY, "w": 7 * DAY, "week": 7 * DAY}
_UNITS |= {"mo": 31 * DAY, "month": 31 * DAY, "y": 366 * DAY, "year": 366 * DAY}
_LOCAL = re.compile(r"(\d{4})[-/.年](\d\d?)(?:[-/.月](\d\d?)日?|月)?")

Moment = str | dt.datetime | dt.date


def grids_from(base: str) -> list[str]:
    """The base grid and each coarser one."""
    names = list(GRIDS)
    return names[names.index(base) :]


def to_instant(moment: Moment, zone: str) -> int:
    """Read a time that a person wrote; without an offset it is local to the zone.

    >>> to_instant("1970/1/1 8:00", "Asia/Shanghai"), to_instant("19700101000001", "UTC")
    (0, 1000000)
    """
    if isinstance(moment, str):
        moment = _read_moment(moment.strip())
    elif not isinstance(moment, dt.datetime):
        moment = dt.datetime.combine(moment, dt.time())
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=ZoneInfo(zone))
    return (moment - _EPOCH) // dt.timedelta(microseconds=1)


def _read_moment(text: str) -> dt.datetime:
    if re.fullmatch(r"\d{14}", text):
        text = f"{text[:8]}T{text[8:]}"
    elif date := _LOCAL.match(text):
        rest = re.sub(r"^[ T]+(\d:)", r" 0\1", text[date.end() :])
        text = f"{date[1]}-{int(date[2]):02}-{int(date[3] or 1):02}{rest}"
    return dt.datetime.fromisoformat(text)


def to_datetime(instant: int, zone: str = "UTC") -> dt.datetime:
    return (_EPOCH + dt.timedelta(microseconds=int(instant))).astimezone(ZoneInfo(zone))


def show(instant: int, zone: str) -> str:
    """An instant as local wall-clock text."""
    return f"{to_datetime(instant, zone):%Y-%m-%d %H:%M:%S}"


def current() -> int:
    return to_instant(dt.datetime.now(dt.UTC), "UTC")


def to_duration(text: str | float) -> int:
    """Read a length of time; a bare number is seconds.

    >>> to_duration("26 hours") // HOUR, to_duration("15min") // SECOND, to_duration(60) // SECOND
    (26, 900, 60)
    """
    found = re.fullmatch(r"(\d+(?:\.\d+)?(?:e\+?\d+)?)\s*([a-z]*?)s?", str(text).strip().lower())
    if not found or found[2] not in _UNITS or str(text).strip().lower().endswith("ms"):
        raise ValueError(f'"{text}" is not a length of time such as 90s, 15min, 26h or 7d')
    return round(float(found[1]) * _UNITS[found[2]])
