"""With `grid = "auto"` a point is stored as finely as it is read, and every grid still shows it."""

import datetime as dt
import random
from itertools import accumulate

import duckdb
import pytest
from support import SEEDS, START, assert_same_figures, csv_text, hours, series

from meterlake.storage import tables

pytestmark = pytest.mark.slow

DAY = 86400
STEPS = {"Q": 900, "H": 3600, "D": DAY}


def dial(meter, step, days=4, start=START, rate=4.0, first=1000.0):
    """A register that uses `rate` an hour."""
    count = days * DAY // step + 1
    return series([first + rate * index * step / 3600 for index in range(count)], meter, start=start, step=step)


def grids(site):
    return dict(site.rows("SELECT meter, grid FROM point_grids"))


def stored_rows(site, table):
    return site.workspace.snapshot().tables[table].rows


@pytest.fixture
def site(new_site):
    return new_site(grid="auto")


@pytest.fixture
def mixed(site):
    site.load([reading for meter, step in STEPS.items() for reading in dial(meter, step)])
    return site


def test_a_new_project_has_the_grid_auto_and_one_that_names_none_keeps_the_quarter_hour(tmp_path, site):
    assert site.cli("init", tmp_path / "new", "--timezone", "UTC")[0] == 0
    assert 'grid = "auto"' in (tmp_path / "new" / "meterlake.toml").read_text()
    settings = site.folder / "meterlake.toml"
    settings.write_text(settings.read_text().replace('grid = "auto"', ""))
    site.load(dial("D", DAY))
    assert (grids(site), stored_rows(site, "servicedata_15min")) == ({}, 4 * 96)


def test_each_point_is_stored_as_finely_as_it_is_read(mixed):
    assert grids(mixed) == {"H": "1h", "D": "1d"}
    found = [stored_rows(mixed, f"servicedata_{grid}") for grid in ("15min", "1h", "1d")]
    assert found == [4 * 96, 2 * 4 * 24, 3 * 4]
    assert mixed.cli("check")[0] == 0


@pytest.mark.parametrize("table", ["fjd_15min", "fjd_1h", "fjd_1d", "servicedata_15min", "servicedata_1h"])
def test_an_even_load_shows_just_as_on_a_named_grid(mixed, new_site, table):
    named = new_site(grid="15min")
    named.load([reading for meter, step in STEPS.items() for reading in dial(meter, step)])
    query = f"SELECT * FROM {table} ORDER BY meter, data_time"
    assert mixed.rows(query) == [
        tuple(pytest.approx(cell) if isinstance(cell, float) else cell for cell in row) for row in named.rows(query)
    ]


def test_a_stock_duckdb_finds_the_spread_points_in_the_catalog(mixed):
    with duckdb.connect(mixed.folder / "lake" / "catalog.duckdb", read_only=True) as connection:
        query = "SELECT meter, count(*), sum(data_value), max(data_flag) FROM servicedata_15min GROUP BY 1 ORDER BY 1"
        found = connection.execute(query).fetchall()
    assert found == [(meter, 384, pytest.approx(384), flag) for meter, flag in (("D", 3), ("H", 3), ("Q", 0))]


@pytest.mark.parametrize(("day", "slots"), [(dt.datetime(2024, 3, 31), 92), (dt.datetime(2023, 10, 29), 100)])
def test_a_day_on_which_the_clocks_change_is_spread_over_its_own_slots(new_site, day, slots):
    site = new_site(grid="auto", timezone="Europe/Berlin")
    site.load(series([0, 100, 200, 300], start=day - dt.timedelta(days=1), step=DAY))
    assert site.values("servicedata_15min", f"day = '{day:%F}'") == pytest.approx([100 / slots] * slots)


@pytest.mark.parametrize(
    ("step", "grid"), [(300, None), (1800, None), (3600, "1h"), (6 * 3600, "1h"), (DAY, "1d"), (7 * DAY, "1d")]
)
def test_no_slot_is_stored_that_would_hold_several_readings(site, step, grid):
    site.load(dial("M1", step, days=28))
    assert grids(site).get("M1") == grid


def test_one_reading_out_of_turn_does_not_move_a_point(site):
    site.load([*dial("M1", DAY, days=10), ("M1", "PAP", hours(25), 1100)])
    assert grids(site) == {"M1": "1d"}


