"""One build: bring the draft's settings up to date, recompute what changed, audit it, and run the checks."""

import logging
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from meterlake import changes as changed
from meterlake import tables
from meterlake.build import cost, formulas, points, registry, restatements, state
from meterlake.build.checking import Checker
from meterlake.build.journal import Journal
from meterlake.build.own import OwnModels
from meterlake.changes import Changes
from meterlake.checks.failure import CheckFailedError
from meterlake.errors import MeterlakeError, RegistryError, SettingsError
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.lake.draft import Draft
from meterlake.models import files
from meterlake.models.library import Library
from meterlake.models.own import LAYER
from meterlake.registry.points import PointRules
from meterlake.results import Outcome, Result
from meterlake.settings import Settings

ATTEMPTS = 3

log = logging.getLogger("meterlake")


def prepare(draft: Draft, settings: Settings, now: int) -> None:
    """Give a new draft the project's settings and every table."""
    before = draft.base.state
    draft.state |= state.wanted(settings, now)
    if before.get("pinned") and draft.differs("billing_day", "timezone"):
        cause = "billing_day and timezone cannot change once a billing period has been closed"
        raise SettingsError(
            cause, "meterlake.toml", f"Set them back to {before['billing_day']} and {before['timezone']}."
        )
    draft.state.setdefault("lake_id", str(uuid.uuid4()))
    derived = tables.derived(settings.grid)
    for table in (*tables.KEPT, *derived):
        draft.declare(table)
    if before and before["grid"] != settings.grid:
        retired = {table.name for table in tables.derived(before["grid"])} | set(before.get("retired", ()))
        draft.state["retired"] = sorted(retired - {table.name for table in derived})
        for name in draft.state["retired"]:
            draft.clear(draft.tables[name].table)
    if before and before["timezone"] != settings.timezone:
        for table in (table for table in tables.KEPT if table.time):
            shelf = draft.shelf(table)
            draft.clear(table)
            draft.apply(shelf.put(shelf.read_file(file)) for file in shelf.files)


def install_models(draft: Draft) -> Library:
    library = Library(draft.state)
    draft.state["views"], draft.state["macros"] = [view.as_view() for view in library.views], files.macros()
    return library


