"""Files that are sent on unread, and the folders for readers of plain Parquet."""

import shutil

import duckdb
import pandas as pd
import pytest
from support import Site, hours, series

from meterlake import SettingsError
from meterlake.config import settings
from meterlake.operations.exports import forwarding
from meterlake.pipeline.writer import Writer

pytestmark = pytest.mark.slow

FILES = {"a.bin": b"\0\xff", "a.bin.ok": b"1;2", "东区/2024/b.pdf": b"%PDF", "东区/2024/b.pdf.ok": b""}


def set_up(site, to="out", access=None, **source):
    for name, data in (FILES | {"unflagged.bin": b"?"}).items():
        site.write(f"scans/{name}", data)
    site.section("sources.scans", path="scans", flag_suffix=".ok", load=False, **source)
    site.section("exports.on", source="scans", to=to, **access or {})


def sent(site):
    result = site.project.export("on")
    assert not result.problems
    return [one["file"] for one in result.exported]


def held(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_files_keep_their_folders_and_come_before_their_flags_on_every_kind_of_server(site, served):
    set_up(site, served.url, served.options)
    assert [name.endswith(".ok") for name in sent(site)] == [False, False, True, True]
    assert sent(site) == []
    site.write("scans/a.bin", b"other")
    assert sent(site) == ["a.bin", "a.bin.ok"]
    assert not site.run().deliveries
    # They are fetched back by another such export.
    site.section("sources.there", path=served.url, load=False, quiet="0s", flag_suffix=".ok", **served.options)
    site.section("exports.back", source="there", to="back")
    assert not site.project.export("back").problems
    assert held(site.folder / "back") == FILES | {"a.bin": b"other"}


def test_nothing_is_let_go_before_it_is_recorded_and_a_cut_off_run_is_finished(site, monkeypatch):
    set_up(site, after="delete")
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(Writer, "record", lambda *_: 1 / 0)
        sent(site)
    assert len(held(site.folder / "scans")) == 5
    assert len(sent(site)) == 4
    assert (held(site.folder / "scans"), held(site.folder / "out")) == ({"unflagged.bin": b"?"}, FILES)
    assert site.column("SELECT DISTINCT format FROM exports") == [forwarding.FORMAT]


def test_a_strangers_file_is_not_replaced_and_the_sources_copy_stays(site):
    set_up(site, after="delete")
    site.write("out/a.bin", b"theirs")
    code, output = site.cli("export", "on")
    assert code and "a.bin is there already" in output and "Sent " in output and "Waiting: unflagged.bin" in output
    assert held(site.folder / "out")["a.bin"] == b"theirs" and "a.bin.ok" not in held(site.folder / "out")
    assert sorted(held(site.folder / "scans")) == ["a.bin", "a.bin.ok", "unflagged.bin"]


def test_a_source_that_loses_its_files_to_the_lake_cannot_be_sent_on(site):
    site.section("exports.on", source="inbox", to="out")
    with pytest.raises(SettingsError, match="load = false"):
        settings.load(site.folder)


def assert_plain_readers_agree(site):
    for name, stored in site.workspace.snapshot().tables.items():
        assert len(pd.read_parquet(site.folder / "lake" / "_parquet" / name)) == stored.rows, name
    total = "SELECT count(*), round(sum(data_value), 6) FROM"
    globbed = duckdb.sql(f"{total} '{site.folder}/lake/_parquet/servicedata_1h/*.parquet'").fetchall()
    assert globbed == site.rows(f"{total} servicedata_1h")


def test_plain_readers_find_exactly_the_published_files_also_after_upkeep_and_a_copy(site, tmp_path):
    site.configure('keep_versions = "0s"')
    site.load(series(range(73)))
    for value in (72.5, 72.7):
        site.load([("M1", "PAP", hours(72), value)])
    assert len(pd.read_parquet(site.folder / "lake" / "servicedata_1h")) > 72
    assert_plain_readers_agree(site)
    site.now = "2024-07-01"
    assert site.cli("maintain")[0] == 0
    assert_plain_readers_agree(site)
    copy = Site(shutil.copytree(site.folder, tmp_path / "copy"), site.now)
    shutil.rmtree(site.folder)
    copy.files = site.files
    copy.load([("M1", "PAP", hours(73), 75)])
    assert_plain_readers_agree(copy)


def test_attaching_the_catalog_shows_a_new_version_while_an_earlier_connection_is_open(site):
    site.load(series(range(3)))
    path = site.folder / "lake" / "catalog.duckdb"

    def attached():
        return duckdb.connect().execute(f"ATTACH '{path}' AS lake (READ_ONLY); USE lake")

    with attached() as earlier:
        site.load(series(range(5)))
        with attached() as later:
            counts = [one.execute("SELECT count(*) FROM original").fetchone()[0] for one in (earlier, later)]
    assert counts == [3, 5]
