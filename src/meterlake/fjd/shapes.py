"""Estimates how a gap's known total of usage was distributed over time, from the most similar earlier days."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from meterlake.core.clock import DAY, HOUR
from meterlake.core.quality import GAP_CYCLES
from meterlake.frames.arrays import Array, equal_runs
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
"""Both penalties are small beside a difference in usage, so they only decide between otherwise similar days."""
UNKNOWN_PENALTY = 0.5
"""The distance for a day without usable readings beside the gap's hours: midway from alike (0) to unlike (1)."""
TRUSTS = np.array([0, 0.5, 0.75, 1])
"""The weights that `_blend` may give to the shape of similar days. A straight line gets the rest."""
_KNOTS_AT_ONCE = 20_000
"""Gaps with equally many knots are shaped together, in arrays that fit the processor's cache."""
_DAYS_BACK = np.arange(DAYS + 1)
_REACH = np.array([BESIDE, BESIDE // 4])
_BEFORE, _WITHIN, _AFTER = range(3)


class Gap(NamedTuple):
    knots: Array
    """The times of the last reading before the gap, of the slot edges within it, and of the first reading after."""
    total: float
    cycle: int
    time: Array
    value: Array
    """A rising dial's readings as sent, so that no shape depends on a distant verdict."""


class Course(NamedTuple):
    shares: Array
    """The share of a gap's usage up to each knot."""
    days_back: list[int]
    """How many days before the gap each similar day lies. The list is empty if a straight line was used."""


def is_shaped(length: Any, slot: int) -> Any:
    """Whether gaps of these lengths are worth looking for similar days."""
    return (length >= max(SHORTEST, slot + 1)) & (length <= LONGEST)


def similar_days(gaps: Sequence[Gap], calendar: Calendar) -> list[Course | None]:
    """Return the course of usage in each of `gaps`, or None for a gap that has no similar day."""
    by_size = defaultdict(list)
    for number, gap in enumerate(gaps):
        by_size[len(gap.knots)].append(number)
    found: dict[int, Course | None] = {}
    for size, numbers in by_size.items():
        for run in equal_runs(len(numbers), _KNOTS_AT_ONCE // size + 1):
            found.update(zip(numbers[run], _courses([gaps[number] for number in numbers[run]], calendar), strict=True))
    return [found[number] for number in range(len(gaps))]


def _earlier_usage(gap: Gap, probes: Array, calendar: Calendar) -> tuple[Array, Array]:
    """Measure the usage between `probes` on the gap's day and on each earlier day, at the same local clock times.

    `probes` are offsets from the start of the gap. Also returns, for each day, whether its usage was measured before,
    within and after the gap's hours.
    """
    begin, end = int(gap.knots[0]), int(gap.knots[-1])
    window = slice(gap.time.searchsorted(begin - LOOK_BACK), gap.time.searchsorted(end + BESIDE, "right"))
    time, value = gap.time[window] - begin, gap.value[window]
    if len(time) < 3:
        return np.zeros((DAYS + 1, len(probes) - 1)), np.zeros((DAYS + 1, 3), bool)
    rise, faults = value[1:] - value[:-1], np.zeros(len(time), np.int64)
    is_faulty = (rise < 0) | (time[1:] - time[:-1] > GAP_CYCLES * gap.cycle) | ((value[:-1] == 0) & (rise > 0))
    is_faulty.cumsum(out=faults[1:])
    since = calendar.on_earlier_days(begin + probes[:-1], DAYS) - begin
    until = since + (probes[1:] - probes[:-1])
    parts = [0, len(_REACH), since.shape[1] - len(_REACH)]
    low = time.searchsorted(np.minimum.reduceat(since, parts, axis=1), "right") - 1
    high = time.searchsorted(np.maximum.reduceat(until, parts, axis=1))
    is_measured = (low >= 0) & (high < len(time)) & (faults.take(low, mode="clip") == faults.take(high, mode="clip"))
    is_measured[0, _WITHIN] = False
    return np.interp(until, time, value) - np.interp(since, time, value), is_measured


def _courses(gaps: list[Gap], calendar: Calendar) -> list[Course | None]:
    """Compute the course of each of `gaps`. The arrays are indexed by gap, then by days back, then by slot."""
    knots, total = np.array([gap.knots - gap.knots[0] for gap in gaps]), np.array([[gap.total] for gap in gaps])
    length = knots[:, -1:]
    probes = np.hstack([np.tile(-_REACH, (len(gaps), 1)), knots, length + _REACH[::-1]])
    earlier = [_earlier_usage(gap, own, calendar) for gap, own in zip(gaps, probes, strict=True)]
    usage, is_measured = map(np.array, zip(*earlier, strict=True))
    inner = usage[:, :, 2:-2]
    totals = inner.sum(axis=2)
    is_model = is_measured[:, :, _WITHIN] & (totals > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = _distances(totals / total, usage / np.diff(probes)[:, None], total / length, is_measured)
    ranked = np.argsort(np.where(is_model, distance, np.inf), axis=1, kind="stable")
    counts, line = np.minimum(is_model.sum(axis=1), ALIKE), np.diff(knots) / length
    found: list[Course | None] = [None] * len(gaps)
    for count in np.unique(counts[counts > 0]):
        rows = np.flatnonzero(counts == count)
        models = rows[:, None], ranked[rows, :count]
        courses, trusts = _blend(inner[models] / totals[models][:, :, None], line[rows])
        shares = np.pad(courses.cumsum(axis=1), ((0, 0), (1, 0))).clip(0, 1)
        for row, own, days, trust in zip(rows, shares, models[1].tolist(), trusts, strict=True):
            found[row] = Course(own, days if trust else [])
    return found


def _distances(total_ratio: Array, rates: Array, mean_rate: Array, is_measured: Array) -> Array:
    """Score how unlike the gap's day each earlier day is, by its total and its usage just before and after.

    Another weekday and a greater age each add a small penalty.
    """
    distance = np.abs(np.log(total_ratio)) + OTHER_WEEKDAY_PENALTY * (_DAYS_BACK % 7 != 0)
    distance += AGE_PENALTY * _DAYS_BACK / DAYS
    for side, columns in ((_BEFORE, [0, 1]), (_AFTER, [-1, -2])):
        is_known, own, other = is_measured[:, :, side], rates[:, :1, columns], rates[:, :, columns]
        unlike = (np.abs(other - own) / (other + own + mean_rate[:, None] / 2)).mean(axis=2)
        distance += np.where(is_known[:, :1], np.where(is_known, unlike, UNKNOWN_PENALTY), 0)
    return distance


def _typical(shapes: Array) -> Array:
    """Return the median share of each slot over the days in `shapes`, scaled so that the shares sum to 1.

    If the medians sum to less than 1, the shortfall is first distributed according to the mean shares.
    """
    ordered, count = np.sort(shapes, axis=-2), shapes.shape[-2]
    median = (ordered[..., (count - 1) // 2, :] + ordered[..., count // 2, :]) / 2
    median += np.maximum(1 - median.sum(axis=-1, keepdims=True), 0) * shapes.mean(axis=-2)
    return median / median.sum(axis=-1, keepdims=True)


def _blend(shapes: Array, line: Array) -> tuple[Array, Array]:
    """Mix the typical shape of each gap's similar days with the straight `line`. Returns the mix and its weight.

    The weight is the one of `TRUSTS` with which each similar day is best predicted from the others.
    """
    gaps, count, _ = shapes.shape
    if count < 3:
        trust = np.full((gaps, 1), 0.5)
    else:
        others = _typical(shapes[:, (np.arange(count)[:, None] + np.arange(1, count)) % count])
        misses = (np.abs(share * others + (1 - share) * line[:, None] - shapes) for share in TRUSTS)
        trust = TRUSTS[np.argmin([miss.reshape(gaps, -1).sum(axis=1) for miss in misses], axis=0), None]
    return trust * _typical(shapes) + (1 - trust) * line, trust[:, 0]
