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
"""Of a workbook with more kinds of sheet, the later ones are not tried."""


def advise(sheets: list[Sheet], given: Mapping, setting: Setting) -> tuple[Table, Offer | UnsettledError]:
    """For the table with the most readings. Sheets with the same header count as one table."""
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
    """A remembered mapping, fitted to what differs from file to file: the footer, and the marks in a status column.

    Raises UnsettledError if a mark is not understood.
    """
    try:
        layout = plan(sheet, mapping, setting.name, setting.zone)
        table = tables.read(sheet, mapping)
        times = timing.find(table, replace(mapping, date_order=layout.date_order))
    except (DeliveryError, UnsettledError):
        return mapping  # The load says what is wrong, or else the mapping reads what the advice cannot.
    if mapping.skip_footer:
        mapping = replace(mapping, skip_footer=timing.footer_rows(times, table))
    mapping = statuses.with_new_estimates(statuses.without_invalid(mapping, table, []), layout, table)
    return statuses.settled(mapping, layout, table, times)


def as_question(name: str, table: Table, outcome: Offer | UnsettledError) -> FileQuestion:
    """What `advise` found, for a program or a form."""
    columns = {column.reference: column.examples[:_CELLS_SHOWN] for column in table.columns}
    if isinstance(outcome, Offer):
        return FileQuestion(name, "\n".join(outcome.notes), outcome.mapping.settings(), columns)
    return FileQuestion(name, str(outcome), None, columns)


def described(table: Table, outcome: Offer | UnsettledError, names_sheet: bool, command: str) -> str:
    """What `advise` found, in words. Only an offer ends in a line that can be run: `command` with options."""
    lines = [wording.found(table, names_sheet)]
    if isinstance(outcome, Offer):
        return "\n".join(lines + wording.offered(outcome, command))
    lines.append(str(outcome))
    if isinstance(outcome, NoReadingsError):
        lines.append("If its rows are not readings, add --table NAME to load them as they are.")
    return "\n".join(lines)
