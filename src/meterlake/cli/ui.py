"""Starts the Dagster UI on a project."""

import hashlib
import os
import re
import socket
import sys
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from meterlake.cli.supervisor import POLL_SECONDS, stop_signals, supervised
from meterlake.core import clock
from meterlake.core.errors import MeterlakeError, SettingsError, UsageError
from meterlake.core.resources import packaged
from meterlake.migrations import format_1, format_2
from meterlake.operations.workspace import Workspace
from meterlake.service.page.standalone import serving

_RELEASED_SETTINGS = {format_1.DAGSTER_YAML_SHA256, format_2.DAGSTER_YAML_SHA256}
"""The SHA-256 of each dagster.yaml that an earlier release wrote."""


def write_settings(path: Path) -> None:
    """Write dagster.yaml, or bring it up to date. One that the user has edited is left."""
    if not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() in _RELEASED_SETTINGS:
        path.write_bytes((packaged("data") / "dagster.yaml").read_bytes())
    elif re.search(rb"^[^#\n]*meterlake_dagster\.event_log", path.read_bytes(), re.MULTILINE):
        remedy = "Delete its section event_log_storage. Dagster's own storage reads the same files, history included."
        raise SettingsError("It names an event storage that meterlake no longer has", str(path), remedy)


def _local_address(host: str, port: int) -> str:
    """Where this machine reaches a server that listens on `host`."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def dagster_command(workspace: Workspace, home: Path, host: str, port: int) -> tuple[list[str], dict[str, str]]:
    """The command and environment that start Dagster on this project. Its own state goes in `home`."""
    environment = {"PYTHONWARNINGS": "ignore", **os.environ} | {
        "DAGSTER_HOME": str(home.resolve()),
        "METERLAKE_PROJECT": str(workspace.folder),
    }
    environment |= {} if workspace.now is None else {"METERLAKE_NOW": clock.to_datetime(workspace.now).isoformat()}
    environment |= {"METERLAKE_CLUSTER": workspace.cluster} if workspace.cluster else {}
    environment["METERLAKE_DAGSTER_URL"] = f"http://{_local_address(host, port)}"
    arguments = ["dev", "--module-name", "meterlake_dagster.definitions", "--host", host, "--port", str(port)]
    return [sys.executable, "-m", "dagster", *arguments, "--log-level", "warning"], environment


def _require_free_port(host: str, port: int) -> None:
    if not 0 < port < 2**16:
        raise UsageError(f"{port} is not a port", "--port", "Give a number from 1 to 65535.")
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such host"
        remedy = "Stop the program that has the port, or choose another --port or --host."
        raise UsageError(f"Dagster cannot listen: {reason}", f"{host}:{port}", remedy) from error


def _answers(host: str, port: int) -> bool:
    try:
        with closing(HTTPConnection(_local_address(host, port), timeout=1)) as connection:
            connection.request("GET", "/server_info")
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


def run_ui(workspace: Workspace, host: str, port: int) -> None:
    """Run Dagster, and serve the report beside it, until SIGINT or SIGTERM."""
    _require_free_port(host, port)
    workspace.snapshot()
    home = Path(os.environ.get("DAGSTER_HOME") or workspace.folder / ".dagster")
    home.mkdir(parents=True, exist_ok=True)
    write_settings(home / "dagster.yaml")
    command, environment = dagster_command(workspace, home, host, port)
    with (
        stop_signals() as received,
        serving(workspace, home / "report_address", host) as report_url,
        supervised(command, environment | {"METERLAKE_REPORT_URL": report_url}) as dagster,
    ):
        announced = False
        while not received:
            if dagster.poll() is not None:
                raise MeterlakeError("Dagster stopped by itself", str(home), "Its messages above say why.")
            if not announced and _answers(host, port):
                print(f"Dagster: http://{host}:{port}   Report: {report_url}   (Ctrl-C stops them)", flush=True)
                announced = True
            time.sleep(POLL_SECONDS)
