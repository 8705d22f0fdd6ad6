"""Tables that are not readings, loaded as they are: every column text, with the delivery and line of each row."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.core.deliveries import Delivery
from meterlake.core.errors import DeliveryError
from meterlake.formats import header as headers
from meterlake.formats import limits
from meterlake.formats.sheet import Broken, Sheet
from meterlake.frames.arrays import Array
from meterlake.frames.rows import Rows
from meterlake.ingest.conversion import long_cells
from meterlake.storage.schema import Column, Table, column_names
from meterlake.storage.tables import DELIVERY_ID, LINE
from meterlake.storage.transaction import Transaction


def class_table(sheet: Sheet) -> str:
    return "efile_" + (re.sub(r"\W+", "_", sheet.name.partition("::")[0]).lower()[:50] or "table")


def tables(transaction: Transaction) -> list[Table]:
    return [transaction.tables[name].table for name in transaction.state.raw_tables]


def _declare(transaction: Transaction, name: str, columns: list[str]) -> Table:
    known = transaction.state.raw_tables
    if name not in known and transaction.is_taken(name):
        raise DeliveryError(f'The lake has a table "{name}" of its own', "", "Choose another name with --table.")
    table = (
        transaction.tables[name].table
        if name in known
        else Table(name, "Rows loaded as they were delivered.", (DELIVERY_ID,), None, (LINE,))
    )
    held = {column.name.lower() for column in table.columns}
    table = replace(
        table,
        columns=(*table.columns, *(Column(new, "text", "As delivered.") for new in columns if new.lower() not in held)),
    )
    transaction.extend(table)
    transaction.state.raw_tables = sorted({*known, name})
    return table


def cells(
    sheet: Sheet, taken: tuple[str, ...], limited: bool
) -> Iterator[tuple[dict[str, pa.Array], Array, list[Broken]]]:
    """Each block of a sheet as named columns of text, with their lines and the rows that are broken.

    If it is `limited`, a row with a text past the limit is a broken one.
    """
    widest = max(sheet.head, key=lambda row: headers.filled_width(row[1]))
    header = headers.of(sheet) if sheet.named else headers.Header(list(widest[1]), widest[0])
    if limited and (cause := limits.long_id("The header", max(header.names, key=len, default=""))):
        raise DeliveryError(cause, f"line {header.line}", "Shorten it.")
    names, shift = column_names(header.names, taken), 0
    yield dict.fromkeys(names, pa.array([], pa.string())), np.zeros(0, np.int64), []
    for load in sheet.blocks(header.line + 1, len(names), frozenset(range(len(names)))):
        block = load()
        if limited:
            block = long_cells.set_aside(block, long_cells.in_texts(block, range(len(names))))
        texts = [pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("") for column in block.columns]
        filled = np.any([pc.not_equal(column, "").to_numpy(zero_copy_only=False) for column in texts], axis=0)
        columns = [pc.if_else(pc.equal(column, ""), None, column).filter(filled) for column in texts]
        broken = [row._replace(line=row.line + shift) for row in block.broken]
        yield dict(zip(names, columns, strict=True)), block.lines[filled] + shift, broken
        shift += block.span


def read(
    transaction: Transaction, sheet: Sheet, name: str, delivery: Delivery, limited: bool
) -> Iterator[tuple[Table, Rows, list[Broken]]]:
    for columns, lines, broken in cells(sheet, (DELIVERY_ID.name, LINE.name), limited):
        table = _declare(transaction, name, list(columns))
        spelled = {column.name.lower(): column.name for column in table.columns}
        named = {spelled[header.lower()]: values for header, values in columns.items()}
        zeros = np.zeros(len(lines))
        yield table, Rows.of(pa.array([delivery.delivery_id]), zeros, zeros, line=lines, **named), broken
