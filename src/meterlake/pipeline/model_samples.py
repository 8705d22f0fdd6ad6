"""Tests whether a user model reads only what its header declares, by running it on samples and comparing the rows.

A build limits a model's inputs to the header's Scope, Look-back and Look-ahead. If the header is true, wider inputs
give the same rows. In a small lake, the sample is all of the inputs. In a large lake, one sample has all keys over a
short time, and another has a few keys over a long time.
"""

import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from meterlake.core.clock import GRIDS, MINUTE, show
from meterlake.core.errors import ModelError
from meterlake.core.results import Outcome
from meterlake.frames import keys as keyset
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.models import time_series, user_models
from meterlake.models.user_models import UserModel
from meterlake.models.user_runner import Among, ModelRunner
from meterlake.pipeline.model_inputs import EVERY_KEY, everywhere, has_every_key
from meterlake.storage import parquet
from meterlake.storage.schema import Column, Row, Table
from meterlake.storage.transaction import Transaction
from meterlake.storage.views.catalog import identifier

SAMPLE_ROWS = 1_000_000
"""About how many input rows the largest sample reads, which takes a second or so."""
SMALL_SAMPLE_ROWS = 100_000
"""About how many input rows a small build's sample reads. Planning its queries takes as long as reading these."""
FEWEST_KEYS = 4
"""A sample of some keys has at least this many, since a model may leave some out."""
TOLERANCE = 1e-9
"""Sums taken in another order differ by less than this share of the value, or of the column's usual value."""
NOISE = 1e-7
"""An absolute tolerance for the rounding error left when large sums cancel, in a column of values near zero."""


class Sample(NamedTuple):
    compared: Selection
    margin: int = 0
    """How much further than the header says the inputs reach, on each side."""


def _agrees(column: Column, decimals: list[int]) -> str:
    """Return an SQL condition that is true if the stored and the fresh value of `column` agree.

    Values that the model rounds to one of `decimals` may differ by one in the last digit, because a sum halfway between
    two rounded values can go either way, depending on the order of its terms.
    """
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
        return f"the row {place} is there or not, depending on how its inputs are cut"
    name = table.columns[found["agrees"].index(False)].name
    old, new = ("NULL" if row[name] is None else row[name] for row in (stored, fresh))
    return f"the row {place} has {name} {old} or {new}, depending on how its inputs are cut"


def _at_times(rows: Rows, window: Selection) -> Rows:
    return rows.take((rows.time >= window.begin[0]) & (rows.time < window.end[0]))


def sample_check(model: str) -> str:
    """The name of the check that says whether a model keeps the promise in its header."""
    return f"sample_of_{model}"


def outcome(model: UserModel, fault: str, is_published: bool = False) -> Outcome:
    """Return the outcome of the model's `sample_check`, which passes if `fault` is empty.

    A failure is blocking only if `is_published` says that the wrong rows have been published.
    """
    if not fault:
        return Outcome(sample_check(model.name), user_models.LAYER, None, True)
    state = "The next run computes it whole" if is_published else "It is computed whole, which is right but slower"
    detail = (
        f"{model.place} reads more than its header says: {fault}. {state}. "
        "Remedy: raise Look-back or Look-ahead in its header, widen Scope, or leave the header out"
    )
    return Outcome(sample_check(model.name), user_models.LAYER, None, is_published, 1, detail)


