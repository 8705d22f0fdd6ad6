"""The model of a dial on lists of values, with no lake."""

import ast
import inspect
import itertools
import random
import re
from pathlib import Path

import numpy as np
import pytest

from meterlake.core.clock import HOUR
from meterlake.fjd import kernels
from meterlake.fjd.dials import accounts, costs, pace, readings, stories, suspects
from meterlake.fjd.dials.example import verdicts_on

CASES = {
    "steady": ([500, 510, 520, 530], {}, ""),
    "one reading": ([500], {}, ""),
    "false zero": ([500, 510, 0, 530], {}, "GLITCH at 2"),
    "spike": ([500, 510, 7000, 530, 540], {}, "GLITCH at 2"),
    "dip": ([500, 510, 52, 530, 540], {}, "GLITCH at 2"),
    "pinned low": ([500, 510, 520, 515, 530], {"pinned": [3]}, "GLITCH at 2"),
    "newest zeros": ([500, 510, 0, 0], {}, "PENDING at 2, PENDING at 3"),
    "binary rollover": ([65510, 65520, 65530, 4, 14], {}, "ROLLOVER at 3 books 10"),
    "declared rollover": ([575, 585, 595, 5, 15], {"rollover": 600}, "ROLLOVER at 3 books 10"),
    "no rollover at three digits": ([975, 985, 995, 5, 15], {}, "RESET at 3 books 5"),
    "rollover onto zero": ([9970, 9980, 9990, 0, 10, 20], {}, "ROLLOVER at 3 books 10"),
    "rollover in a burst": ([9975, 9985, 9995, 80, 90], {}, "DOUBTFUL_ROLLOVER at 3 books 85"),
    "reset": ([500, 510, 520, 30, 40], {}, "RESET at 3 books 30"),
    "too high for a reset": ([500, 510, 520, 200, 210], {}, "UNRECORDED_SWAP at 3 books 10"),
    "at max_rate": ([500, 510, 560, 570], {"max_rate": 50}, ""),
    "over max_rate": ([500, 510, 561, 571], {"max_rate": 50}, "JUMP at 2 books 10"),
    "at 100 times the rate": ([500, 510, 1510, 1520], {}, ""),
    "at 1,000 times the rate, a close call": ([500, 510, 10510, 10520], {}, "UNSURE at 2 books 10000"),
    "at 10,000 times the rate": ([500, 510, 100510, 100520], {}, "JUMP at 2 books 10"),
    "pinned jump": ([500, 510, 90000, 90010], {"pinned": [2]}, ""),
    "new meter from zero": ([0, 0, 10, 20, 30], {}, ""),
    "leading zero": ([0, 5000, 5010], {}, "LEADING_ZEROS at 0"),
    "swap at new settings": ([500, 510, 2000, 2010], {"rule_begin": [0, 0, 1, 1]}, "UNRECORDED_SWAP at 2 books 10"),
    "frozen": ([500, 510, 510, 510, 550, 560], {"hours_apart": 12}, "FROZEN at 2, FROZEN at 3"),
    "still for under a day": ([500, 510, 510, 510, 550, 560], {"hours_apart": 11}, ""),
    "idle": ([500, 510, 510, 510, 520, 530], {"hours_apart": 12}, ""),
    "top-up": ([90, 80, 70, 560, 550], {"data_type": "Prepaid"}, "TOPUP at 3 books 10"),
    "balance spent": ([30, 20, 10, 0, 0], {"data_type": "Prepaid"}, ""),
    "balance suddenly zero": ([500, 490, 480, 0, 0], {"data_type": "Prepaid"}, "PENDING at 3, PENDING at 4"),
}


@pytest.mark.parametrize(("values", "settings", "expected"), CASES.values(), ids=CASES)
def test_rule(values, settings, expected):
    assert ", ".join(map(repr, verdicts_on(values, **settings))) == expected


def booked_steps(values, findings):
    set_aside = {finding.at for finding in findings if finding.amount is None}
    amounts = {finding.at: finding.amount for finding in findings}
    kept = [at for at in range(len(values)) if at not in set_aside]
    return [amounts.get(after, values[after] - values[before]) for before, after in itertools.pairwise(kept)]


@pytest.mark.parametrize("seed", range(40))
def test_glitches_and_a_rollover_leave_the_true_usage(seed):
    rng = random.Random(seed)
    true = list(itertools.accumulate((rng.randint(5, 15) for _ in range(100)), initial=rng.randint(99_300, 99_700)))
    values = [value % 100_000 for value in true]
    for at in range(10, 95, 12):
        if abs(true[at] - 100_000) > 100:
            values[at] = rng.choice([0, values[at] + 5000, values[at - 1] - 3])
    assert sum(booked_steps(values, verdicts_on(values))) == true[-1] - true[0]


