"""Looks at the sources, and says which files are ready to be taken in."""

import hashlib
import posixpath
import re
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from meterlake.config import templates
from meterlake.config.mapping import Mapping, encoding_name
from meterlake.config.settings import INBOX, SPOOL, Settings, Source
from meterlake.core.clock import SECOND
from meterlake.core.deliveries import Delivery
from meterlake.core.errors import SourceError, UsageError
from meterlake.formats import limits
from meterlake.ingest.arrivals.arrival import COMMAND, Arrival, NotYetError
from meterlake.ingest.arrivals.choosing import FLAG, Chooser, beside
from meterlake.ingest.arrivals.count_files import CountFile, Ledger, Listing, counts_for
from meterlake.ingest.arrivals.segments import seal_abandoned
from meterlake.storage.state import ListedFile
from meterlake.storage.transfer.filesystems import Entry, FileSystem, Folder, printable, readable
from meterlake.storage.transfer.locations import open_filesystem

QUIET = {False: 1 * SECOND, True: 2 * SECOND}
"""How long a file must stay unchanged before it is taken: in a local folder (False) and on a server (True)."""
STALLED_UPLOAD_SECONDS = 600
"""A server's file that ends mid-line may be a stalled upload, and is not taken until it is this old."""


class Remembered(NamedTuple):
    """What the lake knows of its sources."""

    stamps: Callable[[list[str]], dict[str, str]]
    """The stamp that `source_files` holds for each of these file keys."""
    ledger: Ledger
    listed_files: list[ListedFile]


@dataclass
class Look:
    """The result of scanning sources: the files that are ready, those that must wait, and any problems."""

    arrivals: list[Arrival] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    problems: list[SourceError] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    places: list[FileSystem] = field(default_factory=list)
    counted: list[str] = field(default_factory=list)
    """The sources whose count files were read."""
    listed_files: list[ListedFile] = field(default_factory=list)

    def close(self) -> None:
        for place in self.places:
            place.close()


