"""The meters behind each tenant's items, with their opening and closing readings."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict

import pyarrow as pa

from meterlake.accounting import billed_readings
from meterlake.accounting.billed_readings import Cut
from meterlake.accounting.bills import Period
from meterlake.accounting.evaluate import validity
from meterlake.accounting.records import Tenant
from meterlake.core.clock import show
from meterlake.core.data_types import DataType
from meterlake.core.quality import Flag
from meterlake.frames.calendar import Calendar
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.work_units import Workers
from meterlake.models.session import Session
from meterlake.operations.invoicing.shares import Shares
from meterlake.registry.points import cell_in
from meterlake.storage import soundness, stored_grids, tables
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import Row
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.transaction import Transaction
from meterlake.storage.views.catalog import identifier

Issued = dict[tuple[str, str, str], Mapping[str, Any]]
"""The details of issued invoices, as the version that issued them wrote them, by building, tenant_sign and period."""
Point = tuple[str, str, str]

ON_DIAL_TOLERANCE = 1e-3
"""Usage is printed with three decimals, so a smaller difference from the dial's is not worth a note."""
MOST_TERMS = 100
"""A longer sum, such as that of a whole site, is not followed to its meters: each sharer would get pages of them."""
MOST_OPERANDS = 2
"""Nor is any other formula with more operands than this."""

_SPAN = pa.schema(
    [*((name, pa.string()) for name in ("building", "sign", "part")), ("opens", pa.int64()), ("closes", pa.int64())]
)
_SETTINGS = """
SELECT
    * EXCLUDE (time_begin, time_end),
    coalesce(epoch_us(time_begin), $begin) AS since, coalesce(epoch_us(time_end), $end) AS until
FROM point_settings
WHERE (building, meter, funcid) IN (SELECT (source_building, source_sign, source_part) FROM formula_terms)
"""
_LISTED_SWAPS = "SELECT * EXCLUDE (local_time) REPLACE (epoch_us(time) AS time) FROM swaps"
_REPAIRED_SWAPS = """
SELECT building, meter, funcid, epoch_us(time) AS time, value AS old_final, new_initial FROM repairs
WHERE kind = 'swap' AND value IS NOT NULL AND new_initial IS NOT NULL
    AND repair_id NOT IN (SELECT revokes FROM repairs WHERE kind = 'revoke')
ORDER BY sequence
"""
_READINGS = """
WITH RECURSIVE term AS (
    SELECT
        term.*, coalesce(epoch_us(term.time_begin), $begin) AS since, coalesce(epoch_us(term.time_end), $end) AS until,
        CASE WHEN formula.shape IS NULL AND term.source <> 'dial' THEN term.weight END AS factor
    FROM formula_terms AS term
    JOIN formulas AS formula USING (layer, building, sign, part)
    WHERE coalesce(formula.time_begin < term.time_end, true) AND coalesce(term.time_begin < formula.time_end, true)
        AND formula.operand_count <= CASE WHEN formula.shape IS NULL THEN $most_terms ELSE $most_operands END
),
operand AS (
    SELECT
        building, sign AS tenant_sign, part AS item, source, source_building, source_sign, source_part, factor,
        if(since <= $begin, coalesce(opens, $begin), since) AS since,
        if(until >= $end, coalesce(closes, $end), until) AS until
    FROM term LEFT JOIN billed_span USING (building, sign, part)
    WHERE layer = 'tenantdata' AND since < $end AND until > $begin
    UNION ALL
    SELECT
        operand.building, tenant_sign, item, term.source, term.source_building, term.source_sign, term.source_part,
        operand.factor * term.factor, greatest(operand.since, term.since), least(operand.until, term.until)
    FROM operand JOIN term
        ON term.layer = operand.source AND term.building = operand.source_building
        AND term.sign = operand.source_sign AND term.part = operand.source_part
    WHERE term.since < operand.until AND term.until > operand.since
),
used AS (
    SELECT
        building, tenant_sign, item, source_building AS meter_building, source_sign AS meter, source_part AS funcid,
        since, until, sum(factor) AS factor
    FROM operand WHERE source NOT IN ('objectdata', 'energydata')
    GROUP BY ALL
),
slot AS (
    SELECT
        span.*, epoch_us(data_time) AS time, data_type, data_value, data_flag, slot_value, multiplier,
        lead(epoch_us(data_time)) OVER in_order AS next_time,
        lead(data_value) OVER in_order AS next_value,
        lead(data_flag) OVER in_order AS next_flag,
        multiplier IS DISTINCT FROM lag(multiplier) OVER in_order AS starts_stretch
    FROM (SELECT DISTINCT meter_building, meter, funcid, since, until FROM used) AS span
    JOIN {fjd} AS fjd ON fjd.building = span.meter_building AND fjd.meter = span.meter AND fjd.funcid = span.funcid
    WHERE epoch_us(data_time) BETWEEN since AND until
    WINDOW in_order AS (PARTITION BY meter_building, span.meter, span.funcid, since, until ORDER BY data_time)
),
stretch AS (
    SELECT
        meter_building, meter, funcid, since, until, stretch, data_type, multiplier,
        min(time) AS first_slot,
        min(time) FILTER (data_value IS NOT NULL) AS opened_at,
        arg_min(data_value, time) AS opening,
        arg_min(data_flag, time) FILTER (data_value IS NOT NULL) AS opening_flag,
        max(next_time) FILTER (next_value IS NOT NULL) AS closed_at,
        arg_max(next_value, time) AS closing,
        arg_max(next_flag, time) FILTER (next_value IS NOT NULL) AS closing_flag,
        sum(slot_value * multiplier) AS usage
    FROM (
        SELECT *, count(*) FILTER (starts_stretch) OVER (
            PARTITION BY meter_building, meter, funcid, since, until ORDER BY time
        ) AS stretch
        FROM slot WHERE time < until
    )
    GROUP BY ALL
)
SELECT * FROM used JOIN stretch USING (meter_building, meter, funcid, since, until)
WHERE usage IS NOT NULL
ORDER BY building, tenant_sign, item, meter, funcid, first_slot
"""


