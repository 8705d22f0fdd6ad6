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


class KnownPoints:
    """Joined keys, by the names that people give them."""

    def __init__(self, keys: list[str]) -> None:
        self._by_label = {label(key): key for key in keys}
        self._without_building: dict[str, list[str]] = {}
        for key in keys:
            self._without_building.setdefault(label(key.split(SEPARATOR, 1)[1]), []).append(key)

    def find(self, name: str | Sequence[str], place: str = "") -> str:
        """The building may be left out where that leaves one."""
        text = name if isinstance(name, str) else "/".join(name)
        found = [self._by_label[text]] if text in self._by_label else self._without_building.get(text, [])
        if len(found) > 1:
            remedy = f"Write one of: {', '.join(map(label, found[:5]))}."
            raise UsageError(f"{text} is in several buildings", place, remedy)
        if not found:
            hint = suggest(text, list(self._by_label)[:50_000])
            remedy = f"{hint}Write the parts of its key with slashes, as in LN/M1/PAP."
            raise UsageError(f"There is no {text}", place, remedy)
        return found[0]
