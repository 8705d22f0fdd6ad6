"""Builds the tables of the user's models, each only where its inputs changed."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from meterlake.core import crash_guard
from meterlake.core.clock import FOREVER, GRIDS, NEVER
from meterlake.core.errors import ModelError, suggest
from meterlake.frames import keys as keyset
from meterlake.frames import work_units
from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.models import files, user_models, user_runner
from meterlake.models.session import Session
from meterlake.models.user_models import UserModel
from meterlake.pipeline.formulas import points_digest
from meterlake.pipeline.journal import Journal
from meterlake.storage import tables
from meterlake.storage.log import Snapshot
from meterlake.storage.object_store import ObjectStore
from meterlake.storage.schema import Table
from meterlake.storage.state import UserTable
from meterlake.storage.transaction import Applied, Transaction

_READS_ACTIVITY = re.compile(
    r"\b(last_time|first_time|last_value|last_text|readings|collect_cycle"
    r"|original_present|completeness|point_activity)\b|\bpoints\.\*",
    re.IGNORECASE,
)
"""Matches a model that may read those columns of `points` that change with every delivery."""
_READS_CLOCK = re.compile(r"completeness|lake_clock|original_present")
_LOGS = {tables.CHECKS.name, tables.COMPUTE_LOG.name}
"""These are written after the models, so only checks may read them."""
_EVERY_KEY = ""
"""In a selection over a model's scope, this key stands for all keys."""
_ROW_WEIGHT = 4
"""A piece holds a quarter as many input rows as a unit of work for the built-in models."""
_LEAST_SPACING = 1e-3
"""In microseconds. Keeps the time between rows above zero."""


def _for_every_key(selection: Selection) -> Selection:
    return Selection.whole([_EVERY_KEY] * len(selection), selection.begin, selection.end)


def _has_every_key(selection: Selection) -> bool:
    return bool(selection.keys[0].as_py() == _EVERY_KEY)


def _on_scope(touched: Selection, key: tuple[str, ...], scope: tuple[str, ...]) -> Selection | None:
    """A change to an input, with its keys cut to the model's scope; None if it may affect every key."""
    if not scope or key[: len(scope)] != scope:
        return None
    keys, code = keyset.encode(keyset.join(*keyset.split(touched.keys, len(key))[: len(scope)]))
    return Selection.of(keys, code[touched.code], touched.begin, touched.end)


def _try_running(
    store: ObjectStore, snapshot: Snapshot, model: UserModel, piece: Selection, calendar: Calendar
) -> None:
    user_runner.run(Session(store, snapshot), model, piece, calendar)


