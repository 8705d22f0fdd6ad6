"""Puts an offer into words: each point with its type, unit, span and total, so that a person can check it."""

import unicodedata

import numpy as np

from meterlake.core import units
from meterlake.core.clock import DAY, HOUR, MINUTE, SECOND, to_datetime
from meterlake.core.data_types import MEANS, STATES, DataType
from meterlake.ingest.advice.behaviour import without_dropouts
from meterlake.ingest.advice.findings import Offer
from meterlake.ingest.advice.table import Table
from meterlake.ingest.advice.trial import Point

_POINTS_SHOWN = 20
_COLUMNS_SHOWN = 12
_MEANINGS = {
    DataType.ACC: "a rising register",
    DataType.NET: "a register that also runs backward",
    DataType.RESETTING: "a counter that starts again from zero",
    DataType.PREPAID: "a falling balance",
    DataType.INTERVAL: "usage in each interval, or in kW its mean power",
    DataType.INST: "a level, which is not summed",
    DataType.INAC: "power that is integrated",
    DataType.BOOLV: "on or off",
}


def total(point: Point) -> float:
    """Return the usage that the readings of `point` show, before any validation; for a level, their mean."""
    kind = point.series.type
    is_last = np.diff(point.time, append=point.time[-1] + 1) > 0
    time, values = point.time[is_last], point.values[is_last]
    if kind in (*MEANS, *STATES):
        return float(values.mean())
    if kind == DataType.INTERVAL:
        return float(values.sum()) * (point.cycle / HOUR if units.is_rate(unit_of(point)) else 1)
    if kind == DataType.INAC:
        between = values[:-1] if point.is_held else (values[1:] + values[:-1]) / 2
        return float(np.sum(between * np.diff(time)) / HOUR)
    if kind == DataType.PREPAID:
        return float(-np.minimum(np.diff(values), 0).sum())
    values = values if kind == DataType.RESETTING else without_dropouts(values)
    steps = np.diff(values)
    if kind == DataType.NET:
        return float(steps.sum())
    restarts = steps < 0 if kind == DataType.RESETTING else values[1:] < values[:-1] / 2
    before = np.maximum(values[:-1][restarts], 1)
    to_rollover = 10 ** np.ceil(np.log10(before)) - before
    rolled = to_rollover[to_rollover <= steps.max(initial=0)].sum() if kind != DataType.RESETTING else 0
    return float(np.where(restarts, values[1:], steps).sum() + rolled)


def unit_of(point: Point) -> str:
    return point.series.unit or point.unit


def _cycle(length: int) -> str:
    """Format the duration `length` in the largest unit that fits.

    >>> _cycle(15 * MINUTE), _cycle(DAY), _cycle(0)
    ('15min', '1d', '')
    """
    sizes = ((DAY, "d"), (HOUR, "h"), (MINUTE, "min"), (SECOND, "s"))
    return next((f"{length / size:.3g}{name}" for size, name in sizes if length >= size), "")


def _row(point: Point, zone: str) -> list[str]:
    kind, unit = point.series.type, unit_of(point)
    first, last = (f"{to_datetime(int(time), zone):%Y-%m-%d %H:%M}" for time in point.time[[0, -1]])
    figure = f"{total(point) * point.multiplier:,.3f}".rstrip("0").rstrip(".")
    figure = f"{'mean ' * (kind in (*MEANS, *STATES))}{figure} {units.of_figures(unit, kind) or ''}"
    name = f"{point.meter}/{point.funcid}"
    return [name, kind, unit or "?", f"{len(point.time):,}", _cycle(point.cycle), first, last, figure]


def _aligned(rows: list[list[str]]) -> list[str]:
    def width(text: str) -> int:
        return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in text)

    widths = [max(map(width, cells)) for cells in zip(*rows, strict=True)]
    padded = ([cell + " " * (most - width(cell)) for cell, most in zip(row, widths, strict=True)] for row in rows)
    return ["  " + "  ".join(cells).rstrip() for cells in padded]


def found(table: Table, names_sheet: bool) -> str:
    """Return the sentence that says which format and columns were found in `table`."""
    shown = [f"{column.index + 1} {column.name}".strip() for column in table.columns[:_COLUMNS_SHOWN]]
    where = f'sheet "{table.sheet.name}" with ' if names_sheet else ""
    more = ", …" * (len(table.columns) > _COLUMNS_SHOWN)
    columns = f"the columns {', '.join(shown)}{more}" if shown else "no rows"
    return f"Found {table.sheet.format}, {where}{columns}."


def offered(offer: Offer, command: str) -> list[str]:
    """Return the lines that present `offer`. The last is `command` with the options that would load the file."""
    trial = offer.trial
    points = trial.points
    rows = [_row(point, trial.zone) for point in points[:_POINTS_SHOWN]]
    kinds = dict.fromkeys(DataType(point.series.type) for point in points)
    lines = [
        f"Tried on {'all' if trial.is_whole else 'its first'} {trial.rows:,} rows, with times in {trial.zone}:",
        *_aligned([["point", "type", "unit", "readings", "every", "first", "last", "total"], *rows]),
    ]
    if len(points) > _POINTS_SHOWN:
        lines.append(f"  and {len(points) - _POINTS_SHOWN:,} more points")
    if meanings := [f"{kind} is {_MEANINGS[kind]}" for kind in kinds if kind in _MEANINGS]:
        lines.append("; ".join(meanings) + ".")
    if any(not unit_of(point) and point.series.type not in (*MEANS, *STATES) for point in points):
        lines.append("The file states no unit where ? stands. Add it with --unit; mean power needs --unit kW or W.")
    return [*lines, *offer.notes, "If that is right, run:", f"  {command} {offer.mapping.to_flags()}"]
