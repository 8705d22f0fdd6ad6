"""Chooses points by a filter on `points`. Each shard stores its own members, and reports only what kinds they are."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import sqlglot
from sqlglot import exp

from meterlake.accounting.definitions import Definition
from meterlake.accounting.member_sums import MEMBERS
from meterlake.accounting.member_sums import Members as StoredMembers
from meterlake.accounting.names import PointFacts, Subject
from meterlake.accounting.syntax import FormulaError, Node
from meterlake.core.clock import DAY, FOREVER, NEVER
from meterlake.core.errors import suggest
from meterlake.fjd.points import filled
from meterlake.frames import keys as keyset
from meterlake.frames.calendar import Calendar
from meterlake.frames.compare import differing
from meterlake.frames.rows import flat
from meterlake.frames.selection import Selection
from meterlake.models.library import Model, with_user_columns
from meterlake.models.session import Session
from meterlake.registry.points import carrier_in
from meterlake.storage import parquet, shards, tables
from meterlake.storage.catalog import identifier
from meterlake.storage.transaction import Transaction

LONGEST_INTERVAL = 62 * DAY
"""How long before its first reading a point may have usage: a reading can be stamped at the end of two months."""
NO_VALUE = "(none)"
"""Stands for an empty cell in a column that members are grouped by, so that no point is left out unseen."""
_BETWEEN = "\t"
"""Joins a group's values. An id cannot have it."""
_ALLOWED = (
    exp.Column,
    exp.Identifier,
    exp.Literal,
    exp.Boolean,
    exp.Null,
    exp.Paren,
    exp.Neg,
    exp.And,
    exp.Or,
    exp.Not,
    exp.EQ,
    exp.NEQ,
    exp.GT,
    exp.GTE,
    exp.LT,
    exp.LTE,
    exp.In,
    exp.Between,
    exp.Like,
    exp.ILike,
    exp.Is,
)
_CHANGING = {"first_time", "last_time", "readings", "collect_cycle"}
"""Columns that change with each delivery, and so would keep changing a filter's members."""
_EXAMPLE = "Write a condition such as: funcid = 'PAP' AND area IN ('SY', 'DL')."
_FACTS = """
    CREATE OR REPLACE TEMP TABLE member_facts AS
    SELECT building, meter, funcid, {
        'listed': bool_or(listed),
        'since': min(coalesce(epoch_us(time_begin), $never)),
        'until': max(coalesce(epoch_us(time_end), $forever)) FILTER (min_completeness IS DISTINCT FROM 0),
        'member_unit': coalesce(min(data_unit), ''),
        'is_negative': max(multiplier) < 0 AND min(multiplier) = max(multiplier),
        'extra': arg_max(extra, coalesce(time_begin, '-infinity'))
    } AS _facts
    FROM point_settings WHERE type_is_numeric(data_type) GROUP BY ALL"""
_AS_NOW = "SELECT *, NULL::TIMESTAMPTZ AS _from, NULL::TIMESTAMPTZ AS _until FROM points"
_AS_THEN = """
    SELECT
        setting.*, coalesce(stretch.area, activity.area) AS area, description, first_time,
        greatest(setting.time_begin, stretch.time_begin) AS _from, least(setting.time_end, stretch.time_end) AS _until
    FROM point_settings AS setting
    LEFT JOIN point_activity AS activity USING (building, meter, funcid)
    LEFT JOIN point_areas AS stretch USING (building, meter, funcid)
    WHERE coalesce(_from < _until, true)"""
"""Like `points`, with a row for each stretch of time in which a point has one row of the registry and one area."""
_KIND = ["filter_id", "member_group", "member_unit", "funcid", "data_type", "is_negative", "carrier", "since", "until"]


class Filter(NamedTuple):
    """One is run once, for all the rows that use it."""

    condition: str
    columns: tuple[str, ...]
    """The columns of `points` that its members are grouped by."""
    is_dated: bool
    """Whether a point is judged by what it was at each time, and not by what it is now."""

    @property
    def id(self) -> str:
        return hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:12]


class Kind(NamedTuple):
    """The members of a group that are alike in all that a formula depends on."""

    example: Subject
    facts: PointFacts
    group: Subject
    """As the operand of a term. Members in another unit are another group."""
    members: int
    counted: tuple[int, int]
    """When they are expected to send."""


class _Found(NamedTuple):
    kinds: pa.Table | None
    moved: Selection
    """The groups that gained or lost a member, from when that may have figures."""
    faults: dict[Filter, str]


def _make_candidates(session: Session, dated: set[bool]) -> None:
    session.bind(["points", tables.POINT_AREAS.name])
    session.connection.execute(_FACTS, {"never": NEVER, "forever": FOREVER})
    as_then = with_user_columns(Model("points", "", _AS_THEN, ()), session.snapshot.state.point_columns).sql
    for is_dated in dated:
        session.connection.execute(f"""CREATE OR REPLACE TEMP TABLE candidates_{is_dated} AS
            FROM ({as_then if is_dated else _AS_NOW}) JOIN member_facts USING (building, meter, funcid)""")


