"""A tariff, and which of its rows apply in each slot at what price."""

from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import numpy as np

from meterlake.core.clock import DAY, MINUTE, SECOND, to_datetime
from meterlake.frames.arrays import Array
from meterlake.frames.calendar import Calendar
from meterlake.storage import parquet
from meterlake.storage.state import LakeState
from meterlake.storage.table_files import TableFiles
from meterlake.storage.tables import PRICES
from meterlake.storage.transaction import Transaction

UNPRICED = "unpriced"
"""The name of the bill line for usage that the tariff has no price for."""
EXPORTED = "exported"
"""The name of the bill line for exports that the tariff gives no credit for."""
PER_DAY = "day"
"""The unit of a fixed charge or a minimum whose price is for each day."""
RATCHET_PERIODS = 11
"""How far a ratchet looks back unless told. With the period itself, that makes a year."""
MONDAY = 0
HOLIDAY = 7
"""Day types run from Monday, 0, to Sunday, 6. A holiday is a type of its own, whatever weekday it falls on."""
EPOCH_WEEKDAY = 3
"""Day numbers count from 1 January 1970, a Thursday."""


@dataclass(frozen=True)
class Rate:
    """One row of a tariff. Empty `hours`, `days` or `months` mean all of them."""

    charge: str
    kind: str
    price: float
    series: bool
    """Whether `price` is added to the tariff's price series."""
    hours: list[list[int]]
    """Ranges [begin, end) of minutes since midnight."""
    days: list[int]
    months: list[int]
    tier_from: float
    yearly: bool
    """Whether a tier counts usage over the year, and not over the billing period."""
    time_begin: int
    time_end: int
    # The fields below have defaults, because tariffs stored by earlier versions lack them.
    unit: str = ""
    """The unit of a demand or a capacity, if the row states one; or PER_DAY."""
    window: int = 0
    """The length of time that demand is the mean load over; 0 for the default."""
    ratchet: float = 0.0
    """Demand is at least this part of the highest peak of the previous `ratchet_periods`."""
    ratchet_periods: int = RATCHET_PERIODS
    capacity: float = 0.0
    """The contracted capacity: what a capacity row charges for, and what a demand row charges only above."""
    applies_to: list[str] = field(default_factory=list)
    """The charges that this one is worked out from. Empty means all that come before it."""
    carry_forward: bool = False
    standard: float = 0.0
    """The power factor that is neither rewarded nor penalised."""
    reactive: list[str] = field(default_factory=list)
    """The keys of the points whose sum is the reactive energy."""
    daily: bool = False
    """Whether a tier counts each day's usage by itself."""
    peaks: int = 1
    """Demand is the mean of the highest peaks of this many days."""

    @property
    def specificity(self) -> tuple[bool, bool, bool]:
        """Of two energy or export rows that apply, the greater wins: days outrank hours, and hours outrank months."""
        return bool(self.days), bool(self.hours), bool(self.months)

    def in_force(self, time: Array) -> Array:
        """A mask of the instants that lie within the row's dates."""
        return (time >= self.time_begin) & (time < self.time_end)

    def matches(self, slots: "Slots") -> Array:
        """A mask of the slots that lie within the row's dates, hours, days and months."""
        mask = self.in_force(slots.time)
        if self.hours:
            mask &= np.any([(slots.minute >= begin) & (slots.minute < end) for begin, end in self.hours], axis=0)
        if self.days:
            mask &= np.isin(slots.day_type, self.days)
        if self.months:
            mask &= np.isin(slots.month, self.months)
        return mask


class Slots(NamedTuple):
    """Instants, each with its local minute of the day, day type and month."""

    time: Array
    minute: Array
    day_type: Array
    month: Array


def day_types(day: Array, holidays: list[int], workdays: list[int]) -> Array:
    """For days since 1970: the day of the week, or HOLIDAY."""
    return np.select([np.isin(day, holidays), np.isin(day, workdays)], [HOLIDAY, MONDAY], (day + EPOCH_WEEKDAY) % 7)


