"""Shards: ranges of meters, each of which owns its points' rows in every table.

No file of such a table holds rows of two shards. A worker can therefore be given one shard as if it were the whole
lake, and hand back only a list of files and a small result. A lake with few points is one shard, and its steps run on
the transaction itself.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from meterlake.core.clock import GRIDS
from meterlake.core.progress import counted
from meterlake.frames import keys as keyset
from meterlake.frames.keys import SEPARATOR, Keys
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.frames.work_units import OneWorker, Workers
from meterlake.storage import tables
from meterlake.storage.log import Snapshot, Stored
from meterlake.storage.schema import DataFile, Table
from meterlake.storage.table_files import TableFiles
from meterlake.storage.transaction import Transaction
from meterlake.storage.views import catalog

SHARD_POINTS = 100_000
"""A shard that has grown past twice this many points is cut into shards of about this many."""
_SAMPLES = 100
"""How many keys `sample` takes from a shard of `SHARD_POINTS` points, to choose where shards are cut."""
_OF_FORMULAS = {
    tables.figures(layer, grid).name for layer in tables.LAYER_KEYS if layer != "servicedata" for grid in GRIDS
}

Item = TypeVar("Item")
Result = TypeVar("Result")
Keyed = TypeVar("Keyed", Rows, Selection)


class Shard(Transaction):
    """One shard's view of a transaction. In a table not keyed by meter, a shard may add rows but not remove any."""

    def __init__(self, whole: Transaction, number: int, base: Snapshot, own: Snapshot, workers: Workers) -> None:
        super().__init__(whole.store, base, whole.calendar.zone, workers)
        self.tables, self.state, self._whole_span = own.tables, own.state, own.whole_span
        self.damaged = whole.damaged
        self.number = number

    def snapshot(self, published_at: int = 0) -> Snapshot:
        return replace(super().snapshot(published_at), whole_span=self._whole_span)

    def owns(self, table: Table) -> bool:
        return table.is_by_meter


class _Outcome(NamedTuple, Generic[Result]):
    """What a worker returns from one shard: the step's result, the changed tables and the paths that it wrote."""

    result: Result
    tables: dict[str, Stored]
    """The tables that the step changed. A table that the shard does not own lists only the added files."""
    written: set[str]


def count(transaction: Transaction) -> int:
    """Return the number of shards."""
    return len(transaction.state.shard_bounds) + 1


def number_of(transaction: Transaction, key: str) -> int:
    return bisect_right(transaction.state.shard_bounds, key)


def divide(transaction: Transaction, keyed: Keyed) -> dict[int, Keyed]:
    """Split `keyed`, sorted rows or a selection of points, by shard number. Shards with no part are left out."""
    if count(transaction) == 1:
        return {0: keyed} if len(keyed) else {}
    edges: list[int] = np.searchsorted(keyed.code, keyset.position(keyed.keys, transaction.state.shard_bounds)).tolist()
    slices = enumerate(map(slice, [0, *edges], [*edges, len(keyed)]))
    return {number: keyed.take(part).compact() for number, part in slices if part.start < part.stop}


def run(
    transaction: Transaction,
    step: Callable[[Transaction, Item], Result],
    items: Mapping[int, Item],
    doing: str = "",
    reading: Collection[str] = (),
) -> Iterator[Result]:
    """Call `step(shard, item)` for each shard number in `items`, and yield the results in shard order.

    With several shards, their edits reach `transaction` only once the iterator is exhausted. `doing` names the step in
    progress messages. The figure tables of formulas can have very many files, so a shard is given only those of them
    that `reading` names.
    """
    if count(transaction) == 1:
        yield from (step(transaction, item) for item in items.values())
        return
    layout, workers = _Layout(transaction, _OF_FORMULAS.difference(reading)), transaction.workers
    # A few shards are better served one after another, each by all the threads.
    is_in_turn = len(items) < workers.count and not workers.remote
    jobs = ((layout.shard(number, workers if is_in_turn else OneWorker()), items[number]) for number in sorted(items))
    outcomes = (map if is_in_turn else workers.map_apart)(partial(_on_shard, step), jobs)
    changed: dict[int, dict[str, Stored]] = {}
    for number, outcome in zip(sorted(items), counted(outcomes, len(items), doing, "shards"), strict=True):
        transaction.written |= outcome.written
        changed[number] = outcome.tables
        yield outcome.result
    layout.take_in(changed)


