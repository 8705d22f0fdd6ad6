"""Each invoice's number, dates, readings, causes and earlier totals: worked out, and stored when a period closes."""

import json
from collections import defaultdict
from itertools import combinations
from typing import TypedDict

from meterlake.accounting import prices
from meterlake.accounting.bills import Period, period_named
from meterlake.accounting.prices import Tariff
from meterlake.accounting.records import UNALLOCATED, Tenant
from meterlake.config.settings import Settings
from meterlake.core.clock import to_datetime
from meterlake.frames.calendar import Calendar
from meterlake.migrations import format_2
from meterlake.models.session import Session
from meterlake.operations.invoicing import addressees, causes, final_bills, price_changes, readings
from meterlake.operations.invoicing.addressees import Addressee, Addressees
from meterlake.operations.invoicing.causes import Cause
from meterlake.operations.invoicing.price_changes import SplitLine
from meterlake.operations.invoicing.readings import Issued, MeterReading
from meterlake.registry import corrections
from meterlake.storage import soundness, tables
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import Row
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction

CHART_PERIODS = 12

_TOTALS = """
SELECT building, tenant_sign, period, CAST(sum(amount) AS VARCHAR) AS total
FROM statements WHERE list_contains($periods, period) AND (closed OR period = $period) AND tenant_sign <> $unallocated
GROUP BY building, tenant_sign, period
"""
_NUMBERED = "SELECT building, tenant_sign FROM issued_invoices WHERE period = ?"
_ISSUED = "SELECT building, tenant_sign, period, details FROM issued_invoices WHERE period <> ? ORDER BY period"


class StackedTax(TypedDict):
    """Two taxes of a tariff that are on the same charges at the same time."""

    tariff: str
    earlier: str
    later: str
    is_in_base: bool
    """Whether the later one is also taken of the earlier one."""


class Details(Addressee):
    """All that an invoice takes from the lake and the registry, but for its number and its lines."""

    due_days: int | None
    is_final: bool
    first_day: str
    last_day: str
    currency: str
    readings: list[MeterReading]
    causes: list[Cause]
    splits: list[SplitLine]
    stacked_taxes: list[StackedTax]
    history: dict[str, str | None]
    """The total of each of the last twelve periods, where the tenant was billed for it."""


def stacked_taxes(tariffs: dict[str, Tariff]) -> list[StackedTax]:
    found = []
    for name, tariff in tariffs.items():
        charges = [rate.charge for rate in tariff.rates]
        taxes = [rate for rate in tariff.rates if rate.kind == "percent" and rate.price >= 0]
        for earlier, later in combinations(taxes, 2):
            bases = [set(tax.applies_to or charges[: charges.index(tax.charge)]) for tax in (earlier, later)]
            at_once = earlier.time_begin < later.time_end and later.time_begin < earlier.time_end
            if earlier.charge != later.charge and at_once and bases[1] & {earlier.charge, *bases[0]}:
                is_in_base = earlier.charge in bases[1]
                found.append(StackedTax(tariff=name, earlier=earlier.charge, later=later.charge, is_in_base=is_in_base))
    return found


def _tariffs(session: Session) -> dict[str, Tariff]:
    """Without their price series."""
    state = session.snapshot.state
    return prices.stored(state, TableFiles(session.store, tables.PRICES, Calendar(state.timezone), ()))


def _issued(session: Session, period: Period) -> Issued:
    rows = session.rows(_ISSUED, [period.name])
    return {(row["building"], row["tenant_sign"], row["period"]): json.loads(row["details"]) for row in rows}


def as_issued(session: Session, settings: Settings, period: Period, stored: dict[Tenant, str]) -> dict[Tenant, Details]:
    """The stored details of each tenant's invoice. An invoice that was issued without an address gets today's."""
    session.bind(addressees.TABLES)
    today = Addressees(session, settings, period, {})
    taxes = stacked_taxes(_tariffs(session))
    found = {}
    for tenant, text in stored.items():
        details, addressee = format_2.complete_invoice_details(json.loads(text), taxes), today.of(tenant)
        if not details.get("address") and addressee["address"]:
            details |= addressee
        found[tenant] = dict.fromkeys(addressee) | details
    return found


