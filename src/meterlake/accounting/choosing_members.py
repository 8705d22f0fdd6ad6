"""Runs the members filters on one shard, which stores its own members and reports only what kinds they are."""

import hashlib
from functools import lru_cache
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlglot

from meterlake.accounting.member_sums import Memberships
from meterlake.accounting.syntax import FormulaError, Node
from meterlake.core.clock import DAY, FOREVER, NEVER
from meterlake.formats.header import narrow_column
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import last_of_runs
from meterlake.frames.calendar import Calendar
from meterlake.frames.compare import differing, differing_times
from meterlake.frames.rows import Rows, flat
from meterlake.frames.selection import Selection
from meterlake.models.library import Model, with_user_columns
from meterlake.models.session import Session
from meterlake.registry.points import carrier_in
from meterlake.storage import parquet, tables
from meterlake.storage.transaction import Transaction
from meterlake.storage.views.catalog import identifier

LONGEST_INTERVAL = 62 * DAY
"""How long before its first reading a point may have usage: a reading can be stamped at the end of two months."""
NO_VALUE = "(none)"
"""Stands for an empty cell in a column that members are grouped by, so that no point is left out unseen."""
BETWEEN = "\t"
"""Joins a group's values, none of which has it."""
EXAMPLE = "Write a condition such as: funcid = 'PAP' AND area IN ('SY', 'DL')."
GROUP = ["filter_id", "member_group", "member_unit"]
KIND = [*GROUP, "funcid", "data_type", "is_negative", "carrier"]
_FACTS = f"""
    SELECT building, meter, funcid, {{
        'listed': bool_or(listed),
        'since': min(coalesce(epoch_us(time_begin), {NEVER})),
        'until': max(coalesce(epoch_us(time_end), {FOREVER})) FILTER (min_completeness IS DISTINCT FROM 0),
        'member_unit': coalesce(min(data_unit), ''),
        'is_negative': max(multiplier) < 0 AND min(multiplier) = max(multiplier),
        'extra': arg_max(extra, coalesce(time_begin, '-infinity'))
    }} AS _facts
    FROM point_settings WHERE type_is_numeric(data_type) GROUP BY ALL"""
_AS_THEN = """
    SELECT
        setting.*, coalesce(stretch.area, activity.area) AS area, description, first_time,
        greatest(setting.time_begin, stretch.time_begin) AS _from, least(setting.time_end, stretch.time_end) AS _until
    FROM point_settings AS setting
    LEFT JOIN point_activity AS activity USING (building, meter, funcid)
    LEFT JOIN point_areas AS stretch USING (building, meter, funcid)
    WHERE type_is_numeric(data_type) AND coalesce(_from < _until, true)"""
"""Like `points`, with a row for each stretch of time in which a point has one row of the registry and one area."""


class Filter(NamedTuple):
    """One is run once, for all the rows that use it."""

    condition: str
    columns: tuple[str, ...]
    """The columns of `points` that its members are grouped by."""

    @property
    def id(self) -> str:
        return hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:12]


class Found(NamedTuple):
    kinds: pa.Table | None
    """For each `KIND`, an example and the number of its members."""
    expected: pa.Table | None
    """For each `GROUP`, how many members are expected from `since` to `until`."""
    moved: Selection
    """Where groups have gained or lost a member whose figures this build may not touch."""
    faults: dict[Filter, str]


