"""Numbered periods, units and multipliers in columns, totals among value columns, and ids."""

import pytest
from support import Site

from meterlake.config.mapping import Mapping
from meterlake.core.errors import RegistryError, UsageError
from meterlake.formats import messages
from meterlake.ingest.arrivals import identify
from meterlake.migrations import format_1

pytestmark = pytest.mark.slow

HOURS = {"time": "day", "value": "v", "period": "hour", "period_length": "1h", "type": "Interval", "unit": "kWh"}
SCALED = {"time": "t", "meter": "m", "value": "v=E:Acc"}


@pytest.fixture
def site(tmp_path):
    return Site.create(tmp_path / "site", "Europe/Madrid")


def load(site, *lines, name="a.csv", **options):
    site.project.run(site.write(name, "\n".join(lines) + "\n"), **options)
    return rows(site, "SELECT status, reason FROM deliveries ORDER BY ordered_at DESC LIMIT 1")[0]


def rows(site, query):
    return [tuple(row.values()) for row in site.project.sql(query).to_pylist()]


def totals(site):
    return rows(site, "SELECT meter, round(sum(data_value), 6) FROM servicedata_1d GROUP BY 1 ORDER BY 1")


def days(site):
    return [value for (value,) in rows(site, "SELECT data_value FROM servicedata_1d WHERE data_value > 0 ORDER BY day")]


@pytest.mark.parametrize(("text", "value"), [("400/5", 80), ("10000/100*200/5", 4000), (2, 2), ("倍率", "倍率")])
def test_a_multiplier_is_a_number_a_ratio_or_a_header(text, value):
    assert Mapping.given(Mapping.given({"multiplier": text}).settings()).multiplier == value


@pytest.mark.parametrize(
    "options", [{"multiplier": "4/0"}, HOURS | {"period_length": None}, HOURS | {"period_length": "7h"}]
)
def test_options_that_make_no_sense_are_refused(options):
    with pytest.raises(UsageError):
        Mapping.given(options)


def test_numbered_hours_fill_days_of_23_and_25_hours(site):
    lines = [f"{day},{n},{n}" for day, count in (("2023-10-29", 25), ("2024-03-31", 23)) for n in range(1, count + 1)]
    load(site, "day,hour,v", *lines, **HOURS)
    assert days(site) == [325, 276]
    assert rows(site, "SELECT data FROM original WHERE local_time = '2024-03-31 03:00'") == [(3,)]
    for hour in (24, 0):
        status, reason = load(site, "day,hour,v", f"2024-03-31,{hour},1", **HOURS)
        assert status == "rejected" and "the periods 1 to 23" in reason


def test_numbered_columns_pass_over_padding_and_the_total(site):
    header = ",".join(["day", *(f"H{n}" for n in range(1, 26)), "Total"])
    lines = ["2023-10-29" + ",1" * 25 + ",25", "2023-10-30" + ",1" * 24 + ",0,24", "2024-03-31" + ",1" * 23 + ",,,23"]
    load(site, header, *lines, time="day", period="H1..", period_length="1h", wide="times", type="Interval")
    assert days(site) == [25, 24, 23]


def test_a_day_curve_up_to_midnight_has_end_stamps(site):
    header = ",".join(["day", *(f"{n % 24:02}:00" for n in range(1, 25)), "合计"])
    load(
        site,
        header,
        "2024-03-05" + ",1" * 24 + ",24",
        "2024-03-06" + ",2" * 24 + ",48",
        time=1,
        value="2..",
        type="Interval",
    )
    assert days(site) == [24, 48]


def test_headers_as_meters_are_tidied_and_numbered_where_they_repeat(site):
    load(site, "t,Ｍ１,B,B,Total (kWh)", "2024-03-05,1,2,3,6", time=1, value="2..", wide="meters")
    assert rows(site, "SELECT meter, data FROM original ORDER BY 2") == [("M1", 1), ("B_3", 2), ("B_4", 3)]


def test_units_are_converted_to_the_point_s_own_or_refused(site):
    options = SCALED | {"unit_column": "u"}
    load(site, "m,t,v,u", "A,2024-03-05,1,kWh", "A,2024-03-06,3000,Wh", **options)
    load(site, "m,t,v,u", "A,2024-03-07,0.007,MWh", **options)
    status, reason = load(site, "m,t,v,u", "A,2024-03-08,9,m3", **options)
    assert status == "rejected" and "cannot be converted" in reason
    assert totals(site) == [("A", 6)]


