"""Routes that submit master data, structured rows, files and time series. Each answers once it is published."""

import asyncio
import json
import tempfile
import uuid
from collections import Counter
from pathlib import Path
from typing import IO, Annotated, Any, Literal

from fastapi import APIRouter, Body, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field

from meterlake.config.mapping import Mapping
from meterlake.core.deliveries import Delivery
from meterlake.core.json import Json
from meterlake.ingest.submissions.review import refuse_unknown_system
from meterlake.ingest.submissions.rows import REFUSED, WAITING
from meterlake.registry.declarations import MASTER_TYPES, master_table
from meterlake.service import documentation, readings
from meterlake.service.auth import Caller, Who
from meterlake.service.builder import Upload
from meterlake.service.readings import Reply

MOST_ROWS = 50_000
MASTER = "/api/sys/masterdata/manage/{mdType}"
STRUCTURED = "/api/sys/structured/manage/{table}"
UNSTRUCTURED = "/api/sys/unstructured/manage/{dirId}"

router = APIRouter(tags=["submissions"])


class Rows(BaseModel):
    data: list[Any] = Field(max_length=MOST_ROWS)
    configId: str | int = Field("", description="The source system whose sourceIds the rows give.")
    identity: str = Field("", description="The client's id.")

    model_config = ConfigDict(extra="allow")


def result(data: Any, message: str = "success", state: int = 1) -> Reply:
    return {"resultState": state, "resultMessage": message, "resultData": data}


def table_for(who: Caller, name: str, region: str | None, master: bool) -> str:
    """A table's name in the lake, if the caller may use it."""
    try:
        table = master_table(name) if master else name.lower()
    except ValueError as problem:
        raise HTTPException(404, str(problem)) from problem
    who.need(f"{'master' if table in MASTER_TYPES else 'table'}:{table}", region=region)
    if region is not None and region not in who.app_state.snapshot.state.regions:
        raise HTTPException(
            404, f"There is no region {region}. They are {', '.join(who.app_state.snapshot.state.regions)}."
        )
    return table


def _same_table(name: object) -> str:
    """One spelling for a table's names, such as WELL and CD_WELL."""
    try:
        return master_table(str(name))
    except ValueError:
        return str(name).lower()


def _refuse_contradiction(body: dict[str, Json], table: str, operation: str, region: str | None = None) -> None:
    """A body may repeat what its URL says, but not say otherwise."""
    in_url = {"mdtype": _same_table(table), "table": _same_table(table), "submission": operation, "dataregion": region}
    for name, value in body.items():
        field = name.lower()
        if in_url.get(field) and value not in (None, ""):
            given = _same_table(value) if field in ("mdtype", "table") else str(value).strip()
            if given.lower() != str(in_url[field]).lower():
                cause = f"The body's {name} is {ascii(value)[:60]}, but the URL's is {in_url[field]}"
                raise HTTPException(400, f"{cause}. Correct one of them. Nothing was stored.")


def _document(rows: Rows, table: str, operation: str, region: str) -> dict[str, Json]:
    _refuse_contradiction(rows.model_extra or {}, table, operation, region)
    head = {"submission": operation, "table": table, "dataRegion": region}
    return head | {name: getattr(rows, name) for name in Rows.model_fields}


async def _deliver(who: Caller, file: IO[bytes], name: str, mapping: Mapping) -> Delivery:
    file.flush()
    answer = who.app_state.builder.submit(Upload(Path(file.name), name, who.grant.client_id, mapping))
    try:
        delivery = await asyncio.wrap_future(answer)
    except Exception as error:
        raise HTTPException(503, "The lake cannot take it in now; the server's log says why. Send it again.") from error
    if delivery.is_rejected:
        raise HTTPException(400, delivery.reason)
    return delivery


