"""Finds the history that each long gap's shape needs, and lists the gaps."""

from collections.abc import Iterator

import numpy as np

from meterlake.core.clock import GRIDS
from meterlake.core.data_types import SIGNED
from meterlake.fjd import series as loading
from meterlake.fjd import shapes
from meterlake.fjd.points import Inputs
from meterlake.fjd.registers import LONG_STEP, Register, Shape
from meterlake.fjd.slots import Steps
from meterlake.frames import work_units
from meterlake.frames.arrays import Array
from meterlake.frames.calendar import to_date
from meterlake.frames.rows import Rows, optional
from meterlake.frames.selection import Selection

INTERPOLATED = "interpolated"


def _knots(edges: Array, begin: int, end: int) -> Array:
    return np.concatenate([[begin], edges[edges.searchsorted(begin, "right") : edges.searchsorted(end)], [end]])


def _method(course: shapes.Course, today: int) -> str:
    models = ", ".join(str(to_date(today - back)) for back in sorted(course.days_back))
    return f"shaped like {models}" if models else "spread evenly"


class Shaper:
    def __init__(self, inputs: Inputs, register: Register) -> None:
        self.inputs, self.register = inputs, register
        self.methods: dict[int, str] = {}
        """How each gap that has been tried is filled."""

    def eligible(self, gaps: Array) -> Array:
        """Flag the `gaps` whose usage may be distributed like that of similar days.

        That needs a dial that rises and is read at least daily. The gaps of a net meter, or of one that is read by hand
        now and then, are only interpolated.
        """
        register = self.register
        rises = (register.amount[gaps] > 0) & ~register.points.are(*SIGNED)[register.series.code[gaps]]
        is_read_daily = register.steps.cycle[gaps] <= LONG_STEP
        return shapes.is_shaped(register.steps.length[gaps], GRIDS[self.inputs.base_grid]) & rises & is_read_daily

    def shapes(self, gaps: Array) -> Iterator[tuple[int, Shape]]:
        register, calendar, points = self.register, self.inputs.original.calendar, self.register.points
        gaps = gaps[self.eligible(gaps)]
        self.methods |= dict.fromkeys(gaps.tolist(), INTERPOLATED)
        code, begin = register.series.code[gaps], register.series.time[gaps]
        end = begin + register.steps.length[gaps]
        if not len(gaps):
            return
        edges = calendar.edges(self.inputs.base_grid, begin.min(), end.max())
        wanted = Selection.of(points.keys, code, begin - shapes.LOOK_BACK, end + shapes.BESIDE + 1)
        held = np.minimum(wanted.end, points.last[wanted.code]) - np.maximum(wanted.begin, points.first[wanted.code])
        for piece in work_units.share(wanted.code, np.maximum(held, 0) / points.activity.spacing[wanted.code] + 1, 1):
            part = wanted.take(piece)
            history = loading.load(self.inputs, points, part)
            rows = np.flatnonzero((code >= part.code[0]) & (code <= part.code[-1]))
            segments = history.segments.overlapping(code[rows], begin[rows], end[rows])[0]
            dial = history.value * register.sign[history.code] if (register.sign < 0).any() else history.value
            asked = [
                shapes.Gap(
                    _knots(edges, begin[row], end[row]),
                    register.amount[gaps[row]],
                    register.steps.cycle[gaps[row]],
                    history.time[first:after],
                    dial[first:after],
                )
                for row, first, after in zip(rows, history.start[segments], history.start[segments + 1], strict=True)
            ]
            for gap, one, course in zip(gaps[rows].tolist(), asked, shapes.similar_days(asked, calendar), strict=True):
                if course:
                    self.methods[gap] = _method(course, calendar.day_number(one.knots[0]))
                    yield gap, (one.knots, course.shares)


def listed(steps: Steps, gaps: Array, windows: Selection, shaper: Shaper | None) -> Rows:
    """Rows of `fjd_gaps` for the gaps that start in the windows."""
    series = steps.series
    gaps = gaps[windows.contains(series.code[gaps], series.time[gaps])]
    begin, end = series.time[gaps], series.time[gaps + 1]
    rows = Rows.of(windows.keys, series.code[gaps], begin, time_end=end, reach_begin=begin, reach_end=end)
    if not shaper:
        return rows
    wide = shaper.eligible(gaps)
    for _ in shaper.shapes(np.setdiff1d(gaps[wide], list(shaper.methods))):
        pass
    return rows.assign(
        amount=optional(shaper.register.amount[gaps]),
        method=np.array([shaper.methods.get(gap, INTERPOLATED) for gap in gaps.tolist()], object),
        reach_begin=begin - wide * shapes.LOOK_BACK,
        reach_end=end + wide * shapes.BESIDE,
    )
