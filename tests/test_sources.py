"""Sources, on real servers."""

import threading
import time

import pytest
import servers
from support import csv_text, efile, free_port, series

from meterlake.ingest.arrivals import sources

pytestmark = pytest.mark.slow

EVERY_REMOTE = pytest.mark.parametrize("served", ["ftp", "ftps", "sftp"], indirect=True)
IN_A_FOLDER = pytest.mark.parametrize("served", ["folder"], indirect=True)


def day(meter):
    return csv_text(series([1, 2, 3], meter))


def source(site, served, below="", **options):
    site.section("sources.remote", **{"path": served.url + below, "quiet": 0.6} | served.options | options)


def meters(site):
    return site.column("SELECT DISTINCT meter FROM original ORDER BY 1")


def test_files_load_once_and_late_old_ones_load_too(site, served):
    source(site, served, "/out")
    for name, content in {
        "out/a.csv": day("A"),
        "out/深 #1/b.csv": day("B"),
        "out/empty.csv": csv_text([]),
        "out/c.csv.part": day("C"),
        "out/tmp/d.csv": day("D"),
    }.items():
        served.put(name, content)
    assert "3 files ready" in site.cli("sources")[1]
    assert site.run().exit_code == 0
    assert site.rows("SELECT name, rows_read FROM deliveries WHERE status = 'loaded' ORDER BY 1") == [
        ("a.csv", 3),
        ("empty.csv", 0),
        ("深 #1/b.csv", 3),
    ]
    served.downloads.clear()
    served.put("out/late.csv", day("L"), age=10**8)
    assert [entry["name"] for entry in site.run().deliveries] == ["late.csv"]
    assert set(served.downloads) <= {"late.csv"}
    assert len(served.files()) == 6


@pytest.mark.parametrize(("after", "left"), [("delete", []), ("rename", ["done/a.csv", "done/a.csv.ok"])])
def test_flags_and_what_happens_afterwards(site, served, after, left):
    source(site, served, after=after, rename_to="done/{name}", flag_suffix=".ok")
    for name, content in {"a.csv": day("A"), "a.csv.ok": "", "b.csv": day("B")}.items():
        served.put(name, content)
    assert site.run().notes == ["Waiting: b.csv has no .ok file yet."]
    assert (meters(site), sorted(served.files())) == (["A"], ["b.csv", *left])
    assert not any(found["ready"] for found in site.project.sources())


@EVERY_REMOTE
def test_a_dropped_connection_is_retried_and_loses_nothing(site, served):
    source(site, served, after="delete", parallel=1)
    served.put("a.csv", day("A"))
    served.drops = 3
    assert (site.run().exit_code, list(served.files())) == (1, ["a.csv"])
    served.drops = 2
    assert (site.run().exit_code, meters(site), served.files()) == (0, ["A"], {})


@EVERY_REMOTE
def test_an_upload_in_progress_waits(site, served):
    source(site, served, after="delete")
    served.put("stalled.csv", day("S")[:-9], age=20)
    name, data = efile(series([1, 2, 3]))
    served.put(name, data[: data.rindex(b"#")], age=20)
    done = threading.Event()

    def upload():
        text = day("G")
        while not done.wait(0.05):
            served.put("growing.csv", text := text + "\n", age=0)

    (thread := threading.Thread(target=upload)).start()
    time.sleep(0.1)
    try:
        assert len(site.run().notes) == 2
    finally:
        done.set()
        thread.join()
    assert (meters(site), len(served.files())) == ([], 3)
    served.put("stalled.csv", day("S"), age=0)
    served.put(name, data, age=0)
    site.run()
    assert (meters(site), served.files()) == (["G", "M1", "S"], {})


@EVERY_REMOTE
def test_a_wrong_password_is_named_but_not_shown(site, served, monkeypatch):
    source(site, served)
    monkeypatch.setenv("TEST_PASSWORD", "hunter2")
    code, output = site.cli("sources")
    assert (code, "password_env" in output, "hunter2" in output) == (1, True, False)


