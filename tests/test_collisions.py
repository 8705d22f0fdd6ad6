"""Two series under one point: refused with a command that loads them, while corrections and copies load."""

import json
import random
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from support import Site, csv_text, hours, series

from meterlake.formats import sheet
from meterlake.frames.rows import Rows
from meterlake.ingest.files import collisions

pytestmark = pytest.mark.slow
STANDARD = "meter,funcid,receivetime,data"
COUNTS = "SELECT rows_read, rows_accepted, rows_duplicate, rows_superseded FROM deliveries WHERE status = 'loaded'"
WAYS = (("in", 2), ("out", 1))


def table(site, name, header, rows):
    return site.write(name, "\n".join([header, *(",".join(map(str, row)) for row in rows), ""]))


def totals(site):
    query = "SELECT concat_ws('/', building, meter, funcid), sum(data_value) FROM servicedata_1d GROUP BY 1"
    return dict(site.rows(query))


def follow_advice(site, *arguments):
    code, output = site.cli("run", *arguments)
    assert (code, site.one("SELECT count(*) FROM original")) == (1, 0), output
    (command,) = (line for line in output.splitlines() if line.startswith("  meterlake "))
    code, again = site.cli(*shlex.split(command)[1:])
    assert code == 0, again
    return output


def efile(site, rows, number=1):
    lines = [f"#\t{meter}\t{area}\tE\t{when:%Y%m%d%H%M%S}\t{value}\t" for meter, area, when, value in rows]
    name = f"LN2024030920373{number}-PIAS-{len(rows)}-21.txt"
    return site.write(name, "\n".join(["@\tID\tAREA\tTYPE\tTIME\tCONTENT\tDESC", *lines, ""]))


@pytest.mark.parametrize("kind", ["inbox", "json", "parquet"])
def test_an_extra_column_parts_the_series_and_they_inherit_the_type(site, kind):
    site.points("site,M,E,Interval")
    names = [*STANDARD.split(","), "row", "sens"]
    rows = [("M", "E", str(hours(n)), value, 2 * n + value, way) for n in range(24) for way, value in WAYS]
    records = [dict(zip(names, row, strict=True)) for row in rows]
    files = [] if kind == "inbox" else [site.folder / f"a.{kind}"]
    if kind == "inbox":
        table(site, "inbox/a.csv", ",".join(names), rows)
    elif kind == "json":
        site.write("a.json", json.dumps(records))
    else:
        pq.write_table(pa.Table.from_pylist(records), files[0])
    assert 'column "sens"' in follow_advice(site, *files)
    assert totals(site) == {"site/M/E_in": 48, "site/M/E_out": 24}


def test_columns_that_only_together_part_a_mapped_file(site):
    rows = [(hours(n), b, m, way, 1, 230) for n in range(6) for b in "AB" for m in "XY" for way, _ in WAYS]
    file = table(site, "a.csv", "t,Building,Meter ID,direction,kWh,V", rows)
    values = ("--value", "V=U:Inst", "--value", "kWh=E:Interval")
    follow_advice(site, file, "--time", "t", *values, "--collect-cycle", "1h")
    energy = {point: total for point, total in totals(site).items() if "/E_" in point}
    assert energy == {f"{b}/{m}/E_{way}": 6 for b in "AB" for m in "XY" for way, _ in WAYS}


def test_sheets_with_one_layout_and_across_blocks(site, monkeypatch):
    monkeypatch.setattr(sheet, "BLOCK_ROWS", 10)
    book = xlsxwriter.Workbook(site.folder / "a.xlsx")
    for name, value in WAYS:
        page = book.add_worksheet(name)
        page.write_column(0, 0, ["t", *(str(hours(n)) for n in range(24))])
        page.write_column(0, 1, ["kWh", *[value] * 24])
    book.close()
    follow_advice(site, site.folder / "a.xlsx", "--time", "t", "--value", "kWh=E:Interval")
    assert totals(site) == {"site/a_in/E": 48, "site/a_out/E": 24}


@pytest.mark.parametrize("lag", [0, 0.01])
def test_one_id_in_two_areas_among_many_meters(site, lag):
    site.points("*,*,E,Acc")
    rows = [(meter, "SY", hours(n), 100 + n) for meter in range(1000) for n in range(3)]
    rows += [(7, "DL", hours(n + lag), 5000 + 10 * n) for n in range(3)]
    assert "--meter-suffix AREA" in follow_advice(site, efile(site, rows))
    found = totals(site)
    assert (found["LN/7_SY/E"], found["LN/7_DL/E"]) == pytest.approx((2, 20))


