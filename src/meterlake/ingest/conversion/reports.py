"""Notes when messages arrived and which had no value. A point is online by these, whatever its own clock says."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.core.clock import NEVER
from meterlake.core.deliveries import Delivery
from meterlake.core.reading_rules import CURRENT_RULES, ReadingRules
from meterlake.fjd.points import filled
from meterlake.formats import limits
from meterlake.formats.messages import COLUMNS, MessageBlock, Receipt
from meterlake.formats.reasons import Reason
from meterlake.formats.sheet import Block, Broken, Loader, held
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array, run_lasts, run_starts
from meterlake.frames.rows import Rows, among, repeated
from meterlake.frames.selection import Selection
from meterlake.ingest.conversion.convert import Converted
from meterlake.ingest.files.read_result import ReadResult
from meterlake.ingest.merging import renames
from meterlake.storage import parquet
from meterlake.storage.schema import Row
from meterlake.storage.table_files import Edit
from meterlake.storage.tables import HAPPENINGS, MESSAGES, POINT_REPORTS
from meterlake.storage.transaction import Transaction

Convert = Callable[[tuple[Loader, bool]], Converted]
_WORD = re.compile(r"[^\W\d_eE]")
"""A letter that no number has."""


@dataclass(kw_only=True)
class ConvertedMessages(Converted):
    receipts: list[Receipt]
    reports: Rows
    """Each point's last report: its time as sent, `arrived_at`, `is_empty`, and `newest_time` of all its readings."""
    happenings: list[Row]
    """The texts that name no meter, as rows of `happening_lines`."""


def _timed(converted: Converted) -> Rows:
    return Rows.merge([converted.readings.select(["line"]), converted.ambiguous.select(["line"])])


def _with_cell(block: Block, name: str, cell: str) -> Block:
    columns = list(block.columns)
    columns[COLUMNS.index(name)] = pa.array([cell] * len(block.lines))
    return Block(columns, block.lines)


def _empty_reports(convert: Convert, block: Block, bad: list[Broken], received_at: int) -> list[Rows]:
    """The points and times of the rows that have no value. One whose time is unusable gets `received_at`.

    They are converted with a stand-in value, so that their ids and times are read exactly as a reading's are.
    """
    rows = block.take(np.flatnonzero(np.isin(block.lines, [row.line for row in bad])))
    values = pc.utf8_trim_whitespace(rows.columns[COLUMNS.index("data")].cast(pa.string())).to_pylist()
    is_blank = np.array([not value for value in values], bool)
    is_empty = is_blank | np.isin(rows.lines, [row.line for row in bad if row.reason == Reason.NO_VALUE])
    if not is_empty.any():
        return []
    stand_ins = _with_cell(rows.take(np.flatnonzero(is_empty)), "data", "0")
    found = [_timed(convert((partial(held, stand_ins), False)))]
    if len(untimed := np.flatnonzero(~np.isin(stand_ins.lines, found[0]["line"]))):
        stamped = _with_cell(stand_ins.take(untimed), "receivetime", str(received_at))
        found.append(_timed(convert((partial(held, stamped), False))))
    return found


def _take_happenings(convert: Convert, block: Block, converted: Converted) -> list[Row]:
    """Take the texts that name no meter out of the bad rows. A number that names none has lost its meter, and stays."""
    rows = block.take(np.flatnonzero(np.isin(block.lines, [row.line for row in converted.bad])))
    meters, cells = (rows.columns[COLUMNS.index(name)].cast(pa.string()).to_pylist() for name in ("meter", "data"))
    texts = {
        line: cell.strip()
        for line, meter, cell in zip(rows.lines.tolist(), meters, cells, strict=True)
        if not (meter or "").strip() and _WORD.search(cell or "") and not limits.long_text("", cell)
    }
    if not texts:
        return []
    stand_ins = rows.take(np.flatnonzero(np.isin(rows.lines, list(texts))))
    for name in ("meter", "funcid", "data"):
        stand_ins = _with_cell(stand_ins, name, "0")
    timed = convert((partial(held, stand_ins), False)).readings
    found = zip(timed.joined_keys().to_pylist(), timed.time.tolist(), timed["line"].tolist(), strict=True)
    taken = {line: {"building": key.split(keyset.SEPARATOR)[0], "receivetime": time} for key, time, line in found}
    converted.bad = [row for row in converted.bad if row.line not in taken]
    converted.sound += len(taken)
    converted.unreadable = max(converted.unreadable - len(taken), 0)
    return [row | {"line": line, "data": texts[line]} for line, row in taken.items()]


