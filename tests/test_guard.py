"""The guard withholds what a point cannot have used, whatever the rules decided, and leaves real usage alone."""

import random
from itertools import accumulate, pairwise

import pytest
from support import SEEDS, Site, hours, series

from meterlake.core.errors import MeterlakeError
from meterlake.fjd import kernels
from meterlake.fjd.screening import screen
from meterlake.pipeline import drafts

JUMP = 2000
"""Far over the ceiling of 400 kWh an hour. Beside a load of 30 kW it is less than the rules ask of a jump."""


def usage(count, rate=30):
    return [rate * (0.8 + n * 7 % 5 / 10) for n in range(count)]


def dial(use, start=500_000):
    return list(accumulate(use, initial=start))


def with_jumps(use, *at, size=JUMP):
    return [size if n in at else value for n, value in enumerate(use)]


def fails(site):
    return site.one("SELECT count(*) FROM checks WHERE check_name = 'plausible_usage' AND NOT passed") > 0


def total(site):
    return site.totals()[0]


def withheld(site):
    return site.rows("SELECT local_time, date_diff('minute', time, time_end) FROM withheld_usage ORDER BY time")


@pytest.fixture
def jumped(site):
    """An interval of hour 130 is far too large, by less than screening asks."""
    site.points("B,M1,PAP,Interval,kWh", "unit")
    site.load(series(with_jumps(usage(240), 130)))
    return site


@pytest.fixture
def without_rules(monkeypatch):
    """Every step of a dial is booked as it stands."""
    monkeypatch.setattr(kernels, "run", lambda *arguments: None)
    monkeypatch.setattr(screen, "RULES", ())


@pytest.mark.slow
def test_a_slot_that_the_rules_let_through_is_missing_and_never_zero(jumped):
    site = jumped
    assert site.one("SELECT max(slot_value) FROM fjd_15min") == JUMP / 4
    assert (withheld(site), fails(site)) == ([(hours(130), 60)], True)
    assert site.totals() == pytest.approx([sum(usage(240)) - usage(240)[130]] * 4)
    assert site.values("servicedata_1h", f"local_time = '{hours(130)}'") == []
    assert site.one("SELECT coverage FROM servicedata_1d WHERE day = '2024-03-09'") == pytest.approx(23 / 24)
    assert site.rows("SELECT received, expected FROM completeness WHERE day = '2024-03-09'") == [(23, 24)]
    explained = site.project.explain("servicedata_1h", "B/M1/PAP", str(hours(130)))
    assert explained["data_value"] is None
    assert [event["kind"] for event in explained["events"]["items"]] == ["withheld"]
    printed = site.cli("check")[1]
    assert "plausible_usage" in printed and "B/M1/PAP" in printed and "max_rate" in printed
    assert site.one("SELECT count(*) FROM checks WHERE blocking AND NOT passed") == 0
    site.assert_equals_rebuild()


def test_a_load_too_large_for_memory_is_guarded_too_and_so_are_finer_grids(site, monkeypatch):
    monkeypatch.setattr(drafts, "_split", lambda *arguments: [])
    site.points("B,M1,PAP,Interval,kWh,5min\nB,M2,PAP,Interval,kWh,5min", "unit,grid")
    site.load(series(with_jumps(usage(240), 130)) + series(range(100, 340), "M2"))
    assert withheld(site) == [(hours(0), 239 * 60), (hours(130), 60)]
    assert site.totals(grids=["5min", "1mo"]) == pytest.approx([sum(usage(240)) - usage(240)[130]] * 2)
    monkeypatch.undo()
    site.assert_equals_rebuild()


def test_a_period_with_a_withheld_slot_does_not_close(site):
    site.points("B,M1,PAP,Interval,kWh", "unit")
    site.write("registry/tariffs.csv", "tariff,kind,price\nflat,energy,1\n")
    site.write("registry/tenants.csv", "building,tenant_sign,item,formula,tariff\nB,T1,power,M1.PAP,flat\n")
    site.load(series(with_jumps(usage(24 * 35), 130), start=hours(-96)))
    with pytest.raises(MeterlakeError, match=r"no readings for 0\.2% of its time"):
        site.project.close("2024-03")


