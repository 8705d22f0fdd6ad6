"""Register faults with known answers."""

import json
import random
from pathlib import Path

import pytest
from support import SEEDS, hours, series

CASES = json.loads((Path(__file__).parent / "cases" / "registers.json").read_text())["cases"]
CASES += [
    {"name": "spike_before_rollover", "values": [9993, 9995, 9997, 50000, 2, 4, 6], "total": 13, "event": "rollover"},
    {
        "name": "zeros_over_rollover",
        "values": [9988, 9990, 9992, 0, 0, 0, 0, 0, 4, 6],
        "total": 18,
        "event": "rollover",
    },
    {
        "name": "rollover_onto_zero",
        "values": [9994, 9996, 9998, 0, 2, 4],
        "total": 10,
        "hourly": [2] * 5,
        "event": "rollover",
    },
    {"name": "spike_after_reset", "values": [4200, 4202, 4204, 1, 3, 999999, 7, 9], "total": 13, "event": "reset"},
    {"name": "spike_then_zero", "values": [1000, 1001, 5000, 0, 1004, 1005], "total": 5, "event": "glitch"},
    {"name": "uneven_spike", "values": [1000, 1001, 9000, 5000, 1004, 1005], "total": 5, "event": "glitch"},
    {"name": "long_spike", "values": [1000, 1001, *range(3002, 3032), 1032, 1033], "total": 33, "event": "glitch"},
    {"name": "zeros_then_new_meter", "values": [5000, 5001, 5002, 0, 0, 730, 731, 732], "total": 7, "event": "swap"},
    {"name": "cut_then_new_meter", "values": [5000, 5001, 5002, 50, 732, 733, 734], "total": 6, "event": "swap"},
    {"name": "counts_from_zero", "values": [0, 1, 2, 3], "total": 3, "hourly": [1, 1, 1]},
    {"name": "daily_counter", "values": [10, 20, 30, 40, 0, 10, 20, 30, 40, 50], "total": 80, "event": "reset"},
    {"name": "bursts_on_a_new_dial", "values": [0.001, 0.002, 11, 11.001, 11.002, 22, 22.001], "total": 22},
    {"name": "minus_one_means_no_reading", "values": [700, 701, -1, -1, 704, 705], "total": 5, "event": "glitch"},
    {"name": "newest_dips", "values": [1000, 1001, 1002, 1003, 1002.5], "total": 3, "event": "glitch"},
    {
        "name": "prepaid_false_zero",
        "values": [50, 48, 0, 44, 42],
        "total": 8,
        "point": {"data_type": "Prepaid"},
        "event": "glitch",
    },
    {
        "name": "prepaid_runs_dry",
        "values": [15, 10, 5, 0, 0, 8, 3],
        "total": 25,
        "point": {"data_type": "Prepaid"},
        "event": "topup",
    },
    {
        "name": "prepaid_spike",
        "values": [50, 48, 999, 44, 42],
        "total": 8,
        "point": {"data_type": "Prepaid"},
        "event": "glitch",
    },
    {
        "name": "prepaid_newest_zero",
        "values": [500, 498, 496, 0, 0],
        "total": 4,
        "event": "glitch",
        "point": {"data_type": "Prepaid"},
    },
]


def register(site, cases):
    columns = ("rollover", "max_rate", "collect_cycle", "multiplier")
    rows, swaps = [], ["building,meter,funcid,time,old_final,new_initial"]
    for case in cases:
        point = case.get("point", {})
        rows.append(
            f"B,{case['name']},PAP,{point.get('data_type', 'Acc')},"
            + ",".join(str(point.get(name, "")) for name in columns)
        )
        if swap := case.get("swap"):
            swaps.append(
                f"B,{case['name']},PAP,{hours(swap['after_index'] + 0.5)},{swap['old_final']},{swap['new_initial']}"
            )
    site.points("\n".join(rows), ",".join(columns))
    site.write("registry/swaps.csv", "\n".join(swaps))


def assert_answers(site, case):
    own = f"meter = '{case['name']}'"
    assert site.totals(own) == pytest.approx([case["total"]] * 4, rel=case.get("tolerance", 1e-9)), case["name"]
    assert min(site.values("servicedata_15min", own)) >= 0
    if "hourly" in case:
        assert site.values("servicedata_1h", own) == pytest.approx(case["hourly"]), case["name"]
    events = site.column(f"SELECT kind FROM events WHERE {own}")
    if "event" in case:
        assert case["event"] in events, case["name"]
    else:
        assert events == [], case["name"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
@pytest.mark.slow
def test_in_one_file(site, case):
    register(site, [case])
    site.load(series(case["values"], case["name"]))
    assert_answers(site, case)


@pytest.mark.slow
def test_one_by_one_in_any_order(site):
    """Each file has one reading of each case in each order. A case has a meter of its own for each order."""
    orders = ["forwards", "backwards", *SEEDS[1:3], *SEEDS[4:]]
    cases = [case | {"name": f"{case['name']}_{order}", "order": order} for order in orders for case in CASES]
    register(site, cases)
    queues = [series(case["values"], case["name"]) for case in cases]
    for case, queue in zip(cases, queues, strict=True):
        if case["order"] == "backwards":
            queue.reverse()
        elif case["order"] != "forwards":
            random.Random(case["order"]).shuffle(queue)
    for index in range(max(map(len, queues))):
        site.load([queue[index] for queue in queues if index < len(queue)])
    for case in cases:
        assert_answers(site, case)
    site.assert_equals_rebuild()
