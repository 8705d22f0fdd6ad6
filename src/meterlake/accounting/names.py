"""Finds the point, object or node that a name in a formula means."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from meterlake.accounting.syntax import FormulaError
from meterlake.core.errors import suggest
from meterlake.formats.header import narrow

HINT_CANDIDATES = 50_000
"""A misspelt name is compared with at most this many, so that the error comes quickly."""


class Subject(NamedTuple):
    """A point, object or node; `layer` is its table, or `dial` for a point's value in fjd."""

    layer: str
    building: str
    sign: str
    part: str

    def __str__(self) -> str:
        return f"{self.building}/{self.sign}/{self.part}"


@dataclass(frozen=True)
class PointFacts:
    data_type: str | None
    fjd_unit: str | None
    data_unit: str | None
    name: str | None
    multiplier: float | None
    """None where it changes over time."""
    carrier: str | None = None


def written(*parts: str) -> str:
    """A name as a formula has to spell it.

    >>> written("M-1", "PAP"), written("1001", "10101")
    ('"M-1".PAP', '"1001"."10101"')
    """
    return ".".join(
        part if re.fullmatch(r"[^\W\d]\w*", part) else '"' + part.replace('"', '""') + '"' for part in parts
    )


class Names:
    """An index of points, objects and nodes by each of the ways that a formula may name them."""

    def __init__(self, points: dict[Subject, PointFacts], others: Iterable[Subject]) -> None:
        self.points = points
        self._index: dict[tuple[str, ...], list[Subject]] = defaultdict(list)
        for subject in (*(one for one in others if one.layer != "tenantdata"), *points):
            layer, _, sign, part = subject
            self._index[layer, sign, part].append(subject)
            if layer != "energydata":
                self._index[layer, sign].append(subject)
            if layer != "objectdata":
                self._index[f"{layer} part", part].append(subject)
            if layer == "servicedata" and (name := points[subject].name):
                self._index["name", narrow(name)].append(subject)

    def _candidates(self, name: tuple[str, ...], owner: Subject) -> Iterable[list[Subject]]:
        """Lists of what the name could mean, the likeliest kind first."""
        index = self._index
        if len(name) == 1 and (found := re.fullmatch(r"(servicedata|meterdata|objectdata)_(.+)", name[0])):
            layer = "objectdata" if found[1] == "objectdata" else "servicedata"
            cuts = (at for at, letter in enumerate(found[2]) if letter == "_")
            subjects = [one for at in cuts for one in index.get((layer, found[2][:at], found[2][at + 1 :]), ())]
            yield [one._replace(layer="dial") for one in subjects] if found[1] == "meterdata" else subjects
        layers = ["objectdata", "servicedata"]
        if owner.layer != "objectdata":  # Objects are computed before energy nodes, so they cannot read them.
            layers.append("energydata")
        for layer in layers:
            subjects = index.get((layer, *name[-2:]), []) if len(name) <= 3 else []
            if len(name) == 1 and layer == "objectdata":
                subjects = [one for one in subjects if one.part == owner.part and one != owner] or subjects
            elif len(name) == 1 and layer == "servicedata":
                subjects = subjects or index.get(("servicedata part", *name)) or index.get(("name", *name), [])
            elif len(name) == 1:
                nodes = index.get(("energydata part", *name), [])
                subjects = [one for one in nodes if one[:3] == owner[:3] or owner.layer != "energydata"]
            yield [one for one in subjects if len(name) < 3 or one.building == name[0]]

    def resolve(self, name: tuple[str, ...], owner: Subject) -> Subject:
        """What a name in the formula of `owner` means. The owner's building is tried first, and the owner last."""
        name = tuple(map(narrow, name))
        kinds = [subjects for subjects in self._candidates(name, owner) if subjects]
        others = [[one for one in subjects if one != owner] for subjects in kinds]
        local = [[one for one in subjects if one.building == owner.building] for subjects in others]
        for subjects in (*local, *others, *kinds):
            if len(subjects) > 1:
                choices = ", ".join(written(*one[1:]) for one in subjects[:4])
                raise FormulaError(f"{written(*name)} could mean {len(subjects)} things", f"Write one of: {choices}.")
            if subjects:
                return subjects[0]
        known = (key[1:] for key in self._index if len(key) - 1 == min(len(name), 2))
        hint = suggest(written(*name[-2:]), (written(*key) for key in islice(known, HINT_CANDIDATES)))
        if name[0].startswith(("servicedata_", "meterdata_")):
            prefix = name[0].split("_")[0]
            hint = suggest(name[0], (f"{prefix}_{one.sign}_{one.part}" for one in islice(self.points, HINT_CANDIDATES)))
        remedy = f"{hint}A point that has not sent yet needs its own row in registry/points."
        raise FormulaError(f"There is no point or object {written(*name)}", remedy)

    def is_point(self, number: str) -> bool:
        """Whether a number such as 1001.10101 is also a meter and funcid."""
        return "." in number and ("servicedata", *number.split(".")) in self._index
