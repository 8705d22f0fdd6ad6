"""Delimited text in blocks.

There are two readers. The careful one, on the csv module, says what any text means, and reads small inputs. The
compiled scanner splits the ordinary lines of large ones, and leaves it the others.
"""

import csv
import io
import mmap
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from meterlake.formats import limits, scanner
from meterlake.formats.sheet import Block, Decimals, Line

BLOCK_BYTES = 24 * 1024**2
_SMALL_BYTES = 16 * 1024
_ONE_BLOCK_BYTES = 2 * 1024**2
_HUGE_BYTES = 1024**3
SCAN_BYTES = 4 * 1024**2
"""The careful reader takes as long for this much as loading the scanner does. A process loads it for a file of this
size, or once smaller ones add up to it."""
_CAREFUL_BYTES = 2 * 1024**2
"""The careful reader needs twenty times the memory of its text, so it gets no more than about this at a time."""
_ODD_QUOTES = re.compile(rb'"(?<!"")(?:"")*+(?!")')
"""An odd number of quotes in a row. An even number neither opens a cell nor closes one."""
_MOST_CELLS_WITH_LINES = 200
"""A row with more cells that span lines counts as too long a line."""
_bytes_read = 0

csv.field_size_limit(limits.LINE_BYTES)


@dataclass(frozen=True)
class Span:
    """Whole lines of a file. They are read where they are parsed, unless they must travel to another machine."""

    path: Path
    begin: int
    end: int

    def __call__(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.begin)
            return file.read(self.end - self.begin)

    def padded(self) -> bytes | memoryview:
        """With the bytes after it that the scanner needs. Where the file has them, it is mapped and not copied."""
        if (end := self.end + scanner.PADDING) > self.path.stat().st_size:
            return _padded(self())
        skipped = self.begin - self.begin % mmap.ALLOCATIONGRANULARITY
        with self.path.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), end - skipped, prot=mmap.PROT_READ, offset=skipped)
        return memoryview(mapped)[self.begin - skipped :]

    def __reduce__(self) -> tuple[Callable[..., Callable[[], bytes]], tuple[bytes]]:
        return _held, (self(),)


def _held(data: bytes) -> Callable[[], bytes]:
    return lambda: data


def _padded(data: bytes) -> bytes:
    return data + b"\n" * scanner.PADDING


def _is_in_quotes(data: bytes, at: int, separator: str) -> bool:
    """Whether a place may lie within a quoted cell. The nearest quotes before it nearly always tell.

    Quotes in the middle or at the end of a cell leave none open. Those at a cell's start open it, unless the cell also
    ends there: then they close one that is open, and otherwise open one.
    """
    edges, is_turned = f"{separator}\r\n".encode(), False
    last = data.rfind(b'"', 0, at) + 1
    for quotes in _ODD_QUOTES.finditer(data[:last][::-1]):
        begin, end = last - quotes.end(), last - quotes.start()
        while begin and data[begin - 1 : begin] == b" " != separator.encode():
            begin -= 1
        if begin and data[begin - 1] not in edges:
            return is_turned
        if data[end] not in edges:
            return not is_turned
        is_turned = not is_turned
    return is_turned


def cut_after(data: bytes, position: int, separator: str = "") -> int:
    """Where the first row ends that ends at or after a position, or -1. With a separator, cells may be quoted."""
    end = data.find(b"\n", position)
    for _ in range(_MOST_CELLS_WITH_LINES):
        if end < 0:
            break
        is_open = separator and _is_in_quotes(data, end, separator)
        closing = _ODD_QUOTES.search(data, end, end + limits.LINE_BYTES) if is_open else None
        # A quote is a stray one unless the next ends its cell, within the limit of a cell's length.
        if not closing or data[closing.end() : closing.end() + 1] not in f"{separator}\r\n".encode():
            return end + 1
        end = data.find(b"\n", closing.end())
    return -1


