"""The rules that tell a register's faults from its usage. docs/registers.md gives them in words.

The code keeps to what numba compiles. It sees dials that rise: a prepaid balance comes in negated. Each suspect step
leaves a note of the readings whose fate it depends on or decides (its core), and of all that it looked at (its reach).
"""

from typing import NamedTuple

import numpy as np

from meterlake.core.clock import DAY, HOUR
from meterlake.core.verdicts import Verdict
from meterlake.frames.arrays import Array

NEAR_TIME = 7 * DAY
NEAR_READINGS = 8
NEWEST_LOOK_BACK = 24
STANDSTILL = DAY
JUMP_FACTOR = 10.0
_BINARY_MODULI = (2.0**16, 2.0**24, 2.0**31, 2.0**32)


CORE_FIRST, CORE_LAST, REACH_FIRST, REACH_LAST = range(4)


class Readings(NamedTuple):
    time: Array
    value: Array
    pinned: Array
    """Given by a person, and so never set aside."""
    fate: Array
    """Written here: 0, or the Verdict that sets the reading aside."""
    step: Array
    """Written here: 0, or the Verdict of the step that ends at the reading."""
    amount: Array
    """Written here: the movement to book for that step."""


class Dial(NamedTuple):
    """One meter's run of readings, from `first` to `last`; or, with arrays, that of each suspect."""

    first: int
    last: int
    prepaid: bool
    modulus: float
    max_rate: float


class Rates(NamedTuple):
    """The steps near by. Step k ends at reading `first + k + 1`; one that is part of a fault has NaN."""

    first: int
    rise: Array
    hours: Array
    since_moved: Array


def _look(note: Array, index: int) -> None:
    note[REACH_FIRST] = min(note[REACH_FIRST], index)
    note[REACH_LAST] = max(note[REACH_LAST], index)


def _involve(note: Array, index: int) -> None:
    note[CORE_FIRST] = min(note[CORE_FIRST], index)
    note[CORE_LAST] = max(note[CORE_LAST], index)
    _look(note, index)


def _is_zero(value: float, dial: Dial) -> bool:
    return value <= 0 and not dial.prepaid


def _near(data: Readings, dial: Dial, origin: int, direction: int, times: int, note: Array) -> int:
    """The farthest reading near by, or `times` as far, on one side. A run of zeros counts as one reading."""
    end, time = dial.last if direction > 0 else dial.first, data.time
    index, count = origin, 0
    while index != end and count < NEAR_READINGS * times:
        index += direction
        count += data.value[index] != 0 or data.value[index - direction] != 0
    own = time[dial.first : dial.last + 1]
    if direction > 0:
        index = max(index, dial.first + int(np.searchsorted(own, time[origin] + NEAR_TIME * times + 1)) - 1)
    else:
        index = min(index, dial.first + int(np.searchsorted(own, time[origin] - NEAR_TIME * times)))
    _look(note, index + direction)
    return index


def _rates(data: Readings, dial: Dial, before: int, after: int, note: Array, times: int = 1) -> Rates:
    """Rates come from the readings as sent, so that no verdict depends on a distant one."""
    first, last = _near(data, dial, before, -1, times, note), _near(data, dial, after, 1, times, note)
    time, start, end = data.time[first : last + 1], data.value[first:last], data.value[first + 1 : last + 1]
    rise, hours = end - start, (time[1:] - time[:-1]) / HOUR
    moves = np.flatnonzero(rise)
    since_moved = hours.copy()
    since_moved[moves[1:]] = (time[moves[1:] + 1] - time[moves[:-1] + 1]) / HOUR
    since_moved[moves[:1]] = (time[moves[:1] + 1] - time[0]) / HOUR
    sound = (rise >= 0) & (start != 0) & (end != 0)
    if not dial.prepaid:
        sound &= end <= JUMP_FACTOR * np.abs(start)
    if dial.max_rate > 0:
        sound &= rise <= dial.max_rate * since_moved
    for fall in np.flatnonzero(rise < 0):
        # A rise over the same stretch of the dial as a fall is the other half of a glitch.
        overlap = np.minimum(end, start[fall]) - np.maximum(start, end[fall])
        sound &= (2 * overlap <= -rise[fall]) | (2 * overlap <= rise)
    rise[~sound] = np.nan
    return Rates(first, rise, hours, since_moved)


