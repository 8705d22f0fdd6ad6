"""Finds the columns that label a row: its building, its meter, its quantity and its unit."""

import re
import shlex
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow.compute as pc

from meterlake.config.mapping import Mapping
from meterlake.core.clock import DAY, HOUR
from meterlake.formats import numbers
from meterlake.formats.header import fold
from meterlake.frames.arrays import Array
from meterlake.ingest.advice import stated
from meterlake.ingest.advice import vocabulary as words
from meterlake.ingest.advice.findings import UnsettledError
from meterlake.ingest.advice.table import Column, Table
from meterlake.ingest.advice.timing import Timing
from meterlake.ingest.advice.trial import Point
from meterlake.ingest.files.collisions import FEW_CORRECTIONS

_REPEATS_OF_ONE_SERIES = 0.05
"""Corrections and the hour that occurs twice repeat up to this share of the times. More mean several series."""
_RISES_OF_A_REGISTER = 6
"""Ids and usage do not rise this often without once falling."""
_MOST_TEXTS = 50
"""A column with more distinct texts is not one of units, quantities or quality marks."""


@dataclass
class Labels:
    """The columns of a table that say which series each row belongs to, and in which unit it is."""

    meter: Column | None = None
    splits: list[Column] = field(default_factory=list)
    """The further columns that tell series apart."""
    unit: Column | None = None
    building: Column | None = None

    @property
    def columns(self) -> list[Column]:
        return [column for column in (self.building, self.meter, *self.splits, self.unit) if column]


def texts_of(column: Column) -> list[str]:
    return list(column.filled.to_pylist()) if len(column.filled) <= _MOST_TEXTS else []


def label_of(point: Point, column: Column) -> str:
    """Return the text of `column` that is part of the meter or funcid of `point`; empty if none is."""
    fitting = (text for text in column.filled.to_pylist() if text == point.meter or f"_{text}_" in f"{point.funcid}_")
    return str(max(fitting, key=len, default=""))


def _moves_one_way(values: Array, time: Array, series: Array) -> bool:
    """Whether each series only ever rises with time, and does so often enough to be a register."""
    known = np.flatnonzero(~np.isnan(values))
    order = known[np.lexsort((time[known], series[known]))]
    steps = np.diff(values[order])[np.diff(series[order]) == 0]
    return bool(np.all(steps >= 0) and np.count_nonzero(steps) >= _RISES_OF_A_REGISTER)


def _parts_registers(column: Column, others: Labels, table: Table, timing: Timing) -> bool:
    """Whether `column` tells apart interleaved registers: each only rises, but together they go up and down."""
    if not texts_of(column) or timing.curve:
        return False
    together = _joint(others, table.rows)
    apart, time = _with(together, column), timing.start.value
    dials = (one for one in table.columns if one.is_numeric and one is not column and one not in timing.used)
    return any(
        _moves_one_way(values, time, apart) and not _moves_one_way(values, time, together)
        for values in (dial.numbers(decimal) for dial in dials for decimal in ".,")
    )


def is_id(column: Column, timing: Timing) -> bool:
    """Whether `column` holds labels or ids and not measurements, even if they are written in digits."""
    if not column.is_numeric:
        return True
    if stated.unit_in(column.name) or not column.mostly(lambda cell: re.fullmatch(r"\d[\d.]*|.*[eE]\+\d+", cell)):
        return False
    one_series = np.zeros(len(column.codes), int)
    if not _repeats(timing.start.value) and _moves_one_way(column.numbers("."), timing.start.value, one_series):
        return column.says(words.ID)  # "Gas meter" also heads a register
    recurs = 2 * len(column.filled) <= len(column.codes) or len(column.filled) == 1
    is_whole = column.mostly(str.isdecimal)
    is_named = any(map(column.says, (words.METER, words.ID, words.CHANNEL, words.BUILDING)))
    is_long = column.mostly(lambda cell: re.fullmatch(r"\d{10,}|0\d{3,}", cell))
    if column.says(words.USAGE) and not column.says(words.METER):
        return False
    return (recurs and (is_long or (is_named and is_whole))) or (is_whole and column.says(words.ID))


