"""One version of the lake, opened for the report."""

import datetime as dt
from typing import TYPE_CHECKING

from meterlake.accounting.bills import period_of
from meterlake.accounting.definitions import DEFAULT_MODEL
from meterlake.core import data_types, units
from meterlake.core.clock import show, to_datetime
from meterlake.frames.calendar import Calendar, midnight
from meterlake.models.session import configure
from meterlake.query.reader import Connection
from meterlake.registry.points import carrier_in
from meterlake.report import failures
from meterlake.report.access import EVERYTHING, Access
from meterlake.report.period import Days, Period, script
from meterlake.storage import soundness
from meterlake.storage.schema import DataFile, Row

if TYPE_CHECKING:
    from meterlake.operations.workspace import Workspace

DEFAULT_DAYS = 31
FEWEST_DAYS = 7
"""The live page opens on the billing period before one that has fewer days with figures than this."""
KEPT_PERIODS = 4
_NEWEST_USAGE = """
SELECT max(day) FROM (
    SELECT day FROM {figures} WHERE additive AND day > (SELECT max(day) - 62 FROM {figures} WHERE additive)
    GROUP BY day QUALIFY 2 * sum(coverage) > max(sum(coverage)) OVER ()
)"""
"""The last day on which most of the meters have usage. One meter's later readings do not make a period."""
Key = tuple[str, str, str, str]
"""A subject's layer, building, sign and part."""
PORTFOLIO: Key = ("portfolio", "", "", "")


