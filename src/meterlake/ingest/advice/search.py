"""Builds a mapping for one table step by step, trying it on the rows after each."""

import shlex
from dataclasses import replace
from itertools import groupby

import numpy as np

from meterlake.config.mapping import SHEET_NAME, Mapping
from meterlake.core.clock import DAY, HOUR
from meterlake.core.data_types import USAGE_REGISTERS, WITH_USAGE, DataType
from meterlake.formats import left_out
from meterlake.formats.day_columns import is_total
from meterlake.formats.layout import Layout
from meterlake.formats.reasons import Reason
from meterlake.formats.sheet import Sheet
from meterlake.ingest.advice import (
    agreement,
    behaviour,
    candidates,
    labels,
    restated,
    statuses,
    timing,
    trial,
    values,
    verification,
)
from meterlake.ingest.advice import vocabulary as words
from meterlake.ingest.advice.findings import Offer, UnsettledError
from meterlake.ingest.advice.table import Table
from meterlake.ingest.advice.trial import Point, Setting, Trial
from meterlake.ingest.advice.values import Value
from meterlake.ingest.files.collisions import FEW_CORRECTIONS

_FEWEST_METERS = 20
"""From this many columns of one type and unit, each is taken for a meter. No meter has so many quantities."""
_QUANTITIES = (words.LEVEL, words.POWER, words.USAGE)
_TYPES = (
    "Add --type Interval for usage in each row's interval, --type Acc for a rising register, "
    "--type Net for one that also runs backward, --type Resetting for a counter that starts again from zero, "
    "or --type Inst for a level; and its --unit."
)


def _type(point: Point, value: Value) -> DataType | None:
    return value.kinds[point.funcid][0] if point.funcid in value.kinds else value.type


