"""The routes that show the report."""

import logging
from collections.abc import Callable

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from meterlake.core.errors import LakeError, MeterlakeError, UsageError
from meterlake.core.json import Json
from meterlake.core.wording import Phrase
from meterlake.ingest.conversion.cells import stored_ids
from meterlake.report import page
from meterlake.report.access import EVERYTHING, Access
from meterlake.service.auth import PAGE, Caller, Who
from meterlake.service.database import EVERY

HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}

log = logging.getLogger("meterlake")
router = APIRouter(include_in_schema=False)


class ForbiddenError(UsageError):
    """The token does not allow this."""


def plain(value: Json) -> Json:
    """A value in which each `Phrase` is its code and values, for the page to put into its reader's language."""
    if isinstance(value, Phrase):
        return {"code": value.code, "facts": plain(value.facts)}
    if isinstance(value, dict):
        return {name: plain(part) for name, part in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def failure(error: MeterlakeError) -> dict[str, Json]:
    return plain({"error": str(error), "cause": error.cause, "remedy": error.remedy})


def replying(answer: Callable[[], object]) -> Response:
    """The answer as JSON, or the mistake that stopped it."""
    try:
        status, body = 200, answer()
    except MeterlakeError as error:
        status = 403 if isinstance(error, ForbiddenError) else 500 if isinstance(error, LakeError) else 400
        body = failure(error)
    except Exception:
        log.exception("The report could not answer")
        status, body = 500, failure(MeterlakeError(Phrase("action_failed")))
    return Response(body if isinstance(body, bytes) else page.to_json(body), status, HEADERS, "application/json")


def access_of(who: Caller) -> Access:
    """With the scope `report` or `act`, a token sees its buildings. With only `tenant:` scopes, it sees those."""
    grant = who.grant
    if grant.has("report") or grant.has("act"):
        return EVERYTHING if grant.sees(EVERY, grant.buildings) else Access(frozenset(stored_ids(grant.buildings)))
    if not grant.tenants:
        raise ForbiddenError(Phrase("lacks_scope", "report"))
    return Access(tenants=frozenset(grant.tenants))


@router.get("/")
def front_door() -> Response:
    return RedirectResponse(PAGE.lstrip("/"))


@router.get(PAGE)
def show_page() -> Response:
    """It holds no data, and asks for a token."""
    return Response(page.html(has_tokens=True), headers=HEADERS, media_type="text/html")


@router.get("/report/{view}")
def show_view(who: Who, view: str, request: Request) -> Response:
    return replying(lambda: who.app_state.report.answer(view, request.query_params, access_of(who)))
