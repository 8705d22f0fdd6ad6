"""The lake's assets. One step builds them all, because the engine audits and publishes every layer together."""

import datetime as dt
from collections.abc import Iterator

import dagster as dg

from meterlake import Result
from meterlake.cli.text import summary
from meterlake.query.graph import Graph
from meterlake_assets import specs
from meterlake_assets.events import Event, report
from meterlake_assets.resource import Meterlake

RETRY = dg.RetryPolicy(max_retries=2, delay=5, backoff=dg.Backoff.EXPONENTIAL)


def log_result(log: dg.DagsterLogManager, result: Result) -> None:
    (log.warning if result.exit_code else log.info)(summary(result))
    for problem in result.problems:
        log.error(str(problem))


def lake_assets(graph: Graph) -> dg.AssetsDefinition:
    @dg.multi_asset(
        specs=specs.assets(graph),
        check_specs=specs.checks(graph),
        can_subset=True,
        backfill_policy=dg.BackfillPolicy.single_run(),
        retry_policy=RETRY,
    )
    def meterlake_build(context: dg.AssetExecutionContext, meterlake: Meterlake) -> Iterator[Event]:
        """Recomputes the chosen days in every layer; with no days, takes in the sources and builds what is stale."""
        project = meterlake.project()
        chosen = context.partition_keys if context.has_partition_key or context.has_partition_key_range else []
        days = [dt.date.fromisoformat(key) for key in chosen]
        log_result(context.log, project.rebuild(days[0], days[-1]) if days else project.run())
        yield from report(context.instance, meterlake.workspace(), set(context.selected_asset_keys), days)

    return meterlake_build
