"""The tables of the plausibility guard: usage that it withholds from servicedata, and the daily peaks behind that."""

from meterlake.storage.schema import Column, Table
from meterlake.storage.tables.columns import DATA_TIME, POINT

PEAKS = Table(
    "fjd_peaks",
    "How fast a point used energy on each day, in the unit of its figures per hour. Days of small usage have no row.",
    POINT,
    DATA_TIME,
    (
        Column("peak", "double", "The largest slot, of those that are not repaired and have no max_rate."),
        Column("steady", "double", "The highest level kept through six readings in a row, or else the mean slot."),
        Column("is_sustained", "boolean", "Whether the day has six slots with a reading."),
        Column("is_over_max_rate", "boolean", "Whether a slot is far over the declared max_rate."),
    ),
    "month",
)
WITHHELD_SLOTS = Table(
    "withheld_slots",
    "Runs of slots that have no servicedata because the point cannot plausibly have used so much.",
    POINT,
    Column("time", "timestamp", "The start of the first slot."),
    (
        Column("time_end", "timestamp", "The end of the last slot."),
        Column("amount", "double", "The usage that fjd has in these slots, after the multiplier."),
        Column("rate", "double", "The largest of them, per hour."),
        Column("limit_rate", "double", "The most that is plausible there, per hour."),
    ),
    "year",
)
WITHHELD_DIALS = Table(
    "withheld_dials",
    "Stretches in which an Interval point has no servicedata because its values creep up like a dial's.",
    POINT,
    Column("time", "timestamp", "The first reading."),
    (
        Column("time_begin", "timestamp", "When the first reading's interval begins; NULL if nothing precedes it."),
        Column("time_end", "timestamp", "When the stretch ends; NULL if it still goes on."),
        Column("from_value", "double", "The first reading's value."),
    ),
    "year",
)