@lru_cache(maxsize=1024)
def parsed(condition: str) -> Node:
    try:
        return sqlglot.parse_one(condition, dialect="duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise FormulaError("The members filter does not parse", EXAMPLE) from error


def _make_candidates(session: Session) -> None:
    session.bind(["points", tables.POINT_AREAS.name])
    as_then = with_user_columns(Model("points", "", _AS_THEN, ()), session.snapshot.state.point_columns).sql
    session.connection.execute(
        f"CREATE OR REPLACE TEMP TABLE candidates AS FROM ({as_then}) JOIN ({_FACTS}) USING (building, meter, funcid)"
    )


def _as_sign(values: pa.Array) -> pa.Array:
    """Senders choose these values, so none may be refused. What cannot be seen counts as a space.

    >>> _as_sign(pa.array(["Ａ1\\t", "东\\u3000区", " ", None])).to_pylist()
    ['A1', '东 区', '(none)', '(none)']
    """
    encoded = values.fill_null("").dictionary_encode()
    visible = pc.utf8_trim_whitespace(pc.replace_substring_regex(encoded.dictionary, r"[\p{C}\p{Z}]", " "))
    return pc.if_else(pc.equal(visible, ""), NO_VALUE, narrow_column(visible)).take(encoded.indices)


def _chosen(session: Session, one: Filter, buildings: list[str] | None) -> pa.Table:
    values = {f"value_{place}": identifier(name) for place, name in enumerate(one.columns)}
    query = f"""
        SELECT
            building, meter, funcid, data_type, epoch_us(first_time) AS first_time, _facts.*, $id AS filter_id,
            coalesce(epoch_us(_from), {NEVER}) AS valid_from, coalesce(epoch_us(_until), {FOREVER}) AS valid_until,
            {"".join(f"{column}::VARCHAR AS {name}, " for name, column in values.items())}
        FROM candidates AS points
        WHERE ({parsed(one.condition).sql(dialect="duckdb", comments=False)})
            AND ($is_for_all OR building IN (SELECT unnest($buildings::VARCHAR[])))
        ORDER BY building, meter, funcid, valid_from"""
    given = {"id": one.id, "is_for_all": buildings is None, "buildings": buildings or []}
    rows = session.connection.sql(query, params=given).to_arrow_table()
    signs = [_as_sign(flat(rows[name])) for name in values] or [pa.repeat("", len(rows))]
    return rows.drop_columns(list(values)).append_column("member_group", pc.binary_join_element_wise(*signs, BETWEEN))


def _unbroken(chosen: pa.Table) -> pa.Table:
    """Join the stretches in which a point stays in its group, as it does when only its multiplier changes."""
    same = keyset.join(*(flat(chosen[name]) for name in ("example", "filter_id", "member_group", "data_type")))
    begin, end = chosen["valid_from"].to_numpy(), chosen["valid_until"].to_numpy()
    goes_on = pc.equal(same[1:], same[:-1]).to_numpy(zero_copy_only=False) & (begin[1:] == end[:-1])
    starts = np.flatnonzero(np.r_[True, ~goes_on])
    ends = pa.array(end[last_of_runs(starts, len(end))])
    return chosen.take(starts).drop_columns("valid_until").append_column("valid_until", ends)


def _with_times(chosen: pa.Table, calendar: Calendar) -> pa.Table:
    """A point that the registry does not list is expected only from the day of its first reading."""
    chosen = _unbroken(chosen.append_column("example", keyset.join(*(chosen[column.name] for column in tables.POINT))))
    first = chosen["first_time"].fill_null(NEVER).to_numpy()
    is_known = ~chosen["listed"].to_numpy() & (first > NEVER)
    heard = np.full(len(chosen), NEVER)
    if is_known.any():
        heard[is_known] = calendar.floor("1d", first[is_known])
    begin, end = chosen["valid_from"].to_numpy(), chosen["valid_until"].to_numpy()
    since = np.maximum.reduce([chosen["since"].to_numpy(), heard, begin])
    until = np.minimum(chosen["until"].fill_null(FOREVER).to_numpy(), end)
    begin = np.maximum(begin, heard - LONGEST_INTERVAL)
    extras = flat(chosen["extra"]).dictionary_encode()
    columns = {
        "since": since,
        "until": until,
        "time_begin": pa.array(begin, mask=begin == NEVER),
        "time_end": pa.array(end, mask=end == FOREVER),
        "expected_begin": pa.array(since, mask=since == NEVER),
        "expected_end": pa.array(until, mask=until == FOREVER),
        "carrier": pa.array(map(carrier_in, extras.dictionary.to_pylist()), pa.string()).take(extras.indices),
        "members": np.ones(len(chosen), np.int64),
    }
    return pa.table({name: chosen[name] for name in chosen.column_names} | columns)


def kinds(members: pa.Table) -> pa.Table:
    found = members.group_by(KIND, use_threads=False).aggregate([("example", "min"), ("members", "sum")])
    return found.rename_columns({"example_min": "example", "members_sum": "members"})


def expected(members: pa.Table) -> pa.Table:
    found = members.group_by([*GROUP, "since", "until"], use_threads=False).aggregate([("members", "sum")])
    return found.rename_columns({"members_sum": "members"})


def _moved(shard: Transaction, old: Rows, new: Rows) -> Selection:
    """A point that is new to the lake is left out, since all its figures are new too."""
    rows = differing(old, new, list(new.columns))
    points = Selection.of(rows.keys, rows.code).compact()
    now, before = (files(tables.POINT_ACTIVITY).read(points, []) for files in (shard.files, shard.published))
    points -= Selection.of(points.keys, np.setdiff1d(now.code, before.code))
    old, new = (Memberships(one.on(points.keys).within(points)).by_group() for one in (old, new))
    times = ("time_begin", "time_end"), ("expected_begin", "expected_end")
    # The slot beside a member's first or last is flagged otherwise if a gap spans the two.
    return Selection.union(differing_times(old, new, ["point"], *ends) for ends in times).pad(1, 1)


def on_shard(filters: dict[Filter, list[str] | None], shard: Transaction) -> Found:
    """Each filter comes with the buildings that it is for; None if it is for all."""
    parts, faults, table = [], {}, tables.FORMULA_MEMBERS
    with Session(shard.store, shard.snapshot()) as session:
        if filters:
            _make_candidates(session)
        for one, buildings in filters.items():
            try:
                parts.append(_chosen(session, one, buildings))
            except duckdb.Error as error:
                faults[one] = str(error).splitlines()[0]
    chosen = _with_times(pa.concat_tables(parts), shard.calendar) if any(map(len, parts)) else None
    rows = parquet.from_arrow(table, chosen).sorted() if chosen else shard.files(table).empty()
    moved = _moved(shard, *shard.overwrite(table, rows))
    return Found(chosen and kinds(chosen), chosen and expected(chosen), moved, faults)
