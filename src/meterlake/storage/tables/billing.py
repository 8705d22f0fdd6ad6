"""Charges, cost and the statements of closed billing periods."""

from meterlake.storage.schema import Column, Table
from meterlake.storage.tables.columns import AUTHOR, COVERAGE, DATA_TIME, FORMULA, MEASURED, TARIFF, TENANT, VERSION

CHARGE = (
    TARIFF,
    Column("charge", "text", "The band, tier or other charge; `unpriced` for usage that the tariff has no price for."),
    Column(
        "kind",
        "text",
        "The kind of the tariff's row, such as energy; or carry_forward, one_off or prepaid.",
    ),
    Column("quantity", "double", "Usage in the tariff's unit; demand per hour; or the part of a period."),
)
AMOUNT = Column("amount", "money", "In the project's currency, to the cent; NULL if unpriced.")
PERIOD = Column("period", "text", "The billing period, by the month that it starts in, such as 2024-03.")
BASIS = (
    MEASURED._replace(comment="The share of the item's time in the period that was measured, 0 to 1."),
    COVERAGE._replace(comment="The share of the item's time in the period that has a value, 0 to 1."),
    Column("unit", "text", "Of the quantity, such as kWh, kW or period; the currency for a percent."),
    Column("price", "double", "For each unit; the mean where it varied; the percentage for a percent."),
    Column("is_tax", "boolean", "Whether the line is a percent charge that is no discount."),
    Column("ratcheted", "boolean", "Whether a ratchet raised this demand above what was metered."),
    Column("prorated", "boolean", "Whether this demand charge was weighted by days."),
)
"""The columns that explain how the amount of a bill's line was computed."""
ACCEPTED_INCOMPLETE = Column(
    "accepted_incomplete", "text", "What was missing when the period was closed all the same; NULL if nothing was."
)
CONFIRMED = Column(
    "confirmed", "text", "A line for each item that was confirmed, with the reason and what was in doubt."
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
        COVERAGE,
    ),
    "year",
    "1d",
)
COST = Table(
    "cost",
    "What each account is charged in each billing period. Charges add up to their bill, and shares to what was shared.",
    FORMULA,
    DATA_TIME._replace(comment="The start of the billing period."),
    (PERIOD, *CHARGE, AMOUNT, *BASIS, Column("prepaid", "money", "The part of the amount that top-ups have paid.")),
    "year",
)
CLOSED_PERIODS = Table(
    "closed_periods",
    "The billing periods whose statements have been issued.",
    (PERIOD,),
    Column("closed_at", "timestamp", "When."),
    (
        AUTHOR,
        VERSION._replace(comment="The version of the lake that its figures are kept in; NULL after a restore."),
        ACCEPTED_INCOMPLETE,
        CONFIRMED,
    ),
)
ISSUED = Table(
    "issued_statements",
    "The lines of closed periods' statements, and of final bills. They never change.",
    TENANT,
    DATA_TIME._replace(comment="The start of the billing period."),
    (
        PERIOD,
        PERIOD._replace(
            name="for_period", comment="The period that the line is about; an earlier one for an adjustment."
        ),
        *CHARGE,
        AMOUNT,
        *BASIS,
        ACCEPTED_INCOMPLETE,
    ),
)
