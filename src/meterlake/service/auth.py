"""What every request passes before its body is read: a token, the rate limit and the size limit."""

import time
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from meterlake.core.wording import Phrase
from meterlake.ingest.conversion.cells import stored_ids
from meterlake.service.app_state import AppState
from meterlake.service.database import Grant
from meterlake.service.logs import NOTES

BODY_BYTES = 32 * 1024**2
FILE_BYTES = 1024**3
PAGE, UPLOADS = "/report/report.html", "/report/uploads"
PUBLIC = ("/", PAGE, "/health", "/docs", "/openapi.json")


def refusal(scope: Scope, code: int, message: str, headers: Any = None) -> JSONResponse:
    """In the style of the specification that the route comes from."""
    path, scope[NOTES]["refusal"] = scope["path"], message
    body = {"resultState": -1 if code >= 500 else 0, "resultMessage": message, "resultData": None}
    if path.startswith("/report/") and isinstance(message, Phrase):
        return JSONResponse({"error": message, "cause": {"code": message.code, "facts": message.facts}}, code, headers)
    return JSONResponse(
        body if path.startswith("/api/") else {"status": "finish:fail", "message": message}, code, headers
    )


def token_of(connection: HTTPConnection) -> str:
    """A browser cannot set a WebSocket's headers, so only there may the token be in the address."""
    token = connection.headers.get("authorization", "").partition(" ")[2] or connection.headers.get("token", "")
    return token or (connection.query_params.get("token", "") if connection.scope["type"] == "websocket" else "")


class AuthMiddleware:
    def __init__(self, app: ASGIApp, app_state: AppState) -> None:
        self.app, self.app_state = app, app_state
        self._spent: dict[str, float] = {}
        """For each client, the time by which its requests so far would be within the rate."""

    def _is_too_fast(self, client_id: str) -> bool:
        now = time.monotonic()
        spent = max(self._spent.get(client_id, 0), now - 1) + 1 / max(
            self.app_state.settings.serve.requests_per_second, 1
        )
        if spent <= now + 1e-6:
            self._spent[client_id] = spent
        return spent > now + 1e-6

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in PUBLIC:
            return await self.app(scope, receive, send)
        connection, path, taken = HTTPConnection(scope), scope["path"], 0
        limit = FILE_BYTES if path.startswith(("/api/sys/unstructured/", UPLOADS)) else BODY_BYTES
        too_large = f"The body is past the limit of {limit // 1024**2} MB. Send it in parts."
        grant = await run_in_threadpool(self.app_state.database.grant, token_of(connection))
        if not grant:
            message = (
                "The token is missing, unknown, revoked or not yet approved. Send one as Authorization: Bearer TOKEN."
            )
            return await refusal(scope, 401, message, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        scope[NOTES]["client"] = grant.client_id
        if self._is_too_fast(grant.client_id):
            message = (
                f"Over {self.app_state.settings.serve.requests_per_second} requests a second. Send larger batches."
            )
            return await refusal(scope, 429, message, {"Retry-After": "1"})(scope, receive, send)
        if int(connection.headers.get("content-length", 0)) > limit:
            return await refusal(scope, 413, too_large)(scope, receive, send)

        async def counted() -> Message:
            nonlocal taken
            message = await receive()
            if (taken := taken + len(message.get("body", b""))) > limit:
                raise HTTPException(413, too_large)
            return message

        scope["caller"] = Caller(self.app_state, grant)
        await self.app(scope, counted, send)


class Caller:
    def __init__(self, app_state: AppState, grant: Grant) -> None:
        self.app_state, self.grant = app_state, grant

    def need(self, scope: str, *, building: str | None = None, region: str | None = None) -> None:
        grant = self.grant
        if not grant.has(scope):
            raise HTTPException(403, Phrase("lacks_scope", scope))
        if building is not None and not self.sees_building(building):
            raise HTTPException(403, f"The building {building!r} is not one of {grant.client_id}'s.")
        if region is not None and not grant.sees(region, grant.regions):
            raise HTTPException(403, f"The region {region!r} is not one of {grant.client_id}'s.")

    def sees_building(self, building: str) -> bool:
        """Two spellings that are stored as one id are one building."""
        granted = self.grant.buildings
        return self.grant.sees(building, granted) or stored_ids([building])[0] in filter(None, stored_ids(granted))


async def _caller(request: Request) -> Caller:
    return request.scope["caller"]


Who = Annotated[Caller, Depends(_caller)]
