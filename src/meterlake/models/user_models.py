"""The project's own models and checks: reads their files and headers, and puts the models in order."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from meterlake.config.mapping import table_name
from meterlake.core.clock import DAY, GRIDS, HOUR, to_duration
from meterlake.core.errors import ModelError, suggest
from meterlake.models import files
from meterlake.models.files import ModelFile
from meterlake.models.library import Model, tables_read
from meterlake.storage.state import LakeState
from meterlake.storage.tables import LAYER_KEYS

LAYER = "models"
_FIELDS = ("key", "time", "grain", "look-back", "look-ahead", "scope", "meaning", "check", "daily", "blocking")
_GRAINS = {"minute": "1min", "hour": "1h", "day": "1d", "month": "1mo"} | {grid: grid for grid in GRIDS}


@dataclass(frozen=True)
class UserModel(Model):
    place: str = ""
    digest: str = ""
    is_check: bool = False
    is_python: bool = False
    key: tuple[str, ...] = ()
    time: str = ""
    """Empty for a model that is always computed whole."""
    grain: str = ""
    look_back: int = 0
    look_ahead: int = 0
    scope: tuple[str, ...] = ()
    """The key columns within which its rows depend on each other."""

    def error(self, cause: str, remedy: str = "Correct the file; its table stays as it was until then.") -> ModelError:
        return ModelError(cause, self.place, remedy)


def _inputs(file: ModelFile, python: bool) -> list[str]:
    import duckdb
    import sqlglot

    try:
        if python:
            functions = {
                node.name.lower(): node for node in ast.parse(file.text).body if isinstance(node, ast.FunctionDef)
            }
            if not (function := functions.get(file.name) or functions.get("model")):
                raise ModelError(
                    f"There is no function {file.name}", file.place, "Its arguments name the tables that it reads."
                )
            return [argument.arg for argument in function.args.args]
        statements = duckdb.extract_statements(file.text)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise ModelError("A model or check is one SELECT", file.place, "Use WITH for its steps.")
        return tables_read(file.query)
    except (SyntaxError, duckdb.Error, sqlglot.errors.SqlglotError) as error:
        raise ModelError(f"It does not parse: {error}", file.place, "Correct it.") from error


def _reach(text: str) -> int:
    """A day back may be 25 hours."""
    length = to_duration(text or 0)
    return length + HOUR * (length >= DAY)


def _declared(file: ModelFile) -> dict[str, Any]:
    def refuse(cause: str, remedy: str) -> ModelError:
        return ModelError(cause, file.place, remedy)

    header = {re.sub(r"^look[ _]?(back|ahead)$", r"look-\1", name): value for name, value in file.header.items()}
    for name in header.keys() - set(_FIELDS):
        if not name.startswith("column ") and (hint := suggest(name, _FIELDS[:6])):
            raise refuse(f'"{name}" in the header looks like a misspelling', hint.strip())
    if "time" not in header:
        if header.keys() & {"look-back", "look-ahead", "scope"}:
            raise refuse("The header has no Time", "Name the time column, or leave the header out to compute it whole.")
        return {}
    key = tuple(name.lower() for name in re.split(r"[,\s]+", header.get("key", "")) if name)
    grain = _GRAINS.get(re.sub(r"^1 |\.$", "", header.get("grain", "").lower()))
    points = [
        names for columns in LAYER_KEYS.values() if set(names := tuple(column.name for column in columns)) <= set(key)
    ]
    scopes = {"all": (), "building": ("building",) if "building" in key else None, "point": next(iter(points), None)}
    if not grain:
        raise refuse("The header has a Time, but no Grain that is a grid", f"Use one of {', '.join(GRIDS)}.")
    if (scope := scopes.get(header.get("scope", "all").lower())) is None:
        raise refuse(
            "Scope is not point, building or all, or Key lacks its columns",
            "For point, Key has building, meter, funcid.",
        )
    try:
        reach = {f"look_{side}": _reach(header.get(f"look-{side}", "")) for side in ("back", "ahead")}
    except ValueError as problem:
        raise refuse(str(problem), "Correct the header.") from problem
    return {"key": key, "time": header["time"].lower(), "grain": grain, "scope": scope, **reach}


def read(path: Path, project: Path, known: dict[str, list[str]]) -> UserModel:
    """`known` has what files read, by digest, and gains this one."""
    place, python = str(path.relative_to(project)), path.suffix.lower() == ".py"
    try:
        file = ModelFile(table_name(path.stem), path.parent.name, path.read_text("utf-8-sig"), place)
    except (ValueError, UnicodeError) as problem:
        raise ModelError(str(problem), place, "A model's file is UTF-8, and named after its table.") from problem
    is_check = "checks" in path.relative_to(project).parts
    if is_check and python:
        raise ModelError("A check is a query", place, "Make it a model, and check that with SQL.")
    if file.digest not in known:
        known[file.digest] = _inputs(file, python)
    facts: dict[str, Any] = {"place": place, "digest": file.digest, "is_check": is_check, "is_python": python}
    return UserModel(
        file.name,
        LAYER,
        file.text if python else file.query,
        tuple(known[file.digest]),
        file.header,
        **facts,
        **_declared(file),
    )


def load(project: Path, state: LakeState) -> tuple[list[UserModel], list[ModelError]]:
    """Those that can be read, each after those that it reads; and what is wrong with the others."""
    found: dict[tuple[bool, str], UserModel] = {}
    errors, known = [], dict(state.user_inputs)
    for path in files.own_paths(project):
        try:
            own = read(path, project, known)
            if (twin := found.setdefault((own.is_check, own.name), own)) is not own:
                raise own.error(f"{twin.place} has the same name", "Rename one.")
        except ModelError as error:
            errors.append(error)
    state.user_inputs = {own.digest: known[own.digest] for own in found.values()}
    waiting = dict(found)
    ordered: list[UserModel] = []
    while ready := [key for key, own in waiting.items() if not any((False, name) in waiting for name in own.inputs)]:
        ordered += map(waiting.pop, ready)
    names = ", ".join(own.name for own in waiting.values())
    return ordered, errors + [
        own.error(f"These read each other in a circle, or one that does: {names}") for own in waiting.values()
    ]
