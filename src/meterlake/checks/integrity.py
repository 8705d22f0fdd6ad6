"""The audits that block a publish: unique keys, and usage conserved from the register to the month."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from meterlake.checks.failure import CheckFailedError
from meterlake.core.clock import GRIDS, grids_from, show
from meterlake.core.data_types import USAGE_REGISTERS, DataType
from meterlake.frames import keys as keyset
from meterlake.frames import work_units
from meterlake.frames.arrays import Array, run_starts
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.storage import stored_grids, tables
from meterlake.storage.schema import Table
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction

TOLERANCE = 1e-9
UNIQUE = "unique_keys"
CONSERVED = "usage_conserved"
AUDITS = {UNIQUE: "No key and time has two rows.", CONSERVED: "Usage adds up, from the readings to the month."}


def audits_of(layer: str) -> list[str]:
    """The audits that guard a layer. `original` holds readings, not usage, so it has nothing to conserve."""
    return [UNIQUE] if layer == "original" else list(AUDITS)


def fail(check: str, table_files: TableFiles, rows: Rows, what: list[str]) -> CheckFailedError:
    """`what` describes the first few of the offending rows."""
    table = table_files.table
    layer = next((layer for layer in ("fjd", *tables.LAYER_KEYS) if table.name.startswith(layer)), "original")
    keys = rows.joined_keys().to_pylist()
    faults = [
        f"{table.name} {keyset.label(key)} at {show(time, table_files.calendar.zone)}: {text}"
        for key, time, text in zip(keys, rows.time.tolist(), what, strict=False)
    ]
    return CheckFailedError(
        check, layer, faults, sorted(set(keys)) if table.key == tables.POINT else (), rows.time.tolist()
    )


def unique(table_files: TableFiles, rows: Rows) -> Rows:
    if (repeats := rows.repeats()).any():
        raise fail(UNIQUE, table_files, rows.take(repeats), ["more than one row"] * 5)
    return rows


def equal(table_files: TableFiles, rows: Rows, found: Array, expected: Array, scale: Array, source: str) -> None:
    wrong = np.abs(found - expected) > TOLERANCE * scale
    if wrong.any():
        what = [
            f"{a!r}, but {b!r} from {source}"
            for a, b in zip(found[wrong][:5].tolist(), expected[wrong].tolist(), strict=False)
        ]
        raise fail(CONSERVED, table_files, rows.take(wrong), what)


def _values(rows: Rows) -> Array:
    values = rows["data_value"]
    return values if np.isfinite(values).all() else np.nan_to_num(values)


def _have_same_places(one: Rows, other: Rows) -> bool:
    return np.array_equal(one.code, other.code) and np.array_equal(one.time, other.time)


def _agree(table_files: TableFiles, coarse: Rows, fine: Rows, source: str) -> None:
    """Each period's value is the sum of the finer rows in it."""
    found, values = _values(coarse), _values(fine)
    if _have_same_places(coarse, fine):
        equal(table_files, coarse, found, values, np.abs(values), source)
        return
    edges, period = table_files.calendar.locate(table_files.table.grid or "", fine.time)
    starts = run_starts(fine.code, period)
    sums = [np.add.reduceat(column, starts) if len(starts) else column for column in (values, np.abs(values))]
    expected = Rows.of(fine.keys, fine.code[starts], edges[period[starts]], value=sums[0], scale=sums[1])
    if not _have_same_places(coarse, expected):
        lost, extra = expected.outside(coarse.instants()), coarse.outside(expected.instants())
        what = f"no row, though {source} has some" if len(lost) else f"a row, though {source} has none"
        raise fail(CONSERVED, table_files, lost if len(lost) else extra, [what] * 5)
    equal(table_files, coarse, found, expected["value"], expected["scale"], source)


def _summed(rows: Rows) -> Rows:
    return rows.select(["data_value"]).take(rows["additive"])


