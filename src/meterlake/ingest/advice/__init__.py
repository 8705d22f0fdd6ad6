"""Advice for a file that has no mapping: a command that has been tried on it, or else a question.

`table` finds the header and profiles the columns. `search` builds a mapping from what `timing`, `labels`,
`candidates`, `values` and `statuses` find in them, has `trial` read the file with it, and has `agreement` and
`verification` test the result.
"""

from dataclasses import replace

from meterlake.config.mapping import Mapping
from meterlake.core.errors import DeliveryError
from meterlake.core.results import FileQuestion
from meterlake.formats.layout import plan
from meterlake.formats.sheet import Sheet
from meterlake.ingest.advice import statuses, timing, wording
from meterlake.ingest.advice import table as tables
from meterlake.ingest.advice.findings import NoReadingsError, Offer, UnsettledError
from meterlake.ingest.advice.search import Search
from meterlake.ingest.advice.table import Table
from meterlake.ingest.advice.trial import Setting

__all__ = ["Setting", "UnsettledError", "advise", "as_question", "described", "refitted"]

_CELLS_SHOWN = 3
_MOST_LAYOUTS = 8
"""The most groups of sheets, each with its own header, that are tried in one workbook."""


def advise(sheets: list[Sheet], given: Mapping, setting: Setting) -> tuple[Table, Offer | UnsettledError]:
    """Search for a mapping of `sheets`, and return the largest table of readings with its offer or question.

    `given` are the user's options. Sheets with the same header count as one table.
    """
    alike: dict[object, list[Table]] = {}
    for table in (tables.read(sheet, given) for sheet in sheets):
        alike.setdefault(tuple((column.index, column.name) for column in table.columns), []).append(table)
    outcomes = [(group, _search(group, sheets, given, setting)) for group in list(alike.values())[:_MOST_LAYOUTS]]
    timed = [(group, outcome) for group, outcome in outcomes if not isinstance(outcome, NoReadingsError)]
    group, outcome = max(timed or outcomes, key=lambda pair: sum(table.rows for table in pair[0]))
    others = [f'"{table.sheet.name}"' for other, _ in timed if other is not group for table in other]
    if others and isinstance(outcome, Offer):
        outcome.notes.append(f"For the readings in {', '.join(others)}, run the file again with --sheet NAME.")
    return group[0], outcome


def _search(group: list[Table], sheets: list[Sheet], given: Mapping, setting: Setting) -> Offer | UnsettledError:
    if len(group) == 1 and len(sheets) > 1:
        sheets, given = [group[0].sheet], replace(given, sheet=group[0].sheet.name)
    try:
        return Search(group[0], sheets, given, setting).offer()
    except UnsettledError as question:
        return question
    except DeliveryError as refusal:
        return UnsettledError(str(refusal))


def refitted(sheet: Sheet, mapping: Mapping, setting: Setting) -> Mapping:
    """Return the remembered `mapping`, adjusted to the footer and the status marks of this `sheet`.

    Raises UnsettledError if a mark is not understood.
    """
    try:
        layout = plan(sheet, mapping, setting.name, setting.zone)
        table = tables.read(sheet, mapping)
        times = timing.find(table, replace(mapping, date_order=layout.date_order))
    except (DeliveryError, UnsettledError):
        return mapping  # Either the load reports the fault, or the mapping reads what the advice cannot.
    if mapping.skip_footer:
        mapping = replace(mapping, skip_footer=timing.footer_rows(times, table))
    mapping = statuses.with_new_estimates(statuses.without_invalid(mapping, table, []), layout, table)
    return statuses.settled(mapping, layout, table, times)


def as_question(name: str, table: Table, outcome: Offer | UnsettledError) -> FileQuestion:
    """Return the `outcome` of `advise` for the file `name` as a `FileQuestion`, for a program or a form."""
    columns = {column.reference: column.examples[:_CELLS_SHOWN] for column in table.columns}
    if isinstance(outcome, Offer):
        return FileQuestion(name, "\n".join(outcome.notes), outcome.mapping.settings(), columns)
    return FileQuestion(name, str(outcome), None, columns)


def described(table: Table, outcome: Offer | UnsettledError, names_sheet: bool, command: str) -> str:
    """Return the `outcome` of `advise` as text. An offer ends in a line that can be run: `command` with options."""
    lines = [wording.found(table, names_sheet)]
    if isinstance(outcome, Offer):
        return "\n".join(lines + wording.offered(outcome, command))
    lines.append(str(outcome))
    if isinstance(outcome, NoReadingsError):
        lines.append("If its rows are not readings, add --table NAME to load them as they are.")
    return "\n".join(lines)
