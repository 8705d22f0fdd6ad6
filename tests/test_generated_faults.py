"""Mixed faults, cycles, scales and loads, against their known truth."""

import generated
import pytest

from meterlake.fjd import kernels

pytestmark = pytest.mark.slow


def wrong_totals(site, registers):
    site.write("registry/swaps.csv", generated.swaps_csv(registers))
    site.load([reading for one in registers for reading in one.readings])
    booked = dict(site.rows("SELECT meter, sum(data_value) FROM servicedata_1mo GROUP BY 1"))
    guesses = {
        row[0]: row[1:]
        for row in site.rows("SELECT meter, count(*), sum(amount) FROM events WHERE estimated GROUP BY 1")
    }
    wrong = []
    for one in registers:
        count, guessed = guesses.get(one.meter, (0, 0))
        if count != one.unknowable or booked[one.meter] - guessed != pytest.approx(one.total, rel=1e-7, abs=1e-4):
            wrong.append((one.meter, one.kind, one.faults, one.total, booked[one.meter] - guessed, count))
    return wrong


@pytest.mark.parametrize("first_seed", [0, 1000])
def test_usage_equals_the_truth(new_site, first_seed):
    site = new_site(timezone="UTC", grid="1d")
    assert wrong_totals(site, [generated.register(first_seed + seed) for seed in range(300)]) == []
    assert site.one("SELECT min(data_value) FROM servicedata_1d") >= 0


def test_compiled_rules_give_what_interpreted_ones_do(new_site, monkeypatch):
    registers = [generated.register(seed, cycles=(900, 3600)) for seed in range(5000, 5150)]
    sites = new_site(timezone="UTC"), new_site(timezone="UTC")
    for site, threshold in zip(sites, (10**9, 0), strict=True):
        monkeypatch.setattr(kernels, "COMPILE_AFTER", threshold)
        assert wrong_totals(site, registers) == []
    for table in ("fjd_verdicts", "servicedata_1h"):
        assert sites[0].rows(f"FROM {table} ORDER BY ALL") == sites[1].rows(f"FROM {table} ORDER BY ALL")
