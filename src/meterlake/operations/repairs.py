"""Corrections by people: checks each one, records it, and shows which totals it moves."""

import getpass
import hashlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from meterlake.config import options
from meterlake.config.settings import Settings
from meterlake.core.clock import DAY, FOREVER, GRIDS, NEVER, Moment, show, to_datetime, to_instant
from meterlake.core.data_types import BALANCES, ESTIMABLE, NUMERIC, REGISTERS, USAGE_REGISTERS, WITH_USAGE
from meterlake.core.errors import UsageError
from meterlake.core.quality import Flag
from meterlake.core.results import RepairRecord
from meterlake.core.verdicts import Verdict
from meterlake.core.wording import Phrase
from meterlake.fjd import dead_dials
from meterlake.fjd.points import Activity, Inputs, Points, filled, in_force
from meterlake.fjd.similar_days import FURTHEST_DAYS
from meterlake.frames import changes as changed
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array, Timeline
from meterlake.frames.changes import Changes
from meterlake.frames.keys import SEPARATOR, Keys
from meterlake.frames.rows import Rows, among, labels
from meterlake.frames.selection import Selection
from meterlake.ingest.conversion.convert import EARLIEST
from meterlake.ingest.merging import renames
from meterlake.models import spread
from meterlake.operations import renaming
from meterlake.pipeline import stages
from meterlake.pipeline.build import Build
from meterlake.pipeline.writer import Writer
from meterlake.query.points import KnownPoints
from meterlake.registry import sheets
from meterlake.registry.swaps import SwapRecord
from meterlake.storage import parquet, tables
from meterlake.storage.transaction import Transaction

KINDS = ("reading", "usage", "set_aside", "swap", "estimate", "top_up", "confirm")
_TYPES = {"estimate": WITH_USAGE, "usage": WITH_USAGE, "swap": REGISTERS, "top_up": BALANCES}
"""The data types that take each kind of repair, where not all numeric ones do."""
_COLUMNS = ("building", "time_end", "value", "old_final", "new_initial", "override", "author", "reason")
_NOTABLE_REST = 3 * DAY
"""A dial that stands still for less may just be resting for a weekend."""


@dataclass(frozen=True)
class Repair:
    """One correction. `point` is building/meter/funcid; the building may be left out if that leaves one point.

    An estimate with no point is made for every point that has intervals or power missing in the period.
    """

    point: str | tuple[str, ...] | None
    kind: str
    time: Moment
    value: float | None = None
    """The reading, the usage, the amount of a top-up, or a swap's old final reading."""
    until: Moment | None = None
    """The end of the period, not included. A date or a month in `time` alone means that whole day or month."""
    new_initial: float | None = None
    override: bool = False
    author: str = ""
    reason: str = ""
    place: str = ""


def from_sheet(path: Path, settings: Settings) -> list[Repair]:
    if not path.is_file():
        raise UsageError("There is no such file", str(path), "Check the name.")
    found = []
    for page in sheets.read_pages(path, path.name, ("meter", "funcid", "kind", "time"), _COLUMNS, settings):
        page.text("kind", required=True)
        kinds = page.parsed("kind", lambda text: options.one_of(*KINDS)(re.sub("[ -]", "_", text)))
        times, ends, values = page.instants("time", required=True), page.instants("time_end"), page.numbers("value")
        names = zip(page.ids("building"), page.ids("meter"), page.ids("funcid"), strict=True)
        rest = (
            page.numbers("old_final"),
            page.numbers("new_initial"),
            page.flags("override"),
            page.text("author"),
            page.text("reason"),
        )
        for row, (name, old, new, override, author, reason) in enumerate(zip(names, *rest, strict=True)):
            for column, part in zip(("meter", "funcid"), name[1:], strict=True):
                if not part and (any(name) or kinds[row] != "estimate"):
                    raise page.error(row, column, f"{column} is empty")
            time = to_datetime(times[row], settings.timezone)
            start = time.date() if ":" not in page.text("time")[row] and not (time.hour or time.minute) else time
            until = ends[row] and to_datetime(ends[row])
            value = old if values[row] is None else values[row]
            found.append(
                Repair(
                    tuple(filter(None, name)),
                    kinds[row],
                    start,
                    value,
                    until,
                    new,
                    override,
                    author,
                    reason,
                    page.place(row),
                )
            )
    return found


