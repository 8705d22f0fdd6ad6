"""The E language (Q/GDW 215): classes in tags, each a table in one of three layouts."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from meterlake.config.mapping import Mapping
from meterlake.core.errors import DeliveryError
from meterlake.formats import efile, limits
from meterlake.formats.sheet import Sheet, of_records

_FIELD = re.compile(r"""'([^']*)'|"([^"]*)"|(//.*)|(\S+)""")
_TAG = re.compile(r"<(?P<close>/?)(?P<name>[^\s/>]+)(?P<rest>.*?)(?P<alone>/?)>\s*(//.*)?")
_ATTRIBUTE = re.compile(r"""([^\s=]+)\s*=\s*(?:'([^']*)'|"([^"]*)"|(\S+))""")
_NULLS = ("-", "NULL")

Row = tuple[int, list[str]]


@dataclass
class _Block:
    name: str
    line: int
    attributes: dict[str, str]
    layout: str = ""
    header: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)


def _fields(text: str, width: int = 0) -> list[str]:
    """Any white space separates; but where that gives too many fields and tabs give the right number, only tabs do."""
    fields = [found[1] or found[2] or found[4] or "" for found in _FIELD.finditer(text) if found[3] is None]
    tabbed = [cell.strip().strip("'") for cell in re.sub(r"\s+//.*", "", text).removeprefix("\t").split("\t")]
    tabbed = tabbed[:width] if not any(tabbed[width:]) else tabbed
    return [
        "" if cell in _NULLS else cell for cell in (tabbed if width and len(fields) != width == len(tabbed) else fields)
    ]


def _records(block: _Block) -> tuple[list[str], list[Row]]:
    if block.layout == "@":
        return block.header, block.rows
    if block.layout == "@#":
        # Each object is a column, so it has no line of its own; they are numbered on from the first row's.
        names, line = ["object", *(cells[1] for _, cells in block.rows)], block.rows[0][0] if block.rows else 0
        return names, [
            (line + at - 2, [block.header[at], *(cells[at] for _, cells in block.rows)])
            for at in range(2, len(block.header) if block.rows else 0)
        ]
    records: list[tuple[int, dict[str, str]]] = []
    for line, cells in block.rows:
        if not records or cells[-2] in records[-1][1]:
            records.append((line, {}))
        records[-1][1][cells[-2]] = cells[-1]
    names = list(dict.fromkeys(name for _, record in records for name in record))
    return names, [(line, [record.get(name, "") for name in names]) for line, record in records]


def _sheet(block: _Block) -> Sheet:
    names, rows = _records(block) if block.layout else ([], [(block.line, [])])
    entity = block.name.partition("::")[2]
    about = {
        name: value for name, value in ({"entity": entity} | block.attributes).items() if value and name not in names
    }
    cells = [[*row, *about.values()] for _, row in rows]
    return of_records("elanguage", block.name, [*names, *about], cells, [line for line, _ in rows])  # type: ignore[arg-type]


def _parse(lines: list[str]) -> list[_Block]:
    done: list[_Block] = []
    opened: list[_Block] = []
    for number, line in enumerate(map(str.lstrip, lines), 1):
        place = f"line {number}"
        if len(line) > limits.LINE_BYTES or len(opened) > limits.NESTING:
            raise limits.refuse(f"The length or nesting of {place}", f"1 MB and {limits.NESTING} levels")
        line = re.sub(r"^<(@[@#]?|#)>(.*)</\1>\s*$", r"\1 \2", line.rstrip("\r"))
        tag = None if line.startswith("<!") else _TAG.fullmatch(line)
        if tag and tag["close"] and opened and opened[-1].name.startswith(tag["name"]):
            done.append(opened.pop())
        elif opened and opened[-1].name.endswith(":=Free"):
            continue
        elif tag and not tag["close"]:
            attributes = {found[0]: "".join(found[1:]) for found in _ATTRIBUTE.findall(tag["rest"])}
            (done if tag["alone"] else opened).append(
                _Block(tag["name"], number, attributes, "" if tag["alone"] else "?")
            )
        elif marker := re.match("@[@#]?", line):
            if not opened or opened[-1].header:
                done += [opened.pop()] if opened else []
                opened.append(_Block(done[-1].name if done else "", number, done[-1].attributes if done else {}))
            opened[-1].layout, opened[-1].header = marker[0], _fields(line[marker.end() :])
        elif line.startswith("#") and opened and opened[-1].header:
            width = len(opened[-1].header)
            if len(cells := _fields(line[1:], width)) != width or width < len(opened[-1].layout):
                raise DeliveryError(
                    f"A row has {len(cells)} fields under a header of {width}",
                    place,
                    "Put text with spaces in 'quotes'.",
                )
            opened[-1].rows.append((number, cells))
        elif line.strip() and not line.startswith(("<!", "//", "/@", "%", "$", ":", "*")):
            raise DeliveryError(
                "A line is not part of the E language, or is out of place", place, "Ask for the file again."
            )
    if unclosed := [block for block in opened if block.name]:
        cause = f"The class {unclosed[-1].name} is never closed, so the file is cut short"
        raise DeliveryError(cause, f"line {unclosed[-1].line}", "Ask for it again.")
    return [block for block in (*done, *opened) if block.layout != "?" and (block.header or block.attributes)]


def open_elanguage(path: Path, mapping: Mapping, _: object) -> list[Sheet]:
    limits.check_in_memory(path.stat().st_size, "The size of a general E-language file")
    data = path.read_bytes()
    encoding = mapping.encoding or efile.declared_encoding(data) or efile.encoding_of(data)
    try:
        lines = re.split(r"\r\n|\n|\r", data.decode(encoding).removeprefix("\ufeff"))
    except UnicodeError as error:
        raise DeliveryError(f"It is not {encoding} text", "", "Name its encoding with --encoding.") from error
    return [_sheet(block) for block in sorted(_parse(lines), key=lambda block: block.line)]
