"""Runs the checks that are SQL files, and keeps the `checks` table."""

import datetime as dt
import json
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from meterlake.checks.failure import CheckFailedError
from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.results import Outcome
from meterlake.frames.calendar import midnight, to_date
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.selection import Selection
from meterlake.models.library import Model
from meterlake.models.session import Session, Wanted
from meterlake.models.shard_queries import Query, ShardQueries
from meterlake.storage.schema import DataFile, Row, Table
from meterlake.storage.tables import CHECKS
from meterlake.storage.transaction import Transaction

EXAMPLES = 3
"""How many offending rows a check's result puts into words."""
KEPT_EXAMPLES = 10
"""How many it keeps whole."""
KEPT_METERS = 1000
"""How many of the meters that its offending rows name it keeps."""
_METER = "nullif(concat_ws('/', UNPACK(COLUMNS('(?i)^(building|meter|_no_time)$')::VARCHAR)), '')"
"""Names an offending row's meter, by whichever of those columns it has."""
_AGE = "-epoch(greatest(UNPACK(try_cast(COLUMNS('(^|_)(time|at|day)$')::VARCHAR AS TIMESTAMP))))"
"""Sorts offending rows newest first, by whichever columns they have that are named like a time."""
WEIGHT = "_weight"
"""A check with this column, and the header `Ranked`, has its offending rows sorted by it, the largest first."""
_UNSAID = (WEIGHT, "_code", "_facts", "_since", "_until", "_twin", "_repair_id")
"""Columns of a check that only the ranking and the report read.

`_code` names the row's sentence in core/wording.toml and `_facts` has its values, so that the report can say it in
Chinese. The other columns fill in the repair that the report offers.
"""
_PASSED: Row = {"count": 0, "examples": [], "meters": []}
Runner = Callable[[Session, Model, Sequence[dt.date], bool], list[Outcome]]
"""`run`, or a quicker way to its results."""


class StoredResults(NamedTuple):
    """The rows of `checks` for one check within a range of time."""

    key: str
    """The check's name and layer, joined."""
    begin: int = NEVER
    end: int = FOREVER


def _holds_days(begins: list[int], ends: list[int], table: Table, file: DataFile) -> bool:
    at = bisect_left(ends, file.first_time + 1)
    return not table.grid or table.grid in ("1d", "1mo") or (at < len(begins) and begins[at] <= file.last_time)


def holding_days(days: Sequence[dt.date], zone: str) -> Wanted:
    """Picks the files that may hold figures for any of these sorted days.

    Tables of days and months are small and are taken whole, so that a check can compare a day with others.
    """
    begins = [midnight(day, zone) for day in days]
    ends = [midnight(day + dt.timedelta(days=1), zone) for day in days]
    return partial(_holds_days, begins, ends)


def on_days(days: Sequence[dt.date]) -> str:
    """An SQL condition for these sorted days. Constants, unlike a subquery, let DuckDB skip the other days early."""
    span = f"day BETWEEN DATE '{days[0]}' AND DATE '{days[-1]}'"
    is_unbroken = (days[-1] - days[0]).days < len(days)
    if is_unbroken:
        return span
    listed = ", ".join(f"DATE '{day}'" for day in days)
    return f"{span} AND day IN ({listed})"


def has_nothing_to_check(session: Session, check: Model) -> bool:
    """Whether the tables in its `Looks among` header are empty. Planning the query would cost more than the load."""
    stored = [session.snapshot.tables.get(name) for name in check.header.get("looks among", "").split()]
    return bool(stored) and all(table is not None and not table.rows for table in stored)


def _rows(session: Session, check: Model, query: Query, on_shards: ShardQueries | None) -> list[Row]:
    """A check that judges each shard apart gives a summary for each, which are summed up as their rows would be."""
    if not on_shards or not on_shards.has_shards:
        return session.rows(query.bind(session))
    is_apart = check.header.get("scope") == "point" or check.header.get("shards") == "apart"
    parts = on_shards.on_each(query, f"Checking {check.name}") if is_apart else on_shards.on_whole(query)
    session.connection.register("summaries", parts)
    return session.rows(f"""
        SELECT {"day, " * check.says("daily")}CAST(sum(count) AS BIGINT) AS count,
            list_sort(flatten(list(examples)))[:{KEPT_EXAMPLES}] AS examples,
            list_sort(list_distinct(flatten(list(meters))))[:{KEPT_METERS}] AS meters
        FROM summaries GROUP BY ALL""")


def run(
    session: Session, check: Model, days: Sequence[dt.date], blocking: bool, on_shards: ShardQueries | None = None
) -> list[Outcome]:
    """A daily check is run for these sorted days. With `on_shards`, workers run it if the lake has several shards."""
    age = f"-{WEIGHT}" if check.says("ranked") else _AGE
    summary = f"""count(*) AS count, min(struct_pack(age, offending), {KEPT_EXAMPLES}) AS examples,
        min(DISTINCT meter, {KEPT_METERS}) AS meters FROM (
        SELECT offending, {"day, " * check.says("daily")}{age} AS age, {_METER} AS meter
        FROM (\n{check.sql}\n) AS offending, (SELECT NULL AS _no_time))"""
    found: dict[dt.date | None, Row]
    if has_nothing_to_check(session, check):
        found = dict.fromkeys(days if check.says("daily") else [None], _PASSED)
    elif not check.says("daily"):
        found = {None: _rows(session, check, Query(f"SELECT {summary}", check.inputs), on_shards)[0]}
    elif days:
        sql = f"SELECT day, {summary} WHERE {on_days(days)} GROUP BY day"
        wanted = holding_days(days, session.snapshot.state.timezone)
        rows = _rows(session, check, Query(sql, check.inputs, wanted, not check.says("only stored")), on_shards)
        found = dict.fromkeys(days, _PASSED) | {row["day"]: row for row in rows}
    else:
        return []
    return [_outcome(check, day, blocking, row) for day, row in found.items()]


