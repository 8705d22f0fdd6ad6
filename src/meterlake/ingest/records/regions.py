"""Lets a restored submission be judged by the regions that the project had when it arrived."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from meterlake.core.deliveries import Delivery
from meterlake.formats import detection
from meterlake.ingest.arrivals.arrival import as_before
from meterlake.ingest.submissions import documents
from meterlake.storage.transaction import Transaction


def _shown_to_be_known(delivery: Delivery, path: Path) -> list[str]:
    """Return the regions that the submission at `path` names and was not refused for.

    They stand in for the project's regions when the ledger row `delivery` did not record those.
    """
    if not detection.is_submission(path, delivery.name, as_before(delivery).mapping):
        return []
    document, _ = documents.read(path)
    if str(document["submission"]).lower() == "declare":
        owed_by = dict(document.get("deadline") or {}).get("owed_by", [])
        return [owed_by] if isinstance(owed_by, str) else list(owed_by)
    if region := document.get("dataRegion"):
        return [str(region)] if delivery.rows_quarantined < delivery.rows_read else []
    rows = [] if delivery.rows_quarantined else document["data"]
    return [str(value).strip() for row in rows for name, value in row.items() if name.lower() == "dataregion"]


@contextmanager
def as_on_arrival(transaction: Transaction, delivery: Delivery, path: Path) -> Iterator[None]:
    """Within the block, give `transaction` the regions that the project had when `delivery` arrived."""
    present = transaction.state.regions
    if delivery.regions:
        transaction.state.regions = json.loads(delivery.regions)
    elif delivery.format == detection.SUBMISSION:
        transaction.state.regions = list(dict.fromkeys([*present, *_shown_to_be_known(delivery, path)]))
    try:
        yield
    finally:
        transaction.state.regions = present
