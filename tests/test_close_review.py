"""What `close` questions, and what it lets pass."""

import datetime as dt
import shlex

import pytest
from test_cost import sheet

from meterlake import IncompletePeriodError, UsageError

pytestmark = pytest.mark.slow

HEAT = [900, 800, 600, 350, 120, 40, 30, 30, 90, 300, 600, 850]
"""A home's gas in each month."""


@pytest.fixture
def site(new_site):
    site = new_site("*,*,PAP,Acc,kWh", columns="unit", grid="1h", timezone="UTC")
    site.now = "2024-04-10"
    sheet(site, "tariffs", "tariff,charge,kind,price", "t,use,energy,0.3")
    sheet(site, "tenants", "building,tenant_sign,item,formula,tariff", "B,Shop,power,M.PAP,t\nB,Cafe,power,C.PAP,t")
    return site


def by_hand(usage, meter="M", last=dt.datetime(2024, 4, 1)):
    """Monthly readings that end in April 2024, with this usage between them."""
    months = range(2024 * 12 + 3 - len(usage), 2024 * 12 + 3)
    times = [dt.datetime(month // 12, month % 12 + 1, 1) for month in months] + [last]
    return [(meter, "PAP", time, 5000 + sum(usage[:n])) for n, time in enumerate(times)]


def hourly(usage, meter="M"):
    """A dial's readings up to 1 April."""
    first, value = dt.datetime(2024, 4, 1) - dt.timedelta(hours=len(usage)), 50_000
    values = [value, *(value := value + used for used in usage)]
    return [(meter, "PAP", first + dt.timedelta(hours=n), one) for n, one in enumerate(values)]


def questions(site, period="2024-03"):
    found = site.project.close(period, preview=True).statements
    return {one["tenant_sign"]: "\n".join(one["questions"]) for one in found if one["questions"]}


@pytest.mark.parametrize("march", [9000, 20])
def test_usage_far_from_its_history_stops_the_close_until_it_is_confirmed(site, march):
    site.load(by_hand([300, 340, 310, march]) + by_hand([100] * 4, "C"))
    assert list(questions(site)) == ["Shop"] and "against 9.68 to 10.97" in questions(site)["Shop"]
    code, said = site.cli("close", "2024-03")
    assert code == 1 and "B/Shop/power" in said and "Cafe" not in said
    with pytest.raises(UsageError, match="needs a reason"):
        site.project.close("2024-03", confirm={"B/Shop/power": " "})
    with pytest.raises(IncompletePeriodError):
        site.project.close("2024-03", confirm={"Cafe/power": "fine"})
    assert site.cli("close", "2024-03", "--confirm", "B/Shop/power", "new ovens")[0] == 0
    assert site.one("SELECT confirmed FROM closed_periods").startswith("B/Shop/power: new ovens (it used")
    assert site.rows("FROM statements WHERE accepted_incomplete IS NOT NULL") == []


def test_seasons_and_new_tenants_pass_but_winters_usage_in_summer_does_not(site):
    site.load(by_hand([*HEAT, *HEAT, *HEAT[:3]]) + by_hand([*HEAT, *HEAT[:6], 900, *HEAT[7:], *HEAT[:3]], "C"))
    periods = [f"{year}-{month:02}" for year in (2022, 2023) for month in (1, 5, 6, 7, 10)]
    assert {period: list(found) for period in periods if (found := questions(site, period))} == {"2023-07": ["Cafe"]}


def test_a_dial_that_has_stopped_is_questioned_and_one_that_rests_is_not(site):
    stopped, on_holiday = [5] * 24 * 60 + [0] * 24 * 12, [5] * 24 * 50 + [0] * 24 * 14 + [5] * 24 * 8
    site.load(hourly(stopped) + hourly(on_holiday, "C"))
    (asked,) = questions(site).values()
    assert "B/M/PAP has counted nothing for 12 days, since 2024-03-20" in asked
    assert site.cli(*shlex.split(asked.splitlines()[0].partition("run meterlake ")[2]))[0] == 0
    assert site.cli("close", "2024-03")[0] == 0
    assert site.one("SELECT quantity FROM statements WHERE tenant_sign = 'Shop' AND closed") == pytest.approx(3720)


def test_a_failing_check_on_a_point_behind_a_bill_is_questioned_in_its_period(site):
    sheet(site, "objects", "building,object_sign,funcid,formula", "B,floor,usage,M.PAP + C.PAP")
    sheet(
        site, "tenants", "building,tenant_sign,item,formula,tariff", "B,Shop,power,floor.usage,t\nB,Cafe,power,C.PAP,t"
    )
    check = "SELECT building, meter, funcid, day FROM servicedata_1d WHERE meter = 'M' AND day = '2024-03-05'"
    site.write("sql/checks/sealed.sql", check)
    site.load(hourly([5] * 24 * 60) + hourly([1] * 24 * 60, "C"))
    assert (
        list(questions(site)) == ["Shop"] and "B/M/PAP fails the check sealed on 2024-03-05" in questions(site)["Shop"]
    )
    assert questions(site, "2024-02") == {}


def test_a_newest_reading_that_waits_for_a_verdict_is_questioned(site):
    site.load([*by_hand([300] * 4), ("M", "PAP", dt.datetime(2024, 4, 2), 4100), *by_hand([100] * 4, "C")])
    assert "the reading 4100.0 does not follow from 6200.0" in questions(site)["Shop"]


@pytest.mark.parametrize(("sign", "tenant"), [("Shop", "Shop"), ("{meter}", "M")])
def test_members_that_name_a_building_with_no_points_are_questioned(site, sign, tenant):
    row = f"B,{sign},\"building IN ('B', 'X') AND meter = 'M'\",t"
    sheet(site, "tenants", "building,tenant_sign,members,tariff", row)
    site.load(by_hand([300] * 4))
    assert 'name the building "X", which matches no typed point' in questions(site)[tenant]


@pytest.mark.parametrize("charge", ["t,peak,demand,9,", "t,night,energy,0.1,22:00-06:00"])
def test_demand_and_time_of_use_need_readings_that_show_them(site, charge):
    sheet(site, "tariffs", "tariff,charge,kind,price,hours", f"t,use,energy,0.3,\n{charge}")
    site.load(by_hand([300] * 4) + hourly([1] * 24 * 60, "C"))
    assert list(questions(site)) == ["Shop"] and "B/M/PAP has one every" in questions(site)["Shop"]


def test_a_reading_taken_days_before_the_end_is_billed_and_settled_once(site):
    site.load(by_hand([310, 310, 290, 270], last=dt.datetime(2024, 3, 28)) + by_hand([100, 100, 100, 9000], "C"))
    assert site.cli("close", "2024-03")[0] == 1 and site.rows("FROM repairs") == []
    code, said = site.cli("close", "2024-03", "--confirm", "Cafe/power", "a party")
    assert code == 0 and "estimated for B/M/PAP" in said
    shop = "SELECT round(sum(quantity), 6) FROM statements WHERE tenant_sign = 'Shop' AND "
    assert site.one(shop + "closed") == pytest.approx(310)

    site.now = "2024-06-03"
    site.load([("M", "PAP", dt.datetime(2024, 5, 1), 6180 + 34 * 12)])
    assert site.one(shop + "adjustment") == pytest.approx(4 * 2)
    site.project.close("2024-04", accept_incomplete=True)
    site.load([("M", "PAP", dt.datetime(2024, 6, 1), 7000)])
    assert site.one(shop + "adjustment AND NOT closed") is None


def test_a_meter_that_was_not_read_for_the_period_is_not_estimated(site):
    site.load(by_hand([310, 310, 290, 100], last=dt.datetime(2024, 3, 11)) + by_hand([100] * 4, "C"))
    with pytest.raises(IncompletePeriodError, match="no readings for"):
        site.project.close("2024-03")


@pytest.mark.parametrize(("march", "is_asked"), [(50_000, True), (2000, False), (10, False)])
def test_a_new_tenant_is_questioned_only_far_beyond_all_that_the_meter_has_counted(site, march, is_asked):
    sheet(site, "tenants", "building,tenant_sign,item,formula,tariff,time_begin", "B,Shop,power,M.PAP,t,2024-03-01")
    site.load(by_hand([300, 310, 2, 2, march]))
    assert ("never more than 10.00 in an earlier month" in questions(site).get("Shop", "")) == is_asked


@pytest.mark.parametrize(
    "later",
    [{"2024-02-27": 5660, "2024-04-02": 59_200}, {"2024-02-27": 5660, "2024-03-30": 5920, "2024-04-29": 11_160}],
    ids=["its step begins before the period", "two days of its step lie in the period"],
)
def test_a_mistyped_reading_is_questioned_wherever_its_step_lies(site, later):
    site.now, readings = "2024-05-01", {"2023-12-29": 5180, "2024-01-28": 5421, **later}
    site.load(
        by_hand([100] * 4, "C")
        + [("M", "PAP", dt.datetime.fromisoformat(day), value) for day, value in readings.items()]
    )
    assert " a day, " in questions(site)["Shop"]
