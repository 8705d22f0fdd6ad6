"""The engine's graph of tables and checks, in Dagster's terms."""

import datetime as dt
import re

import dagster as dg

from meterlake.query.graph import Graph, Node
from meterlake.storage.schema import SQL_TYPES


def dagster_name(name: str) -> str:
    """Dagster's names are ASCII letters, digits and underscores."""
    return re.sub(r"\W", "_", name.encode("unicode_escape").decode())


def asset_key(graph: Graph, table: str) -> dg.AssetKey:
    return dg.AssetKey([graph.nodes[table].layer, dagster_name(table)])


def days(graph: Graph) -> dg.DailyPartitionsDefinition:
    """Today has a partition too, and so has tomorrow: a reading may be stamped up to a day ahead."""
    return dg.DailyPartitionsDefinition(start_date=str(graph.first_day), timezone=graph.zone, end_offset=2)


def _metadata(graph: Graph, node: Node) -> dict[str, object]:
    columns = [dg.TableColumn(column.name, SQL_TYPES[column.type], column.comment) for column in node.table.stored]
    metadata: dict[str, object] = {
        "dagster/column_schema": dg.TableSchema(columns),
        "dagster/table_name": node.table.name,
    }
    if node.lineage:
        sources = {
            name: [
                dg.TableColumnDep(asset_key(graph, table), column) for table, column in origins if table in graph.nodes
            ]
            for name, origins in node.lineage
        }
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(sources)
    return metadata


def _freshness(graph: Graph) -> dg.FreshnessPolicy:
    return dg.FreshnessPolicy.time_window(fail_window=dt.timedelta(seconds=max(graph.fresh_seconds or 2 * 86400, 60)))


def assets(graph: Graph) -> list[dg.AssetSpec]:
    return [
        dg.AssetSpec(
            asset_key(graph, name),
            deps=[asset_key(graph, read) for read in node.inputs],
            description=node.table.comment + (f"\n\n```sql\n{node.sql}\n```" if node.sql else ""),
            metadata=_metadata(graph, node),
            group_name=node.layer,
            kinds={"duckdb" if node.kind == "sql" else node.kind, "parquet"},
            partitions_def=days(graph) if node.daily else None,
            freshness_policy=_freshness(graph) if node.daily and node.layer in ("original", "servicedata") else None,
            skippable=True,
        )
        for name, node in graph.nodes.items()
    ]


def checks(graph: Graph) -> list[dg.AssetCheckSpec]:
    """None is blocking in Dagster's sense: the engine holds back what fails before it publishes, across runs too."""
    return [
        dg.AssetCheckSpec(
            dagster_name(check.name),
            asset=asset_key(graph, check.table),
            description=check.description,
            partitions_def=days(graph) if check.daily and graph.nodes[check.table].daily else None,
        )
        for check in graph.checks
    ]
