"""dBASE tables. The header's record count is the declared count."""

import io
import struct
from pathlib import Path

import shapefile

from meterlake.config.mapping import Mapping
from meterlake.core.errors import DeliveryError
from meterlake.formats import limits
from meterlake.formats.sheet import Sheet, of_records

_CODE_PAGES = {
    0x01: "cp437",
    0x02: "cp850",
    0x03: "cp1252",
    0x4D: "gb18030",
    0x7A: "gb18030",
    0x4F: "cp950",
    0x78: "cp950",
    0x57: "cp1252",
}


def open_dbf(path: Path, mapping: Mapping, _: object) -> list[Sheet]:
    limits.check_in_memory(path.stat().st_size, "The size of a DBF file")
    data = bytearray(path.read_bytes())
    try:
        count, header_size, record_size, code_page = struct.unpack_from("<4xIHH17xB", data)
        # Some writers leave the deletion mark out of the record size, which pyshp then refuses.
        if record_size == sum(data[48 : header_size - 1 : 32]):
            struct.pack_into("<H", data, 10, record_size := record_size + 1)
        reader = shapefile.Reader(
            dbf=io.BytesIO(data), encoding=mapping.encoding or _CODE_PAGES.get(code_page, "utf-8")
        )
        whole = min(count, (len(data) - header_size) // record_size)
        found = [(record.oid + 1, record) for record in reader.iterRecords(stop=whole)] if whole > 0 else []
    except (struct.error, ZeroDivisionError, ValueError, shapefile.ShapefileException) as error:
        remedy = "Send it again; if its text is the trouble, name the encoding, such as --encoding gb18030."
        raise DeliveryError(f"The DBF file cannot be read: {str(error)[:200]}", "", remedy) from error
    names, deleted = [field[0] for field in reader.fields[1:]], max(whole, 0) - len(found)
    return [
        of_records("dbf", "", names, [row for _, row in found], [line for line, _ in found], declared=count - deleted)
    ]