def _audit_base(fjd: TableFiles, service: TableFiles, found: Rows, withheld: Selection, selection: Selection) -> None:
    """A register's usage is the step of its dial, also across the seam between two builds."""
    names = ["data_value", "data_type", "skipped", "adjustment", "slot_value", "coverage", "multiplier"]
    step = GRIDS[fjd.table.grid or ""]
    rows = unique(fjd, fjd.read(selection.pad(step, step), names))
    types = rows.columns["data_type"]
    directions = [DataType(name).direction * (name in USAGE_REGISTERS) for name in types.dictionary.to_pylist()]
    sign = np.array(directions, np.int8)[types.indices.to_numpy()]
    dial, value, whole = rows["data_value"], rows["slot_value"], rows["coverage"] == 1
    joined = (np.diff(rows.code) == 0) & (np.diff(rows.time) < 1.5 * step) & whole[1:] & whole[:-1] & (sign[:-1] != 0)
    moved = np.where(joined, sign[:-1] * np.diff(dial) + (rows["skipped"] + rows["adjustment"])[:-1], np.nan)
    scale = np.abs(moved) + (np.abs(dial[1:]) + np.abs(dial[:-1])) * 1e-6
    equal(fjd, rows.select([]).take(slice(0, max(len(rows) - 1, 0))), value[:-1], moved, scale, "the dial")
    usage = rows.select([]).assign(data_value=value * rows["multiplier"]).take(~np.isnan(value)).within(selection)
    _agree(service, found, usage.outside(withheld) if len(withheld) else usage, fjd.table.name)


def _audit_unit(fjd: TableFiles | None, by_grid: list[TableFiles], withheld: Selection, selection: Selection) -> None:
    """Audit each grid's table against the next finer one, and the finest against `fjd` if that is given."""
    found = [unique(table_files, table_files.read(selection, ["data_value", "additive"])) for table_files in by_grid]
    if fjd:
        _audit_base(fjd, by_grid[0], found[0], withheld, selection)
    for (finer, fine), (table_files, coarse) in pairwise(zip(by_grid, map(_summed, found), strict=True)):
        _agree(table_files, coarse, fine, finer.table.name)


def absent(transaction: Transaction, table: Table, selection: Selection) -> None:
    """A point has no rows on a grid that it is not stored on. The catalog would show them beside the spread ones."""
    table_files = replace(transaction.files(table), from_disk=True)
    for unit in work_units.on_grid(selection, transaction.calendar, 1, "1d", "1d") if table_files.files else ():
        if len(rows := table_files.read(unit, [])):
            raise fail(UNIQUE, table_files, rows, ["a row, though the point is stored on another grid"] * 5)


def audit(
    transaction: Transaction,
    layer: str,
    selection: Selection,
    withheld: Selection,
    from_disk: bool = False,
    finest: str = "",
) -> None:
    """Audit a layer on every grid from `finest`, or from the base grid, wherever the selection touches it.

    A build audits the rows in memory, and checksums guard their bytes from then on. `from_disk` reads those back.
    """
    grids, workers = grids_from(finest or transaction.state.grid), transaction.workers
    by_grid = [replace(transaction.files(tables.figures(layer, grid)), from_disk=from_disk) for grid in grids]
    slots = transaction.files(stored_grids.fjd_tables(transaction.state)[grids[0]])
    fjd = replace(slots, from_disk=from_disk) if layer == "servicedata" else None
    # Up to the hour a small change is audited in a small range; each longer period is read from the grid below it.
    cuts = sorted({0, *(grids.index(grid) for grid in ("1h", "1d", "1mo") if grid in grids)})
    for first, last in pairwise(cuts):
        check = partial(_audit_unit, None if first else fjd, by_grid[first : last + 1], withheld)
        for _ in workers.map(
            check, work_units.on_grid(selection, transaction.calendar, workers.count, grids[first], grids[last])
        ):
            pass
