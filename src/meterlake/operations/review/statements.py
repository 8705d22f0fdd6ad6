"""Gathers what is missing, estimated, unpriced or in doubt for each item of a period, and what has been confirmed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from meterlake.accounting.bills import Period
from meterlake.accounting.records import UNALLOCATED, Tenant
from meterlake.core.commands import offer
from meterlake.core.errors import UsageError, suggest
from meterlake.core.results import ItemReview, StatementSummary
from meterlake.core.wording import Phrase
from meterlake.frames.keys import answering_to
from meterlake.operations.review.behind import Item
from meterlake.operations.review.questions import Question
from meterlake.pipeline.cost import Tenancy
from meterlake.storage.schema import Row

PLACEHOLDER = "REASON"
NO_READINGS = "no readings"
"""The name of the line that gives a statement to an item that has neither figures nor a fixed charge."""


def _percent(share: float) -> str:
    """Rounded up, so that a small gap does not read as none.

    >>> _percent(0.25), _percent(0.00001)
    ('25.0%', '0.1%')
    """
    return f"{math.ceil(round(share * 1000, 6)) / 10}%"


def _item_of(line: Row) -> Item:
    return line["building"], line["tenant_sign"], line["item"]


@dataclass
class Findings:
    """Of one item, in words. What is missing, unpriced or questioned stops a close, unless the item is confirmed."""

    missing: list[str] = field(default_factory=list)
    estimated: list[str] = field(default_factory=list)
    unpriced: list[str] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    confirmed: str = ""
    """Why it may be issued all the same."""

    @property
    def lacking(self) -> str:
        return "; ".join(self.missing + self.unpriced)

    @property
    def each_obstacle(self) -> list[str]:
        return [*self.missing, *self.unpriced, *(question.evidence for question in self.questions)]

    @property
    def obstacles(self) -> str:
        return "; ".join(self.each_obstacle)


def _findings_of(tenancy: Tenancy) -> Findings:
    found = Findings()
    # Nobody is billed for what is unallocated, and a gap in the source also shows in each tenant that it affects.
    if tenancy.tenant_sign == UNALLOCATED:
        return found
    if not tenancy.coverage:
        found.missing.append(Phrase("no_readings"))
    elif tenancy.coverage < 1:
        found.missing.append(Phrase("partly_read", _percent(1 - tenancy.coverage)))
    elif tenancy.shared_bill_coverage < 1:
        found.missing.append(Phrase("shared_bill_partly_read", _percent(1 - tenancy.shared_bill_coverage)))
    if tenancy.measured_share < tenancy.coverage:
        found.estimated.append(Phrase("partly_estimated", _percent(tenancy.coverage - tenancy.measured_share)))
    return found


class Review:
    """One period's lines of `statements`, set against the items that were let in it."""

    def __init__(self, period: Period, lines: Sequence[Row], tenancies: Iterable[Tenancy]) -> None:
        self._period = period
        self._lines = list(lines)
        self._findings: dict[Item, Findings] = defaultdict(Findings)
        with_lines = {_item_of(line) for line in lines if not line["adjustment"]}
        for tenancy in tenancies:
            item = tenancy.building, tenancy.tenant_sign, tenancy.item
            self._findings[item] = _findings_of(tenancy)
            if self._findings[item].missing and item not in with_lines:
                self._lines.append(self._empty_line(tenancy))
        for line in lines:
            if line["amount"] is None:
                usage = Phrase("without_price", f"{line['quantity']:,.10g}", line["unit"], line["for_period"])
                self._findings[_item_of(line)].unpriced.append(usage)

    def _empty_line(self, tenancy: Tenancy) -> Row:
        return {
            **tenancy._asdict(),
            "data_time": self._period.begin,
            "period": self._period.name,
            "for_period": self._period.name,
            "charge": NO_READINGS,
            "kind": "energy",
            "quantity": 0.0,
            "amount": Decimal("0.00"),
        }

    def incomplete_items(self) -> list[list[str]]:
        return [list(item) for item, findings in self._findings.items() if findings.missing]

    def add(self, questions: Iterable[Question]) -> None:
        """Only an item that is billed is questioned."""
        for question in sorted(questions):
            if question.item in self._findings and question.item[1] != UNALLOCATED:
                self._findings[question.item].questions.append(question)

    def confirm(self, reasons: dict[str, str]) -> None:
        """An item is building/tenant/item. The building may be left out, where that leaves one item."""
        names = {"/".join(item): item for item in self._findings}
        for name, reason in reasons.items():
            found = answering_to(name, names)
            if len(found) != 1:
                cause = f"{len(found) or 'No'} item{'s' * bool(found)} of {self._period.name} answer to {name}"
                raise UsageError(cause, "--confirm", f"{suggest(name, names)}Write building/tenant/item.")
            if not reason.strip() or reason == PLACEHOLDER:
                raise UsageError(f"Confirming {name} needs a reason", "--confirm", "Say why its bill is right.")
            self._findings[found[0]].confirmed = " ".join(reason.split())

    def obstacles(self) -> list[str]:
        """Each item that stops the period from being closed, and why."""
        found = sorted(self._findings.items())
        return [f"{'/'.join(item)}: {one.obstacles}" for item, one in found if one.obstacles and not one.confirmed]

    def items(self) -> list[ItemReview]:
        return [
            ItemReview(
                building=building, tenant_sign=tenant, item=item, obstacles=one.each_obstacle, estimated=one.estimated
            )
            for (building, tenant, item), one in sorted(self._findings.items())
            if one.obstacles or one.estimated
        ]

    def confirmations(self) -> list[str]:
        """Each confirmed item, with the reason and what it answers."""
        found = ((item, one) for item, one in sorted(self._findings.items()) if one.confirmed)
        return [f"{'/'.join(item)}: {one.confirmed} ({one.obstacles or 'not in doubt'})" for item, one in found]

    def _questions(self, tenant: Tenant, item: str, findings: Findings, close: Sequence[str]) -> list[str]:
        asked = [f"{item}: {question.evidence}. To settle it, {question.remedy}" for question in findings.questions]
        if findings.confirmed:
            return [*asked, f"{item}: confirmed, because {findings.confirmed}"]
        command = offer(*close, "--confirm", "/".join((*tenant, item)), PLACEHOLDER)
        return [*asked, f"{item}: to issue it as it is, run {command}"] if findings.obstacles else []

    def lines_to_issue(self) -> list[Row]:
        """Each line says what its own item lacks, and nothing of other tenants."""
        return [{**line, "accepted_incomplete": self._findings[_item_of(line)].lacking or None} for line in self._lines]

    def summaries(self, previous_amounts: dict[Tenant, Decimal], close: Sequence[str]) -> list[StatementSummary]:
        """A row for each tenant. `previous_amounts` are those of the period before.

        `close` has the words of the command that is under review, to which a confirmation is added.
        """
        amounts: dict[Tenant, Decimal] = defaultdict(Decimal)
        for line in self._lines:
            amounts[line["building"], line["tenant_sign"]] += line["amount"] or Decimal("0.00")
        items: dict[Tenant, dict[str, Findings]] = defaultdict(dict)
        for (building, tenant_sign, item), findings in sorted(self._findings.items()):
            if tenant_sign != UNALLOCATED or (building, tenant_sign) in amounts:
                items[building, tenant_sign][item] = findings
        summaries: list[StatementSummary] = []
        for tenant in sorted(amounts.keys() | items.keys()):
            previous = previous_amounts.get(tenant)
            found = items[tenant].items()
            summaries.append(
                {
                    "building": tenant[0],
                    "tenant_sign": tenant[1],
                    "amount": amounts[tenant],
                    "change": None if previous is None else amounts[tenant] - previous,
                    "missing": [f"{item}: {text}" for item, findings in found for text in findings.missing],
                    "estimated": [f"{item}: {text}" for item, findings in found for text in findings.estimated],
                    "unpriced": [f"{item}: {text}" for item, findings in found for text in findings.unpriced],
                    "questions": [text for item, one in found for text in self._questions(tenant, item, one, close)],
                }
            )
        return summaries
