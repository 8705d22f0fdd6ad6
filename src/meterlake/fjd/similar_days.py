"""Estimates the missing part of a day from the same time of day on similar days, where no total is known.

A *model* here is a similar day that an estimate is taken from. Many days are estimated at once, in arrays indexed by
model, then by the day to estimate, then by time of day. Sums over models are added one by one, so that no estimate
depends, even in its last digit, on which others are made with it.
"""

from typing import NamedTuple

import numpy as np

from meterlake.frames.arrays import Array, Timeline, equal_runs

RECENT_DAYS = 28
"""Models come from this many days before, if there are enough of them."""
FURTHEST_DAYS = 56
"""Without enough recent days, models come from this many days on either side. Beyond that, the season differs."""
ENOUGH = 2
"""With this many recent days of the same type, weekday or weekend, no later or older day is used."""
ALIKE = 5
"""How many of the most similar days are averaged."""
KNOWN_SHARE = 0.75
"""A model must have measured this share of the times that are missing."""
AGE_PENALTY = 0.2
"""The distance added for a model that is RECENT_DAYS away. Different usage in the rest of the day adds up to 1."""
FADING_HOURS = 1.0
"""How quickly the difference from the models, just before or after a hole, fades inside it."""
_CELLS_AT_ONCE = 500_000
"""Keeps the arrays small, whatever the number of days to estimate."""
NO_MODEL = -1


class History(NamedTuple):
    """A row for each day of each point, sorted by both."""

    code: Array
    day: Array
    rates: Array
    """A column for each time of day; NaN is not measured."""


class Estimates(NamedTuple):
    """A row for each day that was estimated."""

    rates: Array
    """For each time of day; NaN where no model has one."""
    models: Array
    """The rows of the history that it is the mean of, in order, and then `NO_MODEL` up to `ALIKE` columns."""
    only_recent: Array


def is_weekend(day: Array) -> Array:
    """Day 0, 1 January 1970, was a Thursday."""
    return (day + 3) % 7 >= 5


def _rates_of(history: History, rows: Array) -> Array:
    rates = history.rates[rows]
    rates[rows == NO_MODEL] = np.nan
    return rates


def _only(rows: Array, chosen: Array) -> Array:
    """Move the `chosen` entries of each column of `rows` to the front, and pad the columns with NO_MODEL."""
    order = np.argsort(~chosen, axis=0, kind="stable")[: chosen.sum(axis=0).max(initial=1)]
    return np.take_along_axis(np.where(chosen, rows, NO_MODEL), order, axis=0)


def _mean(rates: Array, is_known: Array) -> Array:
    """Average the known `rates` over the models, giving NaN where none is known."""
    with np.errstate(invalid="ignore"):
        return sum(np.where(is_known, rates, 0)) / is_known.sum(axis=0)


def _error(history: History, targets: Array, models: Array, missing: Array) -> Array:
    """How badly each day's targets are predicted by its other models, at the times that it is missing."""
    rates, total = _rates_of(history, models), np.zeros(len(missing))
    is_known = ~np.isnan(rates)
    for target in targets:
        predicted = _mean(rates, is_known & (models != target)[:, :, None])
        total += np.nansum(np.abs(predicted - _rates_of(history, target)) * missing, axis=1)
    return total


def _candidates(history: History, near: Array, today: Array, missing: Array) -> tuple[Array, Array]:
    offset = history.day[near] - history.day[today]
    measured = np.einsum("mdt,dt->md", ~np.isnan(history.rates[near]), missing)
    known = (measured >= KNOWN_SHARE * missing.sum(axis=1)) & (offset != 0) & (near != NO_MODEL)
    same_type = known & (is_weekend(history.day[near]) == is_weekend(history.day[today]))
    recent = same_type & (offset < 0) & (offset >= -RECENT_DAYS)
    only_recent = recent.sum(axis=0) >= ENOUGH
    found = np.where(only_recent, recent, np.where(same_type.any(axis=0), same_type, known))
    # Where this weekday has habits of its own, as a Saturday or a Friday may, only it is a model.
    same_weekday = found & (offset % 7 == 0)
    if len(tried := np.flatnonzero(same_weekday.sum(axis=0) >= ENOUGH)):
        weekdays, every = (_only(near[:, tried], chosen[:, tried]) for chosen in (same_weekday, found))
        by_weekdays, by_every = (_error(history, weekdays, models, missing[tried]) for models in (weekdays, every))
        has_habits = tried[2 * by_weekdays < by_every]
        found[:, has_habits] = same_weekday[:, has_habits]
    return _only(near, found), only_recent


