"""The type of data that has been read from JSON or TOML, or is about to be written, and has no type of its own."""

from typing import Any, TypeAlias

Json: TypeAlias = Any
