"""Figures about a table, to show beside it: its rows, usage and measured share by day, and a few of its rows."""

import datetime as dt
from collections import defaultdict
from collections.abc import Collection

from meterlake.checks.reporting import on_days
from meterlake.core import units
from meterlake.query.graph import Node
from meterlake.query.reader import Connection, rows
from meterlake.storage import tables
from meterlake.storage.schema import Row
from meterlake.storage.views.catalog import identifier

PREVIEW_ROWS = 5
MOST_UNITS = 8
_ROOTS = """SEMI JOIN (FROM energy_nodes WHERE coalesce(parent, '') = '') USING (building, model_sign, node_sign)"""


def row_counts(connection: Connection, table: str, days: Collection[dt.date]) -> dict[dt.date, int]:
    query = f"SELECT day, count(*) FROM {identifier(table)} WHERE {on_days(sorted(days))} GROUP BY day"
    return dict.fromkeys(days, 0) | dict(connection.execute(query).fetchall())


def usage(connection: Connection, layer: str, days: Collection[dt.date]) -> dict[dt.date, dict[str, float]]:
    """For each day of a layer of figures, its total in each unit and its mean measured share.

    Of energy trees only the roots are summed, since they hold the other nodes. Only energy is summed over several
    series: cubic metres may be of gas in one and of water in the next.
    """
    figures = f"{tables.figures(layer, '1d').name} {_ROOTS * (layer == 'energydata')} WHERE {on_days(sorted(days))}"
    found: dict[dt.date, dict[str, float]] = defaultdict(dict)
    totals = f"""SELECT day, data_unit, sum(data_value), count(*) FROM {figures}
        AND additive AND data_value IS NOT NULL GROUP BY 1, 2
        QUALIFY row_number() OVER (PARTITION BY day ORDER BY count(*) DESC, data_unit) <= {MOST_UNITS}"""
    for day, unit, total, series in connection.execute(totals).fetchall():
        if series == 1 or (unit and units.is_energy(unit)):
            found[day][f"usage in {unit}" if unit else "usage"] = total
    shares = f"SELECT day, avg(measured_share) FROM {figures} AND measured_share IS NOT NULL GROUP BY day"
    for day, share in connection.execute(shares).fetchall():
        found[day]["measured share"] = share
    return found


def preview(connection: Connection, node: Node, day: dt.date | None) -> list[Row]:
    """A few rows of a day, or the newest of the whole table, with times on the project's clock."""
    table = node.table
    columns = f"* EXCLUDE ({identifier(table.time.name)})" if table.time else "*"
    choice = f"WHERE day = DATE '{day}'" if day else "ORDER BY local_time DESC" if table.time else ""
    return rows(connection, f"SELECT {columns} FROM {identifier(table.name)} {choice} LIMIT {PREVIEW_ROWS}")
