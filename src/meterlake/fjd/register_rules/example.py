"""Runs the rules on a list of values, with no lake: for doctests, for tests, and for trying out a new rule."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from meterlake.core.clock import HOUR
from meterlake.core.verdicts import Verdict
from meterlake.fjd.register_rules import suspects
from meterlake.fjd.register_rules.counters import classify_counter_steps
from meterlake.fjd.register_rules.falls import classify_falls
from meterlake.fjd.register_rules.readings import NO_VERDICT, Dial, Dials, Readings, new_traces
from meterlake.fjd.register_rules.rises import classify_rises
from meterlake.fjd.register_rules.signed import classify_signed_steps


class Finding(NamedTuple):
    verdict: Verdict
    at: int
    amount: float | None = None
    """What is booked for the step that ends at the reading; None if the reading is set aside."""

    def __repr__(self) -> str:
        return f"{self.verdict.name} at {self.at}" + ("" if self.amount is None else f" books {self.amount:g}")


def verdicts_on(
    values: Sequence[float],
    *,
    hours_apart: float = 1,
    hours: Sequence[float] = (),
    prepaid: bool = False,
    signed: bool = False,
    counter: bool = False,
    modulus: float = 0,
    max_rate: float = 0,
    burst_ceiling: float = 0,
    pinned: Sequence[int] = (),
    settings_change_at: Sequence[int] = (),
) -> list[Finding]:
    """What the rules find in one meter's readings, evenly spaced or taken at `hours`.

    The last two arguments are indices into `values`.

    >>> verdicts_on([9975, 0, 9995, 5, 15])
    [GLITCH at 1, ROLLOVER at 3 books 10]
    """
    index = np.arange(len(values))
    value = np.array(values, float) * (-1 if prepaid else 1)
    time = np.round((np.array(hours) if len(hours) else index * hours_apart) * HOUR).astype(np.int64)
    readings = Readings.unchecked(time, value, np.isin(index, pinned))
    dial = Dial(0, len(values) - 1, prepaid, float(modulus), float(max_rate), float(burst_ceiling))

    def dials(count: int) -> Dials:
        return Dials(*(np.full(count, field) for field in dial))

    if signed or counter:
        find = suspects.find_signed_steps if signed else suspects.find_counter_steps
        steps = find(time, value, np.array([0, len(values)]), np.full(len(values), max_rate))
        classify = classify_signed_steps if signed else classify_counter_steps
        classify(readings, dials(len(steps)), steps, new_traces(steps - 1, steps))
        return _findings(readings)

    falls = suspects.find_falls(value, np.array([0, len(values)]))
    classify_falls(readings, dials(len(falls)), falls, new_traces(falls - 1, falls))

    kept = np.flatnonzero(readings.reading_verdict == NO_VERDICT)
    if len(kept):
        search = suspects.RiseSearch(readings.time[kept], value[kept], np.array([0, len(kept)]))
        changes = np.searchsorted(kept, settings_change_at)
        after = search.find(np.full(len(kept), max_rate), np.full(len(kept), burst_ceiling), prepaid, changes)
        found = search.describe(
            after, np.full(len(after), prepaid), at_record=np.zeros(0, int), at_new_settings=changes
        )
        rises = suspects.renumbered(found, kept)
        classify_rises(readings, dials(len(after)), rises, new_traces(rises.still_since, rises.after))
    return _findings(readings)


def _findings(readings: Readings) -> list[Finding]:
    findings = []
    for at, (of_reading, of_step) in enumerate(zip(readings.reading_verdict, readings.step_verdict, strict=True)):
        if of_reading != NO_VERDICT:
            findings.append(Finding(Verdict(of_reading), at))
        elif of_step != NO_VERDICT:
            findings.append(Finding(Verdict(of_step), at, float(readings.amount[at])))
    return findings
