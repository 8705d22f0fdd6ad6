"""The steps of upkeep, in order. Each can be cut off at any point, and is finished by the next run."""

from meterlake.operations import model_samples
from meterlake.operations.maintenance import checksum_check, compaction, expiry, packing, retention
from meterlake.pipeline.writer import Writer
from meterlake.storage.lake import head_of
from meterlake.storage.views import delta


def maintain(writer: Writer) -> None:
    store, result = writer.lake.store, writer.result
    before = store.sizes("")
    damage = checksum_check.run(writer)
    if damage.current:
        result.notes.append("Nothing was compacted or removed.")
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
    packing.pack(store, checksum_check.delivered(writer))
    packing.gather_records(store, head_of(writer.snapshot))
    expiry.expire(store, writer.snapshot, writer.settings.keep_versions, writer.now)
    sizes = [f"{len(found):,} files and {sum(found.values()) / 1e6:,.1f} MB" for found in (before, store.sizes(""))]
    verdict = "" if damage.earlier or damage.gone else "Checksums agree. "
    result.notes.append(f"{verdict}The lake had {sizes[0]}, and has {sizes[1]}.")
