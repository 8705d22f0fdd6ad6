"""Finds the registry's files without reading them."""

import hashlib
from pathlib import Path

FOLDER = "registry"
SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".json")


def files(project: Path) -> list[Path]:
    found = (path for path in (project / FOLDER).rglob("*") if path.suffix.lower() in SUFFIXES and path.is_file())
    return sorted(path for path in found if not path.name.startswith((".", "~$")))


def digest(paths: list[Path], *also: str) -> str:
    """Changes whenever one of the files does."""
    total = hashlib.sha256("\0".join(also).encode())
    for path in paths:
        total.update(f"\0{path.name}\0".encode() + path.read_bytes())
    return total.hexdigest()[:16]
