"""The cost of each way to account for a step between two kept readings, and of setting aside those in between."""

import math

from meterlake.core.clock import DAY, HOUR
from meterlake.core.quality import GAP_CYCLES
from meterlake.core.verdicts import Verdict
from meterlake.fjd.dials import costs
from meterlake.fjd.dials.pace import Pace
from meterlake.fjd.dials.readings import BALANCE, CONFIRMED, COUNTER, NET, PINNED, PLAIN, RECORDED, RISING, Runs

Account = tuple[float, int, float]
"""A cost, a Verdict or PLAIN, and the usage that is booked."""
IMPOSSIBLE = (math.inf, PLAIN, 0.0)
_JUST_UNDER = 0.5
"""At either end of a dial, setting a reading aside costs this much less than a swap that nothing confirms."""


def _excess(amount: float, limit: float) -> float:
    """Return log(amount / limit) if `amount` exceeds `limit`, and otherwise 0."""
    return math.log(amount / limit) if amount > limit else 0.0


def _is_long(pace: Pace, duration: int) -> bool:
    return duration >= DAY and duration >= costs.LONG_GAP_STEPS * pace.cycle


def _surprise(pace: Pace, amount: float, duration: int) -> float:
    """Return the cost of using `amount` in `duration`: 0 if that is ordinary, and infinite above a `max_rate`.

    An excess costs more in a long gap, because no rate stays high for long.
    """
    if pace.max_rate and amount > pace.max_rate * duration / HOUR * (1 + 1e-9):
        return math.inf
    cycles = max(duration / pace.cycle, 1.0)
    weight = 1 + math.log10(cycles) if _is_long(pace, duration) else 1.0
    if 0 < pace.burst_ceiling < amount * HOUR / duration:
        weight *= 2
    cost = costs.SURPRISE * weight * _excess(amount, pace.ordinary * cycles)
    return min(cost, costs.SWAP - 2 * costs.CLOSE) if pace.max_rate else cost


def _misfit(pace: Pace, amount: float, duration: int) -> float:
    """Return the cost of `amount` being far above or below what the dial's mean rate gives in a long `duration`."""
    expected = max(pace.mean_rate, 0.0) * duration / HOUR
    too_much = _excess(amount, costs.ORDINARY * expected + pace.ordinary)
    return 2 * costs.SURPRISE * (too_much + _excess(expected, costs.ORDINARY * amount + pace.ordinary))


def _steps_backward(runs: Runs, pace: Pace, before: int, after: int) -> int:
    """Count the consecutive ordinary falls that include the fall from run `before` to run `after`.

    A fall to zero is a restart, and does not extend the count.
    """
    value, steps = runs.value, 1
    for start, direction in ((before, -1), (after + 1, 1)):
        run = start
        while pace.first < run <= pace.last and abs(run - start) < costs.SPAN and value[after] != 0:
            if not 0 < value[run - 1] - value[run] <= pace.ordinary or value[run] == 0:
                break
            steps, run = steps + 1, run + direction
    return steps


def _is_spike(runs: Runs, pace: Pace, run: int) -> bool:
    """Whether the dial showed under half of this reading just before it, and does so again soon after."""
    value, sides = runs.value, 0
    for direction in (-1, 1):
        other = run + direction
        while pace.first <= other <= pace.last and abs(other - run) <= costs.SPAN // 2:
            if 0 < 2 * value[other] < value[run]:
                sides += 1
                break
            other += direction
    return sides == 2