def _chosen(session: Session, one: Filter, buildings: list[str] | None) -> pa.Table:
    values = (f"coalesce(nullif(trim({identifier(name)}::VARCHAR), ''), $none)" for name in one.columns)
    query = f"""
        SELECT
            building, meter, funcid, data_type, epoch_us(first_time) AS first_time, _facts.*, $id AS filter_id,
            epoch_us(_from) AS valid_from, epoch_us(_until) AS time_end,
            concat_ws($between, {", ".join(["NULL", *values])}) AS member_group
        FROM candidates_{one.is_dated} AS points
        WHERE ({_tree(one.condition).sql(dialect="duckdb", comments=False)})
            AND ($is_for_all OR building IN (SELECT unnest($buildings::VARCHAR[])))"""
    given = {"id": one.id, "between": _BETWEEN, "is_for_all": buildings is None, "buildings": buildings or []}
    return session.connection.sql(query, params=given | ({"none": NO_VALUE} if one.columns else {})).to_arrow_table()


def _with_times(chosen: pa.Table, calendar: Calendar) -> pa.Table:
    """A point that the registry does not list is expected only from the day of its first reading."""
    first = chosen["first_time"].fill_null(NEVER).to_numpy()
    is_known = ~chosen["listed"].to_numpy() & (first > NEVER)
    heard = np.full(len(chosen), NEVER)
    if is_known.any():
        heard[is_known] = calendar.floor("1d", first[is_known])
    begin, end = chosen["valid_from"].fill_null(NEVER).to_numpy(), chosen["time_end"].fill_null(FOREVER).to_numpy()
    since = np.maximum.reduce([chosen["since"].to_numpy(), heard, begin])
    until = np.minimum(chosen["until"].fill_null(FOREVER).to_numpy(), end)
    begin = np.maximum(begin, heard - LONGEST_INTERVAL)
    extras = flat(chosen["extra"]).dictionary_encode()
    columns = {
        "since": since,
        "until": until,
        "time_begin": pa.array(begin, mask=begin == NEVER),
        "expected_begin": pa.array(since, mask=since == NEVER),
        "expected_end": pa.array(until, mask=until == FOREVER),
        "carrier": pa.array(map(carrier_in, extras.dictionary.to_pylist()), pa.string()).take(extras.indices),
        "example": keyset.join(*(chosen[column.name] for column in tables.POINT)),
        "members": np.ones(len(chosen), np.int64),
    }
    return pa.table({name: chosen[name] for name in chosen.column_names} | columns)


def _kinds(members: pa.Table) -> pa.Table:
    found = members.group_by(_KIND, use_threads=False).aggregate([("example", "min"), ("members", "sum")])
    return found.rename_columns({"example_min": "example", "members_sum": "members"})


def _choose(filters: dict[Filter, list[str] | None], shard: Transaction) -> _Found:
    """Each filter comes with the buildings that it is for; None if it is for all."""
    parts, faults, table = [], {}, tables.FORMULA_MEMBERS
    with Session(shard.store, shard.snapshot()) as session:
        if filters:
            _make_candidates(session, {one.is_dated for one in filters})
        for one, buildings in filters.items():
            try:
                parts.append(_chosen(session, one, buildings))
            except duckdb.Error as error:
                faults[one] = str(error).splitlines()[0]
    chosen = _with_times(pa.concat_tables(parts), shard.calendar) if any(map(len, parts)) else None
    rows = parquet.from_arrow(table, chosen).sorted() if chosen else shard.files(table).empty()
    moved = differing(*shard.overwrite(table, rows), [column.name for column in table.columns])
    groups = Selection.of(*StoredMembers(moved).group, filled(moved, "time_begin", NEVER))
    return _Found(_kinds(chosen) if chosen else None, groups, faults)


