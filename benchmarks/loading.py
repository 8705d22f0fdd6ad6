"""Whole runs: against the peers, at the limits of memory, in small steps, and by format."""

import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path
from unittest import mock

import polars as pl
from fleet import DAY, Fleet, moment
from harness import METERLAKE, SCRIPTS, Bench, median, seconds, timed


def _against_peers(work, file, usage, peers, turns, exact=True):
    """Turn by turn, so that all see the same machine."""
    commands = {name: [SCRIPTS / "peers.py", name] for name in peers} | {"arrow": [SCRIPTS / "arrow_peer.py"]}
    found = {name: [] for name in ("meterlake", *commands)}
    for _ in range(turns):
        found["meterlake"].append((bench := Bench(work / "project")).cli("run", file))
        bench.agrees(usage)
        for name, command in commands.items():
            found[name].append(timed(sys.executable, *command, file, work / name))
            assert not exact or abs(float(found[name][-1].output) - usage) < 1e-6 * usage, name
    rows = bench.one("SELECT count(*) FROM original")
    for name, timings in found.items():
        size = bench.size("original") if name == "meterlake" else (work / name / "original.parquet").stat().st_size
        yield f"  {name}", f"{median(timings)}; original {size / rows:.2f} bytes a reading"
    file.unlink()


def _day(work, meters):
    made = json.loads(timed(sys.executable, SCRIPTS / "make_efile.py", work / "in", "--meters", meters).output)
    return Path(made["path"]), made["usage"]


def _four_files(work, meters, peers, turns):
    """The peers book faults as they are, so on a faulty file only meterlake's total is checked."""
    Bench(work / "project").cli("run", Fleet(17_361, faulty=0.02).efile(work / "warm"))  # compiles what is needed
    clean, faulty = Fleet(meters), Fleet(meters, faulty=0.02)
    for name, make in {
        "E-file": lambda: _day(work, meters),
        "CSV": lambda: (clean.csv(work / "in"), clean.usage(DAY)),
        "faulty E-file": lambda: (faulty.efile(work / "in"), faulty.usage(DAY)),
        "faulty CSV": lambda: (faulty.csv(work / "in"), faulty.usage(DAY)),
    }.items():
        yield name, ""
        yield from _against_peers(work, *make(), peers, turns, exact="faulty" not in name)


def peers_5m(work):
    yield from _four_files(work, 17_361, ("clickhouse", "polars"), 3)


def peers_50m(work):
    yield from _four_files(work, 173_610, ("clickhouse",), 1)


def slow_peers(work):
    yield from _against_peers(work, *_day(work, 17_361), ("duckdb", "pandas"), 1)


def shapes(work):
    """5 M rows each."""
    for name, fleet in {
        "as the peers have it": Fleet(17_361),
        "sorted by meter": Fleet(17_361, order="meter"),
        "in random order": Fleet(17_361, order="random"),
        "long ids": Fleet(17_361, ids="plant/line-7/cabinet-{:x}/incomer-energy-register"),
        "20 funcids a meter": Fleet(868, funcids=20),
        "every 10 seconds": Fleet(579, cycle=10),
    }.items():
        timing = (bench := Bench(work / "project")).cli("run", file := fleet.efile(work / "in"))
        bench.agrees(fleet.usage(DAY))
        file.unlink()
        yield name, timing


def cycles(work):
    """5 M readings at each cycle, and a long history of monthly ones."""
    for name, fleet, days in (
        ("5 M five-minute readings", Fleet(17_361), 1),
        ("5 M hourly readings of 208,333 meters", Fleet(208_333, cycle=3600), 1),
        ("5 M hourly readings of 6,944 meters", Fleet(6_944, cycle=3600), 30),
        ("5 M daily readings of 166,667 meters", Fleet(166_667, cycle=DAY), 30),
        ("5 M daily readings of 13,699 meters", Fleet(13_699, cycle=DAY), 365),
        ("20 years of 40 monthly meters", Fleet(40, cycle=30 * DAY), 243 * 30),
        ("20 years of 1,000 monthly meters", Fleet(1_000, cycle=30 * DAY), 243 * 30),
    ):
        bench, file = Bench(work / "project", days), fleet.efile(work / "in", 0, days * DAY)
        timing = bench.cli("run", file)
        bench.agrees(fleet.usage(days * DAY))
        yield name, f"{timing}, and {(bench.size() - bench.size('archive')) / 1e6:,.0f} MB of tables"
        file.unlink()


