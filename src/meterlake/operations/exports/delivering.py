"""Puts a file in a folder or on a server, so that a receiver never sees half of it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from meterlake.config import templates
from meterlake.core.errors import SourceError
from meterlake.storage.transfer.filesystems import FileSystem, temporary_name


def tidy(place: FileSystem, deletions: tuple[str, ...], renamings: tuple[str, ...], fields: dict[str, Any]) -> None:
    for name in (templates.fill(name, **fields) for name in deletions):
        if place.stat(name):
            place.remove(name)
    for old, new in (templates.fill(pair, **fields).split("=", 1) for pair in renamings):
        if place.stat(old):
            place.rename(old, new)


def _rename_without_flag(place: FileSystem, partial: str, name: str, flag: str) -> None:
    """An earlier file's flag must not vouch for the new file, but is put back if the earlier file stays."""
    earlier, aside = place.stat(name), temporary_name(flag)
    place.rename(flag, aside)
    try:
        place.rename(partial, name)
    except SourceError:
        with suppress(SourceError):
            if place.stat(partial) and place.stat(name) == earlier:
                place.rename(aside, flag)
        raise
    with suppress(SourceError):
        place.remove(aside)


def deliver(place: FileSystem, file: Path, name: str, flag: str = "") -> None:
    """A receiver never sees half a file under its final name."""
    partial = temporary_name(name)
    place.put(file, partial)
    try:
        if not (arrived := place.stat(partial)) or arrived.size != file.stat().st_size:
            raise SourceError(f"{name} did not arrive whole", "", "Check the space there, and export again.")
        if flag and place.stat(flag):
            _rename_without_flag(place, partial, name, flag)
        else:
            place.rename(partial, name)
    except SourceError:
        with suppress(SourceError):
            place.remove(partial)
        raise