def _period(repair: Repair, transaction: Transaction) -> tuple[int, int | None]:
    zone = transaction.calendar.zone
    try:
        begin, end = to_instant(repair.time, zone), repair.until and to_instant(repair.until, zone)
    except ValueError as problem:
        raise UsageError(
            f"A time cannot be read: {problem}", repair.place, "Write it as 2024-03-04 15:00."
        ) from problem
    if repair.kind in ("reading", "swap", "top_up"):
        return begin, None
    if not end and (whole := re.fullmatch(r"\d{4}[-/]\d\d?([-/]\d\d?)?", str(repair.time).strip())):
        end = transaction.calendar.finish("1d" if whole[1] else "1mo", begin)
    if not end and repair.kind in ("usage", "estimate"):
        what = "A repair of usage" if repair.kind == "usage" else "An estimate"
        raise UsageError(f"{what} needs the end of its period", repair.place, "Give --until, or a date alone.")
    if end and end <= begin:
        raise UsageError(Phrase("ends_before_it_begins"), repair.place, "Its end is the first instant after it.")
    return begin, end or begin + 1


def _time_of_top_up(repair: Repair, key: str, begin: int, transaction: Transaction) -> int:
    """A date alone means the step of that day in which the balance rises most, by no more than the top-up."""
    if ":" in str(repair.time):
        return begin
    day = Selection.whole([key], begin, transaction.calendar.finish("1d", begin) + 1)
    readings = transaction.files(tables.ORIGINAL).read(day, ["data"])
    rise = np.diff(readings["data"])
    rise[rise.round(6) > (repair.value or 0)] = 0
    return int(readings.time[rise.argmax()]) if (rise > 0).any() else begin


def _record(
    repair: Repair, key: str, data_type: str | None, transaction: Transaction, now: int, passed: int
) -> RepairRecord:
    """`passed` is the end of the last slot that is over by `now`."""

    def refuse(cause: str, remedy: str) -> UsageError:
        return UsageError(cause, repair.place, f"{remedy} Nothing was changed.")

    (begin, end), grid, label = _period(repair, transaction), transaction.state.grid, keyset.label(key)
    if repair.kind not in KINDS:
        raise refuse(f'"{repair.kind}" is not a kind of repair', f"The kinds are {', '.join(KINDS)}.")
    if not repair.reason.strip():
        raise refuse(Phrase("needs_reason"), "Give --reason.")
    if (new := renames.load(transaction).resolve(key)) != key:
        raise refuse(f"{label} has been renamed", f"Make the repair for {keyset.label(new)}.")
    if repair.kind == "estimate":
        if repair.override and data_type not in REGISTERS:
            raise refuse(Phrase("overrides_nothing"), "Set the readings aside first, with --set-aside.")
        # What is still to come is not missing.
        end = min(end or begin, passed)
        if end <= begin:
            raise refuse(Phrase("not_passed"), "Check its time.")
    if data_type not in _TYPES.get(repair.kind, NUMERIC):
        raise refuse(Phrase("wrong_type", label, data_type or "untyped", repair.kind), "Check the point.")
    needed = {"set_aside": [], "estimate": [], "confirm": [], "swap": [repair.value, repair.new_initial]}.get(
        repair.kind, [repair.value]
    )
    if any(value is None or not math.isfinite(value) for value in needed):
        raise refuse(Phrase("lacks_value", repair.kind), "A swap needs old_final and new_initial; the others a value.")
    if begin < EARLIEST or (end or begin) > now + (32 * DAY if repair.kind == "set_aside" else DAY):
        raise refuse(Phrase("misdated_repair"), "Check its time.")
    if repair.kind == "usage":
        if any(transaction.calendar.start(grid, time) != time for time in (begin, end or begin)):
            raise refuse(Phrase("off_grid", grid), "Move its ends to slot edges.")
        if data_type in REGISTERS and (repair.value or 0) < 0:
            raise refuse(Phrase("negative_usage"), "Check the value.")
    if repair.kind == "top_up":
        if (repair.value or 0) <= 0:
            raise refuse("A top-up must be more than zero", "To take one back, give --revoke with its id.")
        begin = _time_of_top_up(repair, key, begin, transaction)
    building, meter, funcid = key.split(SEPARATOR)
    return RepairRecord(
        building=building,
        meter=meter,
        funcid=funcid,
        kind=repair.kind,
        value=None if repair.kind == "estimate" else repair.value,
        new_initial=repair.new_initial,
        override=repair.override,
        reason=repair.reason,
        place=repair.place,
        time=begin,
        time_end=end,
        author=repair.author or getpass.getuser(),
    )


