"""Finds where a build has changed the inputs of the user's models."""

from collections.abc import Iterable

import numpy as np

from meterlake.core.clock import FOREVER, NEVER, to_duration
from meterlake.frames import keys as keyset
from meterlake.frames.changes import selection as as_selection
from meterlake.frames.keys import Keys
from meterlake.frames.selection import Selection
from meterlake.models import outside, sql_reads, time_series
from meterlake.models.session import Session
from meterlake.models.sql_reads import ReadsCache
from meterlake.models.user_models import UserModel
from meterlake.pipeline.journal import Journal, has_unlisted
from meterlake.storage import tables
from meterlake.storage.state import LakeState
from meterlake.storage.views import catalog
from meterlake.storage.views.catalog import identifier

EVERY_KEY = ""
"""In a selection over a model's scope, this key stands for all keys."""
_WRITTEN_LATER = {table.name for table in (tables.CHECKS, tables.COMPUTE_LOG, tables.PENDING, tables.EXPORTS)}
"""The tables that are written after the models are built, so that a build never sees them as changed inputs."""
_WRITTEN_ON_CLOSING = {tables.ISSUED.name, tables.ISSUED_INVOICES.name, tables.CLOSED_PERIODS.name}
_FEW_KEYS = 5_000
Scope = tuple[str, ...]


def everywhere() -> Selection:
    return Selection.whole([EVERY_KEY])


def nowhere() -> Selection:
    return Selection.whole([])


def for_every_key(selection: Selection) -> Selection:
    return Selection.whole([EVERY_KEY] * len(selection), selection.begin, selection.end)


def for_keys(selection: Selection, keys: Keys) -> Selection:
    """Give each of `keys` the windows of `selection`, whose only key is `EVERY_KEY`."""
    code = np.repeat(np.arange(len(keys)), len(selection))
    return Selection.of(keys, code, np.tile(selection.begin, len(keys)), np.tile(selection.end, len(keys)))


def has_every_key(selection: Selection) -> bool:
    return bool(selection.keys[0].as_py() == EVERY_KEY)


def unmixed(selection: Selection) -> list[Selection]:
    """Split `selection` into parts that each have either only `EVERY_KEY` or only named keys.

    Named keys keep their own windows up to the time when `EVERY_KEY`, or more than `_FEW_KEYS` keys, are selected. So
    an old change to a few keys does not make every key stale at that time.
    """
    if not has_every_key(selection):
        return [selection]
    since = min(int(selection.begin[0]), selection.after_few(_FEW_KEYS))
    parts = selection.clip(NEVER, since).compact(), for_every_key(selection.clip(since, FOREVER))
    return [part for part in parts if len(part)]


def is_volatile(session: Session, model: UserModel) -> bool:
    """Whether a model's result may change although no build changed its inputs, as with now()."""
    reads_late = _WRITTEN_LATER & session.stored_behind(model.inputs)
    return bool(reads_late or sql_reads.VOLATILE.intersection(model.reads.functions))


def has_outside_changed(state: LakeState, model: UserModel) -> bool:
    """Whether anything that `model` read outside the lake has changed since it was built, or may have."""
    known = (state.outside_inputs or {}).get(model.place)
    return known is None or bool(known.unwatched) or outside.has_changed(model.project, known)


def _on_scope(touched: Selection, key: tuple[str, ...], scope: Scope) -> Selection:
    """Shorten the keys of `touched`, whose columns are `key`, to the columns of a model's `scope`.

    The result has `EVERY_KEY` if the keys do not begin with those columns, or are not all listed.
    """
    if not scope or key[: len(scope)] != scope or has_unlisted(touched):
        return for_every_key(touched)
    keys, code = keyset.encode(keyset.join(*keyset.split(touched.keys, len(key))[: len(scope)]))
    return Selection.of(keys, code[touched.code], touched.begin, touched.end)


def _fingerprints(session: Session, name: str, used: list[str] | None, scope: Scope) -> set[tuple[str, int]]:
    """For each key of the scope, a hash of the used columns of an input's rows."""
    session.bind([name])
    columns = [column.lower() for column in session.connection.sql(f"FROM {identifier(name)}").columns]
    hashed = ", ".join(["1", *(identifier(column) for column in columns if used is None or column in used)])
    parts = ", ".join(map(identifier, scope)) if scope and set(scope) <= set(columns) else "''"
    query = (
        f"SELECT concat_ws(?, {parts}), sum(hash(CAST(row({hashed}) AS VARCHAR))) FROM {identifier(name)} GROUP BY 1"
    )
    return set(session.connection.execute(query, [keyset.SEPARATOR]).fetchall())


