"""What a lake has published since a version, table by table and day by day."""

import datetime as dt
from dataclasses import dataclass

from meterlake.checks.integrity import UNIQUE
from meterlake.core.results import Outcome
from meterlake.query.graph import Check, Graph
from meterlake.query.reader import connect, rows
from meterlake.storage import log
from meterlake.storage.catalog import identifier
from meterlake.storage.lake import Lake
from meterlake.storage.object_store import ObjectStore

MOST_RECORDS_READ = 200
"""With more commits than this to catch up on, every table counts as changed, which is quicker than reading them."""


@dataclass(frozen=True)
class News:
    lake_id: str
    version: int
    rows: dict[str, int]
    tables: set[str]
    """Those that changed, other than the daily ones."""
    days: list[tuple[str, dt.date, int]]
    """A daily table, a day of it that was built, and that day's rows."""
    checks: list[tuple[Check, dt.date | None, Outcome]]
    """A check, the day if its results are kept by day, and its result: the first failure, if there is one."""


def _changed_tables(store: ObjectStore, since: int, snapshot: log.Snapshot) -> set[str]:
    if not since or snapshot.version - since > MOST_RECORDS_READ or not store.exists(log.record_path(since)):
        return set(snapshot.tables)
    records = (log.read_record(store, log.record_path(version)) for version in range(since + 1, snapshot.version + 1))
    return {name for record in records for name in record.tables}


def since(
    lake: Lake, snapshot: log.Snapshot, graph: Graph, version: int, asked: list[str], days: list[dt.date]
) -> News:
    """The tables `asked` for count as changed, on `days`."""
    built = []
    with connect(lake, graph.zone) as connection:
        query = "FROM checks WHERE version > $1 OR NOT daily OR list_contains($2::DATE[], day) ORDER BY day"
        outcomes = rows(connection, f"SELECT * EXCLUDE (data_time, checked_at) {query}", [version, days])
        for name, node in graph.nodes.items():
            audited = (
                row
                for row in outcomes
                if (row["check_name"], row["layer"], row["passed"]) == (UNIQUE, node.layer, True)
            )
            built_days = {row["day"] for row in audited if row["version"] > version} | set(
                days if name in asked else ()
            )
            if node.daily and built_days:
                count = f"SELECT day, count(*) FROM {identifier(name)} WHERE day BETWEEN ? AND ? GROUP BY day"
                counts = dict(connection.execute(count, [min(built_days), max(built_days)]).fetchall())
                built += [(name, day, counts.get(day, 0)) for day in sorted(built_days)]
    known = {(check.name, check.layer): check for check in graph.checks}
    checks: dict[tuple[Check, dt.date | None], Outcome] = {}
    for row in outcomes:
        if check := known.get((row["check_name"], row["layer"])):
            by_day = check.daily and graph.nodes[check.table].daily
            key = check, row["day"] if by_day else None
            if key not in checks or checks[key].passed:
                checks[key] = Outcome(
                    check.name, check.layer, row["day"], row["blocking"], row["failing_rows"], row["detail"] or ""
                )
    changed = _changed_tables(lake.store, version, snapshot) | set(asked)
    return News(
        snapshot.state.lake_id,
        snapshot.version,
        {name: snapshot.tables[name].rows for name in graph.nodes},
        {name for name, node in graph.nodes.items() if name in changed and not node.daily},
        built,
        [(check, day, outcome) for (check, day), outcome in checks.items()],
    )
