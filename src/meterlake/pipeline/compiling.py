"""Compiles the registry's formulas, tariffs and bills into their tables, and finds the figures that are then stale."""

import hashlib
from collections.abc import Mapping, Sequence

import pyarrow as pa

from meterlake.accounting import evaluate, prices
from meterlake.accounting.evaluate import Links
from meterlake.accounting.member_sums import MEMBERS
from meterlake.accounting.records import FormulaRecord
from meterlake.accounting.share_groups import ShareGroups
from meterlake.config.settings import Settings
from meterlake.core.clock import FOREVER, NEVER
from meterlake.frames.compare import differing, differing_times
from meterlake.frames.rows import Rows
from meterlake.frames.selection import Selection
from meterlake.ingest.merging import renames
from meterlake.models.session import Session
from meterlake.pipeline import baseline_series
from meterlake.pipeline.formulas import FILES, LAYERS
from meterlake.registry import folder, platform_tasks
from meterlake.storage import parquet, shards, tables
from meterlake.storage.schema import Table
from meterlake.storage.transaction import Transaction

_COMPUTED = [
    *("shape", "constants", "additive", "operand_count", "required_count"),
    *("unit", "pooled", "share_group", "share_weight"),
]
"""The columns of `formulas` that figures depend on, besides the times."""
_SHEETS = *FILES.values(), "tariffs", "factors", "bills", "budgets", "baselines", platform_tasks.OUTPUTS, ".json"
_COMPILED = (
    tables.FORMULAS,
    tables.NAMED_TERMS,
    tables.ACCOUNTS,
    tables.FACTORS,
    tables.OBJECT_POINTS,
    tables.UTILITY_BILLS,
    tables.BUDGETS,
)


def _points_digest(shard: Transaction) -> str:
    """Return a digest of the shard's points, with the area, description and first reading time of each."""
    rows = shard.files(tables.POINT_ACTIVITY).read(None, ["area", "description", "first_time"])
    digest = hashlib.sha256("\n".join(rows.keys.to_pylist()).encode() + rows["first_time"].tobytes())
    for name in ("area", "description"):
        encoded = rows.columns[name].dictionary_decode().dictionary_encode(null_encoding="encode")
        digest.update(repr(encoded.dictionary.to_pylist()).encode() + encoded.indices.to_numpy().tobytes())
    return digest.hexdigest()


def _basis(transaction: Transaction, settings: Settings) -> str:
    """A digest of all that compiling depends on."""
    state = transaction.state
    read = [tables.POINT_SETTINGS, *[tables.POINT_AREAS] * state.has_members]
    files = sorted(file.path for table in read for file in shards.in_pieces(transaction, table))
    members = state.has_members and shards.run_on_all(transaction, _points_digest)
    facts = [state.registry_digest, state.point_count, state.grid, settings.currency]
    facts += map(repr, sorted(renames.load(transaction).targets.items()))
    return hashlib.sha256(repr((facts, files, members, state.builtin_digest)).encode()).hexdigest()[:16]


def _leave_out_forgotten_names(transaction: Transaction, formulas: list[FormulaRecord]) -> None:
    """Erase the names of forgotten tenants from `formulas`, since the registry may still have them.

    A tenancy that ends after its sign was forgotten belongs to a new tenant, and keeps its name.
    """
    notes = transaction.records(tables.FORGOTTEN)
    forgotten = {("tenantdata", note["building"], note["tenant_sign"]): note["forgotten_at"] for note in notes}
    for row in formulas:
        if (row["time_end"] or FOREVER) <= forgotten.get((row["layer"], row["building"], row["sign"]), NEVER):
            row["name"] = None


