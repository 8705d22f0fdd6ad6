"""Writes readings as E-files, to the letter of the exchange specification: a file for each province and day."""

import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.config.settings import Export
from meterlake.core.clock import to_datetime
from meterlake.core.errors import UsageError
from meterlake.core.quality import Flag
from meterlake.formats import efile
from meterlake.frames.arrays import run_starts
from meterlake.storage.views.catalog import identifier, literal

MAX_BYTES = 5 * 10**9
_HEADER = "\t".join(("@", *efile.COLUMNS)).encode() + b"\r\n"
_ROLES = {
    "ID": ("meter", "object_sign", "model_sign", "id"),
    "AREA": ("area",),
    "TYPE": ("funcid", "node_sign", "type"),
    "TIME": ("receivetime", "data_time", "time"),
    "CONTENT": ("data", "data_value", "content"),
    "DESC": ("description", "desc"),
}


def _refuse_merged_buildings(connection: duckdb.DuckDBPyConnection, point: str) -> None:
    """An E-file has no building but its province, so under one province such points would be read back as one."""
    query = f"""SELECT {point}, min(building) AS one, max(building) AS other FROM answer
        GROUP BY {point} HAVING one <> other ORDER BY ALL LIMIT 1"""
    for meter, funcid, one, other in connection.execute(query).fetchall():
        cause = f"{meter}/{funcid} is in the buildings {one} and {other}, which one province's E-file cannot tell apart"
        remedy = "Give them ids of their own in a query, as with: building || '_' || meter AS meter. Nothing was sent."
        raise UsageError(cause, "", remedy)


def _refuse_estimates(connection: duckdb.DuckDBPyConnection, point: str) -> None:
    """An E-file has no flag, so an estimate would be read back as measured."""
    query = f"SELECT {point}, count(*) OVER () FROM answer WHERE TRY_CAST(data_flag AS INTEGER) IN (?, ?) LIMIT 1"
    for meter, funcid, count in connection.execute(query, [int(Flag.ESTIMATED), int(Flag.REPAIRED)]).fetchall():
        cause = f"An E-file cannot mark the {count:,} estimated or repaired value(s), so they would pass for measured"
        remedy = (
            "Export another format, or a query with WHERE data_flag NOT IN (1, 2). To send them unmarked, "
            "select * EXCLUDE (data_flag). Nothing was sent."
        )
        raise UsageError(cause, f"such as in {meter}/{funcid}", remedy)


def _refuse_lost_lengths(connection: duckdb.DuckDBPyConnection, point: str, time: str, has_building: bool) -> None:
    """An E-file has no lengths, so its reader takes them from the spacing of the times, or from the collect cycle.

    That gives the stated lengths back only where a point has one length, and its readings follow without a hole.
    """
    building = "building" if has_building else "NULL"
    query = f"""
        WITH reading (building, meter, funcid, seconds, length) AS (
            SELECT {building}, {point}, epoch(CAST({time} AS TIMESTAMPTZ)), abs(interval_seconds) FROM answer
        ), stated AS (
            SELECT building, CAST(meter AS VARCHAR) AS meter, CAST(funcid AS VARCHAR) AS funcid, max(length) AS length,
                count(*) > 1 AND count(length) = count(*) AND min(length) = max(length)
                    AND max(seconds) - min(seconds) = (count(*) - 1) * max(length) AS is_even
            FROM reading GROUP BY 1, 2, 3 HAVING count(length) > 0
        )
        SELECT stated.meter, stated.funcid, lake_grid() FROM stated
        LEFT JOIN points ON (points.meter, points.funcid) = (stated.meter, stated.funcid)
            AND points.building = coalesce(CAST(stated.building AS VARCHAR), points.building)
        WHERE NOT coalesce(type_is_register(data_type), false)
            AND NOT (is_even AND length = coalesce(collect_cycle, length))
        ORDER BY ALL LIMIT 1"""
    for meter, funcid, grid in connection.execute(query).fetchall():
        cause = (
            f"The readings of {meter}/{funcid} have lengths that their times do not show, and an E-file has only times"
        )
        remedy = f"Export servicedata_{grid}, which has their usage on the grid, or another format. Nothing was sent."
        raise UsageError(cause, "", remedy)


