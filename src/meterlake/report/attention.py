"""What needs attention: one entry for each cause, by the energy at stake, with the ways to settle it."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from meterlake.core.commands import for_project
from meterlake.query.reader import rows
from meterlake.report import choices
from meterlake.report.book import Book
from meterlake.report.lists import Lists, among, by_owner
from meterlake.report.period import Period
from meterlake.storage.schema import Row

MOST_MEMBERS = 100
"""So many of the points that share a cause are listed under it."""
MOST_EXAMPLES = 3

# On a point's own page, its entries stand by themselves.
_OWNED = """
CREATE OR REPLACE TEMP TABLE owned AS
WITH listed AS (
    SELECT *, NULL AS unit FROM concern
    UNION ALL BY NAME
    SELECT id, 'unpriced' AS kind, sum(quantity) AS at_stake, any_value(unit) AS unit, any_value(tariff) AS tariff,
        list(DISTINCT for_period ORDER BY for_period) AS periods
    FROM charge WHERE amount IS NULL GROUP BY id
),
owner AS (FROM subject WHERE id IN {owners}),
placed AS (
    SELECT listed.* REPLACE (coalesce(listed.unit, subject.unit) AS unit), layer, building, sign, part, name, data_type
    FROM listed JOIN subject USING (id)
),
owned AS (
    SELECT owner.id AS owner, placed.* FROM placed, owner WHERE owner.layer = 'portfolio'
    UNION ALL
    SELECT owner.id, placed.* FROM placed JOIN owner USING (building) WHERE owner.layer = 'building'
    UNION ALL
    SELECT below.owner, placed.* FROM placed JOIN (
        SELECT id AS owner, point AS id FROM reach WHERE id IN {owners}
        UNION SELECT id, leaf FROM leaf WHERE id IN {owners}
        UNION SELECT id, id FROM owner
    ) AS below USING (id)
)
SELECT
    owned.* REPLACE (
        CASE WHEN count(*) OVER (PARTITION BY owner, cause) > 1
            OR (owner = $portfolio AND cause IN (SELECT delivery_id FROM refused))
        THEN cause END AS cause
    ),
    -- What a check has found ranks first, since it holds figures back or leaves them in doubt.
    if(kind = 'check', 'inf'::DOUBLE, coalesce(abs(at_stake) * coalesce(size, 1), 0)) AS weight
FROM owned LEFT JOIN unit_size USING (unit)
"""
_ORDER = "-weight, id, kind, first_day"
_CAUSES = """
SELECT owner, cause, 'outage' AS kind, count(*) AS count, max(weight) AS weight, max(hours) AS hours,
    min(first_day) AS first_day, max(last_day) AS last_day
FROM owned WHERE cause IS NOT NULL GROUP BY owner, cause"""
_DAYS_WITH_HOLES = """
SELECT DISTINCT CAST(unnest(range(first_day, last_day + 1, INTERVAL 1 DAY)) AS DATE)
FROM (SELECT DISTINCT first_day, last_day FROM concern WHERE kind IN ('missing', 'silent', 'incomplete', 'check'))"""


def _completed(entry: Row, book: Book) -> Row:
    """An entry as the page gets it."""
    if "sign" in entry:
        entry |= {"example": json.loads(entry["example"])} if "example" in entry else {}
        entry["choices"] = list(choices.of_point(entry, book))
    if book.access.is_whole:
        entry["command"] = for_project(choices.command(entry), book.workspace.folder)
    return {name: value for name, value in entry.items() if name not in ("id", "since", "until", "cause", "weight")}


def _failing_checks(book: Book, period: Period) -> list[Row]:
    """A formula lacks an operand wherever a point has a hole, so that check is told only for other days."""
    with_holes = {day for (day,) in period.connection.execute(_DAYS_WITH_HOLES).fetchall()}
    found = []
    for check, results in groupby(book.failures.checks, itemgetter("check")):
        skipped = with_holes if check == "formula_operands" else ()
        watched = [
            one for one in results if not one["daily"] or (period.watches(one["day"]) and one["day"] not in skipped)
        ]
        if watched:
            found.append(
                {
                    "kind": "check",
                    "check": check,
                    "blocking": any(one["blocking"] for one in watched),
                    "count": sum(one["count"] for one in watched),
                    "days": sorted(one["day"] for one in watched if one["daily"]),
                    "detail": watched[0]["detail"],
                    "examples": watched[0]["examples"][:MOST_EXAMPLES],
                }
            )
    return found


def _with_causes(book: Book, period: Period) -> dict[int, dict[str, Row]]:
    """For each owner, an entry for each cause that several points share, with those points as its `members`."""
    members = by_owner(
        period.connection,
        "SELECT * REPLACE ((owner, cause) AS owner) FROM owned WHERE cause IS NOT NULL",
        _ORDER,
        MOST_MEMBERS,
    )
    refused = {delivery["delivery_id"]: delivery | {"kind": "refused"} for delivery in book.failures.refused}
    found: dict[int, dict[str, Row]] = defaultdict(dict)
    for entry in rows(period.connection, _CAUSES):
        owner, cause = entry.pop("owner"), entry["cause"]
        own = members[owner, cause]
        own["items"] = [_completed(member, book) for member in own["items"]]
        found[owner][cause] = entry | refused.get(cause, {}) | {"members": own}
    return found


def entries(book: Book, period: Period, owners: Sequence[int], portfolio: int, limit: int) -> Lists:
    """For each subject, the entries of what lies under it. The portfolio's has refused files and failing checks too.

    What blocks comes first, since nobody can tell how much it holds up. Checks that name no point come last.
    """
    ids = among(owners)
    wide = f"(SELECT count(*) FROM subject WHERE id IN {ids} AND layer IN ('portfolio', 'building')) > 0"
    period.compute(f"(SELECT id FROM troubled WHERE {wide} UNION SELECT point FROM reach WHERE id IN {ids})")
    period.connection.execute(_OWNED.format(owners=ids), {"portfolio": portfolio})
    lists = by_owner(period.connection, "FROM owned WHERE cause IS NULL", _ORDER, limit)
    causes = _with_causes(book, period)
    for owner in {*lists, *causes, portfolio} & {*owners}:
        first: list[Row] = []
        last: list[Row] = []
        if owner == portfolio:
            checks = _failing_checks(book, period)
            first = [causes[owner].pop(one["delivery_id"], one) | {"kind": "refused"} for one in book.failures.refused]
            first += [check for check in checks if check["blocking"]]
            last = [check for check in checks if not check["blocking"]]
        shared = list(causes[owner].values())
        ranked = sorted([*shared, *lists[owner]["items"]], key=lambda entry: -entry["weight"])[:limit]
        count = lists[owner]["count"] + len(first) + len(shared) + len(last)
        lists[owner] = {"count": count, "items": [_completed(entry, book) for entry in (*first, *ranked, *last)]}
    return lists
