"""What every format is read into: a sheet of text cells, handed over in blocks."""

import datetime as dt
import json
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from meterlake.core.json import Json
from meterlake.formats.reasons import Reason
from meterlake.frames.arrays import Array
from meterlake.frames.rows import TEXT

HEAD_ROWS = 100
"""How far down a header is looked for."""
BLOCK_ROWS = 200_000

Line = tuple[int, Sequence[str]]
"""A line's number and its cells."""


class Broken(NamedTuple):
    line: int
    reason: Reason
    detail: str
    raw: str


class Decimals(NamedTuple):
    """The numbers of a text column's plain decimals, which the scanner reads as it passes them."""

    values: Array
    """NaN for each other cell."""
    marks: frozenset[str]
    """The decimal marks among them."""


@dataclass
class Block:
    columns: list[pa.Array]
    """Text, plain or dictionary-encoded; formats with types may hand over numbers and timestamps."""
    lines: Array
    broken: list[Broken] = field(default_factory=list)
    span: int = 0
    """Added to the line numbers of the blocks after it, in formats that number each block from 1."""
    separator: str = ","
    short: dict[int, int] = field(default_factory=dict)
    """In delimited text, the number of cells on each line that was filled up with empty ones."""
    passed_over: int = 0
    """Lines that the format has for other things than rows, such as comments."""
    decimals: dict[int, Decimals] = field(default_factory=dict)

    def raw(self, rows: Array) -> list[str]:
        cells = zip(*(column.take(rows).to_pylist() for column in self.columns), strict=True)
        return [self.separator.join("" if cell is None else str(cell) for cell in row) for row in cells]

    def take(self, rows: Array) -> "Block":
        columns = [column.take(rows) for column in self.columns]
        decimals = {at: one._replace(values=one.values[rows]) for at, one in self.decimals.items()}
        return replace(self, columns=columns, lines=self.lines[rows], decimals=decimals)


Loader = Callable[[], Block]
"""Parses one block. It is a picklable function, so that a worker does the parsing."""


@dataclass
class Sheet:
    format: str
    head: list[Line]
    """Its first lines that are not blank, header included."""
    blocks: Callable[[int, int, frozenset[int]], Iterator[Loader]]
    """Given the first data line, the number of columns and those with many distinct values, its blocks."""
    name: str = ""
    declared: int | None = None
    miscount: str = ""
    """Says which count in the file is wrong, where the format counts something other than rows."""
    decimal: str = ""
    """The decimal mark to assume where a number could be read either way."""
    named: bool = False
    """Whether the format itself names the columns. The names are then the head's first row, as line 0."""
    head_is_all: bool = False
    passed_over: int = 0
    """Lines that are not blank, and that neither the head nor any block has."""
    defaults: dict[str, Json] = field(default_factory=dict)
    """Mapping options that the format itself fixes."""
    units: dict[str, str] = field(default_factory=dict)
    """The unit of each funcid, where the file says."""
    interval_seconds: int = 0
    """The length of every reading, where the format states one. `time_end` in `defaults` gives each row its own."""
    issued_column: str = ""
    """The column that says when each row was issued. That decides between versions, in place of the file's arrival."""
    unmerged: "Callable[[Collection[int]], Sheet] | None" = None
    """Set if the sheet has merged cells. See `with_values_in`."""

    def with_values_in(self, columns: Collection[int]) -> "Sheet":
        """The sheet with each merged cell repeated in all its rows, except in these columns, where it counts once."""
        return self.unmerged(columns) if self.unmerged else self


def from_lines(rows: Sequence[Line], width: int, separator: str = ",", exact: bool = False) -> Block:
    """A block from rows of cells. Missing cells at a row's end count as empty unless `exact`; extra ones break it."""
    good, lines, broken = [], [], []
    for line, cells in rows:
        if not any(map(str.strip, cells)):
            continue
        if len(cells) == width:
            good.append(cells)
        elif any(map(str.strip, cells[width:])) or (exact and len(cells) < width):
            detail = f"{len(cells)} fields where {width} are expected"
            broken.append(Broken(line, Reason.FIELD_COUNT, detail, separator.join(cells)))
            continue
        else:
            good.append([*cells[:width], *[""] * (width - len(cells))])
        lines.append(line)
    in_order = list(chain.from_iterable(good))
    columns = [pa.array(in_order[at::width], pa.string()) for at in range(width)]
    return Block(columns, np.array(lines, np.int64), broken, separator=separator)


def of_lines(format: str, lines: Callable[[], Iterable[Line]], **facts: Any) -> Sheet:
    """A sheet over a function that reads the rows afresh each time."""

    def blocks(first: int, width: int, _: frozenset[int]) -> Iterator[Loader]:
        rows = (row for row in lines() if row[0] >= first)
        while batch := list(islice(rows, BLOCK_ROWS)):
            yield partial(from_lines, batch, width)

    head = list(islice((row for row in lines() if any(cell.strip() for cell in row[1])), HEAD_ROWS))
    return Sheet(format, head, blocks, decimal=".", head_is_all=len(head) < HEAD_ROWS, **facts)


def typed_column(values: Sequence[Any]) -> pa.Array:
    """Cells that are all text or all numbers as they are, and any mixture as text."""
    with suppress(pa.ArrowException, OverflowError, TypeError):
        if (column := pa.array(values)).type in (pa.string(), pa.int64(), pa.float64()):
            return column
    return pa.array(map(cell_text, values), pa.string(), size=len(values))


def of_records(
    format: str, name: str, names: list[str], rows: list[Sequence[Any]], lines: Sequence[int], **facts: Any
) -> Sheet:
    """A sheet over rows in memory that are all as long as `names`."""

    def block(begin: int, end: int) -> Block:
        return Block([typed_column(cells) for cells in zip(*rows[begin:end], strict=True)], np.array(lines[begin:end]))

    def blocks(first: int, *_: object) -> Iterator[Loader]:
        for begin in range(bisect_left(lines, first), len(rows), BLOCK_ROWS):
            yield partial(held, block(begin, begin + BLOCK_ROWS))

    head = [(line, list(map(cell_text, row))) for line, row in zip(lines[:HEAD_ROWS], rows, strict=False)]
    whole = len(rows) <= HEAD_ROWS
    return Sheet(format, [(0, names), *head], blocks, name, decimal=".", head_is_all=whole, named=True, **facts)


def held(block: Block) -> Block:
    return block


def cell_text(value: Any) -> str:
    """A typed cell as text. A fraction gets an exponent, which reads the same under any decimal mark.

    >>> [cell_text(value) for value in (1.5, 12.0, None, True, dt.date(2024, 3, 4))]
    ['1.5e0', '12', '', 'true', '2024-03-04']
    """
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        text = str(int(value)) if value.is_integer() and abs(value) < 1e15 else repr(value)
        return f"{text}e0" if "." in text and "e" not in text else text
    if isinstance(value, dt.timedelta):
        seconds = round(value.total_seconds())
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def distinct(column: pa.Array) -> tuple[pa.Array, Array]:
    """A column's distinct texts, and each row's position among them."""
    if column.type != TEXT or column.null_count:
        column = column.cast(pa.string()).fill_null("").dictionary_encode()
    return column.dictionary, column.indices.to_numpy()
