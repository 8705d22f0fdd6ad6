"""Intake and builds on a real Dask cluster of worker processes."""

import os
import signal
import threading

import pytest
from distributed import Client, LocalCluster
from support import assert_same_figures, csv_text, efile, free_port, series, wait_for

from meterlake import Project
from meterlake.ingest.batch import Batch

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": f"127.0.0.1:{free_port()}", "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as running, Client(running) as client:
        yield client


def test_a_cluster_gives_the_same_tables_also_when_a_worker_is_killed(new_site, cluster, monkeypatch):
    monkeypatch.setattr("meterlake.frames.work_units.SHARED_ROWS", 1000)
    monkeypatch.setattr("meterlake.frames.work_units.UNIT_ROWS", 10_000)
    values = [0 if at == 70 else 100 + at for at in range(300)]
    readings = [one for meter in range(200) for one in series(values, f"M{meter}", step=900)]
    alone, shared = new_site(), new_site()
    for site in (alone, shared):
        site.drop(*efile(readings))
        site.write("registry/tariffs.csv", "tariff,price\nt,1")
        site.write(
            "registry/objects.csv", "building,object_sign,formula,members,tariff\nLN,all,,true,t\nLN,r,M1 / M2,,"
        )
    alone.run()

    def kill_a_busy_worker():
        busy = wait_for(lambda: [name for name, tasks in cluster.processing().items() if tasks], 60)
        os.kill(workers[busy[0]], signal.SIGKILL)

    workers, killer = cluster.run(os.getpid), threading.Thread(target=kill_a_busy_worker)
    killer.start()
    result = Project(shared.folder, now=shared.now, cluster=cluster.scheduler.address).run()
    killer.join()
    assert (result.exit_code, result.problems) == (0, [])
    assert set(workers.values()) - set(cluster.run(os.getpid).values())
    assert_same_figures(shared.figures(), alone.figures())
    assert shared.cli("--cluster", cluster.scheduler.address, "maintain")[0] == 0


def test_workers_read_the_files_that_stand_alone_and_leave_the_others(new_site, cluster, monkeypatch):
    monkeypatch.setattr("meterlake.ingest.arrivals.fetching.WORKER_BYTES", 0)
    taken, take = [], Batch.take
    monkeypatch.setattr(Batch, "take", lambda batch, one, *rest: (taken.append(one.name), take(batch, one, *rest)))
    sound = csv_text(series(range(30), "A")) + "B,A,PAP,yesterday,5\n"
    files = {
        "1-sound.csv": sound,
        "2-again.csv": sound,
        "3-two-series.csv": csv_text(series(range(30), "C") + series(range(500, 530), "C")),
        "4-notes.txt": "Nothing to report.",
        **dict([efile(series(range(30), "D"), declared=29), efile(series(range(30), "E"))]),
    }
    alone, shared = new_site(), new_site()
    for name, data in files.items():
        alone.drop(name, data)
        shared.drop(name, data)
    assert Project(shared.folder, now=shared.now, cluster=cluster.scheduler.address).run().exit_code == 1
    assert sorted(taken) == ["2-again.csv", "3-two-series.csv", "4-notes.txt"]
    alone.run()
    assert_same_figures(shared.figures(), alone.figures())
    for table in ("deliveries", "quarantine"):
        query = f"SELECT COLUMNS(lambda c: c NOT LIKE '%version') FROM {table} ORDER BY ALL"
        assert shared.rows(query) == alone.rows(query) != []
    assert [one[:5] for one in shared.project.check()] == [one[:5] for one in alone.project.check()]
    assert not list((shared.folder / "lake").glob("_work/*"))
