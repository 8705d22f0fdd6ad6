"""Tells a point's data type from its unit, its name and the way its readings move."""

import numpy as np

from meterlake.core import units
from meterlake.core.clock import DAY, HOUR, MINUTE
from meterlake.core.data_types import DataType
from meterlake.frames.arrays import Array
from meterlake.ingest.advice import stated
from meterlake.ingest.advice import vocabulary as words
from meterlake.ingest.advice.trial import Point

SMALLEST_REGISTER = 100
"""The lowest reading that the register of a meter in service is assumed to show."""
_FAULTY_MOVES = 0.1
"""The largest share of a register's steps that may go the other way. Usage falls about as often as it rises."""
_MOVES_BEYOND_CHANCE = 12
"""More steps than this in one direction mean a register. Usage may rise about this often, as through a morning."""
_SMALL_STEP = 0.02
"""Steps below this share of the level suggest a register. Usage that only rises does so by more."""
_TINY_STEP = 0.001
"""Steps below this share of the level mean a register that has run for months. Even a steady load varies more."""
_SMOOTH = 0.02
"""A register's usual step is less than this share of the range that it covers."""
_WANDERING = 4
"""A register covers this many times its daily range, while usage comes back to the same range each day."""
_UNDONE = 0.2
"""Steps are noise about a level, and not a register's, if their autocorrelation is below `-_UNDONE`.

In noise, each step tends to be reversed by the next (correlation -0.5); in a register it is not (0).
"""
_BACKWARD_SHARE = 0.005
"""Falls that undo less than this share of a register's rises are jitter, and not export."""
_ON_CYCLE = 0.8
"""Readings are regular if this share of them is one cycle apart."""
_FEWEST_CHANGES = 6
_SHORTEST_MEAN = 5 * MINUTE
"""Meters average power over five minutes or more. Faster readings are samples."""


def is_regular(point: Point) -> bool:
    steps = np.diff(np.unique(point.time))
    return bool(len(steps)) and bool(np.mean(steps == point.cycle) >= _ON_CYCLE)


def is_sent_on_change(point: Point) -> bool:
    """Whether `point` seems to report on change: it has no regular cycle, and hardly ever repeats a value."""
    steps = np.diff(point.time)
    if len(steps) < _FEWEST_CHANGES or np.mean(np.diff(point.values) == 0) > _FAULTY_MOVES:
        return False
    return bool(np.mean((2 * steps > point.cycle) & (steps < 2 * point.cycle)) < _ON_CYCLE and steps.min() < HOUR)


def without_dropouts(values: Array) -> Array:
    """Return a register's `values` without zeros and single dips, which loggers write when they get no answer.

    >>> without_dropouts(np.array([0, 50, 0, 0, 52, 3, 53, 1, 2])).tolist()
    [0, 50, 52, 53, 1, 2]
    """
    values = values[(values != 0) | (np.arange(len(values)) == 0)]
    is_dip = np.zeros(len(values), bool)
    is_dip[1:-1] = (values[1:-1] < values[:-2] / 2) & (values[2:] >= values[:-2])
    return values[~is_dip]


def type_of(point: Point, name: str, unit: str, has_periods: bool) -> DataType | None:
    """Infer the data type of `point`, or return None if the file does not show it.

    `name` is all the text that the file labels the point with. `has_periods` says whether each row covers a period.
    """
    if units.is_rate(unit):
        if name in words.NOT_A_MEAN:
            return DataType.INST
        if not has_periods and is_sent_on_change(point):
            return DataType.INAC
        # On a bill, power is the peak. So power is taken for a mean only over short intervals, or if named so.
        is_mean = has_periods or (is_regular(point) and point.cycle >= _SHORTEST_MEAN)
        if (is_mean and 0 < point.cycle <= HOUR) or name in words.MEAN:
            return DataType.INTERVAL
        return DataType.INAC if 0 < point.cycle <= HOUR else DataType.INST
    is_amount = stated.is_amount(unit)
    if not is_amount:
        if name in words.STATE and name not in words.USAGE and np.isin(point.values, (0, 1)).all():
            return DataType.BOOLV
        if unit or name in words.LEVEL:
            return DataType.INST
    found = _by_movement(point, name, is_amount, has_periods)
    # Values that go up and down may be usage or a level, and only a unit, a name or a period tells which.
    is_usage = is_amount or (name not in words.POWER and (name in words.USAGE or has_periods))
    return None if found == DataType.INTERVAL and not is_usage else found


