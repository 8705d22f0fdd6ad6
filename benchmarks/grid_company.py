"""A grid company's day, from its provinces' E-files to `losses`: on threads, and on a cluster."""

import os
import resource
import shutil
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import polars as pl
from fleet import DAY, moment
from harness import Bench, seconds

from meterlake.frames.work_units import Workers
from meterlake.storage.transaction import Transaction

PROVINCES = "BJ TJ HE SX SD SH JS ZJ AH FJ HB HN HA JX SC CQ LN JL HL MD SN GS QH NX XJ XZ JB GD GX YN".split()  # noqa: SIM905
AREA_METERS = 100
"""One of these is the transformer's."""
LOSS = 0.05
SILENT = 0.002
"""On a day with changes, this share of the meters sends nothing."""
CHANGE_DAYS = 3650
"""On such a day one meter in so many gets a new neighbour, and as many move to another area."""


@dataclass
class Company:
    """Within a province, the meters' ids say nothing of their areas."""

    meters: int
    cycle: int = DAY
    provinces: int = len(PROVINCES)
    changes_from: int | None = None
    """The first day on which meters come, move and miss readings."""

    def _province(self, number):
        """Its meters, and what each uses in a day."""
        areas = len(range(number, self.meters // AREA_METERS, self.provinces))
        chance, count = np.random.default_rng(number), areas * AREA_METERS
        usage = np.round(chance.lognormal(2, 0.7, (areas, AREA_METERS)), 2)
        usage[:, 0] = usage[:, 1:].sum(axis=1) / (1 - LOSS)
        points = pl.DataFrame({"id": chance.choice(10**9, count, replace=False), "at": np.arange(count)}).select(
            meter=pl.format(
                "{}{}", pl.when(pl.col("at") % AREA_METERS == 0).then(pl.lit("T")).otherwise(pl.lit("M")), "id"
            ),
            area=pl.format("A{}", pl.col("at") // AREA_METERS),
        )
        return points, usage.ravel(), np.round(chance.uniform(1e3, 5e4, count), 2)

    def _changes(self, number, points, day):
        """The province's meters on a day with changes: some say nothing, some are new, and some have moved."""
        chance, count = np.random.default_rng([number, day]), len(points)
        is_customer = points["meter"].str.starts_with("M").to_numpy()
        since = np.random.default_rng([number]).integers(0, CHANGE_DAYS, (2, count)) + self.changes_from
        has_moved = pl.Series(is_customer & (since[0] <= day))
        points = points.with_columns(area=pl.when(has_moved).then(pl.lit("A0")).otherwise("area"))
        new = points.filter(is_customer & (since[1] <= day)).with_columns(meter=pl.col("meter") + "N")
        return points.filter(chance.random(count) > SILENT), new

    def efiles(self, folder, begin, end):
        """The readings from one second after START up to another, both included."""
        folder.mkdir(parents=True, exist_ok=True)
        for number, province in enumerate(PROVINCES[: self.provinces]):
            points, usage, first = self._province(number)
            days = pl.col("second") / DAY + 0.1 * (2 * np.pi * pl.col("second") / DAY).sin()
            points, rows = points.with_columns(first=first, usage=usage), 0
            with (path := folder / "partial").open("wb") as file:
                file.write(b"@\tID\tAREA\tTYPE\tTIME\tCONTENT\tDESC\r\n")
                for second in range(begin, end + 1, self.cycle):
                    has_changes = self.changes_from is not None and second >= self.changes_from * DAY
                    sent = pl.concat(self._changes(number, points, second // DAY)) if has_changes else points
                    stamp, dial = pl.lit(f"{moment(second):%Y%m%d%H%M%S}"), pl.col("first") + pl.col("usage") * days
                    cells = sent.with_columns(second=second).select(
                        a=pl.lit("#"), b="meter", c="area", d=pl.lit("PAP"), e=stamp, f=dial, g=pl.lit("kWh")
                    )
                    cells.write_csv(
                        file, include_header=False, separator="\t", line_terminator="\r\n", float_precision=4
                    )
                    rows += len(cells)
            path.rename(folder / f"{province}{moment(end):%Y%m%d%H%M%S}-PIAS-{rows}-01.txt")
        return folder

    def project(self, folder, grid="auto"):
        bench = Bench(folder, grid=grid)
        bench.sheet("points", "funcid,data_type,collect_cycle", [f"PAP,Acc,{self.cycle}"])
        rows = ["{building},{area},,meter LIKE 'T%'", "{building},{area}.sold,{area},meter LIKE 'M%'"]
        bench.sheet("energy_model", "building,node_sign,parent,members", rows)
        return bench

    def assert_losses(self, bench, days=1):
        query = f"SELECT count(*) FROM losses WHERE status = 'normal' AND abs(loss_rate - {LOSS}) < 1e-5"
        assert bench.one(query) == days * self.meters // AREA_METERS


def _processor_seconds(who=resource.RUSAGE_CHILDREN):
    return sum(resource.getrusage(who)[:2])


def _run(bench, files, until, *options):
    """The timing, and the processor seconds of the command's own process."""
    bench.now, before = moment(until + 3600), _processor_seconds()
    timing = bench.cli(*options, "run", files)
    return timing, _processor_seconds() - before


def _reading_time(bench, company, province):
    meter = company._province(province)[0]["meter"][5]
    query = f"SELECT day, data_value FROM servicedata_1d WHERE building = '{PROVINCES[province]}' AND meter = '{meter}'"
    with bench.project.connect() as connection:
        found = seconds(lambda: connection.execute(query).fetchall(), 7)
        return f"{1000 * found:.0f} ms for {len(connection.execute(query).fetchall())} days"


def _daily(work, meters, grid):
    company = Company(meters)
    bench = company.project(work / "project", grid)
    for day, label in enumerate(("first readings", "the next day, to losses")):
        timing, used = _run(bench, company.efiles(work / f"{meters}-{day}", day * DAY, day * DAY), day * DAY)
        yield f"{meters:,} daily meters, grid {grid}, {label}", f"{timing}, {used:.0f} processor seconds"
    company.assert_losses(bench)
    yield "  one meter's days", _reading_time(bench, company, 7)


def million_daily(work):
    for grid in ("auto", "1d"):
        yield from _daily(work, 1_000_000, grid)


def ten_million_daily(work):
    return _daily(work, 10_000_000, "auto")


def million_by_quarter_hour(work):
    company = Company(1_000_000, 900)
    timing, used = _run(bench := company.project(work / "project"), company.efiles(work / "in", 0, DAY), DAY)
    company.assert_losses(bench)
    yield "a day of a million meters by the quarter hour", f"{timing}, {used:.0f} processor seconds"


def _as_many_shards(bench, count):
    """Publish each file of the lake again for other buildings. Only the log knows those; the rows are the same."""
    lake = bench.workspace.lake
    with lake.locked() as snapshot:
        transaction, root = Transaction(lake.store, snapshot, snapshot.state.timezone, Workers()), bench.folder / "lake"
        buildings = [f"C{number:02}" for number in range(1, count)]
        for stored in snapshot.tables.values():
            is_by_building = stored.table.key and stored.table.key[0].name == "building"
            copies = [
                file._replace(
                    path=f"{file.path.rpartition('/')[0]}/{uuid.uuid4().hex[:20]}.parquet",
                    first_key=building + file.first_key[2:],
                    last_key=building + file.last_key[2:],
                )
                for building in buildings * bool(is_by_building)
                for file in stored.files
            ]
            for copy, file in zip(copies, cycle(stored.files)):
                os.link(root / file.path, root / copy.path)
            transaction.set_files(stored.table, [*stored.files, *copies])
        transaction.state.shard_bounds = [f"{building}\x1fM" for building in buildings]
        lake.publish(transaction, snapshot.published_at)
    return lake


def _publish_again(lake):
    """A record that replaces one file of each table, so that every Delta log and list of the catalog is written."""
    with lake.locked() as snapshot:
        transaction = Transaction(lake.store, snapshot, snapshot.state.timezone, Workers())
        for stored in (stored for stored in snapshot.tables.values() if stored.files):
            *files, last = stored.files
            path = f"{last.path.rpartition('/')[0]}/{uuid.uuid4().hex[:20]}.parquet"
            lake.store.write(path, lake.store.read(last.path))
            transaction.set_files(stored.table, [*files, last._replace(path=path)])
        lake.publish(transaction, snapshot.published_at)


def year_of_days(work):
    """One shard's year is real. The log and the catalog of a hundred such shards are made from its files."""
    company = Company(100_000, provinces=1, changes_from=363)
    bench = company.project(work / "project")
    for first, last in [*((day, min(day + 32, 362)) for day in range(0, 363, 33)), (363, 363), (364, 364), (365, 365)]:
        timing, used = _run(bench, company.efiles(work / "in", first * DAY, last * DAY), last * DAY)
        shutil.rmtree(work / "in")
        if last == 362:
            bench.cli("maintain")
    yield "the 365th day of 100,000 daily meters, with changes", f"{timing}, {used:.0f} processor seconds"
    yield "maintain", bench.cli("maintain")
    yield "one meter's year", _reading_time(bench, company, 0)
    lake = _as_many_shards(bench, 100)
    files = sum(len(stored.files) for stored in lake.snapshot().tables.values())
    yield f"as 100 shards, {files:,} files: reading the log", f"{seconds(lake.snapshot, 3):.2f} s"
    yield "  a publish, with that", f"{seconds(lambda: _publish_again(lake), 3):.2f} s"
    yield "  connecting", f"{seconds(lambda: bench.project.connect().close(), 3):.2f} s"
    yield "  one meter's year", _reading_time(bench, company, 0)


@contextmanager
def _cluster(count):
    """Gives its address, and a function that tells the processor seconds and the most memory of its workers."""
    from distributed import Client, LocalCluster

    def used():
        found = client.run(resource.getrusage, resource.RUSAGE_SELF).values()
        return sum(sum(one[:2]) for one in found), max(one.ru_maxrss for one in found) / 1024

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0, "silence_logs": 50}
    with LocalCluster(n_workers=count, threads_per_worker=1, **options) as workers, Client(workers) as client:
        yield workers.scheduler_address, used


def _on_cluster(work, meters):
    """The second day of daily meters. A day of another lake has loaded each worker's libraries."""
    company, other = Company(meters), Company(1_000_000)
    days = [company.efiles(work / f"day{day}", day * DAY, day * DAY) for day in range(2)]
    _run(bench := company.project(work / "project", "1d"), days[0], 0)
    shutil.copytree(bench.folder, first_day := work / "first_day", symlinks=True)
    timing, on_threads = _run(bench, days[1], DAY)
    yield "threads", f"{timing}, {on_threads:.1f} processor seconds"
    for count in (2, 8):
        shutil.rmtree(bench.folder)
        shutil.copytree(first_day, bench.folder, symlinks=True)
        with _cluster(count) as (address, used):
            _run(other.project(work / "other", "1d"), other.efiles(work / "in", 0, 0), 0, "--cluster", address)
            before, scheduler = used()[0], time.process_time()
            timing, own = _run(bench, days[1], DAY, "--cluster", address)
            (after, memory), scheduler = used(), time.process_time() - scheduler
        company.assert_losses(bench)
        total = own + after - before + scheduler
        shares = (
            f"{total / on_threads:.2f} times threads; coordinator {own / total:.1%}, scheduler {scheduler / total:.1%}"
        )
        yield f"{count} workers", f"{timing}, {total:.1f} processor seconds, {shares}; a worker {memory:,.0f} MB"


def cluster(work):
    return _on_cluster(work, 1_000_000)


def large_cluster(work):
    return _on_cluster(work, 10_000_000)


BENCHMARKS = [million_daily, ten_million_daily, million_by_quarter_hour, year_of_days, cluster, large_cluster]
