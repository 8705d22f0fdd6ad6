"""Turns energy trees into formulas: sums of children, shares of a source, and what a parent has left over."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from meterlake.accounting.definitions import Definition
from meterlake.accounting.names import Subject
from meterlake.core.errors import suggest

REMAINDER = ".unmetered"
SHARE_TOLERANCE = 1e-12
"""Shares this close to 100% leave no remainder; the difference is floating-point error."""


@dataclass(frozen=True, slots=True)
class Recipe:
    """A definition as a formula. `fixed` gives the meaning of names that need no looking up."""

    row: Definition
    role: str = "formula"
    fixed: dict[str, Subject] = field(default_factory=dict)
    text: str = ""
    shared: str = ""
    """For a tenant's share, the source as written."""
    share_group: str = ""
    """For a share by meter, a name for the rows that divide the source. `text` is then the whole source."""


def _stretches(rows: Sequence[Definition], within: Definition) -> Iterator[tuple[Definition, list[Definition]]]:
    """Cut the time of `within` wherever one of `rows` starts or ends. Yields each piece with its rows."""
    cuts = {time for row in (*rows, within) for time in (row.time_begin, row.time_end)}
    for begin, end in pairwise(sorted(time for time in cuts if within.time_begin <= time <= within.time_end)):
        yield (
            replace(within, time_begin=begin, time_end=end),
            [row for row in rows if row.time_begin <= begin < row.time_end],
        )


def _parent(row: Definition) -> Subject:
    return row.subject._replace(part=row.parent)


def _has_source(row: Definition) -> bool:
    return bool(row.formula or row.members or row.ratio is not None or row.share_by)


def _check_parents(nodes: dict[Subject, list[Definition]]) -> None:
    for row in (row for rows in nodes.values() for row in rows):
        if row.parent and _parent(row) not in nodes:
            hint = suggest(row.parent, (node.part for node in nodes if node[:3] == row.subject[:3]))
            raise row.error(f'The tree {row.subject.sign} has no node "{row.parent}"', f"{hint}Give the parent a row.")
        if not row.parent and not (row.formula or row.members) and _has_source(row):
            raise row.error("The node is a share, but of nothing", "Give it a formula, or a parent that has one.")
        path = [row.subject]
        while row.parent and _parent(row) in nodes:
            if _parent(row) in path:
                cycle = " > ".join(node.part for node in [*path, _parent(row)])
                raise row.error(f"The tree runs in a circle: {cycle}", "Leave the top node's parent empty.")
            path.append(_parent(row))
            row = nodes[path[-1]][-1]


def _floor_area(row: Definition, nodes: dict[Subject, list[Definition]]) -> float | None:
    while row.floor_area is None and row.parent:
        row = nodes[_parent(row)][-1]
    return row.floor_area


def _share_group(row: Definition) -> str:
    """The same for the nodes that divide one source."""
    source = "".join(row.formula.split()) or f"parent {row.parent}"
    return f"{row.subject.building}/{row.subject.sign} {source}"


def floor_area_of_share(row: Definition) -> float:
    if row.floor_area is None:
        raise row.error("The row is a share by area, but has no floor_area", "Fill it in.")
    return row.floor_area


def source_recipe(row: Definition, share_group: str = "") -> Recipe:
    """The recipe of a row that has a source. `share_group` names the rows with which it may share by meter."""
    source, fixed = (
        (f"({row.formula.removeprefix('=')})", {}) if row.formula else ("_parent", {"_parent": _parent(row)})
    )
    role = "formula" if (row.formula or row.members) and not row.share_by else "share"
    return Recipe(row, role, fixed, "" if row.members else source, share_group=share_group * row.shares_by_meter)


def _node_recipes(row: Definition, by_area: dict[str, list[Definition]]) -> Iterator[Recipe]:
    """The recipes of a node that has a source. Nodes that share by area divide all of it."""
    if not row.shares_by_area:
        yield source_recipe(row, _share_group(row))
        return
    for piece, sharers in _stretches(by_area[_share_group(row)], row):
        yield source_recipe(replace(piece, ratio=floor_area_of_share(row) / sum(map(floor_area_of_share, sharers))))


def _shares_out_whole(children: list[Definition]) -> bool:
    """Whether the children are all shares of their parent, and leave nothing of it unmetered.

    Those that share by area take all of it together, and so do those that share by meter.
    """
    if any(child.formula or child.members or not _has_source(child) for child in children):
        return False
    ways_of_sharing = {child.shares_by_area for child in children if child.share_by}
    return abs(len(ways_of_sharing) + sum(child.ratio or 0 for child in children) - 1) < SHARE_TOLERANCE


def recipes(nodes: dict[Subject, list[Definition]]) -> Iterator[Recipe]:
    """Each node's formula, and an unmetered child for each parent that has both a source and children."""
    _check_parents(nodes)
    children, by_area = defaultdict(list), defaultdict(list)
    for row in (row for rows in nodes.values() for row in rows):
        children[_parent(row)].append(row)
        if row.shares_by_area:
            by_area[_share_group(row)].append(row)

    def has_figures(row: Definition) -> bool:
        """A node with no source anywhere below it is a heading that is not in use yet."""
        return _has_source(row) or any(map(has_figures, children.get(row.subject, ())))

    for row in (row for rows in nodes.values() for row in rows if has_figures(row)):
        area = _floor_area(row, nodes)
        if _has_source(row):
            for recipe in _node_recipes(row, by_area):
                yield replace(recipe, row=replace(recipe.row, floor_area=area))
        for piece, present in _stretches(
            list(filter(has_figures, children.get(row.subject, ()))), replace(row, floor_area=area)
        ):
            fixed = {f"_{index}": child.subject for index, child in enumerate(present)}
            if present and not _has_source(row):
                yield Recipe(piece, "sum", fixed, text=" + ".join(fixed))
            elif present and not _shares_out_whole(present):
                rest = Definition(
                    row.subject._replace(part=row.subject.part + REMAINDER), row.place, piece.time_begin, piece.time_end
                )
                rest = replace(rest, name="Unmetered", parent=row.subject.part, floor_area=area)
                yield Recipe(rest, "remainder", fixed | {"_parent": row.subject}, " - ".join(["_parent", *fixed]))
