"""Routes for readings in, and for present values, history and figures out."""

import re
from typing import Annotated, Any, Literal

import pyarrow as pa
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from meterlake.config.mapping import DEFAULT_BUILDING, encoding_name
from meterlake.core.clock import FOREVER, grids_from, to_datetime, to_instant
from meterlake.core.json import Json
from meterlake.formats import decoders
from meterlake.formats.messages import ENCODING, TooManyReadingsError
from meterlake.formats.sheet import Block
from meterlake.frames.keys import SEPARATOR
from meterlake.ingest.conversion.cells import stored_ids
from meterlake.ingest.files import collisions
from meterlake.service import documentation
from meterlake.service.app_state import MOST_READINGS
from meterlake.service.auth import Caller, Who
from meterlake.service.streams import Channel
from meterlake.storage import tables
from meterlake.storage.schema import Row

MOST_LISTED = 10_000
Limit = Annotated[int, Query(ge=1, le=MOST_LISTED)]
Offset = Annotated[int, Query(ge=0, le=10**9)]
Since = Annotated[str, Query(alias="from", description="Such as 20240304000000 or 2024-03-04T00:00+08:00.")]
Until = Annotated[str, Query(alias="to", description="Not included.")]
Reply = dict[str, Json]

router = APIRouter(tags=["readings"])


def stamp(instant: int | None, zone: str) -> str | None:
    return None if instant is None else f"{to_datetime(instant, zone):%Y%m%d%H%M%S}"


def spelled(funcid: str) -> int | str:
    """A stored funcid as every route gives it: an integer if it is one that JSON holds exactly.

    >>> [spelled(one) for one in ("903", "0903", "PAP")]
    [903, '0903', 'PAP']
    """
    return int(funcid) if re.fullmatch("0|[1-9][0-9]{0,14}", funcid) else funcid


def finished(who: Caller, **fields: Any) -> Reply:
    now = stamp(who.app_state.workspace.clock(), who.app_state.settings.timezone)
    return fields | {"receivetime": now, "status": "finish:success"}


def take(
    who: Caller, body: bytes, decoder: str, building: str, only_building: bool = False, encoding: str = ""
) -> Reply:
    """`building` is that of the readings that name none; with `only_building`, none may name another."""

    def admit(blocks: list[Block]) -> None:
        for block in blocks:
            for row in block.broken:
                raise HTTPException(400, f"The body cannot be decoded as {decoder}: {row.detail}")
            for name in block.columns[0].unique().cast(pa.string()).to_pylist():
                who.need("write", building=name)
                if only_building and len(set(stored_ids([name, building]))) > 1:
                    cause = f"The body's building is {name[:60]}, but the URL's is {building}"
                    raise HTTPException(400, f"{cause}. Correct one of them. Nothing was stored.")

    fields = {"receiverId": who.grant.client_id, "receiverFile": "", "channelType": Channel.HTTP.value}
    fields |= {"decoder": decoder, "building": building} | ({ENCODING: encoding} if encoding else {})
    try:
        spooled = who.app_state.receive([(body, fields)], admit)
    except TooManyReadingsError as error:
        raise HTTPException(413, f"Over {MOST_READINGS:,} readings. Send them in parts.") from error
    count, bad = spooled.rows, spooled.bad
    superseded = sum(collisions.count_superseded(block.readings) for block in spooled.blocks)
    listed = [{"row": row.line, "reason": row.reason, "detail": row.detail} for row in bad[:1000]]
    return {
        "rows": count,
        "accepted": count - superseded - len(bad),
        "superseded": superseded,
        "quarantined": len(bad),
        "bad_rows": listed,
    }


@router.post("/readings", openapi_extra=documentation.readings_body("points"))
async def send_readings(
    who: Who,
    request: Request,
    building: str = "",
    decoder: str = "json",
    encoding: Annotated[str, Query(description="Of the body, if not UTF-8.")] = "",
) -> Reply:
    """Readings as {"building", "points": [{"meter", "funcid", "receivetime", "data"}]}. The answer means: on disk."""
    who.need("write")
    try:
        decoders.find(decoder)
        encoding = encoding and encoding_name(encoding)
    except ValueError as problem:
        raise HTTPException(400, str(problem)) from problem
    granted = who.grant.buildings
    building = building or (granted[0] if len(granted) == 1 and granted != ["*"] else DEFAULT_BUILDING)
    return finished(
        who, **await run_in_threadpool(take, who, await request.body(), decoder, building, encoding=encoding)
    )


