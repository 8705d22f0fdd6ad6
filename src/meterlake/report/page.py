"""Puts the page together. It is the same offline and live; offline, it holds the answers that it would ask for."""

import base64
import hashlib
from decimal import Decimal
from importlib import resources

import orjson

_SCRIPTS = ("words", "dom", "lake", "charts", "curve", "parts", "explain", "views", "app")


def _plain(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else str(value)


def to_json(value: object) -> bytes:
    return orjson.dumps(value, _plain, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def html(answers: object = None) -> bytes:
    """Only the page's own script may run, and only a live page may fetch, from where it came."""
    folder = resources.files(__package__) / "web"
    script = "\n".join((folder / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'sha256-{digest}'"
    parts = {
        "policy": policy if answers else f"{policy}; connect-src 'self'",
        "style": (folder / "style.css").read_text("utf-8"),
        "script": script,
        "answers": to_json(answers).decode().replace("<", "\\u003c"),
    }
    return (folder / "page.html").read_text("utf-8").format_map(parts).encode()
