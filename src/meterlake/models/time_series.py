"""Which of a model's inputs are time series. Only those are cut to a range of time; all others are read whole."""

from collections.abc import Iterable
from typing import NamedTuple

from meterlake.core.clock import GRIDS
from meterlake.models.session import Session
from meterlake.storage import tables
from meterlake.storage.log import Stored
from meterlake.storage.transaction import GRIDDED_VIEWS


class Series(NamedTuple):
    time: str
    """The name of its time column."""
    grid: str | None
    """None for readings, which come at any time."""


READINGS = {tables.ORIGINAL.name, tables.ORIGINAL_TEXT.name}
VIEW_GRIDS = {f"{stem}_{grid}": grid for stem in GRIDDED_VIEWS for grid in GRIDS} | {
    "baseline_inputs_1d": "1d",
    "emissions_1d": "1d",
    "servicedata_of_daily_points": "1d",
}
"""The views that are time series, each with its grid. A row of one depends only on its own key and period in the
series that it reads, and not on the clock. A view that is left out is still read rightly, only at a higher cost."""


def of(session: Session, name: str) -> Series | None:
    if name in session.views:
        return Series(tables.DATA_TIME.name, VIEW_GRIDS[name]) if name in VIEW_GRIDS else None
    table = session.snapshot.tables[name].table
    return Series(table.time.name, table.grid) if table.time and (table.grid or name in READINGS) else None


def behind(session: Session, names: Iterable[str]) -> list[Stored]:
    """The stored time series that these tables and views come down to."""
    return [session.snapshot.tables[name] for name in sorted(session.stored_behind(names)) if of(session, name)]


def read_whole(session: Session, names: Iterable[str]) -> set[str]:
    """The stored tables of which these inputs need every file, whatever the range of time."""
    found = set()
    for name in names:
        if not of(session, name):
            found |= session.stored_behind([name])
        elif name in session.views:
            found |= read_whole(session, session.views[name].inputs)
    return found
