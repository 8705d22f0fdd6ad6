"""Each saved export as an asset."""

import dagster as dg

from meterlake.models.library import tables_read
from meterlake.settings import Export
from meterlake.views.graph import Graph
from meterlake_assets import specs
from meterlake_assets.lake import RETRY, log_result
from meterlake_assets.resource import Meterlake


def export_asset(graph: Graph, name: str, export: Export) -> dg.AssetsDefinition:
    read = [export.query] if export.query.isidentifier() else tables_read(export.query, tolerant=True)

    @dg.asset(
        key=["exports", specs.plain(name)],
        deps=[specs.asset_key(graph, table) for table in read if table in graph.nodes],
        group_name="exports",
        description=f"Sends `{export.query}` to {export.to}.",
        retry_policy=RETRY,
    )
    def send(context: dg.AssetExecutionContext, meterlake: Meterlake) -> dg.MaterializeResult:
        result = meterlake.project().export(name)
        log_result(context.log, result)
        if result.problems:
            raise dg.Failure(str(result.problems[0]))
        files = ", ".join(sent["file"] for sent in result.exported[:20])
        return dg.MaterializeResult(
            metadata={"dagster/row_count": sum(sent["rows"] for sent in result.exported), "files": files}
        )

    return send
