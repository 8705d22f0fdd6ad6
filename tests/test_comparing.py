"""Rankings and the running month's forecast, against answers worked out by hand."""

import datetime as dt
from decimal import Decimal

import pytest
from support import Site, series

from meterlake.models import files

pytestmark = pytest.mark.slow

FIRST = dt.datetime(2023, 1, 1)
TODAY = dt.datetime(2024, 3, 11)
DAYS = [FIRST + dt.timedelta(offset) for offset in range((TODAY - FIRST).days)]


def daily(usage):
    return series([usage(day) for day in DAYS], step=86400, start=FIRST)


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    """A uses 100 a weekday and 30 on other days. B uses 50 a day, and 40 in 2024. DEAD stops on 19 February."""
    site = Site.create(tmp_path_factory.mktemp("estate") / "site", grid="1d")
    site.now = str(TODAY)
    site.points("A,M1,PAP,Interval,kWh\nB,M1,PAP,Interval,kWh\nDEAD,M1,PAP,Interval,kWh\nW,M1,PAP,Interval,m3", "unit")
    site.write(
        "registry/tariffs.csv", "tariff,charge,kind,price\nt,use,energy,0.5\nt,service,fixed,20\nt,VAT,percent,10%"
    )
    site.write(
        "registry/energy_model.csv",
        """
        building,model_sign,node_sign,formula,floor_area,tariff
        A,use,top,M1,100,t
        B,use,all,M1,20,
        DEAD,use,top,M1,1000,t
        W,use,top,M1,10,
        """,
    )
    usage = {
        "A": lambda day: 100 if day.weekday() < 5 else 30,
        "B": lambda day: 50 if day.year == 2023 else 40,
        "DEAD": lambda day: 10 if day < dt.datetime(2024, 2, 19) else None,
        "W": lambda day: 2,
    }
    rows = (f"{building},M1,PAP,{when},{value}\n" for building in usage for _, _, when, value in daily(usage[building]))
    site.run(site.write("days.csv", "building,meter,funcid,receivetime,data\n" + "".join(rows)))
    return site


def test_only_whole_months_are_ranked_and_each_unit_apart(estate):
    # February 2024 has 21 weekdays and 8 other days: 2,340 for A, against 20 and 8 a year before.
    found = estate.rows(
        """SELECT building, per_square_metre, rank, ranked_buildings, not_ranked, coverage, change
        FROM ranking_1mo WHERE day = '2024-02-01' ORDER BY 1"""
    )
    assert found == [
        pytest.approx(row)
        for row in (
            ("A", 23.4, 1, 2, None, 1, 2340 / 2240 - 1),
            ("B", 58, 2, 2, None, 1, 1160 / 1400 - 1),
            ("DEAD", 0.18, None, None, "incomplete", 18 / 29, None),
            ("W", 5.8, 1, 1, None, 1, 58 / 56 - 1),
        )
    ]
    running = estate.rows(
        "SELECT not_ranked, count(*), count(rank) FROM ranking_1mo WHERE day = '2024-03-01' GROUP BY 1"
    )
    assert sorted(running) == [("incomplete", 3, 0), ("no figures", 1, 0)]


def test_a_year_needs_twelve_months_that_can_be_compared(estate):
    # March 2023 to February 2024 has 262 weekdays and 104 other days; 306 of them are in 2023.
    found = estate.rows(
        """SELECT building, usage, rank, not_ranked FROM ranking_12mo
        WHERE day = '2024-02-01' AND data_unit = 'kWh' ORDER BY 1"""
    )
    assert found == [
        ("A", 262 * 100 + 104 * 30, 1, None),
        ("B", 306 * 50 + 60 * 40, 2, None),
        ("DEAD", 3550, None, "only 11 of 12 months can be compared"),
    ]


