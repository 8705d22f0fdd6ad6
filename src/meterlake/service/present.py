"""Each point's newest reading, in memory: what the lake has published, overlaid with what is still in the spool.

A point is online from when a message about it arrives until it is stale, or until an empty report. It is stale after
two collect cycles, unless the registry gives it a `stale_after`.
"""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from meterlake.core.clock import FOREVER, NEVER, SECOND
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array, run_lasts
from meterlake.frames.keys import SEPARATOR, Keys
from meterlake.frames.rows import Rows, flat
from meterlake.ingest.arrivals.segments import is_waiting
from meterlake.ingest.merging.renames import NO_RENAMES, Renames
from meterlake.query.reader import Connection

MILLISECOND = SECOND // 1000
"""Arrivals are timed to this."""
_POINTS = f"""
    SELECT concat_ws(?, building, meter, funcid) AS key, coalesce(epoch_us(receivetime), {NEVER}) AS time, data, text,
        coalesce(epoch_us(heard_at), time) AS heard, coalesce(reported_empty, false) AS empty,
        coalesce(online_seconds(stale_after, pulse, collect_cycle) * {SECOND}, {FOREVER}) AS life
    FROM points LEFT JOIN original_present USING (building, meter, funcid) ORDER BY key"""
"""A lake of an earlier release has NULL in heard_at until its first build."""
_STATE = np.dtype(
    [
        ("time", np.int64),
        ("value", object),
        ("heard", np.int64),
        ("empty", bool),
        ("life", np.int64),
        ("segment", np.int64),
    ]
)
_UNHEARD = np.array((NEVER, None, NEVER, False, FOREVER, 0), _STATE)


class News(NamedTuple):
    """Readings in the order of their keys. A value of None says that the point has gone offline."""

    keys: Keys
    code: Array
    time: Array
    value: Array


def _values(numbers: Array, texts: pa.Array | None) -> Array:
    values = numbers.astype(object)
    if texts is not None and texts.null_count < len(texts):
        values[texts.is_valid().to_numpy(zero_copy_only=False)] = texts.drop_null().to_pylist()
    return values


def _is_online(points: Array, now: int) -> Array:
    return (points["time"] > NEVER) & ~points["empty"] & (now - points["heard"] <= points["life"])


