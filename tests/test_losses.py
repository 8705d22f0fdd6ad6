"""The view `losses`, and rows of the registry that stand for every area."""

import random

import pytest
from support import SEEDS, START, hours, series

pytestmark = pytest.mark.slow

AREAS = """
    building,model_sign,node_sign,parent,members,max_loss
    {building},grid,{area},,meter LIKE 'T%',
    {building},grid,{area}.sold,{area},meter NOT LIKE 'T%',
"""
SHOWN = "SELECT node_sign, round(supplied, 6), round(sold, 6), round(loss, 6), round(loss_rate, 6), status FROM losses"


def load(site, meters, building="LN", days=1):
    """Each meter has its area and its usage a day, and is read at midnight."""
    rows = [
        f"{building},{meter},PAP,{hours(24 * day)},{1000 + usage * day},{area}"
        for meter, (area, usage) in meters.items()
        for day in range(days + 1)
    ]
    site.files += 1
    return site.run(site.write(f"{site.files}.csv", "\n".join(["building,meter,funcid,receivetime,data,area", *rows])))


@pytest.mark.parametrize("grid", ["auto", "15min", "1d"])
def test_two_rows_give_each_areas_loss_and_say_what_it_is(new_site, grid):
    site = new_site(grid=grid)
    site.write("registry/energy_model.csv", AREAS)
    meters = {"T1": ("A1", 100), "a": ("A1", 60), "b": ("A1", 35), "T2": ("A2", 100), "c": ("A2", 80)}
    meters |= {
        "T3": ("A3", 50),
        "d": ("A3", 51),
        "e": ("A4", 7),
        "f": ("", 3),
        "T5": ("A5", 0),
        "g": ("A5", 0),
        "T6": ("A6", 9),
    }
    assert load(site, meters).exit_code == 0
    assert site.rows(f"{SHOWN} ORDER BY ALL") == [
        ("(none)", None, 3, None, None, "incomplete"),
        ("A1", 100, 95, 5, 0.05, "normal"),
        ("A2", 100, 80, 20, 0.2, "high"),
        ("A3", 50, 51, -1, -0.02, "negative"),
        ("A4", None, 7, None, None, "incomplete"),
        ("A5", 0, 0, 0, None, "normal"),
        ("A6", 9, None, None, None, "incomplete"),
    ]
    assert site.column("SELECT DISTINCT day FROM losses") == [START.date()]
    assert site.column("SELECT source_sign FROM formula_terms WHERE part = 'A1.sold' ORDER BY 1") == ["a", "b"]


def test_a_missing_customer_leaves_no_loss_until_the_reading_comes(new_site):
    site = new_site(grid="auto")
    site.write("registry/energy_model.csv", AREAS)
    load(site, {"T1": ("A1", 100), "a": ("A1", 60)}, days=2)
    load(site, {"b": ("A1", 35)})
    second = f"{SHOWN} WHERE day = '2024-03-05'"
    assert site.rows(second) == [("A1", 100, 60, None, None, "incomplete")]
    assert site.one("SELECT sold_coverage FROM losses WHERE day = '2024-03-05'") == 0.5
    load(site, {"b": ("A1", 35)}, days=2)
    assert site.rows(second) == [("A1", 100, 95, 5, 0.05, "normal")]
    # The same area's name in another province is another node.
    load(site, {"T1": ("A1", 10), "a": ("A1", 9)}, "JL", days=2)
    assert site.rows("SELECT building, round(sum(loss), 6) FROM losses GROUP BY 1 ORDER BY 1") == [
        ("JL", 2),
        ("LN", 10),
    ]
    site.assert_equals_rebuild()


def test_members_are_grouped_by_a_registry_column_and_a_row_sets_its_own_limit(new_site):
    rows = "B,T,PAP,Acc,kWh,东区,main\nB,a,PAP,Acc,kWh,东区,\nB,b,PAP,Acc,Wh,东区,"
    site = new_site(rows, columns="unit,station,role")
    site.write(
        "registry/energy_model.csv",
        """
        building,node_sign,parent,members,name,max_loss
        B,{station},,role = 'main',{station}台区,4%
        B,{station}.sold,{station},role IS NULL,,
        """,
    )
    dials = {"T": 10, "a": 9, "b": 500}
    site.load([one for meter, step in dials.items() for one in series([step * at for at in range(25)], meter)])
    assert site.rows(SHOWN) == [("东区", 240, 228, 12, 0.05, "high")]
    assert site.rows("SELECT name, max_loss, data_unit, data_flag FROM losses") == [("东区台区", 0.04, "kWh", 0)]


def test_any_node_with_a_meter_and_children_has_a_loss_in_its_own_unit(new_site):
    site = new_site("B,T,PAP,Acc,MWh\nB,a,PAP,Acc,kWh\nB,b,PAP,Acc,kWh", columns="unit")
    tree = "B,top,,\nB,main,top,T.PAP\nB,a,main,a.PAP\nB,b,main,b.PAP"
    site.write("registry/energy_model.csv", f"building,node_sign,parent,formula\n{tree}")
    site.load(series(range(49), "T") + series(range(0, 24_001, 500), "a") + series(range(0, 12_001, 480), "b"))
    assert site.rows(f"{SHOWN} ORDER BY day") == [
        ("main", 24, 23.52, 0.48, 0.02, "normal"),
        ("main", 24, 12.48, None, None, "incomplete"),
    ]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("LN,{aera},,true,", 'cannot be grouped by "aera"'),
        ("LN,{{area}},,true,", "has a brace that belongs to no column"),
        ("LN,｛aera｝,,true,", 'cannot be grouped by "aera"'),
        ("LN,{area},,,", "has no members to take the values from"),
        ("LN,{area},,meter = 'X',", "No typed point of the building LN passes"),
        ("LN,{area},,true,7", "Write it as 7% or 0.07"),
        ("LN,{area},{meter},true,", "has no node"),
    ],
)
def test_a_wrong_row_for_all_areas_is_refused_with_its_line(site, row, words):
    site.write("registry/energy_model.csv", f"building,node_sign,parent,members,max_loss\n{row}")
    (problem,) = load(site, {"T1": ("A1", 100)}).problems
    assert words in str(problem)
    assert "line 2" in problem.place


