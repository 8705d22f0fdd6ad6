"""Asks of each item what a clerk would ask before its bill goes out. Each question has its evidence and a remedy."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlglot
from sqlglot import exp

from meterlake.accounting import bills, definitions, prices
from meterlake.accounting.bills import Period
from meterlake.accounting.prices import Rate
from meterlake.config.settings import Settings
from meterlake.core.clock import DAY, GRIDS, HOUR, MINUTE, SECOND, to_datetime
from meterlake.core.commands import offer
from meterlake.core.wording import Phrase, sentences
from meterlake.fjd.dials.costs import BY_HAND
from meterlake.models.library import Library
from meterlake.models.session import Session
from meterlake.operations.review import unusual
from meterlake.operations.review.behind import Item
from meterlake.storage import tables
from meterlake.storage.schema import Row
from meterlake.storage.transaction import Transaction
from meterlake.storage.views.catalog import literal

FEWEST_DAYS = 7
"""Fewer days of figures say too little of a period, and a dial may well rest for fewer."""
JUDGED_OTHERWISE = ("completeness", "freshness", "silent_points", "usual_usage")
"""The checks whose concern the review has a question of its own for."""
_CYCLE_SLACK = 1.5
_POINT_COLUMNS = {"building", "meter", "funcid"}

# The step between two hand readings that reaches into the period is under review, so none of its days is history.
_FIRST_STEPS = """
CREATE OR REPLACE TEMP TABLE first_step AS
WITH by_hand AS (SELECT building, meter, funcid FROM point_activity WHERE collect_cycle > $by_hand)
SELECT item, building, meter, funcid, CAST(max(local_time) AS DATE) AS first_day
FROM point_behind SEMI JOIN by_hand USING (building, meter, funcid) JOIN original USING (building, meter, funcid)
WHERE epoch_us(receivetime) <= since GROUP BY ALL"""
_RATES = """
SELECT
    [building, tenant_sign, item] AS item, back, sum(data_value) / sum(coverage) AS rate, sum(coverage) AS days,
    any_value(data_unit) AS unit
FROM tenantdata_1d
JOIN (SELECT unnest($begins) AS since, unnest($ends) AS until, unnest(range(len($ends))) AS back)
    ON epoch_us(data_time) >= since AND epoch_us(data_time) < until
LEFT JOIN (SELECT item AS read_item, min(first_day) AS first_day FROM first_step GROUP BY ALL)
    ON read_item = [building, tenant_sign, item]
WHERE data_value IS NOT NULL AND (back = 0 OR coalesce(day < first_day, true)) GROUP BY ALL HAVING days > 0"""
_RECORDS = """
WITH figure AS (
    SELECT
        item, building, meter, funcid, data_unit, day, data_value, coverage,
        epoch_us(data_time) >= since AS is_billed, first_day IS NOT NULL AS is_by_hand
    FROM point_behind JOIN servicedata_1d USING (building, meter, funcid)
    LEFT JOIN first_step USING (item, building, meter, funcid)
    WHERE additive AND epoch_us(data_time) < until AND (is_billed OR coalesce(day < first_day, true))
),
rate AS (
    SELECT
        item, building, meter, funcid, data_unit, is_billed, abs(sum(data_value)) / sum(coverage) AS rate,
        CASE WHEN NOT is_billed THEN date_trunc('month', day) WHEN is_by_hand THEN day END AS stretch
    FROM figure GROUP BY ALL HAVING sum(coverage) >= if(is_billed, 1, $fewest)
)
SELECT
    item, building, meter, funcid, data_unit AS unit,
    max(rate) FILTER (is_billed) AS billed, max(rate) FILTER (NOT is_billed) AS most
