"""The members of the registry's rows, as the compiler needs them: which groups there are, and of what kinds."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from meterlake.accounting import choosing_members
from meterlake.accounting.choosing_members import BETWEEN, EXAMPLE, KIND, Filter, parsed
from meterlake.accounting.definitions import Definition
from meterlake.accounting.member_sums import MEMBERS, Memberships
from meterlake.accounting.names import PointFacts, Subject
from meterlake.accounting.stand_ins import Values, plain
from meterlake.accounting.syntax import FormulaError
from meterlake.core.errors import suggest
from meterlake.frames import keys as keyset
from meterlake.frames.selection import Selection
from meterlake.models.session import Session
from meterlake.storage import parquet, shards, tables
from meterlake.storage.transaction import Transaction

_ALLOWED = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Paren, exp.Neg, exp.And, exp.Or, exp.Not),
    *(exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.In, exp.Between, exp.Like, exp.ILike, exp.Is),
)
_CHANGING = {"first_time", "last_time", "readings", "collect_cycle"}
"""Columns that change with each delivery, and so would keep changing a filter's members."""


class Kind(NamedTuple):
    """All that a formula depends on, of a member."""

    unit: str
    funcid: str
    data_type: str
    is_negative: bool
    carrier: str | None

    @property
    def facts(self) -> PointFacts:
        return PointFacts(
            self.data_type, None, self.unit or None, None, -1.0 if self.is_negative else 1.0, self.carrier
        )


class Sample(NamedTuple):
    """The members of a group that are of one kind."""

    example: Subject
    facts: PointFacts
    group: Subject
    """As the operand of a term. Members in another unit are another group."""
    members: int


class _Group(NamedTuple):
    first: int
    """Its first row in the table of all groups' kinds."""
    kinds: tuple[Kind, ...]