@pytest.mark.parametrize(
    ("repair", "booked"),
    [(["--set-aside"], 0), (["--usage", JUMP, "--until", hours(131), "--override"], JUMP)],
)
@pytest.mark.slow
def test_a_repair_settles_it(jumped, repair, booked):
    code, printed = jumped.cli("repair", "B/M1/PAP", "--time", hours(130), *repair, "--reason", "looked")
    assert code == 0, printed
    assert (fails(jumped), total(jumped)) == (False, pytest.approx(sum(usage(240)) - usage(240)[130] + booked))
    jumped.assert_equals_rebuild()


def test_a_max_rate_admits_it(jumped):
    jumped.points(f"B,M1,PAP,Interval,kWh,{JUMP}", "unit,max_rate")
    jumped.run()
    assert (fails(jumped), total(jumped)) == (False, pytest.approx(sum(with_jumps(usage(240), 130))))
    assert jumped.one("SELECT received FROM completeness WHERE day = '2024-03-09'") == 24


def test_a_swap_record_settles_a_jump(site, without_rules):
    site.points("B,M1,PAP,Acc,kWh", "unit")
    values = dial(with_jumps(usage(240), 130, size=1e6))
    site.load(series(values))
    assert fails(site) and max(site.values("servicedata_15min")) < 15
    swap = "--swap", values[130] + 10, values[131] - 10
    assert site.cli("repair", "B/M1/PAP", "--time", hours(130.5), *swap, "--reason", "new meter")[0] == 0
    assert (fails(site), total(site)) == (False, pytest.approx(sum(with_jumps(usage(240), 130, size=20))))


@pytest.mark.parametrize(
    ("row", "size", "is_withheld"),
    [
        ("kWh,1,", 390, False),
        ("kWh,1,", 410, True),
        ("kWh,1,", -410, True),
        ("kWh,10,", 41, True),
        ("Wh,1,", 390_000, False),
        ("m3,1,", 41, True),
        (",1,", 390_000, False),
        (",1,", 410_000, True),
        ("kWh,10,5", 15, False),
        ("kWh,10,5", 16, True),
    ],
)
def test_the_limit_follows_the_unit_the_multiplier_and_max_rate(site, without_rules, row, size, is_withheld):
    site.points(f"B,M1,PAP,Interval,{row}", "unit,multiplier,max_rate")
    site.load(series(with_jumps(usage(120, 0.1), 60, size=size)))
    assert withheld(site) == [(hours(60), 60)] * is_withheld


def test_a_fault_that_keeps_coming_back_does_not_vouch_for_itself(site, without_rules):
    site.points("B,M1,PAP,Acc,kWh", "unit")
    site.load(series(dial(with_jumps(usage(240), *range(12, 240, 24), size=2_400_000))))
    assert len(withheld(site)) == 10 and total(site) < sum(usage(240))


def test_a_gross_fault_does_not_vouch_for_itself_by_lasting(site, without_rules):
    site.points("B,M1,PAP,Acc,kWh", "unit")
    site.load(series(dial(with_jumps(usage(480), *range(200, 260), size=3e7))))
    assert fails(site) and total(site) < 2 * sum(usage(480))


@pytest.mark.parametrize(
    ("use", "step"),
    [
        pytest.param(with_jumps(usage(240, 0.3), 200, size=399), 3600, id="a charger"),
        pytest.param(with_jumps(usage(240, 1), *range(12, 240, 24), size=900), 3600, id="a daily furnace"),
        pytest.param(usage(2, 90_000), 3600, id="a plant's first hours"),
        pytest.param([9e4, 0, 8e4, 0, 7e4, 9e4, 0], 3600, id="a plant that stops and starts on its first day"),
        pytest.param(usage(2, 9e6), 86400, id="a plant's first days"),
        pytest.param(usage(40, 9e6), 86400, id="a plant that is read daily"),
        pytest.param(usage(240, 2) + usage(7, 90_000), 3600, id="a plant starts up"),
    ],
)
@pytest.mark.slow
def test_real_usage_stays(site, without_rules, use, step):
    site.points("B,M1,PAP,Acc,kWh\nB,M2,PAP,Interval,kWh", "unit")
    site.load(series(dial(use), step=step) + series(use, "M2", step=step))
    assert (withheld(site), total(site)) == ([], pytest.approx(2 * sum(use)))


