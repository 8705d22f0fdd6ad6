"""Computes formulas in sets: one query for all weighted sums of a level, and one for each other pattern."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake.accounting import member_sums
from meterlake.accounting.member_sums import MEMBERS
from meterlake.accounting.pooling import SLOTS_TO_PERIODS
from meterlake.accounting.share_groups import WEIGHT, ShareGroups
from meterlake.core.clock import FOREVER, GRIDS, NEVER
from meterlake.fjd.points import filled, per_key
from meterlake.frames import keys as keyset
from meterlake.frames import work_units
from meterlake.frames.arrays import Array
from meterlake.frames.calendar import Calendar
from meterlake.frames.keys import SEPARATOR, Keys
from meterlake.frames.rows import Rows, among
from meterlake.frames.selection import Selection
from meterlake.models import builtin_models, spread
from meterlake.models.library import Library, Model
from meterlake.storage import parquet, tables
from meterlake.storage.schema import Column
from meterlake.storage.table_files import Edit, TableFiles
from meterlake.storage.tables.columns import DATA_UNIT
from meterlake.storage.transaction import Applied, Transaction

SOURCES = ("servicedata", "dial", "objectdata", "energydata", MEMBERS)
_READ = ["data_value", "data_flag", "coverage", "measured_share", "collect_cycle", "gap_edges"]
_OPERANDS_AT_ONCE = 4
_OPERANDS_OF_A_SHARE = 2
"""A share by meter usually reads its source and one meter."""


def of_layer(rows: Rows, layer: str) -> Rows:
    """One layer's rows of `formulas` or `named_terms`, keyed as that layer's figures are."""
    in_layer = rows.take(
        pc.starts_with(rows.keys, layer + SEPARATOR).to_numpy(zero_copy_only=False)[rows.code]
    ).compact()
    return Rows(pc.utf8_slice_codeunits(in_layer.keys, len(layer) + 1), in_layer.code, in_layer.time, in_layer.columns)


def table_of(source: str, grid: str) -> str:
    """The name under which a source's figures are read, and noted in a build's journal."""
    return member_sums.name(grid) if source == MEMBERS else f"{'fjd' if source == 'dial' else source}_{grid}"


def validity(rows: Rows) -> Selection:
    """When each row applies, from its `time_begin` and `time_end`."""
    return Selection.of(rows.keys, rows.code, filled(rows, "time_begin", NEVER), filled(rows, "time_end", FOREVER))


@dataclass(frozen=True)
class Links:
    """The terms of a layer's formulas that read one source."""

    terms: Rows
    keys: Keys
    operand: Array
    """Each term's operand among `keys`."""

    @staticmethod
    def of(terms: Rows, source: str) -> "Links":
        terms = terms.take(among(terms.columns["source"], source))
        parts = (terms.columns[f"source_{name}"].dictionary_decode() for name in ("building", "sign", "part"))
        return Links(terms, *keyset.encode(keyset.join(*parts)))

    def pairs(self, keys: Keys, code: Array) -> tuple[Array, Array]:
        """Join sorted rows of the source to the terms that read them. Returns each pair's row and term."""
        return keyset.matches(keys, code, self.keys, self.operand)

    def readers(self, touched: Selection, calendar: Calendar, grid: str) -> Selection:
        """The formulas and times that a change in the source bears on."""
        window, term = self.pairs(touched.keys, touched.code)
        begin, earlier = touched.begin[window], self.terms["next_period"][term]
        begin[earlier] = calendar.floor(grid, calendar.floor(grid, begin[earlier]) - 1)
        return Selection.of(self.terms.keys, self.terms.code[term], begin, touched.end[window])

    def operands(self, selection: Selection, calendar: Calendar, grid: str) -> Selection:
        """What has to be read to compute a selection over the formulas' keys."""
        valid = filled(self.terms, "time_begin", NEVER), filled(self.terms, "time_end", FOREVER)
        term, window, _, _ = selection.cut(self.terms.code, *valid)
        end, later = selection.end[window], self.terms["next_period"][term]
        end[later] = calendar.ceil(grid, end[later] + 1)
        return Selection.of(self.keys, self.operand[term], selection.begin[window], end)


