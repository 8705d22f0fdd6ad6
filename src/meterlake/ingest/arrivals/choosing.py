"""Tells a source's deliveries from their companions, such as count files and flag files."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from meterlake.config import templates
from meterlake.config.settings import Source
from meterlake.core.clock import SECOND, to_datetime, to_instant
from meterlake.ingest.arrivals.arrival import is_hidden
from meterlake.storage.transfer.filesystems import Entry, printable, readable

FLAG = ".ok"


def beside(path: str, template: str) -> str:
    """Return the path of a companion of the file `path`, such as its count file, named by filling in `template`."""
    file = PurePosixPath(path)
    return str(file.parent / templates.fill(template, name=file.name, stem=file.stem))


class Chooser:
    """Applies a source's settings to decide which folders to enter and which files to take."""

    def __init__(self, source: Source, below: str, excluded: set[str], now: int, zone: str) -> None:
        """`below` is the part of the source's path that has dates in it; `excluded` are other sources' folders."""
        self.source, self.excluded, self.now, self.zone = source, excluded, now, zone
        today = to_datetime(now, zone).date()
        self.folders = [PurePosixPath(pattern).parts for pattern in templates.patterns(below, today, source.days)]
        self.names = [
            pattern.lower() for one in source.files for pattern in templates.patterns(one, today, source.days)
        ]
        companions = [
            source.count_file,
            source.rename_to if source.after == "rename" else "",
            f"*{source.flag_suffix or FLAG}",
            "*.cpg",
        ]
        self.companions = [templates.fill(template, name="*", stem="*") for template in companions if template]

    def readable(self, path: str) -> str:
        return readable(path, self.source.mapping.encoding)

    def _depth(self, path: str) -> list[int]:
        """For each of the source's folder patterns that `path` matches so far, how many levels below it `path` lies."""
        parts = PurePosixPath(self.readable(path)).parts
        return [len(parts) - len(folder) for folder in self.folders if all(map(fnmatchcase, parts, folder))]

    def enters(self, folder: str) -> bool:
        if is_hidden(folder) or PurePosixPath(folder).name.lower() == "tmp" or folder in self.excluded:
            return False
        return any(depth <= 0 or self.source.recursive for depth in self._depth(folder))

    def _fits(self, path: PurePosixPath, patterns: list[str]) -> bool:
        folded = PurePosixPath(str(path).lower())
        return (not patterns or any(map(folded.match, patterns))) and bool(re.search(self.source.regex, path.name))

    def takes_name(self, name: str) -> bool:
        """Whether a file of this name would be taken, in the right folder."""
        path = PurePosixPath(name)
        is_companion = any(path.match(pattern) for pattern in self.companions)
        patterns = [PurePosixPath(pattern).name for pattern in self.names]
        return not is_hidden(name) and not is_companion and self._fits(path, patterns)

    def is_count_file(self, path: str) -> bool:
        pattern = templates.fill(self.source.count_file, name="*", stem="*")
        return not is_hidden(path) and PurePosixPath(self.readable(path)).match(pattern.removeprefix("../"))

    def _wanted(self, entry: Entry) -> bool:
        source, path = self.source, PurePosixPath(self.readable(entry.path))
        if is_hidden(entry.path) or any(path.match(pattern.removeprefix("../")) for pattern in self.companions):
            return False
        modified = entry.modified * SECOND
        return (
            any(depth >= 0 for depth in self._depth(entry.path))
            and self._fits(path, self.names)
            and (not source.modified_within or modified >= self.now - source.modified_within)
            and (not source.modified_after or modified >= to_instant(source.modified_after, self.zone))
            and (not source.modified_before or modified < to_instant(source.modified_before, self.zone))
        )

    def deliveries(self, entries: list[Entry]) -> list[Entry]:
        """Return the `entries` that the source should take in, oldest first.

        In that order, the newer of two files with no stamp in their names wins a conflict.
        """
        files = (entry for entry in entries if not entry.obstacle)
        wanted = sorted(filter(self._wanted, files), key=lambda entry: (entry.modified, entry.path))
        return wanted[-self.source.newest :]

    def passed_over(self, entries: list[Entry]) -> list[str]:
        """Return a message for each link or folder among `entries` that would have been read but cannot be."""
        return [
            f"{printable(self.readable(entry.path))} {entry.obstacle}"
            for entry in entries
            if entry.obstacle and (entry.is_folder or self._wanted(entry))
        ]
