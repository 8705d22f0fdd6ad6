"""How far a dial ordinarily moves, as the screening rules for registers measure it."""

from typing import NamedTuple

import numpy as np

from meterlake.fjd.screening.probe import Probe

ORDINARY_FACTOR = 10
"""A step within this many times the median one is ordinary. The median is not spoiled by other faults near by."""
FAR_STEPS = 30
"""Two readings are far apart if there is room for this many of the series' steps between them."""


class Pace(NamedTuple):
    """The median size of the steps in which a dial moved, and the median length of all. 0 where there is none."""

    size: float
    length: float
    least: float = 0.0
    """The smallest step, which shows the dial's resolution."""

    def ordinary(self, duration: int) -> float:
        """The most that the dial would ordinarily move in so long.

        >>> Pace(size=2.0, length=60.0).ordinary(30), Pace(size=2.0, length=60.0).ordinary(180)
        (20.0, 60.0)
        """
        return ORDINARY_FACTOR * self.size * max(duration / self.length, 1) if self.length else 0.0


def is_usable(probe: Probe, index: int) -> bool:
    """Whether the reading `index` shows where the dial stands, which a zero or a sentinel does not."""
    return bool(probe.value[index] != 0 and not probe.sentinel[index])


def pace(probe: Probe, *spans: tuple[int, int]) -> Pace:
    """Measure the dial's pace in `spans`, inclusive ranges of readings. Sizes omit steps at a zero or a sentinel."""
    sizes, lengths = [np.zeros(0)], [np.zeros(0)]
    for first, last in spans:
        span = slice(first, max(last + 1, first))
        usable = (probe.value[span] != 0) & ~probe.sentinel[span]
        sizes.append(np.abs(np.diff(probe.value[span]))[usable[1:] & usable[:-1]])
        lengths.append(np.diff(probe.time[span]))
    size, length = np.concatenate(sizes), np.concatenate(lengths)
    moved = np.sort(size[size > 0])
    usual_length = float(np.median(length)) if len(length) else 0.0
    return (
        Pace(float(moved[(len(moved) - 1) // 2]), usual_length, float(moved[0]))
        if len(moved)
        else Pace(0, usual_length)
    )


def pace_beside(probe: Probe, first: int, last: int) -> Pace:
    """Measure the dial's pace in the readings near by, before `first` and after `last`."""
    return pace(probe, (probe.near(first, -1), first - 1), (last + 1, probe.near(last, 1)))
