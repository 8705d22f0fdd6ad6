"""Chooses the rules by which a delivery is read, so that an old delivery gives the readings that it always gave."""

from collections.abc import Callable

from meterlake.core.deliveries import READ_RULES, Delivery
from meterlake.core.errors import LakeError
from meterlake.core.reading_rules import CURRENT_RULES, ReadingRules
from meterlake.migrations import format_1, format_2

_BY_VERSION = {None: format_2.READING_RULES, READ_RULES: CURRENT_RULES}
"""The rules for each value of the ledger's column `read_rules`."""


def reading_rules(delivery: Delivery) -> ReadingRules:
    """The rules that the ledger names for a delivery. Raises LakeError if only a later release knows them."""
    if delivery.read_rules not in _BY_VERSION:
        cause = f"{delivery.name} was read by version {delivery.read_rules} of the rules, newer than this meterlake's"
        raise LakeError(cause, f"delivery {delivery.delivery_id}", "Upgrade meterlake. Nothing was changed.")
    return _BY_VERSION[delivery.read_rules]


def rules_for_sheets(delivery: Delivery, fills_same_points: Callable[[ReadingRules], bool]) -> ReadingRules:
    """The delivery's rules once its file is open. Only then can formats 1 and 2 be told apart.

    `fills_same_points` says whether, under the given rules, the file fills the points that the ledger records for it.
    """
    if format_2.has_loaded(delivery) and format_1.has_loaded(fills_same_points):
        return format_1.READING_RULES
    return reading_rules(delivery)