class _Visit:
    """One scan of one source: turns its listed files into arrivals, and releases them once they are taken in."""

    def __init__(self, source: Source, place: FileSystem, entries: list[Entry]) -> None:
        self.source, self.place = source, place
        self.listed = {entry.path: entry for entry in entries if not entry.obstacle}
        self._texts: dict[str, str] = {}
        self._released: set[str] = set()
        self._settled: set[tuple[str, str]] = set()
        """The count file and name of each listed file that came in an earlier run, or was given up."""
        self._awaited: dict[str, list[ListedFile]] = defaultdict(list)

    def _name(self, entry: Entry) -> str:
        return readable(entry.path, self.source.mapping.encoding)

    def _text(self, path: str) -> str:
        if path not in self._texts:
            if self.listed[path].size > 64 * limits.LINE_BYTES:
                raise SourceError(
                    f"{path} is too large to be a count file", f"source {self.source.name}", "Check count_file."
                )
            with tempfile.NamedTemporaryFile() as file:
                self.place.get(path, Path(file.name))
                self._texts[path] = Path(file.name).read_text(self.source.mapping.encoding or "utf-8-sig", "replace")
        return self._texts[path]

    def _count_lines(self, entry: Entry) -> dict[str, list[list[str]]]:
        pattern = posixpath.normpath(beside(entry.path, self.source.count_file))
        paths = (
            [path for path in self.listed if PurePosixPath(path).match(pattern)]
            if "*" in self.source.count_file
            else [pattern]
        )
        return {path: self._cells(path) for path in paths if path in self.listed}

    def _cells(self, path: str) -> list[list[str]]:
        lines = filter(str.strip, self._text(path).splitlines())
        return [[cell.strip() for cell in line.split(self.source.count_separator)] for line in lines]

    def follow_count_files(self, chooser: Chooser, remembered: Remembered) -> list[ListedFile]:
        """Read the source's count files, and return the listed files that the lake must go on tracking.

        A count file that belongs to a single data file is skipped if that data file is present.
        """
        source = self.source
        paths = [path for path in self.listed if not chooser.is_count_file(path)]
        answered = {posixpath.normpath(beside(path, source.count_file)) for path in paths if "{" in source.count_file}
        count_files = [
            CountFile(
                printable(self._name(entry)),
                f"{entry.size} {entry.modified} {entry.tag}",
                int(entry.modified * SECOND),
                self._cells(path),
            )
            for path, entry in self.listed.items()
            if chooser.is_count_file(path) and path not in answered
        ]
        before = [file for file in remembered.listed_files if file["source"] == source.name]
        listing = Listing(source, (printable(chooser.readable(path)) for path in paths), before, remembered.ledger)
        found = listing.follow(count_files, chooser.takes_name)
        for file in found:
            if listing.has_come(file) or listing.is_given_up(file):
                self._settled.add((file["count_file"], file["name"]))
            else:
                self._awaited[file["name"]].append(file)
        return found

    def _is_spent(self, count_file: str, lines: list[list[str]]) -> bool:
        """Whether every file in the `lines` of `count_file` is taken in or given up, so that the count file can go."""
        shown = printable(self._name(self.listed[count_file]))
        return len(lines) == 1 or all(
            any(name in self._released or (shown, name) in self._settled for name in map(posixpath.basename, cells))
            for cells in lines
        )

    def _declared(self, entry: Entry) -> int | None:
        """Return the row count that a count file or flag file declares for `entry`, or None if none does.

        Raises NotYetError if the source requires such a file and it has not come.
        """
        source, name = self.source, posixpath.basename(self._name(entry))
        flag = entry.path + (source.flag_suffix or FLAG)
        if source.flag_suffix and flag not in self.listed:
            raise NotYetError(f"{entry.path} has no {source.flag_suffix} file yet")
        if not source.count_file:
            counts = re.fullmatch(r"(\d+);(\d+)\s*", self._text(flag)) if flag in self.listed else None
            return int(counts[1]) if counts and int(counts[2]) == entry.size else None
        for path, lines in self._count_lines(entry).items():
            for cells in reversed(lines):
                if name in map(posixpath.basename, cells) or ("{" in source.count_file and len(lines) == 1):
                    count = "".join(cells[source.count_position - 1 : source.count_position])
                    if not count.isdecimal():
                        cause = f"Field {source.count_position} of the line for {name} is not a row count"
                        raise SourceError(cause, path, "Check count_separator and count_position.")
                    return int(count)
        for file in reversed(self._awaited[name]):  # A late file's count file may have been replaced.
            if counts_for(source, file["count_file"], printable(self._name(entry))):
                return file["rows"]
        raise NotYetError(f"{entry.path} is not in a count file yet")

    def _mapping(self, entry: Entry) -> Mapping:
        mapping, code_page = self.source.mapping, beside(entry.path, "{stem}.cpg")
        if code_page in self.listed and not mapping.encoding:
            with suppress(ValueError):
                return replace(mapping, encoding=encoding_name(re.sub(r"^(?=\d)", "cp", self._text(code_page).strip())))
        return mapping

    def _release(self, entry: Entry, delivery: Delivery) -> None:
        is_young = self.place.remote and time.time() - entry.modified < STALLED_UPLOAD_SECONDS
        if not (delivery.is_rejected and is_young):  # A recent file that was rejected may be an unfinished upload.
            self._let_go(entry)

    def _beside(self, entry: Entry) -> list[str]:
        """Return the paths that the flag file and the code page file (`.cpg`) of `entry` would have."""
        return [entry.path + (self.source.flag_suffix or FLAG), beside(entry.path, "{stem}.cpg")]

    def _companions(self, entry: Entry) -> dict[str, Callable[[Path], object]]:
        counts = self._count_lines(entry) if self.source.count_file else ()
        paths = (path for path in (*counts, *self._beside(entry)) if path in self.listed)
        return {self._name(self.listed[path]): partial(self.place.get, path) for path in paths}

    def _let_go(self, entry: Entry) -> None:
        """Delete or rename `entry` and its companions at the source, unless it has changed since it was listed."""
        place, source = self.place, self.source
        if place.stat(entry.path) != entry or place.is_being_written(entry.path):
            return
        self._released.add(posixpath.basename(self._name(entry)))
        counts = self._count_lines(entry) if source.count_file else {}
        spent = [path for path, lines in counts.items() if self._is_spent(path, lines)]
        for path in dict.fromkeys([entry.path, *self._beside(entry), *spent]):
            if self.listed.pop(path, None):
                place.remove(path) if source.after == "delete" else place.rename(path, beside(path, source.rename_to))

    def arrival(self, entry: Entry) -> Arrival:
        source = self.source
        if entry.size > limits.FILE_BYTES:
            refusal = limits.refuse(f"The size of {entry.path}", f"{limits.FILE_BYTES // limits.GB} GB")
            raise SourceError(refusal.cause, f"source {source.name}", f"{refusal.remedy} It was left where it is.")
        declared = self._declared(entry)
        fetch = partial(_fetch, self.place, entry, declared is not None or bool(source.flag_suffix))
        release = None if source.after == "keep" else partial(self._release, entry)
        memo = _memo(source, entry) if source.after == "keep" or self.place.remote else None
        parallel = source.parallel if self.place.remote else 1
        return Arrival(
            source.name,
            self._name(entry),
            fetch,
            self._mapping(entry),
            source.priority,
            declared,
            release,
            let_go=release and partial(self._let_go, entry),
            companions=self._companions(entry),
            memo=memo,
            parallel=parallel,
            size=entry.size,
            fetch_elsewhere=partial(_fetch_and_close, *fetch.args) if self.place.remote else None,
        )


