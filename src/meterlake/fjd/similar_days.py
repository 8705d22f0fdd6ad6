"""Estimates the missing part of a day from the same time of day on similar days. No total is known."""

from typing import NamedTuple

import numpy as np

from meterlake.frames.arrays import Array, run_lengths, run_starts

RECENT_DAYS = 28
"""Models come from this many days before, if there are enough of them."""
FURTHEST_DAYS = 56
"""Otherwise they come from this many days on either side. Further off, the season is another."""
ENOUGH = 2
"""So many days of the same type, before the day, make those after it unnecessary."""
ALIKE = 5
"""How many of the most similar days are averaged."""
KNOWN_SHARE = 0.75
"""A model must have measured this share of the times that are missing."""
AGE_PENALTY = 0.2
"""For a model that is RECENT_DAYS away; unlike usage in the rest of the day counts up to 1."""
FADING_HOURS = 1.0
"""How quickly the difference from the models, just before or after a hole, fades inside it."""


class Estimate(NamedTuple):
    rates: Array
    """For each time of day; NaN where no model has one."""
    models: Array
    """The rows of the days that it is the mean of."""
    only_recent: bool


def is_weekend(day: Array) -> Array:
    """Day 0, 1 January 1970, was a Thursday."""
    return (day + 3) % 7 >= 5


def _mean(rates: Array, axis: int) -> Array:
    """Of the known values; NaN if there are none."""
    with np.errstate(invalid="ignore"):
        return np.nansum(rates, axis) / (~np.isnan(rates)).sum(axis)


def _error(rates: Array, targets: Array, models: Array) -> float:
    """How badly each of the target days is predicted by the other models."""
    errors = [np.abs(_mean(rates[models[models != day]], 0) - rates[day]) for day in targets]
    return float(np.nansum(errors))


def _candidates(rates: Array, days: Array, today: int, missing: Array) -> tuple[Array, bool]:
    offset = days - days[today]
    known = (~np.isnan(rates[:, missing])).mean(axis=1) >= KNOWN_SHARE
    known &= (offset != 0) & (np.abs(offset) <= FURTHEST_DAYS)
    same_type = known & (is_weekend(days) == is_weekend(days[today]))
    recent = same_type & (offset < 0) & (offset >= -RECENT_DAYS)
    only_recent = bool(recent.sum() >= ENOUGH)
    found = np.flatnonzero(recent if only_recent else same_type if same_type.any() else known)
    # Where this weekday has habits of its own, as a Saturday or a Friday may, only it is a model.
    same_weekday = found[offset[found] % 7 == 0]
    if len(same_weekday) >= ENOUGH:
        part = rates[:, missing]
        if 2 * _error(part, same_weekday, same_weekday) < _error(part, same_weekday, found):
            return same_weekday, only_recent
    return found, only_recent


def _joined_to_edges(typical: Array, measured: Array) -> Array:
    """Move the estimate toward what was measured on either side of each hole."""
    hours, unknown = 24 / len(typical), np.isnan(measured)
    difference = np.nan_to_num(np.r_[measured - typical, 0])
    starts = run_starts(unknown)
    joined = typical.copy()
    for first, count in zip(starts.tolist(), run_lengths(starts, len(unknown)).tolist(), strict=True):
        if unknown[first]:
            before = np.exp(-np.arange(1, count + 1) * hours / FADING_HOURS)
            shift = before * difference[first - 1] + before[::-1] * difference[first + count]
            joined[first : first + count] += shift / np.maximum(before + before[::-1], 1)
    return joined


def estimate(rates: Array, days: Array, today: int, missing: Array) -> Estimate:
    """`rates` has a row for each of the day numbers, and a column for each time of day; NaN is not measured.

    A Monday's afternoon comes from the Thursday and Friday before it, not from the weekend:

    >>> rates = np.array([[1, 8], [1, 6], [1, 1], [1, 1], [1, np.nan]])
    >>> estimate(rates, np.arange(5), 4, np.array([1])).rates.tolist()
    [1.0, 7.0]
    """
    found, only_recent = _candidates(rates, days, today, missing)
    if not len(found):
        return Estimate(np.full(rates.shape[1], np.nan), found, False)
    own, others = rates[today], rates[found]
    difference, size = np.abs(others - own), np.abs(others) + np.abs(own)
    unlike = np.nansum(difference, axis=1) / np.maximum(np.nansum(size, axis=1), np.finfo(float).tiny)
    distance = unlike + AGE_PENALTY * np.abs(days[found] - days[today]) / RECENT_DAYS
    models = np.sort(found[np.argsort(distance, kind="stable")[:ALIKE]])
    seen = rates[np.r_[models, today]]
    joined = np.clip(_joined_to_edges(_mean(rates[models], 0), own), np.nanmin(seen), np.nanmax(seen))
    return Estimate(joined, models, only_recent)
