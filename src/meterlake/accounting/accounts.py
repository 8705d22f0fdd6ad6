"""Compiles the rows of the tables `accounts` and `factors` from the registry.

An account is an object, a node or a tenant's item that has a tariff or a carrier. Its row names the tariff that prices
it, the pool whose bill it shares, and the carrier whose carbon factors apply to it.
"""

from collections import defaultdict
from dataclasses import dataclass

from meterlake.accounting.compiler import Compiler
from meterlake.accounting.definitions import Definition
from meterlake.accounting.names import Subject
from meterlake.accounting.operands import Operands
from meterlake.accounting.prices import Tariff
from meterlake.accounting.records import UNALLOCATED, AccountRecord, FactorRecord, subject_key, time_range
from meterlake.config.settings import Settings
from meterlake.core import units
from meterlake.core.errors import suggest
from meterlake.frames.calendar import Calendar
from meterlake.frames.keys import SEPARATOR
from meterlake.registry.points import refuse_overlaps, validity
from meterlake.registry.sheets import pages


@dataclass
class _Factor:
    """A row of registry/factors."""

    carrier: str
    unit: str
    carbon: float | None
    standard_coal: float | None
    export_carbon: float | None
    time_begin: int
    time_end: int
    place: str

    def record(self) -> FactorRecord:
        return {
            "carrier": self.carrier,
            "unit": self.unit,
            "carbon": self.carbon,
            "standard_coal": self.standard_coal,
            "export_carbon": self.export_carbon,
            **time_range(self.time_begin, self.time_end),
        }


def factors(settings: Settings) -> list[FactorRecord]:
    """Read and check the carbon and standard-coal factors."""
    calendar = Calendar(settings.timezone)
    found: dict[str, list[_Factor]] = defaultdict(list)
    optional = ("carbon", "standard_coal", "export_carbon", "time_begin", "time_end")
    for page in pages(settings, "factors", ("carrier", "unit"), optional):
        page.refuse_unread_dates()
        page_factors = map(
            _Factor,
            page.ids("carrier", required=True),
            page.text("unit", required=True),
            page.numbers("carbon"),
            page.numbers("standard_coal"),
            page.numbers("export_carbon"),
            *validity(page),
            map(page.place, range(len(page))),
        )
        for row, factor in enumerate(page_factors):
            if any(calendar.start("1d", time) != time for time in (factor.time_begin, factor.time_end)):
                raise page.error(row, "time_begin", "Factors begin and end at midnight", "Give dates.")
            if (factor.export_carbon or 0) < 0:
                remedy = "Give the kilograms that are credited for each unit sent back, without a sign."
                raise page.error(row, "export_carbon", "export_carbon is negative", remedy)
            if found[factor.carrier] and units.factor(factor.unit, found[factor.carrier][0].unit) != 1:
                raise page.error(
                    row, "unit", f"The rows of {factor.carrier} differ in unit", "Use one unit for a carrier."
                )
            found[factor.carrier].append(factor)
    for carrier, rows in found.items():
        refuse_overlaps(rows, carrier)
    return [row.record() for rows in found.values() for row in rows]


def to_unit(row: Definition, unit: str | None, target: str, what: str) -> float:
    if (factor := units.factor(unit, target)) is None:
        raise row.error(
            f"{row.subject} is in {unit}, and {what} in {target}", "Convert it in an object, or name another."
        )
    return factor


def compile_accounts(
    compiler: Compiler, tariffs: dict[str, Tariff], factor_rows: list[FactorRecord]
) -> list[AccountRecord]:
    """A node without a tariff takes a part of its parent's cost, and a tenant's item a part of its source's."""
    carriers = {row["carrier"]: row["unit"] for row in factor_rows}
    found: dict[Subject, AccountRecord | None] = {}
    operands = Operands(compiler)

    def account(subject: Subject | None) -> AccountRecord | None:
        if subject is None or subject not in compiler.recipes:
            return None
        if subject not in found:
            found[subject] = None  # Ends the recursion if a subject leads back to itself.
            found[subject] = build(subject)
        return found[subject]

    def build(subject: Subject) -> AccountRecord | None:
        recipes = compiler.recipes[subject]
        figure_type = compiler.figure_types[subject]
        row, shared = recipes[-1].row, recipes[-1].shared
        parent = subject._replace(part=row.parent) if row.parent else compiler.sources.get(subject)
        inherited = account(parent) if figure_type.additive else None
        tariff = row.tariff or (inherited.get("tariff") if inherited else None)
        carrier = row.carrier or (inherited.get("carrier") if inherited else None)
        if not carrier and subject.layer == "tenantdata" and figure_type.additive:
            shared_carrier = operands.carrier(subject) or ""
            if shared_carrier in carriers and units.factor(figure_type.unit, carriers[shared_carrier]) is not None:
                carrier = shared_carrier
        carrier = carrier or (subject.part if subject.layer == "tenantdata" and subject.part in carriers else None)
        if other := next(
            (one for one in recipes if (one.row.prepaid, one.row.by_readings) != (row.prepaid, row.by_readings)), None
        ):
            cause = f"The rows of {subject} differ in prepaid or by_readings"
            raise other.row.error(cause, "Where the terms of a tenancy change, begin another item.")
        if other := next(
            (one for one in recipes if one.row.tariff != row.tariff or (tariff and one.shared != shared)), None
        ):
            remedy = "A tariff's own rows have dates. For another tariff or shared source, use another item or sign."
            raise other.row.error(f"The rows of {subject} differ in how they are priced", remedy)
        for name, known, kind in ((tariff, tariffs, "tariffs"), (carrier, carriers, "factors")):
            if name and not figure_type.additive:
                raise row.error(f"{subject} is not usage", "Only usage can have a tariff or a carrier.")
            if name and name not in known:
                raise row.error(
                    f'There is no "{name}" in registry/{kind}', f"{suggest(name, known)}Give it a row there."
                )
        record: AccountRecord = {**subject_key(subject)}
        if row.tariff:
            record["pool"] = f"{subject.building} {shared} {tariff}" if shared else f"{subject.layer} {subject}"
            record["depth"] = 0
        elif tariff and parent and inherited:
            record["pool"] = inherited["pool"]
            record["parent"] = SEPARATOR.join(parent)
            record["depth"] = inherited["depth"] + 1
        if tariff:
            record["tariff"] = tariff
            record["to_tariff_unit"] = to_unit(row, figure_type.unit, tariffs[tariff].unit, f"the tariff {tariff}")
        if tariff and subject.layer == "tenantdata" and subject.sign != UNALLOCATED:
            record["prepaid"] = operands.is_prepaid(subject)
            if row.by_readings:
                record["billed_by"] = operands.billed_by(subject, tariffs[tariff])
        if carrier:
            record["carrier"] = carrier
            record["carbon_is_in_parent"] = bool(row.parent and inherited and "carrier" in inherited)
            record["to_factor_unit"] = to_unit(row, figure_type.unit, carriers[carrier], f"the factors of {carrier}")
        return record if tariff or carrier else None

    records = [record for subject in list(compiler.recipes) if (record := account(subject))]
    pool_on_tariff: dict[str, str] = {}
    for subject, record in found.items():
        if not record or not (name := record.get("tariff")) or not tariffs[name].reactive_points:
            continue
        if pool_on_tariff.setdefault(name, record["pool"]) != record["pool"]:
            cause = f"The tariff {name} names one supply's reactive energy, and {subject} is a second supply on it"
            raise compiler.recipes[subject][-1].row.error(cause, "Give each supply a tariff of its own.")
    return records
