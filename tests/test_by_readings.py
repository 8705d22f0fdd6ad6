"""Items that are billed from reading to reading, or paid in advance, and the sheet that their meters are read with."""

import csv
import datetime as dt
import random
from decimal import Decimal

import pytest
from python_calamine import CalamineWorkbook
from test_cost import sheet
from test_invoices import text
from test_valid_invoices import booked

from meterlake import Repair, UsageError
from meterlake.operations.exports.writing import workbook

pytestmark = pytest.mark.slow

TENANTS = "building,tenant_sign,item,formula,tariff,time_begin,time_end,by_readings,prepaid,ratio"
ROUND = {"2024-01-29 09:40": 1000, "2024-03-04 16:10": 1700, "2024-03-28 08:05": 1940, "2024-05-03": 3020}


def read(readings, meter="M"):
    return [(meter, "PAP", dt.datetime.fromisoformat(time), value) for time, value in readings.items()]


def let(new_site, tenants, tariff="t,use,energy,0.5\nt,standing,fixed,10", **options):
    site = new_site("B,M,PAP,Acc,kWh,2\nB,P,PAP,Prepaid,kWh,1", columns="unit,multiplier", **options)
    site.now = "2024-07-20"
    sheet(site, "tariffs", "tariff,charge,kind,price", tariff)
    sheet(site, "tenants", TENANTS, tenants)
    return site


def usage(site, tenant="Shop"):
    query = """SELECT period, round(sum(quantity), 6) FROM statements WHERE kind = 'energy' AND tenant_sign = ?
        GROUP BY 1 HAVING abs(sum(quantity)) > 1e-6"""
    return dict(site.rows(query, tenant))


@pytest.mark.parametrize("grid", ["15min", "1d"])
def test_a_period_runs_from_the_reading_nearest_its_start_to_the_one_nearest_its_end(new_site, grid):
    site = let(new_site, "B,Shop,power,M.PAP,t,,,yes,,", grid=grid, timezone="Europe/Berlin")
    site.load(read(dict(list(ROUND.items())[:3])))
    assert usage(site) == {"2024-02": 1400, "2024-03": 480}
    for period in ("2024-02", "2024-03"):
        site.project.close(period)
    assert site.rows("SELECT sum(amount), min(coverage) FROM statements WHERE period = '2024-03'") == [(250, 1)]
    printed = text(*site.project.invoices("2024-03"))
    assert "1,700 2024-03-04 16:10 1,940 2024-03-28 08:05 2 480 kWh" in printed and "stimated" not in printed
    assert site.cli("close", "2024-04")[0] == 1

    site.load(read(ROUND))
    assert usage(site) == {"2024-02": 1400, "2024-03": 480, "2024-04": 2160}
    assert site.rows("FROM statements WHERE adjustment") == site.rows("FROM repairs") == []
    site.assert_equals_rebuild()


def test_a_reading_that_moves_no_figure_still_divides_the_bills(new_site):
    site = let(new_site, "B,Shop,power,M.PAP,t,2024-02-01,,yes,,", grid="1d")
    site.load(read({"2024-02-01": 1000, "2024-04-01": 1600}))
    assert usage(site) == {"2024-02": 580, "2024-03": 620}
    site.load(read({"2024-03-06": 1340}))
    assert usage(site) == {"2024-02": 680, "2024-03": 520}


@pytest.mark.parametrize("seed", range(3))
def test_all_usage_is_billed_once_across_a_move(new_site, seed):
    rows = "B,Shop,power,M.PAP,t,,2024-04-03,yes,,\nB,Cafe,power,M.PAP,t,2024-04-03,,yes,,"
    site, chance = let(new_site, rows, grid="1h", timezone="Europe/Berlin"), random.Random(seed)
    times = [
        dt.datetime(2024, month, 1, 10) + dt.timedelta(chance.randint(-13, 13), 60 * seed) for month in range(1, 8)
    ]
    readings = [("M", "PAP", time, 5000 + 300 * n + chance.randrange(100)) for n, time in enumerate(times)]
    for reading in readings:
        site.load([reading])
    total = sum(usage(site).values()) + sum(usage(site, "Cafe").values())
    assert total == pytest.approx(2 * (readings[-1][3] - readings[0][3]))
    assert usage(site)["2024-04"] == pytest.approx(
        site.one("SELECT sum(data_value) FROM tenantdata_1d WHERE tenant_sign = 'Shop'")
        - sum(used for period, used in usage(site).items() if period < "2024-04")
    )
    site.assert_equals_rebuild()


@pytest.mark.parametrize(
    ("row", "tariff", "cause"),
    [
        ("B,Shop,power,M.PAP,t,,,yes,,50%", "t,use,energy,1", "one unshared register"),
        ("B,Shop,power,M.PAP + P.PAP,t,,,yes,,", "t,use,energy,1", "one unshared register"),
        ("B,Shop,power,M.PAP,t,,,yes,,", "t,peak,demand,1", "its charge peak goes by the days"),
    ],
)
def test_what_readings_cannot_divide_is_refused(new_site, row, tariff, cause):
    site = let(new_site, "", tariff)
    site.load(read(ROUND))
    sheet(site, "tenants", TENANTS, row)
    (problem,) = site.run().problems
    assert cause in str(problem)


BALANCE = {"2024-02-01": 500, "2024-03-01": 400, "2024-04-01": 650}


