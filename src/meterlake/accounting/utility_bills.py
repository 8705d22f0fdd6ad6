"""registry/bills: the utility's own bills, each tied to the point, object, node or tenant's item that it is for."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from meterlake.accounting import named_accounts
from meterlake.accounting.compiler import Compiler
from meterlake.accounting.names import Subject
from meterlake.accounting.records import SubjectKey, subject_key
from meterlake.config.settings import Settings
from meterlake.core import units
from meterlake.frames.calendar import Calendar
from meterlake.registry.points import refuse_overlaps
from meterlake.registry.sheets import Page, pages

DEFAULT_TOLERANCE = 0.01
"""The error that a class 1 meter may have."""
_OPTIONAL = ("building", "layer", "time_end", "last_day", "quantity", "unit", "amount", "tolerance")


class UtilityBillRecord(SubjectKey):
    """A row of `utility_bills`."""

    time_begin: int
    time_end: int
    billed_quantity: float | None
    unit: str | None
    to_bill_unit: float
    billed_amount: Decimal | None
    tolerance: float


@dataclass
class _Bill:
    """A record, with what `refuse_overlaps` needs."""

    record: UtilityBillRecord
    time_begin: int
    time_end: int
    place: str


def _spans(page: Page, calendar: Calendar) -> Iterator[tuple[int, int]]:
    """Each bill's first instant, and the first after it."""
    cells = zip(
        page.instants("time_begin", required=True), page.instants("time_end"), page.instants("last_day"), strict=True
    )
    for row, (begin, end, last_day) in enumerate(cells):
        if (end is None) == (last_day is None):
            remedy = "Give last_day (the last day that is billed) or time_end (the first that is not)."
            raise page.error(row, "time_end", "A bill needs exactly one of last_day and time_end", remedy)
        for column, time in (("time_begin", begin), ("time_end", end), ("last_day", last_day)):
            if time is not None and calendar.day_start(time) != time:
                raise page.error(row, column, "A bill begins and ends at midnight", "Give dates.")
        after = calendar.finish("1d", last_day) if end is None else end
        if after <= begin:
            raise page.error(row, "time_begin", "The bill does not begin before it ends", "Correct its dates.")
        yield begin, after


def _bills(page: Page, compiler: Compiler, known: dict[str, list[Subject]]) -> Iterator[tuple[Subject, _Bill]]:
    cells = zip(
        named_accounts.of_rows(page, known),
        _spans(page, compiler.calendar),
        page.numbers("quantity"),
        page.text("unit"),
        named_accounts.amounts(page),
        page.numbers("tolerance", DEFAULT_TOLERANCE),
        strict=True,
    )
    for row, (account, (begin, end), quantity, unit, amount, tolerance) in enumerate(cells):
        if quantity is None and amount is None:
            raise page.error(row, "quantity", "The bill has no quantity and no amount", "Fill in one or both.")
        if not 0 <= tolerance < 1:
            raise page.error(row, "tolerance", "tolerance is not from 0 to under 100%", "Write it as 2% or 0.02.")
        own_unit = named_accounts.usage_unit(page, row, compiler, account)
        if (to_bill_unit := units.factor(own_unit, unit)) is None:
            cause = f"{account} is in {own_unit}, and the bill in {unit}"
            raise page.error(row, "unit", cause, "Convert it in an object, or name another account.")
        record: UtilityBillRecord = {
            **subject_key(account),
            "time_begin": begin,
            "time_end": end,
            "billed_quantity": quantity,
            "unit": unit or own_unit,
            "to_bill_unit": to_bill_unit,
            "billed_amount": amount,
            "tolerance": tolerance,
        }
        yield account, _Bill(record, begin, end, page.place(row))


def load(settings: Settings, compiler: Compiler) -> list[UtilityBillRecord]:
    """Read and check the bills. `compiler` has compiled the formulas."""
    known: dict[str, list[Subject]] = {}
    found: dict[Subject, list[_Bill]] = defaultdict(list)
    for page in pages(settings, "bills", ("account", "time_begin"), _OPTIONAL):
        known = known or named_accounts.by_name([*compiler.recipes, *compiler.points])
        for account, bill in _bills(page, compiler, known):
            found[account].append(bill)
    for account, bills in found.items():
        refuse_overlaps(bills, str(account))
    return [bill.record for bills in found.values() for bill in bills]
