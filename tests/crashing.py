"""Runs a command in a child process that dies, or finds the disk full, at a chosen change to its storage."""

import contextlib
import errno
import io
import itertools
import multiprocessing
import os
import signal
import sys
import threading

from meterlake.cli import main

_CHANGES = ("os.rename", "os.link", "os.remove", "os.mkdir", "shutil.copyfile")
_BUCKET_CHANGE = "bucket.change"
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        "crashing",
        "pandas",  # pyarrow imports it on first use, if it is installed
        "pyarrow.pandas_compat",
        "meterlake.operations.maintenance.maintain",
        "meterlake.operations.repairs",
        "meterlake.accounting.compiler",
        *(["meterlake.storage.stores.bucket", "s3fs"] if os.environ.get("METERLAKE_TEST_S3") else []),
    ]
)


def _audit_bucket_changes():
    """Raise an audit event before each request that changes a bucket, as Python does for a file."""
    from meterlake.storage.stores.bucket import BucketStore

    def audited(method):
        def call(*arguments, **options):
            sys.audit(_BUCKET_CHANGE, method.__name__)
            return method(*arguments, **options)

        return call

    for name in ("_put", "adopt", "remove"):
        setattr(BucketStore, name, audited(getattr(BucketStore, name)))


def _child(arguments, at, how, count, in_bucket):
    steps = itertools.count(1)

    def watch(event, facts):
        writes = event == "open" and isinstance(facts[0], str | os.PathLike) and facts[2] & (os.O_WRONLY | os.O_RDWR)
        if (writes or event in (*_CHANGES, _BUCKET_CHANGE)) and "__pycache__" not in str(facts[0]):
            if event == "os.mkdir" and os.path.exists(facts[0]):
                return
            count.value = step = next(steps)
            if how == "step" and step == at:
                os.kill(os.getpid(), signal.SIGKILL)
            if how == "full" and step >= at and event not in ("os.remove", _BUCKET_CHANGE):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if in_bucket:
        _audit_bucket_changes()
    sys.addaudithook(watch)
    if how == "time":
        threading.Timer(at, os.kill, (os.getpid(), signal.SIGKILL)).start()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        os._exit(main(arguments) + 100)


def run(site, command, at=0, how="step"):
    """The exit code, which is None after a kill, and how many changes were begun."""
    count = _forks.RawValue("i")
    arguments = ["--project", str(site.folder), "--now", site.now, *command]
    child = _forks.Process(target=_child, args=(arguments, at, how, count, site.workspace.lake.store.remote))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL or child.exitcode >= 100, "it ended in a traceback"
    return None if child.exitcode < 0 else child.exitcode - 100, count.value
