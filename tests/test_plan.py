"""`plan` and `run --dry-run`: what they show, and that they leave nothing behind."""

import datetime as dt
import json
import random
import shutil
import tempfile
from collections import Counter
from decimal import Decimal

import pytest
from support import SEEDS, Site, csv_text, hours, series

from meterlake import BillChange, RegistryError, SettingsError, UsageError
from meterlake.ingest import batch
from meterlake.operations import notify, planning

DAILY = """
    -- Key: building, meter, funcid
    -- Time: day
    -- Grain: 1d
    -- Scope: point
    SELECT building, meter, funcid, day, {} AS kwh FROM servicedata_1d WHERE {}
"""
POINTS = "building,meter,funcid,data_type,unit,multiplier\nB,A,PAP,Interval,kWh,{}\nB,C,PAP,Interval,kWh,{}\n"
TARIFFS = "tariff,charge,kind,price,time_end\nt,use,energy,{},{}\n"
TOO_MUCH = "-- Blocking: {}\nSELECT meter FROM daily WHERE kwh > {}"


def daily(value="data_value", where="true"):
    return DAILY.format(value, where)


def days(values, meter, first=dt.datetime(2024, 3, 1)):
    return series(values, meter, start=first, step=86400)


@pytest.fixture
def shop(new_site):
    """From 1 March to 4 April, the tenant Ann uses 1 kWh a day and Cy 10, at a price of 2."""
    site = new_site(grid="1d")
    site.now = "2024-04-05"
    site.write("registry/points.csv", POINTS.format(1, 1))
    site.write("registry/tariffs.csv", TARIFFS.format(2, ""))
    site.write("registry/tenants.csv", "building,tenant_sign,formula,tariff\nB,Ann,A,t\nB,Cy,C,t\n")
    site.write("sql/daily.sql", daily())
    site.load(days([1] * 35, "A") + days([10] * 35, "C"))
    return site


def branch_of(site):
    """A copy without the lake, whose files have other times, as in a git worktree."""
    folder = site.folder.with_name(f"branch{len(list(site.folder.parent.glob('branch*')))}")
    ignore = shutil.ignore_patterns("lake", "lake-local", "inbox", "files")
    return Site(shutil.copytree(site.folder, folder, ignore=ignore, copy_function=shutil.copyfile))


def planned(site, name, content):
    branch = branch_of(site)
    branch.write(name, content)
    return site.project.plan(branch.folder)


def counts(plan):
    return {name: (table.added, table.removed, table.changed) for name, table in plan.tables.items()}


def names(outcomes):
    return sorted({outcome.check for outcome in outcomes})


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.slow
def test_a_thousandfold_error_in_a_model_leaps_out(shop):
    branch = branch_of(shop)
    branch.write("sql/daily.sql", daily("data_value * 1000", "day > '2024-03-01'"))
    plan = shop.project.plan(branch.folder)
    assert (plan.edits, counts(plan), plan.bills, plan.exit_code) == (["model daily"], {"daily": (0, 2, 68)}, [], 0)
    column = plan.tables["daily"].columns["kwh"]
    assert (column.old_total, column.new_total) == (374, 374_000)
    assert (column.largest[0].key, column.largest[0].old, column.largest[0].new) == ("B/C/PAP", 10, 10_000)
    code, text = shop.cli("plan", branch.folder)
    assert (code, "daily kwh B/C/PAP 2024-03-02 10 10,000 x 1,000" in " ".join(text.split())) == (0, True), text
    found = json.loads(shop.cli("plan", branch.folder, "--format", "json")[1])["tables"]["daily"]
    assert (found["changed"], found["columns"]["kwh"]["largest"][0]["ratio"]) == (68, 1000)


def test_an_unedited_copy_computes_nothing_and_a_rewrite_changes_nothing(shop):
    plan = shop.project.plan(branch_of(shop).folder)
    assert (plan.edits, plan.tables, plan.unchanged, plan.newly_failing) == ([], {}, [], [])
    plan = planned(shop, "sql/daily.sql", daily("data_value * 0.1 * 3 / 0.3"))
    assert (plan.tables, plan.unchanged) == ({}, ["daily"])


