"""The work of a small change follows the points that it touches. These tests count the work, and time nothing."""

from collections import Counter

import pytest
from support import csv_text, hours, series

from meterlake.checks import reporting
from meterlake.core.clock import HOUR
from meterlake.frames.calendar import Calendar
from meterlake.frames.selection import Selection
from meterlake.models.session import Session
from meterlake.pipeline import changed_meters, incomplete_days
from meterlake.storage import parquet, table_files
from meterlake.storage.stores import file_cache
from meterlake.storage.tables import ORIGINAL

pytestmark = pytest.mark.slow

METERS = 12
CHECKS = "SELECT COLUMNS(lambda c: c NOT IN ('version', 'checked_at')) FROM checks ORDER BY ALL"


def late(meter, hour, value):
    return csv_text([(meter, "PAP", hours(hour), value)])


def fleet(meters, length=72):
    return [one for meter in range(meters) for one in series(range(100, 100 + 3 * length, 3), f"M{meter:03}")]


def test_a_late_reading_rewrites_one_file_of_each_table_and_decodes_no_files_keys_twice(site, monkeypatch):
    monkeypatch.setattr(table_files, "FIGURE_FILE_ROWS", 1000)
    monkeypatch.setattr(table_files, "OWN_FILE_ROWS", 500)
    monkeypatch.setattr("meterlake.storage.transaction.ALWAYS_MERGE_ROWS", 50)
    site.now = str(hours(72))
    site.load(fleet(100))
    before, encoded, decoded = site.workspace.snapshot().tables, Counter(), Counter()

    def encode(table, rows, calendar, real=parquet.encode):
        encoded[table.name] += len(rows)
        return real(table, rows, calendar)

    def decode(table, *arguments, real=parquet.decode):
        decoded[table.name] += len(rows := real(table, *arguments))
        return rows

    with monkeypatch.context() as patch:
        patch.setattr(parquet, "encode", encode)
        patch.setattr(parquet, "decode", decode)
        assert site.run(site.write("late.csv", late("M050", 30.5, 192))).exit_code == 0
    after = site.workspace.snapshot().tables
    for name in ("servicedata_15min", "servicedata_1h"):
        assert before[name].rows > 7000
        # A point's rows may lie on both sides of the cut between two files.
        assert 0 < len(set(before[name].files) - set(after[name].files)) <= 2
        assert 0 < encoded[name] <= 2000
        assert 0 < decoded[name] <= 2000
    assert decoded["point_settings"] == 100
    site.assert_equals_rebuild()


def with_faults():
    """M000 keeps restarting, M001 lacks half a day, and M002 has a wild hour."""
    sound = [one for one in fleet(METERS) if one[0] > "M002"]
    restarting = series([3 * (hour % 12) + 1 for hour in range(72)], "M000")
    holed = [one for one in series(range(100, 316, 3), "M001") if not hours(28) < one[2] < hours(42)]
    wild = series([100 + 3 * hour + 500 * (hour > 30) for hour in range(72)], "M002")
    return [*sound, *restarting, *holed, *wild]


def test_checks_look_only_at_the_changed_meter_while_others_fail(site, monkeypatch):
    monkeypatch.setattr(changed_meters, "FEW_POINTS", 0.1)
    site.now = str(hours(72))
    site.load(with_faults())
    assert {"completeness", "register_types", "outliers"} <= set(
        site.column("SELECT check_name FROM checks WHERE NOT passed")
    )
    shown = Counter()

    def note(session, name):
        session.bind(["point_settings"])
        shown[name] = max(shown[name], len(session.rows("SELECT meter FROM point_settings")))

    def run(session, check, days, blocking, on_shards=None, real=reporting.run):
        if check.header.get("scope") == "point" and not reporting.has_nothing_to_check(session, check):
            note(session, check.name)
        return real(session, check, days, blocking, on_shards)

    def shortfalls(session, days, real=incomplete_days._shortfalls):
        note(session, "shortfalls")
        return real(session, days)

    monkeypatch.setattr(reporting, "run", run)
    monkeypatch.setattr(incomplete_days, "_shortfalls", shortfalls)
    site.run(site.write("late.csv", late("M007", 30.5, 192)))
    assert shown.keys() >= {"completeness", "outliers", "dead_meters", "shortfalls"}
    assert set(shown.values()) == {1}


