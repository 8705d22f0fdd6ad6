"""Workers on a Dask cluster. They run the same functions as threads do, and share nothing but the lake's store."""

import ctypes
import platform
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from meterlake.core.errors import SourceError, UsageError
from meterlake.frames.work_units import Workers
from meterlake.storage.stores.object_store import ObjectStore

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_REUSED_BYTES = 32 * 1024**2


def _reuse_freed_memory() -> None:
    """Give glibc's allocator the thresholds that it would reach by itself in an ordinary process.

    Dask starts workers with `MALLOC_TRIM_THRESHOLD_`, which stops glibc from raising them. Every array then gets new
    pages from the system, and that takes a quarter of a worker's time.
    """
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, _REUSED_BYTES)
        set_option(_M_TRIM_THRESHOLD, 2 * _REUSED_BYTES)


def _can_reach(store: ObjectStore) -> bool:
    return store.exists("_lock")


def is_at_fault(error: Exception) -> bool:
    """Whether `error` comes from the cluster and not from the work. `connected` turns those into a SourceError."""
    import distributed

    return isinstance(error, CancelledError | distributed.KilledWorker)


@contextmanager
def connected(address: str, store: ObjectStore) -> Iterator[Workers]:
    try:
        import distributed
    except ImportError as error:
        raise UsageError("--cluster needs Dask", "", "Install meterlake with its extra: meterlake[cluster].") from error
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SourceError("The Dask scheduler does not answer", address, "Check the address.") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=30)
        except TimeoutError as error:
            raise SourceError("The cluster has no worker", address, "Start one with: dask worker ADDRESS.") from error
        if without_access := [
            worker
            for worker, can_reach in client.run(_can_reach, store, on_error="return").items()
            if can_reach is not True
        ]:
            remedy = "Give each worker meterlake, and the lake at the same path or the same S3 credentials."
            raise UsageError(f"The worker {without_access[0]} cannot reach the lake", store.url(""), remedy)
        client.run(_reuse_freed_memory, on_error="ignore")
        try:
            yield Workers(client.get_executor(pure=False), sum(client.nthreads().values()))
        except distributed.KilledWorker as error:
            remedy = "Give each of their threads 1.5 GB of memory, and run it again. Nothing has been lost."
            raise SourceError("One piece of work ended every worker that took it", address, remedy) from error
        except CancelledError as error:
            raise SourceError("The cluster went away", address, "Run it again. Nothing has been lost.") from error
