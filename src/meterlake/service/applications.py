"""Routes by which a client applies for a token or a directory id, and an administrator decides."""

import secrets
from typing import Literal

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from meterlake.service import documentation
from meterlake.service.auth import Caller, Who
from meterlake.service.database import APPLICATIONS
from meterlake.service.readings import Reply
from meterlake.service.submitting import result

router = APIRouter(prefix="/api/sys", tags=["administration"])


class ForToken(BaseModel):
    scopes: list[str] = Field(min_length=1, max_length=100)
    buildings: list[str] | None = Field(default=None, max_length=1000, description="By default, the client's.")
    regions: list[str] | None = Field(default=None, max_length=100, description="By default, the client's.")
    reason: str = Field("", max_length=1000)

    model_config = documentation.example({"scopes": ["master:CD_WELL"], "regions": ["DQ"], "reason": "the ERP's wells"})


class ForDirectory(BaseModel):
    dirId: str = Field("", pattern=r"^[\w-]{0,64}$", description="By default, a new one.")
    reason: str = Field("", max_length=1000)

    model_config = documentation.example({"dirId": "logs", "reason": "well logs"})


class Decision(BaseModel):
    note: str = Field("", max_length=1000)

    model_config = documentation.example({"note": "as agreed"})


def _apply(who: Caller, wanted: ForToken) -> Reply:
    who.need("apply")
    return who.app_state.database.apply(who.grant.client_id, **dict(wanted))


@router.post("/applications/token")
def apply_for_token(who: Who, wanted: ForToken) -> Reply:
    """The token is shown this once, and works from when an administrator approves it."""
    return result(_apply(who, wanted))


@router.post("/applications/directory")
def apply_for_directory(who: Who, wanted: ForDirectory) -> Reply:
    """Gives the dirId, and a token for it that works from when an administrator approves it."""
    name = wanted.dirId or secrets.token_hex(8)
    return result(_apply(who, ForToken(scopes=[f"folder:{name}"], reason=wanted.reason)) | {"dirId": name})


@router.get("/applications")
def applications(who: Who, status: Literal["waiting", "approved", "rejected"] | None = None) -> Reply:
    """The client's own applications, the newest first. An administrator sees all."""
    who.need("apply")
    conditions = [] if who.grant.is_admin else [APPLICATIONS.c.client_id == who.grant.client_id]
    conditions += [APPLICATIONS.c.status == status] if status else []
    return result(who.app_state.database.applications(*conditions))


@router.post("/admin/applications/{tokenId}/{decision}")
def decide(who: Who, tokenId: str, decision: Literal["approve", "reject"], given: Decision | None = None) -> Reply:
    who.need("admin")
    note, database = given.note if given else "", who.app_state.database
    if not database.applications(APPLICATIONS.c.token_id == tokenId):
        raise HTTPException(404, "There is no such application.")
    database.decide(tokenId, decision == "approve", who.grant.client_id, note)
    return result(database.applications(APPLICATIONS.c.token_id == tokenId)[0])
