"""Computes formulas in sets: one query for all weighted sums of a level, and one for each other pattern."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from meterlake import tables
from meterlake.clock import FOREVER, GRIDS, NEVER
from meterlake.fjd.points import filled, per_key
from meterlake.frames import keys as keyset
from meterlake.frames import units
from meterlake.frames.arrays import Array, expand, owners
from meterlake.frames.calendar import Calendar
from meterlake.frames.keys import SEPARATOR, Keys
from meterlake.frames.rows import Rows, among
from meterlake.frames.selection import Selection
from meterlake.lake.draft import Applied, Draft
from meterlake.lake.shelf import Edit, Shelf
from meterlake.models import coded
from meterlake.models.library import Model

SOURCES = ("servicedata", "dial", "objectdata", "energydata")
_READ = ["data_value", "data_flag", "coverage", "measured_share", "collect_cycle"]


def of_layer(rows: Rows, layer: str) -> Rows:
    """One layer's rows of `formulas` or `formula_terms`, keyed as that layer's figures are."""
    own = rows.take(pc.starts_with(rows.keys, layer + SEPARATOR).to_numpy(zero_copy_only=False)[rows.code]).compact()
    return Rows(pc.utf8_slice_codeunits(own.keys, len(layer) + 1), own.code, own.time, own.columns)


def validity(rows: Rows) -> Selection:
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
        """Every pairing of rows over the source's keys with the terms that read them: the row, and the term."""
        wanted = keyset.locate(keys, self.keys)[self.operand]
        first = np.searchsorted(code, wanted)
        count = np.searchsorted(code, wanted, "right") - first
        return expand(first, count), owners(count)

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


def _stream(shelf: Shelf, wanted: Selection, grid: str) -> coded.Stream:
    """An operand table in pieces, since one formula may have a million members."""

    def pieces() -> Iterator[pa.Table]:
        for part in units.on_grid(wanted, shelf.calendar, 1, shelf.table.grid or grid, grid):
            rows = shelf.read(part, _READ).on(wanted.keys)
            if shelf.table.grid != grid:
                rows = rows.take(shelf.calendar.floor(grid, rows.time) == rows.time)
            yield coded.bind(shelf.table, rows)

    return coded.Stream(coded.bind(shelf.table, shelf.empty().select(_READ)).schema, pieces)


def _bind(rows: Rows, table: tables.Table, layer: str) -> pa.Table:
    bound = coded.bind(table, rows)
    return bound.set_column(0, "layer", pa.repeat(layer, len(rows)))


def _run_unit(model: Model, base: str, shelves: dict[str, Shelf], job: tuple[Selection, Rows, Rows]) -> Edit:
    selection, formulas, terms = job
    output = shelves[model.layer]
    calendar, grid = output.calendar, output.table.grid or base
    parts = [output.empty().on(selection.keys)]
    shapes = formulas.columns["shape"].dictionary_decode().fill_null("")
    for shape in shapes.unique().to_pylist():
        own = formulas.take(pc.equal(shapes, shape).to_numpy(zero_copy_only=False))
        constants = pa.array(map(json.loads, own["constants"]), pa.list_(pa.float64()))
        inputs: dict[str, pa.Table | coded.Stream] = {
            "formulas": _bind(own.assign(constants=constants), tables.FORMULAS, model.layer)
        }
        bound = []
        for source in SOURCES:
            links = Links.of(terms.take(np.isin(terms.code, own.code)), source)
            name = f"{'fjd' if source == 'dial' else source}_{base}"
            if name in model.inputs:
                inputs[name] = _stream(shelves[source], links.operands(selection, calendar, grid), grid)
            codes = dict.fromkeys(("source_building", "source_sign", "source_part"), links.operand)
            bound.append(_bind(links.terms.assign(**codes), tables.FORMULA_TERMS, model.layer))
        inputs["formula_terms"] = pa.concat_tables(bound)
        span = int(selection.begin.min()), int(selection.end.max())
        inputs[f"periods_{base}"] = coded.periods(calendar, grid, grid, *span)
        # `shape` is our own compiler's output, made only of checked arithmetic.
        value = f"TRY(CAST({shape} AS DOUBLE))" if shape else "data_value"
        named = f"SELECT *, operand_values AS x, constants AS c FROM (\n{model.sql}\n)"
        computed = (
            f"SELECT * EXCLUDE (x, c, operand_values, constants, shape) REPLACE ({value} AS data_value) FROM ({named})"
        )
        rows = coded.query(
            f"SELECT * FROM ({computed}) WHERE isfinite(data_value)", inputs, output.table, selection.keys
        )
        parts.append(rows.within(selection))
    return output.put(Rows.merge(parts), selection)


class Layer:
    """The compiled formulas of one layer."""

    def __init__(self, draft: Draft, model: Model) -> None:
        self.draft, self.model, self.name = draft, model, model.layer
        self.formulas = of_layer(draft.shelf(tables.FORMULAS).read(), self.name)
        self.terms = of_layer(draft.shelf(tables.FORMULA_TERMS).read(), self.name).on(self.formulas.keys)
        self.links = {source: Links.of(self.terms, source) for source in SOURCES}
        self.level = per_key(self.formulas, self.formulas["level"], 0)
        self.additive = per_key(self.formulas, self.formulas["additive"], True)

    def compute(self, selection: Selection, grid: str) -> Applied:
        """Compute selected formulas, none of which reads another of them."""
        draft, base = self.draft, self.draft.state["grid"]
        shelves = {name: draft.shelf(tables.figures(name, grid)) for name in tables.LAYER_KEYS}
        shelves["dial"] = draft.shelf(tables.fjd(base))
        spacing = GRIDS[grid] / np.clip(np.bincount(self.terms.code, minlength=len(selection.keys)), 1, 4)
        selection = draft.calendar.align(grid, selection)
        runs = units.plan(
            selection, draft.calendar, draft.workers.count, spacing, grid="1mo" if grid == "1mo" else "1d"
        )
        jobs = ((part, self.formulas.on(part.keys), self.terms.on(part.keys)) for run in runs for part in run)
        edits = draft.workers.map(partial(_run_unit, self.model, base, shelves), jobs)
        return draft.apply(edits)[shelves[self.name].table.name].inside(selection)
