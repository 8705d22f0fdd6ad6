"""The second stage: reads one file from end to end, its readings into the buffers and all else into a result."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from meterlake.config.mapping import Mapping
from meterlake.core.data_types import INTERVALS
from meterlake.core.errors import DeliveryError, suggest
from meterlake.core.json import Json
from meterlake.core.reading_rules import ReadingRules
from meterlake.formats import ambiguous_times, detection, rounded_ids
from meterlake.formats.delimited import NotTextError
from meterlake.formats.header import MisfitError
from meterlake.formats.layout import Layout, NoMappingError, plan
from meterlake.formats.reasons import Reason
from meterlake.formats.sheet import Broken, Sheet
from meterlake.frames.arrays import Array
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.rows import Rows, repeated
from meterlake.ingest.arrivals import file_names
from meterlake.ingest.arrivals.identify import Incoming, target
from meterlake.ingest.conversion import downsampling, lines, long_cells, raw_tables, reports, stated_ends
from meterlake.ingest.conversion.convert import Converted, convert
from meterlake.ingest.conversion.row_scales import RowScales
from meterlake.ingest.conversion.total_rows import drop_total_row
from meterlake.ingest.files import asking, collision_advice, collisions, known_layouts
from meterlake.ingest.files.read_result import ReadResult, WideRows
from meterlake.ingest.files.unreadable import blaming_the_file
from meterlake.ingest.merging import renames
from meterlake.ingest.merging.buffer import Buffers, RowBuffer
from meterlake.ingest.records.ledger import Ledger
from meterlake.ingest.submissions import documents
from meterlake.ingest.submissions.rows import REFUSED, UNCHANGED
from meterlake.migrations import deliveries as migrated
from meterlake.registry.additions import Additions
from meterlake.registry.declarations import MASTER_TYPES
from meterlake.registry.points import PointRules
from meterlake.storage.tables import ORIGINAL, QUARANTINE

RAW_CHARACTERS = 10_000
"""How much of a bad row's text `quarantine` keeps."""
LINES_PER_SHEET = 10**7
"""Lines must differ within a delivery. Where each sheet counts from 1, each starts this much after the last."""


def read(
    incoming: Incoming,
    ledger: Ledger,
    buffers: Buffers,
    rules: PointRules,
    text_points: PointRules,
    pending: Additions | None = None,
) -> ReadResult:
    """Read one file, and add its readings to the buffers. Raises DeliveryError if the file cannot be read.

    `text_points` is `rules.for_text()`, made once for a batch. `pending` is what the batch's earlier files will add
    to the registry.
    """
    reader = _FileReader(incoming, ledger, buffers, rules, text_points, pending or {})
    with blaming_the_file(incoming.arrival.name):
        reader.read_file()
    return reader.result


