"""One build: bring the transaction's settings up to date, recompute what changed, audit it, and run the checks."""

import logging
import uuid
from collections.abc import Callable, Sequence

import numpy as np

from meterlake.checks.failure import CheckFailedError
from meterlake.config.settings import Settings
from meterlake.core.clock import AUTO_GRIDS, BASE_GRIDS
from meterlake.core.errors import LakeError, MeterlakeError, RegistryError, SettingsError
from meterlake.core.results import Outcome, Result
from meterlake.fjd.points import Activity
from meterlake.frames import changes as changed
from meterlake.frames.changes import Changes
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.models import files, outside
from meterlake.models.library import Library
from meterlake.pipeline import (
    baseline_series,
    cost,
    formulas,
    invoice_tables,
    mistyped_dials,
    point_grids,
    points,
    reconciling,
    registry,
    restatements,
    rules_version,
    shards,
    stages,
    state,
    taken_names,
)
from meterlake.pipeline.analytic_tables import AnalyticTables
from meterlake.pipeline.asked import NOTHING, Asked
from meterlake.pipeline.checking import Checker
from meterlake.pipeline.journal import Journal
from meterlake.pipeline.user_tables import UserTables
from meterlake.registry import lost_files
from meterlake.registry.points import PointRules
from meterlake.registry.swaps import SwapRecord
from meterlake.storage import tables
from meterlake.storage.log import Snapshot
from meterlake.storage.transaction import Transaction

ATTEMPTS = 3
"""After this many failed audits in one build, all figures are held back, not only those of the points at fault."""

NEW_RULES = "new rules after an upgrade"
"""The cause of the restatements that an upgrade brings."""

_LAYING_OUT = "timezone", "grid", "auto_grid"
"""With any of these facts changed, no stored figure is where it belongs."""

log = logging.getLogger("meterlake")


def prepare(transaction: Transaction, settings: Settings, now: int) -> None:
    """Give a new transaction the project's settings and every table."""
    before, is_new = transaction.base.state, not transaction.base.version
    if before.rules_version > rules_version.VERSION:
        cause = f"The lake was built with version {before.rules_version} of the rules, newer than this meterlake's"
        raise LakeError(cause, transaction.store.url(""), "Upgrade meterlake. Nothing was changed.")
    transaction.state = transaction.state.with_facts(state.wanted(settings, now))
    if before.pinned and transaction.differs("billing_day", "timezone"):
        cause = "billing_day and timezone cannot change once a billing period has been closed"
        raise SettingsError(cause, "meterlake.toml", f"Set them back to {before.billing_day} and {before.timezone}.")
    if transaction.differs("registry_digest"):
        lost_files.check(settings.folder, before.registry_files)
    transaction.state.lake_id = before.lake_id or str(uuid.uuid4())
    taken_names.make_way(transaction)
    # A later release may bring a table of a user model's name. The model then has to be renamed.
    taken = before.user_tables.keys() & {table.name for table in (*tables.KEPT, *transaction.derived)}
    for name in taken:
        transaction.clear(transaction.tables[name].table)
    transaction.state.user_tables = {name: built for name, built in before.user_tables.items() if name not in taken}
    for table in tables.KEPT:
        transaction.extend(table)
    _declare_derived(transaction)
    if not is_new and before.timezone != settings.timezone:
        for table in (table for table in tables.KEPT if table.time):
            table_files = transaction.files(table)
            transaction.clear(table)
            transaction.apply(table_files.put(table_files.read_file(file)) for file in table_files.files)


def _declare_derived(transaction: Transaction) -> None:
    """Create the tables of the grids in use, and retire those of the others."""
    derived = transaction.derived
    for table in derived:
        transaction.declare(table)
    of_any_grid = {
        table.name for table in (*tables.derived(BASE_GRIDS[0], (), AUTO_GRIDS[1:]), *map(tables.fjd, BASE_GRIDS))
    }
    known = (of_any_grid & transaction.tables.keys()) | set(transaction.state.retired)
    transaction.state.retired = sorted(known - {table.name for table in derived})
    for name in transaction.state.retired:
        transaction.clear(transaction.tables[name].table)


def install_models(transaction: Transaction) -> Library:
    library = Library(transaction.state)
    transaction.state.builtin_inputs = library.file_inputs
    transaction.state.views = [view.as_view() for view in library.views]
    transaction.state.spreads = [model.as_view() for model in library.spreads]
    transaction.state.macros = files.macros()
    return library


