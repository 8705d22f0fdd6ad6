"""The audits that block a publish: unique keys, and usage conserved from the register to the month."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from meterlake import tables
from meterlake.checks.failure import CheckFailedError
from meterlake.clock import GRIDS, grids_from, show
from meterlake.frames import keys as keyset
from meterlake.frames import units
from meterlake.frames.arrays import Array, run_starts
from meterlake.frames.rows import Rows, among
from meterlake.frames.selection import Selection
from meterlake.lake.draft import Draft
from meterlake.lake.shelf import Shelf

TOLERANCE = 1e-9
AUDITS = UNIQUE, CONSERVED = "unique_keys", "usage_conserved"


def fail(check: str, shelf: Shelf, rows: Rows, what: list[str]) -> CheckFailedError:
    """`what` describes the first few of the offending rows."""
    table = shelf.table
    layer = next((layer for layer in ("fjd", *tables.LAYER_KEYS) if table.name.startswith(layer)), "original")
    keys = rows.joined_keys().to_pylist()
    faults = [
        f"{table.name} {keyset.label(key)} at {show(time, shelf.calendar.zone)}: {text}"
        for key, time, text in zip(keys, rows.time.tolist(), what, strict=False)
    ]
    return CheckFailedError(
        check, layer, faults, sorted(set(keys)) if table.key == tables.POINT else (), rows.time.tolist()
    )


def unique(shelf: Shelf, rows: Rows) -> Rows:
    if (repeats := rows.repeats()).any():
        raise fail(UNIQUE, shelf, rows.take(repeats), ["more than one row"] * 5)
    return rows


def equal(shelf: Shelf, rows: Rows, found: Array, expected: Array, scale: Array, source: str) -> None:
    wrong = np.abs(found - expected) > TOLERANCE * scale
    if wrong.any():
        what = [
            f"{a!r}, but {b!r} from {source}"
            for a, b in zip(found[wrong][:5].tolist(), expected[wrong].tolist(), strict=False)
        ]
        raise fail(CONSERVED, shelf, rows.take(wrong), what)


def _agree(shelf: Shelf, coarse: Rows, fine: Rows, source: str) -> None:
    """Each period's value is the sum of the finer rows in it."""
    edges, period = shelf.calendar.locate(shelf.table.grid or "", fine.time)
    starts = run_starts(fine.code, period)
    values = np.nan_to_num(fine["data_value"])
    sums = [np.add.reduceat(column, starts) if len(starts) else column for column in (values, np.abs(values))]
    expected = Rows.of(fine.keys, fine.code[starts], edges[period[starts]], value=sums[0], scale=sums[1])
    found = np.nan_to_num(coarse["data_value"])
    if not (np.array_equal(coarse.code, expected.code) and np.array_equal(coarse.time, expected.time)):
        lost, extra = expected.outside(coarse.instants()), coarse.outside(expected.instants())
        what = f"no row, though {source} has some" if len(lost) else f"a row, though {source} has none"
        raise fail(CONSERVED, shelf, lost if len(lost) else extra, [what] * 5)
    equal(shelf, coarse, found, expected["value"], expected["scale"], source)


def _summed(rows: Rows) -> Rows:
    return rows.select(["data_value"]).take(rows["additive"])


def _audit_base(fjd: Shelf, service: Shelf, found: Rows, withheld: Selection, selection: Selection) -> None:
    """A register's usage is the step of its dial, also across the seam between two builds."""
    names = ["data_value", "data_type", "skipped", "adjustment", "slot_value", "coverage", "multiplier"]
    step = GRIDS[fjd.table.grid or ""]
    rows = unique(fjd, fjd.read(selection.pad(step, step), names))
    sign = among(rows.columns["data_type"], "Acc").astype(np.int8) - among(rows.columns["data_type"], "Prepaid")
    dial, value, whole = rows["data_value"], rows["slot_value"], rows["coverage"] == 1
    joined = (np.diff(rows.code) == 0) & (np.diff(rows.time) < 1.5 * step) & whole[1:] & whole[:-1] & (sign[:-1] != 0)
    moved = np.where(joined, sign[:-1] * np.diff(dial) + (rows["skipped"] + rows["adjustment"])[:-1], np.nan)
    scale = np.abs(moved) + (np.abs(dial[1:]) + np.abs(dial[:-1])) * 1e-6
    equal(fjd, rows.select([]).take(slice(0, max(len(rows) - 1, 0))), value[:-1], moved, scale, "the dial")
    usage = rows.select([]).assign(data_value=value * rows["multiplier"]).take(~np.isnan(value)).within(selection)
    _agree(service, found, usage.outside(withheld) if len(withheld) else usage, fjd.table.name)


def _audit_unit(fjd: Shelf | None, shelves: list[Shelf], withheld: Selection, selection: Selection) -> None:
    """Each of the shelves against the one before, reading each once."""
    found = [unique(shelf, shelf.read(selection, ["data_value", "additive"])) for shelf in shelves]
    if fjd:
        _audit_base(fjd, shelves[0], found[0], withheld, selection)
    for (finer, fine), (shelf, coarse) in pairwise(zip(shelves, map(_summed, found), strict=True)):
        _agree(shelf, coarse, fine, finer.table.name)


def audit(draft: Draft, layer: str, selection: Selection, withheld: Selection) -> None:
    """Read a layer's files back, on every grid, wherever the selection touches them."""
    grids, workers = grids_from(draft.state["grid"]), draft.workers
    shelves = [replace(draft.shelf(tables.figures(layer, grid)), from_disk=True) for grid in grids]
    fjd = replace(draft.shelf(tables.fjd(grids[0])), from_disk=True) if layer == "servicedata" else None
    # Up to the hour a small change is audited in a small range; each longer period is read from the grid below it.
    cuts = sorted({0, *(grids.index(grid) for grid in ("1h", "1d", "1mo") if grid in grids)})
    for first, last in pairwise(cuts):
        check = partial(_audit_unit, None if first else fjd, shelves[first : last + 1], withheld)
        for _ in workers.map(check, units.on_grid(selection, draft.calendar, workers.count, grids[first], grids[last])):
            pass
