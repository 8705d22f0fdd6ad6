"""Which periods count as measured: gaps in registers, long steps, and holes between intervals."""

import datetime as dt

import numpy as np
import pytest
from support import START, csv_text, hours, series

FLAGS = "SELECT data_flag, gap_edges FROM {} ORDER BY data_time"


def dial(count, *missing, first=1000):
    """Rises by one with each reading."""
    return [None if index in missing else first + index for index in range(count)]


def flags(site, table, where="true"):
    return site.column(f"SELECT data_flag FROM {table} WHERE {where} ORDER BY data_time")


@pytest.mark.parametrize("grid", ["15min", "1d"])
@pytest.mark.slow
def test_only_a_period_with_an_edge_in_a_gap_is_estimated(new_site, grid):
    site = new_site(grid=grid)
    readings = series(dial(24 * 5 + 1, 30, 31, 32, *range(70, 99)))
    site.load(readings)
    assert site.rows(FLAGS.format("servicedata_1d")) == [(0, 0), (0, 0), (1, 2), (1, 3), (1, 1)]
    assert site.rows("SELECT data_value, measured_share FROM servicedata_1d WHERE day = '2024-03-05'") == [
        pytest.approx((24, 20 / 24))
    ]
    assert site.rows("SELECT data_value, data_flag, measured_share * 31 * 24 FROM servicedata_1mo") == [
        pytest.approx((120, 0, 120 - 4 - 30))
    ]
    site.load(series([1072], start=hours(72)))
    assert site.rows(FLAGS.format("servicedata_1d"))[2:] == [(0, 0), (1, 2), (1, 1)]
    site.assert_equals_rebuild()


def test_a_gap_inside_a_slot_leaves_it_measured(site):
    site.load(series(dial(61, 5, 6, 7, 29, 30, 31), step=60))
    assert site.rows(FLAGS.format("servicedata_15min")) == [(0, 0), (1, 2), (1, 1), (0, 0)]
    assert site.rows("SELECT data_flag, measured_share FROM servicedata_1h") == [pytest.approx((0, 52 / 60))]


@pytest.mark.parametrize(("zone", "day"), [("Europe/Berlin", "2023-10-29"), ("Australia/Lord_Howe", "2024-04-07")])
@pytest.mark.slow
def test_flags_follow_the_readings_at_each_periods_ends_through_a_clock_change(new_site, zone, day):
    site, chance = new_site("*,*,PAP,Acc,900", columns="collect_cycle", timezone=zone), np.random.default_rng(0)
    start = dt.datetime.fromisoformat(day).replace(tzinfo=dt.UTC) - dt.timedelta(8)
    readings = series(dial(96 * 14, *np.flatnonzero(chance.random(96 * 14) < 0.3)), start=start, step=900)
    site.load(readings)
    read = {when.timestamp() for _, _, when, _ in readings}
    for grid in ("15min", "1h", "1d", "1mo"):
        found = site.rows(f"SELECT epoch(data_time), data_flag FROM servicedata_{grid} ORDER BY 1")
        in_gap = [False, *(time not in read for time, _ in found[1:]), False]
        assert [flag for _, flag in found] == [int(any(in_gap[at : at + 2])) for at in range(len(found))]


def test_a_step_whose_amount_is_estimated_flags_every_period_that_holds_it(site):
    site.load(series([*dial(30, first=5000), None, None, *dial(41, first=700)]))
    assert "swap" in site.events()
    assert site.rows(FLAGS.format("servicedata_1d")) == [(0, 0), (1, 0), (0, 0)]
    assert flags(site, "servicedata_1mo") == [1]


def test_a_repair_in_a_gap_flags_every_period_that_holds_it(site):
    site.load(series(dial(73, 30, 31, 32)))
    assert (
        site.cli("repair", "B/M1/PAP", "--time", hours(30), "--until", hours(31), "--usage", 2, "--reason", "x")[0] == 0
    )
    assert site.rows(FLAGS.format("servicedata_1h"))[29:33] == [(1, 2), (2, 0), (1, 3), (1, 1)]
    assert (flags(site, "servicedata_1d"), flags(site, "servicedata_1mo")) == ([0, 2, 0], [2])


