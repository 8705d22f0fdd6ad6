"""The registry's baselines, and the daily figures that they are fitted to."""

from dataclasses import replace

from meterlake.storage.schema import Column, Table
from meterlake.storage.tables.columns import BUILDING, COVERAGE, CYCLE, FORMULA, MEASURED, UNIT, on_grid
from meterlake.storage.tables.registry import FORMULAS, NAMED_TERMS

BASELINE = (BUILDING, Column("name", "text", "The baseline's name."))
_ROLE = Column("role", "text", "usage, temperature, or a driver by its number, such as driver 1.")
_FORMULA = (
    FORMULA[0]._replace(comment="Always baselines."),
    BUILDING,
    FORMULA[2]._replace(comment="The baseline's name."),
    FORMULA[3]._replace(comment=_ROLE.comment),
)
BASELINE_SETTINGS = Table(
    "baseline_settings",
    "Each baseline, from the registry.",
    BASELINE,
    None,
    (
        Column("formula", "text", "Its usage, as written."),
        Column("temperature", "text", "The point or object that gives the outside temperature, as written."),
        Column("drivers", "text", "The formulas of its further drivers, with '; ' between them; NULL if it has none."),
        Column("time_begin", "timestamp", "The start of the baseline period."),
        Column("time_end", "timestamp", "The first instant after the baseline period."),
        UNIT._replace(comment="The unit of its usage."),
        Column("tariff", "text", "The tariff that prices it: its own, or that of the accounts that its formula names."),
        Column("carrier", "text", "What it uses, as `factors` names it; found as the tariff is."),
        Column("to_tariff_unit", "double", "What turns its unit into the tariff's."),
        Column("to_factor_unit", "double", "What turns its unit into that of its factors."),
        Column("driver_count", "integer", "How many further drivers it has."),
        Column("temperature_unit", "text", "°C, °F or K: what its temperature is measured in."),
        Column("layer", "text", "If the formula is one name: servicedata, objectdata or energydata; else NULL."),
        Column("source_building", "text", "The building of what that name means."),
        Column("sign", "text", "Its meter, object_sign or model_sign."),
        Column("part", "text", "Its funcid or node_sign."),
    ),
)
BASELINE_FORMULAS = replace(
    FORMULAS, name="baseline_formulas", comment="The compiled formulas of each baseline.", key=_FORMULA
)
BASELINE_TERMS = replace(
    NAMED_TERMS, name="baseline_terms", comment="The operands of each baseline's formulas.", key=_FORMULA
)
BASELINE_CALENDAR = Table(
    "baseline_calendar",
    "The days of registry/holidays. Empty in a project without baselines.",
    (Column("kind", "text", "holiday, or workday for a weekend day that is worked."),),
    None,
    (Column("day_number", "integer", "The local day, counted from 1 January 1970."),),
)
BASELINE_SERIES = on_grid(
    "baseline_series",
    "Each baseline's usage, temperature and drivers by day. `baseline_inputs_1d` has them side by side.",
    (*BASELINE, _ROLE),
    "1d",
    (
        Column("data_value", "double", "The day's sum, or its mean where `additive` is false."),
        COVERAGE,
        MEASURED,
        CYCLE,
        Column("additive", "boolean", "Whether values may be summed over time."),
        Column("band_price", "double", "For usage: its mean price by the tariff's bands and surcharges."),
        Column("tier_price", "double", "For usage: the price of the tier that it reaches; NULL without tiers."),
    ),
)
COMPILED_BASELINES = (BASELINE_SETTINGS, BASELINE_FORMULAS, BASELINE_TERMS, BASELINE_CALENDAR)
