"""The figures of one stretch of days. Each subject's are computed when a view first needs them, and kept."""

import datetime as dt
from dataclasses import dataclass
from functools import cache
from importlib import resources

from meterlake.core.errors import UsageError
from meterlake.query.reader import Connection, rows
from meterlake.report.lists import among
from meterlake.storage.schema import Row

MOST_DAYS = 3660
CURRENT_DAYS = 7
"""A period that ends so near to the newest figures is the current one. What needs attention after it is listed too."""
ANOMALY_DAYS = 90
"""The current period also lists the anomalies of so many days that nobody has confirmed or repaired."""
_DAY = dt.timedelta(days=1)
_YEARS = range(1900, 2200)
_ROWS = """
SELECT
    own.id, own.layer, own.building, own.sign, own.part, own.name, own.unit, own.measure, own.role, own.parent,
    parent.name AS parent_name, own.floor_area, own.data_type, own.collect_cycle, own.stamp,
    total.* EXCLUDE (id, is_due, was_due), tariff, carrier, scales,
    (SELECT count(*) FROM leaf WHERE leaf.id = own.id) AS leaves,
    if(twin.id <> own.id, {{'layer': twin.layer, 'building': twin.building, 'sign': twin.sign, 'part': twin.part,
        'name': twin.name}}, NULL) AS priced_as
FROM (FROM subject WHERE id IN {ids}) AS own
LEFT JOIN total ON total.id = own.id LEFT JOIN account ON account.id = own.id
LEFT JOIN scale ON scale.id = own.id LEFT JOIN subject AS twin ON twin.id = account.account
LEFT JOIN (FROM subject WHERE layer = 'energydata') AS parent
    ON parent.building = own.building AND parent.sign = own.sign AND parent.part = own.parent
"""


@cache
def script(name: str) -> str:
    return (resources.files(__package__) / "sql" / f"{name}.sql").read_text("utf-8")


@dataclass(frozen=True)
class Days:
    first: dt.date
    last: dt.date

    def __post_init__(self) -> None:
        if self.first > self.last:
            cause = f"The report would begin on {self.first}, after its last day {self.last}"
            raise UsageError(cause, "", "Check its first and last day.")
        if len(self) > MOST_DAYS or self.first.year not in _YEARS or self.last.year not in _YEARS:
            cause = f"A report cannot cover {self.first} to {self.last}"
            raise UsageError(cause, "", f"Choose at most {MOST_DAYS:,} days.")

    def __len__(self) -> int:
        return (self.last - self.first).days + 1

    def moved(self, steps: int, billing_day: int) -> tuple[dt.date, dt.date]:
        """The first and last day of a like period. Whole months or billing periods move by months.

        >>> march = Days(dt.date(2024, 3, 1), dt.date(2024, 3, 31))
        >>> week = Days(dt.date(2024, 3, 4), dt.date(2024, 3, 10))
        >>> [str(day) for day in (*march.moved(-1, 25), *week.moved(1, 25))]
        ['2024-02-01', '2024-02-29', '2024-03-11', '2024-03-17']
        """
        edges = self.first, self.last + _DAY
        if edges[0].day == edges[1].day and edges[0].day in (1, billing_day):
            months = [12 * edge.year + edge.month - 1 for edge in edges]
            shifted = (divmod(month + steps * (months[1] - months[0]), 12) for month in months)
            begin, end = (dt.date(year, month + 1, edges[0].day) for year, month in shifted)
        else:
            begin, end = (edge + steps * len(self) * _DAY for edge in edges)
        return begin, end - _DAY

    def last_year(self) -> "Days | None":
        """The same dates a year before. A period of over a year has none, since the two would overlap.

        >>> str(Days(dt.date(2025, 2, 1), dt.date(2025, 2, 28)).last_year().last)
        '2024-02-29'
        """
        if len(self) > 366 or self.first.year - 1 not in _YEARS:
            return None
        # The 29th of February becomes the 1st of March.
        begin, end = (
            dt.date(day.year - 1, day.month, 1) + (day.day - 1) * _DAY for day in (self.first, self.last + _DAY)
        )
        return Days(begin, end - _DAY) if begin < end else None

    def billing_periods(self, billing_day: int) -> list[str]:
        return sorted({f"{self.first + (offset - billing_day + 1) * _DAY:%Y-%m}" for offset in range(len(self))})


