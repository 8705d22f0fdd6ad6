"""Ctrl-C, whatever a library makes of it, blames nothing and publishes nothing."""

import contextlib
import os
import signal
import threading
from functools import partial

import duckdb
import pytest
from support import csv_text, series

from meterlake.core import crash_guard
from meterlake.ingest.files import reading
from meterlake.pipeline.build import Build


def as_an_import_error():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None


def swallowed():
    with contextlib.suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def in_duckdb():
    with duckdb.connect(config={"threads": 1}) as connection:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        connection.execute("SELECT sum(hash(range)) FROM range(10000000000)").fetchall()


@pytest.fixture(autouse=True)
def interruptible():
    """A test run in the background starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def interrupt(monkeypatch, owner, name, way):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: way() or original(*given, **named))


@pytest.mark.parametrize("way", [as_an_import_error, swallowed, in_duckdb])
@pytest.mark.parametrize("place", [(reading, "read"), (Build, "run")], ids=["reading", "building"])
@pytest.mark.slow
def test_the_command_says_interrupted_and_the_next_run_loads_the_file(site, monkeypatch, place, way):
    site.drop("a.csv", csv_text(series(range(25))))
    with monkeypatch.context() as patch:
        interrupt(patch, *place, way)
        code, output = site.cli("run")
    assert (code, output.split(".")[0], site.column("SELECT status FROM deliveries")) == (
        130,
        "meterlake: Interrupted",
        [],
    )
    assert [one["status"] for one in site.run().deliveries] == ["loaded"]


@pytest.mark.parametrize("dry_run", [False, True])
def test_python_gets_a_keyboard_interrupt(site, monkeypatch, dry_run):
    site.drop("a.csv", csv_text(series(range(25))))
    interrupt(monkeypatch, Build, "run", as_an_import_error)
    with pytest.raises(KeyboardInterrupt):
        site.run(dry_run=dry_run)


def test_an_interrupted_trial_does_not_make_its_work_fatal(tmp_path):
    (tmp_path / "_running-a").touch()
    trial = partial(signal.raise_signal, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), crash_guard.guarding(tmp_path, "a", lambda: trial):
        pytest.fail("The work went on")
