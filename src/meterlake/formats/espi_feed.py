"""The resources of an ESPI Atom feed, and the links that tie them together."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from meterlake.core.errors import DeliveryError

Element = Any
"""An element of lxml, which has no type annotations."""


class Resource(NamedTuple):
    element: Element
    href: str
    up: str
    related: tuple[str, ...]

    def error(self, cause: str) -> DeliveryError:
        return DeliveryError(cause, f"line {self.element.sourceline}", "Download the Green Button file again.")


def local_name(element: Element) -> str:
    return _without_namespace(element.tag)


@lru_cache(maxsize=1024)
def _without_namespace(tag: object) -> str:
    return str(tag).rpartition("}")[2].rpartition(":")[2]


def fields(element: Element) -> dict[str, str]:
    """The text of each element below this one, by its name without namespace."""
    return {_without_namespace(child.tag): (child.text or "").strip() for child in element.iterdescendants()}


def _path(href: str) -> str:
    """A feed may spell one link with and without its host."""
    parts = urlsplit(href.strip())
    path = parts.path.rpartition("/resource/")[2].strip("/")
    return f"{path}?{parts.query}" if parts.query else path


def resources(root: Element, *kinds: str) -> list[Resource]:
    """The elements with one of these names, each with the links of its Atom entry."""
    found = []
    for element in root.iter(*(f"{{*}}{kind}" for kind in kinds)):
        links = defaultdict(list)
        for entry in element.iterancestors("{*}entry"):
            for link in entry.iterchildren("{*}link"):
                links[link.get("rel")].append(_path(link.get("href", "")))
        href, up = (next(iter(links[relation]), "") for relation in ("self", "up"))
        found.append(Resource(element, href, up, tuple(links["related"])))
    return found


def _with_parents(href: str) -> list[str]:
    """
    >>> _with_parents("UsagePoint/1/MeterReading")
    ['UsagePoint/1/MeterReading', 'UsagePoint/1', 'UsagePoint']
    """
    parts = href.split("/")
    return ["/".join(parts[:count]) for count in range(len(parts), 0, -1)]


class Links:
    """Finds, for each of `sources`, the resource of one kind that it belongs to."""

    def __init__(self, root: Element, kind: str, sources: list[Resource]) -> None:
        self.kind = kind
        self.targets = resources(root, kind)
        self._by_href: dict[str, list[Resource]] = defaultdict(list)
        self._by_related: dict[str, list[Resource]] = defaultdict(list)
        self._by_parent: dict[str, list[Resource]] = defaultdict(list)
        for target in self.targets:
            self._by_href[target.href].append(target)
            for href in target.related:
                self._by_related[href].append(target)
            for href in {target.up, *_with_parents(target.href)[1:]}:
                self._by_parent[href].append(target)
        hrefs = (href for source in sources for href in (source.href, source.up, *source.related))
        self._named = {name for href in hrefs for name in re.findall(f"{kind}/([^/]+)", href)}

    def _linked(self, source: Resource) -> list[Resource]:
        """Utilities link in different ways. The most explicit one that finds anything decides."""
        ways: list[tuple[dict[str, list[Resource]], Iterable[str]]] = [
            (self._by_href, source.related),
            (self._by_related, [source.href]),
            (self._by_href, [*_with_parents(source.href), *_with_parents(source.up)]),
            (self._by_related, [source.up, source.href.rpartition("/")[0]]),
            (self._by_parent, [source.href]),
        ]
        for index, hrefs in ways:
            if found := [target for href in hrefs if href for target in index.get(href, ())]:
                return found
        # Without a working link, a feed's only target will do, unless the links show that there should be more.
        return self.targets if len(self._named) <= 1 else []

    def of(self, source: Resource) -> Resource | None:
        """None if the feed has none of this kind. Raises DeliveryError if it does not show which."""
        if not self.targets:
            return None
        found = self._linked(source)
        # A feed may repeat a resource, such as once for each day.
        if len({self._identity(one) for one in found}) != 1:
            raise source.error(f"No link shows which {self.kind} this {local_name(source.element)} belongs to")
        return found[0]

    def _identity(self, target: Resource) -> tuple[object, ...]:
        if not target.href and self.kind != "ReadingType":
            return (target.element,)
        reading_types = (href for href in target.related if "ReadingType" in href)
        return tuple(fields(target.element).items()) if self.kind == "ReadingType" else (target.href, *reading_types)