def test_without_a_column_it_says_why_and_accept_lasts_through_replay_and_restore(site, tmp_path):
    site.points("*,*,E,Interval")
    files = {
        "12-hour clock": [("A", "E", hours(n % 12 or 12), n) for n in range(24)],
        "dates without a time": [("B", "E", hours(0).date(), n) for n in range(24)],
        "one series after another": [("C", "E", hours(n), value) for value in (2, 1) for n in range(24)],
    }
    for cause, rows in files.items():
        code, output = site.cli("run", table(site, f"{rows[0][0]}.csv", STANDARD, rows))
        assert (code, "No column tells" in output, cause in output) == (1, True, True), output
    assert "24 accepted + 0 duplicate + 24 superseded" in site.cli("replay", "C.csv", "--accept")[1]
    assert site.cli("replay", "C.csv")[0] == 0
    restored = Site.create(tmp_path / "restored")
    restored.points("*,*,E,Interval")
    restored.cli("restore", site.folder / "lake")
    for one in (site, restored):
        assert (totals(one), one.rows(COUNTS)) == ({"site/C/E": 24}, [(48, 24, 0, 24)])


def test_a_collision_that_only_shows_between_blocks(site, monkeypatch):
    monkeypatch.setattr(sheet, "BLOCK_ROWS", 12)
    site.points("*,*,E,Interval")
    names = [*STANDARD.split(","), "tariff"]
    rows = [("M", "E", str(hours(n)), value, way) for way, value in WAYS for n in range(24)]
    follow_advice(site, site.write("a.json", json.dumps([dict(zip(names, row, strict=True)) for row in rows])))
    assert totals(site) == {"site/M/E_in": 48, "site/M/E_out": 24}


def test_corrections_and_copies_load(site):
    site.points("*,*,E,Interval")
    rows = [("M", "E", hours(n), 1, "raw") for n in range(24)] * 2
    rows += [("M", "E", hours(n), 2, "fixed") for n in (3, 4, 9)]
    assert site.run(table(site, "a.csv", f"{STANDARD},kind", rows)).exit_code == 0
    assert (totals(site), site.rows(COUNTS)) == ({"site/M/E": 27}, [(51, 24, 24, 3)])


def test_the_hour_that_occurs_twice_loads(tmp_path):
    site = Site.create(tmp_path / "berlin", timezone="Europe/Berlin")
    rows = [("M", "E", f"2023-10-29 02:{n % 4 * 15:02}", n) for n in range(8)]
    site.run(table(site, "a.csv", STANDARD, rows))
    assert site.rows(COUNTS) == [(8, 8, 0, 0)]


def test_a_check_names_deliveries_from_two_areas_until_they_are_parted(site):
    site.points("*,*,E,Acc")
    newer = efile(site, [(7, "DL", hours(n), 5000 + 10 * n) for n in range(3)], 2)
    older = efile(site, [(7, "SY", hours(n), 100 + n) for n in range(3)], 1)
    site.run(newer)
    result = site.run(older)
    (failure,) = (one for one in result.failed if one.check == "mixed_areas")
    assert (result.deliveries[0].rows_superseded, "--meter-suffix AREA" in failure.detail) == (3, True)
    for file in (older, newer):
        result = site.project.replay(file.name, meter_suffix="AREA")
    assert "mixed_areas" not in {one.check for one in result.failed}
    assert totals(site) == pytest.approx({"LN/7_SY/E": 2, "LN/7_DL/E": 20})


def test_messages_are_stored_and_a_check_names_the_point(site):
    site.points("*,*,E,Interval")
    points = [{"meter": "M", "funcid": "E", "receivetime": str(hours(n)), "data": v} for n in range(9) for v in (2, 1)]
    result = site.run(site.write("a.messages", json.dumps({"payload": {"points": points}})), format="messages")
    assert site.rows(COUNTS) == [(18, 9, 0, 9)]
    assert "colliding_messages" in {one.check for one in result.failed}


def test_the_count_in_the_answer_to_a_message_leaves_out_copies():
    rows = Rows.of(pa.array(["a", "b"]), [0, 0, 0, 1, 1], [5, 5, 5, 5, 5], data=[1.0, 1.0, 2.0, 3.0, 3.0])
    assert collisions.count_superseded(rows) == 1


@pytest.mark.parametrize("spans_held", [0, 10**6])
@pytest.mark.parametrize("repeats", [False, True])
def test_a_second_series_is_found_however_far_down_a_large_file_it_begins(site, monkeypatch, spans_held, repeats):
    monkeypatch.setattr("meterlake.formats.text.BLOCK_BYTES", 20_000)
    monkeypatch.setattr("meterlake.ingest.files.collisions.SPANS_HELD", spans_held)
    readings = [one for meter in range(30) for one in series(range(100), f"M{meter}")]
    random.Random(0).shuffle(readings)
    second = series(range(500, 600), "M7" if repeats else "M30")
    result = site.run(site.write("large.csv", csv_text(readings + second)))
    assert len(result.rejected) == repeats
    assert site.one("SELECT count(*) FROM original") == (0 if repeats else 3100)
