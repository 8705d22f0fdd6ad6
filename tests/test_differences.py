"""Comparing two snapshots row by row."""

import datetime as dt
import math
import random
from collections import Counter
from decimal import Decimal

import pytest

from meterlake.core.clock import DAY, to_instant
from meterlake.core.differences import TableDifference
from meterlake.frames import work_units
from meterlake.frames.work_units import OneWorker
from meterlake.query import differences
from meterlake.storage.log import Snapshot
from meterlake.storage.schema import Column, Table
from meterlake.storage.state import LakeState
from meterlake.storage.stores.object_store import FolderStore
from meterlake.storage.transaction import Transaction

ZONE = "Asia/Shanghai"
FIRST = to_instant("2024-03-30", ZONE)
EMPTY = Snapshot(state=LakeState(timezone=ZONE))


def keyed(**columns):
    described = tuple(Column(*column) for column in columns.items())
    return Table("t", "", (Column("meter", "text"),), Column("at", "timestamp"), described, "month")


def keyless(**columns):
    return Table("t", "", (), None, tuple(Column(*column) for column in columns.items()))


def written(store, table, *batches, base=EMPTY):
    """A snapshot with these further rows. A keyed table's rows start with a meter and a number of days."""
    transaction = Transaction(store, base, ZONE, OneWorker())
    transaction.declare(table)
    for rows in batches:
        records = [dict(zip((column.name for column in table.stored), row, strict=False)) for row in rows]
        transaction.insert(table, [row | {"at": FIRST + row["at"] * DAY} if table.time else row for row in records])
    return transaction.snapshot()


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path)


@pytest.fixture
def compared(store):
    def compare(table, old, new, new_table=None, largest=3):
        before, after = written(store, table, old), written(store, new_table or table, new)
        return differences.between(store, before, after, largest=largest).get("t", TableDifference())

    return compare


def counts(difference):
    return difference.added, difference.removed, difference.changed


def test_rows_are_matched_by_key_and_time(compared):
    old = [("A", 0, 1.0), ("A", 1, 2.0), ("B", 1, 5.0), ("B", 3, 7.0)]
    found = compared(keyed(kwh="double"), old, [("A", 0, 1.0), ("A", 1, 2000.0), ("B", 3, 7.0), ("C", 4, 9.0)])
    assert counts(found) == (1, 1, 1)
    assert found.days == [dt.date(2024, 3, 31), dt.date(2024, 4, 3)]
    (change,) = found.columns["kwh"].largest
    assert (change.key, str(change.time)) == ("A", "2024-03-31 00:00:00+08:00")
    assert (change.old, change.new, change.ratio) == (2, 2000, 1000)
    assert [(row["meter"], row["kwh"]) for row in (*found.first_added, *found.first_removed)] == [("C", 9), ("B", 5)]


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        (0.1 + 0.2, 0.3, 0),
        (1e-17, 0.0, 0),
        (1.0, 1.000001, 1),
        (math.nan, math.nan, 0),
        (math.nan, None, 1),
        (None, None, 0),
        (None, 0.0, 1),
        (math.inf, math.inf, 0),
        (1.0, math.inf, 1),
    ],
)
def test_rounding_is_no_change_but_a_missing_value_is(compared, old, new, changed):
    assert counts(compared(keyed(kwh="double"), [("A", 0, old)], [("A", 0, new)])) == (0, 0, changed)
    both = compared(keyless(kwh="double"), [(old,), (5.0,)], [(5.0,), (new,)])
    assert counts(both) == (changed, changed, 0)


def test_a_cent_and_the_last_digit_of_a_whole_number_are_changes(compared):
    old, new = ("A", 0, Decimal("9000000000000.01"), 2**62), ("A", 0, Decimal("9000000000000.02"), 2**62 + 1)
    assert compared(keyed(amount="money", count="long"), [old], [new]).columns.keys() == {"amount", "count"}


