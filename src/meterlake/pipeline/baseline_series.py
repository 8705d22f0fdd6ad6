"""Builds `baseline_series_1d`: each baseline's formulas by day, with the price of its usage."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from meterlake.accounting import evaluate, marginal_prices, member_sums, prices
from meterlake.accounting.evaluate import Evaluation, Links
from meterlake.accounting.member_sums import MEMBERS
from meterlake.accounting.prices import Tariff
from meterlake.fjd.points import per_key
from meterlake.frames import keys as keyset
from meterlake.frames import work_units
from meterlake.frames.arrays import Array, run_lengths, run_starts
from meterlake.frames.rows import Rows, optional
from meterlake.frames.selection import Selection
from meterlake.models import spread
from meterlake.models.library import Library, Model
from meterlake.pipeline import stages
from meterlake.pipeline.journal import Journal
from meterlake.storage import parquet, tables
from meterlake.storage.table_files import Edit, TableFiles
from meterlake.storage.transaction import Transaction

_TABLE = tables.BASELINE_SERIES
_SOURCES = ("servicedata", "objectdata", "energydata")
_EVALUATED_AS = "tenantdata"
"""A baseline's formula may read what a tenant's may, so that layer's model computes it."""
Records = Sequence[Mapping[str, object]]


def store(
    transaction: Transaction, settings: Records, formulas: Records, terms: Records, special_days: dict[str, list[int]]
) -> None:
    """Write the compiled baselines to their tables, unless the project has no baselines and had none before."""
    if settings or transaction.tables[tables.BASELINE_SETTINGS.name].files:
        days = [{"kind": kind, "day_number": day} for kind, listed in special_days.items() for day in sorted({*listed})]
        for table, records in zip(tables.COMPILED_BASELINES, (settings, formulas, terms, days), strict=True):
            transaction.overwrite(table, parquet.from_records(table, records))


@dataclass(frozen=True)
class _Days:
    """A worker's job that evaluates some formulas on one grid and aggregates the results by day."""

    evaluation: Evaluation
    output: TableFiles
    tariff: Tariff | None

    def __call__(self, job: tuple[Selection, Rows, Rows]) -> Edit:
        slots = self.evaluation.rows(*job)
        return self.output.put(self._by_day(slots) if len(slots) else self.output.empty(), job[0])

    def _by_day(self, slots: Rows) -> Rows:
        calendar = self.output.calendar
        day = calendar.floor("1d", slots.time)
        starts = run_starts(slots.code, day)
        slot_length = calendar.ceil(self.evaluation.grid, slots.time + 1) - slots.time
        day_length = calendar.ceil("1d", day[starts] + 1) - day[starts]
        return Rows.of(
            slots.keys,
            slots.code[starts],
            day[starts],
            data_value=np.add.reduceat(slots["data_value"], starts),
            coverage=np.add.reduceat(slots["coverage"] * slot_length, starts) / day_length,
            measured_share=np.add.reduceat(slots["measured_share"] * slot_length, starts) / day_length,
            collect_cycle=optional(np.fmax.reduceat(slots["collect_cycle"].astype(float), starts)).cast("int32"),
            additive=slots["additive"][starts],
            band_price=optional(self._band_prices(slots, starts)),
            tier_price=optional(np.full(len(starts), np.nan)),
        )

    def _band_prices(self, slots: Rows, starts: Array) -> Array:
        """Return each day's mean price, weighted by the energy drawn in each slot, or unweighted if none was drawn."""
        if not self.tariff:
            return np.full(len(starts), np.nan)
        price = marginal_prices.of_slots(self.tariff, slots.time, self.output.calendar)
        drawn = np.maximum(slots["data_value"], 0)
        is_idle = np.repeat(np.add.reduceat(drawn, starts) == 0, run_lengths(starts, len(slots)))
        weight = np.where(is_idle, 1, drawn)
        return np.add.reduceat(np.where(weight > 0, weight * price, 0), starts) / np.add.reduceat(weight, starts)


