"""Keeps a clock that was ahead from deciding conflicts between E-files and files that have no stamp of their own.

A file without a stamp counts as issued when it arrived. If an E-file then arrives at an earlier time by the clock, the
ledger shows that time to be too late, and it is moved back. No two deliveries that the lake has change places, so no
reading in force changes.
"""

from itertools import groupby

from meterlake.core.clock import DAY, MINUTE
from meterlake.core.deliveries import Delivery
from meterlake.formats import detection

CLOCK_SLACK = MINUTE
"""Arrivals under one `--now` are a microsecond apart, and machines' clocks differ a little. Neither is a fault."""


def _goes_by_arrival(delivery: Delivery) -> bool:
    return delivery.system_code is None or delivery.format == detection.ZIP


def _goes_by_stamp(delivery: Delivery) -> bool:
    """Whether `delivery` is ranked by the stamp in its E-file name. One never read, such as a duplicate, is not."""
    return not _goes_by_arrival(delivery) and delivery.format is not None


def confirms_clock(delivery: Delivery) -> bool:
    """Whether `delivery` is an E-file stamped at most a day after its arrival, so that the clock was not behind."""
    return _goes_by_stamp(delivery) and delivery.issued_at <= delivery.received_at + DAY


def move_back(deliveries: list[Delivery], now: int) -> list[Delivery]:
    """Move back `issued_at` of the unstamped `deliveries` that count as issued after `now`, and return those.

    Each moves to its `received_at` if that is credible, and otherwise to just after the delivery that ranks below it.
    """
    ranked = [one for one in deliveries if _goes_by_arrival(one) or _goes_by_stamp(one)]
    ranked.sort(key=lambda one: one.issued_at)
    latest, below, moved = now + CLOCK_SLACK, 0, []
    for issued_at, group in groupby(ranked, lambda one: one.issued_at):
        equals = list(group)
        if issued_at > latest and all(map(_goes_by_arrival, equals)):
            credible = [one.received_at for one in equals if one.received_at <= latest]
            below = max([below + 1, *credible])
            for delivery in equals if below != issued_at else ():
                delivery.issued_at = below
                moved.append(delivery)
        else:
            below = issued_at
    return moved
