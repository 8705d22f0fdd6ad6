"""What keeps a day of a large lake quick gives what the plain way gives."""

import random
from dataclasses import replace

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from support import SEEDS, assert_same_figures, hours

from meterlake.accounting.stand_ins import StandIns
from meterlake.frames.compare import differing_times
from meterlake.frames.rows import Rows
from meterlake.frames.work_units import Workers
from meterlake.pipeline import analytic_tables, build, incomplete_days, spans
from meterlake.storage import table_files
from meterlake.storage.transaction import Transaction
from meterlake.storage.views import scans

pytestmark = pytest.mark.slow

TREE = """
    building,model_sign,node_sign,parent,members,name,carrier
    {building},grid,all,,,,power
    {building},grid,{area},all,meter LIKE 'T%',{area}台区,
    {building},grid,{area}.sold,{area},meter NOT LIKE 'T%',,
"""
COMPILED = ("formulas", "named_terms", "accounts", "losses")


def send(site, rows):
    """Each row is a building, a meter, a day, its dial and an area."""
    lines = [f"{building},{meter},PAP,{hours(24 * day)},{dial},{area}" for building, meter, day, dial, area in rows]
    site.files += 1
    return site.run(site.write(f"{site.files}.csv", "\n".join(["building,meter,funcid,receivetime,data,area", *lines])))


def company(chance, days, areas=8):
    """Its meters begin on different days, miss readings and move. Some areas lack a transformer or customers."""
    for building in ("LN", "JL"):
        for area in range(areas):
            for meter in chance.sample(["T", "a", "b", "W"], chance.choice([1, 3, 4, 4])):
                first, moves = chance.choice([0, 0, 0, chance.randrange(days)]), chance.randrange(3 * days)
                for day in (day for day in range(first, days + 1) if chance.random() > 0.05):
                    yield (
                        building,
                        f"{meter}{area}",
                        day,
                        day * (90 if meter == "T" else 20),
                        f"A{area + (day > moves)}",
                    )


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_areas_that_one_stands_in_for_get_what_they_would_get_by_themselves(new_site, monkeypatch, seed):
    rows, sites, copied = list(company(random.Random(seed), 3, areas=20)), [], []
    real = StandIns.choose
    for choose in (lambda *given: copied.append(real(*given)) or copied[-1], lambda *_: {}):
        monkeypatch.setattr(StandIns, "choose", choose)
        sites.append(
            site := new_site("*,*,PAP,Acc,kWh,1d\n*,W3,PAP,Acc,Wh,1d", columns="unit,collect_cycle", grid="1d")
        )
        site.write("registry/energy_model.csv", TREE)
        site.write("registry/factors.csv", "carrier,unit,carbon\npower,kWh,0.5")
        site.write("registry/objects.csv", "building,object_sign,members\n{building},of {area},true")
        site.write("registry/tenants.csv", "building,tenant_sign,formula\nLN,Mill,grid.A12")
        assert not send(site, rows).problems
    assert sum(map(len, copied)) > 20
    assert not any("A12" in values for chosen in copied for values in chosen)
    assert_same_figures(*(site.figures() for site in sites))
    for table in COMPILED:
        assert sites[0].rows(f"FROM {table} ORDER BY ALL") == sites[1].rows(f"FROM {table} ORDER BY ALL") != []


def test_an_error_in_a_stand_in_names_its_area_and_two_copies_may_not_meet(site):
    rows = [("LN", f"{kind}{area}", day, day, f"A{area}") for kind in "Ta" for area in range(3) for day in range(2)]
    site.write("registry/energy_model.csv", "building,node_sign,parent,members\nLN,{area},x{area},true")
    assert 'has no node "xA0"' in str(send(site, rows).problems[0])
    site.write("registry/energy_model.csv", "building,node_sign,members\nLN,{area},meter < 'a'\nLN,{area}x,meter > 'a'")
    clashing = [("LN", f"{kind}9", day, day, "A2x") for kind in "Ta" for day in range(2)]
    assert "Two rows apply to LN/energy/A2x at once" in str(send(site, clashing).problems[0])


