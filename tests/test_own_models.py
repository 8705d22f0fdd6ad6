"""The models and checks in a project's sql folder."""

import random

import pytest
from support import hours, series

pytestmark = pytest.mark.slow

HEADER = "-- Key: building, meter, funcid\n-- Time: data_time\n-- Grain: {}\n-- Scope: point\n"
CHANGE = f"""{HEADER.format("1d")}-- Look-back: 1 day
SELECT building, meter, funcid, data_time,
    data_value - lag(data_value) OVER (PARTITION BY building, meter, funcid ORDER BY data_time) AS change
FROM servicedata_1d"""
PEAKS = f"""{HEADER.format("1mo")}
SELECT building, meter, funcid, date_trunc('month', data_time) AS data_time, max(change) AS peak FROM change
GROUP BY ALL"""
POLARS = """# Key: building
# Time: data_time
# Grain: 1h
# Scope: building
import polars as pl

def site_load(servicedata_1h):
    return servicedata_1h.group_by("building", "data_time").agg(pl.col("data_value").sum().alias("load"))
"""
RANKS = "SELECT meter, rank() OVER (ORDER BY sum(data_value) DESC) AS place FROM servicedata_1d GROUP BY meter"


@pytest.fixture
def site(new_site):
    return new_site(grid="1h")


def rising(meter, count=24 * 6, scale=1):
    return series([100 + scale * (hour + hour * hour / 100) for hour in range(count + 1)], meter)


def built(result):
    return {row["table_name"]: row["rows"] for row in result.computed}


def with_models(site):
    for name, text in {"change.sql": CHANGE, "peaks.sql": PEAKS, "site_load.py": POLARS, "ranks.sql": RANKS}.items():
        site.write(f"sql/{name}", text)
    return site


@pytest.mark.parametrize("seed", range(2))
def test_models_built_bit_by_bit_equal_their_query_run_whole(site, seed):
    chance, readings = random.Random(seed), [*rising("M1"), *rising("M2", scale=3)]
    pieces = [readings[at : at + 50] for at in range(0, len(readings), 50)]
    with_models(site)
    for piece in chance.sample(pieces, len(pieces)):
        site.load(piece)
    columns = "meter, data_time, change"
    assert site.rows(f"SELECT {columns} FROM change ORDER BY ALL") == site.rows(
        f"SELECT {columns} FROM ({CHANGE}) ORDER BY ALL"
    )
    assert site.rows("SELECT meter, round(peak, 6) FROM peaks ORDER BY 1") == [("M1", 11.52), ("M2", 34.56)]
    assert site.one("SELECT sum(load) FROM site_load") == pytest.approx(site.totals(grids=["1d"])[0])
    assert site.rows("SELECT meter, place FROM ranks ORDER BY 2") == [("M2", 1), ("M1", 2)]
    site.assert_equals_rebuild()


def test_a_late_reading_or_an_edit_rebuilds_what_depends_on_it_and_nothing_else(site):
    with_models(site).load([*rising("M1"), *rising("M2")])
    late = built(site.load([("M1", "PAP", hours(60.5), 197)]))
    assert (late["change"], late["peaks"], late["site_load"] < 48) == (3, 1, True)

    site.write("sql/change.sql", CHANGE.replace("data_value - lag", "2 * data_value - lag"))
    version = site.workspace.snapshot().version
    code, text = site.cli("run", "--dry-run")
    assert (code, "change" in text, "peaks" in text, "ranks" in text) == (0, True, True, False)
    assert site.workspace.snapshot().version == version
    assert built(site.run()).keys() == {"change", "peaks"}

    (site.folder / "sql/peaks.sql").unlink()
    site.run()
    assert "peaks" not in site.column("SHOW TABLES")


def test_lineage_goes_down_to_columns(site):
    with_models(site).load(rising("M1"))
    nodes = site.workspace.graph().nodes
    assert (nodes["peaks"].inputs, nodes["site_load"].inputs) == (("change",), ("servicedata_1h",))
    assert dict(nodes["peaks"].lineage)["peak"] == (("change", "change"),)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("bad.sql", "SELEC 1", "does not parse"),
        ("bad.sql", "DROP TABLE original", "one SELECT"),
        ("bad.sql", "FROM servicedata_1dd", 'Did you mean "servicedata_1d"'),
        ("bad.sql", "SELECT nothing FROM servicedata_1d", "nothing"),
        ("bad.sql", "FROM bad", "circle"),
        ("bad.sql", "-- Time: day\n-- Grain: 1d\nSELECT day FROM servicedata_1h", "several rows"),
        ("bad.sql", "-- Time: day\nSELECT day FROM servicedata_1d", "Grain"),
        ("original.sql", "SELECT 1", "of its own"),
        ("bad.py", "def bad(servicedata_1d):\n    return 1 / 0", "ZeroDivisionError at line 2"),
    ],
)
def test_a_wrong_model_is_named_and_holds_up_nothing_else(site, name, text, message):
    site.write(f"sql/{name}", text)
    site.write("sql/ranks.sql", RANKS)
    site.drop(
        "a.csv", "building,meter,funcid,receivetime,data\nB,M1,PAP,2024-03-04 00:00,1\nB,M1,PAP,2024-03-04 02:00,3"
    )
    (problem,) = site.run().problems
    assert (message in str(problem), f"sql/{name}" in str(problem)) == (True, True), problem
    assert site.rows("FROM ranks") == [("M1", 1)]
    (site.folder / "sql" / name).unlink()
    assert site.run().exit_code == 0
    assert site.column("SELECT check_name FROM checks WHERE blocking AND NOT passed") == []


def test_a_check_reports_by_day_and_a_blocking_one_holds_the_figures_back(site):
    query = "SELECT day, meter FROM servicedata_1d WHERE data_value > 70"
    site.write("sql/checks/modest.sql", f"-- Daily: yes\n{query}")
    site.load(rising("M1"))
    assert site.column("SELECT passed FROM checks WHERE check_name = 'modest' ORDER BY day") == [True] * 4 + [False] * 2

    before = site.totals(grids=["1d"])
    site.write("sql/checks/modest.sql", f"-- Blocking: yes\n{query}0")
    site.drop("a.csv", f"building,meter,funcid,receivetime,data\nB,M2,PAP,{hours(0)},900\nB,M2,PAP,{hours(9)},1800")
    assert (site.run().exit_code, site.totals(grids=["1d"])) == (1, before)
    (site.folder / "sql/checks/modest.sql").unlink()
    assert (site.run().exit_code, site.totals(grids=["1d"])) == (0, pytest.approx([before[0] + 900]))
