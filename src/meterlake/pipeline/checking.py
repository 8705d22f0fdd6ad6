"""Decides which checks a build has to run, on which days, and records their results."""

import datetime as dt

import duckdb
import numpy as np

from meterlake.checks import integrity, reporting
from meterlake.checks.failure import CheckFailedError
from meterlake.checks.reporting import StoredResults
from meterlake.core.clock import DAY, FOREVER, NEVER
from meterlake.core.errors import ModelError
from meterlake.core.results import Outcome
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.selection import Selection
from meterlake.models.library import Library, Model
from meterlake.models.session import Session
from meterlake.models.user_models import LAYER, UserModel
from meterlake.pipeline.journal import Journal
from meterlake.storage import tables
from meterlake.storage.schema import Table
from meterlake.storage.state import UserCheck
from meterlake.storage.transaction import Transaction

SILENT_DAYS_CHECKED = 7
"""After the last reading of all, completeness is recorded for this many days, and for as many before the clock."""


class Checker:
    def __init__(self, transaction: Transaction, journal: Journal, everything: bool) -> None:
        """With `everything`, every check is run on every day, whether or not anything changed."""
        self.transaction = transaction
        self.journal = journal
        self.everything = everything

    def days_held(self, *held: Table, within: Selection | None = None) -> list[dt.date]:
        """The days that these tables' files span."""
        spans = np.array(
            [
                (file.first_time, file.last_time + 1)
                for table in held
                for file in self.transaction.tables[table.name].files
            ]
        ).reshape(-1, 2)
        selection = Selection.whole([""] * len(spans), *spans.T)
        if within is not None:
            selection &= Selection.whole([""] * len(within), within.begin, within.end)
        return self.transaction.calendar.dates(selection.periods())

    def days_built(self, table: str) -> list[dt.date]:
        return self.transaction.calendar.dates(self.journal.touched[table].periods())

    def completeness_days(self) -> tuple[list[dt.date], int]:
        """The ended days whose completeness may have changed, and the instant from which any day's may have."""
        transaction, clock = self.transaction, self.transaction.state.clock
        held = [file for table in (tables.ORIGINAL, tables.RECEPTION) for file in transaction.tables[table.name].files]
        if not held:
            return [], NEVER
        first, last = min(file.first_time for file in held), max(file.last_time for file in held)
        touched = self.journal.touched[tables.RECEPTION.name]
        settings_changed = transaction.has_changed(tables.POINT_SETTINGS.name) or transaction.differs(
            "completeness", "completeness_blocks"
        )
        since = min(transaction.base.state.clock, clock)
        if self.everything or settings_changed or self._starts_moved(touched):
            since = NEVER
        since = transaction.calendar.day_start(max(since, first))
        today = transaction.calendar.day_start(clock)
        silence = SILENT_DAYS_CHECKED * DAY
        spans = [(since, last + silence), (max(since, today - silence), today), *touched.periods()]
        ended = [(begin, min(end, today)) for begin, end in spans if begin < min(end, today)]
        return transaction.calendar.dates(ended), since

    def _starts_moved(self, touched: Selection) -> bool:
        """Whether a point's first reading changed, and with it the days on which points are expected to send."""
        points = touched.moved(NEVER, FOREVER)
        old = self.transaction.published(tables.POINT_ACTIVITY).read(points, ["first_time"])
        new = self.transaction.files(tables.POINT_ACTIVITY).read(points, ["first_time"])
        return not np.array_equal(old["first_time"], new["first_time"])

    def _is_due(self, check: Model, read: set[str]) -> bool:
        """Whether a check's result may have changed, going by its `When` header and the stored tables it reads."""
        transaction = self.transaction
        when = check.header.get("when")
        if when == "the points change":
            return transaction.differs("point_count", "registry_digest") or transaction.has_changed(
                tables.POINT_SETTINGS.name
            )
        if any(map(transaction.has_changed, read)):
            return True
        return when == "the clock moves" and transaction.differs("clock", "senders", "declared", "fresh_seconds")

    def _run(self, session: Session, check: Model, afresh: bool) -> list[Outcome]:
        """Run a check on the days that this build changed, or with `afresh` on every day."""
        transaction = self.transaction
        if check.name == "completeness" and check.layer != LAYER:
            return reporting.run(session, check, self.completeness_days()[0], transaction.state.completeness_blocks)
        read = session.stored_behind(check.inputs)
        stored = [transaction.tables[name].table for name in read]
        if not afresh and not self._is_due(check, read):
            return []
        timed = [table for table in stored if table.grid or table.name == tables.ORIGINAL.name]
        if afresh:
            days = self.days_held(*timed)
        else:
            days = sorted({day for table in timed for day in self.days_built(table.name)})
        return reporting.run(session, check, days, check.says("blocking"))

    def run_user_checks(self, checks: list[UserModel], errors: list[ModelError]) -> list[Outcome]:
        """Raises if a blocking check fails. A check that cannot be run is added to `errors`."""
        transaction = self.transaction
        before = transaction.base.state.user_checks
        outcomes = []
        if checks:
            with Session(transaction.store, transaction.snapshot()) as session:
                for check in checks:
                    try:
                        is_edited = check.name not in before or before[check.name].digest != check.digest
                        afresh = self.everything or is_edited
                        outcomes += self._run(session, check, afresh)
                    except (duckdb.Error, KeyError) as error:
                        errors.append(check.error(f"It cannot be run: {error}\n", "Correct it."))
        broken = {error.place for error in errors}
        transaction.state.user_checks = {
            check.name: UserCheck("" if check.place in broken else check.digest, list(check.inputs), check.header)
            for check in checks
        }
        if blocked := next((outcome for outcome in outcomes if outcome.blocking and not outcome.passed), None):
            raise CheckFailedError(blocked.check, LAYER, [blocked.detail])
        return outcomes

    def _outdated(self, failures: list[CheckFailedError]) -> list[StoredResults]:
        """Stored results that no longer hold, and that no new one replaces."""
        transaction = self.transaction
        outdated = [StoredResults(f"completeness{SEPARATOR}fjd", begin=self.completeness_days()[1])]
        if failures:
            return outdated
        deleted = transaction.base.state.user_checks.keys() - transaction.state.user_checks.keys()
        outdated += [StoredResults(name + SEPARATOR + LAYER) for name in deleted]
        if self.everything or not transaction.base.state.settled:
            outdated += self._cleared_failures()
        return outdated

    def _cleared_failures(self) -> list[StoredResults]:
        """The stored blocking failures that a build without failures shows to be over."""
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
        with Session(transaction.store, transaction.snapshot()) as session:
            outcomes += [
                outcome
                for check in library.checks
                for outcome in self._run(session, check, self.everything or not transaction.base.version)
            ]
        reporting.save(transaction, outcomes, now, self._outdated(failures))
        return outcomes
