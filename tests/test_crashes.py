"""Promise 1: kills, a full disk, two writers, what is synced when, and files and models that kill the process.

METERLAKE_TEST_S3=1 runs them on a lake in S3, where each request that changes the bucket is a step to be killed at.
"""

import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time

import crashing
import duckdb
import live
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import servers
from deltalake import DeltaTable
from support import LOGS, Site, csv_text, efile, hours, series

from meterlake.fjd import grid
from meterlake.frames.calendar import Calendar
from meterlake.ingest.records.archive import Archive
from meterlake.storage.table_files import TableFiles

pytestmark = pytest.mark.slow
needs_a_folder = pytest.mark.skipif(bool(os.environ.get("METERLAKE_TEST_S3")), reason="is about a lake on a local disk")

COMMANDS = {
    "run": ["run"],
    "rebuild": ["rebuild"],
    "repair": ["repair", "LN/M1/PAP", "--time", "2024-03-04", "--usage", "50", "--override", "--reason", "test"],
    "maintain": ["maintain"],
}
KILLS = int(os.environ.get("METERLAKE_KILLS", "52"))
"""For each command: four in five at its changes to the file system, which a large number covers all of."""
SEEN = """SELECT (SELECT count(*) FROM deliveries WHERE status <> 'duplicate'), (SELECT count(*) FROM original),
        (SELECT count(*) FROM repairs),
    (SELECT round(sum(data_value), 6) FROM servicedata_1h), (SELECT round(sum(data_value), 6) FROM servicedata_1mo)"""


def delta_rows(site):
    store = site.workspace.lake.store
    options = servers.delta_options(store.access.endpoint_url) if store.remote else None
    urls = DeltaTable(store.url("original"), storage_options=options).file_uris()
    files = (store.read(url.removeprefix(store.url(""))) for url in urls)
    return sum(pq.read_metadata(pa.BufferReader(data)).num_rows for data in files)


def seen(site):
    """What a reader that knows nothing of meterlake finds."""
    store = site.workspace.lake.store
    with duckdb.connect(store.local / "catalog.duckdb", read_only=True) as catalog:
        store.prepare(catalog)
        return catalog.execute(SEEN).fetchone(), delta_rows(site)


def contents(site):
    """Every table but the logs, read straight from its files; and the archive."""
    snapshot, store, found = site.workspace.snapshot(), site.workspace.lake.store, {}
    for name, stored in snapshot.tables.items():
        if stored.files and name not in LOGS - {"deliveries", "quarantine", "repairs"}:
            rows = TableFiles(store, stored.table, Calendar("UTC"), stored.files).read()
            columns = (rows.joined_keys(), *rows.columns.values())
            found[name] = list(zip(rows.time.tolist(), *(column.to_pylist() for column in columns), strict=True))
    found["deliveries"] = [row for row in found["deliveries"] if "duplicate" not in row]
    for sha256 in {cell for row in found["deliveries"] for cell in row if len(str(cell)) == 64}:
        Archive(store).copy_out(sha256, site.folder / "copy")
    return found, list((site.folder / "inbox").iterdir())


@pytest.fixture
def busy(new_site):
    site = new_site(grid="1h")
    site.configure('keep_versions = "0s"')
    for day in range(3):
        site.now = f"2024-03-0{5 + day}"
        site.run(site.write(*efile(series(range(100 + 24 * day, 124 + 24 * day), start=hours(24 * day)))))
    site.now = "2024-03-09"
    return site


def drop_files(site):
    site.drop(
        *efile([*series([0, 173, 175], start=hours(72)), ("M1", "PAP", hours(5.5), 105.9)], issued="20240308000000")
    )
    site.drop("other.csv", csv_text([*series([5, 6, 9], "M2"), ("M2", "PAP", "never", 1)]))


def tags(store):
    """The ETag of each object of a lake in S3."""
    listed = store._files.find(store.url(""), detail=True) if store.remote else {}
    return {f"s3://{name}".removeprefix(store.url("")): facts["ETag"] for name, facts in listed.items()}


def save(site):
    """Returns a function that puts the project, and its bucket if it has one, back as they are now."""
    store, saved = site.workspace.lake.store, shutil.copytree(site.folder, site.folder.with_name("saved"))
    saved_tags = tags(store)
    objects = {path: store.read(path) for path in saved_tags}

    def put_back():
        shutil.rmtree(site.folder)
        shutil.copytree(saved, site.folder)
        now = tags(store)
        for path in now.keys() - objects.keys():
            store.remove(path)
        for path, _ in saved_tags.items() - now.items():
            store.write(path, objects[path])

    return put_back


def trials(site, command):
    """Each turn has the project as it was, and a function to call after disturbing it."""
    if command == "run":
        drop_files(site)
    put_back = save(site)
    before, started = seen(site), time.monotonic()
    code, steps = crashing.run(site, COMMANDS[command])
    seconds, after, expected = time.monotonic() - started, seen(site), contents(site)
    assert code == 0

    def disturb(at, how):
        put_back()
        code, _ = crashing.run(site, COMMANDS[command], at, how)
        assert all(part in pair for part, pair in zip(seen(site), zip(before, after, strict=True), strict=True)), (
            at,
            how,
        )
        if command != "repair" or not site.workspace.snapshot().tables["repairs"].rows:
            assert site.cli(*COMMANDS[command])[0] == 0, (at, how)
        assert (contents(site), seen(site)) == (expected, after), (at, how)
        return code

    return disturb, steps, seconds


