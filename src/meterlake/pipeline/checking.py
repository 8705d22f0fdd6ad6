"""Decides which checks a build has to run, on which days, and records their results."""

import datetime as dt
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import duckdb

from meterlake.checks import integrity, reporting
from meterlake.checks.failure import CheckFailedError
from meterlake.checks.reporting import StoredResults
from meterlake.core.clock import DAY, NEVER, SECOND
from meterlake.core.errors import ModelError
from meterlake.core.results import Outcome
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.selection import Selection
from meterlake.models import sql_reads
from meterlake.models.library import Library, Model
from meterlake.models.session import Session
from meterlake.models.shard_queries import ShardQueries
from meterlake.models.user_models import LAYER, UserModel
from meterlake.pipeline import incomplete_days, restatements, spans, strays
from meterlake.pipeline.changed_meters import ChangedMeters
from meterlake.pipeline.journal import Journal
from meterlake.storage import shards, tables
from meterlake.storage.schema import Table
from meterlake.storage.state import UserCheck
from meterlake.storage.stored_grids import spanning
from meterlake.storage.tables.anomalies import ANOMALY_TABLES
from meterlake.storage.transaction import Transaction

GROWTH = 1.05
"""A check that compares points with each other runs again when one load multiplies the readings by this factor."""
SHORTEST_SILENCE = DAY
"""The least time without readings after which a point counts as silent. The view point_silence uses the same."""


