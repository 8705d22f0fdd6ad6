"""Gives instants to periods that are numbered from 1 within a date.

They count the time that has passed since the day began, so a day on which the clocks change has 23 or 25 hours of them.
"""

import numpy as np

from meterlake.core.clock import DAY, HOUR, to_datetime
from meterlake.core.errors import DeliveryError
from meterlake.formats import times
from meterlake.formats.day_columns import period_number
from meterlake.formats.layout import Layout, Series
from meterlake.formats.sheet import Block, distinct
from meterlake.frames.arrays import Array

_NO_NUMBER = -1
"""A cell such as "Total". Its row is quarantined."""
_NOT_A_PERIOD = 0
"""A cell such as 0, 3B or 01:00. The file counts in another way, so its other rows cannot be trusted either."""
_LAST_DAY = 200 * 365 * DAY
"""Later dates are mistakes, and some of them are beyond the calendar."""


def _number(text: str) -> int:
    return period_number(text) or (_NOT_A_PERIOD if any(map(str.isdigit, text)) else _NO_NUMBER)


def _dates(stamps: times.Times, zone: str) -> Array:
    """Midnight on the wall clock. An instant at midnight UTC stands for that date, and any other for the local one."""
    dates = np.where((stamps.value > 0) & (stamps.value < _LAST_DAY), stamps.value // DAY * DAY, times.UNREADABLE)
    zoned = stamps.absolute & (dates != times.UNREADABLE) & (stamps.value != dates)
    instants, index = np.unique(stamps.value[zoned], return_inverse=True)
    local = np.array([to_datetime(instant, zone).date() for instant in instants.tolist()], "M8[D]")
    dates[zoned] = local.astype(np.int64)[index] * DAY
    return dates


def _from_clock_hours(numbers: Array, start: Array, day_length: Array, zone: str) -> Array:
    """Some files give each hour the clock time of its end: 1, 3, 4 … 24 on the short day, and 1, 2, 2 … 24 on the long.

    Where a day's rows are just that, for each of their series, they get their numbers in the day.
    """
    numbers = numbers.copy()
    for begin in np.unique(start[(day_length != DAY) & (day_length % HOUR == 0) & (start > 0)]).tolist():
        rows = np.flatnonzero(start == begin)
        count = int(day_length[rows[0]] // HOUR)
        at = [to_datetime(begin + hour * HOUR, zone).hour for hour in range(count + 1)]
        for clock in ([hour or 24 for hour in at[1:]], [hour + 1 for hour in at[:-1]]):
            if len(rows) % count == 0 and np.array_equal(numbers[rows], np.tile(clock, len(rows) // count)):
                numbers[rows] = np.tile(np.arange(1, count + 1), len(rows) // count)
                break
    return numbers


class NumberedPeriods:
    """The periods of one block. `stamps` has an instant for each row, to which a column's offset is added."""

    def __init__(self, block: Block, layout: Layout, dates: times.Times, date_index: Array) -> None:
        self.block = block
        self.layout = layout
        midnights = _dates(dates, layout.zone)
        local = np.zeros(len(midnights), bool)
        start, end = (times.localize(times.Times(midnights + days, local), layout.zone)[0] for days in (0, DAY))
        self._day_length = (end - start)[date_index]
        self._readable = (midnights != times.UNREADABLE)[date_index]
        self._stamp_shift = layout.period_length if layout.mapping.stamp == "end" else 0
        self._elapsed = np.zeros(len(date_index), np.int64)
        if layout.period is not None:
            texts, index = distinct(block.columns[layout.period])
            numbers = np.array([_number(text) for text in texts.to_pylist()], np.int64)[index]
            self._readable &= numbers != _NO_NUMBER
            if layout.period_length == HOUR and layout.rules.infers_clock_changes:
                numbers = _from_clock_hours(numbers, start[date_index], self._day_length, layout.zone)
            self._elapsed = (numbers - 1) * layout.period_length + self._stamp_shift
        instants = np.where(self._readable, start[date_index] + self._elapsed, times.UNREADABLE)
        self.stamps = times.Times(instants, np.ones(len(instants), bool))

    def within_day(self, series: Series, values: Array) -> Array:
        """Which rows' periods exist. One that does not may be padded with 0; any other value refuses the file."""
        begin = self._elapsed + series.offset - self._stamp_shift
        too_late = begin + self.layout.period_length > self._day_length
        outside = self._readable & ((begin < 0) | too_late)
        wrong = outside & ~np.isnan(values) & ((values != 0) | (begin < 0))
        if wrong.any():
            raise self._refusal(int(wrong.argmax()), series)
        return ~outside

    def _refusal(self, row: int, series: Series) -> DeliveryError:
        layout, columns = self.layout, self.block.columns
        period = layout.names[series.column] if layout.period is None else columns[layout.period][row].as_py()
        count = self._day_length[row] // layout.period_length
        cause = f'{columns[layout.time[0]][row]} has the periods 1 to {count} in {layout.zone}, and no "{period}"'
        remedy = (
            "Check --period-length. If the file ignores summer time, give a fixed --timezone, such as Etc/GMT-1 for"
            " UTC+1. Times of day go in a second --time."
        )
        return DeliveryError(cause, f"column {(series.column if layout.period is None else layout.period) + 1}", remedy)
