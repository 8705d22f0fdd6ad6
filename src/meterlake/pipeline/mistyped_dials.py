"""Withholds from servicedata a register that is wrongly typed as Interval, whose every reading would count as usage.

Such a register shows as a *run*: a point's positive readings from one fall in value to the next. A change affects only
the runs that it touches, so a build reads outward from the change until it finds a fall on each side. It reads
`original` and not fjd, because a second's jitter in the timestamps can change a slot by more than the dial advances.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from meterlake.checks import plausibility
from meterlake.core.clock import FOREVER, NEVER
from meterlake.core.data_types import INTERVALS
from meterlake.fjd.points import Activity, filled, in_force, per_key
from meterlake.frames import work_units
from meterlake.frames.arrays import Array, Timeline, run_starts
from meterlake.frames.compare import differing
from meterlake.frames.rows import Rows, among
from meterlake.frames.selection import Selection
from meterlake.pipeline import stages
from meterlake.storage import parquet, tables
from meterlake.storage.table_files import Edit, TableFiles
from meterlake.storage.transaction import Transaction

WIDENING = 8
"""The search for a fall first looks this many readings away, and then this many times as far in each round."""


@dataclass(frozen=True)
class _Tables:
    published_activity: TableFiles
    original: TableFiles
    settings: TableFiles
    repairs: TableFiles
    activity: TableFiles
    withheld: TableFiles


def _confirmed_or_repaired(files: _Tables, points: Selection) -> Selection:
    """Select the times at which a person has confirmed the values of `points` with a max_rate, or repaired them."""
    rules = files.settings.read(points, ["time_begin", "time_end", "max_rate"])
    rules = rules.take(filled(rules, "max_rate", 0) > 0)
    repairs = in_force(files.repairs.read(points))
    kind = repairs.columns["kind"]
    repairs = repairs.take(among(kind, "set_aside") | (among(kind, "usage") & filled(repairs, "override", False)))
    until = np.maximum(filled(repairs, "time_end", NEVER), repairs.time + 1)
    declared = filled(rules, "time_begin", NEVER), filled(rules, "time_end", FOREVER)
    return Selection.of(points.keys, rules.code, *declared) | Selection.of(
        points.keys, repairs.code, repairs.time, until
    )


class _Runs:
    """The positive readings in `windows`, which has one window for each point, divided into runs.

    A reading in `reviewed`, which a person has confirmed or repaired, is a run by itself.
    """

    def __init__(self, original: TableFiles, windows: Selection, reviewed: Selection) -> None:
        self.sent = original.read(windows, ["data"])
        is_reviewed = np.zeros(len(self.sent), bool)
        is_reviewed[self.sent.inside(reviewed)] = True
        counts = is_reviewed | (self.sent["data"] > 0)
        rows, is_reviewed = self.sent.take(counts), is_reviewed[counts]
        self.code, self.time, self.value = rows.code, rows.time, rows["data"]
        self.is_first = np.zeros(len(rows), bool)
        self.is_first[run_starts(rows.code)] = True
        self.begins_run = self.is_first | (self.value < np.roll(self.value, 1)) | is_reviewed | np.roll(is_reviewed, 1)

    def around(self, begin: Array, end: Array) -> tuple[Array, Array]:
        """Return each point's nearest falls before `begin` and after `end`, or NEVER and FOREVER where it has none."""
        falls = np.flatnonzero(self.begins_run & ~self.is_first)
        code, time = self.code[falls], self.time[falls]
        before, after = time < begin[code], self.time[falls - 1] >= end[code]
        since, until = np.full(len(begin), NEVER), np.full(len(begin), FOREVER)
        np.maximum.at(since, code[before], time[before])
        np.minimum.at(until, code[after], time[after])
        return since, until

    def need_search(self, begin: Array, is_in_dial: Array) -> Array:
        """For each point, whether its readings from `begin` on could end its withheld run, or reveal a new one.

        `is_in_dial` flags the points whose latest run is withheld.
        """
        proves = self.is_first | plausibility.creeps(self.value, self.begins_run)
        matters = np.where(is_in_dial[self.code], self.begins_run, proves) & (self.time >= begin[self.code])
        return np.bincount(self.code[matters], minlength=len(begin)) > 0

    def dials(self, is_end_stamped: Array) -> Rows:
        """Return a row of `withheld_dials` for each run that looks like a register. `is_end_stamped` is by key code."""
        first, last = plausibility.dial_runs(self.time, self.value, self.begins_run)
        code, time, following = self.code[first], self.time[first], (last + 1) % max(len(self.time), 1)
        previous = Timeline(self.sent.code, self.sent.time).before(code, time) - 1
        has_previous, backwards = (previous >= 0) & (self.sent.code[previous] == code), is_end_stamped[code]
        begin = np.ma.masked_where(backwards & ~has_previous, np.where(backwards, self.sent.time[previous], time))
        end = np.ma.masked_where(self.is_first[following], self.time[np.where(backwards, last, following)])
        return Rows.of(self.sent.keys, code, time, time_begin=begin, time_end=end, from_value=self.value[first])


