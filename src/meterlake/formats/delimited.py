"""CSV and other delimited text."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from meterlake.config.mapping import Mapping, unescape
from meterlake.core.errors import DeliveryError
from meterlake.formats import limits, stacked, text
from meterlake.formats.sheet import HEAD_ROWS, Block, Loader, Sheet, from_lines

_SEPARATORS = "\t;|,"
_UNIT_SEPARATOR = "\x1f"


class NotTextError(DeliveryError):
    """A file is not in the encoding that it was read in."""


def not_text(encoding: str, error: UnicodeError) -> NotTextError:
    remedy = "Save it as UTF-8, or name its encoding, such as --encoding gb18030, utf-16 or cp1252."
    place = ""
    if isinstance(error, UnicodeDecodeError):
        before = error.object[: error.start].rpartition(b"\n")[2][-60:].decode(encoding, "ignore")
        place = f"after {before!r}" if before else "at the start of a line"
    return NotTextError(f"It is not {encoding} text: {getattr(error, 'reason', error)}", place, remedy)


def as_utf8(path: Path, mapping: Mapping, scratch: Callable[[], Path], swaps: list[tuple[str, str]]) -> Path:
    """The file in UTF-8 with the mapping's replacements made; the file itself if there is nothing to do."""
    pairs = (re.split(r"(?<=[^\\])=", pair, maxsplit=1) for pair in mapping.replace)
    swaps = [*((unescape(pair[0]), unescape(pair[-1])) for pair in pairs), *swaps]
    if mapping.encoding in ("", "utf-8") and not swaps:
        return text.with_line_feeds(path, scratch)
    copy, encoding = scratch(), mapping.encoding or "utf-8"
    try:
        with path.open(encoding=encoding) as source, copy.open("w", encoding="utf-8") as target:
            while chunk := source.read(limits.LINE_BYTES) + source.readline(limits.LINE_BYTES):
                for old, new in swaps:
                    chunk = chunk.replace(old, new)
                target.write(chunk)
    except UnicodeError as error:
        raise not_text(encoding, error) from error
    return copy


def _decode(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeError as error:
        raise not_text("UTF-8", error) from error


def find_separator(sample: str) -> str:
    """The separator that cuts most lines into the same number of fields. A comma is last: it may be a decimal mark."""
    if named := re.match(r'"?sep=(.)', sample):
        return named[1]
    lines = re.sub(r'"[^"\n]*"', "", sample).splitlines()[:HEAD_ROWS]

    def regularity(separator: str) -> float:
        counts = Counter(line.count(separator) for line in lines if separator in line)
        return max(counts.values(), default=0) * (0.6 if separator == "," else 1)

    return max(",", *_SEPARATORS, key=regularity)


def open_csv(path: Path, mapping: Mapping, scratch: Callable[[], Path]) -> list[Sheet]:
    separator = unescape(mapping.separator)
    long = len(separator.encode()) > 1
    path = as_utf8(path, mapping, scratch, [(separator, _UNIT_SEPARATOR)] if long else [])
    head = text.head_bytes(path)
    skipped = text.offset_of(head, mapping.skip_rows + 1)
    sample = _decode(head[skipped:])
    separator = _UNIT_SEPARATOR if long else separator or find_separator(sample)
    name, passed_over = "", _filled_lines(head[:skipped].splitlines())
    if mapping.sheet and (one_table := stacked.only(path, separator, mapping.sheet, scratch)):
        with path.open("rb") as whole_file, one_table.open("rb") as table:
            passed_over += _filled_lines(whole_file) - _filled_lines(table)
        path, name = one_table, mapping.sheet
        head = text.head_bytes(path)
        sample = _decode(head[text.offset_of(head, mapping.skip_rows + 1) :])
    first_lines = sample.lstrip("\n") if name else sample  # the wanted table may begin far down
    passed = mapping.skip_rows + len(sample) - len(first_lines)
    rows, _ = text.split_lines("".join(re.findall(r"[^\n]*\n?", first_lines)[: 2 * HEAD_ROWS]), separator, True)
    rows = [(line + passed, cells) for line, cells in rows if any(cell.strip() for cell in cells)]

    def blocks(first: int, width: int, varied: frozenset[int]) -> Iterator[Loader]:
        dialect = text.Dialect(separator, True, width, varied, _as_text, _closely)
        begin = text.offset_of(head, first) or (3 if head.startswith(b"\xef\xbb\xbf") else 0)
        for index, span in enumerate(text.spans(path, begin, separator)):
            yield partial(text.parse, span, dialect, 1 if index else first)

    whole = len(head) == path.stat().st_size and head.count(b"\n") < HEAD_ROWS
    decimal = "." if separator == "," else ""
    return [Sheet("csv", rows[:HEAD_ROWS], blocks, name, decimal=decimal, head_is_all=whole, passed_over=passed_over)]


def _filled_lines(lines: Iterable[bytes]) -> int:
    return sum(bool(line.strip()) for line in lines)


def _as_text(columns: list[pa.Array]) -> list[pa.Array] | None:
    try:
        return [text.with_values(column, text.values_of(column).cast(pa.string())) for column in columns]
    except pa.ArrowInvalid:
        return None


def _closely(data: bytes, dialect: text.Dialect) -> Block:
    rows, span = text.split_lines(_decode(data), dialect.separator, True)
    # A last row with too few cells may have been cut off mid-number, so only empty columns may be left out.
    last = rows[-1:] if not data.endswith((b"\n", b"\r")) else []
    block = from_lines(rows[: len(rows) - len(last)], dialect.width, dialect.separator)
    block.short = {line: len(cells) for line, cells in rows if 0 < len(cells) < dialect.width}
    ending = from_lines(last, dialect.width, dialect.separator, exact=True)
    return text.join([block, ending], dialect, span)
