"""registry/tariffs, holidays and prices, as the user wrote them."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import combinations

import numpy as np

from meterlake.accounting import currencies, tariff_options
from meterlake.accounting.charge_kinds import CHARGE_KINDS, Measure
from meterlake.accounting.prices import EXPORTED, HOLIDAY, PER_DAY, UNPRICED, Rate, Tariff
from meterlake.config import options
from meterlake.config.settings import Settings
from meterlake.core import units
from meterlake.core.clock import DAY, GRIDS, MINUTE
from meterlake.core.errors import RegistryError, suggest
from meterlake.frames.arrays import Array
from meterlake.frames.calendar import Calendar
from meterlake.registry.points import validity
from meterlake.registry.sheets import Page, pages

_MINUTES_PER_DAY = 1440
_LONE_PRICE_DURATION = 60 * MINUTE
"""A series of one price has no spacing to go by, so it is taken to be hourly, as most markets are."""
_STEP_TOLERANCE = 1.2
"""A step this many times the usual one is not yet a gap: months differ in length, and so do days when clocks change."""
_LONGEST_STEP = 400 * DAY
"""Stands for the step after the last price. It is over a year, so that price lasts one usual step."""
_WEEK = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_GROUPS = {
    "weekday": range(5),
    "workday": range(5),
    "工作日": range(5),
    "weekend": (5, 6),
    "周末": (5, 6),
    "holiday": (HOLIDAY,),
    "节假日": (HOLIDAY,),
}
_OPTIONAL = (
    "charge",
    "kind",
    "price",
    "unit",
    "hours",
    "days",
    "months",
    "tier_from",
    "tier_period",
    "series",
    "time_begin",
    "time_end",
    *tariff_options.COLUMNS,
)


def _parts(text: str) -> list[list[str]]:
    joined = re.sub(r"\s*[-–~]\s*", "-", text.lower())
    return [part.split("-") for part in re.split(r"[,;，、\s]+", joined) if part]


def _cyclic(first: int, last: int, size: int) -> list[int]:
    return [(first + step) % size for step in range((last - first) % size + 1)]


def _hours(text: str, grid: str) -> list[list[int]]:
    """Ranges of minutes since midnight.

    >>> _hours("8-11, 22:30 - 06:00", "15min")
    [[480, 660], [1350, 1440], [0, 360]]
    """
    found = []
    for ends in _parts(text):
        clocks = [re.fullmatch(r"(\d\d?)(?::(\d\d)(?::00)?)?", end) for end in ends]
        minutes = [int(clock[1]) * 60 + int(clock[2] or 0) for clock in clocks if clock]
        if not len(ends) == len(minutes) == 2 or max(minutes) > _MINUTES_PER_DAY or minutes[0] == minutes[1]:
            raise ValueError(f'"{text}" is not a list of hours such as 08:00-11:00, 18:00-21:00')
        if any(minute * MINUTE % GRIDS[grid] for minute in minutes):
            raise ValueError(f"{'-'.join(ends)} does not lie on the project's {grid} grid")
        found += [minutes] if minutes[0] < minutes[1] else [[minutes[0], _MINUTES_PER_DAY], [0, minutes[1]]]
    return found


def days_of_week(text: str) -> list[int]:
    """
    >>> days_of_week("Mon-Wed, holidays")
    [0, 1, 2, 7]
    """
    found: list[int] = []
    for ends in _parts(text):
        if len(ends) == 1 and ends[0].removesuffix("s") in _GROUPS:
            found += _GROUPS[ends[0].removesuffix("s")]
        elif len(ends) <= 2 and all(end[:3] in _WEEK for end in ends):
            found += _cyclic(_WEEK.index(ends[0][:3]), _WEEK.index(ends[-1][:3]), 7)
        else:
            raise ValueError(f'"{text}" is not a list of days such as Mon-Fri, weekend, holiday')
    return sorted(set(found))


def _months(text: str) -> list[int]:
    """
    >>> _months("Nov-2, 7")
    [1, 2, 7, 11, 12]
    """
    found = []
    for ends in _parts(text):
        numbers = [
            _MONTHS.index(end[:3]) + 1 if end[:3] in _MONTHS else int(end) if end.isdecimal() else 0 for end in ends
        ]
        if len(ends) > 2 or not all(1 <= number <= 12 for number in numbers):
            raise ValueError(f'"{text}" is not a list of months such as 6-8 or Nov-Feb')
        found += [month + 1 for month in _cyclic(numbers[0] - 1, numbers[-1] - 1, 12)]
    return sorted(set(found))


def _rates(page: Page, settings: Settings) -> list[Rate]:
    page.refuse_unread_dates()
    calendar = Calendar(settings.timezone)
    kinds = page.parsed("kind", options.one_of(*CHARGE_KINDS), "energy")
    series = page.flags("series")
    tier_periods = page.parsed("tier_period", options.one_of("day", "period", "month", "year"))
    rates = list(
        map(
            Rate,
            (charge or kind for charge, kind in zip(page.text("charge"), kinds, strict=True)),
            kinds,
            page.numbers("price", 0.0),
            series,
            page.parsed("hours", lambda text: _hours(text, settings.grid), []),
            page.parsed("days", days_of_week, []),
            page.parsed("months", _months, []),
            page.numbers("tier_from", 0.0),
            (period == "year" for period in tier_periods),
            *validity(page),
        )
    )
    rates = [replace(rate, daily=period == "day") for rate, period in zip(rates, tier_periods, strict=True)]
    rates = tariff_options.added(page, rates, settings.grid)
    for row, rate in enumerate(rates):
        if not page.text("price")[row] and not rate.series and rate.kind not in tariff_options.WITHOUT_PRICE:
            raise page.error(
                row, "price", "price is empty", "Fill it in, or set series to take it from registry/prices."
            )
        if CHARGE_KINDS[rate.kind].metering is None and (rate.hours or rate.days or rate.series):
            raise page.error(
                row, "kind", f"A {rate.kind} charge cannot have hours, days or a series", "Use a kind that can."
            )
        if rate.charge == EXPORTED and rate.kind == "export":
            raise page.error(row, "charge", f'"{EXPORTED}" is the line for exports without a credit', "Rename it.")
        if rate.charge == UNPRICED or (rate.kind != "tier" and (rate.tier_from or rate.yearly or rate.daily)):
            raise page.error(
                row, "kind", f'Only a tier has tier_from and tier_period, and no charge is called "{UNPRICED}"'
            )
        if any(calendar.start("1d", time) != time for time in (rate.time_begin, rate.time_end)):
            raise page.error(row, "time_begin", "A tariff's rows begin and end at midnight", "Give dates.")
    return rates


def _clash(one: Rate, other: Rate) -> bool:
    """Whether two rows would both claim some slot, with neither the more specific."""
    if max(one.time_begin, other.time_begin) >= min(one.time_end, other.time_end):
        return False
    if one.kind != other.kind and {one.kind, other.kind} != {"export", "net_metering"}:
        return False
    rivals = {
        "energy": one.specificity == other.specificity,
        "export": one.specificity == other.specificity or other.kind == "net_metering",
        "net_metering": True,
        "power_factor": True,
        "tier": one.tier_from == other.tier_from,
    }
    hours = not (one.hours and other.hours) or any(max(a, c) < min(b, d) for a, b in one.hours for c, d in other.hours)
    days_and_months = all(
        not (first and second) or set(first) & set(second)
        for first, second in ((one.days, other.days), (one.months, other.months))
    )
    return rivals.get(one.kind, one.charge == other.charge) and hours and days_and_months


def special_days(settings: Settings) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {"holiday": [], "workday": []}
    for page in pages(settings, "holidays", ("date",), ("kind", "name")):
        for time, kind in zip(
            page.instants("date", required=True), page.parsed("kind", options.one_of(*found), "holiday"), strict=True
        ):
            found[kind].append(Calendar(settings.timezone).day_number(time))
    return found


def _price_ends(begins: Array) -> Array:
    """When each price of a series ends: at the next, or after the usual step if the next is missing.

    The usual step is the median of the five around it. Here the price for hour 3 is missing, and is not made up.

    >>> (_price_ends(np.array([0, 1, 2, 4, 5, 6]) * 60 * MINUTE) // (60 * MINUTE)).tolist()
    [1, 2, 3, 5, 6, 7]
    """
    steps = np.diff(begins) if len(begins) > 1 else np.array([_LONE_PRICE_DURATION])
    padded = np.pad(steps, (2, 3), mode="reflect" if len(steps) > 1 else "edge")
    nearest_five = np.lib.stride_tricks.sliding_window_view(padded, 5)[: len(begins)]
    usual = np.sort(nearest_five, axis=1)[:, 2]
    until_next = np.r_[np.diff(begins), _LONGEST_STEP][: len(begins)]
    return begins + np.where(until_next <= usual * _STEP_TOLERANCE, until_next, usual)


def _series(settings: Settings, known: Collection[str]) -> dict[str, list[tuple[int, int, float]]]:
    """Each tariff's prices from registry/prices, as begin, end and price."""
    listed: dict[str, dict[int, float]] = defaultdict(dict)
    for page in pages(settings, "prices", ("tariff", "time", "price")):
        times = page.instants("time", required=True, repeats=True)
        on_grid = Calendar(settings.timezone).floor(settings.grid, np.array(times, np.int64)) == times
        for row, (name, time, price) in enumerate(
            zip(page.text("tariff", required=True), times, page.numbers("price"), strict=True)
        ):
            if name not in known:
                raise page.error(
                    row, "tariff", f'There is no tariff "{name}"', f"{suggest(name, known)}Give it a row in tariffs."
                )
            if not on_grid[row] or listed[name].get(time, price) != price:
                raise page.error(row, "time", f"The time has two prices, or is not on the {settings.grid} grid")
            listed[name] |= {} if price is None else {time: price}
    found = {}
    for name, prices in listed.items():
        begins = np.array(sorted(prices), np.int64)
        ends = _price_ends(begins)
        found[name] = [(begin, end, prices[begin]) for begin, end in zip(begins.tolist(), ends.tolist(), strict=True)]
    return found


def load(settings: Settings) -> dict[str, Tariff]:
    rows: dict[str, list[tuple[Rate, str, str]]] = defaultdict(list)
    for page in pages(settings, "tariffs", ("tariff",), _OPTIONAL):
        for row, (name, rate, unit) in enumerate(
            zip(page.ids("tariff", required=True), _rates(page, settings), page.text("unit"), strict=True)
        ):
            rows[name].append((rate, tariff_options.usage_unit(rate.kind, unit), page.place(row)))
    days = special_days(settings)
    series = _series(settings, rows)
    found = {}
    for name, tariff_rows in rows.items():
        unit = next((unit for _, unit, _ in tariff_rows if unit), "")
        tariff_options.check_applies_to([(rate, place) for rate, _, place in tariff_rows])
        for (one, _, first), (other, other_unit, place) in combinations(tariff_rows, 2):
            if _clash(one, other):
                raise RegistryError(
                    f"This row and {first} both apply at some times",
                    place,
                    "Narrow the hours, days, months or dates of one.",
                )
            if (one.charge, one.kind) == (other.charge, other.kind) and (one.unit == PER_DAY) != (
                other.unit == PER_DAY
            ):
                cause = f"{one.charge} is priced by the day in only one of this row and {first}"
                raise RegistryError(cause, place, "Give one of the two another name in the column charge.")
            counted_alike = (one.yearly, one.daily) == (other.yearly, other.daily)
            if units.factor(other_unit, unit) != 1 or (one.kind == other.kind == "tier" and not counted_alike):
                raise RegistryError(
                    f"The rows of {name} differ in unit or tier_period",
                    place,
                    "Give the unit of usage, such as kWh, in all. Demand may be in that unit per hour, such as kW.",
                )
        rates = [rate for rate, _, _ in tariff_rows]
        shows_money = any(rate.carry_forward or CHARGE_KINDS[rate.kind].measure is Measure.MONEY for rate in rates)
        currency = settings.currency if shows_money else ""
        smallest = currencies.smallest_amount(settings.currency)
        found[name] = Tariff(unit, rates, days["holiday"], days["workday"], series.get(name, []), currency, smallest)
    return found
