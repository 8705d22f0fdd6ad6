"""Closes a billing period: its statements are pinned, and later changes become adjustments in an open period.

A final bill does the same for one tenant who has left.
"""

import getpass
from dataclasses import dataclass, field, replace
from decimal import Decimal

from meterlake.accounting import bills, currencies
from meterlake.accounting.bills import Period
from meterlake.accounting.records import Tenant
from meterlake.config.settings import Settings
from meterlake.core.clock import show
from meterlake.core.commands import offer
from meterlake.core.errors import IncompletePeriodError, UsageError
from meterlake.core.results import Result, StatementSummary
from meterlake.core.wording import Phrase
from meterlake.models.session import Session
from meterlake.operations import repairs
from meterlake.operations.invoicing import details, final_bills
from meterlake.operations.repairs import Repair
from meterlake.operations.review import behind, late_readings, questions
from meterlake.operations.review.statements import Review
from meterlake.operations.workspace import Workspace
from meterlake.pipeline import cost
from meterlake.pipeline.writer import Writer
from meterlake.storage import parquet, soundness, tables
from meterlake.storage.schema import Row
from meterlake.storage.transaction import Transaction

MOST_LISTED = 5
"""A refusal names this many items. The preview has them all."""


@dataclass(frozen=True)
class Request:
    period: str
    author: str = ""
    is_preview: bool = False
    accept_incomplete: bool = False
    confirmed: dict[str, str] = field(default_factory=dict)
    """The reason for issuing each of these items as it is."""
    tenant: str | None = None
    """For a final bill: the only tenant whose statement is issued."""

    @property
    def command(self) -> list[str]:
        return ["close", self.period, *(("--tenant", self.tenant) if self.tenant else ())]


def _refuse_out_of_turn(period: Period, closed: list[str], settings: Settings, now: int) -> None:
    """A period cannot be skipped. One before the last closed period can still be closed."""
    zone = settings.timezone
    if closed:
        last = bills.parse_period(closed[-1], settings.billing_day, zone)
        following = bills.period_of(last.end, settings.billing_day, zone)
        if period.begin > following.begin:
            raise UsageError(Phrase("out_of_turn"), "", Phrase("next_to_close", following.name))
    if now < period.end:
        raise UsageError(Phrase("not_ended", period.name), "", Phrase("ends_at", show(period.end, zone)))


def _statements(session: Session, period: Period) -> tuple[list[Row], dict[Tenant, Decimal]]:
    """The period's lines, also those of its final bills, and each tenant's amount in the period before."""
    state = session.snapshot.state
    previous = bills.period_of(period.begin - 1, state.billing_day, state.timezone)
    soundness.require(
        session.store, session.snapshot, [*session.stored_behind(final_bills.TABLES), tables.CHARGES.name]
    )
    session.bind(final_bills.TABLES)
    query = "SELECT *, CAST($2 AS BIGINT) AS data_time FROM statements WHERE period = $1 ORDER BY ALL"
    lines = session.connection.sql(query, params=[period.name, period.begin]).to_arrow_table().to_pylist()
    query = "SELECT building, tenant_sign, sum(amount) FROM statements WHERE period = $1 GROUP BY ALL"
    amounts = session.connection.sql(query, params=[previous.name]).fetchall()
    return lines, {(building, tenant): amount for building, tenant, amount in amounts}


def _passed_over(session: Session, period: Period) -> list[str]:
    """A note on the one-off charges of earlier periods that are still open, as a mistyped year would leave them."""
    query = "SELECT DISTINCT period FROM statements WHERE kind = 'one_off' AND NOT closed AND period < ? ORDER BY 1"
    if not (open_periods := ", ".join(row["period"] for row in session.rows(query, [period.name]))):
        return []
    return [Phrase("one_offs_passed_over", open_periods)]


