"""Draws an explanation as a tree."""

from collections.abc import Callable, Iterator
from typing import Any

from meterlake.cli.text import safe
from meterlake.core.numbers import number
from meterlake.core.quality import Flag
from meterlake.core.units import of_figures

Node = dict[str, Any]
Branch = tuple[str, list[Any]]


def _figure(node: Node) -> str:
    weight = f"{number(node['weight'])} × " if node.get("weight", 1) != 1 else ""
    name = f" ({node['name']})" if node.get("name") else ""
    period = f"{node['from']} to {node['until']}" if "until" in node else node["from"]
    unit = (
        node.get("unit")
        if node["table"].startswith("fjd")
        else of_figures(node.get("unit"), node.get("data_type") or "")
    )
    if "states" in node or "min_value" in node:
        value = "; ".join(
            ", ".join(
                f"{key} {number(found)}"
                for key, found in row.items()
                if key.endswith(("value", "state", "seconds", "changes"))
            )
            for row in node.get("states", [node])
        )
    else:
        value = "no value" if node["data_value"] is None else f"{number(node['data_value'])} {unit or ''}".strip()
    facts = [Flag(node["data_flag"]).words] if "data_flag" in node else []
    facts += [
        f"{word} {node[key]:.1%}"
        for key, word in (("coverage", "coverage"), ("measured_share", "measured share"))
        if key in node
    ]
    facts += [f"{key} {node[key]}" for key in ("max_local_time", "counts") if key in node]
    return f"{weight}{node['table']} {node['key']}{name}, {period}: {value}" + (
        f"  [{', '.join(facts)}]" if facts else ""
    )


def _slot(row: Node) -> str:
    extras = "".join(f", {key} {number(row[key])}" for key in ("skipped", "adjustment") if row[key])
    extras += f", multiplier {number(row['multiplier'])}" if row["multiplier"] != 1 else ""
    return (
        f"{row['time']}  {number(row['value'])}  ({Flag(row['data_flag']).words}; "
        f"{number(row['at_start'])} at its start{extras})"
    )


_LINES: dict[str, Callable[[Node], str]] = {
    "charges": lambda row: (
        f"{row['tariff']}, {row['charge']} ({row['kind']}): {number(row['quantity'])} for {row['amount'] or 'no price'}"
    ),
    "slots": _slot,
    "events": lambda row: f"{row['time']}  {row['kind']}: {row['detail']}",
    "repairs": lambda row: (
        f"{row['time']}  {row['kind']} {number(row['value'])} by {row['author']}: {row['reason']} ({row['repair_id']})"
    ),
    "readings": lambda row: (
        f"{row['time']}  {row['data']}  {row['file']}, line {row['line']}"
        + f"  ({row['status']})" * (row["status"] != "used")
    ),
    "files": lambda row: (
        f"{row['file']}, lines {row['first_line']} to {row['last_line']} (delivery {row['delivery_id']})"
    ),
}


def _branch(node: Node, depth: int = 0) -> Branch:
    children: list[Branch] = [(node["note"], [])] if "note" in node else []
    if "formula" in node:
        operands = [_branch(operand, depth + 1) for operand in node["operands"]["items"]]
        more = node["operands"]["count"] - len(operands)
        children += [
            (f"formula: {node['formula']}  ({node['method']})", []),
            *operands,
            *[(f"and {more:,} more operands", [])] * (more > 0),
        ]
    for name, line in _LINES.items():
        # Under a formula, a point's slots and single readings would bury the rest; its files and lines remain.
        if (found := node.get(name)) and found["count"] and not (depth and name in ("slots", "readings")):
            items: list[Branch] = [(line(row), []) for row in found["items"]]
            if found["count"] > len(items):
                items.insert((len(items) + 1) // 2, (f"… {found['count'] - len(items):,} more", []))
            children.append((f"{name} ({found['count']:,})", items))
    return _figure(node), children


def _draw(branches: list[Branch], indent: str) -> Iterator[str]:
    for index, (text, children) in enumerate(branches, 1):
        yield f"{indent}{'└─' if index == len(branches) else '├─'} {text}"
        yield from _draw(children, indent + ("   " if index == len(branches) else "│  "))


def render(node: Node) -> str:
    text, children = _branch(node)
    return safe("\n".join([text, *_draw(children, "")]))
