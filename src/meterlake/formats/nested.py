"""JSON, JSON Lines and XML. Each kind of repeated record is a sheet, whose rows also have their parents' fields."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from meterlake.config.mapping import Mapping
from meterlake.core.errors import DeliveryError
from meterlake.core.json import Json
from meterlake.formats import limits, text
from meterlake.formats.delimited import as_utf8
from meterlake.formats.reasons import Reason
from meterlake.formats.sheet import (
    HEAD_ROWS,
    Block,
    Broken,
    Loader,
    Sheet,
    cell_text,
    of_lines,
    of_records,
    typed_column,
)
from meterlake.frames.rows import flat

Record = dict[str, Json]
_LINE = "\0line"
_BOM = b"\xef\xbb\xbf"


def _too_deep() -> DeliveryError:
    return limits.refuse("Its nesting", f"{limits.NESTING} levels", "Check that it holds a table.")


def _fields(record: Record, prefix: str, fields: Record, lists: dict[str, list[Any]], depth: int) -> None:
    if depth > limits.NESTING:
        raise _too_deep()
    for name, value in record.items():
        if type(value) is dict:
            _fields(value, f"{prefix}{name}.", fields, lists, depth + 1)
        elif type(value) is list:
            lists[prefix + name] = value
        else:
            fields[prefix + name if name != _LINE else name] = value


class _Tables(defaultdict[str, list[Record]]):
    """The records of a document of `size` bytes, by their path."""

    def __init__(self, size: int) -> None:
        super().__init__(list)
        self._size, self._inherited = size, 0

    def expect(self, rows: int, parents_fields: Record) -> None:
        self._inherited += rows * len(parents_fields)
        limits.check_cells(self._inherited, self._size)


def _collect(items: list[Any], path: str, above: Record, tables: _Tables, depth: int) -> None:
    if depth > limits.NESTING:
        raise _too_deep()
    tables.expect(len(items), above)
    if (
        depth
        and set(map(type, items)) == {dict}
        and not {dict, list} & set(map(type, chain.from_iterable(map(dict.values, items))))
    ):
        names = {name: f"{path}.{name}" if path and name != _LINE else name for name in set(chain.from_iterable(items))}
        tables[path] += (
            ({**above, **{names[name]: value for name, value in item.items()}} for item in items) if path else items
        )
        return
    for item in items:
        if type(item) is list:
            item = {str(index): value for index, value in enumerate(item, 1)}
        if type(item) is not dict:
            continue
        fields, lists = above.copy(), {}  # type: ignore[var-annotated]
        _fields(item, f"{path}." * bool(path), fields, lists, depth)
        nested = {name: found for name, found in lists.items() if found and type(found[0]) in (dict, list)}
        for name, children in nested.items():
            _collect(children, name, fields, tables, depth + 1)
        sizes = {len(found) for name, found in lists.items() if name not in nested}
        if len(lists) - len(nested) > 1 and len(sizes) == 1:
            columns = {name: found for name, found in lists.items() if name not in nested}
            tables.expect(min(sizes), fields)
            tables[path] += (
                fields | dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            )
        elif depth or not lists:
            tables[path].append(fields)


def _short_names(paths: list[str], record_path: str) -> list[str]:
    """Name each field by the last part of its path; where two share that, by its path below the record."""
    counts = Counter(path.rsplit(".", 1)[-1] for path in paths)
    return [
        last if counts[last := path.rsplit(".", 1)[-1]] == 1 else path.removeprefix(f"{record_path}.") for path in paths
    ]


def _sheets(format: str, document: Any, size: int) -> list[Sheet]:
    if type(document) is list and document and all(type(row) is list for row in document):
        return [of_lines(format, lambda: ((at, list(map(cell_text, row))) for at, row in enumerate(document, 1)))]
    tables = _Tables(size)
    _collect(document if type(document) is list else [document], "", {}, tables, int(type(document) is list))
    sheets = []
    for path, records in sorted(tables.items(), key=lambda item: -len(item[1])):
        paths = [
            name
            for name in dict.fromkeys(name for keys in dict.fromkeys(map(tuple, records)) for name in keys)
            if name != _LINE
        ]
        if len(paths) > limits.COLUMNS:
            raise limits.refuse(
                "Its number of field names", limits.COLUMNS, "Export it with a record for each reading."
            )
        limits.check_cells(len(paths) * len(records), size)
        lines = [record.get(_LINE, 0) for record in records]
        numbers = lines if np.all(np.diff(lines, prepend=0) > 0) else range(1, len(records) + 1)
        rows = [tuple(map(record.get, paths)) for record in records]
        sheets += [of_records(format, path, _short_names(paths, path), rows, numbers)] if paths else []  # type: ignore[arg-type]
    return sheets


def _line_fields(line: bytes) -> Record | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    fields: Record = {}
    lists: Record = {}
    _fields(record if type(record) is dict else {}, "", fields, lists, 0)
    return (fields | lists) or None


def _parse_lines(read: Callable[[], bytes], paths: list[str], schema: pa.Schema | None) -> Block:
    data = read()
    count = data.count(b"\n") + (not data.endswith(b"\n"))
    if schema:
        try:
            parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
            table = pyarrow.json.read_json(
                pa.py_buffer(data), pyarrow.json.ReadOptions(False, limits.LINE_BYTES), parsing
            )
            table.validate(full=True)
            if len(table) == count:
                return Block([flat(table[path]) for path in paths], np.arange(1, count + 1), span=count)
        except pa.ArrowInvalid:
            pass
    rows, lines, broken = [], [], []
    for number, line in enumerate(data.split(b"\n"), 1):
        if len(line) > limits.LINE_BYTES:
            raise text.long_line()
        if fields := _line_fields(line):
            rows.append(tuple(map(fields.get, paths)))
            lines.append(number)
        elif line.strip():
            broken.append(
                Broken(number, Reason.NOT_A_ROW, "the line is not a JSON object", line.decode(errors="replace"))
            )
    columns = [typed_column(cells) for cells in (zip(*rows, strict=True) if rows else [()] * len(paths))]
    return Block(columns, np.array(lines, np.int64), broken, count)


def _json_lines(path: Path, head: list[tuple[int, Record]], begin: int) -> Sheet:
    paths = list(dict.fromkeys(name for _, fields in head for name in fields))
    kinds = {name: typed_column([fields.get(name) for _, fields in head]).type for name in paths}
    # A column of whole numbers may be ids, which a double would round, or values that have fractions further down.
    small = (
        name
        for name in paths
        if kinds[name] == pa.int64() and all(abs(fields.get(name) or 0) < 1e9 for _, fields in head)
    )
    schema = None if any("." in name for name in paths) else pa.schema(kinds | dict.fromkeys(small, pa.float64()))

    def blocks(*_: object) -> Iterator[Loader]:
        return (partial(_parse_lines, span, paths, schema) for span in text.spans(path, begin))

    rows = [(line, [cell_text(fields.get(name)) for name in paths]) for line, fields in head[:HEAD_ROWS]]
    return Sheet("json", [(0, _short_names(paths, "")), *rows], blocks, decimal=".", named=True)


def open_json(path: Path, mapping: Mapping, scratch: Callable[[], Path]) -> list[Sheet]:
    path = as_utf8(path, mapping, scratch, [])
    with path.open("rb") as file:
        start = file.read(limits.LINE_BYTES)
    begin = len(_BOM) * start.startswith(_BOM)
    lines = start[begin:].split(b"\n")[: None if len(start) < limits.LINE_BYTES else -1][:2000]
    unindented = [(number, line) for number, line in enumerate(lines, 1) if line.startswith(b"{")]
    head = [(number, fields) for number, line in unindented if (fields := _line_fields(line))]
    by_line = 1 < sum(bool(line.strip()) for line in lines) <= 2 * len(head) and not start[begin:].lstrip().startswith(
        b"["
    )
    if by_line and not any(type(value) is list and value for _, fields in head for value in fields.values()):
        return [_json_lines(path, head, begin)]
    limits.check_in_memory(
        path.stat().st_size, "The size of a JSON document", "Send it as JSON Lines, a reading a line."
    )
    data = path.read_bytes()[begin:]
    try:
        document = [json.loads(line) for line in data.splitlines() if line.strip()] if by_line else json.loads(data)
        return _sheets("json", document, len(data))
    except RecursionError as error:
        raise _too_deep() from error
    except ValueError as error:
        raise DeliveryError(f"It is not whole JSON: {error}", "", "Export it again, in UTF-8.") from error


def parse_xml(path: Path, mapping: Mapping) -> Any:
    """The document as a tree of lxml, which has no type annotations."""
    from lxml import etree

    limits.check_in_memory(path.stat().st_size, "The size of an XML document")
    parser = etree.XMLParser(
        resolve_entities=False,
        no_network=True,
        load_dtd=False,
        remove_comments=True,
        remove_pis=True,
        encoding=mapping.encoding or None,
    )
    try:
        with path.open("rb") as file:
            tree = etree.parse(file, parser)
    except etree.XMLSyntaxError as error:
        if "depth" in error.msg:
            raise _too_deep() from error
        raise DeliveryError(f"It is not whole XML: {error.msg}", "", "Export it again.") from error
    if (declared := tree.docinfo.internalDTD) is not None and (
        declared.entities() or next(tree.iter(etree.Entity), None) is not None
    ):
        raise DeliveryError("It declares XML entities, which are never expanded", "", "Export it without them.")
    return tree


def open_xml(path: Path, mapping: Mapping, _: object) -> list[Sheet]:
    tree = parse_xml(path, mapping)
    repeated = {
        tag
        for element in tree.iter()
        if len(element) > 1
        for tag, count in Counter(child.tag for child in element).items()
        if count > 1
    }

    def convert(element: Any, depth: int) -> Any:
        if depth > limits.NESTING:
            raise _too_deep()
        content = (element.text or "").strip()
        if not len(element) and not element.attrib and element.tag not in repeated:
            return content
        record = {name.rpartition("}")[2]: value for name, value in element.items()}
        record |= {element.tag.rpartition("}")[2]: content} if content else {}
        if element.tag in repeated:
            record[_LINE] = element.sourceline
        for child in element:
            name = child.tag.rpartition("}")[2]
            if child.tag in repeated:
                record.setdefault(name, []).append(convert(child, depth + 1))
            else:
                record[name] = convert(child, depth + 1)
        return record

    return _sheets("xml", convert(tree.getroot(), 0) or {}, path.stat().st_size)
