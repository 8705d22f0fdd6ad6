"""The ledger of what arrived, and what became of its rows."""

from meterlake.storage.schema import Column, Table
from meterlake.storage.tables.columns import DELIVERY_ID, LINE

DELIVERIES = Table(
    "deliveries",
    "The ledger: one row for each file that arrived.",
    (DELIVERY_ID._replace(comment="Made from the file's bytes, mapping and name; a repeat ends in -2, -3 and so on."),),
    Column("received_at", "timestamp", "When it was taken in."),
    (
        Column("source", "text", "The source that it came from."),
        Column("name", "text", "The file's name."),
        Column("sha256", "text", "The checksum of its bytes, and its name in the archive."),
        Column("status", "text", "loaded, duplicate, rejected or withdrawn."),
        Column("rows_declared", "long", "The row count that the sender gave, if any."),
        Column("rows_read", "long", "Accepted + duplicate + superseded + quarantined."),
        Column("rows_accepted", "long", "Rows that brought something new."),
        Column("rows_duplicate", "long", "Rows that the lake already had."),
        Column(
            "rows_superseded",
            "long",
            "Rows that lost, on arrival, to a different value in the same file or in a delivery of higher precedence.",
        ),
        Column("rows_quarantined", "long", "Rows listed in `quarantine`."),
        Column("rows_skipped", "long", "Rows that the mapping or thinning leaves out on purpose; not counted as read."),
        Column("readings", "long", "Readings stored from it, in force or superseded."),
        Column("reason", "text", "Why it has this status."),
        Column("count_waived", "boolean", "Whether a person accepted it against its declared count."),
        Column("bytes", "long", "The file's size."),
        Column("format", "text", "The format that it was read as."),
        Column("system_code", "text", "The sending system, from an E-file's name."),
        Column("source_table", "text", "The source table, from an E-file's name."),
        Column("priority", "integer", "Its source's priority in conflicts."),
        Column(
            "issued_at", "timestamp", "The stamp in an E-file's name, or else its arrival, as the ledger orders it."
        ),
        Column("first_time", "timestamp", "Its earliest reading."),
        Column("last_time", "timestamp", "Its latest reading."),
        Column("mapping", "text", "The options that it was read with, as JSON."),
        Column("fingerprint", "text", "A digest of its bytes, mapping and name fields. Equal means duplicate."),
        Column("target", "text", "A digest of the points that its mapping fills."),
        Column("ordered_at", "timestamp", "Orders arrivals: received_at, but always after the arrival before it."),
        Column("regions", "text", "For a submission, the project's regions when it arrived, as JSON."),
        Column("id_rules", "integer", "For a submission, the version of the rules that gave its rows ids. NULL is 1."),
        Column("read_rules", "integer", "The version of the rules by which it is read. NULL is 1."),
        Column("lines_passed_over", "long", "Lines that are neither blank, the header nor a row: titles, comments."),
        Column("layout", "text", "A digest of its header. The next file with that header takes the same mapping."),
    ),
    "year",
)
QUARANTINE = Table(
    "quarantine",
    "Rows that could not be loaded, each with its line and reason.",
    (DELIVERY_ID,),
    None,
    (
        LINE,
        Column("reason", "text", "A fixed code, such as bad_time, not_a_number or no_value."),
        Column("detail", "text", "What is wrong, in words."),
        Column("raw", "text", "The row's cells, as sent."),
    ),
)
SOURCE_FILES = Table(
    "source_files",
    "Files left in place at their source, remembered so that they are not fetched again.",
    (Column("file_key", "text", "A digest of source and path."),),
    None,
    (
        Column("source", "text", "The source."),
        Column("path", "text", "The file's path there."),
        Column("stamp", "text", "Its size and modification time, and the mapping, when it was fetched."),
    ),
)
SUBMISSION_VERDICTS = Table(
    "submission_verdicts",
    "What became of each submitted row of master data or of a structured table.",
    (DELIVERY_ID,),
    None,
    (
        LINE,
        Column("table_name", "text", "The table."),
        Column("verdict", "text", "inserted, updated, deleted, mapped, unchanged, waiting, rejected or refused."),
        Column("id", "text", "The row's id in the lake."),
        Column("reason", "text", "Why it was refused, or waits."),
    ),
)
REVIEWS = Table(
    "submission_reviews",
    "Each submitted row that has had to wait for an administrator, and what became of it.",
    (Column("review_id", "text", "What a decision names it by."),),
    None,
    (
        Column("table_name", "text", "The table."),
        Column("operation", "text", "What its submission asked for, such as register."),
        Column("data_region", "text", "The region."),
        Column("config_id", "text", "The source system."),
        Column("content", "text", "The row as it was submitted, as JSON."),
        Column("subject", "text", "What the row is about: its sourceId, or else its id, or else its logical key."),
        Column("reason", "text", "Why it has to be reviewed."),
        DELIVERY_ID,
        LINE,
        Column("status", "text", "waiting, rejected, outdated, or once it is approved its verdict, such as inserted."),
        Column("id", "text", "The row's id in the lake, once it is approved."),
        Column("decided_by", "text", "The source of the decision, such as the administrator's client."),
        Column("decided_in", "text", "The delivery that holds the decision."),
        Column("note", "text", "The administrator's reason, or why an approved row no longer fitted."),
    ),
)
SOURCE_SYSTEMS = Table(
    "submission_configs",
    "The systems that may submit. While it is empty, any may.",
    (Column("config_id", "text", "The system's configId."),),
    None,
    (Column("name", "text", "What people call it."),),
)
MASTER_MAPPINGS = Table(
    "master_mappings",
    "Which master data each source system means by its own ids.",
    (
        Column("table_name", "text", "The type of master data."),
        Column("data_region", "text", "The region."),
        Column("config_id", "text", "The source system."),
        Column("source_id", "text", "The id there."),
    ),
    None,
    (Column("id", "text", "The id in the lake."), Column("status", "text", "registered or mapped."), DELIVERY_ID),
)
