"""Applies a mapping to a sheet: which cells hold what, and how its dates and numbers are spelled."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from meterlake.config import options
from meterlake.config.mapping import DEFAULT_BUILDING, SHEET_NAME, Mapping
from meterlake.core.clock import SECOND
from meterlake.core.data_types import DATA_TYPES
from meterlake.core.errors import DeliveryError
from meterlake.core.reading_rules import CURRENT_RULES, ReadingRules
from meterlake.formats import day_columns, efile, interval_ends, left_out, limits, months, numbers, times
from meterlake.formats import header as headers
from meterlake.formats.header import Header, MisfitError, tidy_id
from meterlake.formats.sheet import Block, Loader, Sheet, distinct, from_lines

STANDARD = ("meter", "funcid", "receivetime", "data", "building", "area", "description", "data_flag")
EXCHANGE = ("ID", "TYPE", "TIME", "CONTENT", "building", "AREA", "DESC", "data_flag")
_REQUIRED = 4
PROJECT = "projectId"
"""What IoT platforms call the building."""

Part = int | str
"""A column's position, or a text that holds for every row."""


class NoMappingError(MisfitError):
    """The sheet has neither the standard columns nor a mapping."""


@dataclass(frozen=True)
class Series:
    """One column of values."""

    column: int
    meter: Part
    funcid: Part
    offset: int = 0
    """Added to the row's time, where each column is a time of day."""
    type: str = ""
    unit: str = ""
    quality: int | None = None
    style: numbers.Style = field(default_factory=numbers.Style)


@dataclass(frozen=True)
class Layout:
    first_line: int
    width: int
    time: tuple[int, ...]
    series: tuple[Series, ...]
    building: Part
    zone: str
    mapping: Mapping
    area: int | None = None
    description: int | None = None
    where: tuple[tuple[int, str, bool], ...] = ()
    """Column, text, and whether they must be equal."""
    date_order: str = ""
    epochs: bool = True
    midnight_may_end_day: bool = False
    units: dict[str, str] = field(default_factory=dict)
    meter_suffix: tuple[Part, ...] = ()
    funcid_suffix: tuple[Part, ...] = ()
    names: tuple[str, ...] = ()
    """The header's cells."""
    ends: interval_ends.Ends | None = None
    interval_seconds: int = 0
    issued: int | None = None
    monthly: bool = False
    """Whether each time is a year and a month, and so gives an amount its length."""
    period: int | None = None
    """The column that numbers the periods of a day."""
    period_length: int = 0
    """Set if periods are numbered, in that column or in the headers."""
    unit_column: int | None = None
    multiplier_column: int | None = None
    rules: ReadingRules = CURRENT_RULES
    """The rules of the delivery that the sheet belongs to."""
    headers_are_ends: bool = False
    """Whether the columns are times of day up to 24:00, and no --stamp says what they name."""
    left_out: tuple[int, ...] = ()
    """The columns with data that it does not read, other than those of --ignore."""
    ignored: frozenset[int] = frozenset()

    @cached_property
    def _series_by_funcid(self) -> dict[str, Series]:
        return {self.mapping.funcid_prefix + one.funcid: one for one in self.series if isinstance(one.funcid, str)}

    @cached_property
    def _funcid_types(self) -> dict[str, tuple[str, str]]:
        return self.mapping.funcid_types

    def series_of(self, funcid: str) -> Series:
        """The value column that gives a point its type and unit, with what --funcid-type says in place of its own."""
        return self.typed(self._series_by_funcid.get(funcid, self.series[0]), funcid)

    def typed(self, series: Series, funcid: str) -> Series:
        """The series with the type and unit that --funcid-type gives to this funcid, if it does."""
        if stated := self._funcid_types.get(funcid):
            return replace(series, type=stated[0], unit=stated[1] or series.unit)
        return series

    @property
    def used(self) -> set[int]:
        """Every column that it reads."""
        parts = {*self.id_parts, *self.time, *(self.ends.columns if self.ends else ())}
        parts |= {column for column, *_ in self.where} | {series.column for series in self.series}
        optional = (self.area, self.description, self.issued, self.period, self.unit_column, self.multiplier_column)
        qualities = (series.quality for series in self.series)
        return {part for part in (*parts, *optional, *qualities) if isinstance(part, int)}

    @property
    def id_parts(self) -> set[Part]:
        """All that a row's point is named from."""
        ids = {part for series in self.series for part in (series.meter, series.funcid)}
        return ids | {self.building, *self.meter_suffix, *self.funcid_suffix}

    def time_cells(self, block: Block) -> tuple[list[pa.Array], list[pa.Array]]:
        """The columns that give each row's time, and those that give its end, if it has one."""
        if self.ends:
            return self.ends.cells(block.columns, self.time)
        return [block.columns[at] for at in self.time], []

    def blocks(self, sheet: Sheet) -> Iterator[Loader]:
        ids = {*self.id_parts, self.area, self.description, self.period, self.unit_column}
        varied = set(range(self.width)) - ids - ({0} if sheet.format == "efile" else set())
        sheet = sheet.with_values_in({series.column for series in self.series})
        return sheet.blocks(self.first_line, self.width, frozenset(varied - set(self.time)))


