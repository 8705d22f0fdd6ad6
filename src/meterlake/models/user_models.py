"""The user's models and checks: reads their files and headers, and puts the models in order."""

import ast
import glob
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from meterlake.config.mapping import table_name
from meterlake.core.clock import DAY, FOREVER, GRIDS, HOUR, to_duration
from meterlake.core.errors import ModelError, suggest
from meterlake.models import files, outside, sql_reads
from meterlake.models.files import ModelFile
from meterlake.models.library import Model
from meterlake.models.sql_reads import ReadsCache
from meterlake.storage.schema import Table
from meterlake.storage.state import OutsideInputs, Reads
from meterlake.storage.tables import LAYER_KEYS
from meterlake.storage.views.catalog import literal

LAYER = "models"
_BUILD_FIELDS = ("key", "time", "grain", "look-back", "look-ahead", "scope", "upstream")
"""The header's fields that change how a model is built, so that a misspelling of one is refused."""
_FIELDS = (*_BUILD_FIELDS, "meaning", "check", "daily", "blocking")
_ASSET_KEY = re.compile(r"[\w.-]+(/[\w.-]+)*")
_READS_VERSION = 2
"""Raise this when `Reads` comes to hold more, so that what a lake has stored about a file is found again."""
_GRAINS = {"minute": "1min", "hour": "1h", "day": "1d", "month": "1mo"} | {grid: grid for grid in GRIDS}


@dataclass(frozen=True)
class UserModel(Model):
    reads: Reads = field(default_factory=lambda: Reads({}, [], []))
    place: str = ""
    project: Path = Path()
    """The folder that it was loaded from, against which its relative paths are resolved."""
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
    upstream: tuple[str, ...] = ()
    """The keys of the user's own Dagster assets that it depends on, with / between their parts."""
    table: Table | None = None
    """A built-in model's declared table. That of a user's model follows from its result."""
    until: int = FOREVER
    """It is given no time series from this instant on."""

    @property
    def is_by_meter(self) -> bool:
        """Whether its header says that no row depends on another meter."""
        return self.scope[:2] == ("building", "meter")

    def error(self, cause: str, remedy: str = "Correct the file; its table stays as it was until then.") -> ModelError:
        return ModelError(cause, self.place, remedy)

    def files_named(self) -> OutsideInputs:
        """What its SQL reads outside the lake, as that is now. What a Polars model reads shows only as it runs."""
        patterns = (outside.pattern_of(self.project, path) for _, _, path in self.reads.files)
        return OutsideInputs(outside.stamps(self.project, patterns), self.reads.unwatched)


def _decimals(tree: ast.AST) -> list[int]:
    """The numbers of decimal places in a Polars model's calls of `round`."""
    found = set()
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute) and call.func.attr == "round":
            given = [*call.args, *(keyword.value for keyword in call.keywords), ast.Constant(0)][0]
            if isinstance(given, ast.Constant) and isinstance(given.value, int):
                found.add(given.value)
    return sorted(found)


def _python_reads(file: ModelFile) -> Reads:
    try:
        tree = ast.parse(file.text)
    except SyntaxError as error:
        raise ModelError(f"It does not parse: {error}", file.place, "Correct it.") from error
    functions = {node.name.lower(): node for node in tree.body if isinstance(node, ast.FunctionDef)}
    if not (function := functions.get(file.name) or functions.get("model")):
        raise ModelError(
            f"There is no function {file.name}", file.place, "Its arguments name the tables that it reads."
        )
    calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    methods = {called.attr for called in calls if isinstance(called, ast.Attribute)}
    volatile = sorted(methods & sql_reads.VOLATILE)  # Such as datetime.now() and date.today().
    return Reads({argument.arg: None for argument in function.args.args}, volatile, _decimals(tree))


def _query_reads(file: ModelFile) -> Reads:
    import duckdb
    import sqlglot

    try:
        statements = duckdb.extract_statements(file.text)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise ModelError("A model or check is one SELECT", file.place, "Use WITH for its steps.")
        reads = sql_reads.parse(file.query)
        if "query" in reads.functions:
            raise ModelError("query() hides which tables are read", file.place, "Write its text as a subquery.")
        return reads
    except (duckdb.Error, sqlglot.errors.SqlglotError) as error:
        raise ModelError(f"It does not parse: {error}", file.place, "Correct it.") from error


def _reach(text: str) -> int:
    """A look-back or look-ahead. One of a day or more gains an hour, since a local day may have 25."""
    length = to_duration(text or 0)
    return length + HOUR * (length >= DAY)


def _upstream(model: UserModel) -> tuple[str, ...]:
    """The asset keys in the header's `Upstream`, each once."""
    if "upstream" not in model.header:
        return ()
    if model.is_check:
        raise model.error("A check cannot have an Upstream", "Put that line in the model that the check reads.")
    keys = [key.strip() for key in model.header["upstream"].split(",")]
    for key in keys:
        if not _ASSET_KEY.fullmatch(key):
            raise model.error(
                f'"{key}" in the header\'s Upstream is not an asset key',
                "Put commas between keys and / between a key's parts, as in Upstream: raw/budget, weather.",
            )
    return tuple(dict.fromkeys(keys))