class Sampler:
    """Compares a model's rows in the transaction with the rows that the model gives on wider inputs."""

    def __init__(self, transaction: Transaction, runner: ModelRunner) -> None:
        self.transaction = transaction
        self.runner = runner
        self.model = runner.model
        self.table = transaction.tables[self.model.name].table
        self.chance = random.Random(transaction.base.version)
        self.inputs = time_series.behind(runner.session, self.model.inputs)
        self.files = [file for stored in self.inputs for file in stored.files]
        self.rows = sum(file.rows for file in self.files)
        self.first = min((file.first_time for file in self.files), default=0)
        self.last = max((file.last_time for file in self.files), default=0)
        self.span = self.last - self.first + 1

    def _stored(self, selection: Selection, columns: list[str] | None = None) -> Rows:
        table_files = self.transaction.files(self.table)
        if not has_every_key(selection):
            return table_files.read(selection, columns)
        parts = [table_files.empty() if columns is None else table_files.empty().select(columns)]
        for file in table_files.only_between(selection).files:
            parts.append(_at_times(table_files.read_file(file, columns), selection))
        return Rows.merge(parts)

    def _fresh(self, sample: Sample, among: Among | None = None) -> Rows:
        table, rows = self.runner.run(sample.compared, sample.margin, among)
        if table.layout != self.table.layout:
            raise self.model.error("it gives other columns")
        return _at_times(rows, sample.compared) if has_every_key(sample.compared) else rows.within(sample.compared)

    def _difference(self, stored: Rows, fresh: Rows) -> str:
        """Describe the first row that differs between `stored` and `fresh`, or return "" if none does."""
        model, table, session = self.model, self.table, self.runner.session
        calendar = self.transaction.calendar
        assert table.time
        sides = {
            name: parquet.to_arrow(table, parquet.conform(table, rows), calendar)
            for name, rows in (("stored", stored), ("fresh", fresh))
        }
        if sides["stored"].equals(sides["fresh"]):  # The usual case, and much quicker to find.
            return ""
        for name, rows in sides.items():
            session.connection.register(name, rows)
        time = identifier(table.time.name)
        key = [column.name for column in (*table.key, *table.columns) if column.name in model.key]
        same_row = [f"stored.{name} IS NOT DISTINCT FROM fresh.{name}" for name in (time, *map(identifier, key))]
        agrees = ", ".join([*(_agrees(column, model.reads.decimals) for column in table.columns), "true"])
        # `_stored` and `_fresh` are whole rows, under names that no column of a model can have.
        found = session.rows(f"""
            SELECT * FROM (
                SELECT epoch_us(coalesce(stored.{time}, fresh.{time})) AS time, [{agrees}] AS agrees,
                    stored._stored AS stored, fresh._fresh AS fresh
                FROM (SELECT *, _stored FROM stored AS _stored) AS stored
                FULL JOIN (SELECT *, _fresh FROM fresh AS _fresh) AS fresh ON {" AND ".join(same_row)}
            ) AS pair
            WHERE pair.stored IS NULL OR pair.fresh IS NULL OR list_contains(agrees, false) ORDER BY time LIMIT 1""")
        for name in sides:  # A later model may read a table of that name.
            session.connection.unregister(name)
        return _in_words(found[0], table, key, calendar.zone) if found else ""

    def _against_stored(self, sample: Sample) -> str:
        return self._difference(self._stored(sample.compared), self._fresh(sample))

    def _around(self, instant: int, keys: list[str], length: float) -> Sample:
        """Return a sample of `keys` that reads about `length` of time around `instant` and compares its middle half."""
        quarter = max(int(length / 4), 1)
        window = Selection.whole(keys, instant - quarter, instant + quarter)
        grain = self.model.grain
        return Sample(self.transaction.calendar.align(grain, window), max(quarter, GRIDS[grain]))

    def _neighbours(self, keys: Sequence[str], count: int) -> list[str]:
        """Choose `count` consecutive `keys` at random. They are stored together, so a read skips most of a file."""
        start = self.chance.randint(0, max(len(keys) - count, 0))
        return list(keys[start : start + count])

    def _some_keys(self, keys: list[str], changed: list[str], share: float) -> list[str]:
        """Choose about this `share` of `keys`, and up to as many again of the `changed` keys."""
        count = max(int(len(keys) * share), FEWEST_KEYS)
        return sorted({*self._neighbours(keys, count), *self._neighbours(changed, count)})

    def _cut_in_two(self, instant: int, budget: int) -> str:
        """Compare one run of the model over a long time with two runs on either side of `instant`, as `_difference`.

        All three runs read only a few keys of the largest input. This tests Look-back and Look-ahead where a single key
        of the model's scope has too many rows for a long sample.
        """
        largest = max(self.inputs, key=lambda stored: stored.rows)
        (file,) = self.chance.choices(largest.files, [file.rows for file in largest.files])
        keys = self.transaction.files(largest.table).read_file(file, []).compact().keys.to_pylist()
        time_per_row = (file.last_time - file.first_time + GRIDS.get(largest.table.grid or "", MINUTE)) / file.rows
        length_of_one_key = budget * time_per_row * len(keys)
        chosen = self._neighbours(keys, max(int(length_of_one_key / self.span), FEWEST_KEYS))
        among = Among(tuple(column.name for column in largest.table.key), keyset.encode(chosen)[0])
        grain = self.model.grain
        length = min(length_of_one_key / len(chosen), self.span) + GRIDS[grain]
        earliest = self.first + self.model.look_back + GRIDS[grain]  # An earlier cut would leave out no row.
        middle = self.transaction.calendar.start(grain, min(max(instant, earliest), self.last))
        window = self._around(middle, [EVERY_KEY], 4 * length).compared
        halves = (window.clip(window.begin[0], middle), window.clip(middle, window.end[0]))
        try:
            parts = Rows.merge([self._fresh(Sample(half), among) for half in halves])
            return self._difference(parts, self._fresh(Sample(window), among))
        except ModelError:  # The header does not promise that the model can do without the other keys.
            return ""

    def _differences(self, instant: int, changed: list[str], budget: int) -> Iterator[str]:
        """Yield the `_difference` of each sample around `instant`. If `changed` is empty, the first has every key."""
        model, share = self.model, budget / self.rows
        length = self.span * share
        across = self._around(instant, [EVERY_KEY], length)
        keys = self._stored(across.compared, []).compact().keys.to_pylist() if model.scope else []
        shortest = 4 * GRIDS[model.grain] + model.look_back + model.look_ahead
        if changed and length < shortest:
            across = self._around(instant, self._some_keys(keys, changed, length / shortest), length)
        yield self._against_stored(across)
        if few := self._some_keys(keys, changed, share):
            length *= max(len(keys), len(few)) / len(few)
            yield self._against_stored(self._around(instant, few, 2 * length))
        if not few or (length < self.span / 2 and len(model.scope) < max(len(one.table.key) for one in self.inputs)):
            yield self._cut_in_two(instant, budget)

    def _first_fault(self, instants: list[int], changed: list[str], budget: int) -> str:
        try:
            if self.rows <= budget:
                return self._against_stored(Sample(everywhere()))
            found = (fault for instant in instants for fault in self._differences(instant, changed, budget))
            return next(filter(None, found), "")
        except ModelError as error:
            return error.cause.strip()

    def fault_in(self, pieces: list[Selection], rows_built: int) -> str:
        """Sample around the start of one of the `pieces` that were built. Describes a wrong row, or returns "".

        The size of the samples grows with `rows_built`.
        """
        piece = self.chance.choice(pieces[1:] or pieces)
        instant = min(max(int(self.chance.choice(piece.begin)), self.first), self.last)
        changed = [] if has_every_key(piece) else piece.compact().keys.to_pylist()
        read = self.rows * rows_built / max(self.transaction.tables[self.model.name].rows, 1)
        return self._first_fault([instant], changed, int(min(max(read, SMALL_SAMPLE_ROWS), SAMPLE_ROWS)))

    def fault_of_one_key(self) -> str:
        """Run the model on one random key alone. Describes a row that differs from the stored one, or returns ""."""
        if not (files := self.transaction.tables[self.model.name].files):
            return ""
        rows = self.transaction.files(self.table).read_file(self.chance.choice(files), [])
        at = self.chance.randrange(len(rows))
        key = rows.keys[int(rows.code[at])].as_py()
        return self._against_stored(self._around(int(rows.time[at]), [key], 4 * GRIDS[self.model.grain]))

    def fault_anywhere(self) -> str:
        """Sample at a random time and among the newest rows. Describes a wrong row, or returns ""."""
        # Weighting the files by their rows avoids sampling years in which the lake has almost no data.
        chosen = self.chance.choices(self.files, [file.rows for file in self.files]) if self.rows else []
        instants = [self.chance.randint(file.first_time, file.last_time) for file in chosen]
        return self._first_fault([*instants, self.last], [], SAMPLE_ROWS)
