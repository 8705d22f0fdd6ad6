"""Every built-in stored table. Views over them are in the sql folder."""

from dataclasses import replace
from functools import cache

from meterlake.core.clock import grids_from
from meterlake.core.data_types import DATA_TYPES
from meterlake.core.quality import Flag
from meterlake.storage.schema import Column, Table

BUILDING = Column("building", "text", "The building, site or province.")
POINT = (
    BUILDING,
    Column("meter", "text", "The meter's id."),
    Column("funcid", "text", "What the meter measures here. Building, meter and funcid name a point."),
)
OBJECT = (BUILDING, Column("object_sign", "text", "The object's id."), Column("funcid", "text", "What is computed."))
NODE = (BUILDING, Column("model_sign", "text", "The energy tree."), Column("node_sign", "text", "The node."))
TENANT = (
    BUILDING,
    Column("tenant_sign", "text", "The tenant."),
    Column("item", "text", "What is billed, such as water."),
)
LAYER_KEYS = {"servicedata": POINT, "objectdata": OBJECT, "energydata": NODE, "tenantdata": TENANT}

DATA_TIME = Column("data_time", "timestamp", "The start of the period.")
DELIVERY_ID = Column("delivery_id", "text", "The delivery, as in `deliveries`.")
LINE = Column("line", "long", "The line or record in the delivered file, from 1.")
FLAG = Column("data_flag", "byte", ", ".join(f"{flag.value} {flag.words}" for flag in Flag) + ".")
CYCLE = Column("collect_cycle", "integer", "Seconds between readings, as declared or as learned from those near by.")
COVERAGE = Column("coverage", "double", "The share of the period that has a value, 0 to 1.")
MEASURED = Column("measured_share", "double", "The share of the period that was measured, 0 to 1.")
DATA_TYPE = Column("data_type", "text", f"One of {', '.join(DATA_TYPES)}.")
AREA = Column("area", "text", "The area code, as sent.")
DESCRIPTION = Column("description", "text", "The description, as sent.")
TIME_BEGIN = Column("time_begin", "timestamp", "When this row starts to apply; NULL if it always has.")
TIME_END = Column("time_end", "timestamp", "When this row stops applying; NULL if it still does.")
UNIT = Column("unit", "text", "The unit of its figures.")
NAME = Column("name", "text", "Its name for people.")
AUTHOR = Column("author", "text", "Who made it.")
REACH = (
    Column("reach_begin", "long", "The first instant that this row depends on, in microseconds since 1970."),
    Column("reach_end", "long", "The last instant that this row depends on, in microseconds since 1970."),
)
FIGURE = (
    Column("data_value", "double", "Usage in the period, or the mean value where `additive` is false."),
    FLAG,
    COVERAGE,
    MEASURED,
    CYCLE,
    Column("additive", "boolean", "Whether values may be summed over time."),
)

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
        Column("rows_read", "long", "Accepted + duplicate + quarantined."),
        Column("rows_accepted", "long", "Rows that brought something new."),
        Column("rows_duplicate", "long", "Rows that the lake already had."),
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
        Column("issued_at", "timestamp", "The stamp in an E-file's name, or else received_at."),
        Column("first_time", "timestamp", "Its earliest reading."),
        Column("last_time", "timestamp", "Its latest reading."),
        Column("mapping", "text", "The options that it was read with, as JSON."),
        Column("fingerprint", "text", "A digest of its bytes, mapping and name fields. Equal means duplicate."),
        Column("target", "text", "A digest of the points that its mapping fills."),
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
EXPORTS = Table(
    "exports",
    "The ledger of files sent out.",
    (Column("destination", "text", "The folder or URL."), Column("file", "text", "The file's name there.")),
    Column("sent_at", "timestamp", "When."),
    (
        Column("export", "text", "The saved export, if it was one."),
        Column("status", "text", "sent, or skipped because the file was there."),
        Column("format", "text", "The format."),
        Column("rows", "long", "Data rows in the file."),
        Column("bytes", "long", "The file's size."),
        Column("sha256", "text", "Its checksum."),
        Column("query", "text", "The table or query."),
        Column("lake_version", "long", "The version of the lake that it shows."),
    ),
    "year",
)