class Dial(TypedDict):
    """What a register showed at a local time. It is `estimated` if it was not read just then."""

    time: str
    value: float
    estimated: bool


class MeterReading(TypedDict):
    """One meter, for a stretch of the period with one multiplier. Only a register has an opening and a closing."""

    item: str
    meter: str
    funcid: str
    serial: str | None
    opening: Dial | None
    closing: Dial | None
    multiplier: float
    usage: float
    unit: str | None
    not_on_dial: float
    """The part of `usage` that the two readings do not explain, as after a rollover or a repair."""
    factor: float | None
    """What the item takes of each unit of `usage`; None if its formula is not a weighted sum."""
    share: float | None
    """The part of `factor` that is the tenant's ratio or share by area. The rest converts or scales the usage."""


def _swaps(session: Session) -> dict[Point, list[Row]]:
    """Each point's recorded swaps, in order. A repair wins over the registry's row for the same time."""
    found: dict[Point, dict[int, Row]] = defaultdict(dict)
    for row in (*session.rows(_LISTED_SWAPS), *session.rows(_REPAIRED_SWAPS)):
        known = found[row["building"], row["meter"], row["funcid"]]
        known[row["time"]] = known.get(row["time"], {}) | row
    return {point: [swaps[time] for time in sorted(swaps)] for point, swaps in found.items()}


def _serial(time: int, settings: list[Row], swaps: list[Row]) -> str | None:
    """The serial number of the meter that was there at a time: by the swaps around it, or else by registry/points."""
    before = [swap.get("new_serial") for swap in swaps if swap["time"] <= time][-1:]
    after = [swap.get("old_serial") for swap in swaps if swap["time"] > time][:1]
    listed = (cell_in(row["extra"], "serial") for row in settings if row["since"] <= time < row["until"])
    return next(filter(None, (*before, *after, *listed)), None)


def _swaps_within(row: Row, swaps: list[Row], direction: int) -> list[Row]:
    """Those between the two readings. One at either end counts only if the reading there is from its far side."""
    inside = [swap for swap in swaps if row["opened_at"] < swap["time"] < row["closed_at"]]
    first, last = ([swap for swap in swaps if swap["time"] == row[end]] for end in ("opened_at", "closed_at"))

    def unexplained(chosen: list[Row]) -> float:
        moved = row["closing"] - row["opening"] + sum(swap["old_final"] - swap["new_initial"] for swap in chosen)
        return float(abs(moved * direction * row["multiplier"] - row["usage"]))

    return min((inside, [*first, *inside], [*inside, *last], [*first, *inside, *last]), key=unexplained)


def _readings(row: Row, zone: str, share: float | None, settings: list[Row], swaps: list[Row]) -> list[MeterReading]:
    """One for each meter that was there in the stretch."""
    whole = MeterReading(
        item=row["item"],
        meter=row["meter"],
        funcid=row["funcid"],
        serial=_serial(row["first_slot"], settings, swaps),
        opening=None,
        closing=None,
        multiplier=row["multiplier"],
        usage=row["usage"],
        unit=next((one.get("data_unit") for one in settings), None),
        not_on_dial=0.0,
        factor=row["factor"],
        share=share,
    )
    direction = DataType(row["data_type"]).direction
    if not direction or row["opening"] is None or row["closing"] is None:
        return [whole]
    ends = [(row["opened_at"], row["opening"], row["opening_flag"] != Flag.MEASURED)]
    for swap in _swaps_within(row, swaps, direction):
        ends += [(swap["time"], swap["old_final"], False), (swap["time"], swap["new_initial"], False)]
    ends.append((row["closed_at"], row["closing"], row["closing_flag"] != Flag.MEASURED))
    found = []
    for first, last in zip(ends[::2], ends[1::2], strict=True):
        if first[0] < last[0] or len(ends) == 2:
            reading = whole.copy()
            reading["serial"] = _serial(first[0], settings, swaps)
            reading["opening"], reading["closing"] = (
                Dial(time=show(time, zone), value=value, estimated=estimated)
                for time, value, estimated in (first, last)
            )
            reading["usage"] = (last[1] - first[1]) * direction * row["multiplier"]
            found.append(reading)
    rest = row["usage"] - sum(reading["usage"] for reading in found)
    # Beside a meter that was dead, the rest is the estimate for that one.
    owner = next((reading for reading in found if not reading["usage"]), found[-1])
    owner["usage"] += rest
    owner["not_on_dial"] = rest if abs(rest) > ON_DIAL_TOLERANCE else 0.0
    return found


