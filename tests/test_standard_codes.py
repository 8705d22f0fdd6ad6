"""The codes of MSCONS and Green Button that decide whether a value is usage, a dial, a part or nothing at all."""

import random

import pytest
from standard_files import DAY, HOUR, channel, feed, interchange, profile

from meterlake.ingest.arrivals import identify

pytestmark = pytest.mark.slow


def totals(site):
    return dict(site.rows("SELECT funcid, round(sum(data_value), 6) FROM servicedata_1d GROUP BY 1"))


def message(code, *quantities):
    return ["LOC+172+A", *profile(code.replace(":", "?:"), *quantities)]


def restore(site):
    result = site.project.restore((site.folder / "lake").rename(site.folder / "old-lake"))
    assert not result.problems


DIAL = [f"220:{500_000 + 10 * hour}" for hour in range(24)]
TEST = interchange(message("1-1:1.29.0", *["220:999"] * 4), application="TL++++1")
TIMES_OF_USE = feed(*channel(1, 1, [(0, 100_000 * n, {"tou": n}) for n in (1, 2, 3)], length=29 * DAY, uom=72))


def test_gas_profiles_are_dials_or_usage_as_their_codes_say(site):
    channels = {
        "7-1:99.23.2": DIAL,
        "7-1:99.21.0": ["220:500000"] * 24,
        "7-1:99.63.0": [f"{one}:KGM" for one in DIAL],
        "7-1:99.23.17": ["220:10"] * 24,
        "7-1:99.21.15": [f"220:{hour}" for hour in range(24)],
    }
    assert not site.run(site.write("a.txt", interchange(*(message(c, *q) for c, q in channels.items())))).rejected
    assert totals(site) == dict(zip(channels, (230, 0, 230, 240, 276), strict=True))
    assert site.column("SELECT unit FROM points WHERE funcid = '7-1:99.63.0'") == ["kg"]


def test_a_test_interchange_changes_no_reading(site):
    site.run(site.write("real.txt", interchange(message("1-1:1.29.0", *["220:10"] * 4))))
    (entry,) = site.run(site.write("test.txt", TEST)).rejected
    assert "marks it as a test" in entry["reason"]
    assert site.project.replay("test.txt", accept=True).rejected
    assert totals(site) == {"1-1:1.29.0": 40}


def test_a_missing_value_is_never_zero(site):
    site.run(site.write("a.txt", interchange(message("1-1:1.29.0", "220:10", "Z30:0", "Z30", "220:10"))))
    assert site.column("SELECT data FROM original") == [10, 10]
    assert site.column("SELECT reason FROM quarantine") == ["no_value"] * 2


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("QTY+220:2'", "", "UNT declares 12 segments, and there are 11"),
        ("UNZ+1", "UNZ+2", "UNZ declares 2 messages or groups, and there are 1"),
    ],
)
def test_a_wrong_count_is_refused_until_it_is_accepted(site, right, wrong, cause):
    whole = interchange(message("1-1:1.29.0", "220:1", "220:2"))
    (entry,) = site.run(site.write("a.txt", whole.replace(right, wrong))).rejected
    assert cause in entry["reason"] and "--accept" in entry["reason"]
    assert totals(site) == {}
    site.project.replay("a.txt", accept=True)
    accepted = totals(site)
    assert accepted == {"1-1:1.29.0": 3 if wrong else 1}
    restore(site)
    assert (totals(site), site.column("SELECT count_waived FROM deliveries")) == (accepted, [True])


def test_a_bill_has_a_point_for_each_time_of_use(site):
    site.run(site.write("a.xml", TIMES_OF_USE))
    assert totals(site) == {"delivered_kWh_tou1": 100, "delivered_kWh_tou2": 200, "delivered_kWh_tou3": 300}


def test_price_codes_on_hours_days_and_dials(site):
    generator = random.Random(1)
    hours = [
        (hour, generator.randrange(1, 900), {"tou": 1 + hour // 6, "consumptionTier": tier})
        for hour in range(24)
        for tier in range(1, generator.choice((2, 2, 3)))
    ]
    days = [(0, 1000, {"cpp": 1}), (0, 2000, {"cpp": 2}), (1, 4000, {"cpp": 2})]
    dials = [(hour, 1000 * tou * hour, {"tou": tou}) for hour in range(3) for tou in (1, 2)]
    one_dial = [(hour, 1000 * hour, {"tou": 1 + hour % 2}) for hour in range(6)]
    entries = (
        *channel(1, 1, hours, length=HOUR, uom=72),
        *channel(1, 2, days, length=DAY, uom=72, flowDirection=19),
        *channel(1, 3, dials, uom=72, accumulationBehaviour=1),
        *channel(1, 4, one_dial, uom=73, accumulationBehaviour=1),
    )
    assert not site.run(site.write("a.xml", feed(*entries))).rejected
    assert totals(site) == {
        "delivered_kWh": sum(value for _, value, _ in hours) / 1000,
        "received_kWh_cpp1": 1,
        "received_kWh_cpp2": 6,
        "delivered_kWh_tou1_register": 2,
        "delivered_kWh_tou2_register": 4,
        "delivered_kvarh_register": 5,
    }


def test_what_the_first_rules_loaded_is_read_as_it_was_until_it_is_withdrawn(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(identify, "READ_RULES", None)
        site.run(site.write("gas.txt", interchange(message("7-1:99.23.2", *DIAL))), site.write("test.txt", TEST))
    before = {"7-1:99.23.2": 12_002_760, "1-1:1.29.0": 3996}
    assert totals(site) == before
    site.project.replay("gas.txt")
    restore(site)
    assert totals(site) == before
    site.project.withdraw("gas.txt", reason="read as usage")
    site.points("*,*,PAP,Acc")
    site.project.replay("gas.txt")
    assert totals(site)["7-1:99.23.2"] == 230
