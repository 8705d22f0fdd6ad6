"""Tests what a trial read. A fault that would make figures wrong becomes a question, and a lesser one a note."""

import re
from collections import Counter

import numpy as np

from meterlake.config.mapping import Mapping
from meterlake.core.clock import DAY, HOUR, to_datetime
from meterlake.core.data_types import DataType
from meterlake.formats.reasons import EXPLANATIONS, Reason
from meterlake.frames.arrays import Array
from meterlake.ingest.advice.findings import UnsettledError
from meterlake.ingest.advice.trial import Point, Trial
from meterlake.ingest.files.collisions import FEW_CORRECTIONS

_UNREAD_SHARE = 0.05
"""If more of the rows than this cannot be read, the mapping is at fault and not the rows."""
_OFF_CYCLE_SHARE = 0.5
"""Usage needs an interval length. The rows' spacing gives none if more than this share is off the cycle."""
_CYCLE_SLACK = 0.25
"""Months, bills and loggers' clocks vary by less than this share of their cycle."""
_NUMBER_CELL = re.compile(r"(^|[,;|\t])\s*-?\.?\d[\d.]*\s*($|[,;|\t])")
_EMPTY_CELL = re.compile(r"[,;|\t] *($|[,;|\t])")
_SUNDAY = 6
_OTHER_ZONE = "Which zone are its times in? Add it, such as --timezone Europe/Berlin or --timezone UTC."


def clashes(point: Point) -> Array:
    """The positions of readings that have the time of the one before, and another value."""
    return np.flatnonzero((np.diff(point.time) == 0) & (np.diff(point.values) != 0)) + 1


def check_rows(trial: Trial) -> None:
    faults = [row for row in trial.bad if row.reason not in (Reason.NO_VALUE, Reason.TOTAL_ROW, Reason.IN_FUTURE)]
    # Titles and repeated headers between blocks of rows have no number, so nothing is lost with them.
    faults = [row for row in faults if row.reason == Reason.NOT_A_NUMBER or _NUMBER_CELL.search(row.raw)]
    if trial.points and len(faults) <= max(_UNREAD_SHARE * trial.rows, 1):
        return
    first = next(iter(faults or trial.bad), None)
    example = f", such as line {first.line}: {first.detail}" if first else ""
    raise UnsettledError(
        f"{len(faults) or trial.rows:,} of {trial.rows:,} rows give no reading{example}. "
        "Which rows and columns hold the readings? Say so with --time COL --value COL, --where or --skip-rows."
    )


def check_keys(trial: Trial, mapping: Mapping, notes: list[str]) -> None:
    """Raise UnsettledError if `trial` has conflicting readings for a point and time, beyond a few corrections.

    A few such pairs are only described in `notes`.
    """
    clashing = [(point, at) for point in trial.points if len(at := clashes(point))]
    if not clashing:
        return
    point, at = clashing[0]
    when = to_datetime(int(point.time[at[0]]), trial.zone)
    example = (
        f"{point.meter}/{point.funcid} has two values for {when:%Y-%m-%d %H:%M} "
        f"(lines {point.lines[at[0] - 1]} and {point.lines[at[0]]})"
    )
    hours = np.unique(np.concatenate([point.time[at] for point, at in clashing]) // HOUR * HOUR)
    moments = (to_datetime(int(hour), trial.zone) for hour in hours)
    is_autumn_night = all(one.weekday() == _SUNDAY and one.month in (4, 10, 11) and one.hour < 4 for one in moments)
    # Some exports give the first interval of the repeated hour the time at which the clocks were turned back.
    offsets = {to_datetime(int(hours[0]) + shift, trial.zone).utcoffset() for shift in (-2 * HOUR, HOUR)}
    is_one_stamp = len(offsets) > 1 and len(at) <= len(hours) and point.cycle < HOUR
    if is_autumn_night and not is_one_stamp and point.cycle < DAY and not mapping.timezone:
        raise UnsettledError(f"{example}, as if clocks went back, which in {trial.zone} they did not. {_OTHER_ZONE}")
    if any(len(at) > max(FEW_CORRECTIONS, len(one.time) / 100) or 10 * len(at) > len(one.time) for one, at in clashing):
        raise UnsettledError(
            f"{example}, and no column tells such rows apart. Which column names the series, or the time of day? "
            "Add --meter COL or --funcid-suffix COL, or export it with whole times."
        )
    notes.append(f"{example}. Of {sum(len(at) for _, at in clashing):,} such pair(s), the later row counts.")


def check_zone(trial: Trial, mapping: Mapping) -> None:
    """Raise UnsettledError if `trial` has readings in the hour that clocks skip, as if the file had a fixed offset."""
    skipped = [row for row in trial.bad if row.reason == Reason.NO_SUCH_TIME]
    # An export that does follow summer time may keep that hour's rows, with empty cells for their values.
    skipped = [row for row in skipped if _NUMBER_CELL.search(row.raw) or not _EMPTY_CELL.search(row.raw)]
    is_curve = any(point.series.offset for point in trial.points) or ".." in "".join(mapping.value)
    if skipped and not (mapping.timezone or is_curve) and (mapping.stamp != "end" or _has_a_whole_hour(trial)):
        raise UnsettledError(
            f"Line {skipped[0].line} has a time that the clocks of {trial.zone} skipped, so the file may not follow "
            f"summer time. Which zone are its times in? Add --timezone UTC, a fixed offset such as "
            f"--timezone Etc/GMT-1 for UTC+1, or --timezone {trial.zone} if it does follow it."
        )


def _has_a_whole_hour(trial: Trial) -> bool:
    """Whether `trial` has more rows in skipped hours than one for each point and year.

    One is normal with end stamps: the last interval before the change may be stamped 02:00.
    """
    details = Counter(row.raw for row in trial.bad if row.reason == Reason.NO_SUCH_TIME)
    years = np.ptp(trial.points[0].time) // (365 * DAY) + 1
    return bool(len(details) > years * len(trial.points))


def check_cycle(trial: Trial, has_lengths: bool) -> None:
    for point in trial.points if not has_lengths else ():
        steps = np.diff(np.unique(point.time))
        if point.series.type != DataType.INTERVAL or len(steps) < 3:
            continue
        cycles = steps / point.cycle
        if np.mean(np.abs(cycles - np.maximum(np.round(cycles), 1)) > _CYCLE_SLACK) > _OFF_CYCLE_SHARE:
            raise UnsettledError(
                f"{point.meter}/{point.funcid} looks like usage, but its times follow no cycle. What time does a row "
                "cover? Add --time-end COL or a --collect-cycle such as 1h, or --type Inst if it is a level."
            )


def end_day(trial: Trial) -> str:
    """The --end-day that the rows show. It is empty if their ends are not dates, or if each sheet shows its own."""
    if None in trial.end_days:
        raise UnsettledError(
            "Does a row cover the date that is its end? The rows do not show it. Add --end-day included if that is "
            "its last day, or --end-day excluded if the next period starts on it."
        )
    return (next(iter(trial.end_days)) or "") if len(trial.end_days) == 1 else ""


def note_rows(trial: Trial, notes: list[str]) -> None:
    for reason, count in Counter(row.reason for row in trial.bad).items():
        line = next(row.line for row in trial.bad if row.reason == reason)
        notes.append(f"{count:,} row(s) would be quarantined, first line {line}: {EXPLANATIONS.get(reason, reason)}.")