class _FileReader:
    def __init__(
        self,
        incoming: Incoming,
        ledger: Ledger,
        buffers: Buffers,
        rules: PointRules,
        text_points: PointRules,
        pending: Additions,
    ) -> None:
        self.incoming = incoming
        self.arrival = incoming.arrival
        self.delivery = incoming.delivery
        self.reading_rules = migrated.reading_rules(self.delivery)
        self.ledger = ledger
        self.transaction = ledger.transaction
        self.buffers = buffers
        self.rules = rules
        self.text_points = text_points
        self.renames = renames.load(self.transaction)
        self.scales = RowScales(rules, pending, self.arrival.rereading)
        self.result = ReadResult(stated=self.scales.stated)
        self._sheets: list[collision_advice.ReadSheet] = []
        self._scratch: list[Path] = []

    def read_file(self) -> None:
        path, name, mapping = self.incoming.path, self.arrival.name, self.arrival.mapping
        if self.reading_rules.limits_lengths:
            long_cells.refuse_long_options(mapping)
        if detection.is_submission(path, name, mapping):
            self._submit(*documents.read(path, self.incoming.is_new))
            return
        try:
            if sheets := self._open(mapping):
                marks = [(buffer, buffer.end) for buffer in (self.buffers.numbers, self.buffers.texts)]
                self._read_sheets(sheets)
                self._look_for_collision(marks)
                self._look_for_another_meter(marks[0][1])
            else:
                self.result.format = detection.NOT_A_TABLE
        except NotTextError as error:
            self._recall()
            raise asking.about_encoding(
                self.incoming, error, self._new_scratch, self.transaction.calendar.zone
            ) from error
        finally:
            for file in self._scratch:
                file.unlink(missing_ok=True)

    def _new_scratch(self) -> Path:
        self._scratch.append(self.transaction.store.scratch())
        return self._scratch[-1]

    def _open(self, mapping: Mapping) -> list[Sheet]:
        """The sheets that a mapping asks for; none if the file is not a table."""
        path, name, efile_name = self.incoming.path, self.arrival.name, self.incoming.efile_name
        sheets = detection.open_sheets(path, name, mapping, self._new_scratch, efile_name, rules=self.reading_rules)
        return [] if sheets is None else _chosen_sheets(sheets, mapping.sheet)

    def _recall(self) -> None:
        """Raises RecalledError if the file came with no mapping, and one that was loaded before fits it."""
        mapping = self.arrival.mapping
        if mapping.time or mapping.table or self._was_loaded:
            return
        if known := known_layouts.recall(self.ledger, self.arrival.name, mapping, self._open):
            zone = self.transaction.calendar.zone
            fitted = asking.refitted(self.incoming, self._open(known.mapping), known.mapping, zone)
            raise known_layouts.RecalledError(known._replace(mapping=fitted))

    @property
    def _was_loaded(self) -> bool:
        return bool(self.arrival.rereading and self.arrival.rereading.was_loaded)

    def _look_for_another_meter(self, mark: int) -> None:
        given, mapping, buffer = self.arrival.given, self.arrival.mapping, self.buffers.numbers
        is_recalled = given is not None and not (given.meter_id or given.building)
        is_inferred = is_recalled and bool(known_layouts.names_one_meter(mapping) or mapping.building)
        if (is_inferred or self.result.is_meter_inferred) and not self._was_loaded and buffer.end > mark:
            rows = Rows.merge(part.select(["data"]) for part in buffer.parts(mark))
            stored = self.transaction.files(ORIGINAL).read(rows.extent(), ["data"])
            waiting = (part.select(["data"]).on(rows.keys) for part in islice(buffer.parts(0), mark))
            known_layouts.check_same_meter(rows, Rows.merge([stored, *waiting]))

    def _look_for_collision(self, marks: list[tuple[RowBuffer, int]]) -> None:
        result = self.result
        if result.format == "messages":
            return  # their senders have been told that they are stored; the check colliding_messages looks at them
        for buffer, mark in marks:
            repeats = collisions.find(buffer, mark, result.rows_sound, wide=bool(result.wide_rows))
            if repeats and not result.collision:
                result.collision = collision_advice.explain(repeats, self._sheets, self.arrival.mapping)

    def _read_sheets(self, sheets: list[Sheet]) -> None:
        """Read every sheet that the mapping fits. The file is refused only if it fits none."""
        mapping, zone = self.arrival.mapping, self.transaction.calendar.zone
        rules = migrated.rules_for_sheets(self.delivery, partial(self._fills_same_points, sheets))
        name = file_names.undated(self.arrival.name, sheets) if rules.drops_date_from_name else self.arrival.name
        is_by_name = known_layouts.names_one_meter(mapping) and not mapping.meter_id
        self.result.is_meter_inferred = is_by_name and name != self.arrival.name and not mapping.building
        misfits = []
        for sheet in sheets:
            self.result.format = sheet.format
            self.result.rows_declared = sheet.declared
            self.result.miscount = sheet.miscount
            if mapping.table in (*self.transaction.state.declared, *MASTER_TYPES):
                self._upsert(sheet, mapping.table)
                continue
            if mapping.table:
                self._read_raw_table(sheet, mapping.table)
                continue
            try:
                layout = plan(sheet, mapping, name, zone, self.incoming.efile_name, rules=rules)
            except MisfitError as error:
                if sheet.format == "elanguage" and not mapping.time:
                    self._read_raw_table(sheet, raw_tables.class_table(sheet))
                else:
                    misfits.append(error)
            else:
                if mapping.time and not self.result.layout and rules.remembers_layouts:
                    self.result.layout = known_layouts.described(sheet, layout, name, sheets)
                self._read_readings(sheet, layout)
        if misfits and len(misfits) == len(sheets):
            self._no_sheet_fits(sheets, misfits[0])
        else:
            self.result.sheets_skipped = len(misfits)

    def _fills_same_points(self, sheets: list[Sheet], rules: ReadingRules) -> bool:
        """Whether, under these rules, the sheets fill the points that the ledger says the file filled before."""
        arrival, zone = self.arrival, self.transaction.calendar.zone
        if not (arrival.rereading and arrival.rereading.targets) or any(sheet.format == "efile" for sheet in sheets):
            return False
        layouts = []
        for sheet in sheets:
            with suppress(DeliveryError):
                layouts.append(plan(sheet, arrival.mapping, arrival.name, zone, self.incoming.efile_name, rules=rules))
        return bool(layouts) and target(self.delivery.sha256, layouts) in arrival.rereading.targets

    def _no_sheet_fits(self, sheets: list[Sheet], misfit: MisfitError) -> None:
        """Refuse a table, with the command that would load it. Text with no columns is kept as a document."""
        if not isinstance(misfit, NoMappingError):
            raise misfit
        self._recall()
        has_columns = any(len(cells) > 1 for sheet in sheets for _, cells in sheet.head)
        if not has_columns and not self.arrival.name.lower().endswith(".csv"):
            self.result.format = detection.NOT_A_TABLE
            return
        raise asking.about_columns(self.incoming, sheets, misfit.cause, self.transaction.calendar.zone)

    def _read_raw_table(self, sheet: Sheet, name: str) -> None:
        limited = self.reading_rules.limits_lengths
        for table, rows, broken in raw_tables.read(self.transaction, sheet, name, self.delivery, limited):
            self.result.rows_read += len(rows) + len(broken)
            self.result.rows_sound += len(rows)
            self.result.raw_rows.append((table.name, rows))
            self._quarantine(broken)

    def _upsert(self, sheet: Sheet, table: str) -> None:
        """A sheet for a declared table is a submission that inserts or updates its rows."""
        data, row_lines = [], []
        for columns, numbers, broken in raw_tables.cells(sheet, (), self.reading_rules.limits_lengths):
            self.result.rows_read += len(broken)
            self._quarantine(broken)
            data += pa.table(columns).to_pylist()
            row_lines += numbers.tolist()
        self._submit({"submission": "upsert", "table": table, "data": data}, row_lines)

    def _submit(self, document: dict[str, Json], lines: list[int]) -> None:
        delivery, result = self.delivery, self.result
        verdicts = documents.submit(self.transaction, document, lines, delivery, self.reading_rules.limits_lengths)
        rows = dict(zip(lines, document.get("data") or (), strict=False))
        refused = [
            Broken(one.line, Reason.REFUSED, one.reason or "", json.dumps(rows[one.line]))
            for one in verdicts
            if one.verdict == REFUSED
        ]
        self._quarantine(refused)
        result.format = detection.SUBMISSION
        result.rows_read += len(verdicts)
        result.rows_sound += len(verdicts) - len(refused)
        result.rows_unchanged += sum(one.verdict == UNCHANGED for one in verdicts)

    def _read_readings(self, sheet: Sheet, layout: Layout) -> None:
        """Convert a sheet block by block, then settle the times that only the whole sheet can."""
        result = self.result
        lines_run_on = sheet.format == "elanguage" or bool(sheet.defaults)
        line_offset = 0 if lines_run_on else len(result.layouts) * LINES_PER_SHEET
        result.layouts.append(layout)
        self._sheets.append(collision_advice.ReadSheet(sheet, layout, line_offset))
        passed_over, unread = lines.above_table(sheet, layout)
        result.lines_passed_over += passed_over
        result.rows_read += len(unread)
        result.rows_unreadable += len(unread)
        self._quarantine(unread, line_offset)
        jobs = ((load, following is None) for load, following in pairwise(chain(layout.blocks(sheet), [None])))
        convert_block: Callable[..., Converted] = partial(
            convert, self.delivery.received_at, self.text_points, layout, renames=self.renames
        )
        ambiguous, day_lines = [], []
        order_votes = 0
        column_sums: Array | float = 0.0
        if sheet.format == "messages":
            arrival = self.delivery.received_at
            convert_block = partial(reports.convert_messages, convert_block, arrival, rules=layout.rules)
        for block in self.transaction.workers.map(convert_block, jobs):
            if isinstance(block, reports.ConvertedMessages):
                reports.note(result, block, self.delivery.delivery_id)
            column_sums = column_sums + block.column_sums
            if not sheet.defaults:  # a standard format has no row of totals
                drop_total_row(block, np.asarray(column_sums))
            if self.rules.any_thinned and len(layout.series) == 1 and len(block.readings):
                _downsample(block, self.rules)
            self._add_block(block, layout, line_offset)
            if len(block.ambiguous):
                ambiguous.append(_offset(block.ambiguous, line_offset, "line"))
            if block.day_lines:
                day_lines.append(_offset(block.day_lines, line_offset, "first", "last"))
            order_votes += block.order_votes
            line_offset += block.span
        if ambiguous:
            is_guessed = result.readings and layout.rules.places_repeated_hour_by_span and sheet.format != "messages"
            span, doubtful = (result.first_time, result.last_time) if is_guessed else None, Rows.merge(ambiguous)
            settled, unsettled = ambiguous_times.settle(doubtful, day_lines, order_votes >= 0, span)
            before, after = (int(np.count_nonzero(rows["data_flag"])) for rows in (doubtful, settled))
            result.placed += max(after - before, 0)
            self._buffer(settled, layout)
            # A row with several values, or with another fault as well, is quarantined only once.
            listed = set(result.quarantined_lines.tolist())
            unsettled = sorted({row.line: row for row in unsettled if row.line not in listed}.values())
            result.rows_sound -= len(unsettled)
            self._quarantine(unsettled)

    def _add_block(self, block: Converted, layout: Layout, line_offset: int) -> None:
        self.result.rows_read += block.rows
        self.result.rows_sound += block.sound
        self.result.rows_skipped += block.skipped
        self.result.rows_unreadable += block.unreadable
        self.result.lines_passed_over += block.passed_over
        lost = ((key, line + line_offset) for key, line in block.skipped_times if self._is_usage(key, layout))
        self.result.lost_usage = self.result.lost_usage or next(lost, None)
        self._buffer(_offset(block.readings, line_offset, "line"), layout)
        self._quarantine(block.bad, line_offset)
        if len(block.wide_rows.lines):
            self.result.wide_rows.append(WideRows(block.wide_rows.lines + line_offset, block.wide_rows.readings))

    def _is_usage(self, key: str, layout: Layout) -> bool:
        """Whether a point's readings are amounts, so that a later one does not make up for one that is lost."""
        types = [rule.data_type for rule in self.rules.timeline(self.rules.matching(key))]
        return any(kind in INTERVALS for kind in (layout.series_of(key.rpartition(SEPARATOR)[2]).type, *types))

    def _buffer(self, rows: Rows, layout: Layout) -> None:
        if not len(rows):
            return
        result = self.result
        if result.format != "messages" and not self._was_loaded:
            rounded_ids.refuse(rows.keys)
        rows = self.scales.apply(rows, layout)
        rows = stated_ends.stamped(rows, self.rules, registry_overrules=self._was_loaded)
        result.readings += len(rows)
        result.first_time = min(result.first_time, int(rows.time.min()))
        result.last_time = max(result.last_time, int(rows.time.max()))
        describes = layout.mapping.time or layout.mapping.type or layout.mapping.funcid_type or layout.mapping.pulse
        if describes or layout.meter_suffix or layout.funcid_suffix or result.stated:
            index = len(result.layouts) - 1
            earlier = [result.points[index]] if index in result.points else []
            described = self.renames.described_by(layout, rows.compact().keys)
            result.points[index] = pa.concat_arrays([*earlier, described]).unique()
        self.buffers.add(rows.assign(delivery_id=repeated(self.delivery.delivery_id, len(rows))))

    def _quarantine(self, bad: list[Broken], line_offset: int = 0) -> None:
        if not bad:
            return
        result = self.result
        if not result.first_fault and (fault := next((row for row in bad if row.reason != Reason.NO_VALUE), None)):
            result.first_fault = fault._replace(line=fault.line + line_offset)
        lines = np.array([row.line for row in bad]) + line_offset
        zeros = np.zeros(len(bad))
        rows = Rows.of(
            pa.array([self.delivery.delivery_id]),
            zeros,
            zeros,
            line=lines,
            reason=[str(row.reason) for row in bad],
            detail=[row.detail for row in bad],
            raw=[row.raw[:RAW_CHARACTERS] for row in bad],
        )
        edit = self.transaction.files(QUARANTINE).put(rows)
        self.transaction.written.update(file.path for file in edit.files)
        result.bad_lines.append(lines)
        result.quarantine.append(edit)


