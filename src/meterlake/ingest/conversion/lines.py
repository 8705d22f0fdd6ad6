"""Accounts for the lines of a sheet that are no whole rows: those above the table, and those that were cut."""

from itertools import takewhile

import numpy as np

from meterlake.core.clock import DAY
from meterlake.formats import times
from meterlake.formats.header import is_number
from meterlake.formats.layout import Layout
from meterlake.formats.reasons import EXPLANATIONS, Reason
from meterlake.formats.sheet import Block, Broken, Line, Sheet

_NEIGHBOURS = 10
_MOST_CUT = 2
"""With more short rows than this among the neighbours on both sides, the writer leaves out empty cells at the end."""


def above_table(sheet: Sheet, layout: Layout) -> tuple[int, list[Broken]]:
    """How many lines above the first row are passed over, the header aside; and those that are rows after all.

    Where columns are given by number, the header is whatever stands above the first time that can be read. Lines there
    that have the table's width and a number for a value are rows whose time cannot be read.
    """

    def is_row(line: Line) -> bool:
        cells = line[1]
        return len(cells) == layout.width and any(is_number(cells[series.column]) for series in layout.series)

    above = [] if sheet.named else [line for line in sheet.head if line[0] < layout.first_line]
    is_by_number = layout.mapping.time and all(reference.isdecimal() for reference in layout.mapping.time)
    may_be_rows = is_by_number and layout.rules.quarantines_rows_above_table
    rows = list(takewhile(is_row, reversed(above)))[::-1] if may_be_rows else []
    if len(rows) < 2:  # One such line is a header of numbers.
        return sheet.passed_over + max(len(above) - any(layout.names), 0), []
    at = layout.time[0]
    broken = [
        Broken(line, Reason.BAD_TIME, f"{EXPLANATIONS[Reason.BAD_TIME]}: {cells[at][:60]!r} in column {at + 1}", raw)
        for line, cells in rows
        for raw in [",".join(cells)]
    ]
    return sheet.passed_over + max(len(above) - len(rows) - 1, 0), broken


def without_cut_rows(block: Block, layout: Layout) -> Block:
    """A short row among full ones becomes a broken one, since its last value may have lost digits."""
    if not block.short or not layout.rules.quarantines_cut_rows:
        return block
    rows = np.flatnonzero(np.isin(block.lines, list(block.short)))
    first, end = np.maximum(rows - _NEIGHBOURS, 0), np.minimum(rows + _NEIGHBOURS + 1, len(block.lines))
    short = np.searchsorted(rows, end) - np.searchsorted(rows, first)
    rows = rows[(short <= _MOST_CUT) & (end - first > 3 * short)]
    if len(rows) and any(series.offset for series in layout.series):
        # Where the columns are times of day, the day on which the clocks go forward has fewer.
        stamps, index = times.read_columns(layout.time_cells(block.take(rows))[0], layout.date_order, layout.epochs)
        begin, finish = (
            times.localize(times.Times(stamps.value + later, stamps.absolute), layout.zone)[0] for later in (0, DAY)
        )
        rows = rows[(finish - begin >= DAY)[index]]
    kept = block.take(np.delete(np.arange(len(block.lines)), rows))
    kept.broken = block.broken + [
        Broken(
            line, Reason.FIELD_COUNT, f"{block.short[line]} fields where the rows beside it have {layout.width}", raw
        )
        for line, padded in zip(block.lines[rows].tolist(), block.raw(rows), strict=True)
        for raw in [padded.removesuffix(block.separator * (layout.width - block.short[line]))]
    ]
    return kept
