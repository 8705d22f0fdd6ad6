"""Keeps `point_activity`: each point's first and last reading, and how many it has."""

import numpy as np
import pyarrow as pa

from meterlake.core.clock import DAY, FOREVER
from meterlake.frames.arrays import Array, run_lasts, run_starts
from meterlake.frames.rows import TEXT, Rows
from meterlake.frames.selection import Selection
from meterlake.storage import parquet
from meterlake.storage.table_files import Edit, TableFiles
from meterlake.storage.tables import ORIGINAL, ORIGINAL_TEXT, POINT_ACTIVITY
from meterlake.storage.transaction import Transaction


def _summary(rows: Rows, readings: Array) -> Rows:
    """One activity row for each point among sorted readings."""
    firsts, newest = run_starts(rows.code), rows.take(run_lasts(rows.code))
    value = "last_text" if rows.columns["data"].type == TEXT else "last_value"
    columns = newest.columns | {value: newest.columns["data"]}
    summary = Rows(rows.keys, newest.code, np.zeros(len(newest), np.int64), columns)
    summary = summary.assign(first_time=rows.time[firsts], last_time=newest.time, readings=readings[newest.code])
    return parquet.conform(POINT_ACTIVITY, summary)


def _combine(older: Rows, newer: Rows) -> Rows:
    """Merge the activity rows `older` and `newer` into one row for each point.

    Counts are added. The latest value comes from the row with the later reading, or from `newer` on a tie.
    """
    both = Rows.merge([older, newer])
    if not both.repeats().any():
        return both
    starts = run_starts(both.code)
    latest = both.take(np.lexsort((both["last_time"], both.code))[run_lasts(both.code)])
    return latest.assign(
        first_time=np.minimum.reduceat(both["first_time"], starts),
        readings=np.add.reduceat(both["readings"], starts),
        collect_cycle=both.columns["collect_cycle"].take(starts),
    )


def after_adding(table_files: TableFiles, in_force: Rows, new_instants: Rows) -> Edit:
    """Return the edit to `point_activity` for the readings now `in_force`, of which `new_instants` replace none."""
    summary = _summary(in_force, np.diff(new_instants.on(in_force.keys).key_starts()))
    points = Selection.of(summary.keys, summary.code)
    return table_files.put(_combine(table_files.read(points), summary), points)


def after_removing(table_files: TableFiles, gone: Rows, heirs: Rows) -> Edit:
    """Return the edit that lowers the counts in `point_activity` by the readings `gone`, less their replacements.

    `heirs` are those replacements. Call `find_ends` once the readings have been removed.
    """
    points = Selection.of(gone.keys, np.unique(gone.code))
    rows, size = table_files.read(points), len(gone.keys)
    lost = np.bincount(gone.code, minlength=size) - np.bincount(heirs.on(gone.keys).code, minlength=size)
    rows = rows.assign(readings=rows["readings"] - lost[rows.code])
    return table_files.put(rows.take(rows["readings"] > 0), points)


def find_ends(transaction: Transaction, points: Selection) -> None:
    """Update the first and last reading of `points` after a removal, searching inward from the old ones."""
    old = transaction.files(POINT_ACTIVITY).read(points)
    first, last = np.zeros((2, len(old.keys)), np.int64)
    first[old.code], last[old.code] = old["first_time"], old["last_time"]
    ends = transaction.files(POINT_ACTIVITY).empty().on(old.keys)
    for newest in (False, True):
        wanted, span = old.code, DAY // 24
        while len(wanted) and span < FOREVER // 8:
            begin = last[wanted] + 1 - span if newest else first[wanted]
            window = Selection.of(old.keys, wanted, begin, begin + span)
            for table in (ORIGINAL, ORIGINAL_TEXT):
                rows = transaction.files(table).read(window)
                ends = _combine(ends, _summary(rows, np.zeros(len(old.keys), np.int64)))
                wanted = np.setdiff1d(wanted, rows.code)
            span *= 8
    kept: dict[str, pa.Array] = {name: old.columns[name] for name in ("readings", "collect_cycle")}
    transaction.put(POINT_ACTIVITY, ends.assign(**kept), points)