class Members:
    """Making it brings `formula_members` up to date."""

    def __init__(self, transaction: Transaction, session: Session, rows: Iterable[Definition]) -> None:
        self._transaction = transaction
        self._faults: dict[str, FormulaError] = {}
        self._groups: dict[str, dict[str, _Group]] = defaultdict(dict)
        """By the filter's id and the group's values."""
        buildings: dict[Filter, set[str]] = defaultdict(set)
        if rows := [row for row in rows if row.members]:
            session.bind(["points"])
            self._columns = {name.lower() for name in session.connection.view("points").columns} - _CHANGING
        for row in rows:
            try:
                self._check(row)
                buildings[_filter(row)].add(row.subject.building if _is_local(row) else "")
            except FormulaError as error:
                self._faults[row.place] = error
        filters = {one: None if "" in own else sorted(own) for one, own in buildings.items()}
        is_needed = filters or transaction.tables[tables.FORMULA_MEMBERS.name].files
        choose = partial(choosing_members.on_shard, filters)
        found = shards.run_on_all(transaction, choose, "Choosing members") if is_needed else []
        self.moved = Selection.union(one.moved for one in found)
        """Where groups no longer have the members that they were published with."""
        self._failed = {one: text for own in found for one, text in own.faults.items()}
        self.expected: pa.Table | None = None
        """How many members each group is expected to have, and when."""
        if found := [one for one in found if one.kinds]:
            self.expected = pa.concat_tables(one.expected for one in found)
            self._take_in(choosing_members.kinds(pa.concat_tables(one.kinds for one in found)))

    def _take_in(self, kinds: pa.Table) -> None:
        self._kinds = kinds.sort_by([(name, "ascending") for name in ("filter_id", "member_group", "example")])
        batches = self._kinds.select(KIND).to_batches(10_000)
        rows = (row for batch in batches for row in zip(*(one.to_pylist() for one in batch.columns), strict=True))
        distinct: dict[tuple[Kind, ...], tuple[Kind, ...]] = {}  # Groups that are alike share one tuple.
        for place, (filter_id, values, *kind) in enumerate(rows):
            first, before = self._groups[filter_id].get(values, (place, ()))
            own = (*before, Kind(*kind))
            self._groups[filter_id][values] = _Group(first, distinct.setdefault(own, own))

    def _check(self, row: Definition) -> None:
        for node in parsed(row.members).walk():
            if not isinstance(node, _ALLOWED):
                raise FormulaError(f"{node.sql()} is not allowed in a members filter", EXAMPLE)
            if isinstance(node, exp.Column) and node.name.lower() not in self._columns:
                remedy = f"{suggest(node.name, self._columns)}Text goes in single quotes."
                raise FormulaError(f'A members filter cannot use the column "{node.name}"', remedy)
        if unknown := set(row.each) - self._columns:
            remedy = f"{suggest(min(unknown), self._columns)}Name a column of the view points, or leave the braces out."
            raise FormulaError(f'Members cannot be grouped by "{min(unknown)}"', remedy)

    def _of_filter(self, row: Definition) -> tuple[dict[str, _Group], Values]:
        """The groups of the row's filter, and the values that come before the row's own."""
        if row.place in self._faults:
            raise self._faults[row.place]
        if (one := _filter(row)) in self._failed:
            raise FormulaError(f"The members filter fails: {self._failed[one]}", EXAMPLE)
        return self._groups[one.id], (row.subject.building,) * _is_local(row)

    def kinds_by_values(self, row: Definition) -> dict[Values, tuple[Kind, ...]]:
        """For a row that stands for many, the values that its members have in the columns `each`, in order."""
        groups, before = self._of_filter(row)
        split = ((tuple(values.split(BETWEEN)), group.kinds) for values, group in groups.items())
        if not (found := {values[len(before) :]: kinds for values, kinds in split if values[: len(before)] == before}):
            raise _none_passes(row)
        return found

    def of(self, row: Definition) -> list[Sample]:
        """The typed points that pass: in the row's building, unless the filter names `building`."""
        groups, before = self._of_filter(row)
        values = BETWEEN.join([*before, *row.values])
        first, kinds = groups.get(plain(values), (0, ()))
        if not kinds and not row.each:
            raise _none_passes(row)
        return [
            Sample(
                Subject("servicedata", *self._kinds["example"][place].as_py().split(keyset.SEPARATOR)),
                kind.facts,
                Subject(MEMBERS, _filter(row).id, values, kind.unit),
                self._kinds["members"][place].as_py(),
            )
            for place, kind in enumerate(kinds, first)
        ]

    def stored(self, points: Iterable[Subject]) -> Memberships:
        wanted = Selection.whole(sorted({keyset.SEPARATOR.join(point[1:]) for point in points}))
        return Memberships(self._transaction.files(tables.FORMULA_MEMBERS).read(wanted))


def among(row: Definition, points: Memberships) -> set[Subject]:
    """Those of these points that pass a row's filter."""
    wanted = _filter(row).id
    return {
        Subject("servicedata", one["building"], one["meter"], one["funcid"])
        for one in parquet.to_records(tables.FORMULA_MEMBERS, points.rows)
        if one["filter_id"] == wanted and (one["building"] == row.subject.building or not _is_local(row))
    }


def _is_local(row: Definition) -> bool:
    """Whether it keeps to its row's building."""
    return "building" not in row.each and not _names(row.members, "building")


def _filter(row: Definition) -> Filter:
    return Filter(row.members, ("building",) * _is_local(row) + row.each)


def _none_passes(row: Definition) -> FormulaError:
    if not _is_local(row):
        return FormulaError("No typed point passes the members filter", "Try it: SELECT * FROM points WHERE ...")
    return FormulaError(
        f"No typed point of the building {row.subject.building} passes the members filter",
        "A filter keeps to its row's building. To reach others, name them in it: "
        "building IN ('A', 'B') AND ..., or building LIKE '%' AND ... for all.",
    )


@lru_cache(maxsize=1024)
def _names(condition: str, column: str) -> bool:
    return any(one.name.lower() == column for one in parsed(condition).find_all(exp.Column))


def names_kind(row: Definition) -> bool:
    """Whether a row, whose filter has been run already, says which funcids it takes."""
    return _names(row.members, "funcid") or "funcid" in row.each