def test_rows_that_share_key_and_time_are_told_apart_by_their_labels(compared):
    old = [("A", 0, "peak", 1.0), ("A", 0, "flat", 2.0), ("A", 0, "night", 3.0)]
    new = [("A", 0, "night", 3.0), ("A", 0, "peak", 10.0), ("A", 0, "sharp", 2.0)]
    found = compared(keyed(band="text", kwh="double"), old, new)
    assert counts(found) == (1, 1, 1)
    assert [(one.key, one.ratio) for one in found.columns["kwh"].largest] == [("A/peak", 10)]


def test_a_table_without_a_key_is_a_multiset(compared):
    found = compared(keyless(name="text", kwh="double"), [("A", 1.0), ("A", 1.0), ("B", 2.0)], [("B", 2e3), ("A", 1.0)])
    assert (counts(found), found.days) == ((1, 2, 0), [])
    assert [(one.key, one.ratio) for one in found.columns["kwh"].largest] == [("B", 1000)]


def test_only_the_columns_that_both_versions_have_are_compared(compared):
    old, new = keyed(n="long", code="long", gone="text"), keyed(n="double", code="text", fresh="date")
    found = compared(
        old, [("A", 0, 1, 7, "x"), ("B", 0, 2, 7, "x")], [("A", 0, 1.0, "7", None), ("B", 0, 2.5, "7", None)], new
    )
    assert (counts(found), list(found.columns)) == ((0, 0, 1), ["n"])
    assert (found.columns_added, found.columns_removed) == (["fresh"], ["gone"])
    assert found.columns_retyped == {"n": ("BIGINT", "DOUBLE"), "code": ("BIGINT", "VARCHAR")}


def test_another_key_replaces_every_row(compared):
    found = compared(keyless(kwh="double"), [(1.0,)], [("A", 0, 1.0), ("A", 1, 1.0)], keyed(kwh="double"))
    assert (counts(found), found.has_other_key) == ((2, 1, 0), True)


def test_a_small_meter_that_moves_a_thousandfold_is_listed_beside_larger_changes(compared):
    old = [(f"M{number}", 0, 1000.0 * number) for number in range(1, 6)]
    new = [(meter, day, kwh * 1.1) for meter, day, kwh in old]
    found = compared(keyed(kwh="double"), [*old, ("S", 9, 0.001)], [*new, ("S", 9, 1.0)], largest=2)
    assert [change.key for change in found.columns["kwh"].largest] == ["M5", "M4", "S"]


def test_only_the_files_that_differ_are_read(store):
    table = keyed(kwh="double")
    before = written(store, table, [("A", 0, 1.0)])
    after = written(store, table, [("A", 40, 2.0)], base=before)
    store.remove(before.tables["t"].files[0].path)
    assert counts(differences.between(store, before, after)["t"]) == (1, 0, 0)
    assert differences.between(store, before, after, ["other"]) == {}
    assert differences.between(store, EMPTY, written(store, table))["t"].is_new


@pytest.mark.parametrize("seed", range(8))
def test_counts_are_right_however_the_rows_are_cut_into_files_and_pieces(store, seed, monkeypatch):
    monkeypatch.setattr(work_units, "UNIT_ROWS", 20)
    monkeypatch.setattr(work_units, "SHARED_ROWS", 1)
    rng, table = random.Random(seed), keyed(band="text", kwh="double")
    places = [(f"M{meter}", day, band) for meter in range(9) for day in range(6) for band in ("peak", "flat")]
    old, new = ({place: rng.choice([1.0, 1.0, 2.0, None]) for place in places if rng.random() < 0.9} for _ in "ab")
    # A lone row that gives way to another of its key and time counts as changed, so each place keeps a second row.
    steady = [(meter, day, "steady", 1.0) for meter, day, band in places if band == "peak"]
    before, after = (
        written(store, table, rng.sample(rows, len(rows)))
        for rows in ([*steady, *((*place, kwh) for place, kwh in side.items())] for side in (old, new))
    )
    found = differences.between(store, before, after)["t"]
    kinds = Counter(
        "added" if place not in old else "removed" if place not in new else "changed"
        for place in places
        if old.get(place, "absent") != new.get(place, "absent")
    )
    assert counts(found) == (kinds["added"], kinds["removed"], kinds["changed"])
