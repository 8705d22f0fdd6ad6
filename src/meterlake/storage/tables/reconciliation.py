"""What an account is compared with: the utility's own bills, and budgets."""

from meterlake.storage.schema import Column, Table
from meterlake.storage.tables.columns import COVERAGE, FORMULA, MEASURED, TARIFF, UNIT

_ACCOUNT = (
    FORMULA[0]._replace(comment="servicedata, objectdata, energydata or tenantdata."),
    FORMULA[1],
    FORMULA[2]._replace(comment="The meter, object_sign, model_sign or tenant_sign."),
    FORMULA[3],
)
_BEGIN = Column("time_begin", "timestamp", "The start of the bill's first day.")
UTILITY_BILLS = Table(
    "utility_bills",
    "The utility's own bills, from the registry.",
    _ACCOUNT,
    _BEGIN,
    (
        Column("time_end", "timestamp", "The first instant after the bill's last day."),
        Column("billed_quantity", "double", "The usage that the bill states; NULL if it states none."),
        UNIT._replace(comment="The unit of the bill's quantity."),
        Column("to_bill_unit", "double", "What turns the account's unit into the bill's."),
        Column("billed_amount", "money", "The amount that the bill states; NULL if it states none."),
        Column("tolerance", "double", "The share of the bill's figure that a difference may reach, 0 to 1."),
    ),
)
BUDGETS = Table(
    "budgets",
    "What an object, node or tenant's item may use and cost in a billing period, from the registry.",
    (*_ACCOUNT, Column("period", "text", "The billing period, such as 2024-03; * stands for all that have no row.")),
    None,
    (
        Column("quantity", "double", "The usage, in the unit of the account's figures; NULL if none is set."),
        Column("amount", "money", "The cost, in the project's currency; NULL if none is set."),
    ),
)
BILL_COMPARISONS = Table(
    "bill_comparisons",
    "The usage and the tariff's amount over the dates of each utility bill. `reconciliation` is made from this.",
    _ACCOUNT,
    _BEGIN,
    (
        Column("metered_quantity", "double", "Net usage over the bill's dates, in its unit; NULL without figures."),
        COVERAGE,
        MEASURED,
        TARIFF,
        Column("tariff_amount", "money", "What the tariff comes to over the bill's dates."),
        Column("pricing", "text", "How tariff_amount was found, or why the amount was not compared."),
    ),
)
