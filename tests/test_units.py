"""Units: their sizes, which of them add up, and what is never added to what."""

import random
import runpy
from pathlib import Path

import duckdb
import pytest
from support import START, series

from meterlake.core import units
from meterlake.core.errors import RegistryError
from meterlake.core.unit_table import SIZES
from meterlake.ingest.advice.stated import unit_in
from meterlake.models import rule_macros
from meterlake.query import table_facts
from meterlake.report.book import Book

NAMES = [name for sizes in SIZES.values() for name in sizes]


def test_the_table_is_what_pint_gives():
    script = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "record-units"))
    assert script["TABLE"].read_text("utf-8") == script["table"]()


def test_no_name_hides_another():
    listed = {name: (dimension, size) for dimension, sizes in SIZES.items() for name, size in sizes.items()}
    assert (len(listed), {name: units.measure(name) for name in listed}) == (len(NAMES), listed)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ("mWh", "kWh", 1e-6),
        ("mWH", "kWh", 1e-6),
        ("mwh", "KWH", 1e3),
        ("MWH", "kW·h", 1e3),
        ("mW", "MW", 1e-9),
        ("ML", "ml", 1e9),
        ("兆瓦", "万kW", 0.1),
        ("万度", "兆瓦时", 10),
        ("CCF", "ft³", 100),
        ("ft3", "m3", 0.3048**3),
        ("kgal", "L", 3785.411784),
        ("therm", "BTU", 1e5),
        ("Gcal", "GJ", 4.1868),
        ("MJ/h", "kW", 1 / 3.6),
        ("m³/hr", "l/h", 1e3),
        ("{pcs}", "pcs", 1),
        ("mPa", "MPa", None),
        ("mVAR", "kvar", None),
        ("MBtu", "kWh", None),
        ("Nm3", "m3", None),
        ("kvarh", "kWh", None),
        ("energy", "kWh", None),
    ],
)
def test_factors(source, target, expected):
    assert units.factor(source, target) == (expected and pytest.approx(expected, rel=1e-12))


def test_every_rate_gives_an_amount_of_its_size():
    rates = [name for name in NAMES if units.is_rate(name)] + [f"{name}/h" for name in NAMES if units.is_amount(name)]
    for rate in rates:
        amount = units.of_figures(rate, "Interval")
        assert units.is_amount(amount) and not units.is_amount(rate), rate
        assert units.factor(units.demand_unit(amount), rate) == pytest.approx(1), rate


def test_sql_agrees_with_python():
    choose = random.Random(1).choice
    ways = [str, str.upper, str.lower, str.swapcase, " ".join, "{}/h".format, lambda name: name.replace("3", "³")]
    names = [choose(ways)(choose(ways)(name)) for name in NAMES * 5] + ["ｋＷｈ", "万㎥", "㎿h", "-", "", "a=b", "pcs"]
    with duckdb.connect() as connection:
        for macro in ("size_of_unit", "unit_per_hour"):
            connection.execute(rule_macros.statements()[macro])
        query = "SELECT size_of_unit(unit), unit_per_hour(unit) FROM (SELECT unnest(?) AS unit)"
        found = connection.execute(query, [names]).fetchall()
    assert found == [(units.measure(name)[1], units.demand_unit(name)) for name in names]


def test_power_and_milli_in_a_lake(new_site):
    site = new_site("*,*,P,Interval,兆瓦\n*,*,Q,Interval,万kW\n*,*,E,Interval,mWh", columns="unit")
    rows = "".join(f"B,{name},usage,M1.{name},kWh\n" for name in "PQE")
    site.write("registry/objects.csv", "building,object_sign,funcid,formula,unit\n" + rows)
    site.load([row for name in "PQE" for row in series([10] * 96, funcid=name, step=900)])
    assert site.column("SELECT data_unit FROM servicedata_1d ORDER BY funcid") == ["mWh", "兆瓦时", "万kWh"]
    assert site.column("SELECT data_value FROM objectdata_1d ORDER BY object_sign") == pytest.approx(
        [960e-6, 240e3, 240e4]
    )


@pytest.mark.parametrize("unit", ["hp", "l/min", "V"])
def test_intervals_in_an_unknown_unit_are_asked_about(new_site, unit):
    site = new_site(f"*,*,PAP,Interval,{unit}", columns="unit")
    with pytest.raises(RegistryError, match=f'"{unit}" is not a unit that is known to add up.*line 2, column unit'):
        site.load(series([1] * 24))