def test_models_and_columns_that_come_and_go(shop):
    branch = branch_of(shop)
    branch.write("sql/total.sql", "SELECT sum(data_value) AS kwh, 'NaN'::DOUBLE AS share FROM servicedata_1d")
    (branch.folder / "sql/daily.sql").unlink()
    plan = shop.project.plan(branch.folder)
    assert counts(plan) == {"daily": (0, 70, 0), "total": (1, 0, 0)}
    assert (plan.tables["daily"].is_dropped, plan.tables["total"].is_new) == (True, True)
    found = json.loads(shop.cli("plan", branch.folder, "--format", "json")[1])
    assert found["tables"]["total"]["first_added"] == [{"kwh": 385, "share": "nan"}]
    table = planned(shop, "sql/daily.sql", daily("coverage, data_value::INTEGER")).tables["daily"]
    assert (table.rows, table.columns_added, table.columns_retyped) == (0, ["coverage"], {"kwh": ("DOUBLE", "BIGINT")})


@pytest.mark.slow
def test_a_change_in_a_closed_period_shows_as_an_adjustment_of_the_open_bill(shop):
    shop.project.close("2024-03")
    plan = planned(shop, "registry/points.csv", POINTS.format(40, 1))
    assert plan.bills == [BillChange("B", "Ann", "2024-04", 8, 320 + 2418, 2730, 2418, 0, 0)]
    assert (plan.edits, counts(plan)["servicedata_1d"]) == (["registry/points.csv"], (0, 0, 35))
    assert plan.tables.keys().isdisjoint({"compute_log", "checks", "restatements"})


def test_usage_that_loses_its_price_shows_on_the_bills(shop):
    plan = planned(shop, "registry/tariffs.csv", TARIFFS.format(2, "2024-04-03"))
    found = [(bill.tenant_sign, bill.period, bill.change, bill.unpriced_after) for bill in plan.bills]
    assert found == [("Ann", "2024-04", Decimal(-4), 1), ("Cy", "2024-04", Decimal(-40), 1)]
    assert names(plan.newly_failing) == ["priced"]


@pytest.mark.slow
def test_checks_that_begin_to_fail_go_on_failing_and_are_mended(shop):
    shop.write("sql/checks/mended.sql", "SELECT meter FROM daily WHERE kwh = 1")
    shop.write("sql/checks/known.sql", "SELECT DISTINCT meter FROM daily")
    shop.write("sql/checks/worse.sql", TOO_MUCH.format("no", 5))
    shop.write("sql/checks/fresh.sql", TOO_MUCH.format("no", 50))
    shop.run()
    plan = planned(shop, "sql/daily.sql", daily("data_value * 6"))
    assert (names(plan.newly_failing), names(plan.mended), plan.exit_code) == (["fresh", "worse"], ["mended"], 0)
    assert "known" in names(plan.still_failing)


@pytest.mark.slow
def test_a_blocking_check_gives_status_1_and_the_plan_shows_what_it_would_hold_back(shop):
    branch = branch_of(shop)
    branch.write("sql/checks/sane.sql", TOO_MUCH.format("yes", 500))
    branch.write("registry/points.csv", POINTS.format(1000, 1))
    plan = shop.project.plan(branch.folder)
    assert (plan.exit_code, names(plan.newly_failing), plan.bills) == (1, ["sane"], [])
    assert (list(plan.tables), counts(plan.held_back)["daily"]) == (["point_settings"], (0, 0, 35))
    assert [bill.after for bill in plan.held_back.bills] == [62_000, 8_000]
    code, text = shop.cli("plan", branch.folder)
    assert (code, "FAILED: sane" in text, "62,000.00" in text) == (1, True, True), text


@pytest.mark.parametrize(
    ("name", "content"),
    [("sql/daily.sql", daily("kwhh")), ("registry/tenants.csv", "building,tenant_sign,formula,tariff\nB,Ann,A +,t\n")],
)
def test_a_refused_model_or_formula_gives_the_status_that_a_run_gives(shop, name, content):
    plan = planned(shop, name, content)
    assert (len(plan.refused), name in plan.refused[0], plan.tables) == (1, True, {})
    shop.write(name, content)
    code, text = shop.cli("run", "--dry-run")
    assert text.count(plan.refused[0].splitlines()[0]) == 1, text
    assert plan.exit_code == code == shop.run().exit_code == 2


def test_the_clock_the_inbox_and_the_projects_own_edits_stay_out_of_a_plan(shop):
    shop.write("sql/age.sql", "SELECT lake_clock() AS at")
    shop.run()
    branch = branch_of(shop)
    branch.write("sql/daily.sql", daily("data_value + 1"))
    shop.now = "2024-06-01"
    waiting = shop.drop("more.csv", csv_text(days([7], "A", dt.datetime(2024, 4, 5))))
    shop.write("registry/points.csv", POINTS.format(3, 3))
    plan = shop.project.plan(branch.folder)
    assert (counts(plan), plan.newly_failing, waiting.exists()) == ({"daily": (0, 0, 70)}, [], True)
    assert "edits of its own" in plan.notes[0]


