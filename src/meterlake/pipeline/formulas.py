"""Builds objectdata, energydata and tenantdata."""

import hashlib
from itertools import pairwise

import numpy as np

from meterlake.accounting import evaluate, prices
from meterlake.accounting.evaluate import Layer, Links
from meterlake.accounting.member_sums import MEMBERS
from meterlake.accounting.records import FormulaRecord
from meterlake.accounting.share_groups import ShareGroups
from meterlake.checks import integrity
from meterlake.config.settings import Settings
from meterlake.core.clock import FOREVER, NEVER, grids_from
from meterlake.frames import changes as changed
from meterlake.frames.changes import Changes
from meterlake.frames.compare import differing
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.ingest import renames
from meterlake.models import builtin_models
from meterlake.models.library import Library
from meterlake.models.session import Session
from meterlake.pipeline import baseline_series
from meterlake.pipeline.journal import Journal
from meterlake.registry import folder
from meterlake.storage import parquet, shards, tables
from meterlake.storage.transaction import Transaction

LAYERS = tuple(tables.LAYER_KEYS)[1:]
_FILES = {"objectdata": "objects", "energydata": "energy_model", "tenantdata": "tenants"}
_COMPUTED = [
    "time_begin",
    "time_end",
    "shape",
    "constants",
    "additive",
    "operand_count",
    "required_count",
    "unit",
    "pooled",
    "share_group",
    "share_weight",
]


def _points_digest(shard: Transaction) -> str:
    """Changes when a point appears or goes, or its area, description or first reading does."""
    rows = shard.files(tables.POINT_ACTIVITY).read(None, ["area", "description", "first_time"])
    digest = hashlib.sha256("\n".join(rows.keys.to_pylist()).encode() + rows["first_time"].tobytes())
    for name in ("area", "description"):
        encoded = rows.columns[name].dictionary_decode().dictionary_encode(null_encoding="encode")
        digest.update(repr(encoded.dictionary.to_pylist()).encode() + encoded.indices.to_numpy().tobytes())
    return digest.hexdigest()


def _basis(transaction: Transaction, settings: Settings) -> str:
    """A digest of all that compiling depends on."""
    read = [tables.POINT_SETTINGS, *[tables.POINT_AREAS] * transaction.state.has_members]
    files = sorted(file.path for table in read for file in shards.in_pieces(transaction, table))
    members = transaction.state.has_members and shards.run_on_all(transaction, _points_digest)
    facts = [
        transaction.state.registry_digest,
        transaction.state.point_count,
        transaction.state.grid,
        settings.currency,
    ]
    facts += map(repr, sorted(renames.load(transaction).targets.items()))
    return hashlib.sha256(repr((facts, files, members, transaction.state.builtin_digest)).encode()).hexdigest()[:16]


def _leave_out_forgotten_names(transaction: Transaction, formulas: list[FormulaRecord]) -> None:
    """The registry may still name a tenant that was forgotten. A tenancy that ends later is a new tenant's."""
    notes = transaction.records(tables.FORGOTTEN)
    forgotten = {("tenantdata", note["building"], note["tenant_sign"]): note["forgotten_at"] for note in notes}
    for row in formulas:
        if (row["time_end"] or FOREVER) <= forgotten.get((row["layer"], row["building"], row["sign"]), NEVER):
            row["name"] = None


def compile_registry(transaction: Transaction, settings: Settings) -> dict[str, Selection]:
    """Store the compiled formulas if they may have changed. Returns where each layer's figures are out of date."""
    if transaction.state.formulas_digest == _basis(transaction, settings):
        return {}
    formulas, terms, links, accounts, factors, bills = [], [], [], [], [], []
    regrouped = Selection.whole([])
    if folder.mentions(settings.folder, *_FILES.values(), "tariffs", "factors", "bills", "baselines", ".json"):
        from meterlake.accounting import accounts as accounting
        from meterlake.accounting import baselines, renamed_points, tariffs, utility_bills
        from meterlake.accounting.compiler import Compiler

        listed = baselines.load(settings)
        others = [row for baseline in listed for row in baseline.definitions]
        with Session(transaction.store, transaction.snapshot()) as session:
            compiler = Compiler(settings, transaction, session, others)
            renamed_points.refuse_old_ids(compiler, renames.load(transaction), others)
            compiler.compile()
        formulas, terms, links = compiler.formulas, compiler.terms, compiler.object_points
        transaction.state.has_members, regrouped = compiler.has_members, compiler.members.moved
        rates, factors = tariffs.load(settings), accounting.factors(settings)
        accounts = accounting.compile_accounts(compiler, rates, factors)
        bills = utility_bills.load(settings, compiler)
        prices.store(transaction, rates)
        compiled = baselines.compile_all(listed, compiler, accounts, rates, factors)
        special_days = tariffs.special_days(settings) if listed else {}
        baseline_series.store(transaction, compiled.settings, compiled.formulas, compiled.terms, special_days)
    else:
        baseline_series.store(transaction, [], [], [], {})
        prices.store(transaction, {})
        transaction.clear(tables.FORMULA_MEMBERS)
    transaction.overwrite(tables.ACCOUNTS, parquet.from_records(tables.ACCOUNTS, accounts))
    transaction.overwrite(tables.FACTORS, parquet.from_records(tables.FACTORS, factors))
    if bills or transaction.tables[tables.UTILITY_BILLS.name].files:
        transaction.overwrite(tables.UTILITY_BILLS, parquet.from_records(tables.UTILITY_BILLS, bills))
    transaction.overwrite(tables.OBJECT_POINTS, parquet.from_records(tables.OBJECT_POINTS, links))
    _leave_out_forgotten_names(transaction, formulas)
    moved = []
    for table, records in ((tables.FORMULAS, formulas), (tables.NAMED_TERMS, terms)):
        old, new = transaction.overwrite(table, parquet.from_records(table, records))
        moved.append(differing(old, new, _COMPUTED if table is tables.FORMULAS else list(new.columns)))
    transaction.state.formulas_digest = _basis(transaction, settings)
    present = transaction.files(tables.FORMULAS).read()
    edited = {}
    for layer in LAYERS:
        own, terms_moved, own_terms, applying = (evaluate.of_layer(rows, layer) for rows in (*moved, new, present))
        with_other_members = Links.of(own_terms, MEMBERS).readers(regrouped, transaction.calendar, "1d")
        edited[layer] = _edited(
            transaction,
            own,
            evaluate.validity(terms_moved) | (with_other_members & evaluate.validity(applying)),
            applying,
        )
    return edited


def _edited(transaction: Transaction, formulas: Rows, terms: Selection, present: Rows) -> Selection:
    """When these changed rows apply, for their own formulas and for those that share or shared a source by meter."""
    edited = evaluate.validity(formulas) | terms
    changed_groups, groups = (
        ShareGroups(rows, transaction.calendar, transaction.state.grid) for rows in (formulas, present)
    )
    return groups.widen(edited) | groups.members(changed_groups.holding(edited))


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
    """What changes one share by meter changes the others too."""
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
    """`edited` is where the formulas themselves changed. Adds this layer's changes to `causes`."""
    grids, calendar = grids_from(transaction.state.grid), transaction.calendar
    base = tables.figures(name, grids[0])
    if not transaction.tables[tables.FORMULAS.name].files and not transaction.tables[base.name].files:
        return
    layer = Layer(transaction, library, name)
    keys, edited = layer.formulas.keys, _with_figures(transaction, edited)
    edits = changed.of(edited, f"registry: {_FILES[name]}")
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
