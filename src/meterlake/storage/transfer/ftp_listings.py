"""Reads an FTP server's listings: MLSD (RFC 3659), and LIST in the styles of Unix and DOS."""

import datetime as dt
import re
from collections.abc import Callable
from contextlib import suppress

from meterlake.storage.transfer.connections import Item, Kind

_UNIX = re.compile(
    r"(?P<kind>[-dlbcps])[-rwxsStTlL]{9}\S?\s.*?\s(?P<size>\d+)\s+"
    r"(?P<time>(?:[^\s\d]+|\d\d?月)\s+\d\d?\s+(?:\d\d?:\d\d|\d{4})|\d\d?\s+[^\s\d]+\s+(?:\d\d?:\d\d|\d{4})"
    r"|\d{4}-\d\d-\d\d \d\d:\d\d) (?P<name>.+)"
)
_DOS = re.compile(
    r"\s*(?P<time>\d{2,4}[-/.]\d\d[-/.]\d{2,4}\s+\d\d?:\d\d(?::\d\d)?(?: ?[AP]M)?)\s+"
    r"(?:<(?P<kind>DIR|JUNCTION|SYMLINKD?)>|(?P<size>\d[\d,]*))\s+(?P<name>.+)",
    re.IGNORECASE,
)
_TOTAL = re.compile(r"(total|总用量|总计) \d+\w?\s*", re.IGNORECASE)
_UNIX_KINDS: dict[str, Kind] = {"-": "file", "d": "folder", "l": "link"}
_TIME_FORMATS = (
    "%b %d %Y",
    "%d %b %Y",
    "%Y-%m-%d %H:%M",
    *(f"%m-%d-{year} {clock}" for year in ("%y", "%Y") for clock in ("%I:%M%p", "%I:%M %p", "%H:%M")),
)


class UnreadableListingError(Exception):
    """A line of a listing cannot be parsed. Skipping the line could hide a file, so the whole listing fails."""


def exact_time(stamp: str) -> int:
    """Parse a UTC `stamp` from MLSD or MDTM to seconds since 1970. Raises ValueError if it is malformed.

    Fractions are dropped, since the stamps in `source_files` have whole seconds.
    """
    return int(dt.datetime.strptime(stamp[:14], "%Y%m%d%H%M%S").replace(tzinfo=dt.UTC).timestamp())


def rough_time(text: str) -> float:
    """Parse a time that LIST shows, taken as UTC, to seconds since 1970. Return 0 if its form is unknown.

    Unix listings give a recent file no year, so it gets the latest year that does not put it after tomorrow.
    """
    now, text = dt.datetime.now(dt.UTC), " ".join(text.split())
    tomorrow = now + dt.timedelta(days=1)
    for form in _TIME_FORMATS:
        with suppress(ValueError):
            return dt.datetime.strptime(text, form).replace(tzinfo=dt.UTC).timestamp()
    for year in (tomorrow.year, tomorrow.year - 1):
        for form in ("%Y %b %d %H:%M", "%Y %d %b %H:%M"):
            with suppress(ValueError):
                if (moment := dt.datetime.strptime(f"{year} {text}", form).replace(tzinfo=dt.UTC)) <= tomorrow:
                    return moment.timestamp()
    return 0


def list_line(line: str) -> tuple[str, Item]:
    if unix := _UNIX.fullmatch(line):
        kind = _UNIX_KINDS.get(unix["kind"], "other")
        name = unix["name"].split(" -> ")[0] if kind == "link" else unix["name"]
        return name, Item(kind, int(unix["size"]), rough_time(unix["time"]), is_rough=True)
    if not (dos := _DOS.fullmatch(line)):
        raise ValueError(line)
    if dos["size"]:
        return dos["name"], Item("file", int(dos["size"].replace(",", "")), rough_time(dos["time"]), is_rough=True)
    if dos["kind"].upper() == "DIR":
        return dos["name"], Item("folder")
    return re.sub(r" \[.*\]$", "", dos["name"]), Item("link")


def mlsd_line(line: str) -> tuple[str, Item]:
    text, name = line.split(" ", 1)
    facts = dict(fact.split("=", 1) for fact in text.lower().split(";") if fact)
    kind = facts["type"]
    if kind in ("cdir", "pdir", "dir"):
        return name if kind == "dir" else ".", Item("folder")
    if kind != "file":
        return name, Item("link" if "link" in kind else "other")
    if "modify" not in facts:
        return name, Item("file", int(facts["size"]), is_rough=True)
    return name, Item("file", int(facts["size"]), exact_time(facts["modify"]))


def parse(listing: str, read_line: Callable[[str], tuple[str, Item]]) -> dict[str, Item]:
    items = {}
    for line in re.split(r"\r*\n", listing):
        if line.strip() and not _TOTAL.fullmatch(line):
            try:
                name, item = read_line(line)
            except (ValueError, KeyError):
                raise UnreadableListingError(f"A line of the server's listing cannot be read: {line[:200]!r}") from None
            items[name.rsplit("/", 1)[-1]] = item
    return items
