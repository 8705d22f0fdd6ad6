"""A lake that the first release wrote (see released_lake/make.py): read as it is, then rebuilt under today's rules."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import crashing
import dagster as dg
import live
import pytest
from deltalake import DeltaTable
from meterlake_dagster import definitions_for
from support import Site

from meterlake.core.errors import LakeError
from meterlake.pipeline import rules_version
from meterlake.pipeline.build import NEW_RULES
from meterlake.storage import log, tables

ROOT = Path(__file__).parents[1]
NOW = "2024-04-05 13:00"
TOTALS = "SELECT meter, round(sum(data_value), 6) FROM servicedata_1d GROUP BY 1 ORDER BY 1"
OLD_SHOP = 2 * 119 + 65535
NEW_TOTALS = [("MAIN", 1200), ("NET", -80), ("SHOP", 2 * 119)]
MARCH = "SELECT tenant_sign, quantity, amount FROM statements WHERE period = '2024-03' ORDER BY ALL"
KEPT = ("original", "deliveries", "repairs", "issued_statements", "closed_periods", "submission_verdicts", "cd_well")


def released(folder):
    with tarfile.open(ROOT / "tests" / "released_lake" / "project.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return Site(folder, NOW)


@pytest.fixture
def old(tmp_path):
    return released(tmp_path / "old")


def kept_rows(site, layout):
    """The rows of the tables that no upgrade may change, in the columns that the first release had."""
    columns = {name: ", ".join(f'"{column.name}"' for column in layout[name].table.stored) for name in KEPT}
    with site.project.connect() as connection:
        return {name: connection.sql(f"SELECT {columns[name]} FROM {name} ORDER BY ALL").fetchall() for name in KEPT}


def record_rules(*arguments):
    command = [sys.executable, ROOT / "scripts" / "record-rules", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_every_change_to_the_rules_is_recorded():
    done = record_rules("--check")
    assert done.returncode == 0, done.stderr


def test_recording_a_change_raises_the_version(tmp_path):
    package = shutil.copytree(ROOT / "src" / "meterlake", tmp_path / "copy", ignore=shutil.ignore_patterns("*.pyc"))
    (package / "fjd" / "another_rule.py").write_text("LIMIT = 3\n")
    assert "scripts/record-rules" in record_rules("--package", package, "--check").stderr
    assert f"version {rules_version.VERSION + 1}" in record_rules("--package", package).stdout
    assert record_rules("--package", package, "--check").returncode == 0


@pytest.mark.slow
def test_the_old_figures_can_be_read_before_any_run(old):
    version = old.workspace.snapshot().version
    assert old.project.status()["points"] == 3
    assert old.rows(TOTALS)[2] == ("SHOP", OLD_SHOP)
    assert old.one("SELECT count(*) FROM findings") == 0
    for command, expected in [
        (("explain", "tenantdata_1d", "B/Shop/power", "2024-03-30"), "65,?581"),
        (("explain", "servicedata_1h", "B/MAIN/E", "2024-03-30 00:00"), "misread"),
        (("report", "--period", "2024-03"), "report.html"),
        (("run", "--dry-run"), "new rules"),
    ]:
        code, text = old.cli(*command)
        assert (code, bool(re.search(expected, text))) == (0, True), text
    assert dg.AssetKey(["models", "doubled"]) in definitions_for(old.folder, NOW).resolve_all_asset_keys()
    assert old.workspace.snapshot().version == version
    (written,) = old.project.export("servicedata_1d", to=str(old.folder / "out")).exported
    assert "65581" in next((old.folder / "out").rglob("*.csv")).read_text(), written


@pytest.mark.slow
def test_the_service_answers_from_the_old_lake(old):
    with live.serving(old) as server:
        client = server.client("reader", "admin")
        point = {"building": "B", "meter": "MAIN", "funcid": "E"}
        for path in ("figures/servicedata/1d", "figures/servicedata_max/1d", "history"):
            answer = client.get(f"/{path}", params=point)
            assert (answer.status_code, "2024-0" in answer.text) == (200, True), (path, answer.text)
        present = client.get("/present", params={"building": "B"}).json()["points"]
        assert [found["meter"] for found in present] == ["MAIN", "NET", "SHOP"]


@pytest.mark.slow
def test_the_first_run_rebuilds_and_restates_and_closed_periods_stay(old):
    layout = old.workspace.snapshot().tables
    kept, march, totals = kept_rows(old, layout), old.rows(MARCH), old.rows(TOTALS)
    restated = old.one("SELECT count(*) FROM restatements")
    pinned = f"v{old.one('SELECT version FROM closed_periods')}"
    code, text = old.cli("run")
    assert (code, "Rebuilding every figure" in text, "restatements" in text) == (0, True, True), text

    assert old.rows(TOTALS) == NEW_TOTALS
    assert old.one("SELECT sum(doubled) FROM doubled WHERE meter = 'NET'") == -160
    assert (kept_rows(old, layout), old.rows(MARCH)) == (kept, march)
    assert all(kept.values())
    adjustments = "SELECT tenant_sign, period, for_period, amount FROM statements WHERE adjustment"
    assert old.rows(adjustments) == [("Shop", "2024-04", "2024-03", Decimal("-32767.50"))]
    changes = "SELECT layer, round(sum(change), 6), count(*) FROM restatements WHERE cause = ? GROUP BY 1 ORDER BY 1"
    moved = old.rows(changes, NEW_RULES)
    assert [row[0] for row in moved] == ["objectdata", "servicedata", "tenantdata"]
    assert moved[1][1] == sum(total for _, total in NEW_TOTALS) - sum(total for _, total in totals)
    assert sum(row[2] for row in moved) == old.one("SELECT count(*) FROM restatements") - restated
    assert "new rules" not in old.cli("run")[1]

    assert [tuple(row.values()) for row in old.project.sql(TOTALS, as_of=pinned).to_pylist()] == totals
    code, text = old.cli("explain", "tenantdata_1d", "B/Shop/power", "2024-03-30", "--as-of", pinned)
    assert (code, bool(re.search("65,?581", text))) == (0, True), text

    snapshot = old.workspace.snapshot()
    with old.project.connect() as connection:
        for name, stored in snapshot.tables.items():
            delta = DeltaTable(old.folder / "lake" / name).to_pyarrow_dataset().to_table()
            if name in snapshot.state.retired:
                assert (name, len(delta)) == ("formula_terms", 0), "it has become a view"
                continue
            columns = ", ".join(f'"{column.name}"' for column in stored.table.stored)
            query = f"SELECT {columns} FROM {name} ORDER BY ALL"
            assert (
                connection.from_arrow(delta).select(columns).order("ALL").fetchall() == connection.sql(query).fetchall()
            ), name
    # The first release reads only format 1.
    assert json.loads((old.folder / "lake" / log.record_path(snapshot.version)).read_bytes())["format"] > 1
    old.assert_equals_rebuild()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "maintain"])
def test_check_and_maintain_upgrade_too(old, command):
    code, text = old.cli(command)
    assert (code, "new rules" in text, old.rows(TOTALS)) == (0, True, NEW_TOTALS), text


@pytest.mark.slow
def test_formulas_compiled_by_the_old_rules_are_never_used_with_new_figures(old):
    header = "building,object_sign,funcid,formula\n"
    old.write("registry/objects-more.csv", f"{header}B,more,usage,MAIN.E +* 2")
    code, text = old.cli("run")
    assert (code, "objects-more.csv" in text, old.rows(TOTALS)[2]) == (2, True, ("SHOP", OLD_SHOP)), text
    old.write("registry/objects-more.csv", f"{header}B,more,usage,MAIN.E * 2")
    assert old.run().exit_code == 0
    assert old.totals("object_sign = 'office'", "objectdata", ["1d"]) == [pytest.approx(119 * (10 - 2))]
    assert old.one("SELECT bool_and(contains(cause, ?)) FROM restatements WHERE abs(change) > 100", NEW_RULES)


@pytest.mark.slow
def test_restore_reads_the_old_archive(old):
    march = old.rows(MARCH)
    os.rename(old.folder / "lake", old.folder / "old-lake")
    assert old.project.restore(old.folder / "old-lake").exit_code == 0
    assert (old.rows(TOTALS), old.rows(MARCH)) == (NEW_TOTALS, march)
    assert old.rows("SELECT count(*) FROM repairs UNION ALL SELECT count(*) FROM cd_well") == [(1,), (1,)]


@pytest.mark.slow
def test_a_kill_during_the_upgrade_loses_nothing(old, tmp_path):
    layout = old.workspace.snapshot().tables
    kept, totals = kept_rows(old, layout), old.rows(TOTALS)
    whole = released(tmp_path / "whole")
    whole.workspace.snapshot()
    _, steps = crashing.run(whole, ["run"])
    assert crashing.run(old, ["run"], steps // 8)[0] is None
    assert old.rows(TOTALS) == totals
    assert crashing.run(old, ["run"], steps * 7 // 8)[0] is None
    assert old.rows(TOTALS) == NEW_TOTALS
    assert (old.run().exit_code, kept_rows(old, layout)) == (0, kept)
    assert old.rows("FROM restatements ORDER BY ALL") == whole.rows("FROM restatements ORDER BY ALL")


@pytest.mark.slow
def test_a_new_version_of_the_rules_alone_rebuilds_and_an_older_one_is_refused(old, monkeypatch):
    old.run()
    with monkeypatch.context() as patch:
        patch.setattr(rules_version, "VERSION", rules_version.VERSION + 1)
        result = old.run()
        assert ({row["reason"] for row in result.computed} >= {NEW_RULES}, result.restated) == (True, 0)
    with pytest.raises(LakeError, match="Upgrade meterlake"):
        old.run()


@pytest.mark.slow
def test_a_model_whose_name_a_later_release_takes_has_to_be_renamed(old, monkeypatch):
    monkeypatch.setattr(tables, "KEPT", [*tables.KEPT, replace(tables.SWAPS, name="doubled")])
    (problem,) = old.run().problems
    assert ("sql/doubled.sql" in str(problem), "Rename" in str(problem)) == (True, True)
    assert old.rows("FROM doubled") == []


@pytest.mark.slow
def test_a_model_of_the_statements_follows_the_closing_of_a_period(old):
    old.write("sql/issued.sql", "SELECT DISTINCT period FROM statements WHERE closed")
    old.now = "2024-05-02 12:00"
    old.project.close("2024-04", author="Ann", accept_incomplete=True)
    assert old.column("FROM issued ORDER BY 1") == ["2024-03", "2024-04"]
