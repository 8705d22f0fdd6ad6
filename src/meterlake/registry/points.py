"""registry/points: what each point is, and which row applies to it when."""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from meterlake.config import options
from meterlake.config.mapping import cycle
from meterlake.config.settings import Settings
from meterlake.core import units
from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.data_types import DATA_TYPES, THINNABLE, DataType
from meterlake.core.errors import RegistryError
from meterlake.frames.arrays import Array, expand, owners
from meterlake.frames.keys import SEPARATOR, Keys
from meterlake.frames.rows import Rows
from meterlake.registry import platform_tasks, point_grids, vocabulary
from meterlake.registry.sheets import Page, pages
from meterlake.storage import parquet
from meterlake.storage.tables import POINT_SETTINGS

REQUIRED = ("funcid", "data_type")
OPTIONAL = (
    "building",
    "meter",
    "name",
    "unit",
    "collect_cycle",
    "multiplier",
    "rollover",
    "max_rate",
    "time_begin",
    "time_end",
    "pulse",
    "stamp",
    "min_completeness",
    "thin",
    "keep_raw",
    "estimate",
    "stale_after",
    "whole_numbers",
    "added_by",
)
ANY_BUILDING = "*"
NEVER_STALE = -1
THINNED_CYCLE_SECONDS = 60
"""A thinned point keeps a reading in every minute that had one, and is expected to send no more often."""

Scope = tuple[str, str, str]
"""Building, meter and funcid; an empty building or meter matches all."""


@dataclass(frozen=True)
class Rule:
    time_begin: int
    time_end: int
    data_type: str
    name: str | None
    unit: str | None
    collect_cycle: int | None
    multiplier: float
    rollover: float | None
    max_rate: float | None
    pulse: bool
    stamp: str | None
    min_completeness: float | None
    thin: bool
    keep_raw: int | None
    estimate: int | None
    finest_grid: str | None
    listed: bool
    extra: str | None
    place: str
    has_multiplier: bool = False
    """Whether its cell is filled. An empty one counts as 1."""
    stale_after: int | None = None
    whole_numbers: bool = False
    fjd_unit: str | None = None
    data_unit: str | None = None
    unit_factor: float = 1.0


