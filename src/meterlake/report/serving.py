"""Serves the report beside the Dagster UI, since a browser does not follow a link from a page to a file."""

import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


@contextmanager
def serving(write_report: Callable[[], Path], host: str) -> Iterator[str]:
    """Yields an address that cannot be guessed. The report is written afresh each time that it is asked for."""
    path = f"/{secrets.token_urlsafe(12)}/report.html"

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            if self.path != path:
                self.send_error(404)
                return
            page = write_report().read_bytes()
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(page)

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer((host, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{server.server_name if host == '0.0.0.0' else host}:{server.server_port}{path}"
        finally:
            server.shutdown()
