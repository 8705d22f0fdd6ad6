"""Builds the tables of the user's models, each only where its inputs changed."""

from contextlib import closing
from pathlib import Path

from meterlake.checks import reporting
from meterlake.core.errors import ModelError, suggest
from meterlake.core.results import Outcome
from meterlake.frames import keys as keyset
from meterlake.frames.selection import Selection
from meterlake.models import files, outside, user_models, user_runner
from meterlake.models.session import Session
from meterlake.models.sql_reads import ReadsCache
from meterlake.models.user_models import UserModel
from meterlake.models.user_runner import ModelRunner
from meterlake.pipeline import model_samples, shard_models
from meterlake.pipeline.journal import Journal
from meterlake.pipeline.model_inputs import InputChanges, everywhere, has_outside_changed
from meterlake.pipeline.model_samples import Sampler, sample_check
from meterlake.pipeline.model_tables import ModelTables, is_whole
from meterlake.storage import tables
from meterlake.storage.state import OutsideInputs, UserTable

_LOGS = {tables.CHECKS.name, tables.COMPUTE_LOG.name}
"""The tables that are written after the models are built, and that only checks may therefore read."""


class UserTables(ModelTables):
    def __init__(self, project: Path, journal: Journal, everything: bool) -> None:
        super().__init__(journal, everything)
        transaction = self.transaction
        self.cache = ReadsCache(transaction.state.sql_reads)
        loaded = user_models.load(project, self.cache)
        self.models = [model for model in loaded.models if not model.is_check]
        self.checks = [model for model in loaded.models if model.is_check]
        self.errors = loaded.errors
        self.built = dict(transaction.state.user_tables)
        self.failed = {Path(error.place).stem.lower() for error in self.errors}
        self.outcomes: list[Outcome] = []
        """A warning for each model that was computed whole, because it reads more than its header says."""
        self._header_faults = dict(transaction.state.header_faults)
        known = transaction.state.outside_inputs or {}
        self._outside = {model.place: known.get(model.place, OutsideInputs({})) for model in self.models}
        self._retire_deleted(project)

    def _retire_deleted(self, project: Path) -> None:
        """Empty the tables whose model files are gone."""
        transaction = self.transaction
        paths = files.user_model_paths(project)
        present = {path.stem.lower() for path in paths if "checks" not in path.relative_to(project).parts}
        # A later release may bring a view of a model's name. The model then has to be renamed.
        present -= {view.name for view in transaction.state.views}
        for name in self.built.keys() - present:
            transaction.clear(transaction.tables[name].table)
            transaction.state.retired = sorted({*transaction.state.retired, name})
            del self.built[name]

    def _is_edited(self, model: UserModel) -> bool:
        return model.name not in self.built or self.built[model.name].digest != model.digest

    def _stale(self, inputs: InputChanges, model: UserModel) -> Selection:
        stale = super()._stale(inputs, model)
        if not (len(stale) and is_whole(stale)) and has_outside_changed(self.transaction.state, model):
            self.journal.reason = f"what {model.place} reads outside the lake"
            return everywhere()
        return stale

    def _compute_guarded(self, runner: ModelRunner, stale: Selection) -> None:
        """Compute `stale` in pieces, and then recompute the whole model in one piece if the result may be wrong.

        It may be wrong if a sample contradicts the model's header, or if a file that the model reads changed meanwhile.
        """
        model = runner.model
        if model.digest not in self._header_faults:
            pieces = list(self._pieces(runner.session, model, stale))
            self._compute(runner, pieces, is_whole(stale))
            if is_whole(pieces[0]):
                return
            fault = Sampler(self.transaction, runner).fault_in(pieces, self.journal.rows[model.name])
            # A file that was edited during the build may have given the pieces different values.
            if not outside.has_changed(model.project, self._outside_after(runner, stale)):
                if not fault:
                    return
                self._header_faults[model.digest] = fault
        self._compute(runner, [everywhere()], afresh=True)

    def _outside_after(self, runner: ModelRunner, stale: Selection) -> OutsideInputs:
        """Return the inputs outside the lake that the table depends on, once `stale` has been recomputed.

        These are the inputs that `runner` read, and the files that the remaining rows were computed from.
        """
        kept = {} if is_whole(stale) else self._outside[runner.model.place].files
        return runner.seen._replace(files=runner.seen.files | kept)

    def _compute_on_shards(self, session: Session, model: UserModel) -> bool:
        """Try to compute `model` on each shard. Returns False if the coordinator has to compute it instead."""
        if model.digest in self._header_faults or not shard_models.suits(self.journal, session, model):
            return False
        state = self.transaction.state
        whole = self.everything or self._is_edited(model) or has_outside_changed(state, model)
        if whole:
            self.journal.reason = "rebuild" if self.everything else f"model {model.place}"
        try:
            found = shard_models.compute(self.journal, session, model, state.sql_reads, whole)
        except shard_models.HeaderError as error:
            self._header_faults[model.digest] = error.cause
            return False
        except ModelError:  # The coordinator will raise the same error, unless a worker only lacked project files.
            return False
        seen = {} if whole else dict(self._outside[model.place].files)
        for one in found:
            seen |= one.seen.files
            self.cache.used |= one.reads
        self._outside[model.place] = OutsideInputs(seen)
        session.bind(model.inputs)
        return True

    def _build(self, session: Session, inputs: InputChanges, model: UserModel) -> None:
        transaction = self.transaction
        if not self._compute_on_shards(session, model):
            if not len(stale := self._stale(inputs, model)):
                return
            with closing(ModelRunner(session, model, transaction.calendar)) as runner:
                try:
                    self._compute_guarded(runner, stale)
                finally:  # Record a failed model's inputs too, so that fixing a module or a file counts as an edit.
                    self._outside[model.place] = self._outside_after(runner, stale)
        if fault := self._header_faults.get(model.digest):
            self.outcomes.append(model_samples.outcome(model, fault))
        if self._is_edited(model):
            sql = "" if model.is_python else model.sql
            lineage = user_runner.lineage(session, model, transaction.tables[model.name].table)
            self.built[model.name] = UserTable(
                model.digest, list(model.inputs), model.is_python, sql, lineage, list(model.upstream)
            )
            transaction.state.retired = [name for name in transaction.state.retired if name != model.name]

    def _refuse_unbuildable(self, session: Session, model: UserModel) -> None:
        """Raise if an input failed or does not exist, or if the model's name is taken."""
        retired = self.transaction.state.retired
        known = [*(name for name in session.snapshot.tables if name not in retired), *session.views]
        if broken := self.failed.intersection(model.inputs):
            raise model.error(f"It reads {min(broken)}, which failed", "Correct that one first.")
        if missing := [name for name in model.inputs if name not in known or name in _LOGS]:
            raise model.error(
                f'There is no table "{min(missing)}" that it may read',
                f"{suggest(min(missing), known)}Models read the lake's tables.",
            )
        if model.name not in self.built and self.transaction.is_taken(model.name):
            raise model.error(f"The lake has a table {model.name} of its own", "Rename the file.")

    def _forget_samples(self) -> None:
        """Delete the stored sample checks of the models that were deleted, or were rebuilt from an edited file."""
        transaction = self.transaction
        digests = {name: built.digest for name, built in self.built.items()}
        gone = [name for name, old in transaction.state.user_tables.items() if digests.get(name) != old.digest]
        results = [reporting.StoredResults(sample_check(name) + keyset.SEPARATOR + user_models.LAYER) for name in gone]
        reporting.save(transaction, [], transaction.state.clock, results)

    def build(self) -> list[ModelError]:
        """Bring the table of each user model up to date, and return the errors of the models that failed.

        A failed model keeps its last table, stops only the models that read it, and is tried again by each run.
        """
        transaction = self.transaction
        reason = self.journal.reason
        if self.models:
            with (
                Session(transaction.store, transaction.snapshot()) as session,
                closing(InputChanges(session, self.journal, self.cache)) as inputs,
            ):
                for model in self.models:
                    session.snapshot = transaction.snapshot()
                    self.journal.reason = reason
                    try:
                        self._refuse_unbuildable(session, model)
                        with transaction.attempt(), self.journal.timing(model.name):
                            self._build(session, inputs, model)
                    except ModelError as error:
                        self.errors.append(error)
                        self.failed.add(model.name)
                        # The next build computes the model whole. Until then, only a further edit counts as a change.
                        self._outside |= outside.restamped(model.project, {model.place: self._outside[model.place]})
        self._forget_samples()
        transaction.state.outside_inputs = self._outside
        digests = {model.digest for model in self.models}
        transaction.state.header_faults = {key: fault for key, fault in self._header_faults.items() if key in digests}
        transaction.state.models_saw_pinned = transaction.state.pinned
        # Cache entries that this build did not use are kept, until an edit may have made them obsolete.
        is_edited = self.everything or transaction.differs("user_models_digest")
        transaction.state.sql_reads = self.cache.used if is_edited else transaction.state.sql_reads | self.cache.used
        transaction.state.user_tables = {
            name: facts._replace(digest="") if name in self.failed else facts for name, facts in self.built.items()
        }
        return self.errors
