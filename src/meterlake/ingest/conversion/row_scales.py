"""Units and multipliers that a file gives row by row, while the registry has one for each point at a time.

A reading is converted to its point's unit. A multiplier is never applied to a reading: it goes into the registry, or
must agree with what is there.
"""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from meterlake.core import ratios, units
from meterlake.core.clock import to_datetime
from meterlake.core.errors import DeliveryError
from meterlake.formats import numbers
from meterlake.formats.layout import Layout
from meterlake.formats.sheet import Block, distinct
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array
from meterlake.frames.rows import Rows
from meterlake.ingest.conversion import cells, split_points
from meterlake.registry.additions import Additions, Rereading
from meterlake.registry.points import PointRules, Rule

_UNIT = "row_unit"
_MULTIPLIER = "row_multiplier"


def columns(block: Block, layout: Layout) -> dict[str, pa.Array | Array]:
    """Return the unit and multiplier of each row of `block`, as temporary columns that `RowScales.apply` removes."""
    found: dict[str, pa.Array | Array] = {}
    if layout.unit_column is not None:
        found[_UNIT] = cells.label(block, layout.unit_column)
    if layout.multiplier_column is not None:
        column = block.columns[layout.multiplier_column]
        is_typed = pa.types.is_floating(column.type)
        texts, index = distinct(column)
        values, bad = numbers.read(texts, numbers.Style("." if is_typed else layout.series[0].style.decimal))
        values = values.copy()
        values[bad] = [ratios.read(text) or 0 for text in texts.filter(bad).to_pylist()]
        values[bad & ~np.isfinite(values)] = 0
        found[_MULTIPLIER] = values[index]
    return found


def _by_point(rows: Rows) -> Iterator[tuple[str, Array]]:
    order = np.argsort(rows.code, kind="stable")
    for at in np.split(order, np.flatnonzero(np.diff(rows.code[order])) + 1):
        yield rows.keys[int(rows.code[at[0]])].as_py(), at


class RowScales:
    """Applies one file's units and checks its multipliers, row by row.

    `pending` is what the earlier files of the batch will add to the registry. `again` is set for a file read again.
    """

    def __init__(self, rules: PointRules, pending: Additions, again: Rereading | None) -> None:
        self.rules = rules
        self.pending = pending
        self.again = again
        self.stated: Additions = {}
        """For each point, the unit and the multiplier that the registry lacks and the rows give."""
        self._converted: set[str] = set()
        self._unit_left_out: set[str] = set()

    def apply(self, rows: Rows, layout: Layout) -> Rows:
        """Return `rows` converted to their points' units.

        Raises DeliveryError if a unit cannot be converted, a multiplier disagrees, or a point has no type to keep them.
        """
        if layout.unit_column is None and layout.multiplier_column is None:
            return rows
        layout = split_points.with_suffixed_series(layout, rows.compact().keys)
        data = rows["data"].copy()
        names, name_index = distinct(rows.columns[_UNIT]) if _UNIT in rows.columns else (None, None)
        multipliers = rows[_MULTIPLIER] if _MULTIPLIER in rows.columns else None
        for key, at in _by_point(rows):
            series = layout.series_of(key.rpartition(keyset.SEPARATOR)[2])
            timeline = self.rules.timeline(self.rules.matching(key))
            is_typed = bool(timeline or series.type or key in self.pending)
            if not is_typed and (multipliers is not None or not series.unit) and not self._was_loaded:
                cause = f"{keyset.label(key)} has no type, so the registry cannot keep its unit or multiplier"
                raise DeliveryError(cause, "", "Give --type, or add the point to registry/points.csv.")
            for rule, part in _under_each_rule(timeline, rows.time, at):
                if names is not None and name_index is not None:
                    for name in dict.fromkeys(name_index[part].tolist()):
                        here = part[name_index[part] == name]
                        data[here] = self._convert(key, data[here], names[name].as_py(), series.unit, rule)
                if multipliers is not None:
                    self._note_multipliers(key, multipliers[part], rows.time[part], rule, layout)
        kept = rows.select(name for name in rows.columns if name not in (_UNIT, _MULTIPLIER))
        return kept.assign(data=data)

    @property
    def _was_loaded(self) -> bool:
        return self.again is not None and self.again.was_loaded

    def _convert(self, key: str, values: Array, unit: str, wanted: str, rule: Rule | None) -> Array:
        """Convert `values` from `unit` to `wanted`, else to the registry's unit, else to the point's first unit."""
        target = wanted or (rule and rule.unit) or self.pending.get(key, {}).get("unit")
        if unit and not target:
            target = self.stated.setdefault(key, {}).setdefault("unit", unit)
        target = str(target or "")
        factor = units.factor(unit, target)
        if factor is None:
            cause = f"{keyset.label(key)} is in {target}, and has rows in {unit}, which cannot be converted to that"
            remedy = "Give each unit a point of its own with --funcid-suffix COL, or leave rows out with --where."
            raise DeliveryError(cause, "", remedy)
        if not unit:
            self._unit_left_out.add(key)
        elif factor != 1:
            self._converted.add(key)
        if key in self._unit_left_out and key in self._converted:
            cause = f"{keyset.label(key)} has rows with no unit, and others that are not in its own unit"
            raise DeliveryError(cause, "", "Fill in the unit of every row.")
        # Dividing by 1000 gives the nearest number to 1.001, and multiplying by 0.001 does not.
        return values * factor if factor >= 1 else values / (1 / factor)

    def _note_multipliers(self, key: str, found: Array, time: Array, rule: Rule | None, layout: Layout) -> None:
        """Check the multipliers `found` in the rows of the point `key`, and note the first if the point has none.

        Empty cells are ignored. Raises DeliveryError if another differs from the point's multiplier at its `time`.
        """
        is_new_option = self.again is not None and self.again.new_options.multiplier is not None
        if rule and self._was_loaded and not is_new_option:
            return  # the registry may have been corrected since
        filled = np.flatnonzero(~np.isnan(found))
        for at in np.sort(filled[np.unique(found[filled], return_index=True)[1]]).tolist():
            value, when = float(found[at]), f"{to_datetime(int(time[at]), layout.zone):%Y-%m-%d %H:%M}"
            if not value:
                cause = f"The multiplier of {keyset.label(key)} at {when} is 0, or neither a number nor a ratio"
                raise DeliveryError(cause, f'column "{layout.mapping.multiplier}"', "Write it as 80 or as 400/5.")
            held = rule.multiplier if rule and rule.has_multiplier else self.pending.get(key, {}).get("multiplier")
            if not (held := held or self.stated.get(key, {}).get("multiplier")):
                held = self.stated.setdefault(key, {})["multiplier"] = value
            held = float(held)
            if not math.isclose(value, held):
                cause = f"{keyset.label(key)} has the multiplier {held:g}, but {value:g} in its row of {when}"
                remedy = (
                    "If it changed, give the point a row in registry/points.csv for each multiplier, with time_begin"
                    " and time_end. Otherwise correct the one that is wrong. Then replay this delivery."
                )
                raise DeliveryError(cause, rule.place if rule else "", remedy)


def _under_each_rule(timeline: list[Rule], time: Array, at: Array) -> Iterator[tuple[Rule | None, Array]]:
    """Split the row positions `at` by the registry row in `timeline` that applies at their `time`.

    A reading that no registry row covers goes with the row before it, or else with the first.
    """
    if len(timeline) < 2:
        yield (timeline[0] if timeline else None), at
        return
    position = np.searchsorted([rule.time_begin for rule in timeline[1:]], time[at], side="right")
    for index in np.unique(position).tolist():
        yield timeline[index], at[position == index]
