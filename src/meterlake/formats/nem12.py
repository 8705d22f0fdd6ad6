"""NEM12, the Australian market's format: a 200 record opens a channel, each 300 is a day, and 400s give its quality."""

import csv
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from meterlake.config.mapping import Mapping
from meterlake.core.errors import DeliveryError
from meterlake.formats import limits
from meterlake.formats.delimited import as_utf8
from meterlake.formats.sheet import Sheet, of_records

ZONE = "Australia/Brisbane"
"""Market time is UTC+10 all year."""


def _sheet(minutes: int, days: list[tuple[int, list[str]]], units: dict[str, str]) -> Sheet:
    count = 1440 // minutes
    clocks = [f"{at // 60:02}:{at % 60:02}" for at in range(0, 1440, minutes)]
    for _, row in days:
        for at in (at for at in range(count) if row[3 + count + at].startswith("N")):
            row[3 + at] = ""
    names = ["NMI", "suffix", "date", *clocks, *(f"quality {clock}" for clock in clocks)]
    defaults = {"time": "date", "value": f"4..{3 + count}", "meter": "NMI", "funcid": "suffix", "quality": "quality*"}
    defaults |= {"type": "Interval", "timezone": ZONE, "collect_cycle": f"{minutes}min", "decimal": "."}
    return of_records(
        "nem12",
        f"{minutes}min",
        names,
        [row for _, row in days],
        [line for line, _ in days],
        defaults=defaults,
        units=units,
    )


def open_nem12(path: Path, mapping: Mapping, scratch: Callable[[], Path]) -> list[Sheet]:
    limits.check_in_memory(path.stat().st_size, "The size of a NEM12 file")
    days: dict[int, list[tuple[int, list[str]]]] = defaultdict(list)
    units, channel, minutes, kinds = {}, [], 0, set()
    with as_utf8(path, mapping, scratch, []).open(encoding="utf-8-sig", newline="") as file:
        for line, cells in enumerate(csv.reader(file), 1):
            kinds.add(kind := cells[0].strip() if cells else "")
            try:
                if kind == "200":
                    channel, minutes = [cells[1], cells[4]], int(cells[8])
                    units[cells[4]] = cells[7].strip().lower().replace("wh", "Wh").replace("mWh", "MWh")
                elif kind == "300":
                    count = 1440 // minutes
                    if not cells[2 + count].strip()[:1].isalpha():
                        raise ValueError(kind)
                    days[minutes].append((line, [*channel, *cells[1 : 2 + count], *[cells[2 + count]] * count]))
                elif kind == "400":
                    row, first, last = days[minutes][-1][1], int(cells[1]), int(cells[2])
                    if not 1 <= first <= last <= 1440 // minutes:
                        raise ValueError(kind)
                    offset = 3 + 1440 // minutes
                    row[offset + first - 1 : offset + last] = [cells[3]] * (last - first + 1)
                elif kind not in ("", "100", "500", "900"):
                    raise ValueError(kind)
            except (ValueError, IndexError, ZeroDivisionError) as error:
                cause = f"A NEM12 {kind[:10]} record is not whole, or is out of place"
                raise DeliveryError(cause, f"line {line}", "Ask for the file again.") from error
    if "100" in kinds and "900" not in kinds:
        raise DeliveryError("The NEM12 file has no 900 record at its end, so it is cut short", "", "Ask for it again.")
    return [_sheet(minutes, found, units) for minutes, found in days.items()]
