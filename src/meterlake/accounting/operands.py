"""What follows for a tenant's item from the points, objects and nodes that it reads."""

from collections import defaultdict
from functools import cached_property

from meterlake.accounting.charge_kinds import CHARGE_KINDS
from meterlake.accounting.compiler import Compiler
from meterlake.accounting.names import Subject
from meterlake.accounting.prices import Tariff
from meterlake.core.data_types import BALANCES, COUNTERS, USAGE_REGISTERS
from meterlake.frames.keys import SEPARATOR


class Operands:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler

    @cached_property
    def _read(self) -> dict[Subject, set[Subject]]:
        read: dict[Subject, set[Subject]] = defaultdict(set)
        for term in self._compiler.terms:
            layer = term["source"].replace("dial", "servicedata")
            source = Subject(layer, term["source_building"], term["source_sign"], term["source_part"])
            read[Subject(term["layer"], term["building"], term["sign"], term["part"])].update(
                self._compiler.examples.get(source, [source])
            )
        # The meter that a source is shared by is a term too, and says nothing of what is used.
        read.update((item, {source}) for item, source in self._compiler.sources.items())
        return read

    def carrier(self, subject: Subject) -> str | None:
        """The subject's own, or else the one that all its operands have."""
        if point := self._compiler.points.get(subject):
            return point.carrier
        row = self._compiler.recipes[subject][-1].row
        parent = subject._replace(part=row.parent)
        while not row.carrier and parent in self._compiler.recipes:
            row = self._compiler.recipes[parent][-1].row
            parent = subject._replace(part=row.parent)
        found = {row.carrier} if row.carrier else set(map(self.carrier, self._read[subject]))
        return found.pop() if len(found) == 1 else None

    def is_prepaid(self, subject: Subject) -> bool:
        """Whether it reads only prepaid balances, and shares none. The owner tops up a meter that is shared."""
        if point := self._compiler.points.get(subject):
            return point.data_type in BALANCES
        rows = [recipe.row for recipe in self._compiler.recipes[subject]]
        if rows[-1].prepaid is not None:
            return rows[-1].prepaid
        is_shared = any(row.share_by or row.ratio not in (None, 1) for row in rows)
        return not is_shared and bool(self._read[subject]) and all(map(self.is_prepaid, self._read[subject]))

    def billed_by(self, subject: Subject, tariff: Tariff) -> str:
        """The key of the dial whose readings divide an item's bills."""
        recipes = self._compiler.recipes[subject]
        row, source = recipes[-1].row, self._compiler.sources.get(subject)
        point = self._compiler.points.get(source) if source else None
        is_own = row.tariff and all(one.row.formula == row.formula and not one.shared for one in recipes)
        if not (source and point and is_own) or point.data_type not in set(USAGE_REGISTERS) - set(COUNTERS):
            cause = f"{subject} has by_readings, which needs a tariff, and one unshared register as the formula"
            raise row.error(cause, "Give each meter an item of its own, or empty by_readings.")
        if rate := next((one for one in tariff.rates if CHARGE_KINDS[one.kind].needs_calendar or one.daily), None):
            cause = f"{subject} has by_readings, and its charge {rate.charge} goes by the days of the calendar"
            raise row.error(cause, "Give it another tariff, or empty by_readings.")
        return SEPARATOR.join(source[1:])
