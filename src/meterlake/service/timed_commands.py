"""Sends the commands of registry/schedules ahead of their time, so that the far end can keep to them without us."""

import datetime as dt
import hashlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from meterlake.accounting import prices, tariffs
from meterlake.config.mapping import DEFAULT_BUILDING
from meterlake.config.settings import Settings
from meterlake.core import clock
from meterlake.core.errors import MeterlakeError
from meterlake.frames.calendar import Calendar
from meterlake.registry.points import validity
from meterlake.registry.sheets import pages
from meterlake.service import control
from meterlake.service.control import Controller

KIND = "schedules"
RETRY_SECONDS = 2

log = logging.getLogger("meterlake")


class Timed(NamedTuple):
    building: str
    meter: str
    funcid: str
    at: int
    data: str

    @property
    def id(self) -> str:
        """The same on every server and each time that it is sent."""
        return hashlib.sha256(repr(tuple(self)).encode()).hexdigest()[:32]


def _time_of_day(text: str) -> dt.time:
    """
    >>> _time_of_day("7:30"), _time_of_day("18：00:30")
    (datetime.time(7, 30), datetime.time(18, 0, 30))
    """
    try:
        hour, minute, *second = map(int, text.replace("：", ":").split(":"))
        return dt.time(hour, minute, second[0] if second else 0)
    except ValueError:
        raise ValueError(f'"{text}" is not a time of day, such as 07:30') from None


def due(settings: Settings, begin: int, end: int) -> Iterator[Timed]:
    """The commands from one instant up to another. Raises RegistryError."""
    calendar, special = Calendar(settings.timezone), tariffs.special_days(settings)
    starts = calendar.edges("1d", begin, end)[:-1]
    kinds = prices.day_types(calendar.days(starts), special["holiday"], special["workday"]).tolist()
    dates = [clock.to_datetime(start, settings.timezone).date() for start in starts.tolist()]
    seen: dict[tuple[object, ...], tuple[str, str]] = {}
    required, optional = ("meter", "funcid", "time", "data"), ("building", "days", "time_begin", "time_end")
    for page in pages(settings, KIND, required, optional):
        page.refuse_unread_dates()
        page.text("time", required=True)
        buildings = [building or DEFAULT_BUILDING for building in page.ids("building")]
        points = zip(buildings, page.ids("meter", required=True), page.ids("funcid", required=True), strict=True)
        times, days = page.parsed("time", _time_of_day), page.parsed("days", tariffs.days_of_week, [])
        rows = zip(points, times, days, page.text("data", required=True), *validity(page), strict=True)
        for row, (point, time, own_days, data, since, until) in enumerate(rows):
            for date in (date for date, kind in zip(dates, kinds, strict=True) if not own_days or kind in own_days):
                at = clock.to_instant(dt.datetime.combine(date, time), settings.timezone)
                if max(begin, since) <= at < min(end, until):
                    other, place = seen.setdefault((point, at), (data, page.place(row)))
                    if other != data:
                        cause = f"It sets {'/'.join(point)} to {data} on {date}, and {place} sets it to {other} then"
                        raise page.error(row, "data", cause, "Narrow the days of one.")
                    yield Timed(point[0], point[1], point[2], at, data)


def send_ahead(settings: Settings, controller: Controller, exists: Callable[[Timed], bool], now: int) -> None:
    """Send each command of the window, again if it was in the last, and call off those that the sheet has lost."""
    begin = now + settings.control.lead
    wanted = {one.id: one for one in due(settings, now, begin + settings.control.ahead)}
    for command in control.timed_and_open(controller.database, now):
        if command["id"] not in wanted:
            controller.call_off(command)
    for name, one in wanted.items():
        if one.at >= begin:
            point = {"building": one.building, "meter": one.meter, "funcid": one.funcid}
            controller.send_timed(name, point, one.data, one.at, None if exists(one) else control.NO_SUCH_POINT)


class Scheduler(threading.Thread):
    def __init__(self, settings: Settings, controller: Controller, exists: Callable[[Timed], bool]) -> None:
        super().__init__(name="schedules", daemon=True)
        self.settings, self.controller, self.exists = settings, controller, exists
        self.stopping = threading.Event()
        self.trouble = ""
        """Why the commands were not sent the last time, if they were not."""

    def run(self) -> None:
        pause = 0.0
        while not self.stopping.wait(pause):
            pause = RETRY_SECONDS if self.trouble else 0.2
            if not self.controller.is_connected:
                continue
            try:
                send_ahead(self.settings, self.controller, self.exists, clock.current())
                self.trouble, pause = "", self.settings.control.every / clock.SECOND
            except Exception as error:
                trouble = str(error) if isinstance(error, MeterlakeError) else repr(error)
                if trouble != self.trouble:
                    log.error("No timed command is sent: %s", trouble)
                self.trouble = trouble
