"""Finds the columns that mark rows as estimated or invalid, and asks the user about marks that are not known."""

import shlex
from dataclasses import replace
from itertools import takewhile

import numpy as np

from meterlake.config.mapping import Mapping
from meterlake.core.clock import DAY
from meterlake.formats import numbers
from meterlake.formats.layout import Layout
from meterlake.frames.arrays import Array
from meterlake.ingest.advice import stated
from meterlake.ingest.advice import vocabulary as words
from meterlake.ingest.advice.findings import UnsettledError
from meterlake.ingest.advice.labels import texts_of
from meterlake.ingest.advice.table import Column, Table
from meterlake.ingest.advice.timing import Timing, repeats_calendar

_MOST_MARKS = 6
"""A column under an unknown name is no status if it has more texts than this."""
_USUAL_SHARE = 0.6
"""A column under an unknown name is a status only if one text has this share of the rows, as most are ordinary.

The weather and the weekday have no such text.
"""
_EXPLAINED = 0.95
"""A key explains a column if it predicts the column's text for this share of the rows that lack the usual text."""


def without_invalid(mapping: Mapping, table: Table, notes: list[str]) -> Mapping:
    """Return `mapping` with filters that drop the rows which the only status column of `table` marks as invalid.

    The numbers in such rows are placeholders.
    """
    statuses = [column for column in table.columns if column.says(words.STATUS) and not column.is_numeric]
    if len(statuses) != 1:
        return mapping
    marks = [text for text in texts_of(statuses[0]) if text in words.INVALID]
    if len(marks) == len(statuses[0].texts):
        return mapping
    notes += [f'Rows where {statuses[0].title} is "{mark}" are left out.' for mark in marks]
    conditions = (*mapping.where, *(f"{statuses[0].reference}!={mark}" for mark in marks))
    return replace(mapping, where=tuple(dict.fromkeys(conditions)))


def _estimates(column: Column) -> list[str]:
    marks = [text for text in texts_of(column) if text in words.ESTIMATE]
    if column.says(words.ESTIMATE):
        marks += [text for text in texts_of(column) if text in words.YES]
    return marks if marks and (column.says(words.STATUS) or min(map(len, marks)) > 1) else []


def _follows_from(column: Column, rows: Array, key: Array) -> bool:
    """Whether `key` determines the text of `column` in `rows`, as the time of day determines a tariff's name."""
    codes, groups = column.codes[rows], np.unique(key[rows], return_inverse=True)[1]
    counts = np.zeros((groups.max() + 1, len(column.texts)), int)
    np.add.at(counts, (groups, codes), 1)
    exceptions = len(codes) - counts.max(axis=1).sum()
    return bool(2 * len(counts) <= len(codes) and exceptions <= (1 - _EXPLAINED) * (len(codes) - counts.sum(0).max()))


def _may_be_status(column: Column, rows: Array, keys: list[Array]) -> bool:
    """Whether `column` may be a status column, judged by its header or, in any language, by its `rows`.

    A status has one usual text, and a few others that none of `keys` explains.
    """
    counts = np.bincount(column.codes[rows])
    is_quantity = column.is_numeric and (stated.unit_in(column.name) or not column.mostly(str.isdecimal))
    if np.count_nonzero(counts) < 2 or is_quantity or column.says(words.MONEY):
        return False
    if column.says(words.STATUS):
        # Free text is a remark, unless the column is called a status.
        return not column.says(words.REMARK) or (len(column.filled) <= _MOST_MARKS and counts.max() < len(rows) - 1)
    is_known = any(map(column.says, (words.CALENDAR, words.LEVEL, words.CHANNEL, words.UNIT, words.TIME)))
    if is_known or np.count_nonzero(counts) > _MOST_MARKS or counts.max() < _USUAL_SHARE * len(rows):
        return False
    return not any(_follows_from(column, rows, key) for key in keys)


def _unknown(column: Column, rows: Array, mapping: Mapping) -> list[str]:
    """Return the texts of `column` in `rows` whose meaning is unknown, rarest first.

    If the column marks estimates, and only its commonest text is unknown, that text is taken to mean measured.
    """
    counts = np.bincount(column.codes[rows], minlength=len(column.texts))
    present = [at for at in np.argsort(counts, kind="stable") if counts[at]]
    texts, is_empty = column.texts.to_pylist(), numbers.is_empty(column.texts)
    estimates = _estimates(column)
    known = {*estimates, *(text for reference, _, text in mapping.conditions if reference == column.reference)}
    unknown = [at for at in present if not (is_empty[at] or texts[at] in known or texts[at] in words.MEASURED)]
    return [] if estimates and unknown == present[-1:] else [texts[at] for at in unknown]


