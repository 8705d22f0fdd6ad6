"""Every format gives the same readings; damaged and oversized files are refused."""

import datetime as dt
import gzip
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapefile
import xlsxwriter
from support import csv_text, efile, series

from meterlake.formats import limits
from meterlake.formats.header import narrow, narrow_column

pytestmark = pytest.mark.slow

NAMES = ("building", "meter", "funcid", "receivetime", "data")
ROWS = [("楼", "007", "PAP", when, value) for _, _, when, value in series([1.125, 2, 1234.5])]
RECORDS = [dict(zip(NAMES, (*row[:3], str(row[3]), row[4]), strict=True)) for row in ROWS]
XML_ROWS = "".join(
    "<row>" + "".join(f"<{name}>{value}</{name}>" for name, value in record.items()) + "</row>\n" for record in RECORDS
)


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def excel(buffer):
    with xlsxwriter.Workbook(buffer, {"default_date_format": "yyyy-mm-dd hh:mm"}) as book:
        book.add_worksheet("Notes").write_row(0, 0, ["Read", "me"])
        sheet = book.add_worksheet("Data")
        for index, row in enumerate([["A title"], [], NAMES, *ROWS]):
            sheet.write_row(index, 1, row)


def dbf(buffer):
    with shapefile.Writer(dbf=buffer, encoding="gbk") as table:
        for name in ("building", "ID", "TYPE", "TIME"):
            table.field(name, "C", 20)
        table.field("CONTENT", "N", 12, 3)
        for record in RECORDS:
            table.record(*record.values())
    buffer.getbuffer()[29] = 0x4D


