"""Chooses the timestamp of a reading that states both a start and an end.

The end is used for a register or a point with `stamp = "end"`, and the start for any other point.
"""

import numpy as np

from meterlake.core.clock import SECOND
from meterlake.core.data_types import REGISTERS
from meterlake.frames.arrays import Array
from meterlake.frames.keys import Keys
from meterlake.frames.rows import Rows
from meterlake.registry.points import PointRules

UNTYPED, AT_START, AT_END = 0, 1, -1
"""Which end of its interval a point's reading is stamped at. 1 and -1 are also the sign of `interval_seconds`."""


def side(data_type: str, stamp: str | None) -> int:
    if data_type in REGISTERS or stamp == "end":
        return AT_END
    return AT_START if data_type else UNTYPED


def sides_in_registry(rules: PointRules, keys: Keys) -> Array:
    firsts = (rules.timeline(rules.matching(key))[:1] for key in keys.to_pylist())
    return np.array([side(found[0].data_type, found[0].stamp) if found else UNTYPED for found in firsts], np.int8)


def stamped(rows: Rows, rules: PointRules, registry_overrules: bool) -> Rows:
    """Move the times of `rows` from their intervals' starts to the ends, for the points that are stamped there.

    The `side` column of `rows` is the mapping's choice. It wins over `rules`, unless `registry_overrules`.
    """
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
