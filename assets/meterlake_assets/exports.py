"""Each saved export, the report and the invoices, as an asset."""

import logging
from urllib.parse import quote, urljoin

import dagster as dg
from pydantic import Field

from meterlake import invoices
from meterlake.cli.text import counted
from meterlake.config.settings import Export
from meterlake.core.errors import NothingToInvoiceError
from meterlake.models.library import tables_read
from meterlake.query.graph import Graph
from meterlake_assets import specs, story
from meterlake_assets.metadata import Metadata
from meterlake_assets.placement import Placement
from meterlake_assets.steps import step

GROUP = "exports"
INVOICES = "pdf_invoices"
LINKED_SINGLY = 20
"""How many invoices get an entry of their own, which the run's log shows at once. A list has them all."""


def _refuse_broken_models(placement: Placement, read: list[str]) -> None:
    """A model that fails keeps its last table, which must not be sent as if it were up to date."""
    snapshot = placement.workspace().snapshot()
    nodes = placement.workspace().graph().nodes
    for name in read:
        if name in nodes and (error := snapshot.state.user_errors.get(nodes[name].place)):
            raise dg.Failure(f"Nothing was sent, because the export reads {name}, which fails: {error}")


def export_asset(placement: Placement, graph: Graph, name: str, export: Export) -> dg.AssetsDefinition:
    read = [export.query] if export.query.isidentifier() else list(tables_read(export.query, tolerant=True))

    @dg.asset(
        key=placement.key(GROUP, name),
        deps=[placement.key_of(graph, table) for table in read if table in graph.nodes],
        group_name=placement.name(GROUP),
        description=specs.with_name(name, f"Sends `{export.query or export.source}` to {export.to}."),
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def send(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
        with step(context, placement):
            _refuse_broken_models(placement, read)
            result = placement.project().export(name)
            story.log_result(context.log, placement, result)
            if result.problems:
                raise result.problems[0]
        files = ", ".join(sent["file"] for sent in result.exported[:20])
        return dg.MaterializeResult(
            metadata={"dagster/row_count": sum(sent["rows"] or 0 for sent in result.exported), "files": files}
        )

    return send


class InvoicesConfig(dg.Config):
    period: str | None = Field(
        None,
        description="The billing period, such as 2024-03. By default the last closed, or else the last that ended.",
    )
    language: str | None = Field(None, description="en or zh. By default the language in meterlake.toml.")


def write_invoices(log: logging.Logger, placement: Placement, config: InvoicesConfig) -> Metadata:
    """Write a period's invoices, and say whether they are drafts and where they are."""
    workspace = placement.workspace()
    paths = placement.project().invoices(config.period, language=config.language)
    period = paths[0].parent.name
    are_drafts = invoices.is_draft(paths[0])
    kind = (
        "drafts, without numbers, because the period is open" if are_drafts else "final, because the period is closed"
    )
    log.info(f"Wrote {counted(len(paths), 'invoice')} for {period} into {paths[0].parent}. They are {kind}.")
    metadata: Metadata = {"period": period, "invoices": len(paths), "drafts": are_drafts}
    metadata["folder"] = dg.MetadataValue.path(paths[0].parent)
    if not placement.report_url:
        return metadata | {path.name: dg.MetadataValue.path(path) for path in paths[:LINKED_SINGLY]}
    links = {path.name: urljoin(placement.report_url, quote(str(path.relative_to(workspace.folder)))) for path in paths}
    metadata |= {name: dg.MetadataValue.url(links[name]) for name in list(links)[:LINKED_SINGLY]}
    if len(links) > LINKED_SINGLY:
        metadata["all invoices"] = dg.MetadataValue.md("\n".join(f"- [`{name}`]({url})" for name, url in links.items()))
    return metadata


def invoices_asset(placement: Placement, graph: Graph) -> dg.AssetsDefinition:
    @dg.asset(
        key=placement.key(GROUP, INVOICES),
        deps=[placement.key("tenantdata", table) for table in ("cost", "issued_statements") if table in graph.nodes],
        group_name=placement.name(GROUP),
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def write(context: dg.AssetExecutionContext, config: InvoicesConfig) -> dg.MaterializeResult:
        """Writes a PDF invoice for each tenant into the project's invoices folder; drafts, if the period is open."""
        with step(context, placement, retries=0):
            try:
                return dg.MaterializeResult(metadata=write_invoices(context.log, placement, config))
            except NothingToInvoiceError as error:
                if config.period:
                    raise
                # A project need not have tenants, and materializing all its assets must still succeed.
                return dg.MaterializeResult(metadata={"invoices": 0, "note": error.cause})

    return write


def report_asset(placement: Placement, graph: Graph) -> dg.AssetsDefinition:
    @dg.asset(
        key=placement.key(GROUP, "html_report"),
        deps=[placement.key("tenantdata", "cost")] * ("cost" in graph.nodes),
        group_name=placement.name(GROUP),
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def write(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
        """Writes the HTML report and the tenants' statements into the project's reports folder."""
        with step(context, placement, retries=0):
            paths = {path.name: dg.MetadataValue.path(path) for path in placement.project().report()}
        link = {"open": dg.MetadataValue.url(placement.report_url)} if placement.report_url else {}
        return dg.MaterializeResult(metadata={**paths, **link})

    return write
