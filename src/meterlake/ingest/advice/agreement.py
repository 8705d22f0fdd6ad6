"""Compares columns that say the same thing twice: a total and its parts, or a register and its usage."""

import shlex

import numpy as np

from meterlake.core import units
from meterlake.core.clock import DAY, HOUR
from meterlake.core.data_types import USAGE_REGISTERS, DataType
from meterlake.formats.day_columns import is_total
from meterlake.frames.arrays import Array
from meterlake.ingest.advice import stated
from meterlake.ingest.advice import vocabulary as words
from meterlake.ingest.advice.findings import UnsettledError
from meterlake.ingest.advice.labels import label_of
from meterlake.ingest.advice.table import Column, Table
from meterlake.ingest.advice.trial import Point
from meterlake.ingest.advice.values import Value, is_still, near

_ROUNDING = 0.02
"""Rounded figures agree if they differ by less than this share."""
_PREFIXES = (1000, 0.001)
"""Ratios of usage to a register's steps that mean another unit, such as litres and m3, and not a multiplier."""
_MOST_ROWS = 0.8
"""Columns agree if this share of their rows does. The others may be gaps, estimates and changes of meter."""
_FEWEST_DIGIT_STEPS = 3
"""The fewest steps of its last digit that a register must rise by. With fewer, any small usage would agree."""


def _agree(found: Array, expected: Array) -> bool:
    telling = ~np.isnan(found + expected) & ((found != 0) | (expected != 0))
    return bool(telling.any() and np.mean(np.isclose(found, expected, rtol=_ROUNDING)[telling]) >= _MOST_ROWS)


def check_curve(curve: Value, table: Table, decimal: str, notes: list[str]) -> bool:
    """Check the day `curve` against a column of totals in `table`, and return whether there was one to check.

    A total must be the sum of its row, or the integral if the row is mean power, which may set `curve.unit`. Raises
    UnsettledError if it is neither, or if the unit of power is unknown.
    """
    totals = [one for one in table.columns if one.is_numeric and (one.says(words.TOTAL) or is_total(one.name))]
    totals = [one for one in totals if not one.says(words.MONEY)]
    if not totals or curve.type != DataType.INTERVAL:
        return False
    sums = np.nansum([column.numbers(decimal) for column in curve.columns], axis=0)
    hours = DAY / HOUR / len(curve.columns)
    for total in totals:
        if _agree(total.numbers(decimal), sums):
            notes.append(f"{total.title} agrees with the sum of each row, and is left out.")
            return True
        if _agree(total.numbers(decimal), sums * hours):
            energy = stated.unit_in(total.name)
            if not units.is_rate(curve.unit):
                if not energy.endswith("Wh"):
                    raise UnsettledError(
                        f"{total.title} shows that {curve.title} are mean power. In which unit? Add --unit kW or W."
                    )
                curve.unit = energy.removesuffix("h")
            notes.append(f"{total.title} agrees with each row taken as mean power, and is left out.")
            return True
    raise UnsettledError(
        f"{totals[0].title} is not the sum of {curve.title}. Which is right? Name it with --time COL --value COL."
    )


def _sums_up(coarse: Point, fine: Point) -> bool:
    """Whether the readings of `coarse` are the sums of those of `fine`, each up to the next coarse reading."""
    running = np.concatenate([[0], np.cumsum(fine.values)])
    is_covered = (coarse.time[:-1] >= fine.time[0]) & (coarse.time[1:] <= fine.time[-1] + fine.cycle)
    sums = np.diff(running[np.searchsorted(fine.time, coarse.time)])
    return _agree(coarse.values[:-1][is_covered], sums[is_covered])


def check_resolutions(values: list[Value], labels: list[Column]) -> None:
    """Raise UnsettledError if `values` hold one series at several resolutions, such as hourly and daily.

    Loaded as separate points, that usage would be counted twice.
    """
    for value in values:
        points = [point for point in value.points if point.cycle]
        if not points:
            continue
        fine = min(points, key=lambda point: point.cycle)
        for coarse in (point for point in points if point.cycle >= 2 * fine.cycle):
            for column in (one for one in labels if not one.says(words.METER)):
                text, other = (label_of(point, column) for point in (fine, coarse))
                if text != other and (column.says(words.RESOLUTION) or _sums_up(coarse, fine)):
                    raise UnsettledError(
                        f'{column.title} parts the same readings at several resolutions, such as "{text}" and '
                        f'"{other}". Which do you want? For the finest, add '
                        f"--where {shlex.quote(f'{column.reference}={text}')}."
                    )