FROM rate GROUP BY ALL HAVING billed > $factor * most AND most > 0"""
_STOPPED = """
WITH figure AS (
    SELECT building, meter, funcid, day, data_value FROM servicedata_1d
    SEMI JOIN point_behind USING (building, meter, funcid) WHERE additive
),
moved AS (
    SELECT building, meter, funcid, max(day) AS last_moved, coalesce(max(rest), 0) AS longest_rest
    FROM (
        SELECT *, day - lag(day) OVER (PARTITION BY building, meter, funcid ORDER BY day) - 1 AS rest
        FROM figure WHERE abs(data_value) > 1e-9
    ) GROUP BY ALL
)
SELECT item, building, meter, funcid, last_moved + 1 AS first_day, last_day - last_moved AS days, until
FROM point_behind JOIN moved USING (building, meter, funcid)
JOIN (SELECT building, meter, funcid, max(day) AS last_day FROM figure GROUP BY ALL) USING (building, meter, funcid)
WHERE days >= greatest($fewest, 2 * longest_rest) AND epoch_us(local_midnight(last_moved + 2)) < until"""
_WAITING = """
SELECT
    building, meter, funcid, local_time,
    'waiting_reading' AS _code, [to_value, from_value]::VARCHAR[] AS _facts,
    format('if it is wrong, correct it with {} or, if the meter was changed, run {}', offer([
        'repair', concat_ws('/', building, meter, funcid), '--time', CAST(local_time AS VARCHAR), '--reading', 'VALUE',
        '--override', '--reason', 'WHY'
    ]), offer([
        'repair', concat_ws('/', building, meter, funcid), '--time', 'WHEN', '--swap', 'OLD_FINAL', 'NEW_INITIAL',
        '--reason', 'WHY'
    ])) AS remedy
