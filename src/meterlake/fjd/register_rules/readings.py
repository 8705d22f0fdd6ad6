"""What the rules read and write: the readings, the dial that they belong to, and a trace of what a rule looked at."""

from typing import NamedTuple

import numpy as np

from meterlake.core.clock import HOUR
from meterlake.frames.arrays import Array

NO_VERDICT = 0
NOT_FOUND = -1
"""In place of a reading's index."""
SLIGHT_SHARE = 0.01
"""A fall of less than this share of the reading is jitter or a late correction, sooner than a reset or a new meter."""


class Readings(NamedTuple):
    """The readings of many dials, end to end. The rules fill in the last three arrays."""

    time: Array
    value: Array
    pinned: Array
    """Given by a person, and so never set aside."""
    reading_verdict: Array
    """The Verdict that sets the reading aside, or NO_VERDICT."""
    step_verdict: Array
    """The Verdict on the step that ends at the reading, or NO_VERDICT."""
    amount: Array
    """The movement to book for a step that has a verdict."""

    @staticmethod
    def unchecked(time: Array, value: Array, pinned: Array) -> "Readings":
        time, value = time.view(), value.view()
        time.flags.writeable = value.flags.writeable = False  # so that numba compiles for one set of types only
        size = len(time)
        return Readings(time, value, pinned, np.zeros(size, np.int8), np.zeros(size, np.int8), np.zeros(size))


class Dial(NamedTuple):
    """One physical meter's run of readings, from index `first` to `last`. A recorded swap starts a new one."""

    first: int
    last: int
    prepaid: bool
    modulus: float
    """The value at which it rolls over; 0 if none is declared."""
    max_rate: float
    """The most that it can move in an hour; 0 if none is declared."""
    burst_ceiling: float
    """The most that one appliance could move it in an hour; 0 if its unit is unknown."""


class Dials(NamedTuple):
    """The Dial of each suspect step, as arrays."""

    first: Array
    last: Array
    prepaid: Array
    modulus: Array
    max_rate: Array
    burst_ceiling: Array


def dial_at(dials: Dials, row: int) -> Dial:
    return Dial(
        dials.first[row],
        dials.last[row],
        dials.prepaid[row],
        dials.modulus[row],
        dials.max_rate[row],
        dials.burst_ceiling[row],
    )


Trace = np.void
"""A record of the readings that bear on one suspect step, as two ranges of indices.

The core, `core_first` to `core_last`, holds the readings whose verdicts this step decides or depends on. The reach,
`reach_first` to `reach_last`, holds all that the rule looked at: a late reading in there has the rule applied again.
The reach passes the end of the dial where the rule would have looked at more readings, had there been any.
"""
_TRACE_FIELDS = np.dtype([(name, np.int64) for name in ("core_first", "core_last", "reach_first", "reach_last")])


def new_traces(first: Array, last: Array) -> Array:
    """A Trace for each suspect, which covers only its own readings."""
    traces = np.empty(len(first), _TRACE_FIELDS)
    traces["core_first"] = traces["reach_first"] = first
    traces["core_last"] = traces["reach_last"] = last
    return traces


def extend_reach(trace: Trace, index: int) -> None:
    if index < trace["reach_first"]:
        trace["reach_first"] = index
    elif index > trace["reach_last"]:
        trace["reach_last"] = index


def extend_core(trace: Trace, index: int) -> None:
    if index < trace["core_first"]:
        trace["core_first"] = index
    elif index > trace["core_last"]:
        trace["core_last"] = index
    extend_reach(trace, index)


def hours_between(readings: Readings, before: int, after: int) -> float:
    return (readings.time[after] - readings.time[before]) / HOUR


def is_zero(value: float, dial: Dial) -> bool:
    """Whether a value may be what a logger sends when it cannot read the meter. A balance can really be zero."""
    return value <= 0 and not dial.prepaid


def next_nonzero(readings: Readings, dial: Dial, index: int, trace: Trace) -> int:
    """The first reading from `index` on that is pinned or not a zero; past `dial.last` if there is none."""
    while index <= dial.last and is_zero(readings.value[index], dial) and not readings.pinned[index]:
        index += 1
    extend_reach(trace, index)
    return index


def start_of_standstill(readings: Readings, index: int, earliest: int) -> int:
    """The first of the run of equal readings that ends at `index`, going back no further than `earliest`."""
    first = index
    while first > earliest and readings.value[first - 1] == readings.value[index]:
        first -= 1
    return first


def set_aside(readings: Readings, first: int, last: int, verdict: int, trace: Trace) -> None:
    """Take the readings from `first` to `last` out of use. One that is already set aside keeps its verdict."""
    for index in range(first, last + 1):
        if readings.reading_verdict[index] == NO_VERDICT:
            readings.reading_verdict[index] = verdict
    extend_core(trace, first)
    extend_core(trace, last)


def book(readings: Readings, index: int, verdict: int, amount: float) -> None:
    """Book `amount` for the step that ends at `index`, in place of what the dial shows."""
    readings.step_verdict[index] = verdict
    readings.amount[index] = amount
