"""Tracks the files that a source's count files list, so that a file that never arrives is reported as missing.

A listed file has come once the ledger has more deliveries of its name than when its line was first seen. That holds
after the file has been deleted or renamed, and tells today's file from yesterday's of the same name.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import NamedTuple

from meterlake.config.settings import Source
from meterlake.core.errors import DeliveryError
from meterlake.ingest.arrivals.arrival import COMMAND
from meterlake.ingest.arrivals.choosing import beside
from meterlake.storage.state import ListedFile


class CountFile(NamedTuple):
    path: str
    stamp: str
    """Changes whenever the file is written."""
    written_at: int
    lines: list[list[str]]


class Received(NamedTuple):
    """A row of the ledger."""

    source: str
    name: str
    ordered_at: int
    rows_declared: int | None


Ledger = Callable[[Collection[str]], list[Received]]
"""A function that returns the ledger's deliveries with the given file names, from any folder."""


def counts_for(source: Source, count_file: str, path: str) -> bool:
    """Whether a count file is where the source looks for the count of the file at `path`."""
    pattern = posixpath.normpath(beside(path, source.count_file))
    return PurePosixPath(count_file).match(pattern) if "*" in source.count_file else count_file == pattern


def _named(source: Source, cells: list[str], is_wanted: Callable[[str], bool]) -> tuple[str, int] | None:
    """Return the file name and row count in `cells`, a line of a count file. None for a heading or unwanted file."""
    count = "".join(cells[source.count_position - 1 : source.count_position])
    names = [posixpath.basename(cell) for at, cell in enumerate(cells, 1) if cell and at != source.count_position]
    names = [name for name in names if re.search(r"\.[^\W\d]\w*$", name)] or names
    return (names[0], int(count)) if names and count.isdecimal() and is_wanted(names[0]) else None


class Listing:
    """Works out, on one scan of a source, which of the files in its count files have arrived and which are missing."""

    def __init__(self, source: Source, paths: Iterable[str], before: list[ListedFile], ledger: Ledger) -> None:
        """`paths` are the files at the source now, and `before` is what the lake knows from earlier looks."""
        self.source, self._before, self._ledger = source, before, ledger
        self._paths: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            self._paths[posixpath.basename(path)].append(path)
        self._received: dict[str, list[Received]] = defaultdict(list)

    def _is_there(self, file: ListedFile) -> bool:
        return any(counts_for(self.source, file["count_file"], path) for path in self._paths.get(file["name"], ()))

    def _deliveries(self, file: ListedFile) -> list[Received]:
        """Return the deliveries of the name of `file` that came from its folder at the source, or from a command."""
        return [
            one
            for one in self._received[file["name"]]
            if one.source == COMMAND
            or (one.source == self.source.name and counts_for(self.source, file["count_file"], one.name))
        ]

    def has_come(self, file: ListedFile) -> bool:
        return len(self._deliveries(file)) > file["earlier"]

    def is_given_up(self, file: ListedFile) -> bool:
        return any(fnmatchcase(text, one) for one in self.source.given_up for text in (file["name"], file["line"]))

    def _lines(self, count_file: CountFile, is_wanted: Callable[[str], bool]) -> Iterable[ListedFile]:
        for cells in count_file.lines:
            if named := _named(self.source, cells, is_wanted):
                yield ListedFile(
                    source=self.source.name,
                    count_file=count_file.path,
                    stamp=count_file.stamp,
                    line=self.source.count_separator.join(cells),
                    name=named[0],
                    rows=named[1],
                    earlier=0,
                    is_missing=False,
                )

    def _came_unseen(self, file: ListedFile, written_at: int) -> bool:
        """Whether the ledger shows that `file` was delivered before its line in the count file was first seen.

        `written_at` is when the count file was written.
        """
        is_kept = self.source.after == "keep"
        return any(
            (one.ordered_at >= written_at and one.rows_declared in (file["rows"], None))
            or (is_kept and one.rows_declared == file["rows"])
            for one in self._deliveries(file)
        )

    def follow(self, count_files: list[CountFile], is_wanted: Callable[[str], bool]) -> list[ListedFile]:
        """Return the lines of `count_files` that the lake must remember, each with `is_missing` set.

        A file that is still missing stays in the result even after its line has gone from the count file.
        """
        is_kept = self.source.after == "keep"
        known = {(file["count_file"], file["line"]): file for file in self._before}
        lines = {(one.path, file["line"]): file for one in count_files for file in self._lines(one, is_wanted)}
        # A file that stays at its source need not be tracked: being there shows that it has come.
        lines = {key: file for key, file in lines.items() if key in known or not (is_kept and self._is_there(file))}
        if names := {file["name"] for file in (*known.values(), *lines.values())}:
            for one in self._ledger(names):
                self._received[posixpath.basename(one.name)].append(one)
        found = {key: file for key, file in known.items() if not (self.has_come(file) or self.is_given_up(file))}
        unfinished = {file["count_file"] for file in known.values() if not self.has_come(file)}
        followed = {file["count_file"] for file in known.values()}
        written_at = {one.path: one.written_at for one in count_files}
        for key, file in lines.items():
            old, path = known.get(key), file["count_file"]
            # A count file is removed with its last listed file, so one that appears again lists new files.
            if old and (is_kept or path in unfinished or old["stamp"] == file["stamp"]):
                file["earlier"] = old["earlier"]
            else:
                may_have_come = (is_kept or path not in followed) and not self._is_there(file)
                has_come = may_have_come and self._came_unseen(file, written_at[path])
                if has_come and is_kept:
                    continue
                file["earlier"] = len(self._deliveries(file)) - has_come
            found[key] = file
        return [
            {**file, "is_missing": not (self._is_there(file) or self.has_come(file) or self.is_given_up(file))}
            for file in found.values()
        ]


def missing(files: Iterable[ListedFile]) -> list[tuple[str, str, str]]:
    """The source, count file and name of each file that is missing."""
    return sorted({(file["source"], file["count_file"], file["name"]) for file in files if file["is_missing"]})


def problems(files: Iterable[ListedFile]) -> list[DeliveryError]:
    """One error for each count file that lists missing files."""
    names = defaultdict(list)
    for source, count_file, name in missing(files):
        names[source, count_file].append(name)
    return [
        DeliveryError(
            f"{count_file} lists {', '.join(found[:10])}{f' and {len(found) - 10:,} more' * (len(found) > 10)}, "
            f"which {'has' if len(found) == 1 else 'have'} not come",
            f"source {source}",
            f'Ask the sender. To give up on a file, add given_up = ["{found[0]}"] to the source in meterlake.toml.',
        )
        for (source, count_file), found in names.items()
    ]
