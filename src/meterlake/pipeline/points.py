"""The steps from readings to fjd and servicedata. Each works on a transaction, or on a worker's draft."""

import datetime as dt
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from meterlake.checks import integrity, reporting
from meterlake.core.clock import DAY, FOREVER, GRIDS, NEVER, grids_from, to_instant
from meterlake.core.data_types import INTERVALS
from meterlake.fjd import grid, validation
from meterlake.fjd.overlaps import update as overlaps
from meterlake.fjd.points import Activity, Inputs, ScreeningInputs, filled, per_key
from meterlake.fjd.screening.screen import screen
from meterlake.frames.compare import differing
from meterlake.frames.rows import Rows, among
from meterlake.frames.selection import Selection
from meterlake.ingest.merging.merge import precedence
from meterlake.models import builtin_models
from meterlake.models.library import Library, Model
from meterlake.models.session import Session
from meterlake.models.shard_queries import Merged
from meterlake.pipeline import finer_grids, implausible_slots, mistyped_dials, point_grids, stages, strays
from meterlake.pipeline.journal import Journal
from meterlake.storage import parquet, stored_grids, tables
from meterlake.storage.schema import Table
from meterlake.storage.table_files import Edit
from meterlake.storage.transaction import Transaction

TAIL_CYCLES = 8
"""The next delivery is expected to rewrite the figures of about this many of the latest collect cycles."""


def _interval_points(transaction: Transaction, selection: Selection) -> Selection:
    settings = transaction.files(tables.POINT_SETTINGS).read(selection.moved(NEVER, FOREVER), ["data_type"])
    return selection.take(np.isin(selection.code, settings.code[among(settings.columns["data_type"], *INTERVALS)]))


def _sent_again(transaction: Transaction) -> Selection:
    """Select where Interval points gained or lost a superseded reading.

    The length of such a reading affects overlaps even if no value has changed.
    """
    table = tables.SUPERSEDED[tables.ORIGINAL.name]
    if not transaction.base.version or not transaction.has_changed(table.name):
        return Selection.whole([])
    old, new = transaction.published(table), transaction.files(table)
    old, new = (replace(one, files=list(set(one.files) - set(other.files))) for one, other in ((old, new), (new, old)))
    spans = _interval_points(transaction, old.read(None, []).extent() | new.read(None, []).extent())
    found = differing(old.read(spans, ["delivery_id"]), new.read(spans, ["delivery_id"]), ["delivery_id"])
    return found.extent(DAY)


def _resolve_overlaps(transaction: Transaction, changed: Selection, journal: Journal) -> Selection:
    """Update `fjd_overlaps`. Returns the intervals that were replaced, were restored, or changed in length."""
    files = transaction.files
    # A point that is no longer of the type Interval has to lose its rows.
    scope = changed if files(tables.OVERLAPS).files else _interval_points(transaction, changed)
    scope = (scope | _sent_again(transaction)).compact()
    moved = [Selection.whole([])]
    if len(scope):
        ledger = overlaps.Ledger(files(tables.SUPERSEDED[tables.ORIGINAL.name]), files(tables.DELIVERIES), precedence)
        for units in Activity.load(files(tables.POINT_ACTIVITY), scope).plan(scope, transaction):
            work = partial(overlaps.update, ScreeningInputs.of(transaction), ledger)
            results = list(transaction.workers.map(work, units))
            applied = transaction.apply(result.edit for result in results)
            journal.note(tables.OVERLAPS.name, applied[tables.OVERLAPS.name])
            moved += [result.moved for result in results]
    return Selection.union(moved)


def _screen(transaction: Transaction, changed: Selection, activity: Activity, journal: Journal) -> Selection:
    """Screen the `changed` readings. Returns `changed`, plus wherever other readings are now excluded or rescaled."""
    moved = [changed]
    for units in activity.plan(changed, transaction):
        results = list(transaction.workers.map(partial(screen, ScreeningInputs.of(transaction)), units))
        applied = transaction.apply(edit for result in results for edit in result.edits)
        for table in (tables.SCREENING, tables.TRAITS):
            journal.note(table.name, applied[table.name])
        moved += [result.moved for result in results]
    return Selection.union(moved).on(changed.keys)


