"""The built-in models of one lake: each file once for every grid and layer that it serves, in dependency order."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from graphlib import TopologicalSorter
from itertools import pairwise

from meterlake.core.clock import AUTO_GRIDS, grids_from
from meterlake.models import files
from meterlake.models import submission_checks as submitted
from meterlake.models.files import ModelFile
from meterlake.storage import tables
from meterlake.storage.state import LakeState, View
from meterlake.storage.views.catalog import identifier, literal


@dataclass(frozen=True)
class Model:
    name: str
    layer: str
    sql: str
    inputs: tuple[str, ...]
    header: dict[str, str] = field(default_factory=dict)

    def says(self, name: str) -> bool:
        return self.header.get(name, "no").lower() in ("yes", "true")

    @property
    def comment(self) -> str:
        # A built-in model's grain is a sentence. In the user's models it is only the name of a grid.
        names = ("check", "meaning") if "time" in self.header else ("check", "grain", "meaning")
        parts = (self.header[name] for name in names if name in self.header)
        return " ".join(part[:1].upper() + part[1:] for part in parts)

    def as_view(self) -> View:
        columns = {
            name.removeprefix("column "): text for name, text in self.header.items() if name.startswith("column ")
        }
        return View(self.name, self.sql, list(self.inputs), self.comment, columns)


@cache
def tables_read(sql: str, tolerant: bool = False) -> tuple[str, ...]:
    """The tables that a query reads, including those that it hands to a table macro."""
    import sqlglot
    from sqlglot import exp

    try:
        tree = sqlglot.parse_one(sql, dialect="duckdb")
    except sqlglot.errors.SqlglotError:
        if tolerant:
            return ()
        raise
    ctes = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
    names = {table.name for table in tree.find_all(exp.Table)}
    for call in tree.find_all(exp.Anonymous):
        if call.name == "weighted_sums":
            names |= {argument.name for argument in call.expressions if isinstance(argument, exp.Column)}
    return tuple(sorted({name.lower() for name in names} - ctes - {""}))


def _renamed(grids: dict[str, str], layer: str, text: str) -> str:
    text = re.sub(r"(?<=[_'])(1d|1h|15min)\b", lambda found: grids.get(found[1], found[1]), text)
    if layer:
        key = ", ".join(column.name for column in tables.LAYER_KEYS[layer])
        text = re.sub(r"(?m)^-- Layers:.*\n", "", text)
        text = text.replace("servicedata", layer).replace("building, meter, funcid", key)
    return text


def _renamings(file: ModelFile, base: str, finer: list[str]) -> Iterator[tuple[str, Callable[[str], str]]]:
    """A file is written for the grid 1d, with 1h as the next finer one and 15min as the base."""
    names, serves = grids_from(base), file.header.get("grids")
    choices: list[dict[str, str]] = [{"15min": base} if serves == "base" else {}]
    if serves == "base and finer":
        choices = [{"15min": grid} for grid in (base, *finer)]
    if serves == "spread":
        choices = [{"15min": grid, "1h": coarser} for grid, coarser in pairwise(AUTO_GRIDS)]
    if serves in ("all", "coarser"):
        choices = [
            {"1d": grid, "1h": names[at - 1], "15min": base} for at, grid in enumerate(names) if at or serves == "all"
        ]
    for layer in re.split(r",\s*", file.header.get("layers", "")):
        for grids in choices:
            yield layer or file.header.get("layer", file.folder), partial(_renamed, grids, layer)


def with_user_columns(points: Model, columns: dict[str, str]) -> Model:
    """Show the user's columns of the registry in `points`. `area` and `description` there win over what was sent."""
    taken = {column.name for table in (tables.POINT_SETTINGS, tables.POINT_ACTIVITY) for column in table.stored}
    replaced, added, header = [], [], dict(points.header)
    for name, kind in columns.items():
        pointer = "/" + name.replace("~", "~0").replace("/", "~1")
        value = f"nullif(json_extract_string(extra, {literal(pointer)}), '')"
        if name.lower() in ("area", "description"):
            replaced.append(f"coalesce({value}, {name.lower()}) AS {name.lower()}")
        else:
            shown = f"{name}_registry" if name.lower() in taken else name
            added.append(f", TRY_CAST({value} AS {kind}) AS {identifier(shown)}")
            header[f"column {shown}"] = "From the registry."
    changes = f" REPLACE ({', '.join(replaced)})" if replaced else ""
    return replace(
        points, sql=f"SELECT * EXCLUDE (extra){changes}{''.join(added)} FROM (\n{points.sql}\n)", header=header
    )


def _of_submissions(query: submitted.Query) -> Model:
    return Model(query.name, submitted.LAYER, query.sql, query.inputs, query.header)


class Library:
    def __init__(self, state: LakeState) -> None:
        known = state.builtin_inputs
        self.file_inputs = {
            file.digest: known[file.digest] if file.digest in known else list(tables_read(file.query))
            for file in files.built_in()
        }
        """What each file reads, by its digest. A build saves this in the state, since loading sqlglot is slow."""
        models, checks = {}, []
        self.spreads: list[Model] = []
        """What is added to a table for the points that are stored on a coarser grid."""
        for file in files.built_in():
            for layer, rename in _renamings(file, state.grid, state.finer_grids):
                inputs = tuple(dict.fromkeys(map(rename, self.file_inputs[file.digest])))
                model = Model(rename(file.name), layer, rename(file.query), inputs, file.header)
                if file.folder == "checks":
                    checks.append(model)
                elif file.folder == "spread":
                    self.spreads += [model] * state.auto_grid
                else:
                    models[model.name] = model
        models |= {view.name: _of_submissions(view) for view in submitted.views(state)}
        models["points"] = with_user_columns(models["points"], state.point_columns)
        graph = {name: [read for read in model.inputs if read != name] for name, model in models.items()}
        self.models = {name: models[name] for name in TopologicalSorter(graph).static_order() if name in models}
        derived = tables.derived_in(state)
        self.stored = {table.name: table for table in (*tables.KEPT, *derived)}
        self.checks = [check for check in checks if all(name in models or name in self.stored for name in check.inputs)]
        self.checks += map(_of_submissions, submitted.checks(state))

    @property
    def views(self) -> list[Model]:
        return [model for model in self.models.values() if model.header.get("kind") == "view"]

    @property
    def shared_views(self) -> set[str]:
        """The small views that several checks read."""
        return {view.name for view in self.views if view.says("shared")}

    def built(self, *layers: str) -> list[Model]:
        """The models of these layers that are stored and computed key by key."""
        stored = (model for model in self.models.values() if model.name in self.stored and "runs" not in model.header)
        return [model for model in stored if model.layer in layers]