def _outcome(check: Model, day: dt.date | None, blocking: bool, summary: Row) -> Outcome:
    examples = [example["offending"] for example in summary["examples"] or []]
    detail = describe(examples[:EXAMPLES], summary["count"], check.header.get("remedy"))
    kept = json.dumps(examples, default=str, ensure_ascii=False) if examples else None
    names_meters = examples and "meter" in map(str.lower, examples[0])
    meters = json.dumps(summary["meters"] or [], ensure_ascii=False) if names_meters else None
    return Outcome(check.name, check.layer, day, blocking, summary["count"], detail, kept, meters)


def visible(row: Row) -> Row:
    """An offending row without the columns that only the ranking and the report read."""
    return {name: value for name, value in row.items() if name not in _UNSAID}


def _in_words(row: Row) -> str:
    def shown(value: object) -> str:
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    said = ((name, value) for name, value in visible(row).items() if name not in ("day", "remedy"))
    facts = {name: shown(value) for name, value in said if value is not None}
    if "detail" not in facts:
        return ", ".join(f"{name} {value}" for name, value in facts.items())
    detail = facts.pop("detail")
    point = "/".join(facts.pop(name) for name in ("building", "meter", "funcid") if name in facts)
    time = f"at {facts.pop('local_time')}" if "local_time" in facts else ""
    subject = " ".join(filter(None, [point, time, *(f"{name} {value}" for name, value in facts.items())]))
    return f"{subject}: {detail}" if subject else detail


def describe(examples: Sequence[Row], count: int, remedy: str | None = None) -> str:
    """The first of `count` offending rows in words, then each of their remedies once.

    >>> describe([{"building": "B", "meter": "M", "detail": "it fell", "remedy": "type it Net"}], 3)
    'B/M: it fell; and 2 more. Remedy: type it Net'
    """
    more = count - len(examples)
    found = "; ".join([*map(_in_words, examples), *[f"and {more:,} more"] * (more > 0)])
    remedies = "; ".join(dict.fromkeys(filter(None, (row.get("remedy") or remedy for row in examples))))
    return f"{found}. Remedy: {remedies}" if remedies else found


def largest_first(examples: Iterable[Row]) -> list[Row]:
    """A ranked check's offending rows from several days, in order and without their weights. Others keep their order.

    >>> largest_first([{"meter": "A", "_weight": 1}, {"meter": "B", "_weight": 5}])
    [{'meter': 'B'}, {'meter': 'A'}]
    """
    ranked = sorted(examples, key=lambda row: -row.get(WEIGHT, 0))
    return list(map(visible, ranked))


def describe_days(days: Iterable[tuple[int, str | None]]) -> str:
    """A ranked check's failures on several days in words, given each day's `failing_rows` and `examples`."""
    counts, kept = zip(*days, strict=True)
    examples = largest_first(row for text in kept for row in json.loads(text or "[]"))
    return describe(examples[:EXAMPLES], sum(counts))


def failures(error: CheckFailedError, transaction: Transaction) -> list[Outcome]:
    """The outcomes of a failed audit: one for each day at fault, or one for the whole lake if it names no time."""
    if error.outcomes:
        return list(error.outcomes)
    days: Sequence[dt.date | None] = transaction.calendar.dates([(time, time + 1) for time in set(error.times)])
    detail = "; ".join(error.faults[:EXAMPLES])
    return [Outcome(error.check, error.layer, day, True, max(len(error.points), 1), detail) for day in days or [None]]


def stored(transaction: Transaction, check: Model) -> dict[dt.date | None, Outcome]:
    """A check's rows in `checks`, by day."""
    rows = transaction.files(CHECKS).read(Selection.whole([check.name + SEPARATOR + check.layer]))
    names = ("daily", "blocking", "failing_rows", "detail", "examples", "meters")
    days, columns = (
        map(to_date, transaction.calendar.days(rows.time)),
        (rows.columns[name].to_pylist() for name in names),
    )
    outcomes = (
        Outcome(check.name, check.layer, day if is_daily else None, *facts)
        for day, is_daily, *facts in zip(days, *columns, strict=True)
    )
    return {outcome.day: outcome for outcome in outcomes}


def save(transaction: Transaction, outcomes: Iterable[Outcome], now: int, forget: Sequence[StoredResults] = ()) -> None:
    """Store outcomes in place of the earlier ones.

    `forget` names further checks and times whose rows no longer hold.
    """
    today = transaction.calendar.start("1d", now)
    records = {}
    windows = list(forget)
    for outcome in outcomes:
        time = midnight(outcome.day, transaction.calendar.zone) if outcome.day else today
        key = outcome.check + SEPARATOR + outcome.layer
        windows.append(StoredResults(key, time, time + 1) if outcome.day else StoredResults(key))
        records[key, time] = {
            "check_name": outcome.check,
            "layer": outcome.layer,
            "data_time": time,
            "daily": bool(outcome.day),
            "passed": outcome.passed,
            "blocking": outcome.blocking,
            "failing_rows": outcome.failing_rows,
            "detail": outcome.detail,
            "examples": outcome.examples,
            "meters": outcome.meters,
            "checked_at": now,
            "version": transaction.base.version + 1,
        }
    if windows:
        keys, begins, ends = zip(*windows, strict=True)
        transaction.insert(CHECKS, list(records.values()), Selection.whole(keys, np.array(begins), np.array(ends)))