def _compile(transaction: Transaction, settings: Settings) -> tuple[dict[Table, pa.Table], Selection]:
    """Compile the registry, and store the members of groups, the prices and the baselines.

    Returns the rows of the other compiled tables, and the groups and times whose members have changed.
    """
    from meterlake.accounting import accounts as accounting
    from meterlake.accounting import (
        baselines,
        budgets,
        member_counts,
        renamed_points,
        stand_ins,
        tariffs,
        utility_bills,
    )
    from meterlake.accounting.compiler import Compiler

    listed = baselines.load(settings)
    others = [row for baseline in listed for row in baseline.definitions]
    with Session(transaction.store, transaction.snapshot()) as session, stand_ins.plain_errors():
        compiler = Compiler(settings, transaction, session, others)
        renamed_points.refuse_old_ids(compiler, renames.load(transaction), others)
        compiler.compile()
        _leave_out_forgotten_names(transaction, compiler.formulas)
        rates, factors = tariffs.load(settings), accounting.factors(settings)
        accounts = accounting.compile_accounts(compiler, rates, factors)
        records: dict[Table, Sequence[Mapping[str, object]]] = {
            tables.FORMULAS: compiler.formulas,
            tables.NAMED_TERMS: compiler.terms,
            tables.ACCOUNTS: accounts,
            tables.FACTORS: factors,
            tables.OBJECT_POINTS: compiler.object_points,
            tables.UTILITY_BILLS: utility_bills.load(settings, compiler),
            tables.BUDGETS: budgets.load(settings, compiler),
        }
        rows = {table: parquet.of_records(table, own) for table, own in records.items()}
        compiled = baselines.compile_all(listed, compiler, accounts, rates, factors)
        rows = compiler.stand_ins.copy(session, rows)
        if expected := compiler.members.expected:
            formulas, terms = rows[tables.FORMULAS], rows[tables.NAMED_TERMS]
            rows[tables.FORMULAS] = member_counts.by_stretch(session.connection, formulas, terms, expected)
    transaction.state.has_members = compiler.has_members
    prices.store(transaction, rates)
    special_days = tariffs.special_days(settings) if listed else {}
    baseline_series.store(transaction, compiled.settings, compiled.formulas, compiled.terms, special_days)
    return rows, compiler.members.moved


def update(transaction: Transaction, settings: Settings) -> dict[str, Selection]:
    """Store the compiled formulas if they may have changed. Returns where each layer's figures are out of date."""
    had_members, basis = transaction.state.has_members, _basis(transaction, settings)
    if transaction.state.formulas_digest == basis:
        return {}
    if folder.mentions(settings.folder, *_SHEETS):
        rows, regrouped = _compile(transaction, settings)
    else:
        rows = {table: parquet.of_records(table, []) for table in _COMPILED}
        regrouped = Selection.whole([])
        baseline_series.store(transaction, [], [], [], {})
        prices.store(transaction, {})
        transaction.clear(tables.FORMULA_MEMBERS)
    versions = {
        table: transaction.overwrite(table, parquet.from_arrow(table, rows.pop(table)).sorted()) for table in list(rows)
    }
    is_same_basis = transaction.state.has_members == had_members
    transaction.state.formulas_digest = basis if is_same_basis else _basis(transaction, settings)
    return _outdated(transaction, versions[tables.FORMULAS], versions[tables.NAMED_TERMS], regrouped)


def _outdated(
    transaction: Transaction, formulas: tuple[Rows, Rows], terms: tuple[Rows, Rows], regrouped: Selection
) -> dict[str, Selection]:
    """Return where each layer's figures are out of date. `formulas` and `terms` each hold the old and the new rows."""
    calendar, grid = transaction.calendar, transaction.state.grid
    moved = differing(*formulas, [*_COMPUTED, "time_begin", "time_end"])
    moved_terms, keys = differing(*terms, list(terms[1].columns)), Selection.of(moved.keys, moved.code)
    old, new = (rows.on(keys.keys).within(keys) for rows in formulas)
    outdated = {}
    for layer in LAYERS:
        present = evaluate.of_layer(formulas[1], layer)
        edited = differing_times(evaluate.of_layer(old, layer), evaluate.of_layer(new, layer), _COMPUTED)
        edited |= evaluate.validity(evaluate.of_layer(moved_terms, layer))
        if len(regrouped):
            members = Links.of(evaluate.of_layer(terms[1], layer), MEMBERS)
            edited |= members.readers(regrouped, calendar, "1d") & evaluate.validity(present)
        # A formula that is or was in the same share group as an edited formula is out of date too.
        before, now = (ShareGroups(rows, calendar, grid) for rows in (evaluate.of_layer(moved, layer), present))
        outdated[layer] = now.widen(edited) | now.members(before.holding(edited))
    return outdated
