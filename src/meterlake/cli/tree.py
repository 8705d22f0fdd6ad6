"""Draws an explanation as a tree."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from meterlake.cli.text import safe
from meterlake.core.explanation import (
    Excerpt,
    ExplainedCharge,
    ExplainedEvent,
    ExplainedFile,
    ExplainedReading,
    ExplainedRepair,
    ExplainedSlot,
    Explanation,
    Item,
)
from meterlake.core.numbers import number
from meterlake.core.quality import Flag


class Branch(NamedTuple):
    text: str
    children: list["Branch"]


def _values(row: Mapping[str, object]) -> str:
    """For a row that has several values in place of one `data_value`."""
    shown = ("value", "state", "seconds", "changes")
    return ", ".join(f"{key} {number(found)}" for key, found in row.items() if key.endswith(shown))


def _value(node: Explanation) -> str:
    if "states" in node:
        return "; ".join(map(_values, node["states"]))
    if "min_value" in node:
        return f"{_values(node)} {node.get('data_unit') or ''}".strip()
    if node["data_value"] is None:
        return "no value"
    return f"{number(node['data_value'])} {node.get('data_unit') or ''}".strip()


def _figure(node: Explanation) -> str:
    weight = f"{number(node['weight'])} × " if node.get("weight", 1) != 1 else ""
    name = f" ({node['name']})" if node.get("name") else ""
    period = f"{node['from']} to {node['until']}" if "until" in node else node["from"]
    facts = [Flag(node["data_flag"]).words] if "data_flag" in node else []
    if "coverage" in node:
        facts.append(f"coverage {node['coverage']:.1%}")
    if "measured_share" in node:
        facts.append(f"measured share {node['measured_share']:.1%}")
    facts += [f"{key} {node.get(key)}" for key in ("max_local_time", "counts") if key in node]
    return f"{weight}{node['table']} {node['key']}{name}, {period}: {_value(node)}" + (
        f"  [{', '.join(facts)}]" if facts else ""
    )


def _charge(row: ExplainedCharge) -> str:
    amount = row["amount"] or "no price"
    return f"{row['tariff']}, {row['charge']} ({row['kind']}): {number(row['quantity'])} for {amount}"


def _slot(row: ExplainedSlot) -> str:
    extras = "".join(f", {key} {number(row.get(key))}" for key in ("skipped", "adjustment") if row.get(key))
    extras += f", multiplier {number(row['multiplier'])}" if row["multiplier"] != 1 else ""
    return (
        f"{row['time']}  {number(row['value'])}  ({Flag(row['data_flag']).words}; "
        f"{number(row['at_start'])} at its start{extras})"
    )


def _event(row: ExplainedEvent) -> str:
    return f"{row['time']}  {row['kind']}: {row['detail']}"


def _repair(row: ExplainedRepair) -> str:
    what = f"{row['kind']} {number(row['value'])}"
    return f"{row['time']}  {what} by {row['author']}: {row['reason']} ({row['repair_id']})"


def _reading(row: ExplainedReading) -> str:
    status = "" if row["status"] == "used" else f"  ({row['status']})"
    return f"{row['time']}  {row['data']}  {row['file']}, line {row['line']}{status}"


def _file(row: ExplainedFile) -> str:
    return f"{row['file']}, lines {row['first_line']} to {row['last_line']} (delivery {row['delivery_id']})"


def _listing(title: str, found: Excerpt[Item] | None, line: Callable[[Item], str]) -> list[Branch]:
    """One branch for a list, or none if it is empty. What was cut from its middle is counted there."""
    if not found or not found["count"]:
        return []
    items = [Branch(line(row), []) for row in found["items"]]
    if found["count"] > len(items):
        items.insert((len(items) + 1) // 2, Branch(f"… {found['count'] - len(items):,} more", []))
    return [Branch(f"{title} ({found['count']:,})", items)]


def _branch(node: Explanation, is_operand: bool = False) -> Branch:
    children = [Branch(node["note"], [])] if "note" in node else []
    if "formula" in node:
        operands = [_branch(operand, is_operand=True) for operand in node["operands"]["items"]]
        children += [Branch(f"formula: {node['formula']}  ({node['method']})", []), *operands]
        if more := node["operands"]["count"] - len(operands):
            children.append(Branch(f"and {more:,} more operands", []))
    # Under a formula, a point's slots and single readings would bury the rest; its files and lines remain.
    children += [
        *_listing("charges", node.get("charges"), _charge),
        *_listing("slots", None if is_operand else node.get("slots"), _slot),
        *_listing("events", node.get("events"), _event),
        *_listing("repairs", node.get("repairs"), _repair),
        *_listing("readings", None if is_operand else node.get("readings"), _reading),
        *_listing("files", node.get("files"), _file),
    ]
    return Branch(_figure(node), children)


def _draw(branches: list[Branch], indent: str) -> Iterator[str]:
    for index, (text, children) in enumerate(branches, 1):
        yield f"{indent}{'└─' if index == len(branches) else '├─'} {text}"
        yield from _draw(children, indent + ("   " if index == len(branches) else "│  "))


def render(node: Explanation) -> str:
    text, children = _branch(node)
    return safe("\n".join([text, *_draw(children, "")]))
