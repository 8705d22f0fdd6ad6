"""The row-count, reference and deadline checks of each submitted table, as SQL."""

from collections.abc import Iterator
from typing import NamedTuple

from meterlake.registry.declarations import Deadline, Declaration, declared
from meterlake.storage.state import LakeState
from meterlake.storage.views.catalog import identifier, literal

LAYER = "submissions"


class Query(NamedTuple):
    name: str
    sql: str
    inputs: tuple[str, ...]
    header: dict[str, str]


def _row_count(table: Declaration) -> Query:
    sql = f"""
        SELECT * FROM
            (SELECT count(*) AS rows, count(DISTINCT id) AS ids FROM {identifier(table.name)}),
            (SELECT count(*) FILTER (verdict = 'inserted') - count(*) FILTER (verdict = 'deleted') AS by_verdicts
                FROM submission_verdicts WHERE table_name = {literal(table.name)})
        WHERE rows <> ids OR rows <> by_verdicts"""
    header = {"check": "its rows are those inserted less those deleted, each with its own id."}
    return Query(f"{table.name}_row_count", sql, (table.name, "submission_verdicts"), header)


def _references(table: Declaration, masters: dict[str, str]) -> Query:
    sql = " UNION ALL ".join(
        f"""SELECT id, {literal(name)} AS column_name, {identifier(name)} AS missing FROM {identifier(table.name)}
        WHERE {identifier(name)} IS NOT NULL AND {identifier(name)} NOT IN (SELECT id FROM {identifier(master)})"""
        for name, master in masters.items()
    )
    header = {"check": "the master data that it refers to has not been deleted."}
    return Query(f"{table.name}_references", sql, (table.name, *masters.values()), header)


def _due(table: Declaration, deadline: Deadline) -> Query:
    column, step = identifier(deadline.column), f"INTERVAL 1 {deadline.every}"
    local = f"timezone(lake_zone(), {column})" if table.fields[deadline.column].type == "timestamp" else column
    first = f"date_trunc('{deadline.every}', TIMESTAMP {literal(deadline.since)})"
    sql = f"""
        WITH owed AS (
            SELECT data_region, period,
                timezone(lake_zone(), period + {step} + to_microseconds({deadline.within})) AS due_at
            FROM unnest([{", ".join(map(literal, deadline.owed_by))}]) AS region (data_region),
                range({first}, timezone(lake_zone(), lake_clock()), {step}) AS periods (period)
        ), sent AS (
            SELECT data_region, date_trunc('{deadline.every}', {local}) AS period, min(submitted_at) AS submitted_at
            FROM {identifier(table.history.name)} SEMI JOIN {identifier(table.name)} USING (id) GROUP BY ALL
        )
        SELECT data_region, CAST(period AS DATE) AS period, due_at, submitted_at, CASE
            WHEN submitted_at <= due_at THEN 'on time' WHEN submitted_at > due_at THEN 'late'
            WHEN lake_clock() > due_at THEN 'overdue' ELSE 'owed' END AS status
        FROM owed LEFT JOIN sent USING (data_region, period)"""
    header = {
        "grain": f"one row per region and {deadline.every} for which `{table.name}` is owed.",
        "kind": "view",
        "column period": "The period's first day.",
        "column due_at": "The deadline.",
        "column status": "on time, late, owed or overdue.",
    }
    return Query(f"{table.name}_due", sql, (table.name, table.history.name), header)


def views(state: LakeState) -> list[Query]:
    return [_due(table, table.deadline) for table in declared(state).values() if table.deadline]


def checks(state: LakeState) -> Iterator[Query]:
    for table in declared(state).values():
        found = [_row_count(table)]
        if masters := {name: one.references for name, one in table.fields.items() if one.references}:
            found.append(_references(table, masters))
        if table.deadline:
            sql = f"SELECT data_region, period FROM {identifier(f'{table.name}_due')} WHERE status = 'overdue'"
            header = {"check": "no region is overdue.", "when": "the clock moves"}
            found.append(Query(f"{table.name}_deadline", sql, (f"{table.name}_due",), header))
        yield from (query._replace(header=query.header | {"table": table.name}) for query in found)
