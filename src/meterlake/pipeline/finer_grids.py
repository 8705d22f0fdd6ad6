"""Builds fjd on the grids below the project's, for the points whose registry row asks for one."""

from functools import partial
from itertools import chain

from meterlake.core.clock import FOREVER, GRIDS, NEVER
from meterlake.fjd import finer
from meterlake.fjd.grid import Outputs
from meterlake.fjd.points import Activity, Inputs, filled
from meterlake.frames.rows import among
from meterlake.frames.selection import Selection
from meterlake.pipeline import stages
from meterlake.pipeline.journal import Journal
from meterlake.storage import tables
from meterlake.storage.transaction import Transaction


def members(transaction: Transaction, grid: str, points: Selection) -> Selection:
    """Select the times at which the registry puts `points` on `grid` or a finer one, widened to whole base slots."""
    names = ["finest_grid", "time_begin", "time_end"]
    rows = transaction.files(tables.POINT_SETTINGS).read(points.moved(NEVER, FOREVER), names)
    rows = rows.take(among(rows.columns["finest_grid"], *(name for name in GRIDS if GRIDS[name] <= GRIDS[grid])))
    valid = Selection.of(rows.keys, rows.code, filled(rows, "time_begin", NEVER), filled(rows, "time_end", FOREVER))
    return transaction.calendar.align(transaction.state.grid, valid)


def _build_one(
    transaction: Transaction, grid: str, coarser: str, stale: Selection, activity: Activity, journal: Journal
) -> None:
    written = tables.fjd(grid), tables.GAPS, tables.statinst(grid), tables.states(grid), tables.ESTIMATES
    outputs = Outputs(*map(transaction.files, written))
    wanted = stale & members(transaction, grid, stale)
    # A point may have been on this grid until now.
    removals = [files.put(files.empty(), stale - wanted) for files in (outputs.fjd, outputs.extremes, outputs.states)]
    work = partial(finer.compute, Inputs.of(transaction), outputs, transaction.files(tables.fjd(coarser)))
    units = chain.from_iterable(activity.plan(wanted, transaction, GRIDS[grid]))
    with journal.timing(tables.fjd(grid).name):
        applied = transaction.apply(chain(removals, chain.from_iterable(transaction.workers.map(work, units))))
    for name, outcome in applied.items():
        journal.note(name, outcome.inside(stale))


def build(transaction: Transaction, stale: Selection, activity: Activity, journal: Journal) -> None:
    """Rebuild the finer grids in the `stale` windows, where the base grid has just been recomputed."""
    for grid, coarser in stages.refinements(transaction.state.grid, transaction.state.finer_grids):
        with stages.running(transaction, stages.finer_grid(grid, coarser)):
            _build_one(transaction, grid, coarser, stale, activity, journal)
