"""The state of a lake at a glance."""

from meterlake.checks import reporting
from meterlake.core.answers import CheckStatus, Status, TableStatus
from meterlake.core.clock import AUTO_GRID, show
from meterlake.core.results import BY_EPISODE
from meterlake.query.reader import Connection, records
from meterlake.storage import tables
from meterlake.storage.log import Snapshot

_CHECKS = """
    SELECT check_name, layer, bool_or(blocking) AS blocking, bool_or(daily) AS daily, count(*) AS runs,
        count(*) FILTER (NOT passed) AS failures, max(day) FILTER (NOT passed) AS last_failure,
        arg_max(detail, day) FILTER (NOT passed) AS detail
    FROM checks GROUP BY ALL ORDER BY failures = 0, blocking DESC, check_name, layer"""


def _table(snapshot: Snapshot, name: str) -> TableStatus:
    stored, zone = snapshot.tables[name], snapshot.state.timezone
    if not stored.table.time or not stored.files:
        return {"rows": stored.rows, "first": None, "last": None}
    return {
        "rows": stored.rows,
        "first": show(min(file.first_time for file in stored.files), zone),
        "last": show(max(file.last_time for file in stored.files), zone),
    }


def _checks(connection: Connection) -> list[CheckStatus]:
    checks = records(CheckStatus, connection, _CHECKS)
    query = "SELECT failing_rows, examples FROM checks WHERE check_name = ? AND layer = 'fjd' AND NOT passed"
    days = connection.execute(f"{query} ORDER BY day", [BY_EPISODE]).fetchall()
    for check in checks:
        if (check["check_name"], check["layer"]) == (BY_EPISODE, "fjd") and any(examples for _, examples in days):
            check["detail"] = reporting.describe_days(days)
    return checks


def status(connection: Connection, snapshot: Snapshot) -> Status:
    zone, base = snapshot.state.timezone, snapshot.state.grid
    figures = [f"{layer}_{base}" for layer in ("fjd", "servicedata", "objectdata", "energydata")]
    for grid in snapshot.state.coarser_grids:
        if snapshot.tables[tables.stored_fjd(grid).name].rows:
            figures += [tables.stored_fjd(grid).name, tables.figures("servicedata", grid).name]
    return {
        "version": snapshot.version,
        "published_at": show(snapshot.published_at, zone),
        "timezone": zone,
        "grid": AUTO_GRID if snapshot.state.auto_grid else base,
        "points": snapshot.tables["point_activity"].rows,
        "deliveries": dict(
            connection.execute("SELECT status, count(*) FROM deliveries GROUP BY 1 ORDER BY 1").fetchall()
        ),
        "tables": {name: _table(snapshot, name) for name in ("original", "quarantine", *figures)},
        "checks": _checks(connection),
    }
