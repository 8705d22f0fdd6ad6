"""What the commands print."""

import datetime as dt
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from meterlake.core.answers import BacktestScore, SourceStatus, Status
from meterlake.core.deliveries import END_DAY_UNKNOWN, READ_LIKE, Delivery, DeliveryStatus
from meterlake.core.numbers import number
from meterlake.core.results import BY_EPISODE, Outcome, RepairRecord, Result, StatementSummary

SHOWN = 8
REFUSALS = {"formulas", "own_models", "built_in_models"}
"""The checks whose failures only repeat a refused formula or model, which has a message of its own."""
_MOST_SERIOUS = (
    "stray_points",
    "lookalike_points",
    "unit_changes",
    "untyped_points",
    "silent_points",
    "mostly_readable",
    "plausible_usage",
    "plausible_values",
    "plausible_times",
)
"""Warnings that a figure may be wrong, then that figures are absent. Those in neither list come next."""
_LEAST_SERIOUS = ("register_types", "outliers", "completeness", "freshness")
_REMEDIES = {
    "row_count": "send the file again, or replay or withdraw the delivery",
    "submeters_within_main": "look at the meters' multipliers, and at their places in the tree",
}


def safe(text: str) -> str:
    """Text from a file must not steer the terminal."""
    return "".join(letter if letter == "\n" or unicodedata.category(letter) != "Cc" else " " for letter in text)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    rows = list(rows)
    right = [any(isinstance(row[at], int | float | Decimal) for row in rows) for at in range(len(header))]
    cells = [list(header), *([number(value) for value in row] for row in rows)]
    widths = [max(_width(row[at]) for row in cells) for at in range(len(header))]

    def padded(text: str, at: int) -> str:
        space = " " * (widths[at] - _width(text))
        return space + text if right[at] else text + space

    return safe("\n".join("  " + "  ".join(padded(text, at) for at, text in enumerate(row)).rstrip() for row in cells))


def counted(count: int, noun: str) -> str:
    plural = {"delivery": "deliveries", "glitch": "glitches"}.get(noun, f"{noun}s")
    return f"{count:,} {noun if count == 1 else plural}"


def some(items: Sequence[str], separator: str = ", ", count: int = 0) -> str:
    """`count` is how many there are, if they are not all given."""
    more = max(count, len(items)) - len(items[:SHOWN])
    return separator.join([*items[:SHOWN], *[f"and {more:,} more"] * (more > 0)])


def _span(days: Sequence[dt.date]) -> str:
    return str(days[0]) if len(days) == 1 else f"{counted(len(days), 'day')}, {min(days)} to {max(days)}"


def _rows(deliveries: Sequence[Delivery]) -> str:
    read = sum(delivery.rows_read for delivery in deliveries)
    accepted = sum(delivery.rows_accepted for delivery in deliveries)
    duplicate = sum(delivery.rows_duplicate for delivery in deliveries)
    superseded = sum(delivery.rows_superseded for delivery in deliveries)
    quarantined = sum(delivery.rows_quarantined for delivery in deliveries)
    skipped = sum(delivery.rows_skipped or 0 for delivery in deliveries)
    passed = sum(delivery.lines_passed_over or 0 for delivery in deliveries if delivery.format != "efile")
    others = [f"{counted(skipped, 'row')} skipped"] * bool(skipped)
    others += [f"{counted(passed, 'other line')} passed over"] * bool(passed)
    read_rows = (
        f"{counted(read, 'row')} read = {accepted:,} accepted + {duplicate:,} duplicate + "
        f"{superseded:,} superseded + {quarantined:,} quarantined"
    )
    return "; ".join([read_rows, *others])


def _deliveries(deliveries: list[Delivery]) -> Iterable[str]:
    by_status = defaultdict(list)
    for delivery in deliveries:
        by_status[delivery.status].append(delivery)
    for status, found in sorted(by_status.items(), key=lambda item: item[0] == DeliveryStatus.REJECTED):
        if len(found) > SHOWN and status != DeliveryStatus.REJECTED:
            yield f"{status.capitalize()}: {counted(len(found), 'file')}" + (
                f", {_rows(found)}." if status == DeliveryStatus.LOADED else "."
            )
            guessed = (one for one in found if any(mark in (one.reason or "") for mark in (END_DAY_UNKNOWN, READ_LIKE)))
            found = list(guessed) if status == DeliveryStatus.LOADED else []
        for delivery in found[:100]:
            if not delivery.delivery_id:
                continue
            counts = (
                f"{_rows([delivery])}. "
                if status == DeliveryStatus.LOADED and delivery.format not in ("file", "zip")
                else ""
            )
            yield (
                f"{status.capitalize()} {delivery.name} (delivery {delivery.delivery_id}): "
                f"{counts}{delivery.reason or ''}"
            ).rstrip()
        if len(found) > 100:
            yield f"And {len(found) - 100:,} more were {status}; see the table deliveries."
    if any(delivery.rows_quarantined for delivery in by_status[DeliveryStatus.LOADED]):
        yield 'See the quarantined rows with: meterlake sql "FROM quarantine"'
    if any(delivery.rows_superseded for delivery in by_status[DeliveryStatus.LOADED]):
        yield 'See the superseded rows with: meterlake sql "FROM original_superseded"'


