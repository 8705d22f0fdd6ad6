"""The lake's tables and checks, and what each is made from: what an orchestrator shows."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass, replace

from meterlake.checks.integrity import AUDITS
from meterlake.core.clock import to_datetime
from meterlake.models.library import Library, Model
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


_AUDITED = {AUDITS[0]: "No key and time has two rows.", AUDITS[1]: "Usage adds up, from the readings to the month."}


def of(snapshot: Snapshot) -> Graph:
    base, zone = snapshot.state.grid, snapshot.state.timezone
    library, readings, fjd = Library(replace(snapshot.state)), ("original", "point_settings"), tables.fjd(base)
    days = {"original": tables.ORIGINAL.name, "fjd": fjd.name} | {
        layer: tables.figures(layer, base).name for layer in tables.LAYER_KEYS
    }
    by_code = (
        ("intake", (), (tables.DELIVERIES,)),
        ("intake", ("deliveries",), (tables.QUARANTINE,)),
        ("registry", (), (tables.POINT_SETTINGS, tables.SWAPS, tables.REPAIRS, tables.FORMULAS)),
        ("original", ("deliveries",), (tables.ORIGINAL, tables.ORIGINAL_TEXT)),
        ("fjd", (*readings, "swaps", "repairs"), (tables.VERDICTS,)),
        ("fjd", (*readings, tables.VERDICTS.name), (fjd, tables.statinst(base))),
        ("servicedata", (fjd.name,), (tables.states(base),)),
    )
    nodes = {
        table.name: Node(table, layer, inputs, "python", table.name in days.values())
        for layer, inputs, own in by_code
        for table in own
    }
    for name, model in library.models.items():
        if name in library.stored:
            inputs = tuple(read for read in model.inputs if read in nodes)
            nodes[name] = Node(library.stored[name], model.layer, inputs, "sql", name in days.values(), model.sql)
    for name in snapshot.state.raw_tables:
        nodes[name] = Node(snapshot.tables[name].table, "original", ("deliveries",), "python")
    for name, declaration in declared(snapshot.state).items():
        # Master data may refer to each other, and a graph of assets cannot run in a circle.
        masters = {
            one.references for one in declaration.fields.values() if one.references and not declaration.is_master
        }
        nodes[name] = Node(declaration.table, "submissions", ("deliveries", *sorted(masters)), "python")
    for layer, inputs, table in (
        ("registry", (), tables.ACCOUNTS),
        ("tenantdata", ("accounts", *list(days.values())[3:]), tables.CHARGES),
        ("tenantdata", ("charges_1d",), tables.COST),
        ("tenantdata", ("cost",), tables.ISSUED),
    ):
        nodes[table.name] = Node(table, layer, inputs, "python")
    views = {view.name: view.inputs for view in snapshot.state.views}

    def behind(names: Iterable[str]) -> tuple[str, ...]:
        found = (read for name in names for read in (behind(views[name]) if name in views else [name]))
        return tuple(name for name in dict.fromkeys(found) if name in nodes or name in snapshot.state.user_tables)

    for name, facts in snapshot.state.user_tables.items():
        lineage = tuple((column, tuple((table, read) for table, read in origins)) for column, origins in facts.lineage)
        nodes[name] = Node(
            snapshot.tables[name].table,
            "models",
            behind(facts.inputs),
            "polars" if facts.python else "sql",
            False,
            facts.sql,
            lineage,
        )
    guarded = days | {"intake": tables.DELIVERIES.name}
    checks = [
        Check(name, layer, table, True, True, about)
        for layer, table in days.items()
        for name, about in _AUDITED.items()
        if (layer, name) != ("original", AUDITS[1])
    ]
    checks += [
        Check(
            one.name,
            one.layer,
            one.header.get("table") or guarded[one.layer],
            one.says("daily"),
            one.says("blocking"),
            one.comment,
        )
        for one in library.checks
    ]
    checks.append(
        Check("formulas", "objectdata", tables.FORMULAS.name, False, True, "Every formula in the registry compiles.")
    )
    checks.append(Check("checksums", "intake", tables.DELIVERIES.name, False, True, "Files match their checksums."))
    checks.append(
        Check("own_models", "models", tables.FORMULAS.name, False, True, "Every model and check in sql/ runs.")
    )
    for name, check in snapshot.state.user_checks.items():
        own = Model(name, "models", "", (), check.header)
        checks.append(
            Check(
                name,
                "models",
                (*behind(check.inputs), "deliveries")[0],
                own.says("daily"),
                own.says("blocking"),
                own.comment,
            )
        )
    times = [file.first_time for table in days.values() for file in snapshot.tables[table].files]
    return Graph(
        zone,
        to_datetime(min(times, default=snapshot.state.clock), zone).date(),
        nodes,
        checks,
        snapshot.state.fresh_seconds,
        snapshot.state.schedules_digest,
    )
