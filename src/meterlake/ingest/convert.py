"""Turns one block of cells into readings, and says why each row that gives none does not."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.core.clock import DAY, to_instant
from meterlake.core.data_types import DataType
from meterlake.formats import numbers, times
from meterlake.formats.header import narrow
from meterlake.formats.layout import Layout, Part, Series
from meterlake.formats.reasons import EXPLANATIONS, Reason
from meterlake.formats.sheet import Block, Broken, Loader, distinct
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array, run_starts
from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import Rows, labels
from meterlake.registry.points import PointRules

EARLIEST = to_instant("1990-01-01", "UTC")
_REASONS: list[Reason | None] = [None, *Reason]
_ESTIMATED = (
    r"(?i)^(1|e\d*|s\d*|f\d+|true|yes|ja|est\.?|estim.*|geschat|gesch.tzt|stimat.|substit.*|interpol.*|估.*|补.*)$"
)


@dataclass
class Converted:
    readings: Rows
    """Sorted, with `data`, `data_flag`, `line`, `area` and `description`; and `text` if some points are text."""
    unsettled: Rows
    """Readings whose instant is `time` or `other`, which only the rest of the file can tell."""
    bad: list[Broken]
    rows: int
    sound: int
    """Rows that gave a reading and have no fault."""
    skipped: int
    span: int
    uneven: dict[str, Array]
    """The `line` and `count` of each row that gave several readings."""
    ascending: int = 0
    days: Rows | None = None
    """For each point and date, the `first` and `last` line that is not at midnight."""
    sums: Array = field(default_factory=lambda: np.zeros(0))
    last_row: tuple[Broken, Array] | None = None
    """The block's last row as a would-be total, with its values, if its time is out of order."""


def _flag(values: pa.Array) -> Array:
    return values.to_numpy(zero_copy_only=False)


def _texts(block: Block, part: Part | None, ids: bool = False) -> tuple[pa.Array, Array]:
    """Distinct trimmed texts and each row's position among them.

    NULL is null, and Excel's ="007" and '=x are unwrapped.
    """
    if not isinstance(part, int):
        return pa.array([part], pa.string()), np.zeros(len(block.lines), np.int32)
    texts, index = distinct(block.columns[part])
    texts = pc.utf8_trim_whitespace(texts)
    if ids and pc.any(pc.match_substring_regex(texts, r"[０-９Ａ-Ｚａ-ｚ\pM\x{1100}-\x{11FF}]")).as_py():
        texts = pa.array([narrow(text) for text in texts.to_pylist()], pa.string())
    if pc.any(pc.or_(pc.starts_with(texts, "="), pc.starts_with(texts, "'"))).as_py():
        texts = pc.replace_substring_regex(texts, """^(?:="(.*)"|'([-=+@].*))$""", r"\1\2")
    return pc.if_else(pc.is_in(texts, pa.array(["", "NULL"])), pa.scalar(None, pa.string()), texts), index


def _points(block: Block, layout: Layout, series: Series) -> tuple[pa.Array, Array]:
    """Joined keys, null where an id is unusable, and each row's position among them."""
    parts = [_texts(block, part, ids=True) for part in (layout.building, series.meter, series.funcid)]
    varying = [index for index, (texts, _) in enumerate(parts) if len(texts) > 1]
    if len(varying) > 1:
        combined = np.ravel_multi_index([index for _, index in parts], [len(texts) for texts, _ in parts])
        encoded = pa.array(combined).dictionary_encode()
        picks = np.unravel_index(encoded.dictionary.to_numpy(), [len(texts) for texts, _ in parts])
        columns, code = (
            [texts.take(pick) for (texts, _), pick in zip(parts, picks, strict=True)],
            encoded.indices.to_numpy(),
        )
    else:
        lead = varying[0] if varying else 0
        columns, code = [texts if at == lead else texts[0] for at, (texts, _) in enumerate(parts)], parts[lead][1]
    if layout.mapping.funcid_prefix:
        columns[2] = pc.binary_join_element_wise(layout.mapping.funcid_prefix, columns[2], "")
    joined = keyset.join(*columns)
    usable = pc.match_substring_regex(joined, r"^[^\x00-\x1f]+\x1f[^\x00-\x1f]+\x1f[^\x00-\x1f]+$")
    return pc.if_else(usable, joined, pa.scalar(None, pa.string())), code


def _label(block: Block, column: int | None) -> pa.Array:
    if column is None:
        return pa.nulls(len(block.lines), pa.dictionary(pa.int32(), pa.string()))
    texts, index = _texts(block, column)
    encoded = texts.dictionary_encode()
    return encoded.take(index) if texts.null_count else labels(texts, index)


