"""A tariff, and which of its rows apply in each slot at what price."""

from dataclasses import asdict, dataclass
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

KINDS = ("energy", "surcharge", "tier", "demand", "fixed")
UNPRICED = "unpriced"
HOLIDAY = 7
"""After Monday, 0, to Sunday, 6. A holiday is none of those."""


@dataclass(frozen=True)
class Rate:
    charge: str
    kind: str
    price: float
    series: bool
    """Whether `price` is added to the tariff's price series."""
    hours: list[list[int]]
    days: list[int]
    months: list[int]
    tier_from: float
    yearly: bool
    time_begin: int
    time_end: int

    @property
    def specificity(self) -> int:
        return 4 * bool(self.days) + 2 * bool(self.hours) + bool(self.months)


class Slots(NamedTuple):
    """Instants as a tariff sees them."""

    time: Array
    minute: Array
    day: Array
    month: Array


@dataclass(frozen=True)
class Tariff:
    unit: str
    rates: list[Rate]
    holidays: list[int]
    workdays: list[int]
    """Weekend days that are worked, which count as a Monday."""
    series: list[tuple[int, int, float]]

    def slots(self, time: Array, calendar: Calendar) -> Slots:
        day = calendar.days(time).astype(np.int64)
        minute = (time - calendar.floor("1d", time)) // MINUTE
        for at in np.flatnonzero(calendar.ceil("1d", time + 1) - calendar.floor("1d", time) != DAY):
            local = to_datetime(time[at] // SECOND * SECOND, calendar.zone)
            minute[at] = local.hour * 60 + local.minute
        kind = np.select([np.isin(day, self.holidays), np.isin(day, self.workdays)], [HOLIDAY, 0], (day + 3) % 7)
        return Slots(time, minute, kind, day.astype("M8[D]").astype("M8[M]").astype(int) % 12 + 1)

    def applies(self, slots: Slots) -> Array:
        """For each row, the slots that it applies in. Of the energy rows only the most specific does."""
        masks = np.zeros((len(self.rates), len(slots.time)), bool)
        taken = np.zeros(len(slots.time), bool)
        for index, rate in sorted(enumerate(self.rates), key=lambda item: -item[1].specificity):
            mask = (slots.time >= rate.time_begin) & (slots.time < rate.time_end)
            if rate.hours:
                mask &= np.any([(slots.minute >= begin) & (slots.minute < end) for begin, end in rate.hours], axis=0)
            for allowed, actual in ((rate.days, slots.day), (rate.months, slots.month)):
                mask &= np.isin(actual, allowed) | (not allowed)
            masks[index] = mask & ~taken if rate.kind == "energy" else mask
            taken |= mask & (rate.kind == "energy")
        return masks

    def prices(self, time: Array) -> Array:
        """Each row's price in each slot; NaN where its series has none."""
        begin, end, price = np.array([(0, 0, np.nan), *self.series]).T
        at = np.searchsorted(begin, time, "right") - 1
        listed = np.where(time < end[at], price[at], np.nan)
        return np.array([rate.price + (listed if rate.series else np.zeros(len(time))) for rate in self.rates])


def store(transaction: Transaction, tariffs: dict[str, Tariff]) -> None:
    transaction.state.tariffs = {name: asdict(tariff) | {"series": []} for name, tariff in tariffs.items()}
    rows = [
        {"tariff": name, "data_time": begin, "time_end": end, "price": price}
        for name, own in tariffs.items()
        for begin, end, price in own.series
    ]
    transaction.overwrite(PRICES, parquet.from_records(PRICES, rows))


def stored(state: LakeState, table_files: TableFiles) -> dict[str, Tariff]:
    """The tariffs that a lake was built with. `table_files` holds its prices."""
    rows, found = table_files.read(), {}
    for name, facts in state.tariffs.items():
        own = rows.take(rows.joined_keys().to_numpy(zero_copy_only=False) == name)
        series = list(zip(own.time.tolist(), own["time_end"].tolist(), own["price"].tolist(), strict=True))
        found[name] = Tariff(**facts | {"rates": [Rate(**rate) for rate in facts["rates"]], "series": series})
    return found
