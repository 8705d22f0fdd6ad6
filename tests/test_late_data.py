"""Promise 3: any arrival order and any batching gives what a rebuild gives."""

import datetime as dt
import random

import generated
import pytest
from support import SEEDS, START, assert_same_figures, csv_text, hours, series

from meterlake.frames import work_units
from meterlake.operations.repairs import Repair

pytestmark = pytest.mark.slow

COLUMNS = "multiplier,collect_cycle,max_rate,time_begin,time_end,stamp,pulse"
FIRST_REGISTRY = "*,*,PAP,Acc,,,,,,,\nB,T,temp,Inst,,,,,,,"
LAST_REGISTRY = """
    *,*,PAP,Acc,,,,,,,
    B,R,PAP,Acc,40,,,,2024-03-06 10:07,,
    B,R,PAP,Acc,80,,50,2024-03-06 10:07,,,
    B,T,temp,Inst,0.1,,,,,,
    B,P,balance,Prepaid,,,,,,,
    B,I,kwh,Interval,,,,,,end,
    B,W,kw,InAc,,3600,,,,,
    B,F,flow,AcIn,,,,,,,
    B,S,mode,Enumv,,,,,,,
    B,A,alarm,Boolv,,,,,,,true
    B,X,note,text,,,,,,,
"""
OBJECTS = """
    building,object_sign,formula,members
    B,both,R.PAP + 2 * I.kwh,
    B,net,"greatest(both - W.kw, 0)",
    B,ratio,R.PAP / both,
    B,all,,funcid = 'PAP'
"""
TREE = """
    building,node_sign,parent,formula,ratio
    B,top,,all,
    B,a,top,net,
    B,b,top,,0.25
"""


def wild(rng, count):
    """A dial that does anything at all: there is no truth, but there is one answer."""
    value, values = rng.choice([0, 5, 9950]), []
    for _ in range(count):
        value += rng.choice([0, 0, 1, 1, 2, 30])
        if rng.random() < 0.04:
            value = rng.choice([0, 1, value % 97, value + 10**5, max(value - 3, 0)])
        values.append(rng.choice([0, value + 500, value // 10, None, None]) if rng.random() < 0.12 else value % 10**6)
    return values


def history(seed):
    rng = random.Random(seed)
    registers = [generated.register(seed * 10 + index, 120, (900, 3600, 21600)) for index in range(3)]
    readings = [reading for one in registers for reading in one.readings]
    for meter, funcid, step in [("R", "PAP", 3600), ("V", "PAP", 14400), ("U", "PAP", 1200), ("F", "flow", 7000)]:
        readings += series(wild(rng, 150), meter, funcid, START + dt.timedelta(seconds=rng.randrange(60)), step)
    readings += series([None if value is None else 10**6 - value for value in wild(rng, 100)], "P", "balance")
    readings += series([None if 300 < hour < 310 else 100 + hour + hour % 24 // 3 for hour in range(500)], "L")
    for meter, funcid in [("T", "temp"), ("I", "kwh"), ("W", "kw"), ("S", "mode"), ("A", "alarm"), ("X", "note")]:
        choices = ["on", "007"] if meter == "X" else [0, 1, 2]
        readings += series(
            [rng.choice([None, *choices, *choices]) for _ in range(80)], meter, funcid, step=rng.choice([600, 3600])
        )
    return readings, generated.swaps_csv(registers)


REPAIRS = [
    Repair("B/L/PAP", "reading", hours(305), 409.5, reason="read by hand"),
    Repair("B/L/PAP", "reading", hours(100), 200.75, override=True, reason="photo"),
    Repair("B/L/PAP", "usage", hours(300), 20, hours(312), reason="invoice"),
    Repair("B/R/PAP", "set_aside", hours(20), until=hours(26), reason="test run"),
    Repair("B/R/PAP", "usage", "2024-03-08", 999, override=True, reason="agreed"),
]


@pytest.mark.parametrize("seed", SEEDS)
def test_any_order_and_batching_gives_the_same_tables(new_site, monkeypatch, seed):
    readings, swaps = history(seed)
    rng = random.Random(seed)
    named = "\n".join(f"B,{meter},PAP,Acc,,,,,,," for meter in ("L",))
    whole, pieces = (
        new_site(f"{FIRST_REGISTRY}\n{named}\nB,R,PAP,Acc,,,,,,,", columns=COLUMNS, timezone="Asia/Kolkata")
        for _ in range(2)
    )

    def edit_registry(site):
        site.points(f"{LAST_REGISTRY}    {named}", COLUMNS)
        site.write("registry/objects.csv", OBJECTS)
        site.write("registry/energy_model.csv", TREE)
        site.run()

    def repair(site):
        site.project.repair(REPAIRS)

    def load(batch):
        return lambda site: site.run(site.write(f"files/{id(batch)}.csv", csv_text(batch)))

    def load_and_withdraw(site):
        junk = [
            (meter, funcid, when + dt.timedelta(seconds=rng.choice([0, 7])), 12345)
            for meter, funcid, when, _ in rng.sample(readings, 30)
        ]
        (entry,) = load(junk)(site).deliveries
        site.project.withdraw(entry["delivery_id"])

    for site in (whole, pieces):
        site.now = "2024-04-10 12:00"
        site.write("registry/swaps.csv", swaps)
        site.run()
    for step in (edit_registry, load(readings), repair):
        step(whole)

    # Runs of readings arrive out of order, and a few stragglers arrive alone.
    ordered = sorted(readings, key=lambda reading: reading[2]) if seed % 2 else readings[:]
    stragglers = [ordered.pop(rng.randrange(len(ordered))) for _ in range(120)]
    cuts = sorted(rng.sample(range(len(ordered)), 5))
    batches = [ordered[begin:end] for begin, end in zip([0, *cuts], [*cuts, None], strict=True)]
    steps = [*map(load, batches), edit_registry, repair, load_and_withdraw]
    rng.shuffle(steps)
    for index in range(4):
        steps.insert(rng.randrange(len(steps) // 2, len(steps) + 1), load(stragglers[index::4]))
    for step in steps:
        step(pieces)
    assert not pieces.run().problems

    provenance = ("original", "original_text", "original_superseded", "original_text_superseded")
    assert_same_figures(pieces.figures(provenance), whole.figures(provenance))
    assert pieces.one("SELECT count(*) FROM energydata_15min") > 1000
    monkeypatch.setattr(work_units, "UNIT_ROWS", 1500)
    monkeypatch.setattr(work_units, "SHARED_ROWS", 500)
    pieces.assert_equals_rebuild()
