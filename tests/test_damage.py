"""Damage to any file of a lake is mended or reported, and never becomes a wrong figure."""

import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, QueryBuilder
from support import Site, csv_text, series
from test_upgrade import released

from meterlake.core.errors import LakeError
from meterlake.storage import archive_records, log, tables
from meterlake.storage.views import delta

pytestmark = pytest.mark.slow
FACTS = """SELECT (SELECT sum(data_value) FROM servicedata_1d), (SELECT count(*) FROM original),
    (SELECT count(*) FROM closed_periods), (SELECT sum(amount) FROM issued_statements)"""
WHOLE = [(47, 48, 1, 47)]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    site = Site.create(tmp_path_factory.mktemp("damage") / "site", grid="1h")
    site.points("*,*,PAP,Acc\nB,M1,PAP,Acc")
    site.write("registry/tariffs.csv", "tariff,price\nt,1")
    site.write("registry/tenants.csv", "building,tenant_sign,formula,tariff\nB,shop,M1,t")
    site.write("sql/doubled.sql", "SELECT meter, 2 * data_value AS doubled FROM servicedata_1d")
    readings = series(range(48))
    site.load(readings[:24])
    site.load(readings[24:])
    site.project.close("2024-03", author="Ann", accept_incomplete=True)
    return site.folder


@pytest.fixture
def billed(template, tmp_path):
    return Site(shutil.copytree(template, tmp_path / "site"))


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def zero(path):
    path.write_bytes(bytes(path.stat().st_size))


def empty(path):
    path.write_bytes(b"")


def remove(path):
    path.unlink()


def found(site, pattern):
    return sorted((site.folder / "lake").glob(pattern))


def restore(site, only_archive=False):
    lake, old = site.folder / "lake", site.folder / "old"
    old.mkdir()
    for path in [lake / "archive"] if only_archive else list(lake.iterdir()):
        path.rename(old / path.name)
    shutil.rmtree(lake)
    return site.cli("restore", old)


def test_without_its_newest_log_record_a_lake_refuses_and_restores_whole(billed):
    billed.load(series(range(49))[48:])
    records = found(billed, "archive/records/*")
    remove(found(billed, "_log/*.json")[-1])
    code, text = billed.cli("run")
    assert (code, "publish record is missing" in text, found(billed, "archive/records/*")) == (2, True, records)
    assert (restore(billed)[0], billed.rows(FACTS)) == (0, [(48, 49, 1, 47)])


@pytest.mark.parametrize(("damage", "which"), [(empty, 1), (flip, 0), (remove, 1), (remove, -1)])
def test_a_damaged_archive_record_fails_maintain_and_restore(billed, damage, which):
    damage(found(billed, "archive/records/*")[which])
    for expected, (code, text) in [(1, billed.cli("maintain")), (2, restore(billed, only_archive=True))]:
        assert (code, "archive/records" in text) == (expected, True), text


def test_a_lost_record_of_format_1_is_noticed(tmp_path):
    old = released(tmp_path)
    remove(found(old, "archive/records/*")[-1])
    for expected, (code, text) in [(1, old.cli("maintain")), (2, restore(old))]:
        assert (code, "archive lacks" in text) == (expected, True), text


def test_restore_fails_if_a_delivery_comes_out_differently(billed):
    billed.points("*,*,PAP,Acc\nB,M1,PAP,Acc\nB,M2,note,Text")
    assert billed.run(billed.write("notes.csv", csv_text(series(["open", "shut"], "M2", "note")))).exit_code == 0
    billed.points("*,*,PAP,Acc\nB,M1,PAP,Acc\nB,M2,note,Inst")
    code, text = restore(billed)
    assert (code, "notes.csv" in text, "differs from the old one" in text) == (2, True, True), text


def test_a_stalled_writer_does_not_replace_the_winners_record(billed):
    lake, stale = billed.workspace.lake, billed.workspace.snapshot()
    billed.load(series(range(49))[48:])
    with billed.workspace.writing(snapshot=stale) as loser, pytest.raises(LakeError, match="Another writer"):
        loser.withdraw("2.csv", "")
    assert archive_records.read_head(lake.store).version == stale.version + 1
    assert (restore(billed, only_archive=True)[0], billed.rows(FACTS)) == (0, [(48, 49, 1, 47)])


