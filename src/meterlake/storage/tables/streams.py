"""The tables about stream and HTTP messages: who received each message, and when each point last reported."""

from meterlake.storage.schema import Column, Table
from meterlake.storage.tables.columns import DELIVERY_ID, LINE, POINT

MESSAGES = Table(
    "original_messages",
    "One row for each message from a stream or over HTTP, with its receiver fields.",
    (DELIVERY_ID,),
    None,
    (
        LINE._replace(comment="The line of its first reading, as in `original` and `quarantine`."),
        Column("last_line", "long", "The line of its last reading."),
        Column("receiver_id", "text", "The stream or client, or the receiver that a uniform message names."),
        Column(
            "receiver_file",
            "text",
            "The file that it came in; for Kafka, its partition and offset; else the sender's address.",
        ),
        Column("receive_time", "timestamp", "When that receiver got it."),
        Column("receive_spend_time_ms", "long", "How long that receiver took over it, in milliseconds."),
        Column("receive_node", "text", "That receiver's machine."),
        Column("channel_type", "long", "1 HTTP, 2 MQTT, 3 Kafka, 4 TCP, 5 UDP; or the code in a uniform message."),
        Column("topic", "text", "The topic that it came on."),
        Column("arrived_at", "timestamp", "When it reached meterlake. NULL for one that an MQTT broker had retained."),
    ),
)
HAPPENINGS = Table(
    "happening_lines",
    "The texts in messages that name no meter, as delivered. `original_happening` shows each once.",
    (DELIVERY_ID,),
    Column("receivetime", "timestamp", "The time that the text gives."),
    (POINT[0], Column("data", "text", "The text."), LINE),
)
POINT_REPORTS = Table(
    "point_reports",
    "The last message about each point. `original_present` tells from it whether the point is online.",
    POINT,
    None,
    (
        Column("arrived_at", "timestamp", "When it reached meterlake."),
        Column("is_empty", "boolean", "Whether it had no value for the point."),
        Column("newest_time", "timestamp", "The latest reading that any message has brought, by the device's clock."),
        DELIVERY_ID,
    ),
)
