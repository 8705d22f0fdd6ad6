import os
import shutil

import pytest
import servers
from support import Site

# Compiled loops raise where they would read or write outside an array, here and in the processes that tests start.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")


@pytest.fixture(scope="session")
def empty_lakes(tmp_path_factory):
    """New projects by zone and grid. Copying one is quicker than making it, and shows that a copied project works."""
    made = {}

    def template(timezone, grid):
        if (timezone, grid) not in made:
            made[timezone, grid] = Site.create(tmp_path_factory.mktemp("template") / "site", timezone, grid).folder
        return made[timezone, grid]

    return template


@pytest.fixture
def new_site(tmp_path, empty_lakes, request):
    def make(points="*,*,PAP,Acc", *, timezone="Asia/Shanghai", grid="15min", columns=""):
        folder = tmp_path / f"site{len(list(tmp_path.glob('site*')))}"
        site = Site(shutil.copytree(empty_lakes(timezone, grid), folder))
        site.points(points, columns)
        return site.move_to(request.getfixturevalue("bucket")) if os.environ.get("METERLAKE_TEST_S3") else site

    return make


@pytest.fixture
def bucket(tmp_path):
    with servers.s3(tmp_path) as running:
        yield running


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture
def advise(tmp_path):
    from exports import adviser

    return adviser(tmp_path)


@pytest.fixture
def instance(tmp_path):
    """Dagster's stock storage."""
    import dagster as dg

    (home := tmp_path / "dagster").mkdir()
    with dg.instance_for_test(temp_dir=str(home)) as instance:
        yield instance


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    """The S3 client must not look for credentials at a cloud's metadata address."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("TEST_PASSWORD", servers.PASSWORD)


@pytest.fixture
def small_shards(monkeypatch):
    """Returns a function after whose call lakes are cut into shards of so many points, which list none of them."""

    def begin(points=1):
        monkeypatch.setattr("meterlake.storage.shards.SHARD_POINTS", points)
        monkeypatch.setattr("meterlake.pipeline.shard_journals.LISTED_WINDOWS", 0)
        monkeypatch.setattr("meterlake.accounting.point_facts.HINT_CANDIDATES", 0)

    return begin


@pytest.fixture(autouse=True)
def every_lake_in_shards(small_shards):
    if os.environ.get("METERLAKE_TEST_SHARDS"):
        small_shards()


@pytest.fixture(params=servers.KINDS)
def served(request, tmp_path):
    with servers.KINDS[request.param](tmp_path) as running:
        yield running
