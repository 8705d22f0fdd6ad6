"""What a unit of work knows about its points, as arrays by key code."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from meterlake.core import units
from meterlake.core.clock import FOREVER, HOUR, NEVER, SECOND
from meterlake.core.data_types import DATA_TYPES, NUMERIC, REGISTERS, DataType
from meterlake.fjd.traits import Traits
from meterlake.frames import work_units
from meterlake.frames.arrays import Array, Timeline, expand, owners
from meterlake.frames.keys import Keys
from meterlake.frames.rows import Rows, among
from meterlake.frames.selection import Selection
from meterlake.storage import tables
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction

UNTYPED = -1
_SETTINGS = (
    "time_begin",
    "time_end",
    "data_type",
    "unit",
    "data_unit",
    "unit_factor",
    "collect_cycle",
    "multiplier",
    "rollover",
    "max_rate",
    "pulse",
    "stamp",
    "estimate",
)


def per_key(rows: Rows, values: Array, default: float) -> Array:
    spread = np.full(len(rows.keys), default, values.dtype)
    spread[rows.code] = values
    return spread


def filled(rows: Rows, name: str, default: float) -> Array:
    column = rows.columns[name]
    return (column.fill_null(default) if column.null_count else column).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Activity:
    keys: Keys
    first: Array
    last: Array
    spacing: Array
    """The mean time between each point's readings."""
    cycle: Array
    """Each point's latest collect cycle, or 0 if that is unknown."""

    @staticmethod
    def load(table_files: TableFiles, selection: Selection | None = None) -> "Activity":
        points = None if selection is None else selection.moved(NEVER, FOREVER)
        rows = table_files.read(points, ["first_time", "last_time", "readings", "collect_cycle"])
        first, last, count = rows["first_time"], rows["last_time"], rows["readings"]
        spacing = np.where(count > 1, np.maximum((last - first) // np.maximum(count - 1, 1), 1), HOUR)
        cycle = filled(rows, "collect_cycle", 0).astype(np.int64) * SECOND
        columns = (first, FOREVER), (last, NEVER), (spacing, HOUR), (cycle, 0)
        return Activity(rows.keys, *(per_key(rows, values, default) for values, default in columns))

    def rows(self, windows: Selection, at_most: Array | int = FOREVER) -> Array:
        """Estimate the readings in each of `windows`, assuming a spacing of no more than `at_most`."""
        code = windows.code
        return work_units.rows_in(windows, self.first[code], self.last[code], np.minimum(self.spacing, at_most)[code])

    def plan(self, selection: Selection, transaction: Transaction, at_most: int = FOREVER) -> Iterator[list[Selection]]:
        """Split `selection` into units of work, sized by the points' readings with a spacing of at most `at_most`."""
        spacing = np.minimum(self.spacing, at_most)
        return work_units.plan(
            selection, transaction.calendar, transaction.workers.count, spacing, first=self.first, last=self.last
        )


@dataclass(frozen=True)
class ScreeningInputs:
    """The tables that screening reads, and the facts that it goes by."""

    original: TableFiles
    activity: TableFiles
    settings: TableFiles
    swaps: TableFiles
    repairs: TableFiles
    screening: TableFiles
    traits: TableFiles
    overlaps: TableFiles
    grid: str
    """The base grid, or the coarser one of the points at hand."""
    base_grid: str
    clock: int

    @staticmethod
    def of(transaction: Transaction) -> "ScreeningInputs":
        files = transaction.files
        return ScreeningInputs(
            original=files(tables.ORIGINAL),
            activity=files(tables.POINT_ACTIVITY),
            settings=files(tables.POINT_SETTINGS),
            swaps=files(tables.SWAPS),
            repairs=files(tables.REPAIRS),
            screening=files(tables.SCREENING),
            traits=files(tables.TRAITS),
            overlaps=files(tables.OVERLAPS),
            grid=transaction.state.grid,
            base_grid=transaction.state.grid,
            clock=transaction.state.clock,
        )


@dataclass(frozen=True)
class Inputs(ScreeningInputs):
    """What validation and gridding read."""

    verdicts: TableFiles

    @staticmethod
    def of(transaction: Transaction) -> "Inputs":
        return Inputs(**vars(ScreeningInputs.of(transaction)), verdicts=transaction.files(tables.VERDICTS))


def in_force(repairs: Rows) -> Rows:
    """The repairs that have not been revoked."""
    revoking = among(repairs.columns["kind"], "revoke")
    return repairs.take(~revoking & ~among(repairs.columns["repair_id"], *repairs.take(revoking)["revokes"]))


def _constant(value: np.generic, count: int) -> Array:
    """Return `count` copies of `value`. Zeros use `np.zeros`, whose memory costs nothing until it is touched."""
    return np.full(count, value) if value else np.zeros(count, value.dtype)


def _by_unit(column: pa.Array, fact: Callable[[str | None], float]) -> Array:
    facts = np.array([*map(fact, column.dictionary.to_pylist()), fact(None)], float)
    return facts[column.indices.fill_null(-1).to_numpy()]


def _in_first_unit(settings: Rows) -> Rows:
    """Restate the limits in the unit that readings are converted to, and add the settings that follow from the unit."""
    return settings.assign(
        rollover=filled(settings, "rollover", 0) * settings["unit_factor"],
        max_rate=filled(settings, "max_rate", 0) * settings["unit_factor"],
        burst_ceiling=_by_unit(settings.columns["data_unit"], units.burst_ceiling) / np.abs(settings["multiplier"]),
        rule_begin=filled(settings, "time_begin", NEVER),
        is_rate=_by_unit(settings.columns["unit"], units.is_rate),
    )


class Points:
    def __init__(self, inputs: ScreeningInputs, selection: Selection) -> None:
        whole = selection.moved(NEVER, FOREVER)
        self.keys = selection.keys
        self.activity = Activity.load(inputs.activity, selection)
        rows = _in_first_unit(inputs.settings.read(whole, _SETTINGS))
        self.rules = Rows(rows.keys, rows.code, filled(rows, "time_begin", NEVER), rows.columns).sorted()
        """Each point's stretches of validity, with `time` as their begin."""
        self._settings: dict[str, tuple[Array, Array | None]] = {}
        self._rule_timeline = Timeline(self.rules.code, self.rules.time)
        self.rule_end = filled(self.rules, "time_end", FOREVER)
        types = rows.columns["data_type"]
        kinds = np.array([DATA_TYPES.index(name) for name in types.dictionary.to_pylist()], np.int8)
        self.kind = per_key(rows, kinds[types.indices.to_numpy()], UNTYPED)
        self.pulse = per_key(rows, rows["pulse"], False)
        self.stamped = per_key(rows, among(rows.columns["stamp"], "start", "end"), False)
        self.end_stamped = per_key(rows, among(rows.columns["stamp"], "end"), False)
        self.repairs = in_force(inputs.repairs.read(whole))
        self.swaps = self._swaps(inputs.swaps.read(whole, ["old_final", "new_initial"]))
        self.traits = Traits(inputs.traits.read(whole), self.swaps)
        self.first, self.last = self.activity.first.copy(), self.activity.last.copy()
        for added in (self.swaps, self.repairs_of("reading")):
            np.minimum.at(self.first, added.code, added.time - 1)
            np.maximum.at(self.last, added.code, added.time)

    def _swaps(self, recorded: Rows) -> Rows:
        repaired = self.repairs_of("swap")
        repaired = repaired.assign(old_final=repaired.columns["value"]).select(recorded.columns)
        swaps = Rows.merge([recorded, repaired])
        return swaps.take(np.roll(~swaps.repeats(), -1) & self.are(*REGISTERS)[swaps.code])

    def are(self, *types: DataType) -> Array:
        return np.array([*(name in types for name in DATA_TYPES), False])[self.kind]

    @property
    def gridded(self) -> Array:
        return self.are(*NUMERIC)

    @property
    def direction(self) -> Array:
        """Which way usage moves each point's dial; 0 if it has none."""
        return np.array([*(one.direction for one in DataType), 0])[self.kind]

    def repairs_of(self, kind: str) -> Rows:
        """Return the repairs of this `kind`, sorted by point and time, and then from the oldest to the newest."""
        rows = self.repairs.take(among(self.repairs.columns["kind"], kind))
        return rows.take(np.lexsort((rows["sequence"], rows.time, rows.code)))

    @cached_property
    def _first_rule(self) -> Array:
        return self.rules.key_starts()

    def _setting_of_rules(self, name: str) -> tuple[Array, Array | None]:
        """Return the setting `name` for each rule, and also for each point, or None if it may vary with time."""
        values = filled(self.rules, name, 0)
        is_fixed = not values.any() or np.diff(self._first_rule).max() == 1
        return values, per_key(self.rules, values, 0) if is_fixed else None

    def setting(self, name: str, code: Array, time: Array) -> Array:
        """A numeric setting at each instant, 0 where it is not given. Outside every rule, the nearest one counts."""
        if name not in self._settings:
            self._settings[name] = self._setting_of_rules(name)
        values, by_point = self._settings[name]
        if by_point is not None:
            is_same = len(code) > len(by_point) and by_point.min() == by_point.max()
            return _constant(by_point[0], len(code)) if is_same else by_point[code]
        index = np.maximum(self._rule_timeline.through(code, time) - 1, self._first_rule[code])
        return values[np.minimum(index, len(values) - 1)]

    def gives_rate(self, code: Array, time: Array) -> Array:
        """Whether each reading is in a unit per hour. One that is stamped at its end belongs to the time before."""
        if not self.rules["is_rate"].any():
            return np.zeros(len(code), bool)
        return self.setting("is_rate", code, time - self.end_stamped[code]) > 0

    def rules_of(self, code: Array) -> tuple[Array, Array]:
        """Pair each point in `code` with each of its rules. Returns the positions in `code` and in `rules`."""
        first = np.searchsorted(self.rules.code, code)
        count = np.searchsorted(self.rules.code, code, "right") - first
        return owners(count), expand(first, count)
