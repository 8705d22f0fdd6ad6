"""Decides whether a file's repeated rows are several series, by the columns that differ, and says how to load them."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from meterlake.config.mapping import SHEET_NAME, Mapping
from meterlake.config.settings import INBOX
from meterlake.core.clock import to_datetime
from meterlake.core.errors import DeliveryError
from meterlake.formats.header import fold, is_number
from meterlake.formats.layout import Layout
from meterlake.formats.sheet import Sheet
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import run_starts
from meterlake.ingest.arrivals.arrival import COMMAND
from meterlake.ingest.arrivals.identify import Incoming
from meterlake.ingest.files.collisions import FEW_CORRECTIONS, Repeats

UNEXPLAINED_SHARE = 0.1
"""Columns explain a collision if at most this share of the conflicting rows remains; those may be corrections."""
LABEL_SLACK = 1.5
"""A column can name series if its distinct texts are at most this many times a point's rows at one instant.

A row number or a measurement has many more.
"""

# Header names, as `fold` writes them. They decide which option is suggested, and whether a few conflicts are enough to
# reject a file. A column with any other name can still be suggested.
_ID = r"(id|no|nr|number|name|code)?"
_BUILDING = re.compile(rf"(building|site|gebäude|建筑|楼栋){_ID}")
_METER = re.compile(rf"(meter|device|sensor|serial|nmi|mpan|ean|zähler|表号|电表|设备){_ID}")
_PLACE = re.compile(rf"(area|city|region|地区){_ID}")
_FUNCID = re.compile(rf"(func|quantity|measurement|metric|parameter|obis){_ID}")
_CHANNEL = re.compile(rf"(direction|flow|tariff?|phase|channel|register|richtung|方向|费率|相别){_ID}")
_REVISION = re.compile(
    r"status|quality|flag|version|^rev|correct|estimat|note|comment|remark|source|updat|creat|modif|exported|备注|状态"
)
_PART_OF_TIME = re.compile(r"(hour|minute|period|interval|slot|ampm|stunde|小时|时段)(ending|no|number)?")


class ReadSheet(NamedTuple):
    sheet: Sheet
    layout: Layout
    line_offset: int
    """Added to the line numbers of its first block."""


@dataclass(frozen=True)
class Collision:
    """The finding that a file holds several series under one point, with advice on how to load them apart."""

    cause: str
    place: str
    explanation: str
    mapping: Mapping | None
    """The options that load every series of the file; None if no column tells the series apart."""

    def refusal(self, incoming: Incoming) -> DeliveryError:
        lines = [self.explanation]
        if self.mapping:
            lines.append(f"  {incoming.command} {self.mapping.to_flags()}")
            lines.append(_for_later_files(incoming, self.mapping))
        lines.append(f"If the later rows are corrections, let the last one win: {incoming.replay('--accept')}")
        return DeliveryError(self.cause, self.place, "\n".join(lines))


def _for_later_files(incoming: Incoming, mapping: Mapping) -> str:
    source, before = incoming.arrival.source, incoming.arrival.mapping.settings()
    if source == COMMAND:
        return "That applies to every point of the file, so read its sender's other files the same way."
    added = {name: value for name, value in mapping.settings().items() if before.get(name) != value}
    settings = " and ".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in added.items())
    section = "a source of their own" if source == INBOX else f"[sources.{source}]"
    return f"For later files, set {settings} under {section} in meterlake.toml."


class _Row(NamedTuple):
    point: int
    time: int
    value: float
    cells: dict[str, str]
    """Its cells in the columns that the mapping leaves unused."""


def explain(repeats: Repeats, sheets: list[ReadSheet], mapping: Mapping) -> Collision | None:
    """Return the `Collision` that explains `repeats`, or None if they are only corrections and copies."""
    sample, layout = repeats.sample, sheets[0].layout
    has_ids = any(_names_a_series(name) for one in sheets for name in _unused_columns(one.layout))
    if not (repeats.rows_lost or repeats.mixed_areas or has_ids):
        return None
    cells = _unused_cells(sheets, sample["line"])
    values = zip(sample.code.tolist(), sample.time.tolist(), sample["value"].tolist(), strict=True)
    rows = [_Row(*row, cells[line]) for row, line in zip(values, sample["line"].tolist(), strict=True)]
    names = dict.fromkeys(name for row in rows for name in row.cells)
    labels = [name for name in names if _is_label(name, rows)]
    ids = [name for name in labels if _names_a_series(name)]
    if not repeats.systematic:
        labels = [name for name in labels if not _REVISION.search(fold(name))]
    columns = _telling_columns(rows, labels, ids)
    if not repeats.systematic and not (columns and repeats.rows_lost > FEW_CORRECTIONS):
        columns = _telling_columns(rows, ids, ids, must_explain_all=False)
    if not columns and repeats.mixed_areas and layout.area is not None:
        area = _reference(layout, layout.area)
        cause = f"The rows of {keyset.label(repeats.mixed_areas)} alternate between areas"
        return Collision(cause, "", _separate([area]), _with_columns(mapping, layout, [area], rows))
    if not columns and not repeats.systematic:
        return None
    first, second = _example(rows, columns)
    when = to_datetime(rows[first].time, layout.zone)
    point = keyset.label(sample.keys[rows[first].point].as_py())
    cause = f"It holds several series under one point: {point} has more than one row for {when:%Y-%m-%d %H:%M:%S}"
    if repeats.rows_lost:
        cause += f", and {repeats.rows_lost:,} row(s) in all give way to another"
    place = " and ".join(_place(sheets, int(sample["line"][at])) for at in (first, second))
    if not columns:
        return Collision(cause, place, _without_column(repeats, layout), None)
    return Collision(cause, place, _separate(columns), _with_columns(mapping, layout, columns, rows))


def _separate(columns: list[str]) -> str:
    named = " and ".join("the sheet's name" if name == SHEET_NAME else f'the column "{name}"' for name in columns)
    return f"The rows are told apart by {named}. To load them all:"


def _place(sheets: list[ReadSheet], line: int) -> str:
    if not sheets[-1].line_offset:
        return f"line {line}"
    sheet, _, offset = next(one for one in reversed(sheets) if one.line_offset <= line)
    return f'line {line - offset} of sheet "{sheet.name}"'


def _example(rows: list[_Row], columns: list[str]) -> tuple[int, int]:
    """The positions of two rows of one point and instant that differ."""
    for at in range(1, len(rows)):
        one, other = rows[at - 1], rows[at]
        differ = _label(one, columns) != _label(other, columns) if columns else one.value != other.value
        if differ and (one.point, one.time) == (other.point, other.time):
            return at - 1, at
    return 0, 1


def _reference(layout: Layout, column: int) -> str:
    """What an option calls a column: its header, or its number if that is missing or not unique."""
    name = layout.names[column].strip() if column < len(layout.names) else ""
    return name if name and list(map(fold, layout.names)).count(fold(name)) == 1 else str(column + 1)


def _unused_columns(layout: Layout) -> dict[str, int]:
    used = {
        *layout.time,
        layout.period,
        *layout.id_parts,
        *(part for one in layout.series for part in (one.column, one.quality)),
    }
    return {_reference(layout, column): column for column in range(layout.width) if column not in used}


def _unused_cells(sheets: list[ReadSheet], lines: np.ndarray) -> dict[int, dict[str, str]]:
    """Read `sheets` again, and return the cells of `lines` in the columns that the mapping does not use.

    Only a file with repeated rows pays for this second read.
    """
    found: dict[int, dict[str, str]] = defaultdict(dict)
    wanted = np.unique(lines)
    for sheet, layout, offset in sheets:
        unused = _unused_columns(layout)
        for load in layout.blocks(sheet) if unused or len(sheets) > 1 else ():
            if len(found) == len(wanted):
                break
            block = load()
            at = np.flatnonzero(np.isin(block.lines + offset, wanted))
            texts = {name: block.columns[one].take(at).cast(pa.string()).to_pylist() for name, one in unused.items()}
            for index, line in enumerate((block.lines[at] + offset).tolist()):
                found[line] = {name: (column[index] or "").strip() for name, column in texts.items()}
                found[line][SHEET_NAME] = sheet.name
            offset += block.span
    return found


def _label(row: _Row, columns: Sequence[str]) -> tuple[str, ...]:
    return tuple(row.cells.get(name, "") for name in columns)


def _texts(name: str, rows: list[_Row]) -> set[str]:
    return {row.cells.get(name, "") for row in rows}


def _names_a_series(name: str) -> bool:
    return any(kind.fullmatch(fold(name)) for kind in (_BUILDING, _METER, _PLACE, _FUNCID, _CHANNEL))


def _is_clock(name: str, rows: list[_Row]) -> bool:
    return bool(rows) and all(re.fullmatch(r"(?i)\d\d?:\d\d(:\d\d)?( ?[ap]m)?", text) for text in _texts(name, rows))


def _is_label(name: str, rows: list[_Row]) -> bool:
    """Whether a column could name series: its texts recur from instant to instant."""
    texts = _texts(name, rows)
    if len(texts - {""} if _names_a_series(name) and len(rows) <= 2 * FEW_CORRECTIONS else texts) < 2:
        return False  # a correction may well leave such a cell empty
    if _names_a_series(name) or name == SHEET_NAME or _is_clock(name, rows):
        return True
    if _PART_OF_TIME.fullmatch(fold(name)) or {text.lower() for text in texts} <= {"am", "pm"}:
        return False
    if 2 * len(texts) > len(rows) and all(map(is_number, texts)):
        return False
    most_at_once: dict[int, int] = defaultdict(int)
    for (point, _), count in Counter((row.point, row.time) for row in rows).items():
        most_at_once[point] = max(most_at_once[point], count)
    return len({(row.point, row.cells.get(name)) for row in rows}) <= LABEL_SLACK * sum(most_at_once.values())


def _telling_columns(rows: list[_Row], labels: list[str], ids: list[str], must_explain_all: bool = True) -> list[str]:
    """Choose, greedily, few columns of `labels` that tell apart the `rows` of each point and instant.

    Rows that differ in a column of `ids` must be told apart even if their values agree. With `must_explain_all`, the
    result is empty if too many conflicts remain.
    """
    contents = [(row.value, _label(row, ids)) for row in rows]

    def clashes(columns: list[str]) -> int:
        keys = [(row.point, row.time, _label(row, columns)) for row in rows]
        return len(set(zip(keys, contents, strict=True))) - len(set(keys))

    chosen: list[str] = []
    left = at_first = clashes([])
    # Among equals, the first is taken.
    candidates = sorted(labels, key=lambda name: (name not in ids, bool(_REVISION.search(fold(name)))))
    while left and candidates:
        counts = {name: clashes([*chosen, name]) for name in candidates}
        best = min(counts, key=counts.__getitem__)
        only_parts_corrections = chosen and best not in ids and left <= FEW_CORRECTIONS and left < at_first / 10
        if counts[best] == left or only_parts_corrections:
            break
        chosen.append(best)
        candidates.remove(best)
        left = counts[best]
    is_explained = left <= max(UNEXPLAINED_SHARE * at_first, min(FEW_CORRECTIONS, at_first / 4))
    return chosen if is_explained or not must_explain_all else []


def _with_columns(mapping: Mapping, layout: Layout, columns: list[str], rows: list[_Row]) -> Mapping:
    """Return `mapping` with each of `columns` added as a part of the time, the building, the meter or the funcid."""
    for name in columns:
        header = fold(name)
        has_no_meter = mapping.time and not (mapping.meter or mapping.meter_id or mapping.wide == "meters")
        has_no_funcid = (
            len(layout.series) == 1 and not mapping.funcid and not re.search("=[^:]", "".join(mapping.value))
        )
        if len(mapping.time) == 1 and _is_clock(name, rows):
            mapping = replace(mapping, time=(*mapping.time, name))
        elif _BUILDING.fullmatch(header) and isinstance(layout.building, str) and not mapping.building_column:
            mapping = replace(mapping, building="", building_column=name)
        elif (_METER.fullmatch(header) or header == "id") and has_no_meter:
            mapping = replace(mapping, meter=name)
        elif _FUNCID.fullmatch(header) and mapping.time and has_no_funcid:
            mapping = replace(mapping, funcid=name)
        elif name == SHEET_NAME or any(kind.fullmatch(header) for kind in (_BUILDING, _METER, _PLACE)):
            mapping = replace(mapping, meter_suffix=(*mapping.meter_suffix, name))
        else:
            mapping = replace(mapping, funcid_suffix=(*mapping.funcid_suffix, name))
    return mapping


def _without_column(repeats: Repeats, layout: Layout) -> str:
    """Return advice for `repeats` that no column explains, with the likely cause judged from the repeated times."""
    sample = repeats.sample
    clocks = {to_datetime(time, layout.zone).time() for time in np.unique(sample.time).tolist()}
    rows_per_instant = len(sample) / len(run_starts(sample.code, sample.time))
    if len(clocks) == 1 and not min(clocks).hour and rows_per_instant > 2:
        likely = "Its times are dates without a time of day. Export it with times, or give a second --time."
    elif len(clocks) > 1 and {1, 12} <= {clock.hour for clock in clocks} <= set(range(1, 13)):
        likely = "Its times look like a 12-hour clock without AM and PM. Export it with a 24-hour clock."
    else:
        likely = (
            "If it has one series after another, add a column that names them, or put each in a file of its own "
            "with its own meter or funcid. If its times lack the hour or AM and PM, export it with whole times."
        )
    return f"No column tells the rows apart. {likely}"