def _with(key: Array, column: Column) -> Array:
    return np.unique(key * len(column.texts) + column.codes, return_inverse=True)[1]


def _repeats(key: Array) -> int:
    return int((np.diff(np.sort(key)) == 0).sum())  # many times as fast as np.unique


def _names_quantities(column: Column) -> bool:
    """Whether `column` labels rows of different quantities, such as import and export, which must not be summed."""
    texts = texts_of(column) if len(column.filled) == len(column.texts) or column.says(words.CHANNEL) else []
    units = {stated.unit_in(text) for text in texts} - {""}
    return len({text in words.OUTWARD for text in texts}) > 1 or len(units) > 1


def _is_unit_column(column: Column) -> bool:
    texts = texts_of(column)
    are_units = all(stated.unit_in(text) and len(text) <= len("kilowatt-hours") and " " not in text for text in texts)
    is_named = column.says(words.UNIT) and not column.says(words.TIME) and not column.says(words.MONEY)
    if not texts or column.is_numeric:
        return False
    # "Unit" also heads a column of flats or machines.
    return (is_named and any(map(stated.unit_in, texts))) or (are_units and max(map(len, texts)) > 1)


def _building(columns: list[Column], timing: Timing) -> Column | None:
    named = (column for column in columns if column.says(words.BUILDING))
    return next((one for one in named if not numbers.is_empty(one.texts)[one.codes[timing.start.is_read]].any()), None)


def find(table: Table, timing: Timing, given: Mapping) -> Labels:
    """Choose the label columns of `table`: enough of them that each series has one row for each time."""

    def named(reference: str) -> Column | None:
        fitting = (one for one in table.columns if fold(reference) in (fold(one.name), str(one.index + 1)))
        return next(fitting, None) if reference else None

    taken = {*timing.used, *timing.curve}
    free = [column for column in table.columns if column not in taken and is_id(column, timing)]
    labels = Labels(unit=named(given.unit_column) or next(filter(_is_unit_column, free), None))
    labels.building = named(given.building_column) or (None if given.building else _building(free, timing))
    free = [column for column in free if not column.says(words.STATUS) and not column.says(words.MONEY)]
    rows = timing.start.is_read
    key = np.unique(timing.start.value, return_inverse=True)[1]
    chosen = (given.meter, given.funcid, *given.meter_suffix, *given.funcid_suffix)
    for column in filter(None, (timing.period, labels.building, *map(named, chosen))):
        key = _with(key, column)
        free = [one for one in free if one is not column]
    wants_meter = not (given.meter or given.meter_id or given.wide == "meters")
    ids = [one for one in free if not numbers.is_empty(one.texts)[one.codes[rows]].any()]
    ids = [one for one in ids if 2 * len(one.filled) <= table.rows or len(one.filled) == 1 or _repeats(key[rows])]
    ids = [one for one in ids if len(one.filled) > 1 or not one.says(words.RESOLUTION)]
    meters = [one for one in ids if one.says(words.METER)]
    meters = meters or [one for one in ids if one.says(words.ID) and len(one.filled) < table.rows]
    if wants_meter and meters:
        labels.meter = min(reversed(meters), key=lambda one: _repeats(_with(key, one)[rows]))
        key = _with(key, labels.meter)
    free = [one for one in free if one is not labels.meter and len(one.texts) > 1]
    is_unique = not _repeats(key[rows])
    for column in (one for one in free if 2 * len(one.filled) <= table.rows or _names_quantities(one)):
        is_new = _repeats(_with(_joint(labels, table.rows), column)) < _repeats(_joint(labels, table.rows))
        is_telling = _names_quantities(column) or (is_unique and _parts_registers(column, labels, table, timing))
        if column is not labels.unit and is_new and is_telling:
            labels.splits.append(column)
            key = _with(key, column)
    free = [one for one in free if 2 * len(one.filled) <= table.rows or one.says(words.ID)]
    while free and (left := _repeats(key[rows])):
        is_systematic = left > _REPEATS_OF_ONE_SERIES * rows.sum()
        best = min(free, key=lambda one: (_repeats(_with(key, one)[rows]), one is labels.unit, len(one.texts)))
        still = _repeats(_with(key, best)[rows])
        if is_systematic and still > left * (1 - _REPEATS_OF_ONE_SERIES):
            break
        if not is_systematic and (still or left <= FEW_CORRECTIONS or best.says(words.CALENDAR)):
            break
        key = _with(key, best)
        is_quantity = best.says(words.CHANNEL) or any(text in words.USAGE for text in texts_of(best))
        if wants_meter and not labels.meter and best in ids and best is not labels.unit and not is_quantity:
            labels.meter = best
        else:
            labels.splits.append(best)
    return labels


