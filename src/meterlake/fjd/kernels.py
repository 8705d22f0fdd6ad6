"""Runs the model of a dial: as plain Python for a little work, compiled by numba for much.

Loading numba takes as long as a few hundred suspects do in plain Python. Compiling the model, once on each machine,
takes a quarter of a minute. Meanwhile the dials are explained in plain Python, a few at a time.
"""

import numpy as np

from meterlake.core import clock, quality, verdicts
from meterlake.core.compiled import Compiled
from meterlake.fjd.dials import accounts, costs, pace, readings, stories
from meterlake.fjd.dials.readings import Runs, Story, Suspects

COMPILE_AFTER = 200
"""How many suspects a process handles before it asks for compiled code. With 0, every call waits for that."""
SMALL_CALL = 30
"""A call with no more suspects stays in plain Python, so that a service fed small batches never waits for numba."""
SLICE = 100
"""Plain Python handles this many suspects, plus the rest of their last dial, before checking for compiled code."""
LONG_DIAL = 6_000
"""A dial with more suspects than this takes longer in plain Python than compiling does, so the call waits."""

MODEL = Compiled(
    f"{__name__}:MODEL",
    stories.explain,
    [stories, accounts, pace],
    [costs, readings, clock, quality, verdicts],
    seconds=15,
)
_handled = 0


def _part(suspects: Suspects, story: Story, rows: slice) -> tuple[Suspects, Story]:
    some = Suspects(*(column[rows] for column in suspects))
    return some, story._replace(doubt=story.doubt[rows], seen=story.seen[rows])


def run(runs: Runs, suspects: Suspects, story: Story) -> None:
    """Call `stories.explain` for `suspects`, in slices of whole dials, since no dial's story depends on another's."""
    global _handled
    count = len(suspects.first)
    _handled += count
    is_much = _handled > COMPILE_AFTER and (count > SMALL_CALL or not COMPILE_AFTER)
    begin = 0
    while begin < count:
        end = int(np.searchsorted(suspects.first, suspects.first[min(begin + SLICE, count) - 1], "right"))
        rest = runs, *_part(suspects, story, slice(begin, count))
        if is_much and (compiled := MODEL.get(rest, wait=end - begin > LONG_DIAL or not COMPILE_AFTER)):
            compiled(*rest)
            return
        stories.explain(runs, *_part(suspects, story, slice(begin, end)))
        begin = end
