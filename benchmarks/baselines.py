"""Fits 1,000 generated meters' years, and measures what baselines and anomalies add to a day's run."""

import datetime as dt
import time

import numpy as np
import polars as pl
from fleet import DAY, Fleet, moment
from harness import Bench

from meterlake.analytics import baseline_days, baseline_fits

FIRST = dt.datetime(2023, 1, 2, tzinfo=dt.UTC)


def generated(meters, days):
    """Buildings that differ in climate, change points, lag and weekend setback, with 8 % of noise."""
    random, day = np.random.default_rng(0), np.arange(days)

    def each(low, high):
        return random.uniform(low, high, (meters, 1))

    spells = random.normal(0, 2.2, (meters, days))
    for index in range(1, days):
        spells[:, index] += 0.7 * spells[:, index - 1]
    outside = each(8, 18) - each(7, 13) * np.cos(2 * np.pi * (day - 15) / 365) + spells
    lag = each(0, 0.5)
    felt = (1 - lag) * outside + lag * np.hstack([outside[:, :1], outside[:, :-1]])
    usage = 100 + each(0, 15) * np.maximum(each(10, 17) - felt, 0) + each(0, 15) * np.maximum(felt - each(18, 23), 0)
    usage *= np.where(day % 7 > 4, each(0.4, 1), 1) * random.normal(1, 0.08, usage.shape)
    columns = {"name": np.repeat(np.arange(meters), days), "usage": usage.ravel(), "temperature": outside.ravel()}
    moment = FIRST + pl.duration(days=pl.int_range(pl.len()) % days)
    return pl.DataFrame(columns).with_columns(
        pl.col("name").cast(pl.String),
        building=pl.lit("B"),
        data_time=moment,
        day=moment.dt.date(),
        day_type=moment.dt.weekday() - 1,
        coverage=1.0,
        measured_share=1.0,
        temperature_coverage=1.0,
        drivers=pl.lit([], pl.List(pl.Float64)),
        span_days=1.0,
    )


def settings_for(inputs):
    keys = inputs.select("building", "name").unique()
    return keys.with_columns(
        unit=pl.lit("kWh"), drivers=pl.lit(None, pl.String), time_begin=FIRST, time_end=FIRST + dt.timedelta(365)
    )


def baselines(_work):
    inputs = generated(1000, 365)
    started, processor = time.perf_counter(), time.process_time()
    fits = baseline_fits.fit_all(settings_for(inputs).lazy(), inputs.lazy())
    days = baseline_days.predict_all(fits.lazy(), inputs.lazy())
    took = f"{time.perf_counter() - started:.1f} s, {time.process_time() - processor:.1f} processor seconds"
    assert fits["meets_guideline"].all() and days["expected"].count() == len(inputs)
    yield "1,000 meters' years, fitted and predicted", took
    yield "mean CV(RMSE), with 8 % of noise", f"{fits['cv_rmse'].mean():.1%}"


def analytics(work):
    """A day's E-file of 17,000 meters that have ten weeks of history, and a baseline for every hundredth."""
    weather = (
        (0.3, DAY / 2 / np.pi),
        (0.1, 411),
        (0.1, DAY * 0.29),
        (0.12, DAY * 0.53),
        (0.1, DAY * 1.37),
        (0.25, DAY * 58),
    )
    bench, hourly, fleet = Bench(work / "project"), Fleet(17_000, 3600, waves=weather), Fleet(17_000, waves=weather)
    bench.sheet("points", "funcid,data_type,unit", ["P0,Acc,kWh", "T,Inst,°C"])
    outside = (f"LN,OUT,T,{moment(hour * 3600)},{8 + 7 * np.sin(hour / 33):.1f}" for hour in range(75 * 24))
    (file := work / "weather.csv").write_text("\n".join(["building,meter,funcid,receivetime,data", *outside]))
    bench.now = moment(75 * DAY)
    bench.project.run(file)
    bench.load_days(hourly, 70)
    row = f"LN,b{{0}},[{{0}}].P0,OUT.T,{moment(0):%F},{moment(63 * DAY):%F}"
    rows = map(row.format, fleet.points["meter"][::100])
    bench.sheet("baselines", "building,name,formula,temperature,time_begin,time_end", rows)
    for day in range(70, 74):
        bench.now = moment((day + 1) * DAY + 600)
        timing = bench.cli("run", fleet.efile(work / "in", day * DAY, (day + 1) * DAY))
    yield "a day's run", timing
    latest = "version = (SELECT max(version) FROM compute_log)"
    for name, prefix in (("anomalies", "anomaly"), ("baselines", "baseline")):
        took = bench.one(f"SELECT sum(seconds) FROM compute_log WHERE {latest} AND table_name LIKE '{prefix}%'")
        yield f"  of which {name}", f"{took:.2f} s"


BENCHMARKS = [baselines, analytics]
