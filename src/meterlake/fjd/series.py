"""Loads the readings in some windows of time, with as many neighbouring readings as the computation needs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from meterlake.checks import integrity
from meterlake.core.clock import DAY, FOREVER, MINUTE, NEVER
from meterlake.core.data_types import COUNTERS, SIGNED
from meterlake.core.quality import LONGEST_GAP, Flag
from meterlake.core.verdicts import SET_ASIDE
from meterlake.fjd.points import Inputs, Points, ScreeningInputs
from meterlake.frames.arrays import Array, Timeline, expand, owners, to_significant_digits
from meterlake.frames.rows import Rows, among
from meterlake.frames.selection import Selection
from meterlake.storage.table_files import TableFiles

CONTEXT = 7
"""How many usable readings on either side can bear on a slot, through the learned cycle and the interpolation."""
SPARE_READINGS = 5
"""How many readings beyond `CONTEXT` the first load aims for, so that a few missing or bad ones force no second."""
MARGIN_GROWTH = 6
"""How many times wider each further load is. A load costs more than its extra rows, so margins grow fast."""
WIDEST_MARGIN = FOREVER // 8
"""The limit of a margin: wider than any history, yet small enough to be multiplied once more without overflow."""


class Mark(IntEnum):
    """Where a value came from. The first three are also data_flag."""

    MEASURED = Flag.MEASURED
    ESTIMATED = Flag.ESTIMATED
    REPAIRED = Flag.REPAIRED
    OLD_FINAL = 3
    NEW_INITIAL = 4


@dataclass(frozen=True)
class Series:
    """The readings of many points, in arrays that are sorted by point and time.

    A *segment* is one point's readings in one window of time. `segments` has those windows, and the readings of segment
    `i` are at the positions from `start[i]` up to `start[i + 1]`.
    """

    segments: Selection
    start: Array
    """The position of each segment's first reading, followed by the total number of readings."""
    time: Array
    value: Array
    mark: Array
    more_before: Array
    """For each segment, whether its point has readings before it. `more_after` says the same of later ones."""
    more_after: Array

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def segment(self) -> Array:
        """For each reading, the index of its segment."""
        return owners(np.diff(self.start))

    @cached_property
    def code(self) -> Array:
        return np.repeat(self.segments.code, np.diff(self.start))

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.code, self.time)

    @property
    def _segment_lasts(self) -> Array:
        return self.start[1:][np.diff(self.start) > 0] - 1

    @cached_property
    def has_next(self) -> Array:
        """For each reading, whether another follows it in its segment."""
        following = np.ones(len(self), bool)
        following[self._segment_lasts] = False
        return following

    @cached_property
    def to_next(self) -> Array:
        """The time from each reading to the next, and 0 for the last reading of a segment."""
        apart = np.empty_like(self.time)
        np.subtract(self.time[1:], self.time[:-1], out=apart[:-1])
        apart[self._segment_lasts] = 0
        return apart

    def keep(self, mask: Array) -> "Series":
        if mask.all():
            return self
        index = np.flatnonzero(mask)
        start = np.searchsorted(index, self.start)
        return replace(self, start=start, time=self.time[index], value=self.value[index], mark=self.mark[index])

    def of_points(self, wanted: Array) -> "Series":
        """Keep only the segments of the points for which `wanted`, a mask by key code, is true."""
        segments = wanted[self.segments.code]
        if segments.all():
            return self
        count = np.diff(self.start)[segments]
        index = expand(self.start[:-1][segments], count)
        columns = (
            self.time[index],
            self.value[index],
            self.mark[index],
            self.more_before[segments],
            self.more_after[segments],
        )
        return Series(self.segments.take(segments), np.r_[0, np.cumsum(count)], *columns)

    def broken_at_long_gaps(self, unbroken: Array) -> "Series":
        """Split the segments at each gap longer than `LONGEST_GAP`, so that nothing is interpolated across it.

        `unbroken` is a mask by key code of the points whose segments stay whole.
        """
        after = np.flatnonzero(self.to_next > LONGEST_GAP) + 1
        after = after[~unbroken[self.code[after]]] if len(after) else after
        if not len(after):
            return self
        segments, at = self.segments, self.segment[after]
        middle = self.time[after - 1] + self.to_next[after - 1] // 2
        begin, end = np.insert(segments.begin, at + 1, middle + DAY), np.insert(segments.end, at, middle - DAY)
        return replace(
            self,
            segments=Selection(segments.keys, np.insert(segments.code, at, segments.code[at]), begin, end),
            start=np.insert(self.start, at + 1, after),
            more_before=np.insert(self.more_before, at + 1, True),
            more_after=np.insert(self.more_after, at, True),
        )

    def covered(self, code: Array, first: Array, last: Array) -> Array:
        """For each reading, whether it lies in a range from `first` to `last`, inclusive, of the point `code`."""
        mask = np.zeros(len(self), bool)
        if len(code):
            begin = self.timeline.before(code, first)
            mask[expand(begin, self.timeline.through(code, last) - begin)] = True
        return mask

    def set_aside(self, verdicts: Rows, kinds: tuple[int, ...] = SET_ASIDE) -> Array:
        """For each reading, whether a verdict of one of these `kinds` excludes it from use."""
        rows = verdicts.take(np.isin(verdicts["kind"], kinds))
        return self.covered(rows.code, rows.time, rows["time_end"])

    def segment_of(self, windows: Selection) -> Array:
        """For each of `windows`, the index of the first segment that it overlaps."""
        return self.segments.overlapping(windows.code, windows.begin, windows.end)[0]

    def around(self, windows: Selection, count: int) -> tuple[Selection, Array, Array]:
        """Widen each of `windows` to include `count` readings on either side.

        Also returns two masks over the windows: those for which more readings must be loaded before, and after. A
        window is open-ended on a side where its segment has fewer than `count` readings.
        """
        segment = self.segment_of(windows)
        low = self.timeline.before(windows.code, windows.begin) - count
        high = self.timeline.before(windows.code, windows.end) + count - 1
        short_before, short_after = low < self.start[segment], high >= self.start[segment + 1]
        time = self.time if len(self) else np.zeros(1, np.int64)
        begin = np.where(short_before, NEVER, time.take(low, mode="clip"))
        end = np.where(short_after, FOREVER, time.take(high, mode="clip") + 1)
        lacks_before, lacks_after = short_before & self.more_before[segment], short_after & self.more_after[segment]
        return Selection(windows.keys, windows.code, begin, end), lacks_before, lacks_after


