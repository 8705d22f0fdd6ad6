"""Storage: Parquet files, the publish log that commits them, and the Delta logs and DuckDB catalog that follow it."""