@pytest.mark.parametrize("seed", range(40))
def test_no_readings_book_negative_usage(seed):
    rng = random.Random(seed)
    values = [rng.choice([0, rng.randrange(10**5), 500 + at, 500 + at, 500 + at]) for at in range(60)]
    assert min(booked_steps(values, verdicts_on(values))) >= 0


def test_the_manual_prints_the_costs():
    manual = (Path(__file__).parents[1] / "docs" / "registers.md").read_text(encoding="utf-8")
    printed = {name: float(cost) for name, cost in re.findall(r"^\| `([A-Z_]+)` \| ([\d.]+) \|", manual, re.MULTILINE)}
    actual = {name: cost for name, cost in vars(costs).items() if name.isupper() and isinstance(cost, float)}
    assert printed == {name: cost for name, cost in actual.items() if name not in ("ORDINARY", "UNDONE_SHARE")}


def test_the_compiled_model_is_named_after_every_module_that_it_takes_from():
    named = {module.__name__ for module in kernels.MODEL.sources}
    for module in (stories, accounts, pace, costs, readings):
        for node in ast.walk(ast.parse(inspect.getsource(module))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("meterlake"):
                taken = [f"{node.module}.{one.name}" for one in node.names]
                assert node.module in named or set(taken) <= named or taken == ["meterlake.frames.arrays.Array"]


@pytest.mark.parametrize("slices", [1, 4, 10**6])
@pytest.mark.slow
def test_a_change_to_compiled_code_between_two_dials_changes_nothing(monkeypatch, slices):
    chance, starts = np.random.default_rng(1), np.arange(0, 3001, 100)
    time, value = np.arange(3000) * HOUR, 99_000 + chance.uniform(5, 15, 3000).cumsum() % 2000
    value = np.where(chance.random(3000) < 0.03, chance.choice([0, 0.5, 100], 3000), 1) * value % 100_000

    def setting(name, at):
        return np.zeros(3000)[at]

    found = suspects.find(time, value, starts, starts[:0], setting)
    runs, run_starts = suspects.as_runs(time, value, np.zeros(3000, np.int8), starts)
    described = suspects.described(found, time, run_starts, starts, setting)
    whole, cut = (readings.Story.empty(len(runs.value), len(found)) for _ in range(2))
    stories.explain(runs, described, whole)
    asked, get = itertools.count(), kernels.MODEL.get
    monkeypatch.setattr(kernels.MODEL, "get", lambda given, wait: get(given, True) if next(asked) >= slices else None)
    monkeypatch.setattr(kernels, "COMPILE_AFTER", 1)
    monkeypatch.setattr(kernels, "SLICE", 10)
    kernels.run(runs, described, cut)
    assert next(asked) > min(slices, 8) and whole.set_aside.any()
    assert all(np.array_equal(*pair) for pair in zip(whole, cut, strict=True))


def test_a_dial_whose_logger_averages_zeros_into_its_readings_for_days_has_not_restarted():
    chance = random.Random(1)
    track = [180e6 + 200 * n + 30 * (n % 5) for n in range(900)]
    is_false = [400 <= n < 700 and chance.random() < 0.7 for n in range(900)]
    shown = [
        value * chance.randrange(15) / 15 if false else value for value, false in zip(track, is_false, strict=True)
    ]
    found = verdicts_on(shown, hours_apart=0.25, burst_ceiling=400)
    assert not any(one.amount and abs(one.amount) > 1e5 for one in found)
    assert {n for n in range(900) if is_false[n]} <= {one.at for one in found if one.amount is None}


@pytest.mark.parametrize("dip", [[0, 299], [700, 950], [1200, 0, 0, 1300]])
def test_a_counter_that_dips_and_leaps_back_to_its_track_has_not_restarted(dip):
    day = [0] * 24 + [120 * n for n in range(1, 49)] + [5760] * 24
    shown = day * 6
    for at in (96 + 40, 96 * 2 + 50, 96 * 4 + 42):
        shown[at : at + len(dip)] = dip
    found = verdicts_on(shown, "Resetting", hours_apart=0.25)
    assert [one.at % 96 for one in found if one.verdict.name in ("RESET", "RESTART")] == [0] * 5