def _as_swap(record: RepairRecord) -> SwapRecord:
    point = record["building"], record["meter"], record["funcid"]
    return SwapRecord(*point, record["time"], record["value"], record["new_initial"], record["place"])


def _revocation(revoked: RepairRecord, author: str, reason: str) -> RepairRecord:
    return RepairRecord(
        building=revoked["building"],
        meter=revoked["meter"],
        funcid=revoked["funcid"],
        time=revoked["time"],
        time_end=revoked["time_end"],
        kind="revoke",
        author=author or getpass.getuser(),
        reason=reason,
        revokes=revoked["repair_id"],
    )


class _Periods(NamedTuple):
    """The point and time that each of some repairs concerns. They may overlap, which a selection's windows cannot."""

    keys: Keys
    code: Array
    begin: Array
    end: Array

    @staticmethod
    def of(records: list[RepairRecord]) -> "_Periods":
        begins = [record["time"] - (record["kind"] == "swap") for record in records]
        ends = [record["time_end"] or record["time"] + 1 for record in records]
        return _Periods(*keyset.encode(map(_key, records)), np.array(begins, np.int64), np.array(ends, np.int64))

    def selection(self) -> Selection:
        return Selection.of(*self)

    def meet(self, other: Selection) -> Array:
        return other.on(self.keys).overlaps(self.code, self.begin, self.end)