def numbers(period: str, tenants: list[Tenant], prefix: str = "", taken: int = 0) -> dict[Tenant, str]:
    """Consecutive numbers for the tenants that a period bills, after the `taken` ones of its final bills.

    >>> numbers("2024-03", [("B", "Shop"), ("B", "Cafe")], "LN-")
    {('B', 'Cafe'): 'LN-2024-03-0001', ('B', 'Shop'): 'LN-2024-03-0002'}
    """
    return {tenant: f"{prefix}{period}-{place:04}" for place, tenant in enumerate(sorted(tenants), taken + 1)}


def work_out(
    session: Session, settings: Settings, period: Period, billed_from: Snapshot | None
) -> dict[Tenant, Details]:
    """For each tenant with a line in the period. Readings come from `billed_from`, and are left out without it."""
    read = [*causes.TABLES, *addressees.TABLES, *price_changes.TABLES]
    soundness.require(session.store, session.snapshot, session.stored_behind(read))
    session.bind(read)
    zone = settings.timezone
    first_day = to_datetime(period.begin, zone).date()
    charted = [period_named(first_day.year, first_day.month - back, 1, zone).name for back in range(CHART_PERIODS)]
    totals: dict[Tenant, dict[str, str | None]] = defaultdict(dict)
    for row in session.rows(_TOTALS, {"periods": charted, "period": period.name, "unallocated": UNALLOCATED}):
        totals[row["building"], row["tenant_sign"]][row["period"]] = row["total"]
    issued, tariffs = _issued(session, period), _tariffs(session)
    addressed = Addressees(session, settings, period, issued)
    splits = price_changes.of_tenants(session, period.name, tariffs, issued, settings.currency)
    stacked = stacked_taxes(tariffs)
    meters = readings.of_tenants(session.store, billed_from, period) if billed_from else {}
    adjusted = causes.of_tenants(session, period.name, billed_from, corrections.load(settings), issued)
    return {
        tenant: Details(
            **addressed.of(tenant),
            due_days=settings.invoices.due_days,
            is_final=False,
            first_day=str(first_day),
            last_day=str(to_datetime(period.end - 1, zone).date()),
            currency=settings.currency,
            readings=meters.get(tenant, []),
            causes=adjusted.get(tenant, []),
            splits=splits.get(tenant, []),
            stacked_taxes=stacked,
            history={name: billed.get(name) for name in reversed(charted)},
        )
        for tenant, billed in totals.items()
        if period.name in billed
    }


def store(
    transaction: Transaction, settings: Settings, period: Period, leaver: Tenant | None, approval: Row
) -> list[str]:
    """Number and keep the invoices whose statements this transaction has just issued, and return their numbers.

    These are the `leaver`'s alone, or else all of the period that have no number yet. `approval` has further columns.
    """
    with Session(transaction.store, transaction.snapshot()) as session:
        found = work_out(session, settings, period, session.snapshot)
        numbered = {(row["building"], row["tenant_sign"]) for row in session.rows(_NUMBERED, [period.name])}
        if leaver and (leaves := final_bills.move_out(session, leaver)) and period.begin < leaves <= period.end:
            found[leaver]["is_final"] = True
            found[leaver]["last_day"] = str(to_datetime(leaves - 1, settings.timezone).date())
    tenants = [leaver] if leaver else list(found.keys() - numbered)
    given = numbers(period.name, tenants, settings.invoices.prefix, len(numbered))
    records = [
        {
            "building": building,
            "tenant_sign": tenant_sign,
            "data_time": period.begin,
            "period": period.name,
            "number": number,
            "details": json.dumps(found[building, tenant_sign], ensure_ascii=False),
            **approval,
        }
        for (building, tenant_sign), number in given.items()
    ]
    transaction.insert(tables.ISSUED_INVOICES, records)
    return list(given.values())
