"""The registry of points, and the settings."""

import pytest
from support import hours, series


def test_the_most_specific_row_wins_and_user_columns_show(site):
    site.points("*,*,PAP,Acc,1,,\nB,,PAP,Acc,2,,\n,M2,PAP,acc,3,007,2\nB,M3,PAP,ACC,4,010,10", "multiplier,room,floor")
    site.load([reading for meter in ("M1", "M2", "M3") for reading in series([5, 6], meter)])
    site.load(series([5, 6]), building="C")
    assert site.column("SELECT data_value FROM servicedata_1d ORDER BY building, meter") == [2, 3, 4, 1]
    assert site.rows("SELECT meter, room FROM points WHERE floor > 5") == [("M3", "010")]


@pytest.mark.parametrize("spellings", [("M1", "Ｍ１"), ("Café", "Cafe\u0301"), ("동", "\u1103\u1169\u11bc")])
def test_two_spellings_of_an_id_are_one_point(site, spellings):
    plain, other = spellings
    site.points(f"B,{other},PAP,Acc,10", "multiplier")
    site.write("registry/objects.csv", f"building,object_sign,formula\nB,twice,2 * [{other}]\n")
    site.load([*series([5, 6], plain), *series([8], other, start=hours(2))])
    assert site.rows("SELECT meter, data_value FROM servicedata_1d") == [(plain, 30)]
    assert site.column("SELECT data_value FROM objectdata_1d") == [60]


def test_a_changed_row_rebuilds_its_point_and_no_other(site):
    site.load([*series([5, 6]), *series([5, 6], "M2")])
    site.points("*,*,PAP,Acc,,\nB,M2,PAP,Acc,80,", "multiplier,name")
    assert {(row["keys"], row["reason"]) for row in site.run().computed} == {(1, "registry: points")}
    site.points("*,*,PAP,Acc,,\nB,M2,PAP,Acc,80,Pump", "multiplier,name")
    assert site.run().computed == []
    assert site.totals() == [81] * 4


def test_a_registry_as_a_spreadsheet_saves_it(site):
    site.write(
        "registry/points.csv",
        "\ufeffOur meters\r\n\r\nFuncID;Data Type;Multiplier;Collect cycle;\r\nPAP;Acc;1,5;1h;\r\n;;;;\r\n".encode(),
    )
    site.load(series([5, 7]))
    assert site.totals() == [3] * 4


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ("B,M1,PAP,Acc\nB,M1,PAP,Acc", "", "line 3"),
        (f"B,M1,PAP,Acc,,{hours(5)}\nB,M1,PAP,Acc,{hours(4)},", "time_begin,time_end", "Two rows apply to B/M1/PAP"),
        ("B,M1,PAP,Accum", "", "line 2, column data_type"),
        ("B,M1,PAP,Acc,x", "multiplier", '"x" is not a number'),
        ("B,M1,PAP,Acc,0", "multiplier", "erase all usage"),
        ("B,M1,PAP,Acc,80", "multipler", "looks like a misspelling"),
        ("B,M1,PAP,Acc,01/02/2024", "time_begin", "day-first or month-first"),
        ("B,M1,,Acc", "", "funcid is empty"),
    ],
)
@pytest.mark.slow
def test_a_wrong_row_is_named_and_nothing_changes(site, rows, columns, message):
    version = site.load(series([5, 6])).version
    site.points(rows, columns)
    waiting = site.drop("a.csv", "building,meter,funcid,receivetime,data\n")
    code, output = site.cli("run")
    assert (code, "registry/points.csv" in output, message in output) == (2, True, True), output
    assert (site.workspace.snapshot().version, waiting.exists()) == (version, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("setle_after = '1h'", 'Did you mean "settle_after"'),
        ("completeness = 95", "share from 0 to 1"),
        ("x = ", "not UTF-8 TOML"),
    ],
)
def test_wrong_settings_are_named(site, line, message):
    site.configure(line)
    code, output = site.cli("status")
    assert (code, message in output) == (2, True)