def _last_of_each_point(reports: Rows, order: Array) -> Rows:
    """Of sorted reports, those that arrived last. `order` decides between those that arrived together."""
    if not len(reports):
        return reports
    newest = np.maximum.reduceat(reports["newest_time"], run_starts(reports.code))
    last = np.lexsort((order, reports["arrived_at"], reports.code))[run_lasts(reports.code)]
    return reports.take(last).assign(newest_time=newest)


def convert_messages(
    convert: Convert, received_at: int, job: tuple[Loader, bool], rules: ReadingRules = CURRENT_RULES
) -> ConvertedMessages:
    """Convert a block of messages, and find each point's last report in it."""
    load, is_last = job
    block = load()
    assert isinstance(block, MessageBlock)
    converted = convert((partial(held, block), is_last))
    happenings = _take_happenings(convert, block, converted) if converted.bad and rules.keeps_happenings else []
    readings = _timed(converted)
    parts = [readings.assign(is_empty=np.zeros(len(readings), bool), newest_time=readings.time)]
    for empty in _empty_reports(convert, block, converted.bad, received_at) if converted.bad else ():
        parts.append(empty.assign(is_empty=np.ones(len(empty), bool), newest_time=np.full(len(empty), NEVER)))
    reports = Rows.merge(parts)
    receipts = [one if one.is_retained else one.arrived_by(received_at) for one in block.receipts]
    message = np.searchsorted([one.line for one in receipts], reports["line"], "right") - 1
    arrived_at = np.array([one.arrived_at or NEVER for one in receipts], np.int64)[message]
    reports = reports.assign(arrived_at=arrived_at).take(arrived_at > NEVER)
    last = _last_of_each_point(reports, reports["line"]).compact()
    return ConvertedMessages(**vars(converted), receipts=receipts, reports=last, happenings=happenings)


def note(result: ReadResult, block: ConvertedMessages, delivery_id: str) -> None:
    """Keep a block's receipts and reports, in their tables' columns, until its file is accepted."""
    records = [one._asdict() | {"delivery_id": delivery_id} for one in block.receipts]
    result.messages.append(parquet.from_records(MESSAGES, records))
    if block.happenings:
        records = [row | {"delivery_id": delivery_id} for row in block.happenings]
        result.happenings.append(parquet.from_records(HAPPENINGS, records))
    reports = replace(block.reports, time=np.zeros(len(block.reports), np.int64))
    reports = reports.assign(delivery_id=repeated(delivery_id, len(reports)))
    result.reports.append(parquet.conform(POINT_REPORTS, reports))


def write(transaction: Transaction, results: list[ReadResult], withdrawn: list[Delivery]) -> None:
    """A point whose last report is withdrawn goes by the time of its latest reading, until it reports again."""
    gone = [delivery.delivery_id for delivery in withdrawn if delivery.format == "messages"]
    new = [rows for result in results for rows in result.reports]
    if gone:
        transaction.apply(Edit(table, Selection.whole(gone)) for table in (MESSAGES, HAPPENINGS))
    transaction.apply(transaction.files(HAPPENINGS).put(rows) for result in results for rows in result.happenings)
    transaction.apply(transaction.files(MESSAGES).put(rows) for result in results for rows in result.messages)
    if not new and not (withdrawn and transaction.tables[POINT_REPORTS.name].files):
        return
    points = None if withdrawn else Selection.union(Selection.whole(rows.keys) for rows in new)
    old = transaction.files(POINT_REPORTS).read(points)
    if withdrawn:
        # A rename reads again only the deliveries that hold readings, which leaves out those with empty reports.
        old = old.take(~among(old.columns["delivery_id"], *gone))
        keys, renamed = keyset.encode(renames.load(transaction).apply(old.keys))
        old = Rows(keys, renamed[old.code], old.time, old.columns).sorted()
    # Stored with NULL, and compared with NEVER, where a point has sent only empty reports.
    both = Rows.merge([old.assign(newest_time=filled(old, "newest_time", NEVER)), *new])
    # A delivery that is read again is older than the one whose report has replaced its own.
    is_read_again = among(both.columns["delivery_id"], *gone)
    last = _last_of_each_point(both, np.where(is_read_again, -1, np.arange(len(both))))
    last = last.assign(newest_time=pa.array(last["newest_time"], mask=last["newest_time"] == NEVER))
    if withdrawn:
        transaction.overwrite(POINT_REPORTS, last)
    else:
        transaction.put(POINT_REPORTS, last, points)
