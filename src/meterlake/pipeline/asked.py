"""The tables that a person asked to have recomputed, although nothing says that they are stale."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from meterlake.core.clock import FOREVER, NEVER
from meterlake.frames import work_units
from meterlake.frames.compare import differing
from meterlake.frames.keys import Keys
from meterlake.frames.selection import Selection
from meterlake.storage import tables
from meterlake.storage.transaction import Transaction


@dataclass(frozen=True)
class Asked:
    tables: Collection[str] = ()
    begin: int = NEVER
    end: int = FOREVER

    @property
    def reason(self) -> str:
        """The reason that `compute_log` gives for a table if no change explains why it was recomputed."""
        return "rebuild" if self.tables else ""

    def of(self, transaction: Transaction, table: str, keys: Keys) -> Selection:
        """Select `keys` over the requested time that has figures, or nothing if `table` was not requested."""
        if table not in self.tables:
            return Selection.whole([])
        held = transaction.time_span(table, tables.fjd(transaction.state.grid).name)
        return Selection.whole(keys, self.begin, self.end).clip(*held)


NOTHING = Asked()


def really_changed(transaction: Transaction, name: str, recomputed: Selection) -> Selection:
    """Return the part of `recomputed` in which the table `name` differs from its published version.

    A table that has no grid, is new, or has a new schema is not compared, and all of `recomputed` is returned.
    """
    table, published = transaction.tables[name].table, transaction.base.tables.get(name)
    if not table.grid or not published or published.table != table:
        return recomputed
    old, new = transaction.published(table), transaction.files(table)
    names = [column.name for column in table.columns]

    def compare(unit: Selection) -> Selection:
        before, after = old.read(unit), new.read(unit)
        is_same = np.array_equal(before.code, after.code) and np.array_equal(before.time, after.time)
        if is_same and before.columns == after.columns:  # The usual case, and much quicker to find.
            return Selection.whole([])
        return differing(before, after, names).extent()

    units = work_units.on_grid(recomputed, transaction.calendar, 1, table.grid, table.grid)
    return Selection.union([Selection.whole([]), *map(compare, units)])