def send(site, rows):
    """Each row is a meter, a day, its usage a day and an area."""
    lines = [f"LN,{meter},PAP,{hours(24 * day)},{1000 + usage * day},{area}" for meter, day, usage, area in rows]
    site.files += 1
    text = "\n".join(["building,meter,funcid,receivetime,data,area", *lines])
    assert site.run(site.write(f"{site.files}.csv", text)).exit_code == 0


def sold(site):
    query = "SELECT node_sign, list(round(sold) ORDER BY day) FROM losses WHERE loss IS NOT NULL GROUP BY 1"
    return dict(site.rows(query))


FIXED = [
    (meter, day, usage, f"A{meter[1]}")
    for meter, usage in [("T1", 90), ("a1", 50), ("T2", 90), ("a2", 40)]
    for day in range(6)
]


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_a_meter_counts_in_the_area_that_its_readings_named_on_each_day(new_site, seed):
    site = new_site("*,*,PAP,Acc,1d", columns="collect_cycle", grid="auto")
    site.write("registry/energy_model.csv", AREAS)
    mover = [("m", day, 30, area) for day, area in enumerate(["A1", "", "A1", "A2", "A2", ""])]
    random.Random(seed).shuffle(mover)
    for rows in (FIXED + mover[:2], mover[2:4], mover[4:5], mover[5:]):
        send(site, rows)
    assert sold(site) == {"A1": [80, 80, 80, 50, 50], "A2": [40, 40, 40, 70, 70]}
    send(site, [("m", 2, 30, "A2")])
    assert sold(site) == {"A1": [80, 80, 50, 50, 50], "A2": [40, 40, 70, 70, 70]}
    assert site.cli("withdraw", "5.csv")[0] == 0
    assert sold(site) == {"A1": [80, 80, 80, 50, 50], "A2": [40, 40, 40, 70, 70]}
    assert not site.one("SELECT count(*) FROM checks WHERE check_name = 'formula_operands' AND NOT passed")
    site.assert_equals_rebuild()


def test_dated_rows_of_the_registry_move_a_meter_and_overrule_its_readings(new_site):
    rows = "*,*,PAP,Acc,,,\nLN,m,PAP,Acc,A2,,2024-03-06\nLN,m,PAP,Acc,A1,2024-03-06,"
    site = new_site(rows, columns="area,time_begin,time_end", grid="auto")
    site.write("registry/energy_model.csv", AREAS)
    send(site, FIXED + [("m", day, 30, "A9") for day in range(6)])
    assert sold(site) == {"A1": [50, 50, 80, 80, 80], "A2": [70, 70, 40, 40, 40]}


def test_an_estimate_across_a_missing_reading_gives_no_loss(new_site):
    site = new_site("*,*,PAP,Acc,1d", columns="collect_cycle", grid="auto")
    site.write("registry/energy_model.csv", AREAS)
    send(site, [row for row in FIXED if row[:2] != ("a1", 3)])
    found = site.rows("SELECT status, data_flag, loss IS NULL FROM losses WHERE node_sign = 'A1' ORDER BY day")
    assert found == [*[("high", 0, False)] * 2, *[("incomplete", 1, True)] * 2, ("high", 0, False)]


def test_what_both_sides_feed_in_has_entered(site):
    site.points("*,*,PAP,Net")
    site.write("registry/energy_model.csv", AREAS)
    load(site, {"T1": ("A1", 6), "a": ("A1", -2)})
    assert site.rows(SHOWN) == [("A1", 6, -2, 8, 1, "high")]


def test_a_daily_check_follows_the_end_of_a_day_and_an_edit_of_the_registry(site):
    failing = "SELECT count(*) FROM checks WHERE check_name = 'high_loss' AND NOT passed"
    site.points("*,*,PAP,Interval")
    site.write("registry/energy_model.csv", AREAS)
    site.write("sql/checks/high_loss.sql", "-- Daily: yes\nSELECT day, node_sign FROM losses WHERE status = 'high'")
    rows = [f"LN,{meter},PAP,{hours(hour)},{used},A1" for meter, used in (("T1", 10), ("a", 8)) for hour in range(24)]
    site.now = str(hours(23.5))
    site.run(site.write("day.csv", "\n".join(["building,meter,funcid,receivetime,data,area", *rows])))
    assert site.column(failing) == [0]
    site.now = str(hours(27))
    site.run()
    assert (site.column("SELECT status FROM losses"), site.column(failing)) == (["high"], [1])
    site.write("registry/energy_model.csv", AREAS.replace("LIKE 'T%',\n", "LIKE 'T%',50%\n", 1))
    site.run()
    assert (site.column("SELECT status FROM losses"), site.column(failing)) == (["normal"], [0])
