"""The slow things that the page asks for and that change nothing: invoices, and the meters of a round of reading."""

import logging
import zipfile
from pathlib import Path

from meterlake import invoices
from meterlake.core import clock
from meterlake.core.errors import UsageError
from meterlake.invoices import journal
from meterlake.invoices.lines import Invoice
from meterlake.operations import reading_sheet
from meterlake.service.page.changes import Actor
from meterlake.storage.schema import Row

MOST_DIALS = 300

log = logging.getLogger("meterlake")


def write_invoices(actor: Actor, period: str, language: str | None, folder: Path) -> Row:
    """The invoices that the actor may see, each as a PDF and all in a zip file. A tenant gets no draft."""
    access = actor.access

    def is_wanted(invoice: Invoice) -> bool:
        is_ready = invoice.number is not None or not access.tenants
        return is_ready and access.sees_tenant((invoice.building, invoice.tenant_sign))

    paths = invoices.write(actor.workspace, period, folder, language, None, wanted=is_wanted)
    are_drafts = any(map(invoices.is_draft, paths))
    if access.is_whole and not are_drafts:
        try:
            paths.append(journal.write(actor.workspace, period, folder / f"{period}-journal.csv"))
        except UsageError as error:
            log.warning(str(error))
    with zipfile.ZipFile(bundle := folder / f"{period}-invoices.zip", "w") as archive:
        for path in paths:
            archive.write(path, path.name)
    return {"files": [path.name for path in paths], "zip": bundle.name, "are_drafts": are_drafts}


def list_dials(actor: Actor, text: str, read_at: str) -> Row:
    """The dials whose key or name has every word of `text`; or without one, those that are read by hand.

    Their expected ranges are for the local time `read_at`, or for now if that is empty.
    """
    words = text.casefold().split()

    def choose(dials: list[Row]) -> list[Row]:
        seen = (dial for dial in dials if actor.access.sees_building(dial["building"]))
        for dial in seen:
            label = f"{dial['building']}/{dial['meter']}/{dial['funcid']} {dial['name'] or ''}".casefold()
            if all(word in label for word in words) and (words or reading_sheet.is_read_by_hand(dial)):
                chosen.append(dial)
        return chosen[:MOST_DIALS]

    chosen: list[Row] = []
    time = actor.workspace.instant(read_at) if read_at else actor.workspace.clock()
    found = reading_sheet.rows(actor.workspace, choose, time)
    shown = ("building", "name", "serial", "unit", "last_read", "last_reading", "expected_from", "expected_to")
    items = [
        {"layer": "servicedata", "sign": row["meter"], "part": row["funcid"]} | {name: row.get(name) for name in shown}
        for row in found
    ]
    return {"count": len(chosen), "items": items, "time": clock.show(time, actor.workspace.settings.timezone)}