def _to_issue(period: Period, lines: list[Row], transaction: Transaction, leaver: Tenant | None) -> Review:
    """A review of the leaver alone, or else of all who have not had a final bill."""
    billed = {(line["building"], line["tenant_sign"]) for line in lines if line["closed"]}
    if leaver and leaver in billed:
        remedy = "Later changes to it are adjustments in the next period."
        raise UsageError(f"{'/'.join(leaver)} has had its final bill for {period.name}", "", remedy)

    def is_due(*tenant: str) -> bool:
        return tenant == leaver if leaver else tenant not in billed

    due = [line for line in lines if is_due(line["building"], line["tenant_sign"])]
    let = [one for one in cost.tenancies_in(transaction, period) if is_due(one.building, one.tenant_sign)]
    return Review(period, due, let)


def _in_currency(amount: Decimal, currency: str) -> Decimal:
    """With the currency's decimals, unless it has more, as amounts that an earlier version issued may.

    >>> [str(_in_currency(Decimal(text), "JPY")) for text in ("8223.00", "0.50")]
    ['8223', '0.50']
    """
    rounded = round(amount, currencies.decimals(currency))
    return rounded if rounded == amount else amount


def _summaries(
    review: Review, previous_amounts: dict[Tenant, Decimal], currency: str, request: Request
) -> list[StatementSummary]:
    summaries = review.summaries(previous_amounts, request.command)
    for one in summaries:
        one["amount"] = _in_currency(one["amount"], currency)
        one["change"] = None if one["change"] is None else _in_currency(one["change"], currency)
    return summaries


def _refusal(period: Period, request: Request, obstacles: list[str]) -> IncompletePeriodError:
    more = f"; and {len(obstacles) - MOST_LISTED:,} more" if len(obstacles) > MOST_LISTED else ""
    listed = "; ".join(obstacles[:MOST_LISTED]) + more
    cause: str = Phrase("cannot_close", period.name, listed)
    if request.tenant:
        cause = f"The final bill of {request.tenant} cannot be issued while items are incomplete, unpriced or in doubt"
        cause += f": {listed}"
    remedy = (
        f"`{offer(*request.command, '--preview')}` lists each, with the command that settles it. "
        "To issue an item as it is, add --confirm ITEM REASON, or --accept-incomplete for all of them. "
        "Their statements will say what was missing."
    )
    return IncompletePeriodError(cause, "", remedy)


def _issue(
    writer: Writer, transaction: Transaction, period: Period, review: Review, author: str, leaver: Tenant | None
) -> list[str]:
    """Returns the invoices' numbers."""
    lines = parquet.from_records(tables.ISSUED, review.lines_to_issue())
    transaction.insert(tables.ISSUED, parquet.to_records(tables.ISSUED, lines))
    approval = {
        "author": author,
        "accepted_incomplete": "\n".join(review.obstacles()) or None,
        "confirmed": "\n".join(review.confirmations()) or None,
    }
    version = transaction.base.version + 1
    if leaver:
        numbers = details.store(transaction, writer.settings, period, leaver, {"issued_at": writer.now, **approval})
    else:
        record = {"period": period.name, "closed_at": writer.now, "version": version, **approval}
        transaction.insert(tables.CLOSED_PERIODS, [record])
        numbers = details.store(transaction, writer.settings, period, None, {})
    transaction.state.pinned = [*transaction.state.pinned, version]
    writer.publish(transaction)
    return numbers


