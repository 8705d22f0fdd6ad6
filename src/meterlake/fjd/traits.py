"""What follows for a point's later readings from the changes of scale in `fjd_traits`."""

import math

import numpy as np

from meterlake.core.clock import FOREVER
from meterlake.core.verdicts import Verdict
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection


class Traits:
    def __init__(self, rows: Rows, swaps: Rows) -> None:
        """`swaps` are the recorded ones, over the same keys."""
        self.rows, self._swaps = rows, swaps

    def _of(self, kind: Verdict) -> Rows:
        return self.rows.take(self.rows["kind"] == kind)

    def rescalings(self) -> Rows:
        """Return the changes of a dial's scale that came with a new multiplier, in the form of swap records."""
        rows = self._of(Verdict.RESCALED)
        values = {"old_final": rows["from_value"], "new_initial": rows["to_value"]}
        return Rows.of(rows.keys, rows.code, rows["time_begin"], **values).sorted()

    def held_back(self) -> Selection:
        """Where readings are in an undeclared unit: from a change until it is undone, or a swap is recorded."""
        changes = self._of(Verdict.UNIT_CHANGE)
        if not len(changes):
            return Selection.of(changes.keys, changes.code)
        exponents = [round(math.log10(factor)) for factor in changes["amount"].tolist()]
        events = sorted(
            [
                *zip(changes.code.tolist(), changes["time_begin"].tolist(), exponents, strict=True),
                *((code, time, 0) for code, time in zip(self._swaps.code, self._swaps.time, strict=True)),
            ]
        )
        held, exponent = [], 0
        for at, (code, time, step) in enumerate(events):
            exponent = exponent + step if step else 0
            is_last = at + 1 == len(events) or events[at + 1][0] != code
            if exponent:
                held.append((code, time, FOREVER if is_last else events[at + 1][1]))
            if is_last:
                exponent = 0
        return Selection.of(changes.keys, *np.array(held, np.int64).reshape(-1, 3).T)
