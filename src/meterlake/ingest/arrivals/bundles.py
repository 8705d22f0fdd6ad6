"""Unpacks zip files (bundles). Each member is a delivery of its own, and no member's name is used as a path."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from meterlake.core.errors import DeliveryError
from meterlake.formats import detection, limits
from meterlake.ingest.arrivals.arrival import Arrival, is_hidden
from meterlake.ingest.files.unreadable import blaming_the_file


def is_bundle(path: Path, arrival: Arrival) -> bool:
    with path.open("rb") as file:
        if file.read(2) != b"PK" or arrival.mapping.format == detection.NOT_A_TABLE or arrival.mapping.dir_id:
            return False
    with blaming_the_file(arrival.name):
        return detection.detect(path, arrival.name) == detection.ZIP


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, NotImplementedError, UnicodeError) as error:
        raise DeliveryError(
            f"The zip file cannot be unpacked: {error}", "", "Send it again, without a password."
        ) from error


def members(path: Path, arrival: Arrival, scratch: Callable[[], Path]) -> list[tuple[Arrival, Path]]:
    """Unpack the zip file at `path`, and return an arrival and a scratch copy for each member.

    All members are unpacked before any is returned, so that a damaged or oversized zip file loads nothing.
    """
    if arrival.depth >= limits.ARCHIVE_DEPTH:
        raise limits.refuse("The depth of zip files within zip files", limits.ARCHIVE_DEPTH, "Unpack it yourself.")
    size, found, unpacked = path.stat().st_size, [], 0
    with (
        blaming_the_file(arrival.name),
        _reading(),
        zipfile.ZipFile(path, metadata_encoding=arrival.mapping.encoding or None) as bundle,
    ):
        files = [
            item
            for item in bundle.infolist()
            if not item.is_dir() and not is_hidden(item.filename) and not item.filename.startswith("__MACOSX/")
        ]
        if len(files) > limits.ARCHIVE_MEMBERS:
            raise limits.refuse("Its number of files", limits.ARCHIVE_MEMBERS)
        if len(files) > 1 and arrival.declared is not None:
            raise DeliveryError(
                "It has several files and one declared row count", "", "Send one file in each zip file."
            )
        limits.check_unpacked(sum(item.file_size for item in files), size)
        for item in files:
            with bundle.open(item) as packed:
                copy = detection.unpack(packed, scratch(), size, unpacked)
            unpacked += copy.stat().st_size
            found.append(
                (
                    replace(
                        arrival,
                        name=f"{arrival.name}/{item.filename}",
                        release=None,
                        memo=None,
                        depth=arrival.depth + 1,
                        shown="",
                    ),
                    copy,
                )
            )
    return found