@pytest.mark.parametrize("half", (0, 1))
@pytest.mark.parametrize("command", COMMANDS)
def test_after_a_kill_the_next_run_needs_no_help(busy, command, half):
    disturb, steps, seconds = trials(busy, command)
    chance, count = random.Random(half), KILLS * 4 // 5
    chosen = sorted({1 + (steps - 1) * index // (count - 1) for index in range(count)})[half::2]
    assert [disturb(at, "step") for at in chosen] == [None] * len(chosen)
    left = min(KILLS // 2 - len(chosen), 100)
    while left:
        left -= disturb(chance.uniform(0, seconds), "time") is None


@pytest.mark.parametrize("command", ("run", "maintain"))
def test_a_disk_that_fills_at_any_step_is_reported_and_loses_nothing(busy, command):
    disturb, steps, _ = trials(busy, command)
    assert {disturb(at, "full") for at in range(1, steps, steps // 6)} - {0} == {2}


@needs_a_folder
def test_a_real_disk_that_fills(site, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", disk]).returncode
    ):
        pytest.skip("needs the right to mount a small tmpfs")
    try:
        site = Site(shutil.copytree(site.folder, disk / "site"))
        site.drop(*efile(series(range(100, 300))))
        site.workspace.snapshot()
        for spare in (0, 40_000, 150_000, 400_000):
            (disk / "filler").write_bytes(b"")
            (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - spare))
            code, text = site.cli("run")
            assert (code, "space" in text) == (2, True), text
        (disk / "filler").unlink()
        assert (site.cli("run")[0], site.totals()) == (0, [199] * 4)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def command(site, *arguments):
    return [sys.executable, "-m", "meterlake", "--project", str(site.folder), "--now", site.now, *map(str, arguments)]


def test_writers_at_once_take_turns(site):
    site.drop(*efile(series(range(100, 124))))
    files = [[site.write(f"{meter}.csv", csv_text(series([1, 3], meter)))] for meter in "AB"]
    writers = [subprocess.Popen(command(site, "run", *named)) for named in (*files, [], [])]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert (site.totals(), site.column("SELECT status FROM deliveries")) == ([27] * 4, ["loaded"] * 3)


@needs_a_folder
def test_data_log_and_folders_are_synced_before_the_source_file_is_removed(site, tmp_path):
    source, trace, lake = site.drop(*efile(series(range(100, 124)))), tmp_path / "trace", site.folder / "lake"
    calls = "trace=fsync,fdatasync,link,linkat,unlink,unlinkat"
    subprocess.run([live.program("strace"), "-f", "-y", "-e", calls, "-o", trace, *command(site, "run")], check=True)
    lines, snapshot = trace.read_text().splitlines(), site.workspace.snapshot()

    def places(call, path):
        return [
            at for at, line in enumerate(lines) if re.search(rf'\b{call}(at)?\(.*[<"]{re.escape(str(path))}[>"]', line)
        ]

    record = lake / f"_log/{snapshot.version:012}.json"
    (commit,), (removal,) = places("link", record), places("unlink", source)
    files = [
        lake / file.path
        for name in ("original", "deliveries", "servicedata_1mo")
        for file in snapshot.tables[name].files
    ]
    files += (lake / "archive").glob("*/*")
    folders = {folder for file in files for folder in file.parents if folder.is_relative_to(lake)}
    for path in (*files, *folders, re.search(r'"([^"]+\.tmp)"', lines[commit])[1]):
        assert min(places("fsync", path)) < commit, path
    assert any(commit < at < removal for at in places("fsync", record.parent))
    assert any(commit < at < removal for at in places("fsync", lake / "archive")), "its head follows the commit"


def test_a_model_that_kills_the_build_s_process_is_set_aside(site):
    site.write("sql/fatal.py", "import os\ndef fatal(servicedata_1d):\n    os.kill(os.getppid(), 9)")
    site.drop(*efile(series([1, 2])))
    assert [subprocess.run(command(site, "run")).returncode for _ in range(2)] == [-signal.SIGKILL, 2]
    assert site.totals() == [1] * 4


def test_a_file_that_kills_the_process_is_rejected(site, tmp_path):
    site.write(tmp_path / "plugins/fatal-1.dist-info/METADATA", "Name: fatal\nVersion: 1\n")
    site.write(tmp_path / "plugins/fatal-1.dist-info/entry_points.txt", "[meterlake.decoders]\nfatal = fatal:decode\n")
    site.write(tmp_path / "plugins/fatal.py", "import os\ndef decode(*_):\n    os.kill(os.getpid(), 9)")
    site.drop("a.messages", '{"decoder": "fatal", "payload": ""}')
    site.drop(*efile(series([1, 2])))
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "plugins")}
    assert [subprocess.run(command(site, "run"), env=environment).returncode for _ in range(2)] == [-signal.SIGKILL, 1]
    assert (site.totals(), "ends the process" in site.one("SELECT max(reason) FROM deliveries")) == ([1] * 4, True)


def test_a_build_that_breaks_on_one_point_rejects_no_file(site, monkeypatch):
    def compute(inputs, outputs, unit, real=grid.compute):
        assert "B\x1fM3\x1fPAP" not in unit.keys.to_pylist()
        return real(inputs, outputs, unit)

    for index in range(5):
        site.drop(f"{index}.csv", csv_text(series([1, 2], f"M{index}")))
    with monkeypatch.context() as patched:
        patched.setattr(grid, "compute", compute)
        code, said = site.cli("run")
    assert (code, "a fault in meterlake" in said, site.rows("FROM deliveries")) == (2, True, [])
    assert len(list((site.folder / "inbox").glob("*.csv"))) == 5
    site.run()
    assert site.totals() == [5] * 4
