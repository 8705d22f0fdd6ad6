"""The periods of each grid in a time zone. Days and months are local; shorter periods count from local midnight."""

import datetime as dt
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from meterlake.core.clock import DAY, FOREVER, GRIDS, NEVER, to_datetime, to_instant
from meterlake.frames.arrays import Array, expand
from meterlake.frames.selection import Selection

_FIRST_DAY = dt.date(1970, 1, 1)
_QUARTER_HOUR = GRIDS["15min"]


@lru_cache(maxsize=1 << 17)
def _midnight(zone: str, day: int) -> int:
    return to_instant(to_date(day), zone)


@lru_cache(maxsize=1 << 14)
def _offsets(zone: str, day: int) -> Array:
    """How far the wall clock is ahead of UTC, in each quarter hour of a day of UTC."""
    instants = range(day * DAY, (day + 1) * DAY, _QUARTER_HOUR)
    return np.array([to_datetime(instant, zone).utcoffset() for instant in instants], "m8[us]").astype(np.int64)


def midnight(day: dt.date, zone: str) -> int:
    return _midnight(zone, (day - _FIRST_DAY).days)


def to_date(day: int) -> dt.date:
    """The date of a day number, which counts from 1970."""
    return _FIRST_DAY + dt.timedelta(days=int(day))


@dataclass(frozen=True)
class Calendar:
    zone: str

    def day_number(self, instant: int) -> int:
        return (to_datetime(instant, self.zone).date() - _FIRST_DAY).days

    def day_start(self, instant: int) -> int:
        return _midnight(self.zone, self.day_number(instant))

    def midnights(self, days: Array) -> Array:
        return np.array([_midnight(self.zone, day) for day in days.tolist()], np.int64)

    def on_earlier_days(self, time: Array, days: int) -> Array:
        """Return the instants with the local clock times of the sorted `time`, one row for each of 0 to `days` ago.

        >>> noon = np.array([to_instant("2024-03-31 12:00", "Europe/Berlin")])
        >>> ((noon - Calendar("Europe/Berlin").on_earlier_days(noon, 2)) // GRIDS["1h"]).tolist()
        [[0], [23], [47]]
        """
        first_day = int(time[0]) // DAY - days - 1
        offsets = np.concatenate([_offsets(self.zone, day) for day in range(first_day, int(time[-1]) // DAY + 1)])
        unchanged = time - np.arange(days + 1)[:, None] * DAY
        if offsets.min() == offsets.max():
            return unchanged

        def offset(instants: Array) -> Array:
            return offsets[(instants - first_day * DAY) // _QUARTER_HOUR]

        # The first guess may lie on the other side of a clock change.
        wall = unchanged + offset(time)
        return wall - offset(wall - offset(unchanged))

    def edges(self, grid: str, first: int, last: int) -> Array:
        """Period boundaries, from one at or before `first` to one after `last`. `1y` is accepted beside the grids."""
        begin, end = self.day_number(first), self.day_number(last)
        if grid in ("1mo", "1y"):
            since, until = np.array([begin, end], "M8[D]").astype("M8[M]" if grid == "1mo" else "M8[Y]")
            return self.midnights(np.arange(since, until + 2).astype("M8[D]").astype(np.int64))
        days = self.midnights(np.arange(begin, end + 2))
        if grid == "1d":
            return days
        step = GRIDS[grid]
        count = np.ceil(np.diff(days) / step).astype(np.int64)
        return np.r_[np.repeat(days[:-1], count) + expand(np.zeros_like(count), count) * step, days[-1]]

    def locate(self, grid: str, time: Array) -> tuple[Array, Array]:
        """Return the boundaries of the periods of `grid` that cover `time`, and the index of each instant's period."""
        if not len(time):
            return np.zeros(2, np.int64), np.zeros(0, np.int64)
        edges = self.edges(grid, int(time.min()), int(time.max()))
        if len(edges) == 2:
            return edges, np.zeros(len(time), np.int64)
        step = int(edges[1] - edges[0])
        if len(time) > len(edges) and (np.diff(edges) == step).all():
            return edges, (time - edges[0]) // step
        return edges, np.searchsorted(edges, time, "right") - 1

    def floor(self, grid: str, time: Array) -> Array:
        return self._boundary(grid, time, 0)

    def ceil(self, grid: str, time: Array) -> Array:
        return self._boundary(grid, time - 1, 1, unbounded=time)

    def _boundary(self, grid: str, time: Array, shift: int, unbounded: Array | None = None) -> Array:
        result = np.array(time if unbounded is None else unbounded, np.int64)
        bounded = (time > NEVER // 2) & (time < FOREVER // 2)
        edges, period = self.locate(grid, time[bounded])
        result[bounded] = edges[period + shift]
        return result

    def start(self, grid: str, instant: int) -> int:
        return int(self.floor(grid, np.array([instant]))[0])

    def finish(self, grid: str, instant: int) -> int:
        """The end of the period that an instant lies in."""
        return int(self.ceil(grid, np.array([instant + 1]))[0])

    def align(self, grid: str, selection: Selection) -> Selection:
        """Widen a selection to whole periods."""
        return selection.moved(self.floor(grid, selection.begin), self.ceil(grid, selection.end))

    def days(self, time: Array) -> Array:
        """The local day number of each instant."""
        if len(time) and (first := self.day_number(int(time.min()))) == self.day_number(int(time.max())):
            return np.full(len(time), first, np.int32)
        edges, period = self.locate("1d", time)
        return period.astype(np.int32) + np.int32(self.day_number(int(edges[0]) + DAY // 2))

    def dates(self, periods: list[tuple[int, int]]) -> list[dt.date]:
        """The local days that these stretches of time touch."""
        spans = (range(self.day_number(begin), self.day_number(end - 1) + 1) for begin, end in periods)
        return [to_date(day) for day in sorted({day for span in spans for day in span})]
