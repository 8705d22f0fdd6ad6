"""The answers that the page asks for. Each is made for many subjects at once, since the offline file needs them all."""

from collections import defaultdict
from collections.abc import Sequence

from meterlake.accounting.bills import LINE_ORDER
from meterlake.core.explanation import Excerpt
from meterlake.query.reader import rows
from meterlake.report import attention, glance
from meterlake.report.book import PORTFOLIO, Book
from meterlake.report.lists import Lists, among, by_owner, empty
from meterlake.report.period import Days, script
from meterlake.storage.schema import Row

CARDS = 12
"""So many of a list's totals are drawn with their days."""
MOST_OPERANDS = 50
MOST_FOUND = 50

_MEMBERS = """
SELECT (owner, list) AS owner, id,
    -- A tree that is cut keeps its top, and meters rank by their usage in like units.
    CASE list WHEN 'nodes' THEN parent IS NOT NULL WHEN 'totals' THEN NOT (layer = 'energydata' OR sign LIKE '%/%')
        ELSE measure IS DISTINCT FROM 'usage' END AS _is_minor,
    -coalesce(if(measure = 'mean', 0, abs(value)) * coalesce(size, 1), if(layer = 'tenant', cost, NULL)) AS _rank
FROM member JOIN subject USING (id) LEFT JOIN total USING (id) LEFT JOIN unit_size USING (unit)
WHERE member.owner IN {ids} AND NOT (sign = '(unallocated)' AND coalesce(coverage, 0) = 0)
"""
_FORMULAS = """
SELECT id AS owner, written.formula, written.role, shape IS NULL AS is_sum, additive,
    timezone(lake_zone(), time_begin) AS since, timezone(lake_zone(), written.time_end) AS until
FROM formulas AS written JOIN (FROM subject WHERE id IN {ids}) USING (layer, building, sign, part)
WHERE coalesce(time_begin < period_end(), true) AND coalesce(written.time_end > period_begin(), true)
"""
_OPERANDS = """
SELECT id AS owner, operand AS id, position AS _position, weight, is_dial, next_period,
    timezone(lake_zone(), time_begin) AS since, timezone(lake_zone(), time_end) AS until
FROM term
WHERE id IN {ids} AND coalesce(time_begin < period_end(), true) AND coalesce(time_end > period_begin(), true)
"""
_CHARGES = """
SELECT owner, part AS item, charge.* EXCLUDE (id)
FROM (
    SELECT id AS owner, coalesce(account, id) AS id FROM subject LEFT JOIN account USING (id) WHERE id IN {ids}
    UNION ALL
    SELECT id, leaf FROM leaf JOIN subject USING (id) WHERE id IN {ids} AND layer = 'tenant'
) JOIN charge USING (id) JOIN (SELECT id, part FROM subject) USING (id)
"""
_CALENDAR = """
WITH owner AS (
    SELECT id AS owner, layer, building FROM subject WHERE id IN {ids} AND layer IN ('portfolio', 'building')
),
duty AS (
    SELECT building, CAST(timezone(lake_zone(), first_time) AS DATE) AS since,
        CAST(timezone(lake_zone(), time_end - INTERVAL 1 SECOND) AS DATE) AS until, count(*) AS points
    FROM subject WHERE layer = 'servicedata' AND measure IS NOT NULL GROUP BY ALL
),
due AS (
    SELECT building, first_day() + CAST(place AS INTEGER) AS day, sum(points) AS points
    FROM duty, range(day_count()) AS places (place)
    WHERE coalesce(since <= day, true) AND coalesce(until >= day, true) GROUP BY ALL
)
SELECT owner, day, coalesce(sum(measured), 0) / sum(greatest(points, heard)) AS measured
FROM due FULL JOIN heard_day USING (building, day)
JOIN owner ON layer = 'portfolio' OR owner.building = coalesce(due.building, heard_day.building)
GROUP BY ALL
"""
_HEARD_DAYS = """
CREATE TEMP TABLE IF NOT EXISTS heard_day AS
SELECT building, day, count(*) AS heard, sum(measured_share) AS measured FROM servicedata_1d
WHERE day BETWEEN first_day() AND last_day() GROUP BY ALL
"""
_BASELINES = """
SELECT id AS owner, fit.name, meets_guideline AS fits, verdict, model, cv_rmse, fit.unit, days, actual, expected
FROM (SELECT * EXCLUDE (days) FROM baselines) AS fit
JOIN (SELECT id, building FROM subject WHERE id IN {ids} AND layer = 'building') USING (building)
LEFT JOIN (
    SELECT building, name, count(expected) AS days, sum(actual) AS actual, sum(expected) AS expected
    FROM baseline_counted_days WHERE day BETWEEN first_day() AND last_day() GROUP BY ALL
) USING (building, name)
"""
_BILLS = """
SELECT own.layer = 'tenantdata' AS owner, if(owner, 'tenant', own.layer) AS layer, building, sign,
    if(owner, '', part) AS part, if(owner, NULL, name) AS name, period, sum(amount) AS cost,
    bool_or(amount IS NULL) AS is_unpriced, sum(amount) FILTER (for_period <> period) AS adjustments,
    min(coverage) AS coverage, min(measured) AS measured, bool_and(closed) AS closed
FROM charge JOIN subject AS own USING (id)
WHERE own.layer = 'tenantdata'
    OR (own.layer, building, sign, part) IN (SELECT (layer, building, sign, part) FROM accounts WHERE depth = 0)
GROUP BY ALL
"""
_EVENTS = """
SELECT 0 AS owner, 'servicedata' AS layer, building, meter AS sign, funcid AS part, kind, local_time AS since,
    timezone(lake_zone(), time_end) AS until, if(code IS NULL, detail, NULL) AS detail, code, facts
FROM events WHERE time < period_end() AND coalesce(time_end, time) >= period_begin()
"""
_PERIODS = """
SELECT 0 AS owner, period, count(DISTINCT (building, tenant_sign)) AS tenants, sum(amount) AS cost,
    bool_or(amount IS NULL) AS is_unpriced, any_value(closed_periods.local_time) AS closed_at,
    bool_or(closed) AS has_issued,
    local_midnight(CAST(strptime(period, '%Y-%m') + INTERVAL 1 MONTH AS DATE) + (lake_billing_day() - 1))
        <= make_timestamptz($1) AS has_ended
FROM statements LEFT JOIN closed_periods USING (period) WHERE tenant_sign <> '(unallocated)' GROUP BY period
"""
_RESTATEMENTS = """
SELECT 0 AS owner, layer, building, coalesce(meter, object_sign, model_sign, tenant_sign) AS sign,
    coalesce(funcid, node_sign, item) AS part, day, old_value, new_value, change, cause
FROM restatements WHERE day BETWEEN first_day() AND last_day()
"""