def _as_shown(runs: Runs, pace: Pace, before: int, after: int) -> Account:
    """The dial moved as it shows. A rise may make up for a time in which a stale reading was repeated:

    >>> from meterlake.fjd.dials.example import verdicts_on
    >>> verdicts_on([500, 510, 520, 520, 520, 520, 560, 570], hours_apart=12)
    [FROZEN at 3, FROZEN at 4, FROZEN at 5]
    >>> verdicts_on([5000, 5001, 5002, 4999, 4996, 4993, 4994])
    [BACKFLOW at 3 books -3, BACKFLOW at 4 books -3, BACKFLOW at 5 books -3]
    """
    value, duration = runs.value, runs.since[after] - runs.until[before]
    move = value[after] - value[before]
    if move < 0 and pace.declared != NET and pace.declared != RISING:
        return IMPOSSIBLE
    cost = _surprise(pace, abs(move), duration)
    if move < 0 and pace.declared == RISING:
        steps = _steps_backward(runs, pace, before, after)
        # A lone fall does not become an ordinary one because the readings beside it are set aside.
        is_leap = _surprise(pace, -move, duration // (after - before)) > 0
        if steps == 1 and (is_leap or 0 <= 2 * value[after] < value[before]):
            return IMPOSSIBLE
        if _is_spike(runs, pace, before):
            return IMPOSSIBLE
        cost = 3 * cost + min(pace.backflow, costs.BACKFLOW / steps) * (1 + (runs.origin[after] == PINNED))
        return cost, Verdict.BACKFLOW.value if 2 * cost < costs.BACKFLOW else Verdict.SETBACK.value, move
    # A plant limits what is generated, so a net meter has no bursts backward; nor has a dial that just restarted.
    if move < 0 or (pace.declared == RISING and value[before] == 0 and before > pace.first):
        cost *= 2
    if PINNED in (runs.origin[before], runs.origin[after]):
        return 0.0, PLAIN, move
    if cost and move > 0 and after == before + 1 and runs.readings[before] > 1 and pace.declared != NET:
        whole = runs.since[after] - runs.since[before]
        caught_up = costs.CATCH_UP if runs.until[before] - runs.since[before] >= DAY else costs.BRIEF_CATCH_UP
        caught_up += _misfit(pace, move, whole) + _surprise(pace, move, whole)
        if caught_up < cost and (value[before] != 0 or pace.declared != COUNTER):
            return caught_up, Verdict.FROZEN.value, move
    return cost, PLAIN, move


def _as_rollover(runs: Runs, pace: Pace, before: int, after: int) -> Account:
    """Account for the step as the dial passing its modulus, which is certain only if the wrapped step is ordinary.

    >>> from meterlake.fjd.dials.example import verdicts_on
    >>> verdicts_on([9975, 9985, 9995, 5, 15]), verdicts_on([9975, 9985, 9995, 80, 90])
    ([ROLLOVER at 3 books 10], [DOUBTFUL_ROLLOVER at 3 books 85])
    """
    old, new, duration = runs.value[before], runs.value[after], runs.since[after] - runs.until[before]
    high, low = max(old, new), min(old, new)
    if low < 0 or not (pace.declared == NET or (new < old and (pace.declared == RISING or pace.modulus))):
        return IMPOSSIBLE
    modulus = pace.modulus
    for other in costs.MODULI:
        if not pace.modulus and high <= other and (not modulus or other < modulus):
            modulus = other
    wrapped = modulus - high + low
    # Once the dial could have gone half way round, a wrap would fit a new meter's reading as well as not.
    if high > modulus or (not pace.modulus and 2 * wrapped > modulus):
        return IMPOSSIBLE
    doubt = 2 * _surprise(pace, wrapped, duration)
    is_guess = _is_long(pace, duration) and not pace.modulus
    if is_guess:
        doubt += _misfit(pace, wrapped, duration)
    verdict = Verdict.DOUBTFUL_ROLLOVER.value if doubt or is_guess else Verdict.ROLLOVER.value
    return costs.ROLLOVER + doubt, verdict, wrapped if new < old else -wrapped


def _as_restart(runs: Runs, pace: Pace, before: int, after: int) -> Account:
    """Account for the step as a restart from zero. That is exact only if the dial often restarts and was at rest.

    >>> from meterlake.fjd.dials.example import verdicts_on
    >>> verdicts_on([500, 510, 520, 4, 14]), verdicts_on([0, 10, 20, 20, 0, 5, 15], "Resetting")
    ([RESET at 3 books 4], [RESTART at 4 books 0])
    """
    old, new, duration = runs.value[before], runs.value[after], runs.since[after] - runs.until[before]
    if not 0 <= new < old or not (pace.declared == COUNTER or (pace.declared == RISING and 2 * new < old)):
        return IMPOSSIBLE
    cost = costs.OFF_SCHEDULE * (pace.schedule < 0) + pace.long_rest + 3 * _surprise(pace, new, duration)
    cost += costs.PART_RESTART * (2 * new > old or (after < pace.last and runs.value[after + 1] < new))
    if pace.declared == RISING:
        cost += min(_excess(old, pace.climbed / 3 + pace.ordinary), costs.OLD_DIAL) + costs.FIRST_RESTART * (
            pace.drops < costs.HABIT
        )
        if _is_long(pace, duration) and new > pace.ordinary:
            cost += 3 * _misfit(pace, new, duration)
    is_routine = pace.declared == COUNTER or (pace.drops > 1 and old < pace.climbed)
    hides_nothing = is_routine and runs.readings[before] > 1 and after == before + 1
    return cost, Verdict.RESTART.value if hides_nothing else Verdict.RESET.value, new


def _as_swap(runs: Runs, pace: Pace, before: int, after: int) -> Account:
    """Account for the step as a top-up of a balance, or as a meter swap, which costs more if the step is small.

    >>> from meterlake.fjd.dials.example import verdicts_on
    >>> verdicts_on([500, 510, 520, 200, 210]), verdicts_on([500, 510, 520, 90000, 90010])
    ([UNRECORDED_SWAP at 3 books 10], [JUMP at 3 books 10])
    >>> verdicts_on([50, 40, 30, 220, 210], "Prepaid")
    [TOPUP at 3 books 10]
    """
    old, move = runs.value[before], runs.value[after] - runs.value[before]
    usage = pace.mean_rate * (runs.since[after] - runs.until[before]) / HOUR
    if move == 0:
        return IMPOSSIBLE
    if move < 0 and pace.declared == BALANCE:
        return costs.TOP_UP, Verdict.TOPUP.value, usage
    is_announced = pace.has_new_settings and after == pace.run
    verdict = Verdict.JUMP.value if move > 0 and not is_announced else Verdict.UNRECORDED_SWAP.value
    cost = costs.SWAP_WITH_SETTINGS if is_announced else costs.SWAP
    # A step of weeks is far likelier to hold a swap than one of an hour, most of all after the meter seemed dead.
    is_missed = runs.since[after] - runs.until[before] > GAP_CYCLES * pace.cycle
    if move > 0 and pace.cycle > costs.BY_HAND and after == before + 1 and (is_missed or runs.readings[before] > 1):
        cost = costs.SWAP_OF_DEAD_METER
    return cost + _excess(abs(old), abs(move)), verdict, usage


def of_step(runs: Runs, pace: Pace, before: int, after: int) -> tuple[Account, Account, Account, Account]:
    """Each way to account for the step between two runs."""
    return (
        _as_shown(runs, pace, before, after),
        _as_rollover(runs, pace, before, after),
        _as_restart(runs, pace, before, after),
        _as_swap(runs, pace, before, after),
    )


def is_zero(pace: Pace, value: float) -> bool:
    """Whether a value may be what a logger sends when it cannot read the meter."""
    return value == 0 or (value < 0 and pace.declared == COUNTER)


def _has_ordinary_rise(runs: Runs, pace: Pace, before: int, after: int) -> bool:
    """Whether one of the runs between these two looks like plain usage, which a false reading seldom does."""
    for run in range(before + 1, after):  # noqa: SIM110, as numba takes no generator
        if 0 < runs.value[run] - runs.value[run - 1] <= pace.ordinary:
            return True
    return False


def of_setting_aside(runs: Runs, pace: Pace, before: int, after: int) -> float:
    """The cost of setting aside all runs between these two. Either may lie just beyond the dial.

    >>> from meterlake.fjd.dials.example import verdicts_on
    >>> verdicts_on([500, 510, 306, 0, 37, 550]), verdicts_on([0, 0, 5000, 5010]), verdicts_on([500, 510, 5])
    ([GLITCH at 2, GLITCH at 3, GLITCH at 4], [LEADING_ZEROS at 0, LEADING_ZEROS at 1], [PENDING at 2])
    """
    if after == before + 1:
        return 0.0
    value = runs.value
    readings = borne_out = 0
    for run in range(before + 1, after):
        if runs.origin[run] in (PINNED, CONFIRMED):
            return math.inf
        readings += runs.readings[run]
        if not is_zero(pace, value[run]):
            borne_out += runs.readings[run] - 1
            borne_out += run > before + 1 and abs(value[run] - value[run - 1]) <= pace.ordinary
    values = after - before - 1
    if pace.first <= before and after <= pace.last:
        first = costs.FALSE_READING + costs.FALSE_RISE * _has_ordinary_rise(runs, pace, before, after)
        return first + costs.MORE_VALUES * math.log(values) + costs.MORE_REPEATS * math.log(readings / values)
    if before < pace.first and after > pace.last:
        return math.inf
    is_newest = after > pace.last
    edge = before if is_newest else after - 1
    cost = _as_swap(runs, pace, edge, edge + 1)[0] - _JUST_UNDER
    if value[edge + 1] < value[edge] and pace.declared == BALANCE:
        cost += 0 if is_newest else costs.OLDEST
    elif (value[edge + 1] < value[edge] and pace.declared != NET) or is_zero(pace, value[edge + is_newest]):
        is_record = values == 1 and runs.origin[edge + is_newest] == RECORDED
        cost = costs.RECORD if is_record else costs.NEWEST if is_newest else costs.OLDEST
    return cost + costs.BORNE_OUT * borne_out


def of_excursion(runs: Runs, pace: Pace, before: int, after: int) -> float:
    """Return the extra cost of setting aside the runs between `before` and `after`, if the dial then just goes on.

    A false reading leaves the dial's trend and returns to it by about as much, which can make the result negative.
    Readings that lie on the trend cannot be false, so their cost is infinite.
    """
    value = runs.value
    net, left, returned = (
        value[after] - value[before],
        value[before + 1] - value[before],
        value[after] - value[after - 1],
    )
    if 0 <= left / net <= 1 and 0 <= returned / net <= 1 if net else False:
        return math.inf
    uneven = abs(math.log(max(abs(left), pace.ordinary) / max(abs(returned), pace.ordinary)))
    uneven += costs.OFF_SCHEDULE * (pace.schedule > 0 and value[before] < pace.climbed and before < pace.run < after)
    # Given time, a dial that has really restarted comes back to where it was.
    leaps_back = abs(returned) > pace.ordinary and runs.since[after] - runs.until[before] <= costs.BRIEF
    if is_zero(pace, value[before]) or (_has_ordinary_rise(runs, pace, before, after) and not leaps_back):
        return uneven
    # The larger the leap back is compared with the remaining steps, the stronger the evidence of a false reading.
    cycles = max((runs.since[after] - runs.until[before]) / pace.cycle, 1.0)
    goes_on = net != 0 and after < pace.last and runs.readings[after] == 1 and value[after + 1] > value[after]
    beside = max(abs(net) / cycles, value[after + 1] - value[after] if goes_on else 0.0, pace.resolution)
    return uneven - min(costs.SURPRISE * _excess(abs(returned), beside), costs.COMES_BACK)