class Build:
    def __init__(self, draft: Draft, settings: Settings, now: int, recheck: bool = False) -> None:
        """With `recheck`, every check is run on every day, whether or not anything changed."""
        self.draft, self.settings, self.now, self.recheck, self.result = draft, settings, now, recheck, Result()
        self.library = install_models(draft)
        self.journal = Journal()
        self._everything = False
        self._swaps: list[dict[str, Any]] = []
        self._edited: dict[str, Selection] = {}

    def run(self, rules: Callable[[], PointRules], changes: Changes, everything: bool = False) -> Result:
        """`rules` reads the registry. With `everything`, no figure is taken over."""
        draft, result, before = self.draft, self.result, self.draft.base.state
        self._everything = everything or (bool(before) and draft.differs("timezone", "grid", "built_in"))
        changes = changed.merge([changes, self._registry_changes(rules), self._waiting()])
        if self._everything:
            changes = changed.merge([changes, self._start_afresh()])
        if before and draft.differs("clock"):
            running = points.still_running(draft, before["clock"], draft.state["clock"])
            changes = changed.merge([changes, changed.of(running, "the clock")])
        self._compile()
        failures = self._figures(changes)
        checker, base = self._checker(), self.settings.grid
        result.days = {
            "original": checker.days_held(tables.ORIGINAL, tables.ORIGINAL_TEXT, within=changed.selection(changes))
        }
        result.days["fjd"] = checker.days_built(tables.fjd(base).name)
        result.days |= {layer: checker.days_built(tables.figures(layer, base).name) for layer in tables.LAYER_KEYS}
        result.checks = checker.finish(self.library, result.days, result.checks, failures, self.now)
        draft.state["settled"] = not failures and not result.problems
        result.computed = self.journal.records(draft.base.version + 1, self.now)
        if result.computed:
            draft.insert(tables.COMPUTE_LOG, result.computed)
        return result

    def expect_swaps(self, records: list[dict[str, Any]]) -> None:
        """New swap records, each with its `place`. The build is refused if the readings contradict one."""
        self._swaps += records

    def _checker(self) -> Checker:
        return Checker(self.draft, self.journal, self._everything or self.recheck)

    def _registry_changes(self, rules: Callable[[], PointRules]) -> Changes:
        draft = self.draft
        count = draft.tables[tables.POINT_ACTIVITY.name].rows
        if draft.state.get("points") == count and not draft.differs("registry"):
            return changed.none()
        changes, swaps = registry.sync(draft, self.settings, rules())
        self.expect_swaps(swaps)
        draft.state["points"] = count
        self.library = install_models(draft)
        return changes

    def _waiting(self) -> Changes:
        rows = self.draft.shelf(tables.PENDING).read()
        self.draft.clear(tables.PENDING)
        return Rows(rows.keys, rows.code, rows["since"], rows.select(["until", "cause"]).columns).sorted()

    def _start_afresh(self) -> Changes:
        self.draft.state["rebuilt"] = self.draft.base.version + 1
        for table in tables.derived(self.settings.grid):
            self.draft.clear(table)
        known = (
            self.draft.shelf(table).read(None, []).keys for table in (tables.POINT_ACTIVITY, tables.POINT_SETTINGS)
        )
        return changed.of(Selection.union(map(Selection.whole, known)), "rebuild")

    def _note_problems(self, check: str, layer: str, errors: Sequence[MeterlakeError]) -> None:
        self.result.problems += errors
        self.result.checks.append(Outcome(check, layer, None, True, len(errors), "; ".join(map(str, errors[:3]))))

    def _compile(self) -> None:
        """A wrong formula must not stop the readings: the last good formulas stay in use until it is corrected."""
        errors = []
        try:
            with self.draft.attempt():
                self._edited = formulas.compile_registry(self.draft, self.settings)
        except RegistryError as error:
            errors.append(error)
            self.draft.state["formulas"] = None
        if errors or self.draft.differs("formulas"):
            self._note_problems("formulas", "objectdata", errors)
        if self._everything or self.draft.base.state.get("all_waiting"):
            every = formulas.all_formulas(self.draft)
            self._edited = {layer: every[layer] | self._edited.get(layer, every[layer]) for layer in every}

    def _figures(self, changes: Changes) -> list[CheckFailedError]:
        """Points that fail an audit wait in `pending`, and the others go on without them."""
        failures: list[CheckFailedError] = []
        held = Selection.whole([])
        while True:
            self.journal = Journal()
            try:
                with self.draft.attempt():
                    self._layers(changes.outside(held))
                self.draft.state["all_waiting"] = False
                break
            except CheckFailedError as error:
                failures.append(error)
                held |= Selection.whole(error.points)
                if not error.points or len(failures) == ATTEMPTS:
                    held, self.journal = Selection.whole(changes.keys), Journal()
                    self._hold_everything_back()
                    break
        if len(waiting := changes.within(held)):
            rows = Rows(waiting.keys, waiting.code, np.zeros(len(waiting), np.int64), waiting.columns)
            self.draft.put(tables.PENDING, rows.assign(since=waiting.time))
        return failures

    def _hold_everything_back(self) -> None:
        """The published figures stay, also those that a rebuild had emptied."""
        draft = self.draft
        draft.state["all_waiting"] = True
        for table in tables.derived(self.settings.grid) if not draft.differs("timezone", "grid") else ():
            if table != tables.PENDING:
                draft.set_files(table, draft.published(table).files)

    def _layers(self, changes: Changes) -> None:
        draft, journal, library = self.draft, self.journal, self.library
        reason = journal.reason = changed.summary(changes)
        if len(changes):
            log.info("Building the figures of %s points", f"{len(changes.extent()):,}")
        points.build_fjd(draft, changed.selection(changes).compact(), journal)
        registry.refuse_contradicted(draft, self._swaps)
        points.derive(draft, library, journal, "fjd")
        blocks, journal.reason = self.settings.completeness_blocks, reason or "completeness"
        points.build_servicedata(
            draft, library, journal, self._checker().completeness_days()[0] if blocks else [], blocks
        )
        causes = {"servicedata": changes}
        for layer in formulas.LAYERS:
            formulas.build(draft, library, journal, layer, self._edited.get(layer, Selection.whole([])), causes)
        afresh = self._everything or draft.base.state.get("all_waiting", False)
        journal.reason = reason = changed.summary(changed.merge(causes.values()))
        cost.build(draft, journal, afresh or draft.differs("billing_day"))
        closed = draft.calendar.day_start(self.now - self.settings.settle_after)
        restated = sum(
            restatements.record(draft, layer, journal.touched[tables.figures(layer, "1d").name], own, closed, self.now)
            for layer, own in causes.items()
            if not draft.differs("timezone")
        )
        journal.reason = reason or "its inputs"
        models = OwnModels(draft, self.settings.folder, journal, changed.selection(changes), afresh)
        errors = models.build()
        self.result.checks += self._checker().run_own([found for found in models.found if found.is_check], errors)
        if errors or models.found or draft.base.state.get("own_reads"):
            self._note_problems("own_models", LAYER, errors)
        self.result.restated = restated