async def _submit(who: Caller, document: dict[str, Json]) -> Reply:
    if document.get("identity") not in (None, "", who.grant.client_id):
        raise HTTPException(403, "identity is not the id of the client that the token belongs to.")
    if "configId" in document:  # The lake would refuse it too, but then fail its check of rejected deliveries.
        listed = await run_in_threadpool(who.app_state.rows, "SELECT config_id FROM submission_configs")
        system, is_master = str(document["configId"] or ""), document["table"] in MASTER_TYPES
        refuse_unknown_system([row["config_id"] for row in listed], system, is_master)
    with tempfile.NamedTemporaryFile(dir=who.app_state.segments.folder, suffix=".tmp") as file:
        # With an id of its own, a request that repeats an earlier one is judged afresh and is no duplicate file.
        file.write(json.dumps(document | {"request": (request := uuid.uuid4().hex)}).encode())
        delivery = await _deliver(who, file, f"{request}.submission.json", Mapping(format="submission"))
    query = "SELECT line AS row, verdict, id, reason FROM submission_verdicts WHERE delivery_id = ? ORDER BY line"
    verdicts = await run_in_threadpool(who.app_state.rows, query, [delivery.delivery_id])
    counts = Counter(one["verdict"] for one in verdicts)
    words = {REFUSED: "were refused", WAITING: "wait for review"}
    left = " and ".join(f"{counts[kind]} of {len(verdicts)} rows {words[kind]}" for kind in words if counts[kind])
    return result(verdicts, *((f"{left}; the others stand.", 0) if left else ()))


@router.post("/api/sys/admin/reviews", openapi_extra=documentation.DECISIONS, tags=["administration"])
async def review(who: Who, rows: Rows) -> Reply:
    """Approve or reject rows that wait. Each verdict says what became of one."""
    who.need("admin")
    return await _submit(who, {"submission": "review", "data": rows.data})


@router.post("/api/sys/admin/configs", openapi_extra=documentation.SYSTEMS, tags=["administration"])
async def list_source_systems(who: Who, rows: Rows) -> Reply:
    """Add source systems to the list, or with "remove": true take them off it."""
    who.need("admin")
    return await _submit(who, {"submission": "configs", "data": rows.data})


@router.post(MASTER + "/{dataRegion}/{operation}", openapi_extra=documentation.MASTER_ROWS)
async def submit_master_data(
    who: Who, mdType: str, dataRegion: str, operation: Literal["register", "mapping", "delete"], rows: Rows
) -> Reply:
    """Register rows, map another system's ids to registered rows, or delete rows."""
    table = table_for(who, mdType, dataRegion, master=True)
    return await _submit(who, _document(rows, table, operation, dataRegion) | {"mdType": table})


@router.post(STRUCTURED + "/declare", openapi_extra=documentation.DECLARATION)
async def declare(who: Who, table: str, declaration: Annotated[dict[str, Json], Body()]) -> Reply:
    """An administrator declares a table: code, key, columns and perhaps a deadline."""
    who.need("admin")
    _refuse_contradiction(declaration, table, "declare")
    return await _submit(who, declaration | {"submission": "declare", "table": table})


@router.post(STRUCTURED + "/{dataRegion}/{operation}", openapi_extra=documentation.TABLE_ROWS)
async def submit_rows(
    who: Who, table: str, dataRegion: str, operation: Literal["insert", "update", "upsert", "delete"], rows: Rows
) -> Reply:
    """Change rows of a declared table. Each is named by its logical key, or by its id."""
    table = table_for(who, table, dataRegion, master=False)
    return await _submit(who, _document(rows, table, operation, dataRegion))


@router.post(UNSTRUCTURED + "/upload", openapi_extra=documentation.FILE)
async def upload(
    who: Who,
    request: Request,
    dirId: str,
    fileName: Annotated[str, Query(pattern=r"^[^\x00-\x1f]{1,255}$")],
    metadata: Annotated[list[str] | None, Query(description="NAME=VALUE")] = None,
) -> Reply:
    """The body is the file."""
    who.need(f"folder:{dirId}")
    mapping = Mapping.given({"dir_id": dirId, "metadata": metadata})
    with tempfile.NamedTemporaryFile(dir=who.app_state.segments.folder, suffix=".tmp") as file:
        async for chunk in request.stream():
            await run_in_threadpool(file.write, chunk)
        delivery = await _deliver(who, file, fileName, mapping)
    return result({name: delivery[name] for name in ("delivery_id", "sha256", "bytes", "status")})


@router.post("/api/sys/timeseries/manage/{building}/write", openapi_extra=documentation.readings_body("data"))
async def submit_time_series(who: Who, request: Request, building: str) -> Reply:
    """Readings as {"data": [{"meter", "funcid", "receivetime", "data"}]}."""
    who.need("write", building=building)
    found = await run_in_threadpool(readings.take, who, await request.body(), "json", building, only_building=True)
    return result(found, *((f"{found['quarantined']} rows were quarantined.", 0) if found["quarantined"] else ()))