def _joined_to_edges(typical: Array, measured: Array) -> Array:
    """Move the estimates toward what was measured on either side of each hole."""
    count, unknown = typical.shape[1], np.isnan(measured)
    time, day = np.arange(count), np.arange(len(typical))[:, None]
    difference = np.nan_to_num(np.pad(measured - typical, ((0, 0), (0, 1))))  # Midnight, at both ends, is the padding.
    last = np.maximum.accumulate(np.where(unknown, -1, time), axis=1)
    following = np.minimum.accumulate(np.where(unknown, count, time)[:, ::-1], axis=1)[:, ::-1]
    fading = np.exp(-np.arange(count + 1) * (24 / count) / FADING_HOURS)
    before, after = fading[time - last], fading[following - time]
    shift = before * difference[day, last] + after * difference[day, following]
    return np.where(unknown, typical + shift / np.maximum(before + after, 1), typical)


def _from_days_near(history: History, near: Array, today: Array, missing: Array) -> Estimates:
    found, only_recent = _candidates(history, near, today, missing)
    own, others = history.rates[today], history.rates[found]
    difference, size = np.abs(others - own), np.abs(others) + np.abs(own)
    unlike = np.nansum(difference, axis=2) / np.maximum(np.nansum(size, axis=2), np.finfo(float).tiny)
    distance = unlike + AGE_PENALTY * np.abs(history.day[found] - history.day[today]) / RECENT_DAYS
    nearest = np.argsort(np.where(found == NO_MODEL, np.inf, distance), axis=0, kind="stable")[:ALIKE]
    models = np.take_along_axis(found, np.sort(nearest, axis=0), axis=0)
    rates = _rates_of(history, models)
    seen = np.concatenate([rates, own[None]])
    joined = _joined_to_edges(_mean(rates, ~np.isnan(rates)), own)
    joined = np.clip(joined, np.fmin.reduce(seen, axis=(0, 2))[:, None], np.fmax.reduce(seen, axis=(0, 2))[:, None])
    return Estimates(
        joined, np.pad(models.T, ((0, 0), (0, ALIKE - len(models))), constant_values=NO_MODEL), only_recent
    )


def estimate(history: History, today: Array, missing: Array) -> Estimates:
    """For each of the history's rows in `today`, `missing` counts the slots that it lacks at each time of day.

    A Monday's afternoon comes from the Thursday and Friday before it, not from the weekend:

    >>> history = History(np.zeros(5, int), np.arange(5), np.array([[1, 8], [1, 6], [1, 1], [1, 1], [1, np.nan]]))
    >>> estimate(history, np.array([4]), np.array([[0, 1]])).rates.tolist()
    [[1.0, 7.0]]
    """
    timeline, code, day = Timeline(history.code, history.day), history.code[today], history.day[today]
    first, end = timeline.before(code, day - FURTHEST_DAYS), timeline.through(code, day + FURTHEST_DAYS)
    parts = []
    for run in equal_runs(len(today), _CELLS_AT_ONCE // (int((end - first).max()) * missing.shape[1]) + 1):
        near = first[run] + np.arange((end - first)[run].max())[:, None]
        parts.append(_from_days_near(history, np.where(near < end[run], near, NO_MODEL), today[run], missing[run]))
    return Estimates(*map(np.concatenate, zip(*parts, strict=True)))
