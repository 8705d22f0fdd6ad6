"""A lake in S3, on moto or the server in METERLAKE_TEST_S3_ENDPOINT.

METERLAKE_TEST_S3=1 puts every other test's lake there too.
"""

import shutil
import subprocess
import sys
import time

import crashing
import duckdb
import fsspec
import pytest
import servers
from deltalake import DeltaTable
from support import Site, assert_same_figures, csv_text, efile, hours, series

from meterlake import MeterlakeError
from meterlake.operations.repairs import Repair
from meterlake.storage.stores import bucket as buckets
from meterlake.storage.stores.object_store import file_lock

pytestmark = pytest.mark.slow


@pytest.fixture
def remote(new_site, bucket):
    return new_site(grid="1h").move_to(bucket)


def test_the_same_story_gives_the_same_tables_and_other_readers_agree(new_site, remote, bucket):
    for site in (local := new_site(grid="1h"), remote):
        site.drop(*efile(series([100, 101, 0, 104, 107])))
        site.run()
        site.load([("M1", "PAP", hours(2.5), 103)], "LN")
        site.project.repair(Repair("LN/M1/PAP", "usage", "2024-03-04", 9, override=True), reason="bill")
        site.now = "2024-07-01"
        assert site.project.maintain().exit_code == 0
        site.project.replay("1.csv")
    assert_same_figures(remote.figures(), local.figures())

    endpoint = bucket.options["endpoint_url"]
    with duckdb.connect() as stock:
        stock.register_filesystem(
            fsspec.filesystem("s3", endpoint_url=endpoint, key=servers.S3_KEY, secret=servers.PASSWORD)
        )
        stock.execute(f"ATTACH '{remote.folder}/lake-local/catalog.duckdb' AS lake (READ_ONLY); USE lake")
        assert stock.sql("SELECT round(data_value, 9) FROM servicedata_1d").fetchall() == [(9,)]
    access = servers.delta_options(endpoint)
    assert DeltaTable(f"{remote.project.settings.lake}/original", storage_options=access).count() == 6


def test_two_machines_write_at_once_and_each_sees_both(remote, tmp_path):
    other = Site(shutil.copytree(remote.folder, tmp_path / "other"))
    writers = [
        subprocess.Popen(
            [
                sys.executable,
                "-m",
                "meterlake",
                "--project",
                site.folder,
                "run",
                site.write("a.csv", csv_text(series([1, 3], meter))),
            ]
        )
        for site, meter in ((remote, "A"), (other, "B"))
    ]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert remote.totals(grids=["1d"]) == other.totals(grids=["1d"]) == [4]


def test_a_dead_writers_lock_is_taken_over_and_a_stalled_writer_cannot_publish(remote, tmp_path, monkeypatch):
    remote.run()
    other = Site(shutil.copytree(remote.folder, tmp_path / "other"))
    monkeypatch.setattr(buckets, "LEASE_SECONDS", 1.0)
    with remote.workspace.writing() as writer:
        remote.workspace.lake.store.write("_lock", b"someone else, who then died")
        started = time.monotonic()
        other.load(series([1, 3]))
        assert time.monotonic() - started > 1
        with pytest.raises(MeterlakeError, match="Another writer published first"):
            writer.rebuild()
    assert remote.totals(grids=["1d"]) == [2]


def test_after_a_kill_the_next_run_needs_no_help(remote):
    remote.run()
    for turn in range(6):
        remote.drop(f"{turn}.csv", csv_text(series([1, 3], f"M{turn}")))
        crashing.run(remote, ["run"], 0.6 + 0.3 * turn, "time")
        assert (remote.run().exit_code, remote.totals(grids=["1h", "1mo"])) == (0, [2 * turn + 2] * 2)


def test_a_lake_in_s3_is_restored_into_a_folder(remote, new_site, bucket):
    remote.load(series([1, 3, 7]))
    local = new_site(grid="1h")
    local.section("storage", **bucket.options)
    assert local.cli("restore", remote.project.settings.lake)[0] == 0
    assert (local.totals(grids=["1d"]), (local.folder / "lake-local").exists()) == ([6], False)


def test_a_reader_refuses_a_shortened_log_whatever_its_catalog_shows(remote, tmp_path):
    remote.load(series([1, 3]))
    behind = Site(shutil.copytree(remote.folder, tmp_path / "behind"))
    new = Site(shutil.copytree(remote.folder, tmp_path / "new", ignore=shutil.ignore_patterns("lake-local")))
    remote.load(series([1, 3, 7]))
    store = remote.workspace.lake.store
    store.remove(newest := store.list("_log")[-1])

    def assert_refuses(reader):
        code, text = reader.cli("sql", "FROM servicedata_1d")
        assert (code, "publish record is missing" in text, newest in text) == (2, True, True), text

    for reader in (remote, behind, new):
        assert_refuses(reader)
    store.remove("archive/head.json")
    assert_refuses(remote)


def test_a_reader_waits_for_the_catalog_no_longer_than_lock_timeout(remote):
    remote.configure('lock_timeout = "1s"')
    lake = remote.workspace.lake
    with file_lock(lake.store.local / "_lock"), pytest.raises(MeterlakeError, match="lock after 1 s"):
        lake.catch_up(lambda: None)


def test_a_bucket_that_is_not_there_is_named(remote):
    settings = remote.folder / "meterlake.toml"
    settings.write_text(settings.read_text().replace("s3://", "s3://no-"))
    code, text = remote.cli("run")
    assert (code, "s3://no-" in text) == (2, True)
