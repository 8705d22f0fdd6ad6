"""The report: one page on what was used, what it cost and how far to trust it, as a file or on the live lake."""

import datetime as dt
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from meterlake.accounting.bills import parse_period
from meterlake.core.clock import Moment, to_datetime
from meterlake.report import offline, page, statements
from meterlake.report.book import Book
from meterlake.storage.stores.object_store import save

if TYPE_CHECKING:
    from meterlake.operations.workspace import Workspace

Asked = tuple[dt.date | None, dt.date | None]


def days_asked(workspace: "Workspace", first: Moment | None, last: Moment | None, period: str | None) -> Asked:
    settings = workspace.settings
    if period:
        _, begin, end = parse_period(period, settings.billing_day, settings.timezone)
        return to_datetime(begin, settings.timezone).date(), to_datetime(end - 1, settings.timezone).date()
    since, until = (
        to_datetime(workspace.instant(day), settings.timezone).date() if day else None for day in (first, last)
    )
    return since, until


def write(workspace: "Workspace", out: Path, asked: Asked) -> list[Path]:
    """The offline page, and the tenants' statements as Excel if there are any."""
    with closing(Book(workspace)) as book:
        days, settings = book.days(*asked), book.settings
        save(out, page.html(offline.answers(book, days)))
        sheet = out.with_name(f"{out.stem}-statements.xlsx")
        periods = days.billing_periods(settings.billing_day)
        return [out, sheet] if statements.write(book.connection, periods, settings.currency, sheet) else [out]