def _usual(rates: Rates, spans: tuple[int, int, int, int]) -> tuple[float, float, float]:
    """The high rate, the top rate and the largest rise, over the steps within two ranges of readings."""
    ends = np.arange(len(rates.rise)) + rates.first + 1
    moving = (rates.rise > 0) & (((ends > spans[0]) & (ends <= spans[1])) | ((ends > spans[2]) & (ends <= spans[3])))
    rise = rates.rise[moving]
    if not len(rise):
        return 0.0, 0.0, 0.0
    ordered = np.sort(rise / rates.since_moved[moving])
    position = 0.9 * (len(ordered) - 1)
    below, above = ordered[int(position)], ordered[min(int(position) + 1, len(ordered) - 1)]
    return below + (above - below) * (position - int(position)), (rise / rates.hours[moving]).max(), rise.max()


def _beside(rates: Rates, before: int, after: int) -> tuple[float, float, float]:
    return _usual(rates, (rates.first, before, after, rates.first + len(rates.rise)))


def _hours(data: Readings, before: int, after: int) -> float:
    return (data.time[after] - data.time[before]) / HOUR


def _plausible(data: Readings, rates: Rates, before: int, after: int) -> float:
    """The most that the dial would ordinarily move between two readings."""
    high, _, largest = _beside(rates, before, after)
    still = before
    while still > rates.first and data.value[still - 1] == data.value[before]:
        still -= 1
    return max(3 * high * _hours(data, still, after), 1.5 * largest)


def _is_outlier(data: Readings, before: int, after: int, usual: tuple[float, float, float]) -> bool:
    rate = (data.value[after] - data.value[before]) / _hours(data, before, after)
    return usual[0] > 0 and rate > 100 * usual[0] and rate > 3 * usual[1]


def _is_unprecedented(
    data: Readings, dial: Dial, before: int, after: int, around: tuple[int, int], note: Array
) -> bool:
    """Before real usage is thrown away, look four times as far for a burst like this step, outside `around`."""
    top = _beside(_rates(data, dial, around[0], around[1], note, 4), around[0], around[1])[1]
    return data.value[after] - data.value[before] > 3 * top * _hours(data, before, after)


def _estimate(data: Readings, rates: Rates, before: int, after: int) -> float:
    """The movement in a step, at the mean rate of as long a time on either side."""
    wanted, rise, hours = _hours(data, before, after), 0.0, 0.0
    for step, direction in ((before - rates.first - 1, -1), (after - rates.first, 1)):
        taken = 0.0
        while 0 <= step < len(rates.rise) and taken < wanted:
            if not np.isnan(rates.rise[step]):
                rise += rates.rise[step]
                taken += rates.hours[step]
            step += direction
        hours += taken
    return rise / hours * wanted if hours else 0.0


def _set_aside(data: Readings, first: int, last: int, kind: int, note: Array) -> None:
    for index in range(first, last + 1):
        if data.fate[index] == 0:
            data.fate[index] = kind
    _involve(note, first)
    _involve(note, last)


def _book(data: Readings, index: int, kind: int, amount: float) -> None:
    data.step[index] = kind
    data.amount[index] = amount


def _next_real(data: Readings, dial: Dial, index: int, note: Array) -> int:
    """The first reading from here on that is not a zero; past `last` if there is none."""
    while index <= dial.last and _is_zero(data.value[index], dial) and not data.pinned[index]:
        index += 1
    _look(note, index)
    return index


def _kept_before(data: Readings, dial: Dial, index: int, note: Array) -> int:
    index -= 1
    while index >= dial.first and data.fate[index] != 0:
        index -= 1
    _involve(note, max(index, dial.first))
    _look(note, index)
    return index


def _is_brief(data: Readings, dial: Dial, track: float, index: int, spent_low: int, note: Array) -> bool:
    """Whether a rise is itself a spike: the dial is back on its low track sooner than it had been on it."""
    later = index
    for _ in range(max(spent_low, 3)):
        later = _next_real(data, dial, later + 1, note)
        if later > dial.last:
            break
        if 2 * data.value[later] < data.value[index] + track:
            return data.value[later] >= track and _is_on_track(data, dial, track, index, later, note)
    return False