def _cuts(store: ObjectStore, snapshot: Snapshot, period: Period) -> dict[tuple[str, ...], dict[int, Cut]]:
    """For each item that is billed from reading to reading, the readings that stand for the period's two ends."""
    if snapshot.tables[tables.ACCOUNTS.name].table.layout != tables.ACCOUNTS.layout:
        return {}
    lake = Transaction(store, snapshot, snapshot.state.timezone, Workers())
    accounts = lake.files(tables.ACCOUNTS).read(None, ["billed_by"])
    dials = dict(zip(accounts.keys.to_pylist(), accounts.columns["billed_by"].to_pylist(), strict=True))
    if not (dials := {key: dial for key, dial in dials.items() if dial}):
        return {}
    found = billed_readings.cuts(lake, sorted(set(dials.values())), period[1:])
    let = validity(lake.files(tables.FORMULAS).read(None, ["time_begin", "time_end"]))
    tenancies = {
        key: let.take(let.code == code).periods() for code, key in enumerate(let.keys.to_pylist()) if key in dials
    }
    return {
        tuple(key.split(SEPARATOR)[1:]): {cut.boundary: cut for cut in found[dial] if cut.lies_within(tenancies[key])}
        for key, dial in dials.items()
    }


def _at_readings(row: Row, cuts: Iterable[Cut], slot_of: Callable[[int], int]) -> Row:
    """Move the ends of a stretch from the edges of their slots to the readings in those slots."""
    row = row.copy()
    for cut in cuts:
        slot, flag = slot_of(cut.time), Flag.MEASURED if cut.is_measured else Flag.REPAIRED
        if row["since"] == row["first_slot"] == slot:
            row |= {"opened_at": cut.time, "opening": cut.value, "opening_flag": flag}
            row["usage"] -= cut.into_slot * row["multiplier"]
        elif row["until"] == row["closed_at"] == slot:
            row |= {"closed_at": cut.time, "closing": cut.value, "closing_flag": flag}
            row["usage"] += cut.into_slot * row["multiplier"]
    return row


def of_tenants(store: ObjectStore, snapshot: Snapshot, period: Period) -> dict[Tenant, list[MeterReading]]:
    """Verifies and reads only the period's files. The snapshot may be one that an earlier release wrote."""
    fjd = tables.fjd(snapshot.state.grid).name
    cuts = _cuts(store, snapshot, period)
    slot_of = partial(Calendar(snapshot.state.timezone).start, snapshot.state.grid)
    spans = [
        (*item, *(slot_of(own[end].time) if end in own else None for end in period[1:])) for item, own in cuts.items()
    ]
    margin = billed_readings.MARGIN * bool(cuts)
    since, until = Calendar(snapshot.state.timezone).start("1d", period.begin - margin), period.end + margin
    slots = [table.name for table in stored_grids.fjd_tables(snapshot.state).values()]
    for name in slots:
        files = tuple(
            file for file in snapshot.tables[name].files if file.last_time >= since and file.first_time <= until
        )
        snapshot = replace(snapshot, tables={**snapshot.tables, name: replace(snapshot.tables[name], files=files)})
    read = [*slots, tables.FORMULAS.name, "formula_terms", "point_settings", "swaps", "repairs"]
    soundness.require(store, snapshot, Session(store, snapshot).stored_behind(read))
    span = {"begin": period.begin, "end": period.end}
    parameters = {**span, "most_terms": MOST_TERMS, "most_operands": MOST_OPERANDS}
    found: dict[Tenant, list[MeterReading]] = defaultdict(list)
    with Session(store, snapshot) as session:
        session.bind(read)
        billed_span = pa.Table.from_pylist([dict(zip(_SPAN.names, one, strict=True)) for one in spans], _SPAN)
        session.connection.register("billed_span", billed_span)
        listed = session.rows(_SETTINGS, {"begin": period.begin - margin, "end": period.end + margin})
        settings = defaultdict(list)
        for row in listed:
            settings[row["building"], row["meter"], row["funcid"]].append(row)
        swaps, shares = _swaps(session), Shares(session, listed, {**span, "most_terms": MOST_TERMS})
        for row in session.rows(_READINGS.format(fjd=identifier(fjd)), parameters):
            tenant, point = (row["building"], row["tenant_sign"]), (row["meter_building"], row["meter"], row["funcid"])
            share = shares.at(item := (*tenant, row["item"]), max(row["since"], period.begin))
            stretch = _at_readings(row, cuts.get(item, {}).values(), slot_of)
            found[tenant] += _readings(stretch, snapshot.state.timezone, share, settings[point], swaps.get(point, []))
    return dict(found)