def test_failing_checks_of_a_few_meters_give_the_results_of_all(new_site, monkeypatch):
    deliveries = [
        csv_text(with_faults()),
        late("M007", 30.5, 192),
        late("M001", 35, 205),
        late("M002", 50.5, 752),
        csv_text([one for one in series(range(100, 316, 3), "M001") if hours(28) < one[2] < hours(42)]),
        csv_text(series([3 * (hour % 12) + 1 for hour in range(72)], "M008")),
        csv_text(series([100 + 3 * hour + 900 * (hour > 33) for hour in range(72)], "M009")),
        csv_text(series(range(100, 316, 3), "M002")),
        csv_text(series(range(100, 316, 3), "M000")),
    ]
    sites, seen = {0: new_site(), 0.1: new_site()}, set()
    for step, text in enumerate(deliveries):
        found = []
        for share, site in sites.items():
            monkeypatch.setattr(changed_meters, "FEW_POINTS", share)
            site.now = str(hours(72) + (hours(1) - hours(0)) * step / 60)
            result = site.run(site.write(f"{step}.csv", text))
            found.append(
                (result.exit_code, result.checks, site.rows(CHECKS), site.rows("FROM incomplete_days ORDER BY ALL"))
            )
        assert found[0] == found[1]
        seen.add(tuple(site.rows("SELECT check_name, meters FROM checks WHERE NOT passed ORDER BY ALL")))
    assert len(seen) >= 5


@pytest.mark.parametrize(
    ("funcid", "listed", "is_possible"), [("PAP", False, True), ("PAP", True, False), ("WATER", False, False)]
)
def test_strays_are_looked_for_only_among_unlisted_points_beside_busier_ones(
    site, monkeypatch, funcid, listed, is_possible
):
    site.points("\n".join([",,PAP,Acc", ",,WATER,Acc", *[f"B,rare,{funcid},Acc"] * listed]))
    bound = []

    def bind(session, names, *arguments, real=Session.bind):
        bound.extend(names := list(names))
        real(session, names, *arguments)

    monkeypatch.setattr(Session, "bind", bind)
    site.load(fleet(2) + series([5, 9], "rare", funcid))
    assert ("strays" in bound) == is_possible


def test_the_past_of_a_few_points_is_decoded_once_however_far_back_it_is_read(site, monkeypatch):
    monkeypatch.setattr(table_files, "_MANY_ROWS", 10)
    site.load(fleet(METERS))
    stored = site.workspace.snapshot().tables[ORIGINAL.name].files
    files = table_files.TableFiles(site.workspace.lake.store, ORIGINAL, Calendar("UTC"), stored)
    every, decodes = files.read(), []
    file_cache.forget()
    monkeypatch.setattr(parquet, "decode", lambda *given, real=parquet.decode: decodes.append(1) or real(*given))
    for codes, back, count in (([3, 7], 2, 1), ([3, 7], 30, 1), ([7], 99, 1), ([3, 8], 30, 2)):
        wanted = Selection.of(every.keys, codes, every.time.max() - back * HOUR)
        found, expected = files.read(wanted, ["data"]), every.within(wanted)
        assert (found.code.tolist(), found["data"].tolist()) == (expected.code.tolist(), expected["data"].tolist())
        assert len(decodes) == count
    file_cache.forget()


def test_other_days_are_checked_for_outliers_only_if_a_daily_total_has_moved(site, monkeypatch):
    monkeypatch.setattr(changed_meters, "FEW_POINTS", 0.5)
    site.now = str(hours(120))
    site.load(fleet(2, 120))

    def days_checked(name, hour, value):
        return sum(one.check == "outliers" for one in site.run(site.write(name, late("M001", hour, value))).checks)

    assert days_checked("within a day.csv", 60.5, 282) == 1
    assert days_checked("at midnight.csv", 48, 245) == 5
