"""Answers the live page's questions from the lake's newest version."""

import datetime as dt
import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import orjson

from meterlake.core.errors import UsageError
from meterlake.frames.calendar import midnight
from meterlake.query.explain import Explainer
from meterlake.report import page, series
from meterlake.report.access import EVERYTHING, Access
from meterlake.report.book import PORTFOLIO, Book
from meterlake.report.period import Days
from meterlake.report.views import Views, search
from meterlake.storage.schema import DataFile

if TYPE_CHECKING:
    from meterlake.operations.workspace import Workspace

LISTED = 200
MOST_LISTED = 20_000
MOST_READINGS = 2000
KEPT_BYTES = 64 * 1024**2
KEPT_READERS = 8
"""Each holds a connection and the names of all that it may see."""
POLL_SECONDS = 2
IN_USE_SECONDS = 600
"""For so long after a question, pauses are used to prepare new versions of the lake, and the neighbouring periods."""
_KEY = ("layer", "building", "sign", "part")
Question = Mapping[str, str]


def _date(question: Question, name: str) -> dt.date | None:
    try:
        return dt.date.fromisoformat(question[name]) if question.get(name) else None
    except ValueError as problem:
        raise UsageError(f'"{question[name]}" is not a day', name, "Write it as 2024-03-04.") from problem


class _Reader:
    """The answers for one `Access`. One question is answered at a time, and DuckDB spreads each over the cores."""

    def __init__(self, live: "Live", access: Access) -> None:
        self.live, self.access = live, access
        self.lock = threading.RLock()
        self.asked_at = -math.inf
        self._book: Book | None = None
        self._seen: dict[str, str] = {}
        self._answers: dict[object, bytes] = {}

    def forget(self) -> None:
        with self.lock:
            if self._book:
                self._book.close()
            self._book, self._answers = None, {}

    def newest(self) -> Book:
        lake, book = self.live.workspace.lake, self._book
        # Another machine may have published to a bucket. On this one, the catalog's version tells.
        version = lake.snapshot().version if lake.store.remote else lake.shown_version()
        if not book or book.snapshot.version != version:
            self.forget()
            book = self._book = Book(self.live.workspace, self.live.verified, self.access)
        return book

    def prepare(self, neighbours: bool = False) -> None:
        """Compute the overview of the period last seen, and perhaps of those beside it, before they are asked for."""
        wanted = [self._seen]
        if neighbours and (book := self._book) and book.oldest:
            beside = (self._days(book, wanted[0]).moved(step, book.settings.billing_day) for step in (-1, 1))
            with_figures = ((first, last) for first, last in beside if first <= book.newest and last >= book.oldest)
            wanted += [{"first": str(first), "last": str(last)} for first, last in with_figures]
        for days in wanted:
            overview = orjson.loads(self._answer("subject", dict(zip(_KEY, PORTFOLIO, strict=True)) | days))["answer"]
            for lead in overview.get("totals", {"items": []})["items"][:1]:
                self._answer("months", {part: lead[part] for part in _KEY} | days)

    def _days(self, book: Book, question: Question) -> Days:
        first, last = _date(question, "first"), _date(question, "last")
        first, last = (first, last) if first or last else self.live.opening
        return book.days(first, last) if first or last else book.opening_days()

    def answer(self, name: str, question: Question) -> bytes:
        self.asked_at = time.monotonic()
        answer = self._answer(name, question)
        if name == "subject" and question.get("layer") in ("portfolio", "building"):
            self._seen = {part: question.get(part, "") for part in ("first", "last")}
        return answer

    def _answer(self, name: str, question: Question) -> bytes:
        with self.lock:
            book = self.newest()
            days = self._days(book, question)
            # Whether a period has ended depends on the day.
            today = book.calendar.day_number(book.workspace.clock())
            asked = name, days, today, *(question.get(part, "") for part in (*_KEY, "text", "limit"))
            if asked not in self._answers:
                try:
                    answer = _ask(book, name, days, question)
                except UsageError:
                    raise
                except Exception:  # The period's tables may be half filled.
                    self.forget()
                    raise
                self.access.check(answer)
                while sum(map(len, self._answers.values())) > KEPT_BYTES:
                    del self._answers[next(iter(self._answers))]
                self._answers[asked] = page.to_json({"frame": book.frame(days), "answer": answer})
            return self._answers[asked]


def _ask(book: Book, name: str, days: Days, question: Question) -> object:
    limit = question.get("limit", "")
    rows = min(max(int(limit), 1), MOST_LISTED) if limit.isdecimal() and len(limit) < 10 else LISTED
    if name == "frame":
        return None
    if name == "search":
        return search(book, question.get("text", ""))
    if name in ("bills", "log"):
        views = Views(book, days, rows)
        return views.bills() if name == "bills" else views.log()
    layer, building, sign, part = (question.get(part, "") for part in _KEY)
    if (id := book.find((layer, building, sign, part))) is None:
        return None
    if name == "subject":
        return Views(book, days, rows).subjects([id])[id]
    if name == "months":
        return Views(book, days, rows).months([id])[id]
    if name == "curve":
        return series.curves(book, days, [id]).get(id)
    if name == "files":
        return series.files(book, days, [id])[id]
    if name == "readings" and layer == "servicedata":
        day = midnight(days.first, book.calendar.zone)
        return Explainer(book.connection, MOST_READINGS).of_key("servicedata_1d", layer, [building, sign, part], day)
    raise UsageError(f'The report has no view "{name}"', "", "Start again from its first page.")


class Live:
    """Keeps a reader for each kind of access, and uses the pauses between questions to prepare the next answers."""

    def __init__(self, workspace: "Workspace", first: dt.date | None = None, last: dt.date | None = None) -> None:
        """`first` and `last` are for a question that names no days."""
        self.workspace, self.opening = workspace, (first, last)
        self.verified: set[DataFile] = set()
        self._readers: dict[Access, _Reader] = {}
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._preparing = threading.Thread(target=self._keep_prepared, name="report", daemon=True)
        self._preparing.start()

    def close(self) -> None:
        self._stopped.set()
        self._preparing.join()
        for reader in self._readers.values():
            reader.forget()

    def _reader(self, access: Access) -> _Reader:
        with self._lock:
            reader = self._readers.pop(access) if access in self._readers else _Reader(self, access)
            self._readers[access] = reader
            oldest = self._readers.pop(next(iter(self._readers))) if len(self._readers) > KEPT_READERS else None
        if oldest:
            oldest.forget()
        return reader

    def prepare(self) -> None:
        self._reader(EVERYTHING).prepare()

    def answer(self, name: str, question: Question, access: Access = EVERYTHING) -> bytes:
        """JSON with the `frame` and the `answer`, which is null if the reader sees no such subject."""
        return self._reader(access).answer(name, question)

    @contextmanager
    def book(self, access: Access) -> Iterator[Book]:
        """The newest version as this reader sees it. Its questions wait meanwhile."""
        with (reader := self._reader(access)).lock:
            yield reader.newest()

    def _keep_prepared(self) -> None:
        while not self._stopped.wait(POLL_SECONDS):
            for reader in list(self._readers.values()):
                if POLL_SECONDS / 2 < time.monotonic() - reader.asked_at < IN_USE_SECONDS:
                    try:
                        reader.prepare(neighbours=True)
                    except Exception:  # The next question meets the same fault, and shows it.
                        reader.asked_at = -math.inf