def _estimated(block: Block, layout: Layout, quality: int | None) -> Array:
    if quality is None:
        return np.zeros(len(block.lines), np.int8)
    texts, index = _texts(block, quality)
    if words := layout.mapping.estimated:
        marked = pc.is_in(pc.utf8_lower(texts), pa.array([word.strip().lower() for word in words]))
    else:
        marked = pc.match_substring_regex(texts, _ESTIMATED).fill_null(False)
    return _flag(marked).astype(np.int8)[index]


def _wanted(block: Block, layout: Layout, footer: int) -> tuple[Block, int]:
    """Drop blank rows, the footer and rows that fail a condition. Returns how many of the last two there were."""
    blank = np.arange(len(block.lines))
    for column in (block.columns[layout.time[0]], *block.columns):
        if len(blank) and not pa.types.is_temporal(column.type):
            texts, index = distinct(column if len(blank) == len(column) else column.take(blank))
            empty = _flag(pc.equal(pc.utf8_trim_whitespace(texts), ""))
            blank = blank[empty[index]] if empty.any() else blank[:0]
        elif len(blank):
            blank = blank[_flag(column.take(blank).is_null())]
    keep = np.ones(len(block.lines), bool)
    keep[blank] = False
    before = int(keep.sum()) + len(block.broken)
    if footer:
        cut = np.sort(np.r_[block.lines[keep], [row.line for row in block.broken]])[-footer:].min(initial=2**62)
        keep &= block.lines < cut
        block.broken = [row for row in block.broken if row.line < cut]
    for column, text, equal in layout.where:
        texts, index = _texts(block, column)
        keep &= _flag(pc.equal(pc.utf8_lower(texts.fill_null("")), text.lower()))[index] == equal
    block = block if keep.all() else block.take(np.flatnonzero(keep))
    return block, before - len(block.lines) - len(block.broken)


def _time_faults(stamps: times.Times, first: Array, second: Array, latest: int) -> Array:
    tests = {
        Reason.BAD_TIME: stamps.value < times.UNREADABLE // 2,
        Reason.TOO_OLD: first < EARLIEST,
        Reason.IN_FUTURE: first > latest,
        Reason.NO_SUCH_TIME: second < first,
    }
    return np.select(list(tests.values()), [_REASONS.index(reason) for reason in tests], 0).astype(np.int8)