def memory(work):
    for name, fleet in (("a million points, hourly", Fleet(1_000_000, cycle=3600)), ("a 5 GB file", Fleet(328_000))):
        timing = (bench := Bench(work / "project")).cli("run", file := fleet.efile(work / "in"))
        bench.agrees(fleet.usage(DAY))
        yield f"{name} ({file.stat().st_size / 1e9:.1f} GB)", timing
        file.unlink()


def increments(work, spans=(30,)):
    """17,000 meters, in one process, so without start-up. The days held are quarter hours, and the rest minutes."""
    bench, held, fleet, since = Bench(work / "project"), Fleet(17_000, 900), Fleet(17_000, 60), 0
    for days in spans:
        bench.load_days(held, days, since)
        bench.project.maintain()
        begin, end, since = days * DAY, (days + 1) * DAY, days + 2
        bench.now = moment(end)
        day = seconds(partial(bench.project.run, fleet.efile(work / "in", begin, end)))
        bench.now = moment(end + 21 * 60)
        project, minutes, late = bench.project, [], []
        for start in range(end, end + 21 * 60, 60):
            minutes.append(seconds(partial(project.run, fleet.efile(work / "in", start, start + 60))))
        for index in range(5):
            second = begin // 2 + index * 7000 + fleet.lag + 30
            row = f"LN,{fleet.points[index, 0]},P0,{moment(int(second[index]))},{fleet.dial(second)[index]}"
            (file := work / "in" / "late.csv").write_text(f"building,meter,funcid,receivetime,data\n{row}")
            late.append(seconds(partial(project.run, file)))
        shutil.rmtree(work / "in")
        minute, one = statistics.median(minutes), statistics.median(late)
        yield f"{days} days held", f"a day {day:.2f} s, a minute {minute:.2f} s, one late reading {one:.2f} s"


def long_increments(work):
    return increments(work, (30, 300))


def first_runs(work):
    """5 M rows with an empty cache of compiled code, and again with the cache that this has filled."""
    for name, fleet in (("clean", Fleet(17_361)), ("faulty", Fleet(17_361, faulty=0.02))):
        file = fleet.efile(work / "in")
        with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=str(work / name)):
            first, warm = (Bench(work / "project").cli("run", file) for _ in range(2))
        yield name, f"first {first}; warm {warm}"
        file.unlink()


def startup(work):
    fleet = Fleet(1, cycle=900)
    fleet.rows(0, 3653 * DAY).write_csv(file := work / "decade.csv")
    yield "ten years of one meter", median(Bench(work / "project", days=3653).cli("run", file) for _ in range(3))
    Fleet(1, cycle=DAY).rows(0, 10_958 * DAY).write_csv(file)
    for grid in ("15min", "1d"):
        yield (
            f"thirty years of one daily meter, grid {grid}",
            Bench(work / "project", 10_958, grid=grid).cli("run", file),
        )
    yield "the demo", median(timed(METERLAKE, "demo", work / f"demo{turn}") for turn in range(3))
    yield "--help", median(timed(METERLAKE, "--help") for _ in range(5))
    timed(METERLAKE, "--project", work / "demo0", "run")
    for command in ("status", "run"):
        yield command, median(timed(METERLAKE, "--project", work / "demo0", command) for _ in range(5))