FROM fjd_verdicts WHERE verdict_name(kind) = 'pending'"""
_FOUND_BEHIND = """
SELECT point_behind.item AS _item, found.*
FROM point_behind JOIN ({query}) AS found USING (building, meter, funcid)
LEFT JOIN point_activity AS activity USING (building, meter, funcid)
WHERE coalesce(epoch_us({time}) BETWEEN since - {reach} AND until + {reach}, true)
QUALIFY row_number() OVER (PARTITION BY _item, building, meter, funcid ORDER BY {time}) = 1"""
_REACH = f"CAST(coalesce(activity.collect_cycle, 0) AS BIGINT) * {SECOND}"
"""A reading just outside the period ends a step within it."""
_CYCLES = """
SELECT item, building, meter, funcid, median(collect_cycle) AS seconds
FROM point_behind JOIN reception_1d USING (building, meter, funcid)
WHERE epoch_us(data_time) + $day > since AND epoch_us(data_time) < until AND list_contains($items, item)
GROUP BY ALL"""
_CHOSEN = """
WITH term AS (
    FROM formula_terms SEMI JOIN (
        FROM formulas
        WHERE layer = $1 AND building SIMILAR TO $2 AND sign SIMILAR TO $3 AND part SIMILAR TO $4 AND formula = $5
    ) USING (layer, building, sign, part)
)
SELECT DISTINCT [behind.building, tenant_sign, item] AS item, chosen.*
FROM subject_behind AS behind
SEMI JOIN term ON (term.layer, term.building, term.sign, term.part) = (behind.layer, owner, behind.sign, behind.part)
CROSS JOIN (
    SELECT
        list(DISTINCT source_building) FILTER (source_building IN $6) AS building,
        list(DISTINCT source_sign) FILTER (source_sign IN $6) AS meter
    FROM term
) AS chosen"""
"""The items that rest on a row of the registry, and which of some names are among the members of all that it makes."""


class Question(NamedTuple):
    item: Item
    evidence: str
    remedy: str


def _point(row: Row) -> str:
    return f"{row['building']}/{row['meter']}/{row['funcid']}"


def _length(seconds: float) -> str:
    """
    >>> _length(900), _length(3600), _length(2_678_400)
    ('15 minutes', 'hour', '31 days')
    """
    size, name = next(one for one in ((DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")) if seconds * SECOND >= one[0])
    count = round(seconds * SECOND / size)
    return Phrase(f"one_{name}") if count == 1 else Phrase(f"{name}s", count)


def _unusual_usage(session: Session, period: Period, settings: Settings) -> Iterator[Question]:
    periods = [period]
    for _ in range(unusual.PERIODS_KEPT):
        periods.append(bills.period_of(periods[-1].begin - 1, settings.billing_day, settings.timezone))
    session.bind(["tenantdata_1d"])
    by_item: dict[Item, dict[int, Row]] = defaultdict(dict)
    for row in session.rows(_RATES, {"begins": [one.begin for one in periods], "ends": [one.end for one in periods]}):
        by_item[tuple(row["item"])][row["back"]] = row
    for item, rows in by_item.items():
        history = {back: row["rate"] for back, row in rows.items() if back and row["days"] >= FEWEST_DAYS}
        if not (now := rows.get(0)) or not (usual := unusual.usual_range(now["rate"], history)):
            continue
        if now["days"] < FEWEST_DAYS and now["rate"] < usual.least:
            continue  # A tenant who is moving out uses little.
        used = f"{now['rate']:,.2f} {now['unit'] or ''}".rstrip()
        code = "far_from_season" if usual.knows_season else "far_from_recent"
        yield Question(
            item,
            Phrase(code, used, f"{usual.least:,.2f}", f"{usual.most:,.2f}"),
            f"see its readings with {offer('explain', 'tenantdata_1mo', *item, period.name)} and repair a wrong one",
        )


def _beyond_any_month(session: Session) -> Iterator[Question]:
    """A point's own history also speaks for a new tenant, and for a meter that is a small part of an item.

    Each step between hand readings counts by itself, though only a day of it may lie in the period.
    """
    session.bind(["servicedata_1d"])
    for row in session.rows(_RECORDS, {"fewest": FEWEST_DAYS, "factor": unusual.FACTOR_OF_RECORD}):
        used = f"{row['billed']:,.2f} {row['unit'] or ''}".rstrip()
        point = row["building"], row["meter"], row["funcid"]
        query = f"FROM original WHERE (building, meter, funcid) = ({', '.join(map(literal, point))})"
        yield Question(
            tuple(row["item"]),
            Phrase("beyond_any_month", _point(row), used, f"{row['most']:,.2f}"),
            f"see its readings with {offer('sql', query)} and repair a wrong one",
        )


def _stopped_dials(session: Session) -> Iterator[Question]:
    """A dial that still stands, and has stood for twice as long as it ever did before."""
    session.bind(["servicedata_1d"])
    for row in session.rows(_STOPPED, {"fewest": FEWEST_DAYS}):
        until = f"{to_datetime(row['until'], session.snapshot.state.timezone):%Y-%m-%d}"
        words = "--time", row["first_day"], "--until", until, "--estimate", "--override", "--reason", "a dead meter"
        yield Question(
            tuple(row["item"]),
            Phrase("stopped_dial", _point(row), row["days"], row["first_day"]),
            f"if the meter is dead, run {offer('repair', _point(row), *words)}",
        )


def _found_behind(session: Session, code: str, query: str, check: str = "") -> Iterator[Question]:
    """The rows of a query that concern a point behind an item, within the period if they have a time."""
    columns = set(session.connection.sql(query).columns)
    if not columns >= _POINT_COLUMNS:
        return
    time = "timezone(lake_zone(), found.local_time)" if "local_time" in columns else "CAST(NULL AS TIMESTAMPTZ)"
    time = "local_midnight(found.day)" if "day" in columns and "local_time" not in columns else time
    for row in session.rows(_FOUND_BEHIND.format(query=query + "\n", time=time, reach=_REACH)):
        when = row.get("local_time") or row.get("day")
        day = Phrase("on_day", str(when)[:10]) if when else ""
        detail = Phrase(row["_code"], *row["_facts"]) if row.get("_code") in sentences() else row.get("detail")
        evidence = Phrase(code, _point(row), check, day, Phrase("namely", detail) if detail else "")
        yield Question(tuple(row["_item"]), evidence, str(row.get("remedy") or f"see {offer('check')}"))


def _failing_checks(session: Session, transaction: Transaction) -> Iterator[Question]:
    """Every failing check that names points, the project's own included."""
    session.bind([tables.CHECKS.name, tables.POINT_ACTIVITY.name, tables.VERDICTS.name])
    failing = {row["check_name"] for row in session.rows("SELECT DISTINCT check_name FROM checks WHERE NOT passed")}
    checks = {check.name: (check.inputs, check.sql) for check in Library(transaction.state).checks}
    checks |= {name: (tuple(check.inputs), check.sql) for name, check in transaction.state.user_checks.items()}
    for name in sorted((failing & checks.keys()).difference(JUDGED_OTHERWISE)):
        inputs, query = checks[name]
        session.bind(inputs)
        yield from _found_behind(session, "fails_check", query, name)
    yield from _found_behind(session, "doubtful_reading", _WAITING)


