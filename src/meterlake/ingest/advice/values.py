"""Gives each column of readings its type, its unit and its decimal mark."""

import shlex
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from meterlake.config.mapping import Mapping
from meterlake.core import units
from meterlake.core.data_types import USAGE_REGISTERS, WITH_USAGE, DataType
from meterlake.formats import numbers
from meterlake.ingest.advice import behaviour, stated
from meterlake.ingest.advice import vocabulary as words
from meterlake.ingest.advice.findings import UnsettledError
from meterlake.ingest.advice.labels import Labels
from meterlake.ingest.advice.table import Column, Table
from meterlake.ingest.advice.timing import Timing
from meterlake.ingest.advice.trial import Point

_AMOUNTS = (*USAGE_REGISTERS, DataType.INTERVAL)
_MOST_PAIRS = 2500
_FEWEST_OF_A_CONSTANT = 4
_CLEAR_MAJORITY = 0.8
"""The share of the typed meters in a column that must agree for the rest, with odd readings, to take their type."""


@dataclass(eq=False)
class Value:
    """A column of readings, or the columns of a day curve."""

    columns: list[Column]
    points: list[Point]
    unit: str = ""
    type: DataType | None = None
    funcid: str = ""
    kinds: dict[str, tuple[DataType, str]] = field(default_factory=dict)
    """Each funcid's type and unit, if the column holds several kinds of quantity."""
    is_read_after_its_date: bool = False
    """Whether it is a register whose step up to a row is that row's usage."""

    @property
    def title(self) -> str:
        first, last = self.columns[0], self.columns[-1]
        return first.title if first is last else f"{first.title} to {last.title}"

    @property
    def spec(self) -> str:
        """The argument of --value that names these columns, with their funcid, type and unit."""
        first, last = self.columns[0], self.columns[-1]
        reference = first.reference if first is last else f"{first.reference}..{last.reference}"
        typed = "" if self.kinds else f":{self.type or ''}:{self.unit}"
        return f"{reference}={self.funcid}{typed}".rstrip(":").rstrip("=")


