"""The next file of a layout that has been loaded needs no options."""

import pytest
from exports import at

from meterlake.ingest.arrivals import file_names

MAPPING = ("--time", "Time", "--value", "Reading=E:Acc:kWh")


def export(first, count=48, rate=2, status=lambda n: "ok", footer=""):
    rows = (f"{at(n)},{1000 + rate * n},{status(n)}\n" for n in range(first, first + count))
    return "".join(["Time,Reading,Status\n", *rows, footer])


def totals(site):
    return site.rows("SELECT meter, round(sum(data_value), 6) FROM servicedata_1d GROUP BY 1 ORDER BY 1")


@pytest.fixture
def loaded(site):
    assert site.cli("run", site.write("heat_2024-03-14.csv", export(0)), *MAPPING)[0] == 0
    return site


@pytest.mark.parametrize("is_dropped", [False, True])
@pytest.mark.slow
def test_the_next_file_joins_the_first_and_says_which_mapping_it_took(loaded, is_dropped):
    path = (loaded.drop if is_dropped else loaded.write)("heat_2024-03-16.csv", export(48))
    code, output = loaded.cli("run", *([] if is_dropped else [path]))
    assert code == 0 and "Read like heat_2024-03-14.csv" in output and "--value Reading=E:Acc:kWh" in output
    assert totals(loaded) == [("heat", 190)]
    loaded.assert_equals_rebuild()


def test_a_file_of_another_name_is_asked_about(loaded):
    path = loaded.write("cooling_2024-03-16.csv", export(48, rate=3))
    code, output = loaded.cli("run", path)
    assert code == 1 and "--meter-id heat" in output
    assert loaded.cli("run", path, "--meter-id", "cooling")[0] == 0
    assert loaded.cli("run", loaded.write("cooling_2024-03-18.csv", export(96, rate=3)))[0] == 0
    assert totals(loaded) == [("cooling", 285), ("heat", 94)]


def test_a_file_that_contradicts_its_supposed_meter_is_asked_about(loaded):
    code, output = loaded.cli("run", loaded.write("heat_2024-03-15.csv", export(24, rate=5)))
    assert code == 1 and "has other values at 24 of the 24 times" in output
    assert totals(loaded) == [("heat", 94)]


def test_a_withdrawn_load_is_forgotten(loaded):
    assert loaded.cli("withdraw", "heat_2024-03-14.csv", "--reason", "wrong unit")[0] == 0
    code, output = loaded.cli("run", loaded.write("heat_2024-03-16.csv", export(48)))
    assert code == 1 and "If that is right, run:" in output


def test_a_status_that_the_first_file_lacked_is_heeded_or_asked_about(loaded):
    def with_status(name, first, word):
        return loaded.write(name, export(first, status=lambda n: word if n == first + 5 else "ok"))

    assert loaded.cli("run", with_status("heat_2024-03-16.csv", 48, "estimated"))[0] == 0
    assert loaded.one("SELECT count(*) FROM original WHERE data_flag = 1") == 1
    assert loaded.cli("run", with_status("heat_2024-03-18.csv", 96, "interpolated"))[0] == 0
    assert loaded.one("SELECT count(*) FROM original WHERE data_flag = 1") == 2


def test_an_unknown_status_in_the_next_file_is_asked_about(loaded):
    path = loaded.write("heat_2024-03-16.csv", export(48, status=lambda n: "Z7" if n == 60 else "ok"))
    code, output = loaded.cli("run", path)
    assert code == 1 and "--estimated Z7" in output
    assert loaded.cli("run", path, "--ignore", "Status")[0] == 0
    assert totals(loaded) == [("heat", 190)]


def test_a_remembered_footer_takes_no_readings_from_a_file_without_one(site):
    first = site.write("a_2024-03.csv", export(0, footer="Total,94,\n"))
    assert site.cli("run", first, *MAPPING, "--skip-footer", "1")[0] == 0
    assert site.cli("run", site.write("a_2024-04.csv", export(48)))[0] == 0
    assert totals(site) == [("a", 190)]


def test_a_corrected_multiplier_survives_the_next_file(loaded):
    loaded.points("site,heat,E,Acc,kWh,10", "unit,multiplier")
    assert loaded.cli("run", loaded.write("heat_2024-03-16.csv", export(48)))[0] == 0
    assert totals(loaded) == [("heat", 1900)]


@pytest.mark.parametrize(
    "name",
    ["heat_20240304.csv", "2024-03-04_heat.csv", "heat 04.03.2024.csv", "heat_March_2024.csv", "heat2024年3月.csv"],
)
def test_a_date_is_no_part_of_a_meters_id(name):
    assert file_names.undated(name, []) == "heat.csv"
