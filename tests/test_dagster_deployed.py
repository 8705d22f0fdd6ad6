"""The deployment in deploy/: Postgres, a code server, the daemon and the webserver."""

import contextlib
import shutil
import sys
from pathlib import Path

import httpx
import live
import pytest
from browser import running
from support import efile, free_port, series, wait_for

pytestmark = pytest.mark.slow

ASSET = """query($path: [String!]!) { assetNodeOrError(assetKey: {path: $path}) {
    ... on AssetNode { assetMaterializations(limit: 1) { partition } freshnessStatusInfo { freshnessStatus } } } }"""


def test_a_dropped_file_is_published_and_a_new_model_appears_without_a_restart(site, tmp_path):
    site.now = None
    home, code, web = shutil.copytree(Path(__file__).parents[1] / "deploy", tmp_path / "home"), free_port(), free_port()
    (home / "workspace.yaml").write_text((home / "workspace.yaml").read_text().replace("4000", str(code)))
    programs = Path(sys.executable).parent

    def asset(*path):
        reply = httpx.post(
            f"http://127.0.0.1:{web}/graphql",
            json={"query": ASSET, "variables": {"path": path}},
            trust_env=False,
            timeout=60,
        )
        return reply.json()["data"]["assetNodeOrError"]

    with live.postgres() as url, contextlib.ExitStack() as stack:
        environment = {
            "DAGSTER_HOME": str(home),
            "DAGSTER_POSTGRES_URL": url.replace(":", "+psycopg2:", 1),
            "METERLAKE_PROJECT": str(site.folder),
            "METERLAKE_DAGSTER_URL": f"http://127.0.0.1:{web}",
        }
        workspace = "-w", home / "workspace.yaml"
        for command, port in (
            (
                [
                    "dagster",
                    "code-server",
                    "start",
                    "-h",
                    "127.0.0.1",
                    "-p",
                    code,
                    "-m",
                    "meterlake_dagster.definitions",
                ],
                code,
            ),
            (["dagster-webserver", *workspace, "-p", web], web),
            (["dagster-daemon", "run", *workspace], web),
        ):
            stack.enter_context(running([programs / command[0], *command[1:]], port, environment))
        site.drop(*efile(series(range(100, 124))))
        site.write("sql/total.sql", "SELECT sum(data_value) AS usage FROM servicedata_1d")
        wait_for(lambda: asset("models", "total").get("assetMaterializations"), 180)
        assert site.one("FROM total") == 23
        assert asset("servicedata", "servicedata_15min")["assetMaterializations"] == [{"partition": "2024-03-04"}]
        wait_for(
            lambda: (asset("original", "original")["freshnessStatusInfo"] or {}).get("freshnessStatus") == "HEALTHY", 90
        )
