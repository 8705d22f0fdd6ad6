"""How large a value can be, as the screening rules for amounts, levels and counters measure it."""

from collections.abc import Callable

import numpy as np

from meterlake.core.clock import HOUR, SECOND
from meterlake.core.quality import GAP_CYCLES
from meterlake.fjd.screening.probe import Probe, Readings
from meterlake.frames.arrays import Array

LENGTH_READINGS = 2
"""An interval's length depends on this many readings on each side."""
LEAP = 10
"""A value stands out from others if it is this many times as large, or as small."""
FIRST_LOOK = 16
"""A search along a series looks at this many readings, and then at ever more."""


def hours_covered(readings: Readings, index: Array, is_amount: bool) -> Array:
    """Return the factor that turns a limit per hour into a limit on each reading in `index`.

    It is the length in hours for an amount, and 1 for a level or a rate. The longer of the steps on either side counts,
    so the factor holds for timestamps at the start and at the end alike.
    """
    if not is_amount:
        return np.ones(len(index))
    offsets = range(1 - LENGTH_READINGS, LENGTH_READINGS + 1)
    steps = np.nan_to_num([readings.beside(readings.apart, index, offset) for offset in offsets])
    beside = np.maximum(steps[:-2], steps[2:])
    length = np.where((steps[1:-1] > GAP_CYCLES * beside) & (beside > 0), beside, steps[1:-1]).max(axis=0)
    length = np.maximum(length, readings.setting("collect_cycle", index) * SECOND)
    # Pulses come when they come, and a reading on its own shows no length.
    length = np.where((readings.setting("pulse", index) > 0) | (length == 0), np.maximum(length, HOUR), length)
    return np.where(readings.setting("is_rate", index) > 0, 1, length / HOUR)


def hours_at(probe: Probe, index: int, is_amount: bool) -> float:
    """`hours_covered` for one of a probe's readings."""
    if not is_amount:
        return 1.0
    readings, first = probe.excerpt(index - LENGTH_READINGS, index + LENGTH_READINGS)
    return float(hours_covered(readings, np.array([index - first]), is_amount)[0])


def end_of_run(probe: Probe, origin: int, direction: int, belongs: Callable[[Array], Array]) -> int:
    """The farthest of the consecutive readings on one side of `origin` for whose indices `belongs` holds."""
    edge, count = origin, FIRST_LOOK
    while probe.see(edge + direction):
        index = np.arange(edge + direction, min(max(edge + direction * count, -1), probe.last + 1), direction)
        others = index[~belongs(index)]
        if len(others):
            probe.see(int(others[0]))
            return int(others[0]) - direction
        edge = int(index[-1])
        count *= 4
    return edge
