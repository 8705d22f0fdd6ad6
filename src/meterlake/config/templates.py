"""Dates and names in paths: `{date:%Y%m%d}`, `{date-1:%Y/%m}` for the day before, `{name}` and so on."""

import datetime as dt
import re
from typing import Any

from meterlake.core.errors import SettingsError

_FIELD = re.compile(r"\{(?P<name>\w+)(?P<shift>[-+]\d{1,4})?(?::(?P<format>[^{}]*))?\}")
_DIGITS = {"Y": 4, "j": 3}


def fill(template: str, **values: Any) -> str:
    """
    >>> fill("{table}/{date-1:%Y%m%d}_{date}", table="a", date=dt.date(2024, 3, 1))
    'a/20240229_2024-03-01'
    """

    def one(field: re.Match[str]) -> str:
        if field["name"] not in values:
            raise SettingsError(f"{field[0]} has no meaning here", template, f"Use one of: {', '.join(values)}.")
        value = values[field["name"]]
        if isinstance(value, dt.date):
            value += dt.timedelta(days=int(field["shift"] or 0))
            return value.strftime(field["format"] or ("%Y%m%d%H%M%S" if isinstance(value, dt.datetime) else "%Y-%m-%d"))
        return str(value)

    return _FIELD.sub(one, template)


def patterns(template: str, today: dt.date, days: int) -> list[str]:
    """Glob patterns for the last `days` dates.

    With no `days` and no shift, any date, so that no late file is missed.
    """
    if days or any(field["shift"] for field in _FIELD.finditer(template)):
        return list(dict.fromkeys(fill(template, date=today - dt.timedelta(back)) for back in range(days or 1)))

    def any_date(field: re.Match[str]) -> str:
        fill(field[0], date=today)
        return re.sub(
            "%-?(.)",
            lambda code: "[0-9]" * _DIGITS.get(code[1], 2) if code[0][1] in "YymdHj" else "*",
            field["format"] or "%Y-%m-%d",
        )

    return [_FIELD.sub(any_date, template)]


def split(path: str) -> tuple[str, str]:
    """A path as the folder that has no field in it, and the rest."""
    field = _FIELD.search(path)
    cut = path.rfind("/", 0, field.start()) if field else len(path)
    return (path[:cut] or "/", path[cut + 1 :]) if cut >= 0 else (".", path)
