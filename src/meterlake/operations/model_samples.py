"""Checks the promise in each user model's header, by computing a sample in one piece and comparing the stored rows.

A build cuts a model's inputs to its Scope, Look-back and Look-ahead. A sample lifts those cuts: all at once in a small
lake; in a large one the scope for a short time, and the time for a few keys.
"""

import random
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from meterlake.checks import reporting
from meterlake.core.clock import GRIDS, show
from meterlake.core.errors import ModelError
from meterlake.core.results import Outcome
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.models import time_series, user_models, user_runner
from meterlake.models.session import Session
from meterlake.models.sql_reads import ReadsCache
from meterlake.models.user_models import UserModel
from meterlake.pipeline.model_inputs import EVERY_KEY, everywhere, has_every_key, is_volatile
from meterlake.pipeline.user_tables import sample_check
from meterlake.pipeline.writer import Writer
from meterlake.storage import parquet, tables
from meterlake.storage.catalog import identifier
from meterlake.storage.schema import Column, Row, Table
from meterlake.storage.transaction import Transaction

SAMPLE_ROWS = 1_000_000
"""About how many input rows one sample reads, which takes a second or so. A model has at most four samples."""
TOLERANCE = 1e-9
"""Sums taken in another order differ by less than this share of the value, or of the column's usual value."""
NOISE = 1e-7
"""What is left when large sums cancel, in a column that has no usual value to go by."""
_REMEDY = (
    "Remedy: raise Look-back or Look-ahead in its header, or widen Scope, and run again; "
    "with no header it is always computed whole"
)


class Sample(NamedTuple):
    compared: Selection
    margin: int = 0
    """How much further than the header says the inputs reach, on each side."""


class Difference(NamedTuple):
    rows: int
    time: int
    """Of the first row that differs."""
    detail: str


def _agrees(column: Column, decimals: list[int]) -> str:
    """An SQL condition. A sum at the edge between two rounded values may fall to either, depending on its order."""
    old, new = (f"{side}.{identifier(column.name)}" for side in ("stored", "fresh"))
    ways = [f"{old} IS NOT DISTINCT FROM {new}"]
    if column.type == "money":
        ways.append(f"abs({old} - {new}) <= 0.01")
    if column.type == "double":
        usual = f"(SELECT median(abs({new})) FROM fresh WHERE isfinite({new}))"
        slack = f"{TOLERANCE} * greatest(abs({old}), abs({new}), {usual}) + {NOISE}"
        steps = [f"abs({old} - {new}) <= {slack}"]
        steps += [f"abs(abs({old} - {new}) - {10.0**-digits}) <= {slack}" for digits in decimals]
        ways.append(f"(isfinite({old} - {new}) AND ({' OR '.join(steps)}))")
    return f"coalesce({' OR '.join(ways)}, false)"


def _in_words(found: Row, table: Table, key: list[str], zone: str) -> str:
    stored, fresh = found["stored"], found["fresh"]
    subject = "/".join(str((stored or fresh)[name]) for name in key)
    place = f"{subject} at {show(found['time'], zone)}".strip()
    if not stored or not fresh:
        return f"the row {place} is {'stored, but should not be' if stored else 'missing'}"
    name = table.columns[found["agrees"].index(False)].name
    old, new = ("NULL" if row[name] is None else row[name] for row in (stored, fresh))
    return f"the row {place} has {name} {old}, but should have {new}"