def _fetch(place: FileSystem, entry: Entry, counted: bool, target: Path) -> None:
    place.get(entry.path, target, entry.size)
    if target.stat().st_size != entry.size:
        raise NotYetError(f"{entry.path} is still being written")
    if (
        place.remote
        and not counted
        and time.time() - entry.modified < STALLED_UPLOAD_SECONDS
        and _ends_mid_line(target)
    ):
        raise NotYetError(f"{entry.path} ends mid-line, and may still be uploading")


def _fetch_and_close(place: FileSystem, entry: Entry, counted: bool, target: Path) -> None:
    with closing(place):
        _fetch(place, entry, counted, target)


def _ends_mid_line(path: Path) -> bool:
    """Whether the file at `path` is delimited text that lacks a final line break.

    Other formats give False, since their readers can tell when they are cut short.
    """
    with path.open("rb") as file:
        start = file.read(4096)
        file.seek(max(path.stat().st_size - 1, 0))
        return (
            b"\0" not in start
            and not start.lstrip().startswith((b"{", b"[", b"<"))
            and file.read() not in (b"\n", b"\r", b"\x1a")
        )


def _memo(source: Source, entry: Entry) -> dict[str, str]:
    path = printable(readable(entry.path, source.mapping.encoding))
    options = hashlib.sha256(f"{source.mapping.to_json()} {source.priority}".encode()).hexdigest()[:8]
    key = hashlib.sha256(f"{source.name}\0{source.path}\0{entry.path}".encode("utf-8", "surrogateescape")).hexdigest()[
        :24
    ]
    return {
        "file_key": key,
        "source": source.name,
        "path": path,
        "stamp": f"{entry.size} {entry.modified} {entry.tag} {options}",
    }


def named(files: Iterable[Path | str], mapping: Mapping) -> Look:
    """Return the arrivals for the `files` and folders that a command names. They are never moved or deleted."""
    found, source = Look(), Source(name=COMMAND, mapping=mapping)
    chooser = Chooser(source, "", set(), 0, "UTC")
    for path in map(Path, files):
        if not (path.is_file() or path.is_dir()):
            raise UsageError("There is no such file", str(path), "Check the name, and the folder that you are in.")
        place = Folder(path if path.is_dir() else path.parent)
        near = (path.name, path.name + FLAG, f"{path.stem}.cpg")
        entries = place.walk("", chooser.enters) if path.is_dir() else list(filter(None, map(place.stat, near)))
        visit = _Visit(source, place, entries)
        found.passed_over += chooser.passed_over(entries)
        for entry in chooser.deliveries(entries) if path.is_dir() else entries[:1]:
            try:
                found.arrivals.append(replace(visit.arrival(entry), memo=None, shown=str(place.root / entry.path)))
            except SourceError as error:
                found.problems.append(error)
    return found


