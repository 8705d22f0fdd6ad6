"""Files out."""

import csv
import io
import re

import pytest
import python_calamine
from support import csv_text, efile, series

from meterlake.operations.exports import efiles, writing

pytestmark = pytest.mark.slow

READINGS = "SELECT building, meter, funcid, receivetime, data FROM original ORDER BY ALL"


@pytest.fixture
def loaded(site):
    site.run(
        site.drop(*efile([*series([1e-7, 0.1 + 0.2, 123456789.125], "007", step=50_000), *series([5, 6], "=1+1")]))
    )
    return site


@pytest.mark.parametrize("kind", ["efile", "csv", "text", "excel", "json", "jsonl", "parquet"])
def test_an_export_loads_back_to_the_same_readings(loaded, new_site, kind):
    other = new_site()
    assert loaded.cli("export", "original", "--to", other.folder / "inbox", "--format", kind, "--ok")[0] == 0
    assert other.run().exit_code == 0
    found, expected = other.rows(READINGS), loaded.rows(READINGS)
    assert [row[:4] for row in found] == [row[:4] for row in expected]
    assert [row[4] for row in found] == pytest.approx(
        [row[4] for row in expected], rel=1e-15 * (kind == "excel"), abs=0
    )
    assert other.one("SELECT sum(rows_declared) FROM deliveries") == 5
    assert not list((other.folder / "inbox").iterdir())


def test_efiles_keep_to_the_specification_and_are_split(loaded, tmp_path, monkeypatch):
    monkeypatch.setattr(efiles, "MAX_BYTES", 150)
    loaded.project.export(
        "original", to=str(tmp_path / "out"), format="efile", system_code="PIAS", source_table="CURVE"
    )
    files = sorted((tmp_path / "out").iterdir())
    assert len(files) == 3
    for file in files:
        header, *rows, end = file.read_bytes().decode("gb2312").split("\r\n")
        assert re.fullmatch(rf"LN-2024030[45]-20240601120000-PIAS-{len(rows)}-\d\d-CURVE\.txt", file.name)
        assert (header, end, file.stat().st_size <= 150) == ("@\tID\tAREA\tTYPE\tTIME\tCONTENT\tDESC", "", True)
        assert all(re.fullmatch(rf"#\t\S+\tSY\tPAP\t{file.name[3:11]}\d{{6}}\t\S+\t正向有功", row) for row in rows)


def test_what_an_efile_cannot_hold_is_refused(site, tmp_path):
    site.run(site.drop("a.csv", csv_text(series([1], "€"))))
    command = ("export", "original", "--to", tmp_path / "out", "--format", "efile")
    assert "province code" in site.cli(*command, "--encoding", "gb18030")[1]
    assert "not in gb2312" in site.cli(*command, "--province", "LN")[1]
    assert not (tmp_path / "out").exists()


def test_text_never_becomes_a_formula(site, tmp_path, monkeypatch):
    query = """SELECT unnest(['=1+1', '@x', '-2', ' +a']) AS "=a", -1.5 AS b"""
    site.project.export(query, to=str(tmp_path / "a.csv"))
    assert [row[0] for row in csv.reader(io.StringIO((tmp_path / "a.csv").read_text()))] == [
        "'=a",
        "'=1+1",
        "'@x",
        "-2",
        "' +a",
    ]
    monkeypatch.setattr(writing, "SHEET_ROWS", 3)
    site.project.export(query, to=str(tmp_path / "a.xlsx"))
    book = python_calamine.CalamineWorkbook.from_path(tmp_path / "a.xlsx")
    assert [book.get_sheet_by_index(at, load_merged_cells=False).to_python()[:2] for at in (0, 1)] == [
        [["=a", "b"], [text, -1.5]] for text in ("=1+1", " +a")
    ]


def test_a_saved_export_to_each_kind_of_place(loaded, served):
    query = "SELECT meter, data_value FROM servicedata_1d WHERE day = $day AND meter = '=1+1'"
    options = {
        "query": query,
        "to": served.url + "/out/{date:%Y}",
        "name": "use_{date:%m%d}",
        "ok": True,
        "rename_before": "old=older",
        "delete_after": "busy",
    }
    loaded.section("exports.daily", **options, **served.options)
    served.put("out/2024/old", "x"), served.put("out/2024/busy", "")
    loaded.now = "2024-03-05 06:00"
    for arguments in ((), (), ("daily", "--if-exists", "skip")):
        code, output = loaded.cli("export", *arguments)
        assert code == 0, output
    assert served.files() == {
        "out/2024/older": b"x",
        "out/2024/use_0304.csv": b"meter,data_value\n'=1+1,1.0\n",
        "out/2024/use_0304.csv.ok": b"1;27\n",
    }
    assert loaded.rows("SELECT export, status, rows, bytes FROM exports ORDER BY lake_version") == [
        ("daily", status, 1, 27) for status in ("sent", "sent", "skipped")
    ]


def test_someone_elses_file_is_overwritten_only_when_asked(loaded, tmp_path):
    (tmp_path / "a.csv").write_text("mine")
    command = ("export", "original", "--day", "2024-03-05", "--out", tmp_path / "a.csv")
    assert (loaded.cli(*command)[0], (tmp_path / "a.csv").read_text()) == (2, "mine")
    assert "1 row," in loaded.cli(*command, "--if-exists", "overwrite")[1]


def test_one_province_never_merges_the_points_of_two_buildings(site, tmp_path):
    site.run(site.drop("east.csv", csv_text(series([1, 2]), "East")))
    site.run(site.drop("west.csv", csv_text(series([None, None, 70, 90]), "West")))
    options = ("--to", tmp_path / "out", "--format", "efile", "--province", "LN")
    code, text = site.cli("export", "original", *options)
    assert (code, (tmp_path / "out").exists()) == (2, False)
    assert "M1/PAP is in the buildings East and West" in text
    assert site.cli("export", "SELECT * REPLACE (building || '_' || meter AS meter) FROM original", *options)[0] == 0
    (file,) = (tmp_path / "out").iterdir()
    assert [row.split("\t")[1] for row in file.read_text().splitlines()[1:]] == ["East_M1"] * 2 + ["West_M1"] * 2
