"""Splits a line of `statements` by price: where the price changed in its period, or has been corrected since."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

from meterlake.accounting import currencies
from meterlake.accounting.bills import parse_period
from meterlake.accounting.charge_kinds import CHARGE_KINDS, Measure, Metering
from meterlake.accounting.prices import Rate, Tariff
from meterlake.accounting.records import Tenant
from meterlake.accounting.rounded_charges import PRICE_DECIMALS
from meterlake.core.clock import to_datetime
from meterlake.frames.calendar import Calendar
from meterlake.models.session import Session
from meterlake.operations.invoicing.readings import Issued
from meterlake.storage.schema import Row

TABLES = ("statements", "cost", "charges_1d", "issued_statements", "one_off_lines")
METERED_BY_RATE = [name for name, kind in CHARGE_KINDS.items() if kind.metering in (Metering.USAGE, Metering.EXPORT)]
"""The kinds of line that are the sum of their rows in `charges_1d`."""
SUMMED_OVER_RATES = [name for name, kind in CHARGE_KINDS.items() if kind.sums_rows]
"""The other kinds whose quantity and amount are sums over the tariff's rows. Demand is not: it shows one peak."""
PERCENTAGES = [name for name, kind in CHARGE_KINDS.items() if kind.measure is Measure.MONEY]
"""The kinds of charge whose quantity is money, and whose price is a percentage of it."""
ROUNDINGS_PER_PART = 2
"""A part can be a cent off in what was billed, and another in today's amount."""
NEGLIGIBLE = 1e-6
"""A smaller quantity is floating-point error."""

_KEY = "building, tenant_sign, item, for_period, tariff, charge, kind"
_LINES = f"SELECT {_KEY}, adjustment, quantity, price, amount FROM statements WHERE period = ? AND amount IS NOT NULL"
_PRESENT = """
SELECT building, sign AS tenant_sign, part AS item, period AS for_period, tariff, charge, kind, quantity, price
FROM cost WHERE layer = 'tenantdata' AND list_contains($periods, period) AND amount IS NOT NULL
UNION ALL
SELECT building, tenant_sign, item, period, NULL, charge, kind, quantity, price
FROM one_off_lines WHERE list_contains($periods, period)
"""
_ISSUED = f"""
SELECT {_KEY}, period, quantity, price FROM issued_statements
WHERE list_contains($periods, for_period) AND period <> $period AND amount IS NOT NULL
"""
_METERED = """
SELECT
    building, sign AS tenant_sign, part AS item,
    strftime(day - CAST(lake_billing_day() - 1 AS INTEGER), '%Y-%m') AS for_period, tariff, charge, kind, rate,
    sum(quantity) AS quantity, sum(exact_amount) AS amount
FROM charges_1d
WHERE layer = 'tenantdata' AND rate >= 0 AND list_contains($kinds, kind) AND list_contains($periods, for_period)
GROUP BY ALL ORDER BY ALL
"""


class Key(NamedTuple):
    """Which charge of which period a line bills or adjusts."""

    building: str
    tenant_sign: str
    item: str
    for_period: str
    tariff: str | None
    charge: str
    kind: str

    @staticmethod
    def of(row: Mapping[str, Any]) -> "Key":
        return Key(*(row[name] for name in Key._fields))


class Part(TypedDict):
    """What a line has at one price. `days` are the first and last of that price, where it has only a part of them."""

    price: float
    quantity: float
    days: list[str] | None


class SplitLine(TypedDict):
    item: str
    for_period: str
    tariff: str | None
    charge: str
    kind: str
    parts: list[Part]


def at_two_prices(quantity: float, mean: float, first: float, second: float) -> tuple[float, float]:
    """The only two quantities that, at these prices, give a line's quantity and its mean price.

    >>> at_two_prices(100, 17.5, 10, 20)
    (25.0, 75.0)
    """
    at_second = quantity * (mean - first) / (second - first)
    return quantity - at_second, at_second


def _by_price(parts: Iterable[Part]) -> list[Part]:
    """One part for each price that has a quantity."""
    found: dict[float, Part] = {}
    for part in parts:
        if known := found.get(part["price"]):
            known["quantity"] += part["quantity"]
            known["days"] = known["days"] if known["days"] == part["days"] else None
        else:
            found[part["price"]] = part.copy()
    return [part for part in found.values() if abs(part["quantity"]) > NEGLIGIBLE]


def _add_up_to(line: Row, parts: list[Part], currency: str) -> bool:
    """Whether the parts give the line's quantity, and its amount but for rounding."""
    amount = sum(part["quantity"] * part["price"] for part in parts) / (100 if line["kind"] in PERCENTAGES else 1)
    rounding = ROUNDINGS_PER_PART * len(parts) * 10 ** -currencies.decimals(currency)
    is_all = math.isclose(sum(part["quantity"] for part in parts), line["quantity"], abs_tol=10 * NEGLIGIBLE)
    return is_all and math.isclose(amount, line["amount"], abs_tol=rounding)


