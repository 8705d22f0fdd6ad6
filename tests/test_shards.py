"""A lake of several shards gives what a lake of one gives."""

import random

import pytest
from support import SEEDS, assert_same_figures, csv_text, hours, series

from meterlake.pipeline.model_tables import ModelTables
from meterlake.storage import shards

pytestmark = pytest.mark.slow

REGISTRY = {
    "tariffs": "tariff,price\nt,2",
    "objects": """
        building,object_sign,formula,members,need_all_var_data
        B,all,,building LIKE '%' AND funcid = 'PAP',
        B,named,M00.PAP + M07.PAP,,
        B,ratio,M01.PAP / all.usage,,
        B,warmth,,funcid = 'T',yes
    """,
    "energy_model": """
        building,node_sign,parent,members
        {building},{funcid},,meter LIKE '%0' AND funcid = 'PAP'
        {building},{funcid}.sold,{funcid},meter NOT LIKE '%0' AND funcid = 'PAP'
    """,
    "tenants": """
        building,tenant_sign,members,tariff,time_begin
        B,Chain,building LIKE '%' AND meter LIKE '%3',t,2024-03-05 12:00
    """,
}
POINTS = "*,*,PAP,Acc\n*,*,T,Inst\nB,NEVER,PAP,Acc\n*,M05,PAP,Acc\n*,ELSEWHERE,PAP,Acc"
CHECKS = "SELECT COLUMNS(lambda c: c NOT IN ('version', 'checked_at')) FROM checks ORDER BY ALL"
RESTATED = "SELECT layer, subject, day, round(change, 6), cause FROM restatements ORDER BY ALL"


def bounds(site):
    return site.workspace.snapshot().state.shard_bounds


def assert_alike(cut, whole):
    assert_same_figures(cut.figures(), whole.figures())
    for query in (CHECKS, RESTATED, "SELECT table_name, version, keys, days FROM compute_log ORDER BY ALL"):
        assert cut.rows(query) == whole.rows(query)


