"""Row keys. A key's text columns are joined into one string, so that it sorts and matches as one value."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.frames.arrays import Array, expand, owners, run_starts

# Sorts before every printable character, so joined keys sort as their columns do. Intake refuses it in ids.
SEPARATOR = "\x1f"

_LONG_RUNS = 16
"""With more rows for each key than this, equal codes mostly come in runs, and `compact` reads only their starts."""

Keys: TypeAlias = pa.Array
"""Joined keys, sorted and distinct. Rows refer to them by position, their `code`."""
Parts = TypeVar("Parts", bound=tuple[str, ...])


def join(*columns: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*columns, SEPARATOR)


def split(joined: pa.Array, width: int) -> list[pa.Array]:
    if width == 1:
        return [joined]
    if len(joined) == 1 and (only := joined[0].as_py()) is not None:
        return [pa.array([part], pa.string()) for part in only.split(SEPARATOR)[:width]]
    parts = pc.split_pattern(joined, SEPARATOR)
    return [pc.list_element(parts, index) for index in range(width)]


def label(joined: str) -> str:
    """Return a joined key as people write it, such as `LN/MAIN/PAP`."""
    return joined.replace(SEPARATOR, "/")


def answering_to(name: str, by_label: Mapping[str, Parts]) -> list[Parts]:
    """Return the key whose label is `name`, or else all keys whose label without the building is `name`.

    >>> known = {"B/Shop": ("B", "Shop"), "C/Shop": ("C", "Shop")}
    >>> answering_to("B/Shop", known), len(answering_to("Shop", known))
    ([('B', 'Shop')], 2)
    """
    return [by_label[name]] if name in by_label else [key for key in by_label.values() if "/".join(key[1:]) == name]


def _is_rising(joined: pa.Array) -> bool:
    return not joined.null_count and pc.all(pc.less(joined[:-1], joined[1:]), min_count=0).as_py()


def encode(joined: pa.Array | Iterable[str]) -> tuple[Keys, Array]:
    """Sort the distinct keys, and give each input its position among them."""
    if not isinstance(joined, pa.Array):
        joined = pa.array(joined, pa.string())
    if len(joined) < 2 or (_is_rising(joined[:64]) and _is_rising(joined)):
        return joined, np.arange(len(joined), dtype=np.int32)
    encoded = joined.dictionary_encode()
    order = pc.array_sort_indices(encoded.dictionary)
    rank = np.empty(len(order), np.int32)
    rank[order.to_numpy()] = np.arange(len(order), dtype=np.int32)
    return encoded.dictionary.take(order), rank[encoded.indices.to_numpy()]


def unify(sets: Sequence[Keys], codes: Sequence[Array]) -> tuple[Keys, list[Array]]:
    """Merge several sets of keys, and restate the codes that refer to each."""
    if all(keys is sets[0] or keys.equals(sets[0]) for keys in sets[1:]):
        return sets[0], list(codes)
    merged, position = encode(pa.concat_arrays(sets))
    maps = np.split(position, np.cumsum([len(keys) for keys in sets])[:-1])
    return merged, [mapping[code] for mapping, code in zip(maps, codes, strict=True)]


def position(keys: Keys, joined: pa.Array | Sequence[str]) -> Array:
    """How many of the keys sort before each value."""
    values = joined if isinstance(joined, pa.Array) else pa.array(joined, pa.string())
    return pc.search_sorted(keys, values).to_numpy().astype(np.int32)


def locate(keys: Keys, joined: pa.Array) -> Array:
    """Each value's position among the keys, or -1."""
    if not len(keys) or not len(joined):
        return np.full(len(joined), -1, np.int32)
    start = 0 if len(keys) == len(joined) else int(position(keys, joined[:1])[0])
    if keys[start : start + len(joined)].equals(joined):
        return np.arange(start, start + len(joined), dtype=np.int32)
    if len(keys) < len(joined) and keys.equals(joined[(start := int(position(joined, keys[:1])[0])) :][: len(keys)]):
        found = np.arange(-start, len(joined) - start, dtype=np.int32)
        if _is_rising(joined):
            return np.where((found >= 0) & (found < len(keys)), found, np.int32(-1))
    found = np.minimum(position(keys, joined), len(keys) - 1)
    return np.where(pc.equal(keys.take(found), joined).to_numpy(zero_copy_only=False), found, -1)


def matches(keys: Keys, code: Array, other_keys: Keys, other_code: Array) -> tuple[Array, Array]:
    """Join rows with the sorted `code` to rows with `other_code`, in any order, on their keys.

    Returns two arrays: each pair's position in `code`, and its position in `other_code`.
    """
    wanted = locate(keys, other_keys)[other_code]
    first = np.searchsorted(code, wanted)
    count = np.searchsorted(code, wanted, "right") - first
    return expand(first, count), owners(count)


def compact(keys: Keys, code: Array) -> tuple[Keys, Array]:
    """Drop the keys that no code refers to."""
    used = np.zeros(len(keys), bool)
    used[code[run_starts(code)] if len(code) > _LONG_RUNS * len(keys) else code] = True
    if used.all():
        return keys, code
    return keys.filter(used), (np.cumsum(used, dtype=np.int32) - 1)[code]
