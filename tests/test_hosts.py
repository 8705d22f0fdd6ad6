"""One lake in S3, built by workers on separate hosts that fail."""

import os
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from hosts import hosts, relayed
from support import assert_same_figures, efile, series, wait_for

pytestmark = pytest.mark.slow

COORDINATOR = """
import sys
from meterlake.ingest.arrivals import fetching
from meterlake.storage import shards
fetching.WORKER_BYTES, shards.SHARD_POINTS = 0, 100
from meterlake.cli import main
sys.exit(main(sys.argv[1:]))
"""
AREAS = """
    building,node_sign,parent,members
    {building},{area},,meter = 'M0'
    {building},{area}.sold,{area},meter <> 'M0'
"""
LEDGER = "SELECT count(*), sum(rows_accepted), sum(rows_duplicate) FROM deliveries WHERE status = 'loaded'"


def day(number):
    """Three provinces' files. Each transformer supplies 4 % more than its 99 customers use."""
    for province in ("HL", "JL", "LN"):
        rates = [99 / 0.96, *[1] * 99]
        dials = ([1000 + rate * hour for hour in range(49)] for rate in rates)
        readings = [one for at, dial in enumerate(dials) for one in series(dial, f"M{at}")[25 * number :][:25]]
        name, data = efile(readings, issued=f"2024030{5 + number}000100")
        yield name.replace("LN", province), data


def test_nothing_is_lost_or_doubled_when_a_worker_its_link_or_the_coordinator_fails(new_site, bucket, tmp_path):
    alone, shared = new_site(grid="auto"), new_site(grid="auto")
    with hosts(3, hidden=tmp_path) as cluster, relayed(f"{cluster.net}.1", bucket.options["endpoint_url"]) as endpoint:
        assert not any(cluster.client.run(os.listdir, str(tmp_path)).values())
        shared.move_to(replace(bucket, options=bucket.options | {"endpoint_url": endpoint}))
        shared.section("sources.provinces", path=f"{bucket.url}/sent", **bucket.options | {"endpoint_url": endpoint})
        options = ["--project", shared.folder, "--now", shared.now, "--cluster", cluster.scheduler]

        def coordinator():
            return subprocess.Popen([sys.executable, "-c", COORDINATOR, *options, "run"], stdout=subprocess.PIPE)

        def deliver(number, on_server):
            for name, data in day(number):
                alone.drop(name, data)
                bucket.put(f"sent/{name}", data) if on_server else shared.drop(name, data)
            assert alone.run().exit_code == 0

        def a_busy_host():
            """Once the run is past its first step."""
            wait_for(cluster.busy, 120)
            time.sleep(3)
            return wait_for(cluster.busy, 120)[0]

        for site in (alone, shared):
            site.write("registry/energy_model.csv", AREAS)
        deliver(0, on_server=True)
        with coordinator() as run:
            cluster.workers[a_busy_host()].kill()
            cluster.set_link(a_busy_host(), "down")
            assert run.communicate(timeout=240) and run.returncode == 0
        assert len(cluster.client.nthreads()) == 1
        assert len(shared.workspace.snapshot().state.shard_bounds) == 2
        assert_same_figures(shared.figures(), alone.figures())

        deliver(1, on_server=False)
        with coordinator() as run:
            a_busy_host()
            run.kill()
        assert shared.rows(LEDGER) == [(3, 7500, 0)]
        with coordinator() as run:
            assert run.communicate(timeout=240) and run.returncode == 0
        assert shared.rows(LEDGER) == [(6, 14_700, 0)]
        assert shared.rows("SELECT round(loss_rate, 9), status FROM losses") == [(0.04, "normal")] * 6
        # The lake moves back to threads, and upkeep removes what the failures left.
        assert shared.project.maintain().exit_code == 0
        assert_same_figures(shared.figures(), alone.figures())
        listed = bucket.client.list_objects_v2(Bucket=bucket.root, Prefix=f"{shared.folder.name}/_work/")
        assert not listed["KeyCount"]