@pytest.mark.parametrize(("days", "is_withheld"), [(-29, True), (-28, False), (7, False), (8, True)])
@pytest.mark.slow
def test_only_the_days_of_the_window_vouch_for_a_peak(site, without_rules, days, is_withheld):
    site.points("B,M1,PAP,Interval,kWh", "unit")
    own, third = 24 * 30 + 12, 24 * (30 + days) + 12
    readings = series(with_jumps(usage(24 * 40, 1), own, own - 24, own - 48, third))
    site.load(readings[:third] + readings[third + 1 :])
    assert (hours(own), 60) in withheld(site)
    site.load([readings[third]])
    assert ((hours(own), 60) in withheld(site)) == is_withheld
    site.assert_equals_rebuild()


def office(count):
    return [3 + n % 3 * 0.3 if 8 <= n % 24 < 18 and n // 24 % 7 < 5 else 0 for n in range(count)]


@pytest.mark.parametrize("stamp", ["start", "end"])
@pytest.mark.slow
def test_a_dial_typed_as_intervals_gives_no_figures_until_it_is_retyped(site, stamp):
    site.points(f"B,M1,PAP,Interval,kWh,{stamp}", "unit,stamp")
    values = [0 if n in (50, 51, 300) else value for n, value in enumerate(dial(office(400), 50_000))]
    site.load([(*point, hours(n + n * 7 % 5 / 360), value) for n, (*point, _, value) in enumerate(series(values))])
    assert (site.values("servicedata_1mo"), fails(site)) == ([], True)
    assert "give it the data_type Acc" in site.cli("check")[1]
    site.points("B,M1,PAP,Acc,kWh", "unit")
    site.run()
    assert (total(site), fails(site)) == (pytest.approx(sum(office(400))), False)
    site.assert_equals_rebuild()


def test_a_max_rate_confirms_values_that_creep_up(site):
    site.points("B,M1,PAP,Interval,kWh", "unit")
    site.load(series(range(100, 150)))
    assert (total(site), fails(site)) == (0, True)
    site.points("B,M1,PAP,Interval,kWh,200", "unit,max_rate")
    site.run()
    assert (total(site), fails(site)) == (sum(range(100, 150)), False)


def test_only_the_stretch_that_creeps_is_withheld_and_it_can_be_repaired(site):
    site.points("B,M1,PAP,Interval,kWh", "unit")
    before, after = [*usage(47), 1], usage(48)
    site.load(series([*before, *range(100, 148), *after]))
    assert withheld(site) == [(hours(47), 49 * 60)]
    assert total(site) == pytest.approx(sum(before) - 1 + sum(after))
    period = "--time", hours(48), "--until", hours(96)
    assert site.cli("repair", "B/M1/PAP", *period, "--usage", 47, "--override", "--reason", "the dial")[0] == 0
    assert (total(site), fails(site)) == (pytest.approx(sum(before) + 47 + sum(after)), False)
    site.assert_equals_rebuild()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_each_delivery_in_any_order_gives_what_a_rebuild_gives(tmp_path, seed):
    pick = random.Random(seed)
    site = Site.create(tmp_path / "site", "Europe/Berlin", pick.choice(["15min", "1h"]))
    site.points(f"B,M1,PAP,Interval,kWh,\nB,M2,PAP,Interval,kWh,{pick.choice(['start', 'end'])}", "unit,stamp")
    count = 24 * 20
    spiky = series(with_jumps(usage(count), *pick.sample(range(count), 3)))
    mixed = series([*usage(100), *dial(office(279), 300), *usage(100)], "M2")
    cuts = [0, *sorted(pick.sample(range(1, count), 7)), count]
    parts = [spiky[begin:end] + mixed[begin:end] for begin, end in pairwise(cuts)]
    if seed % 2:
        pick.shuffle(parts)
    fall = pick.randrange(150, 330)
    for part in (*parts, [(*mixed[fall][:3], 5)], [(*mixed[fall][:3], 0)]):
        site.load(part)
        site.assert_equals_rebuild()
    assert site.column("SELECT DISTINCT meter FROM withheld_usage ORDER BY 1") == ["M1", "M2"]


@pytest.mark.parametrize("grid", ["15min", "1d"])
def test_a_day_that_is_withheld_whole_counts_as_missing_on_any_grid(new_site, grid):
    site = new_site("B,M1,PAP,Interval", grid=grid)
    site.load(series(dial(usage(120))))
    assert site.rows("SELECT count(*), sum(received) FROM reception_1d") == [(6, 0)]
