"""Applies the model of a dial to a series of many points, and turns its story into rows of `fjd_verdicts`."""

import numpy as np

from meterlake.core.clock import DAY, FOREVER, NEVER
from meterlake.core.data_types import BALANCES, COUNTERS, SIGNED
from meterlake.core.verdicts import Verdict
from meterlake.fjd import kernels, top_ups
from meterlake.fjd.dials import suspects
from meterlake.fjd.dials.readings import BALANCE, CONFIRMED, COUNTER, NET, PINNED, RECORDED, RISING, SENT, Story
from meterlake.fjd.points import Points
from meterlake.fjd.series import Mark, Series
from meterlake.frames.arrays import Array, expand, last_of_runs, run_starts
from meterlake.frames.rows import Rows, optional
from meterlake.frames.selection import Selection
from meterlake.storage import parquet
from meterlake.storage.tables import VERDICTS

_ORIGIN_BY_MARK = np.array([SENT, SENT, PINNED, RECORDED, RECORDED], np.int8)


class FaultDetection:
    """One pass of the model over a series. Only the suspects in `scope` are explained."""

    def __init__(self, series: Series, points: Points, scope: Selection) -> None:
        self.series, self.points, self.scope = series, points, scope
        self.needs_before = self.needs_after = np.zeros(0, np.int32)
        """The codes of the points whose verdicts are not final until more readings are loaded on that side."""
        kinds = [points.are(*SIGNED), points.are(*COUNTERS), points.are(*BALANCES)]
        self._declared = np.select(kinds, [NET, COUNTER, BALANCE], RISING).astype(np.int8)
        value = np.where(kinds[2][series.code], -series.value, series.value) if kinds[2].any() else series.value
        self._new_initials = np.flatnonzero(series.mark == Mark.NEW_INITIAL)
        dial_starts = np.union1d(series.start, self._new_initials)
        swaps = np.setdiff1d(self._new_initials, series.start)
        found = suspects.find(series.time, value, dial_starts, swaps, self._setting) if len(series) else swaps
        self._ask_for_whole_standstills(value)
        self._topped_up = top_ups.steps(series, points)
        if not len(found):
            # Without suspects there is nothing to explain, so the readings need not be grouped into runs.
            self._runs, self._starts = suspects.as_runs(series.time[:0], value[:0], series.mark[:0], found)
        else:
            origin, beside = _ORIGIN_BY_MARK[series.mark], np.r_[self._topped_up.reading - 1, self._topped_up.reading]
            origin[beside[origin[beside] == SENT]] = CONFIRMED
            self._runs, self._starts = suspects.as_runs(series.time, value, origin, dial_starts)
            still_since = self._runs.since[np.searchsorted(self._starts, found) - 1]
            found = found[scope.overlaps(series.code[found], still_since + 1, series.time[found] + 1)]
        self._suspects = suspects.described(found, series.time, self._starts, dial_starts, self._setting)
        self._story = Story.empty(len(self._runs.value), len(found))
        kernels.run(self._runs, self._suspects, self._story)
        self._notes = self._note_rows(found)

    def _setting(self, name: str, readings: Array | slice) -> Array:
        code = self.series.code[readings]
        return (
            self._declared[code] if name == "declared" else self.points.setting(name, code, self.series.time[readings])
        )

    def _ask_for_readings(self, before: Array, after: Array) -> None:
        """Ask for earlier readings for the segments `before`, and later ones for those `after`, if there are any."""
        series = self.series
        self.needs_before = np.r_[self.needs_before, series.segments.code[before[series.more_before[before]]]]
        self.needs_after = np.r_[self.needs_after, series.segments.code[after[series.more_after[after]]]]

    def _ask_for_whole_standstills(self, value: Array) -> None:
        """Ask for more readings where a standstill reaches the edge of a segment, and so may be longer than it looks.

        Its length matters because the move that ends a standstill of a day or more is a suspect.
        """
        series, time = self.series, self.series.time
        if not (series.more_before.any() or series.more_after.any()):
            return
        first, last = suspects.standstills(np.diff(value, prepend=np.nan), series.start)
        segment = np.searchsorted(series.start, first, "right") - 1
        at_start, at_end = first == series.start[segment], last + 1 == series.start[segment + 1]
        code, following = series.segments.code[segment], time[np.where(at_end, last, last + 1)]
        ends_in_scope = at_start & ~at_end & self.scope.overlaps(code, time[first], following + 1)
        ends_near_scope = at_end & self.scope.overlaps(code, np.maximum(time[first], time[last] - DAY), time[last] + 1)
        self._ask_for_readings(segment[ends_in_scope], segment[ends_near_scope])

    def _note_rows(self, found: Array) -> Rows:
        """Return a NOTE row for each suspect in `found`, on the readings that the suspect puts in doubt.

        The row's reach spans the readings that the decision depended on. A reach that runs past the loaded readings is
        open-ended, and more readings are requested, unless a recorded swap ends the dial there.
        """
        series, starts, story = self.series, self._starts, self._story
        low, high = self._suspects.first, self._suspects.last
        first, last = starts[np.maximum(story.seen[:, 0], low)], starts[np.minimum(story.seen[:, 1], high) + 1] - 1
        open_before = (story.seen[:, 0] <= low) & (series.mark[first] != Mark.NEW_INITIAL)
        open_after = (story.seen[:, 1] >= high) & (series.mark[last] != Mark.OLD_FINAL)
        segment = np.searchsorted(series.start, found, "right") - 1
        self._ask_for_readings(segment[open_before], segment[open_after])
        before, after = story.doubt.T
        core_first = starts[np.maximum(before, low)] + (before >= low)
        core_last = starts[np.minimum(after, high + 1)] - (after > high)
        # The readings just beyond those runs are what ends them.
        first, last = first - (story.seen[:, 0] > low), last + (story.seen[:, 1] < high)
        reach = {
            "reach_begin": np.where(open_before, NEVER, series.time[first]),
            "reach_end": np.where(open_after, FOREVER, series.time[last]),
        }
        return self.rows(Verdict.NOTE, core_first, core_last, first, last, **reach)

    def _recorded_swaps(self) -> Array:
        """The NEW_INITIAL reading of each swap record in the scope."""
        series = self.series
        found = self._new_initials[series.mark[self._new_initials - 1] == Mark.OLD_FINAL]
        return found[self.scope.contains(series.code[found], series.time[found])]

    def contradicted_swaps(self) -> Array:
        """Return the OLD_FINAL reading of each swap record whose values do not fit the readings around it.

        A record fits if the model keeps both of its values, and explains the steps to and from them as usage.
        """
        new_initial, story = self._recorded_swaps(), self._story
        if not len(self._suspects.run) or not len(new_initial):
            return new_initial[:0]
        new = np.searchsorted(self._starts, new_initial)
        kept = np.r_[np.flatnonzero(story.set_aside == 0), len(story.step)]
        is_odd = np.r_[~np.isin(story.step, (0, Verdict.FROZEN, Verdict.UNSURE, Verdict.BACKFLOW)), False]
        contradicted = (story.set_aside[new - 1] != 0) | (story.set_aside[new] != 0) | is_odd[new - 1]
        contradicted |= is_odd[kept[np.searchsorted(kept, new, "right")]]
        return new_initial[contradicted] - 1

    def rows(
        self, kind: Array | int, first: Array, last: Array, reach_first: Array, reach_last: Array, **columns: Array
    ) -> Rows:
        """Rows of `fjd_verdicts`, each on the readings from `first` to `last`."""
        series = self.series
        code = series.segments.code[np.searchsorted(series.start, first, "right") - 1]
        rows = Rows.of(series.segments.keys, code, series.time[first], time_end=series.time[last], **columns)
        rows = rows.assign(kind=np.broadcast_to(kind, len(rows)).astype(np.int8))
        reach = {"reach_begin": series.time[reach_first], "reach_end": series.time[reach_last]}
        return parquet.conform(VERDICTS, rows.assign(**reach | columns))

    def note_rows(self) -> Rows:
        return self._notes

    def _set_aside_rows(self) -> Rows:
        """A row for each stretch of readings that are set aside for one reason, such as being stale repeats."""
        series, starts, story = self.series, self._starts, self._story
        aside, stale = np.flatnonzero(story.set_aside), np.flatnonzero(story.step == Verdict.FROZEN) - 1
        reason, segment = story.set_aside[aside], np.searchsorted(series.start, starts[aside], "right")
        stretches = run_starts(aside - np.arange(len(aside)), reason, segment)
        first = np.r_[starts[aside[stretches]], starts[stale] + 1]
        last = starts[np.r_[aside[last_of_runs(stretches, len(aside))], stale] + 1] - 1
        kind = np.r_[reason[stretches], np.full(len(stale), Verdict.FROZEN)]
        prior = np.where(np.isin(first, series.start), np.nan, series.value[first - 1])
        values = {"from_value": optional(prior), "to_value": series.value[first], "readings": last - first + 1}
        return self.rows(kind, first, last, first, last, **values)

    def _step_rows(self) -> Rows:
        """A row for each step that books an amount of its own, from the last reading in use before it."""
        starts, story = self._starts, self._story
        run = np.flatnonzero((story.step != 0) & (story.step != Verdict.FROZEN))
        kept = run - 1
        while (skipped := story.set_aside[kept] != 0).any():
            kept -= skipped
        unsure = np.flatnonzero(story.unsure)
        repeats, swaps = expand(starts[unsure] + 1, self._runs.readings[unsure] - 1), self._recorded_swaps()
        before, after = np.r_[starts[kept + 1], repeats, swaps] - 1, np.r_[starts[run], repeats, swaps]
        kind = np.r_[story.step[run], np.repeat([Verdict.UNSURE, Verdict.RECORDED_SWAP], [len(repeats), len(swaps)])]
        amount = np.r_[story.amount[run], np.zeros(len(repeats) + len(swaps))]
        own = ~np.isin(after, self._topped_up.reading)
        return self._booked(kind[own], before[own], after[own], amount[own])

    def _top_up_rows(self) -> Rows:
        """A row for each step in the scope that recorded top-ups explain."""
        series, (after, usage) = self.series, self._topped_up
        if len(after):
            in_scope = self.scope.contains(series.code[after], series.time[after])
            after, usage = after[in_scope], usage[in_scope]
        return self._booked(Verdict.RECORDED_TOP_UP, after - 1, after, usage)

    def _booked(self, kind: Array | int, before: Array, after: Array, amount: Array) -> Rows:
        value = self.series.value
        return self.rows(
            kind, after, after, before, after, from_value=value[before], to_value=value[after], amount=amount
        )

    def _close_call_rows(self) -> Rows:
        """Return a row for each of a close call's two stories, on its distinguishing step. Both have the same reach."""
        value, starts, close_call = self.series.value, self._starts, self._story.close_call
        meet = np.flatnonzero(close_call["after"][:, 0])
        told, meet = close_call[meet].ravel(), np.repeat(meet, 2)
        first, after = starts[told["before"] + 1], starts[told["after"]]
        kind = np.resize([Verdict.BOOKED_STORY, Verdict.RIVAL_STORY], len(meet))
        values = {"from_value": value[first - 1], "to_value": value[after], "readings": after - first}
        story = {"story_step": told["verdict"].astype(np.int8), "story_usage": told["usage"].copy()}
        return self.rows(kind, first, after, starts[told["parted"] + 1] - 1, starts[meet], **values, **story)

    def verdicts(self) -> list[Rows]:
        """Return all verdict rows of this pass. They trust the swap records, so check `contradicted_swaps` first."""
        parts = self._notes, self._set_aside_rows(), self._step_rows(), self._top_up_rows(), self._close_call_rows()
        return [rows.sorted() for rows in parts]
