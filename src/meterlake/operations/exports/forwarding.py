"""Sends a source's files on unread, in their folders, each before the flag and count files that go with it."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from meterlake.config.settings import Export
from meterlake.core.errors import SourceError
from meterlake.core.results import ExportRecord, Result
from meterlake.ingest.arrivals import sources
from meterlake.ingest.arrivals.arrival import Arrival, NotYetError
from meterlake.ingest.records.archive import checksum
from meterlake.operations.exports.delivering import deliver
from meterlake.storage.transfer.filesystems import FileSystem, printable

if TYPE_CHECKING:
    from meterlake.operations.workspace import Workspace

FORMAT = "unread"
_STAMPS = """
    SELECT split_part(query, ' ', 1), arg_max(query[strpos(query, ' ') + 1:], (sent_at, lake_version))
    FROM exports WHERE format = ? AND export = ? GROUP BY 1"""
"""A forwarded file's `query` holds the key and the stamp that it had at its source."""


class Forwarding:
    """Its block is to publish the records of what it sends. Only after that are the source's copies let go."""

    def __init__(
        self, workspace: "Workspace", export: Export, blank: ExportRecord, ours: set[str], result: Result
    ) -> None:
        """`blank` has what all its records share. `ours` are the files at the destination that we have sent."""
        self._export, self._blank, self._ours, self._result = export, blank, ours, result
        self._done: list[Arrival] = []
        with workspace.connect() as connection:
            stamps = dict(connection.execute(_STAMPS, [FORMAT, blank["export"]]).fetchall())
        remembered = sources.Remembered(lambda _: stamps, lambda _: [], [])
        (self._found,) = sources.look_at_each(
            workspace.settings, remembered, workspace.clock(), [export.source]
        ).values()

    def __enter__(self) -> "Forwarding":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with closing(self._found) as found:
            for let_go in filter(None, (arrival.let_go for arrival in self._done if not failure)):
                try:
                    let_go()
                except SourceError as error:
                    found.problems.append(error)
        self._result.problems += found.problems
        self._result.notes += [f"Waiting: {text}." for text in found.waiting]
        self._result.notes += [f"Not sent: {text}." for text in found.passed_over]

    def _send(
        self, place: FileSystem, file: Path, name: str, fetch: Callable[[Path], object], flag: str = ""
    ) -> ExportRecord:
        """An equal file that is there counts as sent, as after a run that was cut off before it could record it."""
        fetch(file)
        choice, record = self._export.if_exists, self._blank.copy()
        record.update(
            {"file": printable(name), "format": FORMAT, "bytes": file.stat().st_size, "sha256": checksum(file)}
        )
        if choice == "overwrite" or (record["file"] in self._ours and not choice) or not place.stat(name):
            deliver(place, file, name, flag)
            return record
        place.get(name, file)
        if checksum(file) != record["sha256"]:
            if choice != "skip":
                cause = f"{record['file']} is there already, and is not from us"
                raise SourceError(cause, record["destination"], "Set if_exists to overwrite or skip.")
            record["status"] = "skipped"
        return record

    def send(self, place: FileSystem, scratch: Path) -> None:
        """A file is remembered only once all that goes with it is there, so a run that fails before sends it again."""
        result, file, arrived = self._result, scratch / "file", []
        companions: dict[str, Callable[[Path], object]] = {}
        for arrival in self._found.arrivals:
            try:
                flag = next((name for name in reversed(arrival.companions) if name.startswith(arrival.name)), "")
                record = self._send(place, file, arrival.name, arrival.fetch, flag)
            except NotYetError as reason:
                self._found.waiting.append(str(reason))
            except SourceError as error:
                result.problems.append(error)
            else:
                result.exported.append(record)
                arrived.append((arrival, record))
                companions |= arrival.companions if record["status"] == "sent" else {}
        for name, fetch in companions.items():
            result.exported.append(self._send(place, file, name, fetch))
        for arrival, record in arrived:
            record["query"] = f"{arrival.memo['file_key']} {arrival.memo['stamp']}" if arrival.memo else ""
            self._done += [arrival] * (record["status"] == "sent")
