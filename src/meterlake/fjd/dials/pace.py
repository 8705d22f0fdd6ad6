"""Measures what is ordinary for a dial near a suspect move, mostly from its past, so that later days change nothing."""

import math
from typing import NamedTuple

import numpy as np

from meterlake.core.clock import DAY, HOUR
from meterlake.fjd.dials import costs
from meterlake.fjd.dials.readings import BALANCE, COUNTER, NET, RISING, Runs, Suspects
from meterlake.frames.arrays import Array

ROUNDING = 1e-6
"""Amounts that differ by less than this share of an ordinary step are the same."""


class Pace(NamedTuple):
    """What is declared of a dial, as in `Suspects`, and how it moves over the runs from `begin` to `end`."""

    run: int
    first: int
    last: int
    declared: int
    cycle: float
    modulus: float
    max_rate: float
    burst_ceiling: float
    has_new_settings: bool
    begin: int
    end: int
    ordinary: float
    """The most that the dial ordinarily moves in one cycle."""
    mean_rate: float
    """The dial's mean usage per hour, over its ordinary moves."""
    resolution: float
    """The smallest of the dial's moves, and of the differences between one move and the next."""
    climbed: float
    """The sum of the dial's ordinary rises."""
    drops: int
    """How often the dial lost more than half of its reading, other than at the suspect."""
    schedule: int
    """1 if the suspect comes at the time of day of most of those drops, -1 if at another, and 0 if they have none."""
    long_rest: float
    """The cost of staying at zero for as long as the dial does here, compared with its rests after other drops."""
    backflow: float
    """The cost of a backflow, which is lower if many of the dial's moves are backward."""


def is_undone(runs: Runs, first: int, last: int, declared: int, run: int) -> bool:
    """Whether the move to `run` is part of an excursion, which leaves the dial about where it was."""
    value = runs.value
    little = costs.UNDONE_SHARE * abs(value[run] - value[run - 1])
    for before in range(max(run - costs.SPAN, first), run):
        for after in range(run, min(run + costs.SPAN, last + 1)):
            is_late = declared == COUNTER and runs.since[after] - runs.until[before] > costs.BRIEF
            has_restarted = value[run] > value[run - 1] and 0 <= 2 * value[after] <= value[run - 1]
            if value[before] == 0 or is_late or (has_restarted and declared != NET):
                break
            is_comeback = declared != NET and 0 <= 2 * value[run - 1] < value[before] and value[run] > value[run - 1]
            # A counter that regains within hours what it has just lost may have counted on meanwhile.
            is_regained = declared == COUNTER and value[run - 1] < min(value[before], value[run])
            most = math.inf if is_regained else little
            if (0.0 if is_comeback or is_regained else -little) <= value[after] - value[before] < most:
                return True
    return False


def _is_representative(runs: Runs, first: int, last: int, declared: int, run: int) -> bool:
    """Whether the move to `run` shows what the dial does. A rising dial's fall does so only as one of several."""
    value = runs.value
    if value[run] < value[run - 1] and declared != NET:
        goes_on = (run - 1 > first and value[run - 1] < value[run - 2]) or (run < last and value[run + 1] < value[run])
        if declared != RISING or not goes_on or value[run] == 0:
            return False
    return not is_undone(runs, first, last, declared, run)


def _near_by(runs: Runs, first: int, last: int, run: int) -> tuple[int, int]:
    begin = max(run - costs.MOST_MOVES, first)
    begin += np.searchsorted(runs.since[begin:run], runs.since[run] - costs.LOOK_BACK)
    begin = max(min(begin, run - costs.FEWEST_MOVES), first)
    end = run + costs.SPAN
    if begin == first:
        early = runs.since[first : min(first + costs.MOST_MOVES, last + 1)]
        end = max(end, first + costs.FEWEST_MOVES, first + np.searchsorted(early, early[0] + costs.LOOK_AHEAD))
    return begin, min(end, last)