class InputChanges:
    """Compares the lake in `session`, which follows the transaction, with the published one."""

    def __init__(self, session: Session, journal: Journal, cache: ReadsCache) -> None:
        self.transaction = transaction = journal.transaction
        self.session = session
        self.journal = journal
        self.cache = cache
        self._macros = catalog.macros(session.snapshot)
        before = catalog.macros(transaction.base)
        self._changed_macros = {name for name, statement in self._macros.items() if before.get(name) != statement}
        self._published: Session | None = None

    def close(self) -> None:
        if self._published:
            self._published.close()

    def of_model(self, model: UserModel) -> Selection:
        """The keys of the model's scope, and the times, at which anything that it reads has changed."""
        if is_volatile(self.session, model) or self._calls_changed_macro(model.reads.functions):
            return everywhere()
        if model.table and "periods" in model.header:
            return everywhere() if self._changed_in_periods(model) else nowhere()
        changes = (self._of_input(name, used, model.scope) for name, used in model.reads.tables.items())
        changed = Selection.union(changes)
        changed = (
            changed if model.until == FOREVER else changed.clip(NEVER, model.until) | self._newly_ended(model)
        ).compact()
        return everywhere() if len(changed) and not model.time else changed

    def _changed_in_periods(self, model: UserModel) -> bool:
        """Whether an input of `model` changed within a key's period, or in the lead-in before that period.

        The model is a built-in one that reads nothing outside those times. Its `Periods` header names the table that
        has each key's time_begin and time_end.
        """
        table = self.transaction.tables[model.header["periods"]].table
        rows = self.transaction.files(table).read(None, ["time_begin", "time_end"])
        begin, end = (rows.columns[name].cast("int64").to_numpy() for name in ("time_begin", "time_end"))
        lead_in = to_duration(model.header.get("lead-in", 0))
        periods = Selection.of(rows.keys, rows.code, begin - lead_in, end).clip(NEVER, model.until)
        scope = tuple(column.name for column in table.key)
        changes = [self._newly_ended(model)]
        for name, used in model.reads.tables.items():
            changes.append(self._of_input(name, used, scope))
            if len(changes[-1]) and not time_series.of(self.session, name):
                return True
        return any(len(changed & (periods | for_every_key(periods))) for changed in changes)

    def _newly_ended(self, model: UserModel) -> Selection:
        """Select the days with figures that have ended since the last build, for a model that reads only ended days."""
        before = self.transaction.base.state.analytics_until
        held = [file for stored in time_series.behind(self.session, model.inputs) for file in stored.files]
        if before == model.until or not held:
            return nowhere()
        first, last = min(file.first_time for file in held), max(file.last_time for file in held)
        return everywhere().clip(*sorted((before, model.until))).clip(first, last + 1)

    def _calls_changed_macro(self, functions: Iterable[str]) -> bool:
        """Whether any of `functions` is a macro whose definition has changed, or calls one that has.

        For example, the definition of lake_clock() changes whenever the clock moves.
        """
        called = set(functions) & self._macros.keys()
        if called & self._changed_macros:
            return True
        shared = called & self.transaction.state.macros.keys()
        return any(self._calls_changed_macro(set(self.cache.calls(self._macros[name])) - {name}) for name in shared)

    def _of_input(self, name: str, used: list[str] | None, scope: Scope) -> Selection:
        """Select where the table or view `name` changed. `used` lists the columns that matter, or is None for all."""
        if name in self.session.views:
            return self._of_view(name, used, scope)
        transaction = self.transaction
        if name in _WRITTEN_ON_CLOSING and transaction.base.state.models_lag:
            return everywhere()
        is_spread_anew = len(self.journal.touched[name]) and any(name == one.name for one in transaction.state.spreads)
        if not transaction.has_changed(name) and not is_spread_anew:
            return nowhere()
        table, published = transaction.tables[name].table, transaction.base.tables.get(name)
        if not published or published.table.layout != table.layout or name in transaction.base.state.retired:
            return everywhere()
        if not time_series.of(self.session, name):
            return everywhere() if table.time else self._compared(name, used, scope)
        touched = as_selection(self.journal.changes) if name in time_series.READINGS else self.journal.touched[name]
        if not len(touched):
            has_same_rows = len(self.journal.recomputed[name]) > 0
            return nowhere() if has_same_rows else everywhere()
        if table.grid:
            touched = transaction.calendar.align(table.grid, touched)
        return _on_scope(touched, tuple(column.name for column in table.key), scope)

    def _of_view(self, name: str, used: list[str] | None, scope: Scope) -> Selection:
        session, view = self.session, self.session.views[name]
        if view not in self.transaction.base.state.views:
            return everywhere()
        reads = self.cache.of_built_in(view.sql)
        if series := time_series.of(session, name):
            assert series.grid
            # An input with no stored table behind it is a calendar, whose periods never move.
            inputs = (read for read in view.inputs if session.stored_behind([read]))
            changed = Selection.union(self._of_input(read, reads.tables.get(read), scope) for read in inputs)
            return self.transaction.calendar.align(series.grid, changed)
        stored = [session.snapshot.tables[read].table for read in session.stored_behind([name])]
        if not self._calls_changed_macro(reads.functions) and not any(
            len(self._of_input(read, reads.tables.get(read), ())) for read in view.inputs
        ):
            return nowhere()
        return everywhere() if any(table.time for table in stored) else self._compared(name, used, scope)

    def _compared(self, name: str, used: list[str] | None, scope: Scope) -> Selection:
        """Select the keys whose rows in `name` differ from the published ones.

        This reads both versions whole, so it is for small inputs without a time column, such as `points`.
        """
        self._published = self._published or Session(self.transaction.store, self.transaction.base)
        before, after = (_fingerprints(session, name, used, scope) for session in (self._published, self.session))
        return Selection.whole(sorted({key for key, _ in before ^ after}))
