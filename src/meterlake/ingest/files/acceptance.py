"""The third stage: decides whether a file that has been read is loaded, and completes its row of the ledger."""

from dataclasses import dataclass, replace

from meterlake.core.commands import offer
from meterlake.core.deliveries import END_DAY_UNKNOWN, Delivery, DeliveryStatus
from meterlake.core.errors import DeliveryError
from meterlake.formats import detection
from meterlake.formats.layout import left_out_remark
from meterlake.frames import keys as keyset
from meterlake.ingest.arrivals.identify import Incoming, target
from meterlake.ingest.files.read_result import ReadResult


@dataclass(frozen=True)
class Waivers:
    """The checks that are waived for a file: `count` for a wrong declared row count, and `rows` for faulty rows."""

    count: bool = False
    rows: bool = False
    """Whether to load a file whose rows collide, are mostly unreadable, or have usage at a time that clocks skip."""


NO_WAIVERS = Waivers()


class NothingFreedError(DeliveryError):
    """Reading a file again at a later time freed no row from the quarantine: those rows still lie in the future."""


def check_frees_rows(twin: Delivery, result: ReadResult) -> None:
    if result.rows_quarantined >= twin.rows_quarantined and result.readings <= twin.readings:
        raise NothingFreedError(f"The same as delivery {twin.delivery_id}", "", "")


def check(incoming: Incoming, result: ReadResult, waivers: Waivers) -> None:
    """Copy the counts in `result` to the file's ledger row, and raise DeliveryError if the file is to be rejected."""
    delivery = incoming.delivery
    delivery.format = result.format
    delivery.rows_read = result.rows_read
    delivery.rows_skipped = result.rows_skipped
    if result.readings:
        delivery.first_time = result.first_time
        delivery.last_time = result.last_time
    delivery.lines_passed_over = result.lines_passed_over if result.layouts else None
    if delivery.rows_declared is None:
        delivery.rows_declared = result.rows_declared
    # Collisions come before the count, so that a user who accepts a wrong count does not also accept one unawares.
    if result.collision and not waivers.rows:
        raise result.collision.refusal(incoming)
    # Files of messages are exempt, since each message's sender has already been told what became of it.
    if not waivers.rows and result.format != "messages":
        _check_rows(incoming, result)
    if _is_miscounted(delivery, result) and not waivers.count:
        cause = f"It declares {delivery.rows_declared} rows but has {result.rows_read + result.rows_skipped}"
        remedy = f"Ask for it again, or load it as it is with: {incoming.replay('--accept')}"
        raise DeliveryError(result.miscount or cause, "", remedy)


def _is_miscounted(delivery: Delivery, result: ReadResult) -> bool:
    return bool(result.miscount) or delivery.rows_declared not in (None, result.rows_read + result.rows_skipped)


def _check_rows(incoming: Incoming, result: ReadResult) -> None:
    anyway = f"To load the rest and keep these in quarantine, run: {incoming.replay('--accept')}"
    if (fault := result.first_fault) and 2 * result.rows_unreadable > result.rows_read:
        some = f"{result.rows_unreadable:,} of its {result.rows_read:,} rows cannot be read"
        remedy = "Check --time and --value." if incoming.arrival.mapping.time else "Have its sender correct it."
        if result.readings:
            raise DeliveryError(f"{some}: {fault.detail}", f"line {fault.line}", f"{remedy} {anyway}")
        raise DeliveryError(f"No row can be read: {fault.detail}", f"line {fault.line}", remedy)
    if result.lost_usage:
        key, line = result.lost_usage
        cause = f"{keyset.label(key)} has usage at a time that the clocks of {result.layouts[0].zone} skip"
        remedy = "If the file ignores summer time, give a fixed --timezone, such as Etc/GMT-1 for UTC+1."
        raise DeliveryError(cause, f"line {line}", f"{remedy} {anyway}")


def accept(incoming: Incoming, result: ReadResult) -> None:
    """Mark a file that passed `check` as loaded. Which of its rows are duplicates shows only in the merge."""
    delivery = incoming.delivery
    delivery.status = DeliveryStatus.LOADED
    delivery.reason = " ".join(filter(None, (_remark(result), left_out_remark(result.layouts)))) or None
    delivery.count_waived = _is_miscounted(delivery, result)
    delivery.rows_quarantined = result.rows_quarantined
    delivery.readings = result.readings
    if result.layouts:
        delivery.mapping = replace(incoming.arrival.mapping, timezone=result.layouts[0].zone).to_json()
        delivery.layout = result.layout
        delivery.target = target(delivery.sha256, result.layouts)


def _remark(result: ReadResult) -> str | None:
    if result.format == detection.NOT_A_TABLE:
        return "Not a table; kept in the archive."
    if result.collision:
        return f"{result.collision.cause}; the last row of each time is in force."
    if result.raw_rows:
        return f"Loaded as it is into {', '.join(dict.fromkeys(name for name, _ in result.raw_rows))}."
    placed = f"{result.placed:,} reading(s) lie in an hour that occurs twice, and are flagged as estimated."
    skipped = f"{result.sheets_skipped} other sheet(s) lack these columns."
    return " ".join([placed] * bool(result.placed) + [skipped] * bool(result.sheets_skipped)) or None


def note_unknown_end_day(delivery: Delivery, result: ReadResult) -> None:
    """Add to a loaded delivery's reason how its end dates were read, if that was a guess."""
    guessed = next((one.ends for one in result.layouts if one.ends and one.ends.end_day is None), None)
    if guessed:
        taken, other = ("included", "excluded") if guessed.inclusive_by else ("excluded", "included")
        remark = (
            f"{END_DAY_UNKNOWN}, so it was taken as {taken}. "
            f"If that is wrong, run: {offer('replay', delivery.delivery_id, '--end-day', other)}"
        )
        delivery.reason = " ".join(filter(None, (delivery.reason, remark)))


def accept_bundle(delivery: Delivery, members: int) -> None:
    delivery.status = DeliveryStatus.LOADED
    delivery.format = detection.ZIP
    delivery.rows_declared = None
    delivery.reason = f"A zip file of {members:,} file(s), each a delivery of its own."


def reject(delivery: Delivery, error: DeliveryError) -> None:
    delivery.status = DeliveryStatus.REJECTED
    delivery.reason = str(error)


def mark_duplicate(delivery: Delivery, original_id: str) -> None:
    delivery.status = DeliveryStatus.DUPLICATE
    delivery.reason = f"The same as delivery {original_id}."