def _seriousness(check: str, blocking: bool) -> tuple[bool, int]:
    """Sorts the most serious check first."""
    order = (*_MOST_SERIOUS, None, *_LEAST_SERIOUS)
    return not blocking, order.index(check if check in order else None)


def _failure(check: str, blocking: bool, when: str, detail: str) -> str:
    found, _, remedy = detail.partition(". Remedy: ")
    remedy = remedy or _REMEDIES.get(check, "")
    line = f"{'FAILED' if blocking else 'Warning'}: {check}{when}. {found.rstrip('.')}."
    return f"{line}\n  Remedy: {remedy.rstrip('.')}." if remedy else line


def failures(outcomes: Iterable[Outcome]) -> Iterable[str]:
    groups = defaultdict(list)
    for outcome in sorted(outcomes, key=lambda outcome: _seriousness(outcome.check, outcome.blocking)):
        groups[outcome.check].append(outcome)
    for name, found in groups.items():
        days = sorted({outcome.day for outcome in found if outcome.day})
        first = min(found, key=lambda outcome: outcome.day or dt.date.min)
        if name == BY_EPISODE and first.examples:
            from meterlake.checks.reporting import describe_days  # An idle run must not load NumPy.

            yield _failure(name, first.blocking, "", describe_days((one.failing_rows, one.examples) for one in found))
            continue
        example = f"On {first.day}, " if len(days) > 1 and first.day else ""
        yield _failure(name, first.blocking, f" on {_span(days)}" if days else "", example + first.detail)


def _repair(record: RepairRecord) -> str:
    subject = f"{record['building']}/{record['meter']}/{record['funcid']}".removesuffix("/")
    if record["kind"] == "revoke":
        return f"revocation of {record['revokes']} on {subject}"
    if record["kind"] == "rename":
        new = f"{record['new_building']}/{record['new_meter']}/{record['new_funcid']}".removesuffix("/")
        return f"rename {record['repair_id']} of {subject} to {new}"
    return f"{record['kind']} repair {record['repair_id']} on {subject}"


def _advice(reason: str, kept: str) -> str:
    is_offer = reason.rpartition("\n")[2].startswith("  meterlake run ")
    return f"{reason} {kept}" if kept and is_offer else reason


def summary(result: Result, kept: str = "", plan: str = "") -> str:
    """`plan` is a dry run's plan in words, which stands in for the tables built and the checks that fail."""
    lines = list(_deliveries(result.deliveries))
    for record in result.repairs[:SHOWN]:
        lines.append(f"{'Recorded' if result.published else 'Would record'} {_repair(record)}.")
    if len(result.repairs) > SHOWN:
        lines.append(f"And {len(result.repairs) - SHOWN:,} more.")
    for sent in (one for one in result.exported[:100] if one["format"] != "table"):  # A note tells of a table.
        sizes = {"row": sent["rows"], "byte": sent["bytes"]}
        facts = (counted(count, word) for word, count in sizes.items() if count is not None)
        size = ", ".join(facts) if sent["status"] == "sent" else "it is there already"
        lines.append(f"{sent['status'].capitalize()} {sent['destination']}/{sent['file']}: {size}.")
    if result.new_points:
        lines.append(
            f"{counted(result.new_point_count, 'new point')}: {some(result.new_points, count=result.new_point_count)}"
        )
    if result.published:
        spans = defaultdict(list)
        for layer, days in result.days.items():
            spans[_span(days) if days and layer != "original" else ""].append(layer)
        lines += [f"Built {', '.join(layers)} for {span}." for span, layers in spans.items() if span]
        # The layers' lines stand for the tables that follow from them.
        if result.computed and not any(spans):
            lines.append(f"Built {some(list(dict.fromkeys(row['table_name'] for row in result.computed)))}.")
    elif plan:
        lines.append(plan)
    if result.moved:
        moved = (list(row.values()) for row in result.moved[:60])
        lines += [f"{counted(len(result.moved), 'daily total')} {'moved' if result.published else 'would move'}:"]
        lines += [table(("layer", "of", "day", "before", "after", "change"), moved)]
    elif result.repairs:
        lines.append("No daily total moves.")
    if result.restated and result.published:
        lines.append(
            f'Restated {counted(result.restated, "total")} of closed days; see: meterlake sql "FROM restatements"'
        )
    said = {"row_count"} if any(one.delivery_id for one in result.rejected) else set()
    lines += failures(outcome for outcome in result.failed if not plan and outcome.check not in said | REFUSALS)
    lines += result.notes
    # Advice comes last, so that the command which it offers is the last line.
    # The options in `kept` are no part of a mapping, so the advice does not have them yet.
    asked = [one for one in result.deliveries if not one.delivery_id][:100]
    lines += [f"Not loaded {one.name}: {_advice(one.reason or '', kept)}" for one in asked]
    lines = lines or ["Nothing was built." if result.problems else "Nothing to do."]
    return safe("\n".join([*lines, *["Nothing was changed."] * (not result.published)]))


