"""Turns one block of cells into readings, and says why each row that gives none does not."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.core.clock import DAY, SECOND, to_instant
from meterlake.core.data_types import DataType
from meterlake.core.quality import LONGEST_GAP
from meterlake.formats import clock_changes, interval_ends, months, numbers, times
from meterlake.formats.layout import Layout, Part, Series
from meterlake.formats.reasons import EXPLANATIONS, UNREADABLE, Reason
from meterlake.formats.sheet import Block, Broken, Loader
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array, run_starts
from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import Rows
from meterlake.ingest.conversion import cells, lines, row_scales, stated_ends
from meterlake.ingest.conversion.numbered_periods import NumberedPeriods
from meterlake.ingest.files.read_result import WideRows
from meterlake.ingest.merging.renames import NO_RENAMES, Renames
from meterlake.registry.points import PointRules

EARLIEST = to_instant("1990-01-01", "UTC")
_REASONS: list[Reason | None] = [None, *Reason]
"""While a block is converted, a row's fault is its position in this list; 0 is none."""
_NO_SUCH_TIME = _REASONS.index(Reason.NO_SUCH_TIME)
_ROWS_BEFORE_A_TOTAL = 3
"""Among fewer rows, the last may well equal the sum of the others by chance."""
_ORDER_SAMPLE = 10_000
"""So many readings of a block are enough to tell whether it runs oldest or newest first."""


@dataclass
class Converted:
    readings: Rows
    """Sorted, with `data`, `data_flag`, `line`, `area` and `description`; and `text` if some points are text."""
    ambiguous: Rows
    """Readings whose instant is `time` or `other`, which only the rest of the file can tell."""
    bad: list[Broken]
    rows: int
    sound: int
    """Rows that gave a reading and have no fault."""
    skipped: int
    span: int
    """Added to the line numbers of the blocks after it."""
    wide_rows: WideRows
    column_sums: Array
    """The sum of each value column, in a mapped file."""
    unreadable: int = 0
    """Rows that gave no reading at all, and are neither empty nor a header again."""
    passed_over: int = 0
    skipped_times: list[tuple[str, int]] = field(default_factory=list)
    """The point and line of each value other than 0 at a time that the clocks skip."""
    possible_total: tuple[Broken, Array] | None = None
    """The file's last row and its values, if its time is out of order, as that of a row of totals would be."""
    order_votes: int = 0
    """Positive if later lines tend to have later times."""
    day_lines: Rows | None = None
    """For each point and date, the `first` and `last` line that is not at midnight."""


class _Points(NamedTuple):
    keys: pa.Array
    code: Array
    """Each row's position among the keys."""
    bad_id: Array


class _Instants(NamedTuple):
    """For each distinct time of a block, the UTC instants of its first and second occurrence, and its fault."""

    first: Array
    second: Array
    fault: Array


class _Column(NamedTuple):
    """One value column, with an item for each row of the block."""

    readings: Rows
    values: Array
    good: Array
    """Whether the row gives a reading."""
    fault: Array
    ambiguous: Array


