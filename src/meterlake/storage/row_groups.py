"""Replaces some row groups of a Parquet file, and copies the others as they are.

pyarrow cannot do that, so the footer is edited here. It is a Thrift struct in the compact protocol; see
https://github.com/apache/parquet-format/blob/master/src/main/thrift/parquet.thrift for the field numbers.
"""

from collections.abc import Mapping
from typing import Any

_MAGIC = b"PAR1"
_STOP, _TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(13)
_FIXED_SIZES = {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}

_FILE_ROWS, _ROW_GROUPS = 3, 4
_COLUMNS, _GROUP_ROWS, _GROUP_OFFSET, _ORDINAL = 1, 3, 5, 7
_CHUNK_OFFSET, _CHUNK_FACTS = 2, 3
_PAGE_OFFSETS = (9, 10, 11)

Struct = dict[int, list[Any]]
"""By number, each field's type and value. The value of a list is its items' type, and the items."""


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def take(self, count: int) -> bytes:
        self.at += count
        return self.data[self.at - count : self.at]

    def varint(self) -> int:
        number = shift = 0
        while True:
            byte = self.data[self.at]
            self.at += 1
            number |= (byte & 127) << shift
            shift += 7
            if byte < 128:
                return number

    def value(self, kind: int) -> Any:
        if _I16 <= kind <= _I64:
            zigzag = self.varint()
            return (zigzag >> 1) ^ -(zigzag & 1)
        if kind == _STRUCT:
            fields: Struct = {}
            number = 0
            while header := self.take(1)[0]:
                number = number + (header >> 4) if header >> 4 else self.value(_I16)
                fields[number] = [header & 15, self.value(header & 15)]
            return fields
        if kind == _LIST:
            count, kind = divmod(self.take(1)[0], 16)
            return kind, [self.value(kind) for _ in range(self.varint() if count == 15 else count)]
        return self.take(self.varint() if kind == _BINARY else _FIXED_SIZES[kind])


def _write_varint(number: int, out: bytearray) -> None:
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)


def _write(kind: int, value: Any, out: bytearray) -> None:
    if _I16 <= kind <= _I64:
        _write_varint(value << 1 ^ value >> 63, out)
    elif kind == _STRUCT:
        last = 0
        for number, (own_kind, own) in value.items():
            if 0 < number - last < 16:
                out.append(number - last << 4 | own_kind)
            else:
                out.append(own_kind)
                _write(_I16, number, out)
            _write(own_kind, own, out)
            last = number
        out.append(_STOP)
    elif kind == _LIST:
        own_kind, items = value
        out.append(min(len(items), 15) << 4 | own_kind)
        if len(items) >= 15:
            _write_varint(len(items), out)
        for item in items:
            _write(own_kind, item, out)
    else:
        if kind == _BINARY:
            _write_varint(len(value), out)
        out += value


def _offsets(group: Struct) -> list[list[Any]]:
    """The fields of a row group that are places in its file. 0 stands for none."""
    fields = [group.get(_GROUP_OFFSET)]
    for chunk in group[_COLUMNS][1][1]:
        fields += [chunk.get(_CHUNK_OFFSET), *map(chunk[_CHUNK_FACTS][1].get, _PAGE_OFFSETS)]
    return [field for field in fields if field and field[1]]


def _parts(file: bytes) -> tuple[Struct, list[tuple[Struct, int, memoryview]]]:
    """The footer; and each row group's description, place and bytes."""
    end = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    footer = _Reader(file[end:-8]).value(_STRUCT)
    groups = footer[_ROW_GROUPS][1][1]
    begins = [min(place for _, place in _offsets(group)) for group in groups]
    ends = [*begins[1:], end]
    return footer, [
        (group, at, memoryview(file)[at:until]) for group, at, until in zip(groups, begins, ends, strict=True)
    ]


def replaced(file: bytes, new: Mapping[int, bytes | None]) -> bytes:
    """`new` has, by number, a file of the same schema whose row groups take that one's place; None to drop it.

    The files must have neither a page index nor Bloom filters, as ours do not.
    """
    footer, old = _parts(file)
    out, groups = bytearray(_MAGIC), []
    for number, own in enumerate(old):
        other = new.get(number)
        for group, place, data in _parts(other)[1] if other else [] if number in new else [own]:
            for field in _offsets(group):
                field[1] += len(out) - place
            group.pop(_ORDINAL, None)
            groups.append(group)
            out += data
    footer[_ROW_GROUPS][1] = _STRUCT, groups
    footer[_FILE_ROWS][1] = sum(group[_GROUP_ROWS][1] for group in groups)
    size = len(out)
    _write(_STRUCT, footer, out)
    return bytes(out + (len(out) - size).to_bytes(4, "little") + _MAGIC)
