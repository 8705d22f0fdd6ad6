"""Runs the page's actions in other processes, so that views stay quick, and keeps their progress and their files."""

import json
import logging
import multiprocessing
import secrets
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from meterlake.core import progress
from meterlake.core.errors import UsageError
from meterlake.core.wording import Phrase
from meterlake.service.builder import end_with_parent

PROCESSES = 2
MOST_RUNNING = 3
"""Of one token's jobs."""
MOST_KEPT = 30
"""Of one token's jobs, and of its uploads. The oldest go first."""
KEPT_SECONDS = 3600
_PROGRESS = "progress.json"


class _Reporter(logging.Handler):
    """In the job's process: writes the latest step to a file, and keeps the warnings."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.written = folder, 0.0
        self.warnings: list[str] = []
        self.step: dict[str, object] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if reached := getattr(record, progress.STEP, None):
            self.step = reached if "step" in reached else self.step | reached
            if "step" in reached or time.monotonic() - self.written > 0.2:
                (partial := self.folder / "progress.tmp").write_text(json.dumps(self.step))
                partial.replace(self.folder / _PROGRESS)
                self.written = time.monotonic()
        elif record.levelno >= logging.WARNING:
            self.warnings.append(record.getMessage() if record.args else record.msg)


def _run(folder: Path, work: Callable[[], object]) -> tuple[object, list[str]]:
    log, reporter = logging.getLogger("meterlake"), _Reporter(folder)
    log.handlers, log.propagate = [reporter], False
    log.setLevel(logging.DEBUG)
    return work(), reporter.warnings


@dataclass
class Kept:
    """A job or an upload. It belongs to one token, and has a folder of its own."""

    token_id: str
    folder: Path
    began: float = field(default_factory=time.monotonic)
    outcome: Future[tuple[Any, list[str]]] | None = None
    """A job's result and warnings. An upload has none."""

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def files(self) -> Path:
        return self.folder / "files"

    @property
    def is_running(self) -> bool:
        return bool(self.outcome and not self.outcome.done())

    def progress(self) -> dict[str, object]:
        path = self.folder / _PROGRESS
        return (json.loads(path.read_text()) if path.exists() else {}) | {
            "seconds": round(time.monotonic() - self.began)
        }


class Jobs:
    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="meterlake-page-")
        self._kept: dict[str, Kept] = {}
        self._lock = threading.RLock()
        self._pool: ProcessPoolExecutor | None = None

    def close(self) -> None:
        """An action that has begun is finished first."""
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._folder.cleanup()

    def of_token(self, token_id: str) -> list[Kept]:
        with self._lock:
            return [kept for kept in self._kept.values() if kept.token_id == token_id]

    def find(self, token_id: str, id: str) -> Kept:
        if (kept := self._kept.get(id)) is None or kept.token_id != token_id:
            raise UsageError(Phrase("unknown_here"))
        return kept

    def new(self, token_id: str, *, is_job: bool) -> Kept:
        """A folder for a job or an upload. Old ones are removed, but for those of a token that has a job running."""
        with self._lock:
            busy = {kept.token_id for kept in self._kept.values() if kept.is_running}
            alike = [kept for kept in self.of_token(token_id) if bool(kept.outcome) == is_job and not kept.is_running]
            aged = [
                kept
                for kept in self._kept.values()
                if time.monotonic() - kept.began > KEPT_SECONDS and kept.token_id not in busy
            ]
            for old in (*aged, *alike[: 1 - MOST_KEPT]):
                self.remove(old)
            kept = Kept(token_id, Path(self._folder.name) / secrets.token_hex(12))
            kept.files.mkdir(parents=True)
            self._kept[kept.id] = kept
            return kept

    def remove(self, kept: Kept) -> bool:
        """Returns whether it was still there."""
        with self._lock:
            if was_there := bool(self._kept.pop(kept.id, None)):
                shutil.rmtree(kept.folder)
            return was_there

    def start(self, token_id: str, work: Callable[[Kept], Callable[[], object]]) -> Kept:
        """`work` is given the job, and returns what the other process is to call."""
        with self._lock:
            if sum(kept.is_running for kept in self.of_token(token_id)) >= MOST_RUNNING:
                raise UsageError(Phrase("too_many_actions"))
            job = self.new(token_id, is_job=True)
            try:
                job.outcome = self._processes().submit(_run, job.folder, work(job))
            except BrokenProcessPool:  # An earlier job's process was killed.
                self._pool = None
                job.outcome = self._processes().submit(_run, job.folder, work(job))
            return job

    def _processes(self) -> ProcessPoolExecutor:
        self._pool = self._pool or ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn"), end_with_parent)
        return self._pool
