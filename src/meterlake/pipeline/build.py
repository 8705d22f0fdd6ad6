"""One build: bring the transaction's settings up to date, recompute what changed, audit it, and run the checks."""

import logging
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from meterlake.accounting import member_sums
from meterlake.accounting.member_sums import MEMBERS
from meterlake.checks.failure import CheckFailedError
from meterlake.config.settings import Settings
from meterlake.core.errors import LakeError, MeterlakeError, RegistryError, SettingsError
from meterlake.core.results import MovedTotal, Outcome, Result
from meterlake.frames import changes as changed
from meterlake.frames.changes import Changes
from meterlake.frames.selection import Selection
from meterlake.ingest.merging import areas, shard_growth
from meterlake.migrations import format_2, taken_names
from meterlake.models import files, outside
from meterlake.models.library import Library
from meterlake.models.shard_queries import ShardQueries
from meterlake.pipeline import (
    baseline_series,
    compiling,
    cost,
    formulas,
    invoice_tables,
    point_grids,
    reconciling,
    registry,
    restatements,
    rules_version,
    shard_builds,
    shard_journals,
    spans,
    stages,
    state,
    strays,
)
from meterlake.pipeline.analytic_tables import AnalyticTables
from meterlake.pipeline.asked import NOTHING, Asked
from meterlake.pipeline.checking import Checker
from meterlake.pipeline.journal import Journal
from meterlake.pipeline.shard_builds import Given
from meterlake.pipeline.user_tables import UserTables
from meterlake.registry import lost_files
from meterlake.registry.points import PointRules
from meterlake.registry.swaps import SwapRecord
from meterlake.storage import shards, tables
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
    for table in tables.KEPT:
        transaction.extend(table)
    if format_2.lacks_point_areas(transaction.base):
        areas.find_all(transaction)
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
    ever_derived = {*tables.of_any_grid(), *format_2.TABLES_NOW_VIEWS}
    known = (ever_derived & transaction.tables.keys()) | set(transaction.state.retired)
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