def _clock_minutes(time: Array, calendar: Calendar) -> Array:
    """The time on the local clock, in minutes. On a day when the clocks change, that is not the time since midnight."""
    midnight = calendar.floor("1d", time)
    minute = (time - midnight) // MINUTE
    clocks_change = calendar.ceil("1d", time + 1) - midnight != DAY
    for index in np.flatnonzero(clocks_change):
        local = to_datetime(time[index] // SECOND * SECOND, calendar.zone)
        minute[index] = local.hour * 60 + local.minute
    return minute


@dataclass(frozen=True)
class Tariff:
    unit: str
    rates: list[Rate]
    holidays: list[int]
    workdays: list[int]
    """Weekend days that are worked, which count as a Monday."""
    series: list[tuple[int, int, float]]
    """Prices that vary with time, in order, each as begin, end and price."""
    currency: str = ""
    """The unit of the lines whose quantity is money, if it has any."""
    smallest_amount: int = 1
    """Amounts are rounded to a multiple of this many cents: 100 in a currency without decimals."""

    @property
    def reactive_points(self) -> list[str]:
        return sorted({point for rate in self.rates for point in rate.reactive})

    @property
    def periods_remembered(self) -> float:
        """How many earlier periods a bill depends on through a ratchet or a carried credit. It may be infinite."""
        if any(rate.carry_forward for rate in self.rates):
            return np.inf
        return max((rate.ratchet_periods for rate in self.rates if rate.ratchet), default=0)

    def slots(self, time: Array, calendar: Calendar) -> Slots:
        day = calendar.days(time).astype(np.int64)
        day_type = day_types(day, self.holidays, self.workdays)
        month = day.astype("datetime64[D]").astype("datetime64[M]").astype(int) % 12 + 1
        return Slots(time, _clock_minutes(time, calendar), day_type, month)

    def applies(self, slots: Slots) -> Array:
        """For each row, a mask of the slots that it applies in. Of energy or export rows, the most specific wins."""
        masks = np.zeros((len(self.rates), len(slots.time)), bool)
        has_band = {kind: np.zeros(len(slots.time), bool) for kind in ("energy", "export")}
        for index, rate in sorted(enumerate(self.rates), key=lambda item: item[1].specificity, reverse=True):
            masks[index] = rate.matches(slots)
            if rate.kind in has_band:
                masks[index] &= ~has_band[rate.kind]
                has_band[rate.kind] |= masks[index]
        return masks

    def prices(self, time: Array) -> Array:
        """Each row's price in each slot; NaN where its series has none."""
        no_price_yet = (0, 0, np.nan)
        begin, end, price = np.array([no_price_yet, *self.series]).T
        latest = np.searchsorted(begin, time, "right") - 1
        listed = np.where(time < end[latest], price[latest], np.nan)
        return np.array([rate.price + (listed if rate.series else np.zeros(len(time))) for rate in self.rates])


def store(transaction: Transaction, tariffs: dict[str, Tariff]) -> None:
    """Keep the tariffs in the lake's state, and their price series in the table `prices`."""
    transaction.state.tariffs = {name: asdict(tariff) | {"series": []} for name, tariff in tariffs.items()}
    rows = [
        {"tariff": name, "data_time": begin, "time_end": end, "price": price}
        for name, tariff in tariffs.items()
        for begin, end, price in tariff.series
    ]
    transaction.overwrite(PRICES, parquet.from_records(PRICES, rows))


def stored(state: LakeState, table_files: TableFiles) -> dict[str, Tariff]:
    """The tariffs that a lake was built with. `table_files` holds its prices."""
    rows = table_files.read()
    found = {}
    for name, facts in state.tariffs.items():
        listed = rows.take(rows.joined_keys().to_numpy(zero_copy_only=False) == name)
        series = list(zip(listed.time.tolist(), listed["time_end"].tolist(), listed["price"].tolist(), strict=True))
        found[name] = Tariff(**facts | {"rates": [Rate(**rate) for rate in facts["rates"]], "series": series})
    return found
