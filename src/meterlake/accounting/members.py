"""Chooses points by a filter on `points`."""

from typing import NamedTuple

import duckdb
import sqlglot
from sqlglot import exp

from meterlake.accounting.syntax import FormulaError
from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.errors import suggest
from meterlake.models.session import Session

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


class Member(NamedTuple):
    """A point that passes a filter. It is expected to send from `time_begin` to `time_end`."""

    building: str
    meter: str
    funcid: str
    first_time: int | None
    listed: bool
    """Whether the registry has a row for it."""
    time_begin: int
    time_end: int | None


def choose(session: Session, condition: str) -> list[Member]:
    """The typed points that pass, with the times between which each is expected to send."""
    example = "Write a condition such as: funcid = 'PAP' AND area IN ('SY', 'DL')."
    try:
        tree = sqlglot.parse_one(condition, dialect="duckdb")
    except (sqlglot.errors.SqlglotError, RecursionError) as error:
        raise FormulaError("The members filter does not parse", example) from error
    session.bind(["points"])
    columns = {name.lower() for name in session.connection.view("points").columns} - _CHANGING
    for node in tree.walk():
        if not isinstance(node, _ALLOWED):
            raise FormulaError(f"{node.sql()} is not allowed in a members filter", example)
        if isinstance(node, exp.Column) and node.name.lower() not in columns:
            remedy = f"{suggest(node.name, columns)}Text goes in single quotes."
            raise FormulaError(f'A members filter cannot use the column "{node.name}"', remedy)
    query = f"""
        SELECT building, meter, funcid, epoch_us(any_value(first_time)) AS first_time,
            bool_or(setting.listed) AS listed,
            min(coalesce(epoch_us(setting.time_begin), $never)) AS time_begin,
            max(coalesce(epoch_us(setting.time_end), $forever)) FILTER (min_completeness IS DISTINCT FROM 0) AS time_end
        FROM (SELECT * FROM points WHERE type_is_numeric(data_type) AND ({tree.sql(dialect="duckdb", comments=False)}))
        JOIN point_settings AS setting USING (building, meter, funcid)
        GROUP BY ALL ORDER BY ALL"""
    try:
        return [Member(**row) for row in session.rows(query, {"never": NEVER, "forever": FOREVER})]
    except duckdb.Error as error:
        raise FormulaError(f"The members filter fails: {str(error).splitlines()[0]}", example) from error
