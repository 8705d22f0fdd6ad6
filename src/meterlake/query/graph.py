"""The lake's tables and checks, and what each is made from: what an orchestrator shows."""

import datetime as dt
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from meterlake.checks import integrity
from meterlake.core.clock import to_datetime
from meterlake.models import submission_checks, user_models
from meterlake.models.library import Library, Model
from meterlake.pipeline import stages
from meterlake.registry.declarations import declared
from meterlake.storage import tables
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import Table


@dataclass(frozen=True)
class Node:
    table: Table
    layer: str
    inputs: tuple[str, ...]
    kind: str
    """sql, polars or python."""
    daily: bool = False
    """Whether it stands for its layer day by day."""
    sql: str = ""
    lineage: tuple[tuple[str, tuple[tuple[str, str], ...]], ...] = ()
    """For each column, the tables and columns that it is computed from."""


@dataclass(frozen=True)
class Check:
    name: str
    layer: str
    table: str
    daily: bool
    blocking: bool
    description: str


@dataclass(frozen=True)
class Graph:
    zone: str
    first_day: dt.date
    nodes: dict[str, Node]
    checks: list[Check]
    fresh_seconds: int
    settings: str
    """Changes with the settings that schedules are made from."""


def _declared_nodes(snapshot: Snapshot, library: Library) -> Iterator[Node]:
    """Each table with all that its stage or model says it reads, views and supporting tables included."""
    state = snapshot.state
    for stage in stages.all_stages(state.grid):
        reads = (*(table.name for table in stage.reads), *stage.reads_views)
        for layer, outputs in stage.outputs.items():
            yield from (Node(table, layer, reads, "python") for table in outputs)
    for name, model in library.models.items():
        if name in library.stored:
            yield Node(library.stored[name], model.layer, model.inputs, "sql", sql=model.sql)
    delivered = tuple(table.name for table in stages.LOADING.reads)
    for name in state.raw_tables:
        yield Node(snapshot.tables[name].table, "original", delivered, "python")
    for declaration in declared(state).values():
        # Master data may refer to each other, and a graph of assets cannot have a cycle.
        fields = () if declaration.is_master else declaration.fields.values()
        masters = sorted({field.references for field in fields if field.references})
        yield Node(declaration.table, submission_checks.LAYER, (*delivered, *masters), "python")
    for name, built in state.user_tables.items():
        lineage = tuple((column, tuple((table, read) for table, read in origins)) for column, origins in built.lineage)
        kind = "polars" if built.python else "sql"
        yield Node(
            snapshot.tables[name].table, user_models.LAYER, tuple(built.inputs), kind, sql=built.sql, lineage=lineage
        )


class _Lineage:
    """Follows views down to the tables that are nodes of the graph."""

    def __init__(self, library: Library, nodes: Iterable[str]) -> None:
        self.views = {view.name: view.inputs for view in library.views}
        self.nodes = set(nodes)

    def behind(self, names: Iterable[str]) -> tuple[str, ...]:
        found = (read for name in names for read in (self.behind(self.views[name]) if name in self.views else [name]))
        return tuple(name for name in dict.fromkeys(found) if name in self.nodes)


def _checks(snapshot: Snapshot, library: Library, lineage: _Lineage, daily: dict[str, str]) -> Iterator[Check]:
    """`daily` names the table that stands for each layer."""

    def of_model(model: Model, table: str) -> Check:
        return Check(model.name, model.layer, table, model.says("daily"), model.says("blocking"), model.comment)

    for layer, table in daily.items():
        for name in integrity.audits_of(layer):
            yield Check(name, layer, table, daily=True, blocking=True, description=integrity.AUDITS[name])
    guarded = daily | {"intake": tables.DELIVERIES.name}
    for model in library.checks:
        yield of_model(model, model.header.get("table") or guarded[model.layer])
    for check in stages.CHECKS:
        yield Check(
            check.name, check.layer, check.table.name, daily=False, blocking=True, description=check.description
        )
    for name, user_check in snapshot.state.user_checks.items():
        table = next(iter(lineage.behind(user_check.inputs)), tables.DELIVERIES.name)
        yield of_model(Model(name, user_models.LAYER, "", (), user_check.header), table)


def of(snapshot: Snapshot) -> Graph:
    state = snapshot.state
    library = Library(state)
    daily = {layer: table.name for layer, table in stages.daily_tables(state.grid).items()}
    nodes = {node.table.name: node for node in _declared_nodes(snapshot, library)}
    lineage = _Lineage(library, nodes)
    for name, node in nodes.items():
        inputs = tuple(read for read in lineage.behind(node.inputs) if read != name)
        nodes[name] = replace(node, inputs=inputs, daily=name in daily.values())
    times = [file.first_time for table in daily.values() for file in snapshot.tables[table].files]
    return Graph(
        zone=state.timezone,
        first_day=to_datetime(min(times, default=state.clock), state.timezone).date(),
        nodes=nodes,
        checks=list(_checks(snapshot, library, lineage, daily)),
        fresh_seconds=state.fresh_seconds,
        settings=state.schedules_digest,
    )
