"""Plants faults in series of usage, and scores the anomalies found. Run it to print the score."""

import datetime as dt
from collections import Counter
from typing import NamedTuple

import duckdb
import numpy as np
import polars as pl
from support import real

from meterlake.analytics import anomaly_days
from meterlake.core.resources import packaged
from meterlake.models import rule_macros

FIRST_DAY = dt.date(2020, 1, 6)
DAYS_AT_FAULT = {"zero": 14, "stuck": 10, "level shift": 35, "night base load": 21, "unusual day": 1}


def by_day(frame, time, value, register=False, per_day=24):
    """An array of days by hours, or of days by one, with NaN where nothing is known."""
    every = "1h" if per_day == 24 else "1d"
    rows = frame.select(time=time, value=value).drop_nulls("time").unique("time", keep="first").sort("time")
    rows = rows.upsample("time", every=every)
    values = rows["value"].cast(pl.Float64).to_numpy()
    if register:
        values = np.diff(values)
        values[values < 0] = np.nan
    values = np.concatenate([np.full(rows["time"][0].hour, np.nan), values])
    return values[: len(values) // per_day * per_day].reshape(-1, per_day)


def first_series():
    series = {}
    for name, pattern in {"solar": "*solar*", "import": "*_orig_*", "use": "*t_Current*", "gas": "gas*"}.items():
        paths = sorted(real("toon-home").glob(f"{pattern}hours.csv.gz"))
        frame = pl.concat(pl.read_csv(path, has_header=False, new_columns=["time", "dial"]) for path in paths)
        both_tariffs = frame.group_by("time").agg(dial=pl.when(pl.len() == len(paths)).then(pl.col("dial").sum()))
        series[f"toon {name}"] = by_day(both_tariffs, pl.from_epoch(pl.col("time") + 3600), pl.col("dial"), True)
    frame = pl.read_csv(real("steel-15min") / "Steel_industry_data.csv.gz", infer_schema_length=None)
    series["steel"] = frame["Usage_kWh"].to_numpy().reshape(-1, 24, 4).sum(axis=2)
    frame = pl.read_csv(real("heating-daily") / "daily_heat.csv")
    series["heating"] = by_day(frame, pl.col("day").str.to_datetime(), pl.col("usage"), per_day=1)
    return series


def other_series():
    series = {}
    frame = pl.read_csv(real("opsd-household") / "household_data_60min_singleindex.csv.gz", infer_schema=False)
    time = pl.col("utc_timestamp").str.head(19).str.to_datetime() + dt.timedelta(hours=1)
    for name in frame.select("^DE_KN.*$").columns:
        series[name.replace("DE_KN_residential4_", "opsd ")] = by_day(frame, time, pl.col(name), register=True)
    frame = pl.read_csv(real("vendor-exports") / "dsmr_hourly.csv.gz", infer_schema=False)
    time, number = pl.nth(0).str.head(19).str.to_datetime(), lambda at: pl.nth(at).cast(pl.Float64)
    for name, value in {"import": number(1) + number(2), "export": number(3) + number(4), "gas": number(5)}.items():
        series[f"dsmr {name}"] = by_day(frame, time, value)
    frame = pl.read_csv(real("vendor-exports") / "sma_daily.csv", skip_lines=8, infer_schema=False)
    series["sma solar"] = by_day(frame, pl.nth(0).str.to_datetime("%d.%m.%Y %H:%M:%S"), pl.nth(1), True, per_day=1)
    return series


def features(name, values):
    """As anomaly_days.features gives them, without the cost of a row for each hour."""
    is_hourly = values.shape[1] == 24
    unknown = np.full(len(values), np.nan)
    frame = pl.DataFrame(
        {
            "day": np.datetime64(FIRST_DAY) + np.arange(len(values)),
            "usage": values.sum(axis=1),
            "night": values[:, : anomaly_days.NIGHT_ENDS].min(axis=1) if is_hourly else unknown,
            "swing": np.ptp(values, axis=1) if is_hourly else unknown,
            "idle": (values == 0).sum(axis=1, dtype=float) if is_hourly else unknown,
            "expected": unknown,
        },
        nan_to_null=True,
    )
    return frame.drop_nulls("usage").with_columns(building=pl.lit("B"), meter=pl.lit(name), funcid=pl.lit("F"))


def episodes(days):
    """The rows of the view `anomalies`, with `first` and `last` counted in days."""
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.register("anomaly_findings_1d", anomaly_days.findings(days).to_arrow())
        connection.execute("CREATE TABLE points (building TEXT, meter TEXT, funcid TEXT, data_unit TEXT)")
        connection.execute(
            "CREATE TABLE confirmed_days (building TEXT, meter TEXT, funcid TEXT, day DATE, last_day DATE)"
        )
        connection.execute(rule_macros.statements()["worded"])
        found = pl.DataFrame(connection.sql((packaged("sql") / "analytics/anomalies.sql").read_text()).to_arrow_table())
    number = (pl.col("day", "last_day") - FIRST_DAY).dt.total_days()
    return found.with_columns(number.name.map({"day": "first", "last_day": "last"}.get)).sort("meter", "day")


def plant(values, kind, at, variant=0):
    """A shift doubles or halves usage, a leak adds half the mean hour, and an unusual day is four usual ones."""
    values, usual = values.copy(), np.nanmean(values[at - 28 : at])
    span = values[at : at + DAYS_AT_FAULT[kind]]
    if kind == "zero":
        span[:] = 0
    elif kind == "stuck":
        span[:] = usual
    elif kind == "level shift":
        span *= (2, 0.5)[variant % 2]
    elif kind == "night base load":
        span += usual / 2
    else:
        span += 3 * usual
    return values


class Score(NamedTuple):
    planted: Counter
    found: Counter
    """By an episode of the fault's own kind."""
    noticed: Counter
    """By an episode of any kind."""
    alarms: pl.DataFrame
    """The episodes in the untouched series."""
    years: float

    def share(self, *kinds):
        return sum(self.found[kind] for kind in kinds) / sum(self.planted[kind] for kind in kinds)


def score(series, each=6, seed=1):
    """Faults are planted where the point is in use. One is found by an episode that overlaps it."""
    random, frames, planted = np.random.default_rng(seed), [], {}
    for name, values in series.items():
        daily = values.sum(axis=1)
        in_use = daily > 0.1 * np.nanmean(daily)
        places = [at for at in range(70, len(daily) - 45) if in_use[at] and in_use[at - 28 : at + 35].mean() > 0.65]
        for kind in DAYS_AT_FAULT:
            if places and (kind != "night base load" or values.shape[1] == 24):
                for variant, at in enumerate(random.choice(places, each)):
                    planted[f"{name}/{kind}/{variant}"] = kind
                    frames.append(
                        features(f"{name}/{kind}/{variant}", plant(values, kind, at, variant)[at - 70 : at + 45])
                    )
    overlapping = [
        (row["meter"], row["kind"])
        for row in episodes(pl.concat(frames)).iter_rows(named=True)
        if row["first"] < 70 + DAYS_AT_FAULT[planted[row["meter"]]] and row["last"] >= 70
    ]
    found = Counter(kind for meter, kind in set(overlapping) if kind == planted[meter])
    noticed = Counter(planted[meter] for meter in dict(overlapping))
    untouched = pl.concat([features(name, values) for name, values in series.items()])
    return Score(Counter(planted.values()), found, noticed, episodes(untouched), len(untouched) / 365)


if __name__ == "__main__":
    result = score(first_series() | other_series(), each=50, seed=2027)
    for kind, count in result.planted.items():
        print(f"{kind}: of {count}, {result.noticed[kind] / count:.1%} found, {result.share(kind):.1%} as that kind")
    noticed = result.noticed.total() / result.planted.total()
    print(f"all: {noticed:.1%} found, {result.share(*DAYS_AT_FAULT):.1%} as their kind")
    print(f"{len(result.alarms)} episodes in {result.years:.1f} untouched meter-years")
