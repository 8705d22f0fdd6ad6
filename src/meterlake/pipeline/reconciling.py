"""Builds `bill_comparisons`: the usage and the tariff's amount over the dates of each of the utility's bills."""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass
from decimal import Decimal

import numpy as np

from meterlake.accounting import bills, prices
from meterlake.accounting.evaluate import of_layer
from meterlake.accounting.records import subject_key
from meterlake.accounting.span_pricing import SpanPricing, pricing_of
from meterlake.frames import keys as keyset
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.pipeline import cost, stages
from meterlake.pipeline.journal import Journal
from meterlake.storage import parquet, tables
from meterlake.storage.transaction import Transaction

_SETTINGS = (tables.UTILITY_BILLS, tables.ACCOUNTS, tables.FORMULAS, tables.NAMED_TERMS)


@dataclass
class _Comparison:
    """One bill's account and dates, and the columns of `bill_comparisons` as they are found."""

    key: str
    time_begin: int
    time_end: int
    to_bill_unit: float
    metered_quantity: float | None = None
    coverage: float = 0.0
    measured_share: float = 0.0
    tariff: str | None = None
    tariff_amount: Decimal | None = None
    pricing: SpanPricing = SpanPricing.NO_TARIFF

    def add_up(self, amounts: list[Decimal | None]) -> None:
        """Set `tariff_amount` to the sum of `amounts`, or mark the bill as unpriced if any amount is None."""
        if None in amounts:
            self.pricing = SpanPricing.UNPRICED
        else:
            self.tariff_amount = sum(filter(None, amounts), Decimal(0))


def _spans(rows: Rows) -> Selection:
    return Selection.of(rows.keys, rows.code, rows.time, rows["time_end"])


def _with_changed_figures(journal: Journal, listed: Rows) -> Rows:
    """The bills in whose dates the account's usage or cost has changed."""
    changed = [journal.touched[table.name] for table in (tables.CHARGES, tables.COST)]
    for layer in tables.LAYER_KEYS:
        touched = journal.touched[tables.figures(layer, "1d").name]
        changed.append(Selection(keyset.join(layer, touched.keys), touched.code, touched.begin, touched.end))
    stale = Selection.union(changed).on(listed.keys)
    return listed.take(stale.overlaps(listed.code, listed.time, listed["time_end"]))


def _add_usage(transaction: Transaction, listed: Rows, comparisons: list[_Comparison]) -> None:
    """Fill in each comparison's usage, coverage and measured share from the daily figures within its dates.

    The shares are weighted by the length of each day, which varies with daylight saving time.
    """
    parts = []
    for layer in tables.LAYER_KEYS:
        table_files = transaction.files(tables.figures(layer, "1d"))
        rows = table_files.read(_spans(of_layer(listed, layer)), ["data_value", "coverage", "measured_share"])
        parts.append(Rows(keyset.join(layer, rows.keys), rows.code, rows.time, rows.columns).on(listed.keys))
    days = Rows.merge(parts)
    usage, coverage, measured = days["data_value"], days["coverage"], days["measured_share"]
    length = transaction.calendar.ceil("1d", days.time + 1) - days.time
    for code, comparison in zip(listed.code.tolist(), comparisons, strict=True):
        own = np.arange(*np.searchsorted(days.code, [code, code + 1]))
        own = own[(days.time[own] >= comparison.time_begin) & (days.time[own] < comparison.time_end)]
        own = own[~np.isnan(usage[own])]
        if len(own):
            duration = comparison.time_end - comparison.time_begin
            comparison.metered_quantity = math.fsum(usage[own]) * comparison.to_bill_unit
            comparison.coverage = math.fsum(coverage[own] * length[own]) / duration
            comparison.measured_share = math.fsum(measured[own] * length[own]) / duration


def _add_from_cost(transaction: Transaction, comparisons: list[_Comparison]) -> None:
    """Fill in the tariff amounts of `comparisons`, which cover whole billing periods, from the table `cost`."""
    begins = np.array([one.time_begin for one in comparisons], np.int64)
    ends = np.array([one.time_end for one in comparisons], np.int64)
    wanted = Selection.whole([one.key for one in comparisons], begins, ends)
    rows = transaction.files(tables.COST).read(wanted, ["amount"])
    lines = defaultdict(list)
    amounts = rows.columns["amount"].to_pylist()
    for key, time, amount in zip(rows.joined_keys().to_pylist(), rows.time.tolist(), amounts, strict=True):
        lines[key].append((time, amount))
    for one in comparisons:
        one.add_up([amount for time, amount in lines[one.key] if one.time_begin <= time < one.time_end])


def _add_amounts(transaction: Transaction, comparisons: list[_Comparison]) -> None:
    accounts = transaction.files(tables.ACCOUNTS).read()
    tariff_of = dict(zip(accounts.joined_keys().to_pylist(), accounts.columns["tariff"].to_pylist(), strict=True))
    tariffs = prices.stored(transaction.state, transaction.files(tables.PRICES))
    billing_day, calendar = transaction.state.billing_day, transaction.calendar
    by_span = defaultdict(list)
    for one in comparisons:
        one.tariff = tariff_of.get(one.key)
        if one.tariff and one.metered_quantity is None:
            one.pricing = SpanPricing.NO_READINGS
        elif one.tariff:
            one.pricing = pricing_of(tariffs[one.tariff], one.time_begin, one.time_end, billing_day, calendar)
        if one.pricing in (SpanPricing.BY_USAGE, SpanPricing.AS_ONE_PERIOD):
            by_span[one.time_begin, one.time_end].append(one)
    if whole := [one for one in comparisons if one.pricing is SpanPricing.WHOLE_PERIODS]:
        _add_from_cost(transaction, whole)
    for (begin, end), alike in by_span.items():
        span = bills.period_of(begin, billing_day, calendar.zone)._replace(begin=begin, end=end)
        amounts = cost.amounts_over(transaction, tariffs, [one.key for one in alike], span)
        for one in alike:
            one.add_up(amounts[one.key])


def _compare(transaction: Transaction, journal: Journal, everything: bool) -> None:
    table = tables.BILL_COMPARISONS
    listed = transaction.files(tables.UTILITY_BILLS).read()
    is_edited = transaction.differs("tariffs") or any(transaction.has_changed(one.name) for one in _SETTINGS)
    if everything or is_edited or table.name in journal.asked.tables:
        transaction.clear(table)
    else:
        listed = _with_changed_figures(journal, listed)
    if not len(listed):
        return
    columns = (listed.time.tolist(), listed["time_end"].tolist(), listed["to_bill_unit"].tolist())
    comparisons = list(map(_Comparison, listed.joined_keys().to_pylist(), *columns))
    with journal.timing(table.name):
        _add_usage(transaction, listed, comparisons)
        _add_amounts(transaction, comparisons)
        records = [{**subject_key(one.key.split(keyset.SEPARATOR)), **asdict(one)} for one in comparisons]
        journal.note(table.name, transaction.put(table, parquet.from_records(table, records), _spans(listed)))


def build(transaction: Transaction, journal: Journal, everything: bool) -> None:
    """Compare the bills whose figures may have changed. A project without bills reads and writes nothing."""
    if any(transaction.tables[table.name].files for table in (tables.UTILITY_BILLS, tables.BILL_COMPARISONS)):
        with stages.running(transaction, stages.RECONCILING):
            _compare(transaction, journal, everything)
