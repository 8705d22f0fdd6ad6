"""Turns a row that stands for many, such as one with the node_sign `{area}`, into a row for each value."""

from collections.abc import Iterator
from dataclasses import replace

from meterlake.accounting.definitions import PLACEHOLDER, Definition, errors_at
from meterlake.accounting.members import Kind, Members
from meterlake.accounting.names import Subject
from meterlake.accounting.stand_ins import StandIns, Values
from meterlake.core.data_types import MEANS

_Wanted = dict[Definition, dict[Values, tuple[Kind, ...]]]
"""For each row, the values that it is made for, with the kinds of their members."""


def made_for(row: Definition, values: Values) -> Definition:
    by_column = dict(zip(row.each, values, strict=True))

    def filled(text: str) -> str:
        return PLACEHOLDER.sub(lambda found: by_column[found[1].lower()], text)

    subject = Subject(row.subject.layer, *map(filled, row.subject[1:]))
    return replace(row, subject=subject, parent=filled(row.parent), name=row.name and filled(row.name), values=values)


def expanded(rows: list[Definition], members: Members, stand_ins: StandIns) -> Iterator[Definition]:
    wanted = _wanted([row for row in rows if row.each], members)
    chosen = {each: stand_ins.choose(each, _likeness(wanted, each)) for each in sorted({row.each for row in wanted})}
    for row in rows:
        if not row.each:
            yield row
        elif not wanted[row]:
            cause = f"The row stands for each {{{row.each[0]}}}, but has no members to take the values from"
            raise row.error(cause, "Give it members, or children that have some, or leave the braces out.")
        else:
            yield from (made_for(row, own) for one in sorted(wanted[row]) if (own := chosen[row.each].get(one, one)))


def _wanted(templates: list[Definition], members: Members) -> _Wanted:
    """A parent is also made for each value that only its children have, so that its missing meter shows."""
    wanted: _Wanted = {}
    for row in templates:
        with errors_at(row):
            wanted[row] = members.kinds_by_values(row) if row.members else {}
    families = list(_families(templates))
    for _ in templates:  # Each round carries the values at least one level up.
        for child, parent in families:
            places = [child.each.index(column) for column in parent.each]
            needed = wanted[child] if child.each == parent.each else (_at(places, values) for values in wanted[child])
            wanted[parent] = dict.fromkeys(needed, ()) | wanted[parent]
    for parent in templates:
        # A transformer with no known customer is not to go unseen. Its first child is made, and is empty.
        children = [child for child, own in families if own is parent]
        if children and all(child.each == parent.each and child.members for child in children):
            childless = set(wanted[parent]).difference(*(wanted[child] for child in children))
            wanted[children[0]] |= dict.fromkeys(childless, ())
    return wanted


def _at(places: list[int], values: Values) -> Values:
    return tuple(values[place] for place in places)


def _likeness(wanted: _Wanted, each: tuple[str, ...]) -> dict[Values, int]:
    """A number for each value of these columns, which is the same where all their rows have members of the same kinds.

    Values with means are left out, since a node that adds means depends on how many children it has.
    """
    family = [own for row, own in wanted.items() if row.each == each]
    numbers: dict[tuple[tuple[Kind, ...] | None, ...], int] = {}
    found = {
        values: numbers.setdefault(tuple(own.get(values) for own in family), len(numbers))
        for values in set().union(*family)
    }
    of_means = {at for rows, at in numbers.items() if any(one.data_type in MEANS for own in rows for one in own or ())}
    return {values: number for values, number in found.items() if number not in of_means}


def _families(templates: list[Definition]) -> Iterator[tuple[Definition, Definition]]:
    """Each row with its parent's, where the child's values settle the parent's."""
    for child in templates:
        for parent in templates:
            if parent.subject == child.subject._replace(part=child.parent) and set(parent.each) <= set(child.each):
                yield child, parent