@pytest.mark.parametrize(
    ("columns", "row", "grid"),
    [
        ("grid", "Acc,1h", "1h"),
        ("grid", "Acc,15min", None),
        ("grid", "Acc,5min", None),
        ("collect_cycle", "Acc,1h", "1h"),
        ("time_begin", "Acc,2024-03-04 09:00", "1h"),
        ("time_begin", "Acc,2024-03-04", "1d"),
        ("", "Step", None),
    ],
)
def test_a_registry_row_can_call_for_a_finer_grid(site, columns, row, grid):
    site.load(dial("M1", DAY))
    site.points(f"B,M1,PAP,{row}", columns)
    site.run()
    assert grids(site).get("M1") == grid
    site.assert_equals_rebuild()


def test_short_stated_intervals_stay_fine_however_far_apart(new_site):
    site = new_site(grid="auto")
    rows = "".join(f"M1,2024-03-0{day} 22:00,2024-03-0{day} 22:30,6\n" for day in range(1, 6))
    path = site.write("files/sessions.csv", f"meter,start,end,kwh\n{rows}")
    options = "--building B --meter meter --time start --time-end end --value kwh --type Interval"
    assert site.cli("run", path, *options.split())[0] == 0
    assert (grids(site), site.values("servicedata_15min")) == ({}, [3] * 10)


def test_a_repair_of_part_of_a_day_keeps_its_place(site):
    site.load(dial("M1", DAY))
    period = "--time", hours(10), "--until", hours(12)
    code, output = site.cli("repair", "B/M1/PAP", *period, "--usage", 50, "--override", "--reason", "test")
    assert code == 0, output
    assert grids(site) == {"M1": "1h"}
    assert site.values("servicedata_1h", "data_flag = 2") == pytest.approx([25, 25])
    site.assert_equals_rebuild()


def test_a_point_moves_with_its_cycle_and_moves_back_when_the_file_is_withdrawn(site):
    site.load(dial("M1", DAY, days=60))
    before = site.figures()
    (delivery,) = site.load(dial("M1", 900, days=1, start=hours(30 * 24), first=1000 + 30 * 96)[1:9]).deliveries
    assert (grids(site), stored_rows(site, "fjd_stored_1d")) == ({}, 0)
    assert site.totals() == pytest.approx([60 * 96] * 4)
    site.load([("M1", "PAP", hours(61 * 24), 1000 + 61 * 96)])
    assert grids(site) == {}, "The quarter hours are far from this reading, and still count."
    site.assert_equals_rebuild()
    assert site.cli("withdraw", delivery.delivery_id, "--reason", "test")[0] == 0
    assert grids(site) == {"M1": "1d"}
    assert site.figures()["servicedata_15min"][: 60 * 96] == before["servicedata_15min"]


def test_naming_the_grid_and_going_back_to_auto_each_rebuild(mixed):
    before, settings = mixed.figures(), mixed.folder / "meterlake.toml"
    written = settings.read_text()
    settings.write_text(written.replace('"auto"', '"15min"'))
    assert mixed.run().exit_code == 0
    assert (grids(mixed), stored_rows(mixed, "servicedata_15min")) == ({}, 3 * 4 * 96)
    settings.write_text(written)
    assert mixed.run().exit_code == 0
    assert mixed.figures() == before


def test_extremes_keep_the_quarter_hour_of_their_reading(new_site):
    site = new_site("*,*,PAP,Inst", grid="auto")
    site.load(series([20, 22, 21, 25, 24], start=hours(0.5)))
    assert grids(site) == {"M1": "1h"}
    assert site.rows("SELECT minute(data_time), count(*) FROM fjd_statinst_15min GROUP BY 1") == [(30, 5)]
    assert site.values("servicedata_15min")[4:8] == pytest.approx([site.values("servicedata_1h")[1]] * 4)


def registry(site, leaves="2024-03-06"):
    site.write(
        "registry/objects.csv",
        """
        building,object_sign,funcid,formula
        B,all,usage,Q.PAP + H.PAP + D.PAP
        B,rest,usage,3 * Q.PAP - H.PAP - D.PAP
        B,ratio,share,D.PAP / Q.PAP
        """,
    )
    site.write(
        "registry/tariffs.csv",
        """
        tariff,charge,kind,price,unit,hours
        tou,flat,energy,1,kWh,
        tou,peak,energy,2,kWh,08:30-11:00
        """,
    )
    site.write(
        "registry/tenants.csv",
        f"""
        building,tenant_sign,item,formula,tariff,time_begin,time_end
        B,first,power,D.PAP,tou,,{leaves}
        B,second,power,D.PAP,tou,{leaves},
        B,third,power,all,tou,,
        """,
    )


