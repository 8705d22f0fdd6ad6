"""Who is priced by which tariff, who shares a bill, and which factors apply."""

from collections import defaultdict
from types import SimpleNamespace
from typing import Any

from meterlake.accounting.compiler import Compiler, Record, valid
from meterlake.accounting.definitions import Definition
from meterlake.accounting.names import Subject
from meterlake.accounting.prices import Tariff
from meterlake.config.settings import Settings
from meterlake.core import units
from meterlake.core.errors import suggest
from meterlake.frames.calendar import Calendar
from meterlake.frames.keys import SEPARATOR
from meterlake.registry.points import refuse_overlaps, validity
from meterlake.registry.sheets import pages


def factors(settings: Settings) -> list[Record]:
    found: dict[str, list[Any]] = defaultdict(list)
    for page in pages(settings, "factors", ("carrier", "unit"), ("carbon", "standard_coal", "time_begin", "time_end")):
        page.refuse_unread_dates()
        names = "carrier", "unit", "carbon", "standard_coal", "time_begin", "time_end"
        columns = (
            page.ids("carrier", required=True),
            page.text("unit", required=True),
            page.numbers("carbon"),
            page.numbers("standard_coal"),
        )
        for row, cells in enumerate(zip(*columns, *validity(page), strict=True)):
            factor = SimpleNamespace(**dict(zip(names, cells, strict=True)), place=page.place(row))
            if any(Calendar(settings.timezone).start("1d", time) != time for time in cells[-2:]):
                raise page.error(row, "time_begin", "Factors begin and end at midnight", "Give dates.")
            if found[factor.carrier] and units.factor(factor.unit, found[factor.carrier][0].unit) != 1:
                raise page.error(
                    row, "unit", f"The rows of {factor.carrier} differ in unit", "Use one unit for a carrier."
                )
            found[factor.carrier].append(factor)
    for carrier, rows in found.items():
        refuse_overlaps(rows, carrier)
    return [vars(row) | valid(row.time_begin, row.time_end) for rows in found.values() for row in rows]


def _to_unit(row: Definition, unit: str | None, target: str, what: str) -> float:
    if (factor := units.factor(unit, target)) is None:
        raise row.error(
            f"{row.subject} is in {unit}, and {what} in {target}", "Convert it in an object, or name another."
        )
    return factor


def compile_accounts(compiler: Compiler, tariffs: dict[str, Tariff], factor_rows: list[Record]) -> list[Record]:
    """A node without a tariff takes a part of its parent's cost, and a tenant's item a part of its source's."""
    carriers = {row["carrier"]: row["unit"] for row in factor_rows}
    found: dict[Subject, Record] = {}

    def account(subject: Subject | None) -> Record:
        if subject is None or subject not in compiler.recipes:
            return {}
        if subject not in found:
            found[subject] = {}
            found[subject] = build(subject)
        return found[subject]

    def build(subject: Subject) -> Record:
        recipes, nature = compiler.recipes[subject], compiler.natures[subject]
        row, shared = recipes[-1].row, recipes[-1].shared
        parent = subject._replace(part=row.parent) if row.parent else compiler.sources.get(subject)
        above = account(parent) if nature.additive else {}
        tariff, carrier = row.tariff or above.get("tariff"), row.carrier or above.get("carrier")
        carrier = carrier or (subject.part if subject.layer == "tenantdata" and subject.part in carriers else None)
        if other := next(
            (one for one in recipes if one.row.tariff != row.tariff or (tariff and one.shared != shared)), None
        ):
            remedy = "A tariff's own rows have dates. For another tariff or shared source, use another item or sign."
            raise other.row.error(f"The rows of {subject} differ in how they are priced", remedy)
        for name, known, kind in ((tariff, tariffs, "tariffs"), (carrier, carriers, "factors")):
            if name and not nature.additive:
                raise row.error(f"{subject} is not usage", "Only usage can have a tariff or a carrier.")
            if name and name not in known:
                raise row.error(
                    f'There is no "{name}" in registry/{kind}', f"{suggest(name, known)}Give it a row there."
                )
        record: Record = dict(zip(("layer", "building", "sign", "part"), subject, strict=True))
        if tariff and row.tariff:
            record |= {
                "pool": f"{subject.building} {shared} {tariff}" if shared else f"{subject.layer} {subject}",
                "depth": 0,
            }
        elif tariff and parent:
            record |= {"pool": above["pool"], "parent": SEPARATOR.join(parent), "depth": above["depth"] + 1}
        if tariff:
            record |= {
                "tariff": tariff,
                "to_tariff_unit": _to_unit(row, nature.unit, tariffs[tariff].unit, f"the tariff {tariff}"),
            }
        if carrier:
            record |= {
                "carrier": carrier,
                "to_factor_unit": _to_unit(row, nature.unit, carriers[carrier], f"the factors of {carrier}"),
            }
        return record if tariff or carrier else {}

    return [record for subject in list(compiler.recipes) if (record := account(subject))]