def _with_header(model: UserModel) -> UserModel:
    """The model with the upstream assets, key, time, grain, scope and reach that its header declares."""
    model = replace(model, upstream=_upstream(model))
    header = {re.sub(r"^look[ _]?(back|ahead)$", r"look-\1", name): value for name, value in model.header.items()}
    for name in header.keys() - set(_FIELDS):
        if not name.startswith("column ") and (hint := suggest(name, _BUILD_FIELDS)):
            raise model.error(f'"{name}" in the header looks like a misspelling', hint.strip())
    if "time" not in header:
        if header.keys() & {"look-back", "look-ahead", "scope"}:
            raise model.error(
                "The header has no Time", "Name the time column, or leave the header out to compute it whole."
            )
        return model
    key = tuple(name.lower() for name in re.split(r"[,\s]+", header.get("key", "")) if name)
    grain = _GRAINS.get(re.sub(r"^1 |\.$", "", header.get("grain", "").lower()))
    points = [
        names for columns in LAYER_KEYS.values() if set(names := tuple(column.name for column in columns)) <= set(key)
    ]
    scopes = {
        "all": (),
        "building": ("building",) if "building" in key else None,
        "point": next(iter(points), None),
        "key": key,
    }
    if not grain:
        raise model.error("The header has a Time, but no Grain that is a grid", f"Use one of {', '.join(GRIDS)}.")
    if (scope := scopes.get(header.get("scope", "all").lower())) is None:
        raise model.error(
            "Scope is not point, building, key or all, or Key lacks its columns",
            "For point, Key has building, meter, funcid.",
        )
    try:
        look_back = _reach(header.get("look-back", ""))
        look_ahead = _reach(header.get("look-ahead", ""))
    except ValueError as problem:
        raise model.error(str(problem), "Correct the header.") from problem
    return replace(
        model,
        key=key,
        time=header["time"].lower(),
        grain=grain,
        scope=scope,
        look_back=look_back,
        look_ahead=look_ahead,
    )


def _in_project(model: UserModel, project: Path) -> UserModel:
    """The model with its query's relative paths made absolute. DuckDB would look in the working directory first."""
    sql = model.sql
    for begin, end, path in reversed(model.reads.files):
        if not os.path.isabs(os.path.expanduser(path)):
            sql = sql[:begin] + literal(os.path.join(glob.escape(str(project)), path)) + sql[end:]
    return replace(model, project=project, sql=sql)


def read(path: Path, project: Path, cache: ReadsCache) -> UserModel:
    place, python = str(path.relative_to(project)), path.suffix.lower() == ".py"
    try:
        file = ModelFile(table_name(path.stem), path.parent.name, path.read_text("utf-8-sig"), place)
    except (ValueError, UnicodeError) as problem:
        raise ModelError(str(problem), place, "A model's file is UTF-8, and named after its table.") from problem
    is_check = "checks" in path.relative_to(project).parts
    if is_check and python:
        raise ModelError("A check is a query", place, "Make it a model, and check that with SQL.")
    return _in_project(of_file(file, python, is_check, cache), project.absolute())


def of_file(file: ModelFile, python: bool, is_check: bool, cache: ReadsCache) -> UserModel:
    # A Python file's name picks its function, so the text alone does not say what it reads.
    named_text = f"{_READS_VERSION} {Path(file.place).name}\n{file.text}"
    reads = cache.get(named_text) or cache.keep(named_text, _python_reads(file) if python else _query_reads(file))
    model = UserModel(
        file.name,
        LAYER,
        file.text if python else file.query,
        tuple(reads.tables),
        file.header,
        reads=reads,
        place=file.place,
        digest=file.digest,
        is_check=is_check,
        is_python=python,
    )
    return _with_header(model)


class Loaded(NamedTuple):
    models: list[UserModel]
    """The models and checks that can be run, each after those that it reads."""
    errors: list[ModelError]
    """What is wrong with the other files."""


def load(project: Path, cache: ReadsCache) -> Loaded:
    """Read the project's sql folder."""
    found: dict[tuple[bool, str], UserModel] = {}
    errors = []
    for path in files.user_model_paths(project):
        try:
            model = read(path, project, cache)
            if (twin := found.setdefault((model.is_check, model.name), model)) is not model:
                raise model.error(f"{twin.place} has the same name", "Rename one.")
        except ModelError as error:
            errors.append(error)
    waiting = dict(found)
    ordered: list[UserModel] = []

    def is_ready(model: UserModel) -> bool:
        return not any((False, name) in waiting for name in model.inputs)

    while ready := [key for key, model in waiting.items() if is_ready(model)]:
        ordered += map(waiting.pop, ready)
    names = ", ".join(model.name for model in waiting.values())
    errors += [
        model.error(f"These read each other in a circle, or one that does: {names}") for model in waiting.values()
    ]
    return Loaded(ordered, errors)