class PointRules:
    def __init__(self, rules: dict[Scope, list[Rule]]) -> None:
        self.rules = rules

    def __bool__(self) -> bool:
        return bool(self.rules)

    def matching(self, key: str) -> tuple[Scope, ...]:
        """The scopes that have rules for a point, the most specific first."""
        building, meter, funcid = key.split(SEPARATOR) if key else ("", "", "")
        scopes = ((building, meter, funcid), ("", meter, funcid), (building, "", funcid), ("", "", funcid))
        return tuple(scope for scope in scopes if scope in self.rules)

    def timeline(self, scopes: tuple[Scope, ...]) -> list[Rule]:
        """At each time, the most specific rule that is valid then."""
        rules = [rule for scope in scopes for rule in self.rules[scope]]
        if not rules or (rules[0].time_begin, rules[0].time_end) == (NEVER, FOREVER):
            return rules[:1]
        retired = max(rule.time_end for rule in self.rules[scopes[0]])
        found: list[Rule] = []
        for begin, end in pairwise(sorted({time for rule in rules for time in (rule.time_begin, rule.time_end)})):
            rule = next((rule for rule in rules if rule.time_begin <= begin < rule.time_end), None)
            if rule and found and found[-1].place == rule.place and found[-1].time_end == begin:
                found[-1] = replace(found[-1], time_end=end)
            elif rule:
                # After its own row ends a meter's readings still count, but it is no longer expected to send.
                threshold = 0.0 if begin >= retired else rule.min_completeness
                found.append(replace(rule, time_begin=begin, time_end=end, min_completeness=threshold))
        for rule in found:
            if (rule.data_type, rule.stamp, rule.pulse) != (found[0].data_type, found[0].stamp, found[0].pulse):
                cause = f"One point would change its data_type, stamp or pulse from that of {found[0].place}"
                raise RegistryError(cause, rule.place, "Make them agree, or send the new kind under another funcid.")
        return found

    def for_text(self) -> "PointRules":
        """Only what it takes to tell text points."""
        funcids = {scope[2] for scope, rules in self.rules.items() if rules[0].data_type == DataType.TEXT}
        return PointRules({scope: rules for scope, rules in self.rules.items() if scope[2] in funcids})

    def for_whole_numbers(self) -> "PointRules":
        """Only what it takes to tell the points whose values are integers."""
        funcids = {scope[2] for scope, rules in self.rules.items() if rules[-1].whole_numbers}
        return PointRules({scope: rules for scope, rules in self.rules.items() if scope[2] in funcids})

    def has_whole_numbers(self, key: str) -> bool:
        scopes = self.matching(key) if self.rules and key.count(SEPARATOR) == 2 else ()
        return bool(scopes) and self.rules[scopes[0]][-1].whole_numbers

    def digest(self) -> str:
        types = sorted((scope, rules[0].data_type) for scope, rules in self.rules.items())
        return hashlib.sha256(repr(types).encode()).hexdigest()[:16]

    def are_text(self, keys: Keys) -> Array:
        found = (self.matching(key) for key in keys.to_pylist())
        return np.array(
            [bool(scopes) and self.rules[scopes[0]][0].data_type == DataType.TEXT for scopes in found], bool
        )

    @cached_property
    def any_thinned(self) -> bool:
        return any(rule.thin for rules in self.rules.values() for rule in rules)

    def are_thinned(self, keys: Keys) -> Array:
        found = (self.matching(key) for key in keys.to_pylist())
        return np.array([bool(scopes) and all(rule.thin for rule in self.rules[scopes[0]]) for scopes in found], bool)

    def meters_without_building(self) -> set[str]:
        return {meter for building, meter, _ in self.rules if meter and not building}

    def divided(self, shard_of: Callable[[str], int], numbers: Iterable[int]) -> dict[int, "PointRules"]:
        """For each of these shards, the rules that can apply to its points."""
        general = {scope: rules for scope, rules in self.rules.items() if not (scope[0] and scope[1])}
        own = {number: dict(general) for number in numbers}
        for scope in self.rules.keys() - general.keys():
            if (number := shard_of(SEPARATOR.join(scope))) in own:
                own[number][scope] = self.rules[scope]
        return {number: PointRules(rules) for number, rules in own.items()}

    def named(self, seen: Iterable[str]) -> list[str]:
        """The points that rules name outright. One with no building stands under * until such a meter is seen."""
        loose = {scope[1:] for scope in self.rules if scope[1] and not scope[0]}
        if loose:
            loose -= {tuple(key.split(SEPARATOR)[1:]) for key in seen}
        exact = [scope for scope in self.rules if scope[0] and scope[1]]
        return [SEPARATOR.join(scope) for scope in (*exact, *((ANY_BUILDING, *rest) for rest in loose))]

    def resolve(self, keys: Keys) -> Rows:
        """Rows of `point_settings` for these points."""
        groups: dict[tuple[Scope, ...], int] = {}
        group = np.array([groups.setdefault(self.matching(key), len(groups)) for key in keys.to_pylist()], np.int64)
        timelines = [_in_one_unit(self.timeline(scopes)) for scopes in groups]
        sizes = np.array([len(rules) for rules in timelines], np.int64)
        index = expand((np.cumsum(sizes) - sizes)[group], sizes[group])
        rules = [rule for rules in timelines for rule in rules]
        columns = {c.name: [getattr(rule, c.name) for rule in rules] for c in POINT_SETTINGS.columns}
        for name in ("time_begin", "time_end"):
            columns[name] = [None if time in (NEVER, FOREVER) else time for time in columns[name]]
        distinct = Rows.of(keys, np.zeros(len(rules)), np.zeros(len(rules)), **columns)
        rows = parquet.conform(POINT_SETTINGS, distinct).take(index)
        return replace(rows, code=owners(sizes[group]))


def _in_one_unit(timeline: list[Rule]) -> list[Rule]:
    """A point's figures keep the first unit that it had, so that a later row restates nothing."""
    first = next((rule for rule in timeline if rule.unit), None)
    if not first:
        return timeline
    fjd_unit = units.without_braces(first.unit or "")
    data_unit = units.of_figures(first.unit, first.data_type)
    converted = []
    for rule in timeline:
        factor = units.factor(units.of_figures(rule.unit, rule.data_type), data_unit)
        if factor is None:
            cause = f"One point would change its unit from {first.unit} ({first.place}) to {rule.unit}"
            remedy = "These cannot be converted. Make them agree, or send the new kind under another funcid."
            raise RegistryError(cause, rule.place, remedy)
        converted.append(replace(rule, fjd_unit=fjd_unit, data_unit=data_unit, unit_factor=factor))
    return converted


def validity(page: Page) -> tuple[list[int], list[int]]:
    begins, ends = page.instants("time_begin", NEVER), page.instants("time_end", FOREVER)
    for row, (begin, end) in enumerate(zip(begins, ends, strict=True)):
        if end <= begin:
            raise page.error(row, "time_end", "time_end is not after time_begin")
    return begins, ends


def refuse_overlaps(rows: list[Any], subject: str) -> None:
    """Sorts rows that have time_begin, time_end and place."""
    rows.sort(key=lambda row: row.time_begin)
    for earlier, later in pairwise(rows):
        if later.time_begin < earlier.time_end:
            remedy = "Delete one, or give them time_begin and time_end that do not overlap."
            raise RegistryError(f"Two rows apply to {subject} at once: this and {earlier.place}", later.place, remedy)


def extras(page: Page) -> list[str | None]:
    """Each row's cells in the user's own columns, as JSON."""
    rows = ({name: page.cells[name][row] for name in page.user_columns} for row in range(len(page)))
    return [json.dumps(row, ensure_ascii=False) if row else None for row in rows]


def cell_in(extra: str | None, column: str) -> str | None:
    """The cell of a column, under any of its names, among a row's `extras`."""
    cells = json.loads(extra or "{}")
    return next((cell for name, cell in cells.items() if cell and vocabulary.column_of(name, [column])), None)