class Present:
    def __init__(self, tell: Callable[[News], None]) -> None:
        self._tell, self._lock = tell, threading.Lock()
        self._keys: Keys = pa.array([], pa.string())
        self._points = np.zeros(0, _STATE)
        self._segments: dict[Path, int] = {}
        self._count = 0
        self.renames = NO_RENAMES

    def _find(self, keys: Keys) -> Array:
        """The keys' positions, after adding those that are new."""
        if ((code := keyset.locate(self._keys, keys)) < 0).any():
            self._keys, (old, _) = keyset.unify([self._keys, keys], [np.arange(len(self._keys)), np.arange(0)])
            held, self._points = self._points, np.full(len(self._keys), _UNHEARD)
            self._points[old] = held
            code = keyset.locate(self._keys, keys)
        return code

    def hear(self, readings: Rows, reports: Rows, segment: Path, now: int) -> None:
        """Take sorted readings that have been spooled, and each point's last report among the same messages."""
        rows = readings.compact()
        with self._lock:
            self._count += segment not in self._segments
            number = self._segments.setdefault(segment, self._count)
            self._find(reports.keys)
            code = self._find(rows.keys)[rows.code]
            reported = self._find(reports.keys)[reports.code]
            value, held = _values(rows["data"], rows.columns.get("text")), self._points
            was_online = _is_online(held[reported], now)

            time = held["time"][code]
            fresh = np.flatnonzero((rows.time > time) | ((rows.time == time) & (value != held["value"][code])))
            last = fresh[run_lasts(code[fresh])]
            held["time"][code[last]], held["value"][code[last]] = rows.time[last], value[last]
            held["segment"][np.r_[code[last], reported]] = number

            # A retained message is no report, so its reading counts from its own time, as one in a file does.
            alone = last[~np.isin(code[last], reported) & (rows.time[last] > held["heard"][code[last]])]
            held["heard"][code[alone]], held["empty"][code[alone]] = rows.time[alone], False
            counts = reports["arrived_at"] >= np.minimum(held["heard"][reported], now - now % MILLISECOND)
            held["heard"][reported[counts]] = reports["arrived_at"][counts]
            held["empty"][reported[counts]] = reports["is_empty"][counts]

            back = reported[~was_online & _is_online(held[reported], now) & ~np.isin(reported, code[last])]
            gone = counts & reports["is_empty"]
            self._tell(News(self._keys, code[fresh], rows.time[fresh], value[fresh]))
            self._tell_values(back)
            self._tell_offline(reported[gone], reports.time[gone])

    def _tell_values(self, code: Array) -> None:
        if len(code):
            self._tell(News(self._keys, code, self._points["time"][code], self._points["value"][code]))

    def _tell_offline(self, code: Array, time: Array) -> None:
        if len(code):
            self._tell(News(self._keys, code, time, np.full(len(code), None)))

    def refresh(self, connect: Callable[[], Connection], renames: Callable[[], Renames], now: int) -> None:
        """Read the lake. Which files have left the spool is noted first, so that the lake is sure to have them."""
        taken = [segment for segment in list(self._segments) if not is_waiting(segment)]
        with connect() as connection:
            found = connection.sql(_POINTS, params=[SEPARATOR]).to_arrow_table()
        keys, points = flat(found["key"]), np.zeros(len(found), _STATE)
        for name in ("time", "heard", "empty", "life"):
            points[name] = found[name].to_numpy()
        points["value"] = _values(found["data"].to_numpy(), flat(found["text"]))
        self.renames = renames()
        with self._lock:
            for segment in taken:
                self._segments.pop(segment, None)
            old_keys, old = self._keys, self._points
            self._keys, self._points = keys, points
            live = np.flatnonzero(np.isin(old["segment"], list(self._segments.values())))
            self._overlay(old_keys.take(live), old[live])
            before, held = np.append(old, _UNHEARD)[keyset.locate(old_keys, self._keys)], self._points
            is_back = _is_online(held, now) & ~_is_online(before, now)
            self._tell_values(np.flatnonzero(((held["time"] > before["time"]) & ~held["empty"]) | is_back))
            gone = np.flatnonzero(held["empty"] & ~before["empty"])
            self._tell_offline(gone, held["heard"][gone])

    def _overlay(self, keys: Keys, spooled: Array) -> None:
        """Lay what is still in the spool over what the lake has, under the ids that the lake will give it."""
        keys, renamed = keyset.encode(self.renames.apply(keys)) if self.renames else (keys, np.arange(len(keys)))
        code = self._find(keys)[renamed]
        for clock, fact in (("time", "value"), ("heard", "empty")):
            # In order of time, so that the later wins where a rename joins two points.
            newer = np.argsort(spooled[clock], kind="stable")
            newer = newer[spooled[clock][newer] >= self._points[clock][code[newer]]]
            for name in (clock, fact, "segment"):
                self._points[name][code[newer]] = spooled[name][newer]

    def expire(self, since: int, until: int) -> None:
        """Tell of the points that went stale between two instants."""
        with self._lock:
            held = self._points
            stale = np.flatnonzero(_is_online(held, since) & ~_is_online(held, until))
            self._tell_offline(stale, held["heard"][stale] + held["life"][stale])

    def read(self, keys: list[str], now: int) -> list[tuple[int, float | str] | bool]:
        """For each point its time and value; or True if it is offline, and False if there is no such point."""
        with self._lock:
            code = keyset.locate(self._keys, pa.array(keys, pa.string()))
            found = self._points[code] if len(self._points) else np.full(len(keys), _UNHEARD)
        facts = zip((code >= 0).tolist(), _is_online(found, now), found["time"].tolist(), found["value"], strict=True)
        return [(time, value) if exists and is_online else exists for exists, is_online, time, value in facts]

    def keys(self, building: str, offset: int, limit: int) -> list[str]:
        keys = self._keys
        first, end = building_range(keys, building)
        return keys[min(first + offset, end) : min(first + offset + limit, end)].to_pylist()


def building_range(keys: Keys, building: str) -> list[int]:
    return keyset.position(keys, [building + SEPARATOR, building + chr(ord(SEPARATOR) + 1)]).tolist()
