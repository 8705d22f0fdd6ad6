"""Finds the rows of one file that share a point and instant, and says whether they are too many to be corrections."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from meterlake.core.clock import FOREVER
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array, run_lengths, run_starts
from meterlake.frames.rows import Rows
from meterlake.ingest.merging.buffer import RowBuffer
from meterlake.ingest.merging.merge import are_repeats, comparable_values

FEW_CORRECTIONS = 5
"""How many rows may be corrections in a file of any size. It exceeds the four quarter-hours of a repeated hour."""
CORRECTED_SHARE = 0.2
"""Beyond `FEW_CORRECTIONS`, corrections are at most this share of the rows kept. A second series is far longer."""
AREA_SWITCHES = 3
"""A meter may move to another area and back. One that switches this often within a file is two meters."""
SAMPLE_ROWS = 100_000
"""About how many repeated rows are sampled to find the column that tells them apart."""
SPANS_HELD = 2_000_000
"""How many time spans, one for each point and block, are compared at once. This bounds the memory."""


@dataclass
class Repeats:
    """The rows of one file that share a point and instant: a sample of them, and how serious they are."""

    sample: Rows
    """Whole groups of rows that share a point and instant, with `line` and `value`. The most suspect come first."""
    rows_lost: int
    """How many rows give way to a different value."""
    systematic: bool
    """Whether there are too many repeats for them to be corrections."""
    mixed_areas: str | None
    """A point whose rows alternate between areas, which is two series even if their times never meet."""


def find(buffer: RowBuffer, mark: int, file_rows: int, wide: bool) -> Repeats | None:
    """Find the repeats among the rows that a file has added to `buffer` since `mark`. Return None if there are none.

    `file_rows` is the file's number of rows. With `wide`, a line may hold several readings.
    """
    suspects = _suspects(buffer, mark)
    if suspects is None:
        return None
    samples, lost_lines = [], []
    mixed_areas = None
    systematic = False
    for share in buffer.shares(1, mark):
        rows = share.rows_of(suspects)
        if not len(rows) or not len(odd := _odd_points(rows)):
            continue
        rows = rows.take(np.isin(rows.code, odd))
        rows = _latest_issues(rows.take(np.lexsort((rows["line"], rows.time, rows.code))))
        switches = np.bincount(rows.code[1:][_area_changes(rows)], minlength=1)
        if switches.max() >= AREA_SWITCHES:
            mixed_areas = rows.keys[int(switches.argmax())].as_py()
        copies = are_repeats(rows)
        rows = rows.assign(value=comparable_values(rows).astype(np.float64)).select(["line", "value"])
        starts = run_starts(rows.code, rows.time)
        sizes = run_lengths(starts, len(rows))
        winners = starts + sizes - 1
        lost = ~copies & (rows["value"] != np.repeat(rows["value"][winners], sizes))
        contested = np.logical_or.reduceat(lost, starts)
        is_series = _is_second_series(
            kept=_lines_per_point(rows.take(winners), wide),
            contested=_lines_per_point(rows.take(winners[contested]), wide),
            lost=_lines_per_point(rows.take(lost), wide),
        )
        systematic |= bool(is_series.any())
        lost_lines.append(rows["line"][lost])
        rank = np.select([is_series[rows.code[starts]], contested], [0, 1], 2)
        repeated = rows.assign(rank=np.repeat(rank, sizes)).take(np.repeat(sizes > 1, sizes))
        samples.append(_most_suspect(repeated))
    if not samples:
        return None
    sample = _most_suspect(Rows.merge(samples))
    if not len(sample) and not mixed_areas:
        return None
    rows_lost = len(np.unique(np.concatenate(lost_lines)))
    # If each point has only a row or two, a second series shows only in the counts of the whole file.
    rows_kept = file_rows - rows_lost
    systematic |= bool(_exceeds_corrections(rows_lost, rows_kept)) or rows_lost >= max(rows_kept, 3)
    return Repeats(sample, rows_lost, systematic, mixed_areas)


def count_superseded(rows: Rows) -> int:
    """How many of these sorted readings give way to a different value on a later line. Copies are not counted."""
    if not rows.repeats().any():
        return 0
    values = rows["data"].tolist()
    if "text" in rows.columns:
        values = [value if text is None else text for value, text in zip(values, rows["text"], strict=True)]
    distinct = set(zip(rows.code.tolist(), rows.time.tolist(), values, strict=True))
    return len(distinct) - len(run_starts(rows.code, rows.time))


def _latest_issues(rows: Rows) -> Rows:
    """Drop the `rows` whose `row_issued_at` is earlier than another's for the same point and instant.

    Such rows are older versions of a reading, not a second series.
    """
    if "row_issued_at" not in rows.columns:
        return rows
    issued_at = rows.columns["row_issued_at"].fill_null(FOREVER).to_numpy()
    starts = run_starts(rows.code, rows.time)
    return rows.take(issued_at == np.repeat(np.maximum.reduceat(issued_at, starts), run_lengths(starts, len(rows))))


def _exceeds_corrections(lost: Array | int, kept: Array | int) -> Array:
    return np.logical_and(lost > FEW_CORRECTIONS, lost > CORRECTED_SHARE * kept)


def _is_second_series(kept: Array, contested: Array, lost: Array) -> Array:
    """Whether each point's repeats are a second series: most instants conflict, or too many rows are lost.

    For each point, `kept` counts the winning rows, `contested` those that beat another value, and `lost` the losers.

    >>> _is_second_series(np.array([2, 24, 24, 1]), np.array([2, 3, 12, 1]), np.array([2, 3, 12, 23])).tolist()
    [True, False, True, True]
    """
    return ((contested > 1) & (2 * contested > kept)) | _exceeds_corrections(lost, kept)


def _lines_per_point(rows: Rows, wide: bool) -> Array:
    code = rows.code
    if wide:
        order = np.lexsort((rows["line"], code))
        code = code[order][run_starts(code[order], rows["line"][order])]
    return np.bincount(code, minlength=len(rows.keys))


def _most_suspect(rows: Rows) -> Rows:
    """The groups of lowest `rank`, up to about SAMPLE_ROWS rows."""
    rows = rows.take(np.argsort(rows["rank"], kind="stable"))
    starts = run_starts(rows.code, rows.time)
    beyond = starts[starts >= SAMPLE_ROWS]
    return rows.take(np.arange(beyond[0])) if len(beyond) else rows


def _area_changes(rows: Rows) -> Array:
    """For each row but the first, whether it has the point of the row before it, and another area."""
    area = rows.columns["area"]
    if len(area.dictionary) < 2:
        return np.zeros(len(rows) - 1, bool)
    index = (area.indices.fill_null(-1) if area.null_count else area.indices).to_numpy()
    changes = (index[1:] != index[:-1]) & (rows.code[1:] == rows.code[:-1])
    at = np.flatnonzero(changes)
    if len(at):  # a dictionary may hold one text twice, and a row may have no area
        before, after = (area.take(side).to_numpy(zero_copy_only=False) for side in (at, at + 1))
        changes[at] = (index[at] >= 0) & (index[at + 1] >= 0) & (before != after)
    return changes


def _odd_points(rows: Rows) -> Array:
    """The codes of the points that repeat an instant or change area in these sorted rows."""
    return np.unique(rows.code[1:][rows.repeats()[1:] | _area_changes(rows)])


def _suspects(buffer: RowBuffer, mark: int) -> pa.Array | None:
    """Return the points in `buffer` since `mark` that may have repeats, or None if there are none.

    They repeat an instant or change area within a block, or their times in two blocks overlap. The file need not be
    sorted to find them, so a file without repeats costs almost nothing.
    """
    found, spans = [], []
    for number, part in enumerate(buffer.parts(mark), mark + 1):
        if len(odd := _odd_points(part)):
            found.append(part.keys.take(odd))
        own = part.extent()
        spans.append(Rows.of(part.keys, own.code, own.begin, end=own.end))
        if len(spans) > 1 and (number == buffer.end or sum(map(len, spans[1:])) > SPANS_HELD):
            hulls, overlapping = _joined_spans(Rows.merge(spans))
            spans = [hulls]
            found.append(overlapping)
    return keyset.encode(pa.concat_arrays(found).unique())[0] if any(map(len, found)) else None


def _joined_spans(spans: Rows) -> tuple[Rows, pa.Array]:
    """Return one span for each point that covers all its `spans`, and the keys of the points whose spans overlap."""
    code, end, starts = spans.code, spans["end"], run_starts(spans.code)
    overlaps = (code[1:] == code[:-1]) & (spans.time[1:] < end[:-1])
    hulls = Rows.of(spans.keys, code[starts], spans.time[starts], end=np.maximum.reduceat(end, starts))
    return hulls, spans.keys.take(np.unique(code[1:][overlaps]))
