"""Reads a table of options, from TOML or keyword arguments, into a dataclass, with errors that name the option."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from meterlake.core.clock import to_duration
from meterlake.core.errors import MeterlakeError, SettingsError, suggest
from meterlake.core.json import Json

Options = TypeVar("Options")
Reader = Callable[[Any], Any]


def option(default: Any, read: Reader, about: str = "") -> Any:
    """A dataclass field with the function that checks and converts what the user wrote."""
    return dataclasses.field(default=default, metadata={"read": read, "about": about})


def names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if "read" in field.metadata]


def read(
    kind: type[Options],
    given: dict[str, Json],
    place: str,
    error: type[MeterlakeError] = SettingsError,
    also: Iterable[str] = (),
    **fixed: Any,
) -> Options:
    """Build `kind` from the options given. `also` names options that someone else reads."""
    fields = {field.name: field for field in dataclasses.fields(kind) if "read" in field.metadata}  # type: ignore[arg-type]
    values = {}
    for name, value in given.items():
        if name in also:
            continue
        if name not in fields:
            known = [*fields, *also]
            raise error(f'"{name}" is not a setting', place, f"{suggest(name, known)}The settings: {', '.join(known)}.")
        try:
            values[name] = fields[name].metadata["read"](value)
        except (ValueError, TypeError) as problem:
            raise error(f"{name} is wrong: {problem}", place, "Correct it and run again.") from problem
    return kind(**values, **fixed)


def text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"{value!r} is not text")
    return str(value)


def texts(value: Any) -> tuple[str, ...]:
    return tuple(map(text, value)) if isinstance(value, list | tuple) else (text(value),)


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} is not true or false")
    return value


def integer(value: Any) -> int:
    return int(text(value))


def count(value: Any) -> int:
    if integer(value) < 0:
        raise ValueError(f"{value} is negative")
    return integer(value)


def share(value: Any) -> float:
    """
    >>> share("95%"), share(0.9)
    (0.95, 0.9)
    """
    number = float(value.strip()[:-1]) / 100 if isinstance(value, str) and value.strip().endswith("%") else float(value)
    if not 0 <= number <= 1:
        raise ValueError(f"{value} is not a share from 0 to 1, or a percentage such as 95%")
    return number


def duration(value: Any) -> int:
    return to_duration(value)


def zone(value: Any) -> str:
    try:
        ZoneInfo(text(value))
    except (ZoneInfoNotFoundError, ValueError, OSError) as problem:
        hint = suggest(str(value), available_timezones()) or "Use a name such as Asia/Shanghai."
        raise ValueError(f'"{value}" is not a time zone. {hint}'.rstrip(". ")) from problem
    return value


def one_of(*choices: str) -> Reader:
    def choose(value: Any) -> str:
        for choice in choices:
            if text(value).strip().casefold() == choice.casefold():
                return choice
        raise ValueError(f'"{value}" is not one of {", ".join(choices)}')

    return choose