def test_a_multiplier_that_changes_needs_dated_rows(site, tmp_path):
    options = SCALED | {"multiplier": "k"}
    load(
        site, "m,t,v,k", "A,2024-03-05,1,400/5", "A,2024-03-06,2,80", "B,2024-03-05,1,1", "B,2024-03-06,2,1", **options
    )
    assert totals(site) == [("A", 80), ("B", 1)]
    status, reason = load(site, "m,t,v,k", "B,2024-03-07,3,40", name="b.csv", **options)
    assert status == "rejected" and "time_begin" in reason
    dated = "site,A,E,Acc,80,,\nsite,B,E,Acc,1,,2024-03-07\nsite,B,E,Acc,40,2024-03-07,"
    site.points(dated, "multiplier,time_begin,time_end")
    site.project.replay("b.csv")
    load(site, "m,t,v,k", "B,2024-03-08,4,40", **options)
    assert totals(site) == [("A", 80), ("B", 42)]
    copy = Site.create(tmp_path / "copy", "Europe/Madrid")
    copy.write("registry/points.csv", (site.folder / "registry/points.csv").read_bytes())
    copy.project.restore(site.folder / "lake")
    assert totals(copy) == totals(site)


def test_files_of_a_saved_source_share_a_new_point_s_unit(site):
    load(site, "m,t,v,u,k", "A,2024-03-05,1,kWh,2", save="s", unit_column="u", multiplier="k", **SCALED)
    site.write("inbox/s/1.csv", "m,t,v,u,k\nB,2024-03-05,1,kWh,10\n")
    site.write("inbox/s/2.csv", "m,t,v,u,k\nB,2024-03-06,3000,Wh,10\n")
    site.project.run()
    assert totals(site)[-1] == ("B", 20)


def test_project_id_is_the_building(site):
    load(site, "projectId,meter,funcid,receiveTime,data", "11,M,E,20240301150948,1", "12,M,E,20240301150948,2")
    assert rows(site, "SELECT building, data FROM original ORDER BY 1") == [("11", 1), ("12", 2)]


def test_ids_that_excel_rounded_are_refused(site):
    status, reason = load(site, "meter,funcid,receivetime,data", "1.33001E+21,E,2024-03-05,1")
    assert status == "rejected" and "format the column as Text" in reason
    site.points("site,1.33001E+21,E,Acc")
    with pytest.raises(RegistryError, match="rounded"):
        site.project.run()


def test_project_id_is_the_building_of_a_message():
    reading = {"meter": "M", "funcid": "E", "receivetime": "20240301150948", "data": 1}
    points = [reading, reading | {"projectId": "12"}, reading | {"building": "B"}]
    (block,) = messages.blocks([{"payload": {"projectId": "11", "points": points}}, {"payload": reading}])
    assert block.columns[0].to_pylist() == ["11", "12", "B", "site"]


def test_what_the_first_release_loaded_is_restored_as_it_was_until_it_is_withdrawn(site, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(identify, "READ_RULES", None)
        patch.setattr(format_1, "has_loaded", lambda _: True)
        load(site, "projectId,meter,funcid,receiveTime,data", "11,M,E,20240301150948,1")
        load(site, "t,A,Total", "2024-03-05,2,2", name="b.csv", time=1, value="2..", wide="meters")
    copy = Site.create(tmp_path / "copy", "Europe/Madrid")
    copy.project.restore(site.folder / "lake")
    points = "SELECT building, meter FROM original ORDER BY 2"
    assert rows(copy, points) == [("site", "A"), ("site", "M"), ("site", "Total")]
    copy.project.replay("a.csv")
    assert rows(copy, points)[1] == ("site", "M")
    copy.project.withdraw("a.csv")
    copy.project.replay("a.csv")
    assert rows(copy, points)[1] == ("11", "M")


def test_a_monthly_amount_stays_in_its_month_when_the_next_is_missing(site):
    lines = ["2024年1月,31,100", "2024-03,62,160", "合计,93,"]
    load(site, "月份,用量,示数", *lines, time=1, value=["2=U:Interval", "3=R:Acc"])
    months = "SELECT month(day), round(data_value, 6) FROM servicedata_1mo WHERE funcid = 'U' AND data_value > 0"
    assert sorted(rows(site, months)) == [(1, 31), (3, 62)]
    assert rows(site, "SELECT month(local_time) FROM original WHERE funcid = 'R' ORDER BY 1") == [(1,), (3,)]
    assert rows(site, "SELECT round(sum(data_value), 6) FROM servicedata_1mo WHERE funcid = 'R'") == [(60,)]
