"""E-files, the ledger, the archive and the quarantine."""

import gzip
import hashlib
import random

import pytest
from support import csv_text, efile, hours, series

from meterlake.formats import text
from meterlake.ingest.merging import buffer

pytestmark = pytest.mark.slow

DIAL = series([100, 101, 103, 106])


def ledger(site):
    return site.rows(
        "SELECT status, rows_declared, rows_read, rows_accepted, rows_duplicate, rows_quarantined "
        "FROM deliveries ORDER BY ALL"
    )


def test_an_efile_goes_from_the_inbox_to_the_archive_and_the_month(site):
    name, data = efile(DIAL)
    site.drop(f"deep/er/{name}", data)
    assert site.run().exit_code == 0
    assert ledger(site) == [("loaded", 4, 4, 4, 0, 0)]
    assert site.rows("SELECT building, meter, funcid, local_time, data, line FROM original ORDER BY line LIMIT 1") == [
        ("LN", "M1", "PAP", hours(0), 100, 2)
    ]
    assert site.rows("SELECT area, description, data_type FROM points") == [("SY", "正向有功", "Acc")]
    assert site.totals() == [6] * 4
    assert not list((site.folder / "inbox").rglob("*.txt"))
    digest = hashlib.sha256(data).hexdigest()
    assert site.workspace.lake.store.read(f"archive/{digest[:2]}/{digest}") == data


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.decode("gb2312").encode("utf-8"),
        lambda data: data.decode("gb2312").encode("utf-8-sig"),
        lambda data: b"<! System=PIAS !>\r\n<Curve::LN>\r\n" + data + b"</Curve::LN>\r\n",
        lambda data: data.replace(b"\r\n", b"\n"),
        lambda data: data.replace(b"\r\n", b"\r\n\r\n"),
        lambda data: data.replace(b"#\t", b"#").replace(b"@\t", b"@"),
        lambda data: data.rstrip(),
        gzip.compress,
    ],
)
@pytest.mark.parametrize("description", ["正向有功", "状态"])
def test_spellings_of_one_file(site, change, description):
    site.drop("LN20240305000100-PIAS-4-21-FACTOR_CURVE_G.txt", change(efile(DIAL, description=description)[1]))
    site.run()
    assert site.rows("SELECT rows_accepted, system_code, source_table FROM deliveries") == [
        (4, "PIAS", "FACTOR_CURVE_G")
    ]
    assert site.rows("SELECT DISTINCT description FROM original") == [(description,)]


def test_times_are_china_time_in_any_project(new_site):
    site = new_site(timezone="Europe/London")
    site.drop(*efile(DIAL))
    site.run()
    assert site.one("SELECT min(local_time) FROM original") == hours(-8)


def test_bad_rows_are_quarantined_with_their_lines(site):
    rows = [
        "#\tM1\t\tPAP\t20240304000000\t100\t",
        "#\tM1\tNULL\tPAP\t20240304010000\tNULL\tNULL",
        "",
        "#\tM1\tSY\tPAP\t20240230010000\t5\t",
        "#\tM1\tSY\tPAP\t20240304020000\t1O2\t",
        "#\t\tSY\tPAP\t20240304020000\t5\t",
        "#\tM1\tSY\tPAP\t19891231000000\t5\t",
        "#\tM1\tSY\tPAP\t20240603000000\t5\t",
        "#\tM1\tSY\tPAP",
        "M1\tSY\tPAP\t20240304020000\t5\t",
        "#\tM1\tSY\tPAP\t20240304030000\tinf\t",
        "#\tM1\tSY\tPAP\t20240304040000\t104",
    ]
    site.drop(efile([], declared=11)[0], "\r\n".join(["@\tID\tAREA\tTYPE\tTIME\tCONTENT\tDESC", *rows, ""]).encode())
    assert "7 of its 11 rows cannot be read" in site.run().rejected[0].reason
    assert site.cli("replay", efile([], declared=11)[0], "--accept")[0] == 0
    reasons = [
        "bad_time",
        "not_a_number",
        "bad_id",
        "time_too_old",
        "time_in_future",
        "field_count",
        "not_a_row",
        "not_a_number",
    ]
    assert site.rows("SELECT line, reason FROM quarantine ORDER BY line") == [(3, "no_value"), *enumerate(reasons, 5)]
    assert site.one("SELECT raw FROM quarantine WHERE line = 6") == rows[4]
    assert ledger(site) == [("loaded", 11, 11, 2, 0, 9)]
    assert site.totals() == [4] * 4


def test_a_wrong_count_rejects_one_file_and_replay_accepts_it(site):
    name, data = efile(DIAL, declared=5)
    site.drop(name, data)
    site.drop(*efile(series([7, 9], "M2"), issued="20240305000200"))
    code, output = site.cli("run")
    assert code == 1
    assert "declares 5 rows but has 4" in output
    assert site.column("SELECT DISTINCT meter FROM original") == ["M2"]
    assert site.cli("run")[0] == 0
    assert site.cli("check")[0] == 1
    assert site.cli("replay", name)[0] == 1
    assert site.cli("replay", name, "--accept")[0] == 0
    assert site.totals() == [8] * 4
    assert site.cli("check")[0] == 0


