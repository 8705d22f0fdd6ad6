"""The state of a lake at a glance."""

from typing import Any

from meterlake.core.clock import show
from meterlake.query.reader import Connection, rows
from meterlake.storage.log import Snapshot

_CHECKS = """
    SELECT check_name, layer, bool_or(blocking) AS blocking, bool_or(daily) AS daily, count(*) AS runs,
        count(*) FILTER (NOT passed) AS failures, max(day) FILTER (NOT passed) AS last_failure,
        arg_max(detail, day) FILTER (NOT passed) AS detail
    FROM checks GROUP BY ALL ORDER BY failures = 0, blocking DESC, check_name, layer"""


def status(connection: Connection, snapshot: Snapshot) -> dict[str, Any]:
    zone, base = snapshot.state.timezone, snapshot.state.grid
    tables = {}
    for name in (
        "original",
        "quarantine",
        *(f"{layer}_{base}" for layer in ("fjd", "servicedata", "objectdata", "energydata")),
    ):
        files, timed = snapshot.tables[name].files, snapshot.tables[name].table.time and snapshot.tables[name].files
        tables[name] = {
            "rows": snapshot.tables[name].rows,
            "first": show(min(file.first_time for file in files), zone) if timed else None,
            "last": show(max(file.last_time for file in files), zone) if timed else None,
        }
    return {
        "version": snapshot.version,
        "published_at": show(snapshot.published_at, zone),
        "timezone": zone,
        "grid": base,
        "points": snapshot.tables["point_activity"].rows,
        "deliveries": dict(
            connection.execute("SELECT status, count(*) FROM deliveries GROUP BY 1 ORDER BY 1").fetchall()
        ),
        "tables": tables,
        "checks": rows(connection, _CHECKS),
    }