def _is_on_track(data: Readings, dial: Dial, track: float, peak: int, later: int, note: Array) -> bool:
    """Whether the dial stays low after it has fallen back at `later`, as it would not after one more bad reading."""
    following = _next_real(data, dial, later + 1, note)
    return following > dial.last or 2 * data.value[following] < data.value[peak] + track


def _excursion(data: Readings, dial: Dial, high: int, low: int, newest: bool, note: Array) -> tuple[int, int]:
    """Is a fall the start of a dip, or the end of a spike? Looks both ways in step, so the shorter one is found.

    Returns the reading at which a dip has come back, and the last reading before a spike; -1 for neither.
    """
    time, value = data.time, data.value
    top, bottom = value[high], value[low]
    drop = top - bottom
    slight = drop < 0.01 * abs(top) or data.pinned[high]
    ahead, track, seen_ahead, forward = low, bottom, 0, not data.pinned[low]
    behind, above, steepest, seen_behind, backward = high, top, 0.0, 0, not data.pinned[high]
    while forward or backward:
        if forward:
            ahead, seen_ahead = _next_real(data, dial, ahead + 1, note), seen_ahead + 1
            if ahead > dial.last or (seen_ahead > NEAR_READINGS and time[ahead] - time[low] > NEAR_TIME):
                forward = False
            elif slight and value[ahead] >= top:
                return ahead, -1
            elif 2 * (value[ahead] - track) > drop and 2 * (track - bottom) < drop and 4 * (top - value[ahead]) < drop:
                exact = slight or 100 * abs(value[ahead] - top) < drop
                if exact or not _is_brief(data, dial, track, ahead, seen_ahead, note):
                    return ahead, -1
            else:
                track = value[ahead]
                forward = not data.pinned[ahead]
        if backward:
            behind -= 1
            _look(note, behind)
            far = seen_behind >= NEAR_READINGS and behind >= dial.first and time[high] - time[behind] > NEAR_TIME
            if behind < dial.first or far or (newest and seen_behind >= NEWEST_LOOK_BACK):
                backward = False
            elif value[behind] > bottom:
                steepest, above, seen_behind = max(steepest, above - value[behind]), value[behind], seen_behind + 1
                backward = not data.pinned[behind]
            elif _is_zero(value[behind], dial) or (bottom - value[behind] >= drop and not data.pinned[low]):
                seen_behind += not _is_zero(value[behind], dial)
                backward = not data.pinned[behind]
            else:
                abrupt = 2 * max(steepest, above - value[behind]) > drop
                backward = data.pinned[low] or (abrupt and not (newest and 4 * (bottom - value[behind]) > drop))
                if backward:
                    _involve(note, behind)
                    if data.fate[behind] == 0:
                        return -1, behind
    return -1, -1


def _is_glitch_in_balance(data: Readings, dial: Dial, first: int, last: int, note: Array) -> bool:
    """A balance also rises and falls in earnest, so an excursion between two readings counts only if it is abrupt."""
    departure = abs(data.value[first + 1] - data.value[first])
    if departure < 0.01 * abs(data.value[first]) and data.value[first + 1] < data.value[first]:
        return True
    rates = _rates(data, dial, first, last, note)
    steepest = max(departure, data.value[last] - data.value[last - 1])
    usual = max(
        3 * _beside(rates, first, last)[0] * _hours(data, first, first + 1), 1.5 * _beside(rates, first, last)[2]
    )
    return steepest > usual if data.value[first + 1] == 0 else usual > 0 and steepest > 3 * usual


def _wrapped(dial: Dial, top: float, bottom: float, plausible: float) -> float:
    """The step if the dial rolled over, or -1."""
    decimal = 1e4
    while decimal <= top:
        decimal *= 10
    best = -1.0
    for modulus in (dial.modulus, decimal, *_BINARY_MODULI):
        if modulus >= top and (modulus == dial.modulus or dial.modulus == 0):
            step = modulus - top + bottom
            # A burst may hide a rollover from the rates, but not from a dial that was within a hair of its end.
            at_the_end = bottom > plausible and step < modulus * (0.01 if modulus - top <= plausible else 0.001)
            if (step <= plausible or at_the_end) and (best < 0 or step < best):
                best = step
    return best


