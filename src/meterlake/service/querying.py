"""Routes that look up what has been submitted. Filters are a column's name and a value, never SQL."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from meterlake.formats import limits
from meterlake.ingest.records import archive
from meterlake.registry import declarations
from meterlake.registry.declarations import Declaration
from meterlake.service import documentation
from meterlake.service.auth import Caller, Who
from meterlake.service.readings import MOST_LISTED, Reply
from meterlake.service.submitting import MASTER, STRUCTURED, UNSTRUCTURED, result, table_for
from meterlake.storage.views.catalog import identifier

_NOT_FILTERS = {"pagenum", "pagesize", "identity", "configid", "sourceid", "dataregion"}

router = APIRouter(tags=["submissions"])


def _attributes(text: str) -> Reply:
    """A row's undeclared fields. A lake may hold some that are too deep for an answer; those come as JSON text."""
    with suppress(RecursionError):
        fields = json.loads(text)
        if not limits.is_too_deep(fields):
            return fields
    return {"attributes": text}


class Paging:
    def __init__(
        self,
        pageNum: Annotated[int, Query(ge=1, le=10**9)] = 1,
        pageSize: Annotated[int, Query(ge=1, le=MOST_LISTED)] = 100,
    ) -> None:
        self.number, self.size = pageNum, pageSize

    def of(self, who: Caller, source: str, parameters: list[Any], order: str) -> Reply:
        (count,) = who.app_state.rows(f"SELECT count(*) AS total FROM ({source})", parameters)
        page = f"FROM ({source}) ORDER BY {order} LIMIT {self.size} OFFSET {(self.number - 1) * self.size}"
        rows = who.app_state.rows(page, parameters)
        for row in rows:
            row |= _attributes(row.pop("attributes", None) or "{}") | row
        return count | {"pageNum": self.number, "pageSize": self.size, "rows": rows}


Page = Annotated[Paging, Depends()]


def _declaration(who: Caller, name: str, region: str | None, master: bool) -> Declaration:
    return declarations.find(who.app_state.snapshot.state, table_for(who, name, region, master))


def _selected(
    who: Caller, request: Request, declaration: Declaration, region: str, table: str = ""
) -> tuple[str, list]:
    """The query for the rows that a request's filters select, and its parameters."""
    conditions, values = ["data_region = ?"], [region]
    for name, text in request.query_params.multi_items():
        if field := declaration.fields.get(name.lower()):
            column = identifier(name.lower())
            conditions.append(f"epoch_us({column}) = ?" if field.type == "timestamp" else f"{column} = ?")
            try:
                values.append(field.read(text, who.app_state.settings.timezone))
            except (ValueError, OverflowError) as problem:
                raise HTTPException(400, f"{name} is not a {field.type}.") from problem
        elif name == "id":
            conditions, values = [*conditions, "id = ?"], [*values, text]
        elif name.lower() not in _NOT_FILTERS:
            if not declaration.is_master:
                raise HTTPException(400, f"{declaration.name} has no column {name}.")
            conditions.append("json_extract_string(attributes, ?) = ?")
            values += ["/" + name.replace("~", "~0").replace("/", "~1"), text]
    if declaration.name not in who.app_state.snapshot.tables:
        return "SELECT '' AS id, 0 AS revision WHERE false", []
    source = identifier(table or declaration.name)
    return f"SELECT * EXCLUDE (logical_key) FROM {source} WHERE {' AND '.join(conditions)}", values


def _metadata(declaration: Declaration) -> Reply:
    facts = declaration.to_json()
    columns = [{"name": name} | field for name, field in facts["fields"].items()]
    return result(
        {"table": facts["name"], "columns": columns}
        | {name: facts[name] for name in ("code", "key", "deadline", "review")}
    )


@router.get(MASTER + "/metadata")
def master_metadata(who: Who, mdType: str) -> Reply:
    """The attributes of a type of master data, and its logical key."""
    return _metadata(_declaration(who, mdType, None, master=True))


@router.get(STRUCTURED + "/metadata")
def table_metadata(who: Who, table: str) -> Reply:
    return _metadata(_declaration(who, table, None, master=False))


@router.get(
    MASTER + "/check",
    openapi_extra=documentation.query_parameters(
        {"name": "The logical key, unless another is declared.", "id": "A row's id, in place of its key."}
    ),
)
def check(who: Who, request: Request, mdType: str, dataRegion: str | None = None) -> Reply:
    """Whether a row with this logical key is registered, in any of the client's regions."""
    declaration, given = _declaration(who, mdType, dataRegion, master=True), set(map(str.lower, request.query_params))
    if "id" not in given and not given >= set(declaration.key):
        raise HTTPException(400, f"Give id, or the logical key: {', '.join(declaration.key)}.")
    regions = [
        one for one in declaration.serials if dataRegion in (None, one) and who.grant.sees(one, who.grant.regions)
    ]
    ids = [row["id"] for region in regions for row in who.app_state.rows(*_selected(who, request, declaration, region))]
    return result({"exists": bool(ids), "ids": ids})


