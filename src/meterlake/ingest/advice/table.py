"""Profiles a sheet that has no mapping: finds its header, the lines above that, and what each column holds."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.config.mapping import Mapping
from meterlake.formats import header as headers
from meterlake.formats import interval_ends, numbers, times
from meterlake.formats.sheet import HEAD_ROWS, Block, Line, Sheet, distinct
from meterlake.frames.arrays import Array
from meterlake.ingest.advice import stated, trial
from meterlake.ingest.advice.vocabulary import DATE_PARTS, Words

_CELLS_JUDGED = 12
"""How many cells, spread evenly over a column, are sampled to tell what the column holds."""
_HEADER_ROWS = 3
"""How many rows above the header are searched for the name of a group of columns."""


def _start_of(cell: str) -> str:
    """Return the start of the period that `cell` holds, or `cell` itself if it holds no period."""
    return (interval_ends.split_period(cell) or (cell,))[0]


def is_clock(cell: str) -> bool:
    return bool(cell.strip()) and times.read_clock(_start_of(cell))[0] != times.UNREADABLE


@lru_cache(maxsize=4096)
def is_time(cell: str) -> bool:
    return bool(re.search(r"\d.*\d", cell)) and headers.is_time(_start_of(cell))


def _is_long_id(cell: str) -> bool:
    return bool(re.fullmatch(r"\d{10,}", cell.strip()))


def _is_plain_number(cell: str) -> bool:
    """Whether `cell` is a number, and not a date such as 14.03.24 or an OBIS code such as 1.8.0."""
    return headers.is_number(cell) and not re.match(r"\s*\d+\.\d\d?\.\d", cell)


@dataclass(eq=False)
class Column:
    """One column of a sheet: its header, and its sampled cells as distinct `texts` with a code for each row."""

    index: int
    name: str
    reference: str
    """How an option refers to the column: by its header, or else by its number."""
    context: str
    """Its cells in the other rows of the header, such as a group's name or a unit."""
    texts: pa.Array
    """Its distinct cells, trimmed."""
    codes: Array
    """Each row's position among the texts."""

    def says(self, words: Words) -> bool:
        """Whether the column's header contains one of `words`."""
        return self.name in words

    @property
    def title(self) -> str:
        return f'"{self.name}"' if self.name else f"column {self.index + 1}"

    @cached_property
    def filled(self) -> pa.Array:
        """Its distinct cells that are not empty."""
        return self.texts.filter(~numbers.is_empty(self.texts))

    @cached_property
    def examples(self) -> list[str]:
        rows = self.codes[~numbers.is_empty(self.texts)[self.codes]]
        picks = np.linspace(0, len(rows) - 1, min(len(rows), _CELLS_JUDGED)).astype(int)
        return list(self.texts.take(rows[picks]).to_pylist())

    def mostly(self, test: Callable[[str], object]) -> bool:
        """Whether `test` is true of more than half of the column's `examples`."""
        return 2 * sum(bool(test(cell)) for cell in self.examples) > len(self.examples)

    @cached_property
    def unit_behind(self) -> str:
        """The unit that the column's cells write after their numbers, as in `12 kWh`; empty if they write none."""
        behind = numbers.unit_of(pa.array(self.examples, pa.string()))
        return behind if stated.unit_in(behind) else ""

    @cached_property
    def holds_periods(self) -> bool:
        return interval_ends.holds_periods(self.texts[:HEAD_ROWS].to_pylist())

    @cached_property
    def starts(self) -> pa.Array:
        """Its texts, with each whole period cut to its start."""
        return pa.array(map(_start_of, self.texts.to_pylist()), pa.string()) if self.holds_periods else self.texts

    @cached_property
    def is_numeric(self) -> bool:
        return self.mostly(_is_plain_number) or bool(self.unit_behind and not self.mostly(is_clock))

    def numbers(self, decimal: str) -> Array:
        """Each row's number, or NaN."""
        return numbers.read(self.texts, numbers.Style(decimal or ".", self.unit_behind))[0][self.codes]


@dataclass
class Table:
    sheet: Sheet
    columns: list[Column]
    """The sheet's columns, without the empty ones."""
    above: list[Sequence[str]]
    """The rows above the header."""
    rows: int

    def stated(self, words: Words) -> Iterator[str]:
        """Yield the values that the rows above the header give for a label in `words`: the text after or below it."""
        for cells, below in zip(self.above, [*self.above[1:], []], strict=False):
            is_row_of_labels = headers.filled_width(cells) > 2 and len(below) >= headers.filled_width(cells)
            for at, cell in enumerate(cells):
                label, _, rest = cell.replace("：", ":").partition(":")
                if label in words:
                    beside = below[at : at + 1] if is_row_of_labels else cells[at + 1 : at + 3]
                    yield from [text.strip() for text in (rest, *beside) if text.strip()][:1]


