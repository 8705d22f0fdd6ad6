"""Tells the deliveries that were loaded under the first release's rules, so that they are read again as they were.

That release passed over a projectId column, and took a column of totals in a range for a series like any other.
"""

from contextlib import suppress

from meterlake.core.errors import DeliveryError
from meterlake.formats.layout import plan
from meterlake.formats.sheet import Sheet
from meterlake.ingest.arrivals.identify import Incoming, target


def applies(incoming: Incoming, sheets: list[Sheet], zone: str) -> bool:
    """Whether those rules give the points that the ledger says the delivery filled."""
    arrival = incoming.arrival
    if not (arrival.rereading and arrival.rereading.target) or any(sheet.format == "efile" for sheet in sheets):
        return False
    layouts = []
    for sheet in sheets:
        with suppress(DeliveryError):
            layouts.append(plan(sheet, arrival.mapping, arrival.name, zone, incoming.efile_name, first_release=True))
    return bool(layouts) and target(incoming.delivery.sha256, layouts) == arrival.rereading.target
