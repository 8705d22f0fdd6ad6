"""Reads the columns of a block that are text: ids, labels, quality marks, and those that filter its rows."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.config.mapping import SUFFIX_MARK
from meterlake.core.errors import DeliveryError
from meterlake.formats import limits
from meterlake.formats.header import tidy_column
from meterlake.formats.layout import Layout, Part, Series
from meterlake.formats.sheet import Block, distinct
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array
from meterlake.frames.rows import labels
from meterlake.ingest.conversion import long_cells

_ESTIMATED = (
    r"(?i)^(1|e\d*|s\d*|f\d+|true|yes|ja|est\.?|estim.*|geschat|gesch.tzt|stimat.|substit.*|interpol.*|估.*|补.*)$"
)
_NUMBER_CHARACTERS = 80
"""No typed cell, such as a number or a time, is longer than this as text."""


def as_mask(values: pa.Array) -> Array:
    return values.to_numpy(zero_copy_only=False)


def _texts(block: Block, part: Part | None, ids: bool = False) -> tuple[pa.Array, Array]:
    """Distinct tidied texts and each row's position among them."""
    if not isinstance(part, int):
        return pa.array([part], pa.string()), np.zeros(len(block.lines), np.int32)
    texts, index = distinct(block.columns[part])
    return tidy_column(texts, ids), index


def stored_ids(ids: Iterable[object]) -> list[str]:
    """Ids as a load would store them, for looking them up.

    >>> stored_ids([" Ｍ１ ", 903, '="007"'])
    ['M1', '903', '007']
    """
    return tidy_column(pa.array(list(map(str, ids)), pa.string()), ids=True).fill_null("").to_pylist()