class Period:
    """Has a connection of its own, whose temporary tables and macros are those of these days."""

    def __init__(
        self, connection: Connection, days: Days, billing_day: int, filled: set[str], newest: dt.date | None
    ) -> None:
        """`filled` names the lake's tables that have rows. Planning a query of the others would be time lost.

        `newest` is the lake's last day with figures.
        """
        self.connection, self.days, self.filled = connection, days, filled
        self.billing_periods = days.billing_periods(billing_day)
        self._days_done: set[int] = set()
        self.is_current = bool(newest and days.first <= newest <= days.last + CURRENT_DAYS * _DAY)
        self._watched = Days(days.first, max(days.last, newest)) if newest and self.is_current else days
        before, last_year = days.moved(-1, billing_day)[0], days.last_year()
        constants = {
            "first_day": f"DATE '{days.first}'",
            "last_day": f"DATE '{days.last}'",
            "before_day": f"DATE '{before}'",
            "last_year_day": f"DATE '{(last_year or days).first}'",
            "last_year_days": len(last_year or ()),
            "last_year_periods": f"{last_year.billing_periods(billing_day) if last_year else []}::VARCHAR[]",
            "earliest_day": "least(before_day(), last_year_day())",
            "watched_until": f"local_midnight(DATE '{self._watched.last}' + 1)",
            "anomalies_since": f"least(first_day(), last_day() - {ANOMALY_DAYS * self.is_current})",
            "day_count": len(days),
            "period_begin": "local_midnight(first_day())",
            "period_end": "local_midnight(last_day() + 1)",
            "billing_periods": self.billing_periods,
        }
        connection.execute(";".join(f"CREATE TEMP MACRO {name}() AS {value}" for name, value in constants.items()))
        connection.execute(script("period"))
        connection.execute(script("watching"))
        if filled & {"cost", "issued_statements"}:
            connection.execute(script("charges"))
        if "baseline_1d" in filled:
            connection.execute(script("baselines"))

    def watches(self, day: dt.date) -> bool:
        return self._watched.first <= day <= self._watched.last

    def _choose(self, condition: str) -> bool:
        """Put the subjects that meet a condition into the table `fresh`. Returns whether there are any."""
        return self._count(f"CREATE OR REPLACE TEMP TABLE fresh AS FROM subject WHERE {condition}") > 0

    def _count(self, query: str) -> int:
        return int(self.connection.execute(query).fetchall()[0][0])

    def compute(self, wanted: str) -> None:
        """Fill `total` and `concern` for the ids that a query or an SQL list gives."""
        new = "id NOT IN (SELECT id FROM total)"
        with_leaves = f"(id IN {wanted} OR id IN (SELECT leaf FROM leaf WHERE id IN {wanted}))"
        if self._choose(f"layer LIKE '%data' AND {with_leaves} AND {new}"):
            self.connection.execute(script("totals"))
            query = "SELECT count(carrier), count(tariff) FROM account SEMI JOIN fresh USING (id)"
            ((with_carrier, with_tariff),) = self.connection.execute(query).fetchall()
            if with_carrier:
                self.connection.execute(script("carbon"))
            if with_tariff:
                self.connection.execute(script("day_costs"))
            if self._count("SELECT count(*) FROM fresh SEMI JOIN troubled USING (id)"):
                self.connection.execute(script("concerns"))
        if self._choose(f"layer IN ('meters', 'buildings', 'tenant') AND id IN {wanted} AND {new}"):
            self.connection.execute(script("sums"))

    def rows(self, ids: set[int]) -> dict[int, Row]:
        """What the page shows of each subject, without its NULLs."""
        self.compute(among(ids))
        found = rows(self.connection, _ROWS.format(ids=among(ids)))
        return {row.pop("id"): {name: value for name, value in row.items() if value is not None} for row in found}

    def by_day(self, ids: set[int]) -> dict[int, dict[str, list[float | None]]]:
        """Each subject's value, coverage, measured share and expected value, with a place for every day."""
        self.compute(among(ids))
        if (new := ids - self._days_done) and self._choose(f"id IN {among(new)}"):
            self.connection.execute(script("days"))
            self._days_done |= new
        names = "value", "coverage", "measured", "expected"
        found: dict[int, dict[str, list[float | None]]] = {
            id: {name: [None] * len(self.days) for name in names} for id in ids
        }
        query = f"""SELECT id, day - first_day(), round(value, 6), round(coverage, 4), round(measured, 4),
            round(expected, 3) FROM day_total LEFT JOIN baseline_day USING (id, day) WHERE id IN {among(ids)}"""
        for id, place, *values in self.connection.execute(query).fetchall():
            for name, value in zip(names, values, strict=True):
                found[id][name][place] = value
        return found
