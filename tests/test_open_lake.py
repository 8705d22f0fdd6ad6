"""Promise 5: other programs read the lake."""

import json
import shutil
import subprocess
import sys

import polars as pl
import pytest
from deltalake import DeltaTable
from support import Site, series

from meterlake.storage import log
from meterlake.storage.views import delta

pytestmark = pytest.mark.slow


def stock_duckdb(catalog, query):
    script = (
        "import duckdb, sys, json; print(json.dumps(duckdb.connect(sys.argv[1], "
        "read_only=True).execute(sys.argv[2]).fetchall()))"
    )
    return json.loads(
        subprocess.run([sys.executable, "-c", script, catalog, query], cwd="/", capture_output=True, check=True).stdout
    )


def test_a_stock_duckdb_reads_every_view_with_its_comments(site):
    site.load(series([1, 2, 4]))
    catalog = site.folder / "lake" / "catalog.duckdb"
    names = [name for (name,) in stock_duckdb(catalog, "SHOW TABLES")]
    counts = dict(stock_duckdb(catalog, " UNION ALL ".join(f"SELECT '{name}', count(*) FROM {name}" for name in names)))
    assert (counts["servicedata_1h"], counts["fjd_1d"], counts["points"]) == (2, 1, 1)
    missing = "SELECT table_name, column_name FROM duckdb_columns() WHERE NOT internal AND coalesce(comment, '') = ''"
    assert stock_duckdb(catalog, missing) == []
    assert (
        stock_duckdb(catalog, "SELECT view_name FROM duckdb_views() WHERE NOT internal AND coalesce(comment, '') = ''")
        == []
    )


def test_an_open_reader_does_not_block_a_writer_and_keeps_its_version(site):
    site.load(series([1, 2]))
    with site.project.connect() as reader:
        site.load(series([1, 2, 4]))
        assert reader.execute("SELECT data_value FROM servicedata_1d").fetchall() == [(1,)]
        assert site.totals() == [3] * 4


def test_a_connection_to_a_snapshot_shows_it_also_after_a_later_publish(site):
    site.load(series([1, 2]))
    earlier = site.workspace.snapshot()
    site.load(series([1, 2, 4]))
    for snapshot, total in ((earlier, 1), (site.workspace.snapshot(), 3)):
        with site.workspace.connect_to(snapshot) as reader:
            assert reader.execute("SELECT data_value FROM servicedata_1d").fetchall() == [(total,)]


def test_delta_readers_agree_also_through_checkpoints(site, monkeypatch):
    monkeypatch.setattr(delta, "CHECKPOINT_EVERY", 3)
    monkeypatch.setattr(log, "CHECKPOINT_EVERY", 2)
    for count in range(2, 7):
        site.load(series(range(1, count + 1), step=20 * 86400))
    (site.folder / "lake" / "original" / "_delta_log" / f"{1:020}.json").unlink()
    for name, stored in site.workspace.snapshot().tables.items():
        assert (
            DeltaTable(site.folder / "lake" / name).to_pyarrow_dataset().to_table().num_rows
            == stored.rows
            == site.one(f"SELECT count(*) FROM {name}")
        )
    figures = pl.read_delta(str(site.folder / "lake" / "servicedata_15min"))
    assert figures["data_value"].sum() == pytest.approx(site.totals()[0])
    assert figures["month"].n_unique() == 3


def test_a_moved_project_opens_even_at_an_odd_path(site, tmp_path):
    site.load(series([1, 2, 4]))
    moved = Site(shutil.move(site.folder, tmp_path / "it's [a] 新 lake*"))
    assert moved.cli("status")[0] == 0
    assert stock_duckdb(moved.folder / "lake" / "catalog.duckdb", "SELECT data_value FROM servicedata_1d") == [[3]]


def test_a_newer_format_is_refused(site):
    record = site.folder / "lake" / log.record_path(1)
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": log.FORMAT + 1}))
    code, output = site.cli("run")
    assert (code, "Upgrade meterlake" in output) == (2, True)


def test_ids_stay_text(site):
    meters = ["007", "a'b\"; DROP TABLE original; --", "../../x", "表 1"]
    site.drop(
        "a.csv",
        "building,meter,funcid,receivetime,data\n"
        + "".join(
            f'B,"{meter.replace(chr(34), chr(34) * 2)}",PAP,2024-03-0{day},{day}\n'
            for meter in meters
            for day in (4, 5)
        ),
    )
    site.run()
    assert site.column("SELECT meter FROM servicedata_1mo ORDER BY 1") == sorted(meters)
    assert site.project.explain("servicedata_1d", ["B", meters[1], "PAP"], "2024-03-04")["data_value"] == pytest.approx(
        1
    )
