"""Finds the registry's files without reading them."""

import hashlib
import re
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from meterlake.config.settings import Settings

FOLDER = "registry"
TEXTS = (".csv", ".tsv", ".txt")
WORKBOOKS = (".xlsx", ".xls", ".ods")
SUFFIXES = (*TEXTS, *WORKBOOKS, ".json")
KINDS = (
    "points",
    "swaps",
    "objects",
    "energy_model",
    "tenants",
    "addresses",
    "one_off_charges",
    "corrections",
    "tariffs",
    "prices",
    "holidays",
    "factors",
    "bills",
    "budgets",
    "baselines",
    "schedules",
    "dy_pointlist",
    "ci_instanceinput",
    "ci_instanceoutput",
)


def _all_files(project: Path) -> list[Path]:
    found = (path for path in (project / FOLDER).rglob("*") if path.is_file() and path.parent.name != "examples")
    return sorted(path for path in found if not path.name.startswith((".", "~$")))


def files(project: Path) -> list[Path]:
    return [path for path in _all_files(project) if path.suffix.lower() in SUFFIXES]


def is_table(path: Path) -> bool:
    """Whether a file's name says which of the registry's tables it holds."""
    return path.suffix.lower() in (*TEXTS, *WORKBOOKS) and any(is_kind(path, kind) for kind in KINDS)


def unread(project: Path, with_rows: Collection[str]) -> list[str]:
    """A sentence about the files that are no registry table, if there are any. `with_rows` are known to be tables."""
    paths = (path.relative_to(project) for path in _all_files(project) if not is_table(path))
    names = [
        path.as_posix().encode("utf-8", "replace").decode()
        for path in paths
        if path.as_posix() not in with_rows and not any(part.startswith(".") for part in path.parts)
    ]
    if not names:
        return []
    listed = ", ".join(names[:10]) + f" and {len(names) - 10:,} more" * (len(names) > 10)
    return [
        f"Not read as a registry table: {listed}. A table is a CSV file, workbook or sheet that is named for its kind, "
        f"such as points-east.csv. The kinds are {', '.join(KINDS)}. Rename the file, or move it out of {FOLDER}/."
    ]


def is_kind(path: Path, kind: str) -> bool:
    """
    >>> [is_kind(Path(name), "energy_model") for name in ("Energy model.csv", "energy_model-east.xlsx", "energy.csv")]
    [True, True, False]
    """
    return bool(re.match(kind.replace("_", "[ _-]?") + r"(?![^\W_])", path.stem, re.IGNORECASE))


def mentions(project: Path, *kinds: str) -> bool:
    """Whether any file may hold rows of these kinds. A CSV file with only its header line does not."""
    for path in files(project):
        if path.suffix.lower() in WORKBOOKS or path.suffix.lower() in kinds:
            return True
        if any(is_kind(path, kind) for kind in kinds) and len(path.read_bytes().strip().splitlines()) > 1:
            return True
    return False


def digest(paths: list[Path], *also: str) -> str:
    """Changes whenever one of the files does."""
    total = hashlib.sha256("\0".join(also).encode())
    for path in paths:
        total.update(f"\0{path.name}\0".encode() + path.read_bytes())
    return total.hexdigest()[:16]


def with_own_registry(settings: Settings, place: Path) -> Settings:
    """The same project in a new folder, where the registry is a copy that may be edited, and all else is a link."""
    (place / FOLDER).mkdir(parents=True)
    for entry in settings.folder.iterdir():
        if entry.name != FOLDER:
            (place / entry.name).symlink_to(entry)
    for file in files(settings.folder):
        (copy := place / file.relative_to(settings.folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return replace(settings, folder=place)


def current_digest(settings: Settings) -> str:
    return digest(files(settings.folder), settings.timezone, settings.registry_encoding)