@pytest.mark.parametrize(
    ("served", "option", "remedy"),
    [("sftp", "known_hosts", "host key"), ("ftps", "ca_file", "certificate")],
    indirect=["served"],
)
def test_a_server_that_cannot_be_verified_is_refused(site, served, option, remedy):
    source(site, served, **{option: ""})
    served.put("a.csv", day("A"))
    code, output = site.cli("run")
    assert (code, remedy in output, meters(site)) == (1, True, [])


def test_a_changed_host_key_is_refused(site, tmp_path):
    import asyncssh

    with servers.sftp(tmp_path) as served:
        host = (tmp_path / "known_hosts").read_text().split()[0]
        (tmp_path / "known_hosts").write_text(
            f"{host} {asyncssh.generate_private_key('ssh-ed25519').export_public_key().decode()}"
        )
        source(site, served)
        assert "does not match" in site.cli("sources")[1]


def test_one_dead_source_does_not_stop_the_rest(site):
    site.section("sources.dead", path=f"ftp://127.0.0.1:{free_port()}/")
    site.section("sources.gone", path="nowhere")
    site.drop("a.csv", day("A"))
    result = site.run()
    assert (result.exit_code, len(result.problems), meters(site)) == (1, 2, ["A"])


def test_a_password_in_a_url_is_refused_and_not_shown(site):
    site.section("sources.remote", path="ftp://me:hunter2@127.0.0.1/")
    code, output = site.cli("run")
    assert (code, "password_env" in output, "hunter2" in output) == (2, True, False)


@IN_A_FOLDER
def test_count_files(site, served):
    source(site, served, count_file="counts.txt", after="delete")
    for name, content in {
        "123.txt": day("A"),
        "456.txt": day("B"),
        "789.txt": day("C"),
        "counts.txt": "123.txt;3;20010101\n456.txt;300;20010101\n",
    }.items():
        served.put(name, content)
    result = site.run()
    assert "declares 300 rows but has 3" in result.rejected[0]["reason"]
    assert (meters(site), result.notes, list(served.files())) == (
        ["A"],
        ["Waiting: 789.txt is not in a count file yet."],
        ["789.txt"],
    )


@IN_A_FOLDER
@pytest.mark.parametrize(
    ("below", "options", "expected"),
    [
        ("/{date:%Y/%m/%d}", {}, "ABCD"),
        ("/{date:%Y/%m/%d}", {"days": 2, "recursive": False}, "AB"),
        ("/{date-1:%Y/%m/%d}", {}, "BD"),
        ("", {"files": ["*_{date:%Y%m%d}.CSV"]}, "A"),
        ("", {"regex": "^[bc]"}, "BC"),
        ("", {"newest": 2}, "AB"),
        ("", {"modified_after": "2000-01-01"}, "ABDE"),
        ("", {"modified_before": "2000-01-01"}, "C"),
    ],
)
def test_dates_in_paths_and_filters(site, served, below, options, expected):
    files = {
        "2024/06/01/a_20240601.csv": 100,
        "2024/05/31/b.csv": 200,
        "2023/01/01/c.csv": time.time() - 1000,
        "2024/05/31/more/d.csv": 300,
        "other/e.csv": 400,
    }
    for name, age in files.items():
        served.put(name, day(name.rsplit("/", 1)[1][0].upper()), age)
    source(site, served, below, **options)
    site.run()
    assert "".join(meters(site)) == expected


@IN_A_FOLDER
def test_encoding_skipped_rows_and_replaced_characters(site, served):
    served.put("a.dat", "导出\n时间|+|电量\n2024-03-04 00:00|+|1\x02\n2024-03-04 01:00|+|3\n合计|+|4\n".encode("gbk"))
    source(
        site,
        served,
        encoding="gbk",
        skip_rows=1,
        skip_footer=1,
        separator=r"\|+\|",
        replace=[r"\u0002="],
        time="时间",
        value="电量=PAP",
    )
    assert [
        (entry["rows_accepted"], entry["rows_quarantined"], entry["rows_skipped"]) for entry in site.run().deliveries
    ] == [(2, 0, 1)]


def test_a_file_past_the_size_limit_stays_where_it_is(site):
    with (path := site.drop("huge.csv", "")).open("wb") as file:
        file.truncate(sources.limits.FILE_BYTES + 1)
    code, output = site.cli("run")
    assert (code, "past the limit of 6 GB" in output, path.exists()) == (1, True, True)
