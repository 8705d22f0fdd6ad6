"""What reading one file found: its counts, its bad rows and where its readings lie."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.deliveries import Delivery
from meterlake.formats.layout import Layout
from meterlake.formats.sheet import Broken
from meterlake.frames.arrays import Array
from meterlake.frames.rows import Rows
from meterlake.ingest.files.collision_advice import Collision
from meterlake.ingest.merging.buffer import Part
from meterlake.registry.additions import Additions
from meterlake.storage.table_files import Edit


class WideRows(NamedTuple):
    """Rows that gave several readings each: their lines, and how many each gave."""

    lines: Array
    readings: Array


@dataclass
class ReadResult:
    """The counts, bad rows and layouts that reading one file found.

    The readings themselves are in the batch's buffers, since they may not fit in memory.
    """

    format: str = ""
    rows_declared: int | None = None
    """The row count that the file itself gives, as a DBF header does."""
    miscount: str = ""
    """Says which other count in the file is wrong, if one is."""
    layouts: list[Layout] = field(default_factory=list)
    """One for each sheet that was read as readings."""
    layout: str | None = None
    """For a file with a mapping, the result of `known_layouts.described`, by which the next such file is recognised."""
    rows_read: int = 0
    rows_sound: int = 0
    """Rows that are not quarantined."""
    rows_unchanged: int = 0
    """Submitted rows that the lake already had."""
    rows_skipped: int = 0
    rows_unreadable: int = 0
    """Rows that gave no reading at all, other than empty rows and repeats of the header."""
    lines_passed_over: int = 0
    """Lines that are not blank, and are neither the header nor a row."""
    lost_usage: tuple[str, int] | None = None
    """The point and line of the first usage at a time that the clocks skip."""
    placed: int = 0
    """Readings in the hour that occurs twice when clocks go back, for which the occurrence had to be guessed."""
    readings: int = 0
    first_time: int = FOREVER
    last_time: int = NEVER
    points: dict[int, pa.Array] = field(default_factory=dict)
    """Each sheet's points, by position in `layouts`; collected only where the mapping may add them to the registry."""
    stated: Additions = field(default_factory=dict)
    """The units and multipliers that its rows give, and the registry lacks."""
    quarantine: list[Edit] = field(default_factory=list)
    bad_lines: list[Array] = field(default_factory=list)
    first_fault: Broken | None = None
    """The first bad row, leaving aside those that merely have no value."""
    raw_rows: list[tuple[str, Rows]] = field(default_factory=list)
    """Rows that are not readings, with the name of the raw table that they go to."""
    messages: list[Rows] = field(default_factory=list)
    reports: list[Rows] = field(default_factory=list)
    happenings: list[Rows] = field(default_factory=list)
    """For a file of messages, its rows of `original_messages`, `point_reports` and `happening_lines`."""
    sheets_skipped: int = 0
    """Sheets that the mapping does not fit."""
    wide_rows: list[WideRows] = field(default_factory=list)
    collision: Collision | None = None
    """Set if it holds several series under one point."""
    is_meter_inferred: bool = False
    """Whether the meter was inferred from the file's name. The readings are then compared with its earlier ones."""

    @property
    def rows_quarantined(self) -> int:
        return sum(map(len, self.bad_lines))

    @property
    def quarantined_lines(self) -> Array:
        return np.concatenate([[], *self.bad_lines])

    def count_duplicate_rows(self, repeated_lines: Array) -> int:
        """Count the rows, outside the quarantine, all of whose readings the lake already had.

        `repeated_lines` has the line number of each reading that the lake already had.
        """
        lines, repeats = np.unique(repeated_lines, return_counts=True)
        readings = np.ones(len(lines), np.int64)
        for wide in self.wide_rows:
            _, here, there = np.intersect1d(lines, wide.lines, assume_unique=True, return_indices=True)
            readings[here] = wide.readings[there]
        return int(((repeats >= readings) & ~np.isin(lines, self.quarantined_lines)).sum())


class ReadElsewhere(NamedTuple):
    """A file that a worker has read and archived."""

    delivery: Delivery
    """The file's ledger row, as the worker made it."""
    result: ReadResult
    numbers: list[Part]
    texts: list[Part]