def statements(summaries: list[StatementSummary]) -> str:
    amounts = [f"{one['amount']:,}" for one in summaries]
    changes = ["" if one["change"] is None else f"{one['change']:+,}" for one in summaries]
    width = max(map(len, amounts + changes), default=0)
    rows = (
        [
            one["building"],
            one["tenant_sign"].replace("\n", " "),
            amount.rjust(width),
            change.rjust(width),
        ]
        for one, amount, change in zip(summaries, amounts, changes, strict=True)
    )
    header, *lines = table(("building", "tenant", "amount", "change"), rows).split("\n")
    shown = [header]
    for one, line in zip(summaries, lines, strict=True):
        remarks = {"Missing": one["missing"], "Unpriced": one["unpriced"], "Estimated": one["estimated"]}
        remarks["Question"] = one["questions"]
        shown += [line, *(f"      {kind}, {remark}" for kind, found in remarks.items() for remark in found)]
    return safe("\n".join(shown))


def checks(outcomes: list[Outcome]) -> str:
    latest = list({outcome[:3]: outcome for outcome in outcomes}.values())
    failed = [outcome for outcome in latest if not outcome.passed]
    passed = sorted({outcome.check for outcome in latest} - {outcome.check for outcome in failed})
    return safe("\n".join([f"Passed: {', '.join(passed)}.", *failures(failed)]))


def manifest(outcomes: list[Outcome]) -> str:
    count = Counter(outcome.passed for outcome in outcomes)
    lines = [f"Not loaded: {outcome.detail}" for outcome in outcomes if not outcome.passed]
    return safe(
        "\n".join([*lines, f"{count[True]:,} of the {counted(len(outcomes), 'file')} in the manifest are loaded."])
    )


def status(found: Status) -> str:
    deliveries = ", ".join(f"{count:,} {name}" for name, count in found["deliveries"].items()) or "none"
    failing = [check for check in found["checks"] if check["failures"]]
    passed = sorted({check["check_name"] for check in found["checks"]} - {check["check_name"] for check in failing})
    results = [f"Passed: {', '.join(passed)}."] if passed else []
    for check in sorted(failing, key=lambda check: _seriousness(check["check_name"], check["blocking"])):
        is_by_day = check["daily"] and check["check_name"] != BY_EPISODE
        days = f" on {check['failures']:,} of {counted(check['runs'], 'day')}" if is_by_day else ""
        latest = f"On {check['last_failure']}, " if is_by_day else ""
        results.append(_failure(check["check_name"], check["blocking"], days, latest + (check["detail"] or "")))
    return "\n".join(
        [
            f"Version {found['version']}, published {found['published_at']} ({found['timezone']}), "
            f"{found['grid']} grid.",
            f"Points heard from: {found['points']:,}. Deliveries: {deliveries}.\n",
            table(
                ("table", "rows stored", "from", "to"),
                ((name, *facts.values()) for name, facts in found["tables"].items()),
            )
            + "\n",
            safe("\n".join(results)),
        ]
    )


def sources(found: Sequence[SourceStatus]) -> str:
    lines = []
    for source in found:
        ready = f"{counted(len(source['ready']), 'file')} ready" + f": {some(source['ready'])}" * bool(source["ready"])
        lines.append(
            f"{source['source']} ({source['path']}): {'FAILED' if source['problems'] else f'connected, {ready}'}"
        )
        lines += [f"  {text}" for text in (*source["problems"], *source["waiting"][:SHOWN])]
    return safe("\n".join(lines))


def _percent(share: float | None) -> float | None:
    return None if share is None else 100 * share


def backtest(found: Sequence[BacktestScore]) -> str:
    rows = (
        (row["point"], row["gaps"], _percent(row["wape"]), _percent(row["line_wape"]), row["ratio"]) for row in found
    )
    heading = "Error on the base grid (WAPE) when gaps of 2 hours to 3 days are cut into measured usage:"
    return f"{heading}\n{table(('point', 'gaps', 'meterlake %', 'straight line %', 'ratio'), rows)}"