class _Sampler:
    def __init__(self, transaction: Transaction, session: Session, model: UserModel) -> None:
        self.transaction = transaction
        self.session = session
        self.model = model
        self.table = transaction.tables[model.name].table
        self.chance = random.Random(transaction.base.version)

    def _stored(self, selection: Selection, columns: list[str] | None = None) -> Rows:
        table_files = self.transaction.files(self.table)
        if not has_every_key(selection):
            return table_files.read(selection, columns)
        parts = [table_files.empty() if columns is None else table_files.empty().select(columns)]
        for file in table_files.only_between(selection).files:
            parts.append(_at_times(table_files.read_file(file, columns), selection))
        return Rows.merge(parts)

    def _around(self, instant: int, keys: list[str], length: float) -> Sample:
        """Inputs of about this length of time, of which the middle half is compared."""
        quarter = max(int(length / 4), 1)
        window = Selection.whole(keys, instant - quarter, instant + quarter)
        grain = self.model.grain
        return Sample(self.transaction.calendar.align(grain, window), max(quarter, GRIDS[grain]))

    def _samples(self) -> Iterator[Sample]:
        """Around the newest rows, and where the last check found a fault or else at a random time."""
        held = [file for stored in time_series.behind(self.session, self.model.inputs) for file in stored.files]
        rows = sum(file.rows for file in held)
        if rows <= SAMPLE_ROWS:
            yield Sample(everywhere())
            return
        first, last = min(file.first_time for file in held), max(file.last_time for file in held)
        length = (last - first) * SAMPLE_ROWS / rows
        # Going by the rows of the files passes over years in which the lake has next to nothing.
        (file,) = self.chance.choices(held, [file.rows for file in held])
        anywhere = self.chance.randint(file.first_time, file.last_time)
        for instant in (self.transaction.state.sample_faults.get(self.model.name, anywhere), last):
            across_keys = self._around(instant, [EVERY_KEY], length)
            yield across_keys
            if self.model.scope and (keys := self._stored(across_keys.compared, []).compact().keys.to_pylist()):
                count = max(len(keys) * SAMPLE_ROWS // rows, 1)
                start = self.chance.randint(0, len(keys) - count)
                # Neighbours in the order of the files, so that most of each file can be skipped.
                yield self._around(instant, keys[start : start + count], 2 * length * len(keys) / count)

    def _compare(self, sample: Sample) -> Difference | None:
        model, table, calendar = self.model, self.table, self.transaction.calendar
        wider = replace(model, look_back=model.look_back + sample.margin, look_ahead=model.look_ahead + sample.margin)
        fresh_table, fresh = user_runner.run(self.session, wider, sample.compared, calendar)
        if fresh_table.layout != table.layout:
            return Difference(1, int(sample.compared.begin[0]), "it has other columns")
        fresh = _at_times(fresh, sample.compared) if has_every_key(sample.compared) else fresh.within(sample.compared)
        assert table.time
        for name, rows in (("stored", self._stored(sample.compared)), ("fresh", fresh)):
            self.session.connection.register(name, parquet.to_arrow(table, parquet.conform(table, rows), calendar))
        time = identifier(table.time.name)
        key = [column.name for column in (*table.key, *table.columns) if column.name in model.key]
        same_row = [f"stored.{name} IS NOT DISTINCT FROM fresh.{name}" for name in (time, *map(identifier, key))]
        agrees = ", ".join([*(_agrees(column, model.reads.decimals) for column in table.columns), "true"])
        # `_stored` and `_fresh` are whole rows, under names that no column of a model can have.
        found = self.session.rows(f"""
            SELECT count(*) OVER () AS rows, * FROM (
                SELECT epoch_us(coalesce(stored.{time}, fresh.{time})) AS time, [{agrees}] AS agrees,
                    stored._stored AS stored, fresh._fresh AS fresh
                FROM (SELECT *, _stored FROM stored AS _stored) AS stored
                FULL JOIN (SELECT *, _fresh FROM fresh AS _fresh) AS fresh ON {" AND ".join(same_row)}
            ) AS pair
            WHERE pair.stored IS NULL OR pair.fresh IS NULL OR list_contains(agrees, false) ORDER BY time LIMIT 1""")
        if not found:
            return None
        return Difference(found[0]["rows"], found[0]["time"], _in_words(found[0], table, key, calendar.zone))

    def first_difference(self) -> Difference | None:
        try:
            return next(filter(None, map(self._compare, self._samples())), None)
        except ModelError as error:
            return Difference(1, self.transaction.state.clock, error.cause.strip())


def _at_times(rows: Rows, window: Selection) -> Rows:
    return rows.take((rows.time >= window.begin[0]) & (rows.time < window.end[0]))


def check(writer: Writer) -> None:
    """Add a result for each model that is built piece by piece. Call it after a build, when the models are current."""
    with writer.transaction(bring_up_to_date=False) as transaction:
        state = transaction.state
        if not state.user_tables or state.all_waiting or transaction.tables[tables.PENDING.name].rows:
            return  # While a failed check holds figures back, the models lag behind the readings.
        outcomes, faults = [], {}
        for model in user_models.load(writer.settings.folder, ReadsCache(state.sql_reads)).models:
            built = state.user_tables.get(model.name)
            if model.is_check or not model.time or not built or built.digest != model.digest:
                continue
            with Session(transaction.store, transaction.base) as session:
                if is_volatile(session, model):
                    continue
                found = _Sampler(transaction, session, model).first_difference()
            outcome = Outcome(sample_check(model.name), user_models.LAYER, None, True)
            if found:
                faults[model.name] = found.time
                detail = f"{model.place} gives other rows when it is computed whole: {found.detail}. {_REMEDY}"
                outcome = outcome._replace(failing_rows=found.rows, detail=detail)
            outcomes.append(outcome)
        state.sample_faults = faults
        writer.result.checks += outcomes
        reporting.save(transaction, outcomes, writer.now)
        writer.publish(transaction)