def _times(rows: Rows) -> Selection:
    return Selection.of(rows.keys, rows.code, filled(rows, "time_begin", NEVER), filled(rows, "time_end", FOREVER))


def _search(files: _Tables, changed: Selection, old: Rows) -> tuple[Rows, Selection]:
    """Return the rows of `withheld_dials` for the runs that `changed` touches, and the windows that were searched.

    `changed` has one window for each point, and `old` has the stored rows.
    """
    points, keys = changed.moved(NEVER, FOREVER), changed.keys
    activity, reviewed = Activity.load(files.activity, points), _confirmed_or_repaired(files, points)
    stamps = files.settings.read(points, ["stamp"])
    is_end_stamped = per_key(stamps, among(stamps.columns["stamp"], "end"), False)
    begin, end = np.full(len(keys), NEVER), np.full(len(keys), FOREVER)
    begin[changed.code], end[changed.code] = changed.begin, changed.end
    # Most changes only append readings, and so cannot join two runs. Few of those need their whole run to be read.
    is_appended = begin > Activity.load(files.published_activity, points).last
    is_in_dial = np.isin(np.arange(len(keys)), old.code[filled(old, "time_end", FOREVER) == FOREVER])
    found, searched, margin = [old.take(slice(0, 0))], [], WIDENING * activity.spacing
    while len(changed):
        runs = _Runs(files.original, changed.pad(margin[changed.code], margin[changed.code]), reviewed)
        since, until = runs.around(begin, end)
        has_start = (since > NEVER) | (begin - margin <= activity.first)
        has_end = (until < FOREVER) | (end + margin > activity.last)
        changed = changed.take((~is_appended | runs.need_search(begin, is_in_dial))[changed.code])
        done = changed.code[(has_start & has_end)[changed.code]]
        searched.append(Selection.of(keys, done, since[done], until[done]))
        found.append(parquet.conform(files.withheld.table, runs.dials(is_end_stamped).within(searched[-1])))
        changed = changed.take(~np.isin(changed.code, done))
        margin[changed.code] *= WIDENING
    return Rows.merge(found), Selection.union(searched)


def _update_withheld(files: _Tables, changed: Selection) -> tuple[list[Edit], Selection]:
    points = changed.moved(NEVER, FOREVER)
    old, rules = files.withheld.read(points), files.settings.read(points, ["data_type", "max_rate"])
    is_unconfirmed = among(rules.columns["data_type"], *INTERVALS) & (filled(rules, "max_rate", 0) == 0)
    is_open = np.isin(changed.code, rules.code[is_unconfirmed])
    new, searched = _search(files, changed.take(is_open), old)
    old = old.within(searched | changed.take(~is_open).moved(NEVER, FOREVER))
    if not len(moved := differing(old, new, list(new.columns)).instants()):
        return [], moved
    before, after = _times(old), _times(new)
    return [files.withheld.put(new.within(moved), moved)], (before - after) | (after - before)


def withheld(transaction: Transaction) -> Selection:
    return transaction.calendar.align(transaction.state.grid, _times(transaction.files(tables.WITHHELD_DIALS).read()))


def update(transaction: Transaction, changed: Selection, activity: Activity) -> Selection:
    """Update `withheld_dials` for the `changed` readings. Returns the windows that are newly withheld or released."""
    table, changed, files = tables.WITHHELD_DIALS, changed.hull(), transaction.files
    types = files(tables.POINT_SETTINGS).read(changed.moved(NEVER, FOREVER), ["data_type"])
    intervals = types.code[among(types.columns["data_type"], *INTERVALS)]
    known = files(table).read(changed.moved(NEVER, FOREVER), []).code
    if not len(changed := changed.take(np.isin(changed.code, np.r_[intervals, known]))):
        return changed
    used = tables.ORIGINAL, tables.POINT_SETTINGS, tables.REPAIRS, tables.POINT_ACTIVITY, table
    inputs = _Tables(transaction.published(tables.POINT_ACTIVITY), *map(files, used))
    weight = activity.rows(changed) + work_units.ROWS_FOR_A_WINDOW
    parts = (
        changed.take(piece).compact() for piece in work_units.share(changed.code, weight, transaction.workers.count)
    )
    with stages.running(transaction, stages.guard(transaction.state.grid)):
        results = list(transaction.workers.map(partial(_update_withheld, inputs), parts))
        transaction.apply(edit for edits, _ in results for edit in edits)
    return Selection.union(moved for _, moved in results)
