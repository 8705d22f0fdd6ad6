# Meaning: what the ten weeks up to each day show of a usage point.
# Key: building, meter, funcid, kind
# Time: day
# Grain: 1d
# Scope: point
# Look-back: 69 days
# Needs: 14 days
import datetime as dt

import polars as pl

from meterlake.analytics import anomaly_days


def anomaly_findings_1d(
    anomaly_features_1d: pl.LazyFrame,
    baseline_1d: pl.LazyFrame,
    anomaly_baselines: pl.LazyFrame,
    *,
    since: dt.date | None,
) -> pl.DataFrame:
    days = anomaly_days.with_expected(anomaly_features_1d, baseline_1d, anomaly_baselines)
    return anomaly_days.findings(days, since)
