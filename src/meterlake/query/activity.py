"""What a lake has built since a version, and what it holds back, table by table and day by day."""

import datetime as dt
from collections import defaultdict
from typing import NamedTuple

from meterlake.checks.integrity import UNIQUE
from meterlake.core import day_ranges
from meterlake.models import user_models
from meterlake.pipeline import stages
from meterlake.query.graph import Graph
from meterlake.query.reader import Connection
from meterlake.storage import log, tables
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.views.catalog import identifier

MOST_RECORDS_READ = 200
"""With more commits than this to catch up on, every table counts as changed, which is quicker than reading them."""

Part = dt.date | None
"""A day of a table that is built day by day; None stands for the whole of any other."""
Parts = dict[str, set[Part]]
_READINGS = (tables.ORIGINAL.name, tables.ORIGINAL_TEXT.name)
_FINDINGS = (tables.SCREENING.name, tables.VERDICTS.name)
"""These have rows only where something was found, and are built with the days of fjd."""


class Hold(NamedTuple):
    """Why some parts of a table are not up to date."""

    reason: str
    parts: set[Part]


def _days(connection: Connection, query: str, *parameters: object) -> set[Part]:
    return {day for (day,) in connection.execute(query, parameters).fetchall()}


def _days_of(connection: Connection, table: str) -> set[Part]:
    return _days(connection, f"SELECT DISTINCT day FROM {identifier(table)}")


def _changed_tables(store: ObjectStore, since: int, snapshot: log.Snapshot) -> set[str]:
    if snapshot.version - since > MOST_RECORDS_READ or not store.exists(log.record_path(since + 1)):
        return set(snapshot.tables)
    records = (log.read_record(store, log.record_path(version)) for version in range(since + 1, snapshot.version + 1))
    return {name for record in records if "compacted_in" not in record.state for name in record.tables}


def _all_parts(connection: Connection, snapshot: log.Snapshot, graph: Graph) -> Parts:
    stored = (name for name in graph.nodes if name in snapshot.tables)
    return {name: _days_of(connection, name) if graph.nodes[name].daily else {None} for name in stored}


def _parts_since(connection: Connection, store: ObjectStore, snapshot: log.Snapshot, graph: Graph, since: int) -> Parts:
    parts: Parts = defaultdict(set)
    query = "SELECT table_name, days, first_time::DATE, last_time::DATE FROM compute_log WHERE version > ?"
    for name, days, first, last in connection.execute(query, [since]).fetchall():
        if name in graph.nodes and graph.nodes[name].daily:
            parts[name].update(day_ranges.between(first, last) if days is None else day_ranges.from_text(days))
    for name in _changed_tables(store, since, snapshot) & graph.nodes.keys():
        if not graph.nodes[name].daily:
            parts[name].add(None)
        elif name in _READINGS and snapshot.tables[name].rows:
            audited = "SELECT day FROM checks WHERE check_name = ? AND layer = 'original' AND daily AND version > ?"
            parts[name] = _days(connection, audited, UNIQUE, since)
    return parts


def built(connection: Connection, store: ObjectStore, snapshot: log.Snapshot, graph: Graph, since: int) -> Parts:
    """What has been built after version `since`. After version 0, that is all that the lake has."""
    if since >= snapshot.version:
        return {}
    parts = (
        _parts_since(connection, store, snapshot, graph, since) if since else _all_parts(connection, snapshot, graph)
    )
    for name in _FINDINGS:
        if snapshot.tables[name].rows:
            parts[name] = parts.get(name, set()) | parts.get(tables.fjd(snapshot.state.grid).name, set())
    return {name: found for name, found in parts.items() if found}


def _pending_days(connection: Connection, snapshot: log.Snapshot) -> set[Part]:
    """The days with readings whose figures wait."""
    if not snapshot.tables[tables.PENDING.name].rows:
        return set()
    query = """SELECT DISTINCT day FROM original SEMI JOIN pending
        ON (original.building, original.meter, original.funcid) = (pending.building, pending.meter, pending.funcid)
        AND epoch_us(receivetime) >= since AND epoch_us(receivetime) < until"""
    return _days(connection, query)


def _held_by_checks(connection: Connection, snapshot: log.Snapshot, graph: Graph) -> dict[str, Hold]:
    """A failed audit or blocking check holds back the days that it fails on, and those whose changes wait."""
    query = """SELECT check_name, layer, CASE WHEN daily THEN day END, detail FROM checks
        WHERE blocking AND NOT passed AND (layer = $1 OR check_name IN ('unique_keys', 'usage_conserved'))
        ORDER BY day DESC"""
    known = {(check.name, check.layer): check for check in graph.checks if check.sql or check.daily}
    failures = [row for row in connection.execute(query, [user_models.LAYER]).fetchall() if row[:2] in known]
    if not failures:
        return {}
    reason = f"Figures are held back, because the check {failures[0][0]} fails: {failures[0][3]}"
    base = snapshot.state.grid
    parts: Parts = defaultdict(set)
    always = (tables.fjd(base).name, *(tables.figures("servicedata", grid).name for grid in (base, "1h", "1d")))
    if days := _pending_days(connection, snapshot):
        for name, node in graph.nodes.items():
            if node.daily and node.table.grid and (name in always or snapshot.tables[name].rows):
                parts[name] |= days
    for name, layer, day, _ in failures:
        node = graph.nodes[known[name, layer].table]
        if node.table.name in stages.recomputable(snapshot.state) and (day or not node.daily):
            parts[node.table.name].add(day if node.daily else None)
    return {name: Hold(reason, found) for name, found in parts.items()}


def held(connection: Connection, snapshot: log.Snapshot, graph: Graph) -> dict[str, Hold]:
    """The tables that a failure keeps from being up to date."""
    state, holds = snapshot.state, {}
    if snapshot.tables[tables.WITHHELD.name].rows:
        reason = "Figures are held back, because the day is incomplete and completeness_blocks is set. See `withheld`."
        holds[tables.figures("servicedata", state.grid).name] = Hold(reason, _days_of(connection, "withheld"))
    for name, hold in _held_by_checks(connection, snapshot, graph).items():
        holds[name] = hold._replace(parts=hold.parts | holds.get(name, hold).parts)
    query = "SELECT detail FROM checks WHERE check_name = ? AND layer = ? AND NOT passed"
    for (detail,) in connection.execute(query, stages.FORMULAS_CHECK[:2]).fetchall():
        holds[tables.FORMULAS.name] = Hold(detail, {None})
    for name, node in graph.nodes.items():
        if node.place:
            # It will be computed whole once it runs.
            days: set[Part] = (
                _days_of(connection, name) | _days_of(connection, "reception_1d") if node.daily else {None}
            )
            holds[name] = Hold(state.analytic_errors.get(name) or state.user_errors[node.place], days)
    return holds
