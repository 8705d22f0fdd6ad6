"""Works out which columns say when a reading was taken, and how they are to be read."""

import re
from dataclasses import dataclass, field, replace
from itertools import dropwhile, takewhile

import numpy as np
import pyarrow.compute as pc

from meterlake.config.mapping import Mapping
from meterlake.core.clock import DAY, HOUR, MINUTE, SECOND, to_datetime
from meterlake.formats import day_columns, months, numbers, times
from meterlake.frames.arrays import Array
from meterlake.ingest.advice import curves, stated
from meterlake.ingest.advice import vocabulary as words
from meterlake.ingest.advice.curves import Curve
from meterlake.ingest.advice.findings import NoReadingsError, UnsettledError
from meterlake.ingest.advice.table import Column, Table, is_clock, is_time

UNSURE = "unsure"
"""What `why_stamped_at_end` returns if the times could name either the start or the end of their intervals.

Hours from 01:00 on the first of a month may also be a UTC month in Europe, and a day's end date may be that day.
"""
_MOST = 0.9
"""A rule about rows holds if it does for this share; the rest may be footers, gaps and clock changes."""
_EVEN = 1.5
"""Steps are even if none is this many times another. Months and bills vary by less."""
_LONGEST_FOOTER = 20
_SHORTEST_BILL = 20 * DAY
_ZONE_LABEL = words.Words("time ?zone|tz|zeitzone|tijdzone|fuseau", "时区")


@dataclass
class Moment:
    """Each row's time, read from one column, from a date and a clock column, or from year, month and so on."""

    columns: tuple[Column, ...]
    order: str = ""
    """The order of day and month, where the reader cannot tell it."""

    def __post_init__(self) -> None:
        order = self.order or times.settle_order(times.unordered_dates(self.columns[0].texts)) or "dmy"
        dates, *clock = self.columns
        if len(self.columns) >= times.DATE_PARTS or self.is_year_and_month:
            found, index = times.read_columns([one.texts.take(one.codes) for one in self.columns], order, epochs=False)
            found, clock = found.take(index), []
        else:
            found = times.read(dates.starts, order).take(dates.codes)
        self.is_read: Array = found.value != times.UNREADABLE
        self.value: Array = np.where(self.is_read, found.value, 0)
        self.is_absolute = bool(found.absolute.any())
        for column in clock:
            clocks = times.read_clock_column(column.starts).value[column.codes]
            self.is_read &= clocks != times.UNREADABLE
            self.value += np.where(self.is_read, clocks, 0)
        self.distinct: Array = np.unique(self.value[self.is_read])

    @property
    def is_year_and_month(self) -> bool:
        return len(self.columns) == 2 and all(map(Column.says, self.columns, words.DATE_PARTS))

    @property
    def is_month(self) -> bool:
        return self.is_year_and_month or (len(self.columns) == 1 and months.are_months(self.columns[0].examples))

    @property
    def name(self) -> str:
        return " ".join(column.name for column in self.columns)

    @property
    def references(self) -> tuple[str, ...]:
        return tuple(column.reference for column in self.columns)

    @property
    def cycle(self) -> int:
        return int(np.median(np.diff(self.distinct))) if len(self.distinct) > 1 else 0

    @property
    def is_end(self) -> bool:
        return self.columns[-1].says(words.END) and not self.columns[-1].says(words.START)

    @property
    def is_date(self) -> bool:
        return not np.any(self.distinct % DAY)


@dataclass
class Timing:
    """The columns that place a table's rows in time: a start, and perhaps an end, a period number or day curves."""

    start: Moment
    used: list[Column]
    """All columns that hold times, whether or not the mapping needs them."""
    end: Moment | None = None
    period: Column | None = None
    period_length: int = 0
    curves: list[Curve] = field(default_factory=list)
    """The value columns, if each is a time of day."""

    @property
    def curve(self) -> list[Column]:
        """The columns of all curves."""
        return [column for curve in self.curves for column in curve.columns]

    @property
    def has_periods(self) -> bool:
        """Whether each row says that it covers a period, as usage does."""
        return bool(self.end or self.period or self.start.columns[-1].holds_periods)


def _holds_times(column: Column, is_first: bool) -> bool:
    """Whether `column` holds dates or times.

    Many numbers could be Unix times or serial days, so a numeric column also needs a fitting header, or to be first.
    """
    if not column.mostly(is_time):
        return False
    if not column.is_numeric:
        return True
    is_named = column.says(words.TIME) and not (column.says(words.USAGE) or stated.unit_in(column.name))
    return is_named or (is_first and not column.says(words.METER) and not column.says(words.ID))


