"""Reads a file under a mapping with the reader that would load it, and stores nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from meterlake.config.mapping import Mapping
from meterlake.formats import ambiguous_times
from meterlake.formats.header import MisfitError
from meterlake.formats.layout import Layout, Series, plan
from meterlake.formats.sheet import Block, Broken, Loader, Sheet, held
from meterlake.frames.arrays import Array
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.rows import Rows
from meterlake.ingest.conversion.convert import convert
from meterlake.ingest.conversion.row_scales import RowScales
from meterlake.ingest.conversion.total_rows import drop_total_row
from meterlake.registry.additions import Additions
from meterlake.registry.points import PointRules

SAMPLE_CELLS = 3_000_000
"""About the most cells of a sheet that a trial reads, so that advice takes only seconds."""
_NO_RULES = PointRules({})


class Setting(NamedTuple):
    """What a load would know besides the file's content: its name, the project's time zone and the time."""

    name: str
    zone: str
    now: int


class Point(NamedTuple):
    """The readings that a trial found for one point, in order of time."""

    meter: str
    funcid: str
    series: Series
    time: Array
    values: Array
    lines: Array
    unit: str
    """The unit that its rows state, if the mapping has a column of units."""
    multiplier: float
    is_held: bool = False
    """Whether each level holds until the next."""

    @property
    def cycle(self) -> int:
        """The usual time between its readings; 0 if it has only one."""
        steps = np.diff(np.unique(self.time))
        return int(np.sort(steps)[(len(steps) - 1) // 2]) if len(steps) else 0


@dataclass
class Trial:
    """The result of reading a file, or its first blocks, with a mapping: its points and its bad rows."""

    points: list[Point] = field(default_factory=list)
    bad: list[Broken] = field(default_factory=list)
    rows: int = 0
    zone: str = "UTC"
    is_whole: bool = True
    end_days: set[str | None] = field(default_factory=set)
    """The `end_day` of each sheet whose rows have ends."""
    layouts: list[Layout] = field(default_factory=list)


def sample(loaders: Iterable[Loader]) -> tuple[list[Block], bool]:
    """Load blocks from `loaders` up to about `SAMPLE_CELLS` cells. Return them, and whether they are all there are."""
    blocks: list[Block] = []
    for load in loaders:
        if sum(len(block.lines) * len(block.columns) for block in blocks) >= SAMPLE_CELLS:
            return blocks, False
        blocks.append(load())
    return blocks, True


def run(sheets: list[Sheet], mapping: Mapping, setting: Setting) -> Trial:
    """Read `sheets` with `mapping`, and return what a load would find. Raises DeliveryError where a load would."""
    trial = Trial()
    scales = RowScales(_NO_RULES, {}, None)
    readings, layouts, misfits = [], [], []
    for sheet in sheets:
        try:
            layouts.append(plan(sheet, mapping, setting.name, setting.zone))
        except MisfitError as misfit:
            misfits.append(misfit)
        else:
            found = _read(sheet, layouts[-1], setting, trial)
            readings += [scales.apply(rows, layouts[-1]).select(["data", "line"]) for rows in found if len(rows)]
    if not layouts:
        raise misfits[0]
    trial.zone, trial.layouts = layouts[0].zone, layouts
    trial.end_days = {layout.ends.end_day for layout in layouts if layout.ends}
    if readings:
        points = _points(Rows.merge(readings), layouts[0], scales.stated)
        trial.points = sorted(points, key=lambda one: (one.meter, one.series.column))
    return trial


def _read(sheet: Sheet, layout: Layout, setting: Setting, trial: Trial) -> list[Rows]:
    """The sheet's readings. Its counts and bad rows are added to the trial."""
    blocks, is_whole = sample(layout.blocks(sheet))
    trial.is_whole &= is_whole
    readings, ambiguous, day_lines = [], [], []
    order_votes = offset = 0
    column_sums: Array | float = 0.0
    for block in blocks:
        block.lines = block.lines + offset
        offset += block.span
        job = partial(held, block), is_whole and block is blocks[-1]
        converted = convert(setting.now, _NO_RULES, layout, job)
        column_sums = column_sums + converted.column_sums
        drop_total_row(converted, np.asarray(column_sums))
        readings.append(converted.readings)
        ambiguous += [converted.ambiguous] if len(converted.ambiguous) else []
        day_lines += [converted.day_lines] if converted.day_lines else []
        order_votes += converted.order_votes
        trial.rows += converted.rows
        trial.bad += converted.bad
    if ambiguous:
        known = np.concatenate([rows.time for rows in readings])
        span = (int(known.min()), int(known.max())) if len(known) else None
        settled, unsettled = ambiguous_times.settle(Rows.merge(ambiguous), day_lines, order_votes >= 0, span)
        readings.append(settled)
        trial.bad += unsettled
    return readings


def _points(rows: Rows, layout: Layout, stated: Additions) -> Iterator[Point]:
    order = np.lexsort((rows.time, rows.code))
    values, lines = rows["data"], rows["line"]
    named = {(meter, one.funcid): one for one in reversed(layout.series) for meter in (one.meter, None)}
    for at in np.split(order, np.flatnonzero(np.diff(rows.code[order])) + 1):
        key = rows.keys[int(rows.code[at[0]])].as_py()
        _, meter, funcid = key.split(SEPARATOR)
        stem = funcid.removeprefix(layout.mapping.funcid_prefix)
        starts = [(owner, stem[:end]) for owner in (meter, None) for end in range(len(stem), 0, -1)]
        series = layout.typed(next(filter(None, map(named.get, starts)), layout.series[0]), funcid)
        said = stated.get(key, {})
        unit, multiplier = str(said.get("unit") or ""), said.get("multiplier") or layout.mapping.multiplier
        scale = multiplier if isinstance(multiplier, float) else 1.0
        yield Point(meter, funcid, series, rows.time[at], values[at], lines[at], unit, scale, layout.mapping.pulse)