def zipped(members):
    def write(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as bundle:
            for name, content in members.items():
                bundle.writestr(name, content)

    return written(write)


def e_language(header, rows):
    return (
        "<! System=X Code=GBK !>\n// note\n<Energy::North building='楼' "
        f"funcid=PAP>\n{header}\n{rows}\n</Energy::North>\n"
    ).encode("gbk")


FILES = {
    "a.xlsx": written(excel),
    "a.dbf": written(dbf),
    "a.parquet": written(
        lambda buffer: pq.write_table(pa.table(dict(zip(NAMES, zip(*ROWS, strict=True), strict=True))), buffer)
    ),
    "records.json": json.dumps(RECORDS, indent=1),
    "rows.json": json.dumps([NAMES, *(list(record.values()) for record in RECORDS)]),
    "columns.json": json.dumps({"result": {name: [record[name] for record in RECORDS] for name in NAMES}}),
    "nested.json": json.dumps(
        {
            "building": "楼",
            "meters": [
                {
                    "meter": "007",
                    "funcid": "PAP",
                    "log": [{"receivetime": one["receivetime"], "v": {"data": one["data"]}} for one in RECORDS],
                }
            ],
        }
    ),
    "a.jsonl": "".join(json.dumps(record) + "\n" for record in RECORDS),
    "blank_lines.jsonl.gz": gzip.compress("\r\n\r\n".join(map(json.dumps, RECORDS)).encode()),
    "elements.xml": f'<?xml version="1.0" encoding="GBK"?>\n<export xmlns="urn:x">{XML_ROWS}</export>'.encode("gbk"),
    "attributes.xml": '<m building="楼" meter="007" funcid="PAP">'
    + "".join(f'<data receivetime="{row[3]}">{row[4]}</data>' for row in ROWS)
    + "</m>",
    "a.zip": zipped(
        {
            "../../../escape.csv": csv_text([row[1:] for row in ROWS], "楼"),
            "__MACOSX/._x": "x",
            "photo.jpg": b"\xff\xd8\0",
        }
    ),
    "rows.e": e_language(
        "@ id meter receivetime data\n% i s s f",
        "\n".join(f"# {at} 007 '{row[3]}' {row[4]} // ok" for at, row in enumerate(ROWS)),
    ),
    "attributes.e": e_language(
        "@@ id name value", "\n".join(f"#1 meter 007\n#2 receivetime '{row[3]}'\n#3 data {row[4]}" for row in ROWS)
    ),
    "columns.e": e_language(
        "@# id name a b c",
        "#1 meter 007 007 007\n#2 receivetime "
        + " ".join(f"{row[3]:%Y-%m-%d_%H:%M}" for row in ROWS)
        + "\n#3 data 1.125 2 1234.5",
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_gives_the_same_readings(site, tmp_path, name):
    site.drop(name, FILES[name])
    result = site.run()
    assert result.exit_code == 0, result.rejected
    assert site.rows("SELECT building, meter, funcid, local_time, data FROM original ORDER BY 4") == ROWS
    assert (
        site.one("SELECT sum(rows_accepted) FROM deliveries")
        == site.one("SELECT count(DISTINCT line) FROM original")
        == 3
    )
    assert not list(tmp_path.parent.rglob("escape.csv"))


@pytest.mark.parametrize("name", [name for name in FILES if name != "a.jsonl"])
def test_a_file_that_is_cut_short_is_rejected(site, name):
    content = FILES[name] if isinstance(FILES[name], bytes) else FILES[name].encode()
    site.drop(name, content[:-30])
    assert len(site.run().rejected) == 1
    assert site.rows("FROM original") == []


def test_a_json_line_that_is_cut_short_is_quarantined(site):
    site.run(site.drop("a.jsonl", FILES["a.jsonl"][:-9]))
    assert site.rows("SELECT line, reason FROM quarantine") == [(3, "not_a_row")]


def test_a_sheet_by_name(site):
    file = site.write("a.xlsx", FILES["a.xlsx"])
    assert 'Did you mean "Data"' in site.run(file, sheet="Date").rejected[0]["reason"]
    assert site.run(file, sheet="data").deliveries[0]["rows_accepted"] == 3


def test_what_is_no_table_is_archived_and_listed(site):
    for name, content in {
        "a.pdf": b"%PDF-1.7 x,y",
        "a.docx": zipped({"[Content_Types].xml": ""}),
        "README.txt": b"Hello\n",
        "a.bin": b"\0\1",
    }.items():
        site.drop(name, content)
    assert site.run().exit_code == 0
    assert site.rows("SELECT DISTINCT status, format, rows_read FROM deliveries") == [("loaded", "file", 0)]
    assert len(list((site.folder / "lake" / "archive").glob("??/*"))) == 4


def test_a_zip_files_members_are_judged_apart_and_withdrawn_together(site):
    site.drop("day.zip", zipped(dict([efile(series([1, 2])), efile(series([1, 2], "M2"), declared=3)])))
    assert [entry["status"] for entry in site.run().deliveries] == ["loaded", "loaded", "rejected"]
    site.project.withdraw("day.zip")
    assert site.rows("FROM original") == []
    site.project.replay("day.zip")
    assert site.totals() == [1] * 4


def test_a_plain_table_gains_columns_and_loses_a_withdrawn_delivery(site):
    site.run(site.write("a.csv", "id,Floor area\n007,12\n"), table="rooms")
    site.run(site.write("b.csv", "ID,use\n008,lab\n"), table="rooms")
    assert site.rows("SELECT id, floor_area, use FROM rooms ORDER BY id") == [("007", "12", None), ("008", None, "lab")]
    site.project.withdraw("a.csv")
    assert site.column("SELECT id FROM rooms") == ["008"]
    assert "of its own" in site.run(site.write("c.csv", "a,b\n1,2\n"), table="original").rejected[0]["reason"]


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.csv.gz", lambda: gzip.compress(b"\n" * 120 * 1024**2), "unpacked size"),
        ("a.zip", lambda: zipped({"a.csv": b"\n" * 120 * 1024**2}), "unpacked size"),
        ("deep.zip", lambda: zipped({"b.zip": zipped({"c.zip": zipped({"a.csv": "x"})})}), "zip files within"),
        ("a.csv", lambda: "a,b" + "x" * 3 * limits.LINE_BYTES, "line's length"),
        (
            "b.csv",
            lambda: csv_text(series(range(3000))) + "B,M1,PAP," + "x" * 2 * limits.LINE_BYTES + ",1\n",
            "line's length",
        ),
        ("a.json", lambda: "[" * 100_000 + "]" * 100_000, "nesting"),
        ("b.json", lambda: '{"a":' * 100 + "1" + "}" * 100, "nesting"),
        ("c.json", lambda: json.dumps(dict.fromkeys(map(str, range(2000)), 1) | {"points": [{}] * 40_000}), "cells"),
        ("d.json", lambda: json.dumps([{str(index % 9000): 1} for index in range(9000)]), "cells"),
        ("a.xml", lambda: "<a>" * 1000 + "</a>" * 1000, "nesting"),
        ("b.xml", lambda: f'<!DOCTYPE a [<!ENTITY x SYSTEM "file://{__file__}">]><a><b>&x;</b><b/></a>', "entities"),
        ("c.xml", lambda: '<!DOCTYPE a [<!ENTITY x "1">]><a><b c="&x;"/><b/></a>', "entities"),
    ],
)
def test_limits(site, name, make, message):
    site.drop(name, make())
    (entry,) = site.run().rejected
    assert message in entry["reason"]


def test_nem12_quality_ranges_and_market_time(site):
    values = ",".join(["0.5"] * 48)
    site.drop(
        "a.csv",
        f"100,NEM12,202403050000,A,B\n200,NMI1,E1,E1,E1,,9,kWh,30,\n300,20240304,{values},V,,,\n400,1,2,S14,,\n400,3,47,A,,\n400,48,48,N,,\n900\n",
    )
    site.run()
    assert site.rows(
        "SELECT min(local_time), sum(data_value), count(*) FILTER (data_flag = 1) FROM servicedata_15min"
    ) == [(dt.datetime(2024, 3, 3, 22), 23.5, 4)]
    assert site.column("SELECT unit FROM points") == ["kWh"]


def test_many_small_files_make_few_parquet_files(site):
    for index in range(300):
        site.drop(f"{index}.csv", csv_text(series([1, 2], f"M{index}")))
    assert len(site.run().deliveries) == 300
    assert len(site.workspace.snapshot().tables["original"].files) == 1


def test_a_column_of_ids_is_normalised_as_each_id_is():
    letters = [chr(code) for code in (*range(0xD800), *range(0xE000, 0x30000))]
    ids = [*letters, "Cafe\u0301", "\u1100\u1161", ""]
    assert narrow_column(pa.array(ids)).to_pylist() == list(map(narrow, ids))


def test_ids_in_a_file_are_spelled_as_the_registry_spells_them(site):
    spellings = {"R\u2126": "R\u03a9", "\uf94c1": "\u6a131"}  # the ohm sign, and a CJK compatibility ideograph
    site.run(site.write("a.csv", csv_text([row for meter in spellings for row in series([1], meter)])))
    assert site.one("SELECT list(meter ORDER BY meter) FROM original") == list(spellings.values())


def test_a_byte_that_is_not_text_is_shown_with_its_line(site):
    text = csv_text(series(range(100))).encode().replace(b",57\n", b",57\xff\n")
    (delivery,) = site.project.run(site.drop("a.csv", text)).rejected
    assert "(after 'B,M1,PAP,2024-03-06 09:00:00,57')" in delivery.reason