def _by_movement(point: Point, name: str, is_amount: bool, has_periods: bool) -> DataType | None:
    """Infer the type of `point` from how its readings rise and fall, helped by its `name`. None if unclear."""
    is_named_register = name in words.CUMULATIVE or (name in words.REGISTER and not has_periods)
    is_named_usage = (name in words.USAGE or has_periods) and not is_named_register
    values = point.values[point.values != 0]
    steps = np.diff(values)
    moves = steps[steps != 0]
    if not len(moves):
        if name in words.CUMULATIVE:
            return DataType.ACC
        may_have_stopped = len(values) > 1 and abs(values[0]) >= SMALLEST_REGISTER
        return DataType.INTERVAL if has_periods and len(values) and not may_have_stopped else None
    rises, falls = int(np.sum(moves > 0)), int(np.sum(moves < 0))
    step = float(np.median(np.abs(moves)))
    relative_step = step / float(np.median(np.abs(values)))
    if name in words.BALANCE and name not in words.NET and falls > rises:
        return DataType.PREPAID
    if _restarts(point, values, rises):
        return DataType.RESETTING
    if min(rises, falls) <= _FAULTY_MOVES * len(moves):
        is_slow = relative_step < _SMALL_STEP and not (has_periods and len(moves) < 3)
        if len(moves) > _MOVES_BEYOND_CHANCE or is_slow or (is_named_register and rises > falls):
            if falls > rises:
                return DataType.NET if name in words.NET or values.max() < 0 else None
            return DataType.NET if name in words.NET or _runs_backward(values) else DataType.ACC
        return DataType.INTERVAL if is_named_usage else None
    if relative_step < _TINY_STEP or (name in words.CUMULATIVE and relative_step < _SMALL_STEP):
        if np.all(moves[moves < 0] < -np.median(values) / 2):
            return DataType.ACC
        return DataType.NET if is_amount or is_named_register or name in words.USAGE else None
    if _wanders(point, step):
        if is_named_register or name in words.NET:
            return DataType.NET
        return DataType.INTERVAL if is_named_usage else None
    if name in words.CUMULATIVE:
        return DataType.ACC if rises > 2 * falls else None
    if relative_step >= _SMALL_STEP or has_periods:
        return DataType.INTERVAL
    # A high level with small steps: either a steady load or a net register.
    is_net = name in words.NET
    if not _keeps_its_direction(steps):
        return None if is_named_register and is_net else DataType.INTERVAL
    if is_net and (is_named_register or point.cycle >= DAY):
        return DataType.NET
    return DataType.INTERVAL if is_named_usage and not is_net else None


def _keeps_its_direction(steps: Array) -> bool:
    """Whether `steps` look like a register's, and not like noise about a level, where the next step undoes each."""
    varied = steps - steps.mean()
    return bool(np.sum(varied[1:] * varied[:-1]) > -_UNDONE * np.sum(varied**2))


def _restarts(point: Point, values: Array, rises: int) -> bool:
    """Whether `point` is a counter that regularly resets to near zero, and not a register whose meter was changed."""
    values = without_dropouts(values)
    falls = np.flatnonzero(np.diff(values) < 0)
    restarts = int(np.sum(values[falls + 1] < values[falls] / 2))
    if not restarts or values.min() < 0 or restarts < (1 - _FAULTY_MOVES) * len(falls):
        return False
    if values.max() > 2 * np.maximum(np.diff(values), 0).sum():
        return False  # it had counted that high before the file began, so it is a register that rolled over
    is_daily = point.cycle <= HOUR and 2 * restarts >= np.ptp(point.time) / DAY - 1
    all_falls = int(np.sum(np.diff(point.values[point.values != 0]) < 0))
    return rises >= _MOVES_BEYOND_CHANCE / 2 * all_falls and (is_daily or restarts >= 3)


def _runs_backward(values: Array) -> bool:
    """Whether `values` fall by three small steps in a row, more than once, as under export but not under a fault."""
    steps = np.diff(values)
    is_fall = (steps < 0) & (-steps < np.abs(values[:-1]) * _SMALL_STEP)
    is_material = -steps[is_fall].sum() > _BACKWARD_SHARE * steps[steps > 0].sum()
    return bool(is_material and np.sum(is_fall[2:] & is_fall[1:-1] & is_fall[:-2]) > 1)


def _wanders(point: Point, step: float) -> bool:
    """Whether `point` drifts smoothly over a range much wider than any one day's, as a net register does."""
    if step > _SMOOTH * np.ptp(point.values) or point.cycle >= DAY:
        return False
    days = np.split(point.values, np.flatnonzero(np.diff(point.time // DAY)) + 1)
    return bool(np.ptp(point.values) > _WANDERING * max(np.ptp(day) for day in days))
