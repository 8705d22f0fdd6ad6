"""Sets aside the rows of a block that would store an id or a text past its limit, whatever format they came in."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.config.mapping import Mapping
from meterlake.core.errors import DeliveryError
from meterlake.formats import limits, text
from meterlake.formats.reasons import Reason
from meterlake.formats.sheet import Block, Broken, distinct
from meterlake.frames.arrays import Array

Causes = dict[int, str]
"""For the position of each row that is past a limit, what is too long."""


def most_bytes(column: pa.Array) -> int:
    """Return the bytes in the longest text of `column`, a cheap upper bound on its characters; 0 if it is not text."""
    values = text.values_of(column)
    if not pa.types.is_string(values.type) and not pa.types.is_large_string(values.type):
        return 0
    return pc.max(pc.binary_length(values)).as_py() or 0


def causes(what: str, texts: pa.Array, index: Array, limit: int) -> Causes:
    """Return a message about `what` for each row whose text has more than `limit` characters.

    `texts` are a column's distinct texts, and `index` gives each row's position among them.
    """
    is_long = pc.greater(pc.utf8_length(texts), limit).fill_null(False).to_numpy(zero_copy_only=False)
    worded = {at: limits.too_long(what, texts[at].as_py(), limit) for at in np.flatnonzero(is_long).tolist()}
    return {row: worded[index[row]] for row in np.flatnonzero(is_long[index]).tolist()}


def in_texts(block: Block, columns: Iterable[int]) -> Causes:
    found: Causes = {}
    for at in columns:
        if most_bytes(block.columns[at]) > limits.TEXT_CHARACTERS:
            found |= causes(f"the text in column {at + 1}", *distinct(block.columns[at]), limits.TEXT_CHARACTERS)
    return found


def set_aside(block: Block, found: Causes) -> Block:
    """Return `block` with the rows in `found` moved to its broken rows, keeping only the start of each long cell."""
    if not found:
        return block
    rows = np.array(sorted(found))
    starts = Block([_shortened(column) for column in block.columns], block.lines, separator=block.separator)
    broken = [
        Broken(int(block.lines[row]), Reason.TOO_LONG, found[row], raw)
        for row, raw in zip(rows.tolist(), starts.raw(rows), strict=True)
    ]
    rest = block.take(np.delete(np.arange(len(block.lines)), rows))
    return replace(rest, broken=sorted(block.broken + broken))


def _shortened(column: pa.Array) -> pa.Array:
    if most_bytes(column) <= limits.ID_CHARACTERS:
        return column
    return text.with_values(column, pc.utf8_slice_codeunits(text.values_of(column), 0, limits.ID_CHARACTERS))


def refuse_long_options(mapping: Mapping) -> None:
    """Raises DeliveryError if a document's folder or one of its facts is past its limit."""
    found = [
        limits.long_id("The folder", mapping.dir_id),
        *(limits.long_text("A fact", one) for one in mapping.metadata),
    ]
    if cause := next(filter(None, found), None):
        raise DeliveryError(cause, "", "Shorten it.")
