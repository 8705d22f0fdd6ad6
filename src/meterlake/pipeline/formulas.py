"""Builds objectdata, energydata and tenantdata."""

from itertools import pairwise

import numpy as np

from meterlake.accounting import evaluate
from meterlake.accounting.evaluate import Layer
from meterlake.accounting.share_groups import ShareGroups
from meterlake.checks import integrity
from meterlake.core.clock import grids_from
from meterlake.frames import changes as changed
from meterlake.frames.changes import Changes
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.models import builtin_models
from meterlake.models.library import Library
from meterlake.pipeline.journal import Journal
from meterlake.storage import tables
from meterlake.storage.transaction import Transaction

LAYERS = tuple(tables.LAYER_KEYS)[1:]
FILES = {"objectdata": "objects", "energydata": "energy_model", "tenantdata": "tenants"}
"""The registry's file for each layer."""


def all_formulas(transaction: Transaction) -> dict[str, Selection]:
    rows = transaction.files(tables.FORMULAS).read(None, [])
    return {layer: Selection.whole(evaluate.of_layer(rows, layer).keys) for layer in LAYERS}


def _with_figures(transaction: Transaction, selection: Selection) -> Selection:
    base = transaction.state.grid
    names = [tables.fjd(base).name, *(tables.figures(layer, base).name for layer in LAYERS)]
    first, end = transaction.time_span(*names)
    return selection.clip(transaction.calendar.start(base, first - 1), end)


def _causes(layer: Layer, causes: dict[str, Changes]) -> Changes:
    """The operands' changes, restated for the formulas that read them."""
    parts = []
    for source, links in layer.links.items():
        if (operands := causes.get("servicedata" if source == "dial" else source)) and len(links.terms):
            row, term = links.pairs(operands.keys, operands.code)
            parts.append(Rows(links.terms.keys, links.terms.code[term], operands.time[row], operands.take(row).columns))
    return changed.by_cause(changed.merge(parts))


def _with_sharers(groups: ShareGroups, changes: Changes) -> Changes:
    """Extend `changes` to all formulas of each share group, since one changed share changes the others."""
    if not len(groups.keys):
        return changes
    causes = changes["cause"]
    return changed.merge(
        changed.of(groups.widen(changed.selection(changes.take(causes == cause))), cause) for cause in set(causes)
    )


def build(
    transaction: Transaction,
    library: Library,
    journal: Journal,
    name: str,
    edited: Selection,
    causes: dict[str, Changes],
) -> None:
    """Recompute and audit the stale figures of the layer `name`, and add that layer's changes to `causes`.

    `edited` selects the formulas and times whose definitions changed.
    """
    grids, calendar = grids_from(transaction.state.grid), transaction.calendar
    base = tables.figures(name, grids[0])
    if not transaction.tables[tables.FORMULAS.name].files and not transaction.tables[base.name].files:
        return
    layer = Layer(transaction, library, name)
    keys, edited = layer.formulas.keys, _with_figures(transaction, edited)
    edits = changed.of(edited, f"registry: {FILES[name]}")
    for _ in range(int(layer.level.max(initial=0)) + 1):
        causes[name] = changed.merge([edits, _with_sharers(layer.share_groups(grids[0]), _causes(layer, causes))])
    journal.reason = changed.summary(causes[name]) or journal.asked.reason
    gone = edited - Selection.whole(keys)

    def by_level(grid: str, wanted: np.ndarray) -> None:
        table = tables.figures(name, grid)
        for level in np.unique(layer.level[wanted]):
            stale = edited.on(keys) | journal.asked_for(table.name, keys)
            for source, links in layer.links.items():
                read = evaluate.table_of(source, grids[0] if source == "dial" else grid)
                stale |= links.readers(journal.touched[read], calendar, grid)
            stale = layer.share_groups(grid).widen(stale.on(keys))
            with journal.timing(table.name):
                journal.note(table.name, layer.compute(stale.take((wanted & (layer.level == level))[stale.code]), grid))

    for grid in grids if len(gone) else ():
        table = tables.figures(name, grid)
        journal.note(table.name, transaction.put(table, transaction.files(table).empty(), calendar.align(grid, gone)))
    by_level(grids[0], np.ones(len(keys), bool))
    summed = Selection.of(keys, np.flatnonzero(layer.additive))
    for finer, grid in pairwise(grids):
        source, table = tables.figures(name, finer), tables.figures(name, grid)
        stale = (journal.touched[source.name] | edited | journal.asked_for(table.name, keys)) & summed
        with journal.timing(table.name):
            journal.note(
                table.name, builtin_models.derive(transaction, library.models[table.name], source, table, stale)
            )
        by_level(grid, ~layer.additive)
    integrity.audit(transaction, name, journal.to_audit(name), Selection.whole([]))
