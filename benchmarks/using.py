"""A lake in use: queries, the service, the report and invoices."""

import contextlib
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import duckdb
import httpx
import numpy as np
import orjson
from fleet import DAY, Fleet, moment
from harness import METERLAKE, SCRIPTS, Bench, seconds, timed


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(bench):
    clients = bench.project.clients()
    clients.save_client("bench", role="administrator")
    headers = {"Authorization": f"Bearer {clients.issue('bench', ['admin'])['token']}"}
    command = [METERLAKE, "--project", bench.folder, "--now", str(bench.now), "serve", "--port", "8917"]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL) as server,
        httpx.Client(base_url="http://127.0.0.1:8917", headers=headers, timeout=120, trust_env=False) as client,
    ):
        client.event_hooks["response"] = [httpx.Response.raise_for_status]
        try:
            while not _is_listening(8917):
                assert server.poll() is None, "The server has stopped."
                time.sleep(0.2)
            time.sleep(3)  # for its first build
            yield client
        finally:
            server.terminate()


def readings_body(fleet, begin, end):
    return orjson.dumps({"building": "LN", "points": fleet.rows(begin, end).to_dicts()})


def year(work):
    """100 M readings: a year of 950 meters, a file a day, for meterlake and for the fastest peer."""
    fleet, bench, days = Fleet(950), Bench(work / "project"), 366
    with ThreadPoolExecutor(1) as beside:
        for day in range(days):
            file, bench.now = fleet.efile(work / "in", day * DAY, (day + 1) * DAY), moment((day + 1) * DAY)
            peer = SCRIPTS / "peers.py", "clickhouse", file, work / "peer" / f"{moment(day * DAY):%F}"
            theirs = beside.submit(timed, sys.executable, *peer)
            bench.project.run(file)
            theirs.result()
            file.unlink()
    bench.agrees(fleet.usage(days * DAY))
    yield "maintain", bench.cli("maintain")
    yield from _queries(bench, work / "peer", fleet.points[475, 0])
    yield from _answers_during_a_rebuild(bench, fleet)


def _queries(bench, peer, meter):
    """The same SQL on our catalog, and on views with our names over the peer's files, which have no months."""
    month = f"meter = '{meter}' AND day BETWEEN '2024-06-01' AND '2024-06-30'"
    top = "day = '2024-06-01' ORDER BY 2 DESC LIMIT 20"
    with duckdb.connect(bench.folder / "lake/catalog.duckdb", read_only=True) as ours, duckdb.connect() as theirs:
        theirs.execute(f"""
            SET TimeZone = 'UTC';
            CREATE VIEW servicedata_15min AS SELECT meter, time AS data_time, time::DATE AS day, value AS data_value
            FROM '{peer}/*/servicedata_15min.parquet';
            CREATE VIEW servicedata_1d AS SELECT meter, period::DATE AS day, total AS data_value
            FROM '{peer}/*/servicedata_1d.parquet';
            CREATE VIEW servicedata_1mo AS SELECT meter, date_trunc('month', day) AS day, sum(data_value) AS data_value
            FROM servicedata_1d GROUP BY ALL""")
        for name, query in {
            "one point's month": f"SELECT data_time, data_value FROM servicedata_15min WHERE {month}",
            "one day's total": "SELECT sum(data_value) FROM servicedata_1d WHERE day = '2024-06-10'",
            "the top 20 of a month": f"SELECT meter, data_value FROM servicedata_1mo WHERE {top}",
            "a year of daily totals": "SELECT day, sum(data_value) FROM servicedata_1d GROUP BY 1",
        }.items():
            found = [seconds(partial(_answer, connection, query), 21) for connection in (ours, theirs)]
            yield name, f"{found[0] * 1e3:.1f} ms; the peer's files {found[1] * 1e3:.1f} ms"


def _answer(connection, query):
    assert len(connection.sql(query).to_arrow_table())


def _answers_during_a_rebuild(bench, fleet):
    chance, waits, rebuilt = np.random.default_rng(0), {"/history": [], "/present": []}, []
    with serving(bench) as client:
        (rebuilding := threading.Thread(target=lambda: rebuilt.append(bench.cli("rebuild")))).start()
        while rebuilding.is_alive():
            point, day = (
                {"meter": fleet.points[int(chance.integers(950)), 0], "funcid": "P0"},
                int(chance.integers(365)),
            )
            span = {"building": "LN", "from": str(moment(day * DAY)), "to": str(moment((day + 1) * DAY))}
            waits["/history"].append(client.get("/history", params=point | span).elapsed.total_seconds())
            waits["/present"].append(
                client.post("/present", json={"building": "LN", "points": [point]}).elapsed.total_seconds()
            )
            time.sleep(0.1)
    for path, found in waits.items():
        yield (
            f"{path} during a rebuild",
            "median {:.0f} ms, p99 {:.0f} ms".format(*np.percentile(found, (50, 99)) * 1e3),
        )
    yield "that rebuild of a year", rebuilt[0]