def test_the_running_month_is_filled_by_weekday_and_priced(estate):
    # March 2024 has 21 weekdays and 10 other days, of which 6 and 4 have passed.
    found = estate.rows(
        """SELECT building, usage_so_far, forecast_days, expected_usage, cost_so_far, expected_cost
        FROM month_forecast WHERE building <> 'W' ORDER BY 1"""
    )
    assert found == [
        ("A", 720, 21, 2400, Decimal("418.00"), Decimal("1342.00")),  # (2,400 x 0.5 + 20) x 1.1
        ("B", 400, 21, 1240, None, None),
        ("DEAD", None, 31, None, None, None),
    ]
    assert estate.column("SELECT method FROM month_forecast WHERE building IN ('A', 'DEAD') ORDER BY building") == [
        "10 whole days, and 21 at the mean of the same weekday in the last four weeks",
        "none: no whole day in the last week",
    ]


def with_inputs(site, query, **tables):
    """The rows of a query over the views, with some of their inputs replaced by handwritten ones."""
    views = {file.name: file.query for file in files.built_in()}
    parts = tables | {name: views[name] for name in ("dead_operands", "ranking_1mo", "month_forecast")}
    return site.rows("WITH " + ", ".join(f"{name} AS (\n{sql}\n)" for name, sql in parts.items()) + query)


@pytest.mark.parametrize(("meets_guideline", "expected"), [(True, (62, 93, 0.6)), (False, (62, None, None))])
def test_weather_is_taken_out_only_by_a_good_baseline_of_the_same_usage(estate, meets_guideline, expected):
    # B was expected to use half as much in 2024, and used 0.8 as much. A normal January is 1.5 times that of 2024.
    found = with_inputs(
        estate,
        """SELECT per_square_metre, adjusted_per_square_metre, adjusted_change
        FROM ranking_1mo WHERE building = 'B' AND day = '2024-01-01'""",
        baselines=f"""FROM (VALUES ('B', 'site', {meets_guideline}), ('B', 'other', true))
            AS t (building, name, meets_guideline)""",
        baseline_1d="""SELECT building, 'site' AS name, day, data_value AS actual,
            if(year(day) = 2023, 50, 25) AS expected, NULL AS left_out FROM energydata_1d
            UNION ALL SELECT building, 'other', day, data_value / 2, 10, NULL FROM energydata_1d""",
    )
    assert found == [pytest.approx(expected)]


def test_what_is_expected_of_a_bill_is_spread_as_its_usage_is(estate):
    # Each of B's bills covers two months and is just as expected. In 2024 the cold all came in the first of them.
    views = {file.name: file.query for file in files.built_in()}
    found = with_inputs(
        estate,
        """SELECT adjusted_per_square_metre, adjusted_change
        FROM ranking_1mo WHERE building = 'B' AND day IN ('2024-01-01', '2024-02-01') ORDER BY day""",
        baselines="SELECT 'B' AS building, 'site' AS name, true AS meets_guideline",
        baseline_1d="""SELECT building, 'site' AS name, data_time, day, data_value AS actual,
            CASE strftime(day, '%Y-%m') WHEN '2024-01' THEN 40 + 29 WHEN '2024-02' THEN 40 - 31 ELSE actual END
                AS expected,
            expected AS by_weather, 0 AS by_calendar, 1 AS standard_error, NULL AS left_out,
            dayofmonth(day) = 1 AND month(day) % 2 = 1 AS starts_reading FROM energydata_1d""",
        baseline_counted_days=views["baseline_counted_days"].rstrip("; \n"),
    )
    assert found == [pytest.approx((45 * 31 / 20, 0)), pytest.approx((45 * 29 / 20, 0))]


def test_a_meter_that_reads_zero_is_neither_ranked_nor_forecast(estate):
    anomalies = """SELECT 'A' AS building, 'M1' AS meter, 'PAP' AS funcid, 'zero' AS kind,
        DATE '2024-02-25' AS day, DATE '2024-03-02' AS last_day, -70 AS at_stake, 70 AS usual, false AS confirmed"""
    found = with_inputs(
        estate,
        """SELECT day, rank, not_ranked, expected_usage FROM ranking_1mo JOIN month_forecast USING (building)
        WHERE building = 'A' AND day IN ('2024-01-01', '2024-02-01') ORDER BY day""",
        anomalies=anomalies,
    )
    assert found == [(dt.date(2024, 1, 1), 2, None, None), (dt.date(2024, 2, 1), None, "A/M1/PAP is zero", None)]
