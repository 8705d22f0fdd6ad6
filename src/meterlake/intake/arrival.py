"""A file on its way in."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from meterlake.intake.mapping import Mapping

COMMAND = "command"
"""The source of files that are named in a command or a call."""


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
    release: Callable[[], None] | None = None
    """Removes or renames the source's copy. Called once the delivery is durable."""
    memo: dict[str, str] | None = None
    """Its row in `source_files`, if it stays where it is."""