def test_formulas_and_tariffs_over_a_mix_give_what_a_named_grid_gives(new_site):
    found = []
    for grid in ("auto", "15min"):
        site = new_site("*,*,PAP,Acc,kWh", columns="unit", grid=grid)
        registry(site)
        readings = [reading for meter, step in STEPS.items() for reading in dial(meter, step)]
        site.load([reading for reading in readings if reading[2] <= hours(48)])
        site.load([reading for reading in readings if reading[2] > hours(48)])
        tables = [f"{layer}_{one}" for layer in ("objectdata", "tenantdata") for one in ("15min", "1h", "1d")]
        figures = site.figures()
        found.append({name: figures[name] for name in (*tables, "cost")})
    assert all(found[0].values())
    assert_same_figures(*found)


def test_a_tenant_who_leaves_at_noon_is_billed_up_to_the_reading_at_noon(new_site):
    site = new_site("*,*,PAP,Acc,kWh", columns="unit", grid="auto")
    registry(site)
    days = series([*range(0, 300, 100), *range(210, 1000, 100)], "D", step=DAY)
    site.load([*dial("Q", 900), *dial("H", 3600), *days, ("D", "PAP", hours(60), 209)])
    assert grids(site) == {"H": "1h", "D": "1d"}
    registry(site, leaves="2024-03-06 12:00")
    site.run()
    assert grids(site) == {"H": "1h", "D": "1h"}
    assert site.totals("tenant_sign = 'first'", "tenantdata") == pytest.approx([209] * 4)
    site.assert_equals_rebuild()


def test_a_model_of_the_quarter_hours_follows_a_daily_point(site):
    site.write(
        "sql/mornings.sql",
        """
        -- Key: building, meter, funcid
        -- Time: day
        -- Grain: 1d
        SELECT building, meter, funcid, day, sum(data_value) AS usage FROM servicedata_15min
        WHERE hour(local_time) < 12 GROUP BY ALL
        """,
    )
    readings = dial("D", DAY)
    site.load(readings[:3])
    site.load(readings[3:])
    assert site.column("SELECT usage FROM mornings ORDER BY day") == pytest.approx([48] * 4)


def test_a_row_on_the_wrong_grid_fails_the_check(mixed):
    with mixed.workspace.writing() as writer, writer.transaction() as transaction:
        days = transaction.files(tables.stored_fjd("1d")).read()
        transaction.put(tables.stored_fjd("1h"), days)
        writer.publish(transaction)
    code, output = mixed.cli("check")
    assert code == 1 and "stored on another grid" in output


def changing_cycles(rng, meter, kind):
    """Stretches of a few days, each read at its own cycle, with some readings missing."""
    times, day = [], 0
    for step in rng.sample([DAY, DAY, 3600, 900], 4):
        days = rng.randint(1, 2) * (3 if step == DAY else 1)
        times += [day * DAY + at for at in range(0, days * DAY, step) if rng.random() > 0.1]
        day += days
    values = [round(rng.uniform(1, 2), 2) for _ in times]
    if kind == "Acc":
        values = accumulate(
            value * (end - begin) / 3600 for value, begin, end in zip(values, [0, *times[:-1]], times, strict=True)
        )
    return [(meter, kind, hours(time / 3600), round(value, 3)) for time, value in zip(times, values, strict=True)]