_AS_SENT = (FLAG._replace(comment="1 where the supplier marks the value as estimated."), DELIVERY_ID, LINE)
ORIGINAL = Table(
    "original",
    "Readings as sent: for each point and instant, the one in force.",
    POINT,
    Column("receivetime", "timestamp", "The instant that the reading is stamped with."),
    (Column("data", "double", "The value, as sent."), *_AS_SENT, AREA, DESCRIPTION),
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
        columns=(*table.columns, table.columns[0]._replace(name="data_in_force", comment="The value that won.")),
    )
    for table in (ORIGINAL, ORIGINAL_TEXT)
}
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
POINT_SETTINGS = Table(
    "point_settings",
    "The registry row that applies to each point, one row for each stretch of time.",
    POINT,
    None,
    (
        TIME_BEGIN,
        TIME_END,
        DATA_TYPE,
        NAME,
        UNIT,
        CYCLE._replace(comment="Seconds between readings, where declared."),
        Column("multiplier", "double", "What readings are multiplied by in servicedata."),
        Column("rollover", "double", "The dial's modulus, where declared."),
        Column("max_rate", "double", "The most that the dial can move in an hour, where declared."),
        Column("pulse", "boolean", "Whether it reports only on change."),
        Column("stamp", "text", "start or end, where each reading stands for an interval."),
        Column("min_completeness", "double", "Its own completeness threshold, 0 to 1."),
        Column("thin", "boolean", "Whether readings that repeat another within the minute are left out."),
        Column("keep_raw", "long", "Seconds after which its readings are reduced to about one a minute."),
        Column("listed", "boolean", "Whether the registry names this very meter, so that it is expected to send."),
        Column("extra", "text", "The registry's other columns, as JSON."),
    ),
)
SWAPS = Table(
    "swaps",
    "Meter swaps recorded in the registry.",
    POINT,
    Column("time", "timestamp", "When the meter was swapped."),
    (
        Column("old_final", "double", "The old meter's last reading."),
        Column("new_initial", "double", "The new meter's first reading."),
    ),
)
REPAIRS = Table(
    "repairs",
    "Corrections made by people. Rows are only ever added; a revocation is a row too.",
    POINT,
    Column("time", "timestamp", "The instant, or the start of the period, that it corrects."),
    (
        Column("repair_id", "text", "Its id."),
        Column("kind", "text", "reading, usage, set_aside, swap or revoke."),
        Column("time_end", "timestamp", "The end of the period that it corrects, not included."),
        Column("value", "double", "The reading, the usage, or a swap's old final reading."),
        Column("new_initial", "double", "A swap's new initial reading."),
        Column("override", "boolean", "Whether it wins over a sound measurement."),
        Column("revokes", "text", "The repair that this row revokes."),
        AUTHOR,
        Column("reason", "text", "Why."),
        Column("created_at", "timestamp", "When it was made."),
        Column("sequence", "long", "Its place in the order that repairs were made in."),
    ),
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
VERSION = Column("version", "long", "The publish that made it.")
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
    ),
    "year",
)
FORMULA = (
    Column("layer", "text", "objectdata, energydata or tenantdata."),
    BUILDING,
    Column("sign", "text", "The object_sign, model_sign or tenant_sign."),
    Column("part", "text", "The funcid, node_sign or item."),
)
FORMULAS = Table(
    "formulas",
    "Each object's and energy node's formula, as compiled from the registry; one row for each stretch of time.",
    FORMULA,
    None,
    (
        TIME_BEGIN,
        TIME_END,
        NAME,
        UNIT,
        Column("parent", "text", "An energy node's parent."),
        Column("role", "text", "For an energy node: formula, sum, share or remainder."),
        Column("floor_area", "double", "Floor area in square metres."),
        Column("formula", "text", "The formula, as written."),
        Column(
            "shape",
            "text",
            "For a formula that is not a weighted sum, its SQL over the lists x, of operands, and c, of constants.",
        ),
        Column("additive", "boolean", "Whether it is computed on the base grid and summed upward."),
        Column("constants", "text", "The numbers that `shape` refers to, as JSON."),
        Column("operand_count", "integer", "How many operands it has."),
        Column("required_count", "integer", "How many of them it has no value without."),
        Column("level", "integer", "How many other formulas lie between it and the points."),
    ),
)
FORMULA_TERMS = Table(
    "formula_terms",
    "The operands of each formula.",
    FORMULA,
    None,
    (
        TIME_BEGIN,
        TIME_END,
        Column("position", "integer", "The operand's number in the formula, from 0."),
        Column("source", "text", "servicedata, objectdata, energydata, or dial for a point's fjd value."),
        Column("source_building", "text", "The operand's building."),
        Column("source_sign", "text", "Its meter, object_sign or model_sign."),
        Column("source_part", "text", "Its funcid or node_sign."),
        Column("weight", "double", "What it is multiplied by, unit conversion included."),
        Column("next_period", "boolean", "Whether the next period's value is meant."),
        Column("required", "boolean", "Whether the formula has no value without it."),
    ),
)
TARIFF = Column("tariff", "text", "The tariff.")
CHARGE = (
    TARIFF,
    Column("charge", "text", "The band, tier or other charge; `unpriced` for usage that the tariff has no price for."),
    Column("kind", "text", "energy, surcharge, tier, demand or fixed."),
    Column("quantity", "double", "Usage in the tariff's unit; demand per hour; or the part of a period."),
)
AMOUNT = Column("amount", "money", "In the project's currency, to the cent; NULL if unpriced.")
PERIOD = Column("period", "text", "The billing period, by the month that it starts in, such as 2024-03.")
ACCOUNTS = Table(
    "accounts",
    "Each object, node and tenant's item that has a tariff or a carrier.",
    FORMULA,
    None,
    (
        TARIFF,
        Column("pool", "text", "Those that share one bill, whose joint usage decides its tiers and its peak."),
        Column("parent", "text", "The account whose cost it takes a part of."),
        Column("depth", "integer", "How many accounts lie above it in its pool."),
        Column("to_tariff_unit", "double", "What turns its unit into the tariff's."),
        Column("carrier", "text", "What it uses, as `factors` names it."),
        Column("to_factor_unit", "double", "What turns its unit into that of its factors."),
    ),
)
FACTORS = Table(
    "factors",
    "Carbon and standard-coal factors, from the registry.",
    (Column("carrier", "text", "Such as electricity or gas."),),
    None,
    (
        TIME_BEGIN,
        TIME_END,
        UNIT._replace(comment="The unit of usage that the factors are for."),
        Column("carbon", "double", "Kilograms of CO2 for each unit."),
        Column("standard_coal", "double", "Kilograms of standard coal for each unit."),
    ),
)
PRICES = Table(
    "prices",
    "The price series of tariffs that have one, from the registry.",
    (TARIFF,),
    DATA_TIME,
    (TIME_END._replace(comment="When the price stops applying."), Column("price", "double", "For each unit.")),
)
CHARGES = Table(
    "charges_1d",
    "What each account used in each band on each day, and its load at its pool's peak. `cost` is made from this.",
    FORMULA,
    DATA_TIME,
    (
        *CHARGE,
        Column("rate", "integer", "Which of the tariff's rows."),
        Column("exact_amount", "double", "Before rounding."),
        MEASURED,
    ),
    "year",
    "1d",
)
COST = Table(
    "cost",
    "What each account is charged in each billing period. Charges add up to their bill, and shares to what was shared.",
    FORMULA,
    DATA_TIME._replace(comment="The start of the billing period."),
    (PERIOD, *CHARGE, AMOUNT, MEASURED._replace(comment="The measured share of the usage behind it.")),
    "year",
)
CLOSED_PERIODS = Table(
    "closed_periods",
    "The billing periods whose statements have been issued.",
    (PERIOD,),
    Column("closed_at", "timestamp", "When."),
    (AUTHOR, VERSION._replace(comment="The version of the lake that its figures are kept in.")),
)
ISSUED = Table(
    "issued_statements",
    "The lines of closed periods' statements. They never change.",
    TENANT,
    DATA_TIME._replace(comment="The start of the billing period."),
    (
        PERIOD,
        PERIOD._replace(
            name="for_period", comment="The period that the line is about; an earlier one for an adjustment."
        ),
        *CHARGE,
        AMOUNT,
        MEASURED,
    ),
)
OBJECT_POINTS = Table(
    "object_points",
    "The imported object model: which point each info point of an object is. Filter on either side to look up.",
    (BUILDING, OBJECT[1], Column("info_code", "text", "The info point, such as runStatus; its funcid in objectdata.")),
    None,
    (
        *POINT[1:],
        Column("known", "boolean", "Whether that point is registered or has been seen."),
        NAME,
        Column("class_code", "text", "The object's class."),
        Column("local_id", "text", "The object's id on site."),
        Column("extra", "text", "The object's static info points, as JSON."),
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
        Column("verdict", "text", "inserted, updated, deleted, mapped, unchanged or refused."),
        Column("id", "text", "The row's id in the lake."),
        Column("reason", "text", "Why it was refused."),
    ),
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
WITHHELD = Table(
    "withheld",
    "Days of points that have no servicedata because they are incomplete and completeness_blocks is set.",
    POINT,
    DATA_TIME,
    (),
    "year",
)


def _on_grid(name: str, comment: str, key: tuple[Column, ...], grid: str, columns: tuple[Column, ...]) -> Table:
    partition = "year" if grid in ("1d", "1mo") else "month"
    return Table(f"{name}_{grid}", comment, key, DATA_TIME, columns, partition, grid)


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
    )
    return _on_grid("fjd", "Each point's values on the base grid.", POINT, grid, columns)