def _look_for_standstills(records: list[RepairRecord], transaction: Transaction) -> list[str]:
    """Give each overriding estimate the reading at which its dial is stuck. Returns notes on standstills that stand."""
    by_key: dict[str, list[RepairRecord]] = {}
    for record in records:
        if record["kind"] == "estimate":
            by_key.setdefault(_key(record), []).append(record)
    if not by_key:
        return []
    inputs = Inputs.of(transaction)
    notes: list[str] = []
    points = Points(inputs, Selection.whole(list(by_key)))
    for dial in dead_dials.dials(inputs, points, np.flatnonzero(points.are(*USAGE_REGISTERS))):
        for record in by_key[points.keys[dial.code].as_py()]:
            length, reading = dead_dials.longest_standstill(dial, record["time"], record["time_end"] or FOREVER)
            if record["override"]:
                record["value"] = reading
            elif length >= _NOTABLE_REST:
                point = f"{record['meter']}/{record['funcid']}"
                notes.append(Phrase("stood_still", point, f"{reading:.12g}", length // DAY))
    return notes


def _key(record: RepairRecord) -> str:
    return SEPARATOR.join((record["building"], record["meter"], record["funcid"]))


def _not_estimated(records: list[RepairRecord], transaction: Transaction) -> Iterator[str | None]:
    """For each estimate, a note if it has filled nothing, or not all that is missing."""
    periods = _Periods.of(records)
    days = transaction.calendar.align("1d", periods.selection())
    rows = transaction.files(tables.ESTIMATES).read(days, ["time_end", "amount"])
    settings = transaction.files(tables.POINT_SETTINGS).read(Selection.whole(periods.keys), ["data_type"])
    are_registers = np.isin(periods.code, settings.code[among(settings.columns["data_type"], *REGISTERS)])
    were_tried = periods.meet(Selection.of(rows.keys, rows.code, rows.time, rows["time_end"]))
    failed = rows.take(np.isnan(rows["amount"]))
    have_failed = periods.meet(Selection.of(failed.keys, failed.code, failed.time, failed["time_end"]))
    first_failed = Timeline(failed.code, failed["time_end"]).through(periods.code, periods.begin)
    for at, record in enumerate(records):
        point = f"{record['meter']}/{record['funcid']}"
        if not were_tried[at] and are_registers[at]:
            yield Phrase("readings_cover_it", point)
        elif not were_tried[at]:
            yield Phrase("nothing_to_estimate", point)
        elif have_failed[at]:
            when = show(int(failed.time[first_failed[at]]), transaction.calendar.zone)
            yield Phrase("no_rate" if are_registers[at] else "no_similar_day", point, when, FURTHEST_DAYS)
        else:
            yield None


def _have_effect(kind: str, periods: _Periods, transaction: Transaction) -> Array:
    calendar, grid, found = transaction.calendar, transaction.state.grid, []
    if kind == "top_up":
        periods = periods._replace(begin=periods.begin - DAY, end=periods.end + DAY)
        rows = transaction.files(tables.VERDICTS).read_reaching(periods.selection())
        rows = rows.take(rows["kind"] == Verdict.RECORDED_TOP_UP)
        return periods.meet(Selection.of(rows.keys, rows.code, rows["reach_begin"], rows["reach_end"] + 1))
    if kind != "set_aside":
        periods = periods._replace(begin=calendar.floor(grid, periods.begin), end=calendar.ceil(grid, periods.end))
    activity = Activity.load(transaction.files(tables.POINT_ACTIVITY), periods.selection())
    for unit in chain.from_iterable(activity.plan(periods.selection(), transaction, GRIDS[grid])):
        if kind == "set_aside":
            rows = transaction.files(tables.ORIGINAL).read(unit, [])
        else:
            rows = spread.files(transaction, tables.fjd(grid)).read(unit, ["data_flag", "slot_flag"])
            rows = rows.take((rows["data_flag"] == Flag.REPAIRED) | (rows["slot_flag"] == Flag.REPAIRED))
        found.append(periods.meet(rows.instants()))
    return np.any([np.zeros(len(periods.code), bool), *found], axis=0)


def _without_effect(records: list[RepairRecord], transaction: Transaction) -> Iterator[str | None]:
    """For each of these repairs of one kind, a note if it changes nothing."""
    kind = records[0]["kind"]
    code = {"set_aside": "nothing_to_set_aside", "top_up": "top_up_unused"}.get(kind, "readings_stand")
    for record, has_effect in zip(records, _have_effect(kind, _Periods.of(records), transaction), strict=True):
        when = show(record["time"], transaction.calendar.zone)
        yield None if has_effect else Phrase(code, f"{record['meter']}/{record['funcid']}", when)


def _notes_on_effect(records: list[RepairRecord], transaction: Transaction) -> list[str]:
    """In the order of the repairs. The lake is read once for each kind, however many repairs there are."""
    notes: dict[int, str | None] = {}
    for kind in set(KINDS) - {"swap", "confirm"}:
        if of_kind := {at: record for at, record in enumerate(records) if record["kind"] == kind}:
            look = _not_estimated if kind == "estimate" else _without_effect
            notes.update(zip(of_kind, look(list(of_kind.values()), transaction), strict=True))
    return [note for _, note in sorted(notes.items()) if note]


def _as_changes(records: list[RepairRecord], causes: list[str]) -> Changes:
    keys, code, begin, end = _Periods.of(records)
    return Rows.of(keys, code, begin, until=end, cause=labels(causes, np.arange(len(causes))))


def _commit(
    writer: Writer, transaction: Transaction, records: list[RepairRecord], concerning: list[RepairRecord]
) -> None:
    """Store rows of `repairs` and build. `concerning` has, for each row, the repair that it makes or revokes."""
    count, now = transaction.tables[tables.REPAIRS.name].rows, writer.now
    for number, record in enumerate(records, count + 1):
        facts = sorted((name, str(value)) for name, value in record.items() if name != "place")
        record |= {
            "created_at": now,
            "sequence": number,
            "repair_id": hashlib.sha256(repr((facts, number)).encode()).hexdigest()[:8],
        }
    renamed = renames.load(transaction)
    with stages.running(transaction, stages.REPAIRS):
        transaction.insert(tables.REPAIRS, records)
    repaired, causes, renamings = [], [], []
    for new, old in zip(records, concerning, strict=True):
        prefix = "" if new is old else "revocation of "
        if old["kind"] == renames.KIND:
            renamings.append(f"{prefix}rename {old['repair_id']}")
        else:
            repaired.append(old)
            causes.append(f"{prefix}repair {old['repair_id']}")
    changes = [_as_changes(repaired, causes)]
    if renamings:
        changes.append(renaming.move_readings(writer, transaction, renamed, changed.join_causes(renamings)))
    build = Build(transaction, writer.settings, now)
    build.expect_swaps([_as_swap(record) for record in records if record["kind"] == "swap"])
    writer.build(transaction, changed.merge(changes), build=build)
    if renamings:
        writer.result.notes += renaming.lost_members(transaction)
    writer.result.moved += build.moved_totals()
    writer.result.notes += _notes_on_effect(records, transaction)
    writer.result.repairs += [record.copy() for record in records]
    writer.publish(transaction)


def _for_each_point(repair: Repair, transaction: Transaction, passed: int) -> list[tuple[str, Repair]]:
    """An estimate for each point with intervals or power missing in the period, but not before its first reading."""
    if repair.kind != "estimate":
        raise UsageError(
            f"A {repair.kind} repair needs a point", repair.place, "Only an estimate can be for all points."
        )
    calendar, grid = transaction.calendar, transaction.state.grid
    begin, end = _period(repair, transaction)
    end = min(end or begin, passed)
    settings = transaction.files(tables.POINT_SETTINGS).read(None, ["data_type", "time_begin", "time_end"])
    settings = settings.take(among(settings.columns["data_type"], *ESTIMABLE))
    valid = Selection.of(
        settings.keys, settings.code, filled(settings, "time_begin", NEVER), filled(settings, "time_end", FOREVER)
    )
    since = np.maximum(Activity.load(transaction.files(tables.POINT_ACTIVITY), valid).first, begin)
    due = valid.clip(since[valid.code], end)
    slots = spread.files(transaction, tables.fjd(grid)).read(calendar.align(grid, due), ["coverage"])
    missing = due - calendar.align(grid, slots.take(slots["coverage"] == 1).instants())
    return [
        (due.keys[code].as_py(), replace(repair, time=to_datetime(int(since[code])), until=to_datetime(end)))
        for code in np.unique(missing.code).tolist()
    ]


def apply(writer: Writer, repairs: list[Repair]) -> None:
    """All of the repairs, or none of them."""
    with writer.transaction() as transaction:
        rules, now = writer.rules(transaction), writer.now
        passed = transaction.calendar.start(transaction.state.grid, now)
        heard = transaction.files(tables.POINT_ACTIVITY).read(None, []).keys.to_pylist()
        known = KnownPoints(sorted({*heard, *rules.named(heard)}))
        named: list[tuple[str, Repair]] = []
        for repair in repairs:
            if repair.point:
                named.append((known.find(repair.point, repair.place), repair))
            else:
                named += _for_each_point(repair, transaction, passed)
        if repairs and not named:
            writer.result.notes.append("No point has intervals or power missing in that period. Nothing was changed.")
            return
        records = []
        for key, repair in named:
            timeline = rules.timeline(rules.matching(key))
            records.append(_record(repair, key, timeline[0].data_type if timeline else None, transaction, now, passed))
        if not records:
            raise UsageError("There are no repairs to make", "", "Check that the sheet has rows below its header.")
        writer.result.notes += _look_for_standstills(records, transaction)
        _commit(writer, transaction, records, records)


def rename(writer: Writer, old: str, new: str, author: str, reason: str) -> None:
    with writer.transaction() as transaction:
        records = [renaming.record(transaction, old, new, author, reason, writer.now)]
        _commit(writer, transaction, records, records)


def revoke(writer: Writer, repair_ids: list[str], author: str, reason: str) -> None:
    if not reason.strip():
        raise UsageError("A revocation needs a reason", "", "Give --reason.")
    with writer.transaction() as transaction:
        standing = in_force(transaction.files(tables.REPAIRS).read())
        named = standing.take(among(standing.columns["repair_id"], *repair_ids))
        found = cast(list[RepairRecord], parquet.to_records(tables.REPAIRS, named))
        if missing := set(repair_ids) - {record["repair_id"] for record in found}:
            remedy = 'List them with: meterlake sql "FROM repairs". Nothing was changed.'
            raise UsageError(Phrase("not_in_force", min(missing)), "", remedy)
        _commit(writer, transaction, [_revocation(revoked, author, reason) for revoked in found], found)
