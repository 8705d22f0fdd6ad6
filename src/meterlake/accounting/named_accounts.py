"""Reads the columns that the sheets of bills and of budgets share: which account a row is for, and its amount."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal

from meterlake.accounting.cents import to_cents
from meterlake.accounting.compiler import Compiler
from meterlake.accounting.names import Subject
from meterlake.accounting.syntax import FormulaError
from meterlake.config import options
from meterlake.core.errors import suggest
from meterlake.registry.sheets import Page
from meterlake.storage.tables import LAYER_KEYS

_LARGEST_AMOUNT = 1e15
"""Money is stored with 18 digits, of which two are cents."""


def by_name(subjects: Iterable[Subject]) -> dict[str, list[Subject]]:
    """Subjects under each way of naming them: a node alone by its node_sign, and any other by its sign."""
    found = defaultdict(list)
    for subject in subjects:
        short = subject.part if subject.layer == "energydata" else subject.sign
        for name in (short, ".".join(subject[2:]), ".".join(subject[1:])):
            found[name].append(subject)
    return dict(found)


def of_rows(page: Page, known: dict[str, list[Subject]]) -> Iterator[Subject]:
    layers = page.parsed("layer", options.one_of(*LAYER_KEYS))
    cells = zip(page.ids("account", required=True), page.ids("building"), layers, strict=True)
    for row, (name, building, layer) in enumerate(cells):
        named = known.get(name.replace('"', ""), [])
        found = [one for one in named if building in ("", one.building) and layer in (None, one.layer)]
        if not found:
            cause = f'There is no point, object, node or tenant\'s item "{name}"'
            if named:
                raise page.error(row, "account", f"{cause} in that building and layer", "Correct or empty those cells.")
            raise page.error(row, "account", cause, f"{suggest(name, known)}Name one, such as MAIN.PAP.")
        if len(found) > 1:
            choices = ", ".join(f"{'.'.join(one[1:])} ({one.layer})" for one in found[:4])
            remedy = f"Write one of these, and if need be put its layer in a column `layer`: {choices}."
            raise page.error(row, "account", f'"{name}" could mean {len(found)} things', remedy)
        yield found[0]


def usage_unit(page: Page, row: int, compiler: Compiler, account: Subject) -> str | None:
    try:
        figure_type = compiler.figure_type(account)
    except FormulaError as error:
        raise page.error(row, "account", error.cause, error.remedy) from error
    if not figure_type.additive:
        raise page.error(row, "account", f"{account} is not usage", "Name the usage that the row is for.")
    return figure_type.unit


def amounts(page: Page) -> Iterator[Decimal | None]:
    for row, amount in enumerate(page.numbers("amount")):
        if amount is not None and abs(amount) >= _LARGEST_AMOUNT:
            raise page.error(row, "amount", f"{amount:g} is too large for an amount")
        yield None if amount is None else Decimal(to_cents(amount)).scaleb(-2)
