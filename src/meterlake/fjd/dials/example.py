"""Runs the model on a list of values, with no lake: for doctests, for tests, and for trying out a change."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from meterlake.core.clock import HOUR
from meterlake.core.verdicts import Verdict
from meterlake.fjd.dials import stories, suspects
from meterlake.fjd.dials.readings import BALANCE, COUNTER, NET, PINNED, RISING, Story

_DECLARED = {"Acc": RISING, "Net": NET, "Resetting": COUNTER, "Prepaid": BALANCE}


class Finding(NamedTuple):
    verdict: Verdict
    at: int
    amount: float | None = None
    """What is booked for the step that ends at the reading; None if the reading is set aside."""

    def __repr__(self) -> str:
        return f"{self.verdict.name} at {self.at}" + ("" if self.amount is None else f" books {self.amount:g}")


def verdicts_on(
    values: Sequence[float],
    data_type: str = "Acc",
    *,
    hours_apart: float = 1,
    hours: Sequence[float] = (),
    pinned: Sequence[int] = (),
    explain: Callable[..., None] = stories.explain,
    **limits: float,
) -> list[Finding]:
    """What the model finds in one meter's readings, evenly spaced or taken at `hours`.

    `pinned` are the indices of readings that a person gave. `limits` are rollover, max_rate and burst_ceiling.

    >>> verdicts_on([9975, 0, 9995, 5, 15])
    [GLITCH at 1, ROLLOVER at 3 books 10]
    """
    index, dial_starts, settings = (
        np.arange(len(values)),
        np.array([0, len(values)]),
        {"declared": _DECLARED[data_type]},
    )
    value = np.array(values, float) * (-1 if data_type == "Prepaid" else 1)
    time = np.round((np.array(hours) if len(hours) else index * hours_apart) * HOUR).astype(np.int64)

    def setting(name: str, at: np.ndarray | slice) -> np.ndarray:
        return np.full(len(values), (settings | limits).get(name, 0))[at]

    found = suspects.find(time, value, dial_starts, dial_starts[:0], setting)
    runs, starts = suspects.as_runs(time, value, (np.isin(index, pinned) * PINNED).astype(np.int8), dial_starts)
    story, findings = Story.empty(len(runs.value), len(found)), []
    explain(runs, suspects.described(found, time, starts, dial_starts, setting), story)
    for run in np.flatnonzero(story.set_aside | story.step | story.unsure).tolist():
        if story.set_aside[run]:
            findings += [Finding(Verdict(story.set_aside[run]), at) for at in range(starts[run], starts[run + 1])]
        elif story.step[run] == Verdict.FROZEN:
            findings += [Finding(Verdict.FROZEN, at) for at in range(starts[run - 1] + 1, starts[run])]
        elif story.step[run]:
            findings.append(Finding(Verdict(story.step[run]), int(starts[run]), float(story.amount[run])))
        if story.unsure[run]:
            findings += [Finding(Verdict.UNSURE, at, 0) for at in range(starts[run] + 1, starts[run + 1])]
    return findings