def meter_from_name(name: str) -> str:
    """
    >>> meter_from_name("exports/Hall 2.csv.gz")
    'Hall 2'
    """
    return PurePosixPath(re.sub(r"(?i)\.gz$", "", name)).stem.strip()


def _project_column(header: Header) -> int | None:
    """The platform's own tables head it 项目id(projectId)."""
    spellings = map(headers.fold, (PROJECT, "项目id", f"项目id({PROJECT})"))
    return next((column for column in map(header.find, spellings) if column is not None), None)


def _standard(sheet: Sheet, rules: ReadingRules) -> tuple[Header, dict[str, int | None]]:
    for names in (STANDARD, EXCHANGE):
        header = headers.with_names(sheet.head, names[:_REQUIRED])
        if header and all(header.find(name) is not None for name in names[:_REQUIRED]):
            found = dict(zip(STANDARD, map(header.find, names), strict=True))
            if found["building"] is None and rules.reads_project_column:
                found["building"] = _project_column(header)
            return header, found
    cause = "It does not have the columns building, meter, funcid, receivetime and data"
    raise NoMappingError(cause, "", "Say where its times and values are with --time COL --value COL.")


def _value_columns(
    header: Header, spec: str, mapping: Mapping, taken: Collection[object], keep_totals: bool
) -> list[tuple[int, str, str, str]]:
    """Column, funcid (empty if not given), type and unit for one --value. A range passes over the `taken`."""
    reference, named = spec, ""
    if header.find(spec) is None and "=" in spec:
        reference, named = spec.rsplit("=", 1)
    funcid, kind, unit = (part.strip() for part in [*named.split(":", 2), "", ""][:3])
    try:
        kind = options.one_of(*DATA_TYPES)(kind) if kind else mapping.type
    except ValueError as problem:
        raise DeliveryError(f"The type {problem}", f"--value {spec}", "Write COL=FUNCID:TYPE:UNIT.") from problem
    columns = header.columns(reference)
    if len(columns) > 1:
        columns = [at for at in columns if at not in taken]
        columns = columns if keep_totals else day_columns.without_summaries(columns, header.names, mapping)
    return [(column, tidy_id(funcid), kind, unit or mapping.unit) for column in columns]


def _column_names(header: Header, columns: list[int]) -> dict[int, str]:
    """The id that each value column's header gives. One that repeats among them gets its column's number."""
    titles = {column: tidy_id(" ".join(header.names[column].split())) for column in columns}
    uses = Counter(titles.values())
    return {at: f"{title}_{at + 1}" if title and uses[title] > 1 else title for at, title in titles.items()}


def _scale_columns(header: Header, mapping: Mapping) -> tuple[int | None, int | None]:
    """The columns with each row's unit and multiplier."""
    unit = header.column(mapping.unit_column) if mapping.unit_column else None
    return unit, header.column(mapping.multiplier) if isinstance(mapping.multiplier, str) else None


def _period_column(header: Header, mapping: Mapping) -> int | None:
    return header.column(mapping.period) if mapping.period and not mapping.has_period_columns else None


