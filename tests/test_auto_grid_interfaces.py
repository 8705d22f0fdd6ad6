"""A lake whose points are stored on several grids, through Dagster, a cluster, the report and its upkeep."""

import shutil

import pytest
from dagster_lake import Dagster
from distributed import Client, LocalCluster
from support import assert_same_figures, efile, free_port, hours, series

from meterlake import Project

pytestmark = pytest.mark.slow
HOURLY = series(range(100, 173), "H", start=hours(0.1))
DAILY = series(range(100, 197, 24), "D", start=hours(0.1), step=86400)


@pytest.fixture
def coarse_site(new_site):
    def make():
        site = new_site(grid="auto")
        site.write("registry/tariffs.csv", "tariff,price\nt,1")
        site.write("registry/objects.csv", "building,object_sign,members,tariff\nLN,all,true,t")
        site.drop(*efile(HOURLY + DAILY))
        return site

    return make


def test_dagster_shows_the_days_of_tables_that_store_no_row(coarse_site, instance):
    site = coarse_site()
    dagster = Dagster(site, instance)
    assert all(run.success for run in dagster.settle())
    assert site.rows("SELECT meter, grid FROM point_grids ORDER BY 1") == [("D", "1d"), ("H", "1h")]
    for table in ("fjd_15min", "servicedata_15min", "servicedata_1h", "objectdata_15min"):
        assert {"2024-03-04", "2024-03-07"} <= instance.get_materialized_partitions(dagster.key(table)), table
    before = site.figures()
    for table in ("fjd_15min", "servicedata_15min", "servicedata_1h", "servicedata_1d"):
        assert dagster.materialize(table, days=["2024-03-05"]).success, table
    assert site.figures() == before


def test_a_cluster_spreads_as_threads_do(coarse_site, monkeypatch):
    monkeypatch.setattr("meterlake.frames.work_units.SHARED_ROWS", 10)
    alone, shared = coarse_site(), coarse_site()
    for site in (alone, shared):
        site.write("registry/objects.csv", "building,object_sign,formula\nLN,one,H + D\nLN,other,2 * D")
    alone.run()
    options = {"host": "127.0.0.1", "dashboard_address": f"127.0.0.1:{free_port()}", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        assert Project(shared.folder, now=shared.now, cluster=cluster.scheduler_address).run().exit_code == 0
    assert shared.totals("object_sign = 'one'", "objectdata") == pytest.approx([72 + 96] * 4)
    assert_same_figures(shared.figures(), alone.figures())


def test_upkeep_and_restore_keep_every_figure(coarse_site, new_site):
    site, restored = coarse_site(), new_site(grid="auto")
    site.run()
    before = site.figures()
    assert site.one("SELECT sum(amount) FROM cost") == 72 + 96
    assert [site.cli(command)[0] for command in ("maintain", "check", "report")] == [0, 0, 0]
    assert site.figures() == before
    shutil.copytree(site.folder / "registry", restored.folder / "registry", dirs_exist_ok=True)
    assert restored.project.restore(site.folder / "lake").exit_code == 0
    assert_same_figures(restored.figures(), before)
