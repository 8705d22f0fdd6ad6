"""Each data type on the grid, local days, and registry rows that change over time."""

import datetime as dt

import numpy as np
import pytest
from scipy.interpolate import PchipInterpolator
from support import START, hours, series

from meterlake.core.clock import BASE_GRIDS, HOUR, grids_from, to_datetime, to_instant
from meterlake.fjd import shapes
from meterlake.frames.calendar import Calendar
from meterlake.models import builtin_models


def test_the_dial_equals_scipys_pchip(site):
    rng = np.random.default_rng(1)
    seconds = np.arange(200) * 1000 + rng.integers(0, 200, 200)
    dial = 500 + np.cumsum(rng.gamma(1, 2, 200) * (rng.random(200) < 0.8))
    site.load(
        [("M1", "PAP", START + dt.timedelta(seconds=int(at)), value) for at, value in zip(seconds, dial, strict=True)]
    )
    found = site.values("fjd_15min")
    edges = np.clip(np.arange(len(found)) * 900, seconds[0], None)
    assert found == pytest.approx(PchipInterpolator(seconds, dial)(edges), rel=1e-12)
    assert site.totals() == pytest.approx([dial[-1] - dial[0]] * 4, rel=1e-12)


@pytest.mark.parametrize("grid", BASE_GRIDS)
@pytest.mark.slow
def test_every_base_grid_has_each_coarser_one(new_site, grid):
    site = new_site(grid=grid, timezone="Asia/Kathmandu")
    site.load(series([10, 12, 15, 15, 30], step=40_000))
    assert site.totals(grids=grids_from(grid)) == pytest.approx([20] * len(grids_from(grid)))
    assert site.one("SELECT data_value FROM fjd_1mo") == 10


def test_flags_coverage_and_an_unfinished_day(site):
    site.load(series([0.5, 1, 2, 3, None, None, 6, 7, 8, 9]))
    assert site.column("SELECT DISTINCT data_flag FROM servicedata_15min WHERE local_time < ?", hours(3)) == [3]
    assert site.column("SELECT data_flag FROM servicedata_1h ORDER BY data_time") == [0, 0, 0, 1, 1, 1, 0, 0, 0]
    assert site.rows("SELECT data_value, data_flag, coverage, measured_share FROM servicedata_1d") == [
        (8.5, 0, 9 / 24, 6 / 24)
    ]
    assert site.rows("SELECT local_time, amount FROM events") == [(hours(3), 3)]


@pytest.mark.parametrize(
    ("zone", "day", "slots"),
    [
        ("Europe/Berlin", "2024-03-31", 92),
        ("Europe/Berlin", "2023-10-29", 100),
        ("Australia/Lord_Howe", "2024-04-07", 98),
        ("America/Santiago", "2023-09-03", 92),
    ],
)
@pytest.mark.slow
def test_a_local_day_through_a_clock_change(new_site, zone, day, slots):
    site = new_site(timezone=zone)
    site.load(
        series(
            range(1000, 1400), start=dt.datetime.fromisoformat(day).replace(tzinfo=dt.UTC) - dt.timedelta(2), step=900
        )
    )
    assert site.rows("SELECT data_value, coverage FROM servicedata_1d WHERE day = ?", day) == [(slots, 1)]
    assert site.rows("SELECT expected, received FROM completeness WHERE day = ?", day) == [(slots, slots)]
    assert site.one("SELECT count(*) FROM servicedata_15min WHERE day <> CAST(local_time AS DATE)") == 0
    for grid in grids_from("15min"):
        span = to_instant(day, zone) - 10**11, to_instant(day, zone) + 10**11
        engine = (
            builtin_models.periods(Calendar(zone), grid, "15min", *span)
            .select(["slot_time", "data_time", "seconds"])
            .to_pylist()
        )
        view = f"SELECT epoch_us(slot_time), epoch_us(data_time), seconds FROM periods_{grid}"
        assert {
            (*(to_instant(row[name], zone) for name in ("slot_time", "data_time")), row["seconds"]) for row in engine
        } <= set(site.rows(view))


def test_hours_are_local_in_a_half_hour_zone(new_site):
    site = new_site(timezone="Asia/Kolkata")
    site.load(series([10, 11, 13]))
    assert site.rows("SELECT local_time, data_value FROM servicedata_1h ORDER BY 1") == [(hours(0), 1), (hours(1), 2)]


def test_intervals_are_split_or_summed_and_a_missing_one_stays_missing(new_site):
    site = new_site("*,*,PAP,Interval,2", columns="multiplier")
    site.load([*series([4, 8, None, 12, 4]), *series([1] * 6, "fast", step=300)])
    assert site.values("servicedata_15min", "meter = 'M1'") == [2] * 4 + [4] * 4 + [6] * 4 + [2] * 4
    assert site.values("servicedata_15min", "meter = 'fast'") == [6, 6]
    assert site.values("fjd_1h", "meter = 'M1'") == [4, 8, 12, 4]
    assert site.events() == ["gap"]


