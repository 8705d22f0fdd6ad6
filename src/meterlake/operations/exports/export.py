"""Sends a table or query out as files or into a database, and records each in `exports`."""

import datetime as dt
import posixpath
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from meterlake.config import options, templates
from meterlake.config.settings import DATABASES, Export
from meterlake.core.clock import DAY, Moment, to_datetime
from meterlake.core.errors import SourceError, UsageError
from meterlake.core.results import ExportRecord, Result
from meterlake.ingest.records.archive import checksum
from meterlake.operations.exports import efiles, writing
from meterlake.operations.exports.delivering import deliver, tidy
from meterlake.operations.exports.forwarding import Forwarding
from meterlake.query import reader
from meterlake.storage.tables import EXPORTS
from meterlake.storage.transfer.filesystems import FileSystem
from meterlake.storage.transfer.locations import open_filesystem
from meterlake.storage.views.catalog import identifier

if TYPE_CHECKING:
    from meterlake.operations.workspace import Workspace

_KINDS = {suffix: kind for kind, suffix in writing.SUFFIXES.items()} | {".tsv": "text", ".ndjson": "jsonl"}


def _settings(workspace: "Workspace", query: str, given: dict[str, Any]) -> Export:
    asked = options.read(Export, given, "the options", UsageError)
    if asked.to and "://" not in asked.to:
        asked = replace(asked, to=str(Path(asked.to).expanduser().absolute()))
    export = replace(
        workspace.settings.exports.get(query, Export(query=query)), **{name: getattr(asked, name) for name in given}
    )
    if not export.to:
        raise UsageError("There is nowhere to export to", "", "Give --to with a file, a folder or a URL.")
    if export.source or export.to.startswith(DATABASES):
        return export
    if not export.name and export.format != "efile" and posixpath.splitext(export.to)[1].lower() in _KINDS:
        export = replace(export, to=posixpath.dirname(export.to) or ".", name=posixpath.basename(export.to))
    if export.name and export.format == "efile":
        raise UsageError("An E-file's name is fixed by the specification", "", "Leave --name out.")
    if unknown := set(export.ok_items) - {"rows", "bytes", "name", "sha256", "date"}:
        raise UsageError(
            f'"{min(unknown)}" is not an item of an .ok file', "", "Use rows, bytes, name, sha256 or date."
        )
    return replace(export, format=export.format or _KINDS.get(posixpath.splitext(export.name)[1].lower(), "csv"))


def _prepare(connection: reader.Connection, export: Export, day: dt.date, one_day: bool) -> None:
    """Make the view `answer`."""
    query = export.query.strip().rstrip(";")
    if re.fullmatch(r"\w+", query):
        query = f"SELECT * FROM {identifier(query)}"
    connection.execute(f"SET VARIABLE day = DATE '{day}'")
    if re.search(r"\$day\b", query):
        query = re.sub(r"('[^']*')|\$day\b", lambda found: found[1] or "getvariable('day')", query)
    elif one_day:
        query = f"SELECT * FROM (\n{query}\n) WHERE day = getvariable('day')"
    connection.register("answer", connection.sql(query))


def _send_file(
    place: FileSystem, export: Export, file: Path, record: ExportRecord, ours: set[str], day: dt.date
) -> str:
    name, flag = record["file"], record["file"] + export.ok_suffix
    if place.stat(name):
        if export.if_exists == "skip":
            return "skipped"
        if not export.if_exists and name not in ours:
            raise UsageError(
                f"{name} is there already, and is not from us",
                record["destination"],
                "Give --if-exists overwrite or skip.",
            )
    deliver(place, file, name, flag if export.ok else "")
    if export.ok:
        facts = record | {"name": posixpath.basename(name), "date": f"{day:%Y%m%d}"}
        file.write_text(
            export.ok_separator.join(str(facts[item]) for item in export.ok_items or ("rows", "bytes")) + "\n", "utf-8"
        )
        deliver(place, file, flag)
    return "sent"


def _blank_record(workspace: "Workspace", name: str, export: Export, destination: str, version: int) -> ExportRecord:
    return ExportRecord(
        destination=destination,
        file="",
        sent_at=workspace.clock(),
        export=name if name in workspace.settings.exports else None,
        status="sent",
        format=export.format,
        rows=None,
        bytes=None,
        sha256=None,
        query=export.query,
        lake_version=version,
    )


@contextmanager
def _recording(workspace: "Workspace", result: Result) -> Iterator[None]:
    """What was sent is recorded, also if the destination then fails."""
    try:
        yield
    except SourceError as error:
        result.problems.append(error)
    finally:
        if result.exported:
            with workspace.writing() as writer:
                writer.record(EXPORTS, result.exported)