class Members:
    """The members of the registry's rows. Making it brings `formula_members` up to date."""

    def __init__(self, transaction: Transaction, session: Session, rows: Iterable[Definition]) -> None:
        self._transaction = transaction
        self._faults: dict[str, FormulaError] = {}
        self._kinds: dict[str, dict[str, list[Kind]]] = defaultdict(lambda: defaultdict(list))
        """By the filter's id and the group's values."""
        self._ids: dict[Filter, str] = {}
        buildings: dict[Filter, set[str]] = defaultdict(set)
        if rows := [row for row in rows if row.members]:
            session.bind(["points"])
            self._columns = {name.lower() for name in session.connection.view("points").columns} - _CHANGING
        for row in rows:
            try:
                self._check(row)
                buildings[self._filter(row)].add(row.subject.building if self._is_local(row) else "")
            except FormulaError as error:
                self._faults[row.place] = error
        filters = {one: None if "" in own else sorted(own) for one, own in buildings.items()}
        is_needed = filters or transaction.tables[tables.FORMULA_MEMBERS.name].files
        found = shards.run_on_all(transaction, partial(_choose, filters), "Choosing members") if is_needed else []
        self.moved = Selection.union(one.moved for one in found)
        """The groups whose members are no longer as published."""
        self._failed = {one: text for own in found for one, text in own.faults.items()}
        if kinds := [one.kinds for one in found if one.kinds]:
            self._take_in(_kinds(pa.concat_tables(kinds)).sort_by("example"))

    def _take_in(self, kinds: pa.Table) -> None:
        for batch in kinds.select([*_KIND, "example", "members"]).to_batches(10_000):
            for one in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                filter_id, values, unit, _, data_type, is_negative, carrier, since, until, example, count = one
                facts = PointFacts(data_type, None, unit or None, None, -1.0 if is_negative else 1.0, carrier)
                point = Subject("servicedata", *example.split(keyset.SEPARATOR))
                group = Subject(MEMBERS, filter_id, values, unit)
                self._kinds[filter_id][values].append(Kind(point, facts, group, count, (since, until)))

    def _check(self, row: Definition) -> None:
        for node in _tree(row.members).walk():
            if not isinstance(node, _ALLOWED):
                raise FormulaError(f"{node.sql()} is not allowed in a members filter", _EXAMPLE)
            if isinstance(node, exp.Column) and node.name.lower() not in self._columns:
                remedy = f"{suggest(node.name, self._columns)}Text goes in single quotes."
                raise FormulaError(f'A members filter cannot use the column "{node.name}"', remedy)
        if unknown := set(row.each) - self._columns:
            remedy = f"{suggest(min(unknown), self._columns)}Name a column of the view points, or leave the braces out."
            raise FormulaError(f'Members cannot be grouped by "{min(unknown)}"', remedy)

    def _is_local(self, row: Definition) -> bool:
        """Whether it keeps to its row's building."""
        return "building" not in row.each and not _names(row.members, "building")

    def _filter(self, row: Definition) -> Filter:
        return Filter(row.members, ("building",) * self._is_local(row) + row.each, is_dated=bool(row.each))

    def _of_filter(self, row: Definition) -> tuple[dict[str, list[Kind]], list[str]]:
        """The kinds of each group of the row's filter, and the values that come before the row's own."""
        if row.place in self._faults:
            raise self._faults[row.place]
        if (one := self._filter(row)) in self._failed:
            raise FormulaError(f"The members filter fails: {self._failed[one]}", _EXAMPLE)
        if one not in self._ids:
            self._ids[one] = one.id
        return self._kinds[self._ids[one]], [row.subject.building] * self._is_local(row)

    def _none_passes(self, row: Definition) -> FormulaError:
        if not self._is_local(row):
            return FormulaError("No typed point passes the members filter", "Try it: SELECT * FROM points WHERE ...")
        return FormulaError(
            f"No typed point of the building {row.subject.building} passes the members filter",
            "A filter keeps to its row's building. To reach others, name them in it: "
            "building IN ('A', 'B') AND ..., or building LIKE '%' AND ... for all.",
        )

    def values(self, row: Definition) -> list[Sequence[str]]:
        """For a row that stands for many, the values that its members have in the columns `each`."""
        kinds, before = self._of_filter(row)
        groups = [values.split(_BETWEEN) for values in sorted(kinds)]
        if odd := next(
            (one for one in groups if not "".join(one).isprintable() or len(one) != len(before) + len(row.each)), None
        ):
            raise FormulaError(f"{' '.join(odd)!r} has a control character, and cannot be in a sign", "Correct it.")
        if not (found := [values[len(before) :] for values in groups if values[: len(before)] == before]):
            raise self._none_passes(row)
        return list(found)

    def of(self, row: Definition) -> list[Kind]:
        """The typed points that pass: in the row's building, unless the filter names `building`."""
        kinds, before = self._of_filter(row)
        if not (found := kinds.get(_BETWEEN.join([*before, *row.values]), [])) and not row.each:
            raise self._none_passes(row)
        return found

    def among(self, row: Definition, points: StoredMembers) -> set[Subject]:
        """Those of these points that are members of a row."""
        groups = Selection.whole(sorted({keyset.SEPARATOR.join(kind.group[1:]) for kind in self.of(row)}))
        keys = points.points(groups).compact().keys.to_pylist()
        return {Subject("servicedata", *key.split(keyset.SEPARATOR)) for key in keys}

    def stored(self, points: Iterable[Subject]) -> StoredMembers:
        wanted = Selection.whole(sorted({keyset.SEPARATOR.join(point[1:]) for point in points}))
        return StoredMembers(self._transaction.files(tables.FORMULA_MEMBERS).read(wanted))


@lru_cache(maxsize=1024)
def _tree(condition: str) -> Node:
    try:
        return sqlglot.parse_one(condition, dialect="duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise FormulaError("The members filter does not parse", _EXAMPLE) from error


@lru_cache(maxsize=1024)
def _names(condition: str, column: str) -> bool:
    return any(one.name.lower() == column for one in _tree(condition).find_all(exp.Column))


def names_kind(row: Definition) -> bool:
    """Whether a row, whose filter has been run already, says which funcids it takes."""
    return _names(row.members, "funcid") or "funcid" in row.each