def formats(work):
    """Each beside the plain read of a library, in a process of its own. The limit is twice that, plus our start-up."""
    import shapefile

    def dbf(rows, path):
        with shapefile.Writer(dbf=str(path)) as writer:
            for field in (("meter", "C", 12), ("funcid", "C", 4), ("time", "C", 19), ("data", "N", 12, 2)):
                writer.field(*field)
            for row in rows.iter_rows():
                writer.record(*row)

    def xml(rows, path):
        cells = (
            f'<r meter="{meter}" funcid="{funcid}" receivetime="{when}" data="{data}"/>'
            for meter, funcid, when, data in rows.iter_rows()
        )
        path.write_text("<rows>\n" + "\n".join(cells) + "\n</rows>")

    kinds = {
        "csv": (7000, pl.DataFrame.write_csv, "import polars; polars.read_csv(FILE)"),
        "csv.gz": (
            7000,
            lambda rows, path: path.write_bytes(gzip.compress(rows.write_csv().encode(), 1)),
            "import polars; polars.read_csv(FILE)",
        ),
        "parquet": (7000, pl.DataFrame.write_parquet, "import polars; polars.read_parquet(FILE)"),
        "jsonl": (3500, pl.DataFrame.write_ndjson, "import polars; polars.read_ndjson(FILE)"),
        "json": (3500, pl.DataFrame.write_json, "import polars; polars.read_json(FILE)"),
        "xlsx": (
            1000,
            pl.DataFrame.write_excel,
            "import python_calamine as c; c.load_workbook(FILE).get_sheet_by_index(0).to_python()",
        ),
        "xml": (1000, xml, "from lxml import etree; [dict(row.attrib) for row in etree.parse(FILE).getroot()]"),
        "dbf": (1000, dbf, "import shapefile; shapefile.Reader(dbf=open(FILE, 'rb')).records()"),
    }
    Fleet(1).rows(0, 600).write_csv(tiny := work / "tiny.csv")
    yield "start-up: a run on two rows", median(Bench(work / "project").cli("run", tiny) for _ in range(3))
    for name, (meters, write, read) in kinds.items():
        rows = (fleet := Fleet(meters)).rows(0, DAY).with_columns(pl.col("receivetime").dt.to_string("%F %T"))
        write(rows, file := work / f"rows.{name}")
        options = ("--meter", "meter", "--funcid", "funcid", "--time", "time", "--value", "data") * (name == "dbf")
        ours = (bench := Bench(work / "project")).cli("run", file, *options)
        bench.agrees(fleet.usage(DAY))
        plain = median(timed(sys.executable, "-c", read.replace("FILE", repr(str(file)))) for _ in range(3))
        yield f"{name}, {len(rows):,} rows", f"run {ours}; plain read {plain.seconds:.2f} s"
    bench, fleet = Bench(work / "project"), Fleet(10_000, cycle=3600)
    for (meter,), rows in fleet.rows(0, DAY).group_by("meter"):
        rows.write_csv(bench.folder / "inbox" / f"{meter}.csv")
    time.sleep(1)
    timing = bench.cli("run")
    bench.agrees(fleet.usage(DAY))
    yield "10,000 small files", f"{timing}; {len(list(bench.folder.glob('lake/**/*.parquet')))} Parquet files"