def _conclude(
    writer: Writer, transaction: Transaction, period: Period, review: Review, request: Request, leaver: Tenant | None
) -> None:
    result, obstacles = writer.result, review.obstacles()
    total = _in_currency(sum((one["amount"] for one in result.statements), Decimal()), writer.settings.currency)
    size = f"{len(review.lines_to_issue()):,} lines, {total:,} {writer.settings.currency}".rstrip()
    refusal = _refusal(period, request, obstacles) if obstacles and not request.accept_incomplete else None
    if request.is_preview:
        subject = f"The final bill of {request.tenant}" if leaver else period.name
        result.notes += [f"{subject} has {size}.", *([str(refusal)] if refusal else [])]
    elif refusal:
        raise refusal
    elif result.published:
        numbers = _issue(writer, transaction, period, review, request.author or getpass.getuser(), leaver)
        if leaver:
            command = offer("invoices", period.name, "--tenant", "/".join(leaver))
            result.notes.append(f"Issued {numbers[0]} to {request.tenant}: {size}. Write it with: {command}")
        else:
            result.notes.append(f"Closed {period.name}: {size}.")
        if obstacles:
            result.notes.append(f"Items issued incomplete, unpriced or in doubt: {len(obstacles):,}.")


def _attempt(writer: Writer, request: Request, may_estimate: bool) -> list[Repair]:
    """Review the period and conclude; or, if hand-read meters lack its last days, only return their estimates."""
    settings = writer.settings
    period = bills.parse_period(request.period, settings.billing_day, settings.timezone)
    with writer.transaction() as transaction:
        closed = transaction.files(tables.CLOSED_PERIODS).read().keys.to_pylist()
        if period.name in closed:
            raise UsageError(Phrase("closed_already", period.name), "", "Its lines are in `statements`.")
        if not request.is_preview and request.tenant is None:
            _refuse_out_of_turn(period, closed, settings, writer.now)
        writer.build(transaction)
        if not transaction.state.settled:
            remedy = "Run `meterlake run`, and put right what it reports."
            raise UsageError(Phrase("not_up_to_date"), "", remedy)
        with Session(transaction.store, transaction.snapshot()) as session:
            lines, previous_amounts = _statements(session, period)
            leaver = None if request.tenant is None else final_bills.find(session, request.tenant)
            review = _to_issue(period, lines, transaction, leaver)
            if not review.lines_to_issue() and (leaver or (not lines and (not closed or period.name < closed[0]))):
                cause = (
                    f"{request.tenant} has no charge in {period.name}"
                    if leaver
                    else Phrase("nobody_charged", period.name)
                )
                raise UsageError(cause, "", "Check the period, and the tenants' tariffs.")
            if leaver and not request.is_preview:
                final_bills.refuse_too_early(session, leaver, period, writer.now)
            is_over = final_bills.has_left(session, leaver, writer.now) if leaver else writer.now >= period.end
            behind.bind(session, period)
            incomplete = review.incomplete_items() if may_estimate and is_over else []
            if estimates := late_readings.estimates(session, incomplete, request.author):
                return estimates
            writer.result.notes += _passed_over(session, period)
            review.add(questions.ask(session, transaction, settings, period, lines))
        review.confirm(request.confirmed)
        writer.result.statements = _summaries(
            review, previous_amounts, settings.currency, replace(request, period=period.name)
        )
        writer.result.items = review.items()
        _conclude(writer, transaction, period, review, request, leaver)
    return []


def _with_estimates(writer: Writer, request: Request, estimates: list[Repair]) -> None:
    repairs.apply(writer, estimates)
    writer.result.moved = []
    listed = ", ".join("/".join(one.point or ()) for one in estimates[:MOST_LISTED])
    more = f" and {len(estimates) - MOST_LISTED:,} more" * (len(estimates) > MOST_LISTED)
    writer.result.notes.append(Phrase("last_days_estimated", listed + more))
    _attempt(writer, request, may_estimate=False)


def close(workspace: Workspace, request: Request) -> Result:
    """Any open period can have a preview. A refusal changes nothing."""
    with workspace.writing(publish=not request.is_preview) as writer:
        if estimates := _attempt(writer, request, may_estimate=True):
            if not request.is_preview:
                with workspace.writing(publish=False) as rehearsal:
                    _with_estimates(rehearsal, request, estimates)
            _with_estimates(writer, request, estimates)
        return writer.result
