"""Each point's newest reading, in memory: what the lake has published, overlaid with what is still in the spool."""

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
from meterlake.ingest.segments import is_waiting
from meterlake.query.reader import Connection

_POINTS = f"""
    SELECT concat_ws(?, building, meter, funcid) AS key, coalesce(epoch_us(activity.last_time), {NEVER}) AS time,
        last_value, last_text,
        coalesce(fresh_seconds(pulse, points.collect_cycle) * {SECOND}, {FOREVER}) AS life
    FROM points LEFT JOIN point_activity AS activity USING (building, meter, funcid) ORDER BY key"""
_STATE = np.dtype([("time", np.int64), ("life", np.int64), ("value", object), ("segment", np.int64)])
_UNHEARD = np.array((NEVER, FOREVER, None, 0), _STATE)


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


class Present:
    def __init__(self, tell: Callable[[News], None]) -> None:
        self._tell, self._lock = tell, threading.Lock()
        self._keys: Keys = pa.array([], pa.string())
        self._points = np.zeros(0, _STATE)
        self._segments: dict[Path, int] = {}
        self._count = 0

    def _find(self, keys: Keys) -> Array:
        """The keys' positions, after adding those that are new."""
        if (keyset.locate(self._keys, keys) < 0).any():
            self._keys, (old, _) = keyset.unify([self._keys, keys], [np.arange(len(self._keys)), np.arange(0)])
            held, self._points = self._points, np.full(len(self._keys), _UNHEARD)
            self._points[old] = held
        return keyset.locate(self._keys, keys)

    def hear(self, readings: Rows, segment: Path) -> None:
        """Take sorted readings that have been spooled."""
        rows = readings.compact()
        with self._lock:
            self._count += segment not in self._segments
            number, code = self._segments.setdefault(segment, self._count), self._find(rows.keys)[rows.code]
            value, held = _values(rows["data"], rows.columns.get("text")), self._points
            time = held["time"][code]
            fresh = np.flatnonzero((rows.time > time) | ((rows.time == time) & (value != held["value"][code])))
            last = fresh[run_lasts(code[fresh])]
            held["time"][code[last]], held["value"][code[last]] = rows.time[last], value[last]
            held["segment"][code[last]] = number
            self._tell(News(self._keys, code[fresh], rows.time[fresh], value[fresh]))

    def refresh(self, connect: Callable[[], Connection]) -> None:
        """Read the lake. Which files have left the spool is noted first, so that the lake is sure to have them."""
        taken = [segment for segment in list(self._segments) if not is_waiting(segment)]
        with connect() as connection:
            found = connection.sql(_POINTS, params=[SEPARATOR]).to_arrow_table()
        keys, points = flat(found["key"]), np.zeros(len(found), _STATE)
        points["time"], points["life"] = found["time"].to_numpy(), found["life"].to_numpy()
        points["value"] = _values(found["last_value"].to_numpy(), flat(found["last_text"]))
        with self._lock:
            for segment in taken:
                self._segments.pop(segment, None)
            old_keys, old = self._keys, self._points
            self._keys, self._points = keys, points
            live = np.flatnonzero(np.isin(old["segment"], list(self._segments.values())))
            code, before = (
                self._find(old_keys.take(live)),
                np.r_[old["time"], NEVER][keyset.locate(old_keys, self._keys)],
            )
            newer = old["time"][live] >= self._points["time"][code]
            for name in ("time", "value", "segment"):
                self._points[name][code[newer]] = old[name][live[newer]]
            fresh = np.flatnonzero(self._points["time"] > before)
            self._tell(News(self._keys, fresh, self._points["time"][fresh], self._points["value"][fresh]))

    def expire(self, since: int, until: int) -> None:
        """Tell of the points that went stale between two instants."""
        with self._lock:
            end = self._points["time"] + self._points["life"]
            stale = np.flatnonzero((end >= since) & (end < until) & (self._points["time"] > NEVER))
            self._tell(News(self._keys, stale, end[stale], np.full(len(stale), None)))

    def read(self, keys: list[str], now: int) -> list[tuple[int, float | str] | bool]:
        """For each point its time and value; or True if it is offline, and False if there is no such point."""
        with self._lock:
            code = keyset.locate(self._keys, pa.array(keys, pa.string()))
            found = self._points[code].tolist() if len(self._points) else [_UNHEARD.tolist()] * len(keys)
        return [
            (time, value) if at >= 0 and time > NEVER and now <= time + life else at >= 0
            for at, (time, life, value, _) in zip(code.tolist(), found, strict=True)
        ]

    def keys(self, building: str, offset: int, limit: int) -> list[str]:
        keys = self._keys
        first, end = building_range(keys, building)
        return keys[min(first + offset, end) : min(first + offset + limit, end)].to_pylist()


def building_range(keys: Keys, building: str) -> list[int]:
    return keyset.position(keys, [building + SEPARATOR, building + chr(ord(SEPARATOR) + 1)]).tolist()