def test_monthly_intervals_follow_the_calendar(new_site):
    site = new_site("*,*,PAP,Interval", grid="1d")
    site.load([("M1", "PAP", dt.datetime(2024, month, 1), 100 * month) for month in (1, 2, 4, 5)])
    assert site.rows("SELECT round(data_value, 6), round(coverage, 6) FROM servicedata_1mo ORDER BY day") == [
        (100, 1),
        (200, 1),
        (400, 1),
        (500, 1),
    ]
    assert site.one("SELECT min(completeness) FROM completeness WHERE day < '2024-02-29'") == 1
    assert site.one("SELECT max(completeness) FROM completeness WHERE day BETWEEN '2024-03-01' AND '2024-03-31'") == 0


def test_a_level_has_its_nearest_value_its_mean_and_its_extremes(new_site):
    site = new_site("*,*,PAP,Inst")
    site.load(
        series([10, 20, 20, 0, 10, 10, 10, *[None] * 12, 30, 30, 30], start=START + dt.timedelta(minutes=1), step=600)
    )
    assert site.values("fjd_15min")[:4] == [10, 20, 0, 10]
    assert site.one("SELECT count(*) FROM fjd_15min WHERE local_time BETWEEN ? AND ?", hours(1.5), hours(2.75)) == 0
    mean = (15 + 20 + 10 + 5 + 10) * 10 / 59 + 10 * 9 / 59
    assert [site.values(table)[0] for table in ("servicedata_1h", "fjd_1h")] == pytest.approx([mean, mean])
    assert site.values("servicedata_1d") == pytest.approx([(70 * 10 + 30 * 20) / 80])
    extremes = (
        "SELECT min_value, timezone(lake_zone(), min_time), max_value, timezone(lake_zone(), max_time), "
        "readings FROM fjd_statinst_1d"
    )
    assert site.rows(extremes) == [(0, hours(31 / 60), 30, hours(191 / 60), 10)]


def test_power_is_integrated_but_not_across_a_gap_and_a_register_gives_a_rate(new_site):
    site = new_site("*,*,kw,InAc,10\n*,*,flow,AcIn,", columns="multiplier")
    site.load([*series([2, 4, 4, None, None, 6, 6], funcid="kw"), *series([100, 103, 109], funcid="flow", step=1800)])
    assert site.totals("funcid = 'kw'") == pytest.approx([130] * 4)
    assert (
        site.values("servicedata_1h", "funcid = 'flow'")
        == site.values("servicedata_1d", "funcid = 'flow'")
        == pytest.approx([9])
    )


@pytest.mark.parametrize("kind", ["Step", "Enumv", "Boolv"])
def test_states_have_their_time_and_their_changes(new_site, kind):
    site = new_site(f"*,*,PAP,{kind},5", columns="multiplier")
    site.load(series([0, 1, 1, 0, 1, 1], step=1200))
    assert site.values("fjd_15min") == [0, 0, 1, 1, 0, 0, 1]
    assert site.rows("SELECT state, seconds, changes FROM servicedata_state_1mo ORDER BY 1") == [
        (0, 2400, 1),
        (1, 3600, 2),
    ]
    assert site.totals() == [3] * 4


def test_a_pulse_point_holds_up_to_the_clock_without_gaps_or_completeness(new_site):
    site = new_site("*,*,PAP,Boolv,true", columns="pulse")
    site.now = "2024-03-04 12:00"
    site.load([("M1", "PAP", hours(hour), state) for hour, state in ((0, 0), (0.1, 1), (0.2, 0), (9, 1))])
    site.now = "2024-03-05 06:00"
    site.run()
    assert site.rows("SELECT day, seconds FROM servicedata_state_1d WHERE state = 1 ORDER BY 1") == [
        (START.date(), 15.1 * 3600),
        (hours(24).date(), 6 * 3600),
    ]
    assert site.events() == site.rows("FROM completeness") == []
    assert site.column("SELECT stale FROM original_present") == [False]
    site.assert_equals_rebuild()


@pytest.mark.parametrize("change", [2, 2 + 7 / 60])
def test_a_new_multiplier_is_right_on_both_sides(new_site, change):
    site = new_site(
        f"B,M1,PAP,Acc,10,,{hours(change)}\nB,M1,PAP,Acc,40,{hours(change)},", columns="multiplier,time_begin,time_end"
    )
    site.load(series([100, 101, 102, 103, 104]))
    assert site.totals() == pytest.approx([10 * change + 40 * (4 - change)] * 4)
    assert site.column("SELECT DISTINCT coverage FROM servicedata_15min") == [1]