def named_in(condition: str) -> Iterator[tuple[str, str]]:
    """The buildings and meters that a members filter asks for by name.

    >>> list(named_in("building IN ('B', 'C') AND 'M' = meter AND meter NOT IN ('X')"))
    [('building', 'B'), ('building', 'C'), ('meter', 'M')]
    """
    for test in sqlglot.parse_one(condition, dialect="duckdb").find_all(exp.EQ, exp.In):
        column = test.find(exp.Column)
        if column and column.name.lower() in ("building", "meter") and not test.find_ancestor(exp.Not):
            yield from ((column.name.lower(), text.name) for text in test.find_all(exp.Literal))


def _names_of_nothing(session: Session, settings: Settings, period: Period) -> Iterator[Question]:
    rows = definitions.load(settings)
    for row in (one for one in rows if one.members and one.time_begin < period.end and one.time_end > period.begin):
        names = list(named_in(row.members))
        signs = (".*".join(map(re.escape, definitions.PLACEHOLDER.split(sign)[::2])) for sign in row.subject[1:])
        given = [row.subject.layer, *signs, row.members, [name for _, name in names]]
        for chosen in session.rows(_CHOSEN, given) if names else ():
            if unmatched := [f'the {column} "{name}"' for column, name in names if name not in (chosen[column] or ())]:
                evidence = Phrase("names_nothing", row.place, " and ".join(unmatched))
                yield Question(tuple(chosen["item"]), evidence, "correct that row, or load and type the points")


def needs_readings_every(rate: Rate, grid: str) -> int:
    """The longest time between readings that shows what a tariff's row charges for; 0 if any will do."""
    lengths = [rate.window or GRIDS["15min"]] if rate.kind == "demand" else []
    lengths += [math.gcd(*(minute for hours in rate.hours for minute in hours)) * MINUTE] if rate.hours else []
    lengths += [DAY] if rate.days else []
    return max(min(lengths), GRIDS[grid]) if lengths else 0


def _coarse_readings(session: Session, transaction: Transaction, lines: Sequence[Row]) -> Iterator[Question]:
    tariffs, grid = prices.stored(transaction.state, transaction.files(tables.PRICES)), transaction.state.grid
    needs: dict[tuple[str, str], int] = {}
    for name, tariff in tariffs.items():
        step = min((end - begin for begin, end, _ in tariff.series), default=0)
        for rate in tariff.rates:
            if lengths := [one for one in (needs_readings_every(rate, grid), rate.series * step) if one]:
                needs[name, rate.charge] = min(*lengths, needs.get((name, rate.charge), lengths[0]))
    finest: dict[Item, tuple[int, str]] = {}
    for line in (one for one in lines if (one["tariff"], one["charge"]) in needs and not one["adjustment"]):
        item, need = (line["building"], line["tenant_sign"], line["item"]), needs[line["tariff"], line["charge"]]
        finest[item] = min((need, line["charge"]), finest.get(item, (need, line["charge"])))
    session.bind([tables.RECEPTION.name])
    for row in session.rows(_CYCLES, {"day": DAY, "items": list(map(list, finest))}) if finest else ():
        need, charge = finest[tuple(row["item"])]
        if (row["seconds"] or 0) * SECOND > _CYCLE_SLACK * need:
            yield Question(
                tuple(row["item"]),
                Phrase("too_coarse", charge, _length(need / SECOND), _point(row), _length(row["seconds"])),
                "load finer readings, or give the item a tariff that these can show",
            )


def ask(
    session: Session, transaction: Transaction, settings: Settings, period: Period, lines: Sequence[Row]
) -> list[Question]:
    """`lines` are the period's in `statements`. The session has `subject_behind` and `point_behind`."""
    session.bind([tables.POINT_ACTIVITY.name, tables.ORIGINAL.name])
    session.connection.execute(_FIRST_STEPS, {"by_hand": BY_HAND // SECOND})
    far_off = list(_unusual_usage(session, period, settings))
    asked = {question.item for question in far_off}
    return [
        *far_off,
        *(question for question in _beyond_any_month(session) if question.item not in asked),
        *_stopped_dials(session),
        *_failing_checks(session, transaction),
        *_names_of_nothing(session, settings, period),
        *_coarse_readings(session, transaction, lines),
    ]