class Search:
    """The search for a mapping that reads `table`. Call `offer` for the result.

    `sheets` are all the sheets that the mapping would be applied to, and `given` are the user's options.
    """

    def __init__(self, table: Table, sheets: list[Sheet], given: Mapping, setting: Setting) -> None:
        self.table = table
        self.sheets = sheets
        self.setting = setting
        self.notes: list[str] = []
        self._had_registers = self._has_total = False
        self.timing = timing.find(table, given)
        self.labels = labels.find(table, self.timing, given)
        self.values = candidates.find(table, self.timing, self.labels, self.notes)
        mapping = labels.with_labels(timing.with_times(given, self.timing, table), self.labels, table)
        # The first trials read no ends, so --end-day is held back until the last.
        self._given_end_day = given.end_day
        self.mapping = replace(mapping, decimal=given.decimal or values.decimal_mark(table, self.values), end_day="")

    def offer(self) -> Offer:
        """Complete the mapping, test it, and return it. Raises UnsettledError if the file leaves something open."""
        labels.check_summaries(self.labels, self.table, self.timing, but_last=True)
        if self.table.sheet.format == "csv":
            candidates.check_one_table(self.values, self.timing)
        self._skip_footer()
        self.mapping = statuses.without_invalid(self.mapping, self.table, self.notes)
        end_stamp = "" if self.mapping.stamp else timing.why_stamped_at_end(self.timing)
        stamp = self.mapping.stamp
        self.mapping = replace(self.mapping, stamp="end" if end_stamp else stamp)
        self._find_types()
        self._leave_out(values.constants(self.values), "the same in every row")
        self._compare_columns()
        self._drop_unsettled()
        self._find_multiplier()
        self.mapping = restated.without_rows(self.mapping, self.values, self.labels.splits, self.notes)
        # The columns that showed the decimal mark may have been left out.
        self.mapping = replace(
            self.mapping, decimal=self.mapping.decimal or values.decimal_mark(self.table, self.values)
        )
        if any(value.type == DataType.INTERVAL for value in self.values):
            if end_stamp == timing.UNSURE:
                raise UnsettledError(
                    f"Is a row's usage that after its time, such as {self.timing.start.columns[-1].examples[0]}, "
                    "or that up to it? Add --stamp start or --stamp end."
                )
            self.notes += [f"Times name the end of their interval: {end_stamp}."] if end_stamp else []
            if self.timing.end and (self._given_end_day or timing.needs_end(self.timing)) and not self.mapping.time_end:
                self.mapping = replace(self.mapping, time_end=self.timing.end.references)
        elif self.timing.end and any(value.type in USAGE_REGISTERS for value in self.values):
            # The stamp makes 00:00 the end of a date that start and end share.
            self.mapping = replace(self.mapping, time=self.timing.end.references, stamp="end")
            self.notes.append("A register's reading is taken to be that at the end of its row's period.")
        elif not self.timing.curve:
            self.mapping = replace(self.mapping, stamp=stamp)
        self.mapping = replace(self.mapping, end_day=self._given_end_day)
        self._find_readings_at_the_end_of_their_date()
        self._find_held_power()
        self._find_meters_in_columns()
        self._settle_units()
        tried = self._try()
        self.mapping = statuses.settled(self.mapping, tried.layouts[0], self.table, self.timing)
        tried = self._try() if self.mapping.quality else tried
        if all(row.reason != Reason.TOTAL_ROW for row in tried.bad):  # Otherwise the reader has left the last row out.
            labels.check_summaries(self.labels, self.table, self.timing)
        verification.check_keys(tried, self.mapping, self.notes)
        verification.check_zone(tried, self.mapping)
        verification.check_cycle(tried, self.timing.has_periods or bool(self.mapping.collect_cycle))
        self.mapping = replace(self.mapping, end_day=verification.end_day(tried))
        verification.note_rows(tried, self.notes)
        self._note_columns(tried.layouts[0])
        return Offer(self.mapping, tried, self.notes)

    def _try(self) -> Trial:
        kinds = (f"{funcid}={kind}:{unit}" for value in self.values for funcid, (kind, unit) in value.kinds.items())
        funcid_type = tuple(spec.rstrip(":") for spec in kinds) or self.mapping.funcid_type
        self.mapping = replace(self.mapping, value=self._specs(), funcid_type=funcid_type).checked()
        # Until the types are known any will do, but the reader keeps a unit only for a point that has one.
        typed = replace(self.mapping, type=self.mapping.type or DataType.INST)
        tried = trial.run(self.sheets, typed, self.setting)
        verification.check_rows(tried)
        by_column = {column.index: value for value in self.values for column in value.columns}
        for value in self.values:
            value.points = []
        for point in (one for one in tried.points if one.series.column in by_column):
            by_column[point.series.column].points.append(point)
        return tried

    def _specs(self) -> tuple[str, ...]:
        """Return the --value options. With a column for each meter, adjacent columns of one kind become a range."""
        if self.mapping.wide != "meters":
            return tuple(value.spec for value in self.values)

        def run_of(numbered: tuple[int, Value]) -> object:
            at, value = numbered
            return value.columns[0].index - at, value.type, value.unit, is_total(value.columns[0].name) and at + 1

        runs = ([value for _, value in run] for _, run in groupby(enumerate(self.values), run_of))
        return tuple(replace(run[0], columns=[value.columns[0] for value in run]).spec for run in runs)

    def _find_meters_in_columns(self) -> None:
        is_one_kind = len({(value.type in USAGE_REGISTERS or value.type, value.unit) for value in self.values}) == 1
        have_namesakes = len({value.columns[0].name for value in self.values}) < len(self.values)
        has_meter = self.mapping.meter or self.mapping.meter_id or self.mapping.wide or self.timing.curves
        if len(self.values) >= _FEWEST_METERS and is_one_kind and not has_meter and not have_namesakes:
            self.mapping = replace(self.mapping, wide="meters")
            self.notes.append("Each column is taken for a meter.")

    def _find_readings_at_the_end_of_their_date(self) -> None:
        """Stamp a daily register at the end of each date, if a row's usage is the step up to that row's reading."""
        start = self.timing.start
        is_daily = start.is_date and start.cycle == DAY and len(start.columns) == 1
        are_read_after = any(value.is_read_after_its_date and value.type in USAGE_REGISTERS for value in self.values)
        if is_daily and are_read_after and not (self.timing.end or self.mapping.time_end or self.mapping.stamp):
            self.mapping = replace(self.mapping, time_end=start.references, end_day="included")
            self.notes.append("A date's usage is the step up to its reading, so that is taken at the end of the date.")

    def _settle_units(self) -> None:
        """Raise UnsettledError if intervals under an hour could be usage or mean power.

        A unit, a register or a total in the file tells the two apart. If any column has no unit, the mapping's own
        `unit` is cleared.
        """
        for value in (one for one in self.values if one.type == DataType.INTERVAL and not one.kinds):
            is_fine = any(0 < point.cycle < HOUR and not values.unit_of(point, value) for point in value.points)
            if is_fine and not (self._had_registers or self._has_total or self.mapping.unit_column):
                raise UnsettledError(
                    f"In which unit is {value.title}? The file does not say whether that is usage or mean power. "
                    "Add --unit kWh, Wh or m3 for usage in each interval, or --unit kW or W for mean power."
                )
        if any(not value.unit for value in self.values) and not self.mapping.unit_column:
            self.mapping = replace(self.mapping, unit="")  # Each --value has its own, and a level gets none.

    def _find_held_power(self) -> None:
        power = [point for value in self.values for point in value.points if _type(point, value) == DataType.INAC]
        if power and 2 * sum(map(behaviour.is_sent_on_change, power)) > len(power):
            self.mapping = replace(self.mapping, pulse=True)
            self.notes.append("Power seems to be sent only when it changes, so each value holds until the next.")

    def _note_columns(self, layout: Layout) -> None:
        """Name each column that the mapping does not read, unless a note already has."""
        said = " ".join(self.notes)
        if unnamed := [at for at in layout.left_out if left_out.listed([at], layout.names) not in said]:
            self.notes.append(f"Not read: {left_out.listed(unnamed, layout.names)}.")

    def _skip_footer(self) -> None:
        count, column = timing.footer_rows(self.timing, self.table), self.timing.start.columns[0]
        if count and not self.mapping.skip_footer and len(self.sheets) == 1:
            self.mapping = replace(self.mapping, skip_footer=count)
            self.notes.append(f"The last {count} row(s) have no time in {column.title}, and are skipped.")

    def _find_types(self) -> None:
        tried = self._try()
        if len(self.sheets) > 1 and any(len(verification.clashes(one)) > FEW_CORRECTIONS for one in tried.points):
            self.mapping = replace(self.mapping, meter_suffix=(*self.mapping.meter_suffix, SHEET_NAME))
            tried = self._try()
        agreement.check_resolutions(self.values, self.labels.columns)
        verification.check_keys(tried, self.mapping, [])
        self.values = [value for value in self.values if value.points]
        if self._are_meters_quantities():
            self.mapping = replace(self.mapping, funcid=self.mapping.meter, meter="", meter_trim="")
            self._try()
        values.settle(self.values, self.table, self.timing, self.labels, self.mapping, self.setting.name)

    def _are_meters_quantities(self) -> bool:
        """Whether the column that seemed to name meters names sensors, such as a home's energy, power and humidity."""
        if len(self.values) != 1 or not self.labels.meter or self.labels.splits or self.mapping.funcid:
            return False
        named = (point.meter for point in self.values[0].points)
        kinds = {next((at for at, kind in enumerate(_QUANTITIES) if name in kind), None) for name in named}
        return len(kinds - {None}) > 1 and not self.mapping.type

    def _compare_columns(self) -> None:
        decimal = self.values[0].points[0].series.style.decimal
        if self.timing.curve:
            if len(self.values) == 1:
                self._has_total = agreement.check_curve(self.values[0], self.table, decimal, self.notes)
            return
        self._had_registers = any(value.type in USAGE_REGISTERS for value in self.values)
        # A row with an opening and a closing reading covers a period, so its closing reading is not at its time.
        has_closing = any(value.type in USAGE_REGISTERS and value.columns[0].says(words.END) for value in self.values)
        has_periods = self.timing.has_periods or (
            has_closing and any(map(candidates.is_reading_before, self.table.columns))
        )
        self.values = agreement.without_doubles(self.values, has_periods, self.timing.start.is_month, self.notes)
        totals = agreement.type_parts(self.values, decimal)
        self.values = restated.without_columns(self.values, decimal, self.notes)
        for total in (one for one in totals if one in self.values):
            self.notes.append(f"{total.title} is mostly the sum of the other columns, so do not add it to them.")
        if has_periods and any(value.type == DataType.INTERVAL for value in self.values):
            self._leave_out([one for one in self.values if one.type in USAGE_REGISTERS], "registers beside usage")

    def _drop_unsettled(self) -> None:
        """Leave out the columns of unknown type, or raise UnsettledError if one may be the file's main readings."""
        unsettled = [value for value in self.values if not value.type]
        has_usage = any(value.type in WITH_USAGE for value in self.values)
        for value in unsettled:
            is_energy = bool(value.unit) or value.columns[0].says(words.USAGE)
            is_main_power = value.columns[0].says(words.POWER) and not has_usage
            if (
                len(unsettled) == len(self.values)
                or is_main_power
                or (is_energy and not (has_usage and values.is_still(value)))
            ):
                raise UnsettledError(self._question(value))
        self._leave_out(unsettled, "the file does not show of what kind; to load one, add --value COL=:TYPE")

    def _question(self, value: Value) -> str:
        first = ", ".join(f"{number:.10g}" for number in value.points[0].values[:4])
        question = f"What does {value.title} hold ({first}, …)? Neither its name nor its readings show it. {_TYPES}"
        if len(funcids := sorted({point.funcid for point in value.points})) > 1:
            example = shlex.quote(f"{funcids[0]}=TYPE:UNIT")
            question += f" If its {len(funcids)} quantities differ in kind, add --funcid-type {example} for each."
        elif len(self.values) > 1:
            flags = replace(self.mapping, value=(f"{value.columns[0].reference}=:TYPE:UNIT",)).to_flags()
            question += f" Those hold for every column. If the columns differ, give {flags}, with a --value for each."
        return question

    def _leave_out(self, unwanted: list[Value], reason: str) -> None:
        if unwanted:
            self.notes.append(f"Left out: {', '.join(value.title for value in unwanted)} ({reason}).")
            self.values = [value for value in self.values if value not in unwanted]

    def _find_multiplier(self) -> None:
        """Add the table's multiplier column, if it has one, to the mapping of its registers.

        A register shows the meter's own count. Usage may have been multiplied already, so a file that has only usage
        raises UnsettledError.
        """
        column = next((one for one in self.table.columns if one.says(words.MULTIPLIER)), None)
        if not column or self.mapping.multiplier or np.all(column.numbers(self.mapping.decimal) == 1):
            return
        reference = f"column{column.index + 1}" if column.reference.isdecimal() else column.reference
        if any(value.type in USAGE_REGISTERS for value in self.values):
            others = [value for value in self.values if value.type not in USAGE_REGISTERS]
            self._leave_out(others, f"{column.title} may not apply")
            self.mapping = replace(self.mapping, multiplier=reference)
            self.notes.append(f"The totals are multiplied by {column.title}.")
        elif not self._had_registers:
            raise UnsettledError(
                f"Has {column.title} been applied to the values? If so add --multiplier 1, "
                f"and if not --multiplier {shlex.quote(reference)}."
            )