def test_a_recorded_top_up_gives_the_usage_and_it_is_not_asked_for_again(new_site):
    tariff = "t,use,energy,0.5\nt,standing,fixed,10\nt,VAT,percent,20"
    site = let(new_site, "B,Shop,power,P.PAP,t,2024-03-01,,,,", tariff, grid="1d")
    site.load(read(BALANCE, "P"))
    assert site.cli("repair", "B/P/PAP", "--time", "2024-03-12", "--top-up", "400", "--reason", "receipt 7")[0] == 0
    assert site.rows("SELECT round(data_value, 6), data_flag FROM servicedata_1mo WHERE day = '2024-03-01'") == [
        (150, 0)
    ]
    site.project.close("2024-03")
    lines = dict(site.rows("SELECT charge, amount FROM statements WHERE period = '2024-03'"))
    assert lines == {"use": 75, "standing": 10, "VAT": 17, "paid in advance": -90}
    assert site.one("SELECT sum(amount) FROM cost WHERE period = '2024-03'") == 102
    assert "paid in advance -90.00 Total 12.00" in text(*site.project.invoices("2024-03"))
    assert booked(site, "2024-03")["prepayments", ""] == Decimal(90)

    site.project.repair(Repair("P/PAP", "top_up", "2024-03-20", 50, reason="receipt 8"))
    assert site.rows("SELECT count(*), sum(amount) FROM statements WHERE adjustment") == [(3, 0)]
    site.assert_equals_rebuild()


@pytest.mark.parametrize(
    ("meter", "cells", "owed"),
    [("P", ",", 10), ("P", "no,", 60), ("P", ",50%", 30), ("M", "yes,", 10), ("M", ",", 110)],
)
def test_a_tenants_own_prepaid_meter_is_paid_for_unless_the_tenancy_says_otherwise(new_site, meter, cells, owed):
    site = let(new_site, f"B,Shop,power,{meter}.PAP,t,2024-02-01,2024-03-01,,{cells}", grid="1d")
    site.load(read({"2024-02-01": 500, "2024-03-01": 400}, "P") + read({"2024-02-01": 100, "2024-03-01": 200}))
    assert site.one("SELECT sum(amount) FROM statements WHERE tenant_sign = 'Shop'") == owed


def test_a_top_up_that_the_balance_contradicts_is_not_used(new_site):
    site = let(new_site, "", grid="1d")
    site.load(read(BALANCE, "P"))
    assert "no effect now" in site.project.repair(Repair("P/PAP", "top_up", "2024-03-12", 40, reason="test")).notes[0]
    assert site.one("SELECT data_flag FROM servicedata_1mo WHERE day = '2024-03-01'") == 1


def test_a_dial_stays_on_the_sheet_across_a_gap_that_is_too_long_to_book(new_site):
    site = new_site("B,TAP,PAP,Acc,m3", columns="unit")
    site.now = "2027-01-05"

    def sheet(name):
        with site.project.reading_sheet(out=site.folder / name).open() as file:
            return [(row["meter"], row["last_reading"], row["expected_to"]) for row in csv.DictReader(file)]

    site.load(read({"2024-09-02": 520, "2024-09-09": 522, "2024-09-16": 523}, "TAP"))
    assert sheet("before.csv") == [("TAP", "523.0", "")]
    site.load(read({"2027-01-04": 700}, "TAP"))
    assert sheet("after.csv") == [("TAP", "700.0", "")]


def test_a_reading_sheet_loads_back_as_it_is(new_site):
    site = new_site(
        "B,007,PAP,Acc,kWh,40\nB,=P,PAP,Prepaid,kWh,1\nB,NEW,PAP,Acc,kWh,1\nB,H,PAP,Acc,kWh,1",
        columns="unit,multiplier",
        grid="1d",
    )
    site.now = "2024-05-02"
    hourly = {f"2024-03-04 0{hour}:00": hour for hour in range(9)}
    site.load(
        read({"2024-03-01": 100, "2024-04-01": 410}, "007")
        + read({"2024-03-01": 900, "2024-04-01": 869}, "=P")
        + read(hourly, "H")
    )
    path = site.project.reading_sheet(day="2024-05-01")
    header, *rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0).to_python()
    assert [(row[1], *row[7:10]) for row in rows] == [
        ("007", 410, 560, 1010),
        ("=P", 869, 809, 854),
        ("NEW", "", "", ""),
    ]
    rows[0][-1], rows[1][-1] = 700, 840
    workbook(path, [("data", header, rows)])
    with pytest.raises(UsageError, match="may have been filled in"):
        site.project.reading_sheet(day="2024-05-01")
    assert site.cli("run", path)[0] == 0
    april = "SELECT meter, round(data_value, 6) FROM servicedata_1mo WHERE day = '2024-04-01'"
    assert dict(site.rows(april)) == {"007": 290 * 40, "=P": 29}

    with site.project.reading_sheet(["B/H"], site.folder / "round.csv").open() as file:
        assert [(row["meter"], row["last_reading"]) for row in csv.DictReader(file)] == [("H", "8.0")]
    for names, cause in (([], "for a formula"), (["B/HH"], "has no dial to read")):
        with pytest.raises(UsageError, match=cause):
            site.project.reading_sheet(names, site.folder / "other.csv")