class Point(BaseModel):
    meter: str | int
    funcid: str | int


class Points(BaseModel):
    building: str | int
    points: list[Point] = Field(max_length=MOST_LISTED)

    model_config = documentation.example({"building": "LN", "points": [{"meter": "M1", "funcid": "PAP"}]})


def current_keys(who: Caller, keys: list[str]) -> list[str]:
    """Points under the ids that renames have given them, except in buildings that the client does not see."""
    renames = who.app_state.present.renames
    if not renames:
        return keys
    resolved = (renames.resolve(key) if key.count(SEPARATOR) == 2 else key for key in keys)
    return [
        new if who.grant.sees(new.partition(SEPARATOR)[0], who.grant.buildings) else old
        for old, new in zip(keys, resolved, strict=True)
    ]


def _present(who: Caller, building: str, points: list[tuple[Any, ...]]) -> Reply:
    who.need("read", building=building)
    app_state, found = who.app_state, []
    ids = stored_ids(part for point in points for part in (building, *point))
    keys = [SEPARATOR.join(ids[at : at + 3]) for at in range(0, len(ids), 3)]
    keys = current_keys(who, keys)
    held = app_state.present.read(keys, app_state.workspace.clock())
    for (meter, _), funcid, key, reading in zip(points, map(spelled, ids[2::3]), keys, held, strict=True):
        time, value = reading if isinstance(reading, tuple) else (None, None)
        point = {"virtual": False, "building": building, "operation": None, "meter": meter, "funcid": funcid}
        point |= {"data": app_state.as_declared(key)(value), "endtime": None}
        point |= {"receivetime": stamp(time, app_state.settings.timezone)}
        found.append(point | {"status": time and "finish:success", "online": time is not None})
    return finished(who, building=building, points=found)


@router.post("/present")
async def present_values(who: Who, wanted: Points) -> Reply:
    """The newest reading of each point named; null after an empty report, or once it is stale."""
    return _present(who, str(wanted.building), [(point.meter, point.funcid) for point in wanted.points])


@router.get("/present")
async def present_values_of_building(who: Who, building: str, limit: Limit = 1000, offset: Offset = 0) -> Reply:
    """The same for a building's points, each with whether it is online."""
    keys = who.app_state.present.keys(stored_ids([building])[0], offset, limit)
    return _present(who, building, [tuple(key.split(SEPARATOR)[1:]) for key in keys])


_OBJECTS = """
    WITH RECURSIVE page AS (
        SELECT DISTINCT sign FROM formulas WHERE layer = 'objectdata' AND building = $1 ORDER BY 1 LIMIT $2 OFFSET $3
    ), reads (object_sign, source, building, sign, part) AS (
        SELECT sign, layer, building, sign, part FROM formulas SEMI JOIN page USING (sign)
        WHERE layer = 'objectdata' AND building = $1
        UNION
        SELECT object_sign, term.source, source_building, source_sign, source_part
        FROM reads JOIN formula_terms AS term USING (building, sign, part) WHERE term.layer = reads.source
    )
    SELECT object_sign, list(concat_ws($4, building, sign, part)) FILTER (source IN ('servicedata', 'dial')) AS points
    FROM reads GROUP BY 1 ORDER BY 1"""


@router.get("/online")
def online_objects(who: Who, building: str, limit: Limit = 1000, offset: Offset = 0) -> Reply:
    """An object is online while any point that it is made from is."""
    who.need("read", building=building)
    app_state, objects = who.app_state, []
    for row in app_state.rows(_OBJECTS, [stored_ids([building])[0], limit, offset, SEPARATOR]):
        held = app_state.present.read(row["points"] or [], app_state.workspace.clock())
        objects.append({"object_sign": row["object_sign"], "online": any(isinstance(one, tuple) for one in held)})
    return finished(who, building=building, objects=objects)


def _as_stored(key: dict[str, str]) -> dict[str, str]:
    return dict(zip(key, stored_ids(key.values()), strict=True))


