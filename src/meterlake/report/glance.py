"""The answers on the first screen of the portfolio or a building, beyond its totals."""

from collections.abc import Sequence

from meterlake.core import units
from meterlake.report.book import Book
from meterlake.report.lists import by_owner
from meterlake.report.period import Period
from meterlake.storage.schema import Row

MOST_ROWS = 8
"""Of each tile."""

# The roots of like trees in several buildings are split by the signs of their children.
_SPLIT = """
WITH root AS (SELECT $1 AS id UNION SELECT leaf FROM leaf WHERE id = $1),
child AS (
    SELECT subject.*, value, coverage FROM member JOIN subject USING (id) JOIN total USING (id)
    WHERE list = 'parts' AND owner IN (SELECT id FROM root)
        AND layer = 'energydata' AND parent IS NOT NULL AND value IS NOT NULL
)
SELECT 0 AS owner, 'energydata' AS layer, min(building) AS building, min(sign) AS sign, min(part) AS part,
    min(name) AS name, if(bool_and(role = 'remainder'), 'remainder', NULL) AS role, unit, sum(value) AS value,
    avg(coverage) AS coverage, count(*) > 1 AS is_sum
FROM child GROUP BY if(role = 'remainder', '', part), unit"""
_TENANTS = """
SELECT 0 AS owner, layer, building, sign, part, cost, is_unpriced, sum(cost) OVER () AS all_cost
FROM subject JOIN total USING (id)
WHERE layer = 'tenant' AND sign <> '(unallocated)' AND cost IS NOT NULL AND $1 IN ('', building)"""
_SUMMED = """
SELECT own.sign, own.part, list(DISTINCT part.building)
FROM subject AS own JOIN leaf USING (id) JOIN subject AS part ON part.id = leaf
WHERE own.layer = 'buildings' GROUP BY ALL"""
_FORECASTS = """
SELECT 0 AS owner, * EXCLUDE (id) FROM forecast WHERE $1 IN ('', building)"""
_FORECAST_TABLE = """
CREATE TABLE IF NOT EXISTS forecast AS
SELECT id, layer, building, sign, part, name, unit, period, usage_so_far, expected_usage, cost_so_far, expected_cost,
    budget_usage, budget_cost, coalesce(budget_usage, budget_cost) IS NOT NULL AS has_budget
FROM month_forecast JOIN subject USING (layer, building, sign, part)
WHERE expected_usage IS NOT NULL AND (has_budget OR (layer = 'energydata' AND parent IS NULL) OR $1)"""
_SAVINGS = """
SELECT 0 AS owner, building, name, any_value(unit) AS unit, min(month) AS first_month, max(month) AS last_month,
    sum(days) AS days, arg_max(savings_to_date, month) AS savings, arg_max(uncertainty_to_date, month) AS uncertainty,
    if(count(cost_savings) = count(*), sum(cost_savings), NULL) AS cost,
    if(count(carbon_savings_kg) = count(*), sum(carbon_savings_kg), NULL) AS carbon
FROM saving WHERE month <= last_day() AND $1 IN ('', building) GROUP BY building, name"""


def _may_overlap(one: Row, other: Row) -> bool:
    """Whether two totals may count the same usage. Two trees may divide up the same energy, but gas is not water."""
    are_apart = one["buildings"].isdisjoint(other["buildings"])
    are_one_tree = one["layer"] == "energydata" and all(one[name] == other[name] for name in ("layer", "sign"))
    dimensions = {units.measure(row.get("unit") or "")[0] for row in (one, other)}
    carriers = {row.get("carrier") for row in (one, other)}
    are_unlike = len(dimensions) > 1 if None in carriers else len(carriers) > 1
    return not (are_apart or are_one_tree or are_unlike)


def to_add(totals: Sequence[Row], figure: str) -> list[int]:
    """The positions of the totals whose `figure` a tile adds up: each, largest first, that overlaps none before it.

    >>> power = {"layer": "energydata", "buildings": {"B"}, "sign": "power", "unit": "kWh", "cost": 9}
    >>> floors, water = power | {"sign": "floors", "cost": 8}, power | {"sign": "water", "unit": "m3"}
    >>> to_add([floors, power, water, floors | {"buildings": {"C"}}], "cost")
    [1, 2, 3]
    """
    having = [position for position, row in enumerate(totals) if row.get(figure) is not None]
    chosen: list[int] = []
    for position in sorted(having, key=lambda position: -totals[position][figure]):
        if not any(_may_overlap(totals[position], totals[other]) for other in chosen):
            chosen.append(position)
    return sorted(chosen)


def _with_buildings(period: Period, totals: Sequence[Row]) -> list[Row]:
    """Give each total the set of the `buildings` that it has usage of."""
    has_sums = any(row["layer"] == "buildings" for row in totals)
    summed = {row[:2]: set(row[2]) for row in period.connection.execute(_SUMMED).fetchall()} if has_sums else {}
    return [
        row | {"buildings": summed[row["sign"], row["part"]] if row["layer"] == "buildings" else {row["building"]}}
        for row in totals
    ]


def of(book: Book, period: Period, building: str, totals: Sequence[Row], lead: int | None) -> Row:
    """`building` is empty for the portfolio. `lead` is the id of the first of its `totals`."""
    connection, found = period.connection, {}
    if lead is not None and (totals[0]["layer"] == "energydata" or "/" in totals[0]["sign"]):
        roots = f"(SELECT {lead} UNION SELECT leaf FROM leaf WHERE id = {lead})"
        period.compute(f"(SELECT id FROM member WHERE list = 'parts' AND owner IN {roots})")
        found["split"] = by_owner(connection, _SPLIT, "-value, part", MOST_ROWS, [lead])[0]
    if book.filled & {"cost", "issued_statements"}:
        period.compute("(SELECT id FROM subject WHERE layer = 'tenant')")
        found["tenants"] = by_owner(connection, _TENANTS, "-cost, sign", MOST_ROWS, [building])[0]
    if "formulas" in book.filled and period.is_current:
        connection.execute(_FORECAST_TABLE, [bool(book.access.tenants)])
        order = "NOT has_budget, -coalesce(expected_cost, 0), -expected_usage, sign, part"
        found["forecasts"] = by_owner(connection, _FORECASTS, order, MOST_ROWS, [building])[0]
    if "baseline_1d" in book.filled:
        connection.execute("CREATE TABLE IF NOT EXISTS saving AS FROM baseline_savings WHERE savings IS NOT NULL")
        found["savings"] = by_owner(connection, _SAVINGS, "-abs(savings), name", MOST_ROWS, [building])[0]
    placed = _with_buildings(period, totals)
    return {**found, "added": {figure: to_add(placed, figure) for figure in ("cost", "unit_charges", "carbon")}}
