"""Puts the page together. It is the same offline and live; offline, it holds the answers that it would ask for."""

import base64
import hashlib
from decimal import Decimal
from importlib import resources

import orjson

from meterlake.core import wording

_READING = (
    "chinese",
    "words",
    "dom",
    "download",
    "lake",
    "charts",
    "curve",
    "parts",
    "entries",
    "glance",
    "compare",
    "explain",
    "views",
)
_ACTING = ("acting", "settle", "load", "hand", "closing")
"""The scripts that only the page of `serve` has."""


def _plain(value: object) -> object:
    return float(value) if isinstance(value, Decimal) else str(value)


def to_json(value: object) -> bytes:
    return orjson.dumps(value, _plain, orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS)


def html(answers: object = None, *, has_tokens: bool = False) -> bytes:
    """Only the page's own script may run, and only a live page may fetch, from where it came.

    With `has_tokens`, the page asks for a token, and lets a holder of the scope `act` change the lake.
    """
    folder = resources.files(__package__) / "web"
    scripts = [(folder / f"{name}.js").read_text("utf-8") for name in (*_READING, *_ACTING * has_tokens, "app")]
    constants = {"SENTENCES": wording.sentences(), "HAS_TOKENS": has_tokens}
    script = "\n".join([*(f"const {name} = {to_json(value).decode()};" for name, value in constants.items()), *scripts])
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'none'"
    policy += f"; script-src 'sha256-{digest}'"
    parts = {
        "policy": policy if answers else f"{policy}; connect-src 'self'",
        "style": (folder / "style.css").read_text("utf-8"),
        "script": script,
        "answers": to_json(answers).decode().replace("<", "\\u003c"),
    }
    return (folder / "page.html").read_text("utf-8").format_map(parts).encode()