def _by_hand(rows: Rows, time: Array, value: Array, mark: Mark) -> Rows:
    return Rows.of(rows.keys, rows.code, time, data=value, data_flag=np.full(len(rows), mark, np.int8))


def reading_repairs(points: Points, override: bool) -> Rows:
    """Return, as readings, the newest reading repair at each instant among those with this value of `override`."""
    rows = points.repairs_of("reading")
    rows = rows.take(rows["override"] == override)
    rows = rows.take(np.roll(~rows.repeats(), -1))
    return _by_hand(rows, rows.time, rows["value"], Mark.REPAIRED)


def set_aside_by_screening(findings: Rows) -> Selection:
    rows = findings.take(np.isin(findings["kind"], SET_ASIDE))
    return Selection.of(rows.keys, rows.code, rows["time_begin"], rows["time_end"] + 1)


def _converted(rows: Rows, points: Points) -> Rows:
    """Convert the readings in `rows` to the unit of their point's first registry row."""
    if np.all(points.rules["unit_factor"] == 1):
        return rows
    factor = points.setting("unit_factor", rows.code, rows.time - points.end_stamped[rows.code])
    # In decimal, so that 125300 Wh is exactly the 125.3 kWh that the dial showed before, and no fall.
    return rows.assign(data=np.where(factor == 1, rows["data"], to_significant_digits(rows["data"] * factor)))


def _with_swaps(rows: Rows, swaps: Rows, segments: Selection) -> Rows:
    """Add each meter swap's old final and new initial value to `rows`, replacing any reading at those instants."""
    if not len(swaps):
        return rows
    old_final = _by_hand(swaps, swaps.time - 1, swaps["old_final"], Mark.OLD_FINAL)
    added = Rows.merge([old_final, _by_hand(swaps, swaps.time, swaps["new_initial"], Mark.NEW_INITIAL)])
    return Rows.merge([rows.outside(added.instants()), added.within(segments)])


def counted(overlaps: Rows) -> Rows:
    """The rows of `fjd_overlaps` that are in use: whole intervals, and what is left of others."""
    return overlaps.take(among(overlaps.columns["kind"], "whole", "part"))


def _without_overlaps(rows: Rows, overlaps: Rows) -> Rows:
    if not len(overlaps):
        return rows
    listed = overlaps.take(~among(overlaps.columns["kind"], "note")).instants()
    return Rows.merge([rows.outside(listed), counted(overlaps).select(rows.columns)])


def open_ended(segments: Selection, points: Points) -> Selection:
    """Extend each segment without limit on any side where its point has no more readings."""
    more_before, more_after = segments.begin > points.first[segments.code], segments.end <= points.last[segments.code]
    return segments.moved(np.where(more_before, segments.begin, NEVER), np.where(more_after, segments.end, FOREVER))


def series_of(rows: Rows, segments: Selection) -> Series:
    first_of_key = np.searchsorted(rows.code, segments.code)
    if np.any(segments.code[1:] == segments.code[:-1]):
        first_of_key = Timeline(rows.code, rows.time).before(segments.code, segments.begin)
    columns = rows.time, rows["data"], rows["data_flag"], segments.begin > NEVER, segments.end < FOREVER
    return Series(segments, np.r_[first_of_key, len(rows)], *columns)