def _period_length(series: list[Series], mapping: Mapping) -> int:
    if mapping.has_period_columns:
        return day_columns.period_length(len({item.offset for item in series}), mapping)
    return (mapping.period_length or 0) * SECOND


def _mapped(
    sheet: Sheet, mapping: Mapping, name: str, keep_totals: bool
) -> tuple[Header, tuple[int, ...], list[Series]]:
    references = [
        *mapping.time,
        *mapping.time_end,
        *mapping.value_columns,
        mapping.meter,
        mapping.funcid,
        mapping.quality,
    ]
    named = [text for text in references if text and not re.fullmatch(r"(column)?\d+(\.\.(column)?\d*)?(=.*)?", text)]
    time_column = int(mapping.time[0]) - 1 if mapping.time[0].isdecimal() else None
    header = headers.of(sheet, named, time_column)
    time = tuple(map(header.column, mapping.time))
    meter: Part = header.column(mapping.meter) if mapping.meter else tidy_id(mapping.meter_id or meter_from_name(name))
    funcid = header.column(mapping.funcid) if mapping.funcid else None
    id_columns = [*mapping.time_end, *mapping.meter_suffix, *mapping.funcid_suffix, mapping.building_column]
    not_values = (*time, meter, funcid, *map(header.find, id_columns))
    taken = {*not_values, *_scale_columns(header, mapping), _period_column(header, mapping)}
    groups = [_value_columns(header, spec, mapping, taken, keep_totals) for spec in mapping.value_columns]
    if not all(groups):
        raise DeliveryError("--value names only columns that other options use", "", "Name the columns with values.")
    named_by_header = [item[0] for found in groups for item in found if mapping.wide == "meters" or not item[1]]
    titles = _column_names(header, named_by_header)
    series = []
    for found in groups:
        offsets = day_columns.offsets([header.names[item[0]] for item in found], mapping)
        for index, (column, given, kind, unit) in enumerate(found):
            title = titles.get(column, "")
            alone = len(found) == len(groups) == 1
            column_name = title or f"column{column + 1}"
            default_funcid = "value" if offsets or mapping.wide or (alone and not title) else column_name
            column_meter = column_name if mapping.wide == "meters" else meter
            column_funcid = given or (default_funcid if funcid is None else funcid)
            series.append(Series(column, column_meter, column_funcid, offsets[index] if offsets else 0, kind, unit))
    for (_, part, _), uses in Counter((item.meter, item.funcid, item.offset) for item in series).items():
        if uses > 1:
            cause = f'{uses} value columns would all fill the funcid "{part}"'
            raise DeliveryError(cause, f"line {header.line}", "Give each its own name: --value COL=FUNCID.")
    return header, time, series


def _with_quality(series: list[Series], columns: Sequence[int | None]) -> list[Series]:
    """One column for all values, or one for each. Of any other number, each value takes the next on its right."""
    if len(columns) not in (1, len(series)):
        after = [[at for at in columns if at is not None and at > item.column] for item in series]
        if all(after):
            return [replace(item, quality=min(found)) for item, found in zip(series, after, strict=True)]
        cause = f"--quality names {len(columns)} columns for {len(series)} value columns"
        raise DeliveryError(cause, "", "Name one for all of them, or one after each group of them.")
    return [replace(item, quality=columns[index % len(columns)]) for index, item in enumerate(series)]


def _suffix(references: Sequence[str], header: Header, sheet: Sheet) -> tuple[Part, ...]:
    return tuple(
        tidy_id(sheet.name) if reference == SHEET_NAME else header.column(reference) for reference in references
    )