def test_a_rejected_file_makes_no_later_one_a_duplicate(site):
    name, data = efile(DIAL)
    site.run(site.write(f"a/{efile(DIAL, declared=9)[0]}", data))
    site.run(site.write(f"b/{name}", data[:-60]))
    site.run(site.write(f"c/{name}", data))
    site.run(site.write(f"d/{name}", data))
    assert sorted(row[0] for row in ledger(site)) == ["duplicate", "loaded", "rejected", "rejected"]
    assert (site.folder / "c" / name).exists()
    assert site.totals() == [6] * 4


def test_conflicts_go_to_the_later_issue_whatever_arrives_first(new_site):
    files = [
        efile(DIAL),
        efile([*DIAL[:3], ("M1", "PAP", hours(3), 107)], issued="20240306000000"),
        efile(DIAL, issued="20240307000000"),
    ]
    for order in ([0, 1], [1, 0], [2, 1, 0], [0, 2, 1]):
        site = new_site()
        for index in order:
            site.drop(*files[index])
            site.run()
        assert site.totals() == [6 if 2 in order else 7] * 4
        assert site.events() == ["conflict"]
        assert site.one("SELECT sum(rows_accepted + rows_superseded) FROM deliveries") == 5


def test_priority_beats_time_and_a_later_line_an_earlier_one(site):
    site.configure(tables="[sources.checked]\npriority = 5")
    site.drop("checked/a.csv", csv_text([*DIAL, ("M1", "PAP", hours(3), 108), DIAL[0]]))
    site.run()
    site.now = "2024-06-02"
    site.load(series([100, 101, 103, 120]))
    assert site.totals() == [8] * 4
    assert ledger(site) == [("loaded", None, 4, 0, 3, 0), ("loaded", None, 6, 4, 1, 0)]
    assert site.column("SELECT rows_superseded FROM deliveries") == [1, 1]


def test_withdraw_brings_back_what_was_superseded(site):
    site.drop(*efile(DIAL))
    site.run()
    before = site.figures()
    name, data = efile([*series([100, 101, 150, 160, 170]), *series([1, "x"], "M2")], issued="20240306000000")
    site.drop(name, data)
    site.run()
    assert site.totals() == [70] * 4
    assert site.cli("withdraw", name)[0] == 0
    assert site.figures() == before
    assert site.rows("FROM quarantine") == []
    assert "is withdrawn" in site.cli("withdraw", name)[1]
    site.project.replay(name)
    assert site.totals() == [70] * 4


def test_an_unknown_type_is_kept_and_built_once_the_registry_names_it(site):
    site.drop(*efile(series([5, 6, 8], funcid="RAP")))
    assert "untyped_points" in site.cli("run")[1]
    assert site.totals() == [0] * 4
    site.points("*,*,RAP,Acc")
    site.run()
    assert site.totals() == [3] * 4
    assert site.one("SELECT passed FROM checks WHERE check_name = 'untyped_points'")


def test_a_point_can_become_text_and_a_number_again(site):
    site.load(series(["open", "007"], funcid="door"))
    site.points("*,*,door,text")
    site.run()
    assert site.column("SELECT data FROM original_text ORDER BY line") == ["open", "007"]
    assert site.rows("FROM quarantine") == site.rows("FROM original") == []
    site.points("*,*,door,Inst")
    site.run()
    assert site.column("SELECT data FROM original") == [7]


def test_unfinished_files_are_neither_read_nor_removed(site):
    names = ["tmp/a.csv", ".a.csv", "a.csv.tmp", "a.part", "a.FILEPART"]
    paths = [site.drop(name, csv_text(DIAL)) for name in names]
    with site.drop("open.csv", csv_text(DIAL[:2])).open("a") as writing:
        assert "still being written" in site.cli("run")[1]
        assert ledger(site) == []
        writing.write(csv_text(DIAL[2:]).split("\n", 1)[1])
    site.run()
    assert site.totals() == [6] * 4
    assert all(path.exists() for path in paths)


@pytest.mark.parametrize("seed", range(3))
def test_blocks_and_spills_lose_no_row_and_no_line_number(site, monkeypatch, seed):
    from meterlake.frames import work_units

    monkeypatch.setattr(text, "BLOCK_BYTES", 300_000)
    monkeypatch.setattr(buffer, "MEMORY_ROWS", 9_000)
    monkeypatch.setattr(work_units, "UNIT_ROWS", 12_000)
    monkeypatch.setattr(work_units, "SHARED_ROWS", 1000)
    rng = random.Random(seed)
    readings = [reading for meter in range(100) for reading in series(range(1000, 1500), f"M{meter}", step=900)]
    readings += rng.sample(readings, 50)
    rng.shuffle(readings)
    lines = (efile(readings)[1].decode("gb2312") if seed else csv_text(readings).replace("\n", "\r\n")).split("\r\n")
    for _ in range(20):
        lines.insert(rng.randrange(1, len(lines)), rng.choice(["", "#\tbroken"]))
    bad = [number for number, line in enumerate(lines, 1) if "broken" in line]
    site.drop(efile([], declared=len(readings) + len(bad))[0] if seed else "a.csv", "\r\n".join(lines).encode("gb2312"))
    site.run()
    assert ledger(site)[0][3:] == (50_000, 50, len(bad))
    assert site.column("SELECT line FROM quarantine ORDER BY line") == bad
    for meter, data, line in site.rows("SELECT meter, data, line FROM original USING SAMPLE 200"):
        assert {meter, str(int(data))} <= set(lines[line - 1].replace(",", "\t").split("\t"))
    assert site.totals() == pytest.approx([49_900] * 4)