@pytest.mark.slow
def test_a_changed_setting_is_planned(shop):
    settings = (shop.folder / "meterlake.toml").read_text()
    plan = planned(shop, "meterlake.toml", f"billing_day = 15\n{settings}")
    assert plan.edits == ["billing_day = 15 (was 1)"]
    found = [(bill.period, bill.before, bill.after) for bill in plan.bills if bill.tenant_sign == "Ann"]
    assert found == [("2024-02", None, 28), ("2024-03", 62, 42), ("2024-04", 8, None)]


def test_mistakes_name_their_place_in_the_other_folder(shop):
    with pytest.raises(UsageError, match=r"no such folder.*missing"):
        shop.project.plan(shop.folder / "missing")
    with pytest.raises(UsageError, match=r"no meterlake\.toml in this folder"):
        shop.project.plan(shop.folder / "sql")
    with pytest.raises(SettingsError, match=r"branch0/meterlake\.toml"):
        planned(shop, "meterlake.toml", 'timezone = "UTC"\ngird = "1h"')
    with pytest.raises(RegistryError, match=r"branch1/registry/points\.csv, line 2"):
        planned(shop, "registry/points.csv", POINTS.format("lots", 1))


@pytest.mark.slow
@pytest.mark.parametrize("in_bucket", [False, True])
def test_nothing_is_left_behind(new_site, in_bucket, request, tmp_path, monkeypatch):
    site = new_site("*,*,PAP,Interval", grid="1d")
    if in_bucket and (site.folder / "lake").exists():
        site.move_to(request.getfixturevalue("bucket"))
    site.load(days([1, 2, 3], "A"))
    site.configure('webhook_env = "HOOK"')
    monkeypatch.setattr(notify, "tell", lambda *_: pytest.fail("The webhook was looked at"))
    site.drop("more.csv", csv_text(days([1, 2, 3, 4], "A")))
    branch = branch_of(site)
    branch.write("meterlake.toml", 'timezone = "Asia/Shanghai"\ngrid = "1d"\nlake = "elsewhere"')
    branch.points("*,*,PAP,Interval,2", "multiplier")
    branch.write("sql/rates.py", "def rates(servicedata_1d): return servicedata_1d.select('data_value')")
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    store = site.workspace.lake.store
    before = contents(site.folder), contents(branch.folder), store.sizes(""), {}
    plan = site.project.plan(branch.folder)
    assert (counts(plan)["servicedata_1d"], counts(plan)["rates"]) == ((0, 0, 3), (3, 0, 0))
    assert counts(site.run(dry_run=True).plan)["servicedata_1d"] == (1, 0, 0)
    assert (contents(site.folder), contents(branch.folder), store.sizes(""), contents(temporary)) == before


@pytest.mark.slow
def test_modules_and_files_that_models_read_are_those_of_the_other_folder(shop):
    shop.write("company.py", "OVERHEAD = 2.0")
    shop.write("budget.csv", "kwh\n5\n")
    shop.write("sql/budget.sql", "FROM 'budget.csv'")
    model = "import polars as pl\nimport company\ndef overhead(daily): return pl.DataFrame({'x': [company.OVERHEAD]})"
    shop.write("sql/overhead.py", model)
    assert shop.run().exit_code == 0
    branch = branch_of(shop)
    plan = shop.project.plan(branch.folder)
    assert (plan.tables, plan.unchanged) == ({}, [])
    branch.write("company.py", "OVERHEAD = 3.0")
    branch.write("budget.csv", "kwh\n50\n")
    before = contents(branch.folder)
    tables = shop.project.plan(branch.folder).tables
    assert (tables["overhead"].columns["x"].new_total, tables["budget"].columns["kwh"].new_total) == (3, 50)
    assert contents(branch.folder) == before
    file = shop.write("gas.csv", "Date,G\n2024-03-01,5\n2024-03-02,6\n")
    result = shop.run(file, dry_run=True, time="Date", value=["G=G:Interval"], meter_id="G")
    assert (result.exit_code, "daily" in result.plan.tables, "budget" in result.plan.tables) == (0, True, False)


def test_a_plan_does_not_wait_for_a_writer(shop):
    shop.configure('lock_timeout = "1s"')
    with shop.workspace.locked():
        assert counts(planned(shop, "sql/daily.sql", daily("0.0"))) == {"daily": (0, 0, 70)}


