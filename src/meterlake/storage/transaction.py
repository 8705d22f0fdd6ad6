"""A set of changes to the lake that no reader sees until it is published."""

import copy
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

from meterlake.core.clock import FOREVER, GRIDS
from meterlake.frames.calendar import Calendar
from meterlake.frames.compare import differing
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.frames.work_units import UNIT_ROWS, Workers
from meterlake.storage import archive_records, figure_units, parquet, stored_grids
from meterlake.storage import tables as built_in
from meterlake.storage.log import Snapshot, Stored
from meterlake.storage.schema import DataFile, Row, Table
from meterlake.storage.stores.object_store import ObjectStore
from meterlake.storage.table_files import Edit, TableFiles, is_whole

ALWAYS_MERGE_ROWS = 5_000
SHARED_JOB_ROWS = 10_000
GRIDDED_VIEWS = ("fjd", "energydata_per_area", *(f"{layer}_max" for layer in built_in.LAYER_KEYS))
"""The views of figures that exist once for each grid, as `<name>_<grid>`."""


@dataclass
class Applied:
    """What edits did to one table."""

    touched: Selection = field(default_factory=lambda: Selection.whole([]))
    """For each key, from the first to the last row added or removed."""
    rows: int = 0

    def inside(self, selection: Selection) -> "Applied":
        """Return a copy whose `touched` is narrowed to `selection`, the recomputed ranges, which may have holes."""
        return Applied(selection & self.touched, self.rows)


