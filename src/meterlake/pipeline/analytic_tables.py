"""Builds the tables of the built-in Polars models. They are given only the days that have ended."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import duckdb
import numpy as np

from meterlake.core.clock import DAY, HOUR
from meterlake.core.errors import ModelError
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.frames.work_units import UNIT_ROWS
from meterlake.models import analytic_models, time_series
from meterlake.models.session import Session
from meterlake.models.sql_reads import ReadsCache
from meterlake.models.user_models import UserModel
from meterlake.models.user_runner import ModelRunner
from meterlake.pipeline import shard_journals
from meterlake.pipeline.journal import Journal
from meterlake.pipeline.model_inputs import InputChanges, for_keys, has_every_key
from meterlake.pipeline.model_tables import ModelTables, is_whole
from meterlake.storage import tables
from meterlake.storage.schema import DataFile
from meterlake.storage.state import Reads

_REMEDY = (
    "This is a fault in meterlake, so please report it. Readings and figures are published as usual; "
    "only this table, and those made from it, are not brought up to date."
)


MOST_ROWS = 2 * UNIT_ROWS
"""The most input rows that one piece of a model's work may read, including the rows of its look-back."""


def _share_within(file: DataFile, begin: int, end: int) -> float:
    last = file.last_time + 1
    return max(min(last, end) - max(file.first_time, begin), 0) / (last - file.first_time)


class AnalyticTables(ModelTables):
    def _is_edited(self, model: UserModel) -> bool:
        return model.name not in self.transaction.state.analytics_current

    def _history(self, until: int) -> int:
        """Return the time spanned by the daily figures before `until`, plus an hour since a day may have only 23."""
        held = self.transaction.tables[tables.figures("servicedata", "1d").name].files
        if not held:
            return 0
        end = min(max(file.last_time for file in held) + DAY, until)
        return end - min(file.first_time for file in held) + HOUR

    def _has_work(self, model: UserModel) -> bool:
        needs = analytic_models.needs(model.header)
        has_history = not needs.history or self._history(model.until) >= needs.history
        return has_history and all(self.transaction.tables[name].files for name in needs.tables)

    def _pieces(self, session: Session, model: UserModel, stale: Selection) -> Iterator[Selection]:
        """Split `stale` by time, and also by points where the model's look-back would read more than `MOST_ROWS`."""
        held = [file for stored in time_series.behind(session, model.inputs) for file in stored.files]
        for piece in super()._pieces(session, model, stale):
            begin, end = int(piece.begin.min()) - model.look_back, int(piece.end.max())
            rows = sum(file.rows * _share_within(file, begin, end) for file in held)
            if model.is_by_meter and model.look_back and has_every_key(piece) and rows > MOST_ROWS:
                yield from self._by_points(piece, math.ceil(rows / MOST_ROWS))
            else:
                yield piece

    def _by_points(self, piece: Selection, count: int) -> Iterator[Selection]:
        versions = self.transaction.published, self.transaction.files
        keys = Rows.merge(files(tables.POINT_ACTIVITY).read(None, []) for files in versions).keys
        for own in np.array_split(np.arange(len(keys)), min(count, len(keys))):
            yield for_keys(piece, keys.take(own))

    def compute_stale(self, model: UserModel, known: dict[str, Reads]) -> dict[str, Reads]:
        """Recompute the stale parts of `model`.

        `known` caches what each SQL text reads. Returns the entries of that cache that were used or added.
        """
        transaction, cache = self.transaction, ReadsCache(known)
        with (
            Session(transaction.store, transaction.snapshot()) as session,
            closing(InputChanges(session, self.journal, cache)) as inputs,
            self.journal.timing(model.name),
        ):
            if len(stale := self._stale(inputs, model)):
                runner = ModelRunner(session, model, transaction.calendar)
                self._compute(runner, list(self._pieces(session, model, stale)), is_whole(stale))
        return cache.used

    def _build(self, model: UserModel, read: set[str], known: dict[str, Reads]) -> dict[str, Reads]:
        """Compute `model`, on each shard if no row depends on another meter, and return what `compute_stale` does.

        `read` names the stored tables that the model reads, directly or through views.
        """
        try:
            with self.transaction.attempt():
                if not model.is_by_meter:
                    return self.compute_stale(model, known)
                step = partial(_compute_on_shard, model, known, self.everything)
                found = shard_journals.run_on_all(self.journal, step, f"Computing {model.name}", read)
                return {digest: reads for used in found for digest, reads in used.items()}
        except (duckdb.Error, LookupError, TypeError, ValueError) as error:  # In a view, or in storing the result.
            raise model.error(f"It fails with {type(error).__name__}: {error}") from error

    def build(self) -> list[ModelError]:
        """Bring the table of each built-in model up to date, and return the errors of the models that failed.

        A failed model keeps its last table, stops only the models that read it, and is tried again by each run.
        """
        transaction = self.transaction
        reason = self.journal.reason
        today = transaction.calendar.day_start(transaction.state.clock)
        used: dict[str, Reads] = {}
        current = []
        errors: dict[str, ModelError] = {}
        with Session(transaction.store, transaction.snapshot()) as session:
            for model in (replace(model, until=today) for model in analytic_models.in_order(session)):
                assert model.table
                self.journal.reason = reason
                if not self._has_work(model):
                    if transaction.tables[model.name].files:
                        self._start_afresh(model.table)
                    continue
                read = session.stored_behind(model.inputs)
                try:
                    if broken := read & errors.keys():
                        raise model.error(f"It reads {min(broken)}, which failed")
                    used |= self._build(model, read, transaction.state.analytic_reads | used)
                    current.append(model.name)
                except ModelError as error:
                    errors[model.name] = model.error(error.cause, _REMEDY)
        self.journal.reason = reason
        transaction.state.analytics_current = current
        transaction.state.analytics_until = today
        transaction.state.analytic_errors = {name: str(error) for name, error in errors.items()}
        transaction.state.analytic_reads = ({} if self.everything else transaction.state.analytic_reads) | used
        return list(errors.values())


def _compute_on_shard(
    model: UserModel, known: dict[str, Reads], everything: bool, journal: Journal
) -> dict[str, Reads]:
    return AnalyticTables(journal, everything).compute_stale(model, known)
