"""Whether a tariff's own rules can price the dates of a utility's bill, which need not be a billing period."""

from enum import StrEnum

from meterlake.accounting.bills import period_of
from meterlake.accounting.charge_kinds import CHARGE_KINDS
from meterlake.accounting.prices import PER_DAY, Tariff
from meterlake.frames.calendar import Calendar

MONTHLY_BILL_DAYS = range(27, 34)
"""A monthly reading may slip by a few days, around a weekend or a holiday, and the bill is still one month's."""


class SpanPricing(StrEnum):
    """The values of `pricing`."""

    WHOLE_PERIODS = "whole billing periods"
    BY_USAGE = "usage on these dates"
    AS_ONE_PERIOD = "these dates as one billing period"
    NO_TARIFF = "not compared: the account has no tariff"
    NO_READINGS = "not compared: there are no readings"
    UNPRICED = "not compared: some usage has no price"
    NEEDS_HISTORY = "not compared: a charge depends on earlier billing periods, and these dates are not whole periods"
    NOT_A_MONTH = "not compared: a charge is for a whole billing period, and these dates are not a month"


def pricing_of(tariff: Tariff, begin: int, end: int, billing_day: int, calendar: Calendar) -> SpanPricing:
    """How to price the days from `begin` until `end`, or why they cannot be priced without prorating."""
    if all(period_of(edge, billing_day, calendar.zone).begin == edge for edge in (begin, end)):
        return SpanPricing.WHOLE_PERIODS
    in_force = [rate for rate in tariff.rates if rate.time_begin < end and rate.time_end > begin]
    if tariff.periods_remembered or any(rate.yearly for rate in in_force):
        return SpanPricing.NEEDS_HISTORY
    if all(
        CHARGE_KINDS[rate.kind].is_for_any_dates or rate.daily or (rate.kind, rate.unit) == ("fixed", PER_DAY)
        for rate in in_force
    ):
        return SpanPricing.BY_USAGE
    days = calendar.day_number(end) - calendar.day_number(begin)
    return SpanPricing.AS_ONE_PERIOD if days in MONTHLY_BILL_DAYS else SpanPricing.NOT_A_MONTH
