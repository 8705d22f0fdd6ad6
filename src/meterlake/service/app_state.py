"""Everything that one server holds: the spool, the builder, present values, streams and a connection to the lake."""

import logging
import math
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import orjson
import pyarrow as pa

from meterlake.config.mapping import Mapping
from meterlake.config.settings import COLLECTORS
from meterlake.core.errors import MeterlakeError, SettingsError
from meterlake.formats import ambiguous_times, decoders, layout, messages
from meterlake.formats.sheet import Block, held
from meterlake.frames.calendar import Calendar
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.ingest.arrivals.segments import Segments
from meterlake.ingest.conversion import reports
from meterlake.ingest.conversion.convert import Converted, convert
from meterlake.ingest.merging import renames
from meterlake.operations.workspace import Workspace
from meterlake.query import reader
from meterlake.registry import points
from meterlake.report.live import Live
from meterlake.service import metrics
from meterlake.service.brokers import Subscriber
from meterlake.service.builder import Builder
from meterlake.service.collectors import Collector
from meterlake.service.control import Controller
from meterlake.service.database import ServiceDatabase
from meterlake.service.page.jobs import Jobs
from meterlake.service.present import MILLISECOND, News, Present
from meterlake.service.streams import Channel, Payloads, Spooled
from meterlake.service.timed_commands import Scheduler, Timed
from meterlake.storage import stored_grids
from meterlake.storage.schema import Row
from meterlake.storage.table_files import TableFiles
from meterlake.storage.tables import REPAIRS
from meterlake.storage.views import catalog

MOST_READINGS = 200_000
MOST_RECALLED_BYTES = 32 * 1024**2
"""How much of the spool is read at a start, which it delays by some seconds. The rest shows after the first build."""

log = logging.getLogger("meterlake")


def _rounded(value: Any) -> Any:
    return round(value) if isinstance(value, float) and math.isfinite(value) else value


def _settle_repeated_hour(block: Converted) -> list[tuple[int, int | None]]:
    """Settle a request's ambiguous local times from its own order, and return the value of REPEATED_HOUR."""
    settled, refused = ambiguous_times.settle(block.ambiguous, [], ascending=block.order_votes >= 0)
    block.readings = Rows.merge([block.readings, settled])
    block.bad = sorted(block.bad + refused)
    instants = zip(settled["line"].tolist(), settled.time.tolist(), strict=True)
    return [*instants, *((row.line, None) for row in refused)]


