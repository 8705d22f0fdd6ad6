"""Splits delimited text into columns in one compiled pass. It gives up on whatever is not ordinary.

A column of ids or times comes out as codes, so that each distinct cell is converted once. Any other comes out as text,
with the number of each cell that is a plain decimal. Senders repeat themselves, so a cell is first compared with the
value that came after its predecessor the last time, and is looked up by hash only if it differs. Text is read in words
of eight bytes.
"""

import sys
from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from meterlake.core.compiled import Compiled
from meterlake.formats import limits
from meterlake.formats.sheet import Decimals
from meterlake.frames.arrays import Array, expand

PADDING = 24
"""So many bytes must follow the text, for the words that begin in it."""
PLAIN_SHARES = 8
"""A plain column has room for this many times its even share of the text, so that memory does not grow with width."""
BYTES_FOR_A_DOUBT = 200
"""A piece with more irregular lines than one in so many bytes is not worth scanning."""
_SAMPLE_BYTES = 64 * 1024
_LONGEST_LINE = limits.LINE_BYTES - len(b"\r\n")

_ONES = 0x0101010101010101
_HIGH_BITS = 0x8080808080808080 - 2**64
_MIX = 0x2545F4914F6CDD1D
_LINE_FEED, _RETURN, _SPACE, _QUOTE, _MINUS, _POINT, _COMMA, _ZERO = b'\n\r "-.,0'
_MARKS = {".": 1, ",": 2}
"""The bit of each decimal mark."""
_EXACT_DIGITS = 15
_POWERS_OF_TEN = np.array([10**power for power in range(_EXACT_DIGITS + 1)], float)
_TABLE_FULL, _ROWS_FULL, _TOO_IRREGULAR = -1, -2, -3
_BARE, _QUOTED, _ESCAPED, _UNCLOSED = range(4)

# The words that describe a distinct value. It is named by where they begin in `values`; 0 is a value that never fits.
_LOW, _HIGH, _LENGTH, _PLACE, _COLUMN, _CODE, _FOLLOWER, _VALUE_WORDS = range(8)
# The words that describe a column. A plain one has a `_PART`, from 1, and the `_MARKS` seen; others count codes.
_PART, _SEEN_MARKS, _COUNT, _LAST_VALUE, _COLUMN_WORDS = range(5)


def _at(index: int) -> np.uint64:
    """numba spends no test on an unsigned index, which cannot count from the end."""
    return np.uint64(index)


def _word(text: Array, at: int) -> int:
    """The compiler makes one load of this."""
    word = 0
    for byte in range(8):
        word |= np.int64(text[_at(at + byte)]) << (8 * byte)  # type: ignore[assignment]
    return word


def _first_bytes(word: int, count: int) -> int:
    return word if count >= 8 else word & ((1 << (8 * count)) - 1) if count > 0 else 0


def _is_end(byte: int, stop: int) -> bool:
    return (byte == stop) | (byte == _LINE_FEED) | (byte == _RETURN)


def _find(text: Array, at: int, stop: int) -> int:
    """The next byte that is `stop` or ends a line."""
    while True:
        word = _word(text, at)
        unlike = word ^ stop * _ONES
        # The high bit of the first byte that is `stop`, or is at most a carriage return.
        found = (((unlike - _ONES) & ~unlike) | ((word - _ONES * (_RETURN + 1)) & ~word)) & _HIGH_BITS
        if found == 0:
            at += 8
            continue
        at += ((((found & -found) >> 7) & _ONES) * 0x0001020304050607 >> 56) & 7
        if _is_end(text[_at(at)], stop):
            return at
        at += 1


def _cell(text: Array, at: int, separator: int, quoted: bool) -> tuple[int, int, int]:
    """Where a cell's content begins and ends, and its kind. A quote that does not end its cell leaves it unclosed."""
    while quoted and text[_at(at)] == _SPACE:
        at += 1
    if not quoted or text[_at(at)] != _QUOTE:
        return at, _find(text, at, separator), _BARE
    end, kind = at - 1, _BARE
    while True:
        end, kind = _find(text, end + 2, _QUOTE), _QUOTED if kind == _BARE else _ESCAPED
        if text[_at(end)] != _QUOTE:
            return at + 1, end, _UNCLOSED
        if text[_at(end + 1)] != _QUOTE:
            return at + 1, end, kind if _is_end(text[_at(end + 1)], separator) else _UNCLOSED