def _entries(settings: Settings, source: Source, place: FileSystem, chooser: Chooser) -> list[Entry]:
    try:
        return place.walk("", chooser.enters)
    except OSError as error:
        in_inbox = isinstance(place, Folder) and place.root.is_relative_to((settings.folder / INBOX).resolve())
        # In S3 a folder exists only while it has a file.
        if isinstance(error, FileNotFoundError) and (
            in_inbox or (source.path.startswith("s3://") and "bucket" not in str(error).lower())
        ):
            return []
        cause = f"{source.path} cannot be listed: {error.strerror or 'it is not there'}"
        raise SourceError(cause, f"source {source.name}", "Check its path.") from error


def _look_at(settings: Settings, remembered: Remembered, now: int, source: Source) -> Look:
    root, below = templates.split(source.path)
    place = open_filesystem(root, source, settings.folder)
    found, excluded = Look(places=[place]), set()
    if isinstance(place, Folder):
        if source.name == SPOOL:
            seal_abandoned(place.root)
        others = (templates.split(other.path)[0] for other in settings.sources.values())
        folders = [(settings.folder / other).resolve() for other in (*others, settings.lake)]
        excluded = {str(folder.relative_to(place.root)) for folder in folders if folder.is_relative_to(place.root)}
    chooser = Chooser(source, below, excluded, now, settings.timezone)
    try:
        visit = _Visit(source, place, entries := _entries(settings, source, place, chooser))
        found.passed_over += chooser.passed_over(entries)
        if source.count_file:
            found.listed_files, found.counted = visit.follow_count_files(chooser, remembered), [source.name]
        fresh = chooser.deliveries(entries)
        if fresh and (source.after == "keep" or place.remote):
            memos = [_memo(source, entry) for entry in fresh]
            known = remembered.stamps([memo["file_key"] for memo in memos])
            # A server's file that was rejected while recent is fetched once more when old, and then released.
            overdue = source.after != "keep" and time.time() - STALLED_UPLOAD_SECONDS
            fresh = [
                entry
                for entry, memo in zip(fresh, memos, strict=True)
                if known.get(memo["file_key"]) != memo["stamp"] or entry.modified < overdue
            ]
        quiet = (QUIET[place.remote] if source.quiet is None else source.quiet) / SECOND
        if fresh:
            # A server's clock may be wrong, so its files are always looked at twice.
            age = 0 if place.remote else time.time() - fresh[-1].modified
            time.sleep(min(max(quiet - age, 0), quiet, QUIET[True] / SECOND))
        for entry in fresh:
            try:
                too_young = quiet > QUIET[True] / SECOND and time.time() - entry.modified < quiet
                if too_young or place.stat(entry.path) != entry or place.is_being_written(entry.path):
                    raise NotYetError(f"{entry.path} is still being written")
                found.arrivals.append(visit.arrival(entry))
            except NotYetError as reason:
                found.waiting.append(printable(readable(str(reason), source.mapping.encoding)))
            except SourceError as error:
                found.problems.append(error)
    except SourceError as error:
        found.problems.append(error)
    return found


def look_at_each(
    settings: Settings, remembered: Remembered, now: int, names: Iterable[str] | None = None
) -> dict[str, Look]:
    """Scan the sources `names`, by default all that load, and return what was found at each.

    The sources are scanned in parallel, so that one that cannot be reached does not hold up the others' scans.
    """
    loaded = (name for name, source in settings.sources.items() if source.load)
    wanted = {name: settings.sources[name] for name in (loaded if names is None else names)}
    with ThreadPoolExecutor(16) as pool:
        return dict(zip(wanted, pool.map(partial(_look_at, settings, remembered, now), wanted.values()), strict=True))


def combined(looks: Iterable[Look]) -> Look:
    found = Look()
    for look in looks:
        for name, items in vars(look).items():
            getattr(found, name).extend(items)
    return found
