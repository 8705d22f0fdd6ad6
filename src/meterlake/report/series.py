"""What comes from the lake's large tables: curves with their marks, and the files and lines behind each day."""

import datetime as dt
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from meterlake.core import units
from meterlake.core.clock import DAY, HOUR, MINUTE, to_datetime
from meterlake.frames.arrays import Array, to_significant_digits
from meterlake.frames.calendar import midnight
from meterlake.query.reader import rows
from meterlake.report.book import Book
from meterlake.report.lists import Lists, among, by_owner, empty
from meterlake.report.period import Days
from meterlake.storage import tables
from meterlake.storage.schema import Row
from meterlake.storage.views.catalog import identifier, literal

DIGITS = 4
"""A curve's values are rounded to so many significant digits. The totals are not."""
MOST_MARKS = 500
MOST_FILES = 2000


def slot_edges(book: Book, days: Days) -> Array:
    begin, last = (midnight(day, book.calendar.zone) for day in (days.first, days.last))
    return book.calendar.edges(book.snapshot.state.grid, begin, last)


def _clock(book: Book, edges: Array) -> dict[int, list[int]]:
    """For each day on which the clocks change, by its place in the period, the wall-clock minute of each slot."""
    starts = book.calendar.edges("1d", int(edges[0]), int(edges[-1]) - 1)
    found = {}
    for place in np.flatnonzero(np.diff(starts) != DAY).tolist():
        slots = edges[(edges >= starts[place]) & (edges < starts[place + 1])]
        times = (to_datetime(slot, book.calendar.zone) for slot in slots.tolist())
        found[place] = [60 * time.hour + time.minute for time in times]
    return found


def _chosen(subjects: Sequence[Row], layer: str) -> str:
    """An SQL join that keeps these subjects' rows, in a form that lets DuckDB skip the files of others."""
    building, sign, part = (column.name for column in tables.LAYER_KEYS[layer])
    ids = among([subject["id"] for subject in subjects])
    keys = f"SELECT id, building, sign AS {sign}, part AS {part} FROM subject WHERE id IN {ids}"
    first, last = (literal(bound(subject["sign"] for subject in subjects)) for bound in (min, max))
    return f"JOIN ({keys}) USING ({building}, {sign}, {part}) WHERE {sign} BETWEEN {first} AND {last}"


def _marks(book: Book, days: Days, ids: Sequence[int]) -> Lists:
    """The events and anomalies of each subject's points. Those of a formula of many points would hide its curve."""
    few = f"FROM reach WHERE id IN {among(ids)} QUALIFY count(*) OVER (PARTITION BY id) <= 50"
    points = rows(book.connection, f"FROM subject WHERE id IN (SELECT point FROM ({few}))")
    if not points:
        return defaultdict(empty)
    begin, end = f"local_midnight(DATE '{days.first}')", f"local_midnight(DATE '{days.last}' + 1)"
    query = f"""
        SELECT below.id AS owner, layer, building, sign, part, name, kind, since, until, is_anomaly, detail, code, facts
        FROM (
            SELECT id, kind, local_time AS since, timezone(lake_zone(), time_end) AS until, false AS is_anomaly,
                if(code IS NULL, detail, NULL) AS detail, code, facts
            FROM events {_chosen(points, "servicedata")} AND time < {end} AND coalesce(time_end, time) >= {begin}
            UNION ALL
            SELECT id, kind, day, last_day + 1, true, NULL, code, facts FROM episode
            WHERE day <= '{days.last}' AND last_day >= '{days.first}'
        ) AS mark
        JOIN ({few}) AS below ON point = mark.id JOIN subject ON subject.id = mark.id"""
    return by_owner(book.connection, query, "NOT is_anomaly, since - until, since, sign, kind", MOST_MARKS)


def curves(book: Book, days: Days, ids: Sequence[int]) -> dict[int, Row]:
    """Each slot of the base grid: usage as its rate, such as kW, or else the value itself."""
    grid, edges = book.snapshot.state.grid, slot_edges(book, days)
    subjects = rows(book.connection, f"FROM subject WHERE id IN {among(ids)} AND layer LIKE '%data' ORDER BY id")
    place = np.array([subject["id"] for subject in subjects])
    values = np.full((len(subjects), len(edges) - 1), np.nan)
    is_estimate = np.zeros(values.shape, np.int8)
    is_rate = np.array([subject["measure"] == "usage" and grid != "1d" for subject in subjects])
    for layer in {subject["layer"] for subject in subjects}:
        chosen = _chosen([subject for subject in subjects if subject["layer"] == layer], layer)
        found = book.connection.execute(
            f"""SELECT id, epoch_us(data_time) AS time, data_value, coverage, flag_passed_on(data_flag) > 0 AS flagged
            FROM {identifier(f"{layer}_{grid}")} {chosen} AND day BETWEEN '{days.first}' AND '{days.last}'
                AND coverage > 0 AND data_value IS NOT NULL"""
        ).fetchnumpy()
        line, slot = np.searchsorted(place, found["id"]), np.searchsorted(edges, found["time"])
        # Only a point's partial slot is short of time. A formula's may be short of an operand, and is not scaled up.
        hours = np.diff(edges)[slot] / HOUR * (found["coverage"] if layer == "servicedata" else 1)
        values[line, slot] = to_significant_digits(found["data_value"] / np.where(is_rate[line], hours, 1), DIGITS)
        is_estimate[line, slot] = found["flagged"]
    clock, marks = _clock(book, edges), _marks(book, days, ids)
    return {
        subject["id"]: {
            "first": days.first,
            "last": days.last,
            "minutes": 24 * 60 if grid == "1d" else int(np.diff(edges).max()) // MINUTE,
            "clock": clock,
            "unit": units.demand_unit(subject["unit"] or "") if is_rate[line] else subject["unit"],
            "values": values[line],
            "estimated": np.flatnonzero(np.diff(is_estimate[line], prepend=0, append=0)).reshape(-1, 2),
            "marks": marks[subject["id"]],
        }
        for line, subject in enumerate(subjects)
    }


def files(book: Book, days: Days, ids: Sequence[int]) -> Lists:
    """For each point, the lines that each delivery gave on each day, out to the readings beside the period."""
    points = rows(book.connection, f"FROM subject WHERE id IN {among(ids)} AND layer = 'servicedata'")
    if not points:
        return defaultdict(empty)
    margin = dt.timedelta(days=7, seconds=2 * max(point["collect_cycle"] or 0 for point in points))
    query = f"""
        SELECT sent.*, name AS file FROM (
            SELECT id AS owner, day, delivery_id, count(*) AS readings, min(line) AS first_line, max(line) AS last_line,
                arg_min(line, receivetime) AS opening_line, arg_max(line, receivetime) AS closing_line,
                min(receivetime) AS _since
            FROM original {_chosen(points, "servicedata")}
                AND day BETWEEN '{days.first - margin}' AND '{days.last + margin}'
            GROUP BY id, day, delivery_id
            QUALIFY day BETWEEN coalesce(max(day) FILTER (day < '{days.first}') OVER (PARTITION BY id), day)
                AND coalesce(min(day) FILTER (day > '{days.last}') OVER (PARTITION BY id), day)
        ) AS sent
        JOIN (SELECT delivery_id, name FROM deliveries) USING (delivery_id)"""
    return by_owner(book.connection, query, "_since, delivery_id", MOST_FILES)
