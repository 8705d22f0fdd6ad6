"""The course of usage inside a gap, taken from the most similar of the days before. The gap's total is known."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from meterlake.core.clock import DAY, HOUR
from meterlake.core.quality import GAP_CYCLES
from meterlake.frames.arrays import Array
from meterlake.frames.calendar import Calendar

DAYS = 28
SHORTEST, LONGEST = HOUR, 14 * DAY
BESIDE = 2 * HOUR
"""How much of the usage just before and after a gap goes into finding similar days."""
LOOK_BACK = DAYS * DAY + 2 * BESIDE
ALIKE = 7
"""How many of the most similar days give the shape."""
OTHER_WEEKDAY_PENALTY = 0.05
AGE_PENALTY = 0.1
"""Both are small beside a difference in usage, so they only decide between days that are otherwise alike."""
UNKNOWN_PENALTY = 0.5
"""For a day with no sound readings just before or after: midway between alike (0) and unlike (1)."""


@dataclass(frozen=True)
class History:
    """A rising dial's readings as sent, so that no shape depends on a distant verdict."""

    time: Array
    value: Array


def is_shaped(length: Any, slot: int) -> Any:
    """Whether gaps of these lengths are worth looking for similar days."""
    return (length >= max(SHORTEST, slot + 1)) & (length <= LONGEST)


def similar_days(
    history: History, knots: Array, total: float, cycle: int, calendar: Calendar
) -> tuple[Array, list[int]] | None:
    """The share of a gap's usage up to each knot, and how many days back the models for it lie; None without any.

    The knots run from the last reading before the gap to the first after it.
    """
    begin, end = int(knots[0]), int(knots[-1])
    window = slice(
        np.searchsorted(history.time, begin - LOOK_BACK), np.searchsorted(history.time, end + BESIDE, "right")
    )
    time, value = history.time[window] - begin, history.value[window]
    if len(time) < 3:
        return None
    rise = np.diff(value)
    faults = np.r_[0, np.cumsum((rise < 0) | (np.diff(time) > GAP_CYCLES * cycle) | ((value[:-1] == 0) & (rise > 0)))]
    today = calendar.day_number(begin)
    midnights = calendar.midnights(np.arange(today, today - DAYS - 1, -1))
    shift = midnights - midnights[0]
    reach = np.array([BESIDE, BESIDE // 4])
    probes = np.r_[-reach, knots - begin, end - begin + reach[::-1]] + shift[:, None]

    def measured(first: int, last: int) -> Array:
        low, high = np.searchsorted(time, probes[:, first], "right") - 1, np.searchsorted(time, probes[:, last])
        return (low >= 0) & (high < len(time)) & (faults.take(low, mode="clip") == faults.take(high, mode="clip"))

    usage = np.diff(np.interp(probes, time, value), axis=1)
    inner, totals = usage[:, 2:-2], usage[:, 2:-2].sum(axis=1)
    days = np.flatnonzero(measured(2, -3) & (totals > 0) & (shift < 0))
    if not len(days):
        return None
    # Days are alike if their totals are, and their usage just before and after; then the same weekday, and recency.
    rates, mean_rate = usage / np.diff(probes[0]), total / (end - begin)
    distance = (
        np.abs(np.log(totals[days] / total)) + OTHER_WEEKDAY_PENALTY * (days % 7 != 0) + AGE_PENALTY * days / DAYS
    )
    for known, columns in ((measured(0, 2), [0, 1]), (measured(-3, -1), [-1, -2])):
        if known[0]:
            own, other = rates[0, columns], rates[days][:, columns]
            unlike = np.abs(other - own) / (other + own + mean_rate / 2)
            distance += np.where(known[days], unlike.mean(axis=1), UNKNOWN_PENALTY)
    days = days[np.argsort(distance, kind="stable")[:ALIKE]]
    course, trust = _blend(inner[days] / totals[days, None], np.diff(knots) / (end - begin))
    return np.r_[0, np.cumsum(course)].clip(0, 1), days.tolist() if trust else []


def _typical(shapes: Array) -> Array:
    """Slot by slot the median of some days' shares, topped up from their mean where the medians fall short of 1."""
    median = np.median(shapes, axis=-2)
    median += np.maximum(1 - median.sum(axis=-1, keepdims=True), 0) * shapes.mean(axis=-2)
    return median / median.sum(axis=-1, keepdims=True)


def _blend(shapes: Array, line: Array) -> tuple[Array, float]:
    """Trust the similar days over a straight line only as far as they would have predicted each other."""
    count = len(shapes)
    if count < 3:
        trust = 0.5
    else:
        others = _typical(shapes[(np.arange(count)[:, None] + np.arange(1, count)) % count])
        trust = min((0, 0.5, 0.75, 1), key=lambda share: np.abs(share * others + (1 - share) * line - shapes).sum())
    return trust * _typical(shapes) + (1 - trust) * line, trust
