"""How starts and ends are read from a sheet. These need no lake."""

import pytest

from meterlake.config.mapping import Mapping
from meterlake.core.clock import to_instant
from meterlake.formats.layout import plan
from meterlake.formats.sheet import of_lines
from meterlake.ingest.conversion.convert import convert
from meterlake.registry.points import PointRules

DAY = 1440
TWO_COLUMNS = {"time": "1", "time_end": "2", "value": "3"}
ONE_CELL = {"time": "1", "value": "2"}
DATE_AND_CLOCKS = {"time": ["1", "2"], "time_end": "3", "value": "4"}
SHARED_DATE = DATE_AND_CLOCKS | {"time_end": ["1", "3"]}


def read(rows, options):
    lines = [",".join("ABCD"[: rows[0].count(",") + 2]), *(f"{row},1" for row in rows)]
    sheet = of_lines("csv", lambda: [(number, line.split(",")) for number, line in enumerate(lines, 1)])
    layout = plan(sheet, Mapping.given(options), "a.csv", "Europe/Berlin")
    return convert(to_instant("2025-01-01", "UTC"), PointRules({}), layout, (next(layout.blocks(sheet)), True))


@pytest.mark.parametrize(
    ("rows", "options", "minutes"),
    [
        (["2024-01-11 to 2024-01-14", "2024-01-15 to 2024-01-16"], ONE_CELL, [4 * DAY, 2 * DAY]),
        (["01/02/2024 - 13/02/2024"], ONE_CELL, [12 * DAY]),
        (["2024-01-01T00:00Z/2024-01-01T00:30Z"], ONE_CELL, [30]),
        (["2024-01-01 00:00-00:15", "2024-01-01 00:15-00:30"], ONE_CELL, [15, 15]),
        (["2024年1月1日至2024年1月31日"], ONE_CELL, [31 * DAY]),
        (["2024-03-31,2024-03-31", "2024-04-01,2024-04-01"], TWO_COLUMNS, [23 * 60, DAY]),
        (["2024-01-01 00:00:00,2024-01-01 23:59:59"], TWO_COLUMNS, [DAY]),
        (["2024-01-01,2024-01-02", "2024-01-02,2024-01-03", "2024-01-04,2024-01-05"], TWO_COLUMNS, [DAY] * 3),
        (["2024-03-31 01:45,2024-03-31 03:00"], TWO_COLUMNS, [15]),
        (["2024-01-01,23:30,23:44", "2024-01-01,23:45,23:59"], DATE_AND_CLOCKS, [15, 15]),
        (["2024-01-01,22:00,06:00"], DATE_AND_CLOCKS, [480]),
        (["2024-01-01,23:00,23:45", "2024-01-01,23:45,00:00"], SHARED_DATE, [45, 15]),
    ],
)
def test_lengths(rows, options, minutes):
    assert (read(rows, options).readings["interval_seconds"] / 60).tolist() == minutes


@pytest.mark.parametrize(
    ("row", "reason"),
    [("10:15,10:00", "bad_end"), ("10:15,10:15", "bad_end"), ("10:15,", "bad_time"), ("10:15,soon", "bad_time")],
)
def test_a_faulty_end_is_quarantined(row, reason):
    found = read(["2024-01-01,09:00,09:15", f"2024-01-01,{row}"], DATE_AND_CLOCKS)
    assert [(bad.line, bad.reason) for bad in found.bad] == [(3, reason)]
    assert len(found.readings) == 1


def test_an_offset_from_utc_is_no_period():
    found = read(["2024-03-10 00:00-05:00", "2024-03-10 01:00-05:00", "2024-03-10 03:00-04:00"], ONE_CELL).readings
    assert found.time.tolist() == [to_instant(f"2024-03-10 0{hour}:00", "UTC") for hour in (5, 6, 7)]
    assert "interval_seconds" not in found.columns