class Transaction:
    """Stages changes to the tables and state of the snapshot `base`, for `Lake.publish` to commit together.

    New files are written to the store as the work goes on, and `written` holds their paths.
    """

    def __init__(self, store: ObjectStore, base: Snapshot, zone: str, workers: Workers) -> None:
        self.store, self.base, self.calendar, self.workers = store, base, Calendar(zone), workers
        self.tables = dict(base.tables)
        self.state = replace(base.state)
        self.tail = FOREVER
        """The instant from which the next delivery will probably rewrite figures. See `TableFiles.split_tail`."""
        self.written: set[str] = set()
        self.kept: list[archive_records.Kept] = []
        """Rows to copy into the archive."""
        self.keeps_all = False
        """Whether `kept` holds every row for the archive, and so replaces all the earlier archive records."""
        self.attached: set[str] = set()
        """Files outside the tables that must be durable before the publish."""
        self.damaged: set[DataFile] = set()
        """Published files that cannot be read, and that this transaction replaces."""
        self.pieces: dict[DataFile, list[DataFile]] = {}
        """For each file that spans shards, the files that hold the same rows, cut at the shard bounds."""
        self.cut_at = base.state.shard_bounds
        """The shard bounds at which files have been cut. No file spans them, once it is replaced by its `pieces`."""

    def copy(self) -> Self:
        """Return a copy that a worker can edit without changing this transaction's tables, state or `written`."""
        other = copy.copy(self)
        other.tables, other.state, other.written = dict(self.tables), replace(self.state), set()
        return other

    def owns(self, table: Table) -> bool:
        """Whether this transaction may rewrite the files of `table`. Only a `Shard` may not."""
        return True

    def declare(self, table: Table) -> None:
        """Create `table`, or update its definition. A new layout empties the table, but a new comment does not."""
        old = self.tables.get(table.name)
        if not old:
            self.tables[table.name] = Stored(table)
        elif old.table != table:
            self.tables[table.name] = Stored(table, old.files if old.table.layout == table.layout else (), old.commits)

    @property
    def derived(self) -> list[Table]:
        """The built-in tables that a rebuild of this lake computes afresh."""
        return built_in.derived_in(self.state)

    def time_span(self, *names: str) -> tuple[int, int]:
        """Return the times of the first row and just after the last row of the tables `names`; (0, 0) without rows."""
        files = [file for name in names for file in stored_grids.spanning(self, name)]
        first = min((file.first_time for file in files), default=0)
        return first, max((file.last_time for file in files), default=-1) + 1

    def has_changed(self, table: str) -> bool:
        return self.tables[table] is not self.base.tables.get(table)

    def differs(self, *names: str) -> bool:
        """Whether any of the state's fields `names` differs from its published value."""
        return any(getattr(self.base.state, name) != getattr(self.state, name) for name in names)

    def is_taken(self, name: str) -> bool:
        """Whether a table or view has this name, or could have it under another grid."""
        views = {view.name for view in self.state.views}
        gridded = built_in.of_any_grid()
        stems = ("periods", *GRIDDED_VIEWS)
        gridded |= {f"{stem}_{grid}" for stem in stems for grid in GRIDS}
        live = name in self.tables and name not in self.state.retired
        return live or name in views or name in ("archive", "attachments") or name in gridded

    def extend(self, table: Table) -> None:
        """Create `table`, or rewrite the existing table to add the new columns of `table`, filled with NULL."""
        old = self.tables.get(table.name)
        self.declare(table)
        if old and old.table.layout != table.layout:
            before, after = TableFiles(self.store, old.table, self.calendar, old.files), self.files(table)
            self.apply(after.put(before.read_file(file)) for file in old.files)

    def clear(self, table: Table) -> None:
        self.set_files(table, ())

    def set_files(self, table: Table, files: Iterable[DataFile]) -> None:
        stored, files = self.tables[table.name], tuple(files)
        if files != stored.files:
            self.tables[table.name] = replace(stored, files=files)

    def files(self, table: Table) -> TableFiles:
        """Return a reader and writer for `table` as it stands in this transaction."""
        source = figure_units.source_of(table)
        unit_files = self.tables[source.table.name].files if source else ()
        files = self.tables[table.name].files
        bounds = self.state.shard_bounds if table.is_by_meter else ()
        return TableFiles(self.store, table, self.calendar, files, self.tail, unit_files=unit_files, bounds=bounds)

    def published(self, table: Table) -> TableFiles:
        """Return a reader for `table` as it was before this transaction, with the columns that it had then."""
        stored = self.base.tables.get(table.name)
        files = stored.files if stored else ()
        if self.damaged:
            files = tuple(file for file in files if file not in self.damaged)
        return TableFiles(self.store, stored.table if stored else table, self.calendar, files)

    def drop_damaged_figures(self) -> list[str]:
        """Take damaged files out of the tables that a rebuild computes afresh, and return their paths."""
        derived = {table.name for table in self.derived} | self.state.user_tables.keys()
        for name in derived & self.base.tables.keys():
            stored = self.tables[name]
            files = self.base.tables[name].files
            self.damaged.update(file for file in files if not is_whole(self.store, file.path, file.crc32))
            self.set_files(stored.table, (file for file in stored.files if file not in self.damaged))
        return sorted(file.path for file in self.damaged)

    def snapshot(self, published_at: int = 0) -> Snapshot:
        """Return the version of the lake that publishing this transaction would make."""
        tables = {
            name: stored if stored is self.base.tables.get(name) else replace(stored, commits=stored.commits + 1)
            for name, stored in self.tables.items()
        }
        return Snapshot(self.base.version + 1, published_at, tables, replace(self.state))

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Undo what the block did if it raises."""
        tables, state, kept = dict(self.tables), replace(self.state), len(self.kept)
        try:
            yield
        except BaseException:
            self.tables, self.state = tables, state
            del self.kept[kept:]
            raise

    def records(self, table: Table, selection: Selection | None = None) -> list[Row]:
        return parquet.to_records(table, self.files(table).read(selection))

    def insert(self, table: Table, records: Sequence[Mapping[str, object]], replacing: Selection | None = None) -> None:
        """Add `records` to `table` in place of the rows in `replacing`, and queue any copy that the archive needs."""
        self.put(table, parquet.from_records(table, records), replacing)
        if table.name in archive_records.TABLES:
            self.kept += [(table.name, record) for record in records]

    def put(self, table: Table, rows: Rows, replacing: Selection | None = None) -> Applied:
        """Add the sorted `rows` to `table`, in place of the stored rows in `replacing`."""
        return self.apply([self.files(table).put(rows, replacing)])[table.name]

    def overwrite(self, table: Table, new: Rows) -> tuple[Rows, Rows]:
        """Replace all rows of a small `table` with `new`, rewriting only the keys that differ. Return (old, new)."""
        old, new = self.files(table).read(), parquet.conform(table, new)
        moved = differing(old, new, list(new.columns))
        if len(moved):
            keys = Selection.of(moved.keys, moved.code)
            self.put(table, new.within(keys), keys)
        return old, new

    def apply(self, edits: Iterable[Edit]) -> dict[str, Applied]:
        """Apply `edits`, and return what they changed, by table name.

        Removals affect only the rows that were stored before this call, never the rows that one of `edits` adds.
        """
        writers: dict[str, _TableWriter] = {}
        for edit in edits:
            if edit.table.name not in writers:
                writers[edit.table.name] = _TableWriter(self, self.files(edit.table))
            writers[edit.table.name].add(edit)
            while edit.loose and sum(writer.loose_rows for writer in writers.values()) > UNIT_ROWS:
                max(writers.values(), key=lambda writer: writer.loose_rows).write_fullest()
        self._share_out([job for writer in writers.values() for job in writer.removals()])
        self._share_out([job for writer in writers.values() for job in writer.merges()])
        return defaultdict(Applied, {name: writer.finish() for name, writer in writers.items()})

    def _share_out(self, jobs: list["_Job"]) -> None:
        """Run `jobs`: the large ones on the workers, and the small ones on this thread.

        Small jobs are mostly Python, so two threads would only wait for each other.
        """
        shared = [job for job in jobs if job.rows >= SHARED_JOB_ROWS]
        for job, outcome in zip(shared, self.workers.map(operator.call, [job.work for job in shared]), strict=True):
            job.take(outcome)
        for job in jobs:
            if job.rows < SHARED_JOB_ROWS:
                job.take(job.work())


class _Job(NamedTuple):
    rows: int
    work: Callable[[], Any]
    """The job's work, which may run on a worker."""
    take: Callable[[Any], None]
    """Called on the transaction's own thread with the result of `work`."""


