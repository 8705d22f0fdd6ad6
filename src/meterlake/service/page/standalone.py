"""Serves the report by itself, read-only, at an address that cannot be guessed. It takes no other token."""

import datetime as dt
import re
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse

from meterlake.core.errors import MeterlakeError, UsageError
from meterlake.operations.workspace import Workspace
from meterlake.report import page
from meterlake.report.live import Live
from meterlake.service.page.viewing import HEADERS, replying

ADDRESS_FILE = ".report_address"
LOOPBACK = "127.0.0.1"
_PAGE = "report.html"
_INVOICE = re.compile(r"invoices/\d{4}-\d\d/[\w-]+\.pdf")
"""The invoices in the project's own folder, which Dagster's runs link to. No other file is served."""


def _application(live: Live, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)

    @app.get("/{given}/{name:path}")
    def answer(given: str, name: str, request: Request) -> Response:
        if not secrets.compare_digest(given.encode(), token.encode()):
            raise HTTPException(404)
        if name == _PAGE:
            return Response(page.html(), headers=HEADERS, media_type="text/html")
        if not name.startswith("invoices/"):
            return replying(lambda: live.answer(name, request.query_params))
        if _INVOICE.fullmatch(name) and (path := live.workspace.folder / name).is_file():
            return FileResponse(path, headers=HEADERS)
        raise HTTPException(404, "There is no such invoice. A later run may have replaced it.")

    return app


def _last_address(address_file: Path) -> tuple[int, str]:
    """The port and the token that were last served, or else any port and a new token."""
    saved = address_file.read_text(errors="replace") if address_file.exists() else ""
    if found := re.fullmatch(rf"(\d+)/([\w-]{{16}})/{re.escape(_PAGE)}", saved, re.ASCII):
        return int(found[1]), found[2]
    return 0, secrets.token_urlsafe(12)


def _listen(host: str, last_port: int, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, last_port if port is None else port), family=family)
    except (OSError, OverflowError) as error:
        if port is None:
            return socket.create_server((host, 0), family=family)
        remedy = "Stop the program that has the port, or choose another --port."
        raise UsageError(f"The report cannot listen: {error}", f"{host}:{port}", remedy) from error


@contextmanager
def serving(
    workspace: Workspace,
    address_file: Path,
    host: str = LOOPBACK,
    port: int | None = None,
    days: tuple[dt.date | None, dt.date | None] = (None, None),
) -> Iterator[str]:
    """Yields the address. It is kept in `address_file` for bookmarks, and changes only if its port is taken.

    `days` are the first and the last day that the page opens on.
    """
    last_port, token = _last_address(address_file)
    with _listen(host, last_port, port) as listener, closing(Live(workspace, *days)) as live:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address_file.touch(mode=0o600)
        address_file.write_text(path := f"{listener.getsockname()[1]}/{token}/{_PAGE}")
        # Each path holds the token, so no request is logged.
        settings = uvicorn.Config(
            _application(live, token), log_config=None, access_log=False, timeout_graceful_shutdown=5
        )
        server = uvicorn.Server(settings)
        (answering := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
        try:
            with suppress(MeterlakeError):  # The page shows the same error, and works again once it is put right.
                live.prepare()
            name = socket.getfqdn() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
            yield f"http://{name}:{path}"
        finally:
            server.should_exit = True
            answering.join()
