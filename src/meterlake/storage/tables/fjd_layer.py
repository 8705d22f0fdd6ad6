"""The fjd layer: validated readings on the base grid, with the verdicts and gaps behind them."""

from dataclasses import replace
from functools import cache

from meterlake.storage.schema import Column, Table
from meterlake.storage.tables.columns import (
    COVERAGE,
    CYCLE,
    DATA_TIME,
    DATA_TYPE,
    DATA_UNIT,
    DELIVERY_ID,
    FLAG,
    GAP_EDGES,
    MEASURED,
    POINT,
    REACH,
    on_grid,
)

SCREENING = Table(
    "fjd_screening",
    "What screening found at each suspect reading of any type. `events` shows these in words.",
    POINT,
    Column("time", "timestamp", "The suspect reading."),
    (
        Column("kind", "byte", "A code; verdict_name(kind) gives it in words."),
        Column("time_begin", "timestamp", "The first reading that it concerns."),
        Column("time_end", "timestamp", "The last reading that it concerns."),
        Column("readings", "integer", "How many readings that is."),
        Column("from_value", "double", "The value that it was compared with."),
        Column("to_value", "double", "The suspect value."),
        Column("amount", "double", "For a change of unit, the factor. For a long gap, how far a dial moved."),
        *REACH,
    ),
    "year",
)
TRAITS = replace(
    SCREENING,
    name="fjd_traits",
    comment="What screening found that bears on a whole point: a change of unit, or a dial that is not simply rising.",
    partition=None,
)
VERDICTS = Table(
    "fjd_verdicts",
    "What was decided about each suspect register reading. `events` shows these in words.",
    POINT,
    Column("time", "timestamp", "The first reading set aside, or the reading that ends the step."),
    (
        Column("kind", "byte", "A code; verdict_name(kind) gives it in words."),
        Column("time_end", "timestamp", "The last reading that it concerns."),
        Column("readings", "integer", "How many readings were set aside."),
        Column("from_value", "double", "The sound reading before."),
        Column("to_value", "double", "The suspect reading."),
        Column("amount", "double", "The movement booked for the step."),
        Column("story_step", "byte", "For a story of a close call: its verdict on this step, or 0 for plain usage."),
        Column("story_usage", "double", "For a story of a close call: the movement that it books within its reach."),
        *REACH,
    ),
    "year",
)
GAPS = Table(
    "fjd_gaps",
    "Stretches between two usable readings that are longer than the collect cycle allows.",
    POINT,
    Column("time", "timestamp", "The last usable reading before it."),
    (
        Column("time_end", "timestamp", "The first usable reading after it."),
        Column("amount", "double", "How far a register moved across it."),
        Column("method", "text", "How it was filled."),
        *REACH,
    ),
    "year",
)
OVERLAPS = Table(
    "fjd_overlaps",
    "The intervals in and beside each overlap between deliveries, and what counts of them. `events` sums these up.",
    POINT,
    Column("time", "timestamp", "The stamp of the interval, or of the part that is left of it."),
    (
        Column("kind", "text", "whole or part if it counts, replaced if it gave way, note if it overlaps nothing."),
        Column("time_begin", "timestamp", "When it begins."),
        Column("time_end", "timestamp", "When it ends."),
        Column("data", "double", "The value as sent; for a part of an amount, its share of that."),
        FLAG,
        Column("interval_seconds", "double", "The length of the whole interval."),
        DELIVERY_ID,
        Column("replaced_by", "text", "The delivery that it gave way to."),
        *REACH,
    ),
    "year",
)
ESTIMATES = Table(
    "fjd_estimates",
    "Missing usage that a repair or the registry asked to have estimated, day by day.",
    POINT,
    Column("time", "timestamp", "The start of the first slot."),
    (
        Column("time_end", "timestamp", "The end of the last slot."),
        Column("amount", "double", "The estimated usage, after the multiplier; NULL if nothing could be estimated."),
        Column("models", "text", "The similar days or the rate that it was taken from; for a register, also why."),
        *REACH,
    ),
    "year",
)
INCOMPLETE_DAYS = Table(
    "incomplete_days",
    "The ended days of points that lack readings. The view `completeness_episodes` joins these rows into episodes.",
    POINT,
    DATA_TIME,
    (
        Column("expected", "long", "Readings due; NULL where the cycle is unknown or longer than a day."),
        Column("received", "double", "Usable readings."),
        Column("completeness", "double", "received / expected, 0 to 1."),
        Column("is_withheld", "boolean", "Whether completeness_blocks holds the day's figures back."),
        Column("late_since", "date", "On a listed point's first day, the earlier day from which it was expected."),
    ),
    "year",
)
POINT_GRIDS = Table(
    "point_grids",
    "The points that are stored by the hour or the day. Any other point is stored on the base grid.",
    POINT,
    None,
    (Column("grid", "text", "1h or 1d. The finer grids show the point's figures spread evenly."),),
)
RECEPTION = Table(
    "reception_1d",
    "Usable readings for each point and day that has any figure. `completeness` adds the silent days.",
    POINT,
    DATA_TIME,
    (
        Column("received", "double", "Usable readings; those closer than the collect cycle count in part."),
        CYCLE._replace(type="double"),
        MEASURED,
    ),
    "year",
    "1d",
)


@cache
def fjd(grid: str) -> Table:
    columns = (
        Column("data_value", "double", "The dial, level or state at the slot's start; for Interval points, its usage."),
        FLAG,
        DATA_TYPE,
        Column("skipped", "double", "Usage that the dial does not show in this slot: a rollover, reset or swap."),
        Column("adjustment", "double", "What a repair of usage added to this slot, in dial units."),
        Column("slot_value", "double", "Usage, mean or number of changes in the slot, before the multiplier."),
        FLAG._replace(name="slot_flag"),
        COVERAGE,
        MEASURED,
        Column("multiplier", "double", "The multiplier in force."),
        CYCLE,
        RECEPTION.columns[0],
        GAP_EDGES,
        DATA_UNIT,
    )
    return on_grid(
        "fjd",
        "Each point's values on the grid. Below the project's grid, only those of points that ask for it.",
        POINT,
        grid,
        columns,
    )


@cache
def stored_fjd(grid: str) -> Table:
    comment = "The slots of the points that are stored on this grid. The base grid's fjd shows them spread."
    lacks = (
        Column("lacks_before", "double", "In a partial slot, the seconds before the first instant that has a value."),
        Column("lacks_after", "double", "In a partial slot, the seconds after the last instant that has a value."),
    )
    return on_grid("fjd_stored", comment, POINT, grid, (*fjd(grid).columns, *lacks))


@cache
def statinst(grid: str) -> Table:
    """Define the table of statistics of instantaneous readings (minimum, maximum, mean) in each period of `grid`."""
    columns = (
        Column("min_value", "double", "The lowest reading, times the multiplier."),
        Column("min_time", "timestamp", "When it first occurred."),
        Column("max_value", "double", "The highest reading, times the multiplier."),
        Column("max_time", "timestamp", "When it first occurred."),
        Column("mean_value", "double", "The plain mean of the readings, times the multiplier."),
        Column("readings", "long", "How many readings."),
        DATA_UNIT,
    )
    return on_grid("fjd_statinst", "Extremes of Inst and InAc points in each period.", POINT, grid, columns)
