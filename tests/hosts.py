"""A cluster of separate hosts: each worker has its own network namespace, and none sees the project's folder."""

import contextlib
import os
import random
import shutil
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import pytest
from distributed import Client
from support import free_port, wait_for


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True, capture_output=True)


def _copy(source, target):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


@contextlib.contextmanager
def relayed(address, endpoint):
    """Offer a server that listens on loopback at an address that the hosts can reach."""
    server = urlsplit(endpoint)

    def carry(client):
        with client, contextlib.suppress(OSError), socket.create_connection((server.hostname, server.port)) as other:
            (back := threading.Thread(target=_copy, args=(other, client), daemon=True)).start()
            _copy(client, other)
            back.join()

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=carry, args=[listener.accept()[0]], daemon=True).start()

    with socket.create_server((address, 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"http://{address}:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


@dataclass
class Hosts:
    name: str
    net: str
    """The first three parts of their addresses. This machine has .1, and host 0 has .10."""
    scheduler: str = ""
    client: Client | None = None
    workers: dict[int, subprocess.Popen] = field(default_factory=dict)

    def address(self, number):
        return f"{self.net}.{10 + number}"

    def set_link(self, number, state):
        ip("link", "set", f"{self.name}v{number}", state)

    def busy(self):
        """The hosts that are working on something."""
        found = (urlsplit(worker).hostname for worker, tasks in self.client.processing().items() if tasks)
        return [int(address.rpartition(".")[2]) - 10 for address in found]


def _start(stack, command, **environment):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = stack.enter_context(subprocess.Popen(command, env=os.environ | environment, cwd="/", **quiet))
    stack.callback(process.kill)
    return process


@contextlib.contextmanager
def hosts(count, hidden):
    """`hidden` is a folder that each host sees empty. A silent worker is given up after a few seconds."""
    name = f"ml{random.SystemRandom().randrange(16**5):x}"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", f"{name}p"], capture_output=True).returncode:
        pytest.skip("needs iproute2, and the right to make network namespaces")
    ip("netns", "del", f"{name}p")
    found = Hosts(name, f"198.18.{os.getpid() % 250}")  # Addresses that are set aside for tests.
    with contextlib.ExitStack() as stack:
        ip("link", "add", name, "type", "bridge")
        stack.callback(ip, "link", "del", name)
        ip("addr", "add", f"{found.net}.1/24", "dev", name)
        ip("link", "set", name, "up")
        found.scheduler = f"tcp://{found.net}.1:{free_port()}"
        dask = [sys.executable, "-m", "dask"]
        scheduler = [
            *dask,
            "scheduler",
            "--host",
            found.scheduler,
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        _start(stack, scheduler, DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL="10s")
        for number in range(count):
            host, link = f"{name}h{number}", f"{name}v{number}"
            ip("netns", "add", host)
            stack.callback(ip, "netns", "del", host)
            ip("link", "add", link, "type", "veth", "peer", "name", "eth0", "netns", host)
            ip("link", "set", link, "master", name, "up")
            ip("-n", host, "addr", "add", f"{found.address(number)}/24", "dev", "eth0")
            for device in ("eth0", "lo"):
                ip("-n", host, "link", "set", device, "up")
            worker = [
                *dask,
                "worker",
                found.scheduler,
                "--host",
                found.address(number),
                "--nthreads",
                "1",
                "--no-nanny",
            ]
            hide = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(hidden)]
            found.workers[number] = _start(stack, ["ip", "netns", "exec", host, *hide, *worker, "--no-dashboard"])
        found.client = stack.enter_context(Client(found.scheduler, timeout=60, set_as_default=False))
        wait_for(lambda: len(found.client.nthreads()) == count, 90)
        yield found
