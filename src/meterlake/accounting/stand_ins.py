"""Lets one area stand in for all that are like it, so that a hundred thousand areas compile as quickly as a few.

Areas are alike if their members are of the same kinds. The stand-in's value is put between marks, which the compiler
carries along as part of its names. Each record that has a mark is then copied for every area that it stands for.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from meterlake.accounting.definitions import PLACEHOLDER, Definition
from meterlake.accounting.names import Subject
from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.errors import RegistryError
from meterlake.formats.header import narrow
from meterlake.models.session import Session
from meterlake.storage import tables
from meterlake.storage.schema import Table
from meterlake.storage.views.catalog import identifier

Values = tuple[str, ...]
"""A value for each column that a row has in braces."""

_MARKED = re.compile("\x02(\\d+)\\.\\d+ ([^\x03]*)\x03")
"""Has the stand-in's number, the column's place, and the value. No id and no value has a control character."""
_WITH_MARKS = tables.FORMULAS, tables.NAMED_TERMS, tables.ACCOUNTS


def plain(text: str) -> str:
    """Without the marks."""
    return _MARKED.sub(r"\2", text)


@contextmanager
def plain_errors() -> Iterator[None]:
    """An error about a stand-in names the area that it is."""
    try:
        yield
    except RegistryError as error:
        raise RegistryError(plain(error.cause), error.place, plain(error.remedy)) from error


def _is_copyable(row: Definition, columns: set[str]) -> bool:
    """Whether nothing about the row depends on how many there are of it, and no name can mean it without its value."""
    named_by = row.subject.sign if row.subject.layer == "objectdata" else row.subject.part
    is_shared = row.subject.layer == "tenantdata" or row.ratio is not None or row.share_by or row.tariff
    return not is_shared and columns <= {name.lower() for name in PLACEHOLDER.findall(named_by)}


def _found_in(text: str, values: set[str]) -> set[str]:
    """Those of the values that are part of the text.

    >>> sorted(_found_in("A12.sold + B", {"A1", "A12", "A2"}))
    ['A1', 'A12']
    """
    parts = (text[at : at + length] for length in set(map(len, values)) for at in range(len(text) - length + 1))
    return values.intersection(parts)


def _refuse_repeats(connection: duckdb.DuckDBPyConnection, formulas: pa.Table, row: Definition) -> None:
    """The compiler has not seen the copies, two of which may have come to the same signs."""
    connection.register("records", formulas)
    repeated = connection.execute(f"""
        SELECT layer, building, sign, part FROM records
        QUALIFY coalesce(time_begin, {NEVER}) < lag(coalesce(time_end, {FOREVER}))
            OVER (PARTITION BY layer, building, sign, part ORDER BY time_begin NULLS FIRST)
        ORDER BY ALL LIMIT 1""").fetchone()
    if repeated:
        cause = f"Two rows apply to {Subject(*repeated)} at once, when their braces are filled in"
        raise row.error(cause, "Give the rows signs that no value can make alike.")


class StandIns:
    def __init__(self, rows: Sequence[Definition], other_words: Iterable[str] | None) -> None:
        """A value that these rows or words spell out is compiled by itself. Without `other_words`, every value is."""
        texts = (text for row in rows for text in (*row.subject[2:], row.parent, row.formula, row.share_by))
        self._spelled = None if other_words is None else narrow("\n".join({*texts, *other_words}))
        self._templates = [row for row in rows if row.each]
        self._marks: list[Values] = []
        self._copies: list[list[Values]] = []

    def _own_columns(self, each: tuple[str, ...]) -> set[str]:
        """The columns that tell apart only the rows with these in braces, if those rows can be copied."""
        others = {column for row in self._templates if row.each != each for column in row.each}
        columns = set(each) - others - {"building"}
        return columns if all(_is_copyable(row, columns) for row in self._templates if row.each == each) else set()

    def choose(self, each: tuple[str, ...], likeness: Mapping[Values, object]) -> dict[Values, Values | None]:
        """Of values that have the same `likeness`, the first is given with marks, and the others are given None."""
        columns = self._own_columns(each)
        if self._spelled is None or not columns:
            return {}
        free = [place for place, column in enumerate(each) if column in columns]
        spelled = _found_in(self._spelled, {values[place] for values in likeness for place in free})
        alike = defaultdict(list)
        for values, like in sorted(likeness.items()):
            if spelled.isdisjoint(values[place] for place in free):
                alike[like, *(value for place, value in enumerate(values) if place not in free)].append(values)
        chosen: dict[Values, Values | None] = {}
        for copies in (copies for copies in alike.values() if len(copies) > 1):
            number = len(self._marks)
            marks = tuple(f"\x02{number}.{at} {one}\x03" if at in free else one for at, one in enumerate(copies[0]))
            self._marks.append(marks)
            self._copies.append(copies)
            chosen |= dict.fromkeys(copies) | {copies[0]: marks}
        return chosen

    def count(self, subject: Subject) -> int:
        """How many subjects this one stands for."""
        found = _MARKED.search(subject.sign + subject.part)
        return len(self._copies[int(found[1])]) if found else 1

    def copy(self, session: Session, compiled: dict[Table, pa.Table]) -> dict[Table, pa.Table]:
        """Each table's records, with those of a stand-in once for each value that it stands for."""
        if not self._marks:
            return compiled
        copies = pa.table(
            {
                "_number": [number for number, own in enumerate(self._copies) for _ in own],
                "_values": [values for own in self._copies for values in own],
            }
        )
        marks = pa.table({"_number": range(len(self._marks)), "_marks": self._marks})
        session.connection.register("copies", copies)
        session.connection.register("marks", marks)
        copied = {table: self._copied(session.connection, compiled[table]) for table in _WITH_MARKS}
        _refuse_repeats(session.connection, copied[tables.FORMULAS], self._templates[0])
        return compiled | copied

    def _copied(self, connection: duckdb.DuckDBPyConnection, records: pa.Table) -> pa.Table:
        texts = [identifier(field.name) for field in records.schema if field.type == pa.string()]

        def filled(cell: str) -> str:
            for at in range(1, max(map(len, self._marks)) + 1):
                cell = f"replace({cell}, coalesce(_marks[{at}], ''), coalesce(_values[{at}], ''))"
            return cell

        connection.register("records", records.append_column("_order", pa.arange(0, len(records))))
        return connection.sql(f"""
            SELECT record.* EXCLUDE (_order, _number) REPLACE ({", ".join(f"{filled(one)} AS {one}" for one in texts)})
            FROM (
                SELECT *, try_cast(regexp_extract(concat({", ".join(texts)}), '\\x02(\\d+)', 1) AS BIGINT) AS _number
                FROM records
            ) AS record
            LEFT JOIN marks USING (_number)
            LEFT JOIN copies USING (_number)
            ORDER BY _order, _values""").to_arrow_table()