def _validate(transaction: Transaction, changed: Selection, activity: Activity, journal: Journal) -> Selection:
    """Update the verdicts on the `changed` readings, and return where the grid is stale.

    Runs of days are processed in order of time, because a verdict depends on earlier verdicts.
    """
    stale = Selection.whole([])
    for units in activity.plan(changed, transaction):
        gaps, estimates = transaction.files(tables.GAPS), transaction.files(tables.ESTIMATES)
        work = partial(validation.validate, Inputs.of(transaction), gaps, estimates)
        results = list(transaction.workers.map(work, units))
        journal.note(tables.VERDICTS.name, transaction.apply(result.edit for result in results)[tables.VERDICTS.name])
        stale = Selection.union([stale, *(result.stale for result in results)])
    return stale.on(changed.keys)


def _save_cycles(transaction: Transaction, cycles: list[Rows]) -> None:
    if not (new := Rows.merge(cycles) if cycles else None):
        return
    rows = transaction.files(tables.POINT_ACTIVITY).read(Selection.of(new.keys, new.code))
    cycle = per_key(new, new["collect_cycle"], 0)[rows.code]
    differs = cycle != filled(rows, "collect_cycle", 0)
    if differs.any():
        rows = rows.assign(collect_cycle=np.ma.masked_equal(cycle, 0)).take(differs)
        transaction.put(tables.POINT_ACTIVITY, rows, Selection.of(rows.keys, rows.code))


def with_overlaps_resolved(transaction: Transaction, changed: Selection, journal: Journal) -> Selection:
    with stages.running(transaction, stages.SCREENING), journal.timing(tables.OVERLAPS.name):
        moved = _resolve_overlaps(transaction, changed, journal)
    return (changed | moved).compact() if len(moved) else changed


def screen_and_validate(
    transaction: Transaction, changed: Selection, activity: Activity, journal: Journal
) -> Selection:
    """Screen and validate the `changed` readings. Returns where the grid is stale."""
    with stages.running(transaction, stages.SCREENING), journal.timing(tables.SCREENING.name):
        changed = _screen(transaction, changed, activity, journal)
    with stages.running(transaction, stages.VALIDATION), journal.timing(tables.VERDICTS.name):
        return _validate(transaction, changed, activity, journal)


def build_grids(transaction: Transaction, stale: Selection, activity: Activity, journal: Journal) -> None:
    with stages.running(transaction, stages.grid(transaction.state.grid)):
        for own, windows in point_grids.divide(transaction, stale).items():
            if len(windows):
                _put_on_grid(transaction, own, transaction.calendar.align(own, windows), activity, journal)
    finer_grids.build(transaction, stale, activity, journal)


def expect_next_delivery(transaction: Transaction, activity: Activity) -> None:
    has_readings = activity.last > NEVER
    if has_readings.any():
        cycle = np.where(activity.cycle > 0, activity.cycle, activity.spacing)[has_readings]
        transaction.tail = int(np.median(activity.last[has_readings]) - TAIL_CYCLES * np.median(cycle))


def _put_on_grid(transaction: Transaction, own: str, stale: Selection, activity: Activity, journal: Journal) -> None:
    """Compute the `stale` slots of points that are stored on the grid `own`.

    Their extremes are stored on the base grid whatever `own` is, since those never outnumber the readings.
    """
    base, fjd = transaction.state.grid, stored_grids.fjd_tables(transaction.state)[own]
    written = fjd, tables.GAPS, tables.statinst(base), tables.states(base), tables.ESTIMATES
    inputs = replace(Inputs.of(transaction), grid=own)
    work = partial(grid.compute, inputs, grid.Outputs(*map(transaction.files, written)))
    cycles = []

    def edits() -> Iterator[Edit]:
        units = (unit for run in activity.plan(stale, transaction, GRIDS[own]) for unit in run)
        for result in transaction.workers.map(work, units):
            cycles.append(result.cycles)
            yield from result.edits

    with journal.timing(written[0].name):
        applied = transaction.apply(edits())
    for table in written:
        journal.note(table.name, applied[table.name].inside(stale))
    _save_cycles(transaction, cycles)


