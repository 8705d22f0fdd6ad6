"""Takes the dates out of a file's name, so that each month's file names the same meter."""

import re
from collections.abc import Sequence

from meterlake.formats.layout import meter_from_name
from meterlake.formats.sheet import Sheet
from meterlake.formats.times import NAMED_MONTH

UNNAMED_METER = "meter"
"""The meter of a file whose name is only a date."""
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_CLOCK = r"(?:[T _-]?(?:[01]\d|2[0-3])(?:[-_.:h]?[0-5]\d){1,2}Z?)?"
_DATES = (
    rf"{_YEAR}(?P<mark>[-_.]?){_MONTH}(?P=mark){_DAY}{_CLOCK}",
    rf"{_DAY}[-_.]{_DAY}[-_.]{_YEAR}{_CLOCK}",
    rf"{_YEAR}年(?:\d\d?月(?:\d\d?日)?)?",
    rf"(?<![a-z]){NAMED_MONTH.replace('[-/., ]', '[-_., ]')}",
    rf"{_YEAR}[-_.]{_MONTH}",
    rf"(?P<year>{_YEAR})(?:[-_.]?(?:{_MONTH}|q[1-4]))?",
)
_DATE = re.compile(rf"(?i)[-_. ]*(?<!\d)(?:{'|'.join(_DATES)})(?!\d)")


def undated(name: str, sheets: Sequence[Sheet]) -> str:
    """Return the file `name` without the dates in it, for use as a meter's name.

    A number such as 2014 or 201403 could also be a room number. It counts as a date only if the first rows of `sheets`
    contain that year too.

    >>> undated("in/heat_2024-03-04_0915.csv", []), undated("20240304.xlsx", []), undated("Room 2014.csv", [])
    ('heat.csv', 'meter.csv', 'Room 2014.csv')
    """
    stem = meter_from_name(name)

    def without(found: re.Match[str]) -> str:
        cells = (cell for sheet in sheets for _, row in sheet.head for cell in row)
        year = found["year"] and re.compile(rf"(?<!\d){found['year']}[-/.年\d]|[-/. ]{found['year']}(?!\d)")
        return "" if not year or any(map(year.search, cells)) else found[0]

    rest = _DATE.sub(without, stem)
    return name if rest == stem else f"{rest.strip('-_. ') or UNNAMED_METER}.csv"
