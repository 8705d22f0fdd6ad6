"""Compiles the registry's objects and energy trees into the rows of `formulas` and `formula_terms`."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple

from meterlake.accounting import definitions, members, syntax, tree
from meterlake.accounting.definitions import Definition
from meterlake.accounting.names import Names, PointFacts, Subject, written
from meterlake.accounting.syntax import FormulaError, Parsed, Use
from meterlake.accounting.tree import Recipe
from meterlake.config.settings import Settings
from meterlake.core import units
from meterlake.core.clock import DAY, FOREVER, NEVER
from meterlake.core.data_types import BALANCES, MEANS, NUMERIC, USAGE_REGISTERS
from meterlake.frames.calendar import Calendar
from meterlake.models.session import Session

LAYERS = ("objectdata", "energydata", "tenantdata")
Record = dict[str, Any]


class Nature(NamedTuple):
    unit: str | None
    additive: bool
    level: int


@dataclass
class Term:
    source: Subject
    weight: float
    next_period: bool = False
    since: int = NEVER
    counted: tuple[int, int] = (NEVER, FOREVER)
    """When its absence lowers coverage."""


@contextmanager
def _at(row: Definition) -> Iterator[None]:
    try:
        yield
    except FormulaError as error:
        raise row.error(error.cause, error.remedy) from error


def point_facts(session: Session) -> dict[Subject, PointFacts]:
    session.bind(["points"])
    rows = session.connection.execute(
        """SELECT building, meter, funcid, data_type, unit, name, constant FROM points LEFT JOIN (
            SELECT building, meter, funcid,
                CASE WHEN min(multiplier) = max(multiplier) THEN min(multiplier) END AS constant
            FROM point_settings GROUP BY ALL
        ) USING (building, meter, funcid) ORDER BY ALL"""
    ).fetchall()
    return {Subject("servicedata", *row[:3]): PointFacts(*row[3:]) for row in rows}


class Compiler:
    def __init__(self, settings: Settings, session: Session) -> None:
        self.session, self.calendar = session, Calendar(settings.timezone)
        self.points = point_facts(session)
        self.formulas: list[Record] = []
        self.terms: list[Record] = []
        self.natures: dict[Subject, Nature] = {}
        self.object_points = definitions.object_model(settings, self.points)
        rows = definitions.load(settings)
        self.recipes: dict[Subject, list[Recipe]] = defaultdict(list)
        objects, nodes, tenants = (
            {subject: own for subject, own in rows.items() if subject.layer == layer} for layer in LAYERS
        )
        plain = (Recipe(row, text=row.formula) for own in objects.values() for row in own)
        self.sources: dict[Subject, Subject] = {}
        """What a tenant's item is the whole of, or a share of, where that is one object or node."""
        for recipe in (*plain, *tree.recipes(nodes), *tree.tenancies(tenants), *self._imported(rows)):
            self.recipes[recipe.row.subject].append(recipe)
        self.names = Names(self.points, self.recipes)
        self.has_members = any(row.members for own in rows.values() for row in own)

    def _imported(self, rows: dict[Subject, list[Definition]]) -> Iterator[Recipe]:
        for link in self.object_points:
            subject = Subject("objectdata", link["building"], link["object_sign"], link["info_code"])
            point = Subject("servicedata", link["building"], link["meter"], link["funcid"])
            if link["known"] and self.points[point].data_type in NUMERIC and subject not in rows:
                row = Definition(subject, link["place"], formula=written(*point[2:]), name=link["name"])
                yield Recipe(row, fixed={"_point": point}, text="_point")

    def compile(self) -> None:
        resolved = {
            subject: [(recipe, *self._resolve(recipe)) for recipe in own] for subject, own in self.recipes.items()
        }
        graph = {
            subject: {one for *_, sources in own for one in sources if one in resolved}
            for subject, own in resolved.items()
        }
        try:
            order = list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            circle = error.args[1][::-1]
            cause = "These formulas depend on each other in a circle: " + " needs ".join(map(str, circle))
            raise self.recipes[circle[0]][0].row.error(cause, "Take one of them out of the other's formula.") from error
        for subject in order:
            level = max(
                (self.natures[one].level + 1 for one in graph[subject] if one.layer == subject.layer), default=0
            )
            for recipe, parsed, sources in resolved[subject]:
                with _at(recipe.row):
                    self._add(recipe, parsed, sources, level)

    def _resolve(self, recipe: Recipe) -> tuple[Parsed | None, list[Subject]]:
        if not recipe.text:
            return None, []
        with _at(recipe.row):
            parsed = syntax.parse(recipe.text)
            if number := next(filter(self.names.is_point, parsed.numbers), None):
                raise FormulaError(
                    f"{number} is a number, and also a point", f"For the point write {written(*number.split('.'))}."
                )
            owner = recipe.row.subject
            if owner.layer == "tenantdata" and (whole := syntax.parse(recipe.row.formula)).pattern == "x0":
                self.sources[owner] = self.names.resolve(whole.names[0], owner)
            return parsed, [recipe.fixed.get(name[0]) or self.names.resolve(name, owner) for name in parsed.names]

    def nature(self, source: Subject) -> Nature:
        if source not in self.natures:
            facts = self.points[source._replace(layer="servicedata")]
            if facts.data_type not in NUMERIC:
                raise FormulaError(
                    f"The point {source} has no figures", "Give it a numeric data_type in registry/points."
                )
            unit = facts.unit if source.layer == "dial" else units.of_figures(facts.unit, facts.data_type or "")
            self.natures[source] = Nature(unit, source.layer != "dial" and facts.data_type not in MEANS, 0)
        return self.natures[source]

    def _term(self, use: Use, sources: list[Subject], weight: float = 1.0) -> Term:
        source = sources[use.name]
        if use.when != "m":
            return Term(source, weight, use.when == "n")
        # The step of a dial is its usage without the multiplier, and so stays right through rollovers and swaps.
        point = source._replace(layer="servicedata")
        multiplier = self.points[point].multiplier
        if not multiplier:
            raise FormulaError(
                f"The multiplier of {point} changes over time", "Use its servicedata, which has it applied."
            )
        return Term(point, weight / multiplier * (-1 if self.points[point].data_type in BALANCES else 1))

    def _is_dial(self, source: Subject) -> bool:
        return source.layer == "dial" and self.points[source._replace(layer="servicedata")].data_type in USAGE_REGISTERS

    def _linear(self, parsed: Parsed, sources: list[Subject]) -> list[Term] | None:
        found = syntax.weights(parsed.tree, parsed.constants)
        if found is None or found.pop(None, 0.0):
            return None
        for use in [use for use in found if use and use.when == "n" and self._is_dial(sources[use.name])]:
            if found.get(now := Use("x", use.name)) == -found[use]:
                found[Use("m", use.name)] = found.pop(use)
                del found[now]
        return [self._term(use, sources, weight) for use, weight in found.items() if use]

    def _members(self, row: Definition) -> list[Term]:
        terms = []
        for point in members.choose(self.session, row.members):
            heard = not point["listed"] and point["first_time"] is not None
            since = self.calendar.day_start(point["first_time"]) if heard else NEVER
            counted = max(point["time_begin"], since), point["time_end"] or FOREVER
            source = Subject("servicedata", point["building"], point["meter"], point["funcid"])
            # An interval may begin well before the reading that is stamped at its end.
            terms.append(Term(source, 1.0, since=max(since - 62 * DAY, NEVER), counted=counted))
        if not terms:
            raise FormulaError("No typed point passes the members filter", "Try it: SELECT * FROM points WHERE ...")
        return terms

    def _convert(self, terms: list[Term], unit: str | None, is_sum: bool) -> str | None:
        """Bring operands of one dimension to one unit. Returns the unit of a sum."""
        targets: dict[str, str] = {units.measure(unit)[0]: unit} if unit else {}
        found = []
        for term in terms:
            if own := self.nature(term.source).unit:
                found.append(targets.setdefault(units.measure(own)[0], own))
                factor = units.factor(own, found[-1]) or 1.0
                if factor != 1 and math.isclose(abs(term.weight), factor):
                    raise FormulaError(
                        f"{own} would be converted to {found[-1]} twice",
                        "Leave the factor out; units are converted for you.",
                    )
                term.weight *= factor
        kinds = list(dict.fromkeys(found))
        if is_sum and len(kinds) > 1:
            raise FormulaError(
                f"The formula adds {kinds[0]} to {kinds[1]}", "Convert one in an object of its own, with its unit."
            )
        if is_sum and unit and kinds and kinds != [unit] and any(abs(term.weight) == 1 for term in terms):
            raise FormulaError(f"{kinds[0]} is not {unit}", "Multiply by the conversion factor, or correct the unit.")
        return unit or (kinds[0] if len(kinds) == 1 else None)

    def _shaped(self, parsed: Parsed, sources: list[Subject]) -> tuple[list[Term], str, bool]:
        if len(parsed.pattern) > 30 * syntax.MAX_SHAPE_OPERANDS:
            raise FormulaError("The formula is too long for one that is not a plain sum", "Move its sums into objects.")
        steps = frozenset(index for index, source in enumerate(sources) if self._is_dial(source))
        shape, uses = syntax.shape(parsed.pattern, steps)

        def of_use(use: Use) -> syntax.Quantity:
            nature = self.nature(
                self._term(use if use.when != "m" or use.name in steps else Use("x", use.name), sources).source
            )
            return float(nature.additive), nature.unit and units.measure(nature.unit)[0]

        found = syntax.quantity(parsed.tree, of_use, parsed.constants)
        return [self._term(use, sources) for use in uses], shape, bool(found and found[0] == 1)

    def _add(self, recipe: Recipe, parsed: Parsed | None, sources: list[Subject], level: int) -> None:
        row, shape, constants = recipe.row, None, None
        terms = self._linear(parsed, sources) if parsed else self._members(row)
        if terms is not None:
            kinds = {self.nature(term.source).additive for term in terms}
            if len(kinds) > 1:
                raise FormulaError("The formula adds usage to a mean or a dial reading", "Check its points' data_type.")
            additive = kinds.pop()
        else:
            assert parsed
            terms, shape, additive = self._shaped(parsed, sources)
            constants = parsed.constants
        known = self.natures.get(row.subject)
        unit = self._convert(terms, row.unit or (known and known.unit), shape is None)
        if shape and not row.unit:
            unit = self.nature(terms[0].source).unit if additive else None
        if row.ratio is not None and constants is not None:
            shape, constants = f"{shape} * c[{len(constants) + 1}]", [*constants, row.ratio]
        elif row.ratio is not None:
            for term in terms:
                term.weight *= row.ratio
        if known and (known.additive != additive or (row.unit and known.unit and units.factor(unit, known.unit) != 1)):
            raise FormulaError(
                "This row gives another kind of figure, or unit, than the one before", "Use another sign."
            )
        self.natures[row.subject] = Nature(unit, additive, level)
        need_all = row.need_all or bool(shape) or (not additive and not row.members)
        need_all |= any(term.next_period for term in terms)
        key = dict(zip(("layer", "building", "sign", "part"), row.subject, strict=True))
        for position, term in enumerate(terms):
            source = dict(zip(("source", "source_building", "source_sign", "source_part"), term.source, strict=True))
            facts = {"position": position if shape else 0, "weight": term.weight, "next_period": term.next_period}
            facts |= {"required": need_all or term.source == recipe.required}
            self.terms.append(key | source | facts | valid(max(row.time_begin, term.since), row.time_end))
        about = {
            "name": row.name,
            "unit": unit,
            "parent": row.parent or None,
            "role": recipe.role,
            "floor_area": row.floor_area,
        }
        about |= {
            "formula": row.formula or row.members or None,
            "shape": shape,
            "constants": json.dumps(constants or []),
        }
        for begin, end, count in _counts(terms, row):
            counts = {"operand_count": count, "required_count": count if need_all else int(bool(recipe.required))}
            self.formulas.append(key | about | counts | {"additive": additive, "level": level} | valid(begin, end))


def valid(begin: int, end: int) -> Record:
    return {"time_begin": None if begin == NEVER else begin, "time_end": None if end == FOREVER else end}


def _counts(terms: list[Term], row: Definition) -> Iterator[tuple[int, int, int]]:
    """How many operands there should be, for each stretch of a row's time."""
    steps = Counter({row.time_begin: 0, row.time_end: 0})
    for term in terms:
        begin, end = max(term.counted[0], row.time_begin), min(term.counted[1], row.time_end)
        if begin < end:
            steps[begin] += 1
            steps[end] -= 1
    count = 0
    for begin, end in pairwise(sorted(steps)):
        count += steps[begin]
        yield begin, end, count
