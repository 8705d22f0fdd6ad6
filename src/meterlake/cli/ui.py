"""Starts the Dagster UI on a project."""

import os
import sys
from pathlib import Path

from meterlake.core import clock
from meterlake.core.resources import packaged
from meterlake.operations.workspace import Workspace


def dagster_command(workspace: Workspace, host: str, port: int) -> tuple[list[str], dict[str, str]]:
    """The command and environment that start Dagster on this project. Its own state goes in .dagster/."""
    home = Path(os.environ.get("DAGSTER_HOME") or workspace.folder / ".dagster")
    home.mkdir(parents=True, exist_ok=True)
    if not (home / "dagster.yaml").exists():
        (home / "dagster.yaml").write_bytes((packaged("data") / "dagster.yaml").read_bytes())
    environment = {"PYTHONWARNINGS": "ignore", **os.environ} | {
        "DAGSTER_HOME": str(home.resolve()),
        "METERLAKE_PROJECT": str(workspace.folder),
    }
    environment |= {} if workspace.now is None else {"METERLAKE_NOW": clock.to_datetime(workspace.now).isoformat()}
    environment |= {"METERLAKE_CLUSTER": workspace.cluster} if workspace.cluster else {}
    environment["METERLAKE_DAGSTER_URL"] = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{port}"
    arguments = ["dev", "--module-name", "meterlake_dagster.definitions", "--host", host, "--port", str(port)]
    return [sys.executable, "-m", "dagster", *arguments, "--log-level", "warning"], environment
