"""The work of a restore, a repair and an overlap follows what they change. It is counted here, and never timed."""

import numpy as np
import pytest
from support import assert_same_figures, hours, series

from meterlake.core.clock import DAY
from meterlake.fjd import estimates, similar_days
from meterlake.fjd.overlaps import evidence, lengths
from meterlake.ingest import batch
from meterlake.operations.repairs import Repair
from meterlake.pipeline.build import Build
from meterlake.storage.table_files import TableFiles

pytestmark = pytest.mark.slow


@pytest.fixture
def calls(monkeypatch):
    """Gives a list that gains the arguments of each further call of a function."""

    def watch(owner, name):
        seen, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **named: (seen.append(given), function(*given, **named))[1])
        return seen

    return watch


def move_lake_aside(site):
    return (site.folder / "lake").rename(site.folder / "old")


def test_a_restore_of_many_batches_builds_once_and_publishes_nothing_if_it_is_cut_off(site, monkeypatch, calls):
    for day in range(3):
        site.load(series(range(24 * day, 24 * day + 26), start=hours(24 * day)) + series([1, 2], f"N{day}"))
    before, ledger = site.figures(), "SELECT delivery_id, rows_accepted, rows_duplicate FROM deliveries ORDER BY ALL"
    counts, old = site.rows(ledger), move_lake_aside(site)
    monkeypatch.setattr(batch, "FULL_FILES", 1)
    with monkeypatch.context() as cut_off:
        cut_off.setattr(Build, "run", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            site.project.restore(old)
    assert site.workspace.lake.snapshot().version == 0
    builds = calls(Build, "run")
    result = site.project.restore(old)
    assert (result.exit_code, len(builds), len(result.deliveries), len(result.new_points)) == (0, 1, 3, 4)
    assert (site.rows(ledger), site.rows("FROM restatements")) == (counts, [])
    assert_same_figures(site.figures(), before)


def test_a_swap_record_that_later_readings_contradicted_is_restored(site):
    site.points("B,M1,PAP,Acc")
    swap = f"B,M1,PAP,{hours(2.5)},5001.25,11"
    site.write("registry/swaps.csv", f"building,meter,funcid,time,old_final,new_initial\n{swap}")
    site.run()
    site.load(series([5000, 5001, 5002, 712, 713, 714]))
    before = site.figures()
    result = site.project.restore(move_lake_aside(site))
    assert (result.problems, "swap_records" in [outcome.check for outcome in result.failed]) == ([], True)
    assert_same_figures(site.figures(), before)


def test_many_repairs_read_the_lake_as_often_as_a_few_and_each_gets_its_own_note(new_site, calls):
    site, meters = new_site("*,*,PAP,Interval"), [f"M{number:02}" for number in range(22)]
    site.load([one for meter in meters for one in series([1] * 30 + [None] + [1] * 17, meter)])
    reads = calls(TableFiles, "read")

    def repair(chosen):
        reads.clear()
        made = [
            Repair(f"{meter}/PAP", kind, hours(begin), value, until=hours(begin + 1))
            for meter in chosen
            for kind, begin, value in (
                ("estimate", 30, None),
                ("usage", 2, 5),
                ("estimate", 3, None),
                ("usage", 50, 5),
                ("set_aside", 60, None),
                ("set_aside", 40, None),
            )
        ]
        notes = site.project.repair(made, reason="test").notes
        whys = "the sound readings there stand", "nothing is missing", "there is no reading"
        expected = [(meter, why) for meter in chosen for why in whys]
        assert all(meter in note and why in note for note, (meter, why) in zip(notes, expected, strict=True))
        return len(reads)

    few = repair(meters[:2])
    assert repair(meters[2:]) < few + 20


def test_an_estimate_reads_further_than_the_recent_days_only_where_those_are_too_few(new_site, calls):
    site, hole = new_site("*,*,PAP,Interval", grid="1h"), [None] * 24
    long, new = [2] * 24 * 60 + hole + [3] * 24 * 20, [2] * 12 + hole[:6] + [2] * 6 + [4] * 24 * 20
    site.load(series(long, "LONG") + series(new, "NEW", start=hours(24 * 60)))
    asked = calls(estimates, "_measured")
    site.project.repair(Repair(None, "estimate", hours(24 * 60), until=hours(24 * 61)), reason="outage")
    days = [
        (windows.keys[code].as_py().split("\x1f")[1], int(length // DAY))
        for *_, windows in asked
        for code, length in zip(windows.code, windows.end - windows.begin, strict=True)
    ]
    assert days == [("LONG", 30), ("NEW", 30), ("NEW", 115)]
    filled = site.rows("SELECT meter, data_value > 47.9 FROM servicedata_1d WHERE data_flag = 1 ORDER BY meter")
    assert filled == [("LONG", True), ("NEW", True)]
    site.assert_equals_rebuild()


@pytest.mark.parametrize("slots", [1, 24])
def test_days_that_are_estimated_together_come_out_exactly_as_each_does_alone(slots):
    chance = np.random.default_rng(slots)
    code, day = np.nonzero(chance.random((6, 130)) < np.linspace(0.05, 1, 6)[:, None])
    rates = 0.1 + chance.random((len(code), slots)) * (code % 2)[:, None] + (5 * (day % 7 == 2) * (code > 3))[:, None]
    rates[chance.random(rates.shape) < 0.15] = np.nan
    history, today = similar_days.History(code, day, rates), np.flatnonzero(np.isnan(rates).any(axis=1))
    missing = np.isnan(rates[today]).astype(np.int32)
    together = similar_days.estimate(history, today, missing)
    for at in range(len(today)):
        for alone, among_all in zip(similar_days.estimate(history, today[[at]], missing[[at]]), together, strict=True):
            np.testing.assert_array_equal(alone[0], among_all[at])


@pytest.mark.parametrize("rivals_at_once", [7, 500_000])
def test_a_day_of_overlaps_is_judged_from_the_hours_around_it(new_site, monkeypatch, calls, rivals_at_once):
    monkeypatch.setattr(evidence, "_RIVALS_AT_ONCE", rivals_at_once)
    site, meters = new_site("*,*,PAP,Interval"), ["A", "B", "C"]
    site.load([one for meter in meters for one in series([1] * 96 * 12, meter, step=900)])
    site.now = "2024-06-02"
    measured = calls(lengths, "measure")
    site.load([one for meter in meters for one in series([4.5] * 24, meter, start=hours(24 * 6))])
    assert sum(len(readings) for readings, *_ in measured) < len(meters) * 96 * 5
    assert site.column("SELECT sum(data_value) FROM servicedata_1d GROUP BY meter") == [96 * 12 + 12] * 3
    site.assert_equals_rebuild()