class Checker:
    def __init__(self, transaction: Transaction, journal: Journal, everything: bool, edited: Selection) -> None:
        """With `everything`, every check runs on every day. `edited` has the times at which any formula changed."""
        self.transaction = transaction
        self.journal = journal
        self.everything = everything
        self._edited = edited
        self._on_shards = ShardQueries(transaction)
        self._changed = ChangedMeters(transaction, journal, self._on_shards)

    def days_held(self, *held: Table, within: Selection | None = None) -> list[dt.date]:
        """Return the days that the files of the `held` tables span, limited to the times of `within` if given."""
        selection = spans.time_held([file for table in held for file in spanning(self.transaction, table.name)])
        if within is not None:
            selection &= spans.time_selected(within)
        return self.transaction.calendar.dates(selection.periods())

    def days_built(self, table: str) -> list[dt.date]:
        """The days that this build touched, within the time in which the table has figures or had any."""
        versions = (self.transaction, self.transaction.base)
        held = spans.time_held([file for lake in versions if table in lake.tables for file in spanning(lake, table)])
        return self.transaction.calendar.dates((spans.time_selected(self.journal.touched[table]) & held).periods())

    def completeness_days(self) -> spans.CompletenessDays:
        with Session(self.transaction.store, self.transaction.snapshot()) as session:
            return self._completeness_days(session)

    def _completeness_days(self, session: Session) -> spans.CompletenessDays:
        return spans.completeness_days(self.journal, session, self._on_shards, self.everything)

    def _stored_failures(self, check: Model) -> list[dt.date]:
        """The days of the check's failing rows in `checks`."""
        key = Selection.whole([check.name + SEPARATOR + check.layer])
        rows = self.transaction.files(tables.CHECKS).read(key, ["passed"])
        return self.transaction.calendar.dates([(time, time + 1) for time in rows.time[~rows["passed"]].tolist()])

    def _is_new_day(self) -> bool:
        day_start = self.transaction.calendar.day_start
        return day_start(self.transaction.base.state.clock) != day_start(self.transaction.state.clock)

    def _days_ended(self, timed: list[Table]) -> list[dt.date]:
        """The days with rows in the `timed` tables that have ended since the last build."""
        transaction = self.transaction
        since, until = (transaction.calendar.day_start(one.state.clock) for one in (transaction.base, transaction))
        return self.days_held(*timed, within=Selection.whole([""], since, until)) if since < until else []

    def _have_points_changed(self) -> bool:
        transaction = self.transaction
        return transaction.differs("point_count", "registry_digest") or transaction.has_changed(
            tables.POINT_SETTINGS.name
        )

    def _still_passes(self, check: Model) -> bool:
        """Whether the points' last readings show that a check of silence passes as before, which saves its query."""
        transaction = self.transaction
        if check.name not in ("silent_points", "freshness") or check.layer == LAYER:
            return False
        if self._is_new_day() or self._have_points_changed() or transaction.differs("completeness", "fresh_seconds"):
            return False
        found = [None] if self._stored_failures(check) else shards.run_on_all(transaction, spans.last_readings)
        if None in found or not (last := [time for own in found for time in own or ()]):
            return False
        if check.name == "silent_points":
            return max(last) - min(last) < SHORTEST_SILENCE
        return transaction.state.clock - max(last) < (transaction.state.fresh_seconds * SECOND or SHORTEST_SILENCE)

    def _have_points_grown(self, check: Model) -> bool:
        """Whether enough new data has arrived to rerun `check`, which compares points with each other.

        Small loads rerun the check about once a day, or with every load while it is failing, since they may clear it.
        """
        transaction, original = self.transaction, tables.ORIGINAL.name
        if transaction.has_changed(tables.REPAIRS.name) or transaction.has_changed(tables.WITHHELD_STRAYS.name):
            return True
        if self._is_new_day():
            return True
        return transaction.has_changed(original) and (
            transaction.tables[original].rows >= GROWTH * transaction.base.tables[original].rows
            or bool(self._stored_failures(check))
        )

    def _with_days_around(self, check: Model, days: list[dt.date], timed: list[Table]) -> list[dt.date]:
        """Add to the changed `days` those that `check` compares with them, according to its `Days around` header.

        The header promises that other days matter only through their daily totals. So no day is added if few meters
        changed and their totals did not. With `Later days: only clear`, a check also promises that a new day cannot
        make an earlier one fail, so readings at the end of the lake add only the days that have failed.
        """
        if not days or "days around" not in check.header or check.layer == LAYER:
            return days
        daily = tables.figures(check.layer, "1d").name
        is_small = self._changed.behind([daily])
        if is_small and not restatements.moved_totals(self.transaction, check.layer, self.journal.touched[daily]):
            return days
        reach = dt.timedelta(days=int(check.header["days around"]))
        held = self.days_held(*timed)
        extends_lake = bool(held) and days[0] >= held[-1] - dt.timedelta(days=1)
        can_only_clear = extends_lake and check.header.get("later days") == "only clear"
        others = self._stored_failures(check) if can_only_clear else held
        return sorted({*days, *(day for day in others if days[0] - reach <= day <= days[-1] + reach)})

    def _is_due(self, check: Model, read: set[str]) -> bool:
        """Whether a check's result may have changed, going by its `When` header and the stored tables it reads."""
        transaction = self.transaction
        when = check.header.get("when")
        if when == "the points change":
            return self._have_points_changed()
        if when == "the points change or grow":
            return self._have_points_changed() or self._have_points_grown(check)
        if when == "days are judged":
            return any(transaction.has_changed(table.name) for table in (*ANOMALY_TABLES, tables.REPAIRS))
        if any(map(transaction.has_changed, read)):
            return True
        if check.layer == LAYER and self._is_new_day():
            return True
        return when == "the clock moves" and transaction.differs(
            "clock", "senders", "listed_files", "declared", "fresh_seconds", "completeness"
        )

    def _run(self, session: Session, check: Model, afresh: bool) -> list[Outcome]:
        """Run a check on the days that this build changed, or with `afresh` on every day."""
        transaction = self.transaction
        read = session.stored_behind(check.inputs)
        stored = [transaction.tables[name].table for name in read]
        if not afresh and (not self._is_due(check, read) or self._still_passes(check)):
            return []
        if check.name == "stray_points" and check.layer != LAYER and not strays.are_possible(transaction):
            return [Outcome(check.name, check.layer, None, blocking=False)]
        timed = [table for table in stored if table.grid or table.name == tables.ORIGINAL.name]
        # Nothing says on which days a user's check depends on a table that is not built by days, such as `formulas`.
        others = (table.name for table in stored if table not in timed)
        if afresh or (check.layer == LAYER and any(map(transaction.has_changed, others))):
            days = self.days_held(*timed)
        else:
            built = [self.days_built(table.name) for table in timed]
            if check.layer == LAYER or check.header.get("when") == "the clock moves":
                built.append(self._days_ended(timed))
            # An edited formula also bears on days on which it has no figures, for which nothing was built.
            if read & {tables.NAMED_TERMS.name, tables.FORMULA_MEMBERS.name}:
                built.append(self.days_held(*timed, within=self._edited))
            days = self._with_days_around(check, sorted(set().union(*built)), timed)
        return self._runner(check, afresh)(session, check, days, check.says("blocking"))

    def _runner(self, check: Model, afresh: bool) -> reporting.Runner:
        if check.layer == LAYER:
            return reporting.run
        is_by_point = check.header.get("scope") == "point"
        return self._changed.run if is_by_point and not afresh else partial(reporting.run, on_shards=self._on_shards)

    def _run_completeness(
        self, session: Session, check: Model, judged: spans.CompletenessDays, afresh: bool
    ) -> list[Outcome]:
        transaction = self.transaction
        may_narrow = judged.days and not afresh and judged.since != NEVER
        meters = self._changed.behind(session.stored_behind([incomplete_days.VIEW])) if may_narrow else []
        incomplete_days.update(self._on_shards, session, judged, meters)
        # The usage that an episode of incomplete days affects depends on the figures of ended days, which can change
        # even where the readings of those days do not.
        today = transaction.calendar.day_start(transaction.state.clock)
        figures = tables.fjd(transaction.state.grid), tables.figures("servicedata", "1d")
        has_moved = any((self.journal.touched[table.name].begin < today).any() for table in figures)
        if judged.days or has_moved or transaction.has_changed(tables.INCOMPLETE_DAYS.name):
            return incomplete_days.outcomes(
                transaction, check, judged.days, self._runner(check, afresh or judged.since == NEVER)
            )
        return []

    def run_user_checks(self, checks: list[UserModel], errors: list[ModelError]) -> list[Outcome]:
        """Run the user's `checks` and return their outcomes. Raises CheckFailedError if a blocking one fails.

        The error of a check that cannot be run is appended to `errors`.
        """
        transaction = self.transaction
        before = transaction.base.state.user_checks
        outcomes = []
        named = {check.place: check.files_named() for check in checks}
        transaction.state.outside_inputs = (transaction.state.outside_inputs or {}) | named
        # An edit to a file that a check reads counts as an edit to the check.
        digests = {check.name: "".join([check.digest, *named[check.place].files.values()]) for check in checks}
        if checks:
            with Session(transaction.store, transaction.snapshot()) as session:
                for check in checks:
                    try:
                        is_edited = check.name not in before or before[check.name].digest != digests[check.name]
                        is_volatile = check.reads.unwatched or sql_reads.VOLATILE.intersection(check.reads.functions)
                        session.find_files_in(check.project)
                        outcomes += self._run(session, check, self.everything or is_edited or bool(is_volatile))
                    except (duckdb.Error, KeyError) as error:
                        errors.append(check.error(f"It cannot be run: {error}\n", "Correct it."))
        broken = {error.place for error in errors}
        transaction.state.user_checks = {
            check.name: UserCheck(
                "" if check.place in broken else digests[check.name], list(check.inputs), check.header, check.sql
            )
            for check in checks
        }
        if blocked := next((outcome for outcome in outcomes if outcome.blocking and not outcome.passed), None):
            blocking = [outcome for outcome in outcomes if outcome.blocking]
            raise CheckFailedError(blocked.check, LAYER, [blocked.detail], outcomes=blocking)
        return outcomes

    def _outdated(self, failures: list[CheckFailedError]) -> list[StoredResults]:
        """Stored results that no longer hold, and that no new one replaces."""
        transaction = self.transaction
        if failures:
            return []
        deleted = transaction.base.state.user_checks.keys() - transaction.state.user_checks.keys()
        outdated = [StoredResults(name + SEPARATOR + LAYER) for name in deleted]
        if self.everything or not transaction.base.state.settled:
            outdated += self._cleared_failures()
        return outdated

    def _cleared_failures(self) -> list[StoredResults]:
        """Return the stored blocking failures that can be deleted, given that this build had no failure."""
        transaction = self.transaction
        is_rebuild = transaction.state.rebuilt == transaction.base.version + 1
        rows = transaction.files(tables.CHECKS).read(None, ["passed", "blocking"])
        failed = rows.take(~rows["passed"] & rows["blocking"])
        cleared = []
        for key, time in zip(failed.joined_keys().to_pylist(), failed.time.tolist(), strict=True):
            name, layer = key.split(SEPARATOR)
            if name in integrity.AUDITS or layer == LAYER or (is_rebuild and name.endswith("_overall")):
                cleared.append(StoredResults(key, time, time + 1))
        return cleared

    def finish(
        self,
        library: Library,
        days: dict[str, list[dt.date]],
        known: list[Outcome],
        failures: list[CheckFailedError],
        now: int,
    ) -> list[Outcome]:
        """Run the built-in checks, and store their results with the audits' and those already `known`."""
        transaction = self.transaction
        passed_audits = [
            Outcome(name, layer, day, blocking=True)
            for layer, built in days.items()
            for name in integrity.audits_of(layer)
            for day in built
        ]
        outcomes = [*known, *passed_audits]
        outcomes += [outcome for error in failures for outcome in reporting.failures(error, transaction)]
        # Checks spend most of their time in query planning, which uses one thread. So the checks that need no shared
        # view run on a second thread.
        snapshot = transaction.snapshot()
        with (
            Session(transaction.store, snapshot, library.shared_views) as session,
            Session(transaction.store, snapshot) as second,
            ThreadPoolExecutor(1) as beside,
        ):
            afresh = self.everything or not transaction.base.version
            others = (check for check in library.checks if check.name != "completeness")
            apart = (check for check in others if not session.reads_any(check.inputs, library.shared_views))
            started = {check.name: beside.submit(self._run, second, check, afresh) for check in apart}
            completeness = self._completeness_days(session)
            found = {}
            for check in library.checks:
                if check.name == "completeness":
                    found[check.name] = self._run_completeness(session, check, completeness, afresh)
                elif check.name not in started:
                    found[check.name] = self._run(session, check, afresh)
            found |= {name: future.result() for name, future in started.items()}
        outcomes += [outcome for check in library.checks for outcome in found[check.name]]
        outdated = [StoredResults(f"completeness{SEPARATOR}fjd", begin=completeness.since), *self._outdated(failures)]
        reporting.save(transaction, outcomes, now, outdated)
        return outcomes