def _moved_totals(layer: str, journal: Journal) -> list[MovedTotal]:
    return restatements.moved_totals(journal.transaction, layer, journal.touched[tables.figures(layer, "1d").name])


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
        """Recompute what the changes reach, or with `everything` all figures. `rules` reads the registry."""
        transaction, result, base_version = self.transaction, self.result, self.transaction.base.version
        if self._is_upgrade:
            self._announce_upgrade()
        self._everything = everything or self._is_upgrade or (bool(base_version) and transaction.differs(*_LAYING_OUT))
        shard_growth.fit(transaction)
        changes = changed.merge([changes, self._registry_changes(rules)])
        if self._everything:
            self._start_afresh()
        self._compile()
        self._note_registry_files()
        failures, changed_times = self._figures(changes)
        checker = self._checker()
        result.days = {
            layer: checker.days_held(tables.ORIGINAL, tables.ORIGINAL_TEXT, within=changed_times)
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
        """Name the upgrade and whatever else changed in the same build, since their effects cannot be told apart."""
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
        edited = Selection.union(map(spans.time_selected, self._edited.values()))
        return Checker(self.transaction, self.journal, self._everything or self.recheck, edited)

    def _registry_changes(self, rules: Callable[[], PointRules]) -> Changes:
        transaction = self.transaction
        count = transaction.tables[tables.POINT_ACTIVITY.name].rows
        is_current = transaction.state.point_count == count and not transaction.differs("registry_digest", "rules")
        if is_current and not self._is_asked(stages.REGISTRY):
            return changed.none()
        # New rules may read the same registry differently. That is no edit, and every point is rebuilt anyway.
        is_edit = not self._is_upgrade or transaction.differs("registry_digest")
        is_forced = transaction.state.point_count is None or self._is_asked(stages.REGISTRY)
        changes, swaps = registry.sync(transaction, self.settings, rules(), is_edit, is_forced)
        _declare_derived(transaction)
        self.expect_swaps(swaps)
        transaction.state.point_count = count
        self.library = install_models(transaction)
        return changes

    def _is_asked(self, *these: stages.Stage) -> bool:
        return any(table.name in self.asked.tables for stage in these for table in stage.writes)

    def _asked_of_fjd(self) -> tuple[int, int, str] | None:
        """Screening, validation and the grid are one pass over the readings, so they are recomputed together."""
        gridding = stages.gridding(self.settings.grid, self.transaction.state.finer_grids)
        if not self._is_asked(stages.SCREENING, stages.VALIDATION, *gridding, stages.guard(self.settings.grid)):
            return None
        return self.asked.begin, self.asked.end, self.asked.reason

    def _start_afresh(self) -> None:
        """Empty the derived tables. What is pending stays, since it knows the causes."""
        self.transaction.state.rebuilt = self.transaction.base.version + 1
        for table in self.transaction.derived:
            if table != tables.PENDING:
                self.transaction.clear(table)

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
                edited = compiling.update(self.transaction, self.settings)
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

    def _figures(self, changes: Changes) -> tuple[list[CheckFailedError], Selection]:
        """Build the figures, and return the failed audits and the times at which anything changed.

        Points that fail an audit wait in `pending`, and the other points go on.
        """
        transaction = self.transaction
        cuts, recut = point_grids.cuts_by_formulas(transaction)
        changes = changed.merge([changes, changed.of(recut.points, "registry: formulas")])
        afresh = (NEW_RULES if self._is_upgrade else "rebuild") if self._everything else ""
        figures = shard_builds.Figures(self.library, afresh, self._asked_of_fjd(), recut.groups)
        own = dict.fromkeys(self._busy_shards(figures), changed.none()) | shards.divide(transaction, changes)
        failures: list[CheckFailedError] = []
        held = Selection.whole([])
        while True:
            # Tables that start afresh have no published rows to keep.
            self.journal = Journal(transaction, NOTHING if self._everything else self.asked)
            given = {number: Given(one, held, self._swaps_of(number), cuts) for number, one in own.items()}
            try:
                with transaction.attempt():
                    built = list(shard_journals.run(self.journal, figures, given, "Building figures"))
                    self._withhold()
                    self._layers()
                transaction.state.all_waiting = False
                break
            except CheckFailedError as error:
                failures.append(error)
                held |= Selection.whole(error.points)
                if not error.points or len(failures) == ATTEMPTS:
                    self.journal = Journal(transaction)
                    self._hold_everything_back()
                    built = list(shards.run(transaction, figures.hold_back, own))
                    break
        return failures, Selection.union(built)

    def _busy_shards(self, figures: shard_builds.Figures) -> Iterable[int]:
        """The shards that may have work besides the changes that the build was given."""
        transaction = self.transaction
        for_all = figures.afresh or self.asked.tables or len(figures.recut) or transaction.differs("clock")
        if for_all or shards.count(transaction) == 1:
            return range(shards.count(transaction))
        keys = (file.first_key for file in transaction.tables[tables.PENDING.name].files)
        return {shards.number_of(transaction, key) for key in (*keys, *(swap.key for swap in self._swaps))}

    def _swaps_of(self, number: int) -> list[SwapRecord]:
        return [swap for swap in self._swaps if shards.number_of(self.transaction, swap.key) == number]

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

    def _withhold(self) -> None:
        """Withhold what only all the shards together show: incomplete days, and strays."""
        transaction, journal = self.transaction, self.journal
        journal.reason = changed.summary(journal.changes) or self.asked.reason or "completeness"
        days = self._checker().completeness_days().days if self.settings.completeness_blocks else []
        own = shards.divide(transaction, strays.update(transaction))
        if days or transaction.tables[tables.WITHHELD.name].files:
            own = dict.fromkeys(range(shards.count(transaction)), Selection.whole([])) | own
        merged = ShardQueries(transaction).merged(["completeness"] if days else [])
        list(
            shard_journals.run(journal, partial(shard_builds.withhold, self.library, days, merged), own, "Withholding")
        )

    def moved_totals(self) -> list[MovedTotal]:
        """The daily totals that this build has changed. Call it after `run`."""
        of_points = shard_journals.run_on_changed(self.journal, partial(_moved_totals, "servicedata"))
        found = [*of_points, *(_moved_totals(layer, self.journal) for layer in formulas.LAYERS)]
        return [total for totals in found for total in totals]

    def _conclude_points(self, closed: int) -> tuple[int, Changes]:
        """Returns how many days of points were restated, and the changes of the groups of members."""
        journal, step = self.journal, partial(shard_builds.conclude, closed, self.now)
        found = list(shard_journals.run_on_changed(journal, step, "Recording restatements"))
        for grid in self.transaction.state.grids:
            journal.touched[member_sums.name(grid)] = Selection.union(one.groups[grid] for one in found)
        return sum(one.restated for one in found), changed.merge(one.causes for one in found)

    def _layers(self) -> None:
        """Build every table that follows servicedata: formulas, bills, analytics and the user's models."""
        transaction, journal, library = self.transaction, self.journal, self.library
        closed = transaction.calendar.day_start(self.now - self.settings.settle_after)
        restated, of_members = self._conclude_points(closed)
        causes = {"servicedata": journal.changes, MEMBERS: of_members}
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
        restated += sum(
            restatements.record(
                transaction, layer, journal.touched[tables.figures(layer, "1d").name], layer_changes, closed, self.now
            )
            for layer, layer_changes in causes.items()
            if layer in formulas.LAYERS and not transaction.differs("timezone")
        )
        journal.reason = reason or "its inputs"
        baseline_series.build(transaction, library, journal, afresh)
        faults = AnalyticTables(journal, afresh).build()
        models = UserTables(self.settings.folder, journal, afresh)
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
