"""Says what a rehearsed change would do: to the points of a file, to daily totals, to bills and to checks."""

from dataclasses import asdict
from decimal import Decimal

from meterlake.core.deliveries import Delivery
from meterlake.core.errors import RegistryError
from meterlake.core.wording import Phrase
from meterlake.formats import detection
from meterlake.models.session import Session
from meterlake.operations import planning
from meterlake.pipeline.writer import Writer
from meterlake.report.access import Access
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import Row
from meterlake.storage.stores.object_store import ObjectStore

MOST_LISTED = 200
_READINGS = ("original", "original_superseded", "original_text", "original_text_superseded")
_ALL_READINGS = " UNION ALL ".join(
    f"SELECT building, meter, funcid, local_time, delivery_id FROM {name}" for name in _READINGS
)
_SENT = f"""
CREATE TEMP TABLE sent AS
SELECT building, meter, funcid, count(*) AS readings, min(local_time) AS since, max(local_time) AS until
FROM ({_ALL_READINGS}) WHERE list_contains(?, delivery_id) GROUP BY ALL"""
_POINTS = f"""
WITH listed_first AS (FROM sent ORDER BY ALL LIMIT {MOST_LISTED}),
figure AS (
    SELECT building, meter, funcid, sum(data_value) AS in_all,
        sum(data_value) FILTER (day BETWEEN since::DATE AND until::DATE) AS total,
        avg(data_value) FILTER (day BETWEEN since::DATE AND until::DATE) AS mean
    FROM servicedata_1d JOIN listed_first USING (building, meter, funcid) GROUP BY ALL
)
SELECT 'servicedata' AS layer, building, meter AS sign, funcid AS part, name, data_type, data_unit AS unit, multiplier,
    sent.readings, since, until, type_is_mean(data_type) AS is_mean, if(is_mean, mean, total) AS value, in_all
FROM listed_first AS sent JOIN points USING (building, meter, funcid) LEFT JOIN figure USING (building, meter, funcid)
ORDER BY building, meter, funcid"""
_TOTALS = """
SELECT building, meter, funcid, sum(data_value) FROM points LEFT JOIN servicedata_1d USING (building, meter, funcid)
WHERE list_contains(?::VARCHAR[], meter) GROUP BY ALL"""
_QUARANTINE = """
SELECT reason, count(*) AS count, min(line) AS line, arg_min(raw, line) AS raw FROM quarantine
WHERE list_contains(?, delivery_id) GROUP BY reason ORDER BY count DESC"""
_SITE_COSTS = """
SELECT layer, building, sign, part, period, any_value(name), sum(amount)
FROM cost SEMI JOIN (FROM accounts WHERE depth = 0 AND layer <> 'tenantdata') USING (layer, building, sign, part)
JOIN (SELECT layer, building, sign, part, min(name) AS name FROM formulas GROUP BY ALL)
    USING (layer, building, sign, part)
GROUP BY layer, building, sign, part, period"""
_SHOWN = (
    "delivery_id",
    "name",
    "status",
    "reason",
    "rows_declared",
    "rows_read",
    "rows_accepted",
    "rows_duplicate",
    "rows_superseded",
    "rows_quarantined",
)


def excerpt(items: list[Row]) -> Row:
    return {"count": len(items), "items": items[:MOST_LISTED]}


def delivery_facts(delivery: Delivery) -> Row:
    return {name: delivery[name] for name in _SHOWN}


def is_of_readings(delivery: Delivery) -> bool:
    """Whether a loaded delivery is readings, or a zip file, whose members are deliveries of their own."""
    return delivery.format == detection.ZIP or (delivery.target is not None and delivery.format != "messages")


def of_files(writer: Writer, before: Snapshot) -> Row:
    """The loaded files' `buildings`, their `points` with what each gains, and their rows in `quarantine`."""
    loaded = [delivery.delivery_id for delivery in writer.result.deliveries if delivery.is_loaded]
    with Session(writer.lake.store, writer.snapshot) as session:
        session.bind([*_READINGS, "points", "servicedata_1d", "quarantine"])
        session.connection.execute(_SENT, [loaded])
        (found,) = session.rows(
            "SELECT count(*) AS count, coalesce(list(DISTINCT building), []) AS buildings FROM sent"
        )
        points, quarantine = session.rows(_POINTS), session.rows(_QUARANTINE, [loaded])
    with Session(writer.lake.store, before) as session:
        session.bind(["points", "servicedata_1d"])
        totals = session.connection.execute(_TOTALS, [[point["sign"] for point in points]]).fetchall()
    earlier = {row[:3]: row[3] for row in totals}
    for point in points:
        key = point["building"], point["sign"], point["part"]
        in_all, was, point["is_new"] = point.pop("in_all"), earlier.get(key), key not in earlier
        point["added"] = None if in_all is None or point["is_mean"] else round(in_all - (was or 0), 6)
    return {
        "buildings": found["buildings"],
        "points": {"count": found["count"], "items": points},
        "quarantine": quarantine,
    }


def _site_costs(store: ObjectStore, snapshot: Snapshot) -> dict[tuple[str, ...], tuple[str | None, Decimal | None]]:
    with Session(store, snapshot) as session:
        session.bind(["cost", "accounts", "formulas"])
        return {row[:5]: row[5:] for row in session.connection.execute(_SITE_COSTS).fetchall()}


def on_bills(writer: Writer, before: Snapshot, access: Access) -> list[Row]:
    """Each tenant's open bill that changes, and each account of the site itself. The largest changes come first."""
    store, after = writer.lake.store, writer.snapshot
    found = [
        asdict(change) | {"layer": "tenant", "sign": change.tenant_sign}
        for change in planning.bill_changes(store, before, after)
    ]
    old, new = _site_costs(store, before), _site_costs(store, after)
    for key in sorted(old.keys() | new.keys()):
        (old_name, was), (name, now) = old.get(key, (None, None)), new.get(key, (None, None))
        if was != now:
            account = dict(zip(("layer", "building", "sign", "part", "period"), key, strict=True))
            found.append(
                account | {"name": name or old_name, "before": was, "after": now, "change": (now or 0) - (was or 0)}
            )
    seen = (change for change in found if access.sees_building(change["building"]))
    return sorted(seen, key=lambda change: -abs(change["change"]))


def of_change(writer: Writer, before: Snapshot, access: Access) -> Row:
    """What any change does. `writer` has made it without publishing, starting from `before`."""
    result, bills = writer.result, on_bills(writer, before, access)
    newly_failing = planning.check_changes(writer.lake.store, before, writer.snapshot)[0]
    waits = [Phrase("registry_waits")] * any(isinstance(problem, RegistryError) for problem in result.problems)
    return {
        "bills": excerpt(bills),
        "digest": repr(sorted((bill["building"], bill["sign"], bill["period"], bill["change"]) for bill in bills)),
        "days": excerpt([dict(total) for total in result.moved if total["layer"] == "servicedata"]),
        "newly_failing": sorted({outcome.check for outcome in newly_failing} - {"row_count"}),
        "notes": result.notes + waits + [str(problem) for problem in result.problems] * access.is_whole,
    }
