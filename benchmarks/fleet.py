"""Generated registers with a known total, as tables and as E-files."""

import datetime as dt
from dataclasses import dataclass

import numpy as np
import polars as pl

START = dt.datetime(2024, 3, 4)
DAY = 86400


@dataclass
class Fleet:
    meters: int
    cycle: int = 300
    funcids: int = 1
    ids: str = "M{:011d}"
    order: str = "time"
    """time, meter or random."""
    faulty: float = 0
    """The share of readings that are missing or wrong, half each. A series' ends are always sound."""
    waves: tuple = ((0.5, DAY / 2 / np.pi), (0.4, 411))
    """What moves usage, as sizes that sum to under 1 and seconds for a radian: a daily swing and a faster ripple."""

    def __post_init__(self):
        chance, count = np.random.default_rng(self.meters), self.meters * self.funcids
        names = [self.ids.format(number) for number in chance.choice(10**9, self.meters, replace=False)]
        self.points = pl.DataFrame({"meter": names}).join(
            pl.DataFrame({"funcid": [f"P{index}" for index in range(self.funcids)]}), how="cross"
        )
        self.first, self.rate = chance.uniform(1e3, 5e5, count), chance.lognormal(3.5, 1, count) / DAY
        self.lag, self.phase = chance.integers(0, min(self.cycle, 60) // 2, count), chance.uniform(0, 6, count)

    def dial(self, second):
        """Always rising."""
        waves = sum(size * np.sin(second / period + self.phase) * period for size, period in self.waves)
        return np.round(self.first + self.rate * (second + waves), 2)

    def usage(self, seconds):
        return float((self.dial(seconds - self.cycle + self.lag) - self.dial(self.lag)).sum())

    def rows(self, begin, end, whole=(0, DAY)):
        """The readings between two seconds after START."""
        second = np.arange(begin, end, self.cycle)[:, None] + self.lag
        value, chance = self.dial(second), np.random.default_rng(begin)
        inner = (second >= whole[0] + 3 * self.cycle) & (second < whole[1] - 3 * self.cycle)
        luck = np.where(inner, chance.random(value.shape), 1) if self.faulty else np.ones(1)
        value = np.where(luck < self.faulty / 4, 0, np.where(luck < self.faulty / 2, value * 100, value))
        table = self.points[np.tile(np.arange(len(self.points)), len(second))].with_columns(
            receivetime=(np.datetime64(START, "ms") + second.ravel() * 1000), data=value.ravel()
        )
        if self.faulty:
            table = table.filter(((luck < self.faulty / 2) | (luck >= self.faulty)).ravel())
        if self.order == "random":
            return table.sample(fraction=1, shuffle=True, seed=1)
        return table.sort("meter", "funcid", maintain_order=True) if self.order == "meter" else table

    def _pieces(self, begin, end):
        step = max(2_000_000 // len(self.points), 1) * self.cycle
        return (self.rows(since, min(since + step, end), (begin, end)) for since in range(begin, end, step))

    def csv(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        with (path := folder / "day.csv").open("wb") as file:
            for number, rows in enumerate(self._pieces(0, DAY)):
                cells = rows.select(pl.lit("LN").alias("building"), pl.all())
                cells.write_csv(file, include_header=not number, datetime_format="%F %T", float_precision=2)
        return path

    def efile(self, folder, begin=0, end=DAY):
        folder.mkdir(parents=True, exist_ok=True)
        count = 0
        with (partial := folder / "partial.tmp").open("wb") as file:
            file.write(b"@\tID\tAREA\tTYPE\tTIME\tCONTENT\tDESC\r\n")
            for rows in self._pieces(begin, end):
                stamp = pl.col("receivetime").dt.strftime("%Y%m%d%H%M%S")
                cells = rows.select(
                    a=pl.lit("#"), b="meter", c=pl.lit("SY"), d="funcid", e=stamp, f="data", g=pl.lit("*")
                )
                text = cells.write_csv(include_header=False, separator="\t", line_terminator="\r\n", float_precision=2)
                file.write(text.encode().replace(b"\t*\r", "\t正向有功\r".encode("gb2312")))
                count += len(rows)
        return partial.rename(folder / f"LN{moment(end):%Y%m%d%H%M%S}-PIAS-{count}-01.txt")


def moment(second):
    return START + dt.timedelta(seconds=second)
