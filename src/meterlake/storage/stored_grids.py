"""Which tables hold a point's figures. With `grid = "auto"`, a point may be stored by the hour or by the day.

The stored `fjd_15min`, `servicedata_15min` and `servicedata_1h` then lack the points that are stored more coarsely.
Whoever reads them adds those points, spread by the models in sql/spread.
"""

import datetime as dt
from typing import Protocol

from meterlake.core.clock import GRIDS, to_datetime, to_instant
from meterlake.storage import tables
from meterlake.storage.log import Stored
from meterlake.storage.schema import DataFile, Table
from meterlake.storage.state import LakeState, View


class Lake(Protocol):
    """A snapshot or a transaction."""

    @property
    def tables(self) -> dict[str, Stored]: ...

    @property
    def state(self) -> LakeState: ...


def fjd_tables(state: LakeState) -> dict[str, Table]:
    """Map each grid that a point may be stored on, finest first, to the fjd table that holds such points."""
    return {state.grid: tables.fjd(state.grid)} | {grid: tables.stored_fjd(grid) for grid in state.coarser_grids}


def spreads(lake: Lake) -> dict[str, View]:
    """Map the name of each table that lacks the points stored on a coarser grid to the view that gives their rows."""
    grids = lake.tables.get(tables.POINT_GRIDS.name)
    return {view.name: view for view in lake.state.spreads} if grids and grids.files else {}


def in_use(lake: Lake) -> tuple[str, ...]:
    """Return the coarser grids that points may be stored on; none if every point is on the base grid."""
    return lake.state.coarser_grids if spreads(lake) else ()


def _end_of_slot(grid: str, start: int, zone: str) -> int:
    """Return the end of the period of `grid` that begins at `start`.

    This avoids `frames.calendar`, since a command that only reads the log should not load NumPy.
    """
    midnight = to_instant(to_datetime(start, zone).date() + dt.timedelta(days=1), zone)
    return midnight if grid == "1d" else min(start + GRIDS[grid], midnight)


def spanning(lake: Lake, name: str) -> list[DataFile]:
    """Return the files whose time ranges together cover the table `name`, including rows spread from coarser grids."""
    files = list(lake.tables[name].files)
    if name in spreads(lake):
        zone, step = lake.state.timezone, GRIDS[lake.tables[name].table.grid or ""]
        for grid, table in fjd_tables(lake.state).items():
            coarse = lake.tables[table.name].files if GRIDS[grid] > step else ()
            files += (file._replace(last_time=_end_of_slot(grid, file.last_time, zone) - 1) for file in coarse)
    return files