class _Series:
    def __init__(self, transaction: Transaction, model: Model) -> None:
        self.transaction = transaction
        self.model = model
        self.formulas = evaluate.of_layer(transaction.files(tables.BASELINE_FORMULAS).read(), "baselines")
        self.keys = self.formulas.keys
        self.terms = evaluate.of_layer(transaction.files(tables.BASELINE_TERMS).read(), "baselines").on(self.keys)
        self.tariffs = prices.stored(transaction.state, transaction.files(tables.PRICES))
        settings = {
            keyset.SEPARATOR.join([row["building"], row["name"], "usage"]): row
            for row in transaction.records(tables.BASELINE_SETTINGS)
        }
        self.priced = {code: settings[key] for code, key in enumerate(self.keys.to_pylist()) if key in settings}
        """The settings of each usage formula, by the code of its key."""

    def with_figures(self) -> Selection:
        """Select every formula, over the time in which any operand may have figures."""
        names = (tables.figures(source, "1d").name for source in _SOURCES)
        return Selection.whole(self.keys, *self.transaction.time_span(*names))

    def following(self, journal: Journal) -> Selection:
        """Select the formulas and days whose operands have new figures according to `journal`."""
        return Selection.union(
            Links.of(self.terms, source).readers(
                journal.touched[tables.figures(source, grid).name], self.transaction.calendar, "1d"
            )
            for source in _SOURCES
            for grid in (self.transaction.state.grid, "1d")
        )

    def edits(self, stale: Selection) -> Iterator[Edit]:
        """Yield the edits that recompute the `stale` days.

        Means and plain sums are computed from their operands' daily figures. Any other usage, and usage that has a
        tariff, is computed on the base grid.
        """
        transaction, base = self.transaction, self.transaction.state.grid
        tariff_of = np.full(len(self.keys), "", object)
        tariff_of[list(self.priced)] = [row["tariff"] or "" for row in self.priced.values()]
        needs_slots = per_key(self.formulas, self.formulas["additive"] & (self.formulas["required_count"] > 0), False)
        grid_of = np.where(needs_slots | (tariff_of != ""), base, "1d")
        figures = {
            (layer, grid): spread.files(transaction, tables.figures(layer, grid))
            for layer in tables.LAYER_KEYS
            for grid in (base, "1d")
        }
        for grid in (base, "1d"):  # A baseline has no members of its own.
            figures[MEMBERS, grid] = TableFiles(transaction.store, member_sums.table(grid), transaction.calendar, ())
        for grid, tariff in sorted(set(zip(grid_of[stale.code].tolist(), tariff_of[stale.code], strict=True))):
            alike = stale.take(((grid_of == grid) & (tariff_of == tariff))[stale.code])
            parts = work_units.on_grid(alike, transaction.calendar, transaction.workers.count, grid, "1d")
            jobs = ((part, self.formulas.on(part.keys), self.terms.on(part.keys)) for part in parts)
            days = _Days(
                Evaluation(self.model, base, grid, figures), transaction.files(_TABLE), self.tariffs.get(tariff)
            )
            yield from transaction.workers.map(days, jobs)

    def price_tiers(self, stale: Selection) -> None:
        """Recompute `tier_price` on all days of each `stale` formula that has a tiered tariff.

        One day's usage can move its whole billing period, or year, into another tier.
        """
        transaction = self.transaction
        tiered = {name for name, tariff in self.tariffs.items() if any(rate.kind == "tier" for rate in tariff.rates)}
        codes = [code for code in np.unique(stale.code).tolist() if self.priced.get(code, {}).get("tariff") in tiered]
        if not codes:
            return
        whole = Selection.of(self.keys, np.array(codes))
        rows = transaction.files(_TABLE).read(whole).on(self.keys)
        price = np.zeros(len(rows))
        for code, start, count in zip(*np.unique(rows.code, return_index=True, return_counts=True), strict=True):
            days, settings = slice(start, start + count), self.priced[code]
            usage = rows["data_value"][days] * settings["to_tariff_unit"]
            price[days] = marginal_prices.of_tiers(
                self.tariffs[settings["tariff"]],
                rows.time[days],
                usage,
                transaction.state.billing_day,
                transaction.calendar,
            )
        transaction.put(_TABLE, rows.assign(tier_price=price), whole)


def _compute(transaction: Transaction, library: Library, journal: Journal, everything: bool) -> None:
    series = _Series(transaction, library.models[tables.figures(_EVALUATED_AS, transaction.state.grid).name])
    read = (*tables.COMPILED_BASELINES, tables.PRICES)
    is_edited = transaction.differs("tariffs", "billing_day") or any(transaction.has_changed(one.name) for one in read)
    if everything or is_edited:
        stored = transaction.files(_TABLE)
        journal.note(_TABLE.name, transaction.put(_TABLE, stored.empty(), stored.read(None, []).extent()))
        stale = series.with_figures()
    else:
        stale = series.following(journal) | journal.asked_for(_TABLE.name, series.keys)
    stale = transaction.calendar.align("1d", stale.on(series.keys))
    if len(stale):
        journal.note(_TABLE.name, transaction.apply(series.edits(stale))[_TABLE.name].inside(stale))
        series.price_tiers(stale)


def build(transaction: Transaction, library: Library, journal: Journal, everything: bool) -> None:
    """Bring `baseline_series_1d` up to date. In a project without baselines, nothing is read or written."""
    if any(transaction.tables[table.name].files for table in (tables.BASELINE_SETTINGS, _TABLE)):
        stage = stages.baseline_series(transaction.state.grid)
        with stages.running(transaction, stage), journal.timing(_TABLE.name):
            _compute(transaction, library, journal, everything)