def _usage_per_step(register: Value, usage: Value) -> tuple[float, bool] | None:
    """Return the usage for each unit that `register` moves, or None if `usage` does not follow its steps.

    The second result is True if a row's usage is the step after that row's reading, and False if the step up to it.
    """
    for is_before in (False, True):
        steps, used = [], []
        for dial in register.points:
            for amounts in (point for point in usage.points if point.meter == dial.meter):
                time = dial.time[:-1] if is_before else dial.time[1:]
                _, here, there = np.intersect1d(time, amounts.time, return_indices=True)
                steps.append(np.diff(dial.values)[here])
                used.append(amounts.values[there])
        step, amount = np.abs(np.concatenate([[], *steps])), np.abs(np.concatenate([[], *used]))
        if _agree(amount, step):
            return 1.0, is_before
        moved = (step > 0) & (amount > 0)
        if moved.sum() > 2 and _agree(amount, step * (ratio := float(np.median(amount[moved] / step[moved])))):
            return float(f"{ratio:.6g}"), is_before
    return None


def _keeps_pace(dial: Point, amounts: Point, factor: float) -> bool:
    """Whether the running sum of `amounts`, divided by `factor`, tracks the register `dial` to its last digit.

    Usage in litres does so beside a register in whole m3.
    """
    _, here, there = np.intersect1d(dial.time, amounts.time, return_indices=True)
    if not len(here):
        return False
    readings, running = dial.values[here], np.cumsum(amounts.values) / factor
    digit = next((step for step in (1, 0.1, 0.01) if np.allclose(readings, np.round(readings / step) * step, 0)), 0)
    rise = readings[-1] - readings[0]
    drift = min(np.ptp(readings - sums[there]) for sums in (running, running - amounts.values / factor))
    return bool(digit and rise >= _FEWEST_DIGIT_STEPS * digit and drift <= digit + _ROUNDING * rise)


def _is_coarse_register_of(register: Value, usage: Value) -> bool:
    factor = units.factor(register.unit, usage.unit)
    if not factor or register.type not in USAGE_REGISTERS or usage.type != DataType.INTERVAL:
        return False
    return all(
        any(one.meter == dial.meter and _keeps_pace(dial, one, factor) for one in usage.points)
        for dial in register.points
    )


def without_doubles(values: list[Value], has_periods: bool, are_months: bool, notes: list[str]) -> list[Value]:
    """Return `values` with only one of each register and the usage derived from it, so that nothing counts twice."""
    kept = list(values)
    dials = [one for one in values if one.type in USAGE_REGISTERS or (not one.type and not is_still(one))]
    # A register with only a few rising readings may have been mistaken for usage.
    dials += [one for one in values if one.type == DataType.INTERVAL and one.columns[0].says(words.REGISTER)]
    for register in dials:
        for usage in (one for one in near(register, values) if one.type in (DataType.INTERVAL, None)):
            if units.factor(register.unit, usage.unit) is None:
                continue
            if not (agreed := _usage_per_step(register, usage)):
                if usage in kept and _is_coarse_register_of(register, usage):
                    kept.remove(register)
                    notes.append(f"{usage.title} adds up to the rise of {register.title}, which is left out.")
                    break
                continue
            ratio, is_before = agreed
            register.is_read_after_its_date = not is_before
            covers_a_period = has_periods or (are_months and not is_before)
            register.type = register.type if register.type in USAGE_REGISTERS else DataType.ACC
            usage.type = DataType.INTERVAL
            is_better = (ratio == 1 and not covers_a_period) or (
                register.unit and not usage.unit and ratio in _PREFIXES
            )
            if is_better and usage in kept:
                register.unit = register.unit or usage.unit
                kept.remove(usage)
                notes.append(f"{usage.title} agrees with the steps of {register.title}, and is left out.")
            elif usage in kept:
                kept.remove(register)
                times = "" if ratio == 1 else f"{ratio:.6g} times "
                notes.append(f"{usage.title} agrees with {times}the steps of {register.title}, which is left out.")
            break
    return kept


def type_parts(values: list[Value], decimal: str) -> list[Value]:
    """Give the columns that add up to a total of usage that total's type and unit. Return those totals."""
    totals = []
    amounts = [one for one in values if one.type in (DataType.INTERVAL, None)]
    for total in (one for one in amounts if one.type and one.columns[0].says(words.TOTAL)):
        parts = [one for one in amounts if one is not total and one.unit in ("", total.unit)]
        sums = np.nansum([one.columns[0].numbers(decimal) for one in parts], axis=0)
        if len(parts) > 1 and _agree(total.columns[0].numbers(decimal), sums):
            for part in parts:
                part.type, part.unit = total.type, total.unit
            totals.append(total)
    return totals
