"""Writes the files of a new project, and adds a source to its settings."""

import re
import shutil
from pathlib import Path

from meterlake.config import options, settings
from meterlake.config.mapping import Mapping
from meterlake.core.clock import AUTO_GRID, BASE_GRIDS
from meterlake.core.errors import UsageError
from meterlake.core.resources import packaged
from meterlake.storage.stores.object_store import save


def create(folder: Path, timezone: str | None, grid: str, template: str = "new") -> None:
    if (folder / settings.FILE).exists() or folder.is_file():
        raise UsageError("There is a project or a file here already", str(folder), "Choose another folder.")
    if timezone is None:
        import tzlocal

        timezone = tzlocal.get_localzone_name() or "UTC"
    try:
        timezone, grid = options.zone(timezone), options.one_of(AUTO_GRID, *BASE_GRIDS)(grid)
    except ValueError as problem:
        raise UsageError(str(problem), "", "Correct --timezone or --grid.") from problem
    for name in (settings.INBOX, "registry", "sql/checks"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    source = packaged("data") / template
    for file in (path for path in source.rglob("*") if path.is_file() and "__pycache__" not in path.parts):
        if file.name != settings.FILE and not (target := folder / file.relative_to(source)).exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    text = (source / settings.FILE).read_text("utf-8").replace('timezone = "UTC"', f'timezone = "{timezone}"')
    save(folder / settings.FILE, re.sub(r'(?m)^grid = "\w+"', f'grid = "{grid}"', text).encode())


def save_source(folder: Path, name: str, mapping: Mapping) -> None:
    """Keep a mapping as a source, whose files go into inbox/NAME unless it already has a path."""
    import tomlkit

    settings.check_name(name, "--save")
    document = tomlkit.parse((folder / settings.FILE).read_text("utf-8-sig"))
    sources = document.setdefault("sources", tomlkit.table(is_super_table=True))
    kept = {key: value for key, value in sources.get(name, {}).items() if key not in options.names(Mapping)}
    sources[name] = kept | mapping.settings()
    save(folder / settings.FILE, tomlkit.dumps(document).encode())
    if "path" not in kept and name != settings.INBOX:
        (folder / settings.INBOX / name).mkdir(parents=True, exist_ok=True)
