"""Computes a model, a user's or a built-in Polars one, only where its inputs changed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import numpy as np

from meterlake.core import crash_guard
from meterlake.core.clock import FOREVER, GRIDS, NEVER
from meterlake.frames import keys as keyset
from meterlake.frames import work_units
from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.models import time_series
from meterlake.models.session import Session
from meterlake.models.user_models import UserModel
from meterlake.models.user_runner import ModelRunner
from meterlake.pipeline.journal import Journal
from meterlake.pipeline.model_inputs import (
    EVERY_KEY,
    InputChanges,
    Scope,
    everywhere,
    for_keys,
    has_every_key,
    is_volatile,
    unmixed,
)
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import Table
from meterlake.storage.shards import Shard
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.transaction import Applied

_SQL_UNITS = 4
"""How many units of work one piece of an SQL model reads. A Polars model holds its inputs in memory, so reads one."""
_LEAST_SPACING = 1e-3
"""The least time between rows that planning assumes, in microseconds. It keeps that time above zero."""


def _try_running(
    store: ObjectStore, snapshot: Snapshot, model: UserModel, piece: Selection, calendar: Calendar
) -> None:
    with closing(ModelRunner(Session(store, snapshot), model, calendar)) as runner:
        runner.run(piece)


def _key(table: Table) -> Scope:
    return tuple(column.name for column in table.key)


def is_whole(piece: Selection) -> bool:
    """Whether a piece of a model's scope has every key and all of time."""
    return has_every_key(piece) and (piece.begin[0], piece.end[0]) == (NEVER, FOREVER)


class ModelTables(ABC):
    def __init__(self, journal: Journal, everything: bool) -> None:
        """With `everything`, every model is computed whole."""
        self.transaction = journal.transaction
        self.journal = journal
        self.everything = everything

    @abstractmethod
    def _is_edited(self, model: UserModel) -> bool:
        """Whether the model's table was not built from its present definition, and so must be computed whole."""

    def _stale(self, inputs: InputChanges, model: UserModel) -> Selection:
        """The keys of the model's scope, and the times, that must be computed again."""
        if self.everything or self._is_edited(model):
            self.journal.reason = "rebuild" if self.everything else f"model {model.place}"
            return everywhere()
        changed, asked = inputs.of_model(model), self.journal.asked
        if not model.time:
            return everywhere() if model.name in asked.tables else changed
        # A model that looks back is affected after a change, and one that looks ahead before it.
        stale = changed.pad(model.look_ahead, model.look_back)
        if model.name in asked.tables:
            periods = [*stale.periods(), (asked.begin, asked.end)]
            stale = Selection.union(everywhere().clip(begin, end) for begin, end in periods)
        return self.transaction.calendar.align(model.grain, stale) if len(stale) else stale

    def _pieces(self, session: Session, model: UserModel, stale: Selection) -> Iterator[Selection]:
        """Split `stale` into stretches of time whose inputs are small enough to hold in memory."""
        return (piece for part in unmixed(stale) for piece in self._cut(session, model, part))

    def _cut(self, session: Session, model: UserModel, stale: Selection) -> Iterator[Selection]:
        series = list(time_series.behind(session, model.inputs))
        held = [file for stored in series for file in stored.files]
        # Sampling cannot verify the header of a volatile model, so such a model is computed in one piece.
        if not model.time or not held or is_volatile(session, model):
            yield stale
            return
        first, last = min(file.first_time for file in held), max(file.last_time for file in held)
        time_per_row = (last - first + GRIDS[model.grain]) / sum(file.rows for file in held)
        if not has_every_key(stale) and all(
            one.table.grid and _key(one.table) == model.scope for one in series if one.files
        ):
            finest = min(GRIDS[one.table.grid or ""] for one in series if one.files)
            time_per_row = max(time_per_row, finest / len(stale.hull()))
        spacing = max(time_per_row * (1 if model.is_python else _SQL_UNITS), _LEAST_SPACING)
        for begin, end in stale.periods():
            runs = work_units.plan(
                Selection.whole([EVERY_KEY], begin, end),
                self.transaction.calendar,
                1,
                spacing,
                first=first,
                last=last,
                grid="1mo" if model.grain == "1mo" else "1d",
            )
            yield from (stale.clip(part.begin[0], part.end[0]).compact() for run in runs for part in run)

    def _run(self, runner: ModelRunner, piece: Selection) -> tuple[Table, Rows]:
        store, model = self.transaction.store, runner.model
        trial = partial(_try_running, store, runner.session.snapshot, model, piece, runner.calendar)
        shard = f"-{self.transaction.number}" if isinstance(self.transaction, Shard) else ""
        try:
            with crash_guard.guarding(store.local, model.digest + shard, lambda: trial):
                return runner.run(piece)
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

    def _with_real_keys(self, table: Table, rows: Rows, piece: Selection, scope: Scope) -> Selection:
        """Restate `piece`, whose keys are those of `scope`, for each key of `table` that has stored or new `rows`."""
        if not has_every_key(piece) and len(table.key) == len(scope):
            return piece
        stored = self.transaction.files(table).only_between(piece).read(None, [])
        keys = Selection.union([Selection.whole(rows.keys), Selection.whole(stored.keys)]).keys
        if has_every_key(piece):
            return for_keys(piece, keys)
        scopes = keyset.join(*keyset.split(keys, len(table.key))[: len(scope)])
        part, code = keyset.matches(piece.keys, piece.code, scopes, np.arange(len(keys)))
        return Selection.of(keys, code, piece.begin[part], piece.end[part])

    def _compute(self, runner: ModelRunner, pieces: list[Selection], afresh: bool) -> None:
        """Recompute these `pieces` of a model's table. With `afresh`, the table is emptied first."""
        transaction, model = self.transaction, runner.model
        for index, piece in enumerate(pieces):
            table, rows = self._run(runner, piece)
            if afresh and index == 0:
                self._start_afresh(table)
            elif table != transaction.tables[model.name].table:
                raise model.error(
                    "Its columns differ from one run to the next", "Give each column a fixed name and type."
                )
            replaced = self._with_real_keys(table, rows, piece, model.scope)
            self.journal.note(model.name, transaction.put(table, rows.within(replaced), replaced).inside(replaced))
