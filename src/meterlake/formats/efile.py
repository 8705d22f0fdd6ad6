"""E-files of the State Grid exchange specification: a name that declares the row count, and tab-separated rows."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.config.mapping import Mapping
from meterlake.core.errors import DeliveryError
from meterlake.formats import text
from meterlake.formats.reasons import Reason
from meterlake.formats.sheet import Block, Broken, Line, Loader, Sheet, from_lines

ZONE = "Asia/Shanghai"
COLUMNS = ("ID", "AREA", "TYPE", "TIME", "CONTENT", "DESC")
_NAME = re.compile(
    r"(?P<province>[A-Z]{2})-?(?:\d{8}-?)?(?P<issued>\d{14})-(?P<system>[^-]+)-(?P<rows>\d{1,12})-\d+"
    r"(?:-(?P<table>.+?))?(?: ?\(\d+\))?\.txt(?:\.gz)?",
    re.IGNORECASE,
)
# Many GB2312 characters are also valid two-byte UTF-8 (楼 is ¥, 路 is ·). Only the signs in units are taken as such.
_UNLIKELY = re.compile("[\u0080-\u07ff](?<![°²])(?<!m³)")


@dataclass(frozen=True)
class Name:
    province: str
    issued: str
    system: str
    rows: int
    table: str | None


def parse_name(name: str) -> Name | None:
    """Read either spelling of an E-file's name.

    >>> parse_name("LN20161009203732-PIAS-5000000-21-FACTOR_CURVE_G.txt")
    Name(province='LN', issued='20161009203732', system='PIAS', rows=5000000, table='FACTOR_CURVE_G')
    >>> parse_name("LN-20161008-20161009203732-PIAS-7-21.txt").rows
    7
    """
    found = _NAME.fullmatch(PurePosixPath(name).name)
    if not found:
        return None
    return Name(found["province"].upper(), found["issued"], found["system"], int(found["rows"]), found["table"])


def encoding_of(data: bytes, *repeated: tuple[bytes, int]) -> str:
    """Senders use GB2312, as specified, or UTF-8, and the file does not say which.

    `repeated` is more text, each piece with the number of times that the file has it.

    >>> [encoding_of("状态".encode(name)) for name in ("gb2312", "utf-8")]
    ['gb18030', 'utf-8']
    """
    damaged = foreign = 0
    for piece, count in ((data, 1), *repeated):
        decoded = piece.decode("utf-8", "replace")
        damaged += count * (decoded.count("\ufffd") + len(_UNLIKELY.findall(decoded)))
        foreign += count * (len(decoded) - len(decoded.encode("ascii", "ignore")))
    return "gb18030" if damaged * 3 > foreign else "utf-8"


def declared_encoding(start: bytes) -> str:
    """What a byte-order mark or the E language's declaration says, if anything."""
    if start.startswith(b"\xef\xbb\xbf"):
        return "utf-8"
    found = re.search(rb"(?im)^<!.*\bcode=['\"]?(utf|gb)", start[:4096])
    return "" if not found else "utf-8" if found[1].lower() == b"utf" else "gb18030"


def header_of(head: bytes) -> Line | None:
    """The line number and cells of the exchange header, if the file has one."""
    for number, line in enumerate(head.removeprefix(b"\xef\xbb\xbf").splitlines()[:100], 1):
        if line.startswith(b"@"):
            names = [name.strip().upper() for name in line[1:].decode("latin-1").strip().split("\t")]
            return (number, names) if {"ID", "TYPE", "TIME", "CONTENT"} <= set(names) else None
    return None


