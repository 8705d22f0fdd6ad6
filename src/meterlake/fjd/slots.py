"""Lays the base grid over a series: which slots there are, and which of the series' steps each one spans."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meterlake.core.clock import SECOND
from meterlake.core.quality import FINER_RATIO, Flag, GapEdge
from meterlake.fjd.points import Points
from meterlake.fjd.series import Mark, Series
from meterlake.frames.arrays import Array, Timeline, expand, owners
from meterlake.frames.calendar import Calendar
from meterlake.frames.selection import Selection

_CREDIT = 1 << 20


@dataclass(frozen=True)
class Steps:
    """The stretch of time that each reading of a series covers."""

    series: Series
    begin: Array
    length: Array
    flag: Array
    cycle: Array
    known_gaps: Array | None = None
    """Flags a register's gaps whose usage is measured, so that only its spread over time is an estimate."""

    @property
    def are_unbroken(self) -> bool:
        """Whether each step runs from its reading to the next, as a register's do."""
        return self.begin is self.series.time and self.length is self.series.to_next


class Slots:
    """The slots of a grid over a series. Slot `k` runs from the cut `left[k]` to the next cut.

    A *cut* is a slot edge, clipped to the time that both the readings and the registry row cover.
    """

    def __init__(self, steps: Steps, points: Points, windows: Selection, calendar: Calendar, grid: str) -> None:
        """A last reading that lies on an edge opens a slot of its own."""
        series, self.steps = steps.series, steps
        segment = series.segment_of(windows)
        has_data = series.start[segment] < series.start[segment + 1]
        windows, segment = windows.take(has_data), segment[has_data]
        window, rule = points.rules_of(windows.code)
        first, last = series.start[segment[window]], series.start[segment[window] + 1] - 1
        valid = points.rules.time[rule], points.rule_end[rule]
        data = steps.begin[first], steps.begin[last] + steps.length[last]
        begin = np.maximum.reduce([windows.begin[window], valid[0], data[0]])
        end = np.minimum.reduce([windows.end[window], valid[1], data[1] + (steps.length[last] == 0)])
        real = begin < end
        edges, index = calendar.locate(grid, np.r_[begin[real], end[real] - 1])
        low, high = np.split(index, 2)
        self.count = high - low + 1

        def per_cut(values: Array) -> Array:
            return np.repeat(values[real], self.count + 1)

        edge = edges[expand(low, self.count + 1)]
        bound = (
            np.clip(edge, per_cut(valid[0]), per_cut(valid[1]))
            if (valid[0] > edges[0]).any() or (valid[1] < edges[-1]).any()
            else edge
        )
        self._valid = valid[0][real], valid[1][real]
        self.cut = np.clip(bound, per_cut(data[0]), per_cut(data[1]))
        timeline = series.timeline if steps.begin is series.time else Timeline(series.code, steps.begin)
        through = timeline.through(per_cut(windows.code[window]), bound)
        self.step = np.clip(through - 1, per_cut(first), per_cut(last))
        """The step that each cut lies in."""
        self.ahead = self.step + (steps.begin[self.step] < bound)
        """The first reading at or after each slot edge."""
        self.into = np.minimum(self.cut - steps.begin[self.step], steps.length[self.step])
        self.firsts = np.cumsum(self.count + 1) - self.count - 1
        self.left = expand(self.firsts, self.count)
        self.code = np.repeat(windows.code[window][real], self.count)
        self.start, self.length = edge[self.left], np.diff(edge)[self.left]
        self.multiplier = np.repeat(points.rules["multiplier"][rule][real], self.count)
        self.cycle = steps.cycle[self.step[self.left]]

    def __len__(self) -> int:
        return len(self.left)

    def across(self, at_cuts: Array) -> Array:
        """How much a running total grows in each slot."""
        return np.diff(at_cuts)[self.left]

    def time_in(self, mask: Array | None = None) -> Array:
        """Return the time in each slot that the steps cover, counting only the steps in `mask` if it is given."""
        if mask is not None and not mask.any():
            return np.zeros(len(self), np.int64)
        length = self.steps.length if mask is None else self.steps.length * mask
        into = self.into if mask is None else self.into * mask[self.step]
        return self.across((np.cumsum(length) - length)[self.step] + into)

    @cached_property
    def covered(self) -> Array:
        return self.across(self.cut) if self.steps.are_unbroken else self.time_in()

    def covered_span(self, at: Array) -> tuple[Array, Array]:
        """Return when the covered time begins and ends in each of the slots `at`, ignoring any holes in between."""
        begin, length, left = self.steps.begin, self.steps.length, self.left[at]
        first, last = self.step[left], self.step[left + 1]
        starts_in_hole = (self.into[left] == length[first]) & (last > first)
        since = np.maximum(self.cut[left], begin[first + starts_in_hole])
        last = last - ((begin[last] >= self.cut[left + 1]) & (last > first))
        return since, np.minimum(self.cut[left + 1], begin[last] + length[last])

    def pieces(self) -> tuple[Array, Array, Array, Array]:
        """Every overlap of a slot and a step: the slot, the step, and from where to where within the step."""
        first = self.step[self.left]
        count = self.step[self.left + 1] - first + 1
        slot, step = owners(count), expand(first, count)
        begin, length = self.steps.begin[step], self.steps.length[step]
        since = np.clip(self.cut[self.left][slot] - begin, 0, length)
        until = np.clip(self.cut[self.left + 1][slot] - begin, 0, length)
        real = until > since
        return slot[real], step[real], since[real], until[real]

    def readings(self) -> tuple[Array, Array]:
        """Every reading that lies in a slot: the slot, and the reading."""
        count = self.across(self.ahead)
        return owners(count), expand(self.ahead[self.left], count)

    def _received(self) -> Array:
        """Count the readings received in each slot.

        A reading that comes much sooner than its cycle counts as a fraction, so that a burst cannot hide a gap.
        """
        steps, series = self.steps, self.steps.series
        sent = series.mark < Mark.REPAIRED
        apart = series.to_next[:-1] if steps.begin is series.time else np.diff(steps.begin)
        soon = np.flatnonzero((apart < steps.cycle[:-1]) & series.has_next[:-1])
        soon = soon[(apart[soon] * 4 < steps.cycle[soon] * 3) & sent[soon] & sent[soon + 1]]
        if not len(soon) and sent.all():
            return self.across(self.ahead).astype(float)
        credit = sent * np.int64(_CREDIT)
        credit[soon + 1] = apart[soon] / steps.cycle[soon] * _CREDIT
        received = self.across(np.r_[0, np.cumsum(credit)][self.ahead]) / _CREDIT
        return received.round(4) if len(soon) else received

    def _gap_flags(self, known_gaps: Array) -> tuple[Array, Array]:
        """Whether each slot is an estimate, and its `gap_edges`.

        A gap that lies wholly in a slot leaves it measured. Where a registry row begins or ends in a gap, the gap's
        parts count differently or not at all, so the slot is an estimate that longer periods inherit.
        """
        in_gap = known_gaps[self.step] & (self.into > 0) & (self.into < self.steps.length[self.step])
        begin, end = (np.repeat(limit, self.count + 1) for limit in self._valid)
        at_limit = in_gap & ((self.cut == begin) | (self.cut == end))
        start, finish = self.left, self.left + 1
        is_inherited = at_limit[start] | at_limit[finish] | (self.time_in((self.steps.flag != 0) & ~known_gaps) > 0)
        edges = in_gap[start] * np.int8(GapEdge.START) | in_gap[finish] * np.int8(GapEdge.END)
        return is_inherited | (edges > 0), edges * ~is_inherited

    def quality(self) -> dict[str, Array]:
        """The columns that say how far each slot can be trusted."""
        steps, step = self.steps, self.step[self.left]
        by_cycle = np.where(
            self.cycle > FINER_RATIO * self.length, np.int8(Flag.FINER_THAN_THE_COLLECT_CYCLE), np.int8(0)
        )
        measured, slot_flag, gap_edges = self.covered, by_cycle, np.zeros(len(self), np.int8)
        on_reading = self.into[self.left] == 0
        data_flag = by_cycle * ~on_reading
        if steps.flag.any() or steps.series.mark.any():
            measured = self.covered - self.time_in(steps.flag != 0)
            is_estimate = measured < self.covered
            if steps.known_gaps is not None and steps.known_gaps.any():
                is_estimate, gap_edges = self._gap_flags(steps.known_gaps)
            slot_flag = np.where(is_estimate, np.int8(Mark.ESTIMATED), by_cycle)
            slot_flag[self.time_in(steps.flag == Mark.REPAIRED) > 0] = Mark.REPAIRED
            mark = steps.series.mark[step]
            own = np.where(on_reading, mark * (mark <= Mark.REPAIRED), steps.flag[step])
            data_flag = np.where(own != 0, own, data_flag)
        return {
            "data_flag": data_flag,
            "slot_flag": slot_flag,
            "coverage": self.covered / self.length,
            "measured_share": measured / self.length,
            "multiplier": self.multiplier,
            "collect_cycle": np.minimum(self.cycle // SECOND, 2**31 - 1).astype(np.int32),
            "received": self._received(),
            "gap_edges": gap_edges,
        }


def step_flags(series: Series) -> Array:
    """Give each step of `series` the worse quality flag of the two readings at its ends."""
    if not series.mark.any():
        return np.zeros(len(series), np.int8)
    mark = series.mark * (series.mark <= Mark.REPAIRED)
    return np.maximum(mark, np.roll(mark, -1) * series.has_next).astype(np.int8)
