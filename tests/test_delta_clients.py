"""Delta readers see the lake's rows, whatever another Delta client has done to a table's log."""

import json
import shutil

import pytest
from deltalake import DeltaTable
from support import hours, series

from meterlake.storage import transaction
from meterlake.storage.views import delta

pytestmark = pytest.mark.slow


def table(site):
    return DeltaTable(site.folder / "lake/original")


def values(site):
    return sorted(table(site).to_pyarrow_dataset().to_table()["data"].to_pylist())


def entries(site):
    return sorted((site.folder / "lake/original/_delta_log").glob("*.json"))


def vacuum(site):
    before = table(site).version()
    table(site).vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=False)
    assert table(site).version() > before


def add(site, value):
    site.load(series([value], start=hours(value)))


@pytest.fixture
def loaded(new_site):
    site = new_site(grid="1h")
    add(site, 1)
    add(site, 2)
    return site


def test_publishes_go_on_after_a_vacuum_also_through_checkpoints_and_expiry(loaded, monkeypatch):
    monkeypatch.setattr(delta, "CHECKPOINT_EVERY", 2)
    vacuum(loaded)
    for value in (3, 4, 5):
        add(loaded, value)
        assert values(loaded) == list(range(1, value + 1))
    version = table(loaded).version()
    (loaded.folder / "lake/_followed.json").unlink()
    loaded.configure('keep_versions = "0s"')
    loaded.now = "2030-01-01"
    assert loaded.project.maintain().exit_code == 0
    assert (values(loaded), table(loaded).version()) == ([1, 2, 3, 4, 5], version)
    add(loaded, 6)
    assert values(loaded) == [1, 2, 3, 4, 5, 6]


DAMAGE = {
    "rows deleted": lambda site: table(site).delete("data = 1"),
    "log removed": lambda site: shutil.rmtree(site.folder / "lake/original/_delta_log"),
    "entry emptied": lambda site: entries(site)[-1].write_bytes(b""),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_log_that_shows_other_rows_is_mended_once(loaded, damage):
    DAMAGE[damage](loaded)
    store, snapshot = loaded.workspace.lake.store, loaded.workspace.snapshot()
    assert delta.mend(store, snapshot) == ["original"]
    assert (values(loaded), delta.mend(store, snapshot)) == ([1, 2], [])
    add(loaded, 3)
    assert values(loaded) == [1, 2, 3]


def test_maintain_mends_a_log_and_says_so(loaded):
    table(loaded).delete("data = 1")
    notes = loaded.project.maintain().notes
    assert [note.rpartition(": ")[2] for note in notes if "Delta" in note] == ["original."]
    assert values(loaded) == [1, 2]


def test_the_next_publish_undoes_a_foreign_change_and_a_stalled_writer_does_not_undo_that(loaded):
    stale = loaded.workspace.snapshot()
    table(loaded).delete("data = 1")
    add(loaded, 3)
    assert delta.mend(loaded.workspace.lake.store, stale) == []
    assert values(loaded) == [1, 2, 3]


def test_only_compaction_says_that_it_changes_no_data(new_site, monkeypatch):
    def flags():
        actions = map(json.loads, entries(site)[-1].read_text().splitlines())
        return {(kind, action[kind]["dataChange"]) for action in actions for kind in action.keys() & {"add", "remove"}}

    site = new_site(grid="1h")
    with monkeypatch.context() as patch:
        patch.setattr(transaction, "ALWAYS_MERGE_ROWS", 0)
        site.load(series([1, 2, 3], start=hours(1)))
        add(site, 4)
    assert site.project.maintain().exit_code == 0
    assert (flags(), values(site)) == ({("add", False), ("remove", False)}, [1, 2, 3, 4])
    add(site, 5)
    assert flags() == {("add", True), ("remove", True)}