def test_a_file_in_an_unknown_unit_leaves_the_registry_sound_and_braces_answer(site):
    path = site.write("a.csv", "t,v\n" + "".join(f"2024-03-04 {hour:02}:00,2\n" for hour in range(24)))
    (rejected,) = site.run(path, time="t", value="v=:Interval:pcs").rejected
    assert ('"{pcs}"' in rejected["reason"], site.run().exit_code) == (True, 0)
    assert site.run(path, time="t", value="v=:Interval:{pcs}").exit_code == 0
    assert site.rows("SELECT data_value, data_unit FROM servicedata_1d") == [(48, "pcs")]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("M1.PAP", 67.96),
        ("M1.PAP * 2.83", 24 * 2.83),
        ("M1.PAP / 2", 33.98),
        ("M1.PAP * 2.8", None),
        ("M1.PAP * 2.8317 * 0.5", None),
        ("abs(M1.PAP) * 2.8317", None),
    ],
)
@pytest.mark.slow
def test_a_factor_written_by_hand_is_not_applied_twice(new_site, formula, expected):
    site = new_site("*,*,PAP,Interval,CCF", columns="unit")
    site.load(series([1] * 24))
    site.write("registry/objects.csv", f"building,object_sign,formula,unit\nB,gas,{formula},m3\n")
    refusals = [str(problem) for problem in site.run().problems]
    if expected:
        assert (refusals, site.values("objectdata_1d")) == ([], [pytest.approx(expected, rel=1e-4)])
    else:
        assert "converted to m3 twice" in refusals[0] and not site.values("objectdata_1d")


@pytest.fixture
def gas_and_water(new_site):
    points = "*,G1,V,gas\n*,G2,V,gas\n*,W1,V,water\n*,W2,V,water\n*,X1,U,\n*,X2,U,\n*,X3,T,".splitlines()
    site = new_site()
    rows = "".join(f"{point},Interval,m3\n" for point in points)
    site.write("registry/points.csv", "building,meter,funcid,能源类型,data_type,unit\n" + rows)
    site.load([row for point in points for row in series([1] * 24, *point.split(",")[1:3])])
    return site


def test_formulas_and_trees_do_not_add_gas_to_water(gas_and_water):
    site = gas_and_water

    def refusal(objects, nodes=""):
        site.write("registry/objects.csv", f"building,object_sign,formula,members\n{objects}\n")
        site.write("registry/energy_model.csv", f"building,node_sign,parent,formula\n{nodes}\n")
        return "".join(map(str, site.run().problems))

    assert "adds gas to water" in refusal("B,a,G1 + W1,")
    assert "adds gas to water" in refusal("", "B,all,,\nB,g,all,G1\nB,w,all,W1")
    assert "adds gas to water" in refusal("B,a,,unit = 'm3'")
    assert "may be gas and water" in refusal("B,a,,meter LIKE 'X%'")
    assert not refusal("B,a,G1 + G2,\nB,b,G1 / W1,\nB,c,,\"funcid IN ('T', 'U')\"")
    assert site.column("SELECT data_value FROM objectdata_1d ORDER BY object_sign") == [48, 1, 72]


def test_the_report_and_dagster_do_not_add_gas_to_water(gas_and_water):
    site = gas_and_water
    book = Book(site.workspace)
    sums = "SELECT sum.sign, list(point.sign ORDER BY point.sign) FROM leaf JOIN subject AS sum USING (id)"
    found = book.connection.sql(f"{sums} JOIN subject AS point ON point.id = leaf GROUP BY 1 ORDER BY 1").fetchall()
    totals = "SELECT sign FROM member JOIN subject USING (id) WHERE list = 'totals' AND owner = "
    listed = book.connection.sql(f"{totals} (SELECT id FROM subject WHERE layer = 'building') ORDER BY 1").fetchall()
    book.close()
    assert found == [("V (gas)", ["G1", "G2"]), ("V (water)", ["W1", "W2"])]
    assert [sign for (sign,) in listed] == ["V (gas)", "V (water)", "X1", "X2", "X3"]
    with site.project.connect() as connection:
        assert table_facts.usage(connection, "servicedata", [START.date()]) == {START.date(): {"measured share": 1}}


def test_a_header_is_read_in_the_unit_that_it_names():
    headers = {
        "Energy (mWh)": "mWh",
        "USAGE_MWH": "MWh",
        "负荷万kW": "万kW",
        "Heat (MJ/h)": "MJ/h",
        "Water kgal": "kgal",
    }
    headers |= {"电量(兆瓦时)": "兆瓦时", "电价(元/兆瓦时)": "", "Power_cal": "", "Gas (Nm3)": "Nm3"}
    assert {header: unit_in(header) for header in headers} == headers