def test_an_area_is_one_however_its_sender_spells_spaces_and_letters(site):
    site.write("registry/energy_model.csv", "building,node_sign,members\nLN,{area},true")
    areas = {"a": "东 1", "b": "东\u3000１", "c": "东\u00a01\u200b"}
    assert not send(site, [("LN", one, day, 5 * day, area) for one, area in areas.items() for day in range(2)]).problems
    assert site.rows("SELECT node_sign, round(data_value, 6) FROM energydata_1d") == [("东 1", 15)]


def test_a_plain_filter_leaves_a_meters_earlier_days_with_the_area_that_it_was_in(site):
    site.write("registry/objects.csv", "building,object_sign,members\nLN,one,area = 'A1'\nLN,two,area = 'A2'")
    fixed = [("LN", f"f{area}", day, day, f"A{area}") for area in (1, 2) for day in range(5)]
    send(site, fixed + [("LN", "m", day, 10 * day, "A1") for day in range(2)])
    send(site, [("LN", "m", day, 10 * day, "A2") for day in range(2, 5)])
    found = site.rows("SELECT object_sign, list(round(data_value) ORDER BY day) FROM objectdata_1d GROUP BY 1")
    assert dict(found) == {"one": [11, 11, 1, 1], "two": [1, 1, 11, 11]}


def test_a_move_inside_a_gap_leaves_the_month_estimated(site):
    """The dial gives the gap's total, but not the part of it that was used before the move."""
    site.write("registry/objects.csv", "building,object_sign,members\nLN,first,area = 'A1'\nLN,all,true")
    heard = [hour for hour in range(97) if not 40 < hour < 56]
    areas = {"moves": lambda hour: "A1" if hour < 48 else "A2", "stays": lambda _: "A1"}
    send(site, [("LN", meter, hour / 24, hour, area(hour)) for meter, area in areas.items() for hour in heard])
    assert dict(site.rows("SELECT object_sign, data_flag FROM objectdata_1mo")) == {"first": 1, "all": 0}


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_a_day_with_new_late_and_moved_meters_equals_a_rebuild(new_site, monkeypatch, small_shards, seed):
    small_shards(12 if seed % 2 else 1000)
    monkeypatch.setattr(spans, "FEW_POINTS", 9)
    monkeypatch.setattr(spans, "MANY_DAYS", 0)
    monkeypatch.setattr(analytic_tables, "MOST_ROWS", 200)
    apart, real = [], incomplete_days._judge
    monkeypatch.setattr(incomplete_days, "_judge", lambda *given: apart.extend(given[2].meters) or real(*given))
    site, chance = (
        new_site("*,*,PAP,Acc,1d\nLN,T1,PAP,Acc,1d", columns="collect_cycle", grid="auto"),
        random.Random(seed),
    )
    site.write("registry/energy_model.csv", TREE.replace("power", ""))
    rows = list(company(chance, 20, areas=4))
    late = [*chance.sample(rows, 2), *(("LN", "new", day, day, "A1") for day in (3, 4, 7, 19))]
    for day, own in ((18, range(19)), (19, [19]), (20, [20])):
        site.now = hours(24 * day + 1)
        send(site, [row for row in rows if row[2] in own and row not in late] + late * (day == 19))
    assert "new" in apart
    failing = "SELECT check_name, day, failing_rows FROM checks WHERE daily AND NOT passed ORDER BY ALL"
    before = site.rows(failing)
    site.assert_equals_rebuild()
    assert site.rows(failing) == before != []


