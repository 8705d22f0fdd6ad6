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
    """Where the registry's tables have the unit of a table's figures."""

    table: Table
    column: str
    layer: str = ""
    """What precedes a figure's key in the keys of `formulas`."""

    @property
    def columns(self) -> list[str]:
        return [self.column, "data_unit", "data_type"] if self.column == "fjd_unit" else [self.column]

    def keys_of(self, rows: Rows) -> keyset.Keys:
        return keyset.join(self.layer, rows.keys) if self.layer else rows.keys

    def attach(self, rows: Rows, declared: Rows) -> Rows:
        """`declared` has the source's rows, over `keys_of(rows)`."""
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
    """None for a table that has no unit, and for users' tables, whose columns are their own."""
    family, _, grid = table.name.rpartition("_")
    if grid != table.grid:  # Such names are refused to users' models.
        return None
    if family in ("fjd", "fjd_stored", "fjd_statinst"):
        return UnitSource(tables.POINT_SETTINGS, "fjd_unit")
    if family == "servicedata":
        return UnitSource(tables.POINT_SETTINGS, "data_unit")
    return UnitSource(tables.FORMULAS, "unit", family) if family in tables.LAYER_KEYS else None