def test_a_flipped_bit_is_not_rewritten_under_a_fresh_checksum(billed):
    (file,) = billed.workspace.snapshot().tables["original"].files
    flip(billed.folder / "lake" / file.path)
    code, text = billed.cli("run", billed.write("more.csv", csv_text(series([1, 2], "M2"))))
    assert (code, "is damaged" in text, file.path in text) == (2, True, True), text
    assert billed.workspace.snapshot().tables["original"].files == (file,)


def test_rebuild_mends_every_derived_table_and_restates_nothing(billed):
    stored, restated = billed.workspace.snapshot().tables, billed.rows("FROM restatements")
    for name in ["doubled", *(table.name for table in tables.derived("1h"))]:
        for file in stored[name].files:
            flip(billed.folder / "lake" / file.path)
    code, text = billed.cli("rebuild")
    assert (code, billed.rows(FACTS), billed.rows("FROM restatements")) == (0, WHOLE, restated), text
    assert (billed.one("SELECT sum(doubled) FROM doubled"), billed.cli("maintain")[0]) == (94, 0)


@pytest.mark.parametrize(
    ("pattern", "damage", "is_mended"),
    [
        ("catalog.duckdb", zero, True),
        ("_followed.json", zero, True),
        ("archive/head.json", flip, True),
        ("_log/*1.json", flip, False),
        ("_log/*2.json", remove, False),
        ("archive/??/*", flip, False),
        ("archive/??/*", remove, False),
        ("deliveries/**/*.parquet", zero, False),
        ("issued_statements/**/*.parquet", flip, False),
        ("original/**/*.parquet", remove, False),
        ("tenantdata_1d/**/*.parquet", empty, False),
    ],
)
def test_each_kind_of_file_is_mended_or_reported(billed, pattern, damage, is_mended):
    billed.workspace.snapshot()
    paths = found(billed, pattern)
    for path in paths:
        damage(path)
    if is_mended:
        assert (billed.cli("run")[0], billed.rows(FACTS)) == (0, WHOLE)
        assert archive_records.read_head(billed.workspace.lake.store)
    else:
        code, text = billed.cli("maintain")
        assert (code > 0, any(path.name in text for path in paths)) == (True, True), text


@pytest.fixture(scope="module")
def aged_template(template, tmp_path_factory):
    """A lake whose closed period has left the log, with a checkpoint at the log's start and at every later version."""
    site = Site(shutil.copytree(template, tmp_path_factory.mktemp("aged") / "site"))
    site.configure('keep_versions = "1 day"')
    site.load(series(range(49))[48:])
    site.now = "2024-07-01"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log, "CHECKPOINT_EVERY", 1)
        assert site.project.maintain().exit_code == 0
        site.load(series(range(50))[49:])
    return site.folder


@pytest.fixture
def aged(aged_template, tmp_path):
    return Site(shutil.copytree(aged_template, tmp_path / "site"), now="2024-07-01")


def readings_file(site, version):
    (file,) = log.load_version(site.workspace.lake.store, version).tables["original"].files
    return site.folder / "lake" / file.path


HISTORY = {
    "first checkpoint": lambda site: found(site, "_checkpoints/*")[0],
    "pinned version": lambda site: found(site, "_pinned/*")[0],
    "file of a pinned version": lambda site: readings_file(site, site.workspace.snapshot().state.pinned[0]),
    "file of a replaced version": lambda site: readings_file(site, site.workspace.snapshot().version - 1),
}


@pytest.mark.parametrize("damage", (empty, flip, remove))
@pytest.mark.parametrize("kind", HISTORY)
def test_damage_to_earlier_versions_is_reported_and_spares_todays_figures(aged, kind, damage):
    damage(path := HISTORY[kind](aged))
    code, text = aged.cli("maintain")
    is_like_a_vacuum = (kind, damage) == ("file of a replaced version", remove)
    assert (code, path.name in text, "Checksums agree" in text) == (0 if is_like_a_vacuum else 1, True, False), text
    assert aged.rows(FACTS) == [(49, 50, 1, 47)]