class _ColumnReader:
    """Reads a block's value columns. What several of them share, such as times and ids, is worked out once."""

    def __init__(self, block: Block, layout: Layout, text_points: PointRules, renames: Renames, latest: int) -> None:
        self.block = block
        self.layout = layout
        self.text_points = text_points
        self.renames = renames
        self.latest = latest
        time_columns, end_columns = layout.time_cells(block)
        self.stamps, self.stamp_index = times.read_columns(time_columns, layout.date_order, layout.epochs, layout.zone)
        self._periods = NumberedPeriods(block, layout, self.stamps, self.stamp_index) if layout.period_length else None
        if self._periods:
            self.stamps, self.stamp_index = self._periods.stamps, np.arange(len(block.lines))
        self._scales = row_scales.columns(block, layout)
        self._stated: dict[str, Array | pa.Array] = {}
        """What rows state about themselves beyond a time and a value, as columns of `original`."""
        self._end_fault = self._read_ends(end_columns) if end_columns else None
        if layout.interval_seconds:
            self._stated["interval_seconds"] = np.full(len(block.lines), float(layout.interval_seconds))
        elif layout.monthly:
            self._stated["interval_seconds"] = months.seconds(self.stamps, layout.zone).take(self.stamp_index)
        if layout.issued is not None:
            self._stated["row_issued_at"] = _issue_times(block.columns[layout.issued], layout)
        qualities = {series.quality for series in layout.series}
        self._flags = {quality: cells.estimated_flags(block, layout, quality) for quality in qualities}
        self._area = cells.label(block, layout.area)
        self._description = cells.label(block, layout.description)
        self._points: dict[tuple[Part, Part], _Points] = {}
        self._instants: dict[int, _Instants] = {}
        self._is_curve = any(series.offset for series in layout.series)
        self._has_text_series = any(series.type == DataType.TEXT for series in layout.series)
        self._raw: dict[bytes, pa.Array] = {}

    def _read_ends(self, columns: list[pa.Array]) -> Array:
        """Note each row's length, and return its fault."""
        layout, starts = self.layout, self.stamps.take(self.stamp_index)
        assert layout.ends
        ends = interval_ends.read(starts, columns, layout.date_order, layout.epochs, layout.zone)
        unreadable = ends.value < times.UNREADABLE // 2
        ends.value += layout.ends.inclusive_by
        length = interval_ends.lengths(starts, ends, layout.zone)
        self._stated["interval_seconds"] = length / SECOND
        return _first_faults(
            {
                Reason.BAD_TIME: unreadable,
                Reason.BAD_END: (length <= 0) | (length > LONGEST_GAP),
                Reason.IN_FUTURE: times.localize(ends, layout.zone)[0] > self.latest,
            }
        )

    def _points_of(self, series: Series) -> _Points:
        ids = series.meter, series.funcid
        if ids not in self._points:
            joined, index = cells.points(self.block, self.layout, series)
            keys, code = keyset.encode(joined.fill_null(""))
            if self.renames:
                keys, renamed = keyset.encode(self.renames.apply(keys))
                code = renamed[code]
            self._points[ids] = _Points(keys, code[index], cells.as_mask(joined.is_null())[index])
        return self._points[ids]

    def _instants_of(self, series: Series) -> _Instants:
        if series.offset not in self._instants:
            shifted = times.Times(self.stamps.value + series.offset, self.stamps.absolute)
            first, second = times.localize(shifted, self.layout.zone)
            if (second > first).any() and not self._is_curve and self.layout.rules.infers_clock_changes:
                first, second = clock_changes.turned_back(shifted, self.stamp_index, first, second, self.layout.zone)
            self._instants[series.offset] = _Instants(first, second, _time_faults(shifted, first, second, self.latest))
        return self._instants[series.offset]

    def read(self, series: Series) -> _Column:
        points, instants = self._points_of(series), self._instants_of(series)
        decimals = self.block.decimals.get(series.column)
        values, not_number = numbers.read(self.block.columns[series.column], series.style, decimals)
        present = ~np.isnan(values)
        rows = Rows.of(
            points.keys,
            points.code,
            instants.first[self.stamp_index],
            data=values,
            data_flag=self._flags[series.quality],
            line=self.block.lines,
            area=self._area,
            description=self._description,
            **self._scales,
            **self._stated,
        )
        # A register that is read once a month stays at the start of that month.
        if "interval_seconds" in self._stated and not self.layout.monthly:
            rows = rows.assign(side=self._sides(series, points))
        if self.text_points or series.type == DataType.TEXT:
            is_text = self.text_points.are_text(points.keys)[points.code] | (series.type == DataType.TEXT)
            texts = cells.label(self.block, series.column)
            rows = rows.assign(text=pc.if_else(is_text, texts.dictionary_decode(), None).dictionary_encode())
            present = np.where(is_text, cells.as_mask(texts.is_valid()), present)
            not_number = not_number & ~is_text
        elif self._has_text_series:
            rows = rows.assign(text=cells.label(self.block, None))
        if self._periods:
            present = present & self._periods.within_day(series, values)
        fault = self._faults_of_times(instants, values)[self.stamp_index]
        if self._end_fault is not None:
            fault = np.where(fault == 0, self._end_fault, fault)
        fault[(fault == 0) & not_number] = _REASONS.index(Reason.NOT_A_NUMBER)
        fault[points.bad_id] = _REASONS.index(Reason.BAD_ID)
        if series.offset:
            # Where columns are times of day, an empty cell is right for a time that the clock skipped.
            fault[~present & ~not_number] = 0
        rows, ambiguous = self._with_other_instant(rows, instants)
        return _Column(rows, values, present & (fault == 0), fault, ambiguous)

    def _faults_of_times(self, instants: _Instants, values: Array) -> Array:
        is_skipped = instants.fault == _NO_SUCH_TIME
        if not is_skipped.any() or self._is_curve or not self.layout.rules.infers_clock_changes:
            return instants.fault
        lacking = clock_changes.put_forward(
            self.stamps, self.stamp_index, instants.first, is_skipped, values, self.layout.zone
        )
        return np.where(lacking, _NO_SUCH_TIME, instants.fault * ~is_skipped).astype(np.int8)

    def _sides(self, series: Series, points: _Points) -> Array:
        """Which end of its period each row is stamped at. With --funcid-type, that differs within a column."""
        stamp = self.layout.mapping.stamp
        if not self.layout.mapping.funcid_type:
            return np.full(len(points.code), stated_ends.side(series.type, stamp), np.int8)
        typed = (self.layout.typed(series, key.rpartition(keyset.SEPARATOR)[2]) for key in points.keys.to_pylist())
        return np.array([stated_ends.side(one.type, stamp) for one in typed], np.int8)[points.code]

    def _with_other_instant(self, rows: Rows, instants: _Instants) -> tuple[Rows, Array]:
        """Add the other instant that a row may mean, and say which rows have one.

        That is the second occurrence of a local time when the clocks go back, or 24:00 for 00:00.
        """
        stamps, index = self.stamps, self.stamp_index
        twice = instants.second > instants.first
        midnight = ~stamps.absolute & (stamps.value % DAY == 0) & ~twice & self.layout.midnight_may_end_day
        if not twice.any() and not midnight.any():
            return rows, np.zeros(len(rows), bool)
        next_midnight = times.Times(stamps.value[midnight] + DAY, stamps.absolute[midnight])
        other = instants.second.copy()
        other[midnight] = times.localize(next_midnight, self.layout.zone)[0]
        return rows.assign(other=other[index], raw=self._raw_of(twice[index])), (twice | midnight)[index]

    def _raw_of(self, wanted: Array) -> pa.Array:
        """The text of the wanted rows, and NULL for the others. All value columns share one copy of each text."""
        rows = np.flatnonzero(wanted)
        if (key := rows.tobytes()) not in self._raw:
            position = pa.array(np.cumsum(wanted, dtype=np.int32) - 1, mask=~wanted)
            texts = pa.array(self.block.raw(rows) if len(rows) else [], pa.string())
            self._raw[key] = pa.DictionaryArray.from_arrays(position, texts)
        return self._raw[key]

    def ends_out_of_order(self) -> bool:
        before_last, last = self.stamps.value[self.stamp_index[-2:]]
        return bool(last <= before_last)


