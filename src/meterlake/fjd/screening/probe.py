"""What a screening rule is, and how it sees the readings."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from meterlake.core.clock import DAY
from meterlake.core.data_types import DataType
from meterlake.core.verdicts import Verdict
from meterlake.fjd.screening.sentinels import is_sentinel
from meterlake.frames.arrays import Array, to_significant_digits

NEIGHBOURS = 5
"""Whether a reading is a suspect may depend on this many readings on each side, and on no others."""
NEAR_TIME = 7 * DAY
"""The time on either side that counts as near by. A week includes both working days and a weekend."""
NEAR_READINGS = 8
"""Near by is at least this many readings, so that a meter that is read monthly has neighbours too."""
WIDE_SEARCH = 4
"""A rule looks this many times as far before it throws a value away: a load that runs once a month is still usage."""
_ROW_SETTINGS = ("rule_begin", "unit_factor", "multiplier")


@dataclass(frozen=True)
class Readings:
    """The readings of many meters, end to end. A recorded swap starts a new meter."""

    time: Array
    value: Array
    starts: Array
    """Where each meter's readings start, and lastly their number."""
    setting: Callable[[str, Array], Array]
    """A numeric setting at each of these readings, in the unit of `value`, and 0 where it is not given.

    They are the numeric columns of `point_settings`; `rule_begin`; `burst_ceiling` (see `core.units`); and `is_rate`,
    which says whether the unit is one per hour, such as kW.
    """
    one_row_each: bool = False
    """Whether every point has a single registry row, so that no setting changes and no value has been converted."""

    @cached_property
    def step(self) -> Array:
        """The change up to each reading; NaN at a meter's first."""
        step = np.diff(self.value, prepend=np.nan)
        step[self.starts[:-1]] = np.nan
        return step

    @cached_property
    def apart(self) -> Array:
        """The time since the reading before; 0 at a meter's first."""
        apart = np.diff(self.time, prepend=0)
        apart[self.starts[:-1]] = 0
        return apart

    @cached_property
    def falls(self) -> Array:
        return np.flatnonzero(self.step < 0)

    @cached_property
    def sentinel(self) -> Array:
        """Whether each value, as it was sent, is one that devices use for "no reading". It may yet be real."""
        if self.one_row_each:
            return is_sentinel(self.value)
        return is_sentinel(to_significant_digits(self.value / self.setting("unit_factor", np.arange(len(self.value)))))

    def beside(self, column: Array, index: Array, offset: int) -> Array:
        """Return `column` at `offset` readings after each `index`, or NaN where that is another meter's reading."""
        meter = np.searchsorted(self.starts, index, "right")
        inside = (index + offset >= self.starts[meter - 1]) & (index + offset < self.starts[meter])
        return np.where(inside, column.take(index + offset, mode="clip"), np.nan)


class Probe:
    """One suspect among the readings of its meter. Indices count from that meter's first loaded reading."""

    def __init__(self, readings: Readings, suspect: int) -> None:
        meter = int(np.searchsorted(readings.starts, suspect, "right"))
        self._readings, self.offset = readings, int(readings.starts[meter - 1])
        of_meter = slice(self.offset, readings.starts[meter])
        self.time, self.value = readings.time[of_meter], readings.value[of_meter]
        self.sentinel = readings.sentinel[of_meter]
        self.at, self.last = suspect - self.offset, len(self.time) - 1
        self.reach_first = self.reach_last = self.at

    def setting(self, name: str, index: int | None = None) -> float:
        """Return the setting `name`, one of `Readings.setting`, at the reading `index` or else at the suspect."""
        return float(self._readings.setting(name, np.array([self.offset + (self.at if index is None else index)]))[0])

    def is_unit_confirmed(self, before: int, after: int) -> bool:
        """Whether a registry row begins between two readings, only to state the same unit and multiplier again."""
        changed = [name for name in _ROW_SETTINGS if self.setting(name, before) != self.setting(name, after)]
        return changed == ["rule_begin"]

    def see(self, index: int) -> bool:
        """Record that the rule depends on a reading, or on there being none. Returns whether there is one."""
        self.reach_first, self.reach_last = min(self.reach_first, index), max(self.reach_last, index)
        return 0 <= index <= self.last

    def within(self, origin: int, direction: int, duration: int, at_least: int = 0) -> int:
        """The farthest reading within a time of `origin` on one side, or `at_least` readings away."""
        if direction > 0:
            edge = int(np.searchsorted(self.time, self.time[origin] + duration, "right")) - 1
            edge = max(edge, min(origin + at_least, self.last))
        else:
            edge = min(int(np.searchsorted(self.time, self.time[origin] - duration)), max(origin - at_least, 0))
        self.see(edge + direction)
        return edge

    def near(self, origin: int, direction: int, scale: int = 1) -> int:
        """The farthest reading near by, or `scale` times as far, on one side."""
        return self.within(origin, direction, NEAR_TIME * scale, NEAR_READINGS * scale)

    def excerpt(self, first: int, last: int) -> tuple[Readings, int]:
        """Return the readings from `first` to `last` and the index of the first, and record them with `see`."""
        self.see(first)
        self.see(last)
        first, last = max(first, 0), min(last, self.last)

        def setting(name: str, index: Array) -> Array:
            return self._readings.setting(name, self.offset + first + index)

        span, starts = slice(first, last + 1), np.array([0, last + 1 - first])
        return Readings(self.time[span], self.value[span], starts, setting, self._readings.one_row_each), first

    def moved(self, index: int) -> "Probe":
        """A new probe at another reading of the same meter."""
        return Probe(self._readings, self.offset + index)

    def run_of_equals(self, index: int) -> tuple[int, int]:
        """The first and last of the consecutive readings that have this one's value."""
        first = last = index
        while self.see(first - 1) and self.value[first - 1] == self.value[index]:
            first -= 1
        while self.see(last + 1) and self.value[last + 1] == self.value[index]:
            last += 1
        return first, last


class Finding(NamedTuple):
    """What a rule found about the readings from `first` to `last`."""

    kind: Verdict
    first: int
    last: int
    from_value: float = np.nan
    to_value: float = np.nan
    amount: float = np.nan
    begin: int | None = None
    """The instant from which it holds, if that is not the first reading's."""


class Rule(NamedTuple):
    types: tuple[DataType, ...]
    find: Callable[[Readings], Array]
    """The indices of its suspects."""
    examine: Callable[[Probe], Finding | None]