def _habits(runs: Runs, run: int, cycle: float, drops: Array) -> tuple[int, float]:
    """`Pace.schedule` and `Pace.long_rest`, from the runs that the other drops lead to."""
    at_hour, zeros, as_long = np.zeros(24), 0, 0
    for drop in drops:
        if abs(runs.since[drop] - runs.since[run]) > DAY / 2:
            for offset in range(-1, 2):
                at_hour[(runs.since[drop] // HOUR + offset) % 24] += 1
        zeros += runs.value[drop] == 0
        as_long += runs.value[drop] == 0 and 2 * runs.readings[drop] > runs.readings[run]
    usual = at_hour[np.argmax(at_hour)]
    has_schedule = usual > costs.HABIT and 3 * usual > 2 * len(drops) and cycle <= 2 * HOUR
    schedule = has_schedule * (1 if 2 * at_hour[runs.since[run] // HOUR % 24] >= usual else -1)
    return schedule, costs.SURPRISE * math.log((zeros + 1) / (as_long + 1)) if runs.value[run] == 0 else 0.0


def _least(sizes: Array, most: float) -> float:
    """The smallest size that is more than rounding, and at most `most`."""
    sizes = sizes[sizes > ROUNDING * most]
    return min(sizes[np.argmax(-sizes)], most) if len(sizes) else most


def pace_at(runs: Runs, suspects: Suspects, row: int) -> Pace:
    run, first, last, declared = suspects.run[row], suspects.first[row], suspects.last[row], suspects.declared[row]
    cycle, ceiling = suspects.cycle[row], suspects.burst_ceiling[row]
    begin, end = _near_by(runs, first, last, run)
    before, after = runs.value[begin:end], runs.value[begin + 1 : end + 1]
    moves, times = after - before, runs.since[begin + 1 : end + 1]
    sizes = np.abs(moves) / np.maximum((times - runs.until[begin:end]) / cycle, 1.0)

    # The largest size that the dial has shown twice; failing that, once, other than in the suspect itself.
    # On a dial that stays far from zero, a move that spans most of the values near by is one of many false ones.
    ordered, outer = np.sort(after), int(costs.UNDONE_SHARE * len(after) / 2)
    # False values mostly lie on one side of the track, so the narrower half of the values gives their spread.
    median = ordered[len(after) // 2]
    spread, middle = 2 * min(ordered[-1 - outer] - median, median - ordered[outer]), abs(median)
    widest = max(spread, middle / costs.UNKNOWN_PARTS) if 2 * spread < middle else math.inf
    left, top, found = sizes * (np.abs(moves) <= costs.ORDINARY * widest), 0.0, 0
    while found < 2:
        at = int(np.argmax(left))
        if left[at] == 0:
            break
        left[at] = 0
        if _is_representative(runs, first, last, declared, begin + 1 + at):
            found += 1
            top = sizes[at] if found == 2 or begin + 1 + at != run else 0.0
    if top == 0:
        top = max(abs(runs.value[run - 1]), ceiling if ceiling else costs.UNKNOWN_PARTS) / costs.UNKNOWN_PARTS
    if np.sum(runs.readings[begin : end + 1]) == 2:
        ceiling = 0.0  # Nothing yet shows that the dial is not a plant's.
    ordinary = costs.ORDINARY * top

    usual = sizes <= ordinary
    usual[run - begin - 1] = False
    falls = (moves < 0) & usual
    counted = usual & ~falls if declared in (COUNTER, BALANCE) else usual
    hours = np.sum((times - runs.since[begin:end]) * counted) / HOUR
    mean_rate = np.sum(moves * counted) / hours if hours else 0.0
    climbed = np.sum(moves * (usual & ~falls))

    drops = (moves < 0) & (after <= before / 2)
    later = drops[1:]  # numba takes a second to compile an assignment to a slice.
    later &= usual[:-1] | (before[:-1] == 0)  # A spike that ends is no drop.
    drops[run - begin - 1] = False
    schedule, long_rest = _habits(runs, run, cycle, begin + 1 + np.nonzero(drops)[0])
    backflows = np.sum(falls & ~drops)
    backflow = min(costs.BACKFLOW, math.log(len(moves) / backflows)) if backflows >= costs.SPAN else costs.BACKFLOW
    apart = np.abs(np.abs(moves[1:]) - np.abs(moves[:-1]))
    resolution = _least(apart, _least(np.abs(moves), ordinary))
    modulus, max_rate, has_new_settings = suspects.modulus[row], suspects.max_rate[row], suspects.has_new_settings[row]
    found_near_by = ordinary, mean_rate, resolution, climbed, int(np.sum(drops)), schedule, long_rest, backflow
    return Pace(
        run, first, last, declared, cycle, modulus, max_rate, ceiling, has_new_settings, begin, end, *found_near_by
    )


def estimate(runs: Runs, pace: Pace, before: int, after: int) -> float:
    """The usage between two runs, at the mean rate of the ordinary moves in as long a time on either side."""
    duration = runs.since[after] - runs.until[before]
    moved = time = 0.0
    for start, direction in ((before, -1), (after + 1, 1)):
        run, time_on_side = start, 0.0
        while pace.begin < run <= pace.end and time_on_side < duration:
            move, length = runs.value[run] - runs.value[run - 1], runs.since[run] - runs.since[run - 1]
            if abs(move) <= pace.ordinary * max(length / pace.cycle, 1.0) and (move > 0 or pace.declared == NET):
                moved += move
                time_on_side += length
            run += direction
        time += time_on_side
    return moved / time * duration if time else 0.0