def _time_faults(stamps: times.Times, first: Array, second: Array, latest: int) -> Array:
    tests = {
        Reason.BAD_TIME: stamps.value < times.UNREADABLE // 2,
        Reason.TOO_OLD: first < EARLIEST,
        Reason.IN_FUTURE: first > latest,
        Reason.NO_SUCH_TIME: second < first,
    }
    return _first_faults(tests)


def _first_faults(tests: dict[Reason, Array]) -> Array:
    return np.select(list(tests.values()), [_REASONS.index(reason) for reason in tests], 0).astype(np.int8)


def _issue_times(column: pa.Array, layout: Layout) -> pa.Array:
    """NULL where a row gives none, so that it counts as issued with its file."""
    stamps, index = times.read_columns([column], layout.date_order, layout.epochs, layout.zone)
    instants = times.localize(stamps, layout.zone)[0][index]
    return pa.array(instants, mask=instants < EARLIEST)


def convert(
    received_at: int, text_points: PointRules, layout: Layout, job: tuple[Loader, bool], renames: Renames = NO_RENAMES
) -> Converted:
    """`job` is a block's loader, and whether it is the file's last."""
    load, is_last = job
    block = lines.without_cut_rows(load(), layout)
    block, skipped = cells.wanted_rows(block, layout, layout.mapping.skip_footer if is_last else 0)
    count, passed_over = len(block.lines), block.passed_over
    if not count:
        # A placeholder row that gives no reading lets an empty block come out with the usual columns.
        block = Block([pa.array(["-"])] * layout.width, np.zeros(1, np.int64), block.broken, block.span)
    reader = _ColumnReader(block, layout, text_points, renames, latest=received_at + DAY)
    fault = np.zeros(len(block.lines), np.int8)
    faulty_column = np.zeros(len(block.lines), np.int32)
    readings_per_row = np.zeros(len(block.lines), np.int32)
    certain, ambiguous = [], []
    column_sums, last_values = [], []
    skipped_times: list[tuple[str, int]] = []
    for series in layout.series:
        column = reader.read(series)
        first_fault = (fault == 0) & (column.fault > 0)
        fault[first_fault] = column.fault[first_fault]
        faulty_column[first_fault] = series.column
        readings_per_row += column.good
        rows = column.readings
        if len(at := np.flatnonzero(column.fault == _NO_SUCH_TIME)):
            lost = rows.take(at[np.abs(column.values[at]) > 0])
            skipped_times += zip(lost.joined_keys().to_pylist(), lost["line"].tolist(), strict=True)
        ambiguous.append(rows.take(column.good & column.ambiguous))
        rows = rows.select(name for name in rows.columns if name not in ("other", "raw"))
        certain.append(rows.take(column.good & ~column.ambiguous))
        if layout.mapping.time:
            column_sums.append(column.values[column.good].sum())
            last_values.append(column.values[-1])
    fault[(fault == 0) & (readings_per_row == 0)] = _REASONS.index(Reason.NO_VALUE)
    wide = readings_per_row > 1
    result = Converted(
        readings=Rows.merge(certain),
        ambiguous=Rows.merge(ambiguous),
        bad=sorted(block.broken + (_describe(block, layout, fault, faulty_column) if count else [])),
        rows=count + len(block.broken),
        sound=int(np.count_nonzero(fault == 0)),
        skipped=skipped,
        span=block.span,
        wide_rows=WideRows(block.lines[wide], readings_per_row[wide]),
        column_sums=np.array(column_sums),
        passed_over=passed_over,
        skipped_times=skipped_times,
    )
    gave_some = set(block.lines[(fault > 0) & (readings_per_row > 0)].tolist())
    header = block.separator.join(layout.names).rstrip(block.separator)
    result.unreadable = sum(
        row.reason in UNREADABLE and row.line not in gave_some and row.raw.rstrip(block.separator) != header
        for row in result.bad
    )
    may_end_in_total = is_last and layout.mapping.time and count > _ROWS_BEFORE_A_TOTAL
    if may_end_in_total and not fault[-1] and reader.ends_out_of_order():
        (raw,) = block.raw(np.array([count - 1]))
        total = Broken(int(block.lines[-1]), Reason.TOTAL_ROW, EXPLANATIONS[Reason.TOTAL_ROW], raw)
        result.possible_total = total, np.array(last_values)
    _note_order(result, layout)
    return result


