"""A file on its way in."""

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
    """A file is there, but has to wait for a later look."""


@dataclass
class Arrival:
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
    """The same for a file that has been sent on unread."""
    companions: dict[str, Callable[[Path], object]] = field(default_factory=dict)
    """By name, what copies its flag file and any others that go with it."""
    memo: dict[str, str] | None = None
    """Its row in `source_files`, if it stays where it is."""
    shown: str = ""
    """The path that the user typed, for a command that we suggest."""
    parallel: int = 1
    """How many of its source's files may be fetched at once."""
    size: int = 0
    """In bytes, if its source has said."""
    fetch_elsewhere: Callable[[Path], object] | None = None
    """For a file on a server, what another machine calls in place of `fetch`."""
    depth: int = 0
    """How many zip files it lay within."""
    rereading: "Rereading | None" = None
    """Set if the lake has read it before."""
    given: Mapping | None = None
    """The options that it came with, if `mapping` was remembered from another delivery."""


def as_before(delivery: Delivery, mapping: Mapping | None = None) -> Arrival:
    """The arrival of a delivery that is in the archive."""
    mapping = mapping or Mapping.given(json.loads(delivery.mapping))
    return Arrival(delivery.source, delivery.name, Path.touch, mapping, delivery.priority, delivery.rows_declared)


def is_hidden(path: str) -> bool:
    """Dotfiles, lock files and unfinished uploads are never read or removed."""
    name = PurePosixPath(path).name
    return name.startswith((".", "~$")) or name.lower().endswith((".tmp", ".part", ".filepart", ".crdownload"))
