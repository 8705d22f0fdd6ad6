"""Reads one delivered file from end to end, into the spools and the quarantine."""

import json
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.errors import DeliveryError, suggest
from meterlake.formats import ambiguous_times, detection, hints
from meterlake.formats import layout as planning
from meterlake.formats.header import MisfitError
from meterlake.formats.layout import Layout
from meterlake.formats.reasons import Reason
from meterlake.formats.sheet import Broken, Sheet
from meterlake.frames.arrays import Array
from meterlake.frames.rows import Rows, repeated
from meterlake.ingest import downsampling, raw_tables
from meterlake.ingest.arrival import Arrival
from meterlake.ingest.convert import Converted, convert
from meterlake.ingest.spool import Spool
from meterlake.ingest.submissions import documents
from meterlake.ingest.submissions.rows import REFUSED, UNCHANGED
from meterlake.registry.declarations import MASTER_TYPES
from meterlake.registry.points import PointRules
from meterlake.storage.table_files import Edit
from meterlake.storage.tables import QUARANTINE
from meterlake.storage.transaction import Transaction

RAW_CHARACTERS = 10_000


@dataclass
class Reading:
    """The tally of one file as it is read."""

    delivery_id: str
    transaction: Transaction
    numbers: Spool
    texts: Spool
    rules: PointRules
    received_at: int
    format: str = ""
    declared: int | None = None
    layouts: list[Layout] = field(default_factory=list)
    rows: int = 0
    sound_rows: int = 0
    unchanged: int = 0
    """Submitted rows that the lake already had."""
    skipped: int = 0
    readings: int = 0
    first_time: int = FOREVER
    last_time: int = NEVER
    points: list[pa.Array] = field(default_factory=list)
    """Its points, kept only where the mapping types them."""
    quarantine: list[Edit] = field(default_factory=list)
    bad_lines: list[Array] = field(default_factory=list)
    plain: list[tuple[str, Rows]] = field(default_factory=list)
    """Rows for the tables that are not readings."""
    passed_over: int = 0
    """Sheets that the mapping does not fit."""
    first_fault: Broken | None = None
    uneven: list[dict[str, Array]] = field(default_factory=list)

    @property
    def quarantined(self) -> int:
        return sum(map(len, self.bad_lines))

    def duplicate_rows(self, lines: Array) -> int:
        """How many rows are not quarantined and have nothing but repeated readings, given those readings' lines."""
        lines, repeats = np.unique(lines, return_counts=True)
        needed = np.ones(len(lines), np.int64)
        for part in self.uneven:
            _, here, there = np.intersect1d(lines, part["line"], assume_unique=True, return_indices=True)
            needed[here] = part["count"][there]
        return int(((repeats >= needed) & ~np.isin(lines, np.concatenate([[], *self.bad_lines]))).sum())

    def keep(self, rows: Rows, layout: Layout) -> None:
        if not len(rows):
            return
        self.readings += len(rows)
        self.first_time = min(self.first_time, int(rows.time.min()))
        self.last_time = max(self.last_time, int(rows.time.max()))
        if layout.mapping.time or layout.mapping.type:
            self.points = [pa.concat_arrays([*self.points, rows.compact().keys]).unique()]
        rows = rows.assign(delivery_id=repeated(self.delivery_id, len(rows)))
        if "text" in rows.columns:
            is_text = rows.columns["text"].is_valid().to_numpy(zero_copy_only=False)
            rows, text = rows.select(name for name in rows.columns if name != "text"), rows.columns["text"]
            self.texts.add(rows.assign(data=text).take(is_text))
            rows = rows.take(~is_text)
        self.numbers.add(rows)

    def refuse(self, bad: list[Broken], shift: int = 0) -> None:
        if not bad:
            return
        self.first_fault = self.first_fault or next(
            (row._replace(line=row.line + shift) for row in bad if row.reason != Reason.NO_VALUE), None
        )
        lines, reasons, details, raws = zip(*bad, strict=True)
        self.bad_lines.append(np.array(lines) + shift)
        zeros = np.zeros(len(bad))
        columns = {"reason": list(map(str, reasons)), "detail": details, "raw": [raw[:RAW_CHARACTERS] for raw in raws]}
        rows = Rows.of(pa.array([self.delivery_id]), zeros, zeros, line=self.bad_lines[-1], **columns)
        self.quarantine.append(self.transaction.files(QUARANTINE).put(rows))
        self.transaction.written.update(file.path for file in self.quarantine[-1].files)


