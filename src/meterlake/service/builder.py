"""Takes the spool and submissions into the lake, in a process of its own so that a build never slows an answer."""

import logging
import multiprocessing
import os
import queue
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from meterlake.config.mapping import Mapping
from meterlake.config.settings import SPOOL
from meterlake.core.clock import SECOND
from meterlake.core.deliveries import Delivery
from meterlake.ingest.arrivals.arrival import Arrival
from meterlake.ingest.arrivals.segments import Segments
from meterlake.operations.workspace import Workspace
from meterlake.service import metrics

log = logging.getLogger("meterlake")


class Upload(NamedTuple):
    path: Path
    name: str
    client_id: str
    mapping: Mapping


def end_with_parent() -> None:
    def watch() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    os.nice(10)
    os.setpgid(0, 0)  # Ctrl-C is for the server, which then finishes the spool through this process
    threading.Thread(target=watch, daemon=True).start()


def _take_in(workspace: Workspace, uploads: list[Upload]) -> tuple[list[Delivery | None], list[str]]:
    """Each upload's delivery, or None if it was not taken in; and what went wrong."""
    deliveries: list[Delivery | None] = [None] * len(uploads)
    arrivals = [
        Arrival(
            f"client:{upload.client_id}",
            upload.name,
            partial(shutil.copyfile, upload.path),
            upload.mapping,
            release=partial(deliveries.__setitem__, index),
        )
        for index, upload in enumerate(uploads)
    ]
    result = workspace.take_in([SPOOL], arrivals)
    return deliveries, [
        *map(str, result.problems),
        *(f"{delivery.name}: {delivery.reason}" for delivery in result.rejected),
    ]


class Builder:
    def __init__(self, workspace: Workspace, segments: Segments, published: Callable[[], None]) -> None:
        self.workspace, self.segments, self.published = workspace, segments, published
        self.trouble = ""
        """Why the last build failed, if it did."""
        self._every = workspace.settings.serve.build_every / SECOND
        self._waiting: queue.SimpleQueue[tuple[Upload, Future] | None] = queue.SimpleQueue()
        self._pool = self._new_pool()
        self._thread = threading.Thread(target=self._run, name="builder", daemon=True)
        self._thread.start()

    def _new_pool(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), end_with_parent)

    def submit(self, upload: Upload) -> Future[Delivery]:
        """Its row of `deliveries`, once that is published."""
        answer: Future[Delivery] = Future()
        self._waiting.put((upload, answer))
        return answer

    def _build(self, jobs: list[tuple[Upload, Future]]) -> None:
        jobs = [job for job in jobs if job[1].set_running_or_notify_cancel()]
        started, has_work = time.perf_counter(), jobs or self.segments.sealed_bytes
        try:
            deliveries, problems = self._pool.submit(_take_in, self.workspace, [upload for upload, _ in jobs]).result()
            self.published()
        except Exception as error:
            if isinstance(error, BrokenProcessPool):
                self._pool = self._new_pool()
            metrics.FAILED_BUILDS.inc()
            self.trouble, problems = str(error), [f"The build failed, and will be tried again: {error}"]
            for _, answer in jobs:
                answer.set_exception(error)
        else:
            self.trouble, seconds = "", time.perf_counter() - started
            if has_work:
                metrics.BUILD_SECONDS.observe(seconds)
                log.info("Built in %.2f s", seconds, extra={"seconds": round(seconds, 3)})
            for (_, answer), delivery in zip(jobs, deliveries, strict=True):
                if delivery is None:
                    answer.set_exception(RuntimeError("The upload was not taken in"))
                else:
                    answer.set_result(delivery)
        for problem in problems:
            log.warning(problem)
        self.segments.measure()

    def _run(self) -> None:
        due, stopping = time.monotonic(), False
        while not stopping:
            jobs = []
            with suppress(queue.Empty):
                jobs.append(self._waiting.get(timeout=max(due - time.monotonic(), 0)))
                while True:
                    jobs.append(self._waiting.get_nowait())
            stopping = None in jobs
            if stopping or time.monotonic() >= due:
                due = time.monotonic() + self._every
                self.segments.seal()
            self._build(list(filter(None, jobs)))
        self._pool.shutdown()

    def close(self) -> None:
        """Take in what is left, and stop."""
        self._waiting.put(None)
        self._thread.join()