def test_a_new_meter_has_only_its_own_days_computed(new_site):
    site = new_site("*,*,PAP,Acc,1d", columns="collect_cycle", grid="1d")
    site.write("registry/energy_model.csv", TREE.replace("power", ""))
    send(site, [("LN", meter, day, day, "A1") for meter in "Ta" for day in range(31)])
    result = send(site, [("LN", "new", day, day, "A1") for day in (29, 30)])
    assert result.days["energydata"] == [hours(24 * 29).date()]
    assert {one.day for one in result.checks if one.check == "formula_operands"} == {hours(24 * 29).date()}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_times_at_which_dated_rows_differ_are_found(seed):
    chance = random.Random(seed)

    def drawn():
        found = [(chance.randrange(3), chance.randrange(2), *sorted(chance.sample(range(9), 2))) for _ in range(8)]
        return sorted(found)

    def rows(found):
        code, value, begin, end = np.array(found).T
        return Rows.of(
            pa.array(["a", "b", "c"]), code, np.zeros(len(code)), value=value, time_begin=begin, time_end=end
        )

    old = drawn()
    new = sorted(old[:4] + drawn()[:4])
    found = differing_times(rows(old), rows(new), ["value"])
    for code, time in np.ndindex(3, 9):
        before, after = (
            sorted(one[1] for one in own if one[0] == code and one[2] <= time < one[3]) for own in (old, new)
        )
        assert found.contains(np.array([code]), np.array([time]))[0] == (before != after)


def test_a_query_for_one_meter_opens_only_the_files_of_its_shard(site, monkeypatch, small_shards):
    small_shards(3)
    monkeypatch.setattr(scans, "MANY_FILES", 2)
    points = [(building, f"M{number}") for building in ("B", "B x", "C'", "东") for number in range(4)]
    send(site, [(*point, day, day * at, "") for at, point in enumerate(points, 1) for day in range(2)])
    with duckdb.connect(site.folder / "lake" / "catalog.duckdb", read_only=True) as connection:
        query = "SELECT building, meter, round(data_value) FROM servicedata_1d"
        assert connection.execute(f"{query} ORDER BY 3").fetchall() == [(*one, at) for at, one in enumerate(points, 1)]
        for at, (building, meter) in enumerate(points, 1):
            own = f"{query} WHERE building = {scans.literal(building)} AND meter = '{meter}'"
            assert connection.execute(own).fetchall() == [(building, meter, at)]
            plan = connection.execute(f"EXPLAIN (FORMAT json) {own}").fetchone()[1]
            assert plan.count('"name": "READ_PARQUET"') + plan.count('"name": "PARQUET_SCAN"') == 1


def test_maintain_puts_a_meters_past_month_into_one_file(new_site, monkeypatch):
    site = new_site("*,*,PAP,Acc,1d", columns="collect_cycle", grid="1d")
    send(site, [("LN", f"M{meter:02}", day, day, "") for meter in range(40) for day in range(40)])
    monkeypatch.setattr(table_files, "FIGURE_FILE_ROWS", 160)
    lake = site.workspace.lake
    with lake.locked() as snapshot:  # As a day of many meters does, each day gets a file of its own.
        transaction = Transaction(lake.store, snapshot, snapshot.state.timezone, Workers())
        table = transaction.tables["servicedata_1d"].table
        rows = transaction.files(table).read()
        days = [transaction.files(table).write(rows.take(rows.time == time)) for time in np.unique(rows.time)]
        transaction.set_files(table, [file for own in days for file in own])
        lake.publish(transaction, snapshot.published_at)
    figures = site.figures()

    def files_after_maintain():
        assert site.cli("maintain")[0] == 0
        return site.workspace.snapshot().tables["servicedata_1d"].files

    files = files_after_maintain()
    march = [file for file in files if file.first_time == rows.time.min()]
    assert sum(file.rows for file in march) == 40 * 28
    assert sum(file.first_key <= "LN\x1fM07\x1fPAP" <= file.last_key for file in march) == 1
    assert files_after_maintain() == files
    assert_same_figures(site.figures(), figures)


def test_a_lake_from_before_areas_had_dates_learns_them_from_its_readings(site):
    send(site, [("LN", "m", day, day, "A1" if day < 2 else "A2") for day in range(4)])
    lake = site.workspace.lake
    snapshot = lake.snapshot()
    earlier = replace(snapshot, tables={name: one for name, one in snapshot.tables.items() if name != "point_areas"})
    transaction = Transaction(lake.store, earlier, snapshot.state.timezone, Workers())
    build.prepare(transaction, site.workspace.settings, site.workspace.clock())
    found = transaction.records(transaction.tables["point_areas"].table)
    assert [(one["area"], one["time_begin"] is None) for one in found] == [("A1", True), ("A2", False)]