def test_a_dry_run_shows_every_batch_and_the_points_that_a_mapping_would_add(shop, monkeypatch):
    monkeypatch.setattr(batch, "FULL_FILES", 1)
    files = [shop.write(f"{day}.csv", f"Date,Gas\n2024-03-0{day},5\n2024-03-0{day + 1},6\n") for day in (1, 3)]
    registry = contents(shop.folder / "registry")
    result = shop.run(*files, dry_run=True, time="Date", value=["Gas=GAS:Interval:m3"], meter_id="G")
    assert (result.published, len(result.deliveries), contents(shop.folder / "registry")) == (False, 2, registry)
    assert [counts(result.plan)[name] for name in ("original", "servicedata_1d", "daily")] == [(4, 0, 0)] * 3


def test_a_dry_run_prints_what_a_plan_prints(shop):
    shop.write("registry/tariffs.csv", TARIFFS.format(2000, ""))
    code, text = shop.cli("run", "--dry-run")
    assert (code, text) == shop.cli("plan", shop.folder)
    assert "B Cy 2024-03 620.00 620,000.00 619,380.00 x 1,000" in " ".join(text.split())


def test_a_project_without_a_lake_is_not_given_one(new_site):
    site = new_site()
    branch = branch_of(site)
    assert branch.project.plan(site.folder).version == 0
    assert branch.run(site.write("a.csv", csv_text(series([1, 2]))), dry_run=True).plan.tables["original"].added == 2
    assert not branch.workspace.lake.snapshot().version


def stored_rows(site):
    """Each table's rows as a stock query shows them, rounded."""
    return {
        name: Counter(
            tuple(f"{value + 0.0:.8g}" if isinstance(value, float) else value for value in row.values()) for row in rows
        )
        for name, rows in site.figures(skip=planning.BOOKKEEPING).items()
    }


def open_bills(site):
    rows = site.rows("SELECT tenant_sign, period, sum(amount) FROM statements WHERE NOT closed GROUP BY ALL")
    return {row[:2]: row[2] for row in rows}


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed + 1, marks=pytest.mark.slow) for seed in SEEDS)])
@pytest.mark.slow
def test_a_plan_says_what_applying_the_folder_then_does(shop, seed):
    rng = random.Random(seed)
    shop.write("sql/total.sql", "SELECT meter, sum(kwh) AS kwh FROM daily GROUP BY ALL")
    shop.load([(rng.choice("AC"), "PAP", hours(24 * day), rng.randint(1, 20)) for day in rng.sample(range(40), 9)])
    if rng.random() < 0.5:
        shop.project.close("2024-03")
    edits = {
        "registry/points.csv": POINTS.format(rng.choice([1, 40]), rng.choice([0.5, 1])),
        "registry/tariffs.csv": TARIFFS.format(rng.choice([2, 3]), rng.choice(["", "2024-03-20"])),
        "registry/tenants.csv": f"building,tenant_sign,formula,tariff\nB,Ann,A,t\nB,{rng.choice(['Cy', 'Di'])},C-A,t\n",
        "sql/daily.sql": daily(f"least(data_value, {rng.randint(2, 15)})", f"dayofweek(day) <> {rng.randrange(7)}"),
    }
    branch, chosen = branch_of(shop), rng.sample(sorted(edits), rng.randint(2, 4))
    for name in chosen:
        branch.write(name, edits[name])
    plan = shop.project.plan(branch.folder)

    before, billed = stored_rows(shop), open_bills(shop)
    for name in chosen:
        shop.write(name, edits[name])
    assert shop.run().exit_code == plan.exit_code
    after, now_billed = stored_rows(shop), open_bills(shop)
    expected = {name: ((after[name] - rows).total(), (rows - after[name]).total()) for name, rows in before.items()}
    found = {name: (one.added + one.changed, one.removed + one.changed) for name, one in plan.tables.items()}
    assert found == {name: moved for name, moved in expected.items() if any(moved)} != {}
    assert {(bill.tenant_sign, bill.period): bill.after for bill in plan.bills if bill.before != bill.after} == {
        key: None if key not in now_billed else now_billed[key] or 0
        for key in billed | now_billed
        if billed.get(key, "none") != now_billed.get(key, "none")
    }
    failing = shop.rows("SELECT check_name, CASE WHEN daily THEN day END FROM checks WHERE NOT passed")
    assert Counter(failing) == Counter((one.check, one.day) for one in (*plan.newly_failing, *plan.still_failing))