def _page(who: Caller, table: str, key: dict[str, str], time: str, span: tuple[str, str], limit: int) -> Reply:
    """One key's rows in time order. `next` is the `from` of the following page.

    A page ends between two instants, so it exceeds the limit if a single instant has more rows than that.
    """
    who.need("read", building=key["building"])
    zone = who.app_state.settings.timezone
    try:
        since, until = (to_instant(text, zone) if text else None for text in span)
    except (ValueError, OverflowError) as problem:
        raise HTTPException(400, "from or to is not a time. Write it as 20240304150000.") from problem
    since, until = max(since or 0, 0), FOREVER >> 8 if until is None else until
    source = who.app_state.source(table, SEPARATOR.join(key.values()), since, until)
    this_key = " AND ".join(f"{name} = ?" for name in key)
    order = f"source.{time}, state" if table.startswith("servicedata_state") else f"source.{time}"

    def between(begin: int, end: int, most: int | None) -> list[Row]:
        during = f"{time} >= make_timestamptz({begin}) AND {time} < make_timestamptz({end})"
        return who.app_state.rows(
            f"""SELECT * EXCLUDE ({", ".join(key)}, day, local_time) REPLACE (epoch_us({time}) AS {time})
            FROM {source} AS source WHERE {this_key} AND {during} ORDER BY {order} LIMIT {most or "ALL"}""",
            list(key.values()),
        )

    rows, following = between(since, until, limit + 1), None
    if len(rows) > limit:
        following = rows[limit][time]
        rows = [row for row in rows if row[time] < following]
        if not rows:
            rows = between(following, following + 1, None)
            following = next((row[time] for row in between(following + 1, until, 1)), None)
    shown = who.app_state.as_declared(SEPARATOR.join(key.values()) if table.startswith(("original", "fjd")) else "")
    for row in rows:
        row |= {name: shown(row[name]) for name in row.keys() & {"data", "data_value", "min_value", "max_value"}}
        local = to_datetime(row[time], zone)
        row |= {time: f"{local:%Y%m%d%H%M%S}", "time": local.isoformat()}
    named: Reply = {name: spelled(part) if name == "funcid" else part for name, part in key.items()}
    return finished(
        who, **named, rows=rows, next=None if following is None else to_datetime(following, zone).isoformat()
    )


@router.get("/history")
def history(
    who: Who, building: str, meter: str, funcid: str, since: Since = "", until: Until = "", limit: Limit = 1000
) -> Reply:
    """A point's readings as sent, as far as they have been published."""
    key = _as_stored({"building": building, "meter": meter, "funcid": funcid})
    table = tables.ORIGINAL_TEXT if who.app_state.is_text(SEPARATOR.join(key.values())) else tables.ORIGINAL
    return _page(who, table.name, key, "receivetime", (since, until), limit)


Layer = Literal[
    "fjd",
    "fjd_statinst",
    "servicedata",
    "servicedata_max",
    "servicedata_state",
    "objectdata",
    "objectdata_max",
    "energydata",
    "energydata_max",
    "tenantdata",
]


@router.get("/figures/{layer}/{grid}", openapi_extra=documentation.key_parameters())
def figures(
    who: Who,
    request: Request,
    layer: Layer,
    grid: str,
    building: str,
    since: Since = "",
    until: Until = "",
    limit: Limit = 1000,
) -> Reply:
    """One point's, object's, node's or tenant's figures.

    Name it by the table's key columns, such as meter and funcid.
    """
    snapshot, table = who.app_state.snapshot, f"{layer}_{grid}"
    grids = grids_from(snapshot.state.grid)
    if layer.startswith(("fjd", "servicedata")):
        grids = [*snapshot.state.finer_grids, *grids]
    if grid not in grids or not (table in snapshot.tables or any(view.name == table for view in snapshot.state.views)):
        raise HTTPException(404, f"There is no table {table}. The grids are {', '.join(grids)}.")
    names = [column.name for column in tables.LAYER_KEYS.get(re.sub("_.*", "", layer), tables.POINT)]
    if missing := [name for name in names if name not in request.query_params]:
        raise HTTPException(400, f"Give {' and '.join(missing)} too.")
    key = {name: request.query_params[name] for name in names} | {"building": building}
    return _page(who, table, _as_stored(key), "data_time", (since, until), limit)