def deliveries(chance):
    """Meters of three cycles in two buildings, with holes, faults, a stray, late readings and a correction."""
    readings = []
    for number in range(12):
        step = chance.choice([900, 3600, 86400])
        values = [100 + at * step / 900 for at in range(chance.choice([3, 4]) * 86400 // step + 1)]
        for _ in range(3 * (step < 86400)):
            values[chance.randrange(2, len(values) - 2)] = chance.choice([None, 0])
        own = series(values, f"M{number:02}", start=hours(chance.choice([0, 0, 10, 24])), step=step)
        readings += [("B" if number < 9 else "C", one) for one in own]
    readings += [("B", one) for meter in ("A", "Z") for one in series([20, 21, 23] * 30, meter, "T")]
    late = set(chance.sample(range(len(readings)), 5)) | {
        at for at, one in enumerate(readings) if one[1][2] > hours(60)
    }
    first = [one for at, one in enumerate(readings) if at not in late]
    yield [one for one in first if one[1][0] in ("M00", "M01", "M03", "M07", "A")]
    yield first
    yield [readings[at] for at in sorted(late)]
    yield [
        ("B", ("M02", "PAP", hours(48), 292.5)),
        ("B", ("m 02", "PAP", hours(49.1), 296)),
        ("B", ("X", "Q", hours(1), 1)),
    ]


def both(monkeypatch, small_shards, cut, whole, action):
    """Do the same to a lake with shards of two points and to one without."""
    found = [action(whole)]
    small_shards(2)
    found.append(action(cut))
    monkeypatch.setattr(shards, "SHARD_POINTS", 10**6)
    assert_alike(cut, whole)
    return found


@pytest.mark.parametrize("seed", SEEDS[:2])
def test_shards_give_the_same_tables_and_checks_as_they_grow(new_site, monkeypatch, small_shards, seed):
    cut, whole = (new_site(POINTS, grid="auto") for _ in range(2))
    for site in (cut, whole):
        site.configure(f"completeness_blocks = {str(bool(seed % 2)).lower()}")
        for name, rows in REGISTRY.items():
            site.write(f"registry/{name}.csv", rows)
    counts = []
    for number, readings in enumerate(deliveries(random.Random(seed))):
        text = csv_text([]) + "".join(csv_text([one], building).split("\n", 1)[1] for building, one in readings)
        results = both(monkeypatch, small_shards, cut, whole, lambda site: site.run(site.write(f"{number}.csv", text)))  # noqa: B023
        assert len({(one.exit_code, one.new_point_count, one.restated, repr(one.days)) for one in results}) == 1
        counts.append(len(bounds(cut)))
    assert 0 < counts[0] < counts[-1]
    assert not bounds(whole)
    assert whole.one("SELECT sum(amount) FROM statements") > 0
    for command in (("withdraw", "2.csv"), ("rename", "B/M04", "C/M44", "--reason", "moved"), ("rebuild",)):
        with_one, with_many = both(monkeypatch, small_shards, cut, whole, lambda site: site.cli(*command))  # noqa: B023
        assert with_one[0] == with_many[0] <= seed % 2  # A day that is withheld fails a blocking check.


def test_a_sum_of_members_is_what_naming_each_of_them_gives(new_site, small_shards):
    small_shards(2)
    site = new_site("\n".join(f"B,M{number:02},PAP,Acc" for number in range(9)), grid="auto")
    named = " + ".join(f"M{number:02}.PAP" for number in range(9))
    site.write("registry/objects.csv", f"building,object_sign,formula,members\nB,named,{named},\nB,chosen,,true")
    _, *later, _ = deliveries(random.Random(5))
    for readings in later:
        site.load([one for building, one in readings if building == "B" and one[1] == "PAP"])
    assert bounds(site)
    assert site.column("SELECT DISTINCT grid FROM point_grids ORDER BY 1") == ["1d", "1h"]
    query = "SELECT * EXCLUDE (object_sign) FROM objectdata_{} WHERE object_sign = '{}' ORDER BY data_time"
    found = [
        {grid: site.project.sql(query.format(grid, sign)).to_pylist() for grid in ("15min", "1d")}
        for sign in ("chosen", "named")
    ]
    assert len(found[0]["15min"]) > 300
    assert_same_figures(*found)


def test_no_file_spans_two_shards_and_upkeep_settles(site, small_shards):
    site.load([one for meter in "ABCDEF" for one in series(range(50), meter)])
    small_shards(2)
    site.load(series(range(50), "G"))
    site.project.maintain()
    snapshot = site.workspace.snapshot()
    assert len(snapshot.state.shard_bounds) > 1
    for stored in (one for one in snapshot.tables.values() if one.table.is_by_meter):
        for file in stored.files:
            assert not any(file.first_key < bound <= file.last_key for bound in snapshot.state.shard_bounds)
    site.project.maintain()
    assert site.workspace.snapshot().tables["original"] == snapshot.tables["original"]
    assert not list((site.folder / "lake").glob("_work/*"))
    assert site.cli("check")[0] == 0
    assert site.totals() == pytest.approx([7 * 49] * 4)


HEADER = "Key: building, meter, funcid\nTime: data_time\nGrain: 1d\nScope: point\nLook-back: 1 day"
MODELS = {
    "step.sql": """SELECT building, meter, funcid, data_time,
        data_value - lag(data_value) OVER (PARTITION BY building, meter, funcid ORDER BY data_time) AS step
        FROM servicedata_1d""",
    "share.sql": """SELECT building, meter, funcid, data_time,
        data_value / sum(data_value) OVER (PARTITION BY day) AS share FROM servicedata_1d""",
    "twice.py": """import polars as pl
def twice(step):
    return step.select("building", "meter", "funcid", "data_time", twice=2 * pl.col("step"))""",
}


def test_own_models_run_on_the_shards_unless_their_header_is_untrue(new_site, monkeypatch, small_shards):
    cut, whole = new_site(), new_site()
    for name, text in MODELS.items():
        mark = "# " if name.endswith(".py") else "-- "
        for site in (cut, whole):
            site.write(f"sql/{name}", "".join(f"{mark}{line}\n" for line in HEADER.splitlines()) + text)
    where, run = set(), ModelTables._run

    def noting(tables, runner, piece):
        if shards.count(tables.transaction) > 1:
            where.add(runner.model.name)
        return run(tables, runner, piece)

    monkeypatch.setattr(ModelTables, "_run", noting)
    readings = [one for at in range(6) for one in series([at * hour**2 + hour for hour in range(97)], f"M{at}")]
    for part in (readings[::2], readings[97:194]):
        for site in (whole, cut):
            small_shards(2 if site is cut else 10**6)
            site.load(part)
        assert_same_figures(cut.figures(), whole.figures())
    assert where == {"share"}, "only that one was computed by the coordinator of several shards"
    assert cut.one("SELECT count(twice) FROM twice") == 18
    assert cut.column("SELECT check_name FROM checks WHERE layer = 'models' AND NOT passed") == ["sample_of_share"]
