"""Finds the stretch of readings that each suspect puts in doubt, and the cheapest story of each stretch."""

import math

import numpy as np

from meterlake.core.verdicts import Verdict
from meterlake.fjd.dials import accounts, costs
from meterlake.fjd.dials.accounts import IMPOSSIBLE, Account
from meterlake.fjd.dials.pace import ROUNDING, Pace, estimate, pace_at
from meterlake.fjd.dials.readings import COUNTER, PLAIN, Runs, Story, Suspects
from meterlake.frames.arrays import Array

_NONE = -2
"""Stands for no run. It cannot be -1, which is the index of the run just before the first dial."""


def explain(runs: Runs, suspects: Suspects, story: Story) -> None:
    """Fill in `story`: measure the pace at each suspect, mark the runs in doubt, and solve each stretch of those."""
    paces = [pace_at(runs, suspects, row) for row in range(len(suspects.run))]
    in_doubt, long_ago = np.zeros(len(runs.value), np.bool_), np.full(len(runs.value), _NONE)
    for row, pace in enumerate(paces):
        before, after, seen = _doubt(runs, pace, suspects.run[row], long_ago)
        in_doubt[before + 1 : after] = True
        story.doubt[row, 0], story.doubt[row, 1] = before, after
        story.seen[row, 0] = min(pace.begin, before) - costs.SPAN
        story.seen[row, 1] = max(pace.end, seen, after) + costs.SPAN
    row = 0
    while row < len(paces):
        before, after = suspects.run[row] - 1, suspects.run[row]
        while before >= paces[row].first and in_doubt[before]:
            before -= 1
        while after <= paces[row].last and in_doubt[after]:
            after += 1
        end = row + 1
        while end < len(paces) and suspects.run[end] <= min(after, paces[row].last):
            end += 1
        _solve_stretch(runs, paces[row:end], suspects.run[row:end], before, after, long_ago, story)
        row = end


def _ways(runs: Runs, pace: Pace, before: int, after: int, most: float) -> tuple[Account, Account, Account, Account]:
    """Return each account of the step from `before` to `after`, including the cost of the runs that it sets aside.

    All are IMPOSSIBLE if setting those runs aside must by itself cost `most` or more.
    """
    aside = accounts.of_setting_aside(runs, pace, before, after)
    if aside - costs.COMES_BACK >= most:
        return IMPOSSIBLE, IMPOSSIBLE, IMPOSSIBLE, IMPOSSIBLE
    if before < pace.first or after > pace.last:
        return (aside, PLAIN, 0.0), IMPOSSIBLE, IMPOSSIBLE, IMPOSSIBLE
    shown, rollover, restart, swap = accounts.of_step(runs, pace, before, after)
    excursion = accounts.of_excursion(runs, pace, before, after) if after > before + 1 else 0.0
    return (
        (shown[0] + aside + excursion, shown[1], shown[2]),
        (rollover[0] + aside, rollover[1], rollover[2]),
        (restart[0] + aside, restart[1], restart[2]),
        (swap[0] + aside, swap[1], swap[2]),
    )


def _margin(runs: Runs, pace: Pace, before: int, after: int) -> float:
    """Return how much more than the cheapest story this step may cost, and still put that story in doubt."""
    is_over_zeros = after == before + 2 and accounts.is_zero(pace, runs.value[before + 1])
    is_back = is_over_zeros and pace.first <= before and after <= pace.last and runs.value[after] >= runs.value[before]
    return costs.UNSURE if is_back else costs.CLOSE


def _least_cost(runs: Runs, pace: Pace, before: int, after: int, most: float) -> float:
    ways = _ways(runs, pace, before, after, most)
    return min(ways[0][0], ways[1][0], ways[2][0], ways[3][0])


def _other_leap(runs: Runs, pace: Pace, near: int, far: int) -> tuple[int, int]:
    """Follow the dial from its leap between the runs `near` and `far` until it is back on the trend of `near`.

    Returns the run at which it leaps back, or _NONE if it does not return or returns only gradually. The second result
    is the last run that was examined.
    """
    value, direction, run = runs.value, far - near, far
    while pace.first <= run + direction <= pace.last and abs(runs.since[run] - runs.since[far]) <= costs.LOOK_AHEAD:
        run += direction
        off = (value[run] - value[near]) * direction
        fits = -pace.ordinary <= off <= pace.ordinary * (abs(runs.since[run] - runs.since[near]) / pace.cycle + 1)
        if fits and not accounts.is_zero(pace, value[run]) and abs(off) < abs(value[far] - value[near]):
            return run if abs(value[run] - value[run - direction]) > pace.ordinary else _NONE, run
    return _NONE, run


def _doubt(runs: Runs, pace: Pace, run: int, long_ago: Array) -> tuple[int, int, int]:
    """The runs between which a story might set readings aside to avoid the move to `run`; and the last run looked at.

    A step over more than SPAN runs is entered in `long_ago`, under the run that it leads to.
    """
    low, high = max(run - 1 - costs.SPAN, pace.first - 1), min(run + costs.SPAN, pace.last + 1)
    as_sent = np.zeros(high - low + 1)
    for after in range(low + 1, high + 1):
        as_sent[after - low] = as_sent[after - low - 1] + _least_cost(runs, pace, after - 1, after, math.inf)
    first, last, seen = run - 1, run, high
    for before in range(low, run):
        for after in range(min(high, before + 1 + costs.SPAN), run - 1, -1):
            most = as_sent[after - low] - as_sent[before - low] + _margin(runs, pace, before, after)
            if (before < first or after > last) and _least_cost(runs, pace, before, after, most) < most:
                first, last = min(first, before), max(last, after)
    is_costly = as_sent[run - low] - as_sent[run - 1 - low] > costs.OLD_DIAL
    if is_costly and pace.declared != COUNTER:
        came_from, _ = _other_leap(runs, pace, run, run - 1)
        if came_from != _NONE:
            long_ago[run], first = came_from, min(first, came_from)
        else:
            back_at, looked_at = _other_leap(runs, pace, run - 1, run)
            seen = max(seen, looked_at)
            if back_at != _NONE:
                long_ago[back_at], last = run - 1, max(last, back_at)
    return first, last, seen


