"""Makes the errors that refuse a file for lack of options, and suggest which. `advice` is imported only then."""

from dataclasses import replace

from meterlake.config.mapping import Mapping
from meterlake.core.errors import DeliveryError
from meterlake.core.results import FileQuestion
from meterlake.formats import detection
from meterlake.formats.layout import NoMappingError, plan
from meterlake.formats.sheet import Sheet
from meterlake.ingest.arrivals import file_names
from meterlake.ingest.arrivals.identify import Incoming

_START_BYTES = 64 * 1024


class QuestionError(DeliveryError):
    """Nothing is wrong with the file, but it takes options to read it."""

    question: FileQuestion | None = None
    """The question in structured form; set only if `advice` has examined the file's columns."""


def about_columns(
    incoming: Incoming, sheets: list[Sheet], cause: str, zone: str, given: Mapping | None = None
) -> QuestionError:
    """Return the error that refuses `incoming` for `cause`, with advice on the options that would read `sheets`."""
    from meterlake.ingest import advice

    setting = advice.Setting(file_names.undated(incoming.arrival.name, sheets), zone, incoming.delivery.received_at)
    table, outcome = advice.advise(sheets, given or incoming.arrival.mapping, setting)
    error = QuestionError(cause, "", advice.described(table, outcome, len(sheets) > 1, incoming.command))
    error.question = advice.as_question(incoming.arrival.name, table, outcome)
    return error


def refitted(incoming: Incoming, sheets: list[Sheet], mapping: Mapping, zone: str) -> Mapping:
    """Return the remembered `mapping`, adjusted to this file's `sheets`.

    Raises QuestionError if the file has marks that are not understood.
    """
    from meterlake.ingest import advice

    setting = advice.Setting(file_names.undated(incoming.arrival.name, sheets), zone, incoming.delivery.received_at)
    try:
        return advice.refitted(sheets[0], mapping, setting) if len(sheets) == 1 else mapping
    except advice.UnsettledError as question:
        raise QuestionError("It has a known layout, but marks that are not understood", "", str(question)) from None


def about_encoding(incoming: Incoming, error: DeliveryError, scratch: detection.Scratch, zone: str) -> DeliveryError:
    """Return the error to raise for a file that failed to decode with `error`.

    If the file came with no mapping and needs one, that is advice based on its likely encoding. Otherwise it is `error`
    itself.
    """
    from meterlake.ingest.advice import encodings

    mapping, name = incoming.arrival.mapping, incoming.arrival.name
    if mapping.time or mapping.table or mapping.encoding:
        return error
    with incoming.path.open("rb") as file:
        given = replace(mapping, encoding=encodings.likely(file.read(_START_BYTES)))
    try:
        sheets = detection.open_sheets(incoming.path, name, given, scratch) if given.encoding else None
        if sheets and sheets[0].head:
            try:
                plan(sheets[0], given, name, zone)
            except NoMappingError:
                return about_columns(
                    incoming, sheets, f"{error.cause}, so it was read as {given.encoding}", zone, given
                )
    except DeliveryError:
        return error
    return error
