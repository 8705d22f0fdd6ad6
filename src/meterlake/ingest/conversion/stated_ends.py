"""Stamps a reading that has both a start and an end: at its end for a register or an end-stamped point."""

import numpy as np

from meterlake.core.clock import SECOND
from meterlake.core.data_types import REGISTERS
from meterlake.frames.arrays import Array
from meterlake.frames.keys import Keys
from meterlake.frames.rows import Rows
from meterlake.registry.points import PointRules

UNTYPED, AT_START, AT_END = 0, 1, -1
"""Where a point's readings are stamped. The last two are also the sign of `interval_seconds`."""


def side(data_type: str, stamp: str | None) -> int:
    if data_type in REGISTERS or stamp == "end":
        return AT_END
    return AT_START if data_type else UNTYPED


def sides_in_registry(rules: PointRules, keys: Keys) -> Array:
    firsts = (rules.timeline(rules.matching(key))[:1] for key in keys.to_pylist())
    return np.array([side(found[0].data_type, found[0].stamp) if found else UNTYPED for found in firsts], np.int8)


def stamped(rows: Rows, rules: PointRules, registry_overrules: bool) -> Rows:
    """`rows` are stamped at their starts, with the mapping's `side` if they state a length."""
    if "side" not in rows.columns:
        return rows
    sides = rows["side"], sides_in_registry(rules, rows.keys)[rows.code]
    preferred, other = sides[::-1] if registry_overrules else sides
    at_end = np.where(preferred != UNTYPED, preferred, other) == AT_END
    rows = rows.select(name for name in rows.columns if name != "side")
    if not at_end.any():
        return rows
    seconds = rows["interval_seconds"]
    time = rows.time + np.rint(seconds * SECOND).astype(np.int64) * at_end
    moved = Rows(rows.keys, rows.code, time, rows.columns)
    return moved.assign(interval_seconds=np.where(at_end, -seconds, seconds)).sorted()
