"""A PDF invoice for each tenant."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from meterlake.accounting.bills import parse_period, period_of
from meterlake.config import options
from meterlake.config.settings import FILE, Invoices
from meterlake.core.errors import UsageError
from meterlake.core.wording import Phrase
from meterlake.invoices.lines import Invoice
from meterlake.invoices.reading import invoices_of
from meterlake.invoices.typesetting import Typesetter
from meterlake.operations.invoicing import final_bills
from meterlake.operations.invoicing.addressees import draft_mark
from meterlake.operations.workspace import Workspace
from meterlake.storage import tables
from meterlake.storage.stores.object_store import save

NAME_LENGTH = 40
"""How much of a tenant's name goes into a file's. At four bytes a character, that fits any file system's 255."""
MOST_LISTED = 5
"""A warning names this many tenants."""

log = logging.getLogger("meterlake")


def _draft_name(invoice: Invoice) -> str:
    digest = draft_mark((invoice.building, invoice.tenant_sign))
    return f"{invoice.period}-draft-{digest}"


def file_name(invoice: Invoice) -> str:
    """Of the tenant's name, only letters and digits are kept. The number, or a draft's digest, makes it unique."""
    name = re.sub(r"\W+", "_", invoice.tenant_sign).strip("_")[:NAME_LENGTH]
    return "-".join(filter(None, (invoice.number or _draft_name(invoice), name))) + ".pdf"


def is_draft(path: Path) -> bool:
    """Whether an invoice's file has a draft's name."""
    return bool(re.fullmatch(r"\d{4}-\d\d-draft-[0-9a-f]{10}(-\w+)?\.pdf", path.name))


def _remove_outdated_drafts(folder: Path, prefix: str, written: set[Path]) -> None:
    for path in folder.iterdir():
        if path not in written and path.name.startswith(prefix) and is_draft(path):
            path.unlink()


def _warn_of_what_tax_needs(invoices: list[Invoice], options: Invoices) -> None:
    """An invoice that charges tax is valid only with both parties' names and addresses, and the issuer's tax id."""
    taxed = [invoice for invoice in invoices if any(line.is_tax for line in invoice.lines)]
    if taxed and (lacking := [name for name in ("address", "tax_id") if not getattr(options, name)]):
        log.warning(Phrase("issuer_lacks", " and ".join(lacking), FILE))
    signs = [one.tenant_sign for one in taxed if not (one.details["name"] and one.details["address"])]
    if signs:
        listed = ", ".join(signs[:MOST_LISTED]) + f" and {len(signs) - MOST_LISTED:,} more" * (len(signs) > MOST_LISTED)
        log.warning(Phrase("tenants_lack_addresses", listed))


def latest_period(workspace: Workspace) -> str:
    """The last closed period; or if none is closed, the last that has ended."""
    with workspace.connect() as connection:
        ((closed,),) = connection.execute(f"SELECT max(period) FROM {tables.CLOSED_PERIODS.name}").fetchall()
    calendar = workspace.settings.billing_day, workspace.settings.timezone
    return closed or period_of(period_of(workspace.clock(), *calendar).begin - 1, *calendar).name


def write(
    workspace: Workspace,
    period_name: str | None,
    out: Path | None,
    language: str | None,
    template: Path | None,
    tenant: str | None = None,
    wanted: Callable[[Invoice], bool] | None = None,
) -> list[Path]:
    """Every invoice is typeset before any is written, so a refusal leaves the folder as it was.

    With `tenant` or `wanted`, only some of the invoices are written.
    """
    settings = workspace.settings
    period = parse_period(period_name or latest_period(workspace), settings.billing_day, settings.timezone)
    chosen = settings.invoices
    if language:
        chosen = replace(chosen, language=options.read(Invoices, {"language": language}, "", UsageError).language)
    if template:
        chosen = replace(chosen, template=str(template.expanduser().resolve()))
    folder = out.expanduser() if out else workspace.folder / "invoices" / period.name
    if folder.exists() and not folder.is_dir():
        raise UsageError("Invoices go into a folder, and this is a file", str(folder), "Name a folder.")
    typesetter = Typesetter(workspace.folder, chosen)
    invoices = invoices_of(workspace, period)
    if tenant is not None:
        by_tenant = {(invoice.building, invoice.tenant_sign): invoice for invoice in invoices}
        invoices = [by_tenant[final_bills.choose(tenant, by_tenant, f"{period.name} has no invoice for")]]
    if wanted and not (invoices := list(filter(wanted, invoices))):
        raise UsageError(Phrase("no_invoice_yet", period.name))
    documents = dict(zip((folder / file_name(invoice) for invoice in invoices), typesetter.pdfs(invoices), strict=True))
    for path, document in documents.items():
        save(path, document)
    _remove_outdated_drafts(folder, period.name if tenant is None else _draft_name(invoices[0]), set(documents))
    if not chosen.issuer:
        log.warning(Phrase("no_issuer", FILE))
    _warn_of_what_tax_needs(invoices, chosen)
    if drafts := sum(invoice.number is None for invoice in invoices):
        which = "These" if drafts == len(invoices) else "All but the final bills"
        log.warning(Phrase("drafts", which, period.name))
    return list(documents)
