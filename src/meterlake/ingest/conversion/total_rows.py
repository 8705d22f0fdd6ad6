"""Recognises a last row that holds the sums of the rows above it."""

import numpy as np

from meterlake.frames.arrays import Array
from meterlake.ingest.conversion.convert import Converted

TOTAL_TOLERANCE = 1e-4
"""A row of totals is often rounded, so it may differ from its columns' sums by this share."""


def drop_total_row(block: Converted, column_sums: Array) -> None:
    """Quarantine the last row if each of its values is the sum of those above. `column_sums` includes that row."""
    if not block.possible_total:
        return
    total, values = block.possible_total
    filled = ~np.isnan(values)
    if np.any(values[filled] != 0) and np.allclose(2 * values[filled], column_sums[filled], rtol=TOTAL_TOLERANCE):
        block.bad.append(total)
        block.sound -= 1
        block.readings = block.readings.take(block.readings["line"] != total.line)
        block.ambiguous = block.ambiguous.take(block.ambiguous["line"] != total.line)
