"""Chooses the columns of numbers that are readings, and says why each of the others is not."""

import re
import shlex
from typing import NamedTuple

import numpy as np

from meterlake.formats.header import fold
from meterlake.ingest.advice import stated
from meterlake.ingest.advice import vocabulary as words
from meterlake.ingest.advice.findings import NoReadingsError, UnsettledError
from meterlake.ingest.advice.labels import Labels, is_id
from meterlake.ingest.advice.table import Column, Table
from meterlake.ingest.advice.timing import Timing, other_times, repeats_calendar
from meterlake.ingest.advice.values import Value

_MOST_CODES = 5


def is_reading_before(column: Column) -> bool:
    return column.says(words.PREVIOUS) and (column.says(words.REGISTER) or column.says(words.CUMULATIVE))


def _names_a_quantity(column: Column) -> bool:
    kinds = (words.VALUE, words.USAGE, words.POWER, words.LEVEL, words.STATE, words.REGISTER, words.CUMULATIVE)
    return bool(stated.unit_in(column.name)) or (any(map(column.says, kinds)) and not column.says(words.CODE))


def _is_code(column: Column) -> bool:
    """Whether `column` looks like codes: a few whole numbers, under a header that names no quantity."""
    texts = column.filled.to_pylist() if len(column.filled) <= _MOST_CODES else [""]
    recur = len(column.codes) >= 2 * len(texts) or all(len(text) == 1 for text in texts)
    return all(map(str.isdecimal, texts)) and recur and not _names_a_quantity(column)


class _Beside(NamedTuple):
    """Whether the table's numeric columns include a current register reading, and a column named as a quantity."""

    later_reading: bool
    named_quantity: bool


def _why_not_readings(column: Column, table: Table, timing: Timing, beside: _Beside) -> str:
    if other := other_times(column, timing, table):
        return f"it has its own times; load it with --time {other.index + 1} --value {column.index + 1}"
    is_measured = bool(stated.unit_in(column.name))
    if re.search(r"(?i)(/| per )\s*([km]wh|m3|m³|therm)", column.name):
        return "a price or factor per unit"
    may_be_money = column.says(words.MAYBE_MONEY) and not (is_measured or column.says(words.LEVEL))
    if (column.says(words.MONEY) or may_be_money) and not column.says(words.BALANCE):
        return "money"
    if is_reading_before(column) and beside.later_reading:
        return "the reading before"
    if is_measured:
        return ""
    if column.says(words.STATUS):
        return "a status"
    if not column.says(words.USAGE) and (column.says(words.CALENDAR) or repeats_calendar(column, timing.start)):
        return "part of the calendar"
    if beside.named_quantity and _is_code(column):
        return "a code"
    if column.index == 0 and len(column.filled) == table.rows > 2 and np.all(np.diff(column.numbers(".")) == 1):
        return "a row number"
    return ""


def find(table: Table, timing: Timing, labels: Labels, notes: list[str]) -> list[Value]:
    """Return the columns of `table` that hold readings, and add to `notes` why other numbers were left out."""
    if timing.curves:
        names = [curve.name or curve.columns[0].context for curve in timing.curves]
        if len(set(names)) < len(names) or not all(names):
            names = [f"{name or 'value'}_{number}" for number, name in enumerate(names, 1)]
        funcids = [re.sub(r"[:=]", "_", name) for name in names] if len(names) > 1 else [""]
        return [Value(curve.columns, [], funcid=funcid) for curve, funcid in zip(timing.curves, funcids, strict=True)]
    found, left_out = [], []
    numeric = [one for one in table.columns if one.is_numeric and one not in timing.used]
    dials = (one for one in numeric if one.says(words.REGISTER) or one.says(words.CUMULATIVE))
    beside = _Beside(any(not one.says(words.PREVIOUS) for one in dials), any(map(_names_a_quantity, numeric)))
    for column in table.columns:
        if column in (*timing.used, *labels.columns) or is_id(column, timing):
            continue
        if column.says(words.MULTIPLIER):
            continue
        if reason := _why_not_readings(column, table, timing, beside):
            left_out.append(f"{column.title} ({reason})")
        else:
            found.append(Value([column], []))
    notes += [f"Left out: {', '.join(left_out)}."] if left_out else []
    if not found:
        besides = f" besides {', '.join(left_out)}" if left_out else ""
        raise NoReadingsError(f"No column holds numbers{besides}. Name the readings with --time COL --value COL.")
    return found


def check_one_table(values: list[Value], timing: Timing) -> None:
    """Raise UnsettledError if a second header among the rows begins another series, such as export below import."""
    is_read = timing.start.is_read
    between = np.flatnonzero(~is_read[: len(is_read) - np.argmax(is_read[::-1])])
    for column in (value.columns[0] for value in values if value.columns[0].name):
        for text in column.texts.take(np.unique(column.codes[between])).to_pylist():
            if re.match(r"[^\W\d]", text) and text in words.USAGE and fold(text) != fold(column.name):
                raise UnsettledError(
                    f'Below {column.title} another table begins, headed "{text}". Which do you want? Load one at a '
                    f"time, with --sheet {shlex.quote(column.name)} or --sheet {shlex.quote(text)}."
                )
