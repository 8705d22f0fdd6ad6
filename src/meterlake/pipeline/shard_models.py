"""Computes one of the user's models on each shard, if its header says that no row depends on another meter."""

from contextlib import closing
from functools import partial
from typing import NamedTuple

from meterlake.core.errors import ModelError
from meterlake.models import outside, time_series
from meterlake.models.session import Session
from meterlake.models.sql_reads import ReadsCache
from meterlake.models.user_models import UserModel
from meterlake.models.user_runner import ModelRunner
from meterlake.pipeline import shard_journals
from meterlake.pipeline.journal import Journal
from meterlake.pipeline.model_inputs import InputChanges, is_volatile
from meterlake.pipeline.model_samples import Sampler
from meterlake.pipeline.model_tables import ModelTables, is_whole
from meterlake.storage import shards
from meterlake.storage.schema import Table
from meterlake.storage.state import OutsideInputs, Reads


class HeaderError(ModelError):
    """The model reads more than its header declares. The error's cause describes a row that shows this."""


class Computed(NamedTuple):
    table: Table
    seen: OutsideInputs
    reads: dict[str, Reads]


class _OnShard(ModelTables):
    def _is_edited(self, model: UserModel) -> bool:
        return False  # The coordinator detects an edit, and then sets `everything`.

    def compute(self, model: UserModel, known: dict[str, Reads]) -> Computed | None:
        """Recompute the stale rows of `model` on this shard and check a sample. Returns None if no row is stale."""
        shard, cache = self.transaction, ReadsCache(known)
        reason = self.journal.reason
        with (
            Session(shard.store, shard.snapshot()) as session,
            closing(InputChanges(session, self.journal, cache)) as inputs,
            closing(ModelRunner(session, model, shard.calendar)) as runner,
            self.journal.timing(model.name),
        ):
            if not len(stale := self._stale(inputs, model)):
                return None
            self.journal.reason = reason
            pieces = list(self._pieces(session, model, stale))
            self._compute(runner, pieces, is_whole(stale))
            sampler = Sampler(shard, runner)
            fault = "" if is_whole(pieces[0]) else sampler.fault_in(pieces, self.journal.rows[model.name])
            if fault := fault or sampler.fault_of_one_key():
                raise HeaderError(fault)
            return Computed(shard.tables[model.name].table, runner.seen, cache.used)


def _compute(model: UserModel, known: dict[str, Reads], whole: bool, journal: Journal) -> Computed | None:
    return _OnShard(journal, whole).compute(model, known)


def _is_same_on_shard(session: Session, name: str) -> bool:
    """Whether the table or view `name` has the same rows for a shard's meters on that shard as in the whole lake."""
    if name not in session.views or name == "points" or name in time_series.VIEW_GRIDS:
        return True
    return not any(session.snapshot.tables[read].table.is_by_meter for read in session.stored_behind([name]))


def suits(journal: Journal, session: Session, model: UserModel) -> bool:
    is_local = model.is_by_meter and all(_is_same_on_shard(session, name) for name in model.inputs)
    return shards.count(journal.transaction) > 1 and is_local and not is_volatile(session, model)


def compute(
    journal: Journal, session: Session, model: UserModel, known: dict[str, Reads], whole: bool
) -> list[Computed]:
    """Compute `model` on every shard: all of its rows if `whole`, and otherwise the stale ones.

    If this raises ModelError, the transaction is left unchanged.
    """
    step, read = partial(_compute, model, known, whole), session.stored_behind(model.inputs)
    with journal.transaction.attempt():
        found = list(filter(None, shard_journals.run_on_all(journal, step, f"Computing {model.name}", read)))
        if len({one.table for one in found}) > 1:
            raise model.error("Its columns differ from one shard to the next")
        if any(one.seen.unwatched or outside.has_changed(model.project, one.seen) for one in found):
            raise model.error("A worker has other files than the project")
    return found