def _classify_fall(data: Readings, dial: Dial, start: int, note: Array) -> int:
    """Settle the fall that ends at `start`. Returns the last reading dealt with."""
    value, high = data.value, start - 1
    while True:
        low = _next_real(data, dial, start, note) if value[high] > 0 else start
        if low > dial.last:
            _set_aside(data, start, dial.last, Verdict.PENDING.value, note)
            return dial.last
        _involve(note, low)
        if value[low] >= value[high]:
            _set_aside(data, start, low - 1, Verdict.GLITCH.value, note)
            return low
        following = _next_real(data, dial, low + 1, note)
        newest = following > dial.last and not data.pinned[low]
        back, anchor = _excursion(data, dial, high, low, newest, note)
        if back >= 0 and (not dial.prepaid or _is_glitch_in_balance(data, dial, high, back, note)):
            _set_aside(data, start, back - 1, Verdict.GLITCH.value, note)
            start = back
            continue
        if anchor >= 0 and (not dial.prepaid or _is_glitch_in_balance(data, dial, anchor, low, note)):
            _set_aside(data, anchor + 1, low - 1, Verdict.GLITCH.value, note)
            return low
        if newest:
            _set_aside(data, start, dial.last, Verdict.PENDING.value, note)
            return dial.last

        # The fall stays. A reading stranded between it and a wild rise belongs to neither meter.
        rates = _rates(data, dial, high, low, note)
        peak = high
        while peak > rates.first and value[peak - 1] == value[high]:
            peak -= 1
        if peak > rates.first and not data.pinned[high] and value[peak - 1] < value[peak]:
            sound = peak - 1
            while sound > rates.first and _is_zero(value[sound], dial):
                sound -= 1
            sound = sound if value[sound] < value[peak] else peak
            ran_dry = dial.prepaid and value[high] == 0 and -value[sound] > _plausible(data, rates, sound, peak)
            wild = sound < peak and _is_outlier(data, sound, peak, _beside(rates, sound, low))
            if (sound < peak and ran_dry) or (wild and _is_unprecedented(data, dial, sound, peak, (sound, low), note)):
                earlier = _kept_before(data, dial, peak, note)
                if earlier >= dial.first:
                    _set_aside(data, peak, high, Verdict.GLITCH.value, note)
                    high = earlier
                    continue
        if (
            following <= dial.last
            and not data.pinned[low]
            and _is_stranded(data, dial, rates, high, low, following, note)
        ):
            _set_aside(data, start, following - 1, Verdict.GLITCH.value, note)
            start = following
            continue
        return _book_fall(data, dial, rates, high, start, low, note)


def _is_stranded(data: Readings, dial: Dial, rates: Rates, high: int, low: int, following: int, note: Array) -> bool:
    """Whether the dial leaps on from the reading that it fell to, and stays up."""
    later = _next_real(data, dial, following + 1, note)
    stays = later <= dial.last and data.value[later] >= data.value[following]
    usual = _beside(rates, high, following)
    restarted = not dial.prepaid and data.value[low] <= 3 * usual[0] * _hours(data, high, low)
    wild = stays and not restarted and _is_outlier(data, low, following, usual)
    return wild and _is_unprecedented(data, dial, low, following, (high, following), note)


