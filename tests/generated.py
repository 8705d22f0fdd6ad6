"""Registers with faults whose truth is known, from a seed."""

import datetime as dt
from dataclasses import dataclass, field

import numpy as np
from support import START

CYCLES = (10, 60, 300, 900, 3600, 86400, 30 * 86400)
LOADS = ("steady", "daily", "bursty", "trickle", "coarse")
PASSING = ("zero", "zeros", "spike", "plateau", "dip", "cut", "gap", "frozen")
LASTING = ("reset", "recorded_swap", "swap_down", "swap_up")


@dataclass
class Register:
    meter: str
    kind: str
    readings: list = field(default_factory=list)
    total: float = 0.0
    """True usage from the first reading to the last, less that of the steps in `unknowable`."""
    unknowable: int = 0
    """Steps across an unrecorded swap, which can only be estimated."""
    swaps: list = field(default_factory=list)
    faults: list = field(default_factory=list)


def usage(rng, load, count, cycle):
    steps = rng.gamma(8, 1 / 8, count)
    if load == "daily":
        steps *= 1.1 + np.sin(np.arange(count) * cycle / 86400 * 2 * np.pi)
    if load in ("bursty", "trickle"):
        steps = np.where(rng.random(count) < 0.12, rng.uniform(5, 15, count), 0.002 * (load == "trickle"))
    return np.diff(np.floor(np.cumsum(steps * 0.3)), prepend=0) if load == "coarse" else steps


def register(seed, count=160, cycles=CYCLES, start=START):
    rng = np.random.default_rng(seed)
    cycle, load, scale = int(rng.choice(cycles)), str(rng.choice(LOADS)), 10.0 ** rng.integers(-2, 4)
    count = min(count, 60) if cycle > 86400 else count
    steps = np.round(usage(rng, load, count, cycle) * scale, 5)
    steps[0] = 0
    dial = np.round(rng.uniform(2e4, 8e4) * scale + np.cumsum(steps), 5)
    found = Register(f"G{seed}", f"{load} every {cycle}s")
    times = [start + dt.timedelta(seconds=cycle * index) for index in range(count)]
    if cycle >= 86400:
        times = [when - dt.timedelta(seconds=cycle * count) for when in times]
    places = list(range(15, count - 15, 22))
    lasting = rng.integers(len(places)) if rng.random() < 0.7 else None
    if lasting is not None:
        at = places.pop(lasting)
        fault = str(rng.choice([*LASTING, "rollover"]))
        found.faults.append((fault, at))
        if fault == "rollover":
            modulus = 10.0 ** np.ceil(np.log10(max(dial[-1], 1e4)))
            dial = np.round(
                (dial - dial[at - 1] + modulus - max(steps[at] * rng.uniform(0.1, 0.9), scale * 1e-3)) % modulus, 5
            )
        elif fault == "reset":
            dial[at:] -= dial[at - 1]
        else:
            initial = round(dial[at - 1] * {"swap_up": 50.0}.get(fault, rng.uniform(0.1, 0.6)), 2)
            if fault == "recorded_swap":
                when = times[at - 1] + dt.timedelta(seconds=cycle // 2)
                found.swaps.append((when, dial[at - 1] + steps[at] / 2, initial + steps[at] / 2))
            else:
                found.unknowable, found.total = 1, -steps[at]
            dial[at:] += initial - dial[at - 1]
    shown = dial.copy()
    for at in places:
        fault, length = str(rng.choice(PASSING)), int(rng.integers(2, 7))
        if dial[at - 1] < 500 * scale and fault in ("cut", "dip", "zeros"):
            continue
        found.faults.append((fault, at))
        one, run = slice(at, at + 1), slice(at, at + length)
        if fault in ("zero", "zeros"):
            shown[one if fault == "zero" else run] = 0
        elif fault in ("spike", "plateau"):
            shown[one if fault == "spike" else run] += rng.uniform(200, 1e6) * scale
        elif fault == "dip":
            shown[one] = dial[at - 1] - rng.uniform(0.01, 3) * scale
        else:
            shown[one if fault == "cut" else run] = {"cut": dial[at] // 100, "gap": np.nan, "frozen": dial[at - 1]}[
                fault
            ]
    found.total += steps.sum()
    found.readings = [
        (found.meter, "PAP", when, round(float(value), 5))
        for when, value in zip(times, shown, strict=True)
        if value == value
    ]
    return found


def swaps_csv(registers):
    rows = (f"B,{one.meter},PAP,{when},{old:.6f},{new:.6f}\n" for one in registers for when, old, new in one.swaps)
    return "building,meter,funcid,time,old_final,new_initial\n" + "".join(rows)
