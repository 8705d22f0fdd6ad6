"""The server's log: a line for each request and refusal, as text or as JSON. It has no token, query or body."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from pythonjsonlogger.json import JsonFormatter
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from meterlake.service import metrics

NOTES = "meterlake.notes"
"""The key in a request's scope under which its `client` and its `refusal` are noted for the log."""
_POLLED = ("/health", "/metrics")
"""Their requests come every few seconds, and are logged at the level debug unless they are refused."""
_METHODS = ("GET", "POST", "PUT", "DELETE", "WEBSOCKET")

log = logging.getLogger("meterlake")


@contextmanager
def to_stderr(level: str, form: str) -> Iterator[None]:
    """For the command. Uvicorn logs only warnings, since its other lines show a WebSocket's token."""
    handler, ours = logging.StreamHandler(), [log, logging.getLogger("uvicorn")]
    if form == "json":
        names = {"levelname": "level"}
        handler.setFormatter(JsonFormatter("%(levelname)s %(message)s", rename_fields=names, timestamp="time"))
    else:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    before = [logger.handlers for logger in ours]
    log.setLevel(level.upper())
    for logger in ours:
        logger.handlers = [handler]
    try:
        yield
    finally:
        for logger, handlers in zip(ours, before, strict=True):
            logger.handlers = handlers


class LogMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        started, status = time.perf_counter(), 0
        scope[NOTES] = {}

        async def watched(message: Message) -> None:
            nonlocal status
            status = status or message.get("status") or {"websocket.accept": 101}.get(message["type"], 403)
            await send(message)

        try:
            await self.app(scope, receive, watched)
        finally:
            _record(scope, status or 500, time.perf_counter() - started)


def _record(scope: Scope, status: int, seconds: float) -> None:
    method, path = scope.get("method", "WEBSOCKET"), quote(scope["path"][:500])
    route = getattr(scope.get("route"), "path", "")
    metrics.REQUESTS.labels(method if method in _METHODS else "other", route, status).inc()
    level = logging.DEBUG if path in _POLLED else logging.INFO
    level = level if status < 400 else logging.WARNING if status < 500 else logging.ERROR
    facts = {"method": method, "path": path, "status": status, "ms": round(1000 * seconds, 1)}
    facts |= {"address": (scope.get("client") or [""])[0], "client": None} | scope[NOTES]
    why = f": {facts['refusal']!r}" if "refusal" in facts else ""
    sender = f"{facts['client'] or 'no client'} at {facts['address']}"
    log.log(level, "%s %s %s in %s ms, %s%s", method, path, status, facts["ms"], sender, why, extra=facts)
