"""Finds series that others already give: a net beside its directions, a total beside its parts, a second unit.

Each is left out, since a sum over the points would count its usage twice.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from meterlake.config.mapping import Mapping
from meterlake.core import units
from meterlake.core.data_types import USAGE_REGISTERS, DataType
from meterlake.frames.arrays import Array
from meterlake.ingest.advice import vocabulary as words
from meterlake.ingest.advice.labels import label_of, texts_of
from meterlake.ingest.advice.table import Column
from meterlake.ingest.advice.trial import Point
from meterlake.ingest.advice.values import Value, near

_ROUNDING = 0.01
"""A series equals another if their differences, summed over all rows, are at most this share of its size."""
_MOST_DIRECTIONS = 8
"""Among more series than this, pairs are not searched for the two sides of a net."""


def _restates(found: Array, expected: Array) -> bool:
    """Whether the series `found` equals `expected`, apart from rounding.

    Differences are summed over all rows, so that a series that differs in only a few, as a net does at noon, is kept.
    """
    has_value = ~np.isnan(found)
    size = np.abs(found[has_value]).sum()
    return bool(size and np.abs(found - np.nan_to_num(expected))[has_value].sum() <= _ROUNDING * size)


def _nets(sides: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    """Yield a description and the values of each net that `sides` could make: one less another, or one alone.

    The subtracted side is taken without its sign, since some exports write one direction as negative.
    """
    filled = {title: np.nan_to_num(amounts) for title, amounts in sides.items()}
    for one, other in permutations(filled, 2) if len(filled) <= _MOST_DIRECTIONS else ():
        yield f"{one} less {other}", filled[one] - np.abs(filled[other])
    yield from filled.items()


def _amounts(value: Value, unit: str, decimal: str) -> Array:
    """Return each row's usage for `value`, in `unit`. A register gives its steps, as each has its own start."""
    numbers = value.columns[0].numbers(decimal) * (units.factor(value.unit, unit) or 1)
    return np.diff(numbers) if value.type in USAGE_REGISTERS else numbers


def _restatements(value: Value, others: list[Value], decimal: str) -> Iterator[tuple[str, Array]]:
    """Yield a description and the values of each way that `value` could be derived from `others`.

    Two meters may well agree, so only derivations that the column's name or unit suggests are tried.
    """
    sides = {one.title: _amounts(one, value.unit, decimal) for one in others}
    if value.columns[0].says(words.NET):
        yield from _nets(sides)
    if value.columns[0].says(words.TOTAL) and sides:
        yield f"the sum of {', '.join(sides)}", np.nansum(list(sides.values()), axis=0)
    for one in others:
        if (units.factor(one.unit, value.unit) or 1) < 1:  # the smaller unit has the more digits
            yield f"{one.title} in another unit", sides[one.title]


def without_columns(values: list[Value], decimal: str, notes: list[str]) -> list[Value]:
    """Return `values` without the columns that can be derived from the others, and add a note for each."""
    kept = list(values)
    for value in values:
        kinds = USAGE_REGISTERS if value.type in USAGE_REGISTERS else (DataType.INTERVAL,)
        if value.type not in kinds:
            continue
        others = kept if value.columns[0].says(words.TOTAL) else near(value, kept)
        others = [
            one for one in others if one is not value and one.type in kinds and units.factor(one.unit, value.unit)
        ]
        own = _amounts(value, value.unit, decimal)
        for source, expected in _restatements(value, others, decimal):
            if _restates(own, expected):
                kept.remove(value)
                notes.append(f"{value.title} agrees with {source}, and is left out.")
                break
    return kept


def _at(point: Point, time: Array) -> Array:
    """The point's values at these times, and 0 where it has none."""
    at = np.minimum(np.searchsorted(point.time, time), len(point.time) - 1)
    return np.where(point.time[at] == time, point.values[at], 0)


def _is_made_of_others(point: Point, value: Value, column: Column) -> bool:
    others = (one for one in value.points if one.meter == point.meter and one is not point)
    sides = {one.funcid: _at(one, point.time) for one in others}
    if label_of(point, column) in words.NET:
        return any(_restates(point.values, expected) for _, expected in _nets(sides))
    return bool(sides) and _restates(point.values, np.sum(list(sides.values()), axis=0))


def without_rows(mapping: Mapping, values: list[Value], splits: list[Column], notes: list[str]) -> Mapping:
    """Return `mapping` with a filter that drops rows labelled net or total, if the meter's other rows give them."""
    if len(splits) != 1 or any(value.type != DataType.INTERVAL or value.kinds for value in values):
        return mapping
    (column,) = splits
    for text in (text for text in texts_of(column) if text in words.NET or text in words.TOTAL):
        named = [(point, value) for value in values for point in value.points if label_of(point, column) == text]
        if named and all(_is_made_of_others(point, value, column) for point, value in named):
            notes.append(f'Rows where {column.title} is "{text}" follow from the other rows, and are left out.')
            # Drop only one label, since two that can be derived from each other must not both go.
            return replace(mapping, where=(*mapping.where, f"{column.reference}!={text}"))
    return mapping
