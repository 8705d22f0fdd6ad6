"""The Python interface. Each command is a method here. Heavy libraries load only in the methods that need them."""

import datetime as dt
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from meterlake.config import settings as configuration
from meterlake.config.keywords import ExportOptions, Location, MappingOptions
from meterlake.config.mapping import Mapping
from meterlake.config.settings import Settings
from meterlake.core import clock
from meterlake.core.answers import BacktestScore, SourceStatus, Status
from meterlake.core.clock import Moment
from meterlake.core.errors import UsageError
from meterlake.core.explanation import Explanation
from meterlake.core.results import Outcome, Plan, Result
from meterlake.operations.workspace import Workspace

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

    from meterlake.operations.repairs import Repair
    from meterlake.query.reader import Parameters
    from meterlake.service.database import ServiceDatabase


class Project:
    """A project folder, with its settings, registry and lake.

    `now` stands in for the clock, and `cluster` is a Dask scheduler's address. Settings are read afresh by each call.
    A time without an offset is in the project's zone. A method that writes waits for the lake's lock.

    A mistake that stops a call raises a `MeterlakeError`. A rejected file, a failed check or a source that cannot be
    reached does not stop a run, and is reported in its `Result`.
    """

    def __init__(self, folder: Location = ".", *, now: Moment | None = None, cluster: str | None = None) -> None:
        self._workspace = Workspace(folder, now=now, cluster=cluster)

    @property
    def folder(self) -> Path:
        """The folder that holds meterlake.toml, as an absolute path."""
        return self._workspace.folder

    @property
    def settings(self) -> Settings:
        """What meterlake.toml says now, with the defaults filled in."""
        return self._workspace.settings

    def sources(self) -> list[SourceStatus]:
        """Connect to each source and say what is there, taking nothing in."""
        return self._workspace.sources()

    def connect(self, as_of: Moment | None = None) -> "duckdb.DuckDBPyConnection":
        """A read-only DuckDB connection to the lake, as it is, or as of a time or a version such as "v12"."""
        return self._workspace.connect(as_of)

    @classmethod
    def init(
        cls, folder: Location, *, timezone: str | None = None, grid: str = "auto", now: Moment | None = None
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

    def export(self, query: str, *, day: Moment | None = None, **options: Unpack[ExportOptions]) -> Result:
        """Send out a table or query, as `options` say; or run the export saved under this name.

        `day` keeps only that day's rows. The files that were written are in the result's `exported`.
        """
        from meterlake.operations.exports import export

        given = {
            name: str(value) if isinstance(value, Path) else value
            for name, value in options.items()
            if value is not None
        }
        return export.send(self._workspace, query, day, given)

    def run(
        self,
        files: Location | Iterable[Location] | None = None,
        *,
        save: str | None = None,
        dry_run: bool = False,
        **options: Unpack[MappingOptions],
    ) -> Result:
        """Take in the files named, or else every source; build what is stale; check.

        `options` are those of a mapping, such as time="date", value=["kWh"], type="Interval". `save` keeps
        them as a source of that name. With `dry_run` nothing changes, and the result's `plan` says what would.
        """
        from meterlake.ingest.arrivals import sources
        from meterlake.operations import scaffold

        mapping = Mapping.given(dict(options))
        if files is None and (mapping != Mapping() or save):
            raise UsageError("Options for reading a file were given, but no file", "", "Name the file, too.")
        if save:
            configuration.check_name(save, "--save")
        with nullcontext(self._workspace.published()) if dry_run else self._workspace.locked() as snapshot:
            named = [files] if isinstance(files, str | Path) else files
            found = (
                sources.combined(self._workspace.look(snapshot).values())
                if named is None
                else sources.named(named, mapping)
            )
            result = self._workspace.run(snapshot, found, publish=not dry_run)
            if save and not result.rejected and not dry_run:
                from meterlake.ingest.files.known_layouts import names_one_meter

                scaffold.save_source(self.folder, save, mapping)
                result.notes.append(
                    f"Saved as the source {save}: files put in {self.settings.sources[save].path} are read this way."
                )
                if names_one_meter(mapping) and not mapping.meter_id:
                    result.notes.append(
                        "The rows name no meter, so each file is taken for the meter that its name gives. "
                        "If all the files are of one meter, run this again with --meter-id."
                    )
        return result

    def plan(self, folder: Location) -> Plan:
        """Say what would change if the settings, registry and models in `folder` took the place of this project's.

        They are built on this project's lake, and nothing is published. No file is taken in, and the clock stays at
        the lake's last build, so every difference comes from `folder`. Its own `lake` setting is ignored.
        """
        return self._workspace.plan(folder)

    def serve(self, host: str = "127.0.0.1", port: int = 8000) -> None:
        """Answer HTTP and follow the streams, until interrupted."""
        from meterlake.service.app import serve

        serve(self._workspace, host, port)

    def clients(self) -> "ServiceDatabase":
        """Who may use `serve`: `save_client` adds one, and `issue`, `tokens` and `revoke` manage their tokens."""
        from meterlake.service.database import ServiceDatabase

        return ServiceDatabase(self.settings)

    def rebuild(
        self, first_day: Moment | None = None, last_day: Moment | None = None, *, tables: Collection[str] = ()
    ) -> Result:
        """Recompute every figure from the readings, registry, repairs and models; or only those of some days.

        `last_day` is included, and `first_day` alone means that one day. With `tables`, only those are recomputed,
        and the tables after them wherever a figure came out different.
        """
        from meterlake.operations.maintenance import checksum_check

        begin = end = None
        if first_day is not None:
            last = clock.to_datetime(self._workspace.instant(last_day or first_day), self.settings.timezone).date()
            begin, end = self._workspace.instant(first_day), self._workspace.instant(last + dt.timedelta(days=1))
        with self._workspace.writing() as writer:
            writer.rebuild(begin, end, tables)
            checksum_check.run_again_if_failing(writer)
            return writer.result

    def replay(self, delivery: str, *, accept: bool = False, **options: Unpack[MappingOptions]) -> Result:
        """Read an archived file again: with `accept` even against its declared count, with `options` another way.

        `delivery` is its id or its file name.
        """
        with self._workspace.writing() as writer:
            return writer.replay(delivery, accept, dict(options))

    def withdraw(self, delivery: str, *, reason: str = "") -> Result:
        """Undo the load of a delivery, given by its id or file name. The file stays in the archive."""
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
        """Make repairs, or those in a spreadsheet. `author` and `reason` go to any that lack them.

        All are made or none is. The result's `moved` lists the daily totals that change; `preview` only shows them.
        """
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

    def rename(self, old: str, new: str, *, reason: str, author: str = "", preview: bool = False) -> Result:
        """Merge a meter (building/meter) or a point (building/meter/funcid) into another, now and in later deliveries.

        It is recorded as a repair, so `revoke` takes it back.
        """
        from meterlake.operations import repairs

        with self._workspace.writing(publish=not preview) as writer:
            repairs.rename(writer, old, new, author, reason)
            return writer.result

    def revoke(self, *repair_ids: str, reason: str, author: str = "", preview: bool = False) -> Result:
        """Take repairs back, by the ids in `Result.repairs` or the table `repairs`. Both stay on record."""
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

    def close(
        self,
        period: str,
        *,
        author: str = "",
        preview: bool = False,
        accept_incomplete: bool = False,
        confirm: dict[str, str] | None = None,
        tenant: str | None = None,
    ) -> Result:
        """Pin a billing period's statements. Later changes to it become adjustments in the next open period.

        `period` is the month that it starts in, such as "2024-03". While an item lacks readings or prices, or is in
        doubt, this raises `IncompletePeriodError`. `confirm` gives the reason for issuing an item all the same, by its
        building/tenant/item, and `accept_incomplete` takes all. The statements then say what was missing.
        The result's `statements` sums up each tenant; `preview` only shows them.
        With `tenant`, only that leaver's final bill is issued, and the period stays open for the others.
        """
        from meterlake.operations import closing

        return closing.close(
            self._workspace, closing.Request(period, author, preview, accept_incomplete, confirm or {}, tenant)
        )

    def report(
        self,
        out: Location | None = None,
        *,
        first_day: Moment | None = None,
        last_day: Moment | None = None,
        period: str | None = None,
    ) -> list[Path]:
        """Write the HTML report, and the tenants' statements beside it.

        It covers the days or the billing period given, or else the last 31 days with figures. Returns the paths
        written, the report's first.
        """
        from meterlake import report

        asked = report.days_asked(self._workspace, first_day, last_day, period)
        return report.write(self._workspace, Path(out) if out else self.folder / "reports" / "report.html", asked)

    def serve_report(
        self,
        *,
        port: int | None = None,
        first_day: Moment | None = None,
        last_day: Moment | None = None,
        period: str | None = None,
    ) -> AbstractContextManager[str]:
        """Serve the report on the live lake, on loopback, for the length of a `with` block that gets its address.

        The address holds a token, and stays the same from one time to the next. The days are those that it opens on.
        """
        from meterlake import report
        from meterlake.service.page import standalone

        days = report.days_asked(self._workspace, first_day, last_day, period)
        return standalone.serving(self._workspace, self.folder / standalone.ADDRESS_FILE, port=port, days=days)

    def invoices(
        self,
        period: str | None = None,
        out: Location | None = None,
        *,
        language: str | None = None,
        template: Location | None = None,
        tenant: str | None = None,
    ) -> list[Path]:
        """Write a PDF invoice for each tenant into a folder, and return the paths. An open period gives drafts.

        `period` is by default the last closed one, or else the last that has ended. `out` is by default
        invoices/PERIOD in the project. `language` (en or zh) and `template` stand in for those in [invoices].
        With `tenant`, only that tenant's invoice is written.
        """
        from meterlake.invoices import write

        return write(
            self._workspace, period, Path(out) if out else None, language, Path(template) if template else None, tenant
        )

    def journal(self, period: str | None = None, out: Location | None = None) -> Path:
        """Write a closed period's invoices as a balanced journal, and return its path. The default is the last one."""
        from meterlake.invoices import journal

        return journal.write(self._workspace, period, Path(out) if out else None)

    def forget(self, tenant: str, *, preview: bool = False) -> Result:
        """Remove a departed tenant's name and address from the lake, its versions and its archive. No amount changes.

        The result's `notes` name the files outside the lake that still hold them.
        """
        from meterlake.operations import forgetting

        return forgetting.forget(self._workspace, tenant, preview)

    def reading_sheet(
        self, points: Sequence[str] = (), out: Location | None = None, *, day: Moment | None = None
    ) -> Path:
        """Write a sheet with each hand-read meter's last reading and expected range, and return its path.

        `points` are buildings, meters (building/meter) or points. Once it is filled in, `run` loads it as it is.
        """
        from meterlake.operations import reading_sheet

        return reading_sheet.write(self._workspace, points, Path(out) if out else None, day)

    def check(self, manifest: Location | None = None) -> list[Outcome]:
        """Audit the whole lake and run every check; or, given a sender's manifest, list what was never loaded."""
        from meterlake.operations import verify

        with self._workspace.writing() as writer:
            if manifest is None:
                verify.audit(writer)
                return writer.result.checks
            return verify.against_manifest(writer, Path(manifest))

    def sql(self, query: str, parameters: "Parameters" = (), *, as_of: Moment | None = None) -> "pa.Table":
        """Run a DuckDB query on the lake, read-only. `parameters` is a list for each ?, or a dict for each $name."""
        from meterlake.query import reader

        with reader.reporting_mistakes(), self.connect(as_of) as connection:
            answer = connection.sql(query, params=parameters or None)
            return (connection.sql("SELECT 1 LIMIT 0") if answer is None else answer).to_arrow_table()

    def status(self) -> Status:
        """The lake's version, deliveries and main tables, and the latest result of each check. No check is run."""
        from meterlake.query import reader, status

        snapshot = self._workspace.snapshot()
        with reader.connect(self._workspace.lake, snapshot.state.timezone) as connection:
            return status.status(connection, snapshot)

    def explain(
        self, table: str, key: str | Sequence[str], time: Moment, *, limit: int = 50, as_of: Moment | None = None
    ) -> Explanation:
        """Account for one figure, down to the readings. Each list is cut to `limit` entries, with its full count.

        `key` is written as "LN/M1/PAP" or as its parts, and `time` is any time in the figure's period.
        """
        from meterlake.query import explain

        with self.connect(as_of) as connection:
            return explain.Explainer(connection, limit).figure(table, key, self._workspace.instant(time))

    def backtest(self, points: Sequence[str] = (), *, gaps: int = 200, seed: int = 0) -> list[BacktestScore]:
        """Hide stretches of measured usage, fill them as gaps, and compare the error with a straight line's.

        It tries `gaps` stretches on each of `points`, or on the first 20 points with usage. Nothing is changed.
        """
        from meterlake.query import backtest

        with self.connect() as connection:
            return backtest.run(connection, points, gaps, seed)
