"""Writes a query's rows as CSV, Excel, JSON or Parquet."""

import datetime as dt
import decimal
import math
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import duckdb

from meterlake.config.settings import Export
from meterlake.core.errors import UsageError
from meterlake.storage.views.catalog import identifier

SUFFIXES = {"csv": ".csv", "text": ".txt", "excel": ".xlsx", "json": ".json", "jsonl": ".jsonl", "parquet": ".parquet"}
SHEET_ROWS = 1_048_575
_FORMULA = r"^\s*[-=+@\t\r]"
_NUMBER = r"^[-+]?[0-9]+([.,][0-9]+)?$"
_COPY = {"json": "FORMAT json, ARRAY", "jsonl": "FORMAT json", "parquet": "FORMAT parquet, COMPRESSION zstd"}


def _without_formulas(connection: duckdb.DuckDBPyConnection) -> str:
    """The view `answer`, with an apostrophe before any text or header that a spreadsheet would run."""
    answer, columns = connection.view("answer"), []
    for name, kind in zip(answer.columns, map(str, answer.types), strict=True):
        value = identifier(name)
        if kind in ("VARCHAR", "JSON", "BLOB") or kind.startswith("ENUM"):
            value = f"CAST({value} AS VARCHAR)"
            value = (
                f"CASE WHEN regexp_matches({value}, '{_FORMULA}') AND NOT regexp_matches({value}, '{_NUMBER}') "
                f"THEN '''' || {value} ELSE {value} END"
            )
        columns.append(f"{value} AS {identifier(chr(39) * (name.lstrip()[:1] in tuple('-=+@')) + name)}")
    return f"(SELECT {', '.join(columns)} FROM answer)"


def _recode(path: Path, encoding: str) -> None:
    utf8_copy = path.rename(path.with_suffix(".utf8"))
    try:
        with (
            utf8_copy.open(encoding="utf-8", newline="") as source,
            path.open("w", encoding=encoding, newline="") as target,
        ):
            shutil.copyfileobj(source, target)
    except UnicodeEncodeError as error:
        cause = f"{error.object[error.start]!r} cannot be written in {encoding}"
        raise UsageError(cause, "", "Choose another --encoding. Nothing was sent.") from error


def workbook(path: Path, sheets: Iterable[tuple[str, Sequence[str], Iterable[Sequence[Any]]]]) -> int:
    """Write sheets of (name, header, rows), and return the number of rows.

    Text is always text; a full sheet goes on in another.
    """
    import xlsxwriter

    total = 0
    with xlsxwriter.Workbook(path, {"constant_memory": True, "remove_timezone": True}) as book:
        styles = {dt.datetime: "yyyy-mm-dd hh:mm:ss", dt.date: "yyyy-mm-dd", decimal.Decimal: "#,##0.00"}
        formats, bold = (
            {kind: book.add_format({"num_format": style}) for kind, style in styles.items()},
            book.add_format({"bold": True}),
        )

        def new_sheet(name: str, header: Sequence[str]) -> Any:
            sheet = book.add_worksheet(name)
            sheet.set_column(0, len(header) - 1, 19)
            sheet.freeze_panes(1, 0)
            for column, title in enumerate(header):
                sheet.write_string(0, column, title, bold)
            return sheet

        for name, header, rows in sheets:
            sheet = new_sheet(name, header)
            for index, row in enumerate(rows):
                if index and index % SHEET_ROWS == 0:
                    sheet = new_sheet(f"{name[:26]} {index // SHEET_ROWS + 1}", header)
                total += 1
                for column, value in enumerate(row):
                    kind, cell = type(value), (index % SHEET_ROWS + 1, column)
                    if kind in (dt.datetime, dt.date):
                        sheet.write_datetime(*cell, value, formats[kind])
                    elif (
                        kind in (float, decimal.Decimal, int)
                        and math.isfinite(value)
                        and (kind is not int or abs(value) < 10**15)
                    ):
                        sheet.write_number(*cell, value, formats.get(kind))
                    elif kind is bool:
                        sheet.write_boolean(*cell, value)
                    elif value is not None and sheet.write_string(*cell, str(value)):
                        raise UsageError(
                            "A text is longer than an Excel cell",
                            f"row {index + 1}, {header[column]}",
                            "Export it as CSV.",
                        )
    return total


def write(connection: duckdb.DuckDBPyConnection, export: Export, kind: str, path: Path) -> int:
    """Write the view `answer`, and return its number of rows."""
    if kind == "excel":
        cursor = connection.execute("FROM answer")
        header = [column[0] for column in cursor.description]
        return workbook(
            path, [("data", header, (row for rows in iter(lambda: cursor.fetchmany(10_000), []) for row in rows))]
        )
    if kind in _COPY:
        return connection.execute(f"COPY answer TO ? ({_COPY[kind]})", [str(path)]).fetchall()[0][0]
    statement = f"COPY {_without_formulas(connection)} TO ? (FORMAT csv, HEADER ?, DELIMITER ?)"
    separator = export.separator or ("\t" if kind == "text" else ",")
    ((rows,),) = connection.execute(statement, [str(path), not export.no_header, separator]).fetchall()
    if export.encoding not in ("", "utf-8"):
        _recode(path, export.encoding)
    return rows