def _named(sheets: list[Sheet], wanted: str) -> list[Sheet]:
    titles, key = [sheet.name for sheet in sheets], wanted.casefold()
    named = [sheet for sheet in sheets if key in (sheet.name.casefold(), sheet.name.casefold().split("::")[0])]
    if not named and key.isdecimal():
        named = sheets[int(key) - 1 : int(key)]
    if not named:
        raise DeliveryError(f'It has no sheet "{wanted}"', "", f"{suggest(wanted, titles)}It has: {', '.join(titles)}.")
    return named


def _read_plain(tally: Reading, sheet: Sheet, name: str) -> None:
    for table, rows, broken in raw_tables.read(tally.transaction, sheet, name, tally.delivery_id):
        tally.rows += len(rows) + len(broken)
        tally.sound_rows += len(rows)
        tally.refuse(broken)
        tally.plain.append((table.name, rows))


def _as_submission(tally: Reading, sheet: Sheet, table: str) -> tuple[dict[str, Any], list[int]]:
    """A sheet for a declared table inserts or updates its rows."""
    data, lines = [], []
    for columns, numbers, broken in raw_tables.cells(sheet, ()):
        tally.rows += len(broken)
        tally.refuse(broken)
        data += pa.table(columns).to_pylist()
        lines += numbers.tolist()
    return {"submission": "upsert", "table": table, "data": data}, lines


def _submit(tally: Reading, document: dict[str, Any], lines: list[int]) -> None:
    verdicts = documents.submit(tally.transaction, document, lines, tally.delivery_id, tally.received_at)
    rows = dict(zip(lines, document.get("data") or (), strict=False))
    bad = [one for one in verdicts if one.verdict == REFUSED]
    tally.refuse([Broken(one.line, Reason.REFUSED, one.reason or "", json.dumps(rows[one.line])) for one in bad])
    tally.format = detection.SUBMISSION
    tally.rows += len(verdicts)
    tally.sound_rows += len(verdicts) - len(bad)
    tally.unchanged += sum(one.verdict == UNCHANGED for one in verdicts)


def _read_sheets(tally: Reading, sheets: list[Sheet], arrival: Arrival, parse: Callable[..., Converted]) -> None:
    """Read the sheet that the mapping names, or else every one that it fits."""
    mapping, misfits = arrival.mapping, []
    sheets = _named(sheets, mapping.sheet) if mapping.sheet else [sheet for sheet in sheets if sheet.head] or sheets[:1]
    for sheet in sheets:
        tally.format, tally.declared = sheet.format, sheet.declared
        if mapping.table in (*tally.transaction.state.declared, *MASTER_TYPES):
            _submit(tally, *_as_submission(tally, sheet, mapping.table))
            continue
        if mapping.table:
            _read_plain(tally, sheet, mapping.table)
            continue
        try:
            layout = planning.plan(sheet, mapping, arrival.name, tally.transaction.calendar.zone)
        except MisfitError as error:
            if sheet.format == "elanguage" and not mapping.time:
                _read_plain(tally, sheet, raw_tables.class_table(sheet))
            else:
                misfits.append(error)
            continue
        # Lines must differ within a delivery, so where each sheet counts from 1, the later ones count from ten million.
        shift = 0 if sheet.format in ("elanguage", "nem12") else len(tally.layouts) * 10**7
        tally.layouts.append(layout)
        _read_sheet(tally, sheet, layout, partial(parse, layout), shift)
    if len(misfits) < max(len(sheets), 1) and (misfits or sheets):
        tally.passed_over = len(misfits)
    elif misfits and isinstance(misfits[0], planning.NoMappingError):
        if all(len(cells) < 2 for sheet in sheets for _, cells in sheet.head) and not arrival.name.lower().endswith(
            ".csv"
        ):
            tally.format = detection.NOT_A_TABLE
            return
        command = (
            f"meterlake run {shlex.quote(arrival.shown)}" if arrival.shown else f"meterlake replay {tally.delivery_id}"
        )
        raise DeliveryError(misfits[0].cause, "", hints.describe(sheets, command))
    elif misfits:
        raise misfits[0]