def _chosen_sheets(sheets: list[Sheet], wanted: str) -> list[Sheet]:
    """Those with the wanted name or number; if none is wanted, all that are not empty."""
    if not wanted:
        return [sheet for sheet in sheets if sheet.head] or sheets[:1]
    key = wanted.casefold()
    named = [sheet for sheet in sheets if key in (sheet.name.casefold(), sheet.name.casefold().split("::")[0])]
    if not named and key.isdecimal():
        named = sheets[int(key) - 1 : int(key)]
    if not named:
        titles = [sheet.name for sheet in sheets]
        raise DeliveryError(f'It has no sheet "{wanted}"', "", f"{suggest(wanted, titles)}It has: {', '.join(titles)}.")
    return named


def _downsample(block: Converted, rules: PointRules) -> None:
    """Skip the readings that add nothing, of the points that the registry thins."""
    rows = block.readings
    redundant = rules.are_thinned(rows.keys)[rows.code] & downsampling.repeats(rows) & ~rows.repeats()
    count = int(redundant.sum())
    block.readings = rows.take(~redundant)
    block.rows -= count
    block.sound -= count
    block.skipped += count


def _offset(rows: Rows, lines: int, *columns: str) -> Rows:
    """The rows with these columns of line numbers moved on."""
    return rows.assign(**{name: rows[name] + lines for name in columns}) if lines else rows
