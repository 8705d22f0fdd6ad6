"""One build: bring the draft's settings up to date, recompute what changed, audit it, and run the checks."""

import datetime as dt
import logging
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from meterlake import changes as changed
from meterlake import tables
from meterlake.build import formulas, points, registry, restatements, state
from meterlake.build.journal import Journal
from meterlake.changes import Changes
from meterlake.checks import integrity, reporting
from meterlake.checks.failure import CheckFailedError
from meterlake.clock import DAY, FOREVER, NEVER
from meterlake.errors import RegistryError
from meterlake.frames.keys import SEPARATOR
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.lake.draft import Draft
from meterlake.models import files
from meterlake.models.library import Library
from meterlake.models.session import Session
from meterlake.registry.points import PointRules
from meterlake.results import Outcome, Result
from meterlake.settings import Settings

SILENT_DAYS_CHECKED = 7
"""After the last reading of all, completeness is recorded for this many days, and for as many before the clock."""
ATTEMPTS = 3

log = logging.getLogger("meterlake")


def prepare(draft: Draft, settings: Settings, now: int) -> None:
    """Give a new draft the project's settings and every table."""
    before = draft.base.state
    draft.state |= state.wanted(settings, now)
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
        self.recheck = recheck
        self.draft, self.settings, self.now, self.result = draft, settings, now, Result()
        self.before = draft.base.state
        self.library = install_models(draft)
        self.journal = Journal()
        self._swaps: list[dict[str, Any]] = []
        self._edited: dict[str, Selection] = {}

    def _differs(self, *names: str) -> bool:
        return any(self.before.get(name) != self.draft.state.get(name) for name in names)

    def _changed(self, table: str) -> bool:
        return self.draft.tables[table] is not self.draft.base.tables.get(table)

    def run(self, rules: Callable[[], PointRules], changes: Changes, everything: bool = False) -> Result:
        """`rules` reads the registry. With `everything`, no figure is taken over."""
        draft = self.draft
        everything = everything or (bool(self.before) and self._differs("timezone", "grid", "built_in"))
        changes = changed.merge([changes, self._registry_changes(rules), self._waiting()])
        if everything:
            changes = changed.merge([changes, self._start_afresh()])
        if self.before and self._differs("clock"):
            running = points.still_running(draft, self.before["clock"], draft.state["clock"])
            changes = changed.merge([changes, changed.of(running, "the clock")])
        self._compile(everything)
        failures = self._figures(changes)
        self.result.days["original"] = self._days_with_readings(changes)
        self._check(failures, everything or self.recheck)
        draft.state["settled"] = not failures and not self.result.problems
        self.result.computed = self.journal.records(draft.base.version + 1, self.now)
        if self.result.computed:
            draft.insert(tables.COMPUTE_LOG, self.result.computed)
        return self.result

    def expect_swaps(self, records: list[dict[str, Any]]) -> None:
        """New swap records, each with its `place`. The build is refused if the readings contradict one."""
        self._swaps += records

    def _registry_changes(self, rules: Callable[[], PointRules]) -> Changes:
        draft = self.draft
        count = draft.tables[tables.POINT_ACTIVITY.name].rows
        if draft.state.get("points") == count and not self._differs("registry"):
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
        for table in tables.derived(self.settings.grid):
            self.draft.clear(table)
        known = (
            self.draft.shelf(table).read(None, []).keys for table in (tables.POINT_ACTIVITY, tables.POINT_SETTINGS)
        )
        return changed.of(Selection.union(map(Selection.whole, known)), "rebuild")

    def _compile(self, everything: bool) -> None:
        """A wrong formula must not stop the readings: the last good formulas stay in use until it is corrected."""
        detail = ""
        try:
            with self.draft.attempt():
                self._edited = formulas.compile_registry(self.draft, self.settings)
        except RegistryError as error:
            self.result.problems.append(error)
            self.draft.state["formulas"], detail = None, str(error)
        if detail or self._differs("formulas"):
            self.result.checks.append(Outcome("formulas", "objectdata", None, True, int(bool(detail)), detail))
        if everything or self.before.get("formulas_waiting"):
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
                self.draft.state["formulas_waiting"] = False
                break
            except CheckFailedError as error:
                failures.append(error)
                held |= Selection.whole(error.points)
                if not error.points or len(failures) == ATTEMPTS:
                    held, self.journal = Selection.whole(changes.keys), Journal()
                    self.draft.state["formulas_waiting"] = True
                    break
        if len(waiting := changes.within(held)):
            rows = Rows(waiting.keys, waiting.code, np.zeros(len(waiting), np.int64), waiting.columns)
            self.draft.put(tables.PENDING, rows.assign(since=waiting.time))
        return failures

    def _layers(self, changes: Changes) -> None:
        draft, journal, library = self.draft, self.journal, self.library
        journal.reason = changed.summary(changes) or "completeness"
        if len(changes):
            log.info("Building the figures of %s points", f"{len(changes.extent()):,}")
        points.build_fjd(draft, changed.selection(changes).compact(), journal)
        registry.refuse_contradicted(draft, self._swaps)
        points.derive(draft, library, journal, "fjd")
        blocks = self.settings.completeness_blocks
        points.build_servicedata(draft, library, journal, self._completeness_days()[0] if blocks else [], blocks)
        causes = {"servicedata": changes}
        for layer in formulas.LAYERS:
            formulas.build(draft, library, journal, layer, self._edited.get(layer, Selection.whole([])), causes)
        closed = draft.calendar.day_start(self.now - self.settings.settle_after)
        self.result.restated = sum(
            restatements.record(draft, layer, journal.touched[tables.figures(layer, "1d").name], own, closed, self.now)
            for layer, own in causes.items()
            if not self._differs("timezone")
        )

    def _days(self, table: str) -> list[dt.date]:
        return self.draft.calendar.dates(self.journal.touched[table].periods())

    def _days_with_readings(self, changes: Changes) -> list[dt.date]:
        files = [
            file for table in (tables.ORIGINAL, tables.ORIGINAL_TEXT) for file in self.draft.tables[table.name].files
        ]
        held = Selection.whole(
            [""] * len(files), *np.array([(file.first_time, file.last_time + 1) for file in files]).reshape(-1, 2).T
        )
        periods = np.array(changed.selection(changes).periods()).reshape(-1, 2).T
        return self.draft.calendar.dates((held & Selection.whole([""] * len(periods[0]), *periods)).periods())

    def _checked_days(self, layer: str) -> list[dt.date]:
        if not self.recheck or layer not in tables.LAYER_KEYS:
            return self.result.days.get(layer, [])
        files = self.draft.tables[tables.figures(layer, self.settings.grid).name].files
        return self.draft.calendar.dates([(file.first_time, file.last_time + 1) for file in files])

    def _completeness_days(self, everything: bool = False) -> tuple[list[dt.date], int]:
        """The ended days whose completeness may have changed, and the instant from which any day's may have."""
        draft, clock = self.draft, self.draft.state["clock"]
        held = [file for table in (tables.ORIGINAL, tables.RECEPTION) for file in draft.tables[table.name].files]
        if not held:
            return [], NEVER
        first, last = min(file.first_time for file in held), max(file.last_time for file in held)
        touched = self.journal.touched[tables.RECEPTION.name]
        since = min(self.before.get("clock", NEVER), clock)
        settings = self._changed(tables.POINT_SETTINGS.name) or self._differs("completeness", "completeness_blocks")
        if everything or settings or self._starts_moved(touched):
            since = NEVER
        since = draft.calendar.day_start(max(since, first))
        silence, today = SILENT_DAYS_CHECKED * DAY, draft.calendar.day_start(clock)
        spans = [(since, last + silence), (max(since, today - silence), today), *touched.periods()]
        return draft.calendar.dates(
            [(begin, min(end, today)) for begin, end in spans if begin < min(end, today)]
        ), since

    def _starts_moved(self, touched: Selection) -> bool:
        """Whether a point's first reading changed, and with it the days on which points are expected to send."""
        shelves = self.draft.published(tables.POINT_ACTIVITY), self.draft.shelf(tables.POINT_ACTIVITY)
        old, new = (shelf.read(touched.moved(NEVER, FOREVER), ["first_time"])["first_time"] for shelf in shelves)
        return not np.array_equal(old, new)

    def _check(self, failures: list[CheckFailedError], everything: bool) -> None:
        draft, result, base = self.draft, self.result, self.settings.grid
        result.days["fjd"] = self._days(tables.fjd(base).name)
        result.days |= {layer: self._days(tables.figures(layer, base).name) for layer in tables.LAYER_KEYS}
        for layer, days in result.days.items():
            audits = integrity.AUDITS[: 1 if layer == "original" else 2]
            result.checks += [Outcome(name, layer, day, True) for name in audits for day in days]
        forget = []
        if not failures and (everything or self._changed(tables.PENDING.name) or self.before.get("formulas_waiting")):
            rows = draft.shelf(tables.CHECKS).read(None, ["passed"])
            audits = tuple(name + (SEPARATOR if self.recheck or not everything else "") for name in integrity.AUDITS)
            failed = zip(
                rows.take(~rows["passed"]).joined_keys().to_pylist(), rows.time[~rows["passed"]].tolist(), strict=True
            )
            forget = [(key, time, time + 1) for key, time in failed if key.startswith(audits)]
        result.checks += [outcome for error in failures for outcome in reporting.failures(error, draft)]
        ended, since = self._completeness_days(everything)
        forget.append((f"completeness{SEPARATOR}fjd", since, FOREVER))
        with Session(draft.store, draft.snapshot()) as session:
            for check in self.library.checks:
                blocking = check.says("blocking") or (
                    check.name == "completeness" and self.settings.completeness_blocks
                )
                stale = everything or any(map(self._changed, session.stored_behind(check.inputs)))
                if check.says("daily") or stale or (check.says("clock") and self._differs("clock", "senders")):
                    days = ended if check.name == "completeness" else self._checked_days(check.layer)
                    result.checks += reporting.run(session, check, days, blocking)
        reporting.save(draft, result.checks, self.now, forget if result.checks else ())
