"""Turns hourly usage into each day's features, and those into findings."""

import datetime as dt
from contextlib import closing

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from meterlake.analytics.anomaly_rules import judge
from meterlake.analytics.anomaly_windows import WINDOW, Found, Windows
from meterlake.frames.work_units import Workers

POINT = ["building", "meter", "funcid"]
OF_HOURS = ["night", "swing", "idle"]
"""The features that only a point with hourly readings has."""
HOUR_SECONDS = 3600
LONGEST_CYCLE_SECONDS = 25 * HOUR_SECONDS
"""A point that is read less often has no days of its own to judge."""
LEAST_HOURS = 22.9
"""The hours that a day must have covered. The day on which clocks go forward has 23."""
LEAST_MEASURED = 0.75
"""Usage that was mostly spread over a gap is flat, and would pass for a stuck value."""
NIGHT_ENDS = 6
WINDOWS_AT_ONCE = 4000
"""Keeps the rules' arrays within the processor's cache."""


def _as_hours(days: pl.LazyFrame) -> pl.LazyFrame:
    """Each day as one row that stands for all its hours, and that shows no night."""
    return days.with_columns(
        pl.col("coverage", "measured_share") * 24,
        pl.col("local_time") + pl.duration(hours=23),
        pl.col("collect_cycle").fill_null(0).clip(24 * HOUR_SECONDS),
    )


def features(figures: pl.LazyFrame, grid: str = "1h") -> pl.LazyFrame:
    """One row for each usage point and day that has ended, and is covered and mostly measured. `grid` is 1h or 1d."""
    hours = figures if grid == "1h" else _as_hours(figures)
    value, hour = pl.col("data_value"), pl.col("local_time").dt.hour()
    is_whole = pl.col("coverage") > 0.999
    days = (
        hours.filter("additive")
        .with_columns(
            whole=pl.when(is_whole).then(value),
            night=pl.when(is_whole & (hour < NIGHT_ENDS)).then(value),
            has_ended=is_whole & (hour == 23),
        )
        .group_by(*POINT, "day")
        .agg(
            pl.col("coverage", "measured_share").sum(),
            pl.col("collect_cycle", "has_ended").max(),
            pl.col("night").min(),
            usage=value.sum(),
            swing=pl.col("whole").max() - pl.col("whole").min(),
            idle=(pl.col("whole") == 0).sum().cast(pl.Float64),
        )
    )
    cycle = pl.col("collect_cycle").fill_null(0)
    is_measured = pl.col("measured_share") >= LEAST_MEASURED * pl.col("coverage")
    judged = days.filter("has_ended", pl.col("coverage") >= LEAST_HOURS, is_measured, cycle <= LONGEST_CYCLE_SECONDS)
    return judged.select(*POINT, "day", "usage", pl.when(cycle <= HOUR_SECONDS).then(pl.col(OF_HOURS)))


def with_expected(days: pl.LazyFrame, baseline_days: pl.LazyFrame, baseline_points: pl.LazyFrame) -> pl.DataFrame:
    """Add what its baseline expects of each point, in the point's own unit."""
    expected = (
        baseline_days.filter(pl.col("left_out").is_null())
        .select("building", "name", "day", "expected")
        .join(baseline_points, left_on=["building", "name"], right_on=["baseline_building", "name"], suffix="_of_point")
        .select("meter", "funcid", "day", building="building_of_point", expected=pl.col("expected") / pl.col("weight"))
        .collect()
    )
    held = days.select(*POINT, "day", "usage", *OF_HOURS).collect()
    if expected.is_empty():
        return held.with_columns(expected=pl.lit(None, pl.Float64))
    # Most points have no baseline, and a test of one column costs a fraction of a join on four.
    may_have = held["meter"].is_in(expected["meter"].unique().implode())
    joined = held.filter(may_have).join(expected, on=[*POINT, "day"], how="left", maintain_order="left")
    return pl.concat([held.filter(~may_have), joined], how="diagonal")


def _point_numbers(days: pl.DataFrame) -> np.ndarray:
    """Numbers the points from 0. Stored rows come in runs of one point, so only each run's first row is looked up."""
    run = days.select(pl.struct(POINT).rle_id()).to_series().to_numpy()
    starts = np.flatnonzero(np.diff(run, prepend=np.uint32(1)))
    numbered = days.select(POINT)[starts].with_row_index("run")
    first_run = numbered.select(pl.col("run").first().over(POINT)).to_series().to_numpy()
    return (np.cumsum(first_run == np.arange(len(starts))) - 1)[first_run][run]


def _all_windows(days: pl.DataFrame, point: np.ndarray, column: np.ndarray) -> list[np.ndarray]:
    """For each field of `Windows`, the window that ends with each point's each day, as a view of one matrix."""
    shape = point.max() + 1, column.max() + WINDOW
    place = np.ravel_multi_index((point, column + (WINDOW - 1)), shape)
    views = []
    for name in Windows._fields:
        matrix = np.broadcast_to(np.nan, shape)
        if days[name].null_count() < len(days):
            matrix = matrix.copy()
            matrix.ravel()[place] = days[name].to_numpy()
        views.append(sliding_window_view(matrix, WINDOW, axis=1))
    return views


def findings(days: pl.DataFrame, since: dt.date | None = None) -> pl.DataFrame:
    """What each day from `since` on shows, given the features and `expected`: at most one row of each kind."""
    wanted = np.flatnonzero((days["day"] >= (since or dt.date.min)).to_numpy())
    parts = [pl.DataFrame(schema=_FOUND)]
    if len(wanted):
        point, number = _point_numbers(days), days["day"].cast(pl.Int32).to_numpy()
        column = number - number.min()
        views = _all_windows(days, point, column)
        batches = [wanted[begin : begin + WINDOWS_AT_ONCE] for begin in range(0, len(wanted), WINDOWS_AT_ONCE)]

        def judged(rows: np.ndarray) -> list[Found]:
            return [
                found
                for found in judge(Windows(*(view[point[rows], column[rows]] for view in views)))
                if len(found.row)
            ]

        with closing(Workers()) as workers:
            for rows, all_found in zip(batches, workers.map(judged, batches), strict=True):
                for found in all_found:
                    row = rows[found.row]
                    start = number[row] - (WINDOW - 1)
                    kind = [found.kind.value] * len(row)
                    values = [row, kind, start + found.first, start + found.last, found.actual, found.usual]
                    parts.append(pl.DataFrame(dict(zip(_FOUND, values, strict=True))).cast(_FOUND))
    longest = pl.concat(parts).sort("first_day", maintain_order=True).unique(["row", "kind"], keep="first")
    return days.select(*POINT, "day")[longest["row"]].hstack(longest.drop("row").fill_nan(None))


_FOUND = pl.Schema(
    {
        "row": pl.Int64(),
        "kind": pl.String(),
        "first_day": pl.Date(),
        "last_day": pl.Date(),
        "actual": pl.Float64(),
        "usual": pl.Float64(),
    }
)
