"""Says how many members each formula should have at each time. Meters come and go, so this is done in sets."""

import duckdb
import pyarrow as pa

from meterlake.core.clock import FOREVER, NEVER

_BY_STRETCH = f"""
    WITH term AS (
        SELECT
            layer, building, sign, part, source_building, source_sign, source_part,
            coalesce(time_begin, {NEVER}) AS row_begin, coalesce(time_end, {FOREVER}) AS row_end
        FROM terms WHERE source = 'members'
    ),
    step AS (
        SELECT term.*, unnest([row_begin, row_end]) AS time, 0 AS change FROM term
        UNION ALL
        SELECT term.*, unnest([greatest(since, row_begin), least(until, row_end)]), unnest([members, -members])
        FROM term
        JOIN expected ON source_building = filter_id AND source_sign = member_group AND source_part = member_unit
        WHERE greatest(since, row_begin) < least(until, row_end)
    ),
    stretch AS (
        SELECT
            layer, building, sign, part, row_begin, time AS since, lead(time) OVER in_turn AS until,
            sum(sum(change)) OVER in_turn AS members
        FROM step
        GROUP BY layer, building, sign, part, row_begin, row_end, time
        HAVING sum(change) <> 0 OR time IN (row_begin, row_end)
        WINDOW in_turn AS (PARTITION BY layer, building, sign, part, row_begin ORDER BY time)
        QUALIFY until IS NOT NULL
    )
    SELECT formula.* REPLACE (
        nullif(coalesce(since, time_begin), {NEVER}) AS time_begin,
        nullif(coalesce(until, time_end), {FOREVER}) AS time_end,
        coalesce(members, operand_count)::INTEGER AS operand_count,
        (CASE WHEN required_count > 0 THEN coalesce(members, required_count) ELSE 0 END)::INTEGER AS required_count
    )
    FROM (SELECT *, coalesce(time_begin, {NEVER}) AS row_begin FROM formulas_by_row) AS formula
    LEFT JOIN stretch USING (layer, building, sign, part, row_begin)
    ORDER BY layer, building, sign, part, coalesce(since, row_begin)"""


def by_stretch(
    connection: duckdb.DuckDBPyConnection, formulas: pa.Table, terms: pa.Table, expected: pa.Table
) -> pa.Table:
    """The rows of `formulas`, with each that sums members cut wherever the number of `expected` members changes."""
    for name, rows in {"formulas_by_row": formulas, "terms": terms, "expected": expected}.items():
        connection.register(name, rows)
    return connection.sql(_BY_STRETCH).to_arrow_table().drop_columns("row_begin")