@cache
def statinst(grid: str) -> Table:
    columns = (
        Column("min_value", "double", "The lowest reading, times the multiplier."),
        Column("min_time", "timestamp", "When it first occurred."),
        Column("max_value", "double", "The highest reading, times the multiplier."),
        Column("max_time", "timestamp", "When it first occurred."),
        Column("mean_value", "double", "The plain mean of the readings, times the multiplier."),
        Column("readings", "long", "How many readings."),
    )
    return _on_grid("fjd_statinst", "Extremes of Inst and InAc points in each period.", POINT, grid, columns)


@cache
def states(grid: str) -> Table:
    columns = (
        Column("state", "double", "The state."),
        Column("seconds", "double", "Time spent in it."),
        Column("changes", "long", "How often it was entered."),
    )
    return _on_grid("servicedata_state", "Time in each state, for Step, Enumv and Boolv points.", POINT, grid, columns)


@cache
def figures(layer: str, grid: str) -> Table:
    subject = {"servicedata": "point", "objectdata": "object", "energydata": "node", "tenantdata": "tenant's item"}[
        layer
    ]
    return _on_grid(layer, f"Usage, or mean value, of each {subject} in each period.", LAYER_KEYS[layer], grid, FIGURE)


def derived(base: str) -> list[Table]:
    """The tables that a rebuild computes afresh."""
    gridded = [
        table
        for grid in grids_from(base)
        for table in (statinst(grid), states(grid), *(figures(layer, grid) for layer in LAYER_KEYS))
    ]
    return [VERDICTS, GAPS, fjd(base), RECEPTION, WITHHELD, *gridded, CHARGES, COST, PENDING]


KEPT = [
    EXPORTS,
    DELIVERIES,
    QUARANTINE,
    SOURCE_FILES,
    ORIGINAL,
    ORIGINAL_TEXT,
    *SUPERSEDED.values(),
    POINT_ACTIVITY,
    REPAIRS,
    CHECKS,
    RESTATEMENTS,
    COMPUTE_LOG,
    POINT_SETTINGS,
    SWAPS,
    FORMULAS,
    FORMULA_TERMS,
    OBJECT_POINTS,
    ACCOUNTS,
    FACTORS,
    PRICES,
    CLOSED_PERIODS,
    ISSUED,
    SUBMISSION_VERDICTS,
    MASTER_MAPPINGS,
]
"""The tables that no rebuild empties."""
