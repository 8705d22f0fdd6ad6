"""Reads the failing checks of one version of the lake, and sorts their offending rows by what they are about."""

import json
from dataclasses import dataclass, field

import pyarrow as pa

from meterlake.core.results import BY_EPISODE
from meterlake.formats import efile
from meterlake.query.reader import Connection, rows
from meterlake.report.access import Access
from meterlake.storage.schema import Row

_TOLD_OTHERWISE = ("usual_usage", "silent_points", "priced", BY_EPISODE)
"""The report lists what these find from the views behind them, in full."""
_TOLD_AS_ONE = ("untyped_points",)
"""One edit of the registry settles all of their points."""
_POINT = ("building", "meter", "funcid")
_OFFENCE = pa.schema(
    [
        *((name, pa.string()) for name in (*_POINT, "check", "code", "example", "since", "until")),
        ("facts", pa.list_(pa.string())),
        ("daily", pa.bool_()),
    ]
)
_FAILING = """
SELECT check_name AS "check", blocking, daily, day, failing_rows, detail, examples FROM lake.main.checks
WHERE NOT passed AND (blocking OR NOT list_contains(?, check_name)) ORDER BY check_name, day DESC"""
_REFUSED = """
SELECT delivery_id, name, local_time, rows_declared, rows_read, reason, first_time, last_time FROM deliveries
WHERE status = 'rejected' AND list_contains(?, delivery_id) ORDER BY received_at DESC"""


@dataclass
class Failures:
    refused: list[Row] = field(default_factory=list)
    """The rejected deliveries that nobody has dealt with."""
    checks: list[Row] = field(default_factory=list)
    """Each failing row of `checks`, with the `examples` and the `count` of the offending rows that no point lists."""


def _offence(result: Row, example: Row) -> Row:
    since = example.get("_since") or example.get("local_time") or example.get("day")
    return {name: str(example[name]) for name in _POINT} | {
        "check": result["check"],
        "daily": result["daily"],
        "code": example.get("_code"),
        "facts": example.get("_facts"),
        "example": json.dumps(example),
        "since": since and str(since),
        "until": str(example.get("_until") or since) if since else None,
    }


def read(connection: Connection, access: Access, own_checks: set[str]) -> Failures:
    """Also fills the tables `offence`, with the offending rows that name a point, and `refused`.

    Only a reader of the whole lake is told of what names no point. The project's `own_checks` are told as they are.
    """
    found, offences, deliveries = Failures(), [], []
    for result in rows(connection, _FAILING, [list(_TOLD_OTHERWISE)]) if not access.tenants else ():
        examples, count = json.loads(result.pop("examples") or "[]"), result.pop("failing_rows")
        is_by_point = not result["blocking"] and result["check"] not in (*_TOLD_AS_ONE, *own_checks)
        if result["check"] == "row_count" and access.is_whole:
            found.refused = rows(connection, _REFUSED, [[example["delivery_id"] for example in examples]])
            deliveries = [delivery["delivery_id"] for delivery in found.refused]
            examples, count = [one for one in examples if one["delivery_id"] not in deliveries], count - len(deliveries)
        elif is_by_point and examples and all(name in examples[0] for name in _POINT):
            offences += [_offence(result, example) for example in examples]
            examples, count, result["detail"] = [], count - len(examples), None
        if count and access.is_whole:
            found.checks.append(result | {"examples": examples, "count": count})
    connection.register("offences", pa.Table.from_pylist(offences, _OFFENCE))
    connection.execute(
        "CREATE TABLE offence AS "
        "SELECT * REPLACE (try_cast(since AS TIMESTAMP) AS since, try_cast(until AS TIMESTAMP) AS until) FROM offences"
    )
    provinces = [name and name.province for name in (efile.parse_name(one["name"]) for one in found.refused)]
    connection.execute(
        """CREATE TABLE refused AS SELECT delivery_id, first_time, last_time,
            if(building IN (SELECT building FROM point), building, NULL) AS building
        FROM (SELECT unnest($1::VARCHAR[]) AS delivery_id, unnest($2::VARCHAR[]) AS building)
        JOIN deliveries USING (delivery_id) WHERE last_time > first_time""",
        [deliveries, provinces],
    )
    return found
