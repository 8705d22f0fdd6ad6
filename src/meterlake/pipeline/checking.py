"""Decides which checks a build has to run, on which days, and records their results."""

import datetime as dt

import duckdb
import numpy as np

from meterlake.checks import integrity, reporting
from meterlake.checks.failure import CheckFailedError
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
        self.transaction, self.journal, self.everything = transaction, journal, everything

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
        touched, since = (
            self.journal.touched[tables.RECEPTION.name],
            min(transaction.base.state.clock, clock),
        )
        settings = transaction.has_changed(tables.POINT_SETTINGS.name) or transaction.differs(
            "completeness", "completeness_blocks"
        )
        if self.everything or settings or self._starts_moved(touched):
            since = NEVER
        since, silence, today = (
            transaction.calendar.day_start(max(since, first)),
            SILENT_DAYS_CHECKED * DAY,
            transaction.calendar.day_start(clock),
        )
        spans = [(since, last + silence), (max(since, today - silence), today), *touched.periods()]
        return transaction.calendar.dates(
            [(begin, min(end, today)) for begin, end in spans if begin < min(end, today)]
        ), since

    def _starts_moved(self, touched: Selection) -> bool:
        """Whether a point's first reading changed, and with it the days on which points are expected to send."""
        table_sets = self.transaction.published(tables.POINT_ACTIVITY), self.transaction.files(tables.POINT_ACTIVITY)
        old, new = (
            table_files.read(touched.moved(NEVER, FOREVER), ["first_time"])["first_time"] for table_files in table_sets
        )
        return not np.array_equal(old, new)

    def _run(self, session: Session, check: Model, afresh: bool) -> list[Outcome]:
        transaction, behind, when = self.transaction, session.stored_behind(check.inputs), check.header.get("when", "")
        stale = afresh or any(map(transaction.has_changed, behind))
        if when == "the points change":
            stale = (
                afresh
                or transaction.differs("point_count", "registry_digest")
                or transaction.has_changed(tables.POINT_SETTINGS.name)
            )
        elif when == "the clock moves":
            stale = stale or transaction.differs("clock", "senders", "declared", "fresh_seconds")
        if check.name == "completeness" and check.layer != LAYER:
            return reporting.run(session, check, self.completeness_days()[0], transaction.state.completeness_blocks)
        timed = [
            transaction.tables[name].table
            for name in behind
            if transaction.tables[name].table.grid or name == tables.ORIGINAL.name
        ]
        days = (
            self.days_held(*timed)
            if afresh
            else sorted({day for table in timed for day in self.days_built(table.name)})
        )
        return reporting.run(session, check, days, check.says("blocking")) if stale else []

    def run_own(self, checks: list[UserModel], errors: list[ModelError]) -> list[Outcome]:
        """The project's checks. One that fails and says Blocking holds the build back."""
        transaction, outcomes, before = self.transaction, [], self.transaction.base.state.user_checks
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

    def _outdated(self, failures: list[CheckFailedError]) -> list[tuple[str, int, int]]:
        """Stored results that no longer hold, and that no new one replaces."""
        transaction = self.transaction
        forget = [(f"completeness{SEPARATOR}fjd", self.completeness_days()[1], FOREVER)]
        gone = transaction.base.state.user_checks.keys() - transaction.state.user_checks.keys()
        forget += [(name + SEPARATOR + LAYER, NEVER, FOREVER) for name in gone if not failures]
        if not failures and (self.everything or not transaction.base.state.settled):
            rows = transaction.files(tables.CHECKS).read(None, ["passed", "blocking"])
            rows = rows.take(~rows["passed"] & rows["blocking"])
            for key, time in zip(rows.joined_keys().to_pylist(), rows.time.tolist(), strict=True):
                name, layer = key.split(SEPARATOR)
                if (
                    name in integrity.AUDITS
                    or layer == LAYER
                    or (name.endswith("_overall") and transaction.state.rebuilt == transaction.base.version + 1)
                ):
                    forget.append((key, time, time + 1))
        return forget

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
        audits = (
            (name, layer, day)
            for layer, built in days.items()
            for name in integrity.AUDITS[: 1 if layer == "original" else 2]
            for day in built
        )
        outcomes = [*known, *(Outcome(*audit, True) for audit in audits)]
        outcomes += [outcome for error in failures for outcome in reporting.failures(error, transaction)]
        with Session(transaction.store, transaction.snapshot()) as session:
            outcomes += [
                outcome
                for check in library.checks
                for outcome in self._run(session, check, self.everything or not transaction.base.version)
            ]
        reporting.save(transaction, outcomes, now, self._outdated(failures))
        return outcomes
