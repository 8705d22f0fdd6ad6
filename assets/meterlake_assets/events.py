"""Tells Dagster what the lake has published: a materialization and check results for each changed table and day."""

import datetime as dt
import os
from collections.abc import Iterator

import dagster as dg

from meterlake.operations.workspace import Workspace
from meterlake.query import activity
from meterlake_assets import specs

VERSION = "meterlake/version"
Event = dg.AssetMaterialization | dg.AssetCheckEvaluation


def reported_version(instance: dg.DagsterInstance, workspace: Workspace) -> int:
    """The lake's version as Dagster last heard of it. Commands and the server publish without it."""
    event = instance.get_latest_materialization_event(dg.AssetKey(["intake", "deliveries"]))
    metadata = event.asset_materialization.metadata if event and event.asset_materialization else {}
    lake, _, version = str(metadata[VERSION].value).partition(" ") if VERSION in metadata else ("", "", "")
    return int(version) if lake == workspace.snapshot().state.lake_id else 0


def report(
    instance: dg.DagsterInstance,
    workspace: Workspace,
    also: set[dg.AssetKey] | None = None,
    days: list[dt.date] | None = None,
) -> Iterator[Event]:
    """Events for all that is new since the last report; and for the assets `also`, on `days`, whether new or not."""
    graph = workspace.graph()
    asked = [name for name in graph.nodes if specs.asset_key(graph, name) in (also or ())]
    news = activity.since(
        workspace.lake, workspace.snapshot(), graph, reported_version(instance, workspace), asked, days or []
    )
    for table, day, rows in news.days:
        metadata = {"dagster/partition_row_count": rows, "dagster/row_count": news.rows[table]}
        yield dg.AssetMaterialization(specs.asset_key(graph, table), partition=str(day), metadata=metadata)
    for table in sorted(news.tables - {"deliveries"}):
        yield dg.AssetMaterialization(specs.asset_key(graph, table), metadata={"dagster/row_count": news.rows[table]})
    for check, checked_day, outcome in news.checks:
        yield dg.AssetCheckEvaluation(
            specs.asset_key(graph, check.table),
            specs.dagster_name(check.name),
            outcome.passed,
            {"failing_rows": outcome.failing_rows, "examples": dg.MetadataValue.text(outcome.detail)},
            severity=dg.AssetCheckSeverity.ERROR if outcome.blocking else dg.AssetCheckSeverity.WARN,
            partition=str(checked_day) if checked_day else None,
        )
    # Last, so that a run which dies before this point leaves its news to the next one.
    marker: dict[str, int | str] = {
        "dagster/row_count": news.rows["deliveries"],
        VERSION: f"{news.lake_id} {news.version}",
    }
    link = {"report": dg.MetadataValue.url(url)} if (url := os.environ.get("METERLAKE_REPORT_URL")) else {}
    yield dg.AssetMaterialization(specs.asset_key(graph, "deliveries"), metadata={**marker, **link})