def load(inputs: ScreeningInputs, points: Points, segments: Selection, screened: bool = True) -> Series:
    """Load the readings in `segments` in one unit for each point, with overriding repairs and both values of each swap.

    The result omits intervals that others replaced and readings that a person set aside. If `screened`, it also omits
    the readings that screening set aside.
    """
    segments = open_ended(segments, points)
    rows = integrity.unique(inputs.original, inputs.original.read(segments, ["data", "data_flag"]))
    if inputs.overlaps.files:
        rows = _without_overlaps(rows, inputs.overlaps.read(segments))
    if screened:
        unused = set_aside_by_screening(inputs.screening.read_reaching(segments)) | points.traits.held_back()
        rows = rows.outside(unused) if len(unused) else rows
    if len(points.repairs):
        aside, overriding = points.repairs_of("set_aside"), reading_repairs(points, override=True)
        hidden = Selection.of(aside.keys, aside.code, aside.time, aside["time_end"]) | overriding.instants()
        rows = Rows.merge([rows.outside(hidden), overriding.within(segments)])
    rows = _converted(_with_swaps(rows, points.swaps, segments), points)
    if screened:
        rows = _with_swaps(rows, points.traits.rescalings(), segments)
    return series_of(rows, segments)


class Margins:
    """How much time to load before and after each point's windows. A margin grows if it holds too few readings."""

    def __init__(self, points: Points) -> None:
        self.points, activity = points, points.activity
        usual = np.where(activity.cycle > 0, np.minimum(activity.cycle, 2 * activity.spacing), activity.spacing)
        self.before = np.maximum(usual * (CONTEXT + SPARE_READINGS), MINUTE)
        self.after = self.before.copy()

    def padded(self, windows: Selection) -> Selection:
        return windows.pad(self.before[windows.code], self.after[windows.code])

    def widen(self, before: Array, after: Array) -> Array:
        """Grow the margins of the points whose codes are in `before` and `after`. Returns a mask of those points."""
        short = np.zeros(len(self.before), bool)
        for margin, code in ((self.before, before), (self.after, after)):
            margin[code] = np.minimum(margin[code] * MARGIN_GROWTH, WIDEST_MARGIN)
            short[code] = True
        return short


def usable(inputs: Inputs, points: Points, windows: Selection) -> Iterator[tuple[Series, Rows, Selection]]:
    """Yield the readings that validation kept around `windows`, with `CONTEXT` readings on either side.

    Each item has the readings, their verdicts, and the windows that they serve. A point whose margins were too narrow
    is loaded again, and comes in a later item.
    """
    margins = Margins(points)
    while len(windows):
        series = load(inputs, points, margins.padded(windows))
        verdicts = inputs.verdicts.read_reaching(series.segments)
        series = series.keep(~series.set_aside(verdicts))
        _, before, after = series.around(windows, CONTEXT)
        short = margins.widen(windows.code[before], windows.code[after])
        if not short[windows.code].all():
            ready = _with_repairs(series.of_points(~short), points, verdicts, inputs.overlaps)
            ready = ready.broken_at_long_gaps(points.pulse)
            yield ready, verdicts, windows & ready.segments
        windows = windows.take(short[windows.code])


def _with_repairs(series: Series, points: Points, verdicts: Rows, overlaps: TableFiles) -> Series:
    """Add the non-overriding reading repairs, where no usable reading exists and the neighbours allow the value."""
    repairs = _converted(reading_repairs(points, override=False).within(series.segments), points)
    if not len(repairs):
        return series
    longer = counted(overlaps.read(series.segments))
    repairs = repairs.outside(Selection.of(longer.keys, longer.code, longer["time_begin"] + 1, longer["time_end"]))
    estimated = series.covered(repairs.code, repairs.time, repairs.time) & (series.mark == Mark.ESTIMATED)
    sound = series.keep(~estimated)
    segment = sound.segments.overlapping(repairs.code, repairs.time, repairs.time + 1)[0]
    at = sound.timeline.before(repairs.code, repairs.time)
    has_before, has_after = at > sound.start[segment], at < sound.start[segment + 1]
    time, value = np.r_[sound.time, 0], np.r_[sound.value, 0]
    sign = (points.direction * ~points.are(*SIGNED, *COUNTERS))[repairs.code]
    booked = verdicts.take(~np.isnan(verdicts["amount"])).instants().contains(repairs.code, time[at])
    fits = ~has_before | (sign * (repairs["data"] - value[at - 1]) >= 0)
    fits &= ~has_after | ((sign * (value[at] - repairs["data"]) >= 0) & (time[at] != repairs.time) & ~booked)
    # Of two repairs in one step that contradict each other, the later one stands.
    for row in reversed(np.flatnonzero((np.diff(at) == 0) & (np.diff(segment) == 0)).tolist()):
        later = np.flatnonzero(fits & (at == at[row]) & (segment == segment[row]) & (repairs.time > repairs.time[row]))[
            :1
        ]
        fits[row] &= not np.any(sign[row] * (repairs["data"][later] - repairs["data"][row]) < 0)
    repairs, segment = repairs.take(fits), segment[fits]
    series = series.keep(~series.covered(repairs.code, repairs.time, repairs.time))
    at = series.timeline.before(repairs.code, repairs.time)
    return replace(
        series,
        start=series.start + np.searchsorted(segment, np.arange(len(series.start))),
        time=np.insert(series.time, at, repairs.time),
        value=np.insert(series.value, at, repairs["data"]),
        mark=np.insert(series.mark, at, Mark.REPAIRED),
    )
