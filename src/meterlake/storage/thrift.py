"""Thrift's compact protocol, as far as Parquet's footers and page headers use it."""

from typing import Any

_STOP, _TRUE, _FALSE, _BYTE, _I16, I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, STRUCT = range(13)
_FIXED_SIZES = {_TRUE: 0, _FALSE: 0, _BYTE: 1, _DOUBLE: 8}

Struct = dict[int, list[Any]]
"""By number, each field's type and value. The value of a list is its items' type, and the items."""


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def byte(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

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
        if kind == STRUCT:
            fields: Struct = {}
            number = 0
            while header := self.byte():
                number = number + (header >> 4) if header >> 4 else self.value(_I16)
                fields[number] = [header & 15, self.value(header & 15)]
            return fields
        if kind == _LIST:
            count, kind = divmod(self.byte(), 16)
            return kind, [self.value(kind) for _ in range(self.varint() if count == 15 else count)]
        size = self.varint() if kind == _BINARY else _FIXED_SIZES[kind]
        self.at += size
        return self.data[self.at - size : self.at]


def write_varint(number: int, out: bytearray) -> None:
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)


def write_signed(number: int, out: bytearray) -> None:
    write_varint(number << 1 ^ number >> 63, out)


def _write(kind: int, value: Any, out: bytearray) -> None:
    if _I16 <= kind <= _I64:
        write_signed(value, out)
    elif kind == STRUCT:
        last = 0
        for number, (own_kind, own) in value.items():
            if 0 < number - last < 16:
                out.append(number - last << 4 | own_kind)
            else:
                out.append(own_kind)
                write_signed(number, out)
            _write(own_kind, own, out)
            last = number
        out.append(_STOP)
    elif kind == _LIST:
        own_kind, items = value
        out.append(min(len(items), 15) << 4 | own_kind)
        if len(items) >= 15:
            write_varint(len(items), out)
        for item in items:
            _write(own_kind, item, out)
    else:
        if kind == _BINARY:
            write_varint(len(value), out)
        out += value


def decode(data: bytes) -> Struct:
    return _Reader(data).value(STRUCT)


def encode(struct: Struct) -> bytes:
    _write(STRUCT, struct, out := bytearray())
    return bytes(out)
