"""What an administrator submits: decisions on the rows that wait for review, and the list of source systems."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from meterlake.config import options
from meterlake.core.deliveries import Delivery
from meterlake.core.errors import DeliveryError, suggest
from meterlake.formats import limits
from meterlake.frames.selection import Selection
from meterlake.ingest.submissions.matching import BY_ID_FIRST
from meterlake.ingest.submissions.review_queue import WAITING
from meterlake.ingest.submissions.rows import REFUSED, UNCHANGED, Submission, Verdict, keep_verdicts
from meterlake.registry import declarations
from meterlake.storage.schema import Row
from meterlake.storage.tables import REVIEWS, SOURCE_SYSTEMS
from meterlake.storage.transaction import Transaction

Lines = list[tuple[int, Any]]
"""A submission's rows, each with its number."""


class _Decision(NamedTuple):
    line: int
    waiting: Row
    is_approved: bool
    reason: str


def _text(row: Row, name: str) -> str:
    """Return the field `name` of `row` as text. Raises ValueError if it is too long or has a control character."""
    text = options.text(row.get(name) or "").strip()
    if not text.isprintable() or limits.long_text(name, text):
        raise ValueError(f"{name} is too long, or has a control character")
    return text


def _decision(line: int, row: Any, waiting: dict[str, Row]) -> _Decision:
    """Parse `row` as a decision, and take the row that it names out of `waiting`. Raises ValueError if invalid."""
    if not isinstance(row, dict) or not isinstance(row.get("approve"), bool):
        raise ValueError("a decision is an object with reviewId, and approve as true or false")
    name, reason = _text(row, "reviewId"), _text(row, "reason")
    if name not in waiting:
        raise ValueError(f"no row waits under the reviewId {name[:60]!r}")
    return _Decision(line, waiting.pop(name), row["approve"], reason)


def _carried_out(transaction: Transaction, decisions: list[_Decision], delivery: Delivery) -> Iterator[Verdict]:
    """Apply the rows that `decisions` approve, and yield their verdicts.

    Rows are applied in the order in which they were sent. Each is validated against the table as it is now, and is
    refused if it no longer fits.
    """

    def submission(one: _Decision) -> tuple[str, ...]:
        return tuple(one.waiting[name] or "" for name in ("table_name", "operation", "data_region", "config_id"))

    in_order = sorted((one for one in decisions if one.is_approved), key=lambda one: one.waiting["review_id"])
    for (table, *head), alike in groupby(in_order, submission):
        operation, region, system = head
        declaration, times = declarations.find(transaction.state, table), (delivery.delivery_id, delivery.received_at)
        approved = Submission(
            transaction, declaration, operation, region, system, *times, BY_ID_FIRST, is_approved=True
        )
        yield from approved.apply([(one.line, json.loads(one.waiting["content"])) for one in alike])


def decide(transaction: Transaction, data: Lines, delivery: Delivery) -> list[Verdict]:
    """Apply an administrator's decisions in `data` to the rows that wait for review, and return a verdict for each."""
    waiting = {row["review_id"]: row for row in transaction.records(REVIEWS) if row["status"] == WAITING}
    decisions, others = [], []
    for line, row in data:
        try:
            decisions.append(_decision(line, row, waiting))
        except ValueError as problem:
            others.append(Verdict(line, REFUSED, None, str(problem)))
    others += [Verdict(one.line, "rejected", None, one.reason or None) for one in decisions if not one.is_approved]
    keep_verdicts(transaction, delivery.delivery_id, REVIEWS.name, others)
    verdicts = {one.line: one for one in (*others, *_carried_out(transaction, decisions, delivery))}
    decided = [
        one.waiting
        | {"status": verdicts[one.line].verdict, "id": verdicts[one.line].id, "decided_in": delivery.delivery_id}
        | {"decided_by": delivery.source, "note": verdicts[one.line].reason or one.reason or None}
        for one in decisions
    ]
    transaction.insert(REVIEWS, decided, Selection.whole([row["review_id"] for row in decided]))
    return sorted(verdicts.values())


def list_systems(transaction: Transaction, data: Lines, delivery: Delivery) -> list[Verdict]:
    """Update the list of source systems from `data`, and return a verdict for each row.

    A row adds or renames a system, or with `remove` takes it off the list.
    """
    systems, verdicts = {row["config_id"]: row["name"] for row in transaction.records(SOURCE_SYSTEMS)}, []
    for line, row in data:
        try:
            if not isinstance(row, dict) or not (name := _text(row, "configId")):
                raise ValueError("a source system is an object with a configId")
            before, title = dict(systems), _text(row, "name") or None
            if options.flag(row.get("remove", False)):
                systems.pop(name, None)
            else:
                systems[name] = title or systems.get(name)
            change = "deleted" if name not in systems else "updated" if name in before else "inserted"
            verdicts.append(Verdict(line, UNCHANGED if systems == before else change))
        except ValueError as problem:
            verdicts.append(Verdict(line, REFUSED, None, str(problem)))
    records = [{"config_id": name, "name": title} for name, title in systems.items()]
    transaction.clear(SOURCE_SYSTEMS)
    transaction.insert(SOURCE_SYSTEMS, records)
    keep_verdicts(transaction, delivery.delivery_id, SOURCE_SYSTEMS.name, verdicts)
    return verdicts


def refuse_unknown_system(known: list[str], config_id: str, is_needed: bool) -> None:
    """Raise DeliveryError if `config_id` is not among the `known` source systems.

    Any id is allowed while `known` is empty. An empty id is allowed unless one `is_needed`.
    """
    if known and config_id not in known and (config_id or is_needed):
        cause = (
            f"The configId {config_id[:60]!a} is not a listed source system" if config_id else "There is no configId"
        )
        remedy = (
            f"{suggest(config_id, known)}Give one of those in submission_configs, or have an administrator list it."
        )
        raise DeliveryError(cause, "", remedy)