def _count_cells(text: Array, at: int, separator: int, quoted: bool) -> tuple[int, int]:
    """A line's cells and its end. The count is 0 if a cell has an escaped quote, and -1 if one is unclosed."""
    count, is_ordinary = 0, True
    while True:
        _, end, kind = _cell(text, at, separator, quoted)
        if kind == _UNCLOSED:
            return -1, end
        count, end, is_ordinary = count + 1, end + (kind != _BARE), is_ordinary and kind != _ESCAPED
        if text[_at(end)] != separator:
            return count * is_ordinary, end
        at = end + 1


def _begins_with(text: Array, at: int, size: int, values: Array, value: int) -> bool:
    length = values[_at(value + _LENGTH)]
    differences = _first_bytes(_word(text, at), length) ^ values[_at(value + _LOW)]
    differences |= _first_bytes(_word(text, at + 8), length - 8) ^ values[_at(value + _HIGH)]
    place, done = values[_at(value + _PLACE)], 16
    differences |= at + length > size
    while differences == 0 and done < length:
        differences = _first_bytes(_word(text, at + done) ^ _word(text, place + done), length - done)
        done += 8
    return differences == 0


def _hash(text: Array, at: int, end: int, column: int) -> int:
    mixed = column
    while at < end:
        mixed = (mixed ^ mixed >> 29 ^ _first_bytes(_word(text, at), end - at)) * _MIX
        at += 8
    return (mixed ^ mixed >> 32) * _MIX >> 32


def _decimal(text: Array, at: int, end: int) -> tuple[float, int]:
    """The number that a plain decimal such as -12.5 or 3,25 stands for, or else NaN; and its mark.

    With so few digits, both sides of the division are exact, and so the quotient is correctly rounded.
    """
    is_negative = text[_at(at)] == _MINUS
    first, whole, mark_at, mark = at + is_negative, 0, end, 0
    at = first
    while at < end:
        byte = np.int64(text[_at(at)])
        if _ZERO <= byte <= _ZERO + 9:
            whole = whole * 10 + byte - _ZERO  # type: ignore[assignment]
        elif mark == 0 and (byte == _POINT) | (byte == _COMMA) and first < at < end - 1:
            mark_at, mark = at + 1, 1 if byte == _POINT else 2
        else:
            break
        at += 1
    if at < end or not 0 < end - first - (mark != 0) <= _EXACT_DIGITS:
        return np.nan, 0
    number = whole / _POWERS_OF_TEN[_at(end - mark_at)]
    return -number if is_negative else number, mark


