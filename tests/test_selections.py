"""Selections and sorted rows against plain sets of (key, instant)."""

import random
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from meterlake.frames import work_units
from meterlake.frames.calendar import Calendar
from meterlake.frames.compare import differing
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection

KEYS, END = "abcd", 40
DAY = 86_400_000_000


def some_windows(rng):
    windows = [(rng.choice(KEYS), rng.randrange(END), rng.randrange(12)) for _ in range(rng.randrange(9))]
    begins, lengths = (np.array([window[at] for window in windows], np.int64) for at in (1, 2))
    covered = {(key, begin + step) for key, begin, length in windows for step in range(length)}
    return Selection.whole([key for key, _, _ in windows], begins, begins + lengths), covered


def instants(selection):
    """Also asserts that the windows are in order and apart."""
    windows = list(zip(selection.keys.take(selection.code).to_pylist(), selection.begin, selection.end, strict=True))
    for (key, _, end), (next_key, next_begin, _) in pairwise(windows):
        assert (key, end) < (next_key, next_begin)
    return {(key, time) for key, begin, end in windows for time in range(begin, end)}


def some_rows(rng):
    held = sorted({(rng.choice(KEYS), rng.randrange(END)) for _ in range(rng.randrange(1, 120))})
    keys = Selection.whole(KEYS).keys
    code, time = [KEYS.index(key) for key, _ in held], [time for _, time in held]
    return Rows.of(keys, code, time, value=np.array(time) % 3), set(held)


def pairs(rows):
    return list(zip(rows.joined_keys().to_pylist(), rows.time.tolist(), strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_selections_combine_as_sets_do(seed):
    rng = random.Random(seed)
    for _ in range(60):
        (left, left_set), (right, right_set) = some_windows(rng), some_windows(rng)
        assert instants(left) == left_set
        assert instants(left | right) == left_set | right_set
        assert instants(left & right) == left_set & right_set
        assert instants(left - right) == left_set - right_set
        assert instants(left.clip(10, 20)) == {(key, time) for key, time in left_set if 10 <= time < 20}
        assert instants(left.pad(2, 1)) == {(key, time + step) for key, time in left_set for step in range(-2, 2)}


@pytest.mark.parametrize("seed", range(4))
def test_rows_are_cut_merged_and_compared_as_sets_are(seed):
    rng = random.Random(seed)
    for _ in range(60):
        (rows, held), (other, other_held), (selection, covered) = some_rows(rng), some_rows(rng), some_windows(rng)
        assert pairs(rows.within(selection)) == sorted(held & covered)
        assert pairs(rows.outside(selection)) == sorted(held - covered)
        assert pairs(Rows.merge([rows, other])) == sorted([*held, *other_held])
        assert pairs(differing(rows, other, ["value"])) == sorted(held ^ other_held)


def test_units_of_work_cover_a_selection_once(monkeypatch):
    monkeypatch.setattr(work_units, "UNIT_ROWS", 50)
    monkeypatch.setattr(work_units, "SHARED_ROWS", 10)
    whole = Selection.whole(KEYS, 3 * DAY + 5, 90 * DAY)
    units = [unit for run in work_units.plan(whole, Calendar("Europe/Berlin"), 2, DAY) for unit in run]
    assert len(units) > 4
    assert sum((unit.end - unit.begin).sum() for unit in units) == (whole.end - whole.begin).sum()
    assert not len(whole - Selection.union(units))


@pytest.mark.parametrize(("platform", "scale"), [("darwin", 1), ("linux", 1024)])
def test_peak_memory_is_in_bytes_on_each_system(monkeypatch, platform, scale):
    monkeypatch.setattr(work_units.sys, "platform", platform)
    monkeypatch.setattr(work_units.resource, "getrusage", lambda _: SimpleNamespace(ru_maxrss=7))
    assert work_units.peak_memory() == 7 * scale