@router.get(MASTER + "/{dataRegion}/getpagedata")
def master_rows(who: Who, request: Request, page: Page, mdType: str, dataRegion: str) -> Reply:
    """Registered rows. Any other parameter is an attribute and the value that it must have."""
    declaration = _declaration(who, mdType, dataRegion, master=True)
    return result(page.of(who, *_selected(who, request, declaration, dataRegion), "id"))


@router.get(MASTER + "/{dataRegion}/checkdata")
def checkdata(
    who: Who,
    request: Request,
    page: Page,
    mdType: str,
    dataRegion: str,
    configId: str,
    sourceId: Annotated[list[str] | None, Query()] = None,
) -> Reply:
    """Which of a source system's ids are registered or mapped; and of those given as sourceId, which are neither."""
    declaration = _declaration(who, mdType, dataRegion, master=True)
    rows, values = _selected(who, request, declaration, dataRegion)
    source = f"""SELECT source_id AS sourceId, status, own.*
        FROM ({rows}) AS own JOIN master_mappings AS link USING (id)
        WHERE table_name = ? AND config_id = ? AND coalesce(list_contains(?::VARCHAR[], source_id), true)"""
    values = [*values, declaration.name, configId, sourceId]
    known = {row["sourceId"] for row in who.app_state.rows(source, values)} if sourceId else set()
    missing = [one for one in sourceId or () if one not in known]
    return result(page.of(who, source, values, "sourceId") | {"unregistered": missing})


@router.get(STRUCTURED + "/{dataRegion}/getpagedata")
def table_rows(who: Who, request: Request, page: Page, table: str, dataRegion: str) -> Reply:
    """Rows as they stand. Any other parameter is a column and the value that it must have."""
    declaration = _declaration(who, table, dataRegion, master=False)
    return result(page.of(who, *_selected(who, request, declaration, dataRegion), "id"))


@router.get(STRUCTURED + "/{dataRegion}/history")
def table_history(who: Who, request: Request, page: Page, table: str, dataRegion: str) -> Reply:
    """Every revision of the rows selected."""
    declaration = _declaration(who, table, dataRegion, master=False)
    return result(
        page.of(who, *_selected(who, request, declaration, dataRegion, declaration.history.name), "id, revision")
    )


@router.get("/api/sys/masterdata/configs")
def source_systems(who: Who, page: Page) -> Reply:
    """The source systems that may submit. While there are none, any configId is taken."""
    if not any(scope.startswith(("master:", "table:")) for scope in who.grant.scopes):
        who.need("apply")
    return result(page.of(who, "SELECT config_id AS configId, name FROM submission_configs", [], "configId"))


@router.get("/api/sys/reviews")
def reviews(who: Who, page: Page, status: str = "") -> Reply:
    """The client's rows that have had to wait for review, and what became of each. An administrator sees all."""
    if not any(scope.startswith(("master:", "table:")) for scope in who.grant.scopes):
        who.need("admin")
    source = """SELECT review_id AS reviewId, reviews.* EXCLUDE (review_id), source AS submitted_by
        FROM submission_reviews AS reviews
        JOIN (SELECT DISTINCT ON (delivery_id) delivery_id, source FROM deliveries) USING (delivery_id)
        WHERE ? IN ('', status) AND (? OR source = ?)"""
    found = page.of(who, source, [status, who.grant.is_admin, f"client:{who.grant.client_id}"], "reviewId")
    return result(found | {"rows": [row | {"content": json.loads(row["content"])} for row in found["rows"]]})


@router.get(UNSTRUCTURED + "/getpagedata")
def documents(who: Who, page: Page, dirId: str, metadata: Annotated[list[str] | None, Query()] = None) -> Reply:
    """A folder's files; with `metadata`, those that have each NAME=VALUE given."""
    who.need(f"folder:{dirId}")
    source = "FROM documents WHERE dir_id = ? AND list_has_all(metadata, ?::VARCHAR[])"
    return result(page.of(who, source, [dirId, metadata or []], "received_at, delivery_id"))


@router.get(UNSTRUCTURED + "/download/{sha256}")
def download(who: Who, dirId: str, sha256: str) -> FileResponse:
    who.need(f"folder:{dirId}")
    if not (found := who.app_state.rows("SELECT name FROM documents WHERE dir_id = ? AND sha256 = ?", [dirId, sha256])):
        raise HTTPException(404, "The folder has no such file.")
    folder = Path(tempfile.mkdtemp())
    archive.Archive(who.app_state.workspace.lake.store).copy_out(sha256, folder / "file")
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(found[0]['name'], safe='')}"}
    cleanup = BackgroundTask(shutil.rmtree, folder)
    return FileResponse(folder / "file", headers=headers, media_type="application/octet-stream", background=cleanup)
