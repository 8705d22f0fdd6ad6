"""`maintain`, `restore` and the webhook."""

import datetime as dt
import json
import shutil
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from deltalake import DeltaTable
from support import assert_same_figures, csv_text, efile, hours, series

from meterlake import MeterlakeError
from meterlake.operations.maintenance import compaction, packing
from meterlake.operations.repairs import Repair

pytestmark = pytest.mark.slow


def files(site, folder=""):
    return list(site.workspace.lake.store.sizes(folder))


def load_days(site, count, meters=("M1",)):
    for day in range(count):
        site.now = f"{hours(24 * day + 25)}"
        values = range(100 + 24 * day, 124 + 24 * day)
        site.load([one for meter in meters for one in series(values, meter, start=hours(24 * day))])


def test_maintain_changes_no_figure_and_leaves_only_what_is_needed(site, monkeypatch):
    monkeypatch.setattr("meterlake.storage.transaction.ALWAYS_MERGE_ROWS", 0)
    monkeypatch.setattr(packing, "ALONE_BYTES", 3000)
    load_days(site, 7, "AB")
    site.load(series(range(200), "C"))
    before, store = site.figures(), site.workspace.lake.store
    store.write(orphan := f"original/month=2024-03/{'0' * 20}.parquet", b"torn")
    store.write(own := "original/notes.txt", b"not ours")
    site.project.maintain()
    site.now = "2024-04-01"
    assert site.cli("maintain")[0] == 0
    assert_same_figures(site.figures(), before)
    assert (store.exists(orphan), store.exists(own), len(files(site, "archive")) <= 6) == (False, True, True)
    assert len([path for path in files(site, "original") if "month=" in path]) == 1
    assert store.remote or DeltaTable(site.folder / "lake/original").count() == len(before["original"])
    for name in ("3.csv", "8.csv"):
        assert site.project.replay(name).exit_code == 0
    site.assert_equals_rebuild()


