"""`meterlake serve` as a process, and real Mosquitto and Postgres servers, all on loopback."""

import contextlib
import glob
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import pytest
from browser import running
from support import free_port, wait_for


def program(name):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")])
    return shutil.which(name, path=path) or pytest.skip(f"needs {name}")


@contextlib.contextmanager
def mosquitto(folder, settings=""):
    port = free_port()
    (folder / "mosquitto.conf").write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_type none\n{settings}"
    )
    with running([program("mosquitto"), "-c", folder / "mosquitto.conf"], port):
        yield port


@contextlib.contextmanager
def postgres():
    """Yields its URL. Postgres will not run as root."""
    port, user = free_port(), pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, user or -1, -1)
        data = Path(folder, "data")

        def run(name, *arguments):
            subprocess.run(
                [program(name), "-D", data, *arguments], user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL
            )

        run("initdb", "--username=lake", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C")
        run("pg_ctl", "start", "-o", f"-h 127.0.0.1 -p {port} -k {folder}", "-l", "log")
        try:
            yield f"postgresql://lake@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@contextlib.contextmanager
def mariadb(*options):
    """Yields its URL. It has no accounts, and lets anyone in."""
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        shared = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=16M", *options]
        shared += ["--user=root"] * (os.geteuid() == 0)
        Path(folder, "data").mkdir()
        Path(folder, "start.sql").write_text("CREATE DATABASE lake;")
        own = ["--skip-grant-tables", f"--init-file={folder}/start.sql", f"--socket={folder}/socket"]
        command = [program("mariadbd"), *shared, *own, "--bind-address=127.0.0.1", f"--port={port}"]
        with running(command, port, stderr=subprocess.DEVNULL):
            yield f"mysql://root@127.0.0.1:{port}/lake"


class Server:
    def __init__(self, site, port, process):
        self.site, self.port, self.process = site, port, process

    def token(self, name, *scopes, buildings=(), regions=()):
        clients = self.site.project.clients()
        clients.save_client(
            name, role="administrator" if "admin" in scopes else None, buildings=buildings, regions=regions
        )
        return clients.issue(name, scopes)["token"]

    def using(self, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=f"http://127.0.0.1:{self.port}", headers=headers, timeout=60, trust_env=False)

    def client(self, name, *scopes, **places):
        return self.using(self.token(name, *scopes, **places))


@contextlib.contextmanager
def started(site, port=None, environment=None, flags=(), **options):
    """A server that listens, healthy or not."""
    port = port or free_port()
    command = [sys.executable, "-m", "meterlake", "serve", "--project", site.folder, "--port", port, *flags]
    with running(command, port, environment, **options) as process:
        yield Server(site, port, process)


@contextlib.contextmanager
def serving(site, port=None, environment=None, **options):
    with started(site, port, environment, **options) as server:
        wait_for(lambda: server.using("").get("/health").is_success)
        yield server
