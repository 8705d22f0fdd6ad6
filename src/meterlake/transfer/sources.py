"""Looks at the sources, and says which files are ready to be taken in."""

import hashlib
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath

from meterlake.errors import SourceError, UsageError
from meterlake.intake import limits
from meterlake.intake.arrival import COMMAND, Arrival
from meterlake.intake.mapping import Mapping
from meterlake.settings import INBOX, Settings, Source
from meterlake.transfer.places import Entry, Folder, Place

UNFINISHED = (".tmp", ".part", ".filepart", ".crdownload")
QUIET_SECONDS = 1.0

Remembered = Callable[[list[str]], dict[str, str]]
"""The stamp that `source_files` holds for each of these file keys."""


@dataclass
class Look:
    arrivals: list[Arrival] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    problems: list[SourceError] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)

    def close(self) -> None:
        for place in self.places:
            place.close()


def is_hidden(path: str) -> bool:
    name = PurePosixPath(path).name
    return name.startswith((".", "~$")) or name.lower().endswith(UNFINISHED)


def _too_large(entry: Entry, place: str) -> SourceError:
    refusal = limits.refuse(f"The size of {entry.path}", f"{limits.FILE_BYTES // limits.GB} GB")
    return SourceError(refusal.cause, place, f"{refusal.remedy} It was left where it is.")


def named(files: Iterable[Path | str], mapping: Mapping) -> Look:
    """Files and folders that a command names. They are never moved or deleted."""
    found = Look()
    for path in map(Path, files):
        if not (path.is_file() or path.is_dir()):
            raise UsageError("There is no such file", str(path), "Check the name, and the folder that you are in.")
        place = Folder(path if path.is_dir() else path.parent)
        entries = sorted(place.walk("", _enters(set()))) if path.is_dir() else [place.stat(path.name)]
        for entry in filter(None, entries):
            if entry.size > limits.FILE_BYTES:
                found.problems.append(_too_large(entry, str(path)))
            elif not (path.is_dir() and is_hidden(entry.path)):
                found.arrivals.append(Arrival(COMMAND, entry.path, partial(place.get, entry.path), mapping))
    return found


def _enters(others: set[str]) -> Callable[[str], bool]:
    return lambda path: not is_hidden(path) and PurePosixPath(path).name.lower() != "tmp" and path not in others


def _release(place: Place, entry: Entry) -> None:
    if place.stat(entry.path) == entry and not place.is_being_written(entry.path):
        place.remove(entry.path)


def _memo(source: Source, entry: Entry) -> dict[str, str]:
    path = re.sub("[\ud800-\udfff]", "?", entry.path)
    options = hashlib.sha256(f"{source.mapping.to_json()} {source.priority}".encode()).hexdigest()[:8]
    key = hashlib.sha256(f"{source.name}\0{source.path}\0{path}".encode()).hexdigest()[:24]
    return {"file_key": key, "source": source.name, "path": path, "stamp": f"{entry.size} {entry.modified} {options}"}


def _look_at(settings: Settings, source: Source, remembered: Remembered, found: Look) -> None:
    root = (settings.folder / Path(source.path).expanduser()).resolve()
    place = Folder(root)
    roots = ((settings.folder / other.path).resolve() for other in settings.sources.values())
    nested = {str(other.relative_to(root)) for other in roots if other.is_relative_to(root)}
    try:
        entries = sorted(entry for entry in place.walk("", _enters(nested)) if not is_hidden(entry.path))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and root.is_relative_to((settings.folder / INBOX).resolve()):
            return
        raise SourceError(
            f"{source.path} cannot be listed: {error.strerror}", f"source {source.name}", "Check its path."
        ) from error
    memos = {entry: _memo(source, entry) for entry in entries} if source.after == "keep" else {}
    if memos:
        known = remembered([memo["file_key"] for memo in memos.values()])
        entries = [entry for entry, memo in memos.items() if known.get(memo["file_key"]) != memo["stamp"]]
    if entries:
        time.sleep(min(max(max(entry.modified for entry in entries) + QUIET_SECONDS - time.time(), 0), QUIET_SECONDS))
    for entry in entries:
        if place.stat(entry.path) != entry or place.is_being_written(entry.path):
            found.waiting.append(f"{entry.path} is still being written")
        elif entry.size > limits.FILE_BYTES:
            found.problems.append(_too_large(entry, f"source {source.name}"))
        else:
            release = None if memos else partial(_release, place, entry)
            fetch = partial(place.get, entry.path)
            found.arrivals.append(
                Arrival(
                    source.name, entry.path, fetch, source.mapping, source.priority, None, release, memos.get(entry)
                )
            )


def look(settings: Settings, remembered: Remembered) -> Look:
    """One source that cannot be reached does not stop the others."""
    found = Look()
    for source in settings.sources.values():
        try:
            _look_at(settings, source, remembered, found)
        except SourceError as error:
            found.problems.append(error)
    return found
