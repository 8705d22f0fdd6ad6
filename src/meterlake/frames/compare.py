"""Finds the rows in which two versions of a table differ."""

from collections.abc import Sequence

import numpy as np

from meterlake.frames.arrays import run_lengths, run_starts
from meterlake.frames.rows import TEXT, Rows


def differing(old: Rows, new: Rows, names: Sequence[str]) -> Rows:
    """The rows of either that have no equal, in key, time and these columns, in the other."""
    both = Rows.merge([old, new])
    if not len(old) or not len(new):
        return both
    fields = [both.code, both.time]
    for name in names:
        column = both.columns[name]
        column = column.dictionary_decode() if column.type == TEXT else column
        fields.append(column.dictionary_encode(null_encoding="encode").indices.to_numpy())
    order = np.lexsort(fields[::-1])
    starts = run_starts(*(field[order] for field in fields))
    return both.take(np.sort(order[starts[run_lengths(starts, len(order)) == 1]]))