class AppState(ExitStack):
    def __init__(self, workspace: Workspace, port: int) -> None:
        super().__init__()
        settings = self.settings = workspace.settings
        for name, stream in settings.streams.items():
            try:
                for decoder in (stream.decoder, *stream.decoders.values()):
                    decoders.find(decoder)
            except ValueError as problem:
                raise SettingsError(str(problem).capitalize(), f"[streams.{name}]", "Install it.") from problem
        self.workspace, self.database, self._lake = workspace, ServiceDatabase(settings), workspace.lake
        self.segments = Segments(settings.folder / settings.serve.spool, settings.serve.spool_megabytes * 1024**2)
        self.watchers: set[Callable[[News], None]] = set()
        self.present = Present(self._tell)
        self._layout = layout.plan(messages.sheet(list), Mapping(), "", settings.timezone)
        self._refreshing, self._stopping = threading.Lock(), threading.Event()
        self.snapshot, self._registry, self._text_points = workspace.snapshot(), "", points.PointRules({})
        self._whole_points = self._text_points
        self.refresh()
        self._recall_spool()
        self.listeners = [
            Collector(name, one, settings.folder, self.receive, workspace.clock)
            if one.url.startswith(COLLECTORS)
            else Subscriber(name, one, settings.folder, self.receive, port)
            for name, one in settings.streams.items()
        ]
        self.controller = Controller(settings.control, settings.folder, self.database) if settings.control.url else None
        self.builder = Builder(workspace, self.segments, self._follow)
        self.callback(self.builder.close)
        self.report, self.jobs = Live(workspace), Jobs()
        self.callback(self.report.close)
        self.callback(self.jobs.close)
        self.callback(self._stopping.set)
        self._scheduler = self.controller and Scheduler(settings, self.controller, self._has_point)
        if self.controller and self._scheduler:
            self.callback(self.controller.close)
            self._scheduler.start()
            self.callback(self._scheduler.join)
            self.callback(self._scheduler.stopping.set)
        for listener in self.listeners:
            listener.start()
            self.callback(listener.join)
            self.callback(listener.stopping.set)
        threading.Thread(target=self._tick, name="clock", daemon=True).start()

    @property
    def is_healthy(self) -> bool:
        troubles = self.builder.trouble, self._scheduler and self._scheduler.trouble
        return not any(troubles) and not any(listener.refused_topics for listener in self.listeners)

    def _has_point(self, command: Timed) -> bool:
        key = self.present.renames.resolve(SEPARATOR.join(command[:3]))
        return bool(self.present.read([key], self.workspace.clock())[0])

    def as_declared(self, key: str) -> Callable[[Any], Any]:
        """What turns a point's value into the one to show: an integer, if the registry says `whole_numbers`."""
        return _rounded if self._whole_points.has_whole_numbers(key) else lambda value: value

    def _tell(self, news: News) -> None:
        for tell in list(self.watchers):
            tell(news)

    def is_text(self, key: str) -> bool:
        return key.count(SEPARATOR) == 2 and bool(self._text_points.are_text(pa.array([key]))[0])

    def _connect(self) -> reader.Connection:
        shown, snapshot = self._lake.shown_version(), self.workspace.snapshot()
        self._version = min(shown, snapshot.version)
        connection = reader.connect(self._lake, snapshot.state.timezone)
        connection.execute("SET threads = 1; SET parquet_metadata_cache = true; SET memory_limit = '1GB'")
        # Tables are read through the snapshot and views through the connection, so the two change together.
        self._connection = connection
        self.snapshot = snapshot
        return self.cursor()

    def cursor(self) -> reader.Connection:
        return self._connection.cursor().execute("USE lake")

    def rows(self, query: str, parameters: Sequence[Any] = ()) -> list[Row]:
        with self.cursor() as cursor:
            return reader.rows(cursor, query, parameters)

    def source(self, name: str, key: str, since: int, until: int) -> str:
        """A table in SQL, as only the files that may hold a key in a span of time. The catalog would open them all."""
        if not (stored := self.snapshot.tables.get(name)) or name in stored_grids.spreads(self.snapshot):
            return catalog.identifier(name)
        table_files = TableFiles(self._lake.store, stored.table, Calendar(self.snapshot.state.timezone), stored.files)
        files = (file for file, _ in table_files.holding(Selection.whole([key], since, until)))
        return f"({catalog.scan(self._lake.store, stored.table, files)})"

    def _read_renames(self) -> renames.Renames:
        stored = self.snapshot.tables.get(REPAIRS.name)
        if not stored or stored.table.layout != REPAIRS.layout:
            return renames.NO_RENAMES  # a lake of an earlier release has none
        return renames.read(TableFiles(self._lake.store, REPAIRS, Calendar(self.snapshot.state.timezone), stored.files))

    def _convert(self, block: Block, now: int) -> reports.ConvertedMessages:
        cells = partial(convert, now, self._text_points, self._layout, renames=self.present.renames)
        return reports.convert_messages(cells, now, (partial(held, block), False))

    def _recall_spool(self) -> None:
        """Hear again what a server that was killed had accepted, and the lake does not have yet."""
        now = self.workspace.clock()
        for segment, lines in self.segments.newest(MOST_RECALLED_BYTES):
            for block in messages.blocks(lines):
                found = self._convert(block, now)
                self.present.hear(found.readings, found.reports, segment, now)

    def refresh(self) -> None:
        with self._refreshing:
            self.present.refresh(self._connect, self._read_renames, self.workspace.clock())
            if self._registry != self.snapshot.state.registry_digest:
                self._registry = self.snapshot.state.registry_digest
                try:
                    rules = points.load(self.settings)
                    self._text_points, self._whole_points = rules.for_text(), rules.for_whole_numbers()
                except MeterlakeError as error:
                    log.warning(str(error))

    def _follow(self) -> None:
        with self._refreshing:
            is_behind = self._lake.shown_version() != self._version
        if is_behind:
            self.refresh()

    def _tick(self) -> None:
        """Notices points that fall silent, and what others publish."""
        since = self.workspace.clock()
        while not self._stopping.wait(1):
            try:
                self._follow()
                until = self.workspace.clock()
                if self.watchers:
                    self.present.expire(since, until)
                since = until
            except Exception as error:
                log.warning("The lake cannot be read: %s", error)

    def receive(self, payloads: Payloads, admit: Callable[[list[Block]], None] | None = None) -> Spooled:
        """Spool messages durably.

        `admit` comes with a single request, whose sender is then answered. It refuses the request by raising.
        """
        started, now = time.perf_counter(), self.workspace.clock()
        shared = {"receiveTime": now // MILLISECOND, "receiveNode": socket.gethostname()}
        wrapped = [messages.wrap(payload, fields | shared) for payload, fields in payloads]
        blocks = list(messages.blocks(wrapped, MOST_READINGS if admit else None))
        if admit:
            admit(blocks)
        found = [self._convert(block, now) for block in blocks]
        if admit and found and len(found[0].ambiguous):
            wrapped[0][messages.REPEATED_HOUR] = _settle_repeated_hour(found[0])
        spent = {"receiveSpendTimeMS": round((time.perf_counter() - started) * 1000)}
        lines = (orjson.dumps(message | spent, option=orjson.OPT_APPEND_NEWLINE) for message in wrapped)
        segment = self.segments.append(b"".join(lines))
        for block in found:
            self.present.hear(block.readings, block.reports, segment, now)
        spooled, channel = Spooled(found), Channel(payloads[0][1]["channelType"]).name.lower()
        faults, bad = len(spooled.faults), len(spooled.bad)
        for outcome, count in {"taken": spooled.rows - bad, "empty": bad - faults, "quarantined": faults}.items():
            metrics.ROWS.labels(channel, outcome).inc(count)
        return spooled