def plan(
    sheet: Sheet,
    mapping: Mapping,
    name: str,
    zone: str,
    efile_name: efile.Name | None = None,
    *,
    rules: ReadingRules = CURRENT_RULES,
) -> Layout:
    """Work out which cells of a sheet hold what.

    `name` is the file's name, and `efile_name` holds the fields of that name if it is an E-file's. `zone` is the
    project's time zone.
    """
    if sheet.defaults and not mapping.time:
        mapping = Mapping.given(sheet.defaults | mapping.settings())
    mapping = replace(mapping, funcid_prefix=tidy_id(mapping.funcid_prefix))
    building: Part = tidy_id(mapping.building) or (efile_name.province if efile_name else DEFAULT_BUILDING)
    if mapping.time:
        header, time, series = _mapped(sheet, mapping, name, keep_totals=not rules.skips_total_columns)
        found: dict[str, int | None] = {}
    else:
        header, found = _standard(sheet, rules)
        meter, funcid, when, value = (found[column] or 0 for column in STANDARD[:_REQUIRED])
        time, series = (when,), [Series(value, meter, funcid, 0, mapping.type, mapping.unit)]
        building = building if mapping.building or found["building"] is None else found["building"]
    if mapping.building_column:
        building = header.column(mapping.building_column)
    series = _with_quality(series, header.columns(mapping.quality) if mapping.quality else [found.get("data_flag")])
    if sheet.format == "efile" and not efile_name and not (mapping.building or mapping.building_column):
        remedy = "Name it like LN-20240304-20240305000100-PIAS-5000-01.txt, or give --building to load it unchecked."
        raise DeliveryError("Its name does not give an E-file's province and row count", "", remedy)
    if len(header.names) > limits.COLUMNS:
        raise limits.refuse("Its number of columns", limits.COLUMNS)
    first = 1 if sheet.named else headers.first_data_line(sheet.head, header, time[0], [item.column for item in series])
    widths = Counter(len(cells) for line, cells in sheet.head if line >= first).most_common(1)
    width = len(header.names)
    if widths and all(headers.filled_width(cells) <= width for line, cells in sheet.head if line >= first):
        width = max(widths[0][0], headers.filled_width(header.names), *(item.column + 1 for item in series))
    conditions = mapping.conditions
    unit_column, multiplier_column = _scale_columns(header, mapping)
    day_headers = [header.names[item.column] for item in series if item.offset or item is series[0]]
    layout = Layout(
        first,
        width,
        time,
        tuple(series),
        building,
        mapping.timezone or (efile.ZONE if efile_name or sheet.format == "efile" else zone),
        mapping,
        found.get("area"),
        found.get("description"),
        tuple((header.column(column), text.strip(), sign == "=") for column, sign, text in conditions),
        mapping.date_order,
        epochs=sheet.format != "efile",
        midnight_may_end_day=mapping.stamp == "end" and not any(item.offset for item in series),
        units=sheet.units,
        meter_suffix=_suffix(mapping.meter_suffix, header, sheet),
        funcid_suffix=_suffix(mapping.funcid_suffix, header, sheet),
        names=tuple(header.names),
        period=_period_column(header, mapping),
        period_length=_period_length(series, mapping),
        unit_column=unit_column,
        multiplier_column=multiplier_column,
        rules=rules,
        headers_are_ends=not mapping.stamp and day_columns.are_end_stamps(day_headers),
    )
    if sheet.format == "efile":
        return _with_left_out(layout, sheet, header)
    layout = replace(
        layout,
        interval_seconds=sheet.interval_seconds,
        issued=header.find(sheet.issued_column) if sheet.issued_column else None,
    )
    layout = _with_left_out(_with_ends(layout, sheet, header), sheet, header)
    return _settle_ends(_settle_spelling(layout, sheet), sheet)


def _with_left_out(layout: Layout, sheet: Sheet, header: Header) -> Layout:
    if sheet.defaults or sheet.format == "messages":
        return layout  # the format's reader made these columns, and the file has none
    ignored = frozenset(column for reference in layout.mapping.ignore for column in header.columns(reference))
    known = layout.used | ignored
    unused = (column for column in range(sheet.format == "efile", layout.width) if column not in known)
    return replace(layout, ignored=ignored, left_out=left_out.with_data(sheet, layout.first_line, layout.names, unused))


def left_out_remark(layouts: Sequence[Layout]) -> str:
    """A sentence that names the columns with data that were not read. It is empty if there are none."""
    lists = dict.fromkeys(left_out.listed(one.left_out, one.names) for one in layouts if one.left_out)
    return f"Columns left out: {'; '.join(lists)}." if lists else ""


