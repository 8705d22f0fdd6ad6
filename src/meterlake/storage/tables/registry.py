"""What people have declared: points, swaps, repairs, formulas, accounts and prices."""

from meterlake.storage.schema import Column, Table
from meterlake.storage.tables.columns import (
    AUTHOR,
    BUILDING,
    CYCLE,
    DATA_TIME,
    DATA_TYPE,
    FORMULA,
    NAME,
    OBJECT,
    POINT,
    TARIFF,
    TIME_BEGIN,
    TIME_END,
    UNIT,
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
        Column(
            "estimate", "long", "The longest gap, in seconds, that is filled from similar days without being asked."
        ),
        Column("finest_grid", "text", "The registry's `grid`. It counts where it is finer than the project's."),
        Column("fjd_unit", "text", "The unit of its values in fjd: that of its first row."),
        Column("data_unit", "text", "The unit of its figures in servicedata."),
        Column("unit_factor", "double", "What turns this row's readings into the unit of the first row."),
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
        Column("old_serial", "text", "The old meter's serial number."),
        Column("new_serial", "text", "The new meter's serial number."),
    ),
)
REPAIRS = Table(
    "repairs",
    "Corrections made by people. Rows are only ever added; a revocation is a row too.",
    POINT,
    Column("time", "timestamp", "The instant, or the start of the period, that it corrects."),
    (
        Column("repair_id", "text", "Its id."),
        Column("kind", "text", "reading, usage, set_aside, swap, estimate, top_up, rename or revoke."),
        Column("time_end", "timestamp", "The end of the period that it corrects, not included."),
        Column("value", "double", "The reading, the usage, the top-up, a swap's old final, or where a dial is stuck."),
        Column("new_initial", "double", "A swap's new initial reading."),
        Column("override", "boolean", "Whether it wins over a sound measurement."),
        Column("revokes", "text", "The repair that this row revokes."),
        AUTHOR,
        Column("reason", "text", "Why."),
        Column("created_at", "timestamp", "When it was made."),
        Column("sequence", "long", "Its place in the order that repairs were made in."),
        Column("new_building", "text", "A rename's right building."),
        Column("new_meter", "text", "A rename's right meter."),
        Column("new_funcid", "text", "A rename's right funcid. Both funcids are empty if it renames a whole meter."),
    ),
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
        Column("pooled", "boolean", "Whether a longer period's value comes from the slots that all operands cover."),
        Column("share_group", "text", "For a share by meter, a name for the rows that divide one source."),
        Column("share_weight", "text", "For a share by meter, SQL like `shape` for what it takes its part by."),
        Column("max_loss", "double", "For an energy node, the highest rate of loss that is normal; NULL for 10 %."),
    ),
)
NAMED_TERMS = Table(
    "named_terms",
    "The operands of each formula, where a group of members is one operand. formula_terms lists each member.",
    FORMULA,
    None,
    (
        TIME_BEGIN,
        TIME_END,
        Column("position", "integer", "The operand's number in the formula, from 0."),
        Column("source", "text", "servicedata, objectdata, energydata, dial for a point's fjd value, or members."),
        Column("source_building", "text", "The operand's building."),
        Column("source_sign", "text", "Its meter, object_sign or model_sign."),
        Column("source_part", "text", "Its funcid or node_sign."),
        Column("weight", "double", "What it is multiplied by, unit conversion included."),
        Column("next_period", "boolean", "Whether the next period's value is meant."),
        Column("required", "boolean", "Whether the formula has no value where it is missing or partial."),
        Column("additive", "boolean", "Whether its values may be summed over time."),
    ),
)
MEMBER_GROUP = (
    Column("filter_id", "text", "Stands for a members filter. A term has it as its source_building."),
    Column("member_group", "text", "The values that the members are grouped by; a term's source_sign."),
    Column("member_unit", "text", "The unit of the members' figures; a term's source_part."),
)
FORMULA_MEMBERS = Table(
    "formula_members",
    "Each point that a members filter chooses, with the group that it is summed in.",
    POINT,
    None,
    (
        *MEMBER_GROUP,
        Column("time_begin", "timestamp", "From when its figures count; NULL for always."),
        Column("time_end", "timestamp", "When it leaves the group; NULL for never."),
        Column("expected_begin", "timestamp", "From when a member is missed if it has no figures; NULL for always."),
        Column("expected_end", "timestamp", "Until when it is missed; NULL for always."),
    ),
)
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
        Column("carbon_is_in_parent", "boolean", "Whether it is a node whose parent has a carrier too."),
        Column("prepaid", "boolean", "Whether it is a tenant's item whose usage is paid for by top-ups."),
        Column("billed_by", "text", "For an item that is billed from reading to reading, the point that is read."),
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
        Column("export_carbon", "double", "Kilograms of CO2 credited for each unit sent back; NULL for no credit."),
    ),
)
PRICES = Table(
    "prices",
    "The price series of tariffs that have one, from the registry.",
    (TARIFF,),
    DATA_TIME,
    (TIME_END._replace(comment="When the price stops applying."), Column("price", "double", "For each unit.")),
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
