"""registry/budgets: what an object, node or tenant's item may use and cost in a billing period."""

from meterlake.accounting import named_accounts
from meterlake.accounting.compiler import Compiler
from meterlake.accounting.records import subject_key
from meterlake.config.settings import Settings
from meterlake.core import units
from meterlake.registry.corrections import read_period
from meterlake.registry.sheets import pages
from meterlake.storage.schema import Row

EVERY_PERIOD = "*"
_OPTIONAL = ("building", "layer", "period", "quantity", "unit", "amount")


def load(settings: Settings, compiler: Compiler) -> list[Row]:
    """The rows of `budgets`. `compiler` has compiled the formulas."""
    found: dict[object, Row] = {}
    for page in pages(settings, "budgets", ("account",), _OPTIONAL):
        cells = zip(
            named_accounts.of_rows(page, named_accounts.by_name([*compiler.recipes, *compiler.points])),
            page.parsed("period", read_period, EVERY_PERIOD),
            page.numbers("quantity"),
            page.text("unit"),
            named_accounts.amounts(page),
            strict=True,
        )
        for row, (account, period, quantity, unit, amount) in enumerate(cells):
            if account.layer == "servicedata":
                remedy = "Name the object, node or tenant's item that reads it."
                raise page.error(row, "account", f"{account} is a point, and a point has no forecast", remedy)
            if quantity is None and amount is None:
                raise page.error(row, "quantity", "The budget has no quantity and no amount", "Fill in one or both.")
            if (account, period) in found:
                raise page.error(row, "period", f"{account} has another budget for this period", "Keep one of the two.")
            own_unit = named_accounts.usage_unit(page, row, compiler, account)
            if (factor := units.factor(unit, own_unit)) is None:
                raise page.error(row, "unit", f"{account} is in {own_unit}, and the budget in {unit}")
            usage = None if quantity is None else quantity * factor
            found[account, period] = {**subject_key(account), "period": period, "quantity": usage, "amount": amount}
    return list(found.values())
