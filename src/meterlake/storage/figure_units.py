"""Gives the rows of a table of figures their `data_unit`, looked up once for each key, as the rows are written."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.core.data_types import INTERVALS
from meterlake.frames import keys as keyset
from meterlake.frames.rows import TEXT, Rows, among, repeated
from meterlake.storage import tables
from meterlake.storage.schema import Table


class UnitSource(NamedTuple):
    """The registry table and column that hold the units of a table of figures."""

    table: Table
    column: str
    layer: str = ""
    """The prefix that turns a figure's key into a key of `formulas`; empty for the figures of points."""

    @property
    def columns(self) -> list[str]:
        return [self.column, "data_unit", "data_type"] if self.column == "fjd_unit" else [self.column]

    def keys_of(self, rows: Rows) -> keyset.Keys:
        return keyset.join(self.layer, rows.keys) if self.layer else rows.keys

    def attach(self, rows: Rows, declared: Rows) -> Rows:
        """Return `rows` with a `data_unit` column. `declared` holds the rows of `self.table` for `keys_of(rows)`."""
        unit = declared.columns[self.column].dictionary_decode()
        if self.column == "fjd_unit":  # On the grid, an interval's mean power has become its usage.
            is_interval = among(declared.columns["data_type"], *INTERVALS)
            unit = pc.if_else(is_interval, declared.columns["data_unit"].dictionary_decode(), unit)
        position = np.full(len(rows.keys), -1)
        position[declared.code] = np.arange(len(declared))
        by_key = unit.take(pa.array(position, mask=position < 0)).dictionary_encode()
        if len(by_key.dictionary) == 1 and not by_key.null_count:
            return rows.assign(data_unit=repeated(by_key.dictionary[0].as_py(), len(rows)))
        return rows.assign(data_unit=by_key.take(rows.code) if len(by_key.dictionary) else pa.nulls(len(rows), TEXT))


def source_of(table: Table) -> UnitSource | None:
    """Return where to look up the units of `table`, or None if it has no `data_unit` or is a user's table."""
    family, _, grid = table.name.rpartition("_")
    if grid != table.grid:  # Users' models may not take the built-in `<family>_<grid>` names.
        return None
    if family in ("fjd", "fjd_stored", "fjd_statinst"):
        return UnitSource(tables.POINT_SETTINGS, "fjd_unit")
    if family == "servicedata":
        return UnitSource(tables.POINT_SETTINGS, "data_unit")
    return UnitSource(tables.FORMULAS, "unit", family) if family in tables.LAYER_KEYS else None