def _joint(labels: Labels, rows: int) -> Array:
    """Return for each of the `rows` a number that identifies its series under `labels`."""
    key = np.zeros(rows, np.int64)
    for column in filter(None, (labels.building, labels.meter, *labels.splits)):
        key = _with(key, column)
    return key


def check_summaries(labels: Labels, table: Table, timing: Timing, but_last: bool = False) -> None:
    """Raise UnsettledError if some rows span other rows of their series, as a quarter's total spans its hours.

    Such usage would be counted twice. With `but_last`, the last row alone is allowed to be such a total.
    """
    start, end = timing.start, timing.end
    if not end or timing.curve or not (is_read := start.is_read & end.is_read).any():
        return
    length = end.value - start.value
    is_long = is_read & (length >= max(DAY - HOUR, 2 * np.median(length[is_read])))
    is_short = is_read & ~is_long & (length > 0)
    key = _joint(labels, table.rows) * table.rows + np.unique(start.value, return_inverse=True)[1]
    if not np.isin(key[is_long], key[is_short]).any():
        return
    if but_last and np.flatnonzero(is_long).tolist() == [table.rows - 1]:
        return
    remedy = "Leave them out with --where COL!=TEXT or --skip-footer."
    for column in table.columns:
        kept = np.unique(column.codes[is_short])
        if len(kept) == 1 and kept[0] not in column.codes[is_long]:
            condition = f"{column.reference}={column.texts[int(kept[0])]}"
            remedy = f"For the shorter ones, add --where {shlex.quote(condition)}."
    raise UnsettledError(f"{is_long.sum():,} row(s) span the time of other, shorter rows. Which do you want? {remedy}")


def with_labels(mapping: Mapping, labels: Labels, table: Table) -> Mapping:
    if labels.building:
        mapping = replace(mapping, building_column=labels.building.reference)
    if labels.meter:
        is_quoted = pc.match_substring_regex(labels.meter.filled, r"^'[\w-]*\d[\w-]*'?$").true_count
        trim = mapping.meter_trim or ("'" if is_quoted else "")
        mapping = replace(mapping, meter=labels.meter.reference, meter_trim=trim)
    elif not (mapping.meter or mapping.meter_id or mapping.wide == "meters"):
        unquoted = (text.strip("'") for text in table.stated(words.METER))
        ids = (text for text in unquoted if re.fullmatch(r"[\w-]*\d{4}[\w-]*", text))
        mapping = replace(mapping, meter_id=next(ids, ""))
    mapping = replace(mapping, funcid_suffix=(*mapping.funcid_suffix, *(one.reference for one in labels.splits)))
    if labels.unit and len(labels.unit.filled) > 1 and not mapping.unit:
        mapping = replace(mapping, unit_column=labels.unit.reference)
    return mapping
