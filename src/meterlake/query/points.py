"""Finds the point that a person names."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from meterlake.core.errors import UsageError, suggest
from meterlake.frames.keys import SEPARATOR, label

if TYPE_CHECKING:
    from meterlake.query.reader import Connection


def known_points(connection: "Connection", types: Sequence[str]) -> list[str]:
    query = "SELECT concat_ws(?, building, meter, funcid) FROM points WHERE list_contains(?, data_type) ORDER BY 1"
    return [key for (key,) in connection.execute(query, [SEPARATOR, list(types)]).fetchall()]


def find_point(name: str | Sequence[str], known: list[str], place: str = "") -> str:
    """`known` are joined keys. The building may be left out where that leaves one."""
    text = name if isinstance(name, str) else "/".join(name)
    labels = {label(key): key for key in known}
    found = [labels[text]] if text in labels else [key for key in known if label(key.split(SEPARATOR, 1)[1]) == text]
    if len(found) > 1:
        raise UsageError(f"{text} is in several buildings", place, f"Write one of: {', '.join(map(label, found[:5]))}.")
    if not found:
        hint = suggest(text, list(labels)[:50_000])
        raise UsageError(
            f"There is no {text}", place, f"{hint}Write the parts of its key with slashes, as in LN/M1/PAP."
        )
    return found[0]