def test_interleaved_files_become_ranges_of_points_and_then_stay(site, monkeypatch):
    monkeypatch.setattr("meterlake.storage.table_files.OWN_FILE_ROWS", 10)
    for module in ("operations.maintenance.compaction", "frames.work_units"):
        monkeypatch.setattr(f"meterlake.{module}.UNIT_ROWS", 3000)
    monkeypatch.setattr(compaction, "SMALL_ROWS", 100)
    monkeypatch.setattr("meterlake.ingest.merging.buffer.MEMORY_ROWS", 1000)
    monkeypatch.setattr("meterlake.frames.work_units.SHARED_ROWS", 100)
    monkeypatch.setattr("meterlake.ingest.merging.buffer._SAMPLE_EVERY", 16)
    for part in range(6):
        values = range(100 + 8 * part, 108 + 8 * part)
        site.load([one for meter in range(200) for one in series(values, f"M{meter}", start=hours(8 * part))])
    before = site.figures()
    site.project.maintain()
    settled = site.workspace.snapshot().tables["original"].files
    assert [(file.last_time - file.first_time) // 3600_000_000 for file in settled] == [23] * 4
    site.project.maintain()
    assert site.workspace.snapshot().tables["original"].files == settled
    assert_same_figures(site.figures(), before)


def test_versions_stay_for_their_retention_and_a_closed_periods_for_good(site):
    site.write("registry/tariffs.csv", "tariff,price\nt,1")
    site.write("registry/tenants.csv", "building,tenant_sign,formula,tariff\nB,shop,M1,t")
    site.points("B,M1,PAP,Acc")
    load_days(site, 2)
    site.now = "2024-04-02"
    site.project.close("2024-03", accept_incomplete=True)
    site.now = "2024-05-01"
    site.project.withdraw("1.csv")
    site.now = "2024-05-20"
    query = "SELECT sum(data_value) AS usage FROM servicedata_1h"
    with site.project.connect() as reader:
        site.project.withdraw("2.csv")
        site.now = "2024-05-26"
        site.project.maintain()
        assert reader.execute(query).fetchall() == [(23,)]
    closed = f"v{site.one('SELECT version FROM closed_periods')}"
    assert [
        site.project.sql(query, as_of=when)["usage"][0].as_py() for when in (closed, "2024-04-15", "2024-05-10")
    ] == [47, 47, 23]
    with pytest.raises(MeterlakeError, match="no version as old"):
        site.project.sql(query, as_of="2024-03-20")


@pytest.mark.parametrize("folder", ("servicedata_1h", "archive/packs"))
def test_damage_is_reported_and_nothing_is_removed(site, folder):
    load_days(site, 1)
    site.project.maintain()
    (path,) = [path for path in files(site, folder) if path.endswith((".parquet", ".zst")) and "_delta" not in path]
    data = bytearray((store := site.workspace.lake.store).read(path))
    data[len(data) // 2] ^= 1
    store.commit(path, bytes(data), replace=True)
    site.now, before = "2025-01-01", set(files(site))
    code, text = site.cli("maintain")
    assert (code, path.rpartition("/")[2] in text, before <= set(files(site))) == (1, True, True)


def test_old_high_frequency_readings_are_reduced_and_totals_and_extremes_stay(new_site):
    site = new_site("*,*,PAP,Acc,10 days\n*,*,T,Inst,10 days\n*,*,all,Acc,", columns="keep_raw")
    dial, levels = [100 + at * at / 1e4 for at in range(1441)], [2000 + at * 7919 % 101 / 100 for at in range(1441)]
    for start in (hours(0), dt.datetime(2024, 5, 30)):
        site.load(
            [*series(dial, f"M{start.month}", start=start, step=5), *series(levels, f"M{start.month}", "T", start, 5)]
        )
    site.load(series(dial, funcid="all", step=5) + series([2000] * 1441, "flat", "T", step=5))
    extremes = "SELECT min_value, max_value, max_time FROM fjd_statinst_15min ORDER BY meter, data_time"
    before = site.totals("additive"), site.rows(extremes)
    site.project.maintain()
    counts = dict(site.rows("SELECT meter || funcid, readings FROM points"))
    assert (counts["M3PAP"], counts["flatT"], counts["M5T"], counts["M1all"]) == (129, 129, 1441, 1441)
    assert counts["M3T"] == 1441  # fewer would give another mean
    assert (site.totals("additive"), site.rows(extremes)) == (pytest.approx(before[0]), before[1])
    assert (site.events(), site.cli("check")[0]) == ([], 0)
    site.assert_equals_rebuild()


@pytest.mark.parametrize("packed", (False, True))
def test_a_lake_is_restored_from_its_archive_registry_and_repairs(site, tmp_path, packed):
    site.write("registry/tariffs.csv", "tariff,price\nt,1.5")
    site.write("registry/tenants.csv", "building,tenant_sign,formula,tariff\nB,shop,M1,t")
    site.points("*,*,PAP,Acc\nB,M1,PAP,Acc")
    load_days(site, 3)
    site.now = "2024-04-02"
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as bundle:
        bundle.writestr("z.csv", csv_text(series([7, 9], "Z")))
    site.run(tmp_path / "two.zip", short := site.write(*efile(series([1, 5, 6]), declared=9)))
    site.run(
        site.write("hall.csv", "t;kWh\n13.03.2024 01:00;1,5\n13.03.2024 02:00;x"),
        time="t",
        value="kWh",
        type="Interval",
    )
    for name in "ba":
        site.drop(
            f"{name}.json",
            json.dumps({"submission": "register", "mdType": "WELL", "dataRegion": "DQ", "data": [{"name": name}]}),
        )
        site.run()
    site.project.replay(short.name, accept=True)
    site.project.withdraw("2.csv")
    site.project.close("2024-03", accept_incomplete=True)
    site.project.repair(Repair("B/M1/PAP", "usage", "2024-03-05", 7, override=True), author="Li", reason="bill")
    if packed:
        site.project.maintain()

    def everything():
        ledger = "SELECT delivery_id, status, rows_read, readings FROM deliveries"
        return site.figures(), [
            site.rows(f"{query} ORDER BY ALL")
            for query in (ledger, "FROM repairs", "FROM statements", "FROM quarantine")
        ]

    before = everything()
    shutil.rmtree(site.folder / "lake/_log")
    shutil.rmtree(site.folder / "lake/_checkpoints", ignore_errors=True)
    code, text = site.cli("run")
    assert (code, "meterlake restore" in text) == (2, True)
    shutil.move(site.folder / "lake/archive", tmp_path / "old/archive")
    shutil.rmtree(site.folder / "lake")
    assert site.cli("restore", tmp_path / "old")[0] == 0
    assert_same_figures(everything()[0], before[0])
    assert everything()[1] == before[1]


def test_the_webhook_hears_once_of_each_failure_and_restatement_even_if_it_was_down(site, monkeypatch):
    heard, status = [], [500]

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status[0])
            self.end_headers()

        def log_message(self, *_):
            pass

    site.points("*,*,PAP,Acc,0", "min_completeness")
    site.load(series([1, 2]))
    site.configure('webhook_env = "HOOK"\nfresh_within = "1 day"')
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/secret")
        code, text = site.cli("run", site.write("late.csv", csv_text(series([1, 2, 5]))))
        assert (code, "webhook" in text, "/secret" in text) == (0, True, False)
        status[0], site.now = 200, "2024-06-02"
        site.run()
        site.now = "2024-06-03"
        site.run()
        server.shutdown()
    assert len(heard) == 2
    assert [check["check_name"] for check in heard[1]["failed_checks"]] == ["freshness"]
    assert [(row["subject"], row["change"]) for row in heard[1]["restatements"]] == [("B/M1/PAP", 3)]


def test_maintain_leaves_files_of_figures_that_are_as_large_as_they_get(site, monkeypatch):
    monkeypatch.setattr("meterlake.storage.table_files.FIGURE_FILE_ROWS", 500)
    site.load([one for meter in range(20) for one in series(range(100, 148), f"M{meter}")])
    site.project.maintain()
    settled = site.workspace.snapshot().tables["servicedata_15min"].files
    site.project.maintain()
    assert len(settled) > 5
    assert site.workspace.snapshot().tables["servicedata_15min"].files == settled