class _Step(NamedTuple):
    """A built-in model with the tables that it reads and writes."""

    model: Model
    source: Table
    output: Table
    points_on: Sequence[str]
    """The grids of the points that it is run for."""


def _steps(transaction: Transaction, library: Library, layer: str) -> list[_Step]:
    """List the built-in models of `layer` in order of execution.

    A model that reads the base grid's fjd gets one step for each grid on which slots are stored.
    """
    fjd, steps = stored_grids.fjd_tables(transaction.state), []
    for model in library.built(layer):
        source = next(library.stored[name] for name in model.inputs if name in library.stored)
        output = library.stored[model.name]
        if source == fjd[transaction.state.grid]:
            for own, slots in fjd.items():
                written = output if output == tables.RECEPTION else tables.figures("servicedata", own)
                steps.append(_Step(model, slots, written, [own]))
        else:
            is_usage = source == tables.figures("servicedata", source.grid)
            finer = [own for own in fjd if not is_usage or GRIDS[own] <= GRIDS[source.grid or ""]]
            steps.append(_Step(model, source, output, finer))
    return steps


def derive(
    transaction: Transaction,
    library: Library,
    journal: Journal,
    layer: str,
    also: Selection | None = None,
    without: Selection | None = None,
) -> None:
    """Run the built-in models of `layer` in order, wherever `journal` says that their inputs changed.

    The models that read fjd directly also recompute the windows in `also`, and omit the slots in `without`.
    """
    for model, source, output, points_on in _steps(transaction, library, layer):
        first = source in (tables.fjd(source.grid), tables.stored_fjd(source.grid))
        selection = journal.touched[source.name] | also if first and also is not None else journal.touched[source.name]
        if output.name in journal.asked.tables:
            selection |= journal.asked_for(output.name, transaction.files(tables.POINT_SETTINGS).read(None, []).keys)
        if len(points_on) <= len(transaction.state.coarser_grids):
            by_grid = point_grids.divide(transaction, selection)
            selection = Selection.union(by_grid[own] for own in points_on)
        left_out = _in_whole_slots(transaction, source.grid or "", without) if first and without is not None else None
        with journal.timing(output.name):
            journal.note(output.name, builtin_models.derive(transaction, model, source, output, selection, left_out))


def _in_whole_slots(transaction: Transaction, own: str, withheld: Selection) -> Selection:
    return transaction.calendar.align(own, withheld) if own in transaction.state.coarser_grids else withheld


def update_withheld(transaction: Transaction, days: list[dt.date], merged: Merged) -> Selection:
    """Update which incomplete days are withheld, given the `days` whose completeness may have changed.

    Returns the points and days that are newly withheld or newly released.
    """
    blocks = transaction.state.completeness_blocks
    table_files, zone = transaction.files(tables.WITHHELD), transaction.calendar.zone
    old, new = table_files.read(), table_files.empty()
    if blocks:
        # Only a day that has ended is withheld, and a clock that is put back opens days again.
        is_open = old.time >= transaction.calendar.day_start(transaction.state.clock)
        old = old.take(is_open | np.isin(old.time, [to_instant(day, zone) for day in days]))
    if blocks and days:
        with Session(transaction.store, transaction.snapshot(), given=merged) as session:
            session.bind(["completeness"], reporting.holding_days(days, zone))
            query = f"""SELECT building, meter, funcid, data_time FROM completeness
                SEMI JOIN reception_1d USING (building, meter, funcid, day)
                WHERE ended AND NOT complete AND {reporting.on_days(days)}"""
            new = parquet.from_arrow(tables.WITHHELD, session.connection.sql(query).to_arrow_table()).sorted()
    moved = differing(old, new, []).instants()
    if len(moved):
        transaction.put(tables.WITHHELD, new.within(moved), moved)
    return transaction.calendar.align("1d", moved)


