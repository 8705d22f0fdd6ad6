"""Each released format's migration, on a lake that the release itself makes from its commit in git."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
from standard_files import DAY, channel, feed, interchange, profile
from support import Site, csv_text, series

from meterlake.core.errors import LakeError
from meterlake.ingest.arrivals import identify

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
COMMITS = {1: "d24921c", 2: "376a665"}
"""The commit that released each format."""
NOW = "2024-04-05 12:00"
READINGS = "SELECT building, meter, funcid, epoch(receivetime), data FROM original ORDER BY ALL"
LONG_ID = "x" * 300


def projects(meter):
    rows = (f"11,{meter},E,2024030400{minute}00,{minute}\n" for minute in (15, 30))
    return "projectId,meter,funcid,receiveTime,data\n" + "".join(rows)


def zipped(name, text):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as bundle:
        bundle.writestr(name, text)
    return packed.getvalue()


def mscons(code, quantities, application="TL"):
    return interchange(["LOC+172+GAS", *profile(code, *quantities)], application=application)


NEM12 = f"""100,NEM12,202403050000,MDP,RETAILER
200,NMI0000001,E1,E1,E1,N1,SERIAL,kWh,30,
300,20240304,{",".join(["1.5"] * 48)},A,,,20240305000000,
900
"""
SHORT_ROW = "".join(f"2024-03-04 {hour:02}:00,{hour}{'' if hour == 9 else ',ok'}\n" for hour in range(20))
USAGE = ("--time", "1", "--value", "2=E:Interval")

# Each file's name, content and options. The release read nearly all of them otherwise than today's rules would.
FILES_OF_BOTH = [
    ("plain.csv", csv_text(series(range(30))), ()),
    ("long-id.csv", csv_text(series(range(3), LONG_ID)), ()),
    ("short-row.csv", f"t,kWh,note\n{SHORT_ROW}", USAGE),
    ("hall_2024-03-04.csv", "t,kWh\n2024-03-04 00:00,1\n2024-03-04 01:00,2\n", USAGE),
    ("projects.csv", projects("P"), ()),
    ("bundle.zip", zipped("projects.csv", projects("Z")), ()),
    (
        "totals.csv",
        "t,A,Total\n2024-03-05,2,2\n2024-03-06,3,3\n",
        ("--time", "1", "--value", "2..", "--wide", "meters"),
    ),
    ("nem12.csv", NEM12, ()),
]
FILES = {
    1: FILES_OF_BOTH,
    2: [
        *FILES_OF_BOTH,
        ("gas.txt", mscons("7-1?:99.23.2", [f"220:{500 + hour}" for hour in range(5)]), ()),
        ("test.txt", mscons("1-1?:1.29.0", ["220:999"] * 4, "TL++++1"), ()),
        ("prices.xml", feed(*channel(1, 1, [(n, 1000 * n, {"tou": n}) for n in (1, 2)], length=DAY, uom=72)), ()),
    ],
}


class Release:
    """A released meterlake, unpacked from git into a folder."""

    def __init__(self, commit, folder):
        packed = subprocess.run(["git", "-C", ROOT, "archive", commit, "src", "sql", "data"], capture_output=True)
        if packed.returncode:
            pytest.skip(f"needs the commit {commit} in this checkout's git history")
        with tarfile.open(fileobj=io.BytesIO(packed.stdout)) as archive:
            archive.extractall(folder, filter="data")
        self.folder = folder
        self.environment = os.environ | {"PYTHONPATH": str(folder / "src")}

    def python(self, folder, *arguments):
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=folder, env=self.environment, capture_output=True, text=True, check=False)
        return done.stdout + done.stderr

    def cli(self, folder, *arguments):
        return self.python(folder, "-m", "meterlake", "--now", NOW, *arguments)


class Made(NamedTuple):
    format: int
    release: Release
    folder: Path


@pytest.fixture(scope="module", params=COMMITS, ids="format {}".format)
def made(request, tmp_path_factory):
    """A project whose lake the format's release wrote."""
    release = Release(COMMITS[request.param], tmp_path_factory.mktemp("release"))
    site = Site(tmp_path_factory.mktemp("made"), NOW)
    assert str(release.folder) in release.python(site.folder, "-c", "import meterlake; print(meterlake.__file__)")
    release.cli(site.folder, "init", ".", "--timezone", "Asia/Shanghai", "--grid", "1h")
    site.points("B,M1,PAP,Acc,kWh", "unit")
    site.write("registry/objects.csv", "building,object_sign,funcid,formula,unit\nB,office,usage,2 * M1.PAP,kWh\n")
    site.write("registry/tenants.csv", "building,tenant_sign,item,formula,tariff\nB,Shop,power,M1.PAP,flat\n")
    site.write("registry/tariffs.csv", "tariff,charge,kind,price,unit\nflat,energy,energy,0.5,kWh\n")
    by_options = {}
    for name, content, options in FILES[request.param]:
        by_options.setdefault(options, []).append(site.write(f"files/{name}", content))
    for options, paths in by_options.items():
        print(release.cli(site.folder, "run", *paths, *options))
    return Made(request.param, release, site.folder)


