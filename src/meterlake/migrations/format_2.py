"""Lakes of format 2, which release 0.2.0 wrote.

The release set no limit on the length of an id, so such a lake may hold a very long one. `registry.sheets` accepts it
in a row that a delivery added, and `models.user_runner` keeps it out of the built-in Polars models.
"""

from meterlake.core.deliveries import Delivery
from meterlake.core.json import Json
from meterlake.core.reading_rules import ReadingRules
from meterlake.storage.log import Snapshot
from meterlake.storage.tables import POINT_AREAS

READING_RULES = ReadingRules(
    limits_lengths=False,
    quarantines_cut_rows=False,
    quarantines_rows_above_table=False,
    infers_clock_changes=False,
    places_repeated_hour_by_span=False,
    remembers_layouts=False,
    drops_date_from_name=False,
    keeps_happenings=False,
    refuses_test_interchanges=False,
    knows_gas_dials_and_masses=False,
    splits_by_price_code=False,
)

TABLES_NOW_VIEWS = frozenset({"formula_terms"})
"""The release stored these tables. An upgrade empties and retires them, and views take their names."""

DAGSTER_YAML_SHA256 = "66360592b68cb839452d92180130bf63521a900c9a6d1a7a1cba151b155bed20"
"""The checksum of the dagster.yaml that the release wrote. `meterlake ui` replaces that file if it is unedited."""


def has_loaded(delivery: Delivery) -> bool:
    """Whether this release or an earlier one loaded the delivery. Later releases record their rules in the ledger."""
    return delivery.read_rules is None


def may_quarantine_fewer(delivery: Delivery) -> bool:
    """Whether a restore may load rows that the delivery had in quarantine, since more spellings of a time are read."""
    return has_loaded(delivery)


def lacks_point_areas(snapshot: Snapshot) -> bool:
    """Whether the upgrade must fill `point_areas` from the stored readings. Otherwise each load keeps it up to date."""
    return bool(snapshot.version) and POINT_AREAS.name not in snapshot.tables


def complete_invoice_details(stored: Json, stacked_taxes: Json) -> Json:
    """An issued invoice's details, with a value for each field that the release did not store.

    `stacked_taxes` is that field's value under today's tariffs.
    """
    details = {"due_days": None, "is_final": False, "splits": [], "stacked_taxes": stacked_taxes} | stored
    details["causes"] = [{"reasons": [], "corrects": None} | cause for cause in stored["causes"]]
    details["readings"] = [{"serial": None, "share": None, "unit": None} | reading for reading in stored["readings"]]
    return details
