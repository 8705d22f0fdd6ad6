"""Finds the registry rows that still name a point by the id that a rename took its readings from.

They do not follow the rename by themselves: a formula that adds the old id and the new would count the meter twice.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from meterlake.accounting import members, syntax
from meterlake.accounting.compiler import Compiler
from meterlake.accounting.definitions import Definition
from meterlake.accounting.names import Names, Subject
from meterlake.accounting.syntax import FormulaError
from meterlake.accounting.tree import Recipe
from meterlake.core.errors import RegistryError
from meterlake.frames.keys import SEPARATOR
from meterlake.ingest.merging.renames import Renames, funcid_of


def _point(key: str) -> Subject:
    return Subject("servicedata", *key.split(SEPARATOR))


def _moves(compiler: Compiler, renames: Renames) -> dict[Subject, Subject]:
    """The new id of each point that has been renamed."""
    known = [SEPARATOR.join(point[1:]) for point in compiler.points]
    funcids = set(map(funcid_of, [*known, *renames.targets])) - {""}
    olds = (key for old in renames.targets for key in ([old] if funcid_of(old) else [old + one for one in funcids]))
    moves = {_point(old): _point(renames.resolve(old)) for old in olds}
    return {old: new for old, new in moves.items() if old in compiler.points or new in compiler.points}


class _Search:
    """A row that is wrong in another way is passed over, and left for the compiler to report."""

    def __init__(self, compiler: Compiler, renames: Renames) -> None:
        self.compiler = compiler
        self.moves = _moves(compiler, renames)
        gone = {
            old: replace(compiler.points[new], name=None) for old, new in self.moves.items() if new in compiler.points
        }
        self.names_before = Names(gone | compiler.points, compiler.recipes)
        self.moved_members = compiler.members.stored([*self.moves, *self.moves.values()])
        self.live_meters = {point[1:3] for point in compiler.points if point not in self.moves}

    def _now_means(self, name: tuple[str, ...], owner: Subject) -> Subject | None:
        with suppress(FormulaError):
            return self.compiler.names.resolve(name, owner)._replace(layer="servicedata")
        return None

    def in_formula(self, recipe: Recipe) -> Iterator[Subject]:
        owner = recipe.row.subject
        with suppress(FormulaError):
            texts = [recipe.text, recipe.row.share_by] if recipe.share_group else [recipe.text]
            for name in (name for text in texts for name in syntax.parse(text, needs_name=False).names):
                if name[0] in recipe.fixed:
                    continue
                with suppress(FormulaError):
                    meant = self.names_before.resolve(name, owner)
                    old = meant._replace(layer="servicedata") if meant.layer == "dial" else meant
                    if old in self.moves and self._now_means(name, owner) != self.moves[old]:
                        yield old

    def in_members(self, recipe: Recipe) -> Iterator[Subject]:
        """Old ids that the filter spells out, and those that it chooses by their registry row without the new."""
        row = recipe.row
        for old, new in self.moves.items():
            is_in_reach = old.building == row.subject.building or "building" in row.members.lower()
            is_gone = old.sign != new.sign and old[1:3] not in self.live_meters
            if is_in_reach and is_gone and "'" + old.sign.replace("'", "''") + "'" in row.members:
                yield old
        with suppress(FormulaError):
            chosen = members.among(row, self.moved_members)
            yield from (old for old, new in self.moves.items() if old in chosen and new not in chosen)

    def all(self, others: list[Recipe]) -> Iterator[tuple[str, Subject]]:
        """Each place in the registry, with the old id that it names."""
        for recipes in (*self.compiler.recipes.values(), others):
            for recipe in recipes:
                search = self.in_members if recipe.row.members else self.in_formula
                if recipe.row.members or recipe.text:
                    yield from ((recipe.row.place, old) for old in search(recipe))
        by_id = defaultdict(list)
        for old in self.moves:
            by_id[old.sign, old.part].append(old)
        for link in self.compiler.object_points:
            for old in by_id.get((link["meter"], link["funcid"]), ()):
                if old.building == link["building"] or not link["known"]:
                    yield link["place"], old


def refuse_old_ids(compiler: Compiler, renames: Renames, others: list[Definition]) -> None:
    """Raises RegistryError, with every row to change. `others` are formulas that the compiler does not hold."""
    if not renames:
        return
    search = _Search(compiler, renames)
    if found := sorted(set(search.all([Recipe(row, text=row.formula) for row in others]))):
        rows = "; ".join(f"{place} names {old}, now {search.moves[old]}" for place, old in found)
        remedy = "Write the new id there, or leave the old one out where the row has both."
        raise RegistryError(f"The registry still uses renamed ids: {rows}", found[0][0], remedy)