def test_a_replaced_meter_counts_only_while_it_is_valid(new_site):
    site = new_site(f"B,old,PAP,Acc,,{hours(24)}\nB,new,PAP,Acc,{hours(24)},", columns="time_begin,time_end")
    site.load([*series(range(100, 149), "old"), *series(range(500, 598, 2), "new")])
    assert site.rows("SELECT meter, day, data_value FROM servicedata_1d ORDER BY 2") == [
        ("old", START.date(), 24),
        ("new", hours(24).date(), 48),
    ]
    assert site.rows("SELECT meter, completeness FROM completeness WHERE day <= '2024-03-05' ORDER BY day") == [
        ("old", 1),
        ("new", 1),
    ]


def test_a_new_dial_at_a_new_registry_row_is_not_booked_as_usage(new_site):
    site = new_site(f"B,M1,PAP,Acc,,{hours(2.5)}\nB,M1,PAP,Acc,{hours(2.5)},", columns="time_begin,time_end")
    site.load(series([1000, 1001, 1002, 4000, 4001, 4002]))
    assert site.totals() == pytest.approx([5] * 4)


def test_the_peak_slot_and_its_time(new_site):
    site = new_site("*,*,PAP,Interval")
    site.load(series([1, 7, 2, 7], step=900))
    assert site.rows("SELECT data_value, max_local_time, demand FROM servicedata_max_1mo") == [(7, hours(0.25), 28)]


def test_a_gap_takes_its_shape_from_similar_days(site):
    usage = [5 if 8 <= hour % 24 < 18 else 1 for hour in range(24 * 10)]
    dial = np.r_[1000, 1000 + np.cumsum(usage)].tolist()
    dial[24 * 8 + 3 : 24 * 8 + 22] = [None] * 19
    site.load(series(dial))
    assert site.values("servicedata_1h") == pytest.approx(usage)
    assert "shaped like 2024-03-11" in site.one("SELECT detail FROM events")


@pytest.mark.parametrize("change", ["2024-03-31", "2024-10-27"])
@pytest.mark.parametrize(("first_hour", "hours"), [(-4, 48), (5, 7), (0, 12), (24, 12), (7 * 24, 12)])
def test_a_gap_is_shaped_by_the_wall_clock_around_a_clock_change(change, first_hour, hours):
    zone, first = "Europe/Berlin", 30 * 24 + first_hour
    time = to_instant(change, zone) + np.arange(-30 * 24, 10 * 24) * HOUR
    usage = np.array([40 if 8 <= to_datetime(instant, zone).hour < 16 else 4 for instant in time])
    dial, known = 100 + np.cumsum(usage) - usage, np.r_[: first + 1, first + hours : len(time)]
    hidden = usage[first : first + hours]
    gap = shapes.Gap(time[first : first + hours + 1], hidden.sum(), HOUR, time[known], dial[known])
    (course,) = shapes.similar_days([gap], Calendar(zone))
    assert np.diff(course.shares) * hidden.sum() == pytest.approx(hidden)


def test_a_gap_has_the_same_shape_whatever_gaps_are_shaped_with_it():
    chance, gaps = np.random.default_rng(0), []
    for days in chance.choice([0, 1, 2, 5, 30], 60):
        before, length = 24 * days + 2, chance.choice([3, 19])
        time, dial = np.arange(before + 30) * HOUR, 100 + chance.random(before + 30).cumsum()
        known, last = np.r_[: before + 1, before + length : before + 30], before + length
        gaps.append(shapes.Gap(time[before : last + 1], dial[last] - dial[before], HOUR, time[known], dial[known]))
    together = shapes.similar_days(gaps, Calendar("UTC"))
    assert [course is None for course in together] == [gap.knots[0] < 24 * HOUR for gap in gaps]
    for gap, course in zip(gaps, together, strict=True):
        if course:
            (alone,) = shapes.similar_days([gap], Calendar("UTC"))
            assert (course.shares.tolist(), course.days_back) == (alone.shares.tolist(), alone.days_back)
            assert (course.shares[0], course.shares[-1]) == pytest.approx((0, 1))


def test_changing_the_grid_or_zone_rebuilds(site):
    site.load(series(range(100, 149)))
    settings = site.folder / "meterlake.toml"
    settings.write_text(
        settings.read_text().replace('grid = "15min"', 'grid = "1h"').replace("Asia/Shanghai", "Asia/Tokyo")
    )
    site.run()
    assert site.values("servicedata_1d") == [23, 24, 1]
    assert site.one("SELECT count(*) FROM original WHERE day <> CAST(local_time AS DATE)") == 0
    assert "servicedata_15min" not in site.column("SHOW TABLES")
