# Meaning: each usage point's days, in the few numbers that anomalies are judged by.
# Key: building, meter, funcid
# Time: day
# Grain: 1d
# Scope: point
# Needs: 14 days
# Only stored: yes
import polars as pl

from meterlake.analytics import anomaly_days


def anomaly_features_1d(servicedata_1h: pl.LazyFrame, servicedata_of_daily_points: pl.LazyFrame) -> pl.LazyFrame:
    by_the_day = anomaly_days.features(servicedata_of_daily_points, grid="1d")
    return pl.concat([anomaly_days.features(servicedata_1h, grid="1h"), by_the_day])