def _with_ends(layout: Layout, sheet: Sheet, header: Header) -> Layout:
    columns, at = tuple(map(header.column, layout.mapping.time_end)), layout.time[-1]
    time_cells = [cells[at] for line, cells in sheet.head if line >= layout.first_line and at < len(cells)]
    if layout.period_length or any(series.offset for series in layout.series):
        if columns:
            cause = "--time-end gives each row one end, but its times come from numbered periods or from the headers"
            raise DeliveryError(cause, "", "Leave out --time-end.")
    elif columns or interval_ends.holds_periods(time_cells):
        return replace(layout, ends=interval_ends.Ends(columns), midnight_may_end_day=False)
    elif layout.mapping.time and layout.mapping.stamp != "end":
        rows = [cells for line, cells in sheet.head if line >= layout.first_line and max(layout.time) < len(cells)]
        parts = times.with_months_joined([pa.array([cells[at] for cells in rows], pa.string()) for at in layout.time])
        return replace(layout, monthly=len(parts) == 1 and months.are_months(parts[0].to_pylist()))
    return layout


def _settle_ends(layout: Layout, sheet: Sheet) -> Layout:
    """Find from the first block whether the ends are inclusive. Those of a standard format are exact."""
    if not layout.ends or "time_end" in sheet.defaults:
        if layout.mapping.end_day:
            cause = "--end-day is for rows that end on a date, but no such end is read"
            raise DeliveryError(cause, "", "Give the column with the ends as --time-end, or leave out --end-day.")
        return layout
    if not (load := next(layout.blocks(sheet), None)):
        return layout
    block = load()
    if not len(block.lines):
        return layout
    start_cells, end_cells = layout.time_cells(block)
    starts, index = times.read_columns(start_cells, layout.date_order, layout.epochs)
    starts = starts.take(index)
    ends = interval_ends.read(starts, end_cells, layout.date_order, layout.epochs)
    ids = [distinct(block.columns[part])[1] for part in layout.id_parts if isinstance(part, int)]
    point = np.unique(np.column_stack([np.zeros_like(index), *ids]), axis=0, return_inverse=True)[1].ravel()
    settled = interval_ends.settled(layout.ends, point, starts.value, ends.value, layout.mapping.end_day)
    return replace(layout, ends=settled)


def _settle_spelling(layout: Layout, sheet: Sheet) -> Layout:
    """Read on until the date order and the decimal mark are known, or refuse the file as ambiguous."""
    head = from_lines([row for row in sheet.head if row[0] >= layout.first_line], layout.width)
    rest: Iterator[Block] = (load() for load in layout.blocks(sheet))
    columns = sorted({series.column for series in layout.series})
    if layout.multiplier_column is not None:
        columns.append(layout.multiplier_column)
    units = {column: numbers.unit_of(head.columns[column]) for column in columns}
    order: str | None = layout.date_order or None
    decimal = layout.mapping.decimal
    dates: set[str] = set()
    votes: Counter[str] = Counter()
    ambiguous: dict[str, str] = {}
    for block in chain([head], () if sheet.head_is_all else rest):
        if order is None:
            starts, ends = layout.time_cells(block)
            dates = dates.union(*map(times.unordered_dates, (starts[0], *ends[:1])))
            if not dates:
                order = ""
            elif len(dates) > 1:
                order = times.settle_order(dates)
        for column in () if decimal else columns:
            found, examples = numbers.decimal_evidence(block.columns[column], units[column])
            votes += found
            ambiguous = examples | ambiguous
        decimal = decimal or (votes.most_common(1)[0][0] if votes else "")
        typed = all(block.columns[column].type != pa.string() for column in columns)
        if order is not None and (decimal or typed):
            break
    if (order := times.settle_order(dates) if order is None else order) is None:
        cause = f"A date such as {min(dates)} could be day-first or month-first, and no row shows which"
        raise DeliveryError(cause, f"column {layout.time[0] + 1}", "Give --date-order dmy, mdy or ymd.")
    if not decimal and (unsure := [text for mark, text in ambiguous.items() if mark != sheet.decimal]):
        cause = f"In a number such as {unsure[0]} the mark could be decimal or thousands, and no row shows which"
        raise DeliveryError(cause, "", "Give --decimal . or --decimal , for the decimal mark.")
    styled = (replace(item, style=numbers.Style(decimal or ".", units[item.column])) for item in layout.series)
    return replace(layout, date_order=order, series=tuple(styled))
