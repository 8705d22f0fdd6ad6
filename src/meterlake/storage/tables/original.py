"""The original layer: readings as they were sent."""

from dataclasses import replace

from meterlake.storage.schema import Column, Table
from meterlake.storage.tables.columns import (
    AREA,
    CYCLE,
    DELIVERY_ID,
    DESCRIPTION,
    FLAG,
    LINE,
    POINT,
    TIME_BEGIN,
    TIME_END,
)

_AS_SENT = (FLAG._replace(comment="1 where the supplier marks the value as estimated."), DELIVERY_ID, LINE)
_STATED = (
    Column("interval_seconds", "double", "Its length, if the file states one. Negative if it ends at `receivetime`."),
    Column("row_issued_at", "timestamp", "When the row was issued, if it says so itself."),
)
ORIGINAL = Table(
    "original",
    "Readings as sent: for each point and instant, the one in force.",
    POINT,
    Column("receivetime", "timestamp", "The instant that the reading is stamped with."),
    (Column("data", "double", "The value, as sent."), *_AS_SENT, AREA, DESCRIPTION, *_STATED),
    "month",
)
ORIGINAL_TEXT = replace(
    ORIGINAL,
    name="original_text",
    comment="Readings of text points, as sent: for each point and instant, the one in force.",
    columns=(Column("data", "text", "The text, as sent."), *ORIGINAL.columns[1:]),
)
SUPERSEDED = {
    table.name: replace(
        table,
        name=f"{table.name}_superseded",
        comment=f"Readings that gave way to another for the same point and instant in `{table.name}`.",
        columns=(
            *table.columns,
            table.columns[0]._replace(name="data_in_force", comment="The value that won."),
            Column("delivery_in_force", "text", "The delivery of the reading that won."),
            Column("area_in_force", "text", "The area of the reading that won."),
        ),
    )
    for table in (ORIGINAL, ORIGINAL_TEXT)
}
POINT_AREAS = Table(
    "point_areas",
    "The area that each point's readings name, with a row for each stretch of days.",
    POINT,
    None,
    (AREA, TIME_BEGIN, TIME_END),
)
POINT_ACTIVITY = Table(
    "point_activity",
    "What has been heard from each point. `points` joins this to the registry.",
    POINT,
    None,
    (
        Column("first_time", "timestamp", "Its earliest reading."),
        Column("last_time", "timestamp", "Its latest reading."),
        Column("readings", "long", "How many readings it has in force."),
        Column("last_value", "double", "Its latest reading's value."),
        Column("last_text", "text", "Its latest reading's text, for a text point."),
        AREA,
        DESCRIPTION,
        CYCLE,
    ),
)
