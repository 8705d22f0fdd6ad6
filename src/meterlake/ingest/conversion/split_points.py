"""Gives each point that --meter-suffix or --funcid-suffix makes the type of the point that it was split from."""

from dataclasses import replace
from itertools import product

import pyarrow as pa

from meterlake.config.mapping import SUFFIX_MARK
from meterlake.formats.layout import Layout
from meterlake.frames.keys import SEPARATOR
from meterlake.registry.additions import Additions
from meterlake.registry.points import PointRules


def _stems(name: str, suffixed: bool) -> list[str]:
    """Return the ids that `name` may have been before suffixes were added, longest first.

    >>> _stems("E_in_peak", True)
    ['E_in_peak', 'E_in', 'E']
    """
    parts = name.split(SUFFIX_MARK) if suffixed else [name]
    return [SUFFIX_MARK.join(parts[:count]) for count in range(len(parts), 0, -1)]


def with_suffixed_series(layout: Layout, points: pa.Array) -> Layout:
    """Return `layout` with a series for each suffixed funcid in `points`, with its value column's type and unit."""
    if not layout.funcid_suffix:
        return layout
    by_funcid = {series.funcid: series for series in layout.series}
    funcids = {key.split(SEPARATOR)[2].removeprefix(layout.mapping.funcid_prefix) for key in points.to_pylist()}
    suffixed = []
    for funcid in sorted(funcids - by_funcid.keys()):
        if stem := next((stem for stem in _stems(funcid, True) if stem in by_funcid), None):
            suffixed.append(replace(by_funcid[stem], funcid=funcid))
    return replace(layout, series=(*layout.series, *suffixed))


def inherited_types(rules: PointRules, layout: Layout, points: pa.Array) -> Additions:
    """Return registry rows for the suffixed `points` that have none, copied from the point without the suffix.

    Nothing is copied from a point with a multiplier or several dated rows. Those belong to one of the split series, and
    only a person knows which.
    """
    found: Additions = {}
    for key in points.to_pylist() if layout.meter_suffix or layout.funcid_suffix else ():
        building, meter, funcid = key.split(SEPARATOR)
        if rules.timeline(rules.matching(key)):
            continue
        stems = product(_stems(meter, bool(layout.meter_suffix)), _stems(funcid, bool(layout.funcid_suffix)))
        timelines = (rules.timeline(rules.matching(SEPARATOR.join((building, *stem)))) for stem in stems)
        timeline = next(filter(None, timelines), [])
        if len(timeline) == 1 and timeline[0].multiplier in (None, 1.0):
            names = ("data_type", "unit", "collect_cycle", "stamp", "pulse")
            found[key] = {"building": building, "meter": meter, "funcid": funcid, "added_by": "mapping"}
            found[key] |= {name: getattr(timeline[0], name) for name in names}
    return found
