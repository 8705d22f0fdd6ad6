"""The Python interface. Each command is a method here. Heavy libraries load only in the methods that need them."""

import datetime as dt
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meterlake import clock
from meterlake import settings as configuration
from meterlake.build import state
from meterlake.clock import Moment
from meterlake.errors import SourceError, UsageError
from meterlake.intake.mapping import Mapping
from meterlake.lake.lake import Lake
from meterlake.lake.log import Snapshot
from meterlake.lake.store import FolderStore, Store
from meterlake.models.files import packaged
from meterlake.results import Outcome, Result
from meterlake.settings import Settings

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

    from meterlake.intake.arrival import Arrival
    from meterlake.repairs import Repair
    from meterlake.service.state import State
    from meterlake.transfer.sources import Look
    from meterlake.views.graph import Graph
    from meterlake.writer import Writer

log = logging.getLogger("meterlake")

Location = str | Path


def _say_waiting() -> None:
    log.warning("Waiting for another writer to finish")


class Project:
    """A project folder.

    `now` stands in for the clock, and `cluster` is a Dask scheduler's address. Settings are read afresh by each call.
    """

    def __init__(self, folder: Location = ".", *, now: Moment | None = None, cluster: str | None = None) -> None:
        self.cluster = cluster or os.environ.get("METERLAKE_CLUSTER")
        self.folder = Path(folder).expanduser().resolve()
        self.now = None if now is None else self.instant(now, "--now")
        configuration.load(self.folder)

    @classmethod
    def init(
        cls, folder: Location, *, timezone: str | None = None, grid: str = "15min", now: Moment | None = None
    ) -> "Project":
        """Make a new project, in the machine's time zone unless told."""
        from meterlake import scaffold

        scaffold.create(Path(folder).expanduser(), timezone, grid)
        project = cls(folder, now=now)
        project.run([])
        return project

    @classmethod
    def demo(cls, folder: Location, *, now: Moment | None = None) -> tuple["Project", Result]:
        """Make a project for a generated site, and run it."""
        from meterlake import demo

        return demo.create(cls, Path(folder).expanduser(), now)

    @property
    def settings(self) -> Settings:
        return configuration.load(self.folder)

    @property
    def lake(self) -> Lake:
        return Lake(self._store(self.settings.lake))

    def _store(self, place: str) -> Store:
        if not place.startswith("s3://"):
            return FolderStore((self.folder / Path(place).expanduser()).resolve())
        from meterlake.lake.bucket import BucketStore

        return BucketStore(self.folder / "lake-local", place.rstrip("/"), self.settings.storage)

    def instant(self, moment: Moment, place: str = "") -> int:
        try:
            return clock.to_instant(moment, self.settings.timezone)
        except ValueError as problem:
            raise UsageError(f'"{moment}" is not a time', place, "Write it as 2024-03-04 15:00.") from problem

    def clock(self) -> int:
        return clock.current() if self.now is None else self.now

    @contextmanager
    def _locked(self) -> Iterator[Snapshot]:
        with self.lake.locked(_say_waiting) as snapshot:
            yield snapshot
            if self.settings.webhook_env:
                from meterlake import notify

                try:
                    notify.tell(self, snapshot.version)
                except SourceError as error:
                    log.warning(str(error))

    @contextmanager
    def writing(self, *, publish: bool = True, snapshot: Snapshot | None = None) -> Iterator["Writer"]:
        """Hold the lake's lock, unless the caller does and gives its snapshot."""
        if snapshot is None:
            with self._locked() as held, self.writing(publish=publish, snapshot=held) as writer:
                yield writer
            return
        from meterlake.frames import cluster
        from meterlake.frames.units import Workers
        from meterlake.lake import recent
        from meterlake.writer import Writer

        settings, lake = self.settings, self.lake
        address = self.cluster or settings.cluster
        with cluster.connected(address, lake.store) if address else closing(Workers()) as workers:
            writer = Writer(settings, lake, snapshot, self.now, workers)
            writer.result.published = publish
            try:
                yield writer
            finally:
                recent.forget()

    def _look(self, snapshot: Snapshot, names: Iterable[str] | None = None) -> dict[str, "Look"]:
        from meterlake.transfer import sources

        def remembered(keys: list[str]) -> dict[str, str]:
            from meterlake.transfer.memory import stamps

            return stamps(self.lake.store, snapshot, keys)

        return sources.look_at_each(self.settings, remembered, self.clock(), names)

    def sources(self) -> list[dict[str, Any]]:
        """Connect to each source and say what is there, taking nothing in."""
        found = []
        for name, look in self._look(self.lake.snapshot()).items():
            look.close()
            facts = {"ready": [arrival.name for arrival in look.arrivals], "waiting": look.waiting}
            found.append(
                {
                    "source": name,
                    "path": self.settings.sources[name].path,
                    **facts,
                    "problems": list(map(str, look.problems)),
                }
            )
        return found

    def export(self, query: str, *, day: Moment | None = None, **options: Any) -> Result:
        """Send out a table or query, as `options` say; or run the export saved under this name."""
        from meterlake.transfer import export

        return export.send(self, query, day, {name: value for name, value in options.items() if value is not None})

    def run(
        self,
        files: Location | Iterable[Location] | None = None,
        *,
        save: str | None = None,
        dry_run: bool = False,
        **options: Any,
    ) -> Result:
        """Take in the files named, or else every source; build what is stale; check.

        `options` are those of a mapping, such as time="date", value=["kWh"], type="Interval".
        """
        from meterlake import scaffold
        from meterlake.transfer import sources

        mapping = Mapping.given(options)
        if files is None and (mapping != Mapping() or save):
            raise UsageError("Options for reading a file were given, but no file", "", "Name the file, too.")
        if save:
            configuration.check_name(save, "--save")
        with self._locked() as snapshot:
            named = [files] if isinstance(files, str | Path) else files
            found = sources.combined(self._look(snapshot).values()) if named is None else sources.named(named, mapping)
            result = self._run(snapshot, found, publish=not dry_run)
            if save and not result.rejected and not dry_run:
                scaffold.save_source(self.folder, save, mapping)
                result.notes.append(
                    f"Saved as the source {save}: files put in {self.settings.sources[save].path} are read this way."
                )
        return result

    def _run(self, snapshot: Snapshot, found: "Look", publish: bool = True) -> Result:
        from meterlake.intake.fetching import Fetching

        result = Result(snapshot.version, published=publish)
        with closing(found):
            if found.arrivals or not state.is_settled(snapshot, self.settings, self.clock()):
                # The first file is fetched while the writer's libraries load.
                with (
                    closing(Fetching(self.lake.store, found.arrivals)) as files,
                    self.writing(publish=publish, snapshot=snapshot) as writer,
                ):
                    result = writer.run(files)
        result.problems += found.problems
        result.notes += [f"Waiting: {text}." for text in found.waiting]
        return result

    def take_in(self, names: Iterable[str], arrivals: Iterable["Arrival"] = ()) -> Result:
        """A run over only these sources, and some further files."""
        from meterlake.transfer import sources

        with self._locked() as snapshot:
            return self._run(
                snapshot, sources.combined([*self._look(snapshot, names).values(), sources.Look(list(arrivals))])
            )

    def serve(self, host: str = "127.0.0.1", port: int = 8000) -> None:
        """Answer HTTP and follow the streams, until interrupted."""
        from meterlake.service.app import serve

        serve(self, host, port)

    def clients(self) -> "State":
        """The service's clients and tokens."""
        from meterlake.service.state import State

        return State(self.settings)

    def rebuild(self, first_day: Moment | None = None, last_day: Moment | None = None) -> Result:
        """Recompute every figure from the readings, registry, repairs and models; or only those of some days."""
        span = []
        if first_day is not None:
            last = clock.to_datetime(self.instant(last_day or first_day), self.settings.timezone).date()
            span = [self.instant(first_day), self.instant(last + dt.timedelta(days=1))]
        with self.writing() as writer:
            return writer.rebuild(*span)

    def replay(self, delivery: str, *, accept: bool = False, **options: Any) -> Result:
        """Read an archived file again: with `accept` even against its declared count, with `options` another way."""
        mapping = Mapping.given(options)
        with self.writing() as writer:
            return writer.replay(delivery, accept, None if mapping == Mapping() else mapping)

    def withdraw(self, delivery: str, *, reason: str = "") -> Result:
        """Undo a load. The file stays in the archive."""
        with self.writing() as writer:
            return writer.withdraw(delivery, reason)

    def repair(
        self,
        repairs: "Repair | Sequence[Repair] | Location",
        *,
        author: str = "",
        reason: str = "",
        preview: bool = False,
    ) -> Result:
        """Make repairs, or those in a spreadsheet. `author` and `reason` go to any that lack them."""
        from dataclasses import replace

        from meterlake import repairs as repairing

        if isinstance(repairs, str | Path):
            repairs = repairing.from_sheet(Path(repairs), self.settings)
        listed = [repairs] if isinstance(repairs, repairing.Repair) else repairs
        with self.writing(publish=not preview) as writer:
            repairing.apply(
                writer, [replace(one, author=one.author or author, reason=one.reason or reason) for one in listed]
            )
            return writer.result

    def revoke(self, *repair_ids: str, reason: str, author: str = "", preview: bool = False) -> Result:
        from meterlake import repairs

        with self.writing(publish=not preview) as writer:
            repairs.revoke(writer, list(repair_ids), author, reason)
            return writer.result

    def maintain(self) -> Result:
        """Verify checksums, apply retention, compact, compress the archive, and expire old versions and orphans."""
        from meterlake.upkeep.maintain import maintain

        self.snapshot()
        with self.writing() as writer:
            maintain(writer)
            return writer.result

    def restore(self, old_lake: Location) -> Result:
        """Fill this project's lake from another's archive, with this project's registry."""
        from meterlake.upkeep.restore import restore

        place = str(old_lake) if "://" in str(old_lake) else str(Path(old_lake).expanduser().resolve())
        with self.writing() as writer:
            restore(writer, self._store(place))
            return writer.result

    def close(self, period: str, *, author: str = "") -> Result:
        """Pin a billing period's statements. Later changes to it become adjustments in the next period."""
        from meterlake.accounting import closing

        with self.writing() as writer:
            closing.close(writer, period, author)
            return writer.result

    def report(
        self,
        out: Location | None = None,
        *,
        first_day: Moment | None = None,
        last_day: Moment | None = None,
        period: str | None = None,
    ) -> list[Path]:
        """Write the HTML report, and the tenants' statements beside it.

        By default, of the last 31 days with figures.
        """
        from meterlake.report import write

        return write(self, Path(out) if out else self.folder / "reports" / "report.html", first_day, last_day, period)

    def check(self, manifest: Location | None = None) -> list[Outcome]:
        """Audit the whole lake and run every check; or, given a sender's manifest, list what was never loaded."""
        from meterlake.checks import verify

        with self.writing() as writer:
            if manifest is None:
                verify.audit(writer)
                return writer.result.checks
            return verify.against_manifest(writer, Path(manifest))

    def snapshot(self) -> Snapshot:
        """The published state, with the catalog made to show it. A running writer is not waited for."""
        lake = self.lake
        snapshot = lake.snapshot()
        if not snapshot.version:
            self.run([])
        elif not lake.is_current(snapshot) and not lake.is_being_followed(snapshot):
            lake.catch_up(_say_waiting)
        else:
            return snapshot
        return lake.snapshot()

    def connect(self, as_of: Moment | None = None) -> "duckdb.DuckDBPyConnection":
        """A read-only DuckDB connection to the lake, as it is, or as of a time or a version such as "v12"."""
        from meterlake.views import reader

        self.snapshot()
        lake, zone = self.lake, self.settings.timezone
        if isinstance(as_of, str) and re.fullmatch(r"v\d+", as_of):
            return reader.connect(lake, zone, reader.as_of(lake, zone, version=int(as_of[1:])))
        return reader.connect(lake, zone, reader.as_of(lake, zone, self.instant(as_of, "--as-of")) if as_of else None)

    def sql(
        self, query: str, parameters: Sequence[Any] | dict[str, Any] = (), *, as_of: Moment | None = None
    ) -> "pa.Table":
        from meterlake.views import reader

        with reader.reporting_mistakes(), self.connect(as_of) as connection:
            answer = connection.sql(query, params=parameters or None)
            return (connection.sql("SELECT 1 LIMIT 0") if answer is None else answer).to_arrow_table()

    def status(self) -> dict[str, Any]:
        from meterlake.views import reader, status

        snapshot = self.snapshot()
        with reader.connect(self.lake, snapshot.state["timezone"]) as connection:
            return status.status(connection, snapshot)

    def explain(
        self, table: str, key: str | Sequence[str], time: Moment, *, limit: int = 50, as_of: Moment | None = None
    ) -> dict[str, Any]:
        """Account for one figure, down to the readings. Each list is cut to `limit` entries, with its full count."""
        from meterlake.views import explain

        with self.connect(as_of) as connection:
            return explain.Explainer(connection, limit).figure(table, key, self.instant(time))

    def graph(self) -> "Graph":
        """The lake's tables and checks, and what each is made from."""
        from meterlake.views import graph

        return graph.of(self.snapshot())

    def has_work(self) -> bool:
        """Whether files are waiting, or the settings, registry or models have been edited since the last run."""
        snapshot = self.lake.snapshot()
        wanted = state.wanted(self.settings, self.clock())
        return any(source["ready"] for source in self.sources()) or any(
            snapshot.state.get(name) != wanted[name] for name in wanted.keys() - {"clock"}
        )

    def ui_command(self, host: str = "127.0.0.1", port: int = 3000) -> tuple[list[str], dict[str, str]]:
        """The command and environment that start Dagster on this project. Its own state goes in .dagster/."""
        home = Path(os.environ.get("DAGSTER_HOME") or self.folder / ".dagster")
        home.mkdir(parents=True, exist_ok=True)
        if not (home / "dagster.yaml").exists():
            (home / "dagster.yaml").write_bytes((packaged("data") / "dagster.yaml").read_bytes())
        environment = {"PYTHONWARNINGS": "ignore", **os.environ} | {
            "DAGSTER_HOME": str(home.resolve()),
            "METERLAKE_PROJECT": str(self.folder),
        }
        environment |= {} if self.now is None else {"METERLAKE_NOW": clock.to_datetime(self.now).isoformat()}
        environment |= {"METERLAKE_CLUSTER": self.cluster} if self.cluster else {}
        environment["METERLAKE_DAGSTER_URL"] = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"
        arguments = ["dev", "--module-name", "meterlake_dagster.definitions", "--host", host, "--port", str(port)]
        return [sys.executable, "-m", "dagster", *arguments, "--log-level", "warning"], environment

    def backtest(self, points: Sequence[str] = (), *, gaps: int = 200, seed: int = 0) -> list[dict[str, Any]]:
        """Hide stretches of measured usage, fill them as gaps, and compare the error with a straight line's."""
        from meterlake.views import backtest

        with self.connect() as connection:
            return backtest.run(connection, points, gaps, seed)
