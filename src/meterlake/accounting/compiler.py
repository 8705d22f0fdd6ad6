"""Compiles the registry's objects and energy trees into the rows of `formulas` and `named_terms`."""

import copy
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from meterlake.accounting import conversion, definitions, members, point_facts, syntax, templates, tenant_items, tree
from meterlake.accounting.definitions import Definition, errors_at
from meterlake.accounting.names import Names, Subject, written
from meterlake.accounting.records import FormulaRecord, TermRecord, subject_key, time_range
from meterlake.accounting.stand_ins import StandIns
from meterlake.accounting.syntax import FormulaError, Parsed, Use, When
from meterlake.accounting.tree import Recipe
from meterlake.config.settings import Settings
from meterlake.core import units
from meterlake.core.data_types import BALANCES, INTERVALS, MEANS, NUMERIC, REGISTERS, SIGNED, USAGE_REGISTERS
from meterlake.models.session import Session
from meterlake.registry import folder
from meterlake.storage.transaction import Transaction

LAYERS = ("objectdata", "energydata", "tenantdata")
CHARACTERS_PER_OPERAND = 30
"""A generous length for one operand and its operators in a pattern, to bound the SQL that a formula becomes."""


class FigureType(NamedTuple):
    """What kind of figures a point or formula has."""

    unit: str | None
    additive: bool
    """Whether they sum over time, as usage does and a mean or ratio does not."""
    level: int
    """How many formulas of its layer must be computed, one after another, before it."""
    negative: bool = False
    """Whether they are usage with its sign turned, so that adding them makes a difference."""
    from_dial: bool = False
    """Whether they are a register's readings, or made of them, and so jump at a rollover."""
    carrier: str | None = None
    """What they measure, such as gas or water, where the registry says so."""


class Compiled(NamedTuple):
    """A formula that belongs to no layer of figures."""

    figure_type: FigureType
    formulas: list[FormulaRecord]
    terms: list[TermRecord]
    sources: list[Subject]
    named: Subject | None
    """What it means, if it is a single name."""


class Resolved(NamedTuple):
    """A formula's text, and what each of its names means. A row with `members` has neither."""

    parsed: Parsed | None = None
    sources: Sequence[Subject] = ()


@dataclass
class Term:
    """One operand of a formula."""

    source: Subject
    weight: float
    next_period: bool = False
    count: int = 1
    """How many members it stands for."""
    group: Subject | None = None
    """The group of those members."""


