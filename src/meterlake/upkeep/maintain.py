"""The steps of upkeep, in order. Each can be cut off at any point, and is finished by the next run."""

import numpy as np

from meterlake.checks import reporting
from meterlake.results import Outcome
from meterlake.tables import DELIVERIES
from meterlake.upkeep import checksums, compaction, expiry, packing, retention
from meterlake.writer import Writer

CHECK = "checksums"
_REMEDY = (
    "Nothing was compacted or removed. `meterlake rebuild` replaces files of figures; restore others from a backup"
)


def maintain(writer: Writer) -> None:
    store, result = writer.lake.store, writer.result
    before = store.sizes("")
    with writer.drafting(bring_up_to_date=False) as draft:
        ledger = draft.shelf(DELIVERIES).read(None, ["sha256"])
        delivered = ledger["sha256"][np.argsort(ledger.time, kind="stable")].tolist()
        damaged = checksums.damaged(store, draft.base, delivered)
        detail = f"Missing or damaged: {', '.join(damaged[:5])}. {_REMEDY}" if damaged else ""
        result.checks.append(Outcome(CHECK, "intake", None, True, len(damaged), detail))
        reporting.save(draft, result.checks, writer.now)
        writer.publish(draft)
    if damaged:
        return
    with writer.drafting() as draft:
        writer.build(draft)
        writer.publish(draft)
    with writer.drafting() as draft:
        if len(changes := retention.reduce(draft, writer.now)):
            writer.build(draft, changes)
            writer.publish(draft)
    with writer.drafting(bring_up_to_date=False) as draft:
        compaction.compact(draft)
        writer.publish(draft)
    packing.pack(store, delivered)
    expiry.expire(store, writer.snapshot, writer.settings.keep_versions, writer.now)
    sizes = [f"{len(found):,} files and {sum(found.values()) / 1e6:,.1f} MB" for found in (before, store.sizes(""))]
    result.notes.append(f"Checksums agree. The lake had {sizes[0]}, and has {sizes[1]}.")