def upkeep(work):
    """A file a minute, with `maintain` every night.

    In the two hours before each measurement every file has its own run. Otherwise a run finds two hours of them.
    """
    fleet, bench, days, measured = Fleet(500, cycle=60), Bench(work / "project"), 30, (2, 10, 30)
    query = f"SELECT sum(data) FROM original WHERE meter = '{fleet.points[0, 0]}' AND day = '{moment(0):%F}'"
    for day in range(days):
        runs, end = [], (day + 1) * DAY
        singly = range(end - 7200, end, 60 if day + 1 in measured else 7200)
        for start, stop in pairwise([*range(day * DAY, singly.start, 7200), *singly, end]):
            files = [fleet.efile(work / "in", begin, begin + 60) for begin in range(start, stop, 60)]
            bench.now = moment(stop)
            runs.append(seconds(lambda files=files: bench.project.run(files)))
            shutil.rmtree(work / "in")
        tidying = seconds(bench.project.maintain)
        if day + 1 in measured:
            count = sum(len(files) for _, _, files in os.walk(bench.folder / "lake"))
            asked = seconds(lambda: bench.one(query), 5)
            yield (
                f"day {day + 1}",
                f"run {sorted(runs)[len(runs) // 2]:.2f} s, maintain {tidying:.1f} s, query {asked:.3f} s, "
                f"{count:,} files, {bench.size() / 1e6:,.0f} MB",
            )
    bench.agrees(fleet.usage(days * DAY))
    (once := Bench(work / "once", days)).cli("run", fleet.efile(work / "in", 0, days * DAY))
    loaded = once.size()
    once.cli("maintain")
    yield "a single load", f"{loaded / 1e6:,.0f} MB, and {once.size() / 1e6:,.0f} MB after maintain"


def dagster(work):
    """Through a running `meterlake ui`: from the file's drop to its publish, and the run as Dagster times it."""
    import sqlite3

    file = Fleet(17_361).efile(work / "in")
    yield "the command", median(Bench(work / "project").cli("run", file) for _ in range(3))
    bench = Bench(work / "project")
    command = [METERLAKE, "--project", bench.folder, "--now", str(bench.now), "ui", "--port", "3917"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as ui:
        time.sleep(75)
        version, started = bench.workspace.lake.shown_version(), time.perf_counter()
        file.rename(bench.folder / "inbox" / file.name)
        while bench.workspace.lake.shown_version() == version:
            time.sleep(0.2)
        yield "drop to publish", f"{time.perf_counter() - started:.1f} s"
        time.sleep(30)
        ui.terminate()
    with sqlite3.connect(bench.folder / ".dagster/history/runs.db") as runs:
        yield "the run in Dagster", f"{runs.execute('SELECT max(end_time - start_time) FROM runs').fetchone()[0]:.2f} s"


def backfill(work):
    """A year of 100 meters as one Dagster run, with Dagster's own SQLite storage."""
    import dagster as dg
    from meterlake_dagster import definitions_for

    from meterlake.core.resources import packaged

    Fleet(100, cycle=900).rows(0, 365 * DAY).write_parquet(file := work / "year.parquet")
    (bench := Bench(work / "project", days=365)).cli("run", file)
    definitions = definitions_for(bench.folder, str(bench.now))
    first, last = (f"{moment(day * DAY):%F}" for day in (0, 364))
    days = {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}
    daily = [spec.key for spec in definitions.resolve_all_asset_specs() if spec.partitions_def]
    (home := work / "dagster").mkdir()
    (home / "dagster.yaml").write_bytes((packaged("data") / "dagster.yaml").read_bytes())
    os.environ.update(DAGSTER_HOME=str(home))
    with dg.DagsterInstance.get() as instance:
        job = definitions.resolve_implicit_global_asset_job_def()
        run = partial(job.execute_in_process, {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}, instance)
        yield (
            "first hearing of the lake",
            f"{seconds(partial(run, asset_selection=[dg.AssetKey(['intake', 'deliveries'])])):.1f} s",
        )
        for label, keys in (("one table", [dg.AssetKey(["servicedata", "servicedata_15min"])]), ("every table", daily)):
            yield label, f"{seconds(partial(run, asset_selection=keys, tags=days)):.1f} s"
    yield "the command", bench.cli("rebuild")


BENCHMARKS = [
    *(
        peers_5m,
        peers_50m,
        slow_peers,
        shapes,
        cycles,
        memory,
        increments,
        long_increments,
        first_runs,
        startup,
        formats,
    ),
    *(upkeep, dagster, backfill),
]
