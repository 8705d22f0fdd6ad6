"""What spares a small run work must not change what it shows."""

import random
import shutil
from collections import Counter

import pytest
from deltalake import DeltaTable
from support import SEEDS, Site, assert_same_figures, csv_text, hours, series

from meterlake.core.clock import HOUR
from meterlake.frames.calendar import Calendar
from meterlake.frames.selection import Selection
from meterlake.models.library import Library
from meterlake.models.session import Session
from meterlake.pipeline import changed_meters, drafts
from meterlake.storage.stores import file_cache
from meterlake.storage.table_files import TableFiles
from meterlake.storage.tables import ORIGINAL
from meterlake.storage.views import catalog

pytestmark = pytest.mark.slow


def test_shared_views_hold_what_the_catalog_shows(site):
    site.load(series(range(80)) + series(range(5), "M2") + series([1, 2], "M3", start=hours(70)))
    snapshot = site.workspace.snapshot()
    shared = Library(snapshot.state).shared_views
    with Session(site.workspace.lake.store, snapshot, shared) as session:
        session.bind(shared, lambda table, file: False)
        kept = {name: session.connection.execute(f"FROM {name} ORDER BY ALL").fetchall() for name in shared}
    assert shared and all(kept.values())
    assert kept == {name: site.rows(f"FROM {name} ORDER BY ALL") for name in shared}


def test_a_move_makes_again_only_the_views_of_tables_with_files(site, tmp_path, monkeypatch):
    site.load(series([1, 2, 4]))
    before, made = site.figures(), []

    def create_view(connection, name, query, real=catalog.create_view):
        made.append(name)
        real(connection, name, query)

    monkeypatch.setattr(catalog, "create_view", create_view)
    moved = Site(shutil.move(site.folder, tmp_path / "moved"))
    assert (moved.figures(), moved.column("SELECT received FROM completeness WHERE received > 0")) == (before, [3])
    stored = moved.workspace.snapshot().tables
    assert set(made) == (
        set() if moved.workspace.lake.store.remote else {name for name in stored if stored[name].files}
    )


def test_after_reading_the_end_of_a_file_every_other_part_of_it_is_still_read_whole(site):
    site.load(series(range(200)) + series(range(150), "M2"))
    snapshot, chance = site.workspace.snapshot(), random.Random(0)
    files = TableFiles(site.workspace.lake.store, ORIGINAL, Calendar("UTC"), snapshot.tables[ORIGINAL.name].files)
    every = files.read()
    file_cache.forget()
    for back in (2, 3, 8, 9, 10, 30, 199, 1, *(chance.randrange(60) for _ in range(20))):
        wanted = Selection.whole(every.keys, every.time.max() - back * HOUR)
        assert files.read(wanted, ["data"])["data"].tolist() == [*range(199 - back, 200), *range(199 - back, 150)]


WAYS = {
    "through files": {
        "pipeline.drafts.MOST_ROWS": 0,
        "pipeline.changed_meters.FEW_POINTS": 0,
    },
    "every short cut": {
        "storage.parquet.ROW_GROUP": 100,
        "storage.transaction.ALWAYS_MERGE_ROWS": 50,
        "pipeline.changed_meters.FEW_POINTS": 0.2,
    },
    "grids left by the drafts": {
        "pipeline.drafts.MOST_ROWS": 0,
        "pipeline.drafts._split": lambda _, changed, __: [changed],
    },
}


def deliveries(chance):
    """Three days of 20 meters, and then single readings: late, corrected, wild, and past the end."""
    missing = {(f"M{chance.randrange(20)}", "PAP", hours(chance.randrange(1, 70))) for _ in range(4)}
    whole = [one for meter in range(20) for one in series(range(100, 316, 3), f"M{meter}")]
    yield 72, [one for one in whole if one[:3] not in missing]
    now = 72
    for _ in range(6):
        now += chance.choice([0, 0, 1, 26])
        meter, hour = f"M{chance.randrange(20)}", chance.choice([chance.randrange(1, 70), now - 0.5])
        choices = [
            [(meter, "PAP", hours(hour), 100 + 3 * hour + chance.choice([1, 5000, -90]))],
            [one for one in whole if one[:3] == min(missing)],
            [(meter, "PAP", hours(later), 600 + 3 * later) for later in range(60, 72)],
        ]
        yield now, chance.choices(choices, [4, 1, 1])[0]


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 2])
def test_short_cuts_give_the_figures_and_checks_of_the_long_way(new_site, monkeypatch, seed):
    sites, taken = {way: new_site() for way in WAYS}, Counter()

    def count(owner, name):
        real = getattr(owner, name)

        def counting(*arguments):
            taken[way, name] += bool(found := real(*arguments))
            return found

        monkeypatch.setattr(owner, name, counting)

    spied = {"_split": drafts, "_on_few": changed_meters.ChangedMeters}
    for name, owner in spied.items():
        count(owner, name)
    for step, (now, readings) in enumerate(deliveries(random.Random(seed))):
        found = []
        for way, site in sites.items():
            with monkeypatch.context() as patch:
                for name, value in WAYS[way].items():
                    patch.setattr(f"meterlake.{name}", value)
                site.now = str(hours(now))
                code = site.run(site.write(f"{step}.csv", csv_text(readings))).exit_code
            checks = site.rows("SELECT COLUMNS(lambda c: c NOT IN ('version', 'checked_at')) FROM checks ORDER BY ALL")
            found.append((site.figures(), (code, checks)))
        for figures, verdicts in found[1:]:
            assert_same_figures(figures, found[0][0])
            assert verdicts == found[0][1]
    assert all(taken["every short cut", name] and not taken["through files", name] for name in spied), taken
    quick = sites["every short cut"]
    assert not [outcome for outcome in quick.project.check() if outcome.blocking and not outcome.passed]
    if not quick.workspace.lake.store.remote:
        seen = DeltaTable(quick.folder / "lake/original").to_pyarrow_dataset().to_table()["data"].to_pylist()
        assert sorted(seen) == quick.column("SELECT data FROM original ORDER BY 1")
