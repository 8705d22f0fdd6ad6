"""Excel workbooks, old and new, and OpenDocument spreadsheets."""

import zipfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import python_calamine

from meterlake.config.mapping import Mapping
from meterlake.core.errors import DeliveryError
from meterlake.formats import limits
from meterlake.formats.sheet import Line, Sheet, cell_text, of_lines


def open_excel(path: Path, mapping: Mapping, _: object) -> list[Sheet]:
    skip_rows = mapping.skip_rows
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as packed:
                unpacked = sum(member.file_size for member in packed.infolist())
            limits.check_unpacked(unpacked, path.stat().st_size)
            limits.check_in_memory(unpacked, "A workbook's unpacked size", "Save it as CSV.")
        with path.open("rb") as file:
            book = python_calamine.load_workbook(file)

        @cache
        def cells(name: str) -> list[list[Any]]:
            return book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)

        def lines(name: str) -> Iterator[Line]:
            for number, row in enumerate(cells(name)[skip_rows:], skip_rows + 1):
                yield number, [cell if type(cell) is str else cell_text(cell) for cell in row]

        return [of_lines("excel", partial(lines, name), name=name) for name in book.sheet_names]
    except (python_calamine.CalamineError, zipfile.BadZipFile) as error:
        raise DeliveryError(
            f"The workbook cannot be read: {error}", "", "Save it again, without a password."
        ) from error