@pytest.mark.parametrize("seed", SEEDS)
def test_late_data_equals_a_rebuild_while_cycles_change(new_site, seed):
    rng, kinds = random.Random(seed), ("Acc", "Interval", "InAc")
    site = new_site("\n".join(f"*,*,{kind},{kind}" for kind in kinds), grid="auto")
    site.write("registry/objects.csv", "building,object_sign,funcid,formula\nB,all,usage,2 * A.Acc\n")
    readings = [one for kind in kinds for one in changing_cycles(rng, "A", kind)]
    midnights = [one for one in readings if one[2].time() == dt.time()]
    hourly = [one for one in readings if one[2].minute == 0 and one[2].hour]
    rest = [one for one in readings if one[2].minute]
    seen, lag = set(), dt.timedelta(minutes=seed % 2 * 620)
    for batch in filter(None, (midnights[::2], midnights[1::2], hourly[::2], hourly[1::2], rest)):
        site.run(
            site.write(
                f"files/{len(batch)}-{rng.random()}.csv", csv_text([(*one[:2], one[2] + lag, one[3]) for one in batch])
            )
        )
        seen |= set(grids(site).values())
        before = site.figures()
        site.project.rebuild()
        assert_same_figures(before, site.figures())
        totals = site.totals("funcid = 'Acc'")
        assert totals == pytest.approx([totals[0]] * 4) and totals[0] > 0
    assert seen == {"1h", "1d"}


def test_a_formula_loses_the_spread_rows_of_a_point_whose_readings_are_withdrawn(new_site):
    site = new_site("B,Q,PAP,Acc\nB,D,PAP,Acc", grid="auto")
    site.write("registry/objects.csv", "building,object_sign,funcid,formula\nB,all,usage,Q.PAP + D.PAP\n")
    site.load(dial("Q", 900, days=2))
    (delivery,) = site.load(dial("D", DAY, days=2)).deliveries
    assert site.totals(layer="objectdata") == pytest.approx([384] * 4)
    site.cli("withdraw", delivery.delivery_id, "--reason", "test")
    assert site.totals(layer="objectdata") == pytest.approx([192] * 4)


def on_both_grids(new_site, kind, readings, *commands, columns="data_value, coverage, measured_share"):
    """The quarter hours and hours of the point, and of twice the point less itself, on auto and on a named grid."""
    for grid in ("auto", "15min"):
        site = new_site(f"*,*,PAP,{kind}", grid=grid)
        site.write("registry/objects.csv", "building,object_sign,funcid,formula\nB,rest,usage,2 * M1.PAP - M1.PAP\n")
        site.load(readings)
        for command in commands:
            assert site.cli(*command)[0] == 0
        assert bool(grids(site)) == (grid == "auto")
        tables = ("servicedata_15min", "servicedata_1h", "objectdata_15min")
        query = f"SELECT epoch(data_time), {columns} FROM {{}} ORDER BY 1"
        yield [cell for name in tables for row in site.rows(query.format(name)) for cell in row]


@pytest.mark.parametrize("step", [3600, DAY])
@pytest.mark.parametrize(("kind", "values"), [("Acc", [0, 24, 48, 72]), ("Interval", [24] * 4), ("InAc", [5] * 4)])
def test_a_partial_slot_is_spread_only_over_the_time_that_it_covers(new_site, kind, values, step):
    auto, named = on_both_grids(new_site, kind, series(values, start=hours(10 + 1 / 3), step=step))
    assert auto == pytest.approx(named, rel=1e-12)


def test_an_estimate_is_spread_only_over_the_time_that_it_was_asked_for(new_site):
    period = "--time", hours(0), "--until", hours(12 * 24 + 6)
    command = "repair", "B/M1/PAP", *period, "--estimate", "--reason", "test"
    auto, named = on_both_grids(
        new_site, "Acc", dial("M1", DAY, days=10, start=hours(10)), command, columns="data_value, coverage"
    )
    assert auto == pytest.approx(named, rel=1e-12)


def test_a_gap_takes_the_same_shape_on_any_grid(new_site):
    usage = [1 + (hour % 24 in range(8, 18)) * 5 for hour in range(24 * 16)]
    readings = series(list(accumulate(usage)), start=hours(0.2))
    del readings[24 * 14 - 2 : 24 * 14 + 1], readings[24 * 12 - 10 : 24 * 12 + 4]
    days = []
    for grid in ("auto", "15min"):
        (site := new_site(grid=grid)).load(readings)
        days.append(site.rows("SELECT round(data_value, 9), data_flag FROM servicedata_1d ORDER BY data_time"))
        days.append(
            site.rows(
                "SELECT round(data_value, 9), data_flag FROM fjd_15min WHERE minute(data_time) = 0 ORDER BY data_time"
            )[1:]
        )
    assert days[:2] == days[2:]
