"""A generated office building: a month of E-files with outages, faults, a meter swap and one file cut short."""

import datetime as dt
import logging
import os
from pathlib import Path

import numpy as np

from meterlake.core.clock import Moment, to_datetime
from meterlake.frames.arrays import Array
from meterlake.operations import scaffold
from meterlake.operations.workspace import Workspace

DAYS, SLOTS = 28, 96
ZONE = "Asia/Shanghai"
_DIALS = {"MAIN": 1 / 80, "CHILLER": 1 / 40, "LIFT": 1000}

log = logging.getLogger("meterlake")


def _loads(first: dt.date, rng: np.random.Generator) -> tuple[dict[str, Array], Array]:
    """Each meter's usage in each quarter hour, and the outdoor temperature."""
    hour = np.tile(np.arange(SLOTS) / 4, DAYS)
    working = np.repeat([(first + dt.timedelta(day)).weekday() < 5 for day in range(DAYS)], SLOTS)

    def open_from(begin: float, end: float) -> Array:
        return np.where(working, 1, 0.15) / (1 + np.exp(3 * (begin - hour))) / (1 + np.exp(2 * (hour - end)))

    outdoor = 24 + np.repeat(np.cumsum(rng.normal(0, 0.9, DAYS)), SLOTS) + 5 * np.sin((hour - 9) / 24 * 2 * np.pi)
    charging = (rng.random(len(hour)) < 0.05 * open_from(8, 15)).astype(float)
    power = {
        f"LIGHT{floor}": 3 + size * open_from(7.5, 17.5 + floor / 2) for floor, size in ((1, 22), (2, 28), (3, 17))
    }
    power |= {
        "CHILLER": 2 + open_from(7, 18) * np.maximum(outdoor - 14, 1) * 6,
        "AHU": 1.5 + 24 * open_from(6.5, 19),
        "LIFT": 0.8 + open_from(7, 19) * (4 + sum(7 * np.exp(-((hour - rush) ** 2)) for rush in (8.5, 12.2, 17.8))),
        "PUMP": 2 + 11 * open_from(7, 18.5),
        "SERVER": 17 + 2 * open_from(8, 18),
        "CHARGER": 7 * np.convolve(charging, np.ones(12))[: len(hour)],
    }
    usage = {meter: kilowatts * rng.normal(1, 0.04, len(hour)) / 4 for meter, kilowatts in power.items()}
    usage["MAIN"] = np.sum(list(usage.values()), axis=0) * 1.06 + 0.6
    usage["WATER"] = open_from(7, 19) * rng.gamma(2, 0.25, len(hour))
    return usage, outdoor


def _write_site(folder: Path, first: dt.date) -> None:
    rng = np.random.default_rng(7)
    usage, outdoor = _loads(first, rng)
    dials = {meter: rng.uniform(2e4, 6e4) + np.cumsum(used) * _DIALS.get(meter, 1) for meter, used in usage.items()}
    dials["PUMP"] = (dials["PUMP"] - dials["PUMP"][17 * SLOTS] + 99999.5) % 1e5
    dials["LIGHT2"][9 * SLOTS + 40 : 9 * SLOTS + 43] = 0
    dials["CHILLER"][20 * SLOTS + 30 : 21 * SLOTS + 50] = np.nan
    dials["LIGHT3"][12 * SLOTS + 36 : 12 * SLOTS + 60] = np.nan
    times = [
        dt.datetime.combine(first, dt.time()) + dt.timedelta(minutes=15 * (slot + 1)) for slot in range(DAYS * SLOTS)
    ]
    swap = 14 * SLOTS + 41
    final = round((dials["AHU"][swap - 1] + dials["AHU"][swap]) / 2, 3)
    dials["AHU"][swap:] -= final
    record = f"LN,AHU,PAP,{times[swap] - dt.timedelta(minutes=7)},{final},0"
    (folder / "registry" / "swaps.csv").write_text(f"building,meter,funcid,time,old_final,new_initial\n{record}\n")
    for day in range(DAYS):
        rows = [
            f"#\t{meter}\tSY\t{'FLOW' if meter == 'WATER' else 'PAP'}\t{times[slot]:%Y%m%d%H%M%S}\t{dial[slot]:.3f}\t"
            + ("累计流量" if meter == "WATER" else "正向有功")
            for slot in range(day * SLOTS, (day + 1) * SLOTS)
            for meter, dial in dials.items()
            if not np.isnan(dial[slot])
        ]
        date = first + dt.timedelta(day)
        name = f"LN-{date:%Y%m%d}-{date + dt.timedelta(1):%Y%m%d}000100-PIAS-{len(rows)}-{day:02}.txt"
        kept = rows[: len(rows) * 2 // 3] if day == 23 else rows
        (folder / "inbox" / name).write_bytes(
            "\r\n".join(["@\tID\tAREA\tTYPE\tTIME\tCONTENT\tDESC", *kept, ""]).encode("gb2312")
        )
    weather = "".join(
        f"{time:%d.%m.%Y %H:%M};{degrees:.1f}\n" for time, degrees in zip(times[3::4], outdoor[3::4], strict=True)
    )
    (folder / "inbox" / "weather").mkdir()
    (folder / "inbox" / "weather" / "roof.csv").write_text(f"Time;Outdoor °C\n{weather}", "utf-8")
    for file in (folder / "inbox").rglob("*.*"):
        os.utime(file, (file.stat().st_mtime - 60,) * 2)


def create(folder: Path, now: Moment | None) -> None:
    """Write the project and its inbox. Nothing is loaded yet."""
    scaffold.create(folder, ZONE, "15min", "demo")
    workspace = Workspace(folder, now=now)
    log.info("Generating %d days of an office building in %s", DAYS, folder)
    _write_site(workspace.folder, to_datetime(workspace.clock(), ZONE).date() - dt.timedelta(DAYS))
