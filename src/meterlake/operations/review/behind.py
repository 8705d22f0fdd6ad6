"""Follows each tenant's item down through objects and nodes, to the points behind its bill."""

from meterlake.accounting.bills import Period
from meterlake.accounting.records import UNALLOCATED
from meterlake.models.session import Session

Item = tuple[str, str, str]
"""Building, tenant and item."""

_SUBJECTS = """
CREATE OR REPLACE TEMP TABLE subject_behind AS
WITH RECURSIVE term AS (
    SELECT
        layer, building, sign, part, replace(source, 'dial', 'servicedata') AS source,
        source_building, source_sign, source_part,
        greatest(epoch_us(time_begin), $begin) AS since, least(epoch_us(time_end), $end) AS until
    FROM formula_terms WHERE since < until
),
reached AS (
    SELECT building, sign AS tenant_sign, part AS item, layer, building AS owner, sign, part, since, until
    FROM term WHERE layer = 'tenantdata' AND sign <> $unallocated
    UNION
    SELECT
        reached.building, tenant_sign, item, source, source_building, source_sign, source_part,
        greatest(reached.since, term.since), least(reached.until, term.until)
    FROM reached JOIN term
        ON (term.layer, term.building, term.sign, term.part) = (reached.layer, owner, reached.sign, reached.part)
    WHERE term.since < reached.until AND term.until > reached.since
)
SELECT building, tenant_sign, item, layer, owner, sign, part, min(since) AS since, max(until) AS until
FROM reached GROUP BY ALL"""
_POINTS = """
CREATE OR REPLACE TEMP VIEW point_behind AS
SELECT [building, tenant_sign, item] AS item, owner AS building, sign AS meter, part AS funcid, since, until
FROM subject_behind WHERE layer = 'servicedata'"""


def bind(session: Session, period: Period) -> None:
    """Make `subject_behind`, with every formula and point that an item reads, and `point_behind`, with the points.

    Each has `since` and `until`: the part of the period in which the item reads it, in microseconds.
    """
    session.bind(["formula_terms"])
    session.connection.execute(_SUBJECTS, {"begin": period.begin, "end": period.end, "unallocated": UNALLOCATED})
    session.connection.execute(_POINTS)
