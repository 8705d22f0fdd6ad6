"""The page at /docs, and the schemas and examples in /openapi.json that FastAPI cannot work out from the routes."""

from importlib.resources import files

from fastapi import APIRouter
from fastapi.responses import HTMLResponse
from pydantic import ConfigDict

from meterlake.core.json import Json
from meterlake.storage import tables

_PARAMETER_EXAMPLES = {
    "building": "LN",
    "meter": "M1",
    "funcid": "PAP",
    "layer": "servicedata",
    "grid": "1d",
    "mdType": "CD_WELL",
    "dataRegion": "DQ",
    "configId": "erp",
    "name": "Well 1",
    "table": "well_test",
    "dirId": "logs",
    "fileName": "note.txt",
    "clientId": "gateway",
}
"""They agree with the examples of bodies, so what one route stores another finds."""
_PARAMETER_DESCRIPTIONS = {
    "command_id": "The id in the answer to a command.",
    "sha256": "From the answer to an upload, or from the folder's list.",
    "tokenId": "A token_id from the list of tokens.",
    "decoder": "json, iot (time;meter;funcid;value), or one that is installed.",
}
_ID = {"type": ["string", "integer"]}
_READING = {
    "type": "object",
    "properties": {
        "building": _ID,
        "meter": _ID,
        "funcid": _ID,
        "receivetime": {"type": ["string", "number"], "description": "20240403100000, ISO 8601, or an epoch."},
        "data": {"type": ["number", "string", "boolean"]},
    },
}

router = APIRouter()


@router.get("/docs", include_in_schema=False)
def page() -> HTMLResponse:
    return HTMLResponse(files("meterlake.service").joinpath("docs.html").read_text("utf-8"))


def example(body: dict[str, Json]) -> ConfigDict:
    """The configuration that gives a request's model an example."""
    return ConfigDict(json_schema_extra={"examples": [body]})


def _body(media_type: str = "application/json", **content: Json) -> dict[str, Json]:
    return {"requestBody": {"required": True, "content": {media_type: content}}}


def readings_body(list_name: str) -> dict[str, Json]:
    schema = {
        "type": "object",
        "description": "A reading's field that is given beside the list is the default for each reading.",
        "properties": {"building": _ID, list_name: {"type": "array", "items": _READING}},
    }
    readings = [
        {"meter": "M1", "funcid": "PAP", "receivetime": "20240403100000", "data": 12.5},
        {"meter": "M1", "funcid": "PAP", "receivetime": "20240403110000", "data": 14},
    ]
    return _body(schema=schema, example={"building": "LN", list_name: readings})


def query_parameters(descriptions: dict[str, str]) -> dict[str, Json]:
    """Optional parameters that a route reads from the request itself."""
    return {
        "parameters": [
            {"name": name, "in": "query", "description": description, "schema": {"type": "string"}}
            for name, description in descriptions.items()
        ]
    }


def key_parameters() -> dict[str, Json]:
    layers: dict[str, list[str]] = {}
    for layer, key in {"fjd": tables.POINT, **tables.LAYER_KEYS}.items():
        for column in key:
            layers.setdefault(column.name, []).append(layer)
    del layers["building"]
    return query_parameters({name: f"Needed for {' and '.join(found)}." for name, found in layers.items()})


FILE = _body("application/octet-stream", schema={"type": "string", "format": "binary"}, example="A file's content.")
MASTER_ROWS = _body(example={"configId": "erp", "data": [{"name": "Well 1", "sourceId": "W-17"}]})
TABLE_ROWS = _body(example={"data": [{"well_id": "WELLDQ000000001", "tested": "2024-03-04", "oil": 1.5}]})
DECISIONS = _body(example={"data": [{"reviewId": "R000000001", "approve": True, "reason": "two wells of one name"}]})
SYSTEMS = _body(example={"data": [{"configId": "erp", "name": "The ERP system"}]})
DECLARATION = _body(
    schema={
        "properties": {
            "code": {"type": "string", "description": "Four capital letters or digits, which begin each row's id."},
            "key": {"type": "array", "items": {"type": "string"}, "description": "The logical key's columns."},
            "columns": {
                "type": "object",
                "description": "Each column's type (text, double, long, boolean, date or timestamp), "
                "or an object with type, required, references and comment.",
            },
            "deadline": {"type": "object", "description": "With every, within, since, column and owed_by."},
            "review": {"type": "boolean", "description": "Whether every change waits for an administrator."},
        },
    },
    example={
        "code": "WTST",
        "key": ["well_id", "tested"],
        "columns": {"well_id": {"references": "CD_WELL"}, "tested": "date", "oil": "double"},
    },
)


def describe_parameters(specification: dict[str, Json]) -> None:
    """Add examples and descriptions in place. A parameter's name means the same in every route."""
    for methods in specification["paths"].values():
        for operation in methods.values():
            for parameter in operation.get("parameters", ()):
                name = parameter["name"]
                if name in _PARAMETER_EXAMPLES:
                    parameter["example"] = _PARAMETER_EXAMPLES[name]
                if name in _PARAMETER_DESCRIPTIONS:
                    parameter["description"] = _PARAMETER_DESCRIPTIONS[name]