def _stream(table_files: TableFiles, wanted: Selection, grid: str) -> builtin_models.Stream:
    """An operand table in pieces, since one formula may read years of it."""
    names = [*_READ, *(column.name for column in member_sums.COUNTS if column in table_files.table.columns)]

    def pieces() -> Iterator[pa.Table]:
        for part in work_units.on_grid(wanted, table_files.calendar, 1, table_files.table.grid or grid, grid):
            rows = table_files.read(part, names).on(wanted.keys)
            if table_files.table.grid != grid:
                rows = rows.take(table_files.calendar.floor(grid, rows.time) == rows.time)
            yield builtin_models.bind(table_files.table, rows)

    return builtin_models.Stream(
        builtin_models.bind(table_files.table, table_files.empty().select(names)).schema, pieces
    )


def _bind(rows: Rows, table: tables.Table, layer: str) -> pa.Table:
    bound = builtin_models.bind(table, rows)
    return bound.set_column(0, "layer", pa.repeat(layer, len(rows)))


@dataclass(frozen=True)
class Evaluation:
    """A worker's job of computing some of a layer's formulas on one grid."""

    model: Model
    base: str
    grid: str
    figures: dict[tuple[str, str], TableFiles]
    """By source and grid."""

    def __call__(self, job: tuple[Selection, Rows, Rows]) -> Edit:
        return self.figures[self.model.layer, self.grid].put(self.rows(*job), job[0])

    def rows(self, selection: Selection, formulas: Rows, terms: Rows) -> Rows:
        output = self.figures[self.model.layer, self.grid]
        weighted = replace(output.table, columns=(*output.table.columns, Column(WEIGHT, "double", "")))
        shapes, weights = (
            formulas.columns[name].dictionary_decode().fill_null("").to_numpy(zero_copy_only=False)
            for name in ("shape", WEIGHT)
        )
        pooled = filled(formulas, "pooled", False) & (self.grid != self.base)
        parts: list[Rows] = []
        shares: list[Rows] = []
        for shape, weight, is_pooled in sorted(set(zip(shapes, weights, pooled.tolist(), strict=True))):
            alike = formulas.take((shapes == shape) & (weights == weight) & (pooled == is_pooled))
            inputs = self._inputs(selection, alike, terms.take(np.isin(terms.code, alike.code)), is_pooled)
            table = weighted if weight else output.table
            rows = builtin_models.query(self._sql(shape, weight, is_pooled), inputs, table, selection.keys)
            (shares if weight else parts).append(rows.within(selection))
        if any(map(len, shares)):
            parts.append(ShareGroups(formulas, output.calendar, self.grid).divide(Rows.merge(shares)))
        return Rows.merge([parquet.conform(output.table, part) for part in parts] or [output.empty()])

    def _inputs(
        self, selection: Selection, formulas: Rows, terms: Rows, is_pooled: bool
    ) -> dict[str, pa.Table | builtin_models.Stream]:
        layer, base = self.model.layer, self.base
        grid = base if is_pooled else self.grid
        calendar = self.figures[layer, grid].calendar
        if grid != base:  # A day or month that is not over still has a value, if its operands cover as much of it.
            terms = terms.assign(required=np.zeros(len(terms), bool))
        constants = pa.array(map(json.loads, formulas["constants"]), pa.list_(pa.float64()))
        inputs: dict[str, pa.Table | builtin_models.Stream] = {
            "formulas": _bind(formulas.assign(constants=constants), tables.FORMULAS, layer)
        }
        bound = []
        for source in SOURCES:
            links = Links.of(terms, source)
            name = table_of(source, base)
            if name in self.model.inputs:
                inputs[name] = _stream(self.figures[source, grid], links.operands(selection, calendar, grid), grid)
            codes = dict.fromkeys(("source_building", "source_sign", "source_part"), links.operand)
            bound.append(_bind(links.terms.assign(**codes), tables.NAMED_TERMS, layer))
        inputs[tables.NAMED_TERMS.name] = pa.concat_tables(bound)
        span = int(selection.begin.min()), int(selection.end.max())
        inputs[f"periods_{base}"] = builtin_models.periods(calendar, grid, grid, *span)
        if is_pooled:
            inputs["pooled_periods"] = builtin_models.periods(calendar, self.grid, base, *span)
        return inputs

    def _sql(self, shape: str, weight: str, is_pooled: bool) -> str:
        operands = f"\n{self.model.sql}\n"
        key = ", ".join(column.name for column in tables.LAYER_KEYS[self.model.layer])
        if is_pooled:
            operands = SLOTS_TO_PERIODS.format(slots=operands, key=key, base_periods=f"periods_{self.base}")
        # `shape` and `weight` are our own compiler's output, made only of checked arithmetic.
        value = f"TRY(CAST({shape} AS DOUBLE))" if shape else "data_value"
        named = f"SELECT *, operand_values AS x, constants AS c FROM ({operands})"
        share = f"TRY(CAST({weight or 1} AS DOUBLE)) AS {WEIGHT}"
        computed = f"SELECT * REPLACE ({value} AS data_value), {share} FROM ({named})"
        stored = ", ".join([column.name for column in tables.FIGURE if column != DATA_UNIT] + [WEIGHT] * bool(weight))
        return f"SELECT {key}, data_time, {stored} FROM ({computed}) WHERE isfinite(data_value) AND isfinite({WEIGHT})"