def near(value: Value, values: list[Value]) -> list[Value]:
    """Return the other `values` near `value`, to compare it with. Comparing every pair of a wide table is too slow."""
    at = bisect_left(values, value.columns[0].index, key=lambda one: one.columns[0].index)
    reach = max(_MOST_PAIRS // len(values), 2)
    return [one for one in values[max(at - reach, 0) : at + reach + 1] if one is not value]


def decimal_mark(table: Table, values: list[Value]) -> str:
    """Return the decimal mark that the mapping must state, or "" if the reader can tell it from `values`.

    Raises UnsettledError if nothing in `table` shows the mark.
    """

    def evidence(columns: list[Column]) -> tuple[Counter[str], dict[str, str]]:
        votes: Counter[str] = Counter()
        doubtful: dict[str, str] = {}
        for column in columns:
            found, examples = numbers.decimal_evidence(column.texts, column.unit_behind)
            votes += found
            doubtful |= examples
        return votes, doubtful

    columns = [column for value in values for column in value.columns]
    votes, doubtful = evidence(columns)
    if votes or not doubtful:
        return ""
    if votes := evidence([column for column in table.columns if column.is_numeric])[0]:
        return votes.most_common(1)[0][0]
    mark, example = next(iter(doubtful.items()))
    if mark == table.sheet.decimal:
        return ""
    # Whole numbers just below 1,000 beside 1,234 show a thousands mark.
    cells = pa.concat_arrays([column.filled for column in columns]).to_pylist()
    if any(len(cell) == 3 and cell.isdecimal() for cell in cells) and all(len(cell) <= 6 for cell in cells):
        return "," if mark == "." else "."
    if mark == "," and not table.sheet.decimal and all(mark in cell for cell in cells):
        return mark  # a file avoids commas between its fields because its numbers have them
    raise UnsettledError(f"Is the mark in {example} a decimal or a thousands mark? Add --decimal . or --decimal ,")


def _unit(value: Value, table: Table, labels: Labels, is_alone: bool) -> str:
    """The unit that holds for the whole column."""
    column = value.columns[0]
    if unit := stated.unit_in(column.unit_behind) or stated.unit_in(column.name):
        return unit
    if (unit := stated.unit_in(column.context)) and not (column.says(words.LEVEL) and stated.is_amount(unit)):
        return unit
    if column.says(words.LEVEL):
        return ""
    if not (is_alone or any(map(column.says, (words.USAGE, words.REGISTER, words.VALUE)))):
        # A unit above a table whose headers name neither units nor quantities is that of a column for each meter.
        is_described = any(stated.unit_in(one.name) or one.says(words.USAGE) for one in table.columns if one.is_numeric)
        return "" if is_described else _only_unit(cell for cells in table.above for cell in cells)
    if labels.unit:
        return stated.unit_in(labels.unit.examples[0]) if len(labels.unit.filled) == 1 else ""
    constants = [one.examples[0] for one in table.columns if len(one.filled) == 1 and not one.is_numeric]
    totals = [one.name for one in table.columns if len(value.columns) > 1 and one.says(words.TOTAL)]
    places = (table.stated(words.UNIT), constants, (cell for cells in table.above for cell in cells), totals)
    return next(filter(None, map(_only_unit, places)), "")


def _only_unit(texts: Iterable[str]) -> str:
    """The unit of usage or power that these texts name, if they name just one."""
    found = {unit for unit in map(stated.unit_in, texts) if stated.is_amount(unit) or units.is_rate(unit)}
    return found.pop() if len(found) == 1 else ""


def unit_of(point: Point, value: Value) -> str:
    """Return the unit of `point`: that of its column `value`, else that of its rows, else one in its funcid."""
    return value.unit or point.unit or stated.unit_in(point.funcid.replace("_", " "))


def point_types(value: Value, table: Table, timing: Timing, file_name: str) -> list[DataType | None]:
    constants = [one.examples[0] for one in table.columns if len(one.filled) == 1 and one.says(words.CHANNEL)]
    found = []
    for point in value.points:
        name, unit = f"{point.funcid} {value.columns[0].context}", unit_of(point, value)
        has_periods = timing.has_periods or bool(timing.curve)
        kind = behaviour.type_of(point, name, unit, has_periods)
        is_anonymous = not any(name in kind for kind in (words.POWER, words.REGISTER, words.CUMULATIVE))
        if not kind and not unit and is_anonymous and (constants or file_name):
            kind = behaviour.type_of(point, " ".join([name, *constants, file_name]), unit, has_periods)
        found.append(kind)
    return found


def settle(values: list[Value], table: Table, timing: Timing, labels: Labels, given: Mapping, file_name: str) -> None:
    """Give each value its unit, and its type where the file shows it."""
    is_alone = sum(not value.columns[0].says(words.LEVEL) for value in values) == 1
    for value in values:
        stated_unit = "" if value.columns[0].says(words.LEVEL) and len(values) > 1 else given.unit
        value.unit = stated_unit or _unit(value, table, labels, is_alone)
        if len(in_labels := {unit_of(point, value) for point in value.points}) == 1 and not given.unit_column:
            value.unit = in_labels.pop()
        if len(values) == 1 and _type_each_funcid(value, table, timing, given):
            continue
        if not value.unit and any(units.is_rate(unit_of(point, value)) and not point.unit for point in value.points):
            continue  # power without a unit would be summed as energy
        if given.type and (is_alone or given.type not in WITH_USAGE or not value.columns[0].says(words.LEVEL)):
            value.type = DataType(given.type)
            continue
        kinds = Counter(filter(None, point_types(value, table, timing, file_name if is_alone else "")))
        if kinds.keys() == {DataType.ACC, DataType.NET}:
            value.type = DataType.NET
        elif kinds:
            kind, count = kinds.most_common(1)[0]
            is_one_quantity = len({point.funcid for point in value.points}) == 1
            value.type = kind if count >= (_CLEAR_MAJORITY if is_one_quantity else 1) * kinds.total() else None
    if not given.type:
        _by_neighbours(values)


def _type_each_funcid(value: Value, table: Table, timing: Timing, given: Mapping) -> bool:
    """Set a type and unit for each funcid of `value`, if they differ in either. Return False if they are alike."""
    by_funcid: dict[str, Value] = {}
    for point in value.points:
        by_funcid.setdefault(point.funcid, Value(value.columns, [], unit_of(point, value))).points.append(point)
    if len(by_funcid) < 2 or (given.type and not given.funcid_type):
        return False
    for funcid, part in by_funcid.items():
        kinds = Counter(filter(None, point_types(part, table, timing, "")))
        part.type = kinds.most_common(1)[0][0] if kinds else None
        if not part.type and is_still(part) and not stated.is_amount(part.unit) and funcid not in words.USAGE:
            part.type = DataType.INST
    amounts = [one for one in by_funcid.values() if one.type in _AMOUNTS and not units.is_rate(one.unit)]
    for funcid, part in by_funcid.items():
        if _is_power_beside(part, amounts):
            part.type = DataType.INST
        if funcid in given.funcid_types:
            part.type, part.unit = DataType(given.funcid_types[funcid][0]), given.funcid_types[funcid][1] or part.unit
    parts = by_funcid.values()
    has_own_units = not given.unit_column and len({part.unit for part in parts}) > 1
    if len({part.type for part in parts} - {None}) < 2 and not has_own_units and not given.funcid_type:
        return False
    if unknown := [funcid for funcid, part in by_funcid.items() if not part.type and not given.type]:
        raise UnsettledError(
            f"{value.title} holds several kinds of quantity, and the file does not show that of {', '.join(unknown)}. "
            f"Add --funcid-type {shlex.quote(f'{unknown[0]}=TYPE:UNIT')} for each, where TYPE is Interval for usage, "
            "Acc for a rising register, or Inst for a level."
        )
    value.kinds = {funcid: (part.type or DataType(given.type), part.unit) for funcid, part in by_funcid.items()}
    types = [kind for kind, _ in value.kinds.values()]
    value.type = DataType.INTERVAL if DataType.INTERVAL in types else max(types, key=WITH_USAGE.__contains__)
    return True


def _is_power_beside(value: Value, amounts: list[Value]) -> bool:
    """Whether `value` is power whose energy is among `amounts` as well."""
    if not units.is_rate(value.unit) or value.type not in WITH_USAGE:
        return False
    energy, is_reactive = units.of_figures(value.unit, DataType.INAC), "var" in value.unit
    amount_units = {one.unit for one in amounts}
    return any(units.factor(unit, energy) or (is_reactive and unit.endswith("Wh")) for unit in amount_units)


def _by_neighbours(values: list[Value]) -> None:
    """Settle the types of `values` by comparing the columns with each other.

    A column that never changes takes the type of the others. Power beside energy becomes a level, so that it is not
    summed as well.
    """
    amounts = [one for one in values if one.type in _AMOUNTS and not units.is_rate(one.unit)]
    for value in (one for one in values if not one.kinds):
        fitting = (words.USAGE,) if value.type == DataType.INTERVAL else (words.USAGE, words.REGISTER, words.CUMULATIVE)
        is_named = any(value.columns[0].says(kind) for kind in fitting)
        if units.is_rate(value.unit) and value.type in WITH_USAGE:
            value.type = DataType.INST if _is_power_beside(value, amounts) else value.type
        elif value in amounts and not (value.unit or is_named) and any(one.unit for one in amounts):
            value.type = None  # beside columns that state a unit, it may be money or a count
        elif not value.type and value.columns[0].says(words.POWER) and amounts and not value.unit:
            value.type = DataType.INST
        elif not value.type and is_still(value):
            kinds = {DataType.ACC if one.type in USAGE_REGISTERS else one.type for one in amounts}
            is_zero = not any(point.values.any() for point in value.points)
            is_usage = value.columns[0].says(words.USAGE) or stated.is_amount(value.unit)
            if len(kinds) == 1 and (is_usage or value.columns[0].says(words.REGISTER)):
                value.type = kinds.pop()
            elif not kinds and is_usage and (is_zero or _is_small(value)):
                value.type = DataType.INTERVAL


def constants(values: list[Value]) -> list[Value]:
    """Return the `values` that would be summed though each meter's number never changes, such as a contracted power.

    A steady load is like that too, so they count as constants only beside a column that varies.
    """

    def is_constant(value: Value) -> bool:
        readings = (point.values for point in value.points)
        return all(len(one) >= _FEWEST_OF_A_CONSTANT and one[0] and np.all(one == one[0]) for one in readings)

    found = [one for one in values if one.type in (DataType.INTERVAL, DataType.INAC) and is_constant(one)]
    return found if any(one.type in WITH_USAGE and not is_still(one) for one in values) else []


def is_still(value: Value) -> bool:
    """Whether the readings of each point of `value` never change, apart from zeros."""
    return all(len(np.unique(point.values[point.values != 0])) <= 1 for point in value.points)


def _is_small(value: Value) -> bool:
    """Whether several equal readings are too small for a register that has stopped."""
    return all(
        len(point.values) > 1 and np.abs(point.values).max() < behaviour.SMALLEST_REGISTER for point in value.points
    )