class Build:
    def __init__(
        self, transaction: Transaction, settings: Settings, now: int, recheck: bool = False, asked: Asked = NOTHING
    ) -> None:
        """With `recheck`, every check is run on every day, whether or not anything changed."""
        self.transaction = transaction
        self.settings = settings
        self.now = now
        self.recheck = recheck
        self.result = Result()
        self.library = install_models(transaction)
        self.asked = asked
        self.journal = Journal(transaction)
        self._everything = False
        self._is_upgrade = state.has_other_rules(transaction.base)
        self._swaps: list[SwapRecord] = []
        self._edited: dict[str, Selection] = {}
        self.tried: Snapshot | None = None
        """The lake once the user's models and checks had run, even if a failure then undid the build."""

    def run(self, rules: Callable[[], PointRules], changes: Changes, everything: bool = False) -> Result:
        """`rules` reads the registry. With `everything`, no figure is taken over."""
        transaction, result, base_version = self.transaction, self.result, self.transaction.base.version
        if self._is_upgrade:
            self._announce_upgrade()
        self._everything = everything or self._is_upgrade or (bool(base_version) and transaction.differs(*_LAYING_OUT))
        changes = changed.merge([changes, self._registry_changes(rules), self._waiting(), self._asked_of_fjd()])
        if self._everything:
            changes = changed.merge([changes, self._start_afresh()])
        if base_version and transaction.differs("clock"):
            running = points.still_running(transaction, transaction.base.state.clock, transaction.state.clock)
            changes = changed.merge([changes, changed.of(running, "the clock")])
        self._compile()
        self._note_registry_files()
        changes = changed.merge([changes, changed.of(point_grids.with_other_cuts(transaction), "registry: formulas")])
        failures = self._figures(changes)
        checker = self._checker()
        result.days = {
            layer: checker.days_held(tables.ORIGINAL, tables.ORIGINAL_TEXT, within=changed.selection(changes))
            if layer == "original"
            else checker.days_built(table.name)
            for layer, table in stages.daily_tables(self.settings.grid).items()
        }
        result.checks = checker.finish(self.library, result.days, result.checks, failures, self.now)
        transaction.state.settled = not failures and not result.problems
        result.computed = self.journal.records(transaction.base.version + 1, self.now)
        if result.computed:
            transaction.insert(tables.COMPUTE_LOG, result.computed)
        return result

    def _announce_upgrade(self) -> None:
        if not self.transaction.base.tables[tables.POINT_ACTIVITY.name].rows:
            return
        log.warning("Rebuilding every figure, because this version of meterlake computes them by new rules")
        self.result.notes.append(
            f'Under the new rules, totals that change are listed in `restatements`, with the cause "{NEW_RULES}". '
            "Closed periods keep their statements; the differences go to the next period as adjustments."
        )

    def _cause_of_upgrade(self) -> str:
        """With whatever else changed in the same build, since their effects cannot be told apart."""
        deliveries = tables.DELIVERIES.name
        others = {
            "the registry": self.transaction.differs("registry_digest"),
            "new deliveries": self.transaction.tables[deliveries].rows != self.transaction.base.tables[deliveries].rows,
        }
        return "; ".join([NEW_RULES, *(cause for cause, has_changed in others.items() if has_changed)])

    def expect_swaps(self, records: list[SwapRecord]) -> None:
        """Refuse the build if the readings contradict any of these new swap records."""
        self._swaps += records

    def _checker(self) -> Checker:
        return Checker(self.transaction, self.journal, self._everything or self.recheck)

    def _registry_changes(self, rules: Callable[[], PointRules]) -> Changes:
        transaction = self.transaction
        count = transaction.tables[tables.POINT_ACTIVITY.name].rows
        is_current = transaction.state.point_count == count and not transaction.differs("registry_digest", "rules")
        if is_current and not self._is_asked(stages.REGISTRY):
            return changed.none()
        with stages.running(transaction, stages.REGISTRY):
            changes, swaps = registry.sync(transaction, self.settings, rules())
        _declare_derived(transaction)
        self.expect_swaps(swaps)
        transaction.state.point_count = count
        self.library = install_models(transaction)
        # New rules may read the same registry differently. That is no edit, and every point is rebuilt anyway.
        return changed.none() if self._is_upgrade and not transaction.differs("registry_digest") else changes

    def _is_asked(self, *these: stages.Stage) -> bool:
        return any(table.name in self.asked.tables for stage in these for table in stage.writes)

    def _asked_of_fjd(self) -> Changes:
        """Screening, validation and the grid are one pass over the readings, so they are recomputed together."""
        gridding = stages.gridding(self.settings.grid, self.transaction.state.finer_grids)
        if not self._is_asked(stages.SCREENING, stages.VALIDATION, *gridding, stages.guard(self.settings.grid)):
            return changed.none()
        keys = self.transaction.files(tables.POINT_SETTINGS).read(None, []).keys
        return changed.of(Selection.whole(keys, self.asked.begin, self.asked.end), self.asked.reason)

    def _waiting(self) -> Changes:
        """Take the changes that a failed check held back out of `pending`, to try them again."""
        rows = self.transaction.files(tables.PENDING).read()
        self.transaction.clear(tables.PENDING)
        return Rows(rows.keys, rows.code, rows["since"], rows.select(["until", "cause"]).columns).sorted()

    def _start_afresh(self) -> Changes:
        """Empty the derived tables, and return every point as changed."""
        self.transaction.state.rebuilt = self.transaction.base.version + 1
        for table in self.transaction.derived:
            self.transaction.clear(table)
        known = (
            self.transaction.files(table).read(None, []).keys
            for table in (tables.POINT_ACTIVITY, tables.POINT_SETTINGS)
        )
        return changed.of(Selection.union(map(Selection.whole, known)), NEW_RULES if self._is_upgrade else "rebuild")

    def _note_problems(self, check: stages.StageCheck, errors: Sequence[MeterlakeError]) -> None:
        self.result.problems += errors
        self.result.checks.append(
            Outcome(check.name, check.layer, None, True, len(errors), "; ".join(map(str, errors[:3])))
        )

    def _compile(self) -> None:
        """A wrong formula must not stop the readings: the last good formulas stay in use until it is corrected."""
        errors = []
        if self._is_upgrade or self._is_asked(stages.COMPILING):
            self.transaction.state.formulas_digest = None
        try:
            with self.transaction.attempt(), stages.running(self.transaction, stages.COMPILING):
                compiled_from = self.transaction.state.formulas_digest
                edited = formulas.compile_registry(self.transaction, self.settings)
                if self.transaction.state.formulas_digest != compiled_from:
                    invoice_tables.sync(self.transaction, self.settings)
                self._edited = edited
        except RegistryError as error:
            if self._is_upgrade:  # The last good formulas were compiled by the old rules, and would give old figures.
                remedy = f"{error.remedy} The lake is rebuilt under the new rules once that is done."
                raise RegistryError(error.cause, error.place, remedy) from error
            errors.append(error)
            self.transaction.state.formulas_digest = None
        if errors or self.transaction.differs("formulas_digest"):
            self._note_problems(stages.FORMULAS_CHECK, errors)
        if self._everything or self.transaction.base.state.all_waiting:
            every = formulas.all_formulas(self.transaction)
            self._edited = {layer: every[layer] | self._edited.get(layer, every[layer]) for layer in every}

    def _note_registry_files(self) -> None:
        lake_state = self.transaction.state
        if self.transaction.differs("registry_digest", "formulas_digest") or not lake_state.registry_files:
            present = lost_files.check(self.settings.folder, lake_state.registry_files)
            # While the formulas do not compile, those of the earlier files stay in use.
            earlier = lake_state.registry_files if lake_state.formulas_digest is None else {}
            still_there = {name: digest for name, digest in earlier.items() if (self.settings.folder / name).exists()}
            lake_state.registry_files = still_there | present

    def _figures(self, changes: Changes) -> list[CheckFailedError]:
        """Points that fail an audit wait in `pending`, and the others go on without them."""
        failures: list[CheckFailedError] = []
        held = Selection.whole([])
        while True:
            # Tables that start afresh have no published rows to keep.
            self.journal = Journal(self.transaction, NOTHING if self._everything else self.asked)
            try:
                with self.transaction.attempt():
                    self._layers(changes.outside(held))
                self.transaction.state.all_waiting = False
                break
            except CheckFailedError as error:
                failures.append(error)
                held |= Selection.whole(error.points)
                if not error.points or len(failures) == ATTEMPTS:
                    held, self.journal = Selection.whole(changes.keys), Journal(self.transaction)
                    self._hold_everything_back()
                    break
        if len(waiting := changes.within(held)):
            rows = Rows(waiting.keys, waiting.code, np.zeros(len(waiting), np.int64), waiting.columns)
            self.transaction.put(tables.PENDING, rows.assign(since=waiting.time))
        return failures

    def _hold_everything_back(self) -> None:
        """The published figures stay, also those that a rebuild had emptied."""
        transaction = self.transaction
        transaction.state.all_waiting = True
        # The next build computes every model whole, so an edit that this one has met is no longer news.
        known = (self.tried.state if self.tried else transaction.state).outside_inputs
        transaction.state.outside_inputs = outside.restamped(self.settings.folder, known)
        if self.tried:
            # A new or edited check is on record from now on, and is run on every day once more.
            published = transaction.state.user_checks
            transaction.state.user_checks = published | {
                name: check._replace(digest="")
                for name, check in self.tried.state.user_checks.items()
                if check != published.get(name)
            }
            transaction.state.user_errors = self.tried.state.user_errors
        for table in transaction.derived if not transaction.differs(*_LAYING_OUT) else ():
            if table != tables.PENDING and table.name in transaction.base.tables:
                transaction.tables[table.name] = transaction.base.tables[table.name]
                transaction.extend(table)

    def _points(self, selection: Selection) -> None:
        """Build fjd and servicedata shard by shard, and then withhold what only all the shards together show."""
        transaction, journal, library = self.transaction, self.journal, self.library
        journal.reason = journal.reason or "completeness"
        selection = points.with_overlaps_resolved(transaction, selection, journal)
        activity = Activity.load(transaction.files(tables.POINT_ACTIVITY), selection)
        if len(selection):
            selection |= point_grids.update(transaction, selection, activity, journal)
            points.expect_next_delivery(transaction, activity)
        shards.build(transaction, library, journal, selection, activity)
        registry.refuse_contradicted(transaction, self._swaps)
        dials_moved = mistyped_dials.update(transaction, selection, activity) if len(selection) else selection
        if len(released := points.days_with_slots(transaction, dials_moved)):
            with journal.apart() as own:
                released |= points.guard_slots(
                    transaction, library, own, mistyped_dials.withheld(transaction), released
                )
        blocks = self.settings.completeness_blocks
        released |= points.update_withheld(
            transaction, self._checker().completeness_days().days if blocks else [], blocks
        )
        if len(released):
            with journal.apart() as own:
                points.build_servicedata(transaction, library, own, points.withheld(transaction), released)
        point_grids.note_spread(transaction, journal)

    def _layers(self, changes: Changes) -> None:
        transaction, journal, library = self.transaction, self.journal, self.library
        journal.reason = changed.summary(changes) or self.asked.reason
        if len(changes):
            log.info("Building the figures of %s points", f"{len(changes.extent()):,}")
        self._points(changed.selection(changes).compact())
        causes = {"servicedata": changes}
        for layer in formulas.LAYERS:
            formulas.build(transaction, library, journal, layer, self._edited.get(layer, Selection.whole([])), causes)
        if self._is_upgrade:
            # Every formula was computed as if it had been edited, so the causes that came with that say nothing.
            for layer in causes.keys() & set(formulas.LAYERS):
                causes[layer] = changed.of(Selection.whole(causes[layer].keys), self._cause_of_upgrade())
        afresh = self._everything or transaction.base.state.all_waiting
        journal.reason = reason = changed.summary(changed.merge(causes.values())) or self.asked.reason
        with stages.running(transaction, stages.charges(self.settings.grid), stages.COST):
            cost.build(transaction, journal, afresh or transaction.differs("billing_day"))
        reconciling.build(transaction, journal, afresh or transaction.differs("billing_day"))
        closed = transaction.calendar.day_start(self.now - self.settings.settle_after)
        restated = sum(
            restatements.record(
                transaction, layer, journal.touched[tables.figures(layer, "1d").name], layer_changes, closed, self.now
            )
            for layer, layer_changes in causes.items()
            if not transaction.differs("timezone")
        )
        journal.reason = reason or "its inputs"
        baseline_series.build(transaction, library, journal, afresh)
        faults = AnalyticTables(transaction, journal, changed.selection(changes), afresh).build()
        models = UserTables(transaction, self.settings.folder, journal, changed.selection(changes), afresh)
        errors = models.build()
        self.result.checks += models.outcomes
        try:
            self.result.checks += self._checker().run_user_checks(models.checks, errors)
        finally:
            transaction.state.user_errors = {error.place: str(error) for error in errors}
            self.tried = transaction.snapshot()
        if errors or models.models or models.checks or transaction.base.state.sql_reads:
            self._note_problems(stages.USER_MODELS_CHECK, errors)
        if faults or transaction.base.state.analytic_errors or transaction.differs("analytics_current"):
            self._note_problems(stages.ANALYTICS_CHECK, faults)
        self.result.restated = restated
