"""A project folder and its lake, as the Python interface, the service, the report and Dagster all use them.

Heavy libraries load only in the methods that need them, so that an idle run is quick.
"""

import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from meterlake.config import settings as configuration
from meterlake.config.keywords import Location
from meterlake.config.settings import Settings
from meterlake.core import clock, interrupts, progress
from meterlake.core.answers import SourceStatus
from meterlake.core.clock import Moment
from meterlake.core.errors import RegistryError, SettingsError, SourceError, UsageError
from meterlake.core.results import Plan, Result
from meterlake.pipeline import state
from meterlake.registry import folder as registry_folder
from meterlake.storage.lake import Lake
from meterlake.storage.log import Snapshot
from meterlake.storage.state import ListedFile
from meterlake.storage.stores.object_store import FolderStore, ObjectStore

if TYPE_CHECKING:
    import duckdb

    from meterlake.ingest.arrivals.arrival import Arrival
    from meterlake.ingest.arrivals.count_files import Received
    from meterlake.ingest.arrivals.sources import Look
    from meterlake.pipeline.writer import Writer
    from meterlake.query.graph import Graph

log = logging.getLogger("meterlake")


def _say_waiting() -> None:
    progress.begin("waiting")
    log.warning("Waiting for another writer to finish")


class Workspace:
    """`now` stands in for the clock, and `cluster` is a Dask scheduler's address. Settings are read afresh."""

    def __init__(self, folder: Location = ".", *, now: Moment | None = None, cluster: str | None = None) -> None:
        self.cluster = cluster or os.environ.get("METERLAKE_CLUSTER")
        self.folder = Path(folder).expanduser().resolve()
        self.now = None if now is None else self.instant(now, "--now")
        configuration.load(self.folder)

    @property
    def settings(self) -> Settings:
        return configuration.load(self.folder)

    @property
    def lake(self) -> Lake:
        return Lake(self.open_store(self.settings.lake))

    def open_store(self, place: str) -> ObjectStore:
        settings = self.settings
        if not place.startswith("s3://"):
            return FolderStore((self.folder / Path(place).expanduser()).resolve(), settings.lock_timeout)
        from meterlake.storage.stores.bucket import BucketStore

        return BucketStore(self.folder / "lake-local", place.rstrip("/"), settings.storage, settings.lock_timeout)

    def instant(self, moment: Moment, place: str = "") -> int:
        try:
            return clock.to_instant(moment, self.settings.timezone)
        except ValueError as problem:
            raise UsageError(f'"{moment}" is not a time', place, "Write it as 2024-03-04 15:00.") from problem

    def clock(self) -> int:
        return clock.current() if self.now is None else self.now

    @contextmanager
    def locked(self) -> Iterator[Snapshot]:
        with interrupts.watching(), self.lake.locked(_say_waiting) as snapshot:
            yield snapshot
            if self.settings.webhook_env:
                from meterlake.operations import notify

                try:
                    notify.tell(self.settings, self.lake, snapshot.version)
                except SourceError as error:
                    log.warning(str(error))

    @contextmanager
    def writing(self, *, publish: bool = True, snapshot: Snapshot | None = None) -> Iterator["Writer"]:
        """Hold the lake's lock, unless the caller does and gives its snapshot, or nothing is to be published."""
        if not publish:
            with self._trying(snapshot or self.published(), self.settings, self.now) as writer:
                yield writer
            return
        if snapshot is None:
            with self.locked() as held, self.writing(snapshot=held) as writer:
                yield writer
            return
        from meterlake.frames.work_units import Workers
        from meterlake.pipeline import cluster
        from meterlake.pipeline.writer import Writer
        from meterlake.storage.stores import file_cache

        settings, lake = self.settings, self.lake
        address = self.cluster or settings.cluster
        with cluster.connected(address, lake.store) if address else closing(Workers()) as workers:
            writer = Writer(settings, lake, snapshot, self.now, workers)
            try:
                yield writer
                if writer.snapshot.state.pinned != snapshot.state.pinned and writer.snapshot.state.models_lag:
                    with writer.transaction() as transaction:
                        writer.build(transaction)
                        writer.publish(transaction)
            finally:
                file_cache.forget()

    @contextmanager
    def _trying(self, snapshot: Snapshot, settings: Settings, now: int | None) -> Iterator["Writer"]:
        """A writer that only reads the lake, and so needs no lock. Its files go into a temporary folder."""
        from tempfile import TemporaryDirectory

        from meterlake.frames.work_units import Workers
        from meterlake.pipeline.writer import Writer
        from meterlake.storage.stores import file_cache
        from meterlake.storage.stores.overlay import OverlayStore

        with interrupts.watching(), TemporaryDirectory(prefix="meterlake-") as folder, closing(Workers()) as workers:
            writer = Writer(settings, Lake(OverlayStore(Path(folder), lake=self.lake.store)), snapshot, now, workers)
            writer.result.published = False
            try:
                yield writer
            finally:
                file_cache.forget()

    def _rehearse(
        self, snapshot: Snapshot, settings: Settings, now: int | None, arrivals: Iterable["Arrival"] = ()
    ) -> Result:
        """A run that publishes nothing. Its result has a plan."""
        from meterlake.ingest.arrivals.fetching import Fetching
        from meterlake.operations import planning

        with self._trying(snapshot, settings, now) as writer, closing(Fetching(writer.lake.store, arrivals)) as files:
            writer.run(files)
            writer.result.plan = planning.of(writer, snapshot)
        return writer.result

    def plan(self, folder: Location) -> Plan:
        """Build another folder's settings, registry and models on this lake, at the time of the lake's last build."""
        other = Path(folder).expanduser().resolve()
        if not (other / configuration.FILE).is_file():
            cause = f"There is no {configuration.FILE} in this folder" if other.is_dir() else "There is no such folder"
            remedy = f"Name a copy of the project's {configuration.FILE}, registry/ and sql/, such as a git worktree."
            raise UsageError(cause, str(other), remedy)
        snapshot = self.published()
        try:
            result = self._rehearse(
                snapshot, configuration.load(other), snapshot.state.clock if snapshot.version else self.now
            )
        except (SettingsError, RegistryError) as error:
            raise type(error)(error.cause, str(other / error.place), error.remedy) from error
        assert result.plan
        if state.has_other_rules(snapshot):
            result.plan.notes.append(
                "Another version of meterlake built this lake, so the plan includes what the new rules change. "
                "To see the edits' effect alone, run `meterlake run` first."
            )
        elif other != self.folder and snapshot.version and state.is_edited(snapshot, self.settings):
            result.plan.notes.append(
                f"{self.folder} has edits of its own that are not published. The plan compares {other} with the "
                "published lake, so it leaves them out unless both folders have them."
            )
        return result.plan

    def look(self, snapshot: Snapshot, names: Iterable[str] | None = None) -> dict[str, "Look"]:
        from meterlake.ingest.arrivals import sources

        def stamps(keys: list[str]) -> dict[str, str]:
            from meterlake.ingest.arrivals import seen_files

            return seen_files.stamps(self.lake.store, snapshot, keys)

        def ledger(file_names: Collection[str]) -> list["Received"]:
            from meterlake.ingest.arrivals import seen_files

            return seen_files.received(self.lake.store, snapshot, file_names)

        remembered = sources.Remembered(stamps, ledger, snapshot.state.listed_files)
        return sources.look_at_each(self.settings, remembered, self.clock(), names)

    def _listed_files(self, snapshot: Snapshot, found: "Look") -> tuple[list[ListedFile], bool]:
        """What the count files list after a look, and whether other files are missing than the lake says."""
        from meterlake.ingest.arrivals.count_files import missing

        before = snapshot.state.listed_files
        unseen = {name for name, source in self.settings.sources.items() if source.count_file} - {*found.counted}
        listed = [file for file in before if file["source"] in unseen] + found.listed_files
        return listed, missing(listed) != missing(before)

    def run(self, snapshot: Snapshot, found: "Look", publish: bool = True) -> Result:
        """The caller holds the lake's lock, unless nothing is to be published."""
        from meterlake.ingest.arrivals import count_files
        from meterlake.ingest.arrivals.fetching import Fetching

        result = Result(snapshot.version)
        listed_files, is_news = self._listed_files(snapshot, found)
        with closing(found):
            if not publish:
                result = self._rehearse(snapshot, self.settings, self.now, found.arrivals)
            elif found.arrivals or is_news or not state.is_settled(snapshot, self.settings, self.clock()):
                has_cluster = bool(self.cluster or self.settings.cluster)
                # The first file is fetched while the writer's libraries load.
                with (
                    closing(Fetching(self.lake.store, found.arrivals, has_cluster)) as files,
                    self.writing(snapshot=snapshot) as writer,
                ):
                    writer.listed_files = listed_files
                    result = writer.run(files)
                snapshot = writer.snapshot
        result.problems += [*found.problems, *count_files.problems(found.listed_files)]
        if result.plan:
            result.plan.exit_code = result.exit_code
        result.notes += [f"Waiting: {text}." for text in found.waiting]
        result.notes += [f"Not read: {text}." for text in found.passed_over]
        if publish:
            result.notes += registry_folder.unread(self.folder, snapshot.state.registry_files)
        return result

    def take_in(self, names: Iterable[str], arrivals: Iterable["Arrival"] = ()) -> Result:
        """A run over only these sources, and some further files."""
        from meterlake.ingest.arrivals import sources

        with self.locked() as snapshot:
            return self.run(
                snapshot, sources.combined([*self.look(snapshot, names).values(), sources.Look(list(arrivals))])
            )

    def snapshot(self) -> Snapshot:
        """The published state, with the catalog made to show it. A running writer is not waited for."""
        lake = self.lake
        snapshot = lake.snapshot()
        if not snapshot.version:
            self.take_in([])
        elif not lake.is_current(snapshot) and not lake.is_being_followed(snapshot):
            lake.catch_up(_say_waiting)
        else:
            return snapshot
        return lake.snapshot()

    def published(self) -> Snapshot:
        """As `snapshot`, but a lake that has no version yet is left so."""
        return self.snapshot() if self.lake.snapshot().version else Snapshot()

    def connect(self, as_of: Moment | None = None) -> "duckdb.DuckDBPyConnection":
        """A read-only DuckDB connection to the lake, as it is, or as of a time or a version such as "v12"."""
        from meterlake.query import reader

        self.snapshot()
        lake, zone = self.lake, self.settings.timezone
        if isinstance(as_of, str) and re.fullmatch(r"v\d+", as_of):
            return reader.connect(lake, zone, reader.as_of(lake, zone, version=int(as_of[1:])))
        return reader.connect(lake, zone, reader.as_of(lake, zone, self.instant(as_of, "--as-of")) if as_of else None)

    def connect_to(self, snapshot: Snapshot) -> "duckdb.DuckDBPyConnection":
        """A connection to just that version, also while a writer publishes."""
        if self.lake.shown_version() == snapshot.version:
            connection = self.connect()
            if self.lake.snapshot().version == snapshot.version:
                return connection
            connection.close()
        return self.connect(f"v{snapshot.version}")

    def graph(self) -> "Graph":
        """The lake's tables and checks, and what each is made from."""
        from meterlake.query import graph

        return graph.of(self.snapshot())

    def has_work(self) -> bool:
        """Whether files are waiting or newly missing, or the settings, registry or models have been edited."""
        from meterlake.ingest.arrivals import sources

        snapshot = self.lake.snapshot()
        with closing(sources.combined(self.look(snapshot).values())) as found:
            is_news = self._listed_files(snapshot, found)[1]
        return bool(found.arrivals) or is_news or state.is_edited(snapshot, self.settings)

    def sources(self) -> list[SourceStatus]:
        """Connect to each source and say what is there, taking nothing in."""
        from meterlake.ingest.arrivals import count_files

        found = []
        for name, look in self.look(self.lake.snapshot(), self.settings.sources).items():
            look.close()
            found.append(
                SourceStatus(
                    source=name,
                    path=self.settings.sources[name].path,
                    ready=[arrival.name for arrival in look.arrivals],
                    waiting=look.passed_over + look.waiting,
                    problems=list(map(str, [*look.problems, *count_files.problems(look.listed_files)])),
                )
            )
        return found