def run_on_all(
    transaction: Transaction, step: Callable[[Transaction], Result], doing: str = "", reading: Collection[str] = ()
) -> list[Result]:
    return list(run(transaction, partial(without_item, step), dict.fromkeys(range(count(transaction))), doing, reading))


def without_item(step: Callable[[Item], Result], given: Item, _: None) -> Result:
    """Call `step(given)` and ignore the item, which adapts a step that takes only a shard to `run`."""
    return step(given)


def _on_shard(step: Callable[[Transaction, Item], Result], job: tuple[Shard, Item]) -> _Outcome[Result]:
    """Run `step` on a copy of the shard in `job`, and return its result and changes.

    The step only adds files, so a cluster can safely run it again after a worker has died.
    """
    given, item = job
    shard = given.copy()
    try:
        result = step(shard, item)
    except BaseException:
        for path in shard.written:
            shard.store.remove(path)
        raise
    changed = {name: stored for name, stored in shard.tables.items() if stored is not given.tables.get(name)}
    for name, stored in changed.items():
        if not stored.table.is_by_meter:
            changed[name] = replace(stored, files=stored.files[len(given.tables[name].files) :])
    return _Outcome(result, changed, shard.written)


def _pieces_of(transaction: Transaction, files: Iterable[DataFile]) -> Iterator[DataFile]:
    for file in files:
        yield from _pieces_of(transaction, transaction.pieces[file]) if file in transaction.pieces else [file]


def in_pieces(transaction: Transaction, table: Table) -> Iterator[DataFile]:
    """Yield the files of `table`, with each file that was cut at shard bounds replaced by its pieces."""
    return _pieces_of(transaction, transaction.tables[table.name].files)


class _Layout:
    """Which files each shard has, in the transaction and in the lake as it was published."""

    def __init__(self, transaction: Transaction, left_out: Collection[str] = ()) -> None:
        self.transaction, self.left_out = transaction, left_out
        self._cut_spanning_files()
        self.snapshots = [
            replace(one, whole_span=catalog.span(one)) for one in (transaction.base, transaction.snapshot())
        ]
        self.own, self.published = (
            {name: self._by_shard(stored) for name, stored in held.items() if stored.table.is_by_meter}
            for held in (transaction.tables, transaction.base.tables)
        )

    def _spans_shards(self, file: DataFile) -> bool:
        return number_of(self.transaction, file.first_key) != number_of(self.transaction, file.last_key)

    def _cut_spanning_files(self) -> None:
        """Cut each file that holds rows of several shards into a piece for each, and note them in `transaction.pieces`.

        Such files exist after a shard has been split. Published files are cut too, so that each shard can compare its
        new rows with the published ones.
        """
        transaction, bounds = self.transaction, self.transaction.state.shard_bounds
        if transaction.cut_at == bounds:
            return
        held = [
            one for one in (*transaction.tables.values(), *transaction.base.tables.values()) if one.table.is_by_meter
        ]
        spanning = {
            file: TableFiles(transaction.store, stored.table, transaction.calendar, (), bounds=bounds)
            for stored in held
            for file in _pieces_of(transaction, stored.files)
            if self._spans_shards(file) and file not in transaction.damaged
        }
        cut = counted(transaction.workers.map_apart(_cut, spanning.items()), len(spanning), "Cutting shards", "files")
        for file, pieces in zip(spanning, cut, strict=True):
            transaction.written.update(piece.path for piece in pieces)
            transaction.pieces[file] = pieces
        transaction.cut_at = bounds

    def _by_shard(self, stored: Stored) -> dict[int, list[DataFile]]:
        found = defaultdict(list)
        for file in _pieces_of(self.transaction, stored.files):
            found[number_of(self.transaction, file.first_key)].append(file)
        return found

    def shard(self, number: int, workers: Workers) -> Shard:
        """Return the `Shard` with this `number`, which sees only its own files of the tables keyed by meter.

        An unchanged table is the same object as the published one, since `Transaction.has_changed` compares identity.
        """
        whole = self.transaction

        def narrowed(stored: Stored, files: dict[str, dict[int, list[DataFile]]]) -> Stored:
            by_shard = files.get(stored.table.name)
            return stored if by_shard is None else replace(stored, files=tuple(by_shard.get(number, ())))

        published = {
            name: narrowed(stored, self.published)
            for name, stored in whole.base.tables.items()
            if name not in self.left_out
        }
        own = {name: narrowed(stored, self.own) for name, stored in whole.tables.items() if name not in self.left_out}
        own |= {name: published[name] for name, stored in own.items() if stored == published.get(name)}
        base, now = (
            replace(snapshot, tables=held, state=replace(snapshot.state, shard_bounds=[]))
            for snapshot, held in zip(self.snapshots, (published, own), strict=True)
        )
        return Shard(whole, number, base, now, workers)

    def take_in(self, changed: dict[int, dict[str, Stored]]) -> None:
        """Merge the tables that the shards `changed`, given by shard number, into the whole transaction."""
        transaction = self.transaction
        by_table: dict[Table, dict[int, Sequence[DataFile]]] = defaultdict(dict)
        for number, own in changed.items():
            for stored in own.values():
                by_table[stored.table][number] = stored.files
        for table, new in by_table.items():
            if table.is_by_meter:
                transaction.declare(table)  # A user's model may have a new table, or other columns.
                kept = self.own[table.name] if transaction.tables[table.name].files else {}
                files = chain.from_iterable(own for _, own in sorted((kept | new).items()))
            else:
                files = chain(transaction.tables[table.name].files, *new.values())
            transaction.set_files(table, files)