def _book_fall(data: Readings, dial: Dial, rates: Rates, high: int, start: int, low: int, note: Array) -> int:
    """Book a fall that stays. The readings from `start` up to `low` are zeros."""
    top, bottom = data.value[high], data.value[low]
    plausible = _plausible(data, rates, high, low)
    unfinished = rates.first + len(rates.rise) == dial.last and data.time[dial.last] - data.time[low] < NEAR_TIME
    slight = unfinished and top - bottom <= min(plausible, 0.01 * abs(top))
    if slight and not data.pinned[low : dial.last + 1].any() and data.value[dial.last] >= bottom:
        _set_aside(data, start, dial.last, Verdict.PENDING.value, note)
        return dial.last
    wrapped = -1.0 if dial.prepaid else _wrapped(dial, top, bottom, plausible)
    if (
        wrapped < 0
        and start < low
        and not _is_outlier(data, low - 1, low, _beside(rates, high, low))
        and data.value[low - 1] == 0
    ):
        zero = low - 1
        while zero > start and data.value[zero - 1] == 0:
            zero -= 1
        _set_aside(data, start, zero - 1, Verdict.GLITCH.value, note)
        _book(data, zero, Verdict.RESET.value, 0.0)
        return low
    on_zero = (
        wrapped >= 0
        and low == start + 1
        and data.value[start] == 0
        and wrapped - bottom <= _plausible(data, rates, high, start)
    )
    if on_zero:
        _book(data, start, Verdict.ROLLOVER.value, wrapped - bottom)
        return low
    _set_aside(data, start, low - 1, Verdict.GLITCH.value, note)
    if wrapped >= 0:
        _book(data, low, Verdict.ROLLOVER.value, wrapped)
    elif not dial.prepaid and 0 <= bottom <= plausible and bottom < top / 2:
        _book(data, low, Verdict.RESET.value, bottom)
    else:
        kind = Verdict.TOPUP.value if dial.prepaid else Verdict.UNRECORDED_SWAP.value
        _book(data, low, kind, _estimate(data, rates, high, low))
    return low


def _dial(dials: Dial, row: int) -> Dial:
    first, last, prepaid, modulus, max_rate = dials
    return Dial(first[row], last[row], prepaid[row], modulus[row], max_rate[row])  # type: ignore[index]


def classify_falls(data: Readings, dials: Dial, suspects: Array, notes: Array) -> None:
    """Settle each fall, in order. `suspects` are readings lower than the one before."""
    done = -1
    for row in range(len(suspects)):
        if suspects[row] > done:
            done = _classify_fall(data, _dial(dials, row), suspects[row], notes[row])


def classify_rises(data: Readings, dials: Dial, suspects: Array, notes: Array) -> None:
    """Settle each suspect rise among the readings that the falls left standing.

    A row of `suspects` holds the reading since which the dial stood still, the readings before and after the rise,
    whether the standstill is the meter's start, the end of the readings to hold back if none stands after the rise,
    and, where a change of meter is likely, how many times the high rate gives it away.
    """
    for row in range(len(suspects)):
        still, before, after, from_start, newest, at_change = suspects[row]
        dial, note, value = _dial(dials, row), notes[row], data.value
        if data.pinned[before] or data.pinned[after]:
            continue
        rates = _rates(data, dial, still, after, note)
        end = rates.first + len(rates.rise)
        earlier, later = _usual(rates, (rates.first, still, 0, 0)), _usual(rates, (after, end, 0, 0))
        rise = value[after] - value[before]
        step_rate, rate = rise / _hours(data, before, after), rise / _hours(data, still, after)
        high, top = max(earlier[0], later[0]), max(earlier[1], later[1])
        leading = from_start and value[before] == 0 and not dial.prepaid
        if dial.max_rate > 0:
            wild = rate > dial.max_rate
        elif dial.prepaid:
            wild = newest and value[after] == 0 and rise > _plausible(data, rates, before, after)
        else:
            unlike = rate > 1000 * high and step_rate > 3 * top
            wild = unlike and value[after] > JUMP_FACTOR * abs(value[before])
        changed = step_rate > at_change * high > 0 and step_rate > 3 * top and 100 * rise > abs(value[before])
        doubtful = (changed or wild) and dial.max_rate == 0 and not dial.prepaid
        if doubtful and not _is_unprecedented(data, dial, before, after, (still, after), note):
            changed = wild = False
        if newest and (wild or leading):
            _set_aside(data, after, newest - 1, Verdict.PENDING.value, note)
        elif leading and step_rate > 100 * later[0] and step_rate > 3 * later[1]:
            _set_aside(data, still, before, Verdict.LEADING_ZEROS.value, note)
        elif wild or changed:
            kind = Verdict.JUMP.value if wild else Verdict.UNRECORDED_SWAP.value
            _book(data, after, kind, _estimate(data, rates, before, after))
        elif data.time[before] - data.time[still] >= STANDSTILL and 0 < 3 * top < step_rate:
            for index in range(still + 1, before + 1):
                if not data.pinned[index]:
                    _set_aside(data, index, index, Verdict.FROZEN.value, note)
