"""The steps of upkeep, in order. Each can be cut off at any point, and is finished by the next run."""

import numpy as np

from meterlake.checks import reporting
from meterlake.core.results import Outcome
from meterlake.operations import model_samples
from meterlake.operations.maintenance import checksums, compaction, expiry, packing, retention
from meterlake.pipeline.writer import Writer
from meterlake.storage import delta
from meterlake.storage.lake import head_of
from meterlake.storage.tables import DELIVERIES

CHECK = "checksums"
_REMEDY = (
    "Nothing was compacted or removed. `meterlake rebuild` replaces files of figures; restore others from a backup"
)


def maintain(writer: Writer) -> None:
    store, result = writer.lake.store, writer.result
    before = store.sizes("")
    with writer.transaction(bring_up_to_date=False) as transaction:
        ledger = transaction.published(DELIVERIES).read(None, ["sha256"])
        delivered = ledger["sha256"][np.argsort(ledger.time, kind="stable")].tolist()
        damaged = checksums.damaged(store, transaction.base, delivered)
        damaged += checksums.damaged_log(store, transaction.base) + checksums.damaged_records(store, transaction.base)
        detail = f"Missing or damaged: {', '.join(damaged[:5])}. {_REMEDY}" if damaged else ""
        result.checks.append(Outcome(CHECK, "intake", None, True, len(damaged), detail))
        reporting.save(transaction, result.checks, writer.now)
        writer.publish(transaction)
    if damaged:
        return
    if mended := delta.mend(store, writer.snapshot):
        result.notes.append(f"Mended the Delta logs that did not show their table's files: {', '.join(mended)}.")
    with writer.transaction() as transaction:
        writer.build(transaction)
        writer.publish(transaction)
    model_samples.check(writer)
    with writer.transaction() as transaction:
        if len(changes := retention.reduce(transaction, writer.now)):
            writer.build(transaction, changes)
            writer.publish(transaction)
    with writer.transaction(bring_up_to_date=False) as transaction:
        compaction.compact(transaction)
        writer.publish(transaction)
    packing.pack(store, delivered)
    packing.gather_records(store, head_of(writer.snapshot))
    expiry.expire(store, writer.snapshot, writer.settings.keep_versions, writer.now)
    sizes = [f"{len(found):,} files and {sum(found.values()) / 1e6:,.1f} MB" for found in (before, store.sizes(""))]
    result.notes.append(f"Checksums agree. The lake had {sizes[0]}, and has {sizes[1]}.")