def _moments(dates: list[Column], clocks: list[Column], order: str) -> list[Moment]:
    found = [Moment((column,), order) for column in dates if not column.says(words.REVISED)]
    found = found or [Moment((column,), order) for column in dates]
    days = [one.columns[0] for one in found if one.is_date and not one.is_absolute]
    for clock in clocks if days else ():
        day = min(days, key=lambda one: (one.says(words.END) > clock.says(words.END), abs(clock.index - 1 - one.index)))
        found = [one for one in found if one.columns != (day,)] + [Moment((day, clock), order)]
    return found


def _is_end_of(start: Moment, end: Moment) -> bool:
    """Whether `end` holds the ends of the periods that begin at `start`.

    The same instant in two zones also differs by a fixed time, so headers or adjoining periods have to confirm it.
    """
    both = start.is_read & end.is_read
    length = (end.value - start.value)[both]
    if start.columns[0] is end.columns[0]:
        length %= DAY
    if not both.any() or stated.zone_in(start.name) != stated.zone_in(end.name) or start.is_end:
        return False
    if end.is_end:
        return bool(np.mean(length >= 0) >= _MOST)
    if start.is_absolute != end.is_absolute or "local" in words.plain(f"{start.name} {end.name}"):
        return False
    return bool(np.mean(length > 0) >= _MOST and np.mean(np.isin(end.distinct[:-1], start.distinct)) >= _MOST)


def _is_epoch_of(moment: Moment, column: Column) -> bool:
    """Whether `column` repeats the times of `moment` as Unix times, whatever its header says."""
    if not column.mostly(lambda cell: cell.isdecimal() and is_time(cell)):
        return False
    other = Moment((column,))
    return other.is_absolute and bool(np.mean(np.abs(other.value - moment.value) < DAY) >= _MOST)


def _from_parts(table: Table, clocks: list[Column]) -> Moment | None:
    """The time in a table with a column each for year, month and day."""
    named = (next((one for one in table.columns if one.says(part)), None) for part in words.DATE_PARTS)
    parts = tuple(filter(None, named))
    if len(parts) < times.DATE_PARTS:
        return None
    moment = Moment((*parts, *[one for one in clocks if not one.is_numeric][:1]))
    return moment if np.mean(moment.is_read) >= _MOST else None


def _from_year_and_month(table: Table) -> Moment | None:
    named = (next((one for one in table.columns if one.says(part)), None) for part in words.DATE_PARTS)
    year, month, day = named
    if not (year and month) or day:
        return None
    moment = Moment((year, month))
    return moment if 2 * moment.is_read.sum() > table.rows else None