class Views:
    def __init__(self, book: Book, days: Days, limit: int) -> None:
        """Each list is cut to `limit` rows."""
        self.book, self.limit = book, limit
        self.period = book.period(days)
        self.connection = self.period.connection

    def _lists(self, query: str, order: str, ids: Sequence[int] = (), limit: int = 0) -> Lists:
        return by_owner(self.connection, query.replace("{ids}", among(ids)), order, limit or self.limit)

    def _members(self, ids: Sequence[int]) -> dict[int, dict[str, Excerpt[Row]]]:
        self.period.compute(f"(SELECT id FROM member WHERE owner IN {among(ids)})")
        found: dict[int, dict[str, Excerpt[Row]]] = defaultdict(dict)
        for (owner, name), listed in self._lists(_MEMBERS, "_is_minor, _rank, id", ids).items():
            found[owner][name] = listed
        return found

    def _of_places(self, ids: Sequence[int]) -> dict[str, Lists]:
        """What only the portfolio and buildings have."""
        self.connection.execute(_HEARD_DAYS)
        found = {"calendar": self._lists(_CALENDAR, "day", ids, len(self.period.days))}
        if "baselines" in self.book.filled:
            found["baselines"] = self._lists(_BASELINES, "name", ids)
        return found

    def subjects(self, ids: Sequence[int]) -> dict[int, Row]:
        """Each subject's page, but for its curve and its files."""
        members, operands = self._members(ids), self._lists(_OPERANDS, "_position, id, since", ids, MOST_OPERANDS)
        listed = [item for lists in members.values() for found in lists.values() for item in found["items"]]
        terms = [item for found in operands.values() for item in found["items"]]
        cards = [
            item
            for lists in members.values()
            for name in ("totals", "parts")
            for item in (lists[name]["items"] if name in lists else ())[: CARDS if name == "totals" else MOST_OPERANDS]
        ]
        shown = self.period.rows({*ids, *(item["id"] for item in (*listed, *terms))})
        days = self.period.by_day({*ids, *(item["id"] for item in (*cards, *terms))})
        for item in (*cards, *terms):
            item["days"] = days[item["id"]]
        leads = {id: lists["totals"]["items"][0]["id"] for id, lists in members.items() if "totals" in lists}
        for item in (*listed, *terms):
            item.update(shown[item.pop("id")])
        portfolio = self.book.find(PORTFOLIO) or 0
        parts = {"operands": operands}
        # A tenant is not told what its landlord has to settle, nor a formula, which may name its neighbours' meters.
        if not self.book.access.tenants:
            parts["attention"] = attention.entries(self.book, self.period, ids, portfolio, self.limit)
        if "formulas" in self.book.filled and not self.book.access.tenants:
            parts["formulas"] = self._lists(_FORMULAS, "since", ids)
        if "formulas" in self.book.filled:
            parts["charges"] = self._lists(
                _CHARGES, f"period, item, for_period <> period, for_period, {LINE_ORDER}", ids
            )
        places = [id for id in ids if shown[id]["layer"] in ("portfolio", "building")]
        if places:
            parts |= self._of_places(ids)
        pages = {
            id: {"row": shown[id], "days": days[id], **members[id], **{name: part[id] for name, part in parts.items()}}
            for id in ids
        }
        for id in places:
            totals = members[id].get("totals", empty())["items"]
            pages[id]["glance"] = glance.of(self.book, self.period, shown[id]["building"], totals, leads.get(id))
        return pages

    def months(self, ids: Sequence[int]) -> Lists:
        """The 24 calendar months that end with the period's last."""
        return self._lists(script("months"), "month", ids, 24)

    def bills(self) -> Row:
        found = self._lists(_BILLS, "period, building, -cost, sign, part")
        now = self.book.workspace.clock()
        periods = by_owner(self.connection, _PERIODS, "-epoch(strptime(period, '%Y-%m'))", self.limit, [now])[0]
        return {"accounts": found[False], "statements": found[True], "periods": periods}

    def log(self) -> Row:
        kinds = f"SELECT kind, count(*) AS count FROM ({_EVENTS}) GROUP BY kind ORDER BY count DESC, kind"
        named = f"SELECT event.*, name FROM ({_EVENTS}) AS event LEFT JOIN subject USING (layer, building, sign, part)"
        with_units = f"""SELECT restated.*, unit, name FROM ({_RESTATEMENTS}) AS restated
            LEFT JOIN subject USING (layer, building, sign, part)"""
        return {
            "kinds": rows(self.connection, kinds),
            "events": self._lists(named, "kind IN ('gap', 'conflict'), since - until, since, sign")[0],
            "restatements": self._lists(with_units, "-abs(change), day, sign")[0],
        }


def search(book: Book, text: str, limit: int = MOST_FOUND) -> Excerpt[Row]:
    """The subjects that have every word in their key, name or description. The shortest come first."""
    words = text.lower().split()
    condition = " AND ".join(["true", *["contains(text, ?)"] * len(words)])
    query = f"""SELECT 0 AS owner, id AS _id, text, layer, building, sign, part, name, unit
        FROM search_text JOIN subject USING (id) WHERE {condition}"""
    return by_owner(book.connection, query, "layer = 'servicedata', length(text), _id", limit, words)[0]