def _scan(
    text: Array,
    separator: int,
    quoted: bool,
    columns: Array,
    values: Array,
    table: Array,
    cells: Array,
    plain: Array,
    numbers: Array,
    doubted: Array,
) -> int:
    """Fill `cells`, a row for each column, from its second place on. Returns the number of regular lines.

    A plain column's cell is where its bytes end in its row of `plain`. Any other's is its value's code.
    `doubted` gets the number, begin and end of each irregular line.
    """
    size, width, slots = len(text) - PADDING, len(cells), len(table)
    at = rows = doubts = newest = 0
    while at < size:
        if rows == numbers.shape[1]:
            return _ROWS_FULL
        begin, is_whole, is_known_regular = at, False, False
        for column in range(width):
            own = _COLUMN_WORDS * column
            part, last = columns[_at(own + _PART)], columns[_at(own + _LAST_VALUE)]
            value = values[_at(last + _FOLLOWER)]
            end = at + values[_at(value + _LENGTH)]
            if value != 0 and _begins_with(text, at, size, values, value) and _is_end(text[_at(end)], separator):
                kind = _BARE
            else:
                at, end, kind = _cell(text, at, separator, quoted)
                if kind > _QUOTED:
                    break
                may_follow = kind == _QUOTED and values[_at(value + _LENGTH)] == end - at
                if part == 0 and not (may_follow and _begins_with(text, at, size, values, value)):
                    slot = _hash(text, at, end, column) & (slots - 1)
                    value = table[_at(slot)]
                    while value != 0 and not (
                        values[_at(value + _COLUMN)] == column
                        and values[_at(value + _LENGTH)] == end - at
                        and _begins_with(text, at, size, values, value)
                    ):
                        slot = (slot + 1) & (slots - 1)
                        value = table[_at(slot)]
                    if value == 0:
                        # No value is kept that only an irregular line has.
                        if not is_known_regular:
                            count, line_end = _count_cells(text, begin, separator, quoted)
                            is_ended = line_end + (text[_at(line_end)] == _RETURN) < size
                            is_known_regular = count == width and is_ended and line_end - begin < _LONGEST_LINE
                            if not is_known_regular:
                                break
                        table[_at(slot)] = value = newest = newest + _VALUE_WORDS
                        if 2 * newest >= _VALUE_WORDS * slots:
                            return _TABLE_FULL
                        values[_at(value + _LOW)] = _first_bytes(_word(text, at), end - at)
                        values[_at(value + _HIGH)] = _first_bytes(_word(text, at + 8), end - at - 8)
                        values[_at(value + _LENGTH)], values[_at(value + _PLACE)] = end - at, at
                        values[_at(value + _COLUMN)] = column
                        values[_at(value + _CODE)] = columns[_at(own + _COUNT)]
                        columns[_at(own + _COUNT)] += 1
                    # A follower is compared with bare text, where a separator or a first space would mean more.
                    is_bare = kind == _BARE or (text[_at(at)] != _SPACE and _find(text, at, separator) > end)
                    values[_at(last + _FOLLOWER)] = value if last != 0 and is_bare and separator != _SPACE else 0
            if part == 0:
                columns[_at(own + _LAST_VALUE)] = value
                cells[_at(column), _at(rows + 1)] = values[_at(value + _CODE)]
            else:
                done = cells[_at(column), _at(rows)]
                if done + end - at + 8 > plain.shape[1]:
                    return _TOO_IRREGULAR
                cells[_at(column), _at(rows + 1)], source = done + end - at, at
                while source < end:
                    word = _word(text, source)
                    for byte in range(8):
                        plain[_at(part - 1), _at(done + source - at + byte)] = word >> (8 * byte)
                    source += 8
                numbers[_at(part - 1), _at(rows)], mark = _decimal(text, at, end)
                columns[_at(own + _SEEN_MARKS)] |= mark
            at = end + (kind == _QUOTED) + 1
            if text[_at(at - 1)] != separator:
                is_whole = column == width - 1
                break
        at -= 1
        if not is_whole:
            count, at = _count_cells(text, begin, separator, quoted)
            if count < 0:
                # The cell may go on in the next line, so no line after it can be judged by itself.
                return _TOO_IRREGULAR
        is_whole = is_whole and at - begin < _LONGEST_LINE
        if text[_at(at)] == _RETURN:
            at += 1
            if text[_at(at)] != _LINE_FEED:
                return _TOO_IRREGULAR
        at += 1
        if is_whole and at <= size:
            rows += 1
        elif doubts == len(doubted):
            return _TOO_IRREGULAR
        else:
            doubted[doubts, 0], doubted[doubts, 1], doubted[doubts, 2] = rows + doubts + 1, begin, at
            doubts += 1
    return rows


LOOP = Compiled(
    f"{__name__}:LOOP", _scan, [sys.modules[__name__]], [limits], seconds=4, error_model="numpy", forceinline=True
)


class Scanned(NamedTuple):
    columns: list[pa.Array]
    """The regular lines' cells as bytes: plain in the columns asked for, and elsewhere dictionary-encoded."""
    decimals: dict[int, Decimals]
    doubted: Array
    """The number, from 1, and the begin and end of each other line."""