class _Present:
    """Splits lines of `cost`."""

    def __init__(self, session: Session, tariffs: dict[str, Tariff], periods: list[str]) -> None:
        self._tariffs = tariffs
        self._calendar = Calendar(session.snapshot.state.timezone)
        self._billing_day = session.snapshot.state.billing_day
        self._rates: dict[tuple[str | None, ...], dict[int, tuple[Rate, list[str] | None]]] = {}
        self._metered: dict[Key, list[Row]] = defaultdict(list)
        for row in session.rows(_METERED, {"periods": periods, "kinds": METERED_BY_RATE}):
            self._metered[Key.of(row)].append(row)

    def _in_force(self, key: Key) -> dict[int, tuple[Rate, list[str] | None]]:
        """By their index, the tariff's rows behind a line, each with its first and last day."""
        if (name := key[3:]) not in self._rates:
            self._rates[name] = {}
            zone, tariff = self._calendar.zone, self._tariffs[key.tariff or ""]
            period = parse_period(key.for_period, self._billing_day, zone)
            midnights = self._calendar.edges("1d", period.begin, period.end - 1)[:-1]
            slots = tariff.slots(midnights, self._calendar)
            for index, rate in enumerate(tariff.rates):
                days = midnights[replace(rate, hours=[], days=[]).matches(slots)]
                if (rate.charge, rate.kind) == (key.charge, key.kind) and len(days):
                    ends = [str(to_datetime(day, zone).date()) for day in days[[0, -1]].tolist()]
                    self._rates[name][index] = rate, ends if len(days) < len(midnights) else None
        return self._rates[name]

    def parts(self, line: Row) -> list[Part]:
        key = Key.of(line)
        whole = [Part(price=line["price"], quantity=line["quantity"], days=None)]
        if line["price"] is None or key.tariff not in self._tariffs:
            return whole
        rates = self._in_force(key)
        found = []
        if key.kind in METERED_BY_RATE and len(rows := self._metered[key]) > 1:
            for row in (row for row in rows if row["quantity"]):
                price = round((row["amount"] or 0) / row["quantity"], PRICE_DECIMALS)
                days = rates[row["rate"]][1] if row["rate"] in rates else None
                found.append(Part(price=price, quantity=row["quantity"], days=days))
        elif key.kind in SUMMED_OVER_RATES:
            prices = _by_price(Part(price=rate.price, quantity=1, days=days) for rate, days in rates.values())
            if len(prices) == 2:
                quantities = at_two_prices(line["quantity"], line["price"], prices[0]["price"], prices[1]["price"])
                for part, quantity in zip(prices, quantities, strict=True):
                    found.append(Part(price=part["price"], quantity=quantity, days=part["days"]))
        # Parts that are not the whole line, as those of a period that another version billed, are not shown.
        total = sum(part["quantity"] for part in found)
        amount = sum(part["quantity"] * part["price"] for part in found)
        is_whole = math.isclose(total, line["quantity"]) and math.isclose(
            amount, line["quantity"] * line["price"], abs_tol=1e-3
        )
        return sorted(_by_price(found), key=lambda part: part["days"] or []) if found and is_whole else whole


def of_tenants(
    session: Session, period: str, tariffs: dict[str, Tariff], issued: Issued, currency: str
) -> dict[Tenant, list[SplitLine]]:
    """The period's lines that are not one quantity at one price. The session has `TABLES` bound.

    `issued` has the details of earlier invoices, by building, tenant_sign and period. An adjustment is what its
    charge has at each price today, less what was billed at each price.
    """
    lines = session.rows(_LINES, [period])
    periods = sorted({line["for_period"] for line in lines})
    if not periods:
        return {}
    present = _Present(session, tariffs, periods)
    adjusted: dict[Key, list[Part]] = {Key.of(line): [] for line in lines if line["adjustment"]}
    if adjusted:
        for row in session.rows(_ISSUED, {"periods": periods, "period": period}):
            if (key := Key.of(row)) in adjusted:
                splits = issued.get((*key[:2], row["period"]), {}).get("splits", [])
                split = next((one for one in splits if Key.of(row | one) == key), None)
                for part in split["parts"] if split else [row]:
                    adjusted[key].append(Part(price=part["price"], quantity=-part["quantity"], days=part.get("days")))
        for row in session.rows(_PRESENT, {"periods": periods}):
            if (key := Key.of(row)) in adjusted:
                adjusted[key] += present.parts(row)
    found = defaultdict(list)
    for line in lines:
        key = Key.of(line)
        parts = _by_price(adjusted[key]) if line["adjustment"] else present.parts(line)
        prices = [part["price"] for part in parts]
        if parts and None not in prices and prices != [line["price"]] and _add_up_to(line, parts, currency):
            split_line = SplitLine(
                item=key.item,
                for_period=key.for_period,
                tariff=key.tariff,
                charge=key.charge,
                kind=key.kind,
                parts=parts,
            )
            found[key.building, key.tenant_sign].append(split_line)
    return dict(found)
