"""Parquet files, the log that commits them, the Delta logs and DuckDB catalog that follow it, and file systems."""
