"""Reads numbers as files spell them: either decimal mark, thousands marks, full-width digits, a unit behind."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.formats.sheet import Decimals
from meterlake.frames.arrays import Array

EMPTY = ["", "null", "nan", "n/a", "na", "#n/a", "none", "-", "--", "无", "\\n"]
_TRUTH = {"true": "1", "false": "0"}
_UNIT = r"^[-+]?[\d.,' ]*\d ?(?P<unit>[\pL°%][\pL°%/·]*[23]?)$"
_SPELLING = {
    mark: rf"^[-+]?(\d+|[1-9]\d{{0,2}}([{group}' ]\d{{3}})+)?([{mark}]\d*)?$"
    for mark, group in ((".", ","), (",", "."))
}
_EXPONENT = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)[eE][-+]?\d+$"


@dataclass(frozen=True)
class Style:
    decimal: str = "."
    unit: str = ""
    """The unit that this column writes behind its numbers."""


def _mask(values: pa.Array) -> Array:
    return values.to_numpy(zero_copy_only=False)


def _matches(texts: pa.Array, pattern: str) -> Array:
    return _mask(pc.match_substring_regex(texts, pattern))


def _tidy(column: pa.Array, unit: str = "") -> pa.Array:
    texts = column.cast(pa.string()).fill_null("")
    if not pc.all(pc.string_is_ascii(texts), min_count=0).as_py():
        texts = pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")
    texts = pc.utf8_trim_whitespace(texts)
    if unit:
        texts = pc.if_else(
            pc.ends_with(texts, unit), pc.utf8_rtrim_whitespace(pc.utf8_slice_codeunits(texts, 0, -len(unit))), texts
        )
    return texts


def is_empty(column: pa.Array) -> Array:
    return _mask(pc.is_in(pc.utf8_lower(_tidy(column)), pa.array(EMPTY)))


def read(column: pa.Array, style: Style, decimals: Decimals | None = None) -> tuple[Array, Array]:
    """Each cell's number, NaN where it has none; and whether it holds something that is not a number.

    `decimals` are taken as they are, unless one has another mark than the style's.

    >>> values, bad = read(pa.array(["1.528,5", "", "１２", "x", "1.5", "3 kWh"]), Style(",", "kWh"))
    >>> values.tolist(), bad.tolist()
    ([1528.5, nan, 12.0, nan, nan, 3.0], [False, False, False, True, True, False])
    """
    if decimals and decimals.marks <= {style.decimal}:
        values, bad = decimals.values, np.zeros(len(column), bool)
        if len(others := np.flatnonzero(np.isnan(values))):
            values = values.copy()
            values[others], bad[others] = read(column.take(others), style)
        return values, bad
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type == pa.float32():
        column = column.cast(pa.string())  # the number that was written, not its nearest double
    if style.decimal == "." or column.type != pa.string():
        try:
            values = _mask(column.cast(pa.float64(), safe=False))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
        else:
            bad = np.isinf(values)
            return np.where(bad, np.nan, values) if bad.any() else values, bad
    texts = _tidy(column, style.unit)
    values, bad = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    simple = _matches(texts, rf"^-?\d+([{style.decimal}]\d+)?$")
    values[simple] = _mask(pc.replace_substring(texts.filter(simple), ",", ".").cast(pa.float64()))
    values[~simple], bad[~simple] = _read_closely(texts.filter(~simple), style.decimal)
    bad |= np.isinf(values)
    return np.where(bad, np.nan, values), bad


def _read_closely(texts: pa.Array, decimal: str) -> tuple[Array, Array]:
    for word, digit in _TRUTH.items():
        texts = pc.if_else(pc.equal(pc.utf8_lower(texts), word), digit, texts)
    exponent = _matches(texts, _EXPONENT)
    good = exponent | (_matches(texts, _SPELLING[decimal]) & _matches(texts, r"\d"))
    digits = pc.if_else(exponent, texts, pc.replace_substring_regex(texts, "[,' ]" if decimal == "." else "[.' ]", ""))
    digits = pc.utf8_ltrim(pc.replace_substring(digits.filter(good), ",", "."), "+")
    values = np.full(len(texts), np.nan)
    values[good] = _mask(digits.cast(pa.float64()))
    return values, ~good & ~is_empty(texts)


def unit_of(column: pa.Array) -> str:
    """The unit that most of a column's filled cells end in."""
    if not pa.types.is_string(column.type):
        return ""
    texts = _tidy(column[:1000])
    if not _matches(texts, r"\d ?[^-+\d.,' ]").any():  # the full pattern takes milliseconds to compile
        return ""
    units = Counter(pc.struct_field(pc.extract_regex(texts, _UNIT).drop_null(), "unit").to_pylist()).most_common(1)
    return units[0][0] if units and units[0][1] * 2 > (~is_empty(texts)).sum() else ""


def decimal_evidence(column: pa.Array, unit: str) -> tuple[Counter[str], dict[str, str]]:
    """Votes for each decimal mark, and for each mark a number such as 1.234 that reads differently each way."""
    if not pa.types.is_string(column.type):
        return Counter(), {}
    texts = _tidy(column, unit)
    texts = texts.filter(_matches(texts, "[.,]"))
    point, comma = (_matches(texts, _SPELLING[mark]) for mark in ".,")
    doubtful = texts.filter(point & comma)
    examples = {
        mark: found[0].as_py() for mark in ".," if len(found := doubtful.filter(pc.match_substring(doubtful, mark)))
    }
    return +Counter({".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}), examples
