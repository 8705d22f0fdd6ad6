"""Finds the step of a prepaid balance in which each recorded top-up was added, and so what was used in that step."""

from typing import NamedTuple

import numpy as np

from meterlake.core.clock import DAY
from meterlake.core.data_types import BALANCES
from meterlake.fjd.dials import costs
from meterlake.fjd.points import Points
from meterlake.fjd.series import Mark, Series
from meterlake.frames.arrays import Array

_ROUNDING = 1e-9
"""The rounding error that is allowed in a step's usage, as a share of the balance."""


class ToppedUp(NamedTuple):
    reading: Array
    """The reading that ends each step."""
    usage: Array


def _is_ordinary(usage: float, fall: Array, step: int) -> bool:
    """Whether a short step may have used this much, going by the two steps on either side."""
    beside = np.r_[fall[max(step - 2, 0) : step], fall[step + 1 : step + 3]]
    return bool((usage <= costs.ORDINARY * beside).any())


def steps(series: Series, points: Points) -> ToppedUp:
    """The steps that their top-ups explain. Where the balance does not fit a record, the record is not used.

    A top-up belongs to the step that its time lies in. If the balance does not rise there, but does within a day in a
    step beside it, the top-up belongs to that one, for the time of a payment is seldom just that of the meter.
    """
    records = points.repairs_of("top_up")
    records = records.take(points.are(*BALANCES)[records.code]).within(series.segments)
    if not len(records) or not len(series):
        return ToppedUp(np.zeros(0, np.int64), np.zeros(0))
    is_step = series.has_next & (series.mark != Mark.OLD_FINAL)
    fall = np.where(is_step, -np.diff(series.value, append=0.0), np.nan)
    amounts = records["value"] * points.setting("unit_factor", records.code, records.time)
    own = series.timeline.through(records.code, records.time) - 1
    added, placed = np.zeros(len(series)), []
    for code, time, amount, step in zip(records.code, records.time, amounts, own.tolist(), strict=True):
        near = (one for one in (step, step - 1, step + 1) if 0 <= one < len(series) and is_step[one])
        near = (one for one in near if series.code[one] == code and series.time[one] - DAY < time)
        placed.append((step, amount, [one for one in near if time < series.time[one + 1] + DAY]))
    # A rise goes first to the top-ups that can lie nowhere else.
    for step, amount, candidates in sorted(placed, key=lambda record: len(record[2])):
        if rising := [one for one in candidates if fall[one] + added[one] < 0]:
            added[rising[0]] += amount
        elif step in candidates and (series.to_next[step] > DAY or _is_ordinary(fall[step] + amount, fall, step)):
            added[step] += amount
    found = np.flatnonzero(added)
    usage = fall[found] + added[found]
    fits = usage >= -_ROUNDING * np.abs(series.value[found + 1])
    return ToppedUp(found[fits] + 1, np.maximum(usage[fits], 0))