class UserTables:
    def __init__(
        self, transaction: Transaction, project: Path, journal: Journal, readings: Selection, everything: bool
    ) -> None:
        """`readings` is where `original` changed. With `everything`, every model is computed whole."""
        self.transaction = transaction
        self.journal = journal
        self.readings = readings
        self.everything = everything
        loaded = user_models.load(project, transaction.state.user_inputs)
        transaction.state.user_inputs = loaded.file_inputs
        self.models = [model for model in loaded.models if not model.is_check]
        self.checks = [model for model in loaded.models if model.is_check]
        self.errors = loaded.errors
        self.built = dict(transaction.state.user_tables)
        self.failed = {Path(error.place).stem.lower() for error in self.errors}
        self._retire_deleted(project)

    def _retire_deleted(self, project: Path) -> None:
        """Empty the tables whose model files are gone."""
        transaction = self.transaction
        paths = files.user_model_paths(project)
        present = {path.stem.lower() for path in paths if "checks" not in path.relative_to(project).parts}
        for name in self.built.keys() - present:
            transaction.clear(transaction.tables[name].table)
            transaction.state.retired = sorted({*transaction.state.retired, name})
            del self.built[name]

    def _is_edited(self, model: UserModel) -> bool:
        return model.name not in self.built or self.built[model.name].digest != model.digest

    def _input_change(self, session: Session, model: UserModel, name: str, source: str) -> Selection | None:
        """Where the model's input `name` changed because the stored table `source` did; None if it may be anywhere."""
        transaction = self.transaction
        table = transaction.tables[source].table
        if source == tables.POINT_ACTIVITY.name and name == "points" and not _READS_ACTIVITY.search(model.sql):
            same_points = points_digest(transaction.published(table)) == points_digest(transaction.files(table))
            return Selection.whole([]) if same_points else None
        touched = self.readings if source.startswith("original") else self.journal.touched[source]
        is_timed = model.time and user_runner.time_column(session, name) and user_runner.time_column(session, source)
        if not is_timed or not len(touched):
            return None
        if grid := table.grid if name == source else name.rsplit("_", 1)[-1]:
            touched = transaction.calendar.align(grid, touched)
        return _on_scope(touched, tuple(column.name for column in table.key), model.scope) or _for_every_key(touched)

    def _stale(self, session: Session, model: UserModel) -> Selection:
        """The keys of the model's scope, and the times, that must be computed again."""
        transaction = self.transaction
        whole = Selection.whole([_EVERY_KEY])
        if self.everything or self._is_edited(model):
            self.journal.reason = "rebuild" if self.everything else f"model {model.place}"
            return whole
        if _READS_CLOCK.search(model.sql) and transaction.differs("clock"):
            return whole
        changes = []
        for name in model.inputs:
            for source in filter(transaction.has_changed, session.stored_behind([name])):
                change = self._input_change(session, model, name, source)
                if change is None:
                    return whole
                if len(change):
                    changes.append(change)
        stale = Selection.union(changes).compact()
        if not len(stale):
            return stale
        if _has_every_key(stale):
            stale = _for_every_key(stale)
        # A model that looks back is affected after a change, and one that looks ahead before it.
        return transaction.calendar.align(model.grain, stale.pad(model.look_ahead, model.look_back))

    def _pieces(self, session: Session, model: UserModel, stale: Selection) -> Iterator[Selection]:
        """Stretches of time small enough to hold in memory."""
        read = [
            self.transaction.tables[name]
            for name in session.stored_behind(model.inputs)
            if user_runner.time_column(session, name)
        ]
        held = [file for stored in read for file in stored.files]
        if not model.time or not held:
            yield stale
            return
        first, last = min(file.first_time for file in held), max(file.last_time for file in held)
        time_per_row = (last - first + GRIDS[model.grain]) / sum(file.rows for file in held)
        spacing = max(time_per_row * _ROW_WEIGHT, _LEAST_SPACING)
        for begin, end in stale.periods():
            runs = work_units.plan(
                Selection.whole([_EVERY_KEY], begin, end),
                self.transaction.calendar,
                1,
                spacing,
                first=first,
                last=last,
                grid="1mo" if model.grain == "1mo" else "1d",
            )
            yield from (stale.clip(part.begin[0], part.end[0]).compact() for run in runs for part in run)

    def _run(self, session: Session, model: UserModel, piece: Selection) -> tuple[Table, Rows]:
        store, calendar = self.transaction.store, self.transaction.calendar
        trial = partial(_try_running, store, session.snapshot, model, piece, calendar)
        try:
            with crash_guard.guarding(store.local, model.digest, lambda: trial):
                return user_runner.run(session, model, piece, calendar)
        except crash_guard.FatalWorkError as error:
            raise model.error(str(error)) from error

    def _start_afresh(self, table: Table) -> None:
        """Create or empty a model's table. If its schema stays, the rows that it loses count as changed."""
        transaction = self.transaction
        published = transaction.base.tables.get(table.name)
        lost = Selection.whole([])
        if published and published.table == table:
            lost = transaction.files(transaction.tables[table.name].table).read(None, []).extent()
        transaction.declare(table)
        transaction.clear(table)
        self.journal.note(table.name, Applied(lost))

    def _with_real_keys(self, table: Table, rows: Rows, piece: Selection) -> Selection:
        """The times of a piece for every key, spelled out for each key that has stored rows or new ones."""
        stored = self.transaction.files(table).only_between(piece).read(None, [])
        keys = Selection.union([Selection.whole(rows.keys), Selection.whole(stored.keys)]).keys
        code = np.repeat(np.arange(len(keys)), len(piece))
        return Selection.of(keys, code, np.tile(piece.begin, len(keys)), np.tile(piece.end, len(keys)))

    def _build(self, session: Session, model: UserModel) -> None:
        transaction = self.transaction
        stale = self._stale(session, model)
        if not len(stale):
            return
        afresh = _has_every_key(stale) and (stale.begin[0], stale.end[0]) == (NEVER, FOREVER)
        for index, piece in enumerate(self._pieces(session, model, stale)):
            table, rows = self._run(session, model, piece)
            if afresh and index == 0:
                self._start_afresh(table)
            elif table != transaction.tables[model.name].table:
                raise model.error(
                    "Its columns differ from one run to the next", "Give each column a fixed name and type."
                )
            replaced = self._with_real_keys(table, rows, piece) if _has_every_key(piece) else piece
            self.journal.note(model.name, transaction.put(table, rows.within(replaced), replaced).inside(replaced))
        if self._is_edited(model):
            sql = "" if model.is_python else model.sql
            lineage = user_runner.lineage(session, model, table)
            self.built[model.name] = UserTable(model.digest, list(model.inputs), model.is_python, sql, lineage)
            transaction.state.retired = [name for name in transaction.state.retired if name != model.name]

    def _refuse_unbuildable(self, session: Session, model: UserModel) -> None:
        """Raise if an input failed or does not exist, or if the model's name is taken."""
        retired = self.transaction.state.retired
        known = [name for name in (*session.snapshot.tables, *session.views) if name not in retired]
        if broken := self.failed.intersection(model.inputs):
            raise model.error(f"It reads {min(broken)}, which failed", "Correct that one first.")
        if missing := [name for name in model.inputs if name not in known or name in _LOGS]:
            raise model.error(
                f'There is no table "{min(missing)}" that it may read',
                f"{suggest(min(missing), known)}Models read the lake's tables.",
            )
        if model.name not in self.built and self.transaction.is_taken(model.name):
            raise model.error(f"The lake has a table {model.name} of its own", "Rename the file.")

    def build(self) -> list[ModelError]:
        """A model that fails keeps its last table, holds up only those that read it, and is tried again by each run."""
        transaction = self.transaction
        reason = self.journal.reason
        if self.models:
            with Session(transaction.store, transaction.snapshot()) as session:
                for model in self.models:
                    session.snapshot = transaction.snapshot()
                    self.journal.reason = reason
                    try:
                        self._refuse_unbuildable(session, model)
                        with transaction.attempt(), self.journal.timing(model.name):
                            self._build(session, model)
                    except ModelError as error:
                        self.errors.append(error)
                        self.failed.add(model.name)
        transaction.state.user_tables = {
            name: facts._replace(digest="") if name in self.failed else facts for name, facts in self.built.items()
        }
        return self.errors