def intake_by_http(work):
    """10 M readings in batches of 20,000, as fast as they are acknowledged, with the builder running."""
    fleet, bench = Fleet(20_000, cycle=60), Bench(work / "project")
    bodies = [readings_body(fleet, start, start + 60) for start in range(0, 500 * 60, 60)]
    with serving(bench) as client:
        sending = seconds(lambda: [client.post("/readings", content=body) for body in bodies])
        started = time.perf_counter()
        while bench.workspace.snapshot().tables["original"].rows < 10**7:
            time.sleep(0.5)
        behind = time.perf_counter() - started
    bench.agrees(fleet.usage(500 * 60))
    yield "acknowledged", f"{1e7 / sending:,.0f} readings a second"
    yield "the last in servicedata", f"{behind:.0f} s after its answer; {1e7 / (sending + behind):,.0f} a second in all"


def _views(client, meter):
    """What the page asks for in each view. Each is timed when it is first asked, with nothing of it kept."""
    point = {"layer": "servicedata", "building": "LN", "sign": meter, "part": "P0"}
    total = client.get("subject", params={"layer": "portfolio"}).json()["answer"]["totals"]["items"][0]
    total = {name: total[name] for name in point}
    day = dict.fromkeys(("first", "last"), f"{moment(DAY):%F}")
    for view, questions in {
        "the overview": [("subject", {"layer": "portfolio"}), ("months", total)],
        "a building": [("subject", {"layer": "building", "building": "LN"}), ("months", total)],
        "a search": [("search", {"text": meter[:5]})],
        "a meter": [("subject", point), ("curve", point), ("months", point)],
        "a week of its curve": [("curve", point | {"first": day["first"], "last": f"{moment(7 * DAY):%F}"})],
        "its explain": [("files", point), ("readings", point | day)],
        "events": [("log", {})],
        "bills": [("bills", {})],
        "a meter, in another period": [("subject", point | day), ("curve", point | day)],
        "the overview, in that period": [("subject", {"layer": "portfolio"} | day)],
    }.items():
        took = sum(
            client.get(name, params=asked).raise_for_status().elapsed.total_seconds() for name, asked in questions
        )
        yield f"  {view}", f"{took * 1e3:.0f} ms"


def large_report(work):
    """100,000 points: two days of quarter hours, and two months of days."""
    for grid, cycle, days in (("15min", 3600, 2), ("1d", DAY, 62)):
        fleet, bench = Fleet(100_000, cycle, ids="楼{:d}号"), Bench(work / "project", days, grid=grid)
        fleet.rows(0, days * DAY).write_parquet(file := work / "all.parquet")
        bench.project.run(file, building="LN")
        yield from _report_times(bench, fleet.points[50_000, 0])


def _report_times(bench, meter):
    timing = bench.cli("report")
    yield "the file", f"{timing}; {(bench.folder / 'reports/report.html').stat().st_size / 1e6:.1f} MB"
    started = time.perf_counter()
    with bench.project.serve_report() as address:
        yield "  starting to serve", f"{time.perf_counter() - started:.1f} s"
        with httpx.Client(base_url=address.removesuffix("report.html"), trust_env=False, timeout=60) as client:
            yield from _views(client, meter)


def invoices(work):
    """A month of 1,000 tenants, each with a meter of its own, two bands, a standing charge and tax."""
    meters, days = 1000, 28  # to the end of March
    bench = Bench(work / "project", days=days + 1)
    Fleet(meters, cycle=3600).rows(0, days * DAY).write_parquet(file := work / "month.parquet")
    bench.project.run(file, building="LN")
    points = bench.project.sql("SELECT DISTINCT building, meter, funcid FROM servicedata_1d").to_pylist()
    charges = (
        "t,平 flat,energy,0.7,",
        "t,峰 peak,energy,1.1,08:00-12:00",
        "t,基本费,fixed,30,",
        "t,增值税,percent,13,",
    )
    bench.sheet("tariffs", "tariff,charge,kind,price,hours", charges)
    row = '{building},晨光设计 {meter} {funcid},电费,"""{meter}"".""{funcid}""",t'
    bench.sheet("tenants", "building,tenant_sign,item,formula,tariff", (row.format(**point) for point in points))
    bench.cli("run")
    period = bench.one("SELECT min(period) FROM statements")
    yield "close", bench.cli("close", period, "--accept-incomplete")
    yield f"{len(points):,} invoices in Chinese", bench.cli("invoices", period, "--language", "zh")


BENCHMARKS = [year, intake_by_http, large_report, invoices]
