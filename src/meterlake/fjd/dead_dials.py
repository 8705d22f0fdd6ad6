"""Finds where a register's usage has to be estimated: after its last reading, and while its dial was stuck.

A dial that stands still may be right, so only a person can say that it is stuck. They do so with an overriding
estimate, which stores the dial's reading as its `value`. Any other estimate ends once a new reading arrives, even an
equal one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from meterlake.core.clock import DAY, FOREVER, GRIDS, HOUR
from meterlake.core.data_types import USAGE_REGISTERS
from meterlake.fjd import cycles
from meterlake.fjd.points import Inputs, Points
from meterlake.fjd.registers import Register
from meterlake.fjd.series import Mark, usable
from meterlake.frames import work_units
from meterlake.frames.arrays import Array
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection

RECENT = 28 * DAY
"""A dial's recent rate is its mean over its last steps that add up to this time, which is four whole weeks."""
CAUGHT_UP = 0.5
"""If the step after a standstill recovers more than this share of the estimate, the meter had kept counting."""


class Dial(NamedTuple):
    """All usable readings of one register. The other arrays describe the step after each reading."""

    code: int
    time: Array
    value: Array
    mark: Array
    usage: Array
    """After the multiplier."""
    cycle: Array


class Stretch(NamedTuple):
    """A time in which a dial recorded no usage, with the dial's rate before that time."""

    code: int
    begin: int
    end: int
    stuck_at: float | None
    """The reading at which the dial stuck, or None for the time after the last reading."""
    rate: float
    """Usage per hour, after the multiplier; NaN if no earlier step shows one."""
    model: tuple[int, int]
    """The times of the two readings between which `rate` was measured."""
    cycle: int


def dials(inputs: Inputs, points: Points, codes: Array) -> Iterator[Dial]:
    """The readings of these registers since their last gap that is too long to fill."""
    if not len(codes):
        return
    count = points.activity.rows(whole := Selection.of(points.keys, codes))
    for piece in work_units.share(whole.code, count + 1, 1):
        for series, verdicts, _ in usable(inputs, points, whole.take(piece)):
            if not len(series):
                continue
            cycle = cycles.of(series, points, GRIDS[inputs.grid])
            usage = Register(series, points, verdicts, cycle).amount
            usage = usage * points.setting("multiplier", series.code, series.time)
            for segment in np.flatnonzero(~series.more_after & (np.diff(series.start) > 0)).tolist():
                own = slice(*series.start[segment : segment + 2])
                columns = series.time, series.value, series.mark, usage, cycle
                yield Dial(int(series.segments.code[segment]), *(column[own] for column in columns))


def standstills(dial: Dial) -> list[tuple[int, int]]:
    """The first and the last reading of each standstill of a day or more."""
    is_still = (dial.usage[:-1] == 0) & (dial.mark[:-1] != Mark.OLD_FINAL)
    first, last = np.flatnonzero(np.diff(np.r_[0, is_still, 0])).reshape(-1, 2).T
    is_long = dial.time[last] - dial.time[first] >= DAY
    return list(zip(first[is_long].tolist(), last[is_long].tolist(), strict=True))


def longest_standstill(dial: Dial, begin: int, end: int) -> tuple[int, float | None]:
    """Find the standstill that overlaps most with `begin` to `end`. Returns that overlap and the dial's value."""
    found = (
        (int(min(dial.time[last], end) - max(dial.time[first], begin)), float(dial.value[first]))
        for first, last in standstills(dial)
    )
    return max((one for one in found if one[0] > 0), default=(0, None))


def recent_rate(dial: Dial, reading: int, counts: Array) -> tuple[float, tuple[int, int]]:
    """Return the usage per hour in the last steps before the index `reading`, and the times that those steps span.

    Only the steps that the mask `counts` flags are used.
    """
    steps = np.flatnonzero(counts[:reading])[::-1]
    if not len(steps):
        return np.nan, (0, 0)
    lengths = np.cumsum(dial.time[steps + 1] - dial.time[steps])
    steps = steps[: lengths.searchsorted(RECENT) + 1]
    rate = dial.usage[steps].sum() * HOUR / lengths[len(steps) - 1]
    return float(rate), (int(dial.time[steps[-1]]), int(dial.time[steps[0] + 1]))


def _is_stuck(dial: Dial, first: int, last: int, repairs: Rows) -> bool:
    """Whether `repairs` declare that the dial was stuck from reading `first` to reading `last`.

    An estimate does so if it overrides that standstill. Any estimate does so if a meter swap ends the standstill.
    """
    asked = (repairs.time < dial.time[last]) & (repairs["time_end"] > dial.time[first])
    return bool((asked & ((repairs["value"] == dial.value[first]) | (dial.mark[last] == Mark.OLD_FINAL))).any())


def stretches(dial: Dial, repairs: Rows) -> Iterator[Stretch]:
    """Yield the times in which `dial` was stuck, then the time after its last reading. `repairs` are its estimates."""
    time, newest = dial.time, len(dial.time) - 1
    counts = dial.mark[:-1] != Mark.OLD_FINAL
    for first, last in standstills(dial):
        if not _is_stuck(dial, first, last, repairs):
            continue
        working = counts.copy()
        # The dial stopped at some time within the step before the standstill, so that step shows too little.
        working[max(first - counts[: max(first - 1, 0)].any(), 0) : last] = False
        rate, model = recent_rate(dial, first, working)
        if last < newest:
            surplus = dial.usage[last] - rate * (time[last + 1] - time[last]) / HOUR
            if rate and surplus / (rate * (time[last] - time[first]) / HOUR) > CAUGHT_UP:
                continue
        counts = working
        stuck_at = float(dial.value[first])
        yield Stretch(dial.code, int(time[first]), int(time[last]), stuck_at, rate, model, int(dial.cycle[first]))
    rate, model = recent_rate(dial, newest, counts)
    yield Stretch(dial.code, int(time[newest]), FOREVER, None, rate, model, int(dial.cycle[newest]))


def may_be_stuck(points: Points) -> Array:
    """Flag the registers with an estimate that may cover a standstill, which any of their readings can affect."""
    repairs = points.repairs_of("estimate")
    flags = np.zeros(len(points.keys), bool)
    flags[repairs.code[~np.isnan(repairs["value"]) | np.isin(repairs.code, points.swaps.code)]] = True
    return flags & points.are(*USAGE_REGISTERS)


def find(inputs: Inputs, points: Points, codes: Array) -> list[Stretch]:
    """The stretches of these registers, sorted by point and time."""
    repairs = points.repairs_of("estimate")
    found = (stretches(dial, repairs.take(repairs.code == dial.code)) for dial in dials(inputs, points, codes))
    return sorted((stretch for own in found for stretch in own), key=lambda stretch: stretch[:2])


def time_of(found: list[Stretch], points: Points) -> Selection:
    return Selection.of(points.keys, *np.array([stretch[:3] for stretch in found], np.int64).reshape(-1, 3).T)