def _lines(connection: duckdb.DuckDBPyConnection, export: Export) -> str:
    present = {name.lower() for name in connection.view("answer").columns}
    columns = {
        role: next((identifier(name) for name in names if name in present), "NULL") for role, names in _ROLES.items()
    }
    for role in ("ID", "TYPE", "TIME", "CONTENT"):
        if columns[role] == "NULL":
            raise UsageError(
                f"There is no column for an E-file's {role}", "", f"Call it {' or '.join(_ROLES[role][:2])}."
            )
    china = f"timezone('{efile.ZONE}', CAST({columns['TIME']} AS TIMESTAMPTZ))"
    province = literal(export.province) if export.province or "building" not in present else "building"
    point = f"{columns['ID']}, {columns['TYPE']}"
    if export.province and "building" in present:
        _refuse_merged_buildings(connection, point)
    stating = "SELECT 1 FROM answer WHERE interval_seconds IS NOT NULL LIMIT 1"
    if "interval_seconds" in present and connection.execute(stating).fetchall():
        _refuse_lost_lengths(connection, point, columns["TIME"], "building" in present)
    if "data_flag" in present:
        _refuse_estimates(connection, point)
    cells = ", ".join(
        f"coalesce(nullif(CAST({'stamp' if role == 'TIME' else columns[role]} AS VARCHAR), ''), 'NULL')"
        for role in _ROLES
    )
    return f"""SELECT {province} AS province, stamp[:8] AS date, concat_ws(chr(9), '#', {cells}) AS text,
            stamp IS NULL OR microsecond(china) % 1000000 <> 0 OR len(string_split(text, chr(9))) <> 7
                OR contains(text, chr(10)) OR contains(text, chr(13)) AS unfit
        FROM (SELECT *, {china} AS china, strftime(china, '%Y%m%d%H%M%S') AS stamp FROM answer)
        ORDER BY province, stamp, text"""


@dataclass
class _File:
    path: Path
    province: str
    date: str
    rows: int = 0
    size: int = len(_HEADER)


def _append(files: list[_File], folder: Path, province: str, date: str, data: bytes) -> None:
    if not re.fullmatch("[A-Z]{2}", province or ""):
        raise UsageError(f'"{province}" is not a province code of two capitals', "", "Give one with --province.")
    fresh = not files or (files[-1].province, files[-1].date) != (province, date)
    while data:
        if fresh:
            files.append(_File(folder / str(len(files)), province, date))
            files[-1].path.write_bytes(_HEADER)
        file, fresh = files[-1], True
        fitting = data[: data.rfind(b"\n", 0, MAX_BYTES - file.size) + 1]
        with file.path.open("ab") as handle:
            handle.write(fitting)
        file.rows, file.size, data = file.rows + fitting.count(b"\n"), file.size + len(fitting), data[len(fitting) :]


def write(
    connection: duckdb.DuckDBPyConnection, export: Export, folder: Path, now: int
) -> Iterator[tuple[Path, str, int]]:
    """Yields each file with its name and row count. The specification has no file of zero rows."""
    if not re.fullmatch(r"[A-Za-z0-9_]+", export.system_code) or not re.fullmatch(r"\w*", export.source_table):
        raise UsageError("A system code or source table has other signs than letters, digits and _", "", "Correct it.")
    files: list[_File] = []
    for batch in connection.sql(_lines(connection, export)).to_arrow_reader(100_000):
        provinces, dates, texts = batch["province"], batch["date"], batch["text"]
        if unfit := np.flatnonzero(batch["unfit"].to_numpy(zero_copy_only=False))[:1].tolist():
            cause = "An E-file cannot hold a fraction of a second, a missing time, or a tab or line end in a field"
            raise UsageError(cause, repr(texts[unfit[0]].as_py()), "Round or replace it in a query. Nothing was sent.")
        codes = (column.dictionary_encode("encode").indices.to_numpy() for column in (provinces, dates))
        for begin, end in pairwise([*run_starts(*codes).tolist(), len(texts)]):
            _append(files, folder, provinces[begin].as_py(), dates[begin].as_py(), _encoded(texts[begin:end], export))
    issued = f"{to_datetime(now, efile.ZONE):%Y%m%d%H%M%S}"
    for number, file in enumerate(files, secrets.randbelow(100)):
        parts = (
            file.province,
            file.date,
            issued,
            export.system_code,
            str(file.rows),
            f"{number % 100:02}",
            export.source_table,
        )
        yield file.path, "-".join(filter(None, parts)) + ".txt", file.rows


def _encoded(texts: pa.Array, export: Export) -> bytes:
    encoding = export.encoding or "gb2312"
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), "\r\n")[0].as_py()
    try:
        return f"{joined}\r\n".encode(encoding)
    except UnicodeEncodeError as error:
        remedy = "If the receiver reads it, give --encoding gb18030. Nothing was sent."
        raise UsageError(f"{error.object[error.start]!r} is not in {encoding}", "", remedy) from error
