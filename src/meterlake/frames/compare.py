"""Finds the rows in which two versions of a table differ."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.core.clock import FOREVER, NEVER
from meterlake.frames.arrays import Array, expand, run_lengths, run_starts, to_significant_digits
from meterlake.frames.rows import TEXT, Rows
from meterlake.frames.selection import Selection

TOLERANCE = 1e-9
"""A number that moves by less than this share of itself has only been rounded differently."""
LEAST_SCALE = 1e-3
"""Numbers nearer to zero than this get the tolerance of a number of this size."""
_MANY_ROWS = 1000
_SURE_DIGITS = 10
"""At this many significant digits, sums that differ only in the order of their terms are nearly always equal."""


def is_rounding(old: Array, new: Array) -> Array:
    """Whether two finite numbers differ by no more than the order of a summation can explain.

    >>> is_rounding(np.array([0.1 + 0.2, 1.0, 1.0]), np.array([0.3, 1.000001, np.inf])).tolist()
    [True, False, False]
    """
    scale = np.maximum(np.maximum(np.abs(old), np.abs(new)), LEAST_SCALE)
    with np.errstate(invalid="ignore", over="ignore"):
        return (np.abs(new - old) <= TOLERANCE * scale) & np.isfinite(scale)


def _codes(column: pa.Array) -> Array:
    """A number for each row, equal where the values are."""
    column = column.dictionary_decode() if column.type == TEXT else column
    return column.dictionary_encode(null_encoding="encode").indices.to_numpy()


def _are_paired(old: Rows, new: Rows) -> bool:
    """Whether `old` and `new` have the same keys and times, without repeats, and more than `_MANY_ROWS` rows."""
    return (
        len(old) == len(new) > _MANY_ROWS
        and old.keys.equals(new.keys)
        and np.array_equal(old.code, new.code)
        and np.array_equal(old.time, new.time)
        and not old.repeats().any()
    )


def _same(old: Rows, new: Rows, name: str) -> Array:
    before, after = old.columns[name], new.columns[name]
    is_same = pc.or_(pc.equal(before, after).fill_null(False), pc.and_(before.is_null(), after.is_null()))
    return is_same.to_numpy(zero_copy_only=False)


def differing(old: Rows, new: Rows, names: Sequence[str]) -> Rows:
    """Return the rows of `old` and `new` that have no match on the other side in key, time and the columns `names`."""
    if _are_paired(old, new):
        is_same = np.logical_and.reduce([np.ones(len(old), bool), *(_same(old, new, name) for name in names)])
        old, new = old.take(~is_same), new.take(~is_same)
    both = Rows.merge([old, new])
    if not len(old) or not len(new):
        return both
    fields = [both.code, both.time, *(_codes(both.columns[name]) for name in names)]
    order = np.lexsort(fields[::-1])
    starts = run_starts(*(field[order] for field in fields))
    return both.take(np.sort(order[starts[run_lengths(starts, len(order)) == 1]]))


def differing_times(
    old: Rows, new: Rows, names: Sequence[str], begin: str = "time_begin", end: str = "time_end"
) -> Selection:
    """Select the keys and times at which `old` and `new` differ in the columns `names`.

    Each row is valid between the times in its columns `begin` and `end`. Splitting a row in two makes no difference,
    and extending a row makes a difference only in the added time.
    """
    sides = (
        rows.select([*names, begin, end]).assign(side=np.full(len(rows), at)) for rows, at in ((old, -1), (new, 1))
    )
    both = Rows.merge(sides)
    since = both.columns[begin].fill_null(NEVER).to_numpy()
    until = np.maximum(since, both.columns[end].fill_null(FOREVER).to_numpy())
    fields = [np.tile(field, 2) for field in (both.code, *(_codes(both.columns[name]) for name in names))]
    times = np.r_[since, until]
    order = np.lexsort([times, *fields[::-1]])
    # Each row's end undoes its beginning, so the balance is back at zero before the next kind of row.
    unequal = np.flatnonzero(np.cumsum(np.r_[both["side"], -both["side"]][order]))
    return Selection.of(both.keys, fields[0][order[unequal]], times[order[unequal]], times[order[unequal + 1]])


def changed_cells(old: pa.Array, new: pa.Array) -> Array:
    """Whether each value differs from its counterpart. NULL equals NULL, NaN equals NaN, and rounding is no change.

    >>> changed_cells(pa.array([None, np.nan, np.nan, 0.1 + 0.2]), pa.array([None, np.nan, None, 0.3])).tolist()
    [False, False, True, False]
    """
    if pa.types.is_floating(old.type):
        before, after = old.to_numpy(zero_copy_only=False), new.to_numpy(zero_copy_only=False)
        is_equal = pa.array((before == after) | is_rounding(before, after) | (np.isnan(before) & np.isnan(after)))
    else:
        is_equal = pc.equal(old, new).fill_null(True)
    return pc.or_(pc.invert(is_equal), pc.xor(old.is_null(), new.is_null())).to_numpy(zero_copy_only=False)


class Pairs(NamedTuple):
    """The positions of corresponding rows in two versions of a table."""

    old: Array
    new: Array
    is_by_labels: Array
    """Whether key and time were not enough to match the pair."""


def paired(old: Rows, new: Rows, measures: Sequence[str], labels: Sequence[str]) -> Pairs:
    """Match sorted rows that have the same columns, by key and time.

    Where several rows share a key and time, equal rows are matched first, then those that differ only in `measures`,
    and then those that agree in `labels`. Rows that are still alike are matched in the order of their measures.
    """
    count = len(old)
    both = Rows.merge(
        rows.select([]).assign(row=np.arange(first, first + len(rows))) for rows, first in ((old, 0), (new, count))
    )
    row, starts = both["row"], run_starts(both.code, both.time)
    lengths = run_lengths(starts, len(both))
    on_both_sides = (row[starts] < count) & (row[starts + lengths - 1] >= count)
    plain, crowded = starts[on_both_sides & (lengths == 2)], on_both_sides & (lengths > 2)
    olds, news = [row[plain]], [row[plain + 1]]
    if crowded.any():
        rows, group = row[expand(starts[crowded], lengths[crowded])], np.repeat(starts[crowded], lengths[crowded])
        columns = {name: pa.concat_arrays([old.columns[name], new.columns[name]]).take(rows) for name in old.columns}
        numbers = [columns[name].cast(pa.float64()).to_numpy(zero_copy_only=False) for name in measures]
        codes = {name: _codes(_rounded(column)) for name, column in columns.items()}
        waiting = np.arange(len(rows))
        for names in (codes, [name for name in codes if name not in measures], labels):
            fields = [field[waiting] for field in (group, *(codes[name] for name in names))]
            left, right = _match(fields, rows[waiting] >= count, [values[waiting] for values in numbers])
            olds.append(rows[waiting[left]])
            news.append(rows[waiting[right]])
            waiting = np.delete(waiting, np.r_[left, right])
    return Pairs(np.concatenate(olds), np.concatenate(news) - count, np.arange(sum(map(len, olds))) >= len(plain))


def _rounded(column: pa.Array) -> pa.Array:
    if not pa.types.is_floating(column.type):
        return column
    values = to_significant_digits(column.to_numpy(zero_copy_only=False), _SURE_DIGITS)
    return pa.array(values + 0.0, mask=column.is_null().to_numpy(zero_copy_only=False))  # Adding 0 turns -0 into 0.


def _match(fields: list[Array], is_new: Array, order_by: list[Array]) -> tuple[Array, Array]:
    """Among rows with equal fields, match the first old one with the first new one, and so on."""
    order = np.lexsort([*order_by[::-1], is_new, *fields[::-1]])
    starts = run_starts(*(field[order] for field in fields))
    new_count = np.add.reduceat(is_new[order].astype(np.int64), starts)
    old_count = run_lengths(starts, len(order)) - new_count
    count = np.minimum(old_count, new_count)
    return order[expand(starts, count)], order[expand(starts + old_count, count)]