class _Room(NamedTuple):
    """What `_scan` writes to."""

    columns: Array
    values: Array
    table: Array
    cells: Array
    plain: Array
    numbers: Array
    doubted: Array

    @staticmethod
    def of(size: int, is_plain: Array, rows: int, slots: int) -> "_Room":
        width, parts = len(is_plain), int(is_plain.sum())
        room = _Room(
            np.zeros(width * _COLUMN_WORDS, np.int64),
            np.zeros((slots // 2 + 1) * _VALUE_WORDS, np.int64),
            np.zeros(slots, np.int32),
            np.empty((width, rows + 1), np.int32),
            np.empty((parts, min(size, PLAIN_SHARES * size // max(parts, 1)) + PADDING), np.uint8),
            np.empty((parts, rows)),
            np.zeros((size // BYTES_FOR_A_DOUBT + 8, 3), np.int64),
        )
        room.columns[_PART::_COLUMN_WORDS], room.values[_LOW], room.cells[:, 0] = np.cumsum(is_plain) * is_plain, 1, 0
        return room


@cache
def _example() -> tuple[Any, ...]:
    return np.frombuffer(bytes(PADDING), np.uint8), _COMMA, True, *_Room.of(0, np.ones(2, bool), 2, 2)


def is_ready(wait: bool = False) -> bool:
    """Whether `scan` would start at once. Asking loads numba, and has the loop compiled if this machine never has."""
    return LOOP.get(_example(), wait) is not None


def _binary(offsets: Array, data: Array) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def _encoded(codes: Array, text: Array, values: Array) -> pa.Array:
    lengths = values[:, _LENGTH]
    distinct = _binary(np.r_[0, np.cumsum(lengths)].astype(np.int32), text[expand(values[:, _PLACE], lengths)])
    return pa.DictionaryArray.from_arrays(codes, distinct, safe=False)


def scan(
    padded: bytes | memoryview, separator: str, quoted: bool, width: int, plain_columns: Collection[int]
) -> Scanned | None:
    """None for text with an unclosed quote, a lone carriage return, too many irregular lines, or too long a column.

    It must end with a line feed, or else its `PADDING` begin with one.
    """
    text, size = np.frombuffer(padded, np.uint8), len(padded) - PADDING
    assert size > 0 and _LINE_FEED in text[size - 1 : size + 1]
    loop = LOOP.get(_example(), wait=True)
    assert loop
    is_plain = np.zeros(width, bool)
    is_plain[list(plain_columns)] = True
    # The start of the text shows about how many lines it has. A regular line has at least a byte for each cell.
    sample = text[:_SAMPLE_BYTES]
    most_rows = min(size * 5 // 4 * int(np.count_nonzero(sample == _LINE_FEED)) // len(sample), size // width) + 2
    slots = min(2**17, 2 ** (size // 8).bit_length() * 2)
    while True:
        room = _Room.of(size, is_plain, most_rows, slots)
        rows = loop(text, ord(separator), quoted, *room)
        if rows == _TABLE_FULL:
            slots *= 4
        elif rows == _ROWS_FULL:
            most_rows = min(4 * most_rows, size // width + 2)
        else:
            break
    if rows <= 0:
        return None
    columns, cells = room.columns.reshape(width, -1), room.cells
    values = room.values.reshape(-1, _VALUE_WORDS)[1 : 1 + columns[:, _COUNT].sum()]
    by_column = np.split(np.argsort(values[:, _COLUMN], kind="stable"), np.cumsum(columns[:-1, _COUNT]))
    arrays, decimals = [], {}
    for column, (part, seen) in enumerate(columns[:, [_PART, _SEEN_MARKS]].tolist()):
        if part:
            arrays.append(_binary(cells[column, : rows + 1], room.plain[part - 1, : cells[column, rows]]))
            marks = frozenset(mark for mark, bit in _MARKS.items() if seen & bit)
            decimals[column] = Decimals(room.numbers[part - 1, :rows], marks)
        else:
            arrays.append(_encoded(cells[column, 1 : rows + 1], text, values[by_column[column]]))
    return Scanned(arrays, decimals, room.doubted[: np.count_nonzero(room.doubted[:, 0])])
