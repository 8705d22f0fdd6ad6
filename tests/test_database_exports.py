"""Tables that are kept in step in real PostgreSQL and MariaDB servers."""

import datetime as dt
import itertools
import random
import signal
import subprocess
import sys
from decimal import Decimal

import live
import pytest
import sqlalchemy as sa
from support import SEEDS, free_port, hours, series

from meterlake import UsageError

pytestmark = pytest.mark.slow

SMALL_DISK = ("--innodb-file-per-table=0", "--innodb-data-file-path=ibdata1:12M:autoextend:max:24M")
_names = (f"t{number}" for number in itertools.count())


class Target:
    def __init__(self, url):
        self.url, self.name = url, next(_names)
        driver = "+psycopg:" if url.startswith("postgres") else "+pymysql:"
        self.engine = sa.create_engine(url.replace(":", driver, 1), poolclass=sa.NullPool)

    def run(self, statement):
        with self.engine.begin() as connection:
            found = connection.execute(sa.text(statement.replace("@", self.name)))
            return list(map(tuple, found)) if found.returns_rows else None

    def export(self, site, query, **options):
        result = site.project.export(query, to=self.url, name=self.name, **options)
        assert not result.problems
        return result.notes[0].partition("rows: ")[2]

    def assert_shows(self, site, table, columns="meter, day, data_value, data_flag"):
        assert sorted(self.run(f"SELECT {columns} FROM @")) == sorted(site.rows(f"SELECT {columns} FROM {table}"))


@pytest.fixture(scope="module", params=["postgres", "mariadb"])
def url(request):
    with live.postgres() if request.param == "postgres" else live.mariadb(*SMALL_DISK) as address:
        yield address


@pytest.fixture
def target(url):
    return Target(url)


@pytest.mark.parametrize("query", ["servicedata_1d", "FROM servicedata_1d"])
def test_only_what_changed_is_written_and_deletions_follow(site, target, query):
    site.load(series(range(73), "M1") + series(range(73), "m1"))
    assert target.export(site, query) == "6 added, 0 removed, and 6 in all."
    assert target.export(site, query) == "0 added, 0 removed, and 6 in all."
    site.load(series(range(25), "NEW", start=hours(24)))
    assert target.export(site, query) == "1 added, 0 removed, and 7 in all."
    site.load([("M1", "PAP", hours(72), 72.5)])
    assert target.export(site, query) == "1 added, 1 removed, and 7 in all."
    site.project.withdraw("2.csv")
    assert target.export(site, query) == "0 added, 1 removed, and 6 in all."
    target.assert_shows(site, "servicedata_1d")
    target.run("DELETE FROM @ WHERE meter = 'm1'")
    assert target.export(site, query) == "3 added, 0 removed, and 6 in all."
    target.run("DROP TABLE @")
    assert target.export(site, query) == "6 added, 0 removed, and 6 in all."
    assert site.column("SELECT DISTINCT format FROM exports") == ["table"]


@pytest.mark.parametrize("seed", SEEDS[:1])
def test_a_table_with_spread_rows_stays_in_step_through_random_loads(new_site, target, seed):
    site, chance = new_site(grid="auto"), random.Random(seed)
    for _ in range(4):
        meter, step, start = chance.choice("AB"), chance.choice([900, 3600, 86400]), chance.choice([0, 24, 48])
        site.load(series([start * 3600 + at * step for at in range(4)], meter, start=hours(start), step=step))
        target.export(site, "servicedata_1h")
        target.assert_shows(site, "servicedata_1h", "meter, local_time, data_value, coverage")


