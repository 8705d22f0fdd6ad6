"""Runs a program so that neither it nor any of its children outlives this process."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

POLL_SECONDS = 0.2
"""How often a command that runs until it is stopped looks for a signal."""
STOP_SECONDS = 10
"""How long the program has to stop by itself before it is killed."""

_GUARD = "trap '' INT TERM HUP; read -r _; kill -s KILL 0"
"""Kills its own process group when its input closes, which happens however this process ends, `kill -9` included."""


@contextmanager
def stop_signals() -> Iterator[list[int]]:
    """Collects SIGINT and SIGTERM, even if they came ignored, as in a background job. Children can then take them."""
    received: list[int] = []
    numbers = signal.SIGINT, signal.SIGTERM
    before = {number: signal.signal(number, lambda caught, _: received.append(caught)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def supervised(command: Sequence[str], environment: Mapping[str, str]) -> Iterator["subprocess.Popen[bytes]"]:
    """On leaving, the program and its children are interrupted as by Ctrl-C, and what is left of them is killed."""
    with subprocess.Popen(["/bin/sh", "-c", _GUARD], stdin=subprocess.PIPE, process_group=0) as guard:
        program = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, process_group=guard.pid)
        try:
            yield program
        finally:
            os.killpg(guard.pid, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                program.wait(STOP_SECONDS)
            os.killpg(guard.pid, signal.SIGKILL)
            program.wait()
