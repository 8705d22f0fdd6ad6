"""Closes a billing period: its statements are pinned, and later changes become adjustments in the next."""

import getpass
import re

from meterlake import tables
from meterlake.accounting import bills
from meterlake.clock import show
from meterlake.errors import UsageError
from meterlake.lake import parquet
from meterlake.models.session import Session
from meterlake.writer import Writer


def named(text: str, billing_day: int, zone: str) -> bills.Period:
    if not (found := re.fullmatch(r"((?:19|20)\d\d)[-/]?(0?[1-9]|1[0-2])", text.strip())):
        raise UsageError(f'"{text}" is not a billing period', "", "Write the month that it starts in, such as 2024-03.")
    return bills.period_named(int(found[1]), int(found[2]), billing_day, zone)


def close(writer: Writer, name: str, author: str) -> None:
    settings, zone = writer.settings, writer.settings.timezone
    period = named(name, settings.billing_day, zone)
    with writer.drafting() as draft:
        closed = draft.shelf(tables.CLOSED_PERIODS).read().keys.to_pylist()
        following = (
            closed
            and bills.period_of(named(closed[-1], settings.billing_day, zone).end, settings.billing_day, zone).name
        )
        if following and period.name != following:
            cause = f"{period.name} is closed already" if period.name in closed else "Periods are closed in order"
            raise UsageError(cause, "", f"The next to close is {following}.")
        if writer.now < period.end:
            raise UsageError(f"{period.name} has not ended", "", f"It ends at {show(period.end, zone)}.")
        writer.build(draft)
        if not draft.state["settled"]:
            raise UsageError(
                "The figures are not up to date", "", "Run `meterlake run`, and put right what it reports."
            )
        with Session(draft.store, draft.snapshot()) as session:
            session.bind(["statements"])
            query = "SELECT *, make_timestamptz($2) AS data_time FROM statements WHERE period = $1 ORDER BY ALL"
            lines = session.connection.sql(query, params=[period.name, period.begin]).to_arrow_table()
        if not len(lines) and not closed:
            raise UsageError(
                f"No tenant has a charge in {period.name}", "", "Check the period, and the tenants' tariffs."
            )
        if lines["amount"].null_count:
            remedy = 'Add the missing prices; see them with: meterlake sql "FROM cost WHERE amount IS NULL".'
            raise UsageError(f"Some usage in {period.name} has no price", "", remedy)
        draft.insert(tables.ISSUED, parquet.to_records(tables.ISSUED, parquet.from_arrow(tables.ISSUED, lines)))
        record = {"period": period.name, "closed_at": writer.now, "author": author or getpass.getuser()}
        draft.insert(tables.CLOSED_PERIODS, [record | {"version": draft.base.version + 1}])
        draft.state["pinned"] = [*draft.state.get("pinned", ()), draft.base.version + 1]
        writer.publish(draft)
    total = sum(lines["amount"].to_pylist())
    writer.result.notes.append(
        f"Closed {period.name}: {len(lines):,} lines, {total:,.2f} {settings.currency}".rstrip() + "."
    )