class Layer:
    """The compiled formulas of one layer."""

    def __init__(self, transaction: Transaction, library: Library, name: str) -> None:
        base = transaction.state.grid
        self.transaction, self.model, self.name = transaction, library.models[tables.figures(name, base).name], name
        self._member_sums = library.models[member_sums.name(base)].sql
        self.formulas = of_layer(transaction.files(tables.FORMULAS).read(), self.name)
        self.terms = of_layer(transaction.files(tables.NAMED_TERMS).read(), self.name).on(self.formulas.keys)
        self.links = {source: Links.of(self.terms, source) for source in SOURCES}
        self.level = per_key(self.formulas, self.formulas["level"], 0)
        self.additive = per_key(self.formulas, self.formulas["additive"], True)
        self._pooled = self.formulas.code[filled(self.formulas, "pooled", False)]
        self.share_groups = cache(partial(ShareGroups, self.formulas, transaction.calendar))
        """Gives the share groups on a grid."""

    def _units(self, selection: Selection, grid: str) -> Iterator[Selection]:
        """Cut the work into units, each of which holds its share groups whole."""
        calendar, workers = self.transaction.calendar, self.transaction.workers.count
        cuts = "1mo" if grid == "1mo" else "1d"
        groups = self.share_groups(grid)
        if len(held := groups.holding(selection)):
            selection -= groups.members(held)
            spacing = GRIDS[grid] / (_OPERANDS_OF_A_SHARE * groups.sizes)
            for run in work_units.plan(held, calendar, workers, spacing, grid=cuts):
                yield from (groups.members(part).compact() for part in run)
        # A group of members has a partial sum from each shard, and counts as the most operands that are held at once.
        operands = np.bincount(self.terms.code, minlength=len(selection.keys))
        operands[self.links[MEMBERS].terms.code] = _OPERANDS_AT_ONCE
        spacing = GRIDS[grid] / np.clip(operands, 1, _OPERANDS_AT_ONCE)
        for run in work_units.plan(selection, calendar, workers, spacing, grid=cuts):
            yield from run

    def compute(self, selection: Selection, grid: str) -> Applied:
        """Compute the selected formulas, and those that share with them. None may depend on another."""
        transaction, base = self.transaction, self.transaction.state.grid
        figures = {
            (source, read): spread.files(
                transaction, tables.fjd(base) if source == "dial" else tables.figures(source, read)
            )
            for source in ("dial", *tables.LAYER_KEYS)
            for read in (base, grid)
        }
        selection = self.share_groups(grid).widen(transaction.calendar.align(grid, selection))
        for read in {base, grid}:
            # On a coarser grid, a formula that is pooled reads its operands' slots.
            own = selection if read == grid else selection.take(np.isin(selection.code, self._pooled))
            groups = self.links[MEMBERS].operands(own, transaction.calendar, read)
            figures[MEMBERS, read] = member_sums.compute(transaction, self._member_sums, read, groups)
        jobs = ((part, self.formulas.on(part.keys), self.terms.on(part.keys)) for part in self._units(selection, grid))
        edits = transaction.workers.map(Evaluation(self.model, base, grid, figures), jobs)
        return transaction.apply(edits)[tables.figures(self.name, grid).name].inside(selection)
