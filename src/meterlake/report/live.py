"""Answers the live page's questions from the lake's newest version."""

import datetime as dt
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING

from meterlake.core.errors import UsageError
from meterlake.frames.calendar import midnight
from meterlake.query.explain import Explainer
from meterlake.report import page, series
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
_KEY = ("layer", "building", "sign", "part")
Question = Mapping[str, str]


def _date(question: Question, name: str) -> dt.date | None:
    try:
        return dt.date.fromisoformat(question[name]) if question.get(name) else None
    except ValueError as problem:
        raise UsageError(f'"{question[name]}" is not a day', name, "Write it as 2024-03-04.") from problem


class Live:
    """One question is answered at a time. DuckDB spreads each over the cores."""

    def __init__(self, workspace: "Workspace", first: dt.date | None = None, last: dt.date | None = None) -> None:
        """`first` and `last` are for a question that names no days."""
        self.workspace, self.first, self.last = workspace, first, last
        self._lock = threading.Lock()
        self._book: Book | None = None
        self._verified: set[DataFile] = set()
        self._seen: dict[str, str] = {}
        self._answers: dict[object, bytes] = {}

    def close(self) -> None:
        with self._lock:
            self._forget()

    def _forget(self) -> None:
        if self._book:
            self._book.close()
        self._book, self._answers = None, {}

    def _newest(self) -> Book:
        lake, book = self.workspace.lake, self._book
        # Another machine may have published to a bucket. On this one, the catalog's version tells.
        version = lake.snapshot().version if lake.store.remote else lake.shown_version()
        if not book or book.snapshot.version != version:
            self._forget()
            book = self._book = Book(self.workspace, self._verified)
        return book

    def prepare(self, neighbours: bool = False) -> None:
        """Compute the overview of the period last seen, and perhaps of those beside it, before they are asked for."""
        seen = self._seen
        wanted = [seen]
        if neighbours and (book := self._book) and book.oldest:
            beside = (self._days(book, seen).moved(step, book.settings.billing_day) for step in (-1, 1))
            with_figures = ((first, last) for first, last in beside if first <= book.newest and last >= book.oldest)
            wanted += [{"first": str(first), "last": str(last)} for first, last in with_figures]
        for days in wanted:
            self._answer("subject", dict(zip(_KEY, PORTFOLIO, strict=True)) | days)

    def _days(self, book: Book, question: Question) -> Days:
        first, last = _date(question, "first"), _date(question, "last")
        return book.days(first, last) if first or last else book.days(self.first, self.last)

    def answer(self, name: str, question: Question) -> bytes:
        """JSON with the `frame` and the `answer`, which is null if the lake has no such subject."""
        answer = self._answer(name, question)
        if name == "subject" and question.get("layer") in ("portfolio", "building"):
            self._seen = {part: question.get(part, "") for part in ("first", "last")}
        return answer

    def _answer(self, name: str, question: Question) -> bytes:
        with self._lock:
            book = self._newest()
            days = self._days(book, question)
            asked = name, days, *(question.get(part, "") for part in (*_KEY, "text", "limit"))
            if asked not in self._answers:
                try:
                    answer = self._ask(book, name, days, question)
                except UsageError:
                    raise
                except Exception:  # The period's tables may be half filled.
                    self._forget()
                    raise
                while sum(map(len, self._answers.values())) > KEPT_BYTES:
                    del self._answers[next(iter(self._answers))]
                self._answers[asked] = page.to_json({"frame": book.frame(days), "answer": answer})
            return self._answers[asked]

    def _ask(self, book: Book, name: str, days: Days, question: Question) -> object:
        limit = question.get("limit", "")
        rows = min(max(int(limit), 1), MOST_LISTED) if limit.isdecimal() and len(limit) < 10 else LISTED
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
        if name == "curve":
            return series.curves(book, days, [id]).get(id)
        if name == "files":
            return series.files(book, days, [id])[id]
        if name == "readings" and layer == "servicedata":
            time = midnight(days.first, book.calendar.zone)
            return Explainer(book.connection, MOST_READINGS).of_key(
                "servicedata_1d", layer, [building, sign, part], time
            )
        raise UsageError(f'The report has no view "{name}"', "", "Start again from its first page.")