def open_efile(path: Path, mapping: Mapping, scratch: Callable[[], Path]) -> list[Sheet]:
    path = text.with_line_feeds(path, scratch)
    head = text.head_bytes(path)
    encoding = mapping.encoding or declared_encoding(head)
    header = header_of(head)
    if not header:
        remedy = "Ask the sender for a whole file, or map its columns with --time and --value."
        raise DeliveryError("It has no tab-separated header line @ ID AREA TYPE TIME CONTENT DESC", "", remedy)
    number, names = header
    stray = [line for line in head.splitlines()[:number] if line.startswith(b"#")]
    if stray:
        raise DeliveryError("It has data rows above its header", f"line {number}", "Ask the sender for a whole file.")

    def blocks(first: int, width: int, varied: frozenset[int]) -> Iterator[Loader]:
        dialect = text.Dialect("\t", False, width, varied, partial(_as_text, encoding), partial(_closely, encoding))
        for index, span in enumerate(text.spans(path, text.offset_of(head, first))):
            yield partial(text.parse, span, dialect, 1 if index else first)

    above = sum(bool(line.strip()) for line in head.splitlines()[: number - 1])
    return [Sheet("efile", [(number, ["@", *names])], blocks, passed_over=above)]


def _is_ascii(values: pa.Array) -> bool:
    return bool(np.frombuffer(values.buffers()[2] or b"", np.uint8).max(initial=0) < 128)


def _by_count(column: pa.Array) -> Iterator[tuple[bytes, int]]:
    """A column's cells, with those that occur equally often joined."""
    values = text.values_of(column)
    index = np.arange(len(values)) if values is column else column.indices.to_numpy()
    counts = np.bincount(index, minlength=len(values))
    for count in np.unique(counts).tolist():
        yield b"\n".join(values.filter(counts == count).to_pylist()), count


def _as_text(encoding: str, columns: list[pa.Array]) -> list[pa.Array] | None:
    """Decode only the distinct values that are not ASCII. A tab is never part of a GB18030 character."""
    if columns[0].dictionary.to_pylist() != [b"#"]:
        return None
    values = [text.values_of(column) for column in columns]
    foreign = {index: b"\n".join(part.to_pylist()) for index, part in enumerate(values) if not _is_ascii(part)}
    encoding = encoding or encoding_of(b"", *(part for index in foreign for part in _by_count(columns[index])))
    try:
        decoded = {index: pa.array(data.decode(encoding).split("\n")) for index, data in foreign.items()}
    except UnicodeError:
        return None
    if any(pc.match_substring(part, "\ufffd").true_count for part in decoded.values()):
        return None
    texts = [decoded[index] if index in decoded else part.view(pa.string()) for index, part in enumerate(values)]
    return [text.with_values(column, part) for column, part in zip(columns, texts, strict=True)]


def _closely(encoding: str, data: bytes, dialect: text.Dialect) -> Block:
    encoding = encoding or encoding_of(data)
    lines, span = text.split_lines(decoded := data.decode(encoding, "replace"), "\t", False)
    rows: list[Line] = []
    broken, passed_over, is_sound = [], 0, "\ufffd" not in decoded
    for line in lines:
        number, cells = line
        if is_sound and cells[0] == "#" and len(cells) == dialect.width:
            rows.append(line)
            continue
        raw = "\t".join(cells)
        if raw.startswith("@") and (header := header_of(raw.encode("ascii", "replace"))):
            if tuple(header[1]) == COLUMNS[: len(header[1])]:
                passed_over += 1
                continue
            raise DeliveryError("A second header has other columns", f"header {raw!r}", "Send one table a file.")
        if not raw.strip(" \t\x1a") or raw.startswith(("<", "//", "%", "$", ":", "/@")):
            passed_over += bool(raw.strip(" \t\x1a"))
            continue
        if not raw.startswith("#"):
            broken.append(Broken(number, Reason.NOT_A_ROW, "the line does not start with #", raw))
        elif "\ufffd" in raw:
            broken.append(Broken(number, Reason.BAD_ENCODING, f"the line is not {encoding} text", raw))
        else:
            cells = cells if cells[0].strip() == "#" else ["#", cells[0][1:], *cells[1:]]
            # DESC may be left off, but not on a last line without a line end, which may have been cut mid-number.
            whole = number < span or data.endswith((b"\n", b"\r"))
            rows.append((number, [*cells, ""] if whole and len(cells) == dialect.width - 1 else cells))
    block = from_lines(rows, dialect.width, "\t", exact=True)
    block.broken, block.span, block.passed_over = sorted(block.broken + broken), span, passed_over
    return block
