"""The HTTP application, with the administrator's routes, and the server that runs it."""

import signal
import socket
import threading
from dataclasses import asdict
from importlib.metadata import version
from typing import Any, Literal

import uvicorn
from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from meterlake.core.errors import LakeError, MeterlakeError, UsageError
from meterlake.ingest.arrivals.segments import SpoolFullError
from meterlake.operations.workspace import Workspace
from meterlake.service import applications, commanding, documentation, metrics, pushing, querying, readings, submitting
from meterlake.service.app_state import AppState
from meterlake.service.auth import AuthMiddleware, Who, refusal
from meterlake.service.logs import LogMiddleware, log
from meterlake.service.page import acting, viewing
from meterlake.service.readings import Reply
from meterlake.service.submitting import result

admin = APIRouter(prefix="/api/sys/admin", tags=["administration"])
monitoring = APIRouter(tags=["administration"])


class Client(BaseModel):
    role: Literal["administrator", "user"] | None = None
    buildings: list[str] | None = None
    regions: list[str] | None = None

    model_config = documentation.example({"role": "user", "buildings": ["LN"], "regions": ["DQ"]})


class Token(BaseModel):
    clientId: str
    scopes: list[str]

    model_config = documentation.example({"clientId": "gateway", "scopes": ["read", "write"]})


@admin.put("/clients/{clientId}")
def save_client(who: Who, clientId: str, client: Client) -> Reply:
    """Create a client, or change what is given. * stands for every building or region."""
    who.need("admin")
    return result(who.app_state.database.save_client(clientId, **dict(client)))


@admin.post("/tokens")
def issue_token(who: Who, token: Token) -> Reply:
    """The token is shown this once."""
    who.need("admin")
    return result(who.app_state.database.issue(token.clientId, token.scopes))


@admin.get("/tokens")
def list_tokens(who: Who) -> Reply:
    """The tokens in use, each with its id, scopes, buildings and regions."""
    who.need("admin")
    return result(list(map(asdict, who.app_state.database.tokens())))


@admin.delete("/tokens/{tokenId}")
def revoke_token(who: Who, tokenId: str) -> Reply:
    who.need("admin")
    who.app_state.database.revoke(tokenId)
    return result(None)


@monitoring.get("/metrics", response_class=PlainTextResponse)
def show_metrics(who: Who) -> PlainTextResponse:
    """For Prometheus: lag, the spool, rows, failing checks and the time that builds take."""
    who.need("metrics")
    return PlainTextResponse(metrics.text(who.app_state), media_type="text/plain; version=0.0.4")


def _refuse(request: Request, error: Any) -> JSONResponse:
    if isinstance(error, HTTPException):
        return refusal(request.scope, error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        code = 413 if first["type"] == "too_long" else 400
        return refusal(request.scope, code, f"{'.'.join(map(str, first['loc']))}: {first['msg']}.")
    if isinstance(error, SpoolFullError):
        return refusal(
            request.scope, 503, f"{error}. Nothing of this request was taken; send it again.", {"Retry-After": "10"}
        )
    if isinstance(error, UnicodeError):
        return refusal(request.scope, 400, "The request has half of a character. Send whole UTF-8 text.")
    return refusal(request.scope, 500 if isinstance(error, LakeError) else 400, str(error))


def application(app_state: AppState) -> FastAPI:
    app = FastAPI(title="meterlake", version=version("meterlake"), docs_url=None, redoc_url=None)
    for router in (
        readings.router,
        commanding.router,
        querying.router,
        submitting.router,
        applications.router,
        admin,
        monitoring,
    ):
        app.include_router(router, dependencies=[Depends(HTTPBearer(auto_error=False))])
    for router in (pushing.router, acting.router, viewing.router):
        app.include_router(router)
    app.include_router(documentation.router)
    for kind in (HTTPException, RequestValidationError, SpoolFullError, MeterlakeError, UnicodeError):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(AuthMiddleware, app_state=app_state)
    app.add_middleware(LogMiddleware)

    @app.get("/health", tags=["administration"])
    async def health() -> JSONResponse:
        """503 while builds fail, a broker refuses a subscription, or registry/schedules is wrong."""
        ok = app_state.is_healthy
        return JSONResponse({"ok": ok}, 200 if ok else 503)

    documentation.describe_parameters(app.openapi())
    return app


def serve(workspace: Workspace, host: str, port: int) -> None:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UsageError(f"It cannot listen on {host}:{port}: {error}", "", "Choose another --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener, AppState(workspace, port) as app_state:
        options = {"log_level": "warning", "access_log": False, "ws_max_size": 65536, "timeout_graceful_shutdown": 10}
        server = uvicorn.Server(uvicorn.Config(application(app_state), log_config=None, **options))  # type: ignore[arg-type]
        for number in (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ():
            # Uvicorn raises the signal again when it has stopped, and the spool is still to be taken in then.
            signal.signal(number, server.handle_exit)
        log.info(
            "Listening on %s:%s, with the streams: %s", host, port, ", ".join(app_state.settings.streams) or "none"
        )
        server.run([listener])
