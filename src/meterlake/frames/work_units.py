"""Cuts a selection into units of work, each a range of keys over a run of days, and runs them."""

import math
import os
import resource
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from itertools import chain, islice, pairwise
from typing import TypeVar

import numpy as np
import pyarrow as pa

from meterlake.core.clock import FOREVER, GRIDS, NEVER
from meterlake.frames.arrays import Array
from meterlake.frames.calendar import Calendar
from meterlake.frames.selection import Selection, Times

UNIT_ROWS = 1_300_000
"""Rows that one unit handles. With the number of workers, this bounds memory."""
SHARED_ROWS = 100_000
"""Work smaller than this is not worth sharing out."""

ROWS_FOR_A_WINDOW = 8
"""The rows added to each window's weight in planning, to allow for the neighbouring rows that are read with it."""
LARGE_BYTES = 1024**3

Item = TypeVar("Item")
Result = TypeVar("Result")


def peak_memory() -> int:
    """The most bytes that this process has held. macOS reports bytes, and Linux kilobytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _release_if_large() -> None:
    """Return Arrow's freed memory to the system, if this process has ever held more than `LARGE_BYTES`.

    Freed memory accumulates in fragments, but releasing it costs page faults, so a small process keeps it.
    """
    if peak_memory() > LARGE_BYTES:
        pa.default_memory_pool().release_unused()


class Workers:
    """Runs pure functions on an executor: threads of this process unless given another."""

    def __init__(self, executor: Executor | None = None, count: int | None = None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.count = count or min(cores, 8)
        self.remote = executor is not None
        self._executor = executor or ThreadPoolExecutor(self.count, thread_name_prefix="meterlake")

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield `function(item)` for each of `items` in order, with only a few in progress at a time.

        A single item is processed in the calling thread.
        """
        items = iter(items)
        head = list(islice(items, 2))
        if len(head) < 2:
            yield from map(function, head)
        else:
            yield from self.map_apart(function, chain((head.pop(0) for _ in range(2)), items))

    def map_apart(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Yield the same results as `map`, but send even a single item to the executor."""
        running: deque[Future[Result]] = deque()
        try:
            for number, item in enumerate(items, 1):
                if number % (2 * self.count) == 1:
                    _release_if_large()
                running.append(self._executor.submit(function, item))
                if len(running) > self.count:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
            _release_if_large()
        finally:
            for future in running:
                if not future.cancel():
                    future.exception()

    def submit(self, work: Callable[[], Result]) -> Future[Result]:
        return self._executor.submit(work)

    def close(self) -> None:
        self._executor.shutdown(wait=not self.remote)


class OneWorker(Workers):
    """Runs every item in the calling thread, for work that is already on a worker's thread."""

    def __init__(self) -> None:
        self.count, self.remote = 1, False

    def map_apart(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map(function, items)

    map = map_apart


def rows_in(windows: Selection, first: Array, last: Array, spacing: Array) -> Array:
    """Estimate the rows in each of `windows`, whose key has a row every `spacing` from `first` to `last`."""
    begin, end = np.maximum(windows.begin, first), np.minimum(windows.end, last)
    return np.where(end >= begin, (end - begin) / spacing + 1, 0)


def plan(
    selection: Selection,
    calendar: Calendar,
    workers: int,
    spacing: Array | float,
    *,
    first: Times = NEVER,
    last: Times = FOREVER,
    grid: str = "1d",
) -> Iterator[list[Selection]]:
    """Split `selection` into runs of days, and yield each run as a list of units of work, earliest first.

    Each key is assumed to have a row every `spacing`, from `first` to `last`. Time is cut only between periods of
    `grid`.
    """
    if not len(selection):
        return
    spacing, first, last = (np.broadcast_to(value, len(selection.keys)) for value in (spacing, first, last))

    def rows(part: Selection, since: int = NEVER, until: int = FOREVER) -> Array:
        return rows_in(
            part, np.maximum(first[part.code], since), np.minimum(last[part.code], until), spacing[part.code]
        )

    cuts = [NEVER]
    if rows(selection).sum() > 2 * UNIT_ROWS:
        busy = selection.take(rows(selection) > 0)
        since, until = np.maximum(busy.begin, first[busy.code]).min(), np.minimum(busy.end, last[busy.code]).max()
        months = set(calendar.edges("1mo", int(since), int(until)).tolist())
        held = 0.0
        for begin, end in pairwise(calendar.edges(grid, int(since), int(until)).tolist()):
            load = rows(busy, begin, end - 1).sum()
            full = held + load > UNIT_ROWS or begin in months
            if full and held > UNIT_ROWS / 2 and rows(busy, begin).sum() > UNIT_ROWS / 2:
                cuts.append(begin)
                held = 0.0
            held += load
    for begin, end in pairwise([*cuts, FOREVER]):
        part = selection.clip(begin, end)
        if len(part):
            yield [part.take(piece).compact() for piece in share(part.code, rows(part) + ROWS_FOR_A_WINDOW, workers)]


def on_grid(selection: Selection, calendar: Calendar, workers: int, reading: str, writing: str) -> list[Selection]:
    """Split `selection` into units of whole periods of the grid `writing`, sized by the rows of the grid `reading`."""
    cuts = "1mo" if writing == "1mo" else "1d"
    runs = plan(calendar.align(writing, selection), calendar, workers, GRIDS[reading], grid=cuts)
    return list(chain.from_iterable(runs))


def share(code: Array, weight: Array, workers: int) -> list[slice]:
    """Split items sorted by `code` into slices of about equal `weight` for `workers`, keeping each key in one slice."""
    total = np.cumsum(weight)
    count = 1 if total[-1] < SHARED_ROWS else math.ceil(total[-1] / (UNIT_ROWS * workers)) * workers
    cuts = np.searchsorted(code, code[np.searchsorted(total, total[-1] * np.arange(1, count) / count)])
    return [slice(begin, end) for begin, end in pairwise(sorted({0, *cuts.tolist(), len(code)}))]
