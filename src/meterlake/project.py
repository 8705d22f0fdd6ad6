"""The Python interface. Each command is a method here. Heavy libraries load only in the methods that need them."""

import datetime as dt
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meterlake.config import settings as configuration
from meterlake.config.mapping import Mapping
from meterlake.config.settings import Settings
from meterlake.core import clock
from meterlake.core.clock import Moment
from meterlake.core.errors import UsageError
from meterlake.core.results import Outcome, Result
from meterlake.operations.workspace import Location, Workspace

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

    from meterlake.operations.repairs import Repair
    from meterlake.service.database import ServiceDatabase


class Project:
    """A project folder.

    `now` stands in for the clock, and `cluster` is a Dask scheduler's address. Settings are read afresh by each call.
    """

    def __init__(self, folder: Location = ".", *, now: Moment | None = None, cluster: str | None = None) -> None:
        self._workspace = Workspace(folder, now=now, cluster=cluster)

    @property
    def folder(self) -> Path:
        return self._workspace.folder

    @property
    def settings(self) -> Settings:
        return self._workspace.settings

    def sources(self) -> list[dict[str, Any]]:
        """Connect to each source and say what is there, taking nothing in."""
        return self._workspace.sources()

    def connect(self, as_of: Moment | None = None) -> "duckdb.DuckDBPyConnection":
        """A read-only DuckDB connection to the lake, as it is, or as of a time or a version such as "v12"."""
        return self._workspace.connect(as_of)

    @classmethod
    def init(
        cls, folder: Location, *, timezone: str | None = None, grid: str = "15min", now: Moment | None = None
    ) -> "Project":
        """Make a new project, in the machine's time zone unless told."""
        from meterlake.operations import scaffold

        scaffold.create(Path(folder).expanduser(), timezone, grid)
        project = cls(folder, now=now)
        project.run([])
        return project

    @classmethod
    def demo(cls, folder: Location, *, now: Moment | None = None) -> tuple["Project", Result]:
        """Make a project for a generated site, and run it."""
        from meterlake import demo

        demo.create(Path(folder).expanduser(), now)
        project = cls(folder, now=now)
        return project, project.run()

    def export(self, query: str, *, day: Moment | None = None, **options: Any) -> Result:
        """Send out a table or query, as `options` say; or run the export saved under this name."""
        from meterlake.operations.exports import export

        return export.send(
            self._workspace, query, day, {name: value for name, value in options.items() if value is not None}
        )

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
        from meterlake.ingest import sources
        from meterlake.operations import scaffold

        mapping = Mapping.given(options)
        if files is None and (mapping != Mapping() or save):
            raise UsageError("Options for reading a file were given, but no file", "", "Name the file, too.")
        if save:
            configuration.check_name(save, "--save")
        with self._workspace.locked() as snapshot:
            named = [files] if isinstance(files, str | Path) else files
            found = (
                sources.combined(self._workspace.look(snapshot).values())
                if named is None
                else sources.named(named, mapping)
            )
            result = self._workspace.run(snapshot, found, publish=not dry_run)
            if save and not result.rejected and not dry_run:
                scaffold.save_source(self.folder, save, mapping)
                result.notes.append(
                    f"Saved as the source {save}: files put in {self.settings.sources[save].path} are read this way."
                )
        return result

    def serve(self, host: str = "127.0.0.1", port: int = 8000) -> None:
        """Answer HTTP and follow the streams, until interrupted."""
        from meterlake.service.app import serve

        serve(self._workspace, host, port)

    def clients(self) -> "ServiceDatabase":
        """The service's clients and tokens."""
        from meterlake.service.database import ServiceDatabase

        return ServiceDatabase(self.settings)

    def rebuild(self, first_day: Moment | None = None, last_day: Moment | None = None) -> Result:
        """Recompute every figure from the readings, registry, repairs and models; or only those of some days."""
        span = []
        if first_day is not None:
            last = clock.to_datetime(self._workspace.instant(last_day or first_day), self.settings.timezone).date()
            span = [self._workspace.instant(first_day), self._workspace.instant(last + dt.timedelta(days=1))]
        with self._workspace.writing() as writer:
            return writer.rebuild(*span)

    def replay(self, delivery: str, *, accept: bool = False, **options: Any) -> Result:
        """Read an archived file again: with `accept` even against its declared count, with `options` another way."""
        mapping = Mapping.given(options)
        with self._workspace.writing() as writer:
            return writer.replay(delivery, accept, None if mapping == Mapping() else mapping)

    def withdraw(self, delivery: str, *, reason: str = "") -> Result:
        """Undo a load. The file stays in the archive."""
        with self._workspace.writing() as writer:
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

        from meterlake.operations import repairs as repairing

        if isinstance(repairs, str | Path):
            repairs = repairing.from_sheet(Path(repairs), self.settings)
        listed = [repairs] if isinstance(repairs, repairing.Repair) else repairs
        with self._workspace.writing(publish=not preview) as writer:
            repairing.apply(
                writer, [replace(one, author=one.author or author, reason=one.reason or reason) for one in listed]
            )
            return writer.result

    def revoke(self, *repair_ids: str, reason: str, author: str = "", preview: bool = False) -> Result:
        from meterlake.operations import repairs

        with self._workspace.writing(publish=not preview) as writer:
            repairs.revoke(writer, list(repair_ids), author, reason)
            return writer.result

    def maintain(self) -> Result:
        """Verify checksums, apply retention, compact, compress the archive, and expire old versions and orphans."""
        from meterlake.operations.maintenance.maintain import maintain

        self._workspace.snapshot()
        with self._workspace.writing() as writer:
            maintain(writer)
            return writer.result

    def restore(self, old_lake: Location) -> Result:
        """Fill this project's lake from another's archive, with this project's registry."""
        from meterlake.operations.maintenance.restore import restore

        place = str(old_lake) if "://" in str(old_lake) else str(Path(old_lake).expanduser().resolve())
        with self._workspace.writing() as writer:
            restore(writer, self._workspace.open_store(place))
            return writer.result

    def close(self, period: str, *, author: str = "") -> Result:
        """Pin a billing period's statements. Later changes to it become adjustments in the next period."""
        from meterlake.operations import closing

        with self._workspace.writing() as writer:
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

        return write(
            self._workspace, Path(out) if out else self.folder / "reports" / "report.html", first_day, last_day, period
        )

    def check(self, manifest: Location | None = None) -> list[Outcome]:
        """Audit the whole lake and run every check; or, given a sender's manifest, list what was never loaded."""
        from meterlake.operations import verify

        with self._workspace.writing() as writer:
            if manifest is None:
                verify.audit(writer)
                return writer.result.checks
            return verify.against_manifest(writer, Path(manifest))

    def sql(
        self, query: str, parameters: Sequence[Any] | dict[str, Any] = (), *, as_of: Moment | None = None
    ) -> "pa.Table":
        from meterlake.query import reader

        with reader.reporting_mistakes(), self.connect(as_of) as connection:
            answer = connection.sql(query, params=parameters or None)
            return (connection.sql("SELECT 1 LIMIT 0") if answer is None else answer).to_arrow_table()

    def status(self) -> dict[str, Any]:
        from meterlake.query import reader, status

        snapshot = self._workspace.snapshot()
        with reader.connect(self._workspace.lake, snapshot.state.timezone) as connection:
            return status.status(connection, snapshot)

    def explain(
        self, table: str, key: str | Sequence[str], time: Moment, *, limit: int = 50, as_of: Moment | None = None
    ) -> dict[str, Any]:
        """Account for one figure, down to the readings. Each list is cut to `limit` entries, with its full count."""
        from meterlake.query import explain

        with self.connect(as_of) as connection:
            return explain.Explainer(connection, limit).figure(table, key, self._workspace.instant(time))

    def backtest(self, points: Sequence[str] = (), *, gaps: int = 200, seed: int = 0) -> list[dict[str, Any]]:
        """Hide stretches of measured usage, fill them as gaps, and compare the error with a straight line's."""
        from meterlake.query import backtest

        with self.connect() as connection:
            return backtest.run(connection, points, gaps, seed)
