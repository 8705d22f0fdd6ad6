"""Builds the project's own models, each where its inputs changed, and runs its blocking checks."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from meterlake import probation, tables
from meterlake.build.formulas import points_digest
from meterlake.build.journal import Journal
from meterlake.clock import FOREVER, GRIDS, NEVER
from meterlake.errors import ModelError, suggest
from meterlake.frames import keys as keyset
from meterlake.frames import units
from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.lake.draft import Applied, Draft
from meterlake.lake.log import Snapshot
from meterlake.lake.schema import Table
from meterlake.lake.store import Store
from meterlake.models import files, own, running
from meterlake.models.own import Own
from meterlake.models.session import Session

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


def _try_running(store: Store, snapshot: Snapshot, model: Own, piece: Selection, calendar: Calendar) -> None:
    running.run(Session(store, snapshot), model, piece, calendar)


class OwnModels:
    def __init__(self, draft: Draft, project: Path, journal: Journal, readings: Selection, everything: bool) -> None:
        """`readings` is where `original` changed."""
        self.draft, self.journal, self.readings, self.everything = draft, journal, readings, everything
        self.found, self.errors = own.load(project, draft.state)
        self.built: dict[str, dict] = dict(draft.state.get("own_tables", {}))
        self.failed = {Path(error.place).stem.lower() for error in self.errors}
        present = {
            path.stem.lower() for path in files.own_paths(project) if "checks" not in path.relative_to(project).parts
        }
        for name in self.built.keys() - present:
            draft.clear(draft.tables[name].table)
            draft.state["retired"] = sorted({*draft.state.get("retired", ()), name})
            del self.built[name]

    def _stale(self, session: Session, model: Own) -> Selection:
        """Over the model's scope; the key "" stands for every key."""
        draft, whole, parts = self.draft, Selection.whole([""]), []
        if self.everything or self.built.get(model.name, {}).get("digest") != model.digest:
            self.journal.reason = "rebuild" if self.everything else f"model {model.place}"
            return whole
        if re.search(r"completeness|lake_clock|original_present", model.sql) and draft.differs("clock"):
            return whole
        for name in model.inputs:
            for source in filter(draft.has_changed, session.stored_behind([name])):
                table = draft.tables[source].table
                if (
                    source == tables.POINT_ACTIVITY.name
                    and name == "points"
                    and not re.search(_EVER_CHANGING, model.sql, re.I)
                ):
                    if points_digest(draft.published(table)) == points_digest(draft.shelf(table)):
                        continue
                    return whole
                touched = self.readings if source.startswith("original") else self.journal.touched[source]
                if not (
                    model.time and running.time_column(session, name) and running.time_column(session, source)
                ) or not len(touched):
                    return whole
                grid = table.grid if name == source else name.rsplit("_", 1)[-1]
                touched = draft.calendar.align(grid, touched) if grid else touched
                scoped = _on_scope(touched, tuple(column.name for column in table.key), model.scope)
                parts.append(scoped or Selection.whole([""] * len(touched), touched.begin, touched.end))
        stale = Selection.union(parts).compact()
        if len(stale) and not stale.keys[0].as_py():
            stale = Selection.whole([""] * len(stale), stale.begin, stale.end)
        return draft.calendar.align(model.grain, stale.pad(model.look_ahead, model.look_back)) if len(stale) else stale

    def _pieces(self, session: Session, model: Own, stale: Selection) -> Iterator[Selection]:
        """Stretches of time small enough to hold in memory."""
        read = [
            self.draft.tables[name]
            for name in session.stored_behind(model.inputs)
            if running.time_column(session, name)
        ]
        held = [file for stored in read for file in stored.files]
        if not model.time or not held:
            yield stale
            return
        first, last = min(file.first_time for file in held), max(file.last_time for file in held)
        spacing = max((last - first + GRIDS[model.grain]) / sum(file.rows for file in held) * 4, 1e-3)
        for begin, end in stale.periods():
            runs = units.plan(
                Selection.whole([""], begin, end),
                self.draft.calendar,
                1,
                spacing,
                first=first,
                last=last,
                grid="1mo" if model.grain == "1mo" else "1d",
            )
            yield from (stale.clip(part.begin[0], part.end[0]).compact() for run in runs for part in run)

    def _run(self, session: Session, model: Own, piece: Selection) -> tuple[Table, Rows]:
        store, calendar = self.draft.store, self.draft.calendar
        trial = partial(_try_running, store, session.snapshot, model, piece, calendar)
        try:
            with probation.watching(store.local, model.digest, lambda: trial):
                return running.run(session, model, piece, calendar)
        except probation.FatalWorkError as error:
            raise model.error(str(error)) from error

    def _build(self, session: Session, model: Own) -> None:
        draft, stale = self.draft, self._stale(session, model)
        if not len(stale):
            return
        afresh = (stale.keys[0].as_py(), stale.begin[0], stale.end[0]) == ("", NEVER, FOREVER)
        for index, piece in enumerate(self._pieces(session, model, stale)):
            table, rows = self._run(session, model, piece)
            if afresh and not index:
                held = (
                    draft.shelf(draft.tables[model.name].table).read(None, []).extent()
                    if model.name in draft.tables
                    else piece
                )
                draft.declare(table)
                draft.clear(table)
                self.journal.note(
                    model.name,
                    Applied(
                        held
                        if model.name in draft.base.tables and table == draft.base.tables[model.name].table
                        else Selection.whole([])
                    ),
                )
            elif table != draft.tables[model.name].table:
                raise model.error(
                    "Its columns differ from one run to the next", "Give each column a fixed name and type."
                )
            if not piece.keys[0].as_py():
                keys = Selection.union(
                    [
                        Selection.whole(rows.keys),
                        Selection.whole(draft.shelf(table).only_between(piece).read(None, []).keys),
                    ]
                ).keys
                piece = Selection.of(
                    keys,
                    np.repeat(np.arange(len(keys)), len(piece)),
                    np.tile(piece.begin, len(keys)),
                    np.tile(piece.end, len(keys)),
                )
            self.journal.note(model.name, draft.put(table, rows.within(piece), piece).inside(piece))
        if self.built.get(model.name, {}).get("digest") != model.digest:
            facts = {
                "digest": model.digest,
                "inputs": list(model.inputs),
                "python": model.is_python,
                "sql": "" if model.is_python else model.sql,
            }
            self.built[model.name] = facts | {"lineage": running.lineage(session, model, table)}
            draft.state["retired"] = [name for name in draft.state.get("retired", ()) if name != model.name]

    def ready(self, session: Session, model: Own) -> None:
        known = [
            name
            for name in (*session.snapshot.tables, *session.views)
            if name not in self.draft.state.get("retired", ())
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
        if not model.is_check and model.name not in self.built and self.draft.is_taken(model.name):
            raise model.error(f"The lake has a table {model.name} of its own", "Rename the file.")

    def build(self) -> list[ModelError]:
        """A model that fails keeps its last table, holds up only those that read it, and is tried again by each run."""
        draft, reason = self.draft, self.journal.reason
        models = [model for model in self.found if not model.is_check]
        if models:
            with Session(draft.store, draft.snapshot()) as session:
                for model in models:
                    session.snapshot, self.journal.reason = draft.snapshot(), reason
                    try:
                        self.ready(session, model)
                        with draft.attempt(), self.journal.timing(model.name):
                            self._build(session, model)
                    except ModelError as error:
                        self.errors.append(error)
                        self.failed.add(model.name)
        draft.state["own_tables"] = {
            name: facts | {"digest": ""} if name in self.failed else facts for name, facts in self.built.items()
        }
        return self.errors
