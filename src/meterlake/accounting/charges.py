"""Computes `charges_1d`: each account's usage by band and day, and its load at its pool's daily peak."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from meterlake.accounting.evaluate import of_layer
from meterlake.accounting.prices import UNPRICED, Tariff
from meterlake.core.clock import GRIDS, HOUR
from meterlake.frames import keys as keyset
from meterlake.frames.arrays import Array, run_lasts, run_lengths, run_starts, sum_by
from meterlake.frames.calendar import Calendar
from meterlake.frames.rows import Rows, among, repeated
from meterlake.frames.selection import Selection
from meterlake.storage import parquet
from meterlake.storage.table_files import Edit, TableFiles

TOTAL = -1
"""The `rate` of the row that has a day's whole usage. It is no charge; tiers and fixed charges are shared by it."""
NO_RATE = -2


@dataclass(frozen=True)
class Pricing:
    tariffs: dict[str, Tariff]
    figures: dict[str, TableFiles]
    output: TableFiles
    grid: str

    def _usage(self, accounts: Rows, selection: Selection) -> Rows:
        windows = Rows.of(selection.keys, selection.code, selection.begin, end=selection.end)
        parts = []
        for layer, table_files in self.figures.items():
            own = of_layer(windows, layer)
            rows = table_files.read(
                Selection(own.keys, own.code, own.time, own["end"]), ["data_value", "coverage", "measured_share"]
            )
            parts.append(Rows(keyset.join(layer, rows.keys), rows.code, rows.time, rows.columns).on(accounts.keys))
        return Rows.merge(parts)

    def __call__(self, job: tuple[Rows, Selection]) -> Edit:
        """`job` has whole pools' rows of `accounts`, and their days."""
        accounts, selection = job
        usage, parts = self._usage(accounts, selection), [self.output.empty().on(accounts.keys)]
        for name in set(accounts["tariff"]):
            if len(rows := usage.take(among(accounts.columns["tariff"], name)[usage.code])):
                found = _Days(self.tariffs[name], accounts, rows, self.output.calendar, self.grid).charges()
                parts += [
                    parquet.conform(self.output.table, part.assign(tariff=repeated(name, len(part)))) for part in found
                ]
        return self.output.put(Rows.merge(parts), selection)


class _Days:
    def __init__(self, tariff: Tariff, accounts: Rows, rows: Rows, calendar: Calendar, grid: str) -> None:
        self.tariff, self.accounts, self.rows, self.calendar, self.grid = tariff, accounts, rows, calendar, grid
        self.edges, self.slot = calendar.locate(grid, rows.time)
        self.quantity = rows["data_value"] * accounts["to_tariff_unit"][rows.code]
        self.day = calendar.floor("1d", self.edges[:-1])[self.slot]
        self.starts = run_starts(rows.code, self.day)
        self.group = np.repeat(np.arange(len(self.starts)), run_lengths(self.starts, len(rows)))
        self.measured = self._sum(rows["measured_share"]) / self._sum(rows["coverage"])

    def _sum(self, values: Array) -> Array:
        return sum_by(self.group, values, len(self.starts))

    def _lines(
        self, rate: int, charge: str, kind: str, mask: Array, quantity: Array, price: Array | None = None
    ) -> Rows:
        amount = {} if price is None else {"exact_amount": self._sum(np.where(mask, quantity * price, 0))}
        rows = Rows.of(
            self.rows.keys,
            self.rows.code[self.starts],
            self.day[self.starts],
            quantity=self._sum(quantity * mask),
            **amount,
        )
        labels = {"charge": repeated(charge, len(rows)), "kind": repeated(kind, len(rows))}
        return rows.assign(rate=np.full(len(rows), rate), measured_share=self.measured, **labels).take(
            self._sum(mask) > 0
        )

    def charges(self) -> list[Rows]:
        tariff, slot, time = self.tariff, self.slot, self.edges[:-1]
        applies, prices = tariff.applies(tariff.slots(time, self.calendar)), tariff.prices(time)
        kinds = np.array([rate.kind for rate in tariff.rates])
        basis = "energy" if "energy" in kinds else "tier" if "tier" in kinds else None
        unpriced = np.any(applies & np.isnan(prices), axis=0)
        if basis:
            unpriced |= ~applies[kinds == basis].any(axis=0)
        parts = [self._lines(TOTAL, "total", "total", np.ones(len(slot), bool), self.quantity)]
        parts.append(self._lines(NO_RATE, UNPRICED, "energy", unpriced[slot], self.quantity))
        for index, rate in enumerate(tariff.rates):
            mask = (applies[index] & ~unpriced)[slot]
            if rate.kind in ("energy", "surcharge") and mask.any():
                parts.append(self._lines(index, rate.charge, rate.kind, mask, self.quantity, prices[index][slot]))
            elif rate.kind == "demand" and mask.any():
                parts.append(self._lines(index, rate.charge, rate.kind, *self._at_peak(mask), prices[index][slot]))
        return parts

    def _at_peak(self, mask: Array) -> tuple[Array, Array]:
        """The rows in their pool's highest demand interval of the day, and each row's usage per hour in it."""
        edges, interval = self.calendar.locate(max(self.grid, "15min", key=GRIDS.__getitem__), self.rows.time)
        pool = pc.dictionary_encode(self.accounts.columns["pool"].dictionary_decode()).indices.to_numpy()[
            self.rows.code
        ]
        cells, cell = np.unique(pool.astype(np.int64) * len(edges) + interval, return_inverse=True)
        load = self.quantity * HOUR / np.diff(edges)[interval]
        joint = sum_by(cell, load * (self.accounts["depth"] == 0)[self.rows.code], len(cells))
        joint[sum_by(cell, mask, len(cells)) == 0] = -np.inf
        owner, day = cells // len(edges), self.calendar.floor("1d", edges[cells % len(edges)])
        order = np.lexsort((-cells, joint, day, owner))
        peak = np.zeros(len(cells), bool)
        peak[order[run_lasts(owner[order], day[order])]] = True
        return mask & peak[cell], load