def _common_start(texts: list[str]) -> str:
    return "".join(same[0] for same in takewhile(lambda same: len(set(same)) == 1, zip(*texts, strict=False)))


def _as_one_option(columns: list[Column]) -> str:
    """Return one reference, range or pattern that names all `columns`, for an option; empty if there is none."""
    if len(columns) == 1:
        return columns[0].reference
    if columns[-1].index - columns[0].index == len(columns) - 1:
        return f"{columns[0].reference}..{columns[-1].reference}"
    prefix = _common_start([column.name for column in columns])
    suffix = _common_start([column.name[len(prefix) :][::-1] for column in columns])[::-1]
    return f"{prefix}*{suffix}" if prefix or suffix else ""


def _question(columns: list[Column], texts: list[str]) -> UnsettledError:
    first = columns[0]
    columns = [one for one in columns if one.says(words.STATUS) == first.says(words.STATUS)]
    option = _as_one_option(columns)
    counts = zip(first.texts.to_pylist(), np.bincount(first.codes).tolist(), strict=False)
    listed = ", ".join(f'"{text[:60]}" ({count:,})' for text, count in sorted(counts, key=lambda one: -one[1])[:8])
    ignore = " ".join(
        f"--ignore {shlex.quote(one)}" for one in ([option] if option else (c.reference for c in columns))
    )
    return UnsettledError(
        f"{first.title} varies from row to row: {listed}. What do these say of a reading? "
        f"If a text marks an estimate, add --quality {shlex.quote(option or first.reference)} "
        f"--estimated {shlex.quote(texts[0])}, with an --estimated for each such text. "
        f"If it marks a row with no real value, add --where {shlex.quote(f'{first.reference}!={texts[0]}')}. "
        f"If the readings are sound whatever it says, add {ignore}."
    )


def _unexplained(columns: list[Column], layout: Layout, table: Table, timing: Timing) -> dict[Column, list[str]]:
    """The unknown texts of those columns that may be a status, in the rows that have a time and a value."""
    by_index = {column.index: column for column in table.columns}
    values = [by_index[series.column] for series in layout.series if series.column in by_index]
    has_value = np.any([~numbers.is_empty(one.texts)[one.codes] for one in values], axis=0)
    rows, time = np.flatnonzero(timing.start.is_read & has_value), timing.start.value
    ids = [by_index[part].codes for part in layout.id_parts if isinstance(part, int) and part in by_index]
    keys = [time % DAY, time // DAY % 7, time % (7 * DAY), *ids]
    columns = [one for one in columns if not repeats_calendar(one, timing.start)]
    doubtful = (one for one in columns if len(rows) and (_estimates(one) or _may_be_status(one, rows, keys)))
    return {column: texts for column in doubtful if (texts := _unknown(column, rows, layout.mapping))}


def settled(mapping: Mapping, layout: Layout, table: Table, timing: Timing) -> Mapping:
    """Return `mapping` with the columns that mark estimates. Raises UnsettledError for marks that are not known."""
    if mapping.quality:
        return mapping
    filtered = {column for column, _, is_equal in layout.where if not is_equal}
    taken = (layout.used - filtered) | layout.ignored | {column.index for column in timing.used}
    unused = [column for column in table.columns if column.index not in taken]
    marking = [column for column in unused if _estimates(column)]
    if unknown := _unexplained(unused, layout, table, timing):
        raise _question(list(unknown), next(iter(unknown.values())))
    if not marking:
        return mapping
    estimated = tuple(dict.fromkeys(text for column in marking for text in _estimates(column)))
    siblings = [column for column in unused if column in marking or column.says(words.STATUS)]
    one_after_each = len(layout.series) > 1 and siblings[-1].index > max(one.column for one in layout.series)
    columns = siblings if one_after_each and siblings[0].index < layout.series[-1].column else marking
    if not (len(columns) in (1, len(layout.series)) or one_after_each) or not _as_one_option(columns):
        raise _question(marking, list(estimated))
    return replace(mapping, quality=_as_one_option(columns), estimated=mapping.estimated or estimated)


def with_new_estimates(mapping: Mapping, layout: Layout, table: Table) -> Mapping:
    """Return the remembered `mapping`, plus the marks of estimates in `table` that its first file did not have."""
    qualities = {series.quality for series in layout.series}
    found = (text for column in table.columns if column.index in qualities for text in _estimates(column))
    return (
        replace(mapping, estimated=tuple(dict.fromkeys((*mapping.estimated, *found)))) if mapping.estimated else mapping
    )