def spans(path: Path, begin: int, separator: str = "") -> Iterator[Span]:
    """Cut a file from an offset into an even number of blocks of whole rows. With a separator, cells may be quoted."""
    size = path.stat().st_size
    # A huge file has many points, and each block pays for sorting their ids.
    block = BLOCK_BYTES * (2 if size > _HUGE_BYTES else 1)
    count = 1 if size - begin < _ONE_BLOCK_BYTES else 2 * -((size - begin) // (-2 * block))
    step = (size - begin) // count + 1
    while begin < size:
        end = size
        if begin + step < size:
            start = max(begin, begin + step - limits.LINE_BYTES) if separator else begin + step
            data = Span(path, start, min(begin + step + limits.LINE_BYTES * (3 if separator else 1), size))()
            cut = cut_after(data, begin + step - start, separator)
            if cut < 0 and start + len(data) < size:
                raise long_line()
            end = start + cut if cut >= 0 else size
        yield Span(path, begin, end)
        begin = end


def long_line() -> Exception:
    return limits.refuse("A line's length", "1 MB", "Check that this is a table, with line ends.")


def split_lines(text: str, separator: str, quoted: bool) -> tuple[list[Line], int]:
    """Each row's first line and cells, and the number of lines."""
    lines = io.StringIO(text, newline="").readlines()
    if max(map(len, lines), default=0) > limits.LINE_BYTES:
        raise long_line()
    if not quoted:
        return [(number, line.rstrip("\r\n").split(separator)) for number, line in enumerate(lines, 1)], len(lines)
    rows: list[Line] = []
    done = 0
    while done < len(lines):
        following = (lines[index] for index in range(done, len(lines)))
        reader = csv.reader(following, delimiter=separator, skipinitialspace=True, strict=True)
        start = done
        try:
            for cells in reader:
                rows.append((done + 1, cells))
                done = start + reader.line_num
        except csv.Error:
            # A stray quote must not swallow the rows after it: this line is taken alone.
            alone = csv.reader([lines[done].rstrip("\r\n").replace("\0", "")], delimiter=separator)
            rows.append((done + 1, next(alone, [])))
            done += 1
    return rows, len(lines)


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoted: bool
    width: int
    varied: frozenset[int]
    """Columns with too many distinct values to gain from a dictionary."""
    decode: Callable[[list[pa.Array]], list[pa.Array] | None]
    """Turns regular lines' byte columns into text, or gives None if the lines need a closer look."""
    closely: Callable[[bytes, "Dialect"], Block]


def load_scanner_for(path: Path) -> None:
    """Load it ahead of need, if the file is large and begins like delimited text, and not like JSON or XML."""
    if path.stat().st_size >= SCAN_BYTES:
        with path.open("rb") as file:
            start = file.read(_SMALL_BYTES)
        if b"\n" in start and b"\0" not in start and not start.lstrip().startswith((b"{", b"[", b"<?")):
            scanner.is_ready()


def parse(read: Callable[[], bytes], dialect: Dialect, first_line: int = 1) -> Block:
    global _bytes_read
    if isinstance(read, Span):
        data, file_size = read.padded(), read.path.stat().st_size
    else:
        data, file_size = _padded(read()), 0
    _bytes_read += len(data)
    blocks, done = [], first_line - 1
    for block in _pieces(data, dialect, max(file_size, _bytes_read) >= SCAN_BYTES):
        blocks.append(_shift(block, done))
        done = block.span
    return join(blocks, dialect, done)


def _pieces(padded: bytes | memoryview, dialect: Dialect, is_much: bool) -> Iterator[Block]:
    """Text that the scanner gives up on is cut smaller, so that the careful reader gets little more than it must."""
    size = len(padded) - scanner.PADDING
    may_scan = is_much and size >= min(_SMALL_BYTES // 2, SCAN_BYTES) and scanner.is_ready()
    if may_scan and (block := _scanned(padded, dialect)):
        yield block
        return
    data = bytes(padded[:size])
    if size <= (2 * _SMALL_BYTES if may_scan else _CAREFUL_BYTES):
        yield dialect.closely(data, dialect)
        return
    begin, step = 0, max(size // 16, _SMALL_BYTES)
    while begin < size:
        cut = cut_after(data[begin : begin + step + 2 * limits.LINE_BYTES], step, dialect.separator * dialect.quoted)
        piece = data[begin : begin + cut if cut > 0 else size]
        yield from _pieces(_padded(piece), dialect, is_much) if len(piece) < size else [dialect.closely(piece, dialect)]
        begin += len(piece)


def _scanned(data: bytes | memoryview, dialect: Dialect) -> Block | None:
    found = scanner.scan(data, dialect.separator, dialect.quoted, dialect.width, dialect.varied)
    if not found or not (columns := dialect.decode(found.columns)):
        return None
    numbers, count = found.doubted[:, 0], len(columns[0]) + len(found.doubted)
    regular = Block(columns, np.arange(1, count + 1), [], count, dialect.separator, decimals=found.decimals)
    if not len(numbers):
        return regular
    end = len(data) - scanner.PADDING
    odd = dialect.closely(
        b"".join(data[begin : min(until, end)] for _, begin, until in found.doubted.tolist()), dialect
    )
    odd.lines, regular.lines = numbers[odd.lines - 1], np.delete(regular.lines, numbers - 1)
    odd.broken = [row._replace(line=int(numbers[row.line - 1])) for row in odd.broken]
    odd.short = {int(numbers[line - 1]): cells for line, cells in odd.short.items()}
    both = join([regular, odd], dialect, count)
    return both.take(np.argsort(both.lines, kind="stable")) if len(odd.lines) else both


def _shift(block: Block, lines: int) -> Block:
    if lines:
        block.lines = block.lines + lines
        block.broken = [row._replace(line=row.line + lines) for row in block.broken]
        block.short = {line + lines: cells for line, cells in block.short.items()}
        block.span += lines
    return block


def _joined(pieces: Sequence[pa.Array]) -> pa.Array:
    """In the form of the longest: a few odd lines must not undo the dictionary of many."""
    if pa.types.is_dictionary(max(pieces, key=len).type):
        return pa.concat_arrays([piece.dictionary_encode() for piece in pieces])
    return pa.concat_arrays([piece.cast(pa.string()) for piece in pieces])


def _joined_decimals(blocks: list[Block], column: int) -> Decimals:
    parts = [block.decimals.get(column) or Decimals(np.full(len(block.lines), np.nan), frozenset()) for block in blocks]
    return Decimals(np.concatenate([part.values for part in parts]), frozenset().union(*(part.marks for part in parts)))


def join(blocks: list[Block], dialect: Dialect, span: int) -> Block:
    """One block from several whose lines are already numbered alike."""
    filled = [block for block in blocks if len(block.lines)] or blocks[:1]
    columns, lines, decimals = filled[0].columns, filled[0].lines, filled[0].decimals
    if len(filled) > 1:
        columns = [_joined(part) for part in zip(*(block.columns for block in filled), strict=True)]
        lines = np.concatenate([block.lines for block in filled])
        decimals = {at: _joined_decimals(filled, at) for at in {at for block in filled for at in block.decimals}}
    broken = [row for block in blocks for row in block.broken]
    short = {line: cells for block in blocks for line, cells in block.short.items()}
    passed_over = sum(block.passed_over for block in blocks)
    return Block(columns, lines, broken, span, dialect.separator, short, passed_over, decimals)


def values_of(column: pa.Array) -> pa.Array:
    """A column's values; of a dictionary, the distinct ones only."""
    return column.dictionary if pa.types.is_dictionary(column.type) else column


def with_values(column: pa.Array, values: pa.Array) -> pa.Array:
    """The column with others in place of its `values_of`."""
    encoded = pa.types.is_dictionary(column.type)
    return pa.DictionaryArray.from_arrays(column.indices, values, safe=False) if encoded else values


def with_line_feeds(path: Path, scratch: Callable[[], Path]) -> Path:
    """The file, or a copy with \\n for line ends if it has only \\r, since blocks are cut at \\n."""
    with path.open("rb") as file:
        chunk = file.read(64 * 1024)
        if b"\n" in chunk or b"\r" not in chunk[:-1]:
            return path
        with (copy := scratch()).open("wb") as target:
            while chunk:
                target.write(chunk.replace(b"\r", b"\n"))
                chunk = file.read(limits.LINE_BYTES)
    return copy


def head_bytes(path: Path) -> bytes:
    """The file's first whole lines, enough to find a header in."""
    with path.open("rb") as file:
        data = file.read(32 * 1024)
        if data.count(b"\n") < 20:
            data += file.read(2 * limits.LINE_BYTES)
        if not file.read(1):
            return data
    cut = max(data.rfind(b"\n"), data.rfind(b"\r"))
    if cut < 0:
        raise long_line()
    return data[: cut + 1]


def offset_of(head: bytes, line: int) -> int:
    """Where a line of the head starts."""
    return sum(map(len, head.splitlines(keepends=True)[: line - 1]))
