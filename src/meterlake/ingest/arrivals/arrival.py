"""Describes a file that has been found at a source and is waiting to be taken in."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from meterlake.config.mapping import Mapping
from meterlake.core.deliveries import Delivery

if TYPE_CHECKING:
    from meterlake.registry.additions import Rereading

COMMAND = "command"
"""The source of files that are named in a command or a call."""


class NotYetError(Exception):
    """A file is at its source but is not ready, such as one still being written. A later run tries it again."""


@dataclass
class Arrival:
    """A file that is ready to be taken in: how to fetch it, how to read it, and how to release it at its source."""

    source: str
    name: str
    fetch: Callable[[Path], object]
    """Copies the file to a path."""
    mapping: Mapping = field(default_factory=Mapping)
    priority: int = 0
    declared: int | None = None
    """The row count from a count file or a flag file."""
    release: Callable[[Delivery], None] | None = None
    """Removes or renames the source's copy. Called once the delivery is durable, with its row of `deliveries`."""
    let_go: Callable[[], None] | None = None
    """Removes or renames the source's copy, for a file that has been forwarded without being read."""
    companions: dict[str, Callable[[Path], object]] = field(default_factory=dict)
    """For each companion file, such as a flag file or count file, its name and a function that copies it to a path."""
    memo: dict[str, str] | None = None
    """The file's row for `source_files`, which stops a file that stays at its source from being fetched again."""
    shown: str = ""
    """The path that the user typed, to put in suggested commands; empty if no command named the file."""
    parallel: int = 1
    """How many of its source's files may be fetched at once."""
    size: int = 0
    """In bytes, if its source has said."""
    fetch_elsewhere: Callable[[Path], object] | None = None
    """For a file on a server, what another machine calls in place of `fetch`."""
    depth: int = 0
    """How many nested zip files the file was unpacked from."""
    rereading: "Rereading | None" = None
    """Set if the file is being read again; says which of its options may change the registry."""
    given: Mapping | None = None
    """The options that the file came with, if `mapping` was taken from an earlier delivery of the same layout."""


def as_before(delivery: Delivery, mapping: Mapping | None = None) -> Arrival:
    """Return an `Arrival` for reading the archived `delivery` again, with `mapping` or else its recorded one."""
    mapping = mapping or Mapping.given(json.loads(delivery.mapping))
    return Arrival(delivery.source, delivery.name, Path.touch, mapping, delivery.priority, delivery.rows_declared)


def is_hidden(path: str) -> bool:
    """Whether `path` is a dotfile, an Office lock file or an unfinished upload, which are never read or removed."""
    name = PurePosixPath(path).name
    return name.startswith((".", "~$")) or name.lower().endswith((".tmp", ".part", ".filepart", ".crdownload"))