class Compiler:
    def __init__(
        self, settings: Settings, transaction: Transaction, session: Session, others: list[Definition]
    ) -> None:
        """`others` are the formulas that will be compiled apart."""
        self.calendar = transaction.calendar
        written_rows = definitions.load(settings)
        self.points = point_facts.load(settings, transaction, [*written_rows, *others])
        self.members = members.Members(transaction, session, written_rows)
        self.has_members = any(row.members for row in written_rows)
        self.examples: dict[Subject, set[Subject]] = defaultdict(set)
        """For each group of members, a point of each kind that it has."""
        self.formulas: list[FormulaRecord] = []
        self.terms: list[TermRecord] = []
        self.figure_types: dict[Subject, FigureType] = {}
        self._weight_units: dict[str, dict[str, str]] = defaultdict(dict)
        """For each share group, the unit that its weights are brought to in each dimension."""
        self._weight_kinds: dict[str, tuple[bool, str]] = {}
        """For each share group, whether its weights are usage, and their unit."""
        self.object_points = definitions.object_model(settings, self.points)
        # A utility's bill may name any node, so with bills every area is compiled by itself.
        words = (
            None if folder.mentions(settings.folder, "bills") else [one["object_sign"] for one in self.object_points]
        )
        self.stand_ins = StandIns([*written_rows, *others], words)
        rows = definitions.by_subject(templates.expanded(written_rows, self.members, self.stand_ins))
        self.recipes: dict[Subject, list[Recipe]] = defaultdict(list)
        objects, nodes, tenants = (
            {subject: dated for subject, dated in rows.items() if subject.layer == layer} for layer in LAYERS
        )
        object_recipes = (Recipe(row, text=row.formula) for dated in objects.values() for row in dated)
        self.sources: dict[Subject, Subject] = {}
        """For a tenant's item whose formula is a single name, the point, object or node that it names."""
        for recipe in (*object_recipes, *tree.recipes(nodes), *tenant_items.recipes(tenants), *self._imported(rows)):
            self.recipes[recipe.row.subject].append(recipe)
        self.names = Names(self.points, self.recipes)

    def _imported(self, rows: dict[Subject, list[Definition]]) -> Iterator[Recipe]:
        """An object for each numeric info point of the object model, unless registry/objects defines it."""
        for link in self.object_points:
            subject = Subject("objectdata", link["building"], link["object_sign"], link["info_code"])
            point = Subject("servicedata", link["building"], link["meter"], link["funcid"])
            if link["known"] and self.points[point].data_type in NUMERIC and subject not in rows:
                row = Definition(subject, link["place"], formula=written(*point[2:]), name=link["name"])
                yield Recipe(row, fixed={"_point": point}, text="_point")

    def compile(self) -> None:
        """Fill `formulas` and `terms`, compiling each formula after those that it reads."""
        resolved = {
            subject: [(recipe, self._resolve(recipe), self._resolve_weight(recipe)) for recipe in recipes]
            for subject, recipes in self.recipes.items()
        }
        graph: dict[Subject, set[Subject]] = {subject: set() for subject in resolved}
        read_by_group: dict[tuple[str, str], set[Subject]] = defaultdict(set)
        for subject, rows in resolved.items():
            for recipe, formula, weight in rows:
                read = {one for one in (*formula.sources, *weight.sources) if one in resolved}
                graph[subject] |= read
                if recipe.share_group:
                    read_by_group[subject.layer, recipe.share_group] |= {
                        one for one in read if one.layer == subject.layer
                    }
        for subject, recipes in self.recipes.items():  # A share by meter also waits for the others' weights.
            graph[subject].update(*(read_by_group[subject.layer, recipe.share_group] for recipe in recipes))
        try:
            order = list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            circle = error.args[1][::-1]
            cause = "These formulas depend on each other in a circle: " + " needs ".join(map(str, circle))
            raise self.recipes[circle[0]][0].row.error(cause, "Take one of them out of the other's formula.") from error
        for subject in order:
            level = max(
                (self.figure_types[one].level + 1 for one in graph.pop(subject) if one.layer == subject.layer),
                default=0,
            )
            for recipe, formula, weight in resolved.pop(subject):
                with errors_at(recipe.row):
                    self._add(recipe, formula, weight, level)
        for record in self.formulas:  # A row without a unit has that of its subject's other rows.
            subject = Subject(record["layer"], record["building"], record["sign"], record["part"])
            record["unit"] = self.figure_types[subject].unit

    def compile_apart(self, row: Definition) -> Compiled:
        """After `compile`, a formula that no other can name, and that stays out of `formulas` and `terms`."""
        apart, recipe = copy.copy(self), Recipe(row, text=row.formula)
        apart.formulas = []
        apart.terms = []
        parsed, sources = formula = self._resolve(recipe)
        with errors_at(row):
            apart._add(recipe, formula, Resolved(), 0)
        named = sources[0] if parsed and parsed.pattern == "x0" else None
        return Compiled(self.figure_types.pop(row.subject), apart.formulas, apart.terms, list(sources), named)

    def _looked_up(self, recipe: Recipe, parsed: Parsed) -> Resolved:
        if number := next(filter(self.names.is_point, parsed.numbers), None):
            raise FormulaError(
                f"{number} is a number, and also a point", f"For the point write {written(*number.split('.'))}."
            )
        owner = recipe.row.subject
        return Resolved(parsed, [recipe.fixed.get(name[0]) or self.names.resolve(name, owner) for name in parsed.names])

    def _resolve_weight(self, recipe: Recipe) -> Resolved:
        """The `share_by` of a share by meter."""
        if not recipe.share_group:
            return Resolved()
        with errors_at(recipe.row):
            return self._looked_up(recipe, syntax.parse(recipe.row.share_by, needs_name=False))

    def _resolve(self, recipe: Recipe) -> Resolved:
        if not recipe.text:
            return Resolved()
        with errors_at(recipe.row):
            formula = self._looked_up(recipe, syntax.parse(recipe.text))
            owner = recipe.row.subject
            if owner.layer == "tenantdata" and (whole := syntax.parse(recipe.row.formula)).pattern == "x0":
                self.sources[owner] = self.names.resolve(whole.names[0], owner)
            return formula

    def figure_type(self, source: Subject) -> FigureType:
        if source not in self.figure_types:
            facts = self.points[source._replace(layer="servicedata")]
            if facts.data_type not in NUMERIC:
                raise FormulaError(
                    f"The point {source} has no figures", "Give it a numeric data_type in registry/points."
                )
            if source.layer == "dial":
                figure_type = FigureType(facts.fjd_unit, False, 0, from_dial=facts.data_type in REGISTERS)
            else:
                negative = (facts.multiplier or 1) < 0 and facts.data_type not in SIGNED
                figure_type = FigureType(
                    facts.data_unit, facts.data_type not in MEANS, 0, negative, carrier=facts.carrier
                )
            self.figure_types[source] = figure_type
        return self.figure_types[source]

    def _term(self, use: Use, sources: Sequence[Subject], weight: float = 1.0) -> Term:
        source = sources[use.name]
        if use.when != When.STEP:
            return Term(source, weight, use.when == When.NEXT)
        # The step of a dial is its usage without the multiplier, and so stays right through rollovers and swaps.
        point = source._replace(layer="servicedata")
        multiplier = self.points[point].multiplier
        if not multiplier:
            raise FormulaError(
                f"The multiplier of {point} changes over time", "Use its servicedata, which has it applied."
            )
        return Term(point, weight / multiplier * (-1 if self.points[point].data_type in BALANCES else 1))

    def _data_type(self, source: Subject) -> str | None:
        return self.points[source._replace(layer="servicedata")].data_type

    def _is_dial(self, source: Subject) -> bool:
        """Whether the source's step is a point's usage."""
        return source.layer == "dial" and self._data_type(source) in (*USAGE_REGISTERS, *INTERVALS)

    def _check_dials(self, row: Definition, terms: list[Term], additive: bool) -> None:
        """Refuse the readings of dials where they would give figures that differ from one grid to the next."""
        for source in (term.source for term in terms if term.source.layer == "dial"):
            usage = f"For its usage write {written(source.sign, source.part)}"
            if self._data_type(source) in INTERVALS:
                raise FormulaError(f"{source} sends intervals, and has no dial", f"{usage}.")
            if row.subject.layer != "objectdata":
                raise FormulaError(f"Only an object can read the dial of {source}", f"{usage}, or name an object.")
        later = [term.source for term in terms if term.next_period and self.figure_type(term.source).from_dial]
        if later and not additive and not all(term.next_period for term in terms):
            raise FormulaError(
                f"The formula sets the next reading of {later[0]} against a present one, which would go wrong at a "
                "rollover and differ between grids",
                "Write each dial's step as (meterdata_X' - meterdata_X). Rollovers and swaps are allowed for in it.",
            )

    def _signs(self, terms: list[Term]) -> set[bool]:
        """For each way that the terms count, whether it is negative. A sum has one, and a difference two."""
        return {(term.weight < 0) != self.figure_type(term.source).negative for term in terms if term.weight}

    def _is_pooled(self, terms: list[Term]) -> bool:
        """Whether a period's operands can be made from their slots, and need to be for them to cover the same time."""
        is_one_point = sum(term.count for term in terms) == 1 and terms[0].source.layer == "servicedata"
        return not is_one_point and all(
            not term.next_period and (term.source.layer == "servicedata" or self.figure_type(term.source).additive)
            for term in terms
        )

    def _linear(self, parsed: Parsed, sources: Sequence[Subject]) -> list[Term] | None:
        """The terms of a formula that is a weighted sum with no constant; None for any other."""
        found = syntax.weights(parsed.tree, parsed.constants)
        if found is None or found.pop(None, 0.0):
            return None
        for use in [use for use in found if use and use.when == When.NEXT and self._is_dial(sources[use.name])]:
            if found.get(now := Use(When.NOW, use.name)) == -found[use]:
                found[Use(When.STEP, use.name)] = found.pop(use)
                del found[now]
        return [self._term(use, sources, weight) for use, weight in found.items() if use]

    def _members(self, row: Definition) -> list[Term]:
        """One point of each kind stands for all of that kind."""
        samples = self.members.of(row)
        for sample in samples:
            self.points.setdefault(sample.example, sample.facts)
            self.examples[sample.group].add(sample.example)
        return [Term(sample.example, 1.0, count=sample.members, group=sample.group) for sample in samples]

    def _convert(self, terms: list[Term], unit: str | None, is_sum: bool, numbers: Sequence[float]) -> str | None:
        """Bring operands of one dimension to one unit. Returns the unit of a sum."""
        targets: dict[str, str] = {units.measure(unit)[0]: unit} if unit else {}
        found = []
        for term in terms:
            if term_unit := self.figure_type(term.source).unit:
                found.append(targets.setdefault(units.measure(term_unit)[0], term_unit))
                applying = () if is_sum and abs(term.weight) == 1 else numbers
                term.weight = conversion.converted(term.weight, applying, term_unit, found[-1])
        kinds = list(dict.fromkeys(found))
        if is_sum and len(kinds) > 1:
            raise FormulaError(
                f"The formula adds {kinds[0]} to {kinds[1]}", "Convert one in an object of its own, with its unit."
            )
        if is_sum and unit and kinds and kinds != [unit] and any(abs(term.weight) == 1 for term in terms):
            raise FormulaError(f"{kinds[0]} is not {unit}", "Multiply by the conversion factor, or correct the unit.")
        return unit or (kinds[0] if len(kinds) == 1 else None)

    def _carrier(self, recipe: Recipe, terms: list[Term], is_sum: bool) -> str | None:
        """What a formula measures. Refuses a sum of gas and water, which have nothing in common but their unit."""
        row = recipe.row
        of_parent = self.recipes.get(recipe.fixed["_parent"], []) if "_parent" in recipe.fixed else []
        if stated := row.carrier or (of_parent[-1].row.carrier if of_parent else None):
            return stated
        operands = [(term.source, self.figure_type(term.source)) for term in terms]
        matter = [(source, one) for source, one in operands if one.additive and not units.is_energy(one.unit or "kWh")]
        carriers = sorted({one.carrier for _, one in matter if one.carrier})
        if is_sum and len(carriers) > 1:
            remedy = "Keep them apart. If the sum is meant, give this row a carrier of its own."
            raise FormulaError(f"The formula adds {carriers[0]} to {carriers[1]}", remedy)
        funcids = sorted({source.part for source, _ in matter})
        if len(funcids) > 1 and row.members and not members.names_kind(row):
            unstated = next((source for source, one in matter if not one.carrier), None)
            if unstated:
                cause = f"The members have the funcids {funcids[0]} and {funcids[1]}, which may be gas and water"
                remedy = f"Name the funcids in the filter, or give {unstated} a carrier in registry/points."
                raise FormulaError(cause, remedy)
        return carriers[0] if len(carriers) == 1 else None

    def _shaped(self, parsed: Parsed, sources: Sequence[Subject], *taken: int) -> tuple[list[Term], str, bool]:
        """For a formula that is no weighted sum: its terms, its SQL, and whether it is additive.

        `taken` is how many operands and constants come before its own.
        """
        if len(parsed.pattern) > CHARACTERS_PER_OPERAND * syntax.MAX_SHAPE_OPERANDS:
            raise FormulaError("The formula is too long for one that is not a plain sum", "Move its sums into objects.")
        steps = frozenset(index for index, source in enumerate(sources) if self._is_dial(source))
        shape, uses = syntax.shape(parsed.pattern, steps, *taken)

        def of_use(use: Use) -> syntax.Quantity:
            figure_type = self.figure_type(
                self._term(
                    use if use.when != When.STEP or use.name in steps else Use(When.NOW, use.name), sources
                ).source
            )
            return float(figure_type.additive), figure_type.unit and units.measure(figure_type.unit)[0]

        found = syntax.quantity(parsed.tree, of_use, parsed.constants)
        terms = [self._term(use, sources) for use in uses]
        power = found[0] if found else None
        has_usage = any(self.figure_type(term.source).additive for term in terms)
        if steps and has_usage and power not in (0, 1):
            raise FormulaError(
                "This formula over dials is neither usage nor a ratio, so it would differ between grids",
                "Write each dial's step as (meterdata_X' - meterdata_X), which allows for rollovers and swaps, "
                "and make every result a multiple of one step, or a ratio of two.",
            )
        return terms, shape, power == 1

    def _weight(self, group: str, parsed: Parsed, sources: Sequence[Subject], *taken: int) -> tuple[list[Term], str]:
        """The terms and SQL of a `share_by`, in the units of the others of its group."""
        terms, shape, additive = self._shaped(parsed, sources, *taken)
        found = set()
        for term in terms:
            if unit := self.figure_type(term.source).unit:
                found.add(target := self._weight_units[group].setdefault(units.measure(unit)[0], unit))
                term.weight = conversion.converted(term.weight, parsed.constants, unit, target)
        if len(found) == 1:
            kind = additive, found.pop()
            if (other := self._weight_kinds.setdefault(group, kind)) != kind:
                own, others = (unit if is_usage else f"a mean in {unit}" for is_usage, unit in (kind, other))
                cause = f"This row shares by {own}, and another that has the same source by {others}"
                raise FormulaError(cause, "Give them all meters of one kind, or convert one in an object.")
        return terms, shape

    def _add(self, recipe: Recipe, formula: Resolved, weight: Resolved, level: int) -> None:
        """Compile one row into its records in `formulas` and `terms`."""
        row, (parsed, sources) = recipe.row, formula
        shape = constants = share_weight = None
        terms = None if weight.parsed else self._linear(parsed, sources) if parsed else self._members(row)
        if terms is not None:
            kinds = {self.figure_type(term.source).additive for term in terms}
            if len(kinds) > 1:
                raise FormulaError("The formula adds usage to a mean or a dial reading", "Check its points' data_type.")
            additive = kinds.pop() if kinds else True
        else:
            assert parsed
            terms, shape, additive = self._shaped(parsed, sources)
            constants = parsed.constants
        known = self.figure_types.get(row.subject)
        unit = self._convert(
            terms, row.unit or (known and known.unit), shape is None, parsed.constants if parsed else ()
        )
        if shape and not row.unit:
            usage_units = (found.unit for term in terms if (found := self.figure_type(term.source)).additive)
            unit = (known.unit if known else None) or (next(usage_units, None) if additive else None)
        if row.ratio is not None and constants is not None:
            shape, constants = f"{shape} * c[{len(constants) + 1}]", [*constants, row.ratio]
        elif row.ratio is not None:
            for term in terms:
                term.weight *= row.ratio
        if known and (known.additive != additive or (row.unit and known.unit and units.factor(unit, known.unit) != 1)):
            raise FormulaError(
                "This row gives another kind of figure, or unit, than the one before", "Use another sign."
            )
        signs = self._signs(terms)
        from_dial = not additive and any(self.figure_type(term.source).from_dial for term in terms)
        negative, carrier = not shape and signs == {True}, self._carrier(recipe, terms, shape is None)
        self._check_dials(row, terms, additive)
        if weight.parsed and constants is not None:
            taken = len(terms), len(constants)
            weight_terms, share_weight = self._weight(recipe.share_group, weight.parsed, weight.sources, *taken)
            self._check_dials(row, weight_terms, additive)
            terms, constants = terms + weight_terms, constants + weight.parsed.constants
        self.figure_types[row.subject] = FigureType(unit, additive, level, negative, from_dial, carrier)
        is_plain_sum = not shape and len(signs) < 2 and (additive or bool(row.members) or len(terms) == 1)
        need_all = row.need_all or not is_plain_sum or any(term.next_period for term in terms)
        pooled = need_all and not additive and self._is_pooled(terms)
        key = subject_key(row.subject)
        # Members of several kinds that are in one unit are one operand.
        operands = {term.group: term for term in terms}.values() if row.members else terms
        for position, term in enumerate(operands):
            source = term.group or term.source
            self.terms.append(
                {
                    **key,
                    **time_range(row.time_begin, row.time_end),
                    "source": source.layer,
                    "source_building": source.building,
                    "source_sign": source.sign,
                    "source_part": source.part,
                    "position": position if shape or pooled else 0,
                    "weight": term.weight,
                    "next_period": term.next_period,
                    "required": need_all,
                    "additive": self.figure_type(term.source).additive,
                }
            )
        # For members, `member_counts` puts in how many there are at each time.
        count = (
            len(terms)
            if self.stand_ins.count(row.subject) > 1
            else sum(self.stand_ins.count(one.source) for one in terms)
        )
        self.formulas.append(
            {
                **key,
                **time_range(row.time_begin, row.time_end),
                "name": row.name,
                "unit": unit,
                "parent": row.parent or None,
                "role": recipe.role,
                "floor_area": row.floor_area,
                "formula": row.formula or row.members or None,
                "shape": shape,
                "constants": json.dumps(constants or []),
                "operand_count": count,
                "required_count": count if need_all else 0,
                "additive": additive,
                "level": level,
                "pooled": pooled,
                "share_group": recipe.share_group or None,
                "share_weight": share_weight,
                "max_loss": row.max_loss,
            }
        )