@pytest.mark.parametrize("change", [31, 31.1])
def test_a_multiplier_that_changes_in_a_gap_makes_the_total_an_estimate(new_site, change):
    site = new_site(
        f"B,M1,PAP,Acc,10,,{hours(change)}\nB,M1,PAP,Acc,40,{hours(change)},", columns="multiplier,time_begin,time_end"
    )
    site.load(series(dial(73, 30, 31, 32)))
    assert (flags(site, "servicedata_1d"), flags(site, "servicedata_1mo")) == ([0, 1, 0], [1])


def test_a_month_that_lacks_a_part_of_a_gap_is_an_estimate(site):
    site.configure("completeness_blocks = true")
    site.run(site.write("files/1.csv", csv_text(series(dial(24 * 5 + 1, *range(48, 73))))))
    assert site.column("SELECT day(day) FROM servicedata_1d ORDER BY 1") == [4, 5, 7, 8]
    assert site.rows(FLAGS.format("servicedata_1mo")) == [(1, 0)]


def test_a_long_gap_in_a_balance_may_hide_a_top_up(new_site):
    site = new_site("*,*,PAP,Prepaid")
    for meter, missing in (("short", range(30, 33)), ("long", range(30, 60))):
        site.load(series([None if hour in missing else 500 - hour for hour in range(97)], meter))
    assert site.rows("SELECT meter, data_flag FROM servicedata_1mo ORDER BY 1") == [("long", 1), ("short", 0)]


@pytest.mark.slow
def test_a_plain_sum_of_registers_is_measured_where_they_are(site):
    site.write(
        "registry/objects.csv",
        f"""
        building,object_sign,funcid,formula,time_begin,time_end
        B,sum,E,M1.PAP + 2 * M2.PAP,,
        B,larger,E,"max(M1.PAP, M2.PAP)",,
        B,moved,E,M1.PAP,,{hours(31)}
        B,moved,E,M2.PAP,{hours(31)},
        """,
    )
    site.load([*series(dial(97, 30, 31, 32)), *series(dial(97, 31, 32, 33, 72), "M2")])
    for sign, days, month in (("sum", [0, 0, 1, 1], 0), ("larger", [0, 1, 1, 1], 1), ("moved", [0, 1, 1, 1], 1)):
        found = [flags(site, f"objectdata_{grid}", f"object_sign = '{sign}'") for grid in ("1d", "1mo")]
        assert found == [days, [month]], sign
    site.load(series([1072], "M2", start=hours(72)))
    assert flags(site, "objectdata_1d", "object_sign = 'sum'") == [0, 0, 0, 0]
    site.assert_equals_rebuild()


def test_the_next_hand_reading_does_not_reshape_the_steps_before(new_site):
    site = new_site(grid="1d")
    weeks = [1000, 1070, 1210, 1280, 1490, 1560, None, 1840, 2540]
    readings = series(weeks, step=7 * 86400)
    site.load(readings[:-1])
    even = np.repeat([10, 20, 10, 30, 10, 20, 20], 7).tolist()
    assert site.values("servicedata_1d") == pytest.approx(even)
    site.load(readings[-1:])
    assert site.values("servicedata_1d") == pytest.approx(even + [100] * 7)
    site.assert_equals_rebuild()


@pytest.mark.parametrize("stamp", ["start", "end"])
@pytest.mark.slow
def test_intervals_are_not_stretched_over_frequent_holes(new_site, stamp):
    site = new_site(f"*,*,PAP,Interval,kW,{stamp}", columns="unit,stamp")
    missing = {19, 20, 21, 22, 24, 26, 28, 29, 32, 33, 50, 52, 53, 55, 57, 58, 60, 62, 63, 65}
    readings = series([None if index in missing else 100 + index % 7 for index in range(96)], step=900)
    site.load(readings)
    assert site.rows("SELECT data_value, data_flag, measured_share FROM servicedata_15min ORDER BY data_time") == [
        (value / 4, 0, 1) for *_, value in readings
    ]
    for late in (26, 57):
        site.load(series([100], start=START + dt.timedelta(minutes=15 * late)))
        site.assert_equals_rebuild()


def test_intervals_that_become_longer_have_no_holes(new_site):
    site = new_site("*,*,PAP,Interval,kW", columns="unit")
    site.load(
        [
            *series([4] * 12, step=900),
            *series([4] * 6, start=hours(3), step=1800),
            *series([4] * 12, start=hours(6), step=900),
        ]
    )
    assert site.rows("SELECT data_value, measured_share FROM servicedata_1h") == [(4, 1)] * 9
