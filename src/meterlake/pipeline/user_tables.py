"""Builds the project's own models, each where its inputs changed, and runs its blocking checks."""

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

_EVER_CHANGING = (
    r"\b(last_time|first_time|last_value|last_text|readings|collect_cycle"
    r"|original_present|completeness|point_activity)\b|\bpoints\.\*"
)
_LOGS = (tables.CHECKS.name, tables.COMPUTE_LOG.name)


def _on_scope(touched: Selection, key: tuple[str, ...], scope: tuple[str, ...]) -> Selection | None:
    """A change to an input, by the model's scope; None if it may bear on every key."""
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
        """`readings` is where `original` changed."""
        self.transaction, self.journal, self.readings, self.everything = transaction, journal, readings, everything
        self.found, self.errors = user_models.load(project, transaction.state)
        self.built = dict(transaction.state.user_tables)
        self.failed = {Path(error.place).stem.lower() for error in self.errors}
        present = {
            path.stem.lower() for path in files.own_paths(project) if "checks" not in path.relative_to(project).parts
        }
        for name in self.built.keys() - present:
            transaction.clear(transaction.tables[name].table)
            transaction.state.retired = sorted({*transaction.state.retired, name})
            del self.built[name]

    def _is_edited(self, model: UserModel) -> bool:
        return model.name not in self.built or self.built[model.name].digest != model.digest

    def _stale(self, session: Session, model: UserModel) -> Selection:
        """Over the model's scope; the key "" stands for every key."""
        transaction, whole, parts = self.transaction, Selection.whole([""]), []
        if self.everything or self._is_edited(model):
            self.journal.reason = "rebuild" if self.everything else f"model {model.place}"
            return whole
        if re.search(r"completeness|lake_clock|original_present", model.sql) and transaction.differs("clock"):
            return whole
        for name in model.inputs:
            for source in filter(transaction.has_changed, session.stored_behind([name])):
                table = transaction.tables[source].table
                if (
                    source == tables.POINT_ACTIVITY.name
                    and name == "points"
                    and not re.search(_EVER_CHANGING, model.sql, re.I)
                ):
                    if points_digest(transaction.published(table)) == points_digest(transaction.files(table)):
                        continue
                    return whole
                touched = self.readings if source.startswith("original") else self.journal.touched[source]
                if not (
                    model.time and user_runner.time_column(session, name) and user_runner.time_column(session, source)
                ) or not len(touched):
                    return whole
                grid = table.grid if name == source else name.rsplit("_", 1)[-1]
                touched = transaction.calendar.align(grid, touched) if grid else touched
                scoped = _on_scope(touched, tuple(column.name for column in table.key), model.scope)
                parts.append(scoped or Selection.whole([""] * len(touched), touched.begin, touched.end))
        stale = Selection.union(parts).compact()
        if len(stale) and not stale.keys[0].as_py():
            stale = Selection.whole([""] * len(stale), stale.begin, stale.end)
        return (
            transaction.calendar.align(model.grain, stale.pad(model.look_ahead, model.look_back))
            if len(stale)
            else stale
        )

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
        spacing = max((last - first + GRIDS[model.grain]) / sum(file.rows for file in held) * 4, 1e-3)
        for begin, end in stale.periods():
            runs = work_units.plan(
                Selection.whole([""], begin, end),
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

    def _build(self, session: Session, model: UserModel) -> None:
        transaction, stale = self.transaction, self._stale(session, model)
        if not len(stale):
            return
        afresh = (stale.keys[0].as_py(), stale.begin[0], stale.end[0]) == ("", NEVER, FOREVER)
        for index, piece in enumerate(self._pieces(session, model, stale)):
            table, rows = self._run(session, model, piece)
            if afresh and not index:
                held = (
                    transaction.files(transaction.tables[model.name].table).read(None, []).extent()
                    if model.name in transaction.tables
                    else piece
                )
                transaction.declare(table)
                transaction.clear(table)
                self.journal.note(
                    model.name,
                    Applied(
                        held
                        if model.name in transaction.base.tables and table == transaction.base.tables[model.name].table
                        else Selection.whole([])
                    ),
                )
            elif table != transaction.tables[model.name].table:
                raise model.error(
                    "Its columns differ from one run to the next", "Give each column a fixed name and type."
                )
            if not piece.keys[0].as_py():
                keys = Selection.union(
                    [
                        Selection.whole(rows.keys),
                        Selection.whole(transaction.files(table).only_between(piece).read(None, []).keys),
                    ]
                ).keys
                piece = Selection.of(
                    keys,
                    np.repeat(np.arange(len(keys)), len(piece)),
                    np.tile(piece.begin, len(keys)),
                    np.tile(piece.end, len(keys)),
                )
            self.journal.note(model.name, transaction.put(table, rows.within(piece), piece).inside(piece))
        if self._is_edited(model):
            sql, lineage = "" if model.is_python else model.sql, user_runner.lineage(session, model, table)
            self.built[model.name] = UserTable(model.digest, list(model.inputs), model.is_python, sql, lineage)
            transaction.state.retired = [name for name in transaction.state.retired if name != model.name]

    def ready(self, session: Session, model: UserModel) -> None:
        known = [
            name for name in (*session.snapshot.tables, *session.views) if name not in self.transaction.state.retired
        ]
        if broken := self.failed.intersection(model.inputs):
            raise model.error(f"It reads {min(broken)}, which failed", "Correct that one first.")
        if missing := set(model.inputs) - set(known) | (
            set(model.inputs) & set(_LOGS) if not model.is_check else set()
        ):
            raise model.error(
                f'There is no table "{min(missing)}" that it may read',
                f"{suggest(min(missing), known)}Models read the lake's tables.",
            )
        if not model.is_check and model.name not in self.built and self.transaction.is_taken(model.name):
            raise model.error(f"The lake has a table {model.name} of its own", "Rename the file.")

    def build(self) -> list[ModelError]:
        """A model that fails keeps its last table, holds up only those that read it, and is tried again by each run."""
        transaction, reason = self.transaction, self.journal.reason
        models = [model for model in self.found if not model.is_check]
        if models:
            with Session(transaction.store, transaction.snapshot()) as session:
                for model in models:
                    session.snapshot, self.journal.reason = transaction.snapshot(), reason
                    try:
                        self.ready(session, model)
                        with transaction.attempt(), self.journal.timing(model.name):
                            self._build(session, model)
                    except ModelError as error:
                        self.errors.append(error)
                        self.failed.add(model.name)
        transaction.state.user_tables = {
            name: facts._replace(digest="") if name in self.failed else facts for name, facts in self.built.items()
        }
        return self.errors
