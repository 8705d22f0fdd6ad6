"""What changed and why: for each point a stretch of time and its cause. A build starts from these."""

from collections.abc import Iterable

import numpy as np

from meterlake.core.clock import DAY
from meterlake.frames.arrays import last_of_runs, run_starts
from meterlake.frames.rows import Rows, labels, repeated
from meterlake.frames.selection import Selection

APART = 2 * DAY
"""Consecutive readings that are further apart than this are recorded as separate changes."""

Changes = Rows
"""`time` is the first instant changed, `until` the one after the last, and `cause` says why."""


def of(selection: Selection, cause: str) -> Changes:
    causes = repeated(cause, len(selection))
    return Rows.of(selection.keys, selection.code, selection.begin, until=selection.end, cause=causes)


def none() -> Changes:
    return of(Selection.whole([]), "")


def merge(parts: Iterable[Changes]) -> Changes:
    return Rows.merge([none(), *parts])


def from_readings(rows: Rows) -> Changes:
    """Return the stretches of time that the sorted readings `rows` cover, each with its delivery as the cause."""
    delivery = rows.columns["delivery_id"]
    starts = run_starts(rows.code, *[delivery.indices.to_numpy()] * (len(delivery.dictionary) > 1))
    if (rows.time[last_of_runs(starts, len(rows))] - rows.time[starts] > APART).any():
        starts = np.union1d(starts, np.flatnonzero(np.diff(rows.time) > APART) + 1)
    lasts = last_of_runs(starts, len(rows))
    names = [f"delivery {name}" for name in delivery.dictionary.to_pylist()]
    cause = labels(names, delivery.indices.to_numpy()[starts])
    return Rows.of(rows.keys, rows.code[starts], rows.time[starts], until=rows.time[lasts] + 1, cause=cause)


def by_cause(changes: Changes) -> Changes:
    """One change for each key and cause, from its first instant to its last. The rows may come in any order."""
    if not len(changes):
        return changes
    cause = changes.columns["cause"].indices.to_numpy()
    order = np.lexsort((changes.time, cause, changes.code))
    starts = run_starts(changes.code[order], cause[order])
    return changes.take(order[starts]).assign(until=np.maximum.reduceat(changes["until"][order], starts)).sorted()


def selection(changes: Changes) -> Selection:
    return Selection.of(changes.keys, changes.code, changes.time, changes["until"])


def summary(changes: Changes) -> str:
    """Join the distinct causes of `changes` into one line, which names at most five."""
    return join_causes(changes.columns["cause"].dictionary_decode().unique().to_pylist())


def join_causes(causes: Iterable[str]) -> str:
    causes = sorted(set(causes))
    return "; ".join(causes[:5]) + (f"; and {len(causes) - 5:,} more" if len(causes) > 5 else "")