def test_a_damaged_file_of_a_replaced_version_is_reported_until_that_expires(aged):
    flip(HISTORY["file of a replaced version"](aged))
    aged.now = "2024-08-01"
    assert [aged.cli("maintain")[0] for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("damage", (empty, flip, remove))
def test_the_newest_checkpoint_is_reported_or_not_needed(aged, damage):
    damage(path := found(aged, "_checkpoints/*")[-1])
    code, text = aged.cli("sql", "SELECT sum(data_value) AS total FROM servicedata_1d", "--format", "csv")
    assert (code, "49" in text.replace(".0", "").split() or path.name in text) == (0 if damage is remove else 2, True)


def test_a_log_that_has_lost_its_only_checkpoint_names_it(aged):
    for path in (paths := found(aged, "_checkpoints/*")):
        remove(path)
    code, text = aged.cli("run")
    assert (code, f"_checkpoints/{paths[0].name}" in text) == (2, True), text


def test_a_gap_in_the_log_does_not_give_an_earlier_version_for_a_time(billed):
    store, snapshot = billed.workspace.lake.store, billed.workspace.snapshot()
    billed.now = "2024-07-01"
    billed.load(series(range(49))[48:])
    log.checkpoint(store, billed.workspace.snapshot(), is_shortcut=True)
    store.remove(gap := log.record_path(snapshot.version - 1))
    code, text = billed.cli("sql", "FROM servicedata_1d", "--as-of", "2024-06-15")
    assert (code, gap in text) == (2, True), text


def flip_after(text):
    """Damage that flips the lowest bit of the byte after the last occurrence of a text."""

    def damage(path):
        data = bytearray(path.read_bytes())
        data[data.rindex(text) + len(text)] ^= 1
        path.write_bytes(data)

    damage.__name__ = text.decode()
    return damage


DELTA_FIELDS = (b'"size": ', b'"modification', b'maxValues\\": {\\"receivetime\\": \\"202', b'"partitionValues": {"')


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        *((name, damage) for name in ("*.json", "*.parquet", "_last_checkpoint") for damage in (empty, flip, remove)),
        *(("*.json", flip_after(text)) for text in DELTA_FIELDS),
    ],
)
def test_a_damaged_delta_log_is_mended_or_does_no_harm(aged, pattern, damage):
    lake = aged.workspace.lake
    damage(found(aged, f"original/_delta_log/{pattern}")[-1])
    delta.mend(lake.store, lake.snapshot())
    reader = QueryBuilder().register("original", DeltaTable(lake.store.url("original")))
    query = "SELECT count(*) AS rows, sum(data) AS total FROM original WHERE receivetime > '2024-03-04T00:30:00+08:00'"
    assert pa.table(reader.execute(query).read_all()).to_pylist() == [{"rows": 49, "total": sum(range(50))}]
    assert delta.mend(lake.store, lake.snapshot()) == []


def test_a_flipped_bit_in_what_delta_readers_believe_of_a_file_is_noticed(aged):
    lake, entry = aged.workspace.lake, found(aged, "original/_delta_log/*.json")[-1]
    flip_after(b'numRecords\\": ')(entry)
    assert delta.mend(lake.store, lake.snapshot()) == ["original"]
    assert DeltaTable(lake.store.url("original")).count() == 50


@pytest.mark.parametrize("command", [["close", "2024-04"], ["report"], ["check"]], ids=lambda command: command[0])
def test_no_bill_comes_from_a_damaged_file(billed, command):
    (file,) = billed.workspace.snapshot().tables["cost"].files
    flip(path := billed.folder / "lake" / file.path)
    code, said = billed.cli(*command)
    assert (bool(code), path.parent.name in said, "meterlake rebuild" in said) == (True, True, True), said
    assert billed.cli("rebuild")[0] == 0
    assert not billed.one("SELECT count(*) FROM checks WHERE blocking AND NOT passed")
    assert billed.rows(FACTS) == WHOLE


def test_a_copied_lake_that_lacks_a_file_says_so_and_is_rebuilt(billed):
    for path in found(billed, "servicedata_1d/**/*.parquet"):
        remove(path)
    for query in ("FROM servicedata_1d", "SELECT count(*) FROM servicedata_1d WHERE meter = 'M1'"):
        code, said = billed.cli("sql", query)
        assert (code, "missing or damaged" in said) == (2, True), said
    assert billed.cli("rebuild")[0] == 0
    assert billed.rows(FACTS) == WHOLE


@pytest.mark.parametrize(("lose", "only_archive"), [(remove, False), (empty, True)])
def test_restore_refuses_a_lost_registry_file(billed, lose, only_archive):
    saved = (path := billed.folder / "registry/tenants.csv").read_bytes()
    lose(path)
    code, said = restore(billed, only_archive)
    assert (code, "registry/tenants.csv" in said) == (2, True), said
    path.write_bytes(saved)
    assert billed.cli("restore", billed.folder / "old")[0] == 0
    assert billed.rows(FACTS) == WHOLE
    assert billed.column("SELECT version FROM closed_periods") == [None]
