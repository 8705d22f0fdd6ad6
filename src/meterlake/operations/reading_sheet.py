"""Writes the sheet for a round of reading meters by hand. It has the columns of a file that loads with no options."""

import math
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa

from meterlake.config.settings import Export
from meterlake.core.clock import DAY, SECOND, Moment, to_datetime
from meterlake.core.data_types import COUNTERS, USAGE_REGISTERS
from meterlake.core.errors import UsageError, suggest
from meterlake.core.quality import LONGEST_GAP
from meterlake.fjd import dead_dials
from meterlake.fjd.dead_dials import Dial
from meterlake.fjd.dials.costs import BY_HAND
from meterlake.fjd.points import Inputs, Points
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.selection import Selection
from meterlake.models.session import Session
from meterlake.operations.exports import writing
from meterlake.operations.workspace import Workspace
from meterlake.registry.points import cell_in
from meterlake.storage.schema import Row
from meterlake.storage.stores.object_store import save
from meterlake.storage.transaction import Transaction

SLACK = 2
"""The expected range runs from this part of the slower rate to this many times the faster."""
YEAR = 365 * DAY
_KINDS = {".xlsx": "excel", ".csv": "csv"}
_COLUMNS = pa.schema(
    [
        *((name, pa.string()) for name in ("building", "meter", "funcid", "name", "serial", "unit")),
        ("last_read", pa.date32()),
        *((name, pa.float64()) for name in ("last_reading", "expected_from", "expected_to")),
        ("receivetime", pa.date32()),
        ("data", pa.float64()),
    ]
)
_DIALS = """
SELECT building, meter, funcid, name, unit, extra, collect_cycle, readings,
    (epoch(last_time) - epoch(first_time)) / nullif(readings - 1, 0) AS mean_step
FROM points JOIN (
    SELECT building, meter, funcid, arg_max(extra, coalesce(time_begin, '-infinity')) AS extra
    FROM point_settings GROUP BY ALL
) USING (building, meter, funcid)
WHERE list_contains($types, data_type) AND coalesce(epoch_us(time_end) > $time, true) ORDER BY ALL"""


def _names(point: Row) -> set[str]:
    building, meter, funcid = point["building"], point["meter"], point["funcid"]
    return {building, meter, f"{building}/{meter}", f"{meter}/{funcid}", f"{building}/{meter}/{funcid}"}


def is_read_by_hand(dial: Row) -> bool:
    """Whether a dial is read seldom, either of late or on average, or has hardly been read yet."""
    return dial["readings"] < 2 or max(dial["collect_cycle"] or 0, dial["mean_step"]) * SECOND > BY_HAND


def _chosen(names: Sequence[str], dials: list[Row]) -> list[Row]:
    """The dials that the names cover. Without names, those that are read by hand."""
    known = {name for point in dials for name in _names(point)}
    if unknown := next((name for name in names if name not in known), None):
        remedy = f"{suggest(unknown, known)}Name a building, a meter or a point that is a register in use."
        raise UsageError(f'"{unknown}" has no dial to read', "", remedy)
    if names:
        return [point for point in dials if _names(point).intersection(names)]
    by_hand = list(filter(is_read_by_hand, dials))
    if not by_hand:
        raise UsageError("No meter is read by hand", "", "Name the buildings or meters that the sheet is for.")
    return by_hand


def expected_usage(dial: Dial, time: int) -> list[float]:
    """What the dial will have counted by then, at its recent rate and as in the same days a year ago, where known."""
    total = np.r_[0, np.cumsum(np.nan_to_num(dial.usage[:-1]))]
    last = int(dial.time[-1])

    def between(begin: int, end: int) -> float:
        return float(np.diff(np.interp([begin, end], dial.time, total))[0])

    since = max(int(dial.time[0]), last - dead_dials.RECENT)
    found = [between(since, last) * (time - last) / (last - since)] if since < last < time else []
    return [*found, between(last - YEAR, time - YEAR)] if found and dial.time[0] <= last - YEAR else found


def _last_readings(transaction: Transaction, keys: list[str], time: int) -> dict[str, Row]:
    """Each dial's last sound reading and its expected range, as the dial shows them today."""
    inputs, found = Inputs.of(transaction), {}
    points = Points(inputs, Selection.whole(keys))
    for dial in dead_dials.dials(inputs, points, np.arange(len(points.keys))):
        to_first_unit, multiplier = (
            float(points.setting(name, np.array([dial.code]), dial.time[-1:])[0])
            for name in ("unit_factor", "multiplier")
        )
        last = float(dial.value[-1]) / to_first_unit
        row: Row = {"last_read": to_datetime(int(dial.time[-1]), transaction.calendar.zone).date()}
        row["last_reading"] = round(last, 6)
        # No usage is booked across a longer gap, so no reading can be expected to fit.
        if time - dial.time[-1] <= LONGEST_GAP and (usage := expected_usage(dial, time)):
            to_dial = int(points.direction[dial.code]) / multiplier / to_first_unit
            ends = sorted(last + used * to_dial for used in (min(usage) / SLACK, max(usage) * SLACK))
            row |= {"expected_from": math.floor(round(ends[0], 6)), "expected_to": math.ceil(round(ends[1], 6))}
        found[points.keys[dial.code].as_py()] = row
    return found


def rows(workspace: Workspace, choose: Callable[[list[Row]], list[Row]], time: int) -> list[Row]:
    """A row of the sheet for each dial that `choose` picks from all that are in use at that time."""
    with workspace.writing(publish=False) as writer, writer.transaction() as transaction:
        with Session(transaction.store, transaction.snapshot()) as session:
            session.bind(["points", "point_settings"])
            types = [str(one) for one in USAGE_REGISTERS if one not in COUNTERS]
            dials = choose(session.rows(_DIALS, {"types": types, "time": time}))
        keys = [SEPARATOR.join((one["building"], one["meter"], one["funcid"])) for one in dials]
        last = _last_readings(transaction, keys, time) if keys else {}
    day = to_datetime(time, workspace.settings.timezone).date()
    return [
        {**point, "serial": cell_in(point["extra"], "serial"), "receivetime": day, **last.get(key, {})}
        for key, point in zip(keys, dials, strict=True)
    ]


def write(workspace: Workspace, names: Sequence[str], out: Path | None, day: Moment | None) -> Path:
    """An existing file is never replaced, as it may have readings that are nowhere else."""
    time = workspace.clock() if day is None else workspace.instant(day, "--day")
    date = to_datetime(time, workspace.settings.timezone).date()
    path = out.expanduser() if out else workspace.folder / "sheets" / f"readings-{date}.xlsx"
    if (kind := _KINDS.get(path.suffix.lower())) is None:
        raise UsageError("A reading sheet is an Excel or CSV file", str(path), "End its name in .xlsx or .csv.")
    if path.exists():
        raise UsageError("This file exists, and may have been filled in", str(path), "Delete it, or give --out.")
    dials = rows(workspace, partial(_chosen, names), time)
    ids = (row[column] for row in dials for column in ("building", "meter", "funcid"))
    if kind == "csv" and (unsafe := next((one for one in ids if one[0] in "-=+@"), None)):
        raise UsageError(f"A spreadsheet would take the id {unsafe} for a formula", str(path), "Write it as .xlsx.")
    with duckdb.connect() as connection, tempfile.TemporaryDirectory() as folder:
        connection.from_arrow(pa.Table.from_pylist(dials, _COLUMNS)).create_view("answer")
        writing.write(connection, Export(), kind, written := Path(folder) / path.name)
        save(path, written.read_bytes(), replace=False)
    return path