class _TableWriter:
    """Collects the edits to one table, and turns them into few, well-sized files where that is cheap."""

    def __init__(self, transaction: Transaction, table_files: TableFiles) -> None:
        self.transaction, self.table_files = transaction, table_files
        self.old: dict[DataFile, None] = dict.fromkeys(table_files.files)
        self.new: list[DataFile] = []
        self.loose: dict[str, list[Rows]] = defaultdict(list)
        self.removed: list[Selection] = []
        self.touched: list[Selection] = []
        self.rows = self.loose_rows = 0

    def add(self, edit: Edit) -> None:
        self.rows += edit.rows
        if edit.removed is not None:
            self.removed.append(edit.removed)
        self._keep(edit, edit.added)
        if len(self.removed) > 64:
            self.removed = [Selection.union(self.removed)]

    def _keep(self, edit: Edit, touched: Selection | None) -> None:
        self._adopt(edit.files)
        if touched is not None:
            self.touched.append(touched)
        if len(self.touched) > 64:
            self.touched = [Selection.union(self.touched).hull()]
        for rows in edit.loose:
            self.loose[self.table_files.partition(rows)].append(rows)
            self.loose_rows += len(rows)
        if self.loose_rows > UNIT_ROWS:
            self.write_fullest()

    def write_fullest(self) -> None:
        """Write the waiting rows of the partition that has the most, to free their memory."""
        parts = self.loose.pop(max(self.loose, key=lambda partition: sum(map(len, self.loose[partition]))))
        self.loose_rows -= sum(map(len, parts))
        self._adopt(_write_merged(self.table_files, (parts, [])))

    def _adopt(self, files: list[DataFile]) -> None:
        self.new += files
        self.transaction.written.update(file.path for file in files)

    def removals(self) -> list[_Job]:
        def take(file: DataFile, outcome: tuple[Edit, Selection] | None) -> None:
            if outcome:
                del self.old[file]
                self._keep(*outcome)

        bare = replace(self.table_files, files=())
        hit = self.table_files.holding(Selection.union(self.removed)) if self.old else []
        assert not hit or self.transaction.owns(bare.table)
        return [_Job(job[0].rows, partial(_remove_rows, bare, job), partial(take, job[0])) for job in hit]

    def merges(self) -> list[_Job]:
        bare = replace(self.table_files, files=())
        jobs = ((parts, self._absorb(partition, parts)) for partition, parts in self.loose.items())
        return [
            _Job(
                sum(map(len, parts)) + sum(file.rows for file in files),
                partial(_write_merged, bare, (parts, files)),
                self._adopt,
            )
            for parts, files in jobs
        ]

    def finish(self) -> Applied:
        self.transaction.set_files(self.table_files.table, (*self.old, *self.new))
        return Applied(Selection.union(self.touched).hull(), self.rows)

    def _absorb(self, partition: str, parts: list[Rows]) -> list[DataFile]:
        """Choose the small files of `partition` to merge with the new rows `parts`, and drop them from `self.old`.

        A file is chosen only if it is tiny or no larger than the rows gathered so far, which keeps both the number of
        files and the cost of rewriting low.
        """
        count, taken, most = sum(map(len, parts)), [], min(UNIT_ROWS, self.table_files.file_rows)
        near = self.old if self.transaction.owns(self.table_files.table) else ()
        for file in sorted((file for file in near if file.partition == partition), key=lambda file: file.rows):
            if file.rows > max(count, ALWAYS_MERGE_ROWS) or count + file.rows > most:
                break
            count += file.rows
            taken.append(file)
            del self.old[file]
        return taken


def _remove_rows(table_files: TableFiles, job: tuple[DataFile, Selection]) -> tuple[Edit, Selection] | None:
    """Return an edit with the rows of the job's file that are outside its selection, and the extent of those removed.

    Returns None if the file has no selected row.
    """
    file, selection = job
    selected = table_files.read_file(file, [], selection).within(selection)
    if not len(selected):
        return None
    left = table_files.read_file(file).outside(selection) if len(selected) < file.rows else table_files.empty()
    return table_files.put(left), selected.extent()


def _write_merged(table_files: TableFiles, job: tuple[list[Rows], list[DataFile]]) -> list[DataFile]:
    parts, files = job
    rows = Rows.merge(
        [*(table_files.read_file(file) for file in sorted(files, key=lambda file: file.first_time)), *parts]
    )
    return [file for piece in table_files.split_tail(rows) for file in table_files.write(piece)]
