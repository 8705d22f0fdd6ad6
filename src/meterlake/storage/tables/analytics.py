"""The tables of the built-in Polars models. Each is filled by the file of its name in sql/analytics."""

from meterlake.storage.schema import Table
from meterlake.storage.tables.anomalies import ANOMALY_TABLES
from meterlake.storage.tables.baselines import BASELINE_DAYS, BASELINES

MODELLED: list[Table] = [BASELINES, BASELINE_DAYS, *ANOMALY_TABLES]
"""The tables that the Polars models fill. Each table's key starts with its model's scope.

If the model has a `Time`, the table has the column `DATA_TIME`, and its grid is the model's grain.
"""