@pytest.fixture
def old(made, tmp_path):
    return Site(shutil.copytree(made.folder, tmp_path / "old", symlinks=True), NOW)


def test_the_lake_is_read_before_any_run(made, old):
    version = old.workspace.snapshot().version
    assert old.column("SELECT status FROM deliveries") == ["loaded"] * (len(FILES[made.format]) + 1)
    assert old.project.status()["checks"]
    code, text = old.cli("explain", "objectdata_1d", "B/office/usage", "2024-03-04")
    assert (code, "M1" in text) == (0, True), text
    assert old.workspace.snapshot().version == version


def test_the_readings_stay_through_upgrade_rename_replay_and_restore(made, old):
    readings = old.rows(READINGS)
    points = {row[:2] for row in readings}
    assert {("B", LONG_ID), ("site", "hall_2024-03-04")} <= points
    assert [("site", "P") in points, ("site", "Z") in points, ("site", "Total") in points] == [made.format == 1] * 3

    assert not old.run().problems
    assert old.rows(READINGS) == readings
    assert old.one("SELECT sum(data_value) FROM objectdata_1d") == 2 * 29
    assert "formula_terms" in old.workspace.snapshot().state.retired
    assert old.rows("SELECT DISTINCT abs(interval_seconds) FROM original WHERE meter = 'NMI0000001'") == [(1800,)]

    renamed = {"A": "A2", "short-row": "short-row2"}
    for meter, new in renamed.items():
        old.project.rename(f"site/{meter}", f"site/{new}", reason="a new id")
    readings = sorted((building, renamed.get(meter, meter), *rest) for building, meter, *rest in readings)
    assert old.rows(READINGS) == readings

    for name, *_ in FILES[made.format]:
        old.project.replay(name)
        assert old.rows(READINGS) == readings, name

    assert not old.project.restore((old.folder / "lake").rename(old.folder / "old-lake")).problems
    assert old.rows(READINGS) == readings


def test_the_lake_is_restored_as_it_was_and_a_withdrawn_file_gets_todays_rules(old):
    readings = old.rows(READINGS)
    assert not old.project.restore((old.folder / "lake").rename(old.folder / "old-lake")).problems
    assert old.rows(READINGS) == readings
    for name in ("totals.csv", "short-row.csv"):
        old.project.withdraw(name)
        old.project.replay(name)
    assert old.rows("FROM original WHERE meter = 'Total'") == []
    assert old.one("SELECT count(*) FROM original WHERE meter = 'short-row'") == 19


def test_a_period_that_the_release_closed_is_invoiced_as_it_was_billed(made, old):
    options = ["--accept-incomplete"] if made.format > 1 else []
    printed = made.release.cli(old.folder, "close", "2024-03", "--author", "Ann", *options)
    billed = "SELECT tenant_sign, quantity, amount FROM statements WHERE closed"
    assert old.rows(billed) == [("Shop", 29, 14.5)], printed
    assert not old.run().problems
    assert old.rows(billed) == [("Shop", 29, 14.5)]
    code, text = old.cli("invoices", "2024-03")
    assert (code, len(list(old.folder.rglob("*Shop*.pdf")))) == (0, 1), text


def test_a_delivery_that_a_later_release_loaded_is_refused(site, monkeypatch):
    site.load(series(range(3)))
    known = identify.READ_RULES
    with monkeypatch.context() as patch, pytest.raises(LakeError, match="Upgrade meterlake"):
        patch.setattr(identify, "READ_RULES", known + 1)
        site.load(series(range(3), "M2"))