def _pace_of(paces: list[Pace], suspects: Array, before: int, after: int) -> Pace:
    """Return the pace of the first suspect in the step from `before` to `after`, or else of the last earlier one."""
    row = int(np.searchsorted(suspects, before + 1))
    return paces[row if row < len(paces) and suspects[row] <= after else max(row - 1, 0)]


def _solve_stretch(
    runs: Runs, paces: list[Pace], suspects: Array, begin: int, end: int, long_ago: Array, story: Story
) -> None:
    """Find the cheapest story from run `begin` to run `end`, which are kept or lie beyond the dial, and book it."""
    # For each run: the cheapest story that keeps it, and the cheapest with another total, each by its last step.
    shape = end - begin + 1, 2
    cost, total, amount = np.full(shape, math.inf), np.zeros(shape), np.zeros(shape)
    came_from, verdict = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    cost[0, 0] = 0.0
    for after in range(begin + 1, end + 1):
        at, far = after - begin, long_ago[after] if after <= paces[0].last else _NONE
        for back in range(1, costs.SPAN + 3):
            before = after - back if back <= costs.SPAN + 1 else far
            if before < begin:
                continue
            pace = _pace_of(paces, suspects, before, after)
            so_far, margin = cost[before - begin, 0], _margin(runs, pace, before, after)
            for step_cost, kind, usage in _ways(runs, pace, before, after, cost[at, 0] + margin - so_far):
                found, booked = so_far + step_cost, total[before - begin, 0] + usage
                differs = abs(booked - total[at, 0]) > ROUNDING * pace.ordinary
                place = 0 if found < cost[at, 0] else 1
                if place == 0 and differs:
                    cost[at, 1], total[at, 1], amount[at, 1] = cost[at, 0], total[at, 0], amount[at, 0]
                    came_from[at, 1], verdict[at, 1] = came_from[at, 0], verdict[at, 0]
                if place == 0 or (differs and found < cost[at, 1]):
                    cost[at, place], total[at, place], amount[at, place] = found, booked, usage
                    came_from[at, place], verdict[at, place] = before - begin, kind

    at, unsure_after = end - begin, end - begin
    while at > 0:
        before, after = begin + came_from[at, 0], begin + at
        pace = _pace_of(paces, suspects, before, after)
        lead, difference = cost[at, 1] - cost[at, 0], abs(total[at, 1] - total[at, 0])
        margin = max(_margin(runs, pace, before, after), _margin(runs, pace, begin + came_from[at, 1], after))
        if lead < margin and difference > ROUNDING * pace.ordinary and after <= pace.last:
            parted = _parting(came_from, at)
            unsure_after = min(unsure_after, parted)
            if lead < costs.CLOSE and difference > pace.ordinary and begin + parted >= pace.first:
                for place in range(2):
                    _note_story(
                        story, came_from, verdict, total[at, place] - total[parted, 0], begin, parted, at, place
                    )
        _book(runs, pace, before, after, verdict[at, 0], amount[at, 0], at > unsure_after, story)
        at = came_from[at, 0]
        story.unsure[max(before, pace.first)] |= at > unsure_after


def _parting(came_from: Array, at: int) -> int:
    """The last run that the two stories which meet at `at` both keep."""
    one, other = came_from[at, 0], came_from[at, 1]
    while one != other:
        one, other = (came_from[one, 0], other) if one > other else (one, came_from[other, 0])
    return one


def _note_story(
    story: Story, came_from: Array, verdict: Array, usage: float, begin: int, parted: int, meet: int, place: int
) -> None:
    """Describe one story of a close call by its first step that is not plain usage, or else by its last."""
    note = story.close_call[begin + meet, place]
    note["parted"], note["usage"] = begin + parted, usage
    at, column = meet, place
    while at > parted:
        before = came_from[at, column]
        if at == meet or verdict[at, column] != PLAIN or before + 1 < at:
            note["before"], note["after"], note["verdict"] = begin + before, begin + at, verdict[at, column]
        at, column = before, 0


def _book(
    runs: Runs, pace: Pace, before: int, after: int, kind: int, usage: float, is_unsure: bool, story: Story
) -> None:
    reason = Verdict.PENDING.value if after > pace.last else Verdict.GLITCH.value
    for run in range(before + 1, after):
        is_leading_zero = before < pace.first and runs.value[run] == 0
        story.set_aside[run] = Verdict.LEADING_ZEROS.value if is_leading_zero else reason
    if before < pace.first or after > pace.last:
        return
    if kind == Verdict.UNRECORDED_SWAP.value or kind == Verdict.JUMP.value or kind == Verdict.TOPUP.value:
        usage = estimate(runs, pace, before, after)
    elif is_unsure:
        if kind == Verdict.RESTART.value:
            kind = Verdict.RESET.value
        elif kind == Verdict.ROLLOVER.value:
            kind = Verdict.DOUBTFUL_ROLLOVER.value
        elif kind == PLAIN or kind == Verdict.FROZEN.value or kind == Verdict.BACKFLOW.value:
            kind = Verdict.UNSURE.value
    story.step[after], story.amount[after] = kind, usage