class Book:
    def __init__(
        self, workspace: "Workspace", verified: set[DataFile] | None = None, access: Access = EVERYTHING
    ) -> None:
        """`verified` has the files whose checksums need no second look. Those of this version are added to it."""
        self.workspace, self.settings, self.store = workspace, workspace.settings, workspace.lake.store
        self.snapshot, self.access = workspace.snapshot(), access
        # Readings and the finer grids are too large to verify for each report. That is left to `maintain`.
        small = (name for name, stored in self.snapshot.tables.items() if stored.table.partition != "month")
        soundness.require(self.store, self.snapshot, small, verified)
        self.calendar = Calendar(self.snapshot.state.timezone)
        self.filled = {name for name, stored in self.snapshot.tables.items() if stored.files}
        self._database = workspace.connect_to(self.snapshot)
        self._database.execute("SET GLOBAL parquet_metadata_cache = true")
        self._periods: dict[Days, Period] = {}
        self.connection = self._cursor()
        access.limit(self.connection)
        self._size_units()
        self._note_carriers()
        self.connection.execute("SET VARIABLE default_model = ?", [DEFAULT_MODEL])
        self.connection.execute(script("subjects"))
        self.failures = failures.read(self.connection, access, set(self.snapshot.state.user_checks))
        self.connection.execute(script("troubles"))
        figures = "tenantdata_1d" if access.tenants else "servicedata_1d"
        ((self.oldest, self.newest),) = self.connection.sql(f"SELECT min(day), max(day) FROM {figures}").fetchall()
        ((self._newest_usage,),) = self.connection.sql(_NEWEST_USAGE.format(figures=figures)).fetchall()
        # A bill holds all the usage of its period, even a single meter's, or that of a day which has only begun.
        billable = f"SELECT max(day) FROM {figures} WHERE additive AND coverage > 0"
        ((self._newest_billable,),) = self.connection.sql(billable).fetchall()

    def close(self) -> None:
        self._database.close()

    def _cursor(self) -> Connection:
        """It reads the lake, and creates its tables in memory."""
        cursor = self._database.cursor()
        configure(cursor, self.store, self.calendar.zone)
        cursor.execute("SET search_path = 'memory.main,lake.main'")
        for name, types in (("usage_types", data_types.WITH_USAGE), ("estimable_types", data_types.ESTIMABLE)):
            cursor.execute(f"SET VARIABLE {name} = ?", [list(map(str, types))])
        return cursor

    def _size_units(self) -> None:
        """Each unit's size in kWh, m3 or kg, so that amounts in Wh and in MWh can be ranked together."""
        query = "SELECT data_unit FROM point_settings UNION SELECT unit FROM formulas"
        names = [unit for (unit,) in self.connection.execute(query).fetchall() if unit]
        self.connection.execute(
            "CREATE TABLE unit_size AS SELECT unnest($1::VARCHAR[]) AS unit, unnest($2::DOUBLE[]) AS size, "
            "unnest($3::BOOLEAN[]) AS is_energy",
            [names, [units.measure(unit)[1] for unit in names], list(map(units.is_energy, names))],
        )

    def _note_carriers(self) -> None:
        """What each point measures, where its unit does not say and the registry does."""
        query = "SELECT DISTINCT extra FROM point_settings JOIN unit_size ON data_unit = unit_size.unit "
        query += "WHERE NOT is_energy"
        extras = [extra for (extra,) in self.connection.execute(query).fetchall() if carrier_in(extra)]
        self.connection.execute(
            """CREATE TABLE point_carrier AS SELECT building, meter AS sign, funcid AS part, min(carrier) AS carrier
            FROM (SELECT unnest($1::VARCHAR[]) AS extra, unnest($2::VARCHAR[]) AS carrier) AS stated
            JOIN point_settings USING (extra) GROUP BY ALL""",
            [extras, list(map(carrier_in, extras))],
        )

    def days(self, first: dt.date | None, last: dt.date | None) -> Days:
        """What is not given comes from the last 31 days that have figures."""
        last = last or self.newest or to_datetime(self.workspace.clock(), self.calendar.zone).date()
        return Days(first or max(last - dt.timedelta(DEFAULT_DAYS - 1), min(self.oldest or last, last)), last)

    def _billing_period(self, day: dt.date) -> Days:
        zone = self.calendar.zone
        _, begin, end = period_of(midnight(day, zone), self.settings.billing_day, zone)
        return Days(to_datetime(begin, zone).date(), to_datetime(end - 1, zone).date())

    def opening_days(self) -> Days:
        """The newest billing period that has usage, as far as it has any."""
        if not (last := self._newest_usage or self.newest):
            return self.days(None, None)
        newest = self._billing_period(last)
        first = newest.first
        if (last - first).days + 1 < FEWEST_DAYS <= (first - self.oldest).days:
            return self._billing_period(first - dt.timedelta(1))
        return Days(max(first, self.oldest), min(newest.last, self._newest_billable or last))

    def _billing(self, days: Days) -> str:
        """whole if the days are whole billing periods, begun if they hold all the figures of theirs, and else part."""
        first, last = self._billing_period(days.first).first, self._billing_period(days.last).last
        if (days.first, days.last) == (first, last):
            return "whole"
        last_billed = min(last, self._newest_billable or last)
        holds_all = self.oldest and days.first <= max(first, self.oldest) and days.last >= last_billed
        return "begun" if holds_all else "part"

    def period(self, days: Days) -> Period:
        period = self._periods.pop(days, None) or Period(
            self._cursor(), days, self.settings.billing_day, self.filled, self.newest
        )
        self._periods[days] = period
        if len(self._periods) > KEPT_PERIODS:
            self._periods.pop(next(iter(self._periods))).connection.close()
        return period

    def find(self, key: Key) -> int | None:
        query = "SELECT id FROM subject WHERE layer = ? AND building = ? AND sign = ? AND part = ?"
        return next((id for (id,) in self.connection.execute(query, key).fetchall()), None)

    def frame(self, days: Days) -> Row:
        """What every view shows around its content."""
        billing_day = self.settings.billing_day
        return {
            "title": self.workspace.folder.name,
            "version": self.snapshot.version,
            "published": show(self.snapshot.published_at, self.calendar.zone),
            "zone": self.calendar.zone,
            "grid": self.snapshot.state.grid,
            "currency": self.settings.currency,
            "oldest": self.oldest,
            "newest": self.newest,
            "first": days.first,
            "last": days.last,
            "before": days.moved(-1, billing_day),
            "after": days.moved(1, billing_day),
            "last_year": (year := days.last_year()) and (year.first, year.last),
            "periods": days.billing_periods(billing_day),
            "billing": self._billing(days),
            "billing_day": billing_day,
            "tenants": [{"layer": "tenant", "building": at, "sign": sign} for at, sign in sorted(self.access.tenants)],
        }
