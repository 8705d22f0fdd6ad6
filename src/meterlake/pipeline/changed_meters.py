"""Speeds up a check with `Scope: point` by running it on only the few meters that a build changed.

The failing rows of all other meters are the same as before. So if the check passed before, the failing rows of the
changed meters are its whole new result. If it failed, and the changed meters give the same rows as before, its stored
result still holds.
"""

import datetime as dt
from collections.abc import Iterable, Sequence
from dataclasses import replace

from meterlake.checks import reporting
from meterlake.core.results import Outcome
from meterlake.frames import keys as keyset
from meterlake.frames.compare import differing
from meterlake.frames.selection import Selection
from meterlake.models.library import Model
from meterlake.models.session import Session
from meterlake.models.shard_queries import ShardQueries
from meterlake.pipeline.journal import Journal, has_unlisted
from meterlake.storage import tables
from meterlake.storage.log import Snapshot
from meterlake.storage.transaction import Transaction

FEW_POINTS = 0.01
"""If at most this share of the points has changed, a check of single points may look at those alone."""
MOST_COMPARED_ROWS = 500_000
"""A table that the journal does not follow is compared with the published one, if no more rows were rewritten."""


class ChangedMeters:
    """Finds the meters that a build changed. It caches them by table, so make a new one after the tables change."""

    def __init__(self, transaction: Transaction, journal: Journal, on_shards: ShardQueries) -> None:
        self.transaction, self.journal, self.on_shards = transaction, journal, on_shards
        self._by_table: dict[str, Selection | None] = {}

    def behind(self, stored: Iterable[str]) -> list[str]:
        """Return the ids of the meters whose rows changed in the `stored` tables or in `reception_1d`.

        The list is empty if a check cannot be limited to those meters: too many points changed, or something else did,
        such as the registry or the date.
        """
        transaction, before = self.transaction, self.transaction.base.state
        if not before.settled or transaction.differs("point_count", "registry_digest", "views", "macros"):
            return []
        is_new_day = transaction.calendar.day_start(before.clock) != transaction.calendar.day_start(
            transaction.state.clock
        )
        if is_new_day or transaction.differs("completeness", "completeness_blocks"):
            return []
        most = FEW_POINTS * transaction.tables[tables.POINT_ACTIVITY.name].rows
        points = Selection.whole([])
        for name in (tables.RECEPTION.name, *sorted(stored)):
            if name not in self._by_table:
                self._by_table[name] = self._changed_points(name)
            if (
                (changed := self._by_table[name]) is None
                or len(changed) > most
                or len(points := points | changed) > most
            ):
                return []
        return keyset.split(points.compact().keys, len(tables.POINT))[1].unique().to_pylist() if len(points) else []

    def _changed_points(self, name: str) -> Selection | None:
        """Select the points whose rows changed in the table `name`, or return None if they cannot be listed."""
        transaction, touched = self.transaction, self.journal.touched[name]
        if not len(touched) and not transaction.has_changed(name):
            return touched
        now, published = transaction.tables[name], transaction.base.tables.get(name)
        if not published or published.table != now.table or now.table.key != tables.POINT:
            return None
        if has_unlisted(touched):
            return None
        if len(touched):
            return Selection.of(touched.keys, touched.code)
        shared = set(now.files) & set(published.files)
        old, new = (
            replace(side, files=[file for file in side.files if file not in shared])
            for side in (transaction.published(now.table), transaction.files(now.table))
        )
        if sum(file.rows for file in (*old.files, *new.files)) > MOST_COMPARED_ROWS:
            return None
        rows = differing(old.read(), new.read(), [column.name for column in now.table.columns])
        return Selection.of(rows.keys, rows.code)

    def run(self, session: Session, check: Model, days: Sequence[dt.date], blocking: bool) -> list[Outcome]:
        """Return the same outcomes as `reporting.run`, from only the changed meters where that is enough.

        The stored results of `check` must be up to date with the published lake.
        """
        is_idle = reporting.has_nothing_to_check(session, check) or (check.says("daily") and not days)
        if not is_idle and (found := self._on_few(session, check, days, blocking)):
            return found
        return reporting.run(session, check, days, blocking, self.on_shards)

    def _on_few(self, session: Session, check: Model, days: Sequence[dt.date], blocking: bool) -> list[Outcome]:
        """Run `check` on the changed meters alone. Returns no outcomes if it has to run on all meters instead."""
        if not (meters := self.behind(session.stored_behind(check.inputs))):
            return []
        stored = reporting.stored(self.transaction, check)
        wanted: Sequence[dt.date | None] = days if check.says("daily") else [None]
        if not stored.keys() >= set(wanted):
            return []

        def on(snapshot: Snapshot) -> dict[dt.date | None, Outcome]:
            with Session(session.store, snapshot, meters=meters) as few:
                return {outcome.day: outcome for outcome in reporting.run(few, check, days, blocking)}

        new = on(session.snapshot)
        if failed := [day for day in wanted if not stored[day].passed]:
            old = on(self.transaction.base)
            # An outcome shows all of its rows only if they are few.
            if any(old[day] != new[day] or new[day].failing_rows > reporting.KEPT_EXAMPLES for day in failed):
                return []
        return [new[day] if stored[day].passed else stored[day] for day in wanted]
