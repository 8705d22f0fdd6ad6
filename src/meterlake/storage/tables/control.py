"""The lake's records of its work: checks, restatements, builds and exports."""

from meterlake.storage.schema import Column, Table
from meterlake.storage.tables.columns import DATA_TIME, NODE, OBJECT, POINT, TENANT, VERSION

EXPORTS = Table(
    "exports",
    "The ledger of files sent out, and of tables in databases.",
    (Column("destination", "text", "The folder or URL."), Column("file", "text", "The file's or table's name there.")),
    Column("sent_at", "timestamp", "When."),
    (
        Column("export", "text", "The saved export, if it was one."),
        Column("status", "text", "sent, or skipped because the file was there."),
        Column("format", "text", "The format."),
        Column("rows", "long", "Data rows in the file."),
        Column("bytes", "long", "The file's size."),
        Column("sha256", "text", "Its checksum."),
        Column("query", "text", "The table or query. For a file sent on unread, how it stood at its source."),
        Column("lake_version", "long", "The version of the lake that it shows."),
    ),
    "year",
)
PENDING = Table(
    "pending",
    "Changes that are in the lake but whose figures a failed check holds back. The next run tries them again.",
    POINT,
    None,
    (
        Column("since", "long", "The first instant changed, in microseconds since 1970."),
        Column("until", "long", "The instant after the last one changed."),
        Column("cause", "text", "The delivery, repair or registry change."),
    ),
)
CHECKS = Table(
    "checks",
    "The latest result of each check, for each day that it was run on.",
    (Column("check_name", "text", "The check."), Column("layer", "text", "The layer that it guards.")),
    DATA_TIME._replace(comment="The start of the day checked; for a check of the whole lake, the day it last ran."),
    (
        Column("daily", "boolean", "Whether it judges one day, rather than the whole lake."),
        Column("passed", "boolean", "Whether it found nothing wrong."),
        Column("blocking", "boolean", "Whether a failure holds data back."),
        Column("failing_rows", "long", "How many offending rows it found."),
        Column("detail", "text", "The first few of them."),
        Column("checked_at", "timestamp", "When it ran."),
        VERSION,
        Column("examples", "text", "The newest ten offending rows, as JSON."),
        Column("meters", "text", "The meters that the offending rows name, up to a thousand, as a JSON list."),
    ),
)
RESTATEMENTS = Table(
    "restatements",
    "Each change to the total of a day that was already closed.",
    (
        Column("layer", "text", "servicedata, objectdata, energydata or tenantdata."),
        Column("subject", "text", "The point, object or node, written with slashes."),
    ),
    DATA_TIME._replace(comment="The start of the day restated."),
    (
        *POINT,
        OBJECT[1],
        *NODE[1:],
        *TENANT[1:],
        Column("old_value", "double", "The total before; NULL if there was none."),
        Column("new_value", "double", "The total after; NULL if there is none now."),
        Column("change", "double", "New minus old."),
        Column("cause", "text", "The deliveries, repairs or registry change behind it."),
        Column("restated_at", "timestamp", "When it changed."),
        VERSION,
    ),
    "year",
)
COMPUTE_LOG = Table(
    "compute_log",
    "What each build recomputed, and why.",
    (Column("table_name", "text", "The table."),),
    Column("computed_at", "timestamp", "When."),
    (
        VERSION,
        Column("keys", "long", "How many points, objects or nodes."),
        Column("first_time", "timestamp", "The first period recomputed."),
        Column("last_time", "timestamp", "The last period recomputed."),
        Column("rows", "long", "Rows computed."),
        Column("seconds", "double", "Time taken."),
        Column("reason", "text", "The deliveries, repairs or registry change behind it."),
        Column("days", "text", "The days recomputed, such as `2024-03-04/2024-03-06 2024-03-09`."),
    ),
    "year",
)