def _describe(block: Block, layout: Layout, fault: Array, faulty_column: Array) -> list[Broken]:
    rows = np.flatnonzero(fault)
    found = []
    for row, raw in zip(rows.tolist(), block.raw(rows) if len(rows) else (), strict=True):
        reason = Reason(_REASONS[fault[row]] or "")
        detail = EXPLANATIONS[reason]
        if reason in (Reason.BAD_TIME, Reason.BAD_END) and layout.ends and layout.ends.columns:
            start, end = (
                " ".join(str(block.columns[at][row].as_py())[:60] for at in side)
                for side in (layout.time, layout.ends.columns)
            )
            detail += f": from {start!r} to {end!r}"
        elif reason in (Reason.NOT_A_NUMBER, Reason.BAD_TIME):
            column = layout.time[0] if reason == Reason.BAD_TIME else int(faulty_column[row])
            detail += f": {str(block.columns[column][row].as_py())[:60]!r} in column {column + 1}"
        found.append(Broken(int(block.lines[row]), reason, detail, raw))
    return found


def _note_order(result: Converted, layout: Layout) -> None:
    """Record the order of the block's rows, from which `ambiguous_times` settles the ambiguous ones."""
    rows = result.readings
    if not len(rows):
        return
    sample = rows.take(slice(0, _ORDER_SAMPLE))
    result.order_votes = int(np.sign(np.diff(sample["line"]))[np.diff(sample.code) == 0].sum())
    if layout.midnight_may_end_day:
        day = Calendar(layout.zone).floor("1d", rows.time)
        starts = run_starts(rows.code, day)
        lines = {"first": np.minimum.reduceat(rows["line"], starts), "last": np.maximum.reduceat(rows["line"], starts)}
        result.day_lines = Rows.of(rows.keys, rows.code[starts], day[starts], **lines)
