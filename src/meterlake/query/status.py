"""The state of a lake at a glance."""

from meterlake.core.answers import CheckStatus, Status, TableStatus
from meterlake.core.clock import show
from meterlake.query.reader import Connection, records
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


def status(connection: Connection, snapshot: Snapshot) -> Status:
    zone, base = snapshot.state.timezone, snapshot.state.grid
    figures = [f"{layer}_{base}" for layer in ("fjd", "servicedata", "objectdata", "energydata")]
    return {
        "version": snapshot.version,
        "published_at": show(snapshot.published_at, zone),
        "timezone": zone,
        "grid": base,
        "points": snapshot.tables["point_activity"].rows,
        "deliveries": dict(
            connection.execute("SELECT status, count(*) FROM deliveries GROUP BY 1 ORDER BY 1").fetchall()
        ),
        "tables": {name: _table(snapshot, name) for name in ("original", "quarantine", *figures)},
        "checks": records(CheckStatus, connection, _CHECKS),
    }