def _cut(job: tuple[DataFile, TableFiles]) -> list[DataFile]:
    file, table_files = job
    return replace(table_files, is_read_again=False).write(table_files.read_file(file))


def finish_cutting(transaction: Transaction) -> None:
    """Replace each file that spans shards with its pieces, even in the tables that no step has changed."""
    if transaction.differs("shard_bounds"):
        layout = _Layout(transaction)
        for name, by_shard in layout.own.items():
            if not transaction.pieces.keys().isdisjoint(transaction.tables[name].files):
                transaction.set_files(transaction.tables[name].table, chain.from_iterable(by_shard.values()))


def may_outgrow(transaction: Transaction, new_points: Mapping[int, int]) -> list[int]:
    """Return the numbers of the shards that would be too large after gaining `new_points`, a count for each shard."""
    held = np.zeros(count(transaction), np.int64)
    for file in transaction.tables[tables.POINT_ACTIVITY.name].files:
        held[number_of(transaction, file.first_key)] += file.rows
    return [number for number, points in enumerate(held) if points + new_points.get(number, 0) > 2 * SHARD_POINTS]


def sample(keys: Keys) -> list[str]:
    """Return evenly spaced keys from `keys`, from which `grow` chooses new shard bounds."""
    stride = max(SHARD_POINTS // _SAMPLES, 1)
    return keys.take(np.arange(stride - 1, len(keys), stride)).to_pylist()


def grow(transaction: Transaction, samples: Iterable[str]) -> None:
    """Add shard bounds that split each shard with too many points. The points of a meter stay in one shard.

    `samples` are the results of `sample` for all the keys of the shards that may be too large.
    """
    by_shard, per_shard = defaultdict(list), min(_SAMPLES, SHARD_POINTS)
    for key in sorted(samples):
        by_shard[number_of(transaction, key)].append(key)
    bounds = set(transaction.state.shard_bounds)
    for keys in (keys for keys in by_shard.values() if len(keys) > 2 * per_shard):
        parts = round(len(keys) / per_shard)
        bounds |= {keys[len(keys) * part // parts].rpartition(SEPARATOR)[0] for part in range(1, parts)}
    transaction.state.shard_bounds = sorted(bounds)