def _with_clock_hours(table: Table, day: Moment) -> Moment:
    """Return `day` joined with the column of `table` that holds hours from 0 to 23, or `day` if there is none."""
    if len(day.distinct) == day.is_read.sum():
        return day
    for column in table.columns:
        if column in day.columns or not column.mostly(str.isdecimal) or stated.unit_in(column.name):
            continue
        hours = column.numbers(".")
        is_named = column.says(words.HOUR) or (column.says(words.TIME) and len(column.filled) == DAY // HOUR)
        if is_named and np.nanmin(hours) == 0 and 0 < np.nanmax(hours) < DAY // HOUR:
            minutes = [one for one in table.columns if one.says(words.MINUTE) and len(day.columns) > 1]
            return Moment((*day.columns, column, *minutes[:1]), day.order)
    return day


def _period(table: Table, day: Moment) -> tuple[Column | None, int]:
    """The column that numbers the hours or periods of each date, and their length."""
    for column in (one for one in table.columns if one not in day.columns):
        is_named = column.says(words.HOUR) or column.says(words.PERIOD)
        if not column.mostly(str.isdecimal) or len(column.filled) < 2 or stated.unit_in(column.name):
            continue
        number = column.numbers(".")
        last = int(np.nanmax(number))
        count = curves.periods_in_a_day(last)
        counts_up = np.mean(np.abs(np.diff(number)) == 1) >= _MOST
        if not (is_named or (count and counts_up)) or len(day.distinct) == day.is_read.sum():
            continue
        if np.nanmin(number) == 0:
            raise UnsettledError(
                f"{column.title} counts the periods of a date from 0, and --period counts from 1. "
                "Can you export it with clock times, such as 00:00?"
            )
        count = count or (24 if column.says(words.HOUR) and last < 24 else 0)
        return column, DAY // count if count else 0
    return None, 0


def _date_order(timing: Timing) -> str:
    """Return `dmy` or `mdy` for dates that can be read both ways, and "" for dates that show their own order.

    The end dates decide, or else the order under which the rows are evenly spaced. Raises UnsettledError otherwise.
    """
    start = timing.start
    dates = times.unordered_dates(start.columns[0].starts)
    if not dates or times.settle_order(dates) is not None:
        return ""
    if timing.end and (order := times.settle_order(dates | times.unordered_dates(timing.end.columns[0].texts))):
        return order
    steps = {order: np.diff(Moment(start.columns, order).distinct) for order in ("dmy", "mdy")}
    if len(dates) > 1 and (timing.curve or timing.period or (not start.is_date and start.cycle <= HOUR)):
        even = [order for order, step in steps.items() if step.max() <= DAY]
    else:
        even = [order for order, step in steps.items() if len(step) > 1 and step.max() <= _EVEN * step.min()]
    if len(even) != 1:
        raise UnsettledError(
            f"Is {min(dates)} day-first or month-first? No row shows which. Add --date-order dmy or --date-order mdy."
        )
    return even[0]


def find(table: Table, given: Mapping) -> Timing:
    """Find the time columns of `table`. Raises NoReadingsError if it has none."""
    dates = [column for column in table.columns if _holds_times(column, column is table.columns[0])]
    if any(not column.is_numeric for column in dates):
        dates = [column for column in dates if not column.is_numeric or column.says(words.TIME)]
    clocks = [column for column in table.columns if column not in dates and column.mostly(is_clock)]
    spans = [column for column in clocks if column.says(words.CALENDAR) and not column.says(words.HOUR)]
    times_of_day = [column for column in clocks if column not in spans and not column.says(words.REVISED)]
    moments = _moments(dates, times_of_day, given.date_order)
    if all(column.is_numeric for column in dates) and (joined := _from_parts(table, times_of_day)):
        dates, moments = list(joined.columns), [joined]
    if not moments and (joined := _from_year_and_month(table)):
        return Timing(joined, [*joined.columns, *clocks])
    if not moments:
        raise NoReadingsError("No column holds dates or times. Name them with --time COL --value COL.")
    epochs = [Moment((column,)) for column in table.columns if column not in dates and _is_epoch_of(moments[0], column)]
    dates += [one.columns[0] for one in epochs]
    moments += epochs
    most = max(len(one.distinct) for one in moments)
    moments = [one for one in moments if 2 * len(one.distinct) > most] or moments
    moments.sort(key=lambda one: (one.is_end, not one.is_absolute, not stated.zone_in(one.name)))
    starts = [one for one in moments if one.name in words.START and not one.is_end]
    start = (starts or moments)[0]
    end = next((one for one in moments if one is not start and _is_end_of(start, one)), None)
    timing = Timing(start, [*dates, *clocks], end)
    if start.is_date:
        rest = [column for column in table.columns if column.is_numeric and column not in timing.used]
        timing.curves = curves.find(rest, given.wide)
        if not timing.curve and not end:
            timing.start = _with_clock_hours(table, start)
            timing.used += timing.start.columns
        if not timing.curve and timing.start is start:
            timing.period, timing.period_length = _period(table, start)
            timing.used += [timing.period] if timing.period else []
    if not given.date_order and (order := _date_order(timing)):
        return find(table, replace(given, date_order=order))
    return timing


def footer_rows(timing: Timing, table: Table) -> int:
    """How many rows at the end have no time, as totals and remarks do."""
    count = int(np.argmax(timing.start.is_read[::-1]))
    if not 0 < count <= _LONGEST_FOOTER:
        return 0
    is_blank = np.all([numbers.is_empty(one.texts)[one.codes[-count:]] for one in table.columns], axis=0)
    return count - int(is_blank.sum())


def repeats_calendar(column: Column, start: Moment) -> bool:
    """Whether a column of numbers only gives each row's year, month or day again, whatever it is called."""
    if not column.mostly(str.isdecimal):
        return False
    days = (start.value // DAY).astype("M8[D]")
    months = days.astype("M8[M]")
    parts = [days.astype("M8[Y]").astype(int) + 1970]
    if len(column.filled) > 1:  # one small number may equal the month by chance
        parts += [months.astype(int) % 12 + 1, (days - months).astype(int) + 1]
    return any(np.mean(column.numbers(".") == part) >= _MOST for part in parts)


def other_times(column: Column, timing: Timing, table: Table) -> Column | None:
    """Return the time column of the side-by-side table that `column` is in, if its times differ from `timing`."""
    left = [one for one in table.columns if one.index < column.index]
    run = list(takewhile(timing.used.__contains__, dropwhile(lambda one: one not in timing.used, reversed(left))))
    dates = [one for one in reversed(run) if one.mostly(is_time)]
    start = timing.start.columns[0]
    if not dates or start in run or dates[0].texts.take(dates[0].codes).equals(start.texts.take(start.codes)):
        return None
    has_time, has_value = (~numbers.is_empty(one.texts)[one.codes] for one in (dates[0], column))
    is_shorter = has_time.sum() < _MOST * timing.start.is_read.sum() and not np.any(has_value & ~has_time)
    is_namesake = bool(start.name) and re.sub(r"[\W\d_]", "", dates[0].name) == re.sub(r"[\W\d_]", "", start.name)
    is_end = timing.end is not None and dates[0] in timing.end.columns
    return dates[0] if is_shorter or (is_namesake and not is_end) else None


def with_times(mapping: Mapping, timing: Timing, table: Table) -> Mapping:
    """The mapping with the options that place each row in time."""
    start = timing.start
    mapping = replace(mapping, time=start.references, date_order=mapping.date_order or start.order)
    if timing.period and not mapping.period:
        if not (timing.period_length or mapping.period_length):
            raise UnsettledError(
                f"How long is a period of {timing.period.title}? No date has a whole day of them. "
                f"Add --period {timing.period.index + 1} and its length, such as --period-length 30min."
            )
        length = mapping.period_length or timing.period_length // SECOND
        mapping = replace(mapping, period=timing.period.reference, period_length=length)
    if timing.curves and (curve := timing.curves[0]).is_numbered:
        stated_length = mapping.period_length or curve.period_length // SECOND or None
        mapping = replace(mapping, wide="times", period_length=stated_length)
    if not mapping.timezone and not start.is_absolute:
        in_header = [f"{column.name} {column.context}" for column in start.columns]
        in_columns = [one.examples[0] for one in table.columns if one.says(_ZONE_LABEL) and len(one.filled) == 1]
        in_titles = [" ".join(cells) for cells in table.above if re.search(r"(?i)times? .*\bin\b", " ".join(cells))]
        texts = (*in_header, *in_columns, *table.stated(_ZONE_LABEL), *in_titles)
        mapping = replace(mapping, timezone=next(filter(None, map(stated.zone_in, texts)), ""))
    return mapping


def needs_end(timing: Timing) -> bool:
    """Whether the mapping needs the end column, because the spacing of the starts does not give the rows' lengths."""
    if not timing.end:
        return False
    start, end = timing.start, timing.end
    length = (end.value - start.value)[start.is_read & end.is_read]
    if start.columns[0] is end.columns[0]:
        length %= DAY
    # An end such as 00:59 names the last minute.
    is_cycle = (length <= start.cycle) & (length >= start.cycle - MINUTE)
    return start.cycle > DAY or bool(np.mean(is_cycle) < _MOST)


def why_stamped_at_end(timing: Timing) -> str:
    """Return why the times seem to name the ends of their intervals: a phrase, "" if they do not, or `UNSURE`."""
    start = timing.start
    if timing.curve:
        names = [column.name for column in timing.curves[0].columns]
        return f"the columns run from {names[0]} to {names[-1]}" if day_columns.are_end_stamps(names) else ""
    if timing.has_periods:
        return ""
    if start.is_end and start.is_date and start.cycle == DAY:
        return UNSURE
    if start.is_end:
        return f'the header says "{start.columns[-1].name}"'
    if start.cycle >= _SHORTEST_BILL and start.name in words.BILL:
        return "a bill is for the time up to its date"
    return _ends_by_its_edges(start) if 0 < start.cycle <= HOUR else ""


def _ends_by_its_edges(start: Moment) -> str:
    """Like `why_stamped_at_end`, but judged by the first and last of the times in `start`.

    An export of whole days that is stamped at the end starts one interval after midnight.
    """
    column = start.columns[-1]
    if pc.match_substring_regex(column.texts, r"(^|[^\d:])24:00").true_count:
        return "its days end at 24:00"
    rows = np.flatnonzero(start.is_read)
    edges = rows[[0, -1] if np.median(np.sign(np.diff(start.value[rows]))) >= 0 else [-1, 0]]
    first, last = (start.value[edges] % DAY).tolist()
    if (first, last) == (0, DAY - start.cycle):
        return ""  # the file covers whole days, at least in UTC
    if start.is_absolute:
        written = [re.search(r"[T ](\d\d:\d\d)", cell) for cell in column.texts.take(column.codes[edges]).to_pylist()]
        if written[0] and written[1]:
            first, last = times.read_clock(written[0][1])[0], times.read_clock(written[1][1])[0]
    if first != start.cycle:
        return ""
    if last == 0:
        return "the first time is one interval after midnight, and the last is midnight"
    first_noon = to_datetime(int(start.distinct[0]) + DAY // 2, "UTC")  # on the same date under nearly any offset
    if np.ptp(start.distinct) < DAY or first_noon.day != 1:
        return ""
    if start.cycle < HOUR:
        return "the first time is one interval after the start of a month"
    return UNSURE
