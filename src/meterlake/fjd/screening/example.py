"""Screens a list of values, with no lake: for doctests, for tests, and for trying out a new rule."""

from collections.abc import Sequence

import numpy as np

from meterlake.core import units
from meterlake.core.clock import HOUR, NEVER
from meterlake.core.verdicts import Verdict
from meterlake.fjd.screening.probe import Probe, Readings
from meterlake.fjd.screening.rules import RULES
from meterlake.frames.arrays import Array


def findings_on(
    values: Sequence[float],
    data_type: str = "Acc",
    unit: str | None = "kWh",
    *,
    hours: Sequence[float] | None = None,
    **settings: float | Sequence[float],
) -> list[str]:
    """What screening finds in one meter's readings, taken at `hours` or else hourly.

    A setting is one number, or one for each reading.

    >>> findings_on([500, 510, 65535, 65535, 540])
    ['SENTINEL at 2..3']
    """
    time = np.round(np.array(range(len(values)) if hours is None else hours) * HOUR).astype(np.int64)
    given = {"multiplier": 1, "unit_factor": 1, "rule_begin": NEVER, "is_rate": units.is_rate(unit), **settings}
    given.setdefault("burst_ceiling", units.burst_ceiling(unit))

    def setting(name: str, index: Array) -> Array:
        return np.broadcast_to(np.asarray(given.get(name, 0), float), len(values))[index]

    readings = Readings(time, np.array(values, float), np.array([0, len(values)]), setting)
    found = (
        rule.examine(Probe(readings, suspect))
        for rule in RULES
        if data_type in rule.types
        for suspect in rule.find(readings).tolist()
    )
    distinct = {
        (one.first, one.last, one.kind, one.amount if one.kind == Verdict.UNIT_CHANGE else 0) for one in found if one
    }
    return [
        f"{kind.name} at {first}" + (f"..{last}" if last > first else "") + (f" by {factor:g}" if factor else "")
        for first, last, kind, factor in sorted(distinct)
    ]
