"""Finds the SQL files and project templates that ship with meterlake."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


def packaged(name: str) -> Path:
    """A folder that a wheel ships inside the package and a checkout keeps at its top."""
    return _PACKAGE / name if (_PACKAGE / name).is_dir() else _PACKAGE.parent.parent / name
