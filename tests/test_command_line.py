"""The command as a newcomer meets it, also when installed outside the checkout."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support import Site, series

from meterlake.cli import main

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def test_the_version_is_that_of_the_package_and_needs_no_project(tmp_path):
    stated = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    said = subprocess.check_output([sys.executable, "-m", "meterlake", "--version"], cwd=tmp_path, text=True)
    assert said == f"meterlake {stated}\n"


def test_the_demo_runs_and_its_suggestions_work(tmp_path, capsys):
    import shlex

    assert main(["demo", str(tmp_path / "demo")]) == 0
    output = capsys.readouterr()
    assert "Reading file 1 of" in output.err
    assert all(text in output.out for text in ("Rejected", "1 swap", "1 rollover", "Building"))
    site = Site(tmp_path / "demo", now=None)
    # The leak is 0.6 m3 an hour for 14 days. The old lamps used half as much again as today's 770 kWh a day.
    leak = ("WATER", "night base load", 13, pytest.approx(0.6 * 24 * 14, rel=0.1))
    assert site.rows("SELECT meter, kind, last_day - day, at_stake FROM anomalies") == [leak]
    assert site.one("SELECT sum(savings) / sum(days) FROM baseline_savings") == pytest.approx(385, rel=0.05)
    assert all(text in output.out for text in ("new lamps saved", "night base load"))
    suggested = [shlex.split(line)[3:] for line in output.out.split("Try next:")[1].splitlines() if "--project" in line]
    assert [site.cli(*arguments)[0] for arguments in suggested if arguments[0] != "ui"] == [0] * (len(suggested) - 1)
    top, parts = (
        f"node_sign IN (SELECT node_sign FROM energy_nodes WHERE parent {test})" for test in ("IS NULL", "= '01000'")
    )
    # The main meter has a year of history, and its sub-meters have been read for some weeks.
    top, parts = (f"{nodes} AND day >= (SELECT min(day) FROM energydata_1d WHERE {parts})" for nodes in (top, parts))
    assert site.totals(top, "energydata") == pytest.approx(site.totals(parts, "energydata"))
    assert site.cli("check")[0] == 0


def test_init_says_which_zone_it_took(tmp_path):
    environment = os.environ | {"TZ": "Europe/Oslo"}
    done = subprocess.run(
        [sys.executable, "-m", "meterlake", "init", tmp_path / "new"], env=environment, capture_output=True, text=True
    )
    assert "Europe/Oslo (this machine's" in done.stdout
    assert Site(tmp_path / "new").cli("run") == (0, "Nothing to do.\n")


def test_sql_in_each_format(site):
    site.load(series([1, 2.5]))
    query = "SELECT meter, day, data_value FROM servicedata_1d"
    assert site.cli("sql", query, "--format", "csv")[1] == "meter,day,data_value\nM1,2024-03-04,1.5\n"
    assert json.loads(site.cli("sql", query, "--format", "json")[1]) == [
        {"meter": "M1", "day": "2024-03-04", "data_value": 1.5}
    ]
    assert "1.5 │" in site.cli("sql", query)[1]
    assert site.project.sql(f"{query} WHERE meter = ?", ["M1"])["data_value"].to_pylist() == [1.5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sql", "SELECT nothing FROM original"), "nothing"),
        (("sql", "DROP VIEW original"), "read-only"),
        (("run", "absent.csv"), "no such file"),
        (("run", "--time", "t", "--value", "v"), "no file"),
        (("run", __file__, "--time", "t"), "go together"),
        (("run", __file__, "--timezone", "Asia/Shanghi"), 'Did you mean "Asia/Shanghai"'),
        (("status", "--now", "soon"), "not a time"),
        (("status", "--project", "/"), "not a project"),
        (("withdraw", "abcdef"), "no delivery"),
        (("init",), "already"),
    ],
)
def test_a_mistake_gets_exit_2_and_a_message(site, arguments, message):
    code, output = site.cli(*arguments)
    assert (code, message in output, "Traceback" in output) == (2, True, False), output


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_package_runs_outside_the_checkout(tmp_path, source):
    """Its libraries come from this environment; the package itself, only from what was installed."""
    pip = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "installed"]
    if source == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("needs a git checkout")
        subprocess.run([*pip, f"git+file://{ROOT}"], check=True)
    else:
        subprocess.run([sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "-o", tmp_path, ROOT], check=True)
        subprocess.run([*pip, *tmp_path.glob("*.whl")], check=True)
    script = """if True:
        import sys, meterlake.cli, meterlake.models.files, meterlake_dagster
        assert all("installed" in str(path) for path in (meterlake_dagster.__file__,
            meterlake.models.files.packaged("sql")))
        assert meterlake.cli.main(["demo", "demo"]) == 0
        print(len(meterlake_dagster.definitions_for("demo").resolve_all_asset_specs()), "assets")"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Try next" in done.stdout