def _id(block: Block, part: Part, suffix: tuple[Part, ...] = (), trim: str = "") -> tuple[pa.Array, Array]:
    """Like `_texts`, for an id followed by its suffixes. An empty suffix adds nothing."""
    texts, index = _texts(block, part, ids=True)
    if trim and isinstance(part, int):
        texts = tidy_column(pc.utf8_trim(texts, trim), ids=True)
    for one in suffix:
        endings, ending_index = _texts(block, one, ids=True)
        pairs, index = np.unique(index.astype(np.int64) * len(endings) + ending_index, return_inverse=True)
        stems, endings = texts.take(pairs // len(endings)), endings.take(pairs % len(endings))
        texts = pc.coalesce(pc.binary_join_element_wise(stems, endings, SUFFIX_MARK), stems)
    return texts, index


def _long_ids(block: Block, layout: Layout) -> long_cells.Causes:
    """Finds the rows with an id past the limit. Raises DeliveryError for such an id that no cell is part of."""
    mapping = layout.mapping
    ids: set[tuple[str, Part, tuple[Part, ...], str, str]] = {("building", layout.building, (), "", "")}
    ids |= {("meter", series.meter, layout.meter_suffix, mapping.meter_trim, "") for series in layout.series}
    ids |= {("funcid", series.funcid, layout.funcid_suffix, "", mapping.funcid_prefix) for series in layout.series}
    sizes = {
        part: long_cells.most_bytes(block.columns[part]) or _NUMBER_CHARACTERS if isinstance(part, int) else len(part)
        for part in layout.id_parts
    }
    found: long_cells.Causes = {}
    for what, stem, suffix, trim, prefix in sorted(ids, key=str):
        if len(prefix) + sizes[stem] + sum(len(SUFFIX_MARK) + sizes[one] for one in suffix) <= limits.ID_CHARACTERS:
            continue
        fixed = prefix + SUFFIX_MARK.join(part for part in (stem, *suffix) if isinstance(part, str))
        if cause := limits.long_id(f"The {what}", fixed):
            raise DeliveryError(cause, "", "Shorten the header, sheet name or option that gives it.")
        texts, index = _id(block, stem, suffix, trim)
        texts = pc.binary_join_element_wise(prefix, texts, "")
        found |= long_cells.causes(f"the {what}", texts, index, limits.ID_CHARACTERS)
    return found


def _within_limits(block: Block, layout: Layout) -> Block:
    """Cells that are not stored may have any length."""
    stored = {layout.area, layout.description, layout.unit_column, *(series.column for series in layout.series)}
    texts = long_cells.in_texts(block, sorted(column for column in stored if column is not None))
    return long_cells.set_aside(block, texts | _long_ids(block, layout))


def points(block: Block, layout: Layout, series: Series) -> tuple[pa.Array, Array]:
    """Joined keys, null where an id is unusable, and each row's position among them."""
    parts = [
        _id(block, layout.building),
        _id(block, series.meter, layout.meter_suffix, layout.mapping.meter_trim),
        _id(block, series.funcid, layout.funcid_suffix),
    ]
    sizes = [len(texts) for texts, _ in parts]
    varying = [at for at, size in enumerate(sizes) if size > 1]
    if len(varying) > 1:
        # Number each row's combination of ids, so that only the combinations that occur are joined.
        combinations = pa.array(np.ravel_multi_index([index for _, index in parts], sizes)).dictionary_encode()
        picks = np.unravel_index(combinations.dictionary.to_numpy(), sizes)
        columns = [texts.take(pick) for (texts, _), pick in zip(parts, picks, strict=True)]
        code = combinations.indices.to_numpy()
    else:
        lead = varying[0] if varying else 0
        columns = [texts if at == lead else texts[0] for at, (texts, _) in enumerate(parts)]
        code = parts[lead][1]
    if layout.mapping.funcid_prefix:
        columns[2] = pc.binary_join_element_wise(layout.mapping.funcid_prefix, columns[2], "")
    joined = keyset.join(*columns)
    usable = pc.match_substring_regex(joined, r"^[^\x00-\x1f]+\x1f[^\x00-\x1f]+\x1f[^\x00-\x1f]+$")
    return pc.if_else(usable, joined, pa.scalar(None, pa.string())), code


def label(block: Block, column: int | None) -> pa.Array:
    if column is None:
        return pa.nulls(len(block.lines), pa.dictionary(pa.int32(), pa.string()))
    texts, index = _texts(block, column)
    encoded = texts.dictionary_encode()
    return encoded.take(index) if texts.null_count else labels(texts, index)


def estimated_flags(block: Block, layout: Layout, quality: int | None) -> Array:
    if quality is None:
        return np.zeros(len(block.lines), np.int8)
    texts, index = _texts(block, quality)
    if words := layout.mapping.estimated:
        marked = pc.is_in(pc.utf8_lower(texts), pa.array([word.strip().lower() for word in words]))
    else:
        marked = pc.match_substring_regex(texts, _ESTIMATED).fill_null(False)
    return as_mask(marked).astype(np.int8)[index]


def _blank_rows(block: Block, layout: Layout) -> Array:
    """Their positions. The time column goes first, since it usually shows at once that there are none."""
    blank = np.arange(len(block.lines))
    for column in (block.columns[layout.time[0]], *block.columns):
        if not len(blank):
            break
        if pa.types.is_temporal(column.type):
            blank = blank[as_mask(column.take(blank).is_null())]
        else:
            texts, index = distinct(column if len(blank) == len(column) else column.take(blank))
            empty = as_mask(pc.equal(pc.utf8_trim_whitespace(texts), ""))
            blank = blank[empty[index]] if empty.any() else blank[:0]
    return blank


def wanted_rows(block: Block, layout: Layout, footer: int) -> tuple[Block, int]:
    """Drop blank rows, the footer and rows that fail a --where. Also counts those skipped, which blank ones are not.

    A wanted row with an id or a text past its limit becomes a broken one.
    """
    keep = np.ones(len(block.lines), bool)
    keep[_blank_rows(block, layout)] = False
    before = int(keep.sum()) + len(block.broken)
    if footer:
        cut = np.sort(np.r_[block.lines[keep], [row.line for row in block.broken]])[-footer:].min(initial=2**62)
        keep &= block.lines < cut
        block.broken = [row for row in block.broken if row.line < cut]
    for column, text, equal in layout.where:
        texts, index = _texts(block, column)
        keep &= as_mask(pc.equal(pc.utf8_lower(texts.fill_null("")), text.lower()))[index] == equal
    block = block if keep.all() else block.take(np.flatnonzero(keep))
    block = _within_limits(block, layout) if layout.rules.limits_lengths else block
    return block, before - len(block.lines) - len(block.broken)
