"""Projects to measure on, and whole processes timed with their peak memory."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from fleet import DAY, moment

from meterlake import Project
from meterlake.operations.workspace import Workspace

SCRIPTS = Path(__file__).parent
METERLAKE = Path(sys.executable).with_name("meterlake")


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def timed(*command):
    """GNU time measures the memory: a child of this process would inherit its peak."""
    with tempfile.NamedTemporaryFile("r") as peak:
        started = time.perf_counter()
        done = subprocess.run(["time", "-f", "%M", "-o", peak.name, *map(str, command)], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return Timing(time.perf_counter() - started, int(peak.read()) / 1024, done.stdout)


def median(timings):
    timings = list(timings)
    return Timing(
        statistics.median(one.seconds for one in timings), max(one.megabytes for one in timings), timings[-1].output
    )


def seconds(function, repeats=1):
    found = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        found.append(time.perf_counter() - started)
    return statistics.median(found)


class Bench:
    """A new project. Its clock stands at the end of the data."""

    def __init__(self, folder, days=1, funcids=("PAP", *(f"P{index}" for index in range(20))), grid="auto"):
        shutil.rmtree(folder, ignore_errors=True)
        self.folder, self.now = folder, moment(days * DAY)
        Project.init(folder, timezone="Asia/Shanghai", grid=grid, now=moment(0))
        self.sheet("points", "funcid,data_type", (f"{funcid},Acc" for funcid in funcids))

    @property
    def project(self):
        return Project(self.folder, now=self.now)

    @property
    def workspace(self):
        return Workspace(self.folder, now=self.now)

    def sheet(self, name, header, rows):
        (self.folder / "registry" / f"{name}.csv").write_text("\n".join([header, *rows]))

    def cli(self, *arguments):
        return timed(METERLAKE, "--project", self.folder, "--now", self.now, *arguments)

    def one(self, query):
        return self.project.sql(query)[0][0].as_py()

    def agrees(self, usage):
        found = self.one("SELECT sum(data_value) FROM servicedata_1mo")
        assert abs(found - usage) <= 1e-9 * usage, (found, usage)

    def load_days(self, fleet, days, since=0):
        for day in range(since, days):
            self.now = moment((day + 1) * DAY)
            fleet.rows(day * DAY, (day + 1) * DAY).write_parquet(file := self.folder / "day.parquet")
            self.project.run(file, building="LN")

    def size(self, folder=""):
        return sum(path.stat().st_size for path in (self.folder / "lake" / folder).rglob("*") if path.is_file())
