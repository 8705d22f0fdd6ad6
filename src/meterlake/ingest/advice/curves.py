"""Finds day curves: groups of columns that are named by times of day, or numbered through a day."""

import re
from dataclasses import dataclass
from itertools import pairwise

from meterlake.core.clock import DAY, HOUR
from meterlake.formats import day_columns
from meterlake.ingest.advice import vocabulary as words
from meterlake.ingest.advice.findings import UnsettledError
from meterlake.ingest.advice.table import Column

PERIODS_IN_A_DAY = (24, 48, 96, 144, 288)
_FEWEST_CLOCKS = 4
_FEWEST_IN_DOUBT = 20
"""Fewer numbered columns than this are not taken for the hours of a day."""


@dataclass
class Curve:
    """One quantity's columns for a day."""

    columns: list[Column]
    name: str
    """What the headers say besides the time, such as kVArh."""
    is_numbered: bool
    period_length: int = 0
    """The length of a period, if the curve has extra columns for the day on which the clocks go back; else 0."""


def periods_in_a_day(last: int) -> int:
    """Return the periods in an ordinary day, if a day's last period is numbered `last`; 0 if no usual count fits.

    The day on which the clocks go back has an hour more.

    >>> periods_in_a_day(48), periods_in_a_day(50), periods_in_a_day(30)
    (48, 48, 0)
    """
    return next((count for count in PERIODS_IN_A_DAY if last in (count, count + count * HOUR // DAY)), 0)


def _number(column: Column) -> int:
    return int("".join(re.findall(r"\d", column.name))[:9])


def _families(columns: list[Column]) -> list[tuple[str, list[Column]]]:
    """Group the `columns` whose headers differ only in their digits. A repeated header begins another group."""
    found: dict[tuple[str, int], list[Column]] = {}
    uses: dict[str, int] = {}
    for column in (one for one in columns if re.search(r"\d", one.name)):
        uses[column.name] = uses.get(column.name, 0) + 1
        stem = re.sub(r"(?i)\d+(?:[:.h]\d\d)*(?: ?[ap]m\b)?", " ", column.name)
        found.setdefault((" ".join(re.findall(r"[^\W_]+", stem)), uses[column.name]), []).append(column)
    return [(stem, family) for (stem, _), family in found.items()]


def _curve(stem: str, family: list[Column], wide: str) -> Curve | None:
    if len(family) >= _FEWEST_CLOCKS and day_columns.clocks([column.name for column in family]):
        return Curve(family, stem, is_numbered=False)
    numbers = list(map(_number, family))
    if wide == "times" and len(family) > 1:
        return Curve(family, stem, is_numbered=True)
    if len(family) < _FEWEST_IN_DOUBT or stem in words.METER or numbers[0] > 1:
        return None
    if any(later <= earlier for earlier, later in pairwise(numbers)):
        return None
    count = numbers[-1] - numbers[0] + 1
    if not (usual := periods_in_a_day(count)):
        return None
    if count != len(family) or (count != usual and not numbers[0]):
        raise UnsettledError(
            f"Are {family[0].title} to {family[-1].title} the periods of a day, or meters? Give them as "
            f"--time COL --value {family[0].index + 1}..{family[-1].index + 1}, with --wide times or --wide meters."
        )
    return Curve(family, stem, is_numbered=True, period_length=DAY // usual if count != usual else 0)


def find(columns: list[Column], wide: str) -> list[Curve]:
    """Return the day curves among `columns`, the numeric columns beside a date. `wide` is the user's --wide."""
    if wide == "meters":
        return []
    found = [curve for stem, family in _families(columns) if (curve := _curve(stem, family, wide))]
    # A block of single digits beside a curve marks each period's quality.
    return [curve for curve in found if curve.name not in words.STATUS and curve.name not in words.MONEY]
