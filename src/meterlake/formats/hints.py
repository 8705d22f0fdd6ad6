"""For a file with no mapping: what its first rows look like, and the options that would read it."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from meterlake.formats import header as headers
from meterlake.formats import numbers, times
from meterlake.formats.sheet import Sheet

_ID = re.compile(r"(?i)meter|^id$|_id$|serial|ean|表号|电表|设备|编号")
_LEVEL = re.compile(r"(?i)temp|°|温度|湿度|humid|co2|volt|电压|电流|功率|power|\bkw\b")
_MOST_KEYS_PER_ROW = 0.75
"""Two series have a key for every second row, and one series with some corrections nearly one for each."""
_MOST_FAULTY_STEPS = 0.1
"""A register moves one way, but for this share of its steps. Usage goes up about as often as down."""


def _type_of(name: str, values: np.ndarray, series: Sequence[Hashable]) -> str:
    """`series` says which meter each value is of.

    >>> _type_of("kWh", np.array([100, 7, 101, 8, 102, 9]), "ABABAB"), _type_of("kWh", np.array([3, 1, 4, 2]), "AAAA")
    ('Acc', 'Interval')
    """
    if _LEVEL.search(name):
        return "Inst"
    by_series: dict[Hashable, list[float]] = defaultdict(list)
    for key, value in zip(series, values.tolist(), strict=True):
        by_series[key] += [] if math.isnan(value) else [value]
    steps = np.array([later - earlier for one in by_series.values() for earlier, later in pairwise(one)])
    if not steps.any():
        return "Interval"
    against = min(np.count_nonzero(steps < 0), np.count_nonzero(steps > 0))
    return "Acc" if against <= _MOST_FAULTY_STEPS * np.count_nonzero(steps) else "Interval"


def describe(sheets: list[Sheet], command: str) -> str:
    """`command` is what the options are added to."""
    for sheet in (sheet for sheet in sheets if sheet.head):
        header = headers.of(sheet)
        rows = [
            cells
            for line, cells in sheet.head
            if line > header.line and len(cells) >= headers.filled_width(header.names)
        ]
        columns = [
            [row[at].strip() for row in rows if at < len(row) and row[at].strip()] for at in range(len(header.names))
        ]
        if options := _options(header, columns, rows):
            shown = ", ".join(
                f"{at + 1} {name.strip()}".strip()
                for at, name in enumerate(header.names[:12])
                if columns[at] or name.strip()
            )
            where = f'sheet "{sheet.name}" with ' if len(sheets) > 1 else ""
            options += ["--sheet", sheet.name] if len(sheets) > 1 else []
            return (
                f"Found {sheet.format}, {where}the columns {shown}{', …' * (len(header.names) > 12)}.\n"
                "Check the types (Acc is a rising register, Interval usage per row, Inst a level), "
                f"then run:\n  {command} {shlex.join(options)}"
            )
    names = next((", ".join(headers.of(sheet).names[:12]) for sheet in sheets if sheet.head), "")
    return (
        f"Found no column of times in: {names}. Name them with --time COL --value COL, "
        f"or load it as it is:\n  {command} --table NAME"
    )


def _series_label(rows: list[Sequence[str]], key: list[int], labels: list[int]) -> int | None:
    """Where most rows share their key with another, the column with the fewest texts that tells them apart.

    >>> _series_label([["0:00", "ok", "m3"], ["0:00", "ok", "kWh"], ["1:00", "ok", "m3"]], [0], [1, 2])
    2
    """

    def distinct(columns: list[int]) -> int:
        return len({tuple(row[at] for at in columns if at < len(row)) for row in rows})

    if distinct(key) > _MOST_KEYS_PER_ROW * len(rows):
        return None
    telling = [at for at in labels if distinct([*key, at]) == len(rows)]
    return min(telling, key=lambda at: distinct([at]), default=None)


def _options(header: headers.Header, columns: list[list[str]], rows: list[Sequence[str]]) -> list[str]:
    def mostly(at: int, test: object) -> bool:
        sample = columns[at][:20]
        return bool(sample) and sum(map(test, sample)) * 2 > len(sample)  # type: ignore[call-overload]

    def reference(at: int) -> str:
        name = header.names[at].strip()
        usable = (
            name
            and not re.search(r"[=*\n]|\.\.|^[-\d]", name)
            and sum(headers.fold(other) == headers.fold(name) for other in header.names) == 1
        )
        return name if usable else str(at + 1)

    every = range(len(columns))
    timed = [
        at
        for at in every
        if mostly(at, headers.is_time) and (len(set(columns[at])) > 1 or not mostly(at, headers.is_number))
    ]
    timed.sort(key=lambda at: mostly(at, headers.is_number))
    if not timed:
        return []
    time = timed[:1]
    if (
        time[0] + 1 in every
        and ":" not in columns[time[0]][0]
        and mostly(time[0] + 1, lambda cell: times.read_clock(cell)[0] >= 0)
    ):
        time.append(time[0] + 1)
    ids = [
        at
        for at in every
        if at not in time
        and columns[at]
        and _ID.search(header.names[at])
        and len(set(columns[at])) * 2 <= len(columns[at])
    ]
    values = [at for at in every if at not in (*time, *ids) and mostly(at, headers.is_number)]
    options = [part for at in time for part in ("--time", reference(at))]
    options += ["--meter", reference(ids[-1])] if ids else []
    labels = [at for at in every if at not in (*time, *values) and not mostly(at, headers.is_time)]
    if (label := _series_label(rows, [*time, *ids[-1:]], labels)) is not None:
        options += ["--funcid-suffix", reference(label)]
    cells = pa.array([cell for at in values for cell in columns[at]], pa.string())
    votes, doubtful = numbers.decimal_evidence(cells, "")
    mark = votes.most_common(1)[0][0] if votes else next(iter(doubtful), ".")
    options += ["--decimal", mark] if doubtful and not votes else []
    if len(values) > 3 and all(re.match(r"\d\d?:\d\d", header.names[at].strip()) for at in values):
        return [*options, "--value", f"{values[0] + 1}..{values[-1] + 1}", "--type", "Interval"]
    keys = [*ids[-1:], *([] if label is None else [label])]
    for at in values:
        filled = [row for row in rows if at < len(row) and row[at].strip()]
        series = [tuple(row[key] for key in keys if key < len(row)) for row in filled]
        kind = _type_of(header.names[at], numbers.read(pa.array(columns[at]), numbers.Style(mark))[0], series)
        options += ["--value", f"{reference(at)}=:{kind}"]
    return options if values else []
