"""Every line of a file is a header, a row, or counted as passed over; and no usage is lost to a clock."""

import datetime as dt
import random
import shlex
import subprocess

import pytest
from exports import at

from meterlake.core.commands import offer

USAGE = ("--time", "1", "--value", "2=:Interval:kWh")


def run(site, lines, *options):
    return site.cli("run", site.write("a.csv", "\n".join(lines) + "\n"), *(options or USAGE))


def total(site):
    return site.totals(grids=["1d"])[0]


@pytest.mark.parametrize("seed", range(5))
def test_the_ledger_accounts_for_every_line(site, seed):
    chance = random.Random(seed)
    titles = [f"Report {'x' * n}" for n in range(chance.randrange(4))]
    rows = [chance.choice([f"{at(n)},2"] * 9 + [f"{at(n)},", f"{at(n)},x", "soon,2"]) for n in range(1, 60)]
    assert run(site, [*titles, "t,v", f"{at(0)},2", *rows, "Total,9"], *USAGE, "--skip-footer", "1")[0] == 0
    counted = site.one("SELECT rows_read + rows_skipped + lines_passed_over FROM deliveries")
    assert counted == len(titles) + len(rows) + 2


@pytest.mark.parametrize("readable", [0, 5])
def test_a_file_most_of_whose_times_cannot_be_read_is_rejected(site, readable):
    rows = [f"{at(n) if n < readable else f'shift {chr(65 + n)}'},{n}" for n in range(20)]
    code, output = run(site, ["Site export", "", "Stamp,Value", *rows])
    assert code == 1 and "be read" in output and "shift" in output
    assert site.column("SELECT status FROM deliveries") == ["rejected"]


@pytest.mark.parametrize("rows", [[], [f"{at(n)}," for n in range(9)], [f"{at(0)},1"] * 9])
def test_empty_values_repeats_and_a_bare_header_are_not_unreadable(site, rows):
    assert run(site, ["t,v", *rows], "--time", "t", "--value", "v=:Interval:kWh")[0] == 0


def test_a_short_row_among_full_ones_is_quarantined(site):
    assert run(site, ["t,v,unit", *(f"{at(n)},{'12' if n == 20 else '1234.5,kWh'}" for n in range(48))])[0] == 0
    assert site.rows("SELECT line, reason FROM quarantine") == [(22, "field_count")]
    assert total(site) == 47 * 1234.5


def test_rows_that_often_leave_off_their_last_cell_are_whole(site):
    assert run(site, ["t,v,note", *(f"{at(n)},2{',checked' * (n % 2)}" for n in range(48))])[0] == 0
    assert total(site) == 96


@pytest.mark.parametrize(
    "spelling",
    ["'%F %T'", "%d-%b-%y %I:%M:%S %p CST", "%F %T Asia/Shanghai", "%Y%m%d%H%M+0800", "%Y%m%dT%H%M%S+08:00"],
)
def test_zone_names_quotes_and_compact_offsets_give_the_same_day(site, spelling):
    assert run(site, ["t,v", *(f"{at(n, spelling=spelling)},2" for n in range(24))])[0] == 0
    assert site.rows("SELECT day, data_value FROM servicedata_1d") == [(dt.date(2024, 3, 14), 48)]


def test_a_date_whose_midnight_is_skipped_keeps_its_usage(new_site):
    site = new_site(timezone="America/Santiago")
    assert run(site, ["t,v", *(f"2023-09-{day:02},10" for day in range(1, 8))])[0] == 0
    assert total(site) == pytest.approx(70)


def test_an_hour_that_occurs_twice_and_is_given_once_is_kept_as_an_estimate(new_site):
    site = new_site(timezone="Europe/Berlin")
    assert run(site, ["t,v", *(f"{at(n, 15, start=dt.datetime(2023, 10, 28))},1" for n in range(288))])[0] == 0
    assert total(site) == pytest.approx(288)
    assert site.one("SELECT count(*) FROM original WHERE data_flag = 1") == 4


def test_usage_in_an_hour_that_the_clocks_skip_rejects_the_file(new_site):
    site = new_site(timezone="Europe/Berlin")
    code, output = run(site, ["t,v", *(f"{at(n, 15, start=dt.datetime(2023, 3, 26))},1" for n in range(96))])
    assert code == 1 and "Etc/GMT-1" in output
    assert site.cli("replay", "a.csv", "--timezone", "Etc/GMT-1")[0] == 0
    assert total(site) == pytest.approx(96)


@pytest.mark.parametrize("word", ["AHU$12", "-1F", "it's", "a b;c", "楼 1", "`x`*"])
def test_an_offered_command_passes_through_a_shell_unchanged(word):
    command = offer("rename", word)
    printed = subprocess.run(["bash", "-c", f"printf '%s\\n' {command}"], capture_output=True, text=True, check=True)
    assert printed.stdout.splitlines() == shlex.split(command) == ["meterlake", "rename", word]


def quarter_hours(*hours):
    return [f"{hour:02}:{minute:02}" for hour in hours for minute in (0, 15, 30, 45)]


def test_end_stamps_may_repeat_the_time_at_which_the_clocks_go_back(new_site):
    site = new_site(timezone="Europe/Berlin")
    clocks = [*quarter_hours(0, 1, 2)[1:], "03:00", *quarter_hours(2, 3, 4)[1:]]
    assert (
        run(site, ["t,v", *(f"2023-10-29 {one},{n}" for n, one in enumerate(clocks))], *USAGE, "--stamp", "end")[0] == 0
    )
    assert site.values("servicedata_15min") == list(range(len(clocks)))


def test_the_skipped_hour_may_be_padded_with_zeros_after_its_first_stamp(new_site):
    site = new_site(timezone="Europe/Berlin")
    rows = (f"2023-03-26 {one},{0 if '02:00' < one <= '03:00' else 5}" for one in quarter_hours(0, 1, 2, 3, 4)[1:])
    assert run(site, ["t,v", *rows], *USAGE, "--stamp", "end")[0] == 0
    assert site.values("servicedata_15min") == [5] * 15


@pytest.mark.parametrize(("day", "hours"), [("2023-03-26", [1, *range(3, 25)]), ("2023-10-29", [1, 2, *range(2, 25)])])
@pytest.mark.slow
def test_numbered_hours_may_go_by_the_clock(new_site, day, hours):
    site = new_site(timezone="Europe/Madrid", grid="1h")
    options = "--time", "1", "--period", "2", "--period-length", "1h", "--value", "3=:Interval:kWh"
    assert run(site, ["day,hour,v", *(f"{day},{hour},{n}" for n, hour in enumerate(hours))], *options)[0] == 0
    assert site.values("servicedata_1h") == list(range(len(hours)))