def _into_database(workspace: "Workspace", name: str, export: Export, day: dt.date, scratch: Path) -> Result:
    from meterlake.operations.exports import mirroring

    snapshot = workspace.snapshot()
    result, export = Result(snapshot.version), replace(export, name=export.name or name)
    if not re.fullmatch(r"(?!meterlake_export)\w+", export.name) or len(export.name.encode()) > 63:
        raise UsageError("The table needs a name", export.to, "Give --name, with up to 63 letters, digits and _.")
    with _recording(workspace, result), reader.reporting_mistakes(), workspace.connect_to(snapshot) as connection:
        connection.execute("SET temp_directory = ?", [str(scratch)])
        _prepare(connection, export, day, False)
        found = mirroring.mirror(connection, workspace.lake.store, snapshot, export, workspace.folder, scratch)
        if not found:
            result.notes.append(f"{export.name} shows a later version of the lake already.")
        elif found.added or found.removed:
            record = _blank_record(workspace, name, export, export.to.rstrip("/"), snapshot.version)
            record.update({"file": export.name, "rows": found.added, "format": "table"})
            result.exported.append(record)
        if found:
            counts = f"{found.added:,} added, {found.removed:,} removed, and {found.rows:,} in all"
            result.notes.append(f"{export.name} shows version {snapshot.version} of the lake. Its rows: {counts}.")
    return result


def _files(
    connection: reader.Connection, export: Export, scratch: Path, now: int, fields: dict[str, Any]
) -> list[tuple[Path, str, int]]:
    """Write the view `answer`. Returns each file with its name and its number of rows."""
    if export.format == "efile":
        return list(efiles.write(connection, export, scratch, now))
    name = templates.fill(export.name or "{table}_{now}_{random}", **fields)
    name += "" if posixpath.splitext(name)[1] else writing.SUFFIXES[export.format]
    return [(scratch / "file", name, writing.write(connection, export, export.format, scratch / "file"))]


def _as_files(workspace: "Workspace", name: str, export: Export, day: dt.date, one_day: bool, scratch: Path) -> Result:
    settings, now, result = workspace.settings, workspace.clock(), Result(workspace.snapshot().version)
    table = name if re.fullmatch(r"[\w-]+", name) else "query"
    fields = {"table": table, "date": day, "now": to_datetime(now, settings.timezone), "random": secrets.token_hex(4)}
    # A day is sent on the day after it, so an export of an earlier day gets the name that it would have had then.
    fields[templates.RUN_DATE] = day + dt.timedelta(days=1)
    destination = templates.fill(export.to, **fields).rstrip("/") or "/"
    blank, files = _blank_record(workspace, name, export, destination, result.version), []
    with reader.reporting_mistakes(), workspace.connect() as connection:
        connection.execute("SET temp_directory = ?", [str(scratch)])
        sent = connection.execute("SELECT file FROM exports WHERE destination = ? AND status = 'sent'", [destination])
        ours = {file for (file,) in sent.fetchall()}
        if not export.source:
            _prepare(connection, export, day, one_day)
            files = _files(connection, export, scratch, now, fields)
            result.notes += [] if files else ["There are no rows, and so no E-file."]
    with (
        Forwarding(workspace, export, blank, ours, result) if export.source else nullcontext() as forwarding,
        _recording(workspace, result),
        closing(open_filesystem(destination, export, settings.folder)) as place,
    ):
        tidy(place, export.delete_before, export.rename_before, fields)
        for file, file_name, rows in files:
            record = blank.copy()
            record.update({"file": file_name, "rows": rows, "bytes": file.stat().st_size, "sha256": checksum(file)})
            record["status"] = _send_file(place, export, file, record, ours, day)
            result.exported.append(record)
        if forwarding:
            forwarding.send(place, scratch)
        tidy(place, export.delete_after, export.rename_after, fields)
    return result


def send(workspace: "Workspace", query: str, chosen_day: Moment | None, given: dict[str, Any]) -> Result:
    export = _settings(workspace, query, given)
    moment = workspace.clock() - DAY if chosen_day is None else workspace.instant(chosen_day, "--day")
    day, one_day = to_datetime(moment, workspace.settings.timezone).date(), export.daily or chosen_day is not None
    workspace.snapshot()
    with tempfile.TemporaryDirectory(dir=workspace.lake.store.local, prefix="_export") as scratch:
        if not export.to.startswith(DATABASES):
            return _as_files(workspace, query, export, day, one_day, Path(scratch))
        if one_day or export.source or export.if_exists == "skip":
            cause = "A table in a database is kept in step as a whole, so it takes no day, source or skip"
            raise UsageError(cause, export.to, "To send only some rows, choose them with WHERE in a query.")
        return _into_database(workspace, query, export, day, Path(scratch))
