"""The size of an ordinary step, on a dial whose falls are not all faults."""

from typing import NamedTuple

import numpy as np

from meterlake.core.clock import HOUR
from meterlake.fjd.register_rules.rates import edge_of_near
from meterlake.fjd.register_rules.readings import Dial, Readings, Trace, hours_between
from meterlake.frames.arrays import Array

BUSY_QUANTILE = 0.75
"""Up to this quantile the steps are taken to be sound. Faults are fewer than a quarter of them."""
BREAK_FACTOR = 4
"""Above it they are ordinary until one is more than this many times the next smaller."""


class Steps(NamedTuple):
    """The steps near a suspect. Step k ends at reading `first + k + 1`."""

    first: int
    start: Array
    end: Array
    hours: Array
    usual_hours: float
    is_other: Array
    """False for the suspect's own steps."""


def steps_near(readings: Readings, dial: Dial, before: int, after: int, trace: Trace, scale: int) -> Steps:
    first = edge_of_near(readings, dial, before, -1, scale, trace)
    last = edge_of_near(readings, dial, after, 1, scale, trace)
    hours = (readings.time[first + 1 : last + 1] - readings.time[first:last]) / HOUR
    is_other = np.ones(len(hours), np.bool_)
    is_other[before - first : after - first] = False
    usual_hours = np.sort(hours)[(len(hours) - 1) // 2]
    return Steps(first, readings.value[first:last], readings.value[first + 1 : last + 1], hours, usual_hours, is_other)


def ordinary_size(steps: Steps, counted: Array) -> float:
    """The largest of the counted steps that is not set apart from the rest, for a step of the usual length."""
    sizes = (np.abs(steps.end - steps.start) / np.maximum(steps.hours / steps.usual_hours, 1))[counted & steps.is_other]
    return _top_of_the_pack(sizes[sizes > 0])


def _top_of_the_pack(sizes: Array) -> float:
    """
    >>> float(_top_of_the_pack(np.array([1.0, 1, 2, 2, 3, 9, 500])))
    9.0
    """
    if not len(sizes):
        return 0.0
    ordered = np.sort(sizes)
    rank = max(min(int(BUSY_QUANTILE * (len(ordered) - 1)), len(ordered) - 3), 0)  # always room for one spike
    while rank + 1 < len(ordered) and ordered[rank + 1] <= BREAK_FACTOR * ordered[rank]:
        rank += 1
    return ordered[rank]


def usual_steps_between(readings: Readings, steps: Steps, before: int, after: int) -> float:
    """How many steps of the usual length lie between two readings; at least one."""
    return max(hours_between(readings, before, after) / steps.usual_hours, 1.0)
