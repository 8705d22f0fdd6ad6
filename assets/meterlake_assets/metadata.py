"""What Dagster shows of a materialization or a check's result."""

import datetime as dt
import os
from collections.abc import Iterator

import dagster as dg
from dagster._core.definitions import data_version

from meterlake.core.numbers import number
from meterlake.query import table_facts
from meterlake.query.activity import Part
from meterlake.query.check_results import CheckResult
from meterlake.query.graph import Check, Graph
from meterlake.query.reader import Connection
from meterlake.storage import tables
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import Row
from meterlake_assets import specs

Metadata = dict[str, dg.MetadataValue | str | int | float]
_IN_STEP = "in-step"
_ANY_LATER_EVENT = str(2**53)
_LONGEST_CELL = 400


def table(rows: list[Row]) -> dg.MetadataValue:
    """As a table of text, which Dagster does not read as Markdown."""

    def shown(value: object) -> str:
        return "" if value is None else (number(value) if isinstance(value, float) else str(value))[:_LONGEST_CELL]

    names = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    records = [dg.TableRecord({name: shown(row[name]) for name in names}) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def provenance(graph: Graph, name: str, version: int) -> dict[str, str]:
    """Tags that keep Dagster from calling a table "Unsynced" because an input changed in rows that it does not read.

    Every publish leaves the lake's tables in step. So each names its inputs at a version that never changes, or, where
    they have days, as of any later event. Assets outside the lake still see a new version with each publish.
    """
    tags = {data_version.CODE_VERSION_TAG: _IN_STEP}
    for read in graph.nodes[name].inputs:
        tags[data_version.get_input_data_version_tag(specs.asset_key(graph, read))] = _IN_STEP
        tags[data_version.get_input_event_pointer_tag(specs.asset_key(graph, read))] = _ANY_LATER_EVENT
    is_read_whole = not graph.nodes[name].daily and any(name in node.inputs for node in graph.nodes.values())
    return tags | {data_version.DATA_VERSION_TAG: _IN_STEP if is_read_whole else f"v{version}"}


def is_foreign(materialization: dg.AssetMaterialization | None) -> bool:
    """Whether it is of someone else's asset, which has a key that one of our tables once had."""
    return materialization is not None and (materialization.tags or {}).get(data_version.CODE_VERSION_TAG) != _IN_STEP


def materializations(
    connection: Connection, snapshot: Snapshot, graph: Graph, name: str, parts: set[Part]
) -> Iterator[dg.AssetMaterialization]:
    """Oldest day first. The last has a preview."""
    node, days = graph.nodes[name], sorted(day for day in parts if day)
    rows = snapshot.tables[name].rows
    by_part: dict[Part, Metadata] = {None: {}}
    if node.daily:
        counts = table_facts.row_counts(connection, name, days)
        by_part = {day: {"dagster/partition_row_count": counts[day], "rows": counts[day]} for day in days}
        if rows and node.layer in tables.LAYER_KEYS and node.table.columns[:1] == tables.FIGURE[:1]:
            for day, figures in table_facts.usage(connection, node.layer, days).items():
                by_part[day].update(figures)
    last = days[-1] if node.daily else None
    if rows and (preview := table_facts.preview(connection, node, last)):
        by_part[last]["preview"] = table(preview)
    if name == tables.DELIVERIES.name and (url := os.environ.get("METERLAKE_REPORT_URL")):
        by_part[last]["report"] = dg.MetadataValue.url(url)
    key, tags = specs.asset_key(graph, name), provenance(graph, name, snapshot.version)
    for part, metadata in by_part.items():
        metadata["dagster/row_count"] = rows
        yield dg.AssetMaterialization(key, partition=specs.partition(part), metadata=metadata, tags=tags)


def _query(check: Check, day: dt.date | None) -> str:
    sql = "\n".join(line for line in check.sql.splitlines() if not line.startswith("--"))
    return f"FROM (\n{sql}\n)\nWHERE day = DATE '{day}'" if day else sql


def _without_shared_remedy(rows: list[Row]) -> list[Row]:
    """The line above the table has it."""
    is_shared = all(row.get("remedy") == rows[0].get("remedy") for row in rows)
    return [row | {"remedy": None} for row in rows] if is_shared else rows


def of_result(check: Check, result: CheckResult) -> Metadata:
    metadata: Metadata = {"failing_rows": result.failing_rows}
    if result.examples:
        metadata["newest"] = table(_without_shared_remedy(result.examples))
    if not result.passed and check.sql:
        metadata["query for all rows"] = dg.MetadataValue.md(f"````sql\n{_query(check, result.day)}\n````")
    return metadata


def summary(check: Check, result: CheckResult) -> str | None:
    """A line for above the table of rows, or the whole detail if there is no table."""
    if result.passed:
        return None
    if not result.examples:
        return result.detail
    rows = f"{result.failing_rows:,} offending row{'s' * (result.failing_rows > 1)}"
    remedy = result.detail.partition(". Remedy: ")[2]
    held = "Figures are held back." * (check.blocking and check.layer != "intake")
    return " ".join(
        filter(None, [f"{rows} on {result.day}." if result.day else f"{rows}.", held, remedy and f"Remedy: {remedy}."])
    )