def carrier_in(extra: str | None) -> str | None:
    """What a point measures, such as gas or water, if a column `carrier` among its `extras` says so."""
    return cell_in(extra, "carrier")


def positive(page: Page, column: str) -> list[Any]:
    values = page.numbers(column)
    for row, value in enumerate(values):
        if value is not None and value <= 0:
            raise page.error(row, column, f"{column} must be above 0", "Correct it, or leave it empty.")
    return values


def _stale_after(text: str) -> int:
    """
    >>> _stale_after("10 min"), _stale_after("Never"), _stale_after("-1")
    (600, -1, -1)
    """
    return NEVER_STALE if text.casefold() in ("never", str(NEVER_STALE), "长期有效") else cycle(text)


def _rules(page: Page) -> Iterable[tuple[Scope, Rule]]:
    page.text("data_type", required=True)
    meters, multipliers, thresholds = (
        page.ids("meter"),
        page.multipliers("multiplier"),
        page.numbers("min_completeness"),
    )
    if 0 in multipliers:
        raise page.error(multipliers.index(0), "multiplier", "A multiplier of 0 would erase all usage")
    for row, value in enumerate(thresholds):
        if value is not None and not 0 <= value <= 1:
            raise page.error(row, "min_completeness", f"{value:g} is not a share", "Write it as 0.95 or 95%.")
    pulses = [word.casefold() == "pulse" for word in page.text("collect_cycle")]
    rules = map(
        Rule,
        *validity(page),
        page.parsed("data_type", options.one_of(*DATA_TYPES)),
        page.parsed("name", str),
        page.parsed("unit", str),
        page.parsed("collect_cycle", lambda word: None if word.casefold() == "pulse" else cycle(word)),
        multipliers,
        positive(page, "rollover"),
        positive(page, "max_rate"),
        map(max, pulses, page.flags("pulse")),
        page.parsed("stamp", options.one_of("start", "end")),
        thresholds,
        page.flags("thin"),
        page.parsed("keep_raw", cycle),
        page.parsed("estimate", cycle),
        point_grids.of(page),
        (bool(meter) and not added for meter, added in zip(meters, page.text("added_by"), strict=True)),
        extras(page),
        map(page.place, range(len(page))),
        map(bool, page.text("multiplier")),
        page.parsed("stale_after", _stale_after),
        page.flags("whole_numbers"),
    )
    return zip(
        zip(page.ids("building"), meters, page.ids("funcid", required=True), strict=True),
        map(_thinned, rules),
        strict=True,
    )


def _thinned(rule: Rule) -> Rule:
    if not rule.thin and not rule.keep_raw:
        return rule
    if rule.data_type not in THINNABLE or rule.pulse:
        cause = f"Every reading of a pulse or {rule.data_type} point counts, so none can be left out"
        raise RegistryError(cause, rule.place, "Use thin and keep_raw only for registers and Inst points.")
    return replace(rule, collect_cycle=max(rule.collect_cycle or 0, THINNED_CYCLE_SECONDS))


def _scaled(rule: Rule, output: platform_tasks.Output, multiplier: float) -> list[Rule]:
    """A rule with the multiplier of one of the platform's formulas, for as long as that applies."""
    begin, end = max(rule.time_begin, output.time_begin), min(rule.time_end, output.time_end)
    if begin >= end or math.isclose(rule.multiplier, multiplier):
        return [rule]
    if rule.has_multiplier or not multiplier:
        cause = (
            f"It multiplies {'/'.join(output.figure[1:])} by {multiplier:g}, and {rule.place} by {rule.multiplier:g}"
        )
        raise RegistryError(cause, output.place, "Make them agree, or delete one.")
    own = replace(rule, time_begin=begin, time_end=end, multiplier=multiplier, has_multiplier=True, place=output.place)
    pieces = replace(rule, time_end=begin), own, replace(rule, time_begin=end)
    return [piece for piece in pieces if piece.time_begin < piece.time_end]


def load(settings: Settings) -> PointRules:
    rules: dict[Scope, list[Rule]] = defaultdict(list)
    for page in (
        *pages(settings, "points", REQUIRED, OPTIONAL),
        *point_grids.point_lists(settings, REQUIRED, OPTIONAL),
    ):
        for scope, rule in _rules(page):
            if question := units.question(rule.unit, rule.data_type):
                raise RegistryError(question[0], f"{rule.place}, column unit", question[1])
            rules[scope].append(rule)
    for scope, found in rules.items():
        if len(found) > 1:
            refuse_overlaps(found, "/".join(part or "*" for part in scope))
    loaded = PointRules(dict(rules))
    for output in platform_tasks.load(settings):
        if (multiplier := output.multiplier) is not None and (
            scopes := loaded.matching(SEPARATOR.join(output.figure[1:]))
        ):
            timeline = loaded.timeline(scopes)
            if (scaled := [one for rule in timeline for one in _scaled(rule, output, multiplier)]) != timeline:
                loaded.rules[output.figure[1:]] = scaled
    return loaded
