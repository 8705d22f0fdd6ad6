"""registry/swaps: the last reading of an old meter and the first of the one that replaced it."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from meterlake.config.settings import Settings
from meterlake.core.data_types import REGISTERS
from meterlake.core.errors import RegistryError, suggest
from meterlake.frames import keys as keyset
from meterlake.frames.keys import SEPARATOR
from meterlake.registry.points import ANY_BUILDING, PointRules
from meterlake.registry.sheets import pages


class SwapRecord(NamedTuple):
    """A meter swap, from the registry or from a repair."""

    building: str
    meter: str
    funcid: str
    time: int
    old_final: float | None
    new_initial: float | None
    place: str
    """The row of the sheet that it came from. Not stored."""
    old_serial: str | None = None
    new_serial: str | None = None

    @property
    def key(self) -> str:
        return SEPARATOR.join((self.building, self.meter, self.funcid))


def load(
    settings: Settings,
    rules: PointRules,
    points_of: Callable[[set[str]], list[str]],
    old_ids: Iterable[str],
    resolve: Callable[[str], str],
) -> list[SwapRecord]:
    """The registry's swaps. `points_of` gives the points that the registry names or that some meters have sent.

    A swap follows its readings: `old_ids` are the keys of renamed meters and points, and `resolve` gives the new key.
    """
    found: dict[tuple[str, int], SwapRecord] = {}
    optional = ("building", "old_serial", "new_serial")
    for page in pages(settings, "swaps", ("meter", "funcid", "time", "old_final", "new_initial"), optional):
        names = page.ids("building"), page.ids("meter", required=True), page.ids("funcid", required=True)
        points = points_of(set(names[1]))
        buildings: dict[str, list[str]] = {}
        for key in (*points, *old_ids):
            buildings.setdefault(key.split(SEPARATOR, 1)[1], []).append(key.split(SEPARATOR, 1)[0])
        values = (page.numbers(name, required=True) for name in ("old_final", "new_initial"))
        columns = zip(*names, page.instants("time", required=True), *values, strict=True)
        serials = list(zip(page.parsed("old_serial", str), page.parsed("new_serial", str), strict=True))
        for row, (building, meter, funcid, time, old, new) in enumerate(columns):
            whole_meter = f"{meter}{SEPARATOR}"
            known = buildings.get(whole_meter + funcid, []) + buildings.get(whole_meter, [])
            possible = [building] if building else known or [ANY_BUILDING]
            candidates = {resolve(SEPARATOR.join((one, meter, funcid))) for one in possible}
            if len(candidates) > 1:
                raise page.error(row, "building", f"{meter} is in several buildings", "Name the building.")
            key = candidates.pop()
            timeline = rules.timeline(rules.matching(key))
            if not timeline or timeline[0].data_type not in REGISTERS:
                hint = suggest(keyset.label(key), map(keyset.label, points[:20_000])) if not timeline else ""
                cause = f"{keyset.label(key)} is not a register in the registry"
                raise RegistryError(
                    cause, page.place(row), f"{hint}Only registers ({', '.join(REGISTERS)}) have swaps."
                )
            if (key, time) in found:
                raise page.error(row, "time", f"This swap is also in {found[key, time].place}", "Delete one.")
            building, meter, funcid = key.split(SEPARATOR)
            found[key, time] = SwapRecord(building, meter, funcid, time, old, new, page.place(row), *serials[row])
    return list(found.values())
