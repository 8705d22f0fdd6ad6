"""meterlake.toml."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from meterlake import options
from meterlake.clock import BASE_GRIDS, HOUR
from meterlake.errors import SettingsError, UsageError
from meterlake.intake.mapping import Mapping, encoding_name
from meterlake.options import duration, flag, integer, one_of, option, share, text, zone

FILE = "meterlake.toml"
INBOX = "inbox"


def place(value: Any) -> str:
    """A folder or URL."""
    if "://" in text(value) and urlsplit(value).password:
        raise ValueError("a password does not belong in a URL; name its environment variable in password_env")
    return text(value)


@dataclass(frozen=True)
class Source:
    name: str
    mapping: Mapping = field(default_factory=Mapping)
    path: str = option("", place)
    after: str = option("keep", one_of("keep", "delete", "rename"))
    priority: int = option(0, integer)
    every: int | None = option(None, duration)


@dataclass(frozen=True)
class Settings:
    folder: Path
    sources: dict[str, Source]
    timezone: str = option("", zone)
    grid: str = option("15min", one_of(*BASE_GRIDS))
    lake: str = option("lake", place)
    settle_after: int = option(26 * HOUR, duration)
    completeness: float = option(0.95, share)
    completeness_blocks: bool = option(False, flag)
    registry_encoding: str = option("", encoding_name)


def check_name(name: str, where: str = "") -> str:
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise SettingsError(f'"{name}" cannot be a name', where, "Use up to 64 letters, digits, _ and -.")
    return name


def sections(document: dict[str, Any], kind: str) -> dict[str, dict[str, Any]]:
    """The [kind.NAME] tables."""
    found = document.get(kind, {})
    if not isinstance(found, dict) or not all(isinstance(table, dict) for table in found.values()):
        raise SettingsError(f"{kind} is not a set of named tables", FILE, f"Start each with a line [{kind}.NAME].")
    return {check_name(name, f"{FILE}, [{kind}]"): table for name, table in found.items()}


def _source(name: str, given: dict[str, Any]) -> Source:
    where = f"{FILE}, [sources.{name}]"
    try:
        mapping = options.read(Mapping, given, where, also=options.names(Source)).checked()
    except UsageError as error:
        raise SettingsError(error.cause, where, error.remedy) from error
    defaults = {"path": INBOX if name == INBOX else f"{INBOX}/{name}"}
    if Path(str(given.get("path", INBOX))).parts[:1] == (INBOX,):
        defaults["after"] = "delete"
    return options.read(Source, defaults | given, where, also=options.names(Mapping), name=name, mapping=mapping)


def load(folder: Path) -> Settings:
    try:
        document = tomllib.loads((folder / FILE).read_text("utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError) as error:
        remedy = "Run `meterlake init DIR` to make one, or name yours with --project DIR."
        raise SettingsError(f"There is no {FILE}, so this is not a project", str(folder), remedy) from error
    except ValueError as error:
        raise SettingsError(f"The settings are not UTF-8 TOML: {error}", FILE, "Correct that line.") from error
    named = sections(document, "sources")
    sources = {name: _source(name, named.get(name, {})) for name in dict.fromkeys([INBOX, *named])}
    settings = options.read(Settings, document, FILE, also=["sources"], folder=folder, sources=sources)
    if not settings.timezone:
        raise SettingsError("The project has no time zone", FILE, 'Add a line such as timezone = "Asia/Shanghai".')
    return settings
