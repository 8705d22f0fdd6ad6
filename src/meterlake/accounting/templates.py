"""Turns a row that stands for many, such as one with the node_sign `{area}`, into a row for each value."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from meterlake.accounting.definitions import PLACEHOLDER, Definition
from meterlake.accounting.members import Members
from meterlake.accounting.names import Subject
from meterlake.accounting.syntax import FormulaError
from meterlake.formats.header import narrow


def _made_for(row: Definition, values: Sequence[str]) -> Definition:
    by_column = dict(zip(row.each, values, strict=True))

    def filled(text: str) -> str:
        return PLACEHOLDER.sub(lambda found: narrow(by_column[found[1].lower()]), text)

    subject = Subject(row.subject.layer, *map(filled, row.subject[1:]))
    return replace(row, subject=subject, parent=filled(row.parent), name=row.name and filled(row.name), values=values)


def expanded(rows: list[Definition], members: Members) -> Iterator[Definition]:
    """A parent is also made for each value that only its children have, so that its missing meter shows."""
    wanted: dict[int, dict[tuple[str, ...], None]] = {}
    templates = [row for row in rows if row.each]
    for row in templates:
        try:
            wanted[id(row)] = dict.fromkeys(map(tuple, members.values(row))) if row.members else {}
        except FormulaError as error:
            raise row.error(error.cause, error.remedy) from error
    for _ in templates:  # Each round carries the values at least one level up.
        for child, parent in _families(templates):
            places = [child.each.index(column) for column in parent.each]
            wanted[id(parent)] |= dict.fromkeys(tuple(values[at] for at in places) for values in wanted[id(child)])
    _give_each_parent_a_child(templates, wanted)
    for row in rows:
        if row.each and not wanted[id(row)]:
            cause = f"The row stands for each {{{row.each[0]}}}, but has no members to take the values from"
            raise row.error(cause, "Give it members, or children that have some, or leave the braces out.")
        yield from (_made_for(row, values) for values in wanted[id(row)]) if row.each else [row]


def _give_each_parent_a_child(templates: list[Definition], wanted: dict[int, dict[tuple[str, ...], None]]) -> None:
    """A transformer with no known customer is not to go unseen. Its first child is made, and is empty."""
    families = list(_families(templates))
    for parent in templates:
        children = [child for child, own in families if own is parent]
        if children and all(child.each == parent.each and child.members for child in children):
            childless = wanted[id(parent)].keys() - {values for child in children for values in wanted[id(child)]}
            wanted[id(children[0])] |= dict.fromkeys(sorted(childless))


def _families(templates: list[Definition]) -> Iterator[tuple[Definition, Definition]]:
    """Each row with its parent's, where the child's values settle the parent's."""
    for child in templates:
        for parent in templates:
            if parent.subject == child.subject._replace(part=child.parent) and set(parent.each) <= set(child.each):
                yield child, parent
