"""The ways to settle each entry of what needs attention. The page makes a form of each, or shows its command."""

from collections.abc import Iterator

from meterlake.core.clock import show, to_instant
from meterlake.core.commands import offer
from meterlake.core.data_types import ESTIMABLE, REGISTERS
from meterlake.query.reader import rows
from meterlake.report.book import Book
from meterlake.storage.schema import Row

_OF_POINTS = {
    "zero": ("dead", "usage", "set_aside", "confirm"),
    "stuck": ("dead", "usage", "set_aside", "confirm"),
    "level shift": ("usage", "confirm"),
    "unusual day": ("usage", "confirm"),
    "night base load": ("confirm",),
    "missing": ("estimate", "usage", "confirm"),
    "gap": ("confirm",),
    "incomplete": ("confirm",),
    "silent": ("estimate", "confirm"),
    "swap": ("swap", "usage", "confirm"),
    "jump": ("usage", "swap", "confirm"),
    "pending": ("reading", "set_aside", "swap"),
    "outliers": ("set_aside", "usage", "confirm"),
    "plausible_usage": ("set_aside", "swap", "usage"),
    "plausible_values": ("estimate", "reading"),
    "plausible_times": ("set_aside",),
    "dead_meters": ("dead", "usage"),
}
"""By an entry's kind or check. `dead` is an estimate that overrides a dial which stood still."""
_NEEDS = {"dead": REGISTERS, "swap": REGISTERS, "estimate": (*ESTIMABLE, *REGISTERS)}
"""The data types for which a choice makes sense, where not all do."""
_REGISTRY_EDITS = ("untyped_points", "unit_changes", "register_types", "swap_records", "submeters_within_main")
"""Checks that an edit of the registry settles, as do those that block a change. A run then takes the edit in."""
_STORIES = """
SELECT code, facts, story, amount, booked, repair FROM close_call_stories
WHERE (building, meter, funcid) = (?, ?, ?) AND epoch_us(time) = ? ORDER BY NOT booked"""


def _repair(choice: str, entry: Row, book: Book) -> Row:
    """The fields of a `Repair`. A value that only a person can know is left out."""
    calendar, grid = book.calendar, book.snapshot.state.grid
    since, until = (to_instant(entry[name], calendar.zone) for name in ("since", "until"))
    if choice == "swap":
        # The new meter comes before the first of the pending readings, however many they are.
        time = since - 1 if entry["kind"] == "pending" else (since + until - 1) // 2
        return {"kind": choice, "time": show(time, calendar.zone)}
    if choice == "reading":
        return {"kind": choice, "time": show(since, calendar.zone), "override": True}
    if choice == "set_aside":
        # The reading that ends an hour holds its usage, if the point is a dial.
        is_step = entry.get("check") in ("outliers", "plausible_usage") and entry.get("data_type") in REGISTERS
        shift = 1_000_000 * is_step
        ends_at_a_reading = entry["kind"] not in ("zero", "stuck") and entry.get("check") != "outliers"
        edges = since + shift, until + (shift or 1_000_000 * ends_at_a_reading)
    elif choice == "confirm" and entry["kind"] != "gap":
        edges = calendar.start("1d", since), calendar.finish("1d", max(until - 1, since))
    else:
        edges = calendar.start(grid, since), calendar.finish(grid, max(until - 1, since))
    fields: Row = {"time": show(edges[0], calendar.zone), "until": show(edges[1], calendar.zone)}
    if choice == "usage":
        # What an anomaly calls usual comes from many weeks. It can be far from these days, so it is never filled in.
        return fields | {"kind": choice, "override": entry["kind"] != "missing"}
    return fields | ({"kind": "estimate", "override": True} if choice == "dead" else {"kind": choice})


def of_point(entry: Row, book: Book) -> Iterator[Row]:
    """Each choice has its name as `choice`, and what it would do: a `repair`, a `revoke` or a `rename`."""
    point, example = [entry[name] for name in ("building", "sign", "part")], entry.get("example", {})
    if entry.get("check") == "close_calls":
        for story in rows(book.connection, _STORIES, [*point, to_instant(entry["since"], book.calendar.zone)]):
            yield {"choice": "story", **story}
    elif "_repair_id" in example:
        yield {"choice": "revoke", "revoke": example["_repair_id"]}
    elif "_twin" in example:
        yield {"choice": "rename", "rename": [point[0], example["_twin"], point[2]]}
    elif "since" in entry:
        for choice in _OF_POINTS.get(entry.get("check") or entry["kind"], ()):
            if entry.get("data_type") in _NEEDS.get(choice, [entry.get("data_type")]):
                yield {"choice": choice, "repair": _repair(choice, entry, book)}


def _repair_command(point: str, repair: Row) -> str:
    kind, value = repair["kind"], repair.get("value")
    values = {
        "swap": [
            "OLD_FINAL" if value is None else value,
            "NEW_INITIAL" if repair.get("new_initial") is None else repair["new_initial"],
        ],
        "usage": ["USAGE" if value is None else value],
        "reading": ["VALUE" if value is None else value],
    }
    words = ["--time", repair["time"], *(("--until", repair["until"]) if repair.get("until") else ())]
    words += [f"--{kind.replace('_', '-')}", *values.get(kind, ()), *["--override"] * bool(repair.get("override"))]
    return offer("repair", point, *words, "--reason", "REASON")


def command(entry: Row) -> str:
    """The command for an entry's first choice. A word in capitals stands for something that only a person can know."""
    point = "/".join(entry.get(name, "") for name in ("building", "sign", "part"))
    check, example = entry.get("check"), (entry.get("examples") or [{}])[0]
    for choice in entry.get("choices", ()) if entry["kind"] not in ("gap", "incomplete") else ():
        if choice.get("repair"):
            return _repair_command(point, choice["repair"])
        if "revoke" in choice:
            return offer("repair", "--revoke", choice["revoke"], "--reason", "REASON")
        if "rename" in choice:
            return offer("rename", point, "/".join(choice["rename"]), "--reason", "REASON")
    if entry["kind"] == "refused":
        return offer("replay", entry["delivery_id"], "--accept")
    if check == "mostly_readable":
        return offer("replay", example.get("delivery_id", "DELIVERY"), "OPTIONS")
    if check == "mixed_areas":
        return offer("replay", "DELIVERY", "--meter-suffix", "AREA")
    if check == "lookalike_points":
        return offer("rename", "WRONG_POINT", "RIGHT_POINT", "--reason", "REASON")
    if check == "checksums":
        return offer("rebuild")
    if entry["kind"] == "unpriced" or entry.get("blocking") or check in _REGISTRY_EDITS:
        return offer("run")
    return (
        offer("check")
        if check not in (None, "freshness", "source_overdue", "formula_operands")
        else offer("run", "FILE")
    )