def _header(sheet: Sheet) -> tuple[headers.Header, int]:
    """Return the header of `sheet` and the number of its first line of data.

    Lines of metadata may have dates too, but not in the column where the data has them.
    """
    if sheet.named:
        return headers.of(sheet), 1

    def shape(cells: Sequence[str]) -> int | None:
        timed = [at for at, cell in enumerate(cells[:12]) if is_time(cell)]
        spelled = [at for at in timed if not _is_plain_number(cells[at])]
        has_more = any(headers.is_number(cell) for at, cell in enumerate(cells) if at not in (spelled or timed)[:1])
        return (spelled or timed)[0] if timed and (has_more or len(cells) == usual_width) else None

    head = sheet.head[:50]
    usual_width = Counter(len(cells) for _, cells in sheet.head).most_common(1)[0][0]
    shapes = [shape(cells) for _, cells in head]
    usual = Counter(one for one in reversed(shapes) if one is not None).most_common(1)
    for line, cells in head:
        parts = DATE_PARTS if usual else DATE_PARTS[:2]  # with no dates below, a year and a month will do
        if not any(map(headers.is_number, cells)) and all(any(cell in part for cell in cells) for part in parts):
            return headers.Header(list(cells), line), line + 1  # no single cell of its rows has to hold a whole time
    if not usual:
        header = headers.of(sheet)
        return header, header.line + 1
    column = usual[0][0]
    first = shapes.index(column)
    # Long meter numbers in a header could be read as Unix times, but are not times.
    dated = (at for at in range(first) if (timed := shapes[at]) is not None and not _is_long_id(head[at][1][timed]))
    cut = max(dated, default=-1) + 1
    starts: list[Line] = [(line, list(map(_start_of, cells))) for line, cells in sheet.head[cut:]]
    header = headers.above_data(starts, column)
    names = next((list(cells) for line, cells in head if line == header.line and any(header.names)), [])
    header = headers.Header([*names, *header.names[len(names) :]], header.line)
    data = (line for (line, _), one in zip(head, shapes, strict=True) if line > header.line and one == column)
    return header, next(data, header.line + 1)


def _reference(header: headers.Header, index: int) -> str:
    """Return how an option names the column `index`: by its header, or by its number if that would be misread."""
    is_misread = re.search(r"[=*\n]|\.\.|^\s*[-\d]", header.names[index])
    return header.number(index) if is_misread else header.reference(index)


def _filled_right(cells: Sequence[str], width: int) -> list[str]:
    """Fill each empty one of `cells` from its left, since a group's name stands above its first column only."""
    filled = [""]
    for cell in [*cells, *[""] * width][:width]:
        filled.append(cell.strip() or filled[-1])
    return filled[1:]


def _wanted(block: Block, header: headers.Header, given: Mapping) -> Block:
    """Return the rows of `block` that meet every --where in `given`."""
    for reference, sign, text in given.conditions:
        cells = pc.utf8_trim_whitespace(block.columns[header.column(reference)].cast(pa.string()).fill_null(""))
        is_equal = pc.equal(pc.utf8_lower(cells), text.strip().lower()).to_numpy(zero_copy_only=False)
        block = block.take(np.flatnonzero(is_equal == (sign == "=")))
    return block


def read(sheet: Sheet, given: Mapping) -> Table:
    """Profile the first rows of `sheet` that meet the filters in `given`, and return them as a `Table`."""
    header, first = _header(sheet)
    widths = Counter(len(cells) for line, cells in sheet.head if line >= first).most_common(1)
    width = max(headers.filled_width(header.names), widths[0][0] if widths else 1)
    names = [*header.names, *[""] * width][:width]
    blocks = trial.sample(sheet.blocks(first, width, frozenset()))[0]
    named = headers.Header(names, header.line)
    if all(named.find(reference) is not None for reference, *_ in given.conditions):
        wanted = [_wanted(block, named, given) for block in blocks]
        # The trial reports it if no row is left.
        blocks = wanted if any(len(block.lines) for block in wanted) else blocks
    above = [cells for line, cells in sheet.head if line < header.line]
    beside = [cells for line, cells in sheet.head if header.line < line < first]
    groups = [cells for cells in above[-_HEADER_ROWS:] if headers.filled_width(cells) > 2 and not cells[0].strip()]
    beside += [_filled_right(cells, width) for cells in groups]
    columns = []
    for index, name in enumerate(names if blocks else ()):
        cells = pa.concat_arrays([block.columns[index].cast(pa.string()) for block in blocks])
        is_typed = any(pa.types.is_floating(block.columns[index].type) for block in blocks)
        if is_typed:  # an exponent reads the same under either decimal mark
            cells = pc.replace_substring_regex(cells, r"^(-?\d+\.\d+)$", r"\1e0")
        texts, codes = distinct(pc.utf8_trim_whitespace(cells))
        context = " ".join(row[index].strip() for row in beside if index < len(row)).strip()
        columns.append(Column(index, " ".join(name.split()), _reference(named, index), context, texts, codes))
    rows = sum(len(block.lines) for block in blocks)
    return Table(sheet, [column for column in columns if len(column.filled)], above, rows)