def withheld_beforehand(transaction: Transaction) -> Selection:
    """Select the withheld days, strays and mistyped dials. Implausible slots are known only once the grid is built."""
    days = transaction.calendar.align("1d", transaction.files(tables.WITHHELD).read().instants())
    return days | strays.withheld(transaction) | mistyped_dials.withheld(transaction)


def withheld(transaction: Transaction) -> Selection:
    return withheld_beforehand(transaction) | implausible_slots.withheld(transaction)


def days_with_slots(transaction: Transaction, selection: Selection) -> Selection:
    """The days that a selection touches and that have figures in fjd. The selection may be open-ended."""
    days = transaction.files(tables.RECEPTION).read(transaction.calendar.align("1d", selection), [])
    return transaction.calendar.align("1d", days.instants())


def guard_slots(
    transaction: Transaction, library: Library, journal: Journal, dials: Selection, also: Selection | None = None
) -> Selection:
    """Run the fjd layer's models and look for implausible slots. Returns the slots newly withheld or released.

    `dials` selects the withheld mistyped dials, and `also` is where those have changed. The search counts a point's
    days in reception_1d, which in turn counts a withheld slot as missing. So the models run a second time if any slot
    was withheld or released.
    """
    fjd = stored_grids.fjd_tables(transaction.state)
    slots = Selection.union(journal.recomputed[table.name] for table in fjd.values())
    points = slots if also is None else slots | also
    derive(transaction, library, journal, "fjd", also, dials | implausible_slots.withheld(transaction, points))
    by_grid = point_grids.divide(transaction, slots).items()
    moved = Selection.union(
        implausible_slots.update(transaction, journal, fjd[own], one) for own, one in by_grid if len(one)
    )
    if len(moved):
        derive(transaction, library, journal, "fjd", moved, dials | implausible_slots.withheld(transaction, points))
    return moved


def build_servicedata(
    transaction: Transaction, library: Library, journal: Journal, held: Selection, also: Selection | None = None
) -> None:
    derive(transaction, library, journal, "servicedata", also, held)
    fjd = stored_grids.fjd_tables(transaction.state).values()
    touched = [journal.to_audit("servicedata"), *(journal.touched[table.name] for table in fjd)]
    if also is not None:
        touched.append(days_with_slots(transaction, also))
    audit(transaction, Selection.union(touched), held)


def audit(transaction: Transaction, selection: Selection, held: Selection, from_disk: bool = False) -> None:
    """Audit the servicedata of each point in `selection` against the grid that the point is stored on.

    `held` selects what is withheld. With `from_disk`, also verify that the point has no rows left on the wrong grids.
    """
    fjd = stored_grids.fjd_tables(transaction.state)
    for own, windows in point_grids.divide(transaction, selection).items():
        integrity.audit(transaction, "servicedata", windows, _in_whole_slots(transaction, own, held), from_disk, own)
        for other in fjd.keys() - {own} if from_disk else ():
            integrity.absent(transaction, fjd[other], windows)
            if other not in grids_from(own):
                integrity.absent(transaction, tables.figures("servicedata", other), windows)


def still_running(transaction: Transaction, since: int, until: int) -> Selection:
    """Select the time between the clocks `since` and `until` for every pulse point.

    A pulse point holds its last value up to the clock, so its figures change when the clock moves.
    """
    rows = transaction.files(tables.POINT_SETTINGS).read(None, ["pulse"])
    rows = rows.take(rows["pulse"])
    return Selection.of(rows.keys, rows.code, min(since, until), min(max(since, until) + 1, FOREVER)).compact()