def read_file(tally: Reading, path: Path, arrival: Arrival, text_points: PointRules) -> None:
    if detection.is_submission(path, arrival.name, arrival.mapping):
        _submit(tally, *documents.read(path))
        return
    scratch: list[Path] = []

    def new_scratch() -> Path:
        scratch.append(tally.transaction.store.scratch())
        return scratch[-1]

    try:
        sheets = detection.open_sheets(path, arrival.name, arrival.mapping, new_scratch)
        if sheets is None:
            tally.format = detection.NOT_A_TABLE
        else:
            _read_sheets(tally, sheets, arrival, partial(convert, tally.received_at, text_points))
    finally:
        for file in scratch:
            file.unlink(missing_ok=True)


def _read_sheet(tally: Reading, sheet: Sheet, layout: Layout, parse: Callable[..., Converted], shift: int) -> None:
    jobs = ((load, following is None) for load, following in pairwise(chain(layout.blocks(sheet), [None])))
    unsettled, days, ascending = [], [], 0
    sums: Array | float = 0.0
    results: Iterator[Converted] = tally.transaction.workers.map(parse, jobs)
    for block in results:
        sums = sums + block.sums
        if block.last_row and _is_total(block.last_row[1], np.asarray(sums)):
            total = block.last_row[0]
            block.bad.append(total)
            block.sound -= 1
            block.readings, block.unsettled = (
                rows.take(rows["line"] != total.line) for rows in (block.readings, block.unsettled)
            )
        if tally.rules.any_thinned and len(layout.series) == 1 and len(block.readings):
            _thin(tally.rules, block)
        tally.rows += block.rows
        tally.sound_rows += block.sound
        tally.skipped += block.skipped
        tally.keep(_shifted(block.readings, shift, "line"), layout)
        tally.refuse(block.bad, shift)
        if len(block.uneven["line"]):
            tally.uneven.append(block.uneven | {"line": block.uneven["line"] + shift})
        unsettled += [_shifted(block.unsettled, shift, "line")] if len(block.unsettled) else []
        days += [_shifted(block.days, shift, "first", "last")] if block.days else []
        ascending += block.ascending
        shift += block.span
    if unsettled:
        rows, bad = ambiguous_times.settle(Rows.merge(unsettled), days, ascending >= 0)
        tally.keep(rows, layout)
        listed = set(np.concatenate([[], *tally.bad_lines]).tolist())
        bad = sorted({row.line: row for row in bad if row.line not in listed}.values())
        tally.sound_rows -= len(bad)
        tally.refuse(bad)


def _thin(rules: PointRules, block: Converted) -> None:
    rows = block.readings
    spare = rules.are_thinned(rows.keys)[rows.code] & downsampling.repeats(rows) & ~rows.repeats()
    block.readings, count = rows.take(~spare), int(spare.sum())
    block.rows, block.sound, block.skipped = block.rows - count, block.sound - count, block.skipped + count


def _shifted(rows: Rows, lines: int, *names: str) -> Rows:
    return rows.assign(**{name: rows[name] + lines for name in names}) if lines else rows


def _is_total(last: Array, sums: Array) -> bool:
    """Whether each value of the last row is the sum of its column's others; `sums` includes that row."""
    filled = ~np.isnan(last)
    return bool(np.any(last[filled] != 0) and np.allclose(2 * last[filled], sums[filled], rtol=1e-4))
