"""`meterlake check`: audits the whole published lake afresh, and compares it with what a sender says it sent."""

import re
from pathlib import Path, PurePosixPath

from meterlake.checks import integrity, reporting
from meterlake.checks.failure import CheckFailedError
from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.deliveries import Delivery, DeliveryStatus
from meterlake.core.errors import LakeError, UsageError
from meterlake.core.results import Outcome
from meterlake.fjd.points import Activity
from meterlake.formats import efile
from meterlake.frames.selection import Selection
from meterlake.ingest.records import ledger
from meterlake.operations import model_samples
from meterlake.operations.maintenance import checksum_check
from meterlake.pipeline import points, state
from meterlake.pipeline.build import Build
from meterlake.pipeline.writer import Writer
from meterlake.storage import tables
from meterlake.storage.transaction import Transaction


def _held(transaction: Transaction, layer: str) -> Selection:
    """Every key of a layer, over the time of its figures."""
    layer_tables = [
        transaction.files(table)
        for table in tables.derived(transaction.state.grid, (), transaction.state.coarser_grids)
        if table.key == tables.LAYER_KEYS[layer] and table.grid
    ]
    files = [file for table_files in layer_tables for file in table_files.files]
    keys = Selection.union(
        Selection.whole(table_files.read(None, []).keys)
        for table_files in layer_tables
        if table_files.table.grid == "1mo"
    )
    if layer == "servicedata":
        keys |= Selection.whole(transaction.files(tables.POINT_SETTINGS).read(None, []).keys)
    return keys.clip(
        min((file.first_time for file in files), default=FOREVER),
        max((file.last_time for file in files), default=NEVER) + 1,
    )


def _original(transaction: Transaction) -> None:
    table_files, activity = transaction.files(tables.ORIGINAL), Activity.load(transaction.files(tables.POINT_ACTIVITY))
    for units in activity.plan(Selection.whole(activity.keys), transaction):
        for unit in units:
            integrity.unique(table_files, table_files.read(unit, []))
    booked_rows = transaction.files(tables.DELIVERIES).read(None, ["status", "readings"])
    booked = int(booked_rows["readings"][booked_rows["status"] == "loaded"].sum())
    stored = sum(
        transaction.tables[table.name].rows
        for table in (tables.ORIGINAL, tables.ORIGINAL_TEXT, *tables.SUPERSEDED.values())
    )
    if booked != stored:
        raise CheckFailedError("row_balance", "original", [f"the ledger has {booked} readings, the tables {stored}"])


def audit(writer: Writer) -> None:
    if writer.snapshot.version and checksum_check.run(writer).current:
        return
    if state.has_other_rules(writer.snapshot):
        writer.rebuild()  # The audits hold figures to this release's rules and tables.
    with writer.transaction() as transaction:
        outcomes = []
        for layer in ("original", *tables.LAYER_KEYS):
            names = (integrity.UNIQUE, "row_balance" if layer == "original" else integrity.CONSERVED)
            try:
                if layer == "original":
                    _original(transaction)
                elif layer == "servicedata":
                    points.audit(transaction, _held(transaction, layer), points.withheld(transaction), from_disk=True)
                else:
                    integrity.audit(transaction, layer, _held(transaction, layer), Selection.whole([]), from_disk=True)
                failures = {}
            except CheckFailedError as error:
                failures = {error.check: (len(error.times) or 1, "; ".join(error.faults[: reporting.EXAMPLES]))}
            except LakeError as error:
                failures = {names[1]: (1, str(error))}
            outcomes += [Outcome(name, layer, None, True, *failures.get(name, ())) for name in names]
        writer.result.checks += [outcome._replace(check=f"{outcome.check}_overall") for outcome in outcomes]
        reporting.save(transaction, writer.result.checks, writer.now)
        build = Build(transaction, writer.settings, writer.now, recheck=True)
        writer.build(transaction, build=build)
        writer.publish(transaction)
    model_samples.check(writer)


def against_manifest(writer: Writer, manifest: Path) -> list[Outcome]:
    """The manifest has a file name on each line, perhaps followed by its row count."""
    try:
        lines = manifest.read_text("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"The manifest cannot be read: {error}", str(manifest), "It is UTF-8 text, a file name a line."
        ) from error
    with writer.transaction() as transaction:
        deliveries = ledger.read(transaction)
    loaded = {delivery.fingerprint: delivery for delivery in deliveries if delivery.is_loaded}
    known: dict[str, list[Delivery]] = {}
    for delivery in deliveries:
        twin = loaded.get(delivery.fingerprint, delivery) if delivery.status == DeliveryStatus.DUPLICATE else delivery
        known.setdefault(PurePosixPath(delivery.name).name.casefold(), []).append(twin)
    outcomes = []
    for number, line in enumerate(lines, 1):
        cells = [cell.strip().strip('"') for cell in re.split(r"[;,\t|]", line)]
        at = next(
            (
                index
                for index, cell in enumerate(cells)
                if re.search(r"\.[A-Za-z]\w{0,7}$", cell) or cell.casefold() in known
            ),
            None,
        )
        if at is None or line.lstrip().startswith("#"):
            continue
        name, count = re.split(r"[/\\]", cells[at])[-1], next(iter(cells[at + 1 :]), "")
        found = known.get(name.casefold(), [])
        sound = [delivery for delivery in found if delivery.is_loaded]
        exchange = efile.parse_name(name)
        said = int(count) if count.isdecimal() else exchange and exchange.rows
        held = [delivery.rows_read + (delivery.rows_skipped or 0) for delivery in sound]
        if not sound or (said is not None and said not in held):
            why = f"loaded with {held[0]} rows, not {said}" if sound else found[-1].status if found else "never arrived"
            outcomes.append(Outcome("manifest", "intake", None, True, 1, f"{name} (line {number}): {why}"))
        else:
            outcomes.append(Outcome("manifest", "intake", None, True, 0, name))
    if not outcomes:
        raise UsageError("The manifest names no file", str(manifest), "Give a file name on each line.")
    return outcomes