def test_values_of_every_kind_arrive_as_they_are_and_equal_rows_all_count(site, target):
    text = "'); DROP TABLE x; -- \\ %s :a 电😀\n\"\\."
    query = f"""SELECT '{text.replace("'", "''")}' AS "a ""b`", '' AS empty, NULL::TEXT AS absent,
        0.1::DOUBLE + 0.2 AS x,
        1e-300 AS tiny, 12.30::DECIMAL(18, 2) AS amount, true AS yes, [1, 2] AS list, DATE '2024-03-04' AS day,
        TIMESTAMPTZ '2024-03-04 00:00:00.000001+08' AS instant FROM range(2)"""
    assert target.export(site, query) == "2 added, 0 removed, and 2 in all."
    *cells, instant = target.run("SELECT a_b, empty, absent, x, tiny, amount, yes, list, day, instant FROM @")[0]
    assert cells == [text, "", None, 0.1 + 0.2, 1e-300, Decimal("12.30"), True, "[1,2]", dt.date(2024, 3, 4)]
    assert instant.replace(tzinfo=instant.tzinfo or dt.UTC) == dt.datetime(2024, 3, 3, 16, 0, 0, 1, dt.UTC)
    assert target.export(site, query.replace("range(2)", "range(1)")) == "0 added, 1 removed, and 1 in all."


def test_a_table_that_is_not_ours_or_has_other_columns_is_replaced_only_if_asked(site, target):
    target.run("CREATE TABLE @ (own INT)")
    with pytest.raises(UsageError, match="is not from this lake"):
        target.export(site, "SELECT 1 AS one")
    target.export(site, "SELECT 1 AS one", if_exists="overwrite")
    with pytest.raises(UsageError, match="has other columns"):
        target.export(site, "SELECT 1 AS two")
    with pytest.raises(UsageError, match="needs a name"):
        site.project.export("SELECT 1", to=target.url)
    with pytest.raises(UsageError, match="password does not belong"):
        site.project.export("original", to=target.url.replace("@", ":secret@"))
    assert target.run("SELECT one FROM @") == [(1,)]


def test_a_kill_or_a_full_database_leaves_the_last_version_and_the_next_export_is_right(site, target):
    rows = "SELECT range AS n, repeat(md5(range::TEXT), {}) AS text FROM range({}, {})"
    target.export(site, rows.format(1, 0, 3))
    site.section(f"exports.{target.name}", query=rows.format(1, 2, 6), to=target.url)
    killed_before_its_commit = """if True:
        import os, sys
        from meterlake import Project
        from meterlake.operations.exports import mirroring
        write = mirroring._Mirror._write
        mirroring._Mirror._write = lambda *given: write(*given) and os.kill(os.getpid(), 9)
        Project(sys.argv[1]).export(sys.argv[2])"""
    done = subprocess.run([sys.executable, "-c", killed_before_its_commit, site.folder, target.name], check=False)
    assert done.returncode == -signal.SIGKILL
    if target.url.startswith("postgres"):  # It has no limit of size, so a constraint fails in the midst of the load.
        target.run("ALTER TABLE @ ADD CHECK (n < 3000)")
    (problem,) = site.project.export(rows.format(200, 2, 6000), to=target.url, name=target.name).problems
    assert "Its rows are as they were" in str(problem)
    assert "check constraint" in str(problem) or "is full" in str(problem)
    assert target.run("SELECT n FROM @ ORDER BY n") == [(0,), (1,), (2,)]
    code, output = site.cli("export", target.name)
    assert code == 0 and "3 added, 2 removed" in output
    assert target.run("SELECT n FROM @ ORDER BY n") == [(2,), (3,), (4,), (5,)]


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_a_server_that_is_not_there_is_named(site, scheme):
    code, output = site.cli("export", "original", "--to", url := f"{scheme}://lake@127.0.0.1:{free_port()}/lake")
    assert code and url in output and "refused" in output


def test_an_overwrite_that_fails_keeps_the_old_table_in_step(site, target):
    old, new = "SELECT range AS n FROM range(3)", "SELECT 1 AS other"
    target.export(site, old)
    with pytest.raises(UsageError, match="Conversion"):
        target.export(site, "SELECT ('x' || range)::INT AS other FROM range(2)", if_exists="overwrite")
    assert target.export(site, old) == "0 added, 0 removed, and 3 in all."
    assert target.export(site, new, if_exists="overwrite") == "1 added, 0 removed, and 1 in all."
    assert target.export(site, new) == "0 added, 0 removed, and 1 in all."
    assert not [name for name in sa.inspect(target.engine).get_table_names() if name.startswith("meterlake_new")]