def convert(received_at: int, text_points: PointRules, layout: Layout, job: tuple[Loader, bool]) -> Converted:
    """`job` is a block's loader, and whether it is the file's last."""
    load, is_last = job
    block, skipped = _wanted(load(), layout, layout.mapping.skip_footer if is_last else 0)
    count = len(block.lines)
    if not count:
        block = Block([pa.array(["-"])] * layout.width, np.zeros(1, np.int64), block.broken, block.span)
    stamps, when = times.read_columns([block.columns[at] for at in layout.time], layout.date_order, layout.epochs)
    flags = {quality: _estimated(block, layout, quality) for quality in {series.quality for series in layout.series}}
    shared = {"line": block.lines, "area": _label(block, layout.area), "description": _label(block, layout.description)}
    fault, culprit = np.zeros(len(block.lines), np.int8), np.zeros(len(block.lines), np.int32)
    given = np.zeros(len(block.lines), np.int32)
    points: dict[tuple[Part, Part], tuple[pa.Array, Array, Array]] = {}
    clocks: dict[int, tuple[Array, Array, Array]] = {}
    parts, doubts, sums, last_values = [], [], [], []
    for series in layout.series:
        if (series.meter, series.funcid) not in points:
            joined, index = _points(block, layout, series)
            keys, code = keyset.encode(joined.fill_null(""))
            points[series.meter, series.funcid] = keys, code[index], _flag(joined.is_null())[index]
        if series.offset not in clocks:
            shifted = times.Times(stamps.value + series.offset, stamps.absolute)
            first, second = times.localize(shifted, layout.zone)
            clocks[series.offset] = first, second, _time_faults(shifted, first, second, received_at + DAY)
        (keys, code, bad_id), (first, second, bad_time) = points[series.meter, series.funcid], clocks[series.offset]
        values, not_number = numbers.read(block.columns[series.column], series.style)
        present = ~np.isnan(values)
        rows = Rows.of(keys, code, first[when], data=values, data_flag=flags[series.quality], **shared)
        if text_points or series.type == DataType.TEXT:
            is_text = text_points.are_text(keys)[code] | (series.type == DataType.TEXT)
            cells = _label(block, series.column)
            rows = rows.assign(text=pc.if_else(is_text, cells.dictionary_decode(), None).dictionary_encode())
            present, not_number = np.where(is_text, _flag(cells.is_valid()), present), not_number & ~is_text
        elif any(other.type == DataType.TEXT for other in layout.series):
            rows = rows.assign(text=_label(block, None))
        problem = bad_time[when]
        problem[(problem == 0) & not_number] = _REASONS.index(Reason.NOT_A_NUMBER)
        problem[bad_id] = _REASONS.index(Reason.BAD_ID)
        if series.offset:
            problem[~present & ~not_number] = 0
        fresh = (fault == 0) & (problem > 0)
        fault[fresh], culprit[fresh] = problem[fresh], series.column
        good = present & (problem == 0)
        given += good
        rows, doubtful = _mark_doubts(rows, layout, block, stamps, when, first, second)
        doubts.append(rows.take(good & doubtful))
        parts.append(rows.select(name for name in rows.columns if name not in ("other", "raw")).take(good & ~doubtful))
        if layout.mapping.time:
            sums.append(values[good].sum())
            last_values.append(values[-1])
    fault[(fault == 0) & (given == 0)] = _REASONS.index(Reason.NO_VALUE)
    several = given > 1
    result = Converted(
        Rows.merge(parts),
        Rows.merge(doubts),
        sorted(block.broken + (_describe(block, layout, fault, culprit) if count else [])),
        count + len(block.broken),
        int(np.count_nonzero((given > 0) & (fault == 0))),
        skipped,
        block.span,
        {"line": block.lines[several], "count": given[several]},
        sums=np.array(sums),
    )
    if (
        is_last
        and layout.mapping.time
        and count > 3
        and not fault[-1]
        and stamps.value[when[-1]] <= stamps.value[when[-2]]
    ):
        total = Broken(
            int(block.lines[-1]), Reason.TOTAL_ROW, EXPLANATIONS[Reason.TOTAL_ROW], block.raw(np.array([count - 1]))[0]
        )
        result.last_row = total, np.array(last_values)
    _note_order(result, layout)
    return result


def _mark_doubts(
    rows: Rows, layout: Layout, block: Block, stamps: times.Times, when: Array, first: Array, second: Array
) -> tuple[Rows, Array]:
    """Add the other instant that a row may mean: the same local time an hour later, or 24:00 for 00:00."""
    twice = second > first
    midnight = ~stamps.absolute & (stamps.value % DAY == 0) & ~twice & layout.midnight_may_end_day
    if not twice.any() and not midnight.any():
        return rows, np.zeros(len(rows), bool)
    other = second.copy()
    other[midnight] = times.localize(times.Times(stamps.value[midnight] + DAY, stamps.absolute[midnight]), layout.zone)[
        0
    ]
    raw = np.full(len(rows), None)
    raw[twice[when]] = block.raw(np.flatnonzero(twice[when]))
    return rows.assign(other=other[when], raw=pa.array(raw, pa.string())), (twice | midnight)[when]


def _describe(block: Block, layout: Layout, fault: Array, culprit: Array) -> list[Broken]:
    rows = np.flatnonzero(fault)
    found = []
    for row, raw in zip(rows.tolist(), block.raw(rows) if len(rows) else (), strict=True):
        reason = Reason(_REASONS[fault[row]] or "")
        detail = EXPLANATIONS[reason]
        if reason in (Reason.NOT_A_NUMBER, Reason.BAD_TIME):
            column = layout.time[0] if reason == Reason.BAD_TIME else int(culprit[row])
            detail += f": {str(block.columns[column][row].as_py())[:60]!r} in column {column + 1}"
        found.append(Broken(int(block.lines[row]), reason, detail, raw))
    return found


def _note_order(result: Converted, layout: Layout) -> None:
    """Record what settling the doubtful times needs to know about the rest."""
    rows = result.readings
    if not len(rows):
        return
    sample = rows.take(slice(0, 10_000))
    result.ascending = int(np.sign(np.diff(sample["line"]))[np.diff(sample.code) == 0].sum())
    if layout.midnight_may_end_day:
        day = Calendar(layout.zone).floor("1d", rows.time)
        starts = run_starts(rows.code, day)
        lines = {"first": np.minimum.reduceat(rows["line"], starts), "last": np.maximum.reduceat(rows["line"], starts)}
        result.days = Rows.of(rows.keys, rows.code[starts], day[starts], **lines)
