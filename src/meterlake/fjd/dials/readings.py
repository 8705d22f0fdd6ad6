"""The types of the inputs and the result of the model of a dial."""

from typing import NamedTuple

import numpy as np

from meterlake.frames.arrays import Array

RISING, NET, COUNTER, BALANCE = range(4)
"""What the registry declares a dial to be. A balance comes in negated, so that usage raises it."""
PLAIN = 0
"""In place of a Verdict: the reading is kept, or the step is what the dial shows."""
SENT, PINNED, RECORDED, CONFIRMED = range(4)
"""A reading's origin: the meter, an overriding repair, a swap record, or the meter with a top-up confirming it."""


class Runs(NamedTuple):
    """The readings of many dials, end to end, with one entry for each run of equal ones. A *move* leads to the next."""

    value: Array
    since: Array
    until: Array
    readings: Array
    origin: Array


class Suspects(NamedTuple):
    """The moves that may not be plain usage, each with what is declared of its dial. A limit of 0 is not declared."""

    run: Array
    """The run that the move leads to."""
    first: Array
    last: Array
    """The dial's first and last run. A recorded swap starts a new dial."""
    declared: Array
    cycle: Array
    """The usual time between readings there."""
    modulus: Array
    max_rate: Array
    burst_ceiling: Array
    """The most that one appliance could move the dial in an hour."""
    has_new_settings: Array
    """Whether a new registry row begins within the move."""


class Story(NamedTuple):
    """What the model decides. The first five have an entry for each run, and the others one for each suspect."""

    set_aside: Array
    """The Verdict that sets the run aside, or PLAIN."""
    step: Array
    """The Verdict on the step that leads to the run, or PLAIN."""
    amount: Array
    """The usage in that step."""
    unsure: Array
    """Whether it is in doubt that the dial stood still during the run."""
    close_call: Array
    """The two stories of the close call that ends at the run, if there is one. See CLOSE_CALL."""
    doubt: Array
    """The runs just before and after those that a suspect puts in doubt. At an end, the index is one past the dial."""
    seen: Array
    """The first and the last run that a suspect was judged by."""

    @staticmethod
    def empty(runs: int, suspects: int) -> "Story":
        verdicts = np.zeros(runs, np.int8), np.zeros(runs, np.int8)
        bounds = np.zeros((suspects, 2), np.int64), np.zeros((suspects, 2), np.int64)
        return Story(*verdicts, np.zeros(runs), np.zeros(runs, bool), np.zeros((runs, 2), CLOSE_CALL), *bounds)


CLOSE_CALL = np.dtype([(name, np.int64) for name in ("parted", "before", "after", "verdict")] + [("usage", float)])
"""One story of a close call: the run where the two diverge, its distinguishing step, and its usage until they meet."""
