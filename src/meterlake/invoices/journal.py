"""A closed period's invoices as a double-entry journal, for the accounting system to import."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from meterlake.accounting.bills import parse_period
from meterlake.config.settings import FILE, Journal
from meterlake.core.commands import offer
from meterlake.core.errors import SettingsError, UsageError
from meterlake.invoices import latest_period
from meterlake.invoices.lines import CARRIED_CREDIT, PREPAID, Invoice, Taxed, by_tax, total
from meterlake.invoices.reading import invoices_of
from meterlake.operations.workspace import Workspace
from meterlake.registry.addresses import Addresses
from meterlake.storage.stores.object_store import save

HEADER = "date due_date period invoice building tenant_sign account description tax_code debit credit currency".split()  # noqa: SIM905
UNTAXED = "none"
"""In place of a rate, for what bears no tax."""


class Posting(NamedTuple):
    account: str
    description: str
    tax_code: str = ""


def _rate(taxed: Taxed) -> str:
    """A rate as [journal] has it. A tax without a single rate goes by its name."""
    if taxed.name is None:
        return UNTAXED
    return taxed.name if taxed.rate is None else f"{taxed.rate:g}%"


def _for_tax(choices: dict[str, str], taxed: Taxed) -> str | None:
    """A tax's name wins over its rate, so that two taxes with one rate can be told apart."""
    return choices.get(taxed.name or UNTAXED) or choices.get(_rate(taxed))


def _tax_code(options: Journal, taxed: Taxed) -> str:
    code = _for_tax(options.tax_codes, taxed)
    if code is None and options.tax_codes and taxed.name is not None:
        remedy = f'Add "{_rate(taxed)}" = "CODE" to tax_codes. Nothing was written.'
        raise SettingsError(f"There is no tax code for {_rate(taxed)}", f"{FILE}, [journal]", remedy)
    return code or ("" if taxed.name is None else _rate(taxed))


def _postings(invoice: Invoice, options: Journal, receivable: str) -> Iterator[tuple[Posting, Decimal]]:
    """Debits are positive. They add up to nothing."""
    credited: dict[Posting, Decimal] = defaultdict(Decimal)
    taxes: dict[Posting, Decimal] = defaultdict(Decimal)
    for taxed in by_tax(invoice):
        code = _tax_code(options, taxed)
        about = taxed.item if taxed.for_period == invoice.period else f"{taxed.item}, adjusting {taxed.for_period}"
        credited[Posting(options.revenue_accounts.get(taxed.item, options.revenue), about, code)] += taxed.revenue
        taxes[Posting(_for_tax(options.tax_accounts, taxed) or options.tax, f"tax {_rate(taxed)}", code)] += taxed.tax
    settled = {
        Posting(account, about): total(line for line in invoice.lines if line.kind == kind)
        for kind, account, about in (
            (CARRIED_CREDIT, options.carried_credit, "carried credit"),
            (PREPAID, options.prepayments, "paid in advance"),
        )
    }
    owed = total(invoice.lines)
    yield Posting(receivable, "credit note" if owed < 0 else "invoice"), owed
    others = (*credited.items(), *taxes.items(), *settled.items())
    yield from ((posting, -amount) for posting, amount in others if amount)


def _place(invoice: Invoice) -> int:
    """The last part of its number. A draft comes first."""
    return int(invoice.number.rpartition("-")[2]) if invoice.number else 0


def _as_text(cell: str) -> str:
    """With an apostrophe before what a spreadsheet would run, as in an export.

    >>> _as_text("=1+1"), _as_text("4000")
    ("'=1+1", '4000')
    """
    return f"'{cell}" if cell.lstrip().startswith(tuple("-=+@")) else cell


def write(workspace: Workspace, period: str | None, out: Path | None) -> Path:
    """Write the journal of a closed period, by default the last, and return its path."""
    settings = workspace.settings
    billed = parse_period(period or latest_period(workspace), settings.billing_day, settings.timezone)
    path = out.expanduser() if out else workspace.folder / "invoices" / billed.name / "journal.csv"
    if path.is_dir() or path.suffix.lower() not in (".csv", ".txt"):
        raise UsageError("The journal is a CSV file", str(path), "Name a file that ends in .csv.")
    invoices = invoices_of(workspace, billed)
    addresses, text = Addresses(settings), io.StringIO()
    rows = csv.writer(text)
    rows.writerow(HEADER)
    for invoice in sorted(invoices, key=_place):
        if invoice.number is None:
            cause = f"{billed.name} is not closed, so its invoices have no numbers and may change"
            raise UsageError(cause, "", f"Close it first: {offer('close', billed.name)}")
        if not invoice.knows_its_tax:
            cause = f"Version 0.1 closed {billed.name}, and did not keep which of its percentages are tax"
            raise UsageError(cause, "", "Book that period from its invoices.")
        receivable = addresses.of(invoice.building, invoice.tenant_sign).account or settings.journal.receivable
        dates = invoice.date, invoice.due_date or "", invoice.period
        for posting, amount in _postings(invoice, settings.journal, receivable):
            texts = map(_as_text, (invoice.number, invoice.building, invoice.tenant_sign, *posting))
            sides = (f"{max(side, Decimal()).quantize(invoice.smallest_amount):z}" for side in (amount, -amount))
            rows.writerow([*dates, *texts, *sides, _as_text(invoice.details["currency"])])
    # Excel reads a file without a byte order mark in the machine's own encoding.
    save(path, text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig"))
    return path
